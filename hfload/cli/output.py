"""Tables and colour on a terminal, plain text in a pipe. A model's or a user's text never acts on the terminal."""

import json
import os
import re
import sys
from collections.abc import Container, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from hfload.lazy import lazy

if TYPE_CHECKING:
    from rich.console import Console

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_VALUES = r"'[\w-]+'(?:(?:,| or) '[\w-]+')*|\d+"
_KEYWORD = re.compile(rf"(?<!\S)([a-z_]+)(?:=(?:({_VALUES})|True|\{{[^}}]*\}}|(?!\w))|(?= too\b))")


def visible(text: str) -> str:
    """With control characters spelled out, but for newlines and tabs."""
    return _CONTROL.sub(lambda char: char[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    return visible(text).replace("\n", "\\n").replace("\t", "\\t")


class Output:
    def __init__(self, color: str, flags: Container[str]) -> None:
        self.flags = flags
        self.terminal = sys.stdout.isatty()
        self.color = color == "always" or (
            color == "auto" and self.terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        )
        if reconfigure := getattr(sys.stdout, "reconfigure", None):
            reconfigure(errors="backslashreplace", **{} if self.terminal else {"encoding": "utf-8", "newline": "\n"})

    @lazy
    def console(self) -> "Console":
        from rich.console import Console

        return Console(
            force_terminal=self.color or None, no_color=not self.color, markup=False, emoji=False, highlight=False
        )

    def text(self, text: str) -> None:
        """In a pipe, exactly this text."""
        sys.stdout.write(visible(text).removesuffix("\n") + "\n" if self.terminal else text)

    def json(self, value: Any) -> None:
        text = json.dumps(value, ensure_ascii=False, indent=2 if self.terminal and len(str(value)) < 2000 else None)
        print(_CONTROL.sub(lambda char: f"\\u{ord(char[0]):04x}", text))

    def notes(self, notes: Iterable[str]) -> None:
        sys.stdout.flush()
        for note in notes:
            self.complain(note, "note")

    def complain(self, message: str, kind: str = "error") -> None:
        print(f"hfload: {kind}: {one_line(_KEYWORD.sub(self._as_flag, message))}", file=sys.stderr)

    def _as_flag(self, keyword: re.Match[str]) -> str:
        """A remedy names a keyword argument; here that is a flag."""
        name = "--" + keyword[1].replace("_", "-")
        name = next((known for known in (name, name.removesuffix("s")) if known in self.flags), "")
        value = (keyword[2] or "").replace("'", "")
        return f"{name} {value}" if name and value else name or keyword[0]

    def table(self, title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        cells = [[one_line(str(cell)) for cell in row] for row in rows]
        if not cells:
            return
        if not (self.terminal or self.color):
            lines = [list(header), *cells] if any(header) else cells
            widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
            body = ("  " + "  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
            print(title, *body, "", sep="\n")
            return
        from rich import box
        from rich.table import Table

        table = Table(
            title=title,
            title_justify="left",
            title_style="bold",
            box=box.SIMPLE_HEAD,
            show_header=any(header),
            show_edge=False,
        )
        for index, name in enumerate(header):
            is_label = index == 0 and len(header) > 1
            table.add_column(name, overflow="fold", no_wrap=is_label, style="cyan" if is_label else "")
        for row in cells:
            table.add_row(*row)
        self.console.print(table)
        self.console.print()
