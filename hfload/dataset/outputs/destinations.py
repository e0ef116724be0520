"""Open what a run writes to. A file appears under its name only when it is whole; a pipe or device is written to."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from hfload.errors import FileError

STDOUT = Path("-")
_STDOUT_DESCRIPTOR = 1
_STDERR_DESCRIPTOR = 2
_DESCRIPTOR_FOLDERS = ("/dev/fd", "/proc/self/fd")
_DESCRIPTOR_NAMES = {
    STDOUT: _STDOUT_DESCRIPTOR,
    Path("/dev/stdout"): _STDOUT_DESCRIPTOR,
    Path("/dev/stderr"): _STDERR_DESCRIPTOR,
}


def _descriptor_of(path: Path) -> int | None:
    """The open file that a name such as /dev/fd/3 stands for. It may be a regular one, which the shell has opened."""
    if str(path.parent) in _DESCRIPTOR_FOLDERS and path.name.isdecimal():
        return int(path.name)
    if path.is_symlink() and path.exists() and path not in _DESCRIPTOR_NAMES:
        return _descriptor_of(path.parent / path.readlink())
    return _DESCRIPTOR_NAMES.get(path)


def is_standard_output(path: Path) -> bool:
    """Whether it is "-", /dev/stdout or the like."""
    return _descriptor_of(path) == _STDOUT_DESCRIPTOR


def is_stream(path: Path) -> bool:
    """Whether it is a pipe, a device or a file that is open already. None of those can be replaced."""
    return _descriptor_of(path) is not None or (path.exists() and not path.is_file() and not path.is_dir())


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Turn a failure to write into a `FileError`. That a reader such as `head` has had enough is none."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise FileError(
            f"{path}: cannot be written ({error.strerror or error}); free some space, or choose another place"
        ) from None


@contextmanager
def destination(path: Path) -> Iterator[IO[bytes]]:
    """A file to write to. If the block fails, an earlier file at `path` stays as it was."""
    with blaming(path):
        if path != STDOUT and path.is_dir():
            raise FileError(f"{path}: is a folder; name a file to write")
        opening = _streaming(path) if is_stream(path) else _replacing(Path(os.path.realpath(path)))
        with opening as file:
            yield file


@contextmanager
def _streaming(path: Path) -> Iterator[IO[bytes]]:
    descriptor = _descriptor_of(path)
    with open(path if descriptor is None else os.dup(descriptor), "wb") as file:
        try:
            yield file
            file.flush()
        finally:
            file.raw.close()  # without a flush, which after Ctrl-C would wait for the pipe's reader


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """A hidden file, which becomes `path` if the block ends well, and is removed if not."""
    if path.is_symlink():  # though it has been resolved
        raise FileError(f"{path}: is a link that leads back to itself; remove it")
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("w+b") as file:
            with suppress(OSError):  # there is no earlier file, or the file system has no modes
                shutil.copymode(path, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        if os.path.lexists(partial):
            partial.unlink()
