"""Find the files that a run reads, and open each, be it compressed or a pipe."""

import bz2
import gzip
import io
import lzma
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

from hfload.dataset.arrow import import_pyarrow
from hfload.errors import ArgumentError, FileError, first_few
from hfload.notes import Note
from hfload.sources.reading import read_object

STDIN = Path("-")
READ_ERRORS = (EOFError, OSError, zlib.error, lzma.LZMAError, UnicodeError)  # of a file that is cut off or damaged

_HEAD_BYTES = 1 << 14  # enough to tell a file's format and encoding
_BUFFER_BYTES = 1 << 18

_DATA_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".arrow", ".feather")
_COMPRESSED_SUFFIXES = (".gz", ".zst", ".zstd", ".bz2", ".xz")
_DESCRIPTIONS = ("dataset_info.json", "dataset_infos.json", "README.md", "LICENSE")  # of a dataset, and no part of it
_HIDDEN = (".", "_")  # Spark leaves a _SUCCESS
_SPLIT = re.compile(r"(?<![a-z])(train|test|validation|valid|val|dev|eval)(?![a-z])")
_DIGITS = re.compile(r"\d+")
_NUMBER_WIDTH = 20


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


class Shards(NamedTuple):
    """The files to read, in order."""

    files: list[Path]
    notes: list[Note]


def list_shards(sources: Iterable[Path], outputs: Collection[Path]) -> Shards:
    """Each source, with a folder's files in its place. What an earlier run left in it under `outputs` is no shard."""
    shards = Shards([], [])
    for source in sources:
        if source != STDIN and source.is_dir():
            shards.files.extend(_files_in(source, outputs, shards.notes))
        elif source == STDIN or source.exists():
            shards.files.append(source)
        else:
            raise FileError(f"{source}: cannot be read (No such file or directory); check the path")
    seen = set()
    for file in shards.files:
        if os.path.realpath(file) in seen and (file == STDIN or not file.is_file()):
            raise ArgumentError(f"{file} is named twice, and a pipe can be read only once; name it once")
        seen.add(os.path.realpath(file))
    return shards


def _files_in(folder: Path, outputs: Collection[Path], notes: list[Note]) -> list[Path]:
    if (folder / "dataset_dict.json").is_file():
        splits = [str(split) for split in read_object(folder / "dataset_dict.json").get("splits") or ()]
        if len(splits) != 1:
            raise FileError(f"{folder}: holds the splits {', '.join(splits)}; name the folder of one of them")
        return _files_in(folder / splits[0], outputs, notes)
    if (folder / "state.json").is_file():
        return _saved_files(folder)

    written = {os.path.realpath(path) for path in outputs}
    files = []
    others = []
    for path in _walk(folder):
        if path.name in _DESCRIPTIONS or os.path.realpath(path) in written:
            continue
        if path.suffix.lower() in (*_DATA_SUFFIXES, *_COMPRESSED_SUFFIXES):
            files.append(path)
        else:
            others.append(str(path.relative_to(folder)))
    if not files:
        raise FileError(f"{folder}: has no file that ends in {', '.join(_DATA_SUFFIXES)}; name the files themselves")
    _require_one_split(folder, files)
    if others:
        text = f"{folder}: not read, since their names do not end as a dataset's do: {first_few(others)}"
        notes.append(Note("files_not_read", text))
    return files


def _saved_files(folder: Path) -> list[Path]:
    """The shards that `save_to_disk` lists. Its folder may also hold the caches of later `map` calls."""
    state = folder / "state.json"
    try:
        return [folder / entry["filename"] for entry in read_object(state)["_data_files"]]
    except (KeyError, TypeError):
        raise FileError(f"{state}: lists no _data_files, as save_to_disk does; name the data files instead") from None


def _walk(folder: Path) -> list[Path]:
    """Every file below the folder that is not hidden, with part-2 before part-10."""
    try:
        entries = [path for path in folder.iterdir() if not path.name.startswith(_HIDDEN)]
    except OSError as error:
        raise FileError(f"{folder}: cannot be read ({error.strerror}); check its permissions") from None
    entries.sort(key=lambda path: _DIGITS.sub(lambda digits: digits[0].zfill(_NUMBER_WIDTH), path.name))
    files = []
    for path in entries:
        if not path.is_dir():
            files.append(path)
        elif (path / "state.json").is_file():
            files += _saved_files(path)
        elif not folder.resolve().is_relative_to(path.resolve()):  # a link back up would never end
            files += _walk(path)
    return files


def _require_one_split(folder: Path, files: list[Path]) -> None:
    """A copy of a hub repository has train-00000.parquet beside test-00000.parquet, which must not be trained on."""
    splits = set()
    for file in files:
        if named := _SPLIT.search(str(file.relative_to(folder)).lower()):
            splits.add(named[1])
    if len(splits) > 1:
        raise FileError(f"{folder}: holds the splits {', '.join(sorted(splits))}; name the files of one of them")
