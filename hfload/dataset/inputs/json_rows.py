"""Find the rows of JSON Lines or of one large JSON array, without holding the file in memory."""

import json
import re
from collections.abc import Iterator
from itertools import count
from typing import IO

from hfload.dataset.inputs.row import MAX_ROW_CHARACTERS, Row
from hfload.errors import FileError

_LIST_OF_MESSAGES = re.compile(r'\[[ \t]*\{[ \t]*"(role|from|content|value)"')
_SEPARATOR = re.compile(r"\s*,?\s*")
_LONGEST_LITERAL = 16  # characters; more than -Infinity or an escaped surrogate pair takes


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
