r"""Where each turn of a rendered chat starts and stops.

`find_regions` takes one traced chat and its template's `TurnFormat`, and gives the characters that the model would have
had to write, and the message that each character belongs to. It all comes down to dividing each gap between the turns
on its two sides:

    ...Hi<|im_end|>\n<|im_start|>assistant\nHello<|im_end|>\n<|im_start|>user\nBye...
         |--------- reply_start ---------|     |reply_end|
"""

import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeVar

from hfload.base.added import AddedTokens, Match
from hfload.chat.profile import Profile
from hfload.chat.profile.matching import atoms, common_prefix_end, tokens_in, whitespace_tolerant_pattern
from hfload.chat.profile.turns import Ending, Header, TurnFormat
from hfload.chat.rendering import Retrace, traced_text
from hfload.chat.request import SYSTEM_ROLES, AnyMessage, Request
from hfload.chat.tracing import NOBODY, TEXT_KINDS, Run, plain, runs_of, without_whitespace
from hfload.errors import MaskError, TemplateError

_PLACEHOLDER = "\ud800"  # a lone surrogate, so no caller can have typed it
_LONGEST_REMEMBERED_GAP = 400  # characters; longer ones hold tools, and seldom come again
_MAX_REMEMBERED_GAPS = 2000
_NO_ROLE = ""  # of what comes before the first message

Answer = TypeVar("Answer")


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
    profile: Profile  # the one that holds for the request's variables

    def stretches(self) -> list[Stretch]:
        """The whole chat as consecutive stretches. A message has its header, and a reply the whitespace after it."""
        gaps = self.profile.made(_Gaps)
        text = plain(self.traced)
        if not self.runs:
            return [Stretch(len(text), NOBODY)]
        replies = {id(reply.run): reply for reply in self.replies}
        starts = [replies[id(run)].start if id(run) in replies else run.start for run in self.runs]

        first = self.runs[0]
        opening = _opening_length(self.profile.turns, text[: first.start], self.roles[first.message])
        stretches = [Stretch(min(first.start - opening, starts[0]), NOBODY)]
        for run, next_start in zip(self.runs, [*starts[1:], len(text)], strict=True):
            if reply := replies.get(id(run)):
                gap = text[reply.end : next_start]
                end = reply.end + len(gap) - len(gap.lstrip())
            else:
                end = run.end + gaps.closing_length(text[run.end : next_start], self.roles[run.message])
            stretches.append(Stretch(max(end, stretches[-1].end), run.message))
        return [*stretches, Stretch(len(text), NOBODY)]


def find_regions(
    request: Request, profile: Profile, traced: str | None = None, retrace: Retrace = traced_text
) -> Regions:
    """The regions of a request's text. `traced` is that text with its spans, if it is at hand.

    Raises:
        MaskError: The replies cannot be told apart.
    """
    profile = profile.for_variables(request.variables)
    if traced is None:
        traced = retrace(request, profile)
    roles = [str(message.get("role")) for message in request.messages]
    runs = _runs(request, profile, traced, retrace)
    return Regions(traced, roles, runs, _replies(request, profile, plain(traced), roles, runs), profile)


def _refusal(profile: Profile, problem: str) -> MaskError:
    return MaskError(
        f"no mask can be established: {profile.where} {problem}; use the ids alone, or pass another chat_template"
    )


def _runs(request: Request, profile: Profile, traced: str, retrace: Retrace) -> list[Run]:
    """An empty message may leave no span to follow. Then give it some text, and see if that is all that changes."""
    runs = runs_of(traced)
    placed = {run.message for run in runs}
    if len(placed) == len(request.messages):
        return runs
    empty = [index for index, message in enumerate(request.messages) if index not in placed and _is_blank(message)]
    if not empty:
        return runs

    messages: list[Any] = list(request.messages)
    for index in empty:
        messages[index] = {**messages[index], "content": _PLACEHOLDER}
    filled = request._replace(conversation=request.conversation._replace(messages=messages))
    try:
        marked = retrace(filled, profile)
    except TemplateError:
        return runs
    if without_whitespace(plain(marked).replace(_PLACEHOLDER, "")) == without_whitespace(traced):
        return _moved(runs_of(marked), plain(marked), plain(traced))
    if any(messages[index].get("role") == "assistant" for index in empty):
        raise _refusal(profile, f"treats an empty message, such as message {empty[0]}, unlike any other")
    return runs


