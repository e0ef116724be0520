"""Turn a row that has been read into rows of ids."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from hfload.chat.batches import read_conversation_with_options
from hfload.chat.encoding import TokenizedChat, state_of
from hfload.chat.request import Request
from hfload.dataset.rows import Layout, Record
from hfload.dataset.samples import SAMPLE_COLUMNS, Result, Sample
from hfload.dataset.shapes import Chat, Text
from hfload.dataset.texts import tokenize_texts
from hfload.errors import ArgumentError, HfloadError, MessageError, show
from hfload.tokenizer import Tokenizer, chats_of

_SIDES = ("chosen", "rejected")


class RowTokenizer:
    """A tokenizer with the options that hold for every row. `given` are `TokenizeOptions`."""

    def __init__(self, tokenizer: Tokenizer, given: Mapping[str, Any], keep: Iterable[str], per_turn: bool) -> None:
        self.keep = _read_keep(keep)
        self._tokenizer = tokenizer
        self._given = given
        self._options = chats_of(tokenizer).read_options(given)  # a bad one fails before any row does
        self._per_turn = per_turn
        if per_turn and self._options.train_on == "all":
            raise ArgumentError("per_turn=True trains each reply once, and train_on='all' every token; pass only one")

    def tokenize(self, record: Record, layout: Layout) -> list[Result]:
        """The row's one result, or with `per_turn` as many as its replies need. `layout` is that of its dataset."""
        if record.layout != layout:
            remedy = "put each kind of row in a dataset of its own"
            if record.layout.has_label != layout.has_label:
                remedy += ", or if the label is no verdict on the answer, copy it with keep='label'"
            raise MessageError(f"the row has {record.layout}, but the first row has {layout}; {remedy}")
        texts = [example for example in record.examples if isinstance(example, Text)]
        if texts:
            return [Result(tokenize_texts(self._tokenizer, texts, self._options), record.copied)]
        chats = [example for example in record.examples if isinstance(example, Chat)]
        if layout.is_pair:
            pair = [self._side(chat, record, side) for chat, side in zip(chats, _SIDES, strict=True)]
            return [Result(pair, record.copied)]
        return [Result([sample], record.copied) for sample in self._samples(chats[0], record)]

    def _side(self, chat: Chat, record: Record, side: str) -> Sample:
        try:
            samples = self._samples(chat, record)
        except HfloadError as error:
            raise type(error)(f"{side}: {error}") from None
        if len(samples) != 1:
            raise MessageError(f"{side}: its replies need {len(samples)} samples, and a pair has one; drop per_turn=")
        return samples[0]

    def _samples(self, chat: Chat, record: Record) -> list[Sample]:
        chats = chats_of(self._tokenizer)
        request = self._read(chat.prompt + chat.completion, record)
        options = self._options
        if options.train_on != "all":
            if chat.prompt:
                request = self._without_the_prompts_replies(request, chat, record)
            elif record.layout.has_label:
                options = replace(options, train_on="last")
        if self._per_turn:
            return [_sample_of(turn) for turn in chats.tokenize_turns(request, options)]
        return [_sample_of(chats.tokenize(request, options))]

    def _read(self, messages: list[Any], record: Record) -> Request:
        conversation = {"messages": messages, **record.options}
        return read_conversation_with_options(chats_of(self._tokenizer), conversation, self._given)

    def _without_the_prompts_replies(self, request: Request, chat: Chat, record: Record) -> Request:
        """The prompt is read alone to count its messages, since some shapes of message are split or joined."""
        prompt = self._read(chat.prompt, record).messages
        if prompt[-1]["role"] == "assistant" and _opens_with_a_reply(request, len(prompt)):
            raise MessageError(
                "the prompt ends in a reply and the answer starts with one, so they cannot be trained apart; "
                "end the prompt with a user's message or a tool's result"
            )
        replies = {index for index, message in enumerate(prompt) if message["role"] == "assistant"}
        conversation = request.conversation
        return request._replace(conversation=conversation._replace(masked=conversation.masked | replies))


def _opens_with_a_reply(request: Request, start: int) -> bool:
    return start >= len(request.messages) or request.messages[start]["role"] == "assistant"


def _sample_of(chat: TokenizedChat) -> Sample:
    """The mask is worked out here, and may raise `MaskError`."""
    mask = state_of(chat).mask
    return Sample(chat.ids, mask.trained(), chat.notes)


def _read_keep(keep: Iterable[str]) -> tuple[str, ...]:
    names = [keep] if isinstance(keep, str) or not isinstance(keep, Iterable) else list(keep)
    for name in names:
        if not isinstance(name, str):
            raise ArgumentError(f"keep has {show(name)}; pass the names of columns")
        if name in SAMPLE_COLUMNS:
            raise ArgumentError(f"the column {name!r} cannot be kept, since the output has its own; rename it first")
    return tuple(dict.fromkeys(names))
