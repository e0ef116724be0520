"""Carry spans through a function that knows nothing of them, such as `json.dumps`.

The function runs a second time, with each of the caller's texts between secret brackets. If that result is the first
one with brackets added, they show where each text went:

    first:   {"city": "Oslo"}
    second:  {"⟦city⟧0": "⟦Oslo⟧1"}

The real brackets are long random numbers, which no escaping changes and no caller can guess.
"""

import os
import re
from collections.abc import Callable, ItemsView, KeysView, ValuesView
from typing import Any

from markupsafe import Markup

from hfload.chat.tracing.spans import GENERATION, Span, blur, plain, spans_of, with_spans

_SECRET = str(int.from_bytes(os.urandom(10)))
_OPENING = f"{_SECRET}0"
_CLOSING = f"{_SECRET}1"  # followed by the span's number
_DIGITS = 7  # of that number
_BRACKET = re.compile(rf"{_OPENING}|{_CLOSING}(?P<number>\d{{{_DIGITS}}})")


def carry(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that prints its arguments, and trace its result. What cannot be traced exactly is blurred."""
    result = function(*args, **kwargs)
    if not isinstance(result, str) or spans_of(result):
        return result
    given: list[Span] = []
    bracketed_args, bracketed_kwargs = _bracketed((args, kwargs), given)
    if not given:
        return result
    try:
        found = _find_brackets(function(*bracketed_args, **bracketed_kwargs), result, given)
    except (ValueError, TypeError, LookupError):  # the brackets broke the function
        found = None
    return blur(result, given) if found is None else with_spans(result, found)


def _find_brackets(bracketed: str, result: str, given: list[Span]) -> list[Span] | None:
    """The spans that the brackets mark in `result`. None if they changed anything else, or do not pair up."""
    if _BRACKET.sub("", bracketed) != result:
        return None
    found = []
    starts = []
    removed = 0  # the length of the brackets so far
    for bracket in _BRACKET.finditer(bracketed):
        position = bracket.start() - removed
        removed += len(bracket[0])
        if bracket["number"] is None:
            starts.append(position)
        elif starts:
            _, _, origin = given[int(bracket["number"])]
            found.append((starts.pop(), position, origin))
        else:
            return None
    return None if starts else found


def _bracketed(value: Any, given: list[Span]) -> Any:
    """A copy of the value with brackets around each span. `given` gains the spans, in the order of their numbers."""
    if isinstance(value, str):
        return _bracketed_text(value, given)
    if type(value) is dict:
        return {_bracketed(key, given): _bracketed(item, given) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple([_bracketed(item, given) for item in value])
    if isinstance(value, list | KeysView | ValuesView | ItemsView):  # a view prints unlike a list, so it gets blurred
        return [_bracketed(item, given) for item in value]
    return value


def _bracketed_text(value: str, given: list[Span]) -> str:
    spans = spans_of(value)
    if not spans:
        return value
    text = plain(value)
    pieces = []
    position = 0
    for start, end, origin in spans:
        if origin is GENERATION:
            continue
        closing = f"{_CLOSING}{len(given):0{_DIGITS}}"
        pieces += [text[position:start], _OPENING, text[max(start, position) : end], closing]
        given.append((start, end, origin))
        position = max(position, end)
    text = "".join(pieces) + text[position:]
    return Markup(text) if isinstance(value, Markup) else text
