"""Encode texts and pairs into transformers' rows and `BatchEncoding`, and tidy decoded text, all by its rules."""

from collections import UserDict
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from hfload.base.engine import Engine
from hfload.base.frame import Frame, still_needed
from hfload.base.offsets import Offsets, token_offsets
from hfload.base.protocol import AllowedSpecial
from hfload.base.tokenizers import HuggingFaceTokenizer
from hfload.collate import SIDES, as_tensors, padded
from hfload.compat.arguments import Row, TextPair, enum_value
from hfload.errors import ArgumentError, TooLongError, require_choice
from hfload.tokenizer import Tokenizer, chats_of

# --- Truncating and padding ---

_PADDINGS = ("longest", "max_length", "do_not_pad")
_TRUNCATIONS = ("longest_first", "only_first", "only_second", "do_not_truncate")
_PADDING_ALIASES = {True: "longest", False: "do_not_pad", None: "do_not_pad"}
_TRUNCATION_ALIASES = {True: "longest_first", False: "do_not_truncate"}
NO_OFFSETS = (0, 0)  # those of a token that is not in the text
_FILLERS = {"attention_mask": 0, "special_tokens_mask": 1, "assistant_masks": 0, "offset_mapping": NO_OFFSETS}


class BatchEncoding(UserDict[str, Any]):
    """What `AutoTokenizer` returns: a dict of ids and masks, whose keys are also attributes.

    >>> batch = hfload.AutoTokenizer(tok)(["Hi", "the red fox"], padding=True)
    >>> batch.attention_mask
    [[1, 0, 0, 0], [1, 1, 1, 1]]
    """

    def __getattr__(self, name: str) -> Any:
        if name != "data" and name in self.data:  # there is no `data` yet while it is unpickled
            return self.data[name]
        raise AttributeError(f"BatchEncoding has no {name!r}: it holds ids and masks, without word ids")

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Move every torch tensor, with the arguments of `Tensor.to`, and return this batch. Lists stay as they are.

        >>> hfload.AutoTokenizer(tok)("Hi").to("cpu").attention_mask
        [1]
        """
        moved = {key: value.to(*args, **kwargs) for key, value in self.items() if hasattr(value, "to")}
        self.data = self.data | moved
        return self


@dataclass(frozen=True, kw_only=True)
class Shaping:
    """How one call truncates and pads its rows."""

    padding: str
    truncation: str
    max_length: int | None
    multiple: int | None
    padding_side: str
    truncation_side: str

    def __post_init__(self) -> None:
        require_choice("padding", self.padding, _PADDINGS)
        require_choice("truncation", self.truncation, _TRUNCATIONS)
        require_choice("padding_side", self.padding_side, SIDES)
        require_choice("truncation_side", self.truncation_side, SIDES)
        if self.max_length is None and self.padding == "max_length":
            raise ArgumentError("padding='max_length' needs a length, and the model states none; pass max_length")
        pads_and_cuts = self.padding != "do_not_pad" and self.truncation != "do_not_truncate"
        if pads_and_cuts and self.max_length and self.multiple and self.max_length % self.multiple:
            raise ArgumentError(
                f"pad_to_multiple_of={self.multiple} would pad rows past max_length={self.max_length}, to which they "
                "are cut; make max_length a multiple of it"
            )

    def fit(self, first: list[Any], second: list[Any], overhead: int) -> tuple[list[Any], list[Any]]:
        """Cut a pair to `max_length`, less `overhead` for the tokens around it. A lone text has an empty `second`."""
        if self.truncation == "do_not_truncate" or self.max_length is None:
            return first, second
        room = self.max_length - overhead
        if len(first) + len(second) <= room:
            return first, second
        first_length = self._room_for_first(len(first), len(second), room)
        second_length = room - first_length
        if first_length < 0 or second_length < 0:
            raise TooLongError(
                f"truncation={self.truncation!r} cannot cut enough to reach max_length={self.max_length}; raise it"
            )
        return self._truncate(first, first_length), self._truncate(second, second_length)

    def _room_for_first(self, first: int, second: int, room: int) -> int:
        """The first text's share of `room`, given both lengths. The second has the rest."""
        if self.truncation == "only_first":
            return room - second
        if self.truncation == "only_second":
            return first
        # "longest_first": the shorter text keeps up to half. In a tie, the first counts as the shorter.
        shorter = min(first, second, room // 2)
        return room - shorter if first > second else shorter

    def _truncate(self, ids: list[Any], length: int) -> list[Any]:
        if self.truncation_side == "left":
            return ids[max(len(ids) - length, 0) :]
        return ids[:length]

    def pad(self, rows: list[Row], pad_id: int | None, pad_type: int) -> list[Row]:
        """Pad the ids and masks of each row. Other keys, such as `labels`, stay as they are."""
        if self.padding == "do_not_pad" or not rows:
            return rows
        if pad_id is None:
            raise ArgumentError(
                "padding needs a pad token, and the model has none; set tokenizer.pad_token = tokenizer.eos_token"
            )
        length = self._padded_length(rows)
        fillers = _FILLERS | {"input_ids": pad_id, "token_type_ids": pad_type}
        result = [dict(row) for row in rows]
        for row in result:
            for key in row.keys() & fillers.keys():
                row[key] = padded(row[key], length, fillers[key], self.padding_side)
        return result

    def _padded_length(self, rows: list[Row]) -> int:
        if self.padding == "max_length" and self.max_length:
            length = self.max_length
        else:
            length = max(len(row["input_ids"]) for row in rows)
        if self.multiple and length % self.multiple:
            length += self.multiple - length % self.multiple
        return length


def padding_strategy(padding: Any) -> Any:
    """The name that a `padding` argument stands for. `Shaping` checks it."""
    return _PADDING_ALIASES.get(padding, enum_value(padding))


def truncation_strategy(truncation: Any, padding: Any, max_length: int | None) -> Any:
    """The name that a `truncation` argument stands for. `Shaping` checks it."""
    if truncation is None:  # a length alone is for cutting; beside any padding, even "do_not_pad", it is not
        truncation = max_length is not None and not padding
    return _TRUNCATION_ALIASES.get(truncation, enum_value(truncation))


def gather(rows: list[Row], batched: bool) -> dict[str, Any]:
    """Turn rows into columns. A lone row that is not `batched` stays flat."""
    if not batched:
        return rows[0]
    keys = list(rows[0]) if rows else ["input_ids", "attention_mask"]
    return {key: [row[key] for row in rows] for key in keys}


def with_tensors(columns: dict[str, Any], return_tensors: Any) -> dict[str, Any]:
    """The columns as the tensors that a call asks for, if any."""
    if return_tensors is not None:
        _require_rectangular(columns)
    return as_tensors(columns, enum_value(return_tensors))


def _require_rectangular(columns: dict[str, list[Any]]) -> None:
    for key, column in columns.items():
        if not isinstance(column, list):  # a lone row's label
            continue
        lengths = {len(item) for item in column if isinstance(item, list)}
        if len(lengths) > 1:
            raise ArgumentError(
                f"the rows of {key} differ in length, so they make no tensor; pass padding=True, and truncation=True"
            )


# --- Encoding and decoding ---

_JOINED_TO_THE_WORD_BEFORE = (".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re")


class EncodedText(NamedTuple):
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

    def encode(self, texts: list[str]) -> list[EncodedText]:
        """Each text's own tokens, with nothing around them."""
        allowed: AllowedSpecial = () if self.split_special_tokens else "all"
        batch = self.tokenizer.encode_batch(texts, add_bos=False, add_eos=False, allowed_special=allowed)
        return [EncodedText(text, ids) for text, ids in zip(texts, batch, strict=True)]

    def row(self, first: EncodedText, second: EncodedText | None = None) -> Row:
        """Lay out prefix, first, middle, second and suffix: for BERT, [CLS] first [SEP] second [SEP]."""
        frame = self.frame
        prefix = still_needed(frame.prefix, first.ids)
        if second is None:
            second = EncodedText("", [])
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

    def _offsets(self, encoded: EncodedText) -> list[Offsets]:
        return token_offsets(chats_of(self.tokenizer).engine, encoded.text, encoded.ids)


def text_of_tokens(tokens: list[str], engine: Engine) -> str:
    """Decode tokens, of which the vocabulary may lack some: ["Hi", "Ġqzx"] is "Hi qzx"."""
    ids = [id for id in map(engine.token_to_id, tokens) if id is not None]
    if len(ids) == len(tokens):
        return engine.decode(ids, include_special=True)
    if engine.decodes_bytes:
        return engine.text_of(map(engine.bytes_of, tokens))
    return clean_up_spaces(" ".join(tokens).replace(" ##", ""), engine)  # WordPiece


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
