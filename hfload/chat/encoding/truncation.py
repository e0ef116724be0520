"""Make a chat fit in `max_length`."""

from bisect import bisect_left
from collections.abc import Callable, Sequence

from hfload.base.engine import Engine
from hfload.chat.encoding.masks import RenumberedMask, SlicedMask, TokenRange, cut_ranges
from hfload.chat.encoding.result import TokenizedChat, state_of
from hfload.chat.request import SYSTEM_ROLES, ChatMessage, Request
from hfload.errors import TooLongError
from hfload.notes import Note

HUGE_TEXT = 1_000_000  # characters; encoding takes some 150 bytes for each
_SPARE_TOKENS = 256  # at the edge of a part, where its tokens could differ from those of the whole text
_USUAL_CHARACTERS_PER_TOKEN = 4

TokenizeIfShort = Callable[[Request], TokenizedChat | None]  # None: plainly too long, and so not encoded


def end_that_fills(text: str, max_length: int, truncation: str, engine: Engine) -> range | None:
    """A part of a huge text that alone has more than `max_length` tokens, at the end that a cut keeps.

    The part is doubled until it has, or is more than half the text. Then it is None, and the whole may as well be
    encoded.
    """
    if len(text) < HUGE_TEXT:
        return None
    wanted = max_length + _SPARE_TOKENS
    count = wanted * _USUAL_CHARACTERS_PER_TOKEN
    while count <= len(text) // 2:
        part = range(len(text) - count, len(text)) if truncation == "left" else range(count)
        if len(engine.encode_text(text[part.start : part.stop])) >= wanted:
            return part
        count *= 2
    return None


def kept_by_a_cut(total: int, max_length: int, side: str) -> range:
    """The tokens that stay when the others are cut from the "left" or the "right"."""
    return range(total - max_length, total) if side == "left" else range(max_length)


def cut_tokens(chat: TokenizedChat, max_length: int, side: str, engine: Engine, is_whole: bool) -> TokenizedChat:
    """Cut ids and mask together, from the "left" or the "right". An image that the cut would go through goes too.

    `is_whole` is false if only that end of a huge text was encoded.
    """
    state = state_of(chat)
    total = len(chat.ids)
    kept = kept_by_a_cut(total, max_length, side)
    start, stop = kept.start, kept.stop
    for image_start, image_stop in _with_their_markers(state.media_spans, chat.ids, engine):
        if image_start < start < image_stop:
            start = image_stop
        if image_start < stop < image_stop:
            stop = image_start
    if start >= stop:
        raise TooLongError(
            f"an image alone has more tokens than max_length={max_length}; raise it, or shrink the image"
        )
    ids = chat.ids[start:stop]
    spans = tuple(cut_ranges(state.media_spans, range(start, stop)))

    amount = f"{total - len(ids)} of {total}" if is_whole else f"all but {len(ids)}"
    note = f"cut {amount} tokens from the {side} to fit max_length={max_length}"
    if len(spans) < len(state.media_spans):
        note += f", among them the {'first' if side == 'left' else 'last'} {len(state.media_spans) - len(spans)} images"
    request = state.request
    if side == "right" and request.is_prompt:
        note += ", and with them the generation prompt"
        request = request._replace(add_generation_prompt=False, continued_field=None)
    mask = SlicedMask(state.mask, start, stop)
    notes = (*state.notes, Note("truncated", note))
    state = state._replace(request=request, mask=mask, media_spans=spans, notes=notes, was_cut=True)
    return TokenizedChat(ids, engine.decode(ids, include_special=True), state)


def _with_their_markers(spans: Sequence[TokenRange], ids: list[int], engine: Engine) -> list[TokenRange]:
    """Each image with a special token on either side, if it has both: Qwen-VL fails on a lone <|vision_start|>."""
    widened = []
    for start, stop in spans:
        neighbours = ids[max(start - 1, 0) : start] + ids[stop : stop + 1]
        has_markers = sum(id in engine.added.special_ids and id != ids[start] for id in neighbours) == 2
        widened.append((start - 1, stop + 1) if has_markers else (start, stop))
    return widened


def drop_turns(
    request: Request, whole: TokenizedChat | None, max_length: int, tokenize: TokenizeIfShort
) -> TokenizedChat:
    """Drop the oldest turns, and keep the leading system messages. `whole` is what `tokenize` gave for the request."""
    tails = _Tails(request, tokenize, max_length)
    if not tails.starts or tails.is_too_long(0):
        last_turn = tails.chat(0) if tails.starts else whole
        count = f"{len(last_turn.ids)} tokens" if last_turn else "too many tokens"
        raise TooLongError(
            f"the last turn alone, with any system message and tools, has {count}, over "
            f"max_length={max_length}; shorten it, raise max_length, or pass truncation='left' or 'right'"
        )
    best = tails.longest_that_fits()
    shorter = tails.chat(best)
    assert shorter
    state = state_of(shorter)
    dropped = range(tails.head, tails.starts[best])

    note = f"dropped messages {dropped[0]} to {dropped[-1]}"
    if whole:
        note += f" ({len(whole.ids) - len(shorter.ids)} tokens)"
    note += f" to fit max_length={max_length}"
    if images := sum(image.message in dropped for image in request.conversation.images):
        note += f", and with them {images} images"
    if state.notes:
        note += "; the other notes count only the messages that were kept"
    has_replies = any(message["role"] == "assistant" for message in request.messages)
    mask = RenumberedMask(state.mask, tails.kept(best), has_replies and not request.add_generation_prompt)
    notes = (*state.notes, Note("truncated", note))
    state = state._replace(mask=mask, notes=notes, dropped=dropped, given=request.conversation, was_cut=True)
    return TokenizedChat(shorter.ids, shorter.text, state)


class _Tails:
    """The ways to shorten a chat. Tail 0 keeps only its last turn, tail 1 the last two, and so on."""

    def __init__(self, request: Request, tokenize: TokenizeIfShort, max_length: int) -> None:
        self._request = request.without_warnings()  # the whole chat has given them
        self._tokenize = tokenize
        self._max_length = max_length
        self._chats: dict[int, TokenizedChat | None] = {}
        roles = [message["role"] for message in request.messages]
        self.head = next((index for index, role in enumerate(roles) if role not in SYSTEM_ROLES), 0)
        self.starts = [index for index in _turn_starts_from_the_end(request.messages) if index > self.head]

    def kept(self, tail: int) -> list[int]:
        return [*range(self.head), *range(self.starts[tail], len(self._request.messages))]

    def chat(self, tail: int) -> TokenizedChat | None:
        if tail not in self._chats:
            conversation = self._request.conversation.select(self.kept(tail))
            self._chats[tail] = self._tokenize(self._request._replace(conversation=conversation))
        return self._chats[tail]

    def is_too_long(self, tail: int) -> bool:
        chat = self.chat(tail)
        return chat is None or len(chat.ids) > self._max_length

    def longest_that_fits(self) -> int:
        """Tail 0 must fit. Doubling from there, then halving, renders little more than what is kept."""
        count = len(self.starts)
        bound = 1
        while bound < count and not self.is_too_long(bound):
            bound *= 2
        first_too_long = bisect_left(range(count), True, lo=bound // 2, hi=min(bound, count), key=self.is_too_long)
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
