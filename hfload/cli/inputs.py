"""Read what a command is given: words, a file or stdin."""

import os
import re
import sys
from pathlib import Path
from typing import Any

from hfload.errors import ArgumentError, FileError, show
from hfload.sources.reading import MAX_VOCABULARY_BYTES, decode, encoding_of, parse_json

STDIN = "-"  # as a path

_LIST_PUNCTUATION = re.compile(r"[\[\],]")
_ID = re.compile(r"-?[0-9]{1,18}")  # fits in 64 bits; the tokenizer explains a negative one


def stdin_is_piped() -> bool:
    """Whether stdin can be read without waiting for someone to type."""
    return sys.stdin is not None and not sys.stdin.isatty()


def _read(path: str) -> tuple[bytes, str]:
    """The bytes of a file, a pipe or stdin, and its name for messages."""
    try:
        if path == STDIN:
            data = sys.stdin.buffer.read() if sys.stdin else b""
            return data, "stdin"
        if os.path.getsize(path) > MAX_VOCABULARY_BYTES:
            raise FileError(f"{path}: is over {MAX_VOCABULARY_BYTES:,} bytes; for many chats, use `hfload dataset`")
        return Path(path).read_bytes(), path
    except OSError as error:
        raise FileError(f"{path}: cannot be read ({error.strerror}); check the path") from None


def read_json(path: str) -> Any:
    """The JSON in a file, or on stdin."""
    data, name = _read(path)
    text = decode(data, name)
    if not text.strip():
        raise FileError(f"{name}: is empty; give JSON there")
    return parse_json(text, name)


def read_words(words: list[str], path: str | None, what: str) -> str:
    """Text from the arguments, a file or stdin, with line ends as they are. `what` names it in errors."""
    if words and path:
        raise ArgumentError(f"{what} comes both as arguments and from --file; give one")
    if words and words != [STDIN]:
        return " ".join(words)
    if not path and not words and not stdin_is_piped():
        raise ArgumentError(f"{what} is missing; give it as arguments, with --file, or on stdin")
    data, name = _read(path or STDIN)
    decode(data, name)  # only for its error, since it also changes line ends
    return data.decode(encoding_of(data))


def parse_ids(text: str) -> list[int]:
    """Ids that are separated by spaces or commas, or are in an object as `--json` or `hfload dataset` writes it.

    >>> parse_ids("1 2, 3")
    [1, 2, 3]
    >>> parse_ids('{"input_ids": [1, 2], "labels": [-100, 2]}')
    [1, 2]
    """
    if text.lstrip().startswith("{"):
        record = parse_json(text, "the ids")
        text = str(record.get("ids", record.get("input_ids", text)))
    words = _LIST_PUNCTUATION.sub(" ", text).split()
    for word in words:
        if not _ID.fullmatch(word):
            raise ArgumentError(f"{show(word)} is not an id; give whole numbers, or a file with --file")
    return [int(word) for word in words]
