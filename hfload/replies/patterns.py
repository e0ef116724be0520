"""Compile a format into the patterns that read marked text. Here it is decided how far a model may stray from it.

Repeats are bounded, so that text which might yet become a marker is never held back for long. Patterns that must tell
such a partial match are compiled with the `regex` library.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import Enum, auto

import regex

from hfload.base.added import AddedTokens
from hfload.replies.alphabet import TAG, TOKEN, TOKEN_RANGE, Alphabet
from hfload.replies.calls import BodyReader, CallReader, ElementReader, JsonReader, LiteralReader, TaggedReader
from hfload.replies.format import (
    ID_SLOT,
    NAME_SLOT,
    Body,
    Brackets,
    CallFormat,
    ElementBody,
    JsonBody,
    LiteralBody,
    ReplyFormat,
    TaggedBody,
    with_each_text,
)

_NOTHING = "(?!)"
_SPACE = r"\s{0,32}"
_POSITION = r"\d{1,9}"
_TYPE_NAME = r"\w{1,20}"
_CHANNEL_NAME = r"\w{1,32}"
_NAME_OR_ID = r"[\w.:/\-]{1,200}"
_UNANNOUNCED_NAME = r"[\w.\-]{1,200}"  # stricter, since only its looks tell it from text
_TAGGED_KEY = rf"(?P<key>[^<>\n{TOKEN_RANGE}]{{1,200}}?)"
_ELEMENT_KEY = r"(?P<key>[^<>/\s]{1,200})"
_MAX_HEADER_REST = 80  # characters between a call's name and the end of its channel's header

_SLOT = re.compile(f"({NAME_SLOT}|{ID_SLOT})")
_SLOT_PATTERNS = {NAME_SLOT: r"[\w.\-]+", ID_SLOT: r"[\w\-]+"}  # for a name or id that is not read, only passed over
_SLOT_GROUPS = {NAME_SLOT: "name", ID_SLOT: "id"}
_MARKER_PART = re.compile(rf"{TAG.pattern}|(?:\w|{NAME_SLOT}|{ID_SLOT})+|\S")


class Effect(Enum):
    """What a marker in a reply's text does."""

    REASON = auto()
    CALL = auto()
    BARE_CALL = auto()  # no word or token announces it, so it may yet turn out to be text
    SKIP = auto()
    STOP = auto()


@dataclass(frozen=True)
class Marker:
    """Something to look for in a reply's text. A bare call's pattern has a group, "call", where the call begins."""

    pattern: regex.Pattern[str]
    effect: Effect
    first_character: str | None  # by which it is found inside text; None if it counts only where no text precedes it


@dataclass(frozen=True)
class CallPatterns:
    """What reads calls, once a marker has announced them."""

    rest_of_opener: re.Pattern[str]  # between that marker and the first call
    reader: CallReader
    separator: regex.Pattern[str]  # if it has to look into the next call, the group "call" is where that begins
    closer: regex.Pattern[str]
    last_tag: str | None


@dataclass(frozen=True)
class ReplyPatterns:
    """A format, compiled for one vocabulary."""

    format: ReplyFormat
    alphabet: Alphabet
    stops: str  # the stop tokens' characters
    markers: tuple[Marker, ...]  # in the order in which they are tried
    marker_start: re.Pattern[str]  # any marker's first character
    reasoning_end: Marker | None
    calls: CallPatterns | None
    framing_token: re.Pattern[str]

    @property
    def has_bare_calls(self) -> bool:
        return any(marker.effect is Effect.BARE_CALL for marker in self.markers)


def compile_reply(format: ReplyFormat, added: AddedTokens) -> ReplyPatterns:
    """The patterns that read replies of this format."""
    alphabet = Alphabet(added, format.control_tokens)
    marked = with_each_text(format, alphabet.marked)
    markers = _leading_markers(marked)
    calls = None
    if marked.calls:
        reader = compile_call_reader(marked.calls.head, marked.calls.body, marked.channel)
        call_start = _call_start(marked.calls, reader)
        markers += _call_markers(marked.calls, call_start, marked.channel)
        calls = _call_patterns(marked.calls, reader, call_start)
    markers += _fallback_markers(marked)
    reasoning_end = None
    if marked.reasoning:
        reasoning_end = _marker(pattern_for(marked.reasoning.closer), Effect.SKIP, marked.reasoning.closer[0])
    return ReplyPatterns(
        format=format,
        alphabet=alphabet,
        stops=alphabet.characters_for(format.stop_tokens),
        markers=tuple(markers),
        marker_start=_any_of(marker.first_character or "" for marker in markers),
        reasoning_end=reasoning_end,
        calls=calls,
        framing_token=_any_of(alphabet.characters_for(format.framing_tokens)),
    )


