"""The options that shape a chat's ids and mask, but not its text."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal, get_args

from hfload.base.protocol import AllowedSpecial
from hfload.chat.request import RenderOptions
from hfload.errors import ArgumentError, require_choice, show

TrainOn = Literal["assistant", "last", "last_turn", "all"]
Truncation = Literal["error", "turns", "left", "right"]

_TRAIN_ON = get_args(TrainOn)
_TRUNCATIONS = get_args(Truncation)


class TokenizeOptions(RenderOptions, total=False):
    """The keywords of `Tokenizer.tokenize_messages`, which describes each."""

    allowed_special: AllowedSpecial
    media_tokens: Iterable[int] | None
    train_on: TrainOn
    add_eos: bool
    max_length: int | None
    truncation: Truncation


@dataclass(frozen=True, slots=True)
class EncodeOptions:
    """Those keywords that are not `RenderOptions`, checked."""

    allowed: Collection[str] = ()  # the control tokens that the caller's text may spell
    train_on: TrainOn = "assistant"
    add_eos: bool = False
    max_length: int | None = None
    truncation: Truncation = "error"
    as_served: bool = False  # for `tokenize_turns`: the replies stand as a server would have them written

    def __post_init__(self) -> None:
        require_choice("train_on", self.train_on, _TRAIN_ON)
        require_choice("truncation", self.truncation, _TRUNCATIONS)
        if self.max_length is not None and (type(self.max_length) is not int or self.max_length < 1):
            raise ArgumentError(f"max_length={show(self.max_length)}; pass a whole number above 0")
        if self.max_length is None and self.truncation != "error":
            raise ArgumentError(f"truncation={self.truncation!r} needs a length to cut to; pass max_length too")
