"""Turn a chat's regions, which count characters, into ranges of tokens.

Where a reply starts and ends has been decided by then, in `chat/turns.py`.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple, Protocol

from hfload.base.engine import Engine
from hfload.base.offsets import Boundary, positions_near, token_positions
from hfload.chat.encoding.options import TrainOn
from hfload.chat.rendering import Rendering
from hfload.chat.request import Passage
from hfload.chat.served import reasoning_left_out
from hfload.chat.tracing import NOBODY, plain, spans_of
from hfload.chat.turns import Regions, Reply, Stretch, find_regions
from hfload.errors import MaskError, first_few
from hfload.lazy import lazy
from hfload.notes import Note

NOTHING_TO_TRAIN = Note("nothing_to_train", "nothing is left to train on")
_NO_STOP = Note(
    "no_stop_token", "no stop token ends the last reply, so the model will not learn to stop; pass add_eos=True"
)

TokenRange = tuple[int, int]  # start and stop


class MaskSource(Protocol):
    """What is known of a chat's tokens. It may be found out only when asked for, and so may raise `MaskError`."""

    def trained(self) -> list[TokenRange]:
        """The trained tokens, in order."""

    def stretches(self) -> list[Stretch]:
        """All the tokens, as consecutive stretches that each belong to one message."""

    def notes(self) -> list[Note]:
        """What would spoil training."""

    def replies_without_reasoning(self) -> list[int]:
        """The trained replies whose reasoning the template left out."""


class LazyRegions:
    """A rendering's regions, found when first needed. A prompt that is only sampled from never needs them."""

    def __init__(self, rendering: Rendering) -> None:
        self.rendering = rendering

    @lazy
    def found(self) -> Regions:
        rendering = self.rendering
        return find_regions(rendering.request, rendering.profile, rendering.traced, rendering.retrace)

    def open_reply(self) -> Reply | None:
        """The last message, if it is a reply that no stop token ends."""
        request = self.rendering.request
        if request.is_prompt or request.messages[-1]["role"] != "assistant" or not self.found.replies:
            return None
        reply = self.found.replies[-1]
        if self.found.profile.turns.stops_sampling(reply.stop):
            return None
        return reply


class Spelled(NamedTuple):
    """The ids of a rendering's text, or of only these of its characters, if it is far too long."""

    ids: list[int]
    characters: range
    media_spans: tuple[TokenRange, ...] = ()


def first_trained(roles: list[str], train_on: TrainOn) -> int:
    """The index of the first message that is trained if it is a reply."""
    if train_on == "last":
        return max((index for index, role in enumerate(roles) if role == "assistant"), default=0)
    if train_on == "last_turn":
        return max((index for index, role in enumerate(roles) if role == "user"), default=0)
    return 0


