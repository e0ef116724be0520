"""Masks that are made from another: by a cut, by dropping turns, or by working it out for good."""

from dataclasses import dataclass

from hfload.chat.encoding.masks import MaskSource, TokenRange
from hfload.chat.tracing import NOBODY
from hfload.chat.turns import Stretch
from hfload.errors import MaskError
from hfload.notes import Note

_NOTHING_AFTER_THE_CUT = Note("nothing_to_train", "nothing is left to train on after the cut")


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