def _replies(request: Request, profile: Profile, text: str, roles: list[str], runs: list[Run]) -> list[Reply]:
    gaps = profile.made(_Gaps)
    replies: list[Reply] = []
    role_before = _NO_ROLE
    gap_start = 0
    for place, run in enumerate(runs):
        role = roles[run.message]
        if role == "assistant":
            # Joined replies may interleave: both their reasonings, then both their texts.
            goes_back = bool(replies) and run.message < replies[-1].run.message and role_before != "assistant"
            if gap_start > run.start or goes_back:
                raise _refusal(profile, f"prints message {run.message} twice, or out of order")
            next_start = runs[place + 1].start if place + 1 < len(runs) else len(text)
            gap = text[gap_start : run.start]
            start = gaps.reply_start(gap, role_before)
            if start is None:
                start = _start_without_header(gap, role_before, request, profile, run.message)
            ending = gaps.reply_end(text[run.end : next_start], run.last_kind)
            replies.append(Reply(run, gap_start + start, run.end + ending.length, ending.stop))
            gap_start = replies[-1].end
        else:
            gap_start = run.end
        role_before = role
    return replies


def _start_without_header(gap: str, role_before: str, request: Request, profile: Profile, index: int) -> int:
    """Where message `index`, a reply, starts in a gap that holds no generation prompt."""
    if role_before == "assistant":  # with no new header, it goes on from the reply before
        return 0
    message = request.messages[index]
    if "tool_calls" in message or "reasoning_content" in message:  # their markers cannot be told from a header
        raise _refusal(profile, f"puts no generation prompt before message {index}")
    return len(gap)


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


# Dividing one gap. Each function takes its text and the learned format, and nothing else of the chat.


_STOP_SLACK = 32  # characters; how far past its usual place a text's stop token may stand
_CLOSER_TAIL = 12  # characters; enough to recognise "</tool_call>"


class ReplyEnd(NamedTuple):
    length: int  # how much of the gap is still the model's to write
    stop: str | None  # the token with which that ends


class _Gaps:
    """The functions below, for one profile, with their answers remembered.

    Gaps repeat from turn to turn and from chat to chat, so that makes a chat with labels 1.4 times as fast.
    """

    def __init__(self, profile: Profile) -> None:
        self.reply_start = _remembering(partial(_reply_start, profile.turns, profile.added))
        self.reply_end = _remembering(partial(_reply_end, profile.turns, profile.added))
        self.closing_length = _remembering(partial(_closing_length, profile.turns, profile.added))


def _remembering(divide: Callable[[str, str], Answer]) -> Callable[[str, str], Answer]:
    cached = lru_cache(_MAX_REMEMBERED_GAPS)(divide)

    def remembered(gap: str, role_or_kind: str) -> Answer:
        if len(gap) > _LONGEST_REMEMBERED_GAP:
            return divide(gap, role_or_kind)
        return cached(gap, role_or_kind)

    return remembered


def _reply_start(format: TurnFormat, added: AddedTokens, gap: str, role_before: str) -> int | None:
    """Where the gap before a reply stops being the generation prompt. None if it holds no such prompt.

    What follows is the model's to write, such as a "<think>" that the prompt does not supply.
    """
    own = format.headers.get(role_before)
    if own and without_whitespace(gap).startswith(without_whitespace(own.core)):
        return common_prefix_end(gap, own.prompt, added)
    for header in (own, format.headers["user"]):
        end = _search_for_header(header, added, gap) if header else None
        if end is not None:
            return end
    return None