class ChatMask:
    """The mask of a rendered chat. `closed`: a stop token that the text does not have follows the `spelled` ids."""

    def __init__(self, engine: Engine, regions: LazyRegions, spelled: Spelled, train_on: TrainOn, closed: bool) -> None:
        self._engine = engine
        self._regions = regions
        self._rendering = regions.rendering
        self._spelled = spelled
        self._train_on = train_on
        self._closed = closed
        self._spelled_length = len(spelled.ids)  # the caller may append to that list
        self._length = len(spelled.ids) + 1 if closed else len(spelled.ids)

    def _boundaries(self, offsets: list[int]) -> list[Boundary]:
        text = self._rendering.text
        encoded = self._spelled.characters
        if len(encoded) < len(text):
            text = text[encoded.start : encoded.stop]
            offsets = [min(max(offset - encoded.start, 0), len(text)) for offset in offsets]
        ids = self._spelled.ids
        if len(ids) > self._spelled_length:
            ids = ids[: self._spelled_length]
        stop = self._regions.found.profile.turns.text_ending.token
        near_stops = positions_near(self._engine, text, ids, offsets, stop) if stop else None
        return near_stops or token_positions(self._engine, text, ids, offsets)

    def trained(self) -> list[TokenRange]:
        return self._trained

    @lazy
    def _trained(self) -> list[TokenRange]:
        ranges = self._all_but_masked() if self._train_on == "all" else self._of_replies()
        return without(ranges, [*self._untrained_passages(), *self._spelled.media_spans])

    def _untrained_passages(self) -> list[TokenRange]:
        """A token that is only partly in such a passage is trained."""
        untrained = self._rendering.request.conversation.untrained
        if not untrained:
            return []
        places = printed_places(self._regions.found.traced, untrained)
        boundaries = self._boundaries([offset for place in places for offset in place])
        starts = [boundary.tokens_begun for boundary in boundaries[0::2]]
        stops = [boundary.tokens_ended for boundary in boundaries[1::2]]
        return [(start, stop) for start, stop in zip(starts, stops, strict=True) if start < stop]

    def _all_but_masked(self) -> list[TokenRange]:
        masked = self._rendering.request.conversation.masked
        if not masked:
            return [(0, self._length)]
        ranges = []
        start = 0
        for stretch in self.stretches():
            if stretch.message not in masked:
                ranges.append((start, stretch.end))
            start = stretch.end
        return ranges

    def _of_replies(self) -> list[TokenRange]:
        """A token that straddles either end of a reply is trained: the model has to write it."""
        chosen = self._chosen_replies()
        if not chosen:
            return []
        boundaries = self._boundaries([offset for reply in chosen for offset in (reply.start, reply.end)])
        starts = [boundary.tokens_ended for boundary in boundaries[0::2]]
        stops = [boundary.tokens_begun for boundary in boundaries[1::2]]
        if self._closed and chosen[-1] is self._regions.found.replies[-1]:
            stops[-1] = self._length
        return list(zip(starts, stops, strict=True))

    def _chosen_replies(self) -> list[Reply]:
        replies = self._regions.found.replies
        masked = self._rendering.request.conversation.masked
        first = first_trained(self._regions.found.roles, self._train_on)
        return [reply for reply in replies if reply.run.message >= first and reply.run.message not in masked]

    def stretches(self) -> list[Stretch]:
        regions = self._regions.found
        *of_messages, _ = regions.stretches()
        boundaries = self._boundaries([stretch.end for stretch in of_messages])
        stretches = []
        for boundary, (_, message) in zip(boundaries, of_messages, strict=True):
            is_reply = message != NOBODY and regions.roles[message] == "assistant"
            # A token that straddles the end of a reply is the reply's: the model has to write it.
            stretches.append(Stretch(boundary.tokens_begun if is_reply else boundary.tokens_ended, message))
        if self._closed:
            return [*stretches[:-1], Stretch(self._length, stretches[-1].message)]
        return [*stretches, Stretch(self._length, NOBODY)]

    def notes(self) -> list[Note]:
        if self._rendering.request.is_prompt:
            return []
        if not self.trained():
            return [NOTHING_TO_TRAIN]
        notes = []
        if lost := self.replies_without_reasoning():
            listed = first_few([str(index) for index in lost])
            text = f"message {listed} is trained without its reasoning, which is not printed there; see tokenize_turns"
            notes.append(Note("trained_without_reasoning", text))
        if not self._closed and self._regions.open_reply():
            notes.append(_NO_STOP)
        return notes

    def replies_without_reasoning(self) -> list[int]:
        return self._replies_without_reasoning

    @lazy
    def _replies_without_reasoning(self) -> list[int]:
        lost = reasoning_left_out(self._rendering)
        trained = {reply.run.message for reply in self._chosen_replies()} if lost else set()
        return [index for index in lost if index in trained]


# Passages that the caller flagged as not trained


Range = tuple[int, int]  # of characters or of tokens


def printed_places(traced: str, untrained: Mapping[int, list[Passage]]) -> list[Range]:
    """Where in the prompt these passages of messages' texts are. The template may have trimmed a text or cut it up."""
    text = plain(traced)
    places = []
    unplaced: dict[int, str] = {}  # for each message, the start of its text, before the pieces that have been placed
    for start, end, origin in sorted(spans_of(traced), key=itemgetter(0), reverse=True):
        if origin.kind != "content" or origin.message not in untrained or start == end:
            continue
        rest = unplaced.get(origin.message, origin.text)
        offset = _offset_of(text[start:end], rest, origin.message)
        unplaced[origin.message] = rest[:offset]
        shift = start - offset
        places += [(max(left + shift, start), min(right + shift, end)) for left, right in untrained[origin.message]]
    return sorted((start, end) for start, end in places if start < end)


