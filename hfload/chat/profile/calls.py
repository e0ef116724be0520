r"""Learn how a template writes tool calls.

The template is given replies whose calls are made of known words. Ministral prints one call, and two, as:

    [TOOL_CALLS]NAME[ARGS]{"KEY": "VALUE", ...}
    [TOOL_CALLS]NAME[ARGS]{"KEY": "VALUE", ...}[TOOL_CALLS]OTHER_NAME[ARGS]{"KEY": "VALUE", ...}

1. The text from the name to the arguments is the *head*, and the arguments are the *body*: ⟨name⟩[ARGS], and JSON.
2. What follows the last body is the *closer*, and what stands between two calls is the *separator*: here nothing, and
   [TOOL_CALLS].
3. What precedes the first call, less the markers of text and reasoning, is the *opener*: [TOOL_CALLS].

A body is of the first of these kinds that fits. With none, no format is learned.

    JsonBody       some JSON object holds the arguments          {"KEY": "VALUE", "OTHER_KEY": ...
    LiteralBody    a bracket follows the name, = or : the key    (KEY="VALUE", OTHER_KEY=...
    ElementBody    the key is written again after its value      <KEY>VALUE</KEY><OTHER_KEY>...
    TaggedBody     any other markers stand around each value     <key>KEY</key><value>VALUE</value><key>OTHER_KEY...
"""

import html
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

from hfload.chat.profile.alphabet import TAG, TOKEN
from hfload.chat.profile.matching import starts_visibly, whitespace_tolerant_pattern, without_leading
from hfload.chat.profile.reply_format import (
    ARGUMENTS_SLOT,
    ID_SLOT,
    JSON,
    NAME_SLOT,
    Brackets,
    CallBody,
    CallFormat,
    ElementBody,
    JsonBody,
    KeyPath,
    LiteralBody,
    Notation,
    ReplyFormat,
    TaggedBody,
)
from hfload.chat.profile.reply_samples import (
    ARGUMENTS,
    AWKWARD,
    AWKWARD_CALL,
    EMPTY_CALL,
    NUMBER,
    NUMBER_CALL,
    ONE_CALL,
    REASONED_CALL,
    TEXT_AND_CALL,
    TWO_CALLS,
    Samples,
    calling,
    first_offset,
)
from hfload.chat.profile.samples import (
    ANSWER,
    ID,
    KEY,
    NAME,
    OTHER_ID,
    OTHER_KEY,
    OTHER_NAME,
    OTHER_VALUE,
    THOUGHT,
    VALUE,
    call,
)
from hfload.chat.request import Fields
from hfload.prefixes import common_prefix_length

_TEXT_OR_THOUGHT = re.compile(f"{ANSWER}|{THOUGHT}")
_WORD_OR_TOKEN = re.compile(rf"\w|{TOKEN}")
_JSON = json.JSONDecoder()


class _NoCall(Exception):
    """A sample does not hold a call where the others suggest."""


@dataclass(frozen=True)
class _CallShape:
    """One call's head and body, by which the calls in any sample are found."""

    head: str
    body: CallBody
    after_values: str = ""  # from the sample's last value to the end of a body that is not JSON

    def start(self, sample: str, at: int = 0) -> int:
        """Where the first call from `at` on begins: at its name or id, or else at the object that holds it.

        From 0 that is the sample's first call, and from anywhere else its second, which has the other name and id.
        """
        if not self.head:
            return _object_with_arguments(sample, at).start
        words = [OTHER_NAME, OTHER_ID] if at else [NAME, ID]  # the first name may stand again, in its end tag
        start = first_offset(sample, words, at)
        if start is None:
            raise _NoCall
        return start

    def first_call_end(self, sample: str) -> int:
        if isinstance(self.body, JsonBody):
            return _object_with_arguments(sample, self.start(sample)).end
        through_values = re.search(rf"{OTHER_VALUE}\s*{whitespace_tolerant_pattern(self.after_values)}", sample)
        if through_values is None:
            raise _NoCall
        return through_values.end()


def _object_with_arguments(sample: str, at: int) -> "_JsonValue":
    for found in _json_objects(sample, at):
        if VALUE in json.dumps(found.value):
            return found
    raise _NoCall


