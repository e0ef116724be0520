"""Read files as chunks of rows, in constant memory. A file's format is told by its content."""

import csv
import io
import json
import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import IO, Any, NamedTuple

from hfload.dataset.arrow import import_pyarrow
from hfload.dataset.columns import EXAMPLE_ROLES, Roles, giving
from hfload.dataset.examples import RecordedExample
from hfload.dataset.input_files import READ_ERRORS, STDIN, Opened, name_of, opened, seekable
from hfload.errors import FileError, MessageError, show
from hfload.sources.reading import encoding_of, reject_stand_ins

MAX_ROW_CHARACTERS = 256 << 20

# A chunk is one task for a worker: large enough to be worth sending, and small enough to keep every core busy.
CHUNK_CHARACTERS = 1 << 18  # of JSON or CSV
CHUNK_ROWS = 128  # of Parquet or Arrow

_ZIP_MAGIC = b"PK\x03\x04"
_TABLE_SUFFIXES = {".csv", ".tsv"}
_LINE_OF_A_RECORD = re.compile(r'^\{\s*"hfload_record"\s*:', re.MULTILINE)  # the first line may be cut off

_LIST_OF_MESSAGES = re.compile(r'\[[ \t]*\{[ \t]*"(role|from|content|value)"')
_SEPARATOR = re.compile(r"\s*,?\s*")
_LONGEST_LITERAL = 16  # characters; more than -Infinity or an escaped surrogate pair takes

_USUAL_ROLES = Roles()
_DELIMITERS = ",\t;|"
_MAX_LINES_ABOVE_HEADER = 10  # a title, blank lines, or Excel's "sep=;"

_PARQUET_MAGIC = b"PAR1"
_ARROW_FILE_MAGIC = b"ARROW1"
_ARROW_STREAM_MAGIC = b"\xff\xff\xff\xff"
_PARQUET_BUFFER_BYTES = 1 << 20
_JSON_TYPE = "arrow.json"


class Row(NamedTuple):
    """A row of a file."""

    place: str  # such as "line 12"
    content: Any  # its JSON text, its columns, or a `RecordedExample`
    problem: str = ""  # what is wrong with it, if that showed already

    @property
    def is_json(self) -> bool:
        return isinstance(self.content, str)

    def parsed(self) -> Any:
        """The row as plain data. Raises `MessageError`."""
        if self.problem:
            raise MessageError(self.problem)
        if not self.is_json:
            return self.content
        if (position := first_bad_byte(self.content)) is not None:
            raise MessageError(f"column {position + 1} is not valid UTF-8; save the file as UTF-8")
        try:
            return json.loads(self.content)
        except json.JSONDecodeError as error:
            raise MessageError(
                f"invalid JSON at column {error.colno} ({error.msg}); put one whole row on each line"
            ) from None
        except (ValueError, RecursionError):
            raise MessageError("the row is nested too deeply, or holds a huge number; correct it") from None


