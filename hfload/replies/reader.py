"""Read a reply's marked text, in pieces of any size, to the same result.

    in reasoning  <-->  in text  <-->  in calls (call_run.py)  -->  in a broken call, which is kept as text

One reading (cursor.py) runs through the whole reply. It passes text on until a marker stands next, and obeys that.
"""

import re
from collections.abc import Iterable
from typing import Any

from hfload.chat.profile.alphabet import TOKEN
from hfload.chat.tracing import without_whitespace
from hfload.errors import show
from hfload.replies import slips
from hfload.replies.call_run import CallRun, Failure, Findings
from hfload.replies.cursor import Cursor, Match, Reading, any_of, group
from hfload.replies.draft import CallIds, FragmentQueue
from hfload.replies.ending import Ending
from hfload.replies.offer import Offer
from hfload.replies.patterns import CALL_EFFECTS, Effect, Marker, ReplyPatterns
from hfload.replies.response import Delta
from hfload.replies.text import Text
from hfload.replies.verdict import BROKEN_CALL_START, BrokenCall, Verdict

# What fails to be a call is read again as text. To keep the time linear, only so many long ones are tried.
_MAX_FAILURES = 32
_SHORT_FAILURE = 200  # characters


class _Place:
    """Where the reader may be: the text that grows there, and the markers that count there."""

    def __init__(self, text: Text, markers: Iterable[Marker], ending: Ending) -> None:
        self.text = text
        self.markers = list(markers)
        self.failures = 0
        characters = "".join(marker.first_characters for marker in self.markers)
        self.marker_start = any_of(characters)
        self.is_plain = frozenset(characters + ending.first_characters).isdisjoint


