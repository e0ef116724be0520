"""Make a chat fit in `max_length`."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace

from hfload.base.engine import Engine
from hfload.chat.encoding.masks import RenumberedMarks, SlicedMarks
from hfload.chat.encoding.result import TokenizedChat
from hfload.chat.request.messages import Conversation, Fields
from hfload.chat.request.plain_data import plain_data
from hfload.chat.request.request import OnLoss, Request
from hfload.errors import TooLongError


def cut_tokens(chat: TokenizedChat, max_length: int, side: str, engine: Engine) -> TokenizedChat:
    total = len(chat.ids)
    start = total - max_length if side == "left" else 0
    ids = chat.ids[start : start + max_length]
    note = f"cut {total - max_length} of {total} tokens from the {side} to fit max_length={max_length}"
    if side == "right" and chat._request.prompt:
        note += ", and with them the generation prompt"
        chat = replace(chat, _request=replace(chat._request, prompt=False))
    marks = SlicedMarks(chat._marks, start, start + max_length)
    return replace(
        chat,
        ids=ids,
        text=engine.decode(ids, include_special=True),
        _notes=[*chat._notes, note],
        _marks=marks,
        _cut=True,
    )


def drop_turns(chat: TokenizedChat, max_length: int, tokenize: Callable[[Request], TokenizedChat]) -> TokenizedChat:
    """Keep the most turns that fit. Doubling from the end, then halving, renders little more than what is kept."""
    request = chat._request
    messages = request.messages
    head = next((index for index, message in enumerate(messages) if message["role"] not in ("system", "developer")), 0)
    starts = [index for index in _turn_starts(messages) if index > head][::-1]
    tried: dict[int, TokenizedChat] = {}

    def too_long(turns: int) -> bool:
        if turns not in tried:
            kept = [*range(head), *range(starts[turns], len(messages))]
            tried[turns] = tokenize(
                replace(request, conversation=_select(request.conversation, kept), on_loss=_quiet(request))
            )
        return len(tried[turns].ids) > max_length

    if not starts or too_long(0):
        raise TooLongError(
            f"the last turn alone, with any system message and tools, has {len(tried.get(0, chat).ids)} tokens, over "
            f"max_length={max_length}; shorten it, raise max_length, or pass truncation='left' or 'right'"
        )
    bound = 1
    while bound < len(starts) and not too_long(bound):
        bound *= 2
    best = bisect_left(range(len(starts)), True, bound // 2, min(bound, len(starts)), key=too_long) - 1
    shorter, first = tried[best], starts[best]
    note = (
        f"dropped messages {head} to {first - 1} ({len(chat.ids) - len(shorter.ids)} tokens) to fit "
        f"max_length={max_length}"
    )
    if shorter._notes:
        note += "; the other notes count only the messages that were kept"
    had_replies = not request.prompt and any(message["role"] == "assistant" for message in messages)
    marks = RenumberedMarks(shorter._marks, [*range(head), *range(first, len(messages))], had_replies)
    return replace(shorter, _notes=[*shorter._notes, note], _marks=marks, _cut=True)


def _quiet(request: Request) -> OnLoss:
    """The whole chat has already given its warnings."""
    return "ignore" if request.on_loss == "warn" else request.on_loss


def _turn_starts(messages: list[Fields]) -> list[int]:
    """User messages, but not one that stands between a call and its result."""
    starts, result_ahead = [], False
    for index in reversed(range(len(messages))):
        role = messages[index]["role"]
        result_ahead = role == "tool" or (result_ahead and "tool_calls" not in messages[index])
        if role == "user" and not result_ahead:
            starts.append(index)
    return starts[::-1]


def _select(conversation: Conversation, kept: list[int]) -> Conversation:
    messages, strings = [conversation.messages[index] for index in kept], list[str]()
    plain_data(messages, strings)
    masked = {place for place, index in enumerate(kept) if index in conversation.masked}
    return Conversation(messages, masked, [conversation.shapes[index] for index in kept], strings)
