"""Truncation, padding and `BatchEncoding`, by transformers' rules."""

from collections import UserDict
from dataclasses import dataclass
from typing import Any, Self

from hfload.collate import SIDES, as_tensors, padded
from hfload.compat.arguments import Row, enum_value
from hfload.errors import ArgumentError, TooLongError, require_choice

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
