"""The base layer's contract."""

from collections.abc import Collection, Iterable
from typing import Literal, Protocol, runtime_checkable

AllowedSpecial = Literal["all"] | Collection[str]


@runtime_checkable
class BaseTokenizer(Protocol):
    """Text to ids and back; it knows nothing of chats.

    `Tokenizer` also reads these attributes where they exist: `special_tokens` (text to id), `bos_id`, `eos_id`,
    `pad_id` and `vocab_size`.
    """

    def encode(
        self, text: str, *, add_bos: bool = False, add_eos: bool = False, allowed_special: AllowedSpecial = "all"
    ) -> list[int]:
        """A special token that is not in `allowed_special` is encoded as the plain text that spells it."""
        ...

    def decode(self, ids: Iterable[int], *, include_special: bool = False, truncate_at_eos: bool = False) -> str: ...