class Reader:
    """Reads one reply: `feed` it marked text, then `finish`."""

    def __init__(
        self,
        patterns: ReplyPatterns,
        offer: Offer,
        ids: CallIds,
        *,
        starts_in_reasoning: bool,
        stop_strings: Iterable[str] = (),
        stream_arguments: bool = False,
    ) -> None:
        self.alphabet = patterns.alphabet
        self.findings = Findings(fragments=FragmentQueue() if stream_arguments else None)
        self.complete = False  # a stop or the end tag was read
        self._patterns = patterns
        self._offer = offer
        self._ids = ids
        self._cursor = Cursor()
        self._ending = Ending(patterns.stops, stop_strings)

        opening = patterns.format.opening
        self._content = Text(follows_marker=opening != "", drops_one_space=opening.endswith(" "))
        self._reasoning = Text(follows_marker=True)
        text_markers = list(filter(self._counts, patterns.text_markers))
        announcing = [marker for marker in text_markers if marker.effect is Effect.CALL]
        self._in_text = _Place(self._content, text_markers, self._ending)
        self._in_broken_call = _Place(self._content, announcing, self._ending)
        self._in_reasoning = _Place(self._reasoning, filter(self._counts, patterns.reasoning_markers), self._ending)
        self._place = self._in_reasoning if starts_in_reasoning else self._in_text

        self._has_closed_reasoning = False
        self._broken_calls: list[BrokenCall] = []
        self._calls_taken = 0
        self._is_idle = False  # all text so far is read, and is inside no marker or call
        self._is_flowing = False  # and the deltas have taken all of it that they can
        self._closed = False  # whatever comes now is no part of the message
        self._read_end_tag = False
        self._after_stop: list[str] = []
        self._reading = self._read()

    def _counts(self, marker: Marker) -> bool:
        """Whether to look for a marker. A model that was offered no tools and answers in JSON is not calling one."""
        offer = self._offer
        if marker.effect not in CALL_EFFECTS:
            return True
        if offer.forbids_calls:
            return False
        if marker.effect is Effect.UNOPENED_CALL:
            return bool(offer.tools) and offer.settings.json_schema is None
        return marker.effect is Effect.CALL or offer.tools != {}

    # --- What goes in and comes out ---

    def prefill(self, text: str) -> None:
        """Read the start of the reply that the prompt holds. No stop string is looked for in it."""
        self._cursor.append(text)
        self._resume()

    def leave_out(self, prefilled: "Reader") -> None:
        """Keep out of the deltas what another reader, which has read only the prefill, finds."""
        prefilled.finish()
        prefilled._reasoning.keep_trailing_space()
        self._content.already_shown = prefilled._content.whole()
        self._reasoning.already_shown = prefilled._reasoning.whole()

    def feed(self, text: str) -> None:
        """Read on, as far as the text so far allows."""
        if self._closed:
            self._after_stop.append(text)
            return
        self._cursor.append(self._ending.cut(text))
        if self._ending.is_found:
            self._close(was_stopped=True)
        else:
            self._resume()

    def feed_plain(self, text: str) -> Delta | None:
        """`feed` and `delta` in one step, for text in which nothing can start. None, with nothing fed, for other text.

        Most of a reply is such text, and this way an id of it takes under half of the time.
        """
        place = self._place
        if not (self._is_flowing and place.is_plain(text)):
            return None
        if place is self._in_reasoning:
            return Delta("", place.text.pass_on(text), (), self._calls_taken)
        return Delta(place.text.pass_on(text), "", (), self._calls_taken)

    def stop(self) -> None:
        """End the reply at one of the caller's stop ids."""
        if not self._closed:
            self._ending.is_callers = True
            self._cursor.append(self._ending.release())
            self._close(was_stopped=True)

    def finish(self) -> None:
        """Read what was held back, and report any text after the stop. Call it once."""
        if not self._closed:
            self._cursor.append(self._ending.release())
            self._close(was_stopped=False)
        if self.overran:
            left_out = self.alphabet.spelled("".join(self._after_stop))
            self.findings.problems.append(f"text follows the stop token, and was left out: {show(left_out)}")

    @property
    def overran(self) -> bool:
        """Whether more follows the model's own stop than padding, or what the template itself prints there."""
        if self._ending.is_callers and not self._read_end_tag:
            return False
        expected = without_whitespace(self._patterns.format.after_stop)
        texts = re.split(TOKEN, "".join(self._after_stop))
        return any(without_whitespace(text) not in expected for text in texts)

    def message(self) -> dict[str, Any]:
        """The assistant's message so far."""
        message: dict[str, Any] = {"role": "assistant", "content": self.alphabet.spelled(self._content.whole())}
        if reasoning := self._reasoning.whole():
            message["reasoning_content"] = self.alphabet.spelled(reasoning)
        if self.findings.calls:
            message["tool_calls"] = list(self.findings.calls)
        return message

    def delta(self) -> Delta:
        """What was read since the last delta."""
        findings = self.findings
        call_index = self._calls_taken
        self._calls_taken = len(findings.calls)
        content = self.alphabet.spelled(self._content.take_new())
        reasoning = self.alphabet.spelled(self._reasoning.take_new())
        fragments = findings.fragments.take() if findings.fragments else ()
        text = self._place.text
        self._is_flowing = self._is_idle and not (text.is_fresh or text.already_shown or self._ending.rest)
        return Delta(content, reasoning, tuple(findings.calls[call_index:]), call_index, fragments)

    def _resume(self) -> None:
        self._is_flowing = False
        next(self._reading, None)
        if self._read_end_tag and not self._closed:
            self._close(was_stopped=True)

    def _close(self, *, was_stopped: bool) -> None:
        """Read to the end, and report what only the whole reply shows."""
        cursor = self._cursor
        cursor.is_final = True
        cursor.was_stopped = was_stopped
        self._closed = True
        self._resume()
        self._after_stop += [cursor.text[cursor.at :], self._ending.release()]
        self.complete = was_stopped or self._read_end_tag
        template_pads_end = self._patterns.format.closing[:1].isspace()  # Laguna puts a line break after the text
        if not (self.complete and template_pads_end):
            self._content.keep_trailing_space()
        verdict = Verdict(self._patterns, self._offer, self.findings, self.complete)
        verdict.judge_broken_calls(self._broken_calls)
        verdict.judge_texts(self._content.whole(), self._reasoning.whole(), self._place is self._in_reasoning)
        verdict.judge_choice()

    # --- The reading ---

    def _read(self) -> Reading[None]:
        cursor = self._cursor
        while not self._read_end_tag:
            place = self._place
            if cursor.at == len(cursor.text):
                if cursor.is_final:
                    return
                self._is_idle = True
                yield
                self._is_idle = False
            elif place.text.is_fresh and cursor.text[cursor.at].isspace():
                place.text.add(cursor.take_space())
            elif not (yield from self._read_marker(place)):
                place.text.add(cursor.take_before(place.marker_start, least=1))

    def _read_marker(self, place: _Place) -> Reading[bool]:
        """Read and obey the marker that stands here, if one does."""
        cursor = self._cursor
        start = cursor.position
        character = cursor.text[cursor.at]
        for marker in place.markers:
            if not (place.text.is_fresh or character in marker.first_characters):
                continue
            if marker.effect in CALL_EFFECTS and not (yield from self._may_call(marker)):
                continue
            match = yield from cursor.match(marker.pattern)
            if match is None:
                continue
            if marker.effect not in CALL_EFFECTS:
                self._obey(marker.effect, match)
                return True
            if place is self._in_reasoning:
                return (yield from self._read_calls_in_reasoning(marker.effect, match, start))
            return (yield from self._read_calls(marker.effect, match, start))
        return False

    def _obey(self, effect: Effect, match: Match) -> None:
        is_in_reasoning = self._place is self._in_reasoning
        self._content.interrupt()
        if group(match, "varied"):
            self.findings.note(slips.VARIED_HEADER)
        if effect is Effect.REASON:
            if is_in_reasoning:
                self.findings.note(slips.REPEATED_MARKER)
            self._place = self._in_reasoning
            self._reasoning.interrupt()
        elif effect is Effect.END_REASONING:
            if self._has_closed_reasoning and not is_in_reasoning:
                self.findings.note(slips.REPEATED_MARKER)
            self._place = self._in_text
            self._has_closed_reasoning = True
        elif effect is Effect.STOP:
            self._read_end_tag = True

    def _may_call(self, marker: Marker) -> Reading[bool]:
        if self._place.failures >= _MAX_FAILURES:
            return False
        if marker.effect is Effect.UNOPENED_CALL and self._content.first_character in ("{", "["):
            return False  # it is a part of an answer in JSON
        if marker.after_name is None:
            return True
        for name in self._offer.tools or ():
            if (yield from self._cursor.sees(name + marker.after_name)):
                return True
        return False

    def _read_calls(self, effect: Effect, marker: Match, start: int) -> Reading[bool]:
        """False if there is only text here, which is then left unread."""
        findings = self.findings
        calls_before = len(findings.calls)
        failure = yield from self._call_run(findings).read(effect, marker, start)
        has_called = len(findings.calls) > calls_before
        if has_called:
            self._content.interrupt()
            self._place = self._in_text
        if failure is None:
            return True
        self._go_back(failure.start)
        if failure.is_surely_meant or effect is Effect.BARE_CALL:
            yield from self._keep_as_text(failure)
            return True
        return False

    def _read_calls_in_reasoning(self, effect: Effect, marker: Match, start: int) -> Reading[bool]:
        """A model may draft a call while it reasons. So calls count here only if the reply stops after them."""
        cursor = self._cursor
        after_marker = cursor.position
        failure = yield from self._call_run(Findings()).read(effect, marker, start)
        if failure:
            self._go_back(start)
            return False
        if (yield from cursor.next_visible()) or not cursor.was_stopped:
            length = cursor.position - start
            cursor.rewind(start)
            self._reasoning.add(cursor.take(length))
            return True
        cursor.rewind(after_marker)
        self.findings.note(slips.CALL_IN_REASONING)
        return (yield from self._read_calls(effect, marker, start))

    def _call_run(self, findings: Findings) -> CallRun:
        return CallRun(self._cursor, self._patterns, self._offer, self._ids, findings)

    def _go_back(self, position: int) -> None:
        if self._cursor.position - position > _SHORT_FAILURE:
            self._place.failures += 1
        self._cursor.rewind(position)

    def _keep_as_text(self, failure: Failure) -> Reading[None]:
        """Put a call that cannot be read into the content, up to the next call, which may be sound."""
        cursor = self._cursor
        is_certain = failure.is_surely_meant or bool(self.findings.calls)
        beginning = "" if is_certain else (yield from cursor.look(BROKEN_CALL_START))
        if len(self._broken_calls) < _MAX_FAILURES:
            self._broken_calls.append(BrokenCall(failure.error, is_certain, beginning))
        if is_certain:
            self._place = self._in_broken_call
        if written := (yield from cursor.look(max(failure.after_marker - failure.start, 1))):
            self._content.add(cursor.take(len(written)))
