"""Learn one call's head and body: which of four kinds the body is, and the markers in it.

The sample call has two arguments, KEY: VALUE and OTHER_KEY: OTHER_VALUE. The first kind that fits is taken:

    JsonBody       some JSON object holds the arguments          {"KEY": "VALUE", "OTHER_KEY": ...
    LiteralBody    a bracket follows the name, = or : the key    (KEY="VALUE", OTHER_KEY=...
    ElementBody    the key is written again after its value      <KEY>VALUE</KEY><OTHER_KEY>...
    TaggedBody     any other markers stand around each value     <key>KEY</key><value>VALUE</value><key>OTHER_KEY...
"""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from hfload.chat.profile.alphabet import TAG
from hfload.chat.profile.reply_format import (
    ARGUMENTS_SLOT,
    ID_SLOT,
    NAME_SLOT,
    Body,
    Brackets,
    ElementBody,
    JsonBody,
    KeyPath,
    LiteralBody,
    TaggedBody,
)
from hfload.chat.profile.reply_samples import (
    ARGUMENTS,
    EMPTY_CALL,
    ID,
    KEY,
    NAME,
    NUMBER,
    NUMBER_CALL,
    ONE_CALL,
    OTHER_KEY,
    OTHER_VALUE,
    TWO_CALLS,
    VALUE,
    Samples,
    first_offset,
)
from hfload.prefixes import common_prefix_length
from hfload.replies.cursor import Malformed
from hfload.replies.literals import follow, read_json

_GAPS = re.compile(
    f"(?P<through_name>.*(?:{NAME}|{ID}))(?P<before_key>.*?){KEY}(?P<before_value>.*?){VALUE}"
    f"(?P<between>.*?){OTHER_KEY}.*?{OTHER_VALUE}(?P<after_values>.*)",
    re.DOTALL,
)
_ARGUMENTS_IN_JSON = (ARGUMENTS, json.dumps(ARGUMENTS))  # as an object, or as a string that holds one
_CLOSING_BRACKETS = {"(": ")", "{": "}"}


class _Gaps(NamedTuple):
    """The sample call, cut at its known words."""

    through_name: str  # up to the end of the last name or id
    before_key: str
    before_value: str
    between: str  # from the first value to the second key
    after_values: str  # to the end of the reply


class JsonValue(NamedTuple):
    """A JSON value, and where it stands in a text."""

    value: Any
    start: int
    end: int


def learn_head_and_body(samples: Samples) -> tuple[str, Body] | None:
    """The head and the body of a call, in marked text. None if the body is of no known kind."""
    one_call = samples.written(ONE_CALL)
    for found in json_objects(one_call):
        if body := _json_body(found.value, one_call[found.start : found.end]):
            return _head_in(one_call[: found.start]), body

    match = _GAPS.search(one_call)
    if match is None:
        return None
    gaps = _Gaps(**match.groupdict())
    if gaps.before_key.strip() in _CLOSING_BRACKETS and gaps.before_value.lstrip().startswith(("=", ":")):
        return _head_in(gaps.through_name), _literal_body(gaps)
    if not gaps.before_value.strip() or not gaps.between.strip():
        return None  # nothing would tell where a key or a value ends
    body_end = _body_end(gaps.after_values, samples.written(TWO_CALLS))
    if KEY in gaps.between:
        elements = _element_body(gaps, body_end)
        return _head_in(gaps.through_name + gaps.before_key.removesuffix(elements.before_key)), elements
    return _head_in(gaps.through_name), _tagged_body(gaps, body_end, samples)


def with_slots(text: str) -> str:
    """The text with slots in place of the sample's name and id."""
    return text.replace(NAME, NAME_SLOT).replace(ID, ID_SLOT)


def _head_in(before_body: str) -> str:
    """The text from the first name or id on. What precedes that is the opener."""
    start = first_offset(before_body, [NAME, ID])
    return "" if start is None else with_slots(before_body[start:])


def json_objects(text: str, at: int = 0) -> Iterator[JsonValue]:
    """Every JSON object from `at` on, an outer one before those inside it."""
    return _json_values(text, at, first_characters="{")


