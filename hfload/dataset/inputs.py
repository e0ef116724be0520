"""Read a dataset file in chunks, in constant memory. Its format is told by its content."""

import gzip
import io
import json
import os
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import IO, Any

from hfload.errors import ArgumentError, FileError
from hfload.sources.reading import encoding_of, read_bytes

CHUNK_CHARACTERS, CHUNK_ROWS = 1 << 18, 128
MAX_ROW_CHARACTERS = 256 << 20
_LIST_OF_MESSAGES = re.compile(r'\[[ \t]*\{[ \t]*"(role|from|content|value)"')
_SEPARATOR = re.compile(r"\s*(,?)\s*")

Row = tuple[str, Any]  # where it is, and its JSON text or, from Parquet, its columns


@dataclass(frozen=True)
class Chunk:
    rows: list[Row]
    progress: float  # the share of the file read so far


def import_pyarrow(name: str = "pyarrow") -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise ArgumentError(
            "Parquet needs pyarrow; run `pip install pyarrow`, or install hfload's parquet extra"
        ) from None


def read_chunks(path: Path) -> Iterator[Chunk]:
    if path.is_file() and not path.stat().st_size:
        return
    magic = read_bytes(path, 1 << 62, head=512)
    if magic.startswith(b"PAR1"):
        yield from _parquet_chunks(path)
        return
    with path.open("rb") as raw:
        size, rows, characters = os.fstat(raw.fileno()).st_size, [], 0
        try:
            stream: Any = gzip.GzipFile(fileobj=raw) if magic.startswith(b"\x1f\x8b") else raw
            head = stream.read(4096)
            stream.seek(0)
            start = head.decode(encoding_of(head), "replace").lstrip()
            errors = (
                "surrogateescape" if encoding_of(head) == "utf-8-sig" else "surrogatepass"
            )  # the row will be refused
            text = io.TextIOWrapper(stream, encoding_of(head), errors, newline="\n")
            is_array = start.startswith("[") and not _LIST_OF_MESSAGES.match(start)
            for row in _array_rows(text, path) if is_array else _line_rows(text, path):
                rows.append(row)
                characters += len(row[1])
                if characters >= CHUNK_CHARACTERS:
                    yield Chunk(rows, raw.tell() / size)
                    rows, characters = [], 0
        except (EOFError, OSError, zlib.error, UnicodeError) as error:
            raise FileError(f"{path}: is cut off or damaged ({error}); download or copy it again") from None
        yield Chunk(rows, 1.0)


def _line_rows(text: IO[str], path: Path) -> Iterator[Row]:
    for number, line in enumerate(iter(lambda: text.readline(MAX_ROW_CHARACTERS), ""), 1):
        if len(line) == MAX_ROW_CHARACTERS:
            raise FileError(
                f"{path}: line {number} is over {MAX_ROW_CHARACTERS:,} characters; put each row on a line of its own"
            )
        if line := line.lstrip("\ufeff").strip():  # files joined with cat have a BOM each
            yield f"line {number}", line


def _array_rows(text: IO[str], path: Path) -> Iterator[Row]:
    buffer = text.read(CHUNK_CHARACTERS)
    at, count, counted, line, decoder = buffer.index("[") + 1, 0, 0, 1, json.JSONDecoder()
    while True:
        separator = _SEPARATOR.match(buffer, at)
        assert separator
        start = separator.end()
        line, counted = line + buffer.count("\n", counted, at), at
        place = line + buffer.count("\n", at, start)
        if buffer.startswith("]", start):
            if (buffer[start + 1 :] + text.read(CHUNK_CHARACTERS)).strip():
                raise FileError(f"{path}: line {place}: more follows the JSON array; keep one array, or use JSON Lines")
            return
        try:
            end = decoder.raw_decode(buffer, start)[1]
        except (ValueError, RecursionError) as error:
            position = getattr(error, "pos", start)
            unfinished = position >= len(buffer) - 16 or "Unterminated" in str(error)
            if (
                unfinished
                and len(buffer) < MAX_ROW_CHARACTERS
                and (more := text.read(max(len(buffer) - at, CHUNK_CHARACTERS)))
            ):
                buffer, at, counted = buffer[at:] + more, 0, 0
                continue
            place += buffer.count("\n", start, position)
            problem = (
                "the JSON array is cut off"
                if unfinished
                else f"invalid JSON ({getattr(error, 'msg', 'nested too deeply')})"
            )
            raise FileError(
                f"{path}: line {place}: {problem}, so no later row can be found; correct it there"
            ) from None
        count, at = count + 1, end
        yield f"line {place} (row {count})", buffer[start:end]


def _parquet_chunks(path: Path) -> Iterator[Chunk]:
    arrow, done = import_pyarrow(), 0
    try:
        with import_pyarrow("pyarrow.parquet").ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            for batch in file.iter_batches(CHUNK_ROWS):
                rows = [(f"row {number}", row) for number, row in enumerate(batch.to_pylist(), done + 1)]
                done += len(rows)
                yield Chunk(rows, done / file.metadata.num_rows)
    except (arrow.ArrowException, OSError) as error:
        raise FileError(
            f"{path}: is a cut-off or damaged Parquet file ({' '.join(str(error).split())}); copy it again"
        ) from None
