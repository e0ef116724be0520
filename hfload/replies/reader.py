"""The state machine that reads a reply's marked text, in pieces of any size, to the same result.

    in reasoning  <-->  in text  -->  in a call  <-->  after a call  -->  in text

A state is a method that reads on from an offset and returns the offset that it reached. It returns None if the text so
far could still mean two things, such as "<tool" at its end, and is then asked again when there is more.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Mapping
from typing import Any

import regex

from hfload import conventions
from hfload.chat.tracing import without_whitespace
from hfload.errors import show
from hfload.replies.alphabet import TOKEN
from hfload.replies.argument_types import Schema, typed
from hfload.replies.calls import Call, NotACall
from hfload.replies.literals import Malformed, skip_space
from hfload.replies.patterns import CallPatterns, Effect, ReplyPatterns
from hfload.replies.response import Delta

# An unfinished call is read again from its start. Past this length it must first have grown, which keeps time linear.
_EAGER_CALL_LENGTH = 2000
_RETRY_GROWTH = 1.25
_MAX_BROKEN_CALLS = 32  # after that many, the rest of the reply is text
_BARE_CALL_START = 200  # characters in which a broken call that nothing announced must look like one
_PROMPT_END = 200  # characters in which to look for an opener of reasoning
_PROMPT_IN_CALL_ID = 2000  # characters from the prompt's end that a made-up id depends on
_MAX_JOINING_SPACE = 2  # characters kept between two stretches of text that a marker parted: a blank line
_ARGUMENTS_KEY = re.compile(r'"(?:arguments|parameters)":\s*\{')
_CALL_EFFECTS = (Effect.CALL, Effect.BARE_CALL)

_State = Callable[[str, int], int | None]


class _Text:
    """Content or reasoning, as it grows. Whitespace waits until it is known not to be the padding of a marker."""

    def __init__(self, *, follows_marker: bool, drops_one_space: bool = False) -> None:
        self.is_fresh = True  # nothing visible has been added since the start, or since the last marker
        self._follows_marker = follows_marker
        self._drops_one_space = drops_one_space  # Mistral 7B puts a space before a reply
        self._pieces: list[str] = []
        self._waiting_space: list[str] = []
        self._pieces_taken = 0

    def add(self, text: str) -> None:
        visible = text.strip()
        if not visible:
            self._waiting_space.append(text)
            return
        start = skip_space(text, 0)
        space = "".join(self._waiting_space) + text[:start]
        self._pieces.append(self._without_padding(space) + visible)
        self._waiting_space = [text[start + len(visible) :]]
        self.is_fresh = False

    def _without_padding(self, space: str) -> str:
        """As much of the whitespace before some text as is the model's own."""
        if not self.is_fresh:
            return space
        if self._pieces:
            return space[:_MAX_JOINING_SPACE] or "\n"
        if not self._follows_marker:
            return space
        indentation = space.rpartition("\n")[2]
        return indentation.removeprefix(" ") if self._drops_one_space else indentation

    def interrupt(self) -> None:
        """Take note that a marker stands here."""
        self._follows_marker = True
        self.is_fresh = True

    def keep_trailing_space(self) -> None:
        if not self.is_fresh:
            self._pieces.append("".join(self._waiting_space))

    def whole(self) -> str:
        return "".join(self._pieces)

    def take_new(self) -> str:
        """What was added since this was last asked."""
        new = "".join(self._pieces[self._pieces_taken :])
        self._pieces_taken = len(self._pieces)
        return new


