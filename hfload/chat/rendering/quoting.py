"""Have each result and argument quoted just enough: never twice, and once where it could otherwise pass for two."""

import json
import re
from typing import Any

from hfload.chat.profile.accepts import Accepts
from hfload.chat.profile.forms import with_arguments
from hfload.chat.rendering.adaptation import Adaptation, Entry
from hfload.chat.rendering.splices import Splices
from hfload.chat.request import AnyMessage
from hfload.chat.tracing import carry

# The end of one call in Python's style and the start of the next: "), search(query=" or ")] [now()".
_NEXT_CALL = re.compile(r"\)\s*+(?:,|\]\s*+\[)\s*+[\w.\-]++\(\s*+(?:[\w.$@\-]++\s*+=|\)|\Z)")
_NEXT_ARGUMENT = r",\s*+[\w.$@\-]++\s*+=(?!=)"  # after a closing quote: ", days="


def encoded_once(result: AnyMessage, given: Any, data: Any, accepts: Accepts, adaptation: Adaptation) -> AnyMessage:
    """A result that is JSON, for a template that encodes results itself: as its data, or else behind a stand-in.

    `given` is its content before a label or a reminder joined it, and `data` the dict or list that it was given as.
    """
    content = result["content"]
    if data is not None and content is given and accepts.results.encodes(data):
        return {**result, "content": data}
    if accepts.results.quotes_json and isinstance(content, str) and isinstance(given, str) and _is_json(given):
        return {**result, "content": adaptation.splices.stand_in(content, quote='"')}
    return result


def quote_results(entries: list[Entry]) -> list[Entry]:
    """For a template that prints a round's results as [sun, rain]. One that could be two becomes a JSON string."""
    quoted = []
    call_count = 0
    for number, message in entries:
        content = message["content"]
        if message["role"] == "assistant":
            call_count = len(message.get("tool_calls", ()))
        elif message["role"] == "tool" and isinstance(content, str) and _may_be_several(content, call_count):
            message = {**message, "content": as_json(content)}
        quoted.append(Entry(number, message))
    return quoted


def _may_be_several(result: str, call_count: int) -> bool:
    """After a single call, prose with a comma is plainly one result.

    >>> [_may_be_several(result, 1) for result in ("sun, 20 C", '{"a": 1, "b": 2}', '{"a": 1}, {"b": 2}')]
    [False, False, True]
    """
    if "," not in result or _is_json(result):
        return False
    return call_count > 1 or _is_json(f"[{result}]")


def quote_arguments(message: AnyMessage, quote: str, splices: Splices) -> AnyMessage:
    """For a template that writes f(a='x') and escapes nothing. A value that spells its own end gets other quotes.

    The template would write:   [f(a='x'), g(b='y')]
    The prompt has:             [f(a="x'), g(b='y")]
    """
    calls = []
    for call in message["tool_calls"]:
        arguments = {}
        for key, value in call["function"]["arguments"].items():
            if ")" in str(key):
                key = as_json(key)
            if _may_end_early(str(value), quote):
                literal = as_json(value) if quote == "'" else carry(repr, value)
                value = splices.stand_in(literal, quote=quote)
            arguments[key] = value
        calls.append(with_arguments(call, arguments))
    return {**message, "tool_calls": calls}


def _may_end_early(value: str, quote: str) -> bool:
    """Whether the value spells a further call or a further argument."""
    return quote in value and bool(_NEXT_CALL.search(value) or re.search(quote + _NEXT_ARGUMENT, value))


def as_json(value: Any) -> str:
    text: str = carry(json.dumps, value, ensure_ascii=False)
    return text


def _is_json(text: str) -> bool:
    try:
        return text.lstrip().startswith(("{", "[", '"')) and json.loads(text) is not None
    except (ValueError, RecursionError):
        return False