def first_bad_byte(text: str) -> int | None:
    """Where the text has a surrogate, which stands for a byte of the file that was not text."""
    try:
        if not text.isascii():
            text.encode()
    except UnicodeEncodeError as error:
        return error.start
    return None


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of one file."""

    file: str
    rows: list[Row]
    progress: float | None  # the share of the input that has been read, unless some of it is a pipe


def read_chunks(paths: Sequence[Path], roles: Roles) -> Generator[Chunk, None, None]:
    """The rows of each file in turn. A file of text ends with a chunk that is not full, and may be empty."""
    sizes = [path.stat().st_size if path != STDIN and path.is_file() else None for path in paths]
    total = sum(size or 0 for size in sizes)
    done = 0
    for path, size in zip(paths, sizes, strict=True):
        for chunk in _chunks_of(path, roles):
            progress = None
            if size and None not in sizes:
                progress = (done + size * (chunk.progress or 0)) / total
            yield replace(chunk, progress=progress)
        done += size or 0


def _chunks_of(path: Path, roles: Roles) -> Iterator[Chunk]:
    name = name_of(path)
    try:
        with opened(path) as file:
            if is_arrow(file.head):
                yield from _arrow_chunks(file, name)
            elif file.head:
                yield from _text_chunks(file, path, roles)
    except READ_ERRORS as error:
        raise FileError(f"{name}: is cut off or damaged ({error}); download or copy it again") from None


def _arrow_chunks(file: Opened, name: str) -> Iterator[Chunk]:
    opening = seekable(file.stream) if needs_seeking(file.head) else nullcontext(file.stream)
    with opening as stream:
        for batch in arrow_batches(stream, file.head, name, CHUNK_ROWS):
            yield Chunk(name, batch.rows, batch.share or file.share_read())


def _text_chunks(file: Opened, path: Path, roles: Roles) -> Iterator[Chunk]:
    name = name_of(path)
    rows = []
    characters = 0
    for row in _text_rows(file, path, roles):
        rows.append(row)
        characters += _size_of(row.content)
        if characters >= CHUNK_CHARACTERS:
            yield Chunk(name, rows, file.share_read())
            rows = []
            characters = 0
    yield Chunk(name, rows, progress=1.0)


def _size_of(content: Any) -> int:
    return len(content.rollout.ids if isinstance(content, RecordedExample) else str(content))


def _text_rows(file: Opened, path: Path, roles: Roles) -> Iterable[Row]:
    name = name_of(path)
    if file.head.startswith(_ZIP_MAGIC):
        raise FileError(f"{name}: is a zip archive or a workbook; unpack it, or save it as CSV")
    encoding = encoding_of(file.head)
    head = file.head.decode(encoding, "replace")
    if head.strip():
        reject_stand_ins(name, file.head)
    # Bytes that are not text are kept as surrogates, so that only their own row is refused.
    errors = "surrogateescape" if encoding == "utf-8-sig" else "surrogatepass"
    if header := find_header(head, roles):
        return csv_rows(io.TextIOWrapper(file.stream, encoding, errors, newline=""), header, name)
    if _TABLE_SUFFIXES.intersection(path.suffixes) and head.strip() and not head.lstrip().startswith(("{", "[")):
        raise FileError(
            f"{name}: its header, {show(head.lstrip().splitlines()[0])}, names no column that holds an example; say "
            f"what its columns are for, as in {giving('NAME', 'instruction')} and {giving('NAME', 'output')}"
        )
    text = io.TextIOWrapper(file.stream, encoding, errors)
    if is_array(head):
        return ArrayRows(text, name, read_size=CHUNK_CHARACTERS)
    if _LINE_OF_A_RECORD.search(head):
        return _recorded_rows(text, name)
    return line_rows(text, name)


def _recorded_rows(text: IO[str], name: str) -> Iterator[Row]:
    """A row for each rollout in the record of `hfload serve`, at the line of its last reply."""
    from hfload.rollout.record import read_rollouts  # which imports the parser

    for rollout in read_rollouts((line.encode(errors="replace") for line in text), name):
        yield Row(f"line {rollout.line_number}", RecordedExample(rollout))


def is_array(head: str) -> bool:
    """Whether a file that starts with `head` is one JSON array of rows.

    JSON Lines start with "[" too if each row is a bare list of messages, so a message on that line tells them apart.

        >>> is_array('[{"messages": [')
        True
        >>> is_array('[{"role": "user", ')
        False
    """
    start = head.lstrip()
    return start.startswith("[") and not _LIST_OF_MESSAGES.match(start)


def line_rows(text: IO[str], name: str) -> Iterator[Row]:
    """Each line that is not blank."""
    for number in count(1):
        line = text.readline(MAX_ROW_CHARACTERS)
        if not line:
            return
        if len(line) == MAX_ROW_CHARACTERS:
            raise FileError(
                f"{name}: line {number} is over {MAX_ROW_CHARACTERS:,} characters; put each row on a line of its own"
            )
        line = line.lstrip("\ufeff").strip()  # files joined with cat have a BOM each
        if line:
            yield Row(f"line {number}", line)


class ArrayRows:
    """Each item of a JSON array. It parses an item to find its end, and reads on if the buffer ends first."""

    def __init__(self, text: IO[str], name: str, read_size: int) -> None:
        self._text = text
        self._name = name
        self._read_size = read_size
        self._buffer = text.read(read_size)
        self._position = self._buffer.index("[") + 1  # in the buffer, just after the last item
        self._line = 1 + self._buffer.count("\n", 0, self._position)  # of that position, in the file

    def __iter__(self) -> Iterator[Row]:
        decoder = json.JSONDecoder()
        number = 0
        while True:
            start = self._next_start()
            if self._buffer.startswith("]", start):
                self._require_nothing_after(start)
                return
            try:
                _, end = decoder.raw_decode(self._buffer, start)
            except (ValueError, RecursionError) as error:
                self._read_on_or_fail(error, start)
                continue
            number += 1
            yield Row(f"line {self._line_at(start)} (row {number})", self._buffer[start:end])
            self._line = self._line_at(end)
            self._position = end

    def _next_start(self) -> int:
        separator = _SEPARATOR.match(self._buffer, self._position)
        assert separator  # it matches the empty string
        return separator.end()

    def _line_at(self, position: int) -> int:
        return self._line + self._buffer.count("\n", self._position, position)

    def _require_nothing_after(self, bracket: int) -> None:
        rest = self._buffer[bracket + 1 :] + self._text.read(self._read_size)
        if rest.strip():
            raise FileError(
                f"{self._name}: line {self._line_at(bracket)}: more follows the JSON array; "
                "keep one array, or use JSON Lines"
            )

    def _read_on_or_fail(self, error: Exception, start: int) -> None:
        """Extend the buffer if the item at `start` failed only because the buffer ends inside it.

        The parser reports a cut-off `tru` or `"text` where it begins. So an error near the end counts, as does a string
        that never closes.
        """
        position = getattr(error, "pos", start)
        unfinished = position >= len(self._buffer) - _LONGEST_LITERAL or "Unterminated" in str(error)
        if unfinished and self._read_more():
            return
        if unfinished:
            problem = "the JSON array is cut off"
        else:
            problem = f"invalid JSON ({getattr(error, 'msg', 'nested too deeply')})"
        raise FileError(
            f"{self._name}: line {self._line_at(position)}: {problem}, so no later row can be found; correct it there"
        ) from None

    def _read_more(self) -> bool:
        """Drop what is done and at least double the rest, so that a huge item is parsed only a few times."""
        if len(self._buffer) >= MAX_ROW_CHARACTERS:
            return False
        rest = self._buffer[self._position :]
        more = self._text.read(max(len(rest), self._read_size))
        if not more:
            return False
        self._buffer = rest + more
        self._position = 0
        return True


class CsvHeader(NamedTuple):
    """The line that names the columns."""

    lines_above: int
    delimiter: str
    names: list[str]
    is_spaced: bool  # a space follows each delimiter; otherwise one that starts a cell is part of its text


def find_header(head: str, roles: Roles) -> CsvHeader | None:
    """The first line of a file that names a column such as `prompt` or `text`, if the file is CSV.

    >>> find_header("My data\\nID;Instruction;Output\\n", Roles())
    CsvHeader(lines_above=1, delimiter=';', names=['ID', 'instruction', 'output'], is_spaced=False)
    """
    lines = head.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    for lines_above, line in enumerate(lines[: _MAX_LINES_ABOVE_HEADER + 1]):
        if line.lstrip().startswith(("{", "[")):
            return None
        headers = [_as_header(line, lines_above, delimiter) for delimiter in _DELIMITERS]
        known = [sum(roles.of(name) in EXAMPLE_ROLES for name in header.names) for header in headers]
        if any(known):
            return headers[known.index(max(known))]
    return None


def _as_header(line: str, lines_above: int, delimiter: str) -> CsvHeader:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    is_spaced = delimiter in line and line.count(delimiter) == line.count(f"{delimiter} ")
    return CsvHeader(lines_above, delimiter, [_name(cell) for cell in cells], is_spaced)


def _name(cell: str) -> str:
    """A cell as a column's name. Those that hfload reads may be capitalised."""
    name = cell.lstrip("\ufeff").strip()
    return name.lower() if _USUAL_ROLES.of(name) else name


