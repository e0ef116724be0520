"""Pad a batch, and hand it over as lists, NumPy arrays or torch tensors."""

from collections.abc import Iterable, Mapping
from importlib import import_module
from typing import Any

from hfload.base.engine import require_ids
from hfload.chat.encoding.result import IGNORED, TokenizedChat
from hfload.errors import ArgumentError, require_choice, show


def collate(chats: Iterable[Any], pad_id: int, side: str, return_tensors: str | None) -> dict[str, Any]:
    """Padding is masked by its position, never by its id, so an EOS that also pads is still trained."""
    require_choice("side", side, ("right", "left"))
    is_one = not isinstance(chats, Iterable) or isinstance(chats, TokenizedChat | Mapping)
    rows = [_ids_and_labels(chat) for chat in ([chats] if is_one else chats)]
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
        ids, labels = require_ids(chat["input_ids"]), require_ids(chat["labels"])
        if len(ids) == len(labels):
            return ids, labels
    raise ArgumentError(
        f"cannot collate {show(chat)}; pass tokenized chats, or rows with input_ids and labels of one length"
    )


def padded(row: list[int], length: int, filler: int, side: str) -> list[int]:
    padding = [filler] * (length - len(row))
    return padding + row if side == "left" else row + padding


def as_tensors(columns: Mapping[str, Any], kind: str | None) -> dict[str, Any]:
    if kind is None:
        return dict(columns)
    require_choice("return_tensors", kind, ("np", "pt"))
    name = "numpy" if kind == "np" else "torch"
    try:
        library = import_module(name)
    except ImportError:
        raise ArgumentError(f"return_tensors={kind!r} needs {name}; run `pip install {name}`") from None
    build = library.array if kind == "np" else library.tensor
    return {key: build(rows, dtype=library.int64) for key, rows in columns.items()}
