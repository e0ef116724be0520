"""The base layer's contract."""

from collections.abc import Collection, Iterable
from typing import Literal, Protocol, runtime_checkable

AllowedSpecial = Literal["all"] | Collection[str]


@runtime_checkable
class BaseTokenizer(Protocol):
    """Text to ids and back; it knows nothing of chats.

    Any object with these two methods is one, and `Tokenizer(base, template)` gives it every chat feature. `Tokenizer`
    also reads these attributes where they exist: `special_tokens` (text to id), `bos_id`, `eos_id`, `pad_id`,
    `vocab_size` and `token_bytes` (a sequence of bytes by id).

        >>> isinstance(tok.base, hfload.BaseTokenizer)
        True
        >>> tok.base.decode(tok.base.encode("the red fox"))
        'the red fox'
    """

    def encode(
        self, text: str, *, add_bos: bool = False, add_eos: bool = False, allowed_special: AllowedSpecial = "all"
    ) -> list[int]:
        """The ids of a text.

        Args:
            text: The text.
            add_bos: Start with the BOS token.
            add_eos: End with the EOS token.
            allowed_special: The special tokens that the text may spell, or "all". Any other must be encoded as the
                plain text that spells it: escaping depends on that.
        """
        ...

    def decode(self, ids: Iterable[int], *, include_special: bool = False, truncate_at_eos: bool = False) -> str:
        """The text of some ids.

        Args:
            ids: The ids.
            include_special: Write special tokens out, instead of leaving them out.
            truncate_at_eos: End before the first EOS token.
        """
        ...
