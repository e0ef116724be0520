"""Find the rows of CSV, as programs and spreadsheets save it."""

import csv
from collections.abc import Iterator
from typing import IO, NamedTuple

from hfload.dataset.inputs.row import MAX_ROW_CHARACTERS, Row, first_bad_byte
from hfload.dataset.rows import COLUMNS
from hfload.dataset.shapes import SHAPE_COLUMNS
from hfload.errors import FileError

_DELIMITERS = ",\t;|"
_MAX_LINES_ABOVE_HEADER = 10  # a title, blank lines, or Excel's "sep=;"


class Header(NamedTuple):
    """The line that names the columns."""

    lines_above: int
    delimiter: str
    names: list[str]
    is_spaced: bool  # a space follows each delimiter; otherwise one that starts a cell is part of its text


def find_header(head: str) -> Header | None:
    """The first line of a file that names a column such as `prompt` or `text`, if the file is CSV.

    >>> find_header("My data\\nID;Instruction;Output\\n")
    Header(lines_above=1, delimiter=';', names=['ID', 'instruction', 'output'], is_spaced=False)
    """
    lines = head.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    for lines_above, line in enumerate(lines[: _MAX_LINES_ABOVE_HEADER + 1]):
        if line.lstrip().startswith(("{", "[")):
            return None
        headers = [_as_header(line, lines_above, delimiter) for delimiter in _DELIMITERS]
        best = max(headers, key=_known_names)
        if _known_names(best):
            return best
    return None


def _known_names(header: Header) -> int:
    return sum(name in SHAPE_COLUMNS for name in header.names)


def _as_header(line: str, lines_above: int, delimiter: str) -> Header:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    is_spaced = delimiter in line and line.count(delimiter) == line.count(f"{delimiter} ")
    return Header(lines_above, delimiter, [_name(cell) for cell in cells], is_spaced)


def _name(cell: str) -> str:
    """A cell as a column's name. Those that hfload reads may be capitalised."""
    name = cell.lstrip("\ufeff").strip()
    return name.lower() if name.lower() in COLUMNS else name


def csv_rows(text: IO[str], header: Header, name: str) -> Iterator[Row]:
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
