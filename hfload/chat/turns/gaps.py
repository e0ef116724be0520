"""Divide one gap between the turns on each side of it. This is where a mask's start and end are decided.

Each function takes the text of a gap and the learned `TurnFormat`, and nothing else of the chat:

    ...Hi<|im_end|>\\n<|im_start|>assistant\\nHello<|im_end|>\\n<|im_start|>user\\nBye...
         |--------- reply_start ---------|     |reply_end|
"""

import re
from typing import NamedTuple

from hfload.base.added import AddedTokens, Match
from hfload.chat.tracing import without_whitespace
from hfload.chat.turns.format import Ending, Header, TurnFormat
from hfload.chat.turns.matching import atoms, common_prefix_end, tokens_in, whitespace_tolerant_pattern
from hfload.chat.turns.runs import TEXT_KINDS

_STOP_SLACK = 32  # characters; how far past its usual place a text's stop token may stand
_CLOSER_TAIL = 12  # characters; enough to recognise "</tool_call>"


class ReplyEnd(NamedTuple):
    length: int  # how much of the gap is still the model's to write
    stop: str | None  # the token with which that ends


def reply_start(format: TurnFormat, added: AddedTokens, gap: str, role_before: str) -> int | None:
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


def reply_end(format: TurnFormat, added: AddedTokens, gap: str, last_kind: str) -> ReplyEnd:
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


def closing_length(format: TurnFormat, added: AddedTokens, gap: str, role: str) -> int:
    """How much of the gap after a message that is no reply still belongs to that message."""
    user_opening = format.openings["user"]
    if role in ("system", "developer") and user_opening and user_opening in gap:
        return gap.rfind(user_opening)  # with the tools, which templates add to the system turn
    return common_prefix_end(gap, format.closings.get(role, format.closings["user"]), added)


def opening_length(format: TurnFormat, gap: str, role: str) -> int:
    """How much of the text before the first message is that message's header, and not BOS or a default system turn."""
    if role != "user":
        return len(gap.removeprefix(format.bos_token))
    opening = format.openings["user"]
    if opening and opening in gap:
        return len(gap) - gap.rfind(opening)
    return 0
