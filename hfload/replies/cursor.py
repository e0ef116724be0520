"""Read text that is still arriving, as if all of it were there.

A *reading* is a generator. It yields None when the text so far does not settle what comes next, is resumed when there
is more, and returns what it read. Anything else that it yields is something it has found on the way. So it looks like
any parser, with `yield from` before each step:

    def greeting(cursor):
        if not (yield from cursor.match(Pattern("Hello"))):
            raise Malformed("no greeting")
        return (yield from cursor.next_visible())

No step decides until more text could not change its result, which is why it does not matter how the text is cut. And
nothing is read twice while it waits, which keeps the time linear.
"""

import re
from collections.abc import Callable, Generator, Iterator
from typing import Any, TypeAlias, TypeVar

import regex

from hfload.lazy import lazy

T = TypeVar("T")
Reading: TypeAlias = Generator[Any, None, T]
RegexMatch: TypeAlias = "regex.Match[str]"
PieceMaker: TypeAlias = Callable[[str], object] | None  # makes what is yielded for a piece of text, if anything is

NOTHING = "(?!)"  # a pattern that matches nowhere
_VISIBLE = re.compile(r"\S")


class Malformed(Exception):
    """The text is not what the format asks for."""


def any_of(characters: str) -> re.Pattern[str]:
    """A pattern for any one of these characters."""
    return re.compile(f"[{re.escape(characters)}]" if characters else NOTHING)


def ahead(pattern: str) -> str:
    """A pattern for what must follow a match, but is left unread."""
    return f"(?P<ahead>{pattern})"


class Pattern:
    """A regular expression that can tell whether more text might change its match. Its repeats must be bounded."""

    def __init__(self, source: str, first_characters: str = "") -> None:
        """`first_characters` are those that a match may start with. Only `Cursor.until` needs them."""
        self.source = source
        self.start = any_of(first_characters)

    @lazy
    def compiled(self) -> "regex.Pattern[str]":
        return regex.compile(self.source)

    @lazy
    def failing(self) -> "regex.Pattern[str]":
        """It fails after trying every way to match, so it matches partially if any of them ran out of text."""
        return regex.compile(f"(?:{self.source}){NOTHING}")


