"""Encode texts and pairs into transformers' rows, and tidy decoded text as it does."""

from dataclasses import dataclass

from hfload.base.engine import Engine
from hfload.base.frame import Frame, still_needed
from hfload.base.tokenizers import HuggingFaceTokenizer
from hfload.compat.arguments import Row, TextPair
from hfload.compat.batches import Shaping
from hfload.tokenizer import Tokenizer

_JOINED_TO_THE_WORD_BEFORE = (".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re")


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
        seconds = iter(self._encode([pair.second for pair in pairs if pair.second is not None]))
        firsts = self._encode([pair.first for pair in pairs])
        rows = []
        for pair, first in zip(pairs, firsts, strict=True):
            second = None if pair.second is None else next(seconds)
            rows.append(self._row(first, second))
        return rows

    def _encode(self, texts: list[str]) -> list[list[int]]:
        return self.tokenizer.encode_batch(
            texts, add_bos=False, add_eos=False, allowed_special=() if self.split_special_tokens else "all"
        )

    def _row(self, first: list[int], second: list[int] | None) -> Row:
        """Lay out prefix, first, middle, second and suffix: for BERT, [CLS] first [SEP] second [SEP]."""
        prefix = still_needed(self.frame.prefix, first)
        middle: tuple[int, ...] = ()
        suffix = self.frame.suffix
        last_type = 0
        if second is not None:
            middle = self.frame.middle
            suffix = self.frame.pair_suffix
            last_type = self.frame.second_type
        first, second = self.shaping.fit(first, second or [], overhead=len(prefix) + len(middle) + len(suffix))

        ids = [*prefix, *first, *middle, *second, *suffix]
        types = [0] * (len(prefix) + len(first)) + list(self.frame.middle_types[: len(middle)])
        types += [last_type] * (len(ids) - len(types))
        special = [1] * len(prefix) + [0] * len(first) + [1] * len(middle) + [0] * len(second) + [1] * len(suffix)
        row = {
            "input_ids": ids,
            "token_type_ids": types,
            "attention_mask": [1] * len(ids),
            "special_tokens_mask": special,
        }
        return {key: row[key] for key in self.keys}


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
