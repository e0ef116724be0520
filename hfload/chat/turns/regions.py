"""Which characters of a rendered chat the model would have had to write, and which message each belongs to."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

from hfload.chat.rendering.renderer import Rendering
from hfload.chat.tracing.spans import NOBODY, plain
from hfload.chat.turns.format import Header, Turns
from hfload.chat.turns.matching import (
    Run,
    atoms,
    common_prefix_end,
    runs_of,
    tokens_in,
    whitespace_tolerant_pattern,
    without_whitespace,
)
from hfload.errors import MaskError, TemplateError
from hfload.lazy import lazy

T = TypeVar("T")
_PLACEHOLDER = "\ud800"  # no caller can have typed it
_MAX_MEMO_GAP, _MAX_MEMO_ENTRIES = 400, 2000
_SLACK = 32  # how far past its usual place a text's stop token may stand


@dataclass(frozen=True, slots=True)
class Reply:
    """One assistant turn. Gemma 4 prints a message as two, around its tool results."""

    run: Run
    start: int
    end: int
    stop: str | None  # the token at its end


class Layout:
    def __init__(self, rendering: Rendering, turns: Turns) -> None:
        self.turns, self.text, self.request = turns, rendering.text, rendering.request
        self.roles = [message["role"] for message in self.request.messages]
        self.runs = runs_of(rendering.traced or turns.renderer.trace(self.request)[0])
        placed = {run.message for run in self.runs}
        if empty := [
            index for index, message in enumerate(self.request.messages) if index not in placed and _is_blank(message)
        ]:
            self._place_empty(empty)
        self.replies = self._find_replies()

    def _refuse(self, problem: str) -> MaskError:
        return MaskError(
            f"no mask can be established: {self.turns.renderer.program.where} {problem}; "
            "use the ids alone, or pass another chat_template"
        )

    def _place_empty(self, empty: list[int]) -> None:
        """An empty message has no text to follow. Give it some, and see if that is all that changes."""
        messages = list(self.request.messages)
        for index in empty:
            messages[index] = messages[index] | {"content": _PLACEHOLDER}
        try:
            traced = self.turns.renderer.trace(
                replace(self.request, conversation=replace(self.request.conversation, messages=messages))
            )[0]
        except TemplateError:
            return
        text = plain(traced)
        if without_whitespace(text.replace(_PLACEHOLDER, "")) == without_whitespace(self.text):
            self.runs = _moved(runs_of(traced), text, self.text)
        elif any(self.roles[index] == "assistant" for index in empty):
            raise self._refuse(f"treats an empty message, such as message {empty[0]}, unlike any other")

    def _remembered(self, compute: Callable[..., T], gap: str, *key: object) -> T:
        """Gaps repeat from turn to turn and from chat to chat."""
        memo, full_key = self.turns.memo, (compute.__name__, gap, key)
        if full_key not in memo:
            value = compute(self.turns, gap, *key)
            if len(gap) > _MAX_MEMO_GAP or len(memo) > _MAX_MEMO_ENTRIES:
                return value
            memo[full_key] = value
        return memo[full_key]  # type: ignore[no-any-return]

    def _find_replies(self) -> list[Reply]:
        replies: list[Reply] = []
        runs, text, latest = self.runs, self.text, -1
        for place, run in enumerate(runs):
            if self.roles[run.message] != "assistant":
                continue
            before = runs[place - 1] if place else None
            role = self.roles[before.message] if before else "none"
            floor = replies[-1].end if role == "assistant" else before.end if before else 0
            if run.message < latest or floor > run.start:
                raise self._refuse(f"prints message {run.message} twice, or out of order")
            latest = run.message
            opening = self._remembered(_reply_start, text[floor : run.start], role)
            if opening is None and role != "assistant":
                if (
                    "tool_calls" in self.request.messages[run.message]
                    or "reasoning_content" in self.request.messages[run.message]
                ):
                    raise self._refuse(f"puts no generation prompt before message {run.message}")
                opening = run.start - floor
            gap = text[run.end : runs[place + 1].start if place + 1 < len(runs) else len(text)]
            closing, stop = self._remembered(_reply_end, gap, run.last_kind)
            replies.append(Reply(run, floor + (opening or 0), run.end + closing, stop))
        return replies

    @lazy
    def owners(self) -> list[tuple[int, int]]:
        """The prompt as consecutive stretches: where each ends, and its message's index or -1."""
        replies = {id(reply.run): reply for reply in self.replies}
        stretches: list[tuple[int, int]] = []
        for place, run in enumerate(self.runs):
            role, is_last = self.roles[run.message], place + 1 == len(self.runs)
            if not place:
                opening = self._remembered(_opening_length, self.text[: run.start], role)
                stretches.append(
                    (min(run.start - opening, replies[id(run)].start if id(run) in replies else run.start), NOBODY)
                )
            following = None if is_last else self.runs[place + 1]
            limit = len(self.text) if following is None else replies.get(id(following), following).start
            if role == "assistant":
                end = replies[id(run)].end
                end += len(gap := self.text[end:limit]) - len(gap.lstrip())
            else:
                end = run.end + self._remembered(_closing_length, self.text[run.end : limit], role)
            stretches.append((max(end, stretches[-1][0]), run.message))
        return [*stretches, (len(self.text), NOBODY)]


