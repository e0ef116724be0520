"""Read a dataset file in chunks, in constant memory. Its format is told by its content."""

import gzip
import io
import os
import sys
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from hfload.dataset.json_rows import ArrayRows, Row, is_array, line_rows
from hfload.errors import ArgumentError, FileError
from hfload.sources.reading import encoding_of, read_bytes

# A chunk is one task for a worker: large enough to be worth sending, and small enough to keep every core busy.
CHUNK_CHARACTERS = 1 << 18  # of JSON
CHUNK_ROWS = 128  # of Parquet

_PARQUET_MAGIC = b"PAR1"
_GZIP_MAGIC = b"\x1f\x8b"
_HEAD_BYTES = 4096  # enough to tell a file's format and encoding
_PARQUET_BUFFER_BYTES = 1 << 20


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of a file."""

    rows: list[Row]
    progress: float  # the share of the file read so far


def import_pyarrow(name: str = "pyarrow") -> Any:
    """pyarrow or one of its modules. It is optional, and slow to import."""
    try:
        return import_module(name)
    except ImportError:
        raise ArgumentError(
            "Parquet needs pyarrow; run `pip install pyarrow`, or install hfload's parquet extra"
        ) from None


def read_chunks(path: Path) -> Iterator[Chunk]:
    """The rows of Parquet, or of JSON Lines or a JSON array that may be gzipped."""
    if path.is_file() and path.stat().st_size == 0:
        return
    head = read_bytes(path, sys.maxsize, head=_HEAD_BYTES)
    if head.startswith(_PARQUET_MAGIC):
        yield from _parquet_chunks(path)
    else:
        yield from _json_chunks(path, gzipped=head.startswith(_GZIP_MAGIC))


def _json_chunks(path: Path, *, gzipped: bool) -> Iterator[Chunk]:
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        rows = []
        characters = 0
        try:
            for row in _json_rows(gzip.GzipFile(fileobj=file) if gzipped else file, path):
                rows.append(row)
                characters += len(row.content)
                if characters >= CHUNK_CHARACTERS:
                    yield Chunk(rows, progress=file.tell() / size)
                    rows = []
                    characters = 0
        except (EOFError, OSError, zlib.error, UnicodeError) as error:
            raise FileError(f"{path}: is cut off or damaged ({error}); download or copy it again") from None
        yield Chunk(rows, progress=1.0)


def _json_rows(stream: gzip.GzipFile | io.BufferedReader, path: Path) -> Iterable[Row]:
    head = stream.read(_HEAD_BYTES)
    stream.seek(0)
    encoding = encoding_of(head)
    # Bytes that are not text are kept as surrogates, so that only their own row is refused.
    errors = "surrogateescape" if encoding == "utf-8-sig" else "surrogatepass"
    text = io.TextIOWrapper(stream, encoding, errors, newline="\n")
    if is_array(head.decode(encoding, "replace")):
        return ArrayRows(text, path, read_size=CHUNK_CHARACTERS)
    return line_rows(text, path)


def _parquet_chunks(path: Path) -> Iterator[Chunk]:
    arrow = import_pyarrow()
    parquet = import_pyarrow("pyarrow.parquet")
    done = 0
    try:
        with parquet.ParquetFile(path, buffer_size=_PARQUET_BUFFER_BYTES, pre_buffer=False) as file:
            for batch in file.iter_batches(CHUNK_ROWS):
                rows = [Row(f"row {number}", columns) for number, columns in enumerate(batch.to_pylist(), done + 1)]
                done += len(rows)
                yield Chunk(rows, progress=done / file.metadata.num_rows)
    except (arrow.ArrowException, OSError) as error:
        reason = " ".join(str(error).split())
        raise FileError(f"{path}: is a cut-off or damaged Parquet file ({reason}); copy it again") from None
