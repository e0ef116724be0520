"""Truncation, padding and `BatchEncoding`, by transformers' rules."""

from collections import UserDict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hfload.collate import as_tensors, padded
from hfload.errors import ArgumentError, TooLongError, require_choice, show

Row = dict[str, Any]
_FILLERS = {"attention_mask": 0, "token_type_ids": 0, "special_tokens_mask": 1, "assistant_masks": 0}


class BatchEncoding(UserDict[str, Any]):
    """A dict whose keys are also attributes, and whose tensors move together."""

    def __getattr__(self, name: str) -> Any:
        if name != "data" and name in self.data:
            return self.data[name]
        raise AttributeError(f"BatchEncoding has no {name!r}: it holds ids and masks, without offsets or word ids")

    def to(self, *args: Any, **kwargs: Any) -> "BatchEncoding":
        self.data = {key: value.to(*args, **kwargs) if hasattr(value, "to") else value for key, value in self.items()}
        return self


@dataclass(frozen=True)
class Shaping:
    padding: str
    truncation: str
    max_length: int | None
    multiple: int | None
    padding_side: str
    truncation_side: str

    @classmethod
    def of(
        cls,
        padding: Any,
        truncation: Any,
        max_length: int | None,
        model_max: int | None,
        multiple: int | None,
        *sides: str,
    ) -> "Shaping":
        padding = {True: "longest", False: "do_not_pad", None: "do_not_pad"}.get(
            padding, getattr(padding, "value", padding)
        )
        if truncation is None:  # a length with nothing to pad to can only be meant for cutting
            truncation = max_length is not None and padding == "do_not_pad"
        truncation = {True: "longest_first", False: "do_not_truncate"}.get(
            truncation, getattr(truncation, "value", truncation)
        )
        require_choice("padding", padding, ("longest", "max_length", "do_not_pad"))
        require_choice("truncation", truncation, ("longest_first", "only_first", "only_second", "do_not_truncate"))
        for option, side in zip(("padding_side", "truncation_side"), sides, strict=True):
            require_choice(option, side, ("right", "left"))
        max_length = model_max if max_length is None else max_length
        if max_length is None and padding == "max_length":
            raise ArgumentError("padding='max_length' needs a length, and the model states none; pass max_length")
        return cls(padding, truncation, max_length, multiple, *sides)

    def truncate(self, row: list[int], length: int) -> list[int]:
        return row[max(len(row) - length, 0) :] if self.truncation_side == "left" else row[:length]

    def fit(self, first: list[int], second: list[int] | None, overhead: int) -> tuple[list[int], list[int] | None]:
        if self.truncation == "do_not_truncate" or self.max_length is None:
            return first, second
        room, other = self.max_length - overhead, len(second or ())
        if len(first) + other <= room:
            return first, second
        if self.truncation == "longest_first":
            shorter = min(len(first), other, room // 2)
            lengths = (room - shorter, shorter) if len(first) > other else (shorter, room - shorter)
        else:
            lengths = (room - other, other) if self.truncation == "only_first" else (len(first), room - len(first))
        if min(lengths) < 0:
            raise TooLongError(
                f"truncation={self.truncation!r} cannot cut enough to reach max_length={self.max_length}; raise it"
            )
        return self.truncate(first, lengths[0]), None if second is None else self.truncate(second, lengths[1])

    def pad(self, rows: list[Row], pad_id: int | None) -> list[Row]:
        if self.padding == "do_not_pad" or not rows:
            return rows
        if pad_id is None:
            raise ArgumentError(
                "padding needs a pad token, and the model has none; set tokenizer.pad_token = tokenizer.eos_token"
            )
        length = (
            self.max_length
            if self.padding == "max_length" and self.max_length
            else max(len(row["input_ids"]) for row in rows)
        )
        length += -length % (self.multiple or 1)
        fillers = _FILLERS | {"input_ids": pad_id}
        return [
            {
                key: padded(value, length, fillers[key], self.padding_side) if key in fillers else value
                for key, value in row.items()
            }
            for row in rows
        ]


def gather(rows: list[Row], batched: bool, return_tensors: Any) -> BatchEncoding:
    if return_tensors is None and not batched:
        return BatchEncoding(rows[0])
    columns = {key: [row[key] for row in rows] for key in (rows[0] if rows else ("input_ids", "attention_mask"))}
    if return_tensors is not None:
        for key, column in columns.items():
            if len({len(item) for item in column if isinstance(item, list)}) > 1:
                raise ArgumentError(
                    f"the rows of {key} differ in length, so they make no tensor; "
                    "pass padding=True, and truncation=True"
                )
    return BatchEncoding(as_tensors(columns, getattr(return_tensors, "value", return_tensors)))


def as_pairs(text: Any, text_pair: Any) -> tuple[list[Any], list[Any]]:
    if isinstance(text, str):
        return [text], [text_pair]
    if not hasattr(text, "__iter__"):
        raise ArgumentError(f"text is {show(text)}; pass a string, or a list of strings or pairs")
    texts = list(text)
    if text_pair is None:
        pairs = [item if isinstance(item, list | tuple) and len(item) == 2 else (item, None) for item in texts]
        return [first for first, _ in pairs], [second for _, second in pairs]
    if isinstance(text_pair, str) or len(text_pair) != len(texts):
        raise ArgumentError(
            f"text has {len(texts)} items and text_pair is {show(text_pair)}; pass two lists of one length"
        )
    return texts, list(text_pair)


def as_rows(inputs: Any) -> tuple[list[Row], bool, str | None]:
    """Rows of plain lists, whether they were a batch, and the kind of tensor that they came as."""
    kinds = set()

    def listed(value: Any) -> Any:
        kinds.add({"torch": "pt", "numpy": "np"}.get(type(value).__module__))
        return value.tolist() if hasattr(value, "tolist") else list(value) if isinstance(value, tuple) else value

    if not all(
        isinstance(row, Mapping) and "input_ids" in row for row in ([inputs] if isinstance(inputs, Mapping) else inputs)
    ):
        raise ArgumentError(f"pad got {show(inputs)}; pass a dict with input_ids, or a list of them")
    batched = True
    if isinstance(inputs, Mapping):
        columns = {key: listed(value) for key, value in inputs.items()}
        batched = bool(columns["input_ids"]) and not isinstance(columns["input_ids"][0], int)
        inputs = (
            [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
            if batched
            else [columns]
        )
    rows = [{key: listed(value) for key, value in row.items()} for row in inputs]
    return rows, batched, next((kind for kind in kinds if kind), None)