def _is_blank(message: dict[str, object]) -> bool:
    return isinstance(message["content"], str) and not message["content"].strip() and "tool_calls" not in message


def _moved(runs: list[Run], marked: str, text: str) -> list[Run]:
    """Runs of `marked` at their places in `text`, which has the same characters but for whitespace and placeholders."""
    offsets, position = {}, 0
    wanted = {offset for run in runs for offset in (run.start, run.end)}
    for offset, char in enumerate(marked + _PLACEHOLDER):
        if char != _PLACEHOLDER and not char.isspace():
            position = text.index(char, position)
        if offset in wanted:
            offsets[offset] = position
        position += text[position : position + 1] == char
    return [Run(run.message, offsets[run.start], offsets[run.end], run.last_kind) for run in runs]


def _reply_start(turns: Turns, gap: str, role: str) -> int | None:
    """Where the gap before a reply stops being the generation prompt. None if it holds no such prompt."""
    own = turns.header(role) if role in ("user", "tool", "system") else None
    if own and without_whitespace(gap).startswith(without_whitespace(own.core)):
        return common_prefix_end(gap, own.prompt, turns.added)
    # Something else stands first, such as tools or a round's number: look for the prompt's end.
    for header in (own, turns.header("user")):
        if header and (found := _find_header(turns, gap, header)) is not None:
            return found
    return None


def _find_header(turns: Turns, gap: str, header: Header) -> int | None:
    for start, _ in atoms(header.core, turns.added):
        if not re.search(r"\w", rest := header.core[start:]):
            break
        if found := list(re.finditer(whitespace_tolerant_pattern(rest), gap)):
            return found[-1].start() + common_prefix_end(gap[found[-1].start() :], header.prompt[start:], turns.added)
    return None


def _reply_end(turns: Turns, gap: str, last_kind: str) -> tuple[int, str | None]:
    """How much of the gap after a reply is still the model's, and the token that ends it."""
    is_text = last_kind in ("content", "reasoning")
    ending = turns.text_ending if is_text else turns.call_ending
    found = tokens_in(gap, turns.added)
    if last_kind == "content":  # whatever comes much later belongs to another message
        found = [match for match in found if len(without_whitespace(gap[: match[0]])) <= len(ending.closing) + _SLACK]
    for stops in ({turns.text_ending.token, turns.call_ending.token}, turns.eos, {turns.text_ending.earlier_token}):
        for _, end, token in found:
            if token.content in stops and (ending.token or not without_whitespace(gap[: end - len(token.content)])):
                return end, token.content
    closing = ending.closing.removesuffix(ending.token or "")
    if not is_text and (word := closing.split()[-1:]) and (at := gap.find(word[0][-12:].lstrip("\"'"))) >= 0:
        return at + len(
            word[0][-12:].lstrip("\"'")
        ), None  # a number or a list may stand between the last string and it
    return len(gap[: common_prefix_end(gap, closing, turns.added)].rstrip()), None


def _closing_length(turns: Turns, gap: str, role: str) -> int:
    closing = turns.closing(role if role in ("system", "tool") else "user")
    if role in ("system", "developer") and (at := gap.rfind(opening := turns.opening("user"))) >= 0 and opening:
        return at  # with the tools, which templates add to the system turn
    return common_prefix_end(gap, closing, turns.added)


def _opening_length(turns: Turns, gap: str, role: str) -> int:
    """How much of the text before the first message is that message's header, and not BOS or a default system turn."""
    if role == "user":
        opening = turns.opening(role)
        return len(gap) - gap.rfind(opening) if opening and opening in gap else 0
    return len(gap.removeprefix(turns.renderer.tokens.get("bos_token", "")))