def csv_rows(text: IO[str], header: CsvHeader, name: str) -> Iterator[Row]:
    """Each row that is not blank. An empty cell is null."""
    for column in header.names:
        if column and header.names.count(column) > 1:
            raise FileError(f"{name}: has two columns named {column!r}; rename one")
    csv.field_size_limit(MAX_ROW_CHARACTERS)
    skipped = header.lines_above + 1
    for _ in range(skipped):
        text.readline()
    reader = csv.reader(text, delimiter=header.delimiter, skipinitialspace=header.is_spaced, strict=True)
    line = skipped + 1  # on which the next row starts
    try:
        for cells in reader:
            is_header_again = [_name(cell) for cell in cells] == header.names  # in joined files
            if any(cell.strip() for cell in cells) and not is_header_again:
                yield _row(f"line {line}", header.names, cells)
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise FileError(
            f"{name}: line {line}: invalid CSV ({error}), so no later row can be found; close the cell's quotes, "
            "and double each quote inside it"
        ) from None


def _row(place: str, names: list[str], cells: list[str]) -> Row:
    if any(names[len(cells) :]) or any(cells[len(names) :]):  # a spreadsheet may add empty ones to either
        problem = (
            f"the row has {len(cells)} cells and the header {len(names)}; "
            "put quotes around a cell that holds the delimiter or a line break"
        )
        return Row(place, cells, problem)
    columns = {column: cell or None for column, cell in zip(names, cells, strict=False) if column}
    for column, cell in columns.items():
        if cell and first_bad_byte(cell) is not None:
            return Row(place, columns, f"{column} is not valid UTF-8; save the file as UTF-8")
    return Row(place, columns)


