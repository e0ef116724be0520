"""What a row becomes: ids, and which of them are trained.

A chat gets them from the chat layer. Text that gets no template is tokenized here, and has TRL's ids.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from hfload.base.inputs import require_text
from hfload.chat.encoding import EncodeOptions, TokenizedChat, TokenRange, cut_ranges, labels_of, state_of
from hfload.chat.encoding.truncation import end_that_fills, kept_by_a_cut
from hfload.chat.profile import Profile
from hfload.chat.profile.samples import USER
from hfload.dataset.columns import giving
from hfload.dataset.examples import RecordedExample, TextExample
from hfload.edges import ids_after
from hfload.errors import MessageError, TemplateError, TokenError, TooLongError, show
from hfload.notes import Note
from hfload.prefixes import common_prefix_length
from hfload.tokenizer import Tokenizer, chats_of

SPELLED_OUT = Note(
    "text_escaped",
    "special tokens in text that gets no template were encoded as plain text; "
    "if they are meant as tokens, pass allowed_special='all'",
)
_SHOWN_CHARACTERS = 20  # on each side of where a prompt meets its answer, in an error


class Sample(NamedTuple):
    """One sequence to train on."""

    ids: list[int]
    trained: list[TokenRange]
    notes: Sequence[Note] = ()
    was_cut: bool = False
    was_escaped: bool = False
    replies_without_reasoning: int = 0  # trained ones, whose reasoning the template left out
    chat: TokenizedChat | None = None  # that it was made of

    @classmethod
    def of(cls, chat: TokenizedChat) -> "Sample":
        """The mask is worked out here, and may raise `MaskError`."""
        state = state_of(chat)
        lost = len(state.mask.replies_without_reasoning())
        return cls(chat.ids, state.mask.trained(), chat.notes, state.was_cut, state.was_escaped, lost, chat)

    def labels(self) -> list[int]:
        return labels_of(self.ids, self.trained)

    def cut(self, kept: range) -> "Sample":
        """Only these of its tokens."""
        ids = self.ids[kept.start : kept.stop]
        return self._replace(ids=ids, trained=cut_ranges(self.trained, kept), was_cut=True, chat=None)

    def fitted(self, options: EncodeOptions) -> "Sample":
        """A sample that has no turns, cut to `max_length`."""
        limit = options.max_length
        if limit is None or len(self.ids) <= limit:
            return self
        if options.truncation not in ("left", "right"):
            raise TooLongError(
                f"the row has at least {len(self.ids)} tokens, over max_length={limit}, and no turns to drop; shorten "
                "it, raise max_length, or pass truncation='left' or 'right'"
            )
        return self.cut(kept_by_a_cut(len(self.ids), limit, options.truncation))


class OutputRow(NamedTuple):
    samples: Sequence[Sample]  # one, or the chosen and the rejected
    copied: dict[str, Any]


class SampleColumns(NamedTuple):
    """The names of the columns that hold a sample."""

    ids: str
    labels: str
    attention_mask: str | None  # all ones, for the trainers that want it


def columns_of_samples(*, is_pair: bool, attention_mask: bool) -> tuple[SampleColumns, ...]:
    """The columns for each of an output row's samples."""
    prefixes = ("chosen_", "rejected_") if is_pair else ("",)
    return tuple(
        SampleColumns(f"{prefix}input_ids", f"{prefix}labels", f"{prefix}attention_mask" if attention_mask else None)
        for prefix in prefixes
    )


SAMPLE_COLUMNS = ("input_ids", "labels", "chosen_input_ids", "chosen_labels", "rejected_input_ids", "rejected_labels")


def recorded_sample(tokenizer: Tokenizer, example: RecordedExample, options: EncodeOptions) -> Sample:
    """The very ids that were served and sampled. Not even a stop token is added to a reply that was cut off."""
    if options.train_on != "assistant":
        raise MessageError(f"a record trains the ids that were sampled; leave out train_on={options.train_on!r}")
    example.rollout.require_vocabulary(tokenizer)
    return Sample(example.rollout.ids, example.rollout.trained).fitted(options)


# Text that gets no template


