"""Read the calls that follow one marker, with what stands between and after them, and yield their events.

call_bodies.py reads each call. Here its reports are judged: whether it is a call at all, of which tool, with what
types, and how much of it can already be sent. An event's position is still an offset in the marked text.
"""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from hfload import conventions
from hfload.chat.profile.alphabet import TOKEN_RANGE
from hfload.chat.profile.reply_format import NAME_SLOT
from hfload.errors import show
from hfload.notes import Note
from hfload.replies import reports
from hfload.replies.arguments import ValueWriter, contradicts_its_writing, spoiler_for, typed
from hfload.replies.call_bodies import NotACall
from hfload.replies.cursor import Cursor, Malformed, Pattern, Reading, RegexMatch, group
from hfload.replies.events import Arguments, Close, Event, Open
from hfload.replies.literals import quoted_key, to_json
from hfload.replies.markers import SPACE, WRAPPER, is_punctuation
from hfload.replies.offer import Offer
from hfload.replies.patterns import UNANNOUNCED_CALLS, Effect, ReplyPatterns
from hfload.replies.reports import Id, Key, KeyInValue, Name, OuterKey, Problem, Value, ValuePiece

_PROMPT_IN_CALL_ID = 2000  # characters from the prompt's end that a made-up id depends on
_ARGUMENTS_IN_CALL_ID = 64  # characters that it depends on instead, if the prompt is not known

# By the group of the marker that opened the wrapper.
_WRAPPER_ENDS = {"fence": Pattern(f"{SPACE}```"), "token": Pattern(WRAPPER)}
_END_OF_LIST = Pattern(rf"{SPACE}\]")
_LAST_BRACKET = Pattern(rf"{SPACE}[}}\]]{SPACE}\Z")
_SIGN = Pattern(rf"""{SPACE}[,:)}}\]"']""")
_ADJOINING_TEXT = Pattern(rf"[^\s<{TOKEN_RANGE}]")
# Kimi K2's functions.weather:0, which it also writes as functions_weather_0 or weather:0.
_PREFIX_OF_ID = re.compile(rf"^{conventions.NAMED_CALL_ID_PREFIX[:-1]}[._:]")
_POSITION_IN_ID = re.compile(r"[._:]\d+$")


@dataclass
class CallHistory:
    """A reply's calls so far. It makes ids for calls that have none, the same for the same reply to the same prompt.

    A streamed call needs its id before its arguments, so only without a prompt does their start tell calls apart.
    """

    prompt: str | None
    salt: str
    calls: list[dict[str, Any]] = field(default_factory=list)
    begun: int = 0  # broken calls too, streamed or not, so that no id is given twice
    own_ids: set[str | None] = field(default_factory=set)

    @property
    def arguments_needed(self) -> int:
        """How many characters of a call's JSON its id waits for."""
        return _ARGUMENTS_IN_CALL_ID if self.prompt is None else 0

    def next_id(self, own_id: str | None, name: str, arguments_json: str) -> str:
        if own_id and own_id not in self.own_ids:
            return own_id
        prompt = self.prompt or ""
        arguments = arguments_json[: self.arguments_needed]
        seed = repr((len(prompt), prompt[-_PROMPT_IN_CALL_ID:], self.begun, name, arguments)) + self.salt
        return hashlib.sha256(seed.encode()).hexdigest()[: conventions.STRICT_CALL_ID_LENGTH]

    def count(self, own_id: str | None) -> None:
        self.begun += 1
        self.own_ids.add(own_id)

    def copy(self) -> Self:
        return replace(self, calls=list(self.calls), own_ids=set(self.own_ids))


class Failure(NamedTuple):
    """A call that could not be read."""

    error: Malformed
    is_surely_meant: bool
    start: int  # the cursor's offset before the marker that it follows
    after_marker: int