def learn_call_format(samples: Samples, reply: ReplyFormat) -> CallFormat | None:
    """How calls are written, in marked text, given the rest of the format. None if that cannot be made out."""
    shape = _learn_shape(samples)
    if shape is None or not _names_its_tool(shape):
        return None
    one_call = samples.written(ONE_CALL)
    text_and_call = samples.written(TEXT_AND_CALL)
    try:
        opening = one_call[: shape.start(one_call)]
        call_end = shape.first_call_end(one_call)
        separator = _learn_separator(samples.written(TWO_CALLS), shape)
        text_opening = _learn_text_opening(text_and_call, shape, reply)
        text_closing = "" if text_opening is None else _learn_text_closing(text_and_call, shape, reply)
        openers = _learn_openers(samples, shape, reply, [text_opening or "", text_closing])
    except _NoCall:
        return None
    body = shape.body
    if isinstance(body, TaggedBody | ElementBody) and not _stands_out(openers, one_call[len(opening) : call_end]):
        return None
    closer = _without_closing(one_call[call_end:], reply.closing)
    unsorted = _written_call(samples, {OTHER_KEY: VALUE, KEY: VALUE})
    return CallFormat(
        opening=opening,
        openers=openers,
        head=shape.head,
        body=_with_value_protection(body, samples.written(AWKWARD_CALL)),
        separator=separator,
        closer=_with_slots(closer),
        last_tag=_last_tag(one_call[:call_end] + closer),
        text_opening=text_opening,
        text_closing=text_closing,
        leading_stop=_leading_stop(opening, openers, reply),
        stated_opener=_stated_opener(samples.instructions, openers, body),
        notation=JSON if isinstance(body, JsonBody) else _learn_notation(samples),
        sorts_keys=0 <= unsorted.find(KEY) < unsorted.find(OTHER_KEY),
        text_follows_calls=ANSWER in text_and_call.partition(VALUE)[2],
        before_values=_learn_before_values(samples, body) if isinstance(body, TaggedBody) else (),
    )


def _names_its_tool(shape: _CallShape) -> bool:
    """Whether a call has its tool's name. Kimi K2 prints only an id, and so is given ids that hold the name."""
    body = shape.body
    return NAME_SLOT in shape.head or (isinstance(body, JsonBody) and NAME_SLOT in body.layout)


def _stands_out(openers: tuple[str, ...], call: str) -> bool:
    """Whether a word before a call, or a token in it, tells it from other markup. With <NAME><KEY>, nothing does."""
    return any(map(_WORD_OR_TOKEN.search, openers)) or re.search(TOKEN, call) is not None


def _written_call(samples: Samples, arguments: Fields) -> str:
    """Empty if the template fails on these arguments."""
    return samples.written(calling(call(arguments)))


def _learn_separator(two_calls: str, shape: _CallShape) -> str | None:
    """What stands between two calls. None if the second is not printed: Llama 3.1 takes only one."""
    if OTHER_NAME not in two_calls and OTHER_ID not in two_calls:
        return None
    first_end = shape.first_call_end(two_calls)
    return _with_slots(two_calls[first_end : shape.start(two_calls, first_end)])


def _learn_text_opening(text_and_call: str, shape: _CallShape, reply: ReplyFormat) -> str | None:
    """What opens text that stands before calls. gpt-oss puts it in another channel than an answer."""
    if VALUE not in text_and_call:
        return None
    opening, answer, _ = text_and_call[: shape.start(text_and_call)].partition(ANSWER)
    if not answer:
        return None
    return without_leading(opening, _reasoning_markers(reply))


def _learn_text_closing(text_and_call: str, shape: _CallShape, reply: ReplyFormat) -> str:
    """What stands between that text and the opener: whitespace, markers that say nothing, or a part of the closing.

    Kimi K3 ends an answer with <|close|>response<|sep|><|close|>message<|sep|>, and text before calls with half of it.
    """
    gap = text_and_call[: shape.start(text_and_call)].partition(ANSWER)[2]
    shared = gap[: common_prefix_length(gap, reply.closing)]
    half = max((shared[: tag.end()] for tag in TAG.finditer(shared)), key=len, default="")
    opener = without_leading(gap, [*reply.fillers, *_reasoning_markers(reply), half]).lstrip()
    return gap.removesuffix(opener)


