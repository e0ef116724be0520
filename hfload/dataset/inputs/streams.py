"""Open a file, a pipe or standard input, and undo its compression."""

import bz2
import gzip
import io
import lzma
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

from hfload.dataset.arrow import import_pyarrow
from hfload.errors import FileError

STDIN = Path("-")
READ_ERRORS = (EOFError, OSError, zlib.error, lzma.LZMAError, UnicodeError)  # of a file that is cut off or damaged

_HEAD_BYTES = 1 << 14  # enough to tell a file's format and encoding
_BUFFER_BYTES = 1 << 18


def _open_zstd(file: IO[bytes]) -> Any:
    return import_pyarrow().CompressedInputStream(file, "zstd")


_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {  # by what a file starts with
    b"\x1f\x8b": gzip.open,
    b"\x28\xb5\x2f\xfd": _open_zstd,
    b"\x50\x2a\x4d\x18": _open_zstd,  # as pzstd writes it
    b"\xfd7zXZ\x00": lzma.open,
    b"BZh": bz2.open,
}


class Opened(NamedTuple):
    """A file's content, at its start."""

    head: bytes
    stream: IO[bytes]
    share_read: Callable[[], float]  # of the file as it is stored; 0 for a pipe


def name_of(path: Path) -> str:
    """What a message calls the file."""
    return "standard input" if path == STDIN else str(path)


@contextmanager
def opened(path: Path) -> Iterator[Opened]:
    """The file's content. Reading it may raise any of `READ_ERRORS`."""
    with ExitStack() as stack:
        file = sys.stdin.buffer if path == STDIN else stack.enter_context(_open(path))
        size = os.fstat(file.fileno()).st_size if path != STDIN and file.seekable() else 0
        head = file.read(_HEAD_BYTES)
        if size:
            file.seek(0)
        stream = file if size else _with_head_put_back(head, file)
        for magic, decompressor in _DECOMPRESSORS.items():
            if head.startswith(magic):
                plain = stack.enter_context(decompressor(stream))
                head = plain.read(_HEAD_BYTES)
                stream = _with_head_put_back(head, plain)
                break

        def share_read() -> float:
            return file.tell() / size if size else 0.0

        yield Opened(head, stream, share_read)


def _open(path: Path) -> IO[bytes]:
    try:
        return path.open("rb")
    except OSError as error:
        raise FileError(f"{path}: cannot be read ({error.strerror}); check the path and its permissions") from None


@contextmanager
def seekable(stream: IO[bytes]) -> Iterator[IO[bytes]]:
    """The stream, or if it is a pipe or compressed, a copy in a temporary file."""
    if stream.seekable():
        yield stream
        return
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        copy.seek(0)
        yield copy


def _with_head_put_back(head: bytes, rest: IO[bytes]) -> IO[bytes]:
    return io.BufferedReader(_Joined(head, rest), _BUFFER_BYTES)


class _Joined(io.RawIOBase):
    """Bytes that were read already, then the rest of their stream. A pipe cannot go back for them."""

    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head = io.BytesIO(head)
        self._rest = rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._head.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)
