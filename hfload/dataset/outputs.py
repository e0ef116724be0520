"""Write results so that a file appears under its final name only when it is whole."""

import gzip
import os
from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from hfload.base.engine import Table
from hfload.chat.encoding.result import IGNORED, TokenizedChat
from hfload.dataset.inputs import import_pyarrow
from hfload.errors import ArgumentError, FileError

_ROW_GROUP_IDS = 4 << 20
_IGNORED = array("i", [IGNORED])
_NUMERALS = Table(str)  # looking an id up is faster than printing it; there are only so many
Columns = tuple["array[int]", "array[int]", "array[int]"]  # where each row ends, all ids, all labels


def format_for(path: Path) -> str:
    for suffixes, format in (
        ((".parquet",), "parquet"),
        ((".jsonl", ".json", ".ndjson"), "jsonl"),
        ((".jsonl.gz", ".json.gz"), "gzip"),
    ):
        if path.name.lower().endswith(suffixes):
            return format
    raise ArgumentError(f"{path}: the name does not say which format to write; end it in .jsonl, .jsonl.gz or .parquet")


def pack(chats: list[TokenizedChat], format: str) -> bytes | Columns:
    """A chunk's rows in a form that is cheap to send from a worker, and to write."""
    if format == "parquet":
        ends, ids, labels = array("I", [0]), array("I"), array("i")  # "I" takes a list several times as fast as "i"
        for chat in chats:
            ids.fromlist(chat.ids)
            labels += _IGNORED * len(chat.ids)
            for start, stop in chat._marks.trained():
                place = slice(ends[-1] + start, ends[-1] + stop)
                labels[place] = array("i", ids[place].tobytes())
            ends.append(len(ids))
        return ends, ids, labels
    lines = []
    for chat in chats:
        numerals, masked = list(map(_NUMERALS.__getitem__, chat.ids)), [str(IGNORED)] * len(chat.ids)
        for start, stop in chat._marks.trained():
            masked[start:stop] = numerals[start:stop]
        lines.append(f'{{"input_ids":[{",".join(numerals)}],"labels":[{",".join(masked)}]}}\n')
    data = "".join(lines).encode()
    return gzip.compress(data, 3, mtime=0) if format == "gzip" else data


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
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
def writing(path: Path, format: str) -> Iterator[Callable[[Any], object]]:
    """A function that takes what `pack` gives."""
    with replacing(path) as file:
        if format != "parquet":
            yield file.write
            return
        table = _ParquetTable(file)
        with table.writer:
            yield table.add
            table.flush()


class _ParquetTable:
    def __init__(self, file: IO[bytes]) -> None:
        self.arrow = arrow = import_pyarrow()
        self.schema = arrow.schema([(name, arrow.list_(arrow.int32())) for name in ("input_ids", "labels")])
        self.writer = import_pyarrow("pyarrow.parquet").ParquetWriter(file, self.schema)
        self.batches: list[Any] = []
        self.ids = 0

    def add(self, columns: Columns) -> None:
        arrow = self.arrow
        ends, *values = (
            arrow.Array.from_buffers(arrow.int32(), len(column), [None, arrow.py_buffer(column)]) for column in columns
        )
        self.batches.append(
            arrow.record_batch([arrow.ListArray.from_arrays(ends, column) for column in values], schema=self.schema)
        )
        self.ids += len(columns[1])
        if self.ids >= _ROW_GROUP_IDS:
            self.flush()

    def flush(self) -> None:
        if self.ids:
            self.writer.write_table(self.arrow.Table.from_batches(self.batches))
        self.batches, self.ids = [], 0