class Reader:
    """Reads one reply: `feed` it marked text, then `finish`."""

    def __init__(
        self, patterns: ReplyPatterns, tools: Mapping[str, Schema] | None, prompt: str, *, read_calls: bool
    ) -> None:
        """`tools` has each offered tool's parameters by its name; None if they are not known."""
        self.alphabet = patterns.alphabet
        self.problems: list[str] = []
        self.complete = False  # a stop token or the end tag was read
        self._patterns = patterns
        self._tools = tools
        self._prompt = prompt
        self._markers = [marker for marker in patterns.markers if read_calls or marker.effect not in _CALL_EFFECTS]

        format = patterns.format
        self._content = _Text(follows_marker=format.opening != "", drops_one_space=format.opening.endswith(" "))
        self._reasoning = _Text(follows_marker=True)
        self._calls: list[dict[str, Any]] = []
        self._calls_taken = 0
        self._after_stop: list[str] = []

        self._state: _State = self._in_text
        if format.reasoning and prompt[-_PROMPT_END:].rstrip().endswith(format.reasoning.opener):
            self._state = self._in_reasoning  # QwQ's generation prompt ends in <think>
        self._unread: list[str] = []
        self._unread_length = 0
        self._retry_length = 0
        self._is_final = False  # no more text will come, so no state may wait
        self._closed = False  # whatever comes now is no part of the message
        self._call_opener = ""  # as written, in case the call has to be kept as text
        self._call_is_bare = False
        self._broken_calls = 0

    def feed(self, text: str) -> None:
        """Read on, as far as the text so far allows."""
        if self._closed:
            self._after_stop.append(text)
            return
        stop = min((text.index(token) for token in self._patterns.stops if token in text), default=None)
        if stop is not None:
            self.complete = True
            self._unread.append(text[:stop])
            self._after_stop.append(text[stop:])
            self._close()
            return
        self._unread.append(text)
        self._unread_length += len(text)
        if self._unread_length >= self._retry_length:
            self._run()

    def finish(self) -> None:
        """Read what was held back, and report what only the whole reply shows. Call it once."""
        if not self._closed:
            self._close()
        if not self.problems and (stray := self._stray_marker()):
            self.problems.append(f"the content holds {stray!r}, so it may be a malformed call or turn")
        if self.overran:
            left_out = self.alphabet.spelled("".join(self._after_stop))
            self.problems.append(f"text follows the stop token, and was left out: {show(left_out)}")

    @property
    def overran(self) -> bool:
        """Whether more follows the stop than padding, or what the template itself prints there."""
        expected = without_whitespace(self._patterns.format.after_stop)
        texts = re.split(TOKEN, "".join(self._after_stop))
        return any(without_whitespace(text) not in expected for text in texts)

    def message(self) -> dict[str, Any]:
        """The assistant's message so far."""
        message: dict[str, Any] = {"role": "assistant", "content": self.alphabet.spelled(self._content.whole())}
        if reasoning := self._reasoning.whole():
            message["reasoning_content"] = self.alphabet.spelled(reasoning)
        if self._calls:
            message["tool_calls"] = list(self._calls)
        return message

    def delta(self) -> Delta:
        """What was read since the last delta."""
        call_index = self._calls_taken
        self._calls_taken = len(self._calls)
        return Delta(
            content=self.alphabet.spelled(self._content.take_new()),
            reasoning_content=self.alphabet.spelled(self._reasoning.take_new()),
            tool_calls=tuple(self._calls[call_index:]),
            call_index=call_index,
        )

    def _close(self) -> None:
        self._is_final = True
        self._run()
        self._closed = True
        if self.complete and self._state == self._in_reasoning:
            self.problems.append("the reply ended before its reasoning did")
        template_pads_end = self._patterns.format.closing[:1].isspace()  # Laguna puts a line break after the text
        if not (self.complete and template_pads_end):
            self._content.keep_trailing_space()

    def _stray_marker(self) -> str | None:
        """A marker left in the content. A call in a form that was not learned must not pass for an answer."""
        content = self._content.whole().rstrip()
        if token := self._patterns.framing_token.search(content):
            return self.alphabet.spelled(token[0])
        calls = self._patterns.calls
        if self._tools and calls and calls.last_tag and content.endswith(calls.last_tag):
            return self.alphabet.spelled(calls.last_tag)
        return None

    def _run(self) -> None:
        """Pass the unread text from state to state, until it is used up or a state has to wait."""
        text = "".join(self._unread)
        at = 0
        while not self._closed and (at < len(text) or self._must_settle_call()):
            reached = self._state(text, at)
            if reached is None:
                break
            at = reached
        rest = text[at:]
        if self._closed:  # by the end tag
            self._after_stop.insert(0, rest)
        self._unread = [rest]
        self._unread_length = len(rest)
        self._retry_length = int(len(rest) * _RETRY_GROWTH) if len(rest) > _EAGER_CALL_LENGTH else 0

    def _must_settle_call(self) -> bool:
        """Whether the reply ends inside a call, or before its closer, which has to be dealt with."""
        return self._is_final and self._state in (self._in_call, self._after_call)

    def _match(self, pattern: regex.Pattern[str], text: str, at: int) -> regex.Match[str] | None:
        """A match here. While more text may come, it can be `partial`: the text ends inside the pattern."""
        return pattern.match(text, at, partial=not self._is_final)

    # --- Text and reasoning ---

    def _in_text(self, text: str, at: int) -> int | None:
        is_fresh = self._content.is_fresh
        if is_fresh and text[at].isspace():
            end = skip_space(text, at)
            self._content.add(text[at:end])
            return end
        for marker in self._markers:
            if (is_fresh or marker.first_character == text[at]) and (match := self._match(marker.pattern, text, at)):
                if match.partial:
                    return None
                return self._obey(marker.effect, match)
        candidate = self._patterns.marker_start.search(text, at + 1)
        end = candidate.start() if candidate else len(text)
        self._content.add(text[at:end])
        return end

    def _obey(self, effect: Effect, match: regex.Match[str]) -> int:
        """Do what a marker says, and return the offset after it."""
        end = _marker_end(match)
        if effect in _CALL_EFFECTS:
            self._state = self._in_call
            self._call_opener = match.string[match.start() : end]
            self._call_is_bare = effect is Effect.BARE_CALL
            return end
        self._content.interrupt()
        if effect is Effect.REASON:
            self._state = self._in_reasoning
            self._reasoning.interrupt()
        elif effect is Effect.STOP:
            self.complete = True
            self._closed = True
        return end

    def _in_reasoning(self, text: str, at: int) -> int | None:
        closer = self._patterns.reasoning_end
        assert closer and closer.first_character
        if text[at] == closer.first_character and (match := self._match(closer.pattern, text, at)):
            if match.partial:
                return None
            self._state = self._in_text
            self._content.interrupt()
            return _marker_end(match)
        candidate = text.find(closer.first_character, at + 1)
        end = candidate if candidate >= 0 else len(text)
        self._reasoning.add(text[at:end])
        return end

    # --- Calls ---

    @property
    def _call_patterns(self) -> CallPatterns:
        assert self._patterns.calls
        return self._patterns.calls

    def _in_call(self, text: str, at: int) -> int | None:
        rest_of_opener = self._call_patterns.rest_of_opener.match(text, at)
        start = rest_of_opener.end() if rest_of_opener else at
        try:
            call = self._call_patterns.reader.read(text, start)
            if self._call_is_bare and not call.arguments and self._is_unknown_tool(call.name):
                raise NotACall("it names no tool")  # such as the answer {"name": "Bob"} from Llama 3.1
        except Malformed as error:
            if not self._is_final:
                return None
            return self._keep_as_text(text, at, error)
        self._add_call(call)
        self._content.interrupt()
        self._state = self._after_call
        return call.end

    def _after_call(self, text: str, at: int) -> int | None:
        """A separator leads to the next call, and the closer back to text. If both match, the separator wins."""
        start = skip_space(text, at)
        if start == len(text) and not self._is_final:
            return None
        if separator := self._match(self._call_patterns.separator, text, start):
            if separator.partial:
                return None
            end = _marker_end(separator)
            self._state = self._in_call
            self._call_opener = text[start:end]
            return end
        if closer := self._match(self._call_patterns.closer, text, start):
            if closer.partial:
                return None
            self._state = self._in_text
            return _marker_end(closer)
        if self.complete or start < len(text):
            name = self._calls[-1]["function"]["name"]
            self.problems.append(f"the call of {show(name)} is not closed as the template closes calls")
        self._state = self._in_text
        return at

    def _keep_as_text(self, text: str, at: int, error: Malformed) -> int:
        """Put a call that cannot be read into the content, up to the next call, which may be sound."""
        self._broken_calls += 1
        end = len(text)
        if self._broken_calls < _MAX_BROKEN_CALLS:
            end = self._next_call_marker(text, at)
        written = self._call_opener + text[at:end]
        if not self._call_is_bare or self._calls or self._meant_a_call(written, error):
            verdict = "malformed" if self.complete or end < len(text) else "cut off or malformed"
            self.problems.append(f"a tool call is {verdict}, so its text was kept as content: {error}")
        self._content.add(written)
        self._state = self._in_text
        return end

    def _next_call_marker(self, text: str, at: int) -> int:
        """Where a marker next announces a call, or else the end of the text."""
        starts = [len(text)]
        for marker in self._markers:
            if marker.effect is Effect.CALL and marker.first_character and (match := marker.pattern.search(text, at)):
                starts.append(match.start())
        return min(starts)

    def _meant_a_call(self, written: str, error: Malformed) -> bool:
        """Whether text that nothing announced is a broken call. Llama 3.1's {"name": "Bob", "age": 3} is an answer."""
        is_sound_json = isinstance(error, NotACall)
        if self._tools is None:
            return not is_sound_json
        beginning = written[:_BARE_CALL_START]
        if _ARGUMENTS_KEY.search(beginning) or any(name in beginning for name in self._tools):
            return True
        return not self.complete and not is_sound_json

    def _is_unknown_tool(self, name: str | None) -> bool:
        return self._tools is not None and name not in self._tools

    def _add_call(self, call: Call) -> None:
        name = self.alphabet.spelled(call.name or _name_in_id(call.id or ""))
        if self._is_unknown_tool(name):
            self.problems.append(f"the reply calls {show(name)}, which is not one of the tools")
        arguments = self._typed_arguments(name, call.arguments)
        id = self._made_up_id(name, arguments) if call.id is None else self.alphabet.spelled(call.id)
        self._calls.append({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}})

    def _typed_arguments(self, name: str, written: dict[str, Any]) -> dict[str, Any]:
        parameters = (self._tools or {}).get(name) or Schema(None)
        arguments = {}
        for marked_key, marked_value in written.items():
            value, fits = typed(marked_value, parameters.of_property(marked_key))
            key = self.alphabet.spelled(marked_key)
            arguments[key] = self.alphabet.spelled_value(value)
            if not fits:
                self.problems.append(
                    f"argument {show(key)} of {show(name)} is {show(arguments[key])}, which does not fit its schema"
                )
        return arguments

    def _made_up_id(self, name: str, arguments: dict[str, Any]) -> str:
        """An id for a call that has none. It is the same for the same reply to the same prompt."""
        seed = repr((len(self._prompt), self._prompt[-_PROMPT_IN_CALL_ID:], len(self._calls), name, arguments))
        return hashlib.sha256(seed.encode()).hexdigest()[: conventions.STRICT_CALL_ID_LENGTH]


def _marker_end(match: regex.Match[str]) -> int:
    """Where a marker ends. If its pattern had to look into the call after it, that is where the call begins."""
    end: int = match.start("call") if "call" in match.groupdict() else match.end()
    return end


def _name_in_id(id: str) -> str:
    """The tool's name in an id such as Kimi K2's functions.weather:0, or else the whole id."""
    before_position = id.rpartition(conventions.NAMED_CALL_ID_SEPARATOR)[0]
    return before_position.removeprefix(conventions.NAMED_CALL_ID_PREFIX) or id
