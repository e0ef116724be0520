"""Read the calls that follow one marker, with what stands between and after them."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hfload.errors import show
from hfload.notes import Note
from hfload.replies import slips
from hfload.replies.argument_types import faults_in, typed
from hfload.replies.calls import Call
from hfload.replies.cursor import Cursor, Malformed, Match, Pattern, Reading, group
from hfload.replies.draft import CallDraft, CallIds, FragmentQueue, StreamedDraft
from hfload.replies.literals import to_json
from hfload.replies.markers import SPACE, WRAPPER, is_punctuation
from hfload.replies.offer import Offer
from hfload.replies.patterns import Effect, ReplyPatterns

# By the group of the marker that opened the wrapper.
_WRAPPER_ENDS = {"fence": Pattern(f"{SPACE}```"), "token": Pattern(WRAPPER)}
_END_OF_LIST = Pattern(rf"{SPACE}\]")


@dataclass
class Findings:
    """What a reply holds besides its text. `fragments` is None unless arguments are streamed."""

    calls: list[dict[str, Any]] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    fragments: FragmentQueue | None = None

    def note(self, note: Note) -> None:
        if note not in self.notes:
            self.notes.append(note)


class Failure(NamedTuple):
    """A call that could not be read."""

    error: Malformed
    is_surely_meant: bool
    start: int  # the cursor's position before the marker that it follows
    after_marker: int


class CallRun:
    """Reads calls into `findings`."""

    def __init__(self, cursor: Cursor, patterns: ReplyPatterns, offer: Offer, ids: CallIds, findings: Findings) -> None:
        assert patterns.calls
        assert patterns.marked.calls
        self._cursor = cursor
        self._patterns = patterns.calls
        self._format = patterns.marked.calls
        self._alphabet = patterns.alphabet
        self._offer = offer
        self._ids = ids
        self._findings = findings

    def read(self, effect: Effect, marker: Match, start: int) -> Reading[Failure | None]:
        """Read on from a marker that began at the position `start`, through the closer or up to a call that fails."""
        cursor = self._cursor
        after_marker = cursor.position
        slip = yield from self._rest_of_opener(effect, marker)
        next_effect = effect
        while True:
            draft = self._new_draft(next_effect)
            try:
                call = yield from self._patterns.reader.read(cursor, draft)
                draft.require_call(call.arguments)
            except Malformed as error:
                return Failure(error, draft.is_surely_meant, start, after_marker)
            if slip:
                self._findings.note(slip)
            self._add(call, draft)
            if next_effect is Effect.UNOPENED_CALL:
                self._report_echo()

            call_end = cursor.position
            yield from cursor.next_visible()
            start = cursor.position
            if (yield from cursor.match(self._patterns.separator)):
                slip = None
            elif (yield from cursor.match(self._patterns.closer)):
                break
            elif (yield from cursor.match(self._patterns.late_opener)):  # <tool_call> in place of </tool_call>
                self._findings.note(slips.MISSING_CLOSER)
                break
            elif (yield from cursor.match(self._patterns.loose_separator)):
                slip = slips.MISSING_SEPARATOR
            else:
                yield from self._close_loosely(effect, call_end)
                break
            after_marker = cursor.position
            next_effect = Effect.BARE_CALL if effect is Effect.BARE_CALL else Effect.CALL
        if effect is Effect.UNOPENED_CALL:  # a template for Llama 4 opens calls with <|python_end|>
            yield from cursor.match(self._patterns.late_opener)
        yield from self._close_wrapper(marker)
        return None

    def _rest_of_opener(self, effect: Effect, marker: Match) -> Reading[Note | None]:
        """Read up to the first call, and give the slip in its opener, if any."""
        if effect in (Effect.HALF_OPENED_CALL, Effect.UNOPENED_CALL):
            return slips.MISSING_OPENER
        if effect is Effect.BARE_CALL or self._is_stated_opener(marker):
            return None
        if (yield from self._cursor.match(self._patterns.rest_of_opener)):
            return None
        yield from self._cursor.match(self._patterns.loose_rest_of_opener)
        return slips.MISSING_OPENER

    def _is_stated_opener(self, marker: Match) -> bool:
        stated = self._format.stated_opener
        return stated is not None and marker[0].startswith(stated.rstrip("["))

    def _close_loosely(self, effect: Effect, call_end: int) -> Reading[None]:
        """Without its closer, a call is a slip if the reply ends there, or if a tag of the closer shows its end."""
        cursor = self._cursor
        closer = yield from cursor.match(self._patterns.loose_closer)
        assert closer
        is_closed = closer["whole"] is not None or not is_punctuation(closer[0]) or effect is Effect.HALF_OPENED_CALL
        resume_at = cursor.position if closer[0] else call_end
        following = yield from cursor.next_visible()
        if following and not is_closed and effect is Effect.UNOPENED_CALL:
            is_closed = yield from cursor.sees("```")  # the end of a code fence closes it too
        if following and not is_closed:
            name = self._findings.calls[-1]["function"]["name"]
            self._findings.problems.append(f"the call of {show(name)} is not closed as the template closes calls")
        elif following or cursor.was_stopped:
            self._findings.note(slips.MISSING_CLOSER)
        cursor.rewind(resume_at)

    def _close_wrapper(self, marker: Match) -> Reading[None]:
        """Read the end of what the model put around its calls, such as Llama 4's <|python_end|>."""
        if self._is_stated_opener(marker) and (self._format.stated_opener or "").endswith("["):
            yield from self._cursor.match(_END_OF_LIST)
        for name, end in _WRAPPER_ENDS.items():
            if group(marker, name):
                yield from self._cursor.match(end)

    def _new_draft(self, effect: Effect) -> CallDraft:
        queue = self._findings.fragments
        if queue is None:
            return CallDraft(self._offer, self._alphabet, effect)
        return StreamedDraft(self._offer, self._alphabet, effect, queue, self._ids, len(self._findings.calls))

    def _add(self, call: Call, draft: CallDraft) -> None:
        findings = self._findings
        name = draft.tool or ""
        if self._offer.lacks(name):
            findings.problems.append(f"the reply calls {show(name)}, which is not one of the tools")
        arguments = self._typed_arguments(name, call.arguments)
        arguments_json = to_json(arguments)
        id = self._ids.make(len(findings.calls), name, arguments_json) if draft.id is None else draft.id
        findings.calls.append({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}})
        draft.accept(id, arguments_json)
        for note in draft.slips:
            findings.note(note)

    def _report_echo(self) -> None:
        """LFM2 may repeat a call without its opener. That is either a second call or none."""
        *earlier, last = (call["function"] for call in self._findings.calls)
        if last in earlier:
            self._findings.problems.append(f"the call of {show(last['name'])} is repeated without its opener")

    def _typed_arguments(self, name: str, written: dict[str, Any]) -> dict[str, Any]:
        parameters = self._offer.parameters_of(name)
        problems = self._findings.problems
        arguments = {}
        for marked_key, marked_value in written.items():
            value, fits = typed(marked_value, parameters.of_property(marked_key))
            key = self._alphabet.spelled(marked_key)
            arguments[key] = self._alphabet.spelled_value(value)
            if not fits:
                problems.append(
                    f"argument {show(key)} of {show(name)} is {show(arguments[key])}, which does not fit its schema"
                )
        for path, complaint in faults_in(arguments, parameters):
            problems.append(f"argument {show(path)} of {show(name)} {complaint}")
        return arguments