def _search_for_header(header: Header, added: AddedTokens, gap: str) -> int | None:
    """Something else stands first, such as tools or ChatGLM's round number: try ever shorter ends of the header."""
    for start, _ in atoms(header.core, added):
        rest = header.core[start:]
        if not re.search(r"\w", rest):  # punctuation alone could be anything
            break
        if found := list(re.finditer(whitespace_tolerant_pattern(rest), gap)):
            at = found[-1].start()
            return at + common_prefix_end(gap[at:], header.prompt[start:], added)
    return None


def _reply_end(format: TurnFormat, added: AddedTokens, gap: str, last_kind: str) -> ReplyEnd:
    """Where a reply ends in the gap after it: just past its stop token, or with none, past its closing.

    `last_kind` is that of the reply's last text: "content", "reasoning", or a part of a call.
    """
    ends_in_call = last_kind not in TEXT_KINDS
    ending = format.call_ending if ends_in_call else format.text_ending
    candidates = tokens_in(gap, added)
    if last_kind == "content":  # whatever comes much later belongs to another message
        reach = len(ending.closing) + _STOP_SLACK
        candidates = [match for match in candidates if len(without_whitespace(gap[: match.start])) <= reach]
    if stop := _best_stop(format, ending, gap, candidates):
        return ReplyEnd(stop.end, stop.token.content)

    closing = ending.closing.removesuffix(ending.token or "")
    end = _end_of_call(gap, closing) if ends_in_call else None
    if end is None:
        end = len(gap[: common_prefix_end(gap, closing, added)].rstrip())
    elif stop := _stop_after_markers(format, gap, end, candidates):
        return ReplyEnd(stop.end, stop.token.content)
    return ReplyEnd(end, None)


def _best_stop(format: TurnFormat, ending: Ending, gap: str, candidates: list[Match]) -> Match | None:
    """The first of the template's own stop tokens; else an EOS; else the token that ends replies in the history."""
    if ending.token is None:  # no token is expected, so one counts only if it follows at once
        candidates = [match for match in candidates if not gap[: match.start].strip()]
    own_stops = (format.text_ending.token, format.call_ending.token)
    for stops in (own_stops, format.eos_tokens, (format.text_ending.earlier_token,)):
        for match in candidates:
            if match.token.content in stops:
                return match
    return None


def _stop_after_markers(format: TurnFormat, gap: str, end: int, tokens: list[Match]) -> Match | None:
    """A stop that only tokens part from a call's `end`. DeepSeek V2.5 prints one after two calls, but not one."""
    for match in tokens:
        if match.start < end:
            continue
        if gap[end : match.start].strip():
            return None
        if format.stops_sampling(match.token.content):
            return match
        end = match.end
    return None


def _end_of_call(gap: str, closing: str) -> int | None:
    """Where a tool call that no stop token follows ends in `gap`.

    Only strings are traced, so in {"city": "Oslo", "days": 3}}</call> the gap begins at the quote after `days`, and
    does not start with the learned closing. Search for the closing's last word instead.
    """
    words = closing.split()
    if not words:
        return None
    tail = words[-1][-_CLOSER_TAIL:].lstrip("\"'")  # that quote closed the sample's string argument
    start = gap.find(tail)
    return start + len(tail) if start >= 0 else None


def _closing_length(format: TurnFormat, added: AddedTokens, gap: str, role: str) -> int:
    """How much of the gap after a message that is no reply still belongs to that message."""
    user_opening = format.openings["user"]
    if role in SYSTEM_ROLES and user_opening and user_opening in gap:
        return gap.rfind(user_opening)  # with the tools, which templates add to the system turn
    return common_prefix_end(gap, format.closings.get(role, format.closings["user"]), added)


def _opening_length(format: TurnFormat, gap: str, role: str) -> int:
    """How much of the text before the first message is that message's header, and not BOS or a default system turn."""
    if role != "user":
        return len(gap.removeprefix(format.bos_token))
    opening = format.openings["user"]
    if opening and opening in gap:
        return len(gap) - gap.rfind(opening)
    return 0