def tokenize_texts(tokenizer: Tokenizer, texts: Sequence[TextExample], options: EncodeOptions) -> list[Sample]:
    """A sample for one text, or for each of a pair.

    A token that straddles the end of the prompt is trained. The two of a pair are then both trained from there, so that
    the same stretch of text is compared.
    """
    is_rendered = _is_a_rendered_chat(tokenizer, texts[0].prompt + texts[0].completion)
    for text in texts:
        if text.open_column and not is_rendered and tokenizer.config.templates:
            raise _question_of_a_template(text, text.open_column)
    parts = [_needed_part(tokenizer, text, options) for text in texts]
    samples = [_whole_sample(tokenizer, part, options, is_rendered) for part in parts]
    starts = [sample.trained[0][0] for sample in samples]
    if options.train_on == "all":
        starts = [0] * len(starts)
    elif len({part.prompt for part in parts}) == 1:
        starts = [min(starts)] * len(starts)
    return [
        sample._replace(trained=[(start, len(sample.ids))] if start < len(sample.ids) else []).fitted(options)
        for sample, start in zip(samples, starts, strict=True)
    ]


def _question_of_a_template(text: TextExample, name: str) -> MessageError:
    """TRL joins the two strings, and mlx-lm makes them a user's message and a reply."""
    joined = text.prompt[-_SHOWN_CHARACTERS:] + text.completion[:_SHOWN_CHARACTERS]
    return MessageError(
        f"{name!r} and its answer may be a chat, or one text that reads {show(joined)}; which is it? For a chat pass "
        f"{giving(name, 'instruction')}, and for text {giving(name, 'raw_prompt')}"
    )


def _is_a_rendered_chat(tokenizer: Tokenizer, text: str) -> bool:
    """Whether the model's own template wrote it: it starts as a chat does, and has the header of a reply."""
    with suppress(TemplateError, TokenError):  # the model has no template that works
        starts, header = chats_of(tokenizer).default_profile().made(_signs_of_a_chat)
        return header in text and text.lstrip().removeprefix(tokenizer.config.bos_token or "").lstrip().startswith(
            starts
        )
    return False


def _signs_of_a_chat(profile: Profile) -> tuple[tuple[str, ...], str]:
    """The first words with which its chats start after BOS, and what the generation prompt adds to every reply."""
    turns = profile.turns
    header = turns.headers["user"]
    if header is None:
        return (), ""
    first_turn = profile.sampler().traced(USER).before(0) or ""
    openings = [text.strip().removeprefix(turns.bos_token) for text in (first_turn, turns.openings["system"])]
    openings.append(turns.openings["user"])
    starts = tuple(text.split()[0] for text in openings if text.strip())
    return starts, (header.core.removeprefix(header.closing).strip() or header.core.strip())


def _needed_part(tokenizer: Tokenizer, text: TextExample, options: EncodeOptions) -> TextExample:
    """The text, or if it is huge, enough of the end that truncation keeps. Encoding 20 MB whole can take 3 GB."""
    if options.max_length is None:
        return text
    whole = text.prompt + text.completion
    kept = end_that_fills(whole, options.max_length, options.truncation, chats_of(tokenizer).engine)
    if kept is None:
        return text
    seam = min(max(len(text.prompt), kept.start), kept.stop)
    return TextExample(whole[kept.start : seam], whole[seam : kept.stop])


def _whole_sample(tokenizer: Tokenizer, text: TextExample, options: EncodeOptions, is_rendered: bool) -> Sample:
    """Its one trained range starts where the prompt ends, and may be empty."""
    engine = chats_of(tokenizer).engine
    whole = require_text(text.prompt + text.completion)
    spelled = {match.token.content for match in engine.added.find(whole)}
    refused: set[str] = set()
    if not is_rendered:
        refused = spelled.intersection(engine.added.special) - {*options.allowed, *_edge_tokens(tokenizer, whole)}
    allowed = engine.added.by_text.keys() & spelled.union(options.allowed) - refused

    ids = tokenizer.encode(whole, add_eos=False, allowed_special=allowed)
    start = 0
    if text.prompt:
        start = common_prefix_length(tokenizer.encode(text.prompt, add_eos=False, allowed_special=allowed), ids)
    ending = list(ids_after(engine, tokenizer.config, options.add_eos))
    if ids[-len(ending) :] != ending and not (is_rendered and _ends_in_a_stop(tokenizer, whole)):
        ids += ending
    return Sample(ids, [(start, len(ids))], [SPELLED_OUT] if refused else [], was_escaped=bool(refused))


def _edge_tokens(tokenizer: Tokenizer, text: str) -> Collection[str]:
    """A BOS that only opens the text and an EOS that only ends it stand for the ones that would be added."""
    bos = tokenizer.config.bos_token or ""
    eos = tokenizer.config.eos_token or ""
    inside = text.removeprefix(bos).removesuffix(eos)
    return [token for token in (bos, eos) if token not in inside]


def _ends_in_a_stop(tokenizer: Tokenizer, text: str) -> bool:
    stops = filter(None, map(tokenizer.id_to_token, tokenizer.stop_ids))
    return text.rstrip().endswith(tuple(stops))
