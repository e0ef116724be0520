"""Read files in chunks of rows. A file's format is told by its content."""

import io
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from hfload.dataset.inputs.arrow_rows import arrow_batches, is_arrow, needs_seeking
from hfload.dataset.inputs.csv_rows import csv_rows, find_header
from hfload.dataset.inputs.json_rows import ArrayRows, is_array, line_rows
from hfload.dataset.inputs.row import Row
from hfload.dataset.inputs.streams import READ_ERRORS, STDIN, Opened, name_of, opened, seekable
from hfload.errors import FileError, show
from hfload.sources.reading import encoding_of, reject_stand_ins

# A chunk is one task for a worker: large enough to be worth sending, and small enough to keep every core busy.
CHUNK_CHARACTERS = 1 << 18  # of JSON or CSV
CHUNK_ROWS = 128  # of Parquet or Arrow

_ZIP_MAGIC = b"PK\x03\x04"
_TABLE_SUFFIXES = {".csv", ".tsv"}


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of one file."""

    file: str
    rows: list[Row]
    progress: float | None  # the share of the input that has been read, unless some of it is a pipe


def read_chunks(paths: Sequence[Path]) -> Generator[Chunk, None, None]:
    """The rows of each file in turn. A file of text ends with a chunk that is not full, and may be empty."""
    sizes = [path.stat().st_size if path != STDIN and path.is_file() else None for path in paths]
    total = sum(size or 0 for size in sizes)
    done = 0
    for path, size in zip(paths, sizes, strict=True):
        for chunk in _chunks_of(path):
            progress = None
            if size and None not in sizes:
                progress = (done + size * (chunk.progress or 0)) / total
            yield replace(chunk, progress=progress)
        done += size or 0


def _chunks_of(path: Path) -> Iterator[Chunk]:
    name = name_of(path)
    try:
        with opened(path) as file:
            if is_arrow(file.head):
                yield from _arrow_chunks(file, name)
            elif file.head:
                yield from _text_chunks(file, path)
    except READ_ERRORS as error:
        raise FileError(f"{name}: is cut off or damaged ({error}); download or copy it again") from None


def _arrow_chunks(file: Opened, name: str) -> Iterator[Chunk]:
    opening = seekable(file.stream) if needs_seeking(file.head) else nullcontext(file.stream)
    with opening as stream:
        for batch in arrow_batches(stream, file.head, name, CHUNK_ROWS):
            yield Chunk(name, batch.rows, batch.share or file.share_read())


def _text_chunks(file: Opened, path: Path) -> Iterator[Chunk]:
    name = name_of(path)
    rows = []
    characters = 0
    for row in _text_rows(file, path):
        rows.append(row)
        characters += len(row.content if row.is_json else str(row.content))
        if characters >= CHUNK_CHARACTERS:
            yield Chunk(name, rows, file.share_read())
            rows = []
            characters = 0
    yield Chunk(name, rows, progress=1.0)


def _text_rows(file: Opened, path: Path) -> Iterable[Row]:
    name = name_of(path)
    if file.head.startswith(_ZIP_MAGIC):
        raise FileError(f"{name}: is a zip archive or a workbook; unpack it, or save it as CSV")
    encoding = encoding_of(file.head)
    head = file.head.decode(encoding, "replace")
    if head.strip():
        reject_stand_ins(name, file.head)
    # Bytes that are not text are kept as surrogates, so that only their own row is refused.
    errors = "surrogateescape" if encoding == "utf-8-sig" else "surrogatepass"
    if header := find_header(head):
        return csv_rows(io.TextIOWrapper(file.stream, encoding, errors, newline=""), header, name)
    if _TABLE_SUFFIXES.intersection(path.suffixes) and head.strip() and not head.lstrip().startswith(("{", "[")):
        raise FileError(
            f"{name}: its header, {show(head.lstrip().splitlines()[0])}, names no column that holds an example; use "
            "'messages', 'prompt' and 'completion', 'instruction' and 'output', 'chosen' and 'rejected', or 'text'"
        )
    text = io.TextIOWrapper(file.stream, encoding, errors)
    if is_array(head):
        return ArrayRows(text, name, read_size=CHUNK_CHARACTERS)
    return line_rows(text, name)