def _learn_openers(samples: Samples, shape: _CallShape, reply: ReplyFormat, around_text: list[str]) -> tuple[str, ...]:
    """What announces calls after text, after reasoning, and alone.

    Qwen3 prints <think></think><tool_call> before a lone call. Only the last tag is left once known markers are gone.
    """
    known = [*reply.fillers, *_reasoning_markers(reply), *around_text]
    openers: dict[str, str] = {}
    for message in (TEXT_AND_CALL, REASONED_CALL, ONE_CALL):
        sample = samples.written(message)
        if VALUE in sample:
            before_call = _TEXT_OR_THOUGHT.split(sample[: shape.start(sample)])[-1]
            opener = without_leading(before_call, known).lstrip()
            openers.setdefault(opener.rstrip(), opener)
    return tuple(openers.values())


def _stated_opener(instructions: str, openers: tuple[str, ...], body: CallBody) -> str | None:
    """What the instructions put before a call, where the template prints calls with nothing to announce them.

    A template for Phi-4-mini prints {"name": ...} alone, and tells the model to write functools[{"name": ...}].
    """
    is_announced = any(map(_WORD_OR_TOKEN.search, openers))
    if is_announced or not (isinstance(body, JsonBody) and body.name_path):
        return None
    example = re.search(rf'(\w+\[|(?:{TAG.pattern})\[?)\{{\s*"{re.escape(body.name_path[0])}"', instructions)
    return example[1] if example else None


def _reasoning_markers(reply: ReplyFormat) -> list[str]:
    return [reply.reasoning.opener, reply.reasoning.closer] if reply.reasoning else []


def _without_closing(after_call: str, closing: str) -> str:
    """The text after the last call, less what closes every reply."""
    if not closing.strip():
        return after_call
    return re.sub(rf"(?:{whitespace_tolerant_pattern(closing)})\s*$", "", after_call)


def _last_tag(one_call: str) -> str | None:
    """The last tag after the call's last value, such as Qwen2.5's </tool_call>."""
    tags = TAG.findall(one_call.rpartition(OTHER_VALUE)[2])
    return _with_slots(tags[-1]) if tags else None


def _leading_stop(opening: str, openers: tuple[str, ...], reply: ReplyFormat) -> str | None:
    """The stop token that a lone call starts with, as in GigaChat 3's <|message_sep|>function call<|role_sep|>."""
    first = opening.lstrip()[:1]
    if first in reply.stop_tokens and any(opener.startswith(first) for opener in openers):
        return first
    return None


def _with_value_protection(body: CallBody, awkward_call: str) -> CallBody:
    """The body, with how it keeps a value from ending early: by escapes, entities or MiniCPM 5's <![CDATA[...]]>."""
    if isinstance(body, LiteralBody):
        return replace(body, escapes_strings=AWKWARD not in awkward_call)
    if not isinstance(body, TaggedBody) or VALUE not in awkward_call:
        return body
    written = awkward_call.partition(KEY + body.before_string)[2].partition(body.before_next_key + OTHER_KEY)[0]
    before, unchanged_value, after = written.partition(AWKWARD)
    if not unchanged_value and html.unescape(written) == AWKWARD:
        return replace(body, escapes_entities=True)
    if before and unchanged_value and after:
        return replace(body, value_wrapper=Brackets(before, after))
    return body


# One call's head and body


_CUTS = re.compile(
    f"(?P<through_name>.*(?:{NAME}|{ID}))(?P<before_key>.*?){KEY}(?P<before_value>.*?){VALUE}"
    f"(?P<between>.*?){OTHER_KEY}.*?{OTHER_VALUE}(?P<after_values>.*)",
    re.DOTALL,
)
_ARGUMENTS_IN_JSON = (ARGUMENTS, json.dumps(ARGUMENTS))  # as an object, or as a string that holds one
_TAG_OR_END_TAG = re.compile(rf"</[^<>\n]+>|{TAG.pattern}")  # DeepSeek-V4.1 has a space in </｜DSML｜ invoke>
_CLOSING_BRACKETS = {"(": ")", "{": "}"}


