"""Tables and colour on a terminal, plain text in a pipe. A model's or a user's text never acts on the terminal."""

import json
import os
import re
import shlex
import sys
from collections.abc import Container, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from hfload.lazy import lazy

if TYPE_CHECKING:
    from rich.console import Console

_UNSAFE = re.compile(
    "["
    "\x00-\x08\x0b-\x1f\x7f-\x9f"  # control characters, but for tab and newline
    "\u202a-\u202e\u2066-\u2069"  # changes of writing direction
    "\ud800-\udfff"  # surrogates, which cannot be encoded
    "]"
)
# A keyword argument, as the library's messages name one.
_KEYWORD = re.compile(
    r"""
    (?<!\S) (?P<name>[a-z_]+)
    (?:
        = (?P<value> '[\w-]+' (?: (?:,|[ ]or) [ ] '[\w-]+' )* | \d+ )  # truncation='left' or 'right', max_length=2
      | = \{ '(?P<key>[^']+)': [ ] '(?P<item>\w+)' \}                 # columns={'frage': 'instruction'}
      | = (?P<off> False )                                            # per_turn=False
      | = (?: True | \{[^}]*\} | (?!\w) )                             # refresh=True, special_tokens={...}, family=
      | (?=[ ]too\b)                                                  # pass max_length too
    )
    """,
    re.VERBOSE,
)
_INDENTED_JSON_CHARACTERS = 2000  # anything longer, such as a list of ids, would scroll away with a line per item
_COLUMN_GAP = "  "
_INDENT = "  "
_NARROWEST = 20  # the fewest columns to wrap a text to


def visible(text: str) -> str:
    """The text with control characters spelled out, but for newlines and tabs."""
    return _UNSAFE.sub(lambda match: match.group().encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    """The text with every control character spelled out."""
    return visible(text).replace("\n", "\\n").replace("\t", "\\t")


def counted(count: int, noun: str) -> str:
    """A number of things, as in "1 fault" and "2 faults"."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def with_flags(message: str, flags: Container[str]) -> str:
    """A message of the library's, with each keyword argument as the command's flag, if it has one.

    >>> with_flags("pass truncation='left' or 'right', or special_tokens=", ["--truncation", "--special-token"])
    'pass --truncation left or right, or --special-token'
    """

    def as_flag(keyword: re.Match[str]) -> str:
        flag = "--" + keyword["name"].replace("_", "-")
        if keyword["off"]:
            flag = f"--no-{flag.removeprefix('--')}"
        if flag not in flags:
            flag = flag.removesuffix("s")  # a flag that is repeated takes one item at a time
        if flag not in flags:
            return keyword.group()
        if keyword["value"]:
            return flag + " " + keyword["value"].replace("'", "")
        if keyword["key"]:
            return flag + " " + shlex.quote(f"{keyword['key']}={keyword['item']}")
        return flag

    return _KEYWORD.sub(as_flag, message)


class Output:
    """Where a command prints. `color` is the value of `--color`, and `flags` are all that the command takes."""

    def __init__(self, color: str, flags: Container[str]) -> None:
        self._flags = flags
        self.terminal = sys.stdout.isatty()
        if color == "auto":
            self.color = self.terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        else:
            self.color = color == "always"
        if hasattr(sys.stdout, "reconfigure"):
            if self.terminal:
                sys.stdout.reconfigure(errors="backslashreplace")
            else:  # a pipe gets the same bytes on every system
                sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")

    @lazy
    def console(self) -> "Console":
        """rich's console, set to take text as it is. It is slow to import, and a pipe rarely needs it."""
        from rich.console import Console

        return Console(
            force_terminal=self.color or None, no_color=not self.color, markup=False, emoji=False, highlight=False
        )

    def text(self, text: str) -> None:
        """Print text: in a pipe exactly as it is, and on a terminal made visible and with a final newline."""
        if self.terminal:
            text = visible(text).removesuffix("\n") + "\n"
        sys.stdout.write(text)

    def json(self, value: Any) -> None:
        """Print JSON, which is indented if it is short and a person reads it."""
        is_indented = self.terminal and len(str(value)) < _INDENTED_JSON_CHARACTERS
        text = json.dumps(value, ensure_ascii=False, indent=2 if is_indented else None)
        print(_UNSAFE.sub(lambda match: f"\\u{ord(match.group()):04x}", text))

    def notes(self, notes: Iterable[str]) -> None:
        """Print notes on stderr, after whatever is waiting on stdout."""
        sys.stdout.flush()
        for note in notes:
            self.complain(note, "note")

    def complain(self, message: str, kind: str = "error") -> None:
        """Print an error, a warning or a note as one line on stderr."""
        print(f"hfload: {kind}: {one_line(self.with_flags(message))}", file=sys.stderr)

    def with_flags(self, message: str) -> str:
        """A message of the library's, with each keyword argument as this command's flag."""
        return with_flags(message, self._flags)

    def entry(self, label: str, style: str, title: str, lines: Sequence[tuple[str, str]]) -> None:
        """Print a heading, whose label has rich's `style`, and indented lines that may each have a label of their own.

        A terminal wraps the lines under their own text, and a pipe gets each one whole.
        """
        width = max(len(name) for name, _ in lines)
        self._labelled(label, style, title)
        for name, text in lines:
            self._labelled(_INDENT + name.ljust(width) if name else _INDENT[1:], "cyan", text)
        print()

    def verdict(self, text: str, *, is_good: bool) -> None:
        """Print a report's last line."""
        if self.color:
            self.console.print(one_line(text), style="bold green" if is_good else "bold", soft_wrap=True)
        else:
            print(one_line(text))

    def _labelled(self, label: str, style: str, text: str) -> None:
        if not (self.terminal or self.color):
            print(label, one_line(text))
            return
        from rich.text import Text

        indent = len(label) + 1
        rows = Text(one_line(text)).wrap(self.console, max(self.console.width - indent, _NARROWEST), overflow="fold")
        start = Text.assemble((label, style if self.color else ""), " ")
        for row in rows:
            row.rstrip()
            self.console.print(start + row, soft_wrap=True)
            start = Text(" " * indent)

    def table(self, title: str, rows: Iterable[Sequence[object]], *, header: Sequence[str] = ()) -> None:
        """Print a table, or nothing if it has no rows."""
        cells = []
        for row in rows:
            cells.append([one_line(str(cell)) for cell in row])
        if not cells:
            return
        if self.terminal or self.color:
            self._rich_table(title, header, cells)
        else:
            _plain_table(title, header, cells)

    def _rich_table(self, title: str, header: Sequence[str], cells: list[list[str]]) -> None:
        from rich import box
        from rich.table import Table

        table = Table(
            title=title,
            title_justify="left",
            title_style="bold",
            box=box.SIMPLE_HEAD,
            show_header=bool(header),
            show_edge=False,
        )
        names = header or [""] * len(cells[0])
        for index, name in enumerate(names):
            is_label = index == 0 and len(names) > 1
            table.add_column(name, overflow="fold", no_wrap=is_label, style="cyan" if is_label else "")
        for row in cells:
            table.add_row(*row)
        self.console.print(table)
        self.console.print()


def _plain_table(title: str, header: Sequence[str], cells: list[list[str]]) -> None:
    lines = [list(header), *cells] if header else cells
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    print(title)
    for line in lines:
        padded = [cell.ljust(width) for cell, width in zip(line, widths, strict=True)]
        print(_COLUMN_GAP + _COLUMN_GAP.join(padded).rstrip())
    print()
