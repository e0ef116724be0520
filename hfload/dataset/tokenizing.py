"""Turn rows into rows of ids, a group of them at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter
from typing import Any, TypeVar

from hfload.chat.batches import with_own_options
from hfload.chat.chat_tokenizer import reusable
from hfload.chat.encoding import TokenizedChat, state_of
from hfload.chat.rendering import Rendering
from hfload.chat.request import Request
from hfload.chat.turn_samples import Draft, longest_draft, read_for_training, tokenize_draft, trained_replies
from hfload.dataset.columns import Roles
from hfload.dataset.examples import ChatExample, RecordedExample, TextExample
from hfload.dataset.rows import Layout, RowReader, TrainingRow
from hfload.dataset.samples import (
    SAMPLE_COLUMNS,
    OutputRow,
    Sample,
    SampleColumns,
    columns_of_samples,
    recorded_sample,
    tokenize_texts,
)
from hfload.errors import ArgumentError, HfloadError, MessageError, TooLongError, show
from hfload.tokenizer import Tokenizer, chats_of

_GROUP_ROWS = 128
_SIDES = ("chosen", "rejected")
_TRAINED = attrgetter("trained")

Done = TypeVar("Done")


@dataclass
class TokenizedRow:
    """A row of the input on its way to the rows of the output. Each step fills in one field."""

    row: TrainingRow
    requests: list[Request] = field(default_factory=list)  # for each of its chats
    texts: list[Draft | Rendering | None] = field(default_factory=list)  # likewise
    chats: list[list[TokenizedChat]] = field(default_factory=list)  # likewise
    outputs: list[OutputRow] = field(default_factory=list)
    lacks_training: bool = False  # it, or a sample of it, has nothing to train


class RowTokenizer:
    """A tokenizer with the options that hold for every row. They are `BatchTokenizer`'s."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        given: Mapping[str, Any],
        *,
        keep: Iterable[str] = (),
        columns: Mapping[str, str] | None = None,
        per_turn: bool = True,
        attention_mask: bool = False,
    ) -> None:
        self.tokenizer = tokenizer
        self._given = reusable({"add_eos": True, **given})
        self._options = chats_of(tokenizer).read_options(self._given)  # a bad one fails before any row does
        self._attention_mask = attention_mask
        self.reader = RowReader(Roles(columns), _read_keep(keep), self._given.get("tools"))
        self.makes_prompts = bool(given.get("add_generation_prompt") or given.get("continue_final_message"))
        self._per_turn = per_turn and self._options.train_on != "all" and not self.makes_prompts
        if self._per_turn:
            self._options = replace(self._options, as_served=True)

    def columns_of(self, layout: Layout) -> tuple[SampleColumns, ...]:
        return columns_of_samples(is_pair=layout.is_pair, attention_mask=self._attention_mask)

    def tokenize(
        self, rows: Sequence[Any], read: Callable[[Any], TrainingRow], layout: Layout | None = None
    ) -> Iterator[TokenizedRow | HfloadError]:
        """What becomes of each row, in order. All must have the dataset's `layout`.

        One row's work runs through more code and tables than the processor's caches hold. Taking a whole group through
        each step before the next saves a tenth to a fifth of the time.
        """
        for first in range(0, len(rows), _GROUP_ROWS):
            group: list[TokenizedRow | HfloadError] = []
            for row in rows[first : first + _GROUP_ROWS]:
                try:
                    group.append(TokenizedRow(_with_layout(read(row), layout)))
                except HfloadError as error:
                    group.append(error)
            for step in (self._read_chats, self._render, self._encode, self._mask):
                for index, work in enumerate(group):
                    try:
                        if isinstance(work, TokenizedRow):
                            step(work)
                    except HfloadError as error:
                        group[index] = error
            yield from group

    # The steps

    def _read_chats(self, work: TokenizedRow) -> None:
        chats = [example for example in work.row.examples if isinstance(example, ChatExample)]
        given = with_own_options(self._given, work.row.options) if work.row.options else self._given
        requests = _by_side(partial(self._request, given, work.row.layout), chats)
        work.requests = read_for_training(chats_of(self.tokenizer).templates, requests, given)

    def _render(self, work: TokenizedRow) -> None:
        work.texts = _by_side(self._rendered, work.requests)

    def _encode(self, work: TokenizedRow) -> None:
        work.chats = _by_side(self._encoded, work.requests, work.texts)
        if len(work.chats) > 1:
            work.chats = self._with_one_prompt(work)

    def _mask(self, work: TokenizedRow) -> None:
        row = work.row
        if work.chats:
            outputs = [list(map(Sample.of, chats)) for chats in zip(*work.chats, strict=True)]
        elif isinstance(row.examples[0], RecordedExample):
            outputs = [[recorded_sample(self.tokenizer, row.examples[0], self._options)]]
        else:
            texts = [example for example in row.examples if isinstance(example, TextExample)]
            outputs = [tokenize_texts(self.tokenizer, texts, self._options)]
        work.lacks_training = not outputs and not self.makes_prompts
        for samples in outputs:
            if row.layout.is_pair and self._options.truncation == "left":
                samples = _cut_to_one_prompt(samples)
            trains = all(map(_TRAINED, samples))
            work.lacks_training |= not trains and not self.makes_prompts
            if trains or not self._per_turn:
                work.outputs.append(OutputRow(samples, row.copied))

    # One chat

    def _request(self, given: Mapping[str, Any], layout: Layout, chat: ChatExample) -> Request:
        """The whole chat, with the replies in its prompt masked. A label is for the last reply."""
        templates = chats_of(self.tokenizer).templates
        request = templates.read(chat.prompt + chat.completion, given)
        if self._options.train_on == "all" or not (chat.prompt or layout.has_label):
            return request
        roles = [message["role"] for message in request.messages]
        if chat.prompt:  # it is read alone to count its messages: reading splits Anthropic's, and joins some items
            start = len(templates.read(chat.prompt, {**given, "media_tokens": None}).messages)
            if roles[start - 1] == "assistant" and roles[start : start + 1] in ([], ["assistant"]):
                raise MessageError(
                    "the prompt ends in a reply and the answer starts with one, so they cannot be trained apart; "
                    "end the prompt with a user's message or a tool's result"
                )
        else:
            start = max((index for index, role in enumerate(roles) if role == "assistant"), default=0)
            while start and roles[start - 1] == "assistant":  # a reply may be several messages
                start -= 1
        replies = {index for index in range(start) if roles[index] == "assistant"}
        conversation = request.conversation
        return request._replace(conversation=conversation._replace(masked=conversation.masked | replies))

    def _rendered(self, request: Request) -> Draft | Rendering | None:
        chats = chats_of(self.tokenizer)
        if self._per_turn and not request.continued_field:
            return longest_draft(request, chats.profile_for(request), self._options)
        return chats.render(request)

    def _encoded(self, request: Request, text: Draft | Rendering | None) -> list[TokenizedChat]:
        encoder = chats_of(self.tokenizer).encoder
        if isinstance(text, Rendering):
            return [encoder.tokenize(text, self._options)]
        return tokenize_draft(encoder, request, text, self._options)

    def _with_one_prompt(self, work: TokenizedRow) -> list[list[TokenizedChat]]:
        """Both answers of a pair must follow the same prompt, so turns that one has lost are dropped for both."""
        for side, chats in zip(_SIDES, work.chats, strict=True):
            if len(chats) != 1:
                raise MessageError(
                    f"{side}: its replies need {len(chats)} samples, and a pair has room for one; "
                    "make each answer one turn, or pass per_turn=False"
                )
        dropped = max((state_of(chat).dropped for [chat] in work.chats), key=len)
        evened = []
        for request, [chat] in zip(work.requests, work.chats, strict=True):
            if state_of(chat).dropped != dropped:
                if dropped.stop >= min(trained_replies(request), default=0):
                    raise TooLongError("one answer fits max_length only without the prompt; raise max_length")
                kept = [index for index in range(len(request.messages)) if index not in dropped]
                shorter = request._replace(conversation=request.conversation.select(kept))
                [chat] = self._encoded(shorter, self._rendered(shorter))
            evened.append([chat])
        return evened


