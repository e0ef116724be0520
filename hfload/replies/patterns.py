"""Compile a format into the markers that are looked for in a reply, and into what stands around and between calls.

Here it is decided how far those may stray from the format, as call_bodies.py decides it for the inside of a call.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum, auto

from hfload import conventions
from hfload.chat.profile import Profile
from hfload.chat.profile.alphabet import TAG, TOKEN, TOKEN_RANGE, Alphabet
from hfload.chat.profile.reply_format import Brackets, CallFormat, JsonBody, LiteralBody, ReplyFormat, with_each_text
from hfload.chat.tracing import without_whitespace
from hfload.replies.call_bodies import CallReader
from hfload.replies.cursor import NOTHING, Pattern, ahead, any_of
from hfload.replies.markers import (
    SPACE,
    WRAPPER,
    any_part_of,
    endings_of,
    escaped,
    is_punctuation,
    longest_first,
    one_of,
    pattern_for,
    starts_with_tag,
)

_CHANNEL_NAME = r"\w{1,32}+"
_MAX_HEADER_REST = 80  # characters between a channel's name and the end of its header
_FENCE = r"(?P<fence>```\w{0,16}+)"
_WRAPPING_TOKEN = f"(?P<token>{WRAPPER})"
# Stricter than in a call's head, since only its looks tell it from text. Kimi K2 has the call's position after it.
_UNANNOUNCED_NAME = r"[\w.\-]{1,200}+(?::\d{1,9}+)?"
_STRAY_BRACKET = rf"(?:[}}\]]{SPACE})?"  # the last one in {"name": "f", "arguments": {}}}


class Effect(Enum):
    """What a marker does."""

    REASON = auto()
    END_REASONING = auto()
    SKIP = auto()
    STOP = auto()
    CALL = auto()
    BARE_CALL = auto()  # the format has no word or token to announce it, so it may yet turn out to be text
    # Slips. Each is a call only if it names an offered tool and can be read, and is text otherwise.
    HALF_OPENED_CALL = auto()  # only a later tag of the opener is there: Qwen3-Coder's <function=
    UNOPENED_CALL = auto()  # no tag is there


UNANNOUNCED_CALLS = frozenset({Effect.HALF_OPENED_CALL, Effect.UNOPENED_CALL})
CALL_EFFECTS = UNANNOUNCED_CALLS | {Effect.CALL, Effect.BARE_CALL}


@dataclass(frozen=True)
class Marker:
    """Something to look for in a reply. Its pattern has the group "varied" where it allows a slip in a header."""

    pattern: Pattern
    effect: Effect
    first_characters: str  # by which it is found inside text; with none it counts only where no text precedes it
    # For a call that starts with its name: it counts only before an offered tool's name and this text.
    after_name: str | None = None


@dataclass(frozen=True)
class CallPatterns:
    """What reads calls, once a marker has announced them. Each loose pattern is for a slip in the one before it."""

    call_start: str  # enough of a call to tell it from text
    rest_of_opener: Pattern  # between that marker and the first call
    loose_rest_of_opener: Pattern
    reader: CallReader
    further_text: Pattern  # a header after a call that opens text, though Glimmer's starts as the separator does
    separator: Pattern
    loose_separator: Pattern
    closer: Pattern
    loose_closer: Pattern
    late_opener: Pattern  # after the call that it should have opened, at the end of the reply


@dataclass(frozen=True)
class ReplyPatterns:
    """A format, compiled for one vocabulary."""

    format: ReplyFormat
    marked: ReplyFormat  # the same in marked text
    alphabet: Alphabet
    stops: str  # the stop tokens' characters
    text_markers: tuple[Marker, ...]  # in the order in which they are tried
    reasoning_markers: tuple[Marker, ...]
    calls: CallPatterns | None
    framing_token: re.Pattern[str]
    frames: tuple[str, ...]  # the markers around reasoning and text and before calls, without any whitespace
    spelled_opener: str | None  # the first token of a call's opener, spelled out; None if that opener has no token
    ending_ids: frozenset[int]  # control tokens that have no use inside a reply, so that one at its end has ended it


def patterns_of(profile: Profile) -> ReplyPatterns:
    """The patterns that read this template's replies."""
    return profile.made(_compile_reply)


