"""Turn a layout's characters into ranges of tokens."""

from hfload.base.engine import Engine
from hfload.base.offsets import token_positions
from hfload.chat.encoding.result import Marks, Ranges
from hfload.chat.rendering.renderer import Rendering
from hfload.chat.tracing.spans import NOBODY
from hfload.chat.turns.format import Turns
from hfload.chat.turns.regions import Layout
from hfload.lazy import lazy

NOTHING_TO_TRAIN = "nothing is left to train on"


class ChatMarks:
    def __init__(self, engine: Engine, turns: Turns, rendering: Rendering, ids: list[int], train_on: str) -> None:
        self.engine, self.turns, self.rendering, self.train_on = engine, turns, rendering, train_on
        self.ids, self.length = ids, len(ids)  # the caller may append to that list
        self.closed = False  # a stop token was appended, past `length`

    @lazy
    def layout(self) -> Layout:
        return Layout(self.rendering, self.turns)

    @property
    def ends_in_reply(self) -> bool:
        request = self.rendering.request
        return request.messages[-1]["role"] == "assistant" and not request.prompt and not request.prefill

    @property
    def is_open(self) -> bool:
        """Whether the last message is a reply that no stop token ends."""
        if not self.ends_in_reply or not self.layout.replies:
            return False
        stop = self.layout.replies[-1].stop
        return stop is None or (stop not in self.turns.stop_tokens and stop not in self.turns.eos)

    def _positions(self, offsets: list[int]) -> list[tuple[int, int]]:
        ids = self.ids if len(self.ids) == self.length else self.ids[: self.length]
        return token_positions(self.engine, self.rendering.text, ids, offsets)

    def trained(self) -> Ranges:
        return self._trained

    @lazy
    def _trained(self) -> Ranges:
        masked = self.rendering.request.conversation.masked
        if self.train_on == "all":
            stops = self.owners() if masked else [(self.length + self.closed, NOBODY)]
            starts = [0, *(stop for stop, _ in stops)]
            return [
                (start, stop)
                for start, (stop, message) in zip(starts, stops, strict=False)
                if message not in masked and start < stop
            ]
        replies = self.layout.replies
        last = replies[-1].run.message if replies else None
        chosen = [
            r
            for r in replies
            if r.run.message not in masked and (self.train_on == "assistant" or r.run.message == last)
        ]
        positions = (
            self._positions([offset for reply in chosen for offset in (reply.start, reply.end)]) if chosen else []
        )
        ranges = [(start[0], end[1]) for start, end in zip(positions[::2], positions[1::2], strict=True)]
        if self.closed and chosen and chosen[-1] is replies[-1]:
            ranges[-1] = (ranges[-1][0], self.length + 1)
        return [(start, stop) for start, stop in ranges if start < stop]

    def owners(self) -> Ranges:
        stretches = self.layout.owners
        positions = self._positions([end for end, _ in stretches])
        # A token that straddles two messages goes to the reply, which has to write it.
        roles = [*self.layout.roles, ""]
        ranges = [
            (position[roles[message] == "assistant"], message)
            for position, (_, message) in zip(positions, stretches, strict=True)
        ]
        if self.closed:
            return [*ranges[:-2], (self.length + 1, ranges[-2][1])]
        return [*ranges[:-1], (self.length, NOBODY)]

    def notes(self) -> list[str]:
        if self.rendering.request.prompt or self.rendering.request.prefill:
            return []
        if not self.trained():
            return [NOTHING_TO_TRAIN]
        if self.is_open and not self.closed:
            return ["no stop token ends the last reply, so the model will not learn to stop; pass add_eos=True"]
        return []


class SlicedMarks:
    """The marks of the tokens from `start` to `stop`."""

    def __init__(self, whole: Marks, start: int, stop: int) -> None:
        self.whole, self.start, self.stop = whole, start, stop

    def _clip(self, position: int) -> int:
        return min(max(position, self.start), self.stop) - self.start

    def trained(self) -> Ranges:
        return [
            (self._clip(start), self._clip(stop))
            for start, stop in self.whole.trained()
            if stop > self.start and start < self.stop
        ]

    def owners(self) -> Ranges:
        return [(self._clip(stop), message) for stop, message in self.whole.owners()]

    def notes(self) -> list[str]:
        if self.whole.trained() and not self.trained():
            return [f"{NOTHING_TO_TRAIN} after the cut"]
        return self.whole.notes()


class RenumberedMarks:
    """The marks of a chat from which messages were dropped, with the indices that the rest had before."""

    def __init__(self, shortened: Marks, kept: list[int], had_replies: bool) -> None:
        self.shortened, self.kept, self.had_replies = shortened, kept, had_replies

    def trained(self) -> Ranges:
        return self.shortened.trained()

    def owners(self) -> Ranges:
        return [
            (stop, message if message == NOBODY else self.kept[message]) for stop, message in self.shortened.owners()
        ]

    def notes(self) -> list[str]:
        return (
            [f"{NOTHING_TO_TRAIN} after the cut"] if self.had_replies and not self.trained() else self.shortened.notes()
        )
