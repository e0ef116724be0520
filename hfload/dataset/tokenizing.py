"""Turn a row that has been read into rows of ids."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from hfload.chat.batches import read_conversation_with_options, reusable
from hfload.chat.encoding import TokenizedChat, state_of
from hfload.chat.request import ChatMessage, Request
from hfload.dataset.rows import Layout, Record
from hfload.dataset.samples import SAMPLE_COLUMNS, Result, Sample
from hfload.dataset.shapes import Chat, Text
from hfload.dataset.stages import Stages
from hfload.dataset.texts import tokenize_texts
from hfload.errors import ArgumentError, HfloadError, MessageError, TooLongError, show
from hfload.tokenizer import Tokenizer, chats_of

_SIDES = ("chosen", "rejected")


class TokenizedRow(NamedTuple):
    """A row of the input, and the rows of the output that it became."""

    record: Record
    results: list[Result]


class RowTokenizer:
    """A tokenizer with the options that hold for every row. `given` are `TokenizeOptions`."""

    def __init__(self, tokenizer: Tokenizer, given: Mapping[str, Any], keep: Iterable[str], per_turn: bool) -> None:
        self.keep = _read_keep(keep)
        self._tokenizer = tokenizer
        self._given = reusable(given)
        self._options = chats_of(tokenizer).read_options(self._given)  # a bad one fails before any row does
        self._per_turn = per_turn
        if per_turn and self._options.train_on == "all":
            raise ArgumentError("per_turn=True trains each reply once, and train_on='all' every token; pass only one")

    def tokenize(self, record: Record, layout: Layout) -> Stages[list[Result]]:
        """The row's one result, or with `per_turn` as many as its replies need. `layout` is that of its dataset."""
        if record.layout != layout:
            remedy = "put each kind of row in a dataset of its own"
            if record.layout.has_label != layout.has_label:
                remedy += ", or if the label is no verdict on the answer, copy it with keep='label'"
            raise MessageError(f"the row has {record.layout}, but the first row has {layout}; {remedy}")
        texts = [example for example in record.examples if isinstance(example, Text)]
        chats = [example for example in record.examples if isinstance(example, Chat)]
        if texts:
            samples = tokenize_texts(self._tokenizer, texts, self._options)
        elif layout.is_pair:
            samples = yield from self._pair(chats, record)
        else:
            tokenized = yield from self._tokenize(self._request(chats[0], record), chats[0], record)
            return [Result([_sample_of(chat)], record.copied) for chat in tokenized]
        if layout.is_pair and self._options.truncation == "left":
            samples = _cut_to_one_prompt(samples)
        return [Result(samples, record.copied)]

    def _pair(self, chats: list[Chat], record: Record) -> Stages[list[Sample]]:
        """Both answers must follow the same prompt, so turns that are dropped for one are dropped for both."""
        sides = dict(zip(_SIDES, chats, strict=True))
        tokenized = {}
        for side, example in sides.items():
            tokenized[side] = yield from self._side(side, example, record)
        dropped = max((state_of(chat).dropped for chat in tokenized.values()), key=len)
        samples = []
        for side, chat in tokenized.items():
            if state_of(chat).dropped != dropped:
                chat = yield from self._side(side, sides[side], record, dropped)
            samples.append(_sample_of(chat))
        return samples

    def _side(self, side: str, chat: Chat, record: Record, dropped: range = range(0)) -> Stages[TokenizedChat]:
        try:
            request = self._request(chat, record)
            if dropped:
                if dropped.stop >= len(self._read_prompt(chat, record)):
                    raise TooLongError("the other answer fits max_length only without the prompt; raise max_length")
                kept = [index for index in range(len(request.messages)) if index not in dropped]
                request = request._replace(conversation=request.conversation.select(kept))
            tokenized = yield from self._tokenize(request, chat, record)
            if len(tokenized) != 1:
                raise MessageError(f"per_turn=True makes {len(tokenized)} samples of it, and a pair has room for one")
        except HfloadError as error:
            raise type(error)(f"{side}: {error}") from None
        return tokenized[0]

    def _tokenize(self, request: Request, chat: Chat, record: Record) -> Stages[list[TokenizedChat]]:
        options = self._options
        if record.layout.has_label and not chat.prompt and options.train_on != "all":
            options = replace(options, train_on="last")
        chats = chats_of(self._tokenizer)
        yield
        if self._per_turn:
            return chats.tokenize_turns(request, options)
        rendering = chats.render(request)
        yield
        tokenized = chats.encoder.tokenize(rendering, options)
        yield
        return [tokenized]

    def _request(self, chat: Chat, record: Record) -> Request:
        """The whole chat, with the replies in its prompt masked."""
        given = {"messages": chat.prompt + chat.completion, **record.options}
        request = read_conversation_with_options(chats_of(self._tokenizer), given, self._given)
        if not chat.prompt or self._options.train_on == "all":
            return request
        prompt = self._read_prompt(chat, record)
        if prompt[-1]["role"] == "assistant" and _opens_with_a_reply(request, len(prompt)):
            raise MessageError(
                "the prompt ends in a reply and the answer starts with one, so they cannot be trained apart; "
                "end the prompt with a user's message or a tool's result"
            )
        replies = {index for index, message in enumerate(prompt) if message["role"] == "assistant"}
        conversation = request.conversation
        return request._replace(conversation=conversation._replace(masked=conversation.masked | replies))

    def _read_prompt(self, chat: Chat, record: Record) -> list[ChatMessage]:
        """The prompt alone, to count its messages: reading splits Anthropic's, and joins the items of Responses."""
        if not chat.prompt:
            return []
        options = {**self._given, **record.options, "media_tokens": None}
        return chats_of(self._tokenizer).templates.read(chat.prompt, options).messages


def _opens_with_a_reply(request: Request, start: int) -> bool:
    return start >= len(request.messages) or request.messages[start]["role"] == "assistant"


def _sample_of(chat: TokenizedChat) -> Sample:
    """The mask is worked out here, and may raise `MaskError`."""
    mask = state_of(chat).mask
    return Sample(chat.ids, mask.trained(), chat.notes, len(mask.replies_without_reasoning()))


def _cut_to_one_prompt(pair: list[Sample]) -> list[Sample]:
    """A cut from the left takes more of the prompt where the answer is longer. Take as much from the other."""
    was_cut = any(note.kind == "truncated" for sample in pair for note in sample.notes)
    if not was_cut or not all(sample.trained for sample in pair):
        return pair
    prompt_lengths = [sample.trained[0][0] for sample in pair]
    evened = []
    for sample, length in zip(pair, prompt_lengths, strict=True):
        extra = length - min(prompt_lengths)
        trained = [(start - extra, stop - extra) for start, stop in sample.trained]
        evened.append(sample._replace(ids=sample.ids[extra:], trained=trained))
    return evened


def _read_keep(keep: Iterable[str]) -> tuple[str, ...]:
    names = [keep] if isinstance(keep, str) or not isinstance(keep, Iterable) else list(keep)
    for name in names:
        if not isinstance(name, str):
            raise ArgumentError(f"keep has {show(name)}; pass the names of columns")
        if name in SAMPLE_COLUMNS:
            raise ArgumentError(f"the column {name!r} cannot be kept, since the output has its own; rename it first")
    return tuple(dict.fromkeys(names))