def _compile_reply(profile: Profile) -> ReplyPatterns:
    format = profile.replies
    if format.reasoning is None:  # a fine-tune may have been taught to reason, and kept its base model's template
        format = replace(format, reasoning=Brackets(*conventions.USUAL_REASONING_TAGS))
    alphabet = Alphabet(profile.added, format.control_tokens)
    marked = with_each_text(format, alphabet.marked)
    reasoning = marked.reasoning
    assert reasoning
    frames = [*marked.fillers, reasoning.opener, reasoning.closer]
    calls = None
    call_markers: list[Marker] = []
    slip_markers: list[Marker] = []
    if marked.calls:
        call_format = _without_channel(marked.calls, marked.channel)
        triggers = {opener.strip(): _trigger_of(opener.strip(), call_format, frames) for opener in call_format.openers}
        calls = _compile_calls(call_format, triggers, marked.channel, reasoning, alphabet)
        call_markers = _call_markers(call_format, triggers, calls.call_start, marked.channel)
        slip_markers = _slip_markers(call_format, calls.call_start, alphabet.characters)
    leading_markers = [_reasoning_opener(marked, reasoning), *_filler_markers(marked)]
    openers = marked.calls.openers if marked.calls else ()
    opening_token = re.search(TOKEN, "".join(openers))
    return ReplyPatterns(
        format=format,
        marked=marked,
        alphabet=alphabet,
        stops=alphabet.characters_for(format.stop_tokens),
        text_markers=(*leading_markers, *call_markers, *_fallback_markers(marked), *slip_markers),
        reasoning_markers=tuple(_reasoning_markers(reasoning, [*call_markers, *slip_markers])),
        calls=calls,
        framing_token=any_of(alphabet.characters_for(format.framing_tokens)),
        frames=tuple(map(without_whitespace, [*frames, *openers])),
        spelled_opener=alphabet.spelled(opening_token[0]) if opening_token else None,
        ending_ids=alphabet.token_ids - _ids_used_in_replies(format, profile),
    )


def _ids_used_in_replies(format: ReplyFormat, profile: Profile) -> set[int | None]:
    texts = [*format.stop_tokens, *format.fillers, format.end_tag or ""]
    texts += [conventions.BARE_CALL_TOKEN, conventions.CONTENT_TYPE_TOKEN]
    if format.reasoning:
        texts += [format.reasoning.opener, format.reasoning.closer]
    if format.calls:
        texts.append(format.calls.marker_text)
    return {match.token.id for match in profile.added.find(" ".join(texts))}


# --- Markers in text and in reasoning ---


def _marker(pattern: str, effect: Effect, first_characters: str = "") -> Marker:
    return Marker(Pattern(pattern), effect, first_characters)


def _leading_token(text: str) -> str:
    return text[0] if re.match(TOKEN, text) else ""


def _header_end(channel: Brackets) -> str:
    """The end of a channel's header. It may say more, as in gpt-oss's final <|constrain|>json, but not to=whom."""
    more = rf"(?P<varied>[^\w={channel.closer}][^={channel.closer}]{{0,{_MAX_HEADER_REST}}}+)"
    return f"(?:{SPACE}|{more}){channel.closer}"


def _reasoning_opener(format: ReplyFormat, reasoning: Brackets) -> Marker:
    """Unless it starts with a token that frames turns, it counts only before any text: a reply may discuss <think>."""
    opener = reasoning.opener
    pattern = pattern_for(opener)
    if format.channel and opener.endswith(format.channel.closer):
        pattern = pattern_for(opener.removesuffix(format.channel.closer)) + _header_end(format.channel)
    return _marker(pattern, Effect.REASON, opener[0] if opener[0] in format.framing_tokens else "")


