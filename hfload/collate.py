"""Pad a batch, and hand it over as lists, NumPy arrays or torch tensors."""

from collections.abc import Iterable, Mapping
from importlib import import_module
from typing import Any

from hfload.chat.result import IGNORED, TokenizedChat
from hfload.errors import ArgumentError, require_choice, show


def collate(chats: Iterable[TokenizedChat], pad_id: int, side: str, return_tensors: str | None) -> dict[str, Any]:
    """Padding is masked by its position, never by its id, so an EOS that also pads is still trained."""
    require_choice("side", side, ("right", "left"))
    chats = list(chats) if isinstance(chats, Iterable) and not isinstance(chats, TokenizedChat) else [chats]
    if not all(isinstance(chat, TokenizedChat) for chat in chats):
        raise ArgumentError(f"chats is {show(chats)}; pass what tokenize_messages or tokenize_batch returned")
    length = max((len(chat.ids) for chat in chats), default=0)
    columns = {
        "input_ids": [padded(chat.ids, length, pad_id, side) for chat in chats],
        "attention_mask": [padded([1] * len(chat.ids), length, 0, side) for chat in chats],
        "labels": [padded(chat.labels, length, IGNORED, side) for chat in chats],
    }
    return as_tensors(columns, return_tensors)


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