class ArrowBatch(NamedTuple):
    """Consecutive rows."""

    rows: list[Row]
    share: float | None  # of the file's rows so far, if it says how many it has


def is_arrow(head: bytes) -> bool:
    """Whether a file that starts with `head` is for pyarrow to read."""
    return head.startswith((_PARQUET_MAGIC, _ARROW_FILE_MAGIC, _ARROW_STREAM_MAGIC))


def needs_seeking(head: bytes) -> bool:
    """Whether such a file has its index at its end."""
    return not head.startswith(_ARROW_STREAM_MAGIC)


def arrow_batches(file: IO[bytes], head: bytes, name: str, size: int) -> Iterator[ArrowBatch]:
    """The file's rows, at most `size` at a time."""
    arrow = import_pyarrow()
    is_parquet = head.startswith(_PARQUET_MAGIC)
    done = 0
    try:
        total = None
        if is_parquet:
            parquet = import_pyarrow("pyarrow.parquet")
            reader = parquet.ParquetFile(file, buffer_size=_PARQUET_BUFFER_BYTES, pre_buffer=False)
            total = reader.metadata.num_rows
            batches = reader.iter_batches(size, use_threads=False)
        elif needs_seeking(head):
            reader = arrow.ipc.open_file(file)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = arrow.ipc.open_stream(file)
        for batch in batches:
            for start in range(0, batch.num_rows, size):
                values = _plain_rows(batch.slice(start, size))
                rows = [Row(f"row {number}", columns) for number, columns in enumerate(values, done + 1)]
                done += len(rows)
                yield ArrowBatch(rows, done / total if total else None)
    except (arrow.ArrowException, OSError, ValueError) as error:
        reason = " ".join(str(error).split())
        kind = "Parquet" if is_parquet else "Arrow"
        raise FileError(f"{name}: is a cut-off or damaged {kind} file ({reason}); copy it again") from None


def _plain_rows(batch: Any) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = batch.to_pylist()
    for field in batch.schema:
        if _JSON_TYPE in str(field.type):
            for row in rows:
                row[field.name] = _with_json_read(row[field.name], field.type)
    return rows


def _with_json_read(value: Any, arrow_type: Any) -> Any:
    """`datasets` stores a field whose type varies, such as content that is text or parts, as Arrow's JSON type."""
    if value is not None and getattr(arrow_type, "extension_name", None) == _JSON_TYPE:
        return json.loads(value)
    if isinstance(value, dict):
        return {field.name: _with_json_read(value[field.name], field.type) for field in arrow_type}
    if isinstance(value, list) and hasattr(arrow_type, "value_type"):
        return [_with_json_read(item, arrow_type.value_type) for item in value]
    return value
