"""Read the keys with which datasets say what to train. Each trainer has its own name for them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from hfload.chat.request.plain_data import Fields
from hfload.errors import MessageError, show

# Each is 0 or False to leave a message or a part out of the loss.
TRAIN_FLAGS = (
    "weight",  # OpenAI
    "train",  # axolotl
    "training",
    "trainable",
    "loss",  # ms-swift
    "loss_scale",
    "loss_mask",
    "loss_weight",  # LLaMA-Factory
    "step_loss_mask",  # slime
)
FLAG_KEYS = frozenset({*TRAIN_FLAGS, "masked"})  # torchtune's "masked" says the opposite
_FLAGS_AS_TEXT = {"0": 0, "0.0": 0, "false": 0, "1": 1, "1.0": 1, "true": 1}  # as a CSV file has them
DETAIL_KEYS = ("train_detail", "training_detail")  # axolotl's ranges of characters


class Passage(NamedTuple):
    """Some characters of a message's text."""

    start: int
    end: int


def take_flag(fields: Fields, where: str) -> bool | None:
    """Remove a message's or a part's flags, and return whether they say to train it. None if it has none."""
    if FLAG_KEYS.isdisjoint(fields):
        return None
    flags = {key: _read_flag(key, fields.pop(key), where) for key in sorted(FLAG_KEYS.intersection(fields))}
    if flags.pop("masked", False):
        return False
    return all(flags.values()) if flags else None


def _read_flag(key: str, given: Any, where: str) -> bool:
    value = _FLAGS_AS_TEXT.get(given.strip().lower()) if isinstance(given, str) else given
    if isinstance(value, list | dict) or value not in (0, 1):
        raise MessageError(f"{where} has {key}={show(given)}; a mask is all or nothing: use 0 or 1")
    return bool(value)


def flags_in(fields: Mapping[str, Any]) -> Fields:
    return {key: fields[key] for key in FLAG_KEYS.intersection(fields) if fields[key] is not None}


def one_flag_for(pieces: Sequence[Mapping[str, Any]], where: str) -> Fields:
    """The flag for a reply that is made of these messages or blocks. Its reasoning and calls go with the whole."""
    if all(map(FLAG_KEYS.isdisjoint, pieces)):
        return {}
    left_out = [take_flag(flags_in(piece), where) is False for piece in pieces]
    if any(left_out) and not all(left_out):
        raise MessageError(
            f"{where} flags only some of a reply with reasoning or calls, which cannot be trained apart; flag all of it"
        )
    return {"weight": 0} if any(left_out) else {}


def take_untrained_details(fields: Fields, where: str) -> list[Passage]:
    """Remove `train_detail`, and return the passages that it does not mark as trained.

    [{"begin_offset": 4, "end_offset": 8, "train": True}] trains five characters, since the end is included.
    """
    details = [fields.pop(key) for key in DETAIL_KEYS if key in fields]
    if not any(details):
        return []
    text = fields.get("content")
    try:
        trained = sorted(Passage(item["begin_offset"], item["end_offset"] + 1) for item in details[0] if item["train"])
        is_sound = isinstance(text, str) and all(
            type(start) is type(end) is int and 0 <= start < end for start, end in trained
        )
    except (TypeError, KeyError):
        is_sound = False
    if not is_sound:
        raise MessageError(
            f"{where} has train_detail={show(details[0])}; beside a string of content, pass a list such as "
            "[{'begin_offset': 0, 'end_offset': 4, 'train': True}]"
        )
    return _all_but(trained, len(str(text)))


def as_details(untrained: list[Passage], length: int) -> list[Fields]:
    """The `train_detail` that leaves out these passages of a text."""
    details = [
        {"begin_offset": start, "end_offset": end - 1, "train": True} for start, end in _all_but(untrained, length)
    ]
    return details or [{"begin_offset": 0, "end_offset": length - 1, "train": False}]


def _all_but(passages: list[Passage], length: int) -> list[Passage]:
    """The other passages of a text of this length."""
    others = []
    position = 0
    for start, end in [*sorted(passages), Passage(length, length)]:
        if position < start:
            others.append(Passage(position, start))
        position = max(position, end)
    return others
