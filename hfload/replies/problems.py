"""The problems that only a whole reply shows. Above all, a call that was not read must not pass for an answer."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hfload import conventions
from hfload.chat.profile.alphabet import TAG, TOKEN, TOKEN_RANGE
from hfload.chat.profile.reply_format import CallFormat
from hfload.errors import show
from hfload.replies.call_bodies import NotACall
from hfload.replies.cursor import Malformed
from hfload.replies.markers import starts_with_tag, units_of
from hfload.replies.offer import Offer
from hfload.replies.patterns import ReplyPatterns
from hfload.replies.reports import Problem
from hfload.schema import Schema

BROKEN_CALL_START = 200  # characters in which a broken call that nothing announced must look like one

_ARGUMENTS_WORD = "|".join(conventions.ARGUMENTS_KEYS)
_ARGUMENTS_KEY = re.compile(rf"""["'](?:{_ARGUMENTS_WORD})["']\s*:\s*"?\{{""")

_REACH = 200  # characters after a name in which its first parameter must stand
_WORD = re.compile(r"[\w\-]+")

# A JSON key for a tool's name, up to the quote that opens its value: "tool_name": "
_NAME_KEY = r"""["'](?:\w*name|function|tool|action)["']\s*:\s*["']"""
_CODE_FENCE = r"```\w*\s*"
# The start of a reply that is a call, or a list of them: [{"name": "weather", "arguments": {
_WHOLE_JSON_CALL = re.compile(
    rf'\s*(?:{_CODE_FENCE})?\[?\s*\{{\s*{_NAME_KEY}(?P<name>[^"]+)",\s*{_ARGUMENTS_KEY.pattern}'
)

# What may follow a tool's name at once.
_FIRST_KEYWORD = re.compile(r"\(\s*(?P<key>\w+)\s*=")  # (city=
_NO_ARGUMENTS = re.compile(rf"(?:\s*{TOKEN}\s*|>\s*)?\{{\s*\}}")  # {}, perhaps after a token or a tag's end
_NEXT_KEY_IS_ARGUMENTS = re.compile(rf"""["'],?\s*{_ARGUMENTS_KEY.pattern}""")  # ", "arguments": {

# The markup on each side of a parameter's name.
_BEFORE_KEY = (
    r"""\{\s*\\?["']?""",  # {"city
    rf"[{TOKEN_RANGE}>]\s*",  # <arg_key>city
    "<",  # <city
    r"""<[^<>]*=\s*["']?""",  # <parameter name="city
)
_AFTER_KEY = (
    rf"""\\?["']?\s*[:<>{TOKEN_RANGE}]""",  # city": or city</arg_key>
    r'" \w+=',  # city" string=
)
_KEY_OPENING = re.compile(rf"(?:{'|'.join(_BEFORE_KEY)})\Z")
_KEY_CLOSING = re.compile("|".join(_AFTER_KEY))


class BrokenCall(NamedTuple):
    """What may have been meant as a call, and was kept as text."""

    error: Malformed
    is_certain: bool
    beginning: str  # of one that is not certain to have been meant as a call


@dataclass(frozen=True)
class WholeReply:
    """A reply that has been read to its end. All text is marked."""

    patterns: ReplyPatterns
    offer: Offer
    content: str
    reasoning: str
    called: list[str]  # the name in each call
    broken_calls: Sequence[BrokenCall]
    is_complete: bool
    ends_in_reasoning: bool

    def problems(self, of_calls: list[Problem]) -> list[Problem]:
        """All of them, given those of the calls that were read. Broken calls go first, since they explain the most."""
        problems = [*self._problems_of_broken_calls(), *of_calls]
        if self.is_complete and self.ends_in_reasoning:
            problems.append(Problem("unclosed_reasoning", "the reply ended before its reasoning did"))
        if not problems:
            leftover = self._left_in_content() if self.content else self._left_in_reasoning()
            if leftover:
                problems.append(leftover)
        problems += self.offer.problems_of_choice(self.called)
        if self.is_complete and not self.called and not problems:
            problems += self.offer.problems_of_answer(self.patterns.alphabet.spelled(self.content))
        return problems

    def _problems_of_broken_calls(self) -> Iterator[Problem]:
        for broken in filter(self._meant_a_call, self.broken_calls):
            may_be_cut_off = not self.is_complete and broken is self.broken_calls[-1]
            state = "cut off or malformed" if may_be_cut_off else "malformed"
            reason = self.patterns.alphabet.spelled(str(broken.error))
            yield Problem("malformed_call", f"a tool call is {state}, so its text was kept as content: {reason}")

    def _meant_a_call(self, broken: BrokenCall) -> bool:
        """Text that nothing announced may be no call at all. Llama 3.1's {"name": "Bob", "age": 3} is an answer."""
        if broken.is_certain:
            return True
        is_sound_json = isinstance(broken.error, NotACall)
        tools = self.offer.tools
        if tools is None:
            return not is_sound_json
        if _ARGUMENTS_KEY.search(broken.beginning) or any(name in broken.beginning for name in tools):
            return True
        return not self.is_complete and not is_sound_json

    def _left_in_content(self) -> Problem | None:
        """What is left of a marker or a call in the text."""
        content = self._without_quoted_calls(self.content)
        if closer := self._closer_without_opener(content):
            text = f"the content holds {closer!r} with no opener, so the text before it may be reasoning"
            return Problem("unopened_reasoning", text)
        if stray := self._stray_marker(content) or self._tag_of_another_format(content):
            return Problem("stray_marker", f"the content holds {stray!r}, so it may be a malformed call or turn")
        if name := self._tool_called_in(content):
            reason = "tool_choice allows none" if self.offer.forbids_calls else "it is not written as calls are"
            return Problem("unread_call", f"the content holds what looks like a call of {show(name)}, but {reason}")
        return None

    def _left_in_reasoning(self) -> Problem | None:
        if self.is_complete and not self.called and (name := self._tool_called_in(self.reasoning)):
            text = f"the reply is empty, and its reasoning holds what looks like a call of {show(name)}"
            return Problem("unread_call", text)
        return None

    def _without_quoted_calls(self, content: str) -> str:
        """A call whose tokens are only spelled is a quotation, if the reply has its own words before and after it."""
        opener = self.patterns.spelled_opener
        format = self.patterns.format.calls
        if opener is None or format is None or re.search(TOKEN, content):
            return content
        before, _, quoted = content.partition(opener)
        end = format.last_tag or "}"
        after = quoted.rpartition(end)[2] if end in quoted else ""
        return f"{before} {after}" if before.strip() and re.search(r"\w", after) else content

    def _closer_without_opener(self, content: str) -> str | None:
        """The text before it has been streamed as content, so it cannot become reasoning now."""
        format = self.patterns.marked
        if not (format.reasoning and format.own_reasoning_closer):
            return None
        before, closer, _ = content.partition(format.own_reasoning_closer)
        if not closer or format.reasoning.opener in before:
            return None
        return self.patterns.alphabet.spelled(closer)

    def _stray_marker(self, content: str) -> str | None:
        """A token that frames turns or calls, or a tag of a call. With no tools, a call's are mere text."""
        spelled = self.patterns.alphabet.spelled
        format = self.patterns.marked.calls
        calls_are_text = self.offer.forbids_calls and not self.offer.tools
        excused = format.marker_text if format and calls_are_text else ""
        for token in self.patterns.framing_token.finditer(content):
            if token[0] not in excused:
                return spelled(token[0])
        if not (format and self.offer.tools):
            return None
        if format.last_tag and content.rstrip().endswith(format.last_tag):
            return spelled(format.last_tag)
        # Beside a call that was read, any of its tags may be a part of it that was not. So may a token that is spelled.
        for tag in filter(starts_with_tag, units_of(format.marker_text) if self.called else ()):
            adjoins_call = content.lstrip().startswith(spelled(tag)) or content.rstrip().endswith(spelled(tag))
            if re.search(r"\w", spelled(tag)) and (tag in content or adjoins_call):
                return spelled(tag)
        return None

    def _tag_of_another_format(self, content: str) -> str | None:
        """A tag such as LFM2's <|tool_call_start|>, which its template never prints: as a token, or before any text."""
        if self.offer.forbids_calls:
            return None
        for tag in TAG.finditer(content.lstrip()):
            spelled = self.patterns.alphabet.spelled(tag[0])
            is_token = spelled != tag[0]
            if (is_token or tag.start() == 0) and any(word in spelled for word in conventions.CALL_TOKEN_WORDS):
                return spelled
        return None

    def _tool_called_in(self, text: str) -> str | None:
        """An answer that was asked for as JSON may well have a key that is a tool's name."""
        if self.offer.settings.json_schema is not None and re.match(r"\s*[{\[]", text):
            return None
        name = _tool_called_in(text, self.offer.tools, self.patterns.marked.calls)
        return self.patterns.alphabet.spelled(name) if name else None


def _tool_called_in(text: str, tools: Mapping[str, Schema] | None, format: CallFormat | None) -> str | None:
    """The name of a tool that this marked text seems to call. Of unknown tools, only a reply of JSON can show that.

    Such text has a tool's name and then one of its parameters, with markup and no prose between them:

        weather(city="Oslo")        weather {"city": "Oslo"}        weather<arg_key>city</arg_key>

    "The weather in your city: clear" has words between the two, and "weather (city: Oslo)" has no markup of a call.
    """
    if tools is None:
        call = _WHOLE_JSON_CALL.match(text)
        return call["name"] if call else None
    mentioned = [name for name in tools if name and name in text]
    if not mentioned:
        return None
    markup_words = {*conventions.CALL_WORDS, *_WORD.findall(format.marker_text.lower() if format else "")}
    has_arguments_key = _ARGUMENTS_KEY.search(text) is not None
    for name in mentioned:
        if has_arguments_key and re.search(rf"""{_NAME_KEY}(?:\w+\.)?{re.escape(name)}["']""", text):
            return name
        keys = tools[name].property_names
        # Text may run into the name where a token was left out. But get_weather is another tool than weather.
        for mention in re.finditer(rf"(?<![_\-])(?<!def ){re.escape(name)}(?![\w\-])", text):
            if _starts_with_arguments(text[mention.end() : mention.end() + _REACH], keys, markup_words):
                return name
    return None


def _starts_with_arguments(text: str, keys: frozenset[str], markup_words: set[str]) -> bool:
    """Whether the text after a tool's name leads to one of its keys through markup alone."""
    if keyword := _FIRST_KEYWORD.match(text):
        return keyword["key"] in keys
    if _NO_ARGUMENTS.match(text) or _NEXT_KEY_IS_ARGUMENTS.match(text):
        return True
    tags = [range(*tag.span()) for tag in TAG.finditer(text)]
    for word in _WORD.finditer(text):
        if word[0] in keys and _KEY_OPENING.search(text, 0, word.start()) and _KEY_CLOSING.match(text, word.end()):
            return True
        is_markup = word[0].lower() in markup_words or any(word.start() in tag for tag in tags)
        if not is_markup and not re.search(r"\d", word[0]):  # with a digit, it may be the call's id or position
            return False
    return False
