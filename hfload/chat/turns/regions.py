"""Which characters of one rendered chat the model would have had to write, and which message each belongs to."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from hfload.base.added import AddedTokens
from hfload.chat.profile.turns import Turns
from hfload.chat.request import AnyMessage, Request
from hfload.chat.tracing import NOBODY, plain, without_whitespace
from hfload.chat.turns import gaps
from hfload.chat.turns.format import TurnFormat
from hfload.chat.turns.runs import Run, runs_of
from hfload.errors import MaskError, TemplateError
from hfload.memo import Memo

_PLACEHOLDER = "\ud800"  # a lone surrogate, so no caller can have typed it
_LONGEST_REMEMBERED_GAP = 400  # characters; longer ones hold tools, and seldom come again
_MAX_REMEMBERED_GAPS = 2000
_NO_ROLE = ""  # of what comes before the first message

Answer = TypeVar("Answer")
Divide = Callable[[TurnFormat, AddedTokens, str, str], Answer]  # a function of gaps.py


class Reply(NamedTuple):
    """One assistant turn. Gemma 4 prints a message as two, around its tool results."""

    run: Run
    start: int  # just past its generation prompt
    end: int  # just past `stop`
    stop: str | None  # the token that ends it


class Stretch(NamedTuple):
    """One of the consecutive parts of a chat. It starts where the one before ends."""

    end: int
    message: int  # or NOBODY


class Regions(NamedTuple):
    """A rendered chat, divided up. Offsets count characters."""

    traced: str  # its text
    roles: list[str]  # by message
    runs: list[Run]
    replies: list[Reply]


class RegionFinder:
    """Divides up the chats of one template.

    Gaps repeat from turn to turn and from chat to chat, so it remembers how each was divided. That makes a chat with
    labels 1.4 times as fast.
    """

    def __init__(self, turns: Turns) -> None:
        self.turns = turns
        self._reply_starts: Memo[tuple[str, str], int | None] = Memo(_MAX_REMEMBERED_GAPS)
        self._reply_ends: Memo[tuple[str, str], gaps.ReplyEnd] = Memo(_MAX_REMEMBERED_GAPS)
        self._closings: Memo[tuple[str, str], int] = Memo(_MAX_REMEMBERED_GAPS)

    def find(self, request: Request, traced: str | None = None) -> Regions:
        """The regions of a request's text. `traced` is that text with its spans, if it is at hand.

        Raises:
            MaskError: The replies cannot be told apart.
        """
        if traced is None:
            traced = self.turns.renderer.trace(request).text
        roles = [str(message.get("role")) for message in request.messages]
        runs = self._runs(request, traced)
        return Regions(traced, roles, runs, self._replies(request, plain(traced), roles, runs))

    def _refusal(self, problem: str) -> MaskError:
        return MaskError(
            f"no mask can be established: {self.turns.renderer.program.where} {problem}; "
            "use the ids alone, or pass another chat_template"
        )

    def _runs(self, request: Request, traced: str) -> list[Run]:
        """An empty message may leave no span to follow. Then give it some text, and see if that is all that changes."""
        runs = runs_of(traced)
        placed = {run.message for run in runs}
        empty = [index for index, message in enumerate(request.messages) if index not in placed and _is_blank(message)]
        if not empty:
            return runs

        messages: list[Any] = list(request.messages)
        for index in empty:
            messages[index] = {**messages[index], "content": _PLACEHOLDER}
        filled = request._replace(conversation=request.conversation._replace(messages=messages))
        try:
            marked = self.turns.renderer.trace(filled).text
        except TemplateError:
            return runs
        if without_whitespace(plain(marked).replace(_PLACEHOLDER, "")) == without_whitespace(traced):
            return _moved(runs_of(marked), plain(marked), plain(traced))
        if any(messages[index].get("role") == "assistant" for index in empty):
            raise self._refusal(f"treats an empty message, such as message {empty[0]}, unlike any other")
        return runs

    def _replies(self, request: Request, text: str, roles: list[str], runs: list[Run]) -> list[Reply]:
        replies: list[Reply] = []
        role_before = _NO_ROLE
        gap_start = 0
        for place, run in enumerate(runs):
            role = roles[run.message]
            if role == "assistant":
                # Joined replies may interleave: both their reasonings, then both their texts.
                goes_back = bool(replies) and run.message < replies[-1].run.message and role_before != "assistant"
                if gap_start > run.start or goes_back:
                    raise self._refusal(f"prints message {run.message} twice, or out of order")
                next_start = runs[place + 1].start if place + 1 < len(runs) else len(text)
                start = gap_start + self._start_in(text[gap_start : run.start], role_before, request, run.message)
                ending = self._reply_end(text[run.end : next_start], run.last_kind)
                replies.append(Reply(run, start, run.end + ending.length, ending.stop))
                gap_start = replies[-1].end
            else:
                gap_start = run.end
            role_before = role
        return replies

    def _start_in(self, gap: str, role_before: str, request: Request, index: int) -> int:
        """Where message `index`, a reply, starts in the gap before it."""
        start = self._reply_start(gap, role_before)
        if start is not None:
            return start
        if role_before == "assistant":  # with no new header, it goes on from the reply before
            return 0
        message = request.messages[index]
        if "tool_calls" in message or "reasoning_content" in message:  # their markers cannot be told from a header
            raise self._refusal(f"puts no generation prompt before message {index}")
        return len(gap)

    def stretches(self, regions: Regions) -> list[Stretch]:
        """The whole chat as consecutive stretches. A message has its header, and a reply the whitespace after it."""
        text = plain(regions.traced)
        if not regions.runs:
            return [Stretch(len(text), NOBODY)]
        replies = {id(reply.run): reply for reply in regions.replies}
        starts = [replies[id(run)].start if id(run) in replies else run.start for run in regions.runs]

        first = regions.runs[0]
        opening = gaps.opening_length(self.turns.format, text[: first.start], regions.roles[first.message])
        stretches = [Stretch(min(first.start - opening, starts[0]), NOBODY)]
        for run, next_start in zip(regions.runs, [*starts[1:], len(text)], strict=True):
            if reply := replies.get(id(run)):
                gap = text[reply.end : next_start]
                end = reply.end + len(gap) - len(gap.lstrip())
            else:
                end = run.end + self._closing_length(text[run.end : next_start], regions.roles[run.message])
            stretches.append(Stretch(max(end, stretches[-1].end), run.message))
        return [*stretches, Stretch(len(text), NOBODY)]

    def _reply_start(self, gap: str, role_before: str) -> int | None:
        return self._remembered(self._reply_starts, gaps.reply_start, gap, role_before)

    def _reply_end(self, gap: str, last_kind: str) -> gaps.ReplyEnd:
        return self._remembered(self._reply_ends, gaps.reply_end, gap, last_kind)

    def _closing_length(self, gap: str, role: str) -> int:
        return self._remembered(self._closings, gaps.closing_length, gap, role)

    def _remembered(
        self, memo: Memo[tuple[str, str], Answer], divide: Divide[Answer], gap: str, role_or_kind: str
    ) -> Answer:
        """What a function of gaps.py says of this gap, from the memo if it has been asked before."""
        if len(gap) > _LONGEST_REMEMBERED_GAP:
            return divide(self.turns.format, self.turns.added, gap, role_or_kind)
        return memo.get((gap, role_or_kind), lambda: divide(self.turns.format, self.turns.added, gap, role_or_kind))


def _is_blank(message: AnyMessage) -> bool:
    content = message.get("content", "")
    return isinstance(content, str) and not content.strip() and "tool_calls" not in message


def _moved(runs: list[Run], marked: str, text: str) -> list[Run]:
    """Runs of `marked` at their places in `text`, which has the same characters but for whitespace and placeholders.

        marked:  <|user|> ?<|end|>     a run at the placeholder, here "?", from 9 to 10
        text:    <|user|><|end|>       the same run, now empty, at 8

    The two are walked side by side. One more placeholder at the end gives the end of `marked` a place too.
    """
    wanted = {offset for run in runs for offset in (run.start, run.end)}
    places = {}
    position = 0
    for offset, character in enumerate(marked + _PLACEHOLDER):
        if character != _PLACEHOLDER and not character.isspace():
            position = text.index(character, position)
        if offset in wanted:
            places[offset] = position
        if text.startswith(character, position):
            position += 1
    return [Run(run.message, places[run.start], places[run.end], run.last_kind) for run in runs]
