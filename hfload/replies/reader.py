"""Read a reply's marked text, in pieces of any size, into its events.

    in reasoning  <-->  in text  <-->  in calls (calls.py)  -->  in a broken call, which is kept as text

One reading (cursor.py) runs through the whole reply. It passes text on until a marker stands next, and obeys that. The
events that it yields have offsets in the text, of which `Reader._emit` makes positions among the ids.
"""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator

from hfload.chat.profile.alphabet import TAG, TOKEN
from hfload.chat.tracing import without_whitespace
from hfload.errors import show
from hfload.notes import Note
from hfload.replies import reports
from hfload.replies.calls import CallHistory, CallRun, Failure
from hfload.replies.cursor import Cursor, Reading, RegexMatch, any_of, group, held_back
from hfload.replies.events import Arguments, Close, Event, Open, PartKind, Text
from hfload.replies.offer import Offer
from hfload.replies.patterns import CALL_EFFECTS, UNANNOUNCED_CALLS, Effect, Marker, ReplyPatterns
from hfload.replies.problems import BROKEN_CALL_START, BrokenCall, WholeReply
from hfload.replies.reports import Problem
from hfload.replies.start import ReplyStart

# What fails to be a call is read again as text. To keep the time linear, only so many long ones are tried.
_MAX_FAILURES = 32
_SHORT_FAILURE = 200  # characters
_MAX_JOINING_SPACE = 2  # characters kept between two stretches of text that a marker parted: a blank line
_LONGEST_TAG = 40  # characters
_LAST_TAG = re.compile(rf"(?:<[^<>\n]*>|<\S+|\S*\w\|?>|{TOKEN})\Z")


class Positions:
    """Tells how many ids have begun before an offset in a reply's marked text, which starts with the prefill.

    Attributes:
        pieces: What each id decoded to. The parser appends to it.
    """

    def __init__(self, prefill_length: int) -> None:
        self.prefill_length = prefill_length
        self.pieces: list[str] = []
        self._starts = [prefill_length]

    def at(self, offset: int) -> int:
        starts = self._starts
        count = len(self.pieces)
        while len(starts) < count:
            starts.append(starts[-1] + len(self.pieces[len(starts) - 1]))
        return count if offset > starts[-1] else bisect_left(starts, offset)

    def extend_last(self, text: str) -> None:
        """Add to the last piece what was held back of it."""
        if text:
            self.pieces[-1:] = ["".join(self.pieces[-1:]) + text]


class _Prose:
    """A reply's text or its reasoning, marked. Whitespace waits until it is known not to be a marker's padding."""

    def __init__(self, kind: PartKind, *, follows_marker: bool, own_indentation: int = 0) -> None:
        self.kind = kind
        self.is_fresh = True  # nothing visible has been added since the start, or since the last marker
        self.follows_marker = follows_marker
        self.first_character = ""  # that is visible
        self.pieces: list[str] = []
        self._own_indentation = own_indentation  # the template's: Mistral 7B puts a space before a reply
        self._waiting_space: list[str] = []

    def add(self, text: str) -> str:
        """What this makes certain, which is nothing or ends in a visible character."""
        new = text.rstrip()
        trailing_space = text.removeprefix(new)
        if new:
            if self._waiting_space:
                new = "".join(self._waiting_space) + new
                self._waiting_space = []
            if self.is_fresh:
                new = self._without_padding(new)
            self.pieces.append(new)
        if trailing_space:
            self._waiting_space.append(trailing_space)
        return new

    def _without_padding(self, text: str) -> str:
        """The first text after the start or a marker, with as much of its leading whitespace as is the model's own."""
        visible = text.lstrip()
        space = text.removesuffix(visible)
        if self.first_character:
            space = space[:_MAX_JOINING_SPACE] or "\n"
        elif self.follows_marker:
            indentation = space.rpartition("\n")[2]
            own = self._own_indentation
            space = indentation[:own].lstrip(" ") + indentation[own:]
        self.is_fresh = False
        self.first_character = self.first_character or visible[0]
        return space + visible

    def interrupt(self) -> None:
        """Take note that a marker stands here."""
        self.follows_marker = True
        self.is_fresh = True
        if not self.first_character:
            self._waiting_space = []

    def last_tag(self) -> str | None:
        """What ends the text since the last marker, if that looks like a tag or a part of one."""
        tag = _LAST_TAG.search("".join(self.pieces[-_LONGEST_TAG:])[-_LONGEST_TAG:])
        return tag[0] if tag and not self.is_fresh else None

    def take_trailing_space(self) -> str:
        """The whitespace that is waiting, as the model's own, unless it only follows a marker."""
        space = "" if self.is_fresh else "".join(self._waiting_space)
        self.pieces.append(space)
        return space


