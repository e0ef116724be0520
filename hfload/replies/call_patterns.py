"""Compile a call's format into what reads it. Here it is decided how far a call may stray from that format.

A slip is the template's own marker with some of its units left out (markers.py), where what follows leaves no doubt.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple, Self

from hfload.chat.profile.alphabet import TAG, TOKEN, TOKEN_RANGE
from hfload.chat.profile.reply_format import (
    ID_SLOT,
    NAME_SLOT,
    Body,
    Brackets,
    CallFormat,
    ElementBody,
    JsonBody,
    LiteralBody,
    TaggedBody,
)
from hfload.prefixes import common_prefix_length
from hfload.replies.calls import BodyReader, CallReader, ElementReader, JsonReader, LiteralReader, TaggedReader
from hfload.replies.cursor import NOTHING, Pattern, ahead
from hfload.replies.markers import (
    SLOT,
    SPACE,
    any_part_of,
    endings_of,
    escaped,
    is_punctuation,
    longest_first,
    one_of,
    pattern_for,
    starts_with_tag,
    units_of,
)

_NAME_OR_ID = r"[\w.:/\-]{1,200}"
_UNANNOUNCED_NAME = r"[\w.\-]{1,200}+"  # stricter, since only its looks tell it from text
_END_OF_NAME = r"(?![\w.\-])"
_TAGGED_KEY = rf"(?P<key>[^<>\n{TOKEN_RANGE}]{{1,200}}?)"
_ELEMENT_KEY = r"(?P<key>[^<>/\s]{1,200})"
_ENTITY = r"(?P<entity>&#?\w{1,32};)"
_MAX_HEADER_REST = 80  # characters between a call's name and the end of its channel's header
_STRAY_BRACKET = rf"(?:[}}\]]{SPACE})?"  # the last one in {"name": "f", "arguments": {}}}
_BEFORE_A_BRACE = SPACE + ahead("[{]")
_SLOT_GROUPS = {NAME_SLOT: "name", ID_SLOT: "id"}


@dataclass(frozen=True)
class CallPatterns:
    """What reads calls, once a marker has announced them. Each loose pattern is for a slip in the one before it."""

    call_start: str  # enough of a call to tell it from text
    rest_of_opener: Pattern  # between that marker and the first call
    loose_rest_of_opener: Pattern
    reader: CallReader
    separator: Pattern
    loose_separator: Pattern
    closer: Pattern
    loose_closer: Pattern
    late_opener: Pattern  # after the call that it should have opened, at the end of the reply


def compile_calls(calls: CallFormat, channel: Brackets | None) -> CallPatterns:
    """The patterns for calls of this format, which is in marked text."""
    separator = calls.separator or ""
    next_call = [separator, *filter(starts_with_tag, endings_of(separator))]
    reader = compile_call_reader(calls.head, calls.body, channel, after_call=one_of([*next_call, calls.closer]))
    call_start = _call_start(calls, reader)

    openers = [opener.strip() for opener in calls.openers]
    rests = longest_first([opener.removeprefix(trigger_of(opener, calls)) for opener in openers])
    any_rest = "|".join(map(pattern_for, rests))

    separator_pattern = pattern_for(separator)
    if not separator_pattern:  # Llama 3.1's template takes one call, but the model parts several with ;
        separator_pattern = f"[,;]?{SPACE}{ahead(call_start)}"
    part_of_separator = any_part_of(separator) + SPACE + ahead(call_start)
    closer = pattern_for(calls.closer)
    return CallPatterns(
        call_start=call_start,
        rest_of_opener=Pattern(f"{SPACE}(?:{any_rest})"),
        loose_rest_of_opener=Pattern(any_part_of(rests[0])),
        reader=reader,
        separator=Pattern(separator_pattern),
        loose_separator=Pattern(f"{_STRAY_BRACKET}{one_of(next_call)}|{part_of_separator}"),
        closer=Pattern(closer),
        loose_closer=Pattern(f"(?P<whole>{_STRAY_BRACKET}{closer})|{any_part_of(calls.closer)}"),
        late_opener=Pattern(rf"{SPACE}{one_of(calls.openers)}{SPACE}\Z"),
    )


def trigger_of(opener: str, calls: CallFormat) -> str:
    """Enough of an opener to know that a call is meant: its first tag, such as Mistral's [TOOL_CALLS] without the [.

    A stop token is not enough, since GigaChat 3's also ends a reply that has no call.
    """
    tag = TAG.match(opener)
    if tag is None or tag[0] == calls.leading_stop or is_punctuation(opener):
        return opener
    return tag[0]


def _call_start(calls: CallFormat, reader: CallReader) -> str:
    """A pattern for enough of a call to tell it from text: a name and a bracket or token, or a known first key."""
    if isinstance(calls.body, JsonBody) and not calls.head:
        keys = "|".join(map(escaped, sorted(calls.body.layout_keys | {"type"})))
        return rf'\{{{SPACE}"(?:{keys})"'
    tokens = "".join(re.findall(TOKEN, reader.head.source)) or TOKEN_RANGE
    return f"{_UNANNOUNCED_NAME}{SPACE}[({{{tokens}]"


def compile_call_reader(head: str, body: Body, channel: Brackets | None, after_call: str = NOTHING) -> CallReader:
    """What reads one call with this head and body, in marked text. `after_call` is a pattern for what may follow it."""
    return CallReader(Pattern(SPACE + _head_pattern(head, body, channel)), _body_reader(body, after_call))


def _head_pattern(head: str, body: Body, channel: Brackets | None) -> str:
    """A pattern with the groups "name" and "id", for those that the head has."""
    if not head:
        return ""
    pattern = ""
    seen = set()
    position = 0
    for found in SLOT.finditer(head):
        slot = found[0]
        step = _NAME_OR_ID  # Glimmer writes the name twice, and the first is read
        if slot not in seen:
            step = f"(?P<{_SLOT_GROUPS[slot]}>{step})"
        if before := head[position : found.start()]:
            step = f"{SPACE}{pattern_for(before)}{SPACE}{step}"
        if slot == ID_SLOT and NAME_SLOT in seen:  # Mistral Small 3.2 may leave out the [CALL_ID] after a name
            step = f"(?:{step})?"
        pattern += step
        seen.add(slot)
        position = found.end()
    rest = head[position:]
    if not isinstance(body, JsonBody):
        return pattern + SPACE + pattern_for(rest)
    if channel and rest.rstrip().endswith(channel.closer):  # gpt-oss varies its header: " json", "<|constrain|>json"
        rest_of_header = f"[^{channel.closer}{{]{{0,{_MAX_HEADER_REST}}}"
        return pattern + _END_OF_NAME + rest_of_header + channel.closer
    # The brace shows where the arguments start, should Ministral's [ARGS] be left out.
    varied = f"{pattern}(?P<varied>{any_part_of(rest)}){_BEFORE_A_BRACE}"
    return f"(?:{pattern}{SPACE}{pattern_for(rest)}|{varied})"


def _body_reader(body: Body, after_call: str) -> BodyReader:
    """What reads a body of this kind."""
    if isinstance(body, JsonBody):
        return JsonReader(body, call_end=Pattern(ahead(after_call)))
    if isinstance(body, LiteralBody):
        return LiteralReader(body)
    if isinstance(body, ElementBody):
        return ElementReader(
            body,
            start_tag=Pattern(SPACE + pattern_for(body.before_key) + _ELEMENT_KEY + pattern_for(body.after_key)),
            end=Pattern(rf"{SPACE}(?:{pattern_for(body.after_last_element)}|(?P<short>\Z))"),
        )
    return _tagged_reader(body, after_call)


def _tagged_reader(body: TaggedBody, after_call: str) -> TaggedReader:
    """A body starts with its first key. If it has none, it needs one of its closing tags at least, or XML's />."""
    key = _TAGGED_KEY + SPACE + _before_value_pattern(body)
    empty = units_of(body.without_arguments)
    shared = common_prefix_length(empty, units_of(body.before_first_key))
    after_name = " ".join(empty[:shared])  # the > of Qwen3-Coder's <function=weather>
    closers = [" ".join(empty[shared:length]) for length in range(shared + 1, len(empty) + 1)]
    short = [f"{after_name} {closer}" for closer in closers if TAG.search(closer)]
    if after_name.endswith(">"):
        short.append(after_name.removesuffix(">") + "/>")
    starts = [
        pattern_for(body.before_first_key) + key,
        pattern_for(body.without_arguments),
        f"(?P<short>{one_of(short)})",
        f"(?P<json>{pattern_for(after_name)}){_BEFORE_A_BRACE}",
    ]
    markers = _ValueMarkers.of(body)
    return TaggedReader(
        body,
        start=Pattern(f"{SPACE}(?:{'|'.join(starts)})"),
        json_end=Pattern(SPACE + one_of(closers)),
        value_end=_value_end(body, markers, key, after_call),
        value_closer=markers.value_closer,
        after_closer=markers.after_closer,
    )


