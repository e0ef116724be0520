"""The `hfload` command."""

import os
import sys
import warnings
from collections.abc import Sequence

import hfload
from hfload.cli import chats, datasets, inspection, texts
from hfload.cli.arguments import Parser, add_model_arguments
from hfload.cli.output import Output

_COMMANDS = {
    "inspect": (
        inspection.add_arguments,
        inspection.run,
        "show a model's settings, their sources, and what its template takes",
    ),
    "render": (chats.add_render_arguments, chats.render, "print a chat's prompt"),
    "tokenize": (chats.add_tokenize_arguments, chats.tokenize, "show a chat's tokens, and which of them are trained"),
    "parse": (chats.add_parse_arguments, chats.parse, "read a model's reply into an assistant message"),
    "encode": (texts.add_encode_arguments, texts.encode, "turn text into ids"),
    "decode": (texts.add_decode_arguments, texts.decode, "turn ids into text"),
    "dataset": (datasets.add_arguments, datasets.run, "write input_ids and labels for a file of chats"),
}


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    top = Parser(
        prog="hfload",
        description=hfload.__doc__,
        epilog='example: hfload render HuggingFaceTB/SmolLM2-135M-Instruct --user "Hi"',
    )
    top.add_argument("--version", action="version", version=f"hfload {hfload.__version__}")
    commands = top.add_subparsers(title="commands", metavar="COMMAND", required=True)
    parsers = {}
    for name, (add_arguments, _, summary) in _COMMANDS.items():
        parsers[name] = commands.add_parser(name, help=summary, description=summary)
        add_model_arguments(parsers[name])
        add_arguments(parsers[name])
    if not words or words[0] not in _COMMANDS:
        top.parse_args(words or ["--help"])
    parser = parsers[words[0]]
    options = parser.parse_intermixed_args(words[1:])
    output = Output(options.color, parser.flags)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: output.complain(str(message), "warning")
            warnings.simplefilter("default", hfload.HfloadWarning)
            _COMMANDS[words[0]][1](options, output)
        sys.stdout.flush()
    except hfload.HfloadError as error:
        output.complain(str(error))
        return 1
    except KeyboardInterrupt:
        output.complain("interrupted")
        return 130
    except OSError as error:  # stdout is a full disk, or a pipe such as `| head` has closed
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return 141
        output.complain(f"cannot write {error.filename or 'the output'} ({error.strerror})")
        return 1
    return 0
