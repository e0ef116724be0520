"""Encode texts and pairs into transformers' rows, and tidy decoded text as it does."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from hfload.base.engine import Engine
from hfload.base.frame import Frame, still_needed
from hfload.base.offsets import Span, token_offsets
from hfload.base.protocol import AllowedSpecial
from hfload.base.tokenizers import HuggingFaceTokenizer
from hfload.compat.arguments import Row, TextPair
from hfload.compat.batches import NO_OFFSETS, Shaping
from hfload.tokenizer import Tokenizer, chats_of

_JOINED_TO_THE_WORD_BEFORE = (".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re")


class Encoded(NamedTuple):
    """A text, and its ids with nothing around them."""

    text: str
    ids: list[int]


@dataclass(frozen=True, kw_only=True)
class TextEncoder:
    """The settings of one call, by which it makes its rows."""

    tokenizer: Tokenizer
    frame: Frame
    shaping: Shaping
    keys: list[str]  # what each row holds, in order
    split_special_tokens: bool

    def rows(self, pairs: list[TextPair]) -> list[Row]:
        """A framed and truncated row for each text or pair. They are not padded yet."""
        seconds = iter(self.encode([pair.second for pair in pairs if pair.second is not None]))
        firsts = self.encode([pair.first for pair in pairs])
        rows = []
        for pair, first in zip(pairs, firsts, strict=True):
            second = None if pair.second is None else next(seconds)
            rows.append(self.row(first, second))
        return rows

    def encode(self, texts: list[str]) -> list[Encoded]:
        """Each text's own tokens, with nothing around them."""
        allowed: AllowedSpecial = () if self.split_special_tokens else "all"
        batch = self.tokenizer.encode_batch(texts, add_bos=False, add_eos=False, allowed_special=allowed)
        return [Encoded(text, ids) for text, ids in zip(texts, batch, strict=True)]

    def row(self, first: Encoded, second: Encoded | None = None) -> Row:
        """Lay out prefix, first, middle, second and suffix: for BERT, [CLS] first [SEP] second [SEP]."""
        frame = self.frame
        prefix = still_needed(frame.prefix, first.ids)
        if second is None:
            second = Encoded("", [])
            middle: tuple[int, ...] = ()
            suffix = frame.suffix
            suffix_types = frame.suffix_types or (0,) * len(suffix)
        else:
            middle = frame.middle
            suffix = frame.pair_suffix
            suffix_types = frame.pair_suffix_types or (frame.second_type,) * len(suffix)
        overhead = len(prefix) + len(middle) + len(suffix)
        first_ids, second_ids = self.shaping.fit(first.ids, second.ids, overhead)

        def framed(filler: Any, firsts: list[Any], seconds: list[Any]) -> list[Any]:
            return [filler] * len(prefix) + firsts + [filler] * len(middle) + seconds + [filler] * len(suffix)

        ids = [*prefix, *first_ids, *middle, *second_ids, *suffix]
        row: Row = {"input_ids": ids, "attention_mask": [1] * len(ids)}
        if "token_type_ids" in self.keys:
            row["token_type_ids"] = [
                *(frame.prefix_types[: len(prefix)] or [0] * len(prefix)),
                *[0] * len(first_ids),
                *frame.middle_types[: len(middle)],
                *[frame.second_type] * len(second_ids),
                *suffix_types,
            ]
        if "special_tokens_mask" in self.keys:
            row["special_tokens_mask"] = framed(1, [0] * len(first_ids), [0] * len(second_ids))
        if "offset_mapping" in self.keys:
            offsets = self.shaping.fit(self._offsets(first), self._offsets(second), overhead)
            row["offset_mapping"] = framed(NO_OFFSETS, *offsets)
        return {key: row[key] for key in self.keys}

    def _offsets(self, encoded: Encoded) -> list[Span]:
        return token_offsets(chats_of(self.tokenizer).engine, encoded.text, encoded.ids)


def clean_up_spaces(text: str, engine: Engine) -> str:
    """Undo the spaces that a vocabulary such as BERT's puts around punctuation: "it ' s me ." becomes "it's me.".

    BPE and the other engines keep a text's own spaces, so their text is left alone.
    """
    if not isinstance(engine, HuggingFaceTokenizer) or engine.pipeline.is_bpe:
        return text
    text = text.replace(" ' ", "'")
    for ending in _JOINED_TO_THE_WORD_BEFORE:
        text = text.replace(f" {ending}", ending)
    return text