def _offset_of(piece: str, text: str, message: int) -> int:
    """Where a printed piece stands in its message's text.

    A template that cuts reasoning off keeps the end, so in "<think>Paris?</think>Paris" it is the second "Paris".
    """
    offset = text.rfind(piece)
    is_at_the_end = not text[offset + len(piece) :].strip()
    if offset < 0 or (not is_at_the_end and text.find(piece) != offset):
        raise MaskError(
            f"no mask can be established: the template rewrites the text of message {message}, so its parts cannot be "
            "trained apart; give the whole message one flag"
        )
    return offset


def without(ranges: list[Range], holes: list[Range]) -> list[Range]:
    """The ranges, less the holes.

    >>> without([(0, 10)], [(2, 4), (9, 12)])
    [(0, 2), (4, 9)]
    """
    kept = []
    holes = sorted(holes)
    for start, stop in ranges:
        for hole_start, hole_stop in holes:
            if hole_start < stop and hole_stop > start:
                kept.append((start, hole_start))
                start = hole_stop
        kept.append((start, stop))
    return [(start, stop) for start, stop in kept if start < stop]


# Masks that are made from another: by a cut, by dropping turns, or by working it out for good


_NOTHING_AFTER_THE_CUT = Note("nothing_to_train", "nothing is left to train on after the cut")


def cut_ranges(ranges: Iterable[TokenRange], kept: range) -> list[TokenRange]:
    """What is left of the ranges among the tokens that a cut has kept, counted from the first of those.

    >>> cut_ranges([(0, 2), (3, 6), (8, 12)], range(4, 10))
    [(0, 2), (4, 6)]
    """
    inside = [(max(start, kept.start), min(stop, kept.stop)) for start, stop in ranges]
    return [(start - kept.start, stop - kept.start) for start, stop in inside if start < stop]


@dataclass(frozen=True)
class SlicedMask:
    """The mask of the tokens from `start` to `stop`."""

    whole: MaskSource
    start: int
    stop: int

    def trained(self) -> list[TokenRange]:
        return cut_ranges(self.whole.trained(), range(self.start, self.stop))

    def stretches(self) -> list[Stretch]:
        stretches = self.whole.stretches()
        return [Stretch(min(max(end, self.start), self.stop) - self.start, message) for end, message in stretches]

    def notes(self) -> list[Note]:
        if self.whole.trained() and not self.trained():
            return [_NOTHING_AFTER_THE_CUT]
        return self.whole.notes()

    def replies_without_reasoning(self) -> list[int]:
        return self.whole.replies_without_reasoning()


@dataclass(frozen=True)
class RenumberedMask:
    """The mask of a chat from which messages were dropped. `kept` has the indices that the others had before."""

    shortened: MaskSource
    kept: list[int]
    had_replies: bool

    def trained(self) -> list[TokenRange]:
        return self.shortened.trained()

    def stretches(self) -> list[Stretch]:
        return [
            Stretch(end, NOBODY if message == NOBODY else self.kept[message])
            for end, message in self.shortened.stretches()
        ]

    def notes(self) -> list[Note]:
        if self.had_replies and not self.trained():
            return [_NOTHING_AFTER_THE_CUT]
        return self.shortened.notes()

    def replies_without_reasoning(self) -> list[int]:
        return [self.kept[index] for index in self.shortened.replies_without_reasoning()]


@dataclass(frozen=True)
class KnownMask:
    """A mask that is worked out already, and so needs no tokenizer. An error stands for what could not be."""

    known_trained: list[TokenRange] | MaskError
    known_stretches: list[Stretch] | MaskError
    known_notes: list[Note]
    known_replies_without_reasoning: tuple[int, ...] = ()

    @classmethod
    def of(cls, mask: MaskSource) -> "KnownMask":
        try:
            return cls(mask.trained(), mask.stretches(), mask.notes(), tuple(mask.replies_without_reasoning()))
        except MaskError as error:
            without_traceback = MaskError(*error.args)
            return cls(without_traceback, without_traceback, [])

    def trained(self) -> list[TokenRange]:
        if isinstance(self.known_trained, MaskError):
            raise MaskError(*self.known_trained.args)
        return self.known_trained

    def stretches(self) -> list[Stretch]:
        if isinstance(self.known_stretches, MaskError):
            raise MaskError(*self.known_stretches.args)
        return self.known_stretches

    def notes(self) -> list[Note]:
        return self.known_notes

    def replies_without_reasoning(self) -> list[int]:
        return list(self.known_replies_without_reasoning)