class _CutCall(NamedTuple):
    """The sample call, cut at its known words."""

    through_name: str  # up to the end of the last name or id
    before_key: str
    before_value: str
    between: str  # from the first value to the second key
    after_values: str  # to the end of the reply


class _JsonValue(NamedTuple):
    """A JSON value, and where it stands in a text."""

    value: Any
    start: int
    end: int


def _learn_shape(samples: Samples) -> _CallShape | None:
    """The head and the body of a call, in marked text. None if the body is of no known kind."""
    one_call = samples.written(ONE_CALL)
    for found in _json_objects(one_call):
        if body := _json_body(found.value, one_call[found.start : found.end]):
            return _CallShape(_head_in(one_call[: found.start]), body)

    match = _CUTS.search(one_call)
    if match is None:
        return None
    cut = _CutCall(**match.groupdict())
    if cut.before_key.strip() in _CLOSING_BRACKETS and cut.before_value.lstrip().startswith(("=", ":")):
        literals = _literal_body(cut, samples)
        before_bracket, bracket, _ = cut.after_values.partition(literals.brackets.closer)
        if not bracket or not starts_visibly(before_bracket, literals.quote):
            return None
        if literals.separator.strip() not in (",", ""):
            return None  # it would be read as a part of the next key
        return _CallShape(_head_in(cut.through_name), literals, before_bracket + bracket)
    if not cut.before_value.strip() or not cut.between.strip():
        return None  # nothing would tell where a key or a value ends
    body_end = _body_end(cut.after_values, samples.written(TWO_CALLS))
    if KEY in cut.between:
        elements = _element_body(cut, body_end)
        head = _head_in(cut.through_name + cut.before_key.removesuffix(elements.before_key))
        return _CallShape(head, elements, body_end)
    if not body_end.strip():
        return None  # nor where the last value ends
    _, number, after_number = samples.written(NUMBER_CALL).partition(str(NUMBER))
    if number and not starts_visibly(after_number, cut.between):
        return None  # the values are not raw text: what seemed to be a marker is a string's quote, as in YAML
    return _CallShape(_head_in(cut.through_name), _tagged_body(cut, body_end, samples), body_end)


def _with_slots(text: str) -> str:
    """The text with slots in place of the sample's name and id."""
    return text.replace(NAME, NAME_SLOT).replace(ID, ID_SLOT)


def _head_in(before_body: str) -> str:
    """The text from the first name or id on. What precedes that is the opener."""
    start = first_offset(before_body, [NAME, ID])
    return "" if start is None else _with_slots(before_body[start:])


def _json_objects(text: str, at: int = 0) -> Iterator[_JsonValue]:
    """Every JSON object from `at` on, an outer one before those inside it."""
    return _json_values(text, at, first_characters="{")


def _json_values(text: str, at: int, first_characters: str) -> Iterator[_JsonValue]:
    for start in range(at, len(text)):
        if text[start] not in first_characters:
            continue
        try:
            value, end = _JSON.raw_decode(text, start)
        except ValueError:
            continue
        yield _JsonValue(value, start, end)