def _json_values(text: str, at: int, first_characters: str) -> Iterator[JsonValue]:
    for start in range(at, len(text)):
        if text[start] not in first_characters:
            continue
        try:
            value, end = read_json(text, start)
        except Malformed:
            continue
        yield JsonValue(value, start, end)


def _json_body(value: Any, written: str) -> JsonBody | None:
    """The body that this object is, if it holds the sample's arguments."""
    paths = _paths_to_parts(value, ())
    if "arguments" not in paths:
        return None
    arguments = follow(value, paths["arguments"])
    place = next(found for found in _json_values(written, 0, first_characters='{"') if found.value == arguments)
    return JsonBody(
        layout=with_slots(written[: place.start] + ARGUMENTS_SLOT + written[place.end :]),
        arguments_path=tuple(map(with_slots, paths["arguments"])),
        name_path=paths.get("name"),
        id_path=paths.get("id"),
        arguments_as_text=isinstance(arguments, str),
    )


def _paths_to_parts(value: Any, path: KeyPath) -> dict[str, KeyPath]:
    """Where the sample's "name", "id" and "arguments" are in a JSON value, for those that it holds."""
    if value in _ARGUMENTS_IN_JSON:
        return {"arguments": path}
    if value == NAME:
        return {"name": path}
    if value == ID:
        return {"id": path}
    paths: dict[str, KeyPath] = {}
    if isinstance(value, dict):
        for key, item in value.items():
            paths |= _paths_to_parts(item, (*path, key))
    return paths


def _literal_body(gaps: _Gaps) -> LiteralBody:
    """Whatever follows the = or : is the quote. In Gemma 4's KEY:<|"|>VALUE it is a token."""
    quote = gaps.before_value.strip()[1:].strip()
    return LiteralBody(
        brackets=Brackets(gaps.before_key, _CLOSING_BRACKETS[gaps.before_key.strip()]),
        assignment=gaps.before_value.removesuffix(quote),
        quote=quote,
        separator=gaps.between.removeprefix(quote),
    )


def _body_end(after_only_call: str, two_calls: str) -> str:
    """What follows a call's last value whether or not another call comes next, up to its last whole tag.

    After </parameter></invoke>, MiniMax M2 goes on with either <invoke or </minimax:tool_call>. Their < is left out.
    """
    after_first_call = two_calls.partition(OTHER_VALUE)[2]
    shared = after_only_call
    if after_first_call:
        shared = after_only_call[: common_prefix_length(after_only_call, after_first_call)]
    tag_ends = [tag.end() for tag in TAG.finditer(shared)]
    return shared[: tag_ends[-1]] if tag_ends else shared.rstrip()


def _element_body(gaps: _Gaps, body_end: str) -> ElementBody:
    """In MiniMax M3's <KEY>VALUE</KEY><OTHER_KEY>, a start tag opens with what stands before both keys."""
    before_closing_key, _, after_closing_key = gaps.between.partition(KEY)
    before_second_key = after_closing_key.removeprefix(gaps.before_value)
    return ElementBody(
        before_key=_common_suffix(gaps.before_key, before_second_key),
        after_key=gaps.before_value,
        before_closing_key=before_closing_key,
        after_last_element=body_end.partition(OTHER_KEY + gaps.before_value)[2],
    )


def _common_suffix(one: str, other: str) -> str:
    return one[len(one) - common_prefix_length(one[::-1], other[::-1]) :]


def _tagged_body(gaps: _Gaps, body_end: str, samples: Samples) -> TaggedBody:
    """Two more samples show what precedes a number, and how a call with no arguments ends."""
    number_call = samples.written(NUMBER_CALL)
    before_number = gaps.before_value
    if str(NUMBER) in number_call:
        before_number = number_call.partition(KEY)[2].partition(str(NUMBER))[0]

    without_arguments = re.split(f"{NAME}|{ID}", samples.written(EMPTY_CALL))[-1]
    after_all_calls = gaps.after_values.removeprefix(body_end).rstrip()  # MiniMax M2's </minimax:tool_call>
    if after_all_calls:
        without_arguments = without_arguments.rstrip().removesuffix(after_all_calls)

    return TaggedBody(
        before_first_key=gaps.before_key,
        before_string=gaps.before_value,
        before_number=before_number,
        before_next_key=gaps.between,
        after_last_value=body_end,
        without_arguments=without_arguments,
    )