def _with_layout(row: TrainingRow, layout: Layout | None) -> TrainingRow:
    if layout is None or row.layout == layout:
        return row
    remedy = "put each kind of row in a dataset of its own"
    if row.layout.has_label != layout.has_label:
        remedy += ", or if the label is no verdict on the answer, copy it with keep='label'"
    raise MessageError(f"the row has {row.layout}, but the first row has {layout}; {remedy}")


def _by_side(step: Callable[..., Done], *lists: Sequence[Any]) -> list[Done]:
    """`map` over a row's one chat, or over both of a pair. Then an error says which it is of."""
    if len(lists[0]) < len(_SIDES):
        return list(map(step, *lists))
    done = []
    for side, *arguments in zip(_SIDES, *lists, strict=True):
        try:
            done.append(step(*arguments))
        except HfloadError as error:
            raise type(error)(f"{side}: {error}") from None
    return done


def _cut_to_one_prompt(pair: list[Sample]) -> list[Sample]:
    """A cut from the left takes more of the prompt where the answer is longer. Take as much from the other."""
    if not any(sample.was_cut for sample in pair) or not all(sample.trained for sample in pair):
        return pair
    shortest = min(sample.trained[0][0] for sample in pair)
    return [sample.cut(range(sample.trained[0][0] - shortest, len(sample.ids))) for sample in pair]


def _read_keep(keep: Iterable[str]) -> tuple[str, ...]:
    names = [keep] if isinstance(keep, str) or not isinstance(keep, Iterable) else list(keep)
    for name in names:
        if not isinstance(name, str):
            raise ArgumentError(f"keep has {show(name)}; pass the names of columns")
        if name in SAMPLE_COLUMNS:
            raise ArgumentError(f"the column {name!r} cannot be kept, since the output has its own; rename it first")
    return tuple(dict.fromkeys(names))
