"""Tokenize what gets no template: a text, or a prompt and a completion that are strings. The ids are TRL's."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from hfload.base.inputs import require_text
from hfload.chat.encoding import NOTHING_TO_TRAIN, EncodeOptions
from hfload.dataset.samples import Sample
from hfload.dataset.shapes import Text
from hfload.edges import ids_after
from hfload.errors import TooLongError
from hfload.notes import Note
from hfload.tokenizer import Tokenizer, chats_of

# With a max_length, a text longer than both of these is encoded only as far as it has to be.
_WINDOW_CHARACTERS = 1 << 18
_WINDOW_CHARACTERS_PER_ID = 16
_SPARE_IDS = 1024  # between the ids that are kept and the edge of the window, where they could differ from the whole's

SPELLED_OUT = Note(
    "text_escaped",
    "special tokens in text that gets no template were encoded as plain text; "
    "if it was rendered already, pass allowed_special='all'",
)


class _Encoded(NamedTuple):
    ids: list[int]
    prompt_length: int  # in ids
    notes: list[Note]


def tokenize_texts(tokenizer: Tokenizer, texts: Sequence[Text], options: EncodeOptions) -> list[Sample]:
    """A sample for one text, or for each of a pair.

    A token that straddles the end of the prompt is trained. The two of a pair are then both trained from there, so that
    the same stretch of text is compared.
    """
    parts = [_needed_part(tokenizer, text, options) for text in texts]
    encoded = [_encode(tokenizer, part, options) for part in parts]
    starts = [each.prompt_length for each in encoded]
    if options.train_on == "all":
        starts = [0] * len(starts)
    elif len({part.prompt for part in parts}) == 1:
        starts = [min(starts)] * len(starts)
    return [_fitted(each, start, options) for each, start in zip(encoded, starts, strict=True)]


def _needed_part(tokenizer: Tokenizer, text: Text, options: EncodeOptions) -> Text:
    """The text, or if it is huge, enough of the end that truncation keeps. Encoding 20 MB whole can take 3 GB."""
    if options.max_length is None:
        return text
    window = max(_WINDOW_CHARACTERS, options.max_length * _WINDOW_CHARACTERS_PER_ID)
    while window < len(text.prompt) + len(text.completion):
        part = _last(text, window) if options.truncation == "left" else _first(text, window)
        if len(_encode(tokenizer, part, options).ids) > options.max_length + _SPARE_IDS:
            return part
        window *= 2
    return text


def _first(text: Text, characters: int) -> Text:
    prompt = text.prompt[:characters]
    return Text(prompt, text.completion[: characters - len(prompt)])


def _last(text: Text, characters: int) -> Text:
    completion = text.completion[-characters:]
    return Text(text.prompt[len(text.prompt) + len(completion) - characters :], completion)


def _encode(tokenizer: Tokenizer, text: Text, options: EncodeOptions) -> _Encoded:
    engine = chats_of(tokenizer).engine
    whole = require_text(text.prompt + text.completion)
    spelled = {match.token.content for match in engine.added.find(whole)}
    refused = spelled.intersection(engine.added.special) - {*options.allowed, *_edge_tokens(tokenizer, whole)}
    allowed = engine.added.by_text.keys() & spelled.union(options.allowed) - refused

    ids = tokenizer.encode(whole, add_eos=False, allowed_special=allowed)
    prompt_length = 0
    if text.prompt:
        prompt_length = _shared_length(tokenizer.encode(text.prompt, add_eos=False, allowed_special=allowed), ids)
    ending = list(ids_after(engine, tokenizer.config, options.add_eos))
    if ids[-len(ending) :] != ending:
        ids += ending
    return _Encoded(ids, prompt_length, [SPELLED_OUT] if refused else [])


def _edge_tokens(tokenizer: Tokenizer, text: str) -> Collection[str]:
    """A BOS that only opens the text and an EOS that only ends it stand for the ones that would be added."""
    bos = tokenizer.config.bos_token or ""
    eos = tokenizer.config.eos_token or ""
    inside = text.removeprefix(bos).removesuffix(eos)
    return [token for token in (bos, eos) if token not in inside]


def _shared_length(prompt: list[int], whole: list[int]) -> int:
    if whole[: len(prompt)] == prompt:
        return len(prompt)
    differences = (index for index, (own, other) in enumerate(zip(prompt, whole, strict=False)) if own != other)
    return next(differences, len(whole))


def _fitted(encoded: _Encoded, start: int, options: EncodeOptions) -> Sample:
    """The sample that is trained from `start` on, cut to `max_length`."""
    ids = encoded.ids
    notes = encoded.notes
    limit = options.max_length
    if limit is not None and len(ids) > limit:
        if options.truncation not in ("left", "right"):
            raise TooLongError(
                f"the text has at least {len(ids)} tokens, over max_length={limit}, and no turns to drop; shorten it, "
                "raise max_length, or pass truncation='left' or 'right'"
            )
        dropped = len(ids) - limit if options.truncation == "left" else 0
        ids = ids[dropped : dropped + limit]
        start = max(start - dropped, 0)
        notes = [*notes, Note("truncated", f"cut from the {options.truncation} to fit max_length={limit}")]
    if start >= len(ids):
        return Sample(ids, [], [*notes, NOTHING_TO_TRAIN])
    return Sample(ids, [(start, len(ids))], notes)