def pattern_for(marker: str, type_names: Collection[str] = ()) -> str:
    """A pattern for a marker as models write it: with any whitespace, or none, between its tags, words and signs.

    A number matches any other, since it is a call's position, as in Kimi K2's functions.weather:0. Each of
    `type_names` matches any word.
    """
    parts = []
    for part in _MARKER_PART.findall(marker):
        if part.isdigit():
            parts.append(_POSITION)
        elif part in type_names:
            parts.append(_TYPE_NAME)
        else:
            parts.append(_escaped(part))
    return _SPACE.join(parts)


def without_leading(text: str, markers: Iterable[str]) -> str:
    """The text from where none of the markers starts it any more."""
    known = [pattern_for(marker) for marker in _longest_first(markers) if marker.strip()]
    if not known:
        return text
    return re.sub(rf"^(?:\s*(?:{'|'.join(known)}))*", "", text)


def _escaped(text: str) -> str:
    """A pattern for exactly this text, with any name or id in its slots."""
    return _SLOT.sub(lambda slot: _SLOT_PATTERNS[slot[0]], re.escape(text))


def _longest_first(texts: Iterable[str]) -> list[str]:
    return sorted(texts, key=len, reverse=True)


def _any_of(characters: Iterable[str]) -> re.Pattern[str]:
    members = re.escape("".join(characters))
    return re.compile(f"[{members}]" if members else _NOTHING)


# --- Markers in a reply's text ---


def _marker(pattern: str, effect: Effect, first_character: str | None) -> Marker:
    return Marker(regex.compile(pattern), effect, first_character)


def _leading_token(text: str) -> str | None:
    return text[0] if re.match(TOKEN, text) else None


def _leading_markers(format: ReplyFormat) -> list[Marker]:
    """The opener of reasoning, and the fillers.

    Unless it starts with a control token, such a marker counts only before any text: a reply may discuss <think>.
    """
    markers = []
    if format.reasoning:
        opener = format.reasoning.opener
        markers.append(_marker(pattern_for(opener), Effect.REASON, _leading_token(opener)))
    for filler in _longest_first(format.fillers):
        first_character = _leading_token(filler)
        if filler == format.closing.strip() and TAG.match(filler):  # Command R7B's <|END_RESPONSE|> follows the text
            first_character = filler[0]
        markers.append(_marker(pattern_for(filler), Effect.SKIP, first_character))
    return markers


def _fallback_markers(format: ReplyFormat) -> list[Marker]:
    """The end tag, and the header of any other channel. A call may start as they do, so they are tried after it."""
    markers = []
    if format.end_tag:
        markers.append(_marker(pattern_for(format.end_tag), Effect.STOP, format.end_tag[0]))
    if channel := format.channel:
        header = f"{channel.opener}{_CHANNEL_NAME}{_SPACE}{channel.closer}"
        markers.append(_marker(header, Effect.SKIP, channel.opener))
    return markers


def _call_markers(calls: CallFormat, call_start: str, channel: Brackets | None) -> list[Marker]:
    """The markers that announce calls."""
    markers = []
    for opener in map(str.strip, calls.openers):
        if _is_bare(opener):
            markers += _bare_call_markers(opener, calls, call_start)
            continue
        trigger = _trigger(opener, calls)
        # A tag counts anywhere. Punctuation does if text may precede calls. A word, such as gpt-oss's "to=", does not.
        follows_text = calls.text_opening is not None and channel is None and not trigger[0].isalnum()
        first_character = trigger[0] if TAG.search(trigger) or follows_text else None
        markers.append(_marker(pattern_for(trigger), Effect.CALL, first_character))
        if channel:  # gpt-oss also names the recipient after the channel: <|channel|>commentary to=functions.weather
            in_header = f"{channel.opener}{_CHANNEL_NAME}{_SPACE}{pattern_for(opener)}"
            markers.append(_marker(in_header, Effect.CALL, channel.opener))
    return markers


def _is_bare(opener: str) -> bool:
    """Whether at most punctuation announces a call, as with Llama 3.1's {"name": ...} and Llama 4's [weather(...)]."""
    return not re.search(rf"\w|{TOKEN}", opener)


def _trigger(opener: str, calls: CallFormat) -> str:
    """Enough of an opener to know that a call is meant: its first tag, such as Mistral's [TOOL_CALLS] without the [.

    A stop token is not enough, since GigaChat 3's also ends a reply that has no call.
    """
    tag = TAG.match(opener)
    if tag is None or tag[0] == calls.leading_stop:
        return opener
    return tag[0]


def _bare_call_markers(opener: str, calls: CallFormat, call_start: str) -> list[Marker]:
    """With nothing to announce it, a call is known by its own beginning."""
    pattern = f"{pattern_for(opener)}{_SPACE}(?P<call>{call_start})"
    markers = [_marker(f"{TOKEN}?{_SPACE}{pattern}", Effect.BARE_CALL, None)]  # Llama 3 may put <|python_tag|> first
    starts_with_name = not opener and bool(calls.head)  # inside text, any word might be that
    if calls.text_opening is not None and not starts_with_name:
        markers.append(_marker(pattern, Effect.BARE_CALL, opener[:1] or "{"))
    return markers