class Cursor:
    """A place in a growing text.

    Attributes:
        text: The end of the text, from `at` or before.
        text_offset: How much precedes `text`. Text that is read without the cursor, while it has none unread, is only
            added to this count. There is no going back past such text.
        is_final: No more text will come, so no step waits.
        was_stopped: The writer ended the text, and no limit on its length did.
    """

    def __init__(self, text: str = "", *, is_final: bool = False) -> None:
        self.text = text
        self.at = 0
        self.is_final = is_final
        self.was_stopped = False
        self.text_offset = 0
        self._passed: list[str] = []  # what precedes `text`

    def append(self, text: str) -> None:
        """Add text at the end."""
        if self.at < len(self.text):
            text = self.text[self.at :] + text
            self.text = self.text[: self.at]
        self._passed.append(self.text)
        self.text_offset += self.at
        self.text = text
        self.at = 0

    @property
    def unread(self) -> str:
        return self.text[self.at :]

    @property
    def offset(self) -> int:
        """How many characters have been read."""
        return self.text_offset + self.at

    def rewind(self, offset: int) -> None:
        """Go back to an earlier `offset`."""
        pieces = [self.text]
        while self.text_offset > offset:
            pieces.append(self._passed.pop())
            self.text_offset -= len(pieces[-1])
        self.text = "".join(reversed(pieces))
        self.at = offset - self.text_offset

    def since(self, offset: int) -> str:
        """What has been read from an earlier `offset` on."""
        length = self.offset - offset
        self.rewind(offset)
        return self.take(length)

    def take(self, length: int) -> str:
        """Read this many characters, which must have arrived."""
        self.at += length
        return self.text[self.at - length : self.at]

    def take_before(self, pattern: re.Pattern[str], least: int = 0) -> str:
        """Read `least` characters, and on up to the pattern, or else all that has arrived."""
        found = pattern.search(self.text, self.at + least)
        start = self.at
        self.at = found.start() if found else len(self.text)
        return self.text[start : self.at]

    def take_space(self) -> str:
        """Read the whitespace that has arrived."""
        return self.take_before(_VISIBLE)

    def look(self, length: int) -> Reading[str]:
        """The next characters, unread. They are fewer only at the end of the text."""
        while len(self.text) - self.at < length and not self.is_final:
            yield None
        return self.text[self.at : self.at + length]

    def next_visible(self) -> Reading[str]:
        """Read any whitespace, and give the character after it, unread. It is empty at the end of the text."""
        while not (visible := _VISIBLE.search(self.text, self.at)):
            self.at = len(self.text)
            if self.is_final:
                return ""
            yield None
        self.at = visible.start()
        return visible[0]

    def sees(self, literal: str) -> Reading[bool]:
        """Whether exactly this text comes next. It is left unread."""
        while not self.text.startswith(literal, self.at):
            if self.is_final or not literal.startswith(self.text[self.at : self.at + len(literal)]):
                return False
            yield None
        return True

    def skip(self, literal: str) -> Reading[bool]:
        """Read exactly this text, if it comes next."""
        is_next = yield from self.sees(literal)
        if is_next:
            self.at += len(literal)
        return is_next

    def match(self, pattern: Pattern) -> Reading["RegexMatch | None"]:
        """Read the pattern if it matches here, but not the part of it that is `ahead`."""
        while not self.is_final and pattern.failing.match(self.text, self.at, partial=True):
            yield None
        match = pattern.compiled.match(self.text, self.at)
        if match:
            looked_ahead = group(match, "ahead") is not None
            self.at = match.start("ahead") if looked_ahead else match.end()
        return match

    def until(self, pattern: Pattern, as_piece: PieceMaker) -> Reading[tuple[str, "RegexMatch | None"]]:
        """Read through the first match, or else to the end. The text before it is yielded as it arrives, too."""
        pieces = []
        least = 0
        while True:
            if piece := self.take_before(pattern.start, least):
                pieces.append(piece)
                if as_piece:
                    yield as_piece(piece)
            if self.at < len(self.text):
                if match := (yield from self.match(pattern)):
                    return "".join(pieces), match
                least = 1
            elif self.is_final:
                return "".join(pieces), None
            else:
                least = 0
                yield None

    def until_text(self, literal: str, as_piece: PieceMaker) -> Reading[tuple[str, bool]]:
        """Like `until`, for exactly this text."""
        pieces: list[str] = []
        start = any_of(literal[0])
        while (yield from self.look(1)):
            if self.text[self.at] == literal[0] and (yield from self.skip(literal)):
                return "".join(pieces), True
            pieces.append(self.take_before(start, least=1))
            if as_piece:
                yield as_piece(pieces[-1])
        return "".join(pieces), False


def group(match: RegexMatch, name: str) -> str | None:
    """What a group matched. None if it took no part, or the pattern has no such group."""
    return match[name] if name in match.re.groupindex else None


def result_of(reading: Reading[T]) -> T:
    """What a reading returns, once its cursor is final. What it finds on the way is dropped."""
    try:
        while next(reading) is not None:
            pass
    except StopIteration as end:
        result: T = end.value
        return result
    raise AssertionError("a reading waited at the end of its text")


def to_the_end(reading: Reading[T], cursor: Cursor) -> Reading[T]:
    """A reading that only whitespace may follow."""
    result = yield from reading
    if (yield from cursor.next_visible()):
        raise Malformed("more text follows a value")
    return result


def held_back(reading: Reading[T]) -> Reading[tuple[T, list[Any]]]:
    """A reading that yields nothing of what it finds, but gives it all with its result."""
    kept = []
    try:
        while True:
            found = next(reading)
            if found is None:
                yield None
            else:
                kept.append(found)
    except StopIteration as end:
        return end.value, kept


def found_so_far(reading: Reading[Any]) -> Iterator[Any]:
    """Resume a reading, and give what it finds until it waits or ends."""
    for found in reading:
        if found is None:
            return
        yield found


class Pipe:
    """Runs a reading on text that another reading finds, such as the JSON inside a string."""

    def __init__(self, read: Callable[[Cursor], Reading[Any]]) -> None:
        self._cursor = Cursor()
        self._reading = to_the_end(read(self._cursor), self._cursor)

    def write(self, text: str) -> Iterator[Any]:
        """What the reading finds in this further text. Raises `Malformed` if it does."""
        self._cursor.append(text)
        return found_so_far(self._reading)

    def close(self) -> Iterator[Any]:
        self._cursor.is_final = True
        return found_so_far(self._reading)
