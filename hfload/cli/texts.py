"""`hfload encode` and `hfload decode`."""

import argparse

from hfload.cli.arguments import load
from hfload.cli.inputs import parse_ids, read_words
from hfload.cli.output import Output


def add_encode_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("text", metavar="TEXT", nargs="*", help="default: stdin")
    parser.add_argument("--file", "-f", help="read the text from this file")
    for name in ("bos", "eos"):
        parser.add_argument(
            f"--add-{name}", action=argparse.BooleanOptionalAction, help="default: as the model's files say"
        )
    parser.add_argument("--plain", action="store_true", help="encode text that spells a special token as plain text")


def encode(options: argparse.Namespace, output: Output) -> None:
    """Print a text's ids: on a terminal as a table with their tokens, and in a pipe on one line."""
    text = read_words(options.text, options.file, "the text")
    tokenizer = load(options.model, options)
    ids = tokenizer.encode(
        text, add_bos=options.add_bos, add_eos=options.add_eos, allowed_special=() if options.plain else "all"
    )
    if options.json:
        output.json({"ids": ids, "tokens": [tokenizer.id_to_token(id) for id in ids]})
    elif output.terminal and ids:
        rows = [(id, tokenizer.id_to_token(id)) for id in ids]
        output.table(f"{len(ids)} tokens", rows, header=("id", "token"))
    else:
        print(*ids)


def add_decode_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ids", metavar="ID", nargs="*", help="default: stdin")
    parser.add_argument("--file", "-f", help="read the ids from this file")
    parser.add_argument("--include-special", action="store_true", help="print special tokens too")
    parser.add_argument("--truncate-at-eos", action="store_true", help="end before the first stop token")


def decode(options: argparse.Namespace, output: Output) -> None:
    """Print the text of some ids."""
    ids = parse_ids(read_words(options.ids, options.file, "a list of ids"))
    tokenizer = load(options.model, options)
    text = tokenizer.decode(ids, include_special=options.include_special, truncate_at_eos=options.truncate_at_eos)
    if options.json:
        output.json({"text": text})
    else:
        output.text(text)