def _filler_markers(format: ReplyFormat) -> list[Marker]:
    """Unless it starts with a control token, a filler counts only before any text."""
    markers = []
    for filler in longest_first(format.fillers):
        if filler == format.own_reasoning_closer:  # after text it is a problem, since that text may be reasoning
            markers.append(_marker(pattern_for(filler), Effect.END_REASONING))
            continue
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
        markers.append(_marker(channel.opener + _CHANNEL_NAME + _header_end(channel), Effect.SKIP, channel.opener))
    return markers


def _reasoning_markers(reasoning: Brackets, call_markers: Iterable[Marker]) -> list[Marker]:
    """The closer, an opener that is repeated at once, and the tags of a call that takes the closer's place."""
    markers = [
        _marker(pattern_for(reasoning.closer), Effect.END_REASONING, reasoning.closer[0]),
        _marker(pattern_for(reasoning.opener), Effect.REASON),
    ]
    tagged = (Effect.CALL, Effect.HALF_OPENED_CALL)
    return markers + [marker for marker in call_markers if marker.effect in tagged and marker.first_characters]


def _call_markers(
    calls: CallFormat, triggers: dict[str, str], call_start: str, channel: Brackets | None
) -> list[Marker]:
    """The markers that announce calls."""
    markers = []
    if stated := calls.stated_opener:
        markers.append(_marker(pattern_for(stated) + SPACE + ahead(call_start), Effect.CALL, stated[0]))
    for opener, trigger in triggers.items():
        if is_punctuation(opener):
            markers += _bare_call_markers(opener, calls, call_start)
            continue
        # A tag counts anywhere. Punctuation does if text may precede calls. A word, such as gpt-oss's "to=", does not.
        follows_text = calls.text_opening is not None and channel is None and not trigger[0].isalnum()
        first_character = trigger[0] if TAG.search(trigger) or follows_text else ""
        markers.append(_marker(pattern_for(trigger), Effect.CALL, first_character))
        # gpt-oss names the recipient before the channel, or after it: <|channel|>commentary to=functions.weather
        if channel:
            in_header = f"{channel.opener}{_CHANNEL_NAME}{SPACE}{pattern_for(opener)}"
            markers.append(_marker(in_header, Effect.CALL, channel.opener))
    return markers


def _bare_call_markers(opener: str, calls: CallFormat, call_start: str) -> list[Marker]:
    """With nothing to announce it, a call is known by its own beginning: Llama 3.1's {"name", Llama 4's [weather(."""
    pattern = pattern_for(opener) + SPACE + ahead(call_start)
    markers = [_marker(f"{_WRAPPING_TOKEN}?{SPACE}{pattern}", Effect.BARE_CALL)]
    first_character = _bare_first_character(opener, calls)
    if calls.text_opening is not None and first_character:
        markers.append(_marker(pattern, Effect.BARE_CALL, first_character))
    return markers


def _bare_first_character(opener: str, calls: CallFormat) -> str:
    """Empty for a call that starts with its name, since inside text any word might be that."""
    if opener:
        return opener[0]
    return "" if calls.head else "{"


def _slip_markers(calls: CallFormat, call_start: str, tokens: str) -> list[Marker]:
    """The markers of calls that lack the start of their opener, or all of it, or that stand in a code fence.

    With no tag left, a call counts only before any text, as a reply may quote one. Bare calls never have a tag, so they
    count anywhere.
    """
    openers = [opener.strip() for opener in calls.openers]
    endings = longest_first(dict.fromkeys(ending for opener in openers for ending in endings_of(opener)))
    tagged = filter(starts_with_tag, endings)
    markers = [_marker(pattern_for(ending), Effect.HALF_OPENED_CALL, ending[0]) for ending in tagged]
    bare_openers = list(filter(is_punctuation, openers))
    untagged = [*bare_openers, *(ending for ending in endings if not starts_with_tag(ending))]
    start = f"(?:{'|'.join([*map(pattern_for, untagged), ''])}){SPACE}{ahead(call_start)}"
    if bare_openers and (first_character := _bare_first_character(bare_openers[0], calls)):
        opened = pattern_for(bare_openers[0]) + SPACE + ahead(call_start)
        pattern = f"(?:{_FENCE}|{_WRAPPING_TOKEN})?{SPACE}{opened}"
        markers.append(_marker(pattern, Effect.UNOPENED_CALL, f"`<{first_character}{tokens}"))
    if not calls.head:
        markers.append(_marker(f"{_FENCE}?{SPACE}{start}", Effect.UNOPENED_CALL))
        return markers
    for lead in filter(None, untagged):
        markers.append(_marker(pattern_for(lead) + SPACE + ahead(call_start), Effect.UNOPENED_CALL))
    bracket = calls.body.brackets.opener if isinstance(calls.body, LiteralBody) else ""  # "weather (today)" is prose
    return [*markers, Marker(Pattern(""), Effect.UNOPENED_CALL, "", after_name=bracket)]


