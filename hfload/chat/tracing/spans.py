"""Strings that remember which of their characters the caller supplied.

A template compares, hashes and searches them exactly as it does plain strings, so tracing cannot change what it
decides, and no character that a user types can imitate it.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter
from typing import Any, Literal

from markupsafe import Markup

NOBODY = -1  # in place of a message's index, for text that belongs to no message

Kind = Literal[
    "content",  # a message's text
    "data",  # a key or a value in a result that reaches the template as a dict or a list
    "reasoning",
    "media",  # an image or a recording that is named outside the content, as Ollama has it
    "name",  # of a call
    "id",  # of a call
    "arguments",  # a key or a value in a call's arguments
    "label",  # any other string in a message
    "placeholder",  # the tokens that stand for an image of a message; the template's, though they belong to the message
    "tool",  # a tool's name
    "schema",  # any other string in a tool
    "document",
    "variable",
    "generation",
    "blurred",
]


class Origin:
    """One string of the request."""

    __slots__ = ("item", "kind", "message", "split_at", "text")

    def __init__(self, message: int, kind: Kind, item: int, text: str) -> None:
        self.message = message  # its index, or NOBODY
        self.kind = kind
        self.item = item  # the number of the call, tool or document that it is in
        self.text = text
        self.split_at: tuple[str, ...] = ()  # the separators that the template split it at or replaced


# Start, end and origin. A render makes thousands, and a named tuple takes ten times as long to build.
Span = tuple[int, int, Origin]
Edit = tuple[int, int, str]  # the start and stop of some characters, and the text to take their place

GENERATION = Origin(NOBODY, "generation", 0, "")  # the text of a {% generation %} block
BLURRED = Origin(NOBODY, "blurred", 0, "")  # text in which the template's part cannot be told from the caller's


class Traced(str):
    """A string with spans. Adding, slicing and iterating keep them; `TracingRuntime` sees to the other operations."""

    __slots__ = ("_spans",)  # the underscore hides it from templates
    _spans: list[Span]

    def __str__(self) -> str:
        return self

    def __add__(self, other: str) -> str:
        if type(other) not in (str, Traced):
            return NotImplemented
        return join((self, other))

    def __radd__(self, other: str) -> str:
        if type(other) is not str:
            return NotImplemented
        return join((other, self))

    def __getitem__(self, key: Any) -> str:
        text = str.__getitem__(self, key)
        if not isinstance(key, slice):
            index = key % len(self)
            return slice_traced(self, index, index + 1)
        start, stop, step = key.indices(len(self))
        if step != 1:
            return blur(text, self._spans)
        return slice_traced(self, start, max(start, stop))

    def __iter__(self) -> Iterator[str]:
        return (slice_traced(self, index, index + 1) for index in range(len(self)))


class TracedMarkup(Markup):
    """What the `safe` filter makes of traced text."""


def traced_whole(text: str, origin: Origin) -> Traced:
    """The text with one span that covers it."""
    traced = Traced(text)
    traced._spans = [(0, len(text), origin)]
    return traced


def spans_of(text: object) -> list[Span]:
    """The spans of a traced string. Any other value has none."""
    if type(text) is Traced:
        return text._spans
    if type(text) is TracedMarkup:
        spans: list[Span] = vars(text).get("_spans", [])  # Markup's own methods make instances without them
        return spans
    return []


def with_spans(text: str, spans: list[Span]) -> str:
    """The text with these spans in place of its own."""
    if isinstance(text, Markup):
        markup = TracedMarkup(plain(text))
        vars(markup)["_spans"] = spans
        return markup
    traced = Traced(plain(text))
    traced._spans = spans
    return traced


def plain(text: str) -> str:
    """The text as an ordinary string."""
    return str.__str__(text)


def join(parts: Sequence[str]) -> str:
    """`"".join(parts)`, with the parts' spans."""
    spans: list[Span] = []
    offset = 0
    for part in parts:
        if type(part) is not str:
            own = part._spans if type(part) is Traced else spans_of(part)
            if offset:
                for start, end, origin in own:
                    spans.append((start + offset, end + offset, origin))
            else:  # a template may pile its prompt up with `out = out + text`
                spans += own
        offset += len(part)
    if not spans:
        return "".join(parts)
    traced = Traced("".join(parts))
    traced._spans = spans
    return traced


def join_with(separator: str, items: Iterable[str]) -> str:
    """`separator.join(items)`, with their spans."""
    parts: list[str] = []
    for item in items:
        if parts:
            parts.append(separator)
        parts.append(item)
    return join(parts)


def slice_traced(text: str, start: int, stop: int) -> str:
    """`text[start:stop]`, with its spans.

    An empty span or slice is kept where it merely touches, so that an empty message still has a place in the prompt.
    """
    if start == 0 and stop == len(text):
        return text
    spans = []
    for left, right, origin in spans_of(text):
        overlaps = left < stop and right > start
        touches = left <= stop and right >= start
        either_is_empty = left == right or start == stop
        if overlaps or (touches and either_is_empty):
            spans.append((max(left, start) - start, min(right, stop) - start, origin))
    return with_spans(str.__getitem__(text, slice(start, stop)), spans)


def spliced(text: str, edits: Sequence[Edit]) -> str:
    """The text with these edits, which are in order and do not overlap. Its spans and theirs go along.

    A span goes with its text. An empty one at the end of an edit comes after the new text, so that an empty reply
    follows its new header.

    >>> spliced("the red fox", [(0, 3, "a"), (7, 7, "dish")])
    'a reddish fox'
    """
    pieces = []
    added: list[Span] = []
    stops = [stop for _, stop, _ in edits]
    shifts = [0]  # of what follows each number of edits
    done = 0
    for start, stop, new in edits:
        pieces += [str.__getitem__(text, slice(done, start)), plain(new)]
        offset = start + shifts[-1]
        added += [(left + offset, right + offset, origin) for left, right, origin in spans_of(new)]
        shifts.append(shifts[-1] + len(new) - (stop - start))
        done = stop
    pieces.append(str.__getitem__(text, slice(done, None)))
    moved = []
    for start, end, origin in spans_of(text):
        first = bisect_right(stops, start)  # the number of the first edit that ends after the span's start
        if start == end:
            moved.append((start + shifts[first], end + shifts[first], origin))
            continue
        if first < len(edits) and edits[first][0] <= start:  # the span's start is replaced
            start = stops[first]
            first += 1
        last = bisect_left(stops, end)
        if last < len(edits):
            end = min(end, edits[last][0])
        if start < end:
            moved.append((start + shifts[first], end + shifts[last], origin))
    return with_spans("".join(pieces), sorted(moved + added, key=itemgetter(0)))


def blur(text: str, spans: list[Span]) -> str:
    """Text that was made from these spans in a way that cannot be followed: all of it counts as each one's."""
    origins = [origin for _, _, origin in spans]
    distinct = dict.fromkeys([*origins, BLURRED])
    return with_spans(text, [(0, len(text), origin) for origin in distinct])


def without_whitespace(text: str) -> str:
    """The text's visible characters. Templates trim and pad freely, so comparisons often go by these."""
    return "".join(text.split())
