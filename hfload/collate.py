"""Pad a batch, and hand it over as lists, NumPy arrays or torch tensors."""

from collections.abc import Iterable, Mapping
from importlib import import_module
from typing import Any

from hfload.base.inputs import require_ids
from hfload.chat.encoding import IGNORED, TokenizedChat
from hfload.errors import ArgumentError, require_choice, show

SIDES = ("right", "left")
TENSOR_LIBRARIES = {"np": "numpy", "pt": "torch"}  # by the value of `return_tensors`


def collate(chats: Iterable[Any], pad_id: int, side: str, return_tensors: str | None) -> dict[str, Any]:
    """Pad chats, or rows with `input_ids` and `labels`, to the longest of them. One alone makes a batch of one.

    Padding is masked by its position, never by its id, so an EOS that also pads is still trained.
    """
    require_choice("side", side, SIDES)
    if not isinstance(chats, Iterable) or isinstance(chats, TokenizedChat | Mapping):
        chats = [chats]
    rows = [_ids_and_labels(chat) for chat in chats]
    length = max((len(ids) for ids, _ in rows), default=0)
    columns = {
        "input_ids": [padded(ids, length, pad_id, side) for ids, _ in rows],
        "attention_mask": [padded([1] * len(ids), length, 0, side) for ids, _ in rows],
        "labels": [padded(labels, length, IGNORED, side) for _, labels in rows],
    }
    return as_tensors(columns, return_tensors)


def _ids_and_labels(chat: Any) -> tuple[list[int], list[int]]:
    if isinstance(chat, TokenizedChat):
        return chat.ids, chat.labels
    if isinstance(chat, Mapping) and "input_ids" in chat and "labels" in chat:
        ids = require_ids(chat["input_ids"])
        labels = require_ids(chat["labels"])
        if len(ids) == len(labels):
            return ids, labels
    raise ArgumentError(
        f"cannot collate {show(chat)}; pass tokenized chats, or rows with input_ids and labels of one length"
    )


def padded(row: list[Any], length: int, filler: Any, side: str) -> list[Any]:
    """A copy of `row`, filled up to `length` on one side. A longer row is not cut."""
    padding = [filler] * (length - len(row))
    if side == "left":
        return padding + row
    return row + padding


def as_tensors(columns: Mapping[str, Any], kind: str | None) -> dict[str, Any]:
    """Each column as a tensor of the library that `kind` names, or as it is if `kind` is None.

    Whole numbers get 64 bits. Others, such as a reward model's labels, keep their fractions.
    """
    if kind is None:
        return dict(columns)
    require_choice("return_tensors", kind, tuple(TENSOR_LIBRARIES))
    name = TENSOR_LIBRARIES[kind]
    try:
        library = import_module(name)
    except ImportError:
        raise ArgumentError(f"return_tensors={kind!r} needs {name}; run `pip install {name}`") from None
    build = library.array if kind == "np" else library.tensor
    tensors = {}
    for key, rows in columns.items():
        tensor = build(rows)
        is_empty = 0 in tensor.shape  # either library would make it of floats
        tensors[key] = build(rows, dtype=library.int64) if is_empty else tensor
    return tensors