def _json_body(value: Any, written: str) -> JsonBody | None:
    """The body that this object is, if it holds the sample's arguments."""
    paths = _paths_to_parts(value, ())
    if "arguments" not in paths:
        return None
    arguments = reduce(getitem, paths["arguments"], value)
    place = next(found for found in _json_values(written, 0, first_characters='{"') if found.value == arguments)
    return JsonBody(
        layout=_with_slots(written[: place.start] + ARGUMENTS_SLOT + written[place.end :]),
        arguments_path=tuple(map(_with_slots, paths["arguments"])),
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


def _literal_body(cut: _CutCall, samples: Samples) -> LiteralBody:
    """Whatever follows the = or : is the quote. In Gemma 4's KEY:<|"|>VALUE it is a token."""
    quote = cut.before_value.strip()[1:].strip()
    return LiteralBody(
        brackets=Brackets(cut.before_key, _CLOSING_BRACKETS[cut.before_key.strip()]),
        assignment=cut.before_value.removesuffix(quote),
        quote=quote,
        separator=cut.between.removeprefix(quote),
        quotes_every_value=quote != "" and f"{quote}{NUMBER}{quote}" in samples.written(NUMBER_CALL),
    )


def _body_end(after_only_call: str, two_calls: str) -> str:
    """What follows a call's last value whether or not another call comes next, up to its last whole tag.

    After </parameter></invoke>, MiniMax M2 goes on with either <invoke or </minimax:tool_call>. Their < is left out.
    An end tag that repeats the name is left to the closer and the separator, which have a slot for it.
    """
    after_first_call = two_calls.partition(OTHER_VALUE)[2]
    shared = after_only_call
    if after_first_call:
        shared = after_only_call[: common_prefix_length(after_only_call, after_first_call)]
    shared = shared.partition(NAME)[0]
    tag_ends = [tag.end() for tag in _TAG_OR_END_TAG.finditer(shared)]
    return shared[: tag_ends[-1]] if tag_ends else shared.rstrip()


def _element_body(cut: _CutCall, body_end: str) -> ElementBody:
    """In MiniMax M3's <KEY>VALUE</KEY><OTHER_KEY>, a start tag opens with what stands before both keys."""
    before_closing_key, _, after_closing_key = cut.between.partition(KEY)
    before_second_key = after_closing_key.removeprefix(cut.before_value)
    return ElementBody(
        before_key=_common_suffix(cut.before_key, before_second_key),
        after_key=cut.before_value,
        before_closing_key=before_closing_key,
        after_last_element=body_end.partition(OTHER_KEY + cut.before_value)[2],
    )


def _common_suffix(one: str, other: str) -> str:
    return one[len(one) - common_prefix_length(one[::-1], other[::-1]) :]


def _tagged_body(cut: _CutCall, body_end: str, samples: Samples) -> TaggedBody:
    """Two more samples show what precedes a number, and how a call with no arguments ends."""
    number_call = samples.written(NUMBER_CALL)
    before_number = cut.before_value
    if str(NUMBER) in number_call:
        before_number = number_call.partition(KEY)[2].partition(str(NUMBER))[0]

    empty_call = samples.written(EMPTY_CALL)
    after_all_calls = cut.after_values.removeprefix(body_end).rstrip()  # MiniMax M2's </minimax:tool_call>
    if after_all_calls:
        empty_call = empty_call.rstrip().removesuffix(after_all_calls)
    without_arguments = re.split(f"{NAME}|{ID}", empty_call)[-1]

    return TaggedBody(
        before_first_key=cut.before_key,
        before_string=cut.before_value,
        before_number=before_number,
        before_next_key=cut.between,
        after_last_value=body_end,
        without_arguments=without_arguments,
    )


# How values are written. A reader takes every spelling, but a grammar must know the template's own.

_SAMPLE_VALUES: dict[str, Any] = {"number": 0.5, "boolean": True, "null": None, "array": [1], "object": {OTHER_KEY: 1}}
_NESTED_PAIR = re.compile(rf"\{{\s*(?P<key_quote>\S*?){OTHER_KEY}(?P=key_quote)\s*:\s*(?P<quote>\S+?){VALUE}")


def _learn_notation(samples: Samples) -> Notation:
    """The one that is not JSON, if any. LFM2.5 prints an object as JSON, but a list as Python: [{'city': 'Oslo'}]."""
    for value in ({OTHER_KEY: VALUE}, [{OTHER_KEY: VALUE}]):
        if pair := _NESTED_PAIR.search(_written_call(samples, {KEY: value})):
            notation = Notation(pair["quote"], pair["key_quote"])
            if notation != JSON:
                return notation
    return JSON


def _learn_before_values(samples: Samples, body: TaggedBody) -> tuple[tuple[str, str], ...]:
    """Kimi K3 writes type="string" or type="number" after a key, and has other words for the other types."""
    if body.before_number == body.before_string:
        return ()
    any_word = r"\w+".join(map(re.escape, re.split(r"\w+", body.before_number)))
    markers = {}
    for name, value in _SAMPLE_VALUES.items():
        if found := re.search(f"{KEY}({any_word})", _written_call(samples, {KEY: value})):
            markers[name] = found[1]
    return tuple(markers.items())
