"""Make a chat fit in `max_length`."""

from bisect import bisect_left
from collections.abc import Callable

from hfload.base.engine import Engine
from hfload.chat.encoding.masks import RenumberedMask, SlicedMask
from hfload.chat.encoding.result import TokenizedChat, state_of
from hfload.chat.request import ChatMessage, Request
from hfload.errors import TooLongError
from hfload.notes import Note

Tokenize = Callable[[Request], TokenizedChat]


def cut_tokens(chat: TokenizedChat, max_length: int, side: str, engine: Engine) -> TokenizedChat:
    """Cut ids and mask together, from the "left" or the "right"."""
    state = state_of(chat)
    total = len(chat.ids)
    start = total - max_length if side == "left" else 0
    stop = start + max_length
    ids = chat.ids[start:stop]

    note = f"cut {total - len(ids)} of {total} tokens from the {side} to fit max_length={max_length}"
    request = state.request
    if side == "right" and request.add_generation_prompt:
        note += ", and with them the generation prompt"
        request = request._replace(add_generation_prompt=False)
    state = state._replace(
        request=request, mask=SlicedMask(state.mask, start, stop), notes=(*state.notes, Note("truncated", note))
    )
    return TokenizedChat(ids, engine.decode(ids, include_special=True), state)


def drop_turns(chat: TokenizedChat, max_length: int, tokenize: Tokenize) -> TokenizedChat:
    """Drop the oldest turns, and keep the leading system messages. `tokenize` must not truncate."""
    request = state_of(chat).request
    endings = _Endings(request, tokenize)
    if not endings.starts or len(endings.chat(0).ids) > max_length:
        last_turn = endings.chat(0) if endings.starts else chat
        raise TooLongError(
            f"the last turn alone, with any system message and tools, has {len(last_turn.ids)} tokens, over "
            f"max_length={max_length}; shorten it, raise max_length, or pass truncation='left' or 'right'"
        )
    best = endings.longest_within(max_length)
    shorter = endings.chat(best)
    state = state_of(shorter)
    dropped = range(endings.head, endings.starts[best])

    note = (
        f"dropped messages {dropped[0]} to {dropped[-1]} ({len(chat.ids) - len(shorter.ids)} tokens) "
        f"to fit max_length={max_length}"
    )
    if state.notes:
        note += "; the other notes count only the messages that were kept"
    has_replies = any(message["role"] == "assistant" for message in request.messages)
    mask = RenumberedMask(state.mask, endings.kept(best), has_replies and not request.add_generation_prompt)
    state = state._replace(mask=mask, notes=(*state.notes, Note("truncated", note)), dropped=dropped)
    return TokenizedChat(shorter.ids, shorter.text, state)


class _Endings:
    """The ways to shorten a chat. Ending 0 keeps only its last turn, ending 1 the last two, and so on."""

    def __init__(self, request: Request, tokenize: Tokenize) -> None:
        # The whole chat has given its warnings already.
        self._request = request._replace(on_loss="ignore") if request.on_loss == "warn" else request
        self._tokenize = tokenize
        self._chats: dict[int, TokenizedChat] = {}
        roles = [message["role"] for message in request.messages]
        self.head = next((index for index, role in enumerate(roles) if role not in ("system", "developer")), 0)
        self.starts = [index for index in _turn_starts_from_the_end(request.messages) if index > self.head]

    def kept(self, ending: int) -> list[int]:
        return [*range(self.head), *range(self.starts[ending], len(self._request.messages))]

    def chat(self, ending: int) -> TokenizedChat:
        if ending not in self._chats:
            conversation = self._request.conversation.select(self.kept(ending))
            self._chats[ending] = self._tokenize(self._request._replace(conversation=conversation))
        return self._chats[ending]

    def longest_within(self, max_length: int) -> int:
        """Ending 0 must fit. Doubling from there, then halving, renders little more than what is kept."""

        def is_too_long(ending: int) -> bool:
            return len(self.chat(ending).ids) > max_length

        count = len(self.starts)
        bound = 1
        while bound < count and not is_too_long(bound):
            bound *= 2
        first_too_long = bisect_left(range(count), True, lo=bound // 2, hi=min(bound, count), key=is_too_long)
        return first_too_long - 1


def _turn_starts_from_the_end(messages: list[ChatMessage]) -> list[int]:
    """The indices of user messages, but not of one that stands between a call and its result."""
    starts = []
    result_lacks_its_call = False
    for index in reversed(range(len(messages))):
        message = messages[index]
        if message["role"] == "tool":
            result_lacks_its_call = True
        elif "tool_calls" in message:
            result_lacks_its_call = False
        elif message["role"] == "user" and not result_lacks_its_call:
            starts.append(index)
    return starts
