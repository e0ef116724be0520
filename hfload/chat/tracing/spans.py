"""Strings that remember which of their characters the caller supplied.

A template compares, hashes and searches them exactly as it does plain strings, so tracing cannot change what it
decides, and no character that a user types can imitate it.
"""

import os
import re
from collections.abc import Callable, ItemsView, Iterator, KeysView, Sequence, ValuesView
from typing import Any

from markupsafe import Markup

NOBODY = -1


class Origin:
    """One string of the request: the index of its message, its kind, and which call, tool or document it is in."""

    __slots__ = ("cut_at", "item", "kind", "message", "text")

    def __init__(self, message: int, kind: str, item: int, text: str) -> None:
        self.message, self.kind, self.item, self.text = message, kind, item, text
        self.cut_at: tuple[str, ...] = ()  # the separators that the template split it at or replaced


Span = tuple[int, int, Origin]
GENERATION = Origin(NOBODY, "generation", 0, "")  # the text of a {% generation %} block
BLURRED = Origin(NOBODY, "blurred", 0, "")  # text in which the template's part cannot be told from the caller's


class Traced(str):
    __slots__ = ("_spans",)  # the underscore hides it from templates
    _spans: list[Span]

    def __str__(self) -> str:
        return self

    def __add__(self, other: str) -> str:
        return join((self, other)) if type(other) in (str, Traced) else NotImplemented

    def __radd__(self, other: str) -> str:
        return join((other, self)) if type(other) is str else NotImplemented

    def __getitem__(self, key: Any) -> str:
        text = str.__getitem__(self, key)
        start, stop, step = (
            key.indices(len(self)) if isinstance(key, slice) else (key % len(self), key % len(self) + 1, 1)
        )
        return slice_traced(self, start, max(start, stop)) if step == 1 else blur(text, self._spans)

    def __iter__(self) -> Iterator[str]:
        return (slice_traced(self, index, index + 1) for index in range(len(self)))


class TracedMarkup(Markup):
    """What the `safe` filter makes of traced text."""


def spans_of(text: object) -> list[Span]:
    return text._spans if type(text) is Traced else vars(text).get("_spans", []) if type(text) is TracedMarkup else []


def with_spans(text: str, spans: list[Span]) -> str:
    traced: Any = (
        TracedMarkup(plain(text)) if isinstance(text, Markup) else Traced(text if type(text) is str else plain(text))
    )
    traced._spans = spans
    return traced  # type: ignore[no-any-return]


def plain(text: str) -> str:
    return str.__str__(text)


def join(parts: Sequence[str]) -> str:
    spans: list[Span] = []
    offset = 0
    for part in parts:
        if type(part) is not str:
            for start, end, origin in part._spans if type(part) is Traced else spans_of(part):
                spans.append((start + offset, end + offset, origin))
        offset += len(part)
    if not spans:
        return "".join(parts)
    text = Traced("".join(parts))
    text._spans = spans
    return text


def slice_traced(text: str, start: int, stop: int) -> str:
    """A slice. An empty one keeps its origins, so that an empty message still has a place in the prompt."""
    if start == 0 and stop == len(text):
        return text
    spans = [
        (max(left, start) - start, min(right, stop) - start, origin)
        for left, right, origin in spans_of(text)
        if (left < stop and right > start) or (left <= stop and right >= start and (left == right or start == stop))
    ]
    return with_spans(str.__getitem__(text, slice(start, stop)), spans)


def blur(text: str, spans: list[Span]) -> str:
    origins = dict.fromkeys([*(origin for _, _, origin in spans), BLURRED])
    return with_spans(text, [(0, len(text), origin) for origin in origins])


_SECRET = str(int.from_bytes(os.urandom(10)))
_BRACKET = re.compile(rf"{_SECRET}(0|1\d{{7}})")


def carry(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call any function that prints its arguments, such as tojson or format, and trace its result.

    It runs a second time with the caller's text between secret brackets, which show where that text went.
    """
    result = function(*args, **kwargs)
    if not isinstance(result, str) or spans_of(result):
        return result
    spans: list[Span] = []
    bracketed_args, bracketed_kwargs = _bracket((args, kwargs), spans)
    if not spans:
        return result
    try:
        pieces = _BRACKET.split(function(*bracketed_args, **bracketed_kwargs))
    except (ValueError, TypeError, LookupError):
        return blur(result, spans)
    found, opened, position = [], [], len(pieces[0])
    for bracket, text in zip(pieces[1::2], pieces[2::2], strict=True):
        if bracket == "0":
            opened.append(position)
        elif opened:
            found.append((opened.pop(), position, spans[int(bracket[1:])][2]))
        position += len(text)
    exact = "".join(pieces[::2]) == result and 2 * len(found) == len(pieces) // 2
    return with_spans(result, found) if exact else blur(result, spans)


def _bracket(value: Any, spans: list[Span]) -> Any:
    if isinstance(value, str):
        if not (own := spans_of(value)):
            return value
        text, pieces, position = plain(value), list[str](), 0
        for start, end, origin in own:
            if origin is not GENERATION:
                pieces += (
                    text[position:start],
                    _SECRET,
                    "0",
                    text[max(start, position) : end],
                    f"{_SECRET}1{len(spans):07}",
                )
                spans.append((start, end, origin))
                position = max(position, end)
        text = "".join(pieces) + text[position:]
        return Markup(text) if isinstance(value, Markup) else text
    if type(value) is dict:
        return {_bracket(key, spans): _bracket(item, spans) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)([_bracket(item, spans) for item in value])
    if isinstance(value, KeysView | ValuesView | ItemsView):  # a list prints differently, so the result may be blurred
        return [_bracket(item, spans) for item in value]
    return value