class _ValueMarkers(NamedTuple):
    """What stands after a tagged value, taken apart. The examples are Qwen3-Coder's."""

    value_closer: str  # </parameter>
    after_closer: str  # a line break, which a model may write though it leaves the closer out
    key_opener: str  # <parameter=
    body_closers: list[str]  # </function> and </tool_call>

    @classmethod
    def of(cls, body: TaggedBody) -> Self:
        between = units_of(body.before_next_key)
        at_end = units_of(body.after_last_value)
        shared = common_prefix_length(between, at_end)
        after_closer = body.before_next_key.partition(between[shared - 1])[2] if shared else ""
        return cls(
            " ".join(between[:shared]), _leading_space(after_closer), " ".join(between[shared:]), at_end[shared:]
        )


def _value_end(body: TaggedBody, markers: _ValueMarkers, key: str, after_call: str) -> Pattern:
    """What ends a value: the template's markers, or a slip. `TaggedReader` explains the groups.

    A value may itself hold one marker, so a lone one ends the body only where the call is seen to be over.
    """
    call_is_over = ahead(rf"{SPACE}(?:{after_call}|(?P<at_end>\Z))")
    short = NOTHING
    unclosed = NOTHING
    broken = [body.before_string] if TAG.search(body.before_string) else []
    if markers.value_closer and markers.key_opener and markers.body_closers:
        some_closers = _shortened(markers.body_closers)
        short = f"{pattern_for(markers.value_closer)}(?:{SPACE}{one_of(some_closers)}|{call_is_over})"
        next_key = pattern_for(markers.key_opener) + key
        body_end = one_of([" ".join(markers.body_closers), *some_closers]) + call_is_over
        unclosed = f"(?:{re.escape(markers.after_closer)})?(?:{next_key}|{body_end})"
        broken.append(body.before_next_key)
    ends = [
        pattern_for(body.before_next_key) + key,
        pattern_for(body.after_last_value),
        f"(?P<short>{short})",
        f"(?P<unclosed>{unclosed})",
        f"(?P<broken>{one_of(broken)})",
    ]
    padding = _leading_space(body.before_next_key)
    pattern = f"(?:{re.escape(padding)})?(?:{'|'.join(ends)})"
    beginnings = [padding, markers.value_closer, markers.after_closer, markers.key_opener, *markers.body_closers]
    beginnings += map(str.strip, broken)
    if body.escapes_entities:
        pattern += f"|{_ENTITY}"
        beginnings.append("&")
    return Pattern(pattern, first_characters="".join(text[:1] for text in beginnings))


def _leading_space(marker: str) -> str:
    return marker.removesuffix(marker.lstrip())


def _shortened(units: list[str]) -> list[str]:
    """The ways to write these units with one of them left out, or with only the first few."""
    without_one = [units[:index] + units[index + 1 :] for index in range(len(units))]
    beginnings = [units[:length] for length in range(1, len(units))]
    return [" ".join(kept) for kept in without_one + beginnings if kept and starts_with_tag(kept[0])]


def _before_value_pattern(body: TaggedBody) -> str:
    """What stands between a key and its value. The group "string" matches if that says the value is a string.

    A word that only a number has before it names the type, as in Kimi K3's type="number". Other types have other words.
    """
    before_string = pattern_for(body.before_string)
    if body.before_string == body.before_number:
        return before_string
    type_names = set(re.findall(r"\w+", body.before_number)) - set(re.findall(r"\w+", body.before_string))
    return f"(?:(?P<string>{before_string})|{pattern_for(body.before_number, type_names)})"
