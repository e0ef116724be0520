"""Write results so that a file appears under its final name only when it is whole."""

import gzip
import os
from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

from hfload.base.engine import Table
from hfload.chat.encoding import IGNORED, TokenizedChat, state_of
from hfload.dataset.inputs import import_pyarrow
from hfload.errors import ArgumentError, FileError

Format = Literal["parquet", "jsonl", "gzip"]

_FORMATS: dict[str, Format] = {
    ".parquet": "parquet",
    ".jsonl": "jsonl",
    ".json": "jsonl",
    ".ndjson": "jsonl",
    ".jsonl.gz": "gzip",
    ".json.gz": "gzip",
}
_GZIP_LEVEL = 3  # of 9: speed matters more here than size
_ROW_GROUP_IDS = 4 << 20  # how many ids are held in memory before Parquet is written
_IGNORED_LABEL = array("i", [IGNORED])
_NUMERALS = Table(str)  # looking an id up is faster than printing it, and there are only so many


class Columns(NamedTuple):
    """Rows as Arrow lays out lists of 32-bit integers, so that it takes them without a copy."""

    offsets: "array[int]"  # 0, then where each row ends
    ids: "array[int]"
    labels: "array[int]"


Packed = bytes | Columns


def format_for(path: Path) -> Format:
    """The format that a file's name asks for."""
    for suffix, format in _FORMATS.items():
        if path.name.lower().endswith(suffix):
            return format
    raise ArgumentError(f"{path}: the name does not say which format to write; end it in .jsonl, .jsonl.gz or .parquet")


def pack(chats: list[TokenizedChat], format: Format) -> Packed:
    """A chunk's rows in a form that is cheap to send from a worker, and to write."""
    if format == "parquet":
        return _columns(chats)
    data = "".join(_json_line(chat) for chat in chats).encode()
    if format == "gzip":  # gzip files that are joined end to end are one gzip file
        return gzip.compress(data, _GZIP_LEVEL, mtime=0)
    return data


def _columns(chats: list[TokenizedChat]) -> Columns:
    offsets = array("I", [0])
    ids = array("I")  # unsigned, which takes a list several times as fast
    labels = array("i")
    for chat in chats:
        row_start = len(ids)
        ids.fromlist(chat.ids)
        labels += _IGNORED_LABEL * len(chat.ids)
        for start, stop in state_of(chat).mask.trained():
            trained = slice(row_start + start, row_start + stop)
            labels[trained] = array("i", ids[trained].tobytes())
        offsets.append(len(ids))
    return Columns(offsets, ids, labels)


def _json_line(chat: TokenizedChat) -> str:
    """A row as JSON. It is put together by hand, so that the labels reuse the ids' numerals."""
    ids = list(map(_NUMERALS.__getitem__, chat.ids))
    labels = [str(IGNORED)] * len(ids)
    for start, stop in state_of(chat).mask.trained():
        labels[start:stop] = ids[start:stop]
    return f'{{"input_ids":[{",".join(ids)}],"labels":[{",".join(labels)}]}}\n'


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A hidden file to write to, which becomes `path` if the block ends well, and is removed if not."""
    if path.is_dir():
        raise FileError(f"{path}: is a folder; name a file to write")
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise FileError(
            f"{path}: cannot be written ({error.strerror or error}); free some space, or choose another place"
        ) from None
    finally:
        if os.path.lexists(partial):
            partial.unlink()


@contextmanager
def writing(path: Path, format: Format) -> Iterator[Callable[[Any], object]]:
    """A function that writes what `pack` gives for this format."""
    with replacing(path) as file:
        if format != "parquet":
            yield file.write
            return
        table = _ParquetTable(file)
        with table.writer:
            yield table.add
            table.flush()


class _ParquetTable:
    """Gathers chunks into row groups, since one for each chunk would make the file slow to read."""

    def __init__(self, file: IO[bytes]) -> None:
        self._arrow = import_pyarrow()
        list_of_ids = self._arrow.list_(self._arrow.int32())
        self._schema = self._arrow.schema([("input_ids", list_of_ids), ("labels", list_of_ids)])
        self.writer = import_pyarrow("pyarrow.parquet").ParquetWriter(file, self._schema)
        self._batches: list[Any] = []
        self._waiting_ids = 0

    def add(self, columns: Columns) -> None:
        offsets = self._as_arrow(columns.offsets)
        ids = self._arrow.ListArray.from_arrays(offsets, self._as_arrow(columns.ids))
        labels = self._arrow.ListArray.from_arrays(offsets, self._as_arrow(columns.labels))
        self._batches.append(self._arrow.record_batch([ids, labels], schema=self._schema))
        self._waiting_ids += len(columns.ids)
        if self._waiting_ids >= _ROW_GROUP_IDS:
            self.flush()

    def _as_arrow(self, numbers: "array[int]") -> Any:
        buffers = [None, self._arrow.py_buffer(numbers)]  # the first would mark nulls
        return self._arrow.Array.from_buffers(self._arrow.int32(), len(numbers), buffers)

    def flush(self) -> None:
        if self._waiting_ids:
            self.writer.write_table(self._arrow.Table.from_batches(self._batches))
        self._batches = []
        self._waiting_ids = 0