# --- Around and between calls ---


def _compile_calls(
    calls: CallFormat, triggers: dict[str, str], channel: Brackets | None, reasoning: Brackets, alphabet: Alphabet
) -> CallPatterns:
    """The patterns for calls of this marked format. `triggers` has one for each opener."""
    separator = calls.separator or ""
    next_call = [separator, *filter(starts_with_tag, endings_of(separator))]
    reader = CallReader(calls, channel, alphabet, after_call=one_of([*next_call, calls.closer]))
    call_start = _call_start(calls, reader)

    rests = longest_first([opener.removeprefix(trigger) for opener, trigger in triggers.items()])
    any_rest = "|".join(map(pattern_for, rests))

    separator_pattern = pattern_for(separator)
    if not separator_pattern:  # Llama 3.1's template takes one call, but the model parts several with ;
        separator_pattern = f"[,;]?{SPACE}{ahead(call_start)}"
    part_of_separator = any_part_of(separator) + SPACE + ahead(call_start)
    closer = pattern_for(calls.closer)
    further_text = NOTHING
    if calls.text_closing.strip() and (calls.text_opening or "").strip():
        further_text = one_of(calls.text_closing + opener for opener in (calls.text_opening or "", reasoning.opener))
    return CallPatterns(
        call_start=call_start,
        rest_of_opener=Pattern(f"{SPACE}(?:{any_rest})"),
        loose_rest_of_opener=Pattern(any_part_of(rests[0])),
        reader=reader,
        further_text=Pattern(ahead(further_text)),
        separator=Pattern(separator_pattern),
        loose_separator=Pattern(f"{_STRAY_BRACKET}{one_of(next_call)}|{part_of_separator}"),
        closer=Pattern(closer),
        loose_closer=Pattern(f"(?P<whole>{_STRAY_BRACKET}{closer})|{any_part_of(calls.closer)}"),
        late_opener=Pattern(rf"{SPACE}{one_of(calls.openers)}{SPACE}\Z"),
    )


def _without_channel(calls: CallFormat, channel: Brackets | None) -> CallFormat:
    """The format less the channel that its openers start with, since a call may stand in any, or name it later."""
    if channel is None:
        return calls
    named = re.compile(rf"^\s*{channel.opener}\w+\s+(?=\w)")
    return replace(calls, openers=tuple(named.sub("", opener) for opener in calls.openers))


def _trigger_of(opener: str, calls: CallFormat, frames: list[str]) -> str:
    """Enough of an opener to know that a call is meant: its first tag, such as Mistral's [TOOL_CALLS] without the [.

    A stop token is not enough, since GigaChat 3's also ends a reply that has no call. Nor is a tag that stands
    around text too, as Kimi K3's <|open|> does.
    """
    tag = TAG.match(opener)
    if tag is None or tag[0] == calls.leading_stop or is_punctuation(opener) or tag[0] in "".join(frames):
        return opener
    return tag[0]


def _call_start(calls: CallFormat, reader: CallReader) -> str:
    """A pattern for enough of a call to tell it from text: a name and a bracket or token, or a known first key."""
    if isinstance(calls.body, JsonBody) and not calls.head:
        keys = "|".join(map(escaped, sorted(calls.body.layout_keys | {"type"})))
        return rf'\{{{SPACE}"(?:{keys})"'
    tokens = "".join(re.findall(TOKEN, reader.head.source)) or TOKEN_RANGE
    return f"{_UNANNOUNCED_NAME}{SPACE}[({{{tokens}]"
