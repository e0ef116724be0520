"""Turn a chat's regions, which count characters, into ranges of tokens."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from hfload.base.engine import Engine
from hfload.base.offsets import Boundary, token_positions
from hfload.chat.encoding.options import TrainOn
from hfload.chat.rendering import Rendering, lost_reasoning
from hfload.chat.request import Request
from hfload.chat.tracing import NOBODY
from hfload.chat.turns import RegionFinder, Regions, Reply, Stretch
from hfload.errors import MaskError, first_few
from hfload.lazy import lazy
from hfload.notes import Note

NOTHING_TO_TRAIN = Note("nothing_to_train", "nothing is left to train on")
_NOTHING_AFTER_THE_CUT = Note("nothing_to_train", "nothing is left to train on after the cut")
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


class LazyRegions:
    """A rendering's regions, found when first needed. A prompt that is only sampled from never needs them."""

    def __init__(self, rendering: Rendering, finder_for: Callable[[Request], RegionFinder]) -> None:
        self.rendering = rendering
        self._finder_for = finder_for

    @lazy
    def finder(self) -> RegionFinder:
        return self._finder_for(self.rendering.request)

    @lazy
    def found(self) -> Regions:
        return self.finder.find(self.rendering.request, self.rendering.traced)

    def open_reply(self) -> Reply | None:
        """The last message, if it is a reply that no stop token ends."""
        request = self.rendering.request
        if request.is_prompt or request.messages[-1]["role"] != "assistant" or not self.found.replies:
            return None
        reply = self.found.replies[-1]
        format = self.finder.turns.format
        if reply.stop in format.stop_tokens or reply.stop in format.eos_tokens:
            return None
        return reply


class ChatMask:
    """The mask of a rendered chat. `closed`: the last of `ids` is a stop token that the text does not have."""

    def __init__(
        self, engine: Engine, regions: LazyRegions, ids: list[int], train_on: TrainOn, closed: bool = False
    ) -> None:
        self._engine = engine
        self._regions = regions
        self._rendering = regions.rendering
        self._train_on = train_on
        self._closed = closed
        self._ids = ids
        self._length = len(ids)  # the caller may append to that list

    def _boundaries(self, offsets: list[int]) -> list[Boundary]:
        spelled = self._length - 1 if self._closed else self._length
        return token_positions(self._engine, self._rendering.text, self._ids[:spelled], offsets)

    def trained(self) -> list[TokenRange]:
        return self._trained

    @lazy
    def _trained(self) -> list[TokenRange]:
        ranges = self._all_but_masked() if self._train_on == "all" else self._of_replies()
        return [(start, stop) for start, stop in ranges if start < stop]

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
        first = 0
        if self._train_on == "last" and replies:
            first = replies[-1].run.message
        return [reply for reply in replies if reply.run.message >= first and reply.run.message not in masked]

    def stretches(self) -> list[Stretch]:
        regions = self._regions.found
        *of_messages, _ = self._regions.finder.stretches(regions)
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
        notes = self._notes_on_reasoning()
        if not self._closed and self._regions.open_reply():
            notes.append(_NO_STOP)
        return notes

    def _notes_on_reasoning(self) -> list[Note]:
        request = self._rendering.request
        trained = {reply.run.message for reply in self._chosen_replies()}
        lost = [index for index in lost_reasoning(request, self._regions.found.traced) if index in trained]
        if not lost:
            return []
        listed = first_few([str(index) for index in lost])
        text = f"trained without its reasoning, which the template does not print there: message {listed}"
        return [Note("trained_without_reasoning", text)]


@dataclass(frozen=True)
class SlicedMask:
    """The mask of the tokens from `start` to `stop`."""

    whole: MaskSource
    start: int
    stop: int

    def _moved(self, position: int) -> int:
        return min(max(position, self.start), self.stop) - self.start

    def trained(self) -> list[TokenRange]:
        moved = [(self._moved(start), self._moved(stop)) for start, stop in self.whole.trained()]
        return [(start, stop) for start, stop in moved if start < stop]

    def stretches(self) -> list[Stretch]:
        return [Stretch(self._moved(end), message) for end, message in self.whole.stretches()]

    def notes(self) -> list[Note]:
        if self.whole.trained() and not self.trained():
            return [_NOTHING_AFTER_THE_CUT]
        return self.whole.notes()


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


@dataclass(frozen=True)
class KnownMask:
    """A mask that is worked out already, and so needs no tokenizer. An error stands for what could not be."""

    known_trained: list[TokenRange] | MaskError
    known_stretches: list[Stretch] | MaskError
    known_notes: list[Note]

    @classmethod
    def of(cls, mask: MaskSource) -> "KnownMask":
        try:
            return cls(mask.trained(), mask.stretches(), mask.notes())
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
