"""Read a file as people have it, and say what is wrong when it is not what its name promises."""

import codecs
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from hfload.errors import FileError, show

MAX_CONFIG_BYTES = 64 << 20
MAX_VOCABULARY_BYTES = 512 << 20
MAX_DEPTH = 100
REFETCH = "download or copy it again"

_TELLING_BYTES = 512  # enough to recognise what stands in for a file
_LONGEST_LITERAL = len("false")  # JSON that is cut off inside a literal is reported at that literal's start
_NOT_JSON = {
    ("//", "/*", "#"): "remove the comment, since JSON has none",
    ("```",): "remove the Markdown fence",
    ("<<<<<<<",): "resolve the Git conflict",
}


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    """Open a regular file. A failure to open or read it becomes a `FileError` that names the cause."""
    try:
        if path.exists() and not path.is_file():
            raise FileError(f"{path}: is not a regular file, but a folder or a pipe; put the file itself there")
        with path.open("rb") as file:
            yield file
    except OSError as error:
        if os.path.islink(path) and not os.path.exists(path):
            raise FileError(
                f"{path}: is a dangling link to {os.readlink(path)}; copy the folder with `cp -rL`, or {REFETCH}"
            ) from None
        raise FileError(f"{path}: cannot be read ({error.strerror}); check the path and its permissions") from None


def read_bytes(path: Path, limit: int = MAX_CONFIG_BYTES, *, head: int = -1) -> bytes:
    """The file's bytes, or only the first `head` of them. A file of more than `limit` bytes is refused unread."""
    with opened(path) as file:
        size = os.fstat(file.fileno()).st_size
        if size > limit:
            raise FileError(f"{path}: has {size:,} bytes, over the limit of {limit:,}; check that it is the right file")
        data = file.read(head)
    reject_stand_ins(path, data)
    return data


def reject_stand_ins(where: object, data: bytes) -> None:
    """Refuse what a failed download leaves under a file's name: nothing, a Git LFS pointer or a web page."""
    start = data[:_TELLING_BYTES].decode(encoding_of(data), "ignore").lstrip().lower()
    if not start and len(data) < _TELLING_BYTES:
        raise FileError(f"{where}: is empty; {REFETCH}")
    if start.startswith("version https://git-lfs"):
        raise FileError(f"{where}: is a Git LFS pointer, not the file itself; run `git lfs pull` in the repository")
    if start.startswith(("<!doctype html", "<html")):
        raise FileError(f"{where}: is an HTML page, not the file itself; download it from its /resolve/ address")


def encoding_of(data: bytes) -> str:
    """UTF-8 or UTF-16, told by a byte order mark or by where the zero bytes of leading ASCII fall."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    four_zeros = bytes(4)
    if data[1:8:2] == four_zeros:
        return "utf-16-le"
    if data[0:8:2] == four_zeros:
        return "utf-16-be"
    return "utf-8-sig"


def decode(data: bytes, where: object) -> str:
    """Text with LF line ends."""
    try:
        text = data.decode(encoding_of(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise FileError(
            f"{where}: line {line}: byte {error.start} is not valid {error.encoding}; "
            f"save the file as UTF-8, or if it is cut off, {REFETCH}"
        ) from None
    return text.replace("\r\n", "\n") if "\r" in text else text


def read_text(path: Path, limit: int = MAX_CONFIG_BYTES) -> str:
    """The file's text, with LF line ends."""
    return decode(read_bytes(path, limit), path)


def parse_json(text: str, where: object) -> Any:
    """The value in `text`, which is nested at most `MAX_DEPTH` deep, so that later code may recurse over it."""
    too_deep = FileError(f"{where}: is nested more than {MAX_DEPTH} levels deep; check that it is the right file")
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        remedy = _json_remedy(text, error)
        raise FileError(
            f"{where}: line {error.lineno}, column {error.colno}: invalid JSON ({error.msg}); {remedy}"
        ) from None
    except RecursionError:
        raise too_deep from None
    except ValueError:
        raise FileError(f"{where}: holds a number with thousands of digits; check that it is the right file") from None
    if _is_too_deep(value):
        raise too_deep
    return value


def _json_remedy(text: str, error: json.JSONDecodeError) -> str:
    """Tell a download that was cut off from the slips that editing by hand leaves."""
    before = text[: error.pos].rstrip()
    rest = text[error.pos :].rstrip()
    if (before.endswith(",") and rest.startswith(("}", "]"))) or "trailing comma" in error.msg:  # Python 3.13 says so
        return "remove the comma before the closing bracket"
    for starts, remedy in _NOT_JSON.items():
        if rest.startswith(starts):
            return remedy
    ends_inside_a_value = len(rest) <= _LONGEST_LITERAL and not rest.endswith(("}", "]"))
    if ends_inside_a_value or error.msg.startswith("Unterminated"):
        return f"the file looks cut off; {REFETCH}"
    return f"correct it at {show(rest.splitlines()[0])}"


def _is_too_deep(value: object) -> bool:
    containers: list[Any] = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        inner = []
        for container in containers:
            items = container.values() if isinstance(container, dict) else container
            inner += [item for item in items if type(item) in (dict, list)]
        containers = inner
    return bool(containers)


def read_object(path: Path, limit: int = MAX_CONFIG_BYTES) -> dict[str, Any]:
    """The object in a JSON file."""
    value = parse_json(read_text(path, limit), path)
    if not isinstance(value, dict):
        raise FileError(f"{path}: holds a JSON {type(value).__name__} where an object belongs; {REFETCH}")
    return value