class _Place:
    """Where the reader may be: the prose that grows there, and the markers that count there."""

    def __init__(self, prose: _Prose, markers: Iterable[Marker]) -> None:
        self.prose = prose
        self.markers = list(markers)
        self.failures = 0
        characters = "".join(marker.first_characters for marker in self.markers)
        self.marker_start = any_of(characters)
        self.begins_no_marker = frozenset(characters).isdisjoint


class Reader:
    """Reads one reply up to its stop: `read` its marked text, then `end` it.

    Attributes:
        problems: Those of the calls so far, and after `end` those of the whole reply.
        notes: The slips so far.
        position: That of the last event.
    """

    def __init__(
        self, patterns: ReplyPatterns, offer: Offer, history: CallHistory, start: ReplyStart, *, streams_arguments: bool
    ) -> None:
        self.problems: list[Problem] = []
        self.notes: list[Note] = []
        self.positions = Positions(len(start.prefill))
        self.position = 0
        self.has_read_end_tag = False
        self._patterns = patterns
        self._offer = offer
        self._history = history
        self._streams_arguments = streams_arguments
        self._cursor = Cursor()

        opening = patterns.format.opening
        indentation = len(opening) - len(opening.rstrip(" "))
        self._content = _Prose("text", follows_marker=opening != "", own_indentation=indentation)
        self._reasoning = _Prose("reasoning", follows_marker=True)
        text_markers = list(filter(self._counts, patterns.text_markers))
        announcing = [marker for marker in text_markers if marker.effect is Effect.CALL]
        self._in_text = _Place(self._content, text_markers)
        self._in_broken_call = _Place(self._content, announcing)
        self._in_reasoning = _Place(self._reasoning, filter(self._counts, patterns.reasoning_markers))
        self._place = self._in_reasoning if start.prompt_opens_reasoning else self._in_text

        self._open: PartKind | None = None
        self._part_start = 0  # the offset at which the next text or reasoning opens
        self._has_closed_reasoning = False
        self._is_in_announced_calls = False
        self._broken_calls: list[BrokenCall] = []
        self._is_idle = False  # all text so far is read, and is inside no marker or call
        self._is_mid_prose = False  # and the model is in the middle of its own prose
        self._reading = self._read()

    def _counts(self, marker: Marker) -> bool:
        """Whether to look for a marker. A model that was asked for an answer in JSON is not calling a tool by it."""
        if marker.effect not in CALL_EFFECTS:
            return True
        if self._offer.forbids_calls:
            return False
        if marker.effect is Effect.UNOPENED_CALL:
            return bool(self._offer.tools) and self._offer.settings.json_schema is None
        return True

    # --- What goes in and comes out ---

    def read(self, text: str) -> list[Event]:
        """Read on, as far as the text so far allows."""
        self._cursor.append(text)
        events: list[Event] = []
        for found in self._reading:
            if found is None:
                break
            if type(found) is Arguments:
                found.position = self._position_at(found.position)
                events.append(found)
            elif not isinstance(found, Note):
                self._emit(found, events)
            elif isinstance(found, Problem):
                self.problems.append(found)
            elif found not in self.notes:
                self.notes.append(found)
        prose = self._place.prose
        self._is_mid_prose = self._is_idle and not prose.is_fresh and self._open == prose.kind and self.position > 0
        return events

    def read_last_piece(self, text: str) -> list[Event]:
        """`read`, for all of the last id's text. Most is prose in which no marker begins, and needs no cursor."""
        place = self._place
        if not (self._is_mid_prose and place.begins_no_marker(text)):
            return self.read(text)
        self._cursor.text_offset += len(text)
        if new := place.prose.add(text):
            self.position = len(self.positions.pieces)
            return [Text(place.prose.kind, new, self.position)]
        return []

    def end(self, *, was_stopped: bool) -> list[Event]:
        """Read what was held back, and find the problems that only the whole reply shows."""
        cursor = self._cursor
        cursor.is_final = True
        cursor.was_stopped = was_stopped
        events = self.read("")
        is_complete = was_stopped or self.has_read_end_tag
        template_pads_end = self._patterns.format.closing[:1].isspace()  # Laguna puts a line break after the text
        if not (is_complete and template_pads_end) and (space := self._content.take_trailing_space()):
            self._emit(Text("text", space, cursor.offset), events)
        if self._open:
            self._emit(Close(self._open, cursor.offset), events)
        self._position_at(cursor.offset)
        reply = WholeReply(
            self._patterns,
            self._offer,
            content="".join(self._content.pieces),
            reasoning="".join(self._reasoning.pieces),
            called=[call["function"]["name"] for call in self._history.calls],
            broken_calls=self._broken_calls,
            is_complete=is_complete,
            ends_in_reasoning=self.is_in_reasoning,
        )
        self.problems = reply.problems(self.problems)
        return events

    @property
    def is_in_reasoning(self) -> bool:
        return self._place is self._in_reasoning

    @property
    def unread(self) -> str:
        """What may yet become a marker, or what follows the end tag."""
        return self._cursor.unread

    @property
    def length(self) -> int:
        """Of all the text that it was given."""
        return self._cursor.offset + len(self.unread)

    def passes_over(self, stop: str) -> bool:
        r"""Whether a stop string that stands next does not count, being a part of a marker or mere whitespace.

        GLM starts a reply with "\n<think></think>\n", and gpt-oss with "<|channel|>final". A whole tag does stop it.
        Whitespace counts only inside the answer's text, since a format has its own in reasoning and calls. So "\n-"
        does not stop an answer before its first "-", either.
        """
        if TAG.search(stop):
            return False
        begun = without_whitespace(self.unread)
        content = self._content
        is_at_padding = self._is_idle and content.is_fresh and content.follows_marker
        if stop.isspace():
            if is_at_padding or self.is_in_reasoning or self._is_in_announced_calls:
                return True
            if not TAG.search(begun):
                return False
        elif stop[0].isspace() and is_at_padding:
            return not (self.is_in_reasoning or content.first_character or self._history.calls)
        with_stop = begun + without_whitespace(stop)
        return bool(begun) and any(frame.startswith(with_stop) for frame in self._patterns.frames)

    def _emit(self, event: Event, events: list[Event]) -> None:
        """Give an event its position and its tokens' spelling. Prose is opened and closed here as need be."""
        offset = event.position
        if type(event) is Text:
            if self._open != event.kind:
                self._emit(Open(event.kind, self._part_start), events)
            models_own = offset - self.positions.prefill_length
            if 0 < models_own < len(event.text):
                self._emit(Text(event.kind, event.text[:-models_own], 0), events)
                event.text = event.text[-models_own:]
            event.text = self._patterns.alphabet.spelled(event.text)
        elif type(event) is Open:
            if self._open:
                self._emit(Close(self._open, offset), events)
            self._open = event.kind
        elif type(event) is Close:
            self._open = None
            self._part_start = offset
        event.position = self._position_at(offset)
        events.append(event)

    def _position_at(self, offset: int) -> int:
        """Move `position` on. It never goes back, though a broken call is read again as text."""
        position = self.positions.at(offset)
        if position > self.position:
            self.position = position
        return self.position

    # --- The reading ---

    def _read(self) -> Reading[None]:
        cursor = self._cursor
        while not self.has_read_end_tag:
            place = self._place
            if cursor.at == len(cursor.text):
                if cursor.is_final:
                    return
                self._is_idle = True
                yield None
                self._is_idle = False
            elif place.prose.is_fresh and cursor.text[cursor.at].isspace():
                place.prose.add(cursor.take_space())
            elif not (yield from self._read_marker(place)):
                yield from self._say(place.prose, cursor.take_before(place.marker_start, least=1))

    def _say(self, prose: _Prose, text: str) -> Iterator[Text]:
        """Add the text that has just been read."""
        if new := prose.add(text):
            trailing_space = len(text) - len(text.rstrip())
            yield Text(prose.kind, new, self._cursor.offset - trailing_space)

    def _read_marker(self, place: _Place) -> Reading[bool]:
        """Read and obey the marker that stands here, if one does."""
        cursor = self._cursor
        start = cursor.offset
        character = cursor.text[cursor.at]
        for marker in place.markers:
            if not (place.prose.is_fresh or character in marker.first_characters):
                continue
            if marker.effect in CALL_EFFECTS and not (yield from self._may_call(marker)):
                continue
            match = yield from cursor.match(marker.pattern)
            if match is None:
                continue
            if marker.effect not in CALL_EFFECTS:
                yield from self._obey(marker.effect, match, start)
                return True
            # A call that lacks its format's first token may be a quotation, which only its end shows.
            is_in_doubt = self._lacks_opening_token(marker.effect, match)
            if is_in_doubt and (yield from self._read_quoted_calls(marker.effect, match, start)):
                return True
            if place is self._in_reasoning:
                return (yield from self._read_calls_in_reasoning(marker.effect, match, start))
            streams = self._streams_arguments and not is_in_doubt
            return (yield from self._read_calls(marker.effect, match, start, streams=streams))
        return False

    def _obey(self, effect: Effect, match: RegexMatch, start: int) -> Iterator[Event | Note]:
        self._content.interrupt()
        if group(match, "varied"):
            yield reports.VARIED_HEADER
        if effect is Effect.REASON:
            if self.is_in_reasoning:
                yield reports.REPEATED_MARKER
            else:
                self._part_start = start
            self._place = self._in_reasoning
            self._reasoning.interrupt()
        elif effect is Effect.END_REASONING:
            if self._has_closed_reasoning and not self.is_in_reasoning:
                yield reports.REPEATED_MARKER
            if self._open == "reasoning":
                yield Close("reasoning", self._cursor.offset)
            self._part_start = self._cursor.offset
            self._place = self._in_text
            self._has_closed_reasoning = True
        elif effect is Effect.STOP:
            self.has_read_end_tag = True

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

    def _lacks_opening_token(self, effect: Effect, marker: RegexMatch) -> bool:
        has_such_a_token = self._patterns.spelled_opener is not None
        return effect in UNANNOUNCED_CALLS and has_such_a_token and not re.search(TOKEN, marker[0])

    def _read_quoted_calls(self, effect: Effect, marker: RegexMatch, start: int) -> Reading[bool]:
        """Read calls as prose if they have none of their format's tokens, and stand beside words of the model's own.

        A web page can spell Qwen3-Coder's <function=erase>, and a model that quotes it is not calling. False, with the
        cursor where it was, if they are no quotation.
        """
        cursor = self._cursor
        prose = self._place.prose
        after_marker = cursor.offset
        trial = CallRun(cursor, self._patterns, self._offer, self._history.copy(), streams=False)
        failure, _ = yield from held_back(trial.read(effect, marker, start))
        has_calls = len(trial.history.calls) > len(self._history.calls)
        if re.search(TOKEN, cursor.since(start)):
            is_quoted = prose.last_tag() == self._patterns.spelled_opener
        else:
            is_quoted = bool(prose.first_character or (has_calls and (failure or (yield from cursor.next_visible()))))
        if not is_quoted:
            cursor.rewind(after_marker)
            return False
        if failure:
            self._go_back(max(failure.after_marker, start + 1))
        yield from self._say(prose, cursor.since(start))
        return True

    def _read_calls(self, effect: Effect, marker: RegexMatch, start: int, *, streams: bool) -> Reading[bool]:
        """False if there is only text here, which is then left unread."""
        calls_before = len(self._history.calls)
        run = CallRun(self._cursor, self._patterns, self._offer, self._history, streams=streams)
        self._is_in_announced_calls = effect is Effect.CALL
        failure = yield from run.read(effect, marker, start)
        self._is_in_announced_calls = False
        if len(self._history.calls) > calls_before:
            if effect is Effect.HALF_OPENED_CALL and (tag := self._content.last_tag()):
                text = f"{show(self._patterns.alphabet.spelled(tag))} stands in place of a call's opener"
                yield Problem("stray_marker", text)
            self._go_on_after_calls()
        if failure is None:
            return True
        self._go_back(failure.start)
        if failure.is_surely_meant or effect is Effect.BARE_CALL:
            yield from self._keep_as_text(failure)
            return True
        return False

    def _read_calls_in_reasoning(self, effect: Effect, marker: RegexMatch, start: int) -> Reading[bool]:
        """A model may draft a call while it reasons. So calls count here only if the reply stops after them."""
        cursor = self._cursor
        run = CallRun(cursor, self._patterns, self._offer, self._history.copy(), streams=False)
        failure, found = yield from held_back(run.read(effect, marker, start))
        if failure:
            self._go_back(start)
            return False
        if (yield from cursor.next_visible()) or not cursor.was_stopped:
            yield from self._say(self._reasoning, cursor.since(start))
            return True
        yield reports.CALL_IN_REASONING
        yield from found
        self._history = run.history
        self._go_on_after_calls()
        return True

    def _go_on_after_calls(self) -> None:
        self._content.interrupt()
        self._place = self._in_text

    def _go_back(self, offset: int) -> None:
        if self._cursor.offset - offset > _SHORT_FAILURE:
            self._place.failures += 1
        self._cursor.rewind(offset)

    def _keep_as_text(self, failure: Failure) -> Reading[None]:
        """Put a call that cannot be read into the content, up to the next call, which may be sound."""
        cursor = self._cursor
        is_certain = failure.is_surely_meant or bool(self._history.calls)
        beginning = "" if is_certain else (yield from cursor.look(BROKEN_CALL_START))
        if len(self._broken_calls) < _MAX_FAILURES:
            self._broken_calls.append(BrokenCall(failure.error, is_certain, beginning))
        if is_certain:
            self._place = self._in_broken_call
        if written := (yield from cursor.look(max(failure.after_marker - failure.start, 1))):
            yield from self._say(self._content, cursor.take(len(written)))