def _call_start(calls: CallFormat, reader: CallReader) -> str:
    """A pattern for enough of a call to tell it from text: a name and a bracket or token, or a known first key."""
    if isinstance(calls.body, JsonBody) and not calls.head:
        keys = "|".join(map(_escaped, sorted(calls.body.outer_keys | {"type"})))
        return rf'\{{{_SPACE}"(?:{keys})"'
    tokens = "".join(re.findall(TOKEN, reader.head.pattern)) or TOKEN_RANGE
    return f"{_UNANNOUNCED_NAME}{_SPACE}[({{{tokens}]"


# --- Calls ---


def _call_patterns(calls: CallFormat, reader: CallReader, call_start: str) -> CallPatterns:
    rests = [""]
    for opener in map(str.strip, calls.openers):
        if not _is_bare(opener):
            rests.append(pattern_for(opener.removeprefix(_trigger(opener, calls))))
    if calls.separator and calls.separator.strip():
        separator = pattern_for(calls.separator)
    else:  # Llama 3.1's template takes one call, but the model writes several, with a comma or a semicolon between
        separator = f"[,;]?{_SPACE}(?P<call>{call_start})"
    return CallPatterns(
        rest_of_opener=re.compile(f"{_SPACE}(?:{'|'.join(_longest_first(rests))})"),
        reader=reader,
        separator=regex.compile(separator),
        closer=regex.compile(pattern_for(calls.closer)),
        last_tag=calls.last_tag,
    )


def compile_call_reader(head: str, body: Body, channel: Brackets | None) -> CallReader:
    """What reads one call with this head and body, which are in marked text."""
    header_end = channel.closer if channel and isinstance(body, JsonBody) else None
    return CallReader(re.compile(_SPACE + _head_pattern(head, header_end)), _body_reader(body))


def _head_pattern(head: str, header_end: str | None) -> str:
    """A pattern with the groups "name" and "id", for those that the head has."""
    if not head:
        return ""
    pattern = ""
    seen = set()
    position = 0
    for found in _SLOT.finditer(head):
        slot = found[0]
        step = _NAME_OR_ID  # Glimmer writes the name twice, and the first is read
        if slot not in seen:
            step = f"(?P<{_SLOT_GROUPS[slot]}>{step})"
        if before := head[position : found.start()]:
            step = f"{_SPACE}{pattern_for(before)}{_SPACE}{step}"
        if slot == ID_SLOT and NAME_SLOT in seen:  # Mistral Small 3.2 may leave out the [CALL_ID] after a name
            step = f"(?:{step})?"
        pattern += step
        seen.add(slot)
        position = found.end()
    rest = head[position:]
    if header_end and rest.rstrip().endswith(header_end):  # gpt-oss varies its header: " json", "<|constrain|>json"
        return pattern + rf"(?![\w.\-])[^{header_end}{{]{{0,{_MAX_HEADER_REST}}}{header_end}"
    return pattern + _SPACE + pattern_for(rest)


def _body_reader(body: Body) -> BodyReader:
    if isinstance(body, JsonBody):
        return JsonReader(body)
    if isinstance(body, LiteralBody):
        return LiteralReader(body)
    if isinstance(body, ElementBody):
        return ElementReader(
            body,
            start_tag=re.compile(_SPACE + pattern_for(body.before_key) + _ELEMENT_KEY + pattern_for(body.after_key)),
            end=re.compile(_SPACE + pattern_for(body.after_last_element)),
        )
    return _tagged_reader(body)


def _tagged_reader(body: TaggedBody) -> TaggedReader:
    key = _TAGGED_KEY + _SPACE + _before_value_pattern(body)
    # Without its first tag, GLM's </arg_value><arg_key> is what a model writes that forgets to close a value.
    key_opener = TAG.sub("", body.before_next_key, count=1).strip()
    return TaggedReader(
        body,
        first_key=re.compile(_SPACE + pattern_for(body.before_first_key) + key),
        value_end=re.compile(f"{pattern_for(body.before_next_key)}{key}|{pattern_for(body.after_last_value)}"),
        stray_key=re.compile(pattern_for(key_opener) + key if key_opener else _NOTHING),
        no_arguments=re.compile(_SPACE + pattern_for(body.without_arguments)),
    )


def _before_value_pattern(body: TaggedBody) -> str:
    """What stands between a key and its value. The group "string" matches if that says the value is a string.

    A word that only a number has before it names the type, as in Kimi K3's type="number". Other types have other words.
    """
    before_string = pattern_for(body.before_string)
    if body.before_string == body.before_number:
        return before_string
    type_names = set(re.findall(r"\w+", body.before_number)) - set(re.findall(r"\w+", body.before_string))
    return f"(?:(?P<string>{before_string})|{pattern_for(body.before_number, type_names)})"