@dataclass
class CallRun:
    """Reads calls into `history`. With `streams`, a call is opened as soon as it is surely one."""

    cursor: Cursor
    patterns: ReplyPatterns
    offer: Offer
    history: CallHistory
    streams: bool

    def __post_init__(self) -> None:
        assert self.patterns.calls
        assert self.patterns.marked.calls
        self._calls = self.patterns.calls
        self._format = self.patterns.marked.calls
        self.has_position = NAME_SLOT + conventions.NAMED_CALL_ID_SEPARATOR in self._format.head

    def read(self, effect: Effect, marker: RegexMatch, start: int) -> Reading[Failure | None]:
        """Read on from a marker that began at the offset `start`, through the closer or up to a call that fails."""
        cursor = self.cursor
        after_marker = cursor.offset
        slip = yield from self._rest_of_opener(effect, marker)
        call_effect = effect
        while True:
            draft = _Draft(self, call_effect, start, [slip] if slip else [])
            try:
                yield from draft.follow(self._calls.reader.read(cursor))
                end = cursor.offset
                yield from cursor.next_visible()
                boundary_start = cursor.offset
                is_last, slip = yield from self._read_boundary(draft, effect, end)
                if is_last:
                    yield from self._close_run(draft, effect, marker)
            except Malformed as error:
                yield from draft.abandon()
                return Failure(error, draft.is_surely_meant, start, after_marker)
            yield from draft.accept(cursor.offset if is_last else end)
            if is_last:
                return None
            after_marker = cursor.offset
            start = yield from self._start_of_next_call(boundary_start)
            call_effect = Effect.BARE_CALL if effect is Effect.BARE_CALL else Effect.CALL

    def _rest_of_opener(self, effect: Effect, marker: RegexMatch) -> Reading[Note | None]:
        """Read up to the first call, and give the slip in its opener, if any."""
        if effect in UNANNOUNCED_CALLS:
            return reports.MISSING_OPENER
        if effect is Effect.BARE_CALL or self._is_stated_opener(marker):
            return None
        if (yield from self.cursor.match(self._calls.rest_of_opener)):
            return None
        yield from self.cursor.match(self._calls.loose_rest_of_opener)
        return reports.MISSING_OPENER

    def _is_stated_opener(self, marker: RegexMatch) -> bool:
        stated = self._format.stated_opener
        return stated is not None and marker[0].startswith(stated.rstrip("["))

    def _read_boundary(self, draft: "_Draft", effect: Effect, call_end: int) -> Reading[tuple[bool, Note | None]]:
        """Read the separator or the closer after a call. Gives whether it was the last, and the next one's slip."""
        cursor = self.cursor
        if (yield from cursor.match(self._calls.further_text)):
            return True, None
        if separator := (yield from cursor.match(self._calls.separator)):
            draft.require_own_name(self._format.separator or "", separator[0])
            return False, None
        if closer := (yield from cursor.match(self._calls.closer)):
            draft.require_own_name(self._format.closer, closer[0])
            if not closer[0]:
                cursor.rewind(call_end)
        elif (yield from cursor.match(self._calls.late_opener)):  # <tool_call> in place of </tool_call>
            draft.notes.append(reports.MISSING_CLOSER)
        elif (yield from cursor.match(self._calls.loose_separator)):
            return False, reports.MISSING_SEPARATOR
        else:
            yield from self._close_loosely(draft, effect, call_end)
        return True, None

    def _start_of_next_call(self, boundary_start: int) -> Reading[int]:
        """Where the last call's markers end in the separator that was just read, as in </call><call>."""
        separator = Cursor(self.cursor.since(boundary_start), is_final=True)
        yield from separator.match(self._calls.loose_closer)
        yield from separator.next_visible()
        return boundary_start + separator.offset

    def _close_loosely(self, draft: "_Draft", effect: Effect, call_end: int) -> Reading[None]:
        """Without its closer, a call is a slip if the reply ends there, or if a tag of the closer shows its end."""
        cursor = self.cursor
        closer = yield from cursor.match(self._calls.loose_closer)
        assert closer
        resume_at = cursor.offset if closer[0] else call_end
        following = yield from cursor.next_visible()
        is_closed = not following or closer["whole"] is not None or not is_punctuation(closer[0])
        if not is_closed and effect is Effect.UNOPENED_CALL:
            is_closed = yield from cursor.sees("```")  # the end of a code fence closes it too
        if not is_closed:
            raise Malformed("it is not closed as the template closes calls")
        if following or cursor.was_stopped:
            draft.notes.append(reports.MISSING_CLOSER)
        cursor.rewind(resume_at)

    def _close_run(self, draft: "_Draft", effect: Effect, marker: RegexMatch) -> Reading[None]:
        """Read the end of what the model put around its calls, such as Llama 4's <|python_end|>."""
        cursor = self.cursor
        if effect is Effect.UNOPENED_CALL:  # a template for Llama 4 opens calls with <|python_end|>
            yield from cursor.match(self._calls.late_opener)
        if self._is_stated_opener(marker) and (self._format.stated_opener or "").endswith("["):
            yield from cursor.match(_END_OF_LIST)
        for name, end in _WRAPPER_ENDS.items():
            if group(marker, name) and (yield from cursor.match(end)):
                return
        if self._format.last_tag:
            return
        # Only a bracket ends such a call, and that may have been meant as a part of it: {"a": "x"}, "b": 2}
        if (yield from cursor.match(_LAST_BRACKET)):
            draft.notes.append(reports.MISSING_CLOSER)
        elif (yield from cursor.match(_SIGN)):
            raise Malformed("more of it follows its last bracket")
        elif not self._format.text_follows_calls and (yield from cursor.match(_ADJOINING_TEXT)):
            raise Malformed("text runs on from its last bracket")


