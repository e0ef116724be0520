"""Read the keys with which datasets say what to train. Each trainer has its own name for them."""

from typing import Any, NamedTuple

from hfload.chat.request.form import Fields
from hfload.chat.request.plain_data import as_dict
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
DETAIL_KEYS = ("train_detail", "training_detail")  # axolotl's ranges of characters


class Passage(NamedTuple):
    """Some characters of a message's text."""

    start: int
    end: int


def take_flag(fields: Fields, where: str) -> bool | None:
    """Remove a message's or a part's flags, and return whether they say to train it. None if it has none."""
    flags = {key: fields.pop(key) for key in (*TRAIN_FLAGS, "masked") if key in fields}  # masked: torchtune's
    for key, value in flags.items():
        if isinstance(value, str | list | dict) or value not in (0, 1):
            raise MessageError(f"{where} has {key}={show(value)}; a mask is all or nothing: use 0 or 1")
    if flags.pop("masked", False):
        return False
    return all(flags.values()) if flags else None


def one_flag_for(pieces: list[Fields], where: str) -> Fields:
    """The flag for a reply that is made of these items or blocks. Its reasoning and calls go with the whole."""
    left_out = [
        take_flag({key: value for key, value in piece.items() if value is not None}, where) is False for piece in pieces
    ]
    if any(left_out) and not all(left_out):
        raise MessageError(
            f"{where} flags only some of a reply with reasoning or calls, which cannot be trained apart; flag all of it"
        )
    return {"weight": 0} if any(left_out) else {}


def _parts_of(content: Any) -> list[Fields]:
    """A copy of each part's fields. Text has no parts."""
    if not isinstance(content, list | tuple):
        return []
    parts = [{"text": part} if isinstance(part, str) else as_dict(part) or {} for part in content]
    return [{key: value for key, value in part.items() if value is not None} for part in parts]


def _text_of(part: Fields) -> str | None:
    text = part.get("text", part.get("content"))
    return text if isinstance(text, str) and part.get("type") != "image" else None


def has_media(content: Any) -> bool:
    return any(_text_of(part) is None for part in _parts_of(content))


def untrained_parts(content: Any, separator: str, where: str) -> list[Passage]:
    """The passages of a text that is joined from these parts, for each part that is flagged as not trained."""
    passages = []
    start = 0
    for number, part in enumerate(_parts_of(content)):
        end = start + len(_text_of(part) or "")
        if take_flag(part, f"{where}: part {number}") is False and start < end:
            passages.append(Passage(start, end))
        start = end + len(separator)
    return passages


def leaves_nothing(untrained: list[Passage], content: Any) -> bool:
    """Whether these passages are all of a message's text. Then its stop token is not trained either."""
    texts = [content] if isinstance(content, str) else [_text_of(part) or "" for part in _parts_of(content)]
    return bool(untrained) and sum(end - start for start, end in untrained) >= sum(map(len, texts))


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
