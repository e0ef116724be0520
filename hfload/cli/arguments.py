"""The flags that several commands share, and the files and text that they name."""

import argparse
import json
import os
import re
import sys
from collections.abc import Container
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

import hfload
from hfload.base.formats.detect import BACKENDS
from hfload.cli.output import one_line
from hfload.dataset.rows import wrapped_tool
from hfload.errors import ArgumentError, FileError, show
from hfload.sources.reading import MAX_VOCABULARY_BYTES, decode, encoding_of, parse_json

_HUB_FLAGS = ("revision", "subfolder", "token", "cache_dir", "local_files_only", "refresh", "chat_template")


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)  # an abbreviation would break when a flag is added

    @property
    def flags(self) -> Container[str]:
        return self._option_string_actions

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"hfload: error: {one_line(message)}; see `{self.prog} --help`\n")


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not name:
        raise argparse.ArgumentTypeError(f"{show(text)} is not NAME=VALUE")
    return name, value


def _moment(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{show(text)} is not a date like 2026-01-31 or 2026-01-31T12:00") from None


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a hub id, a directory or a vocabulary file")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--color", choices=("auto", "always", "never"), default="auto", help="default: on a terminal")
    add = parser.add_argument_group("loading").add_argument
    add("--revision", help="a branch, tag or commit")
    add("--subfolder", metavar="NAME", help="where the tokenizer is in the repository")
    add("--token", help="a hub access token; HF_TOKEN keeps it out of your shell's history")
    add("--cache-dir", metavar="DIR", help="default: huggingface_hub's")
    add("--offline", "--local-files-only", dest="local_files_only", action="store_true", help="never ask the hub")
    add("--refresh", action="store_true", help="ask the hub for a newer commit")
    add("--backend", choices=BACKENDS, help="which vocabulary to use, where there are several")
    add("--family", metavar="NAME", help="for a bare vocabulary: llama2, llama3, llama4, mistral, gemma, phi3, ...")
    add("--pattern", metavar="REGEX", help="a split pattern or its name, where no file states one")
    add("--chat-template", metavar="FILE", type=Path, help="a Jinja file to use instead of the model's")
    add(
        "--special-token",
        metavar="NAME=TOKEN",
        type=_assignment,
        action="append",
        default=[],
        help="such as 'eos=</s>'",
    )


def config_options(options: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in _HUB_FLAGS} | {"special_tokens": dict(options.special_token)}


def load(options: argparse.Namespace) -> hfload.Tokenizer:
    return hfload.load(
        options.model,
        backend=options.backend,
        family=options.family,
        pattern=options.pattern,
        **config_options(options),
    )


def add_render_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("rendering").add_argument
    add("--tools", metavar="FILE", help="a JSON list of tool schemas")
    add("--documents", metavar="FILE", help="a JSON list of documents")
    add(
        "--add-generation-prompt",
        action=argparse.BooleanOptionalAction,
        help="default: unless the assistant spoke last",
    )
    add("--continue-final-message", action="store_true", help="leave the last message open, as a prefill")
    add("--template", metavar="NAME", help="one of the model's named templates")
    add(
        "--var",
        "--variable",
        metavar="NAME=VALUE",
        type=_assignment,
        action="append",
        default=[],
        help="such as enable_thinking=false",
    )
    add("--now", metavar="DATE", type=_moment, help="the time that the template sees")
    add(
        "--on-loss",
        choices=("raise", "warn", "ignore"),
        default="raise",
        help="if the template would leave something out",
    )


def render_options(options: argparse.Namespace) -> dict[str, Any]:
    given = {
        name: getattr(options, name)
        for name in ("add_generation_prompt", "continue_final_message", "template", "now", "on_loss")
    }
    given |= {name: read_json(path) for name in ("tools", "documents") if (path := getattr(options, name))}
    if isinstance(given.get("tools"), list):  # as when they are in CHAT
        given["tools"] = list(map(wrapped_tool, given["tools"]))
    return given | {"variables": {name: _variable(text) for name, text in options.var}}


def _variable(text: str) -> Any:
    """JSON, or else the text. "False" must not become a string, which is true."""
    try:
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except (ValueError, RecursionError):
        return text


def add_tokenize_options(parser: argparse.ArgumentParser, *, add_eos: bool) -> None:
    add = parser.add_argument_group("tokenizing").add_argument
    add(
        "--allowed-special",
        metavar="TOKEN",
        action="append",
        default=[],
        help="a control token that text may spell, or 'all'",
    )
    add(
        "--train-on",
        choices=("assistant", "last", "all"),
        default="assistant",
        help="which messages the loss applies to",
    )
    add(
        "--add-eos",
        action=argparse.BooleanOptionalAction,
        default=add_eos,
        help=f"close an open last reply; default: {'on' if add_eos else 'off'}",
    )
    add("--max-length", metavar="N", type=int, help="the most tokens that a chat may have")
    add(
        "--truncation",
        choices=("error", "turns", "left", "right"),
        default="error",
        help="what to do past --max-length",
    )


def tokenize_options(options: argparse.Namespace) -> dict[str, Any]:
    given = {name: getattr(options, name) for name in ("train_on", "add_eos", "max_length", "truncation")}
    return given | {"allowed_special": "all" if "all" in options.allowed_special else options.allowed_special}


def stdin_is_piped() -> bool:
    return sys.stdin is not None and not sys.stdin.isatty()


def _read(path: str) -> tuple[bytes, str]:
    """A file, a pipe, or "-" for stdin; and its name for messages."""
    try:
        if path == "-":
            return sys.stdin.buffer.read() if sys.stdin else b"", "stdin"
        if os.path.getsize(path) > MAX_VOCABULARY_BYTES:
            raise FileError(f"{path}: is over {MAX_VOCABULARY_BYTES:,} bytes; for many chats, use `hfload dataset`")
        return Path(path).read_bytes(), path
    except OSError as error:
        raise FileError(f"{path}: cannot be read ({error.strerror}); check the path") from None


def read_json(path: str) -> Any:
    data, name = _read(path)
    if not (text := decode(data, name)).strip():
        raise FileError(f"{name}: is empty; give JSON there")
    return parse_json(text, name)


def read_words(words: list[str], path: str | None, what: str) -> str:
    """The arguments, a file or stdin, with line ends as they are."""
    if words and path:
        raise ArgumentError(f"{what} comes both as arguments and from --file; give one")
    if words and words != ["-"]:
        return " ".join(words)
    if not path and not words and not stdin_is_piped():
        raise ArgumentError(f"{what} is missing; give it as arguments, with --file, or on stdin")
    data, name = _read(path or "-")
    decode(data, name)  # for its error
    return data.decode(encoding_of(data))


def parse_ids(text: str) -> list[int]:
    """Separated by spaces or commas, or as `--json` prints them."""
    if text.lstrip().startswith("{") and isinstance(record := parse_json(text, "the ids"), dict):
        text = str(record.get("ids", record.get("input_ids", text)))
    words = re.sub(r"[\[\],]", " ", text).split()
    for word in words:
        if not re.fullmatch(r"-?[0-9]{1,18}", word):
            raise ArgumentError(f"{show(word)} is not an id; give whole numbers, or a file with --file")
    return list(map(int, words))
