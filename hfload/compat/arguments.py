"""Tell apart the many shapes in which transformers takes an argument, and refuse what hfload does not do."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from hfload.collate import TENSOR_LIBRARIES
from hfload.errors import ArgumentError, show

Row = dict[str, Any]  # one text's or chat's `input_ids`, and the masks that go with them

_SWITCHES = ("is_split_into_words", "stride")  # and every `return_...`
_TENSOR_KINDS = {library: kind for kind, library in TENSOR_LIBRARIES.items()}


class UnsupportedAttribute(ArgumentError, AttributeError):
    """Also an AttributeError, so that `hasattr` and `getattr` with a default keep working."""


def refuse(method: str, arguments: Mapping[str, Any]) -> None:
    """Raise for the keywords that `method` has left over.

    A switch that is off, as in `return_offsets_mapping=False`, asks for nothing, and nor does `verbose`.
    """
    for name, value in arguments.items():
        is_switch = name.startswith("return_") or name in _SWITCHES
        if name == "verbose" or (is_switch and not value):
            continue
        raise ArgumentError(
            f"{method} does not support {name}={show(value)}; leave it out, or use transformers for this call"
        )


def take(arguments: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Remove these names from `arguments`, and return those that were there."""
    return {name: arguments.pop(name) for name in names if name in arguments}


def enum_value(option: Any) -> Any:
    """The string behind one of transformers' enums, such as `PaddingStrategy.LONGEST`. Anything else is itself."""
    return getattr(option, "value", option)


def is_batch_of_ids(ids: Any) -> bool:
    """Whether `ids` is like [[1, 2], [3]] or a list of tensors, and not like [1, 2]."""
    if not isinstance(ids, list | tuple) or not ids:
        return False
    return isinstance(ids[0], list | tuple) or getattr(ids[0], "ndim", 0) > 0


def is_batch_of_chats(conversation: Any) -> bool:
    """Whether the first item is a chat, as a list or an object with `messages`, and not a message."""
    if not isinstance(conversation, list | tuple) or not conversation:
        return False
    return isinstance(conversation[0], list | tuple) or hasattr(conversation[0], "messages")


class TextPair(NamedTuple):
    """The texts of one row, not yet checked. `second` is None for a lone text."""

    first: Any
    second: Any


def as_pairs(text: Any, text_pair: Any) -> list[TextPair]:
    """The rows of a call. Pairs come as two lists, or as one list like [("question", "answer")]."""
    if isinstance(text, str):
        return [TextPair(text, text_pair)]
    if not hasattr(text, "__iter__"):
        raise ArgumentError(f"text is {show(text)}; pass a string, or a list of strings or pairs")
    texts = list(text)
    if text_pair is None:
        return [_as_pair(item) for item in texts]
    if isinstance(text_pair, str) or len(text_pair) != len(texts):
        raise ArgumentError(
            f"text has {len(texts)} items and text_pair is {show(text_pair)}; pass two lists of one length"
        )
    return [TextPair(first, second) for first, second in zip(texts, text_pair, strict=True)]


def _as_pair(item: Any) -> TextPair:
    match item:
        case list([first, second]) | tuple([first, second]):
            return TextPair(first, second)
        case _:
            return TextPair(item, None)


class EncodedRows(NamedTuple):
    """What `pad` was given, as plain lists, and the shape in which to give it back."""

    rows: list[Row]
    batched: bool
    tensor_kind: str | None  # as for `return_tensors`


def as_rows(inputs: Any) -> EncodedRows:
    """Read one row, a list of rows, or a dict of columns like {"input_ids": [[1, 2], [3]]}."""
    given = [inputs] if isinstance(inputs, Mapping) else list(inputs)
    if not all(isinstance(row, Mapping) and "input_ids" in row for row in given):
        raise ArgumentError(f"pad got {show(inputs)}; pass a dict with input_ids, or a list of them")
    rows = [_with_lists(row) for row in given]
    kind = _tensor_kind(given)
    if not isinstance(inputs, Mapping):
        return EncodedRows(rows, batched=True, tensor_kind=kind)

    columns = rows[0]
    ids = columns["input_ids"]
    if not ids or isinstance(ids[0], int):
        return EncodedRows(rows, batched=False, tensor_kind=kind)
    given = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    kind = kind or _tensor_kind(given)  # a column may be a plain list of tensors
    return EncodedRows([_with_lists(row) for row in given], batched=True, tensor_kind=kind)


def _with_lists(row: Mapping[str, Any]) -> Row:
    return {key: _as_list(value) for key, value in row.items()}


def _as_list(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, tuple):
        return list(value)
    return value


def _tensor_kind(rows: Iterable[Mapping[str, Any]]) -> str | None:
    """The kind of the first tensor in these rows, told without importing its library."""
    for row in rows:
        for value in row.values():
            if kind := _TENSOR_KINDS.get(type(value).__module__):
                return kind
    return None