class _Draft:
    """One call while it is being read. It raises `NotACall` as soon as text that only might be a call is none."""

    def __init__(self, run: CallRun, effect: Effect, start: int, notes: list[Note]) -> None:
        """`effect` is that of the marker before the call."""
        self.notes = notes  # they count once the call does
        self._cursor = run.cursor
        self._alphabet = run.patterns.alphabet
        self._offer = run.offer
        self._history = run.history
        self._streams = run.streams
        self._has_position = run.has_position
        self._effect = effect
        self._start = start

        self._tool: str | None = None
        self._written_name = ""
        self._own_id: str | None = None
        self._outer_keys: list[OuterKey] = []
        self._states_arguments = False
        self._key = ""  # of the argument that is being read
        self._written: dict[str, Any] = {}
        self._typed: dict[str, Any] = {}

        self._is_streamed = False
        self._writer: ValueWriter | None = None
        self._json: list[str] = []  # all that is sent of the arguments, or waits for the call's id
        self._is_open = False

    # --- What the body's reader reports ---

    def follow(self, reading: Reading[None]) -> Reading[None]:
        """Run the reading of a call's head and body."""
        for found in reading:
            if found is None:
                yield None
            elif isinstance(found, ValuePiece):
                if self._writer and (json := self._writer.add(found)):
                    yield from self._send(json)
            elif isinstance(found, Key):
                yield from self._begin_argument(found)
            elif isinstance(found, Value):
                yield from self._end_argument(found.written)
            elif isinstance(found, Name):
                self._set_name(found.text)
            elif isinstance(found, Id):
                self._own_id = self._alphabet.spelled(found.text)
            elif isinstance(found, OuterKey):
                self._see_outer_key(found)
            elif isinstance(found, KeyInValue):
                if found.text in self._offer.parameters_of(self._tool).property_names:
                    raise Malformed(f"the value of {quoted_key(self._key)} does not end")
            elif found is reports.ARGUMENTS_STATED:
                self._states_arguments = True
            elif found not in self.notes:
                self.notes.append(found)
        self._require_call()
        for key, written in self._written.items():
            if key not in self._typed:  # it preceded the tool's name
                self._type(key, written)

    def _set_name(self, written: str) -> None:
        """A model may write the namespace that its prompt shows, as in functions.weather, or misspell Kimi K2's id."""
        name = self._alphabet.spelled(written)
        last_part = name.rpartition(".")[2]
        if self._written_name:
            if last_part != self._written_name.rpartition(".")[2]:
                raise NotACall(f"it names both {quoted_key(self._written_name)} and {quoted_key(name)}")
            return
        self._written_name = written
        self._tool = name
        bare_names = [last_part]
        if self._has_position:
            without_prefix = _PREFIX_OF_ID.sub("", name)
            bare_names = [without_prefix, _POSITION_IN_ID.sub("", without_prefix), last_part]
        for bare_name in bare_names:
            if self._offer.lacks(self._tool) and not self._offer.lacks(bare_name):
                self._tool = bare_name
                self.notes.append(reports.PREFIXED_NAME)
        if self._effect in UNANNOUNCED_CALLS:
            self._require_tool()

    def _see_outer_key(self, key: OuterKey) -> None:
        self._outer_keys.append(key)
        if key.is_usual:
            return
        if self._effect is Effect.UNOPENED_CALL:
            raise NotACall("it has a key that no call has")  # such as a tool's definition, with its "description"
        if self._effect is Effect.BARE_CALL and self._tool is not None and not self._states_arguments:
            self._require_tool()

    def _begin_argument(self, key: Key) -> Iterator[Event]:
        """Arguments that precede their tool's name have no schema yet, so such a call is sent when it ends."""
        parameters = self._offer.parameters_of(self._tool)
        if key.is_guessed and self._offer.tools is not None and key.text not in parameters.property_names:
            raise Malformed(f"the value of {quoted_key(self._key)} does not end")
        is_first = not self._written
        self._key = key.text
        self._written[key.text] = None
        if is_first:
            self._is_streamed = self._streams and self._tool is not None and self.is_surely_meant
        if self._is_streamed:
            self._writer = ValueWriter(parameters.property(key.text))
            yield from self._send(f"{'{' if is_first else ', '}{to_json(key.text)}: ")

    def _end_argument(self, written: Any) -> Iterator[Event]:
        self._written[self._key] = written
        if self._tool is not None:
            self._type(self._key, written)
        if self._writer and (json := self._writer.rest(self._typed[self._key])):
            yield from self._send(json)
        self._writer = None

    def _type(self, key: str, written: Any) -> None:
        try:
            self._typed[key] = typed(written, self._offer.parameters_of(self._tool).property(key))
        except Malformed as error:
            raise Malformed(f"the value of {quoted_key(key)} is no list or object: {error}") from None
        if contradicts_its_writing(self._typed[key], written):
            self.notes.append(reports.RETYPED_VALUE)

    # --- Whether it is a call ---

    @property
    def is_surely_meant(self) -> bool:
        """Whether it is a call, be it a broken one: it was announced, or it names a tool and goes on like a call."""
        if self._effect is Effect.CALL:
            return True
        if self._tool is None or self._offer.lacks(self._tool):
            return False
        return bool(self._written) or (self._effect is Effect.HALF_OPENED_CALL and self._offer.tools is not None)

    def _require_call(self) -> None:
        """Judge the whole call. Llama 3.1's {"name": "Bob"} is an answer, and so is a reply that starts "weather()"."""
        if self._tool is None:
            raise NotACall("the call has no name")
        parameters = self._offer.parameters_of(self._tool).property_names
        for key, is_usual in self._outer_keys:
            if not is_usual or (key in parameters and key not in self._written):
                raise NotACall(f"{quoted_key(key)} stands outside its arguments")
        if self._effect is Effect.UNOPENED_CALL and not (self._written or self._states_arguments):
            raise NotACall("it has no arguments")
        may_name_any_tool = self._effect is Effect.CALL or (self._effect is Effect.BARE_CALL and self._written)
        if not may_name_any_tool:
            self._require_tool()

    def _require_tool(self) -> None:
        if self._offer.lacks(self._tool):
            raise NotACall("it names no tool")

    def require_own_name(self, marker: str, written: str) -> None:
        """Where a marker repeats the name, as an end tag does, it must be this call's."""
        if NAME_SLOT in marker and self._written_name not in written:
            raise Malformed("it ends with another name")

    # --- Its events ---

    def _send(self, marked_json: str) -> Iterator[Event]:
        json = self._alphabet.spelled_in_json(marked_json)
        self._json.append(json)
        if not self._is_open:
            json = "".join(self._json)
            if len(json) < self._history.arguments_needed and not self._own_id:
                return
            yield self._open(json)
        yield Arguments(json, self._cursor.offset)

    def _open(self, arguments_json: str) -> Open:
        self._is_open = True
        name = self._tool or ""
        return Open("call", self._start, name, self._history.next_id(self._own_id, name, arguments_json))

    def accept(self, end: int) -> Iterator[Event | Note]:
        """The call is whole. Its last brace has waited for this, so a call that breaks never joins to valid JSON."""
        name = self._tool or ""
        arguments = self._alphabet.spelled_value({key: self._typed[key] for key in self._written})
        json = to_json(arguments)
        function = {"name": name, "arguments": arguments}
        call = {"id": self._history.next_id(self._own_id, name, json), "type": "function", "function": function}
        if self._is_open:
            json = "}"
        else:
            yield self._open(json)
        yield Arguments(json, end)
        yield Close("call", end, call)

        yield from self.notes
        yield from self._offer.problems_of_call(name, arguments)
        # LFM2 may repeat a call without its opener. That is either a second call or none.
        if self._effect is Effect.UNOPENED_CALL and any(other["function"] == function for other in self._history.calls):
            yield Problem("repeated_call", f"the call of {show(name)} is repeated without its opener")
        self._history.calls.append(call)
        self._history.count(self._own_id)

    def abandon(self) -> Iterator[Event]:
        """The call cannot be read. What was sent of it must not run."""
        if self._is_open:
            yield Arguments(spoiler_for("".join(self._json)), self._cursor.offset)
            yield Close("call", self._cursor.offset, broken=True)
        if self.is_surely_meant:
            self._history.count(self._own_id)
