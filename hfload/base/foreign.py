"""A user's own `BaseTokenizer`, dressed as an engine so that every chat feature works on it."""

import re
from collections.abc import Collection
from typing import Self

from hfload.base.added import Match, SpecialTokens, split_at_tokens
from hfload.base.engine import Engine
from hfload.base.inputs import require_text
from hfload.base.protocol import BaseTokenizer
from hfload.config import AddedToken
from hfload.config.values import MAX_ID
from hfload.conventions import TAG
from hfload.errors import ArgumentError, TokenError
from hfload.lazy import lazy


class ForeignEngine(Engine):
    """It asks the user's tokenizer for everything, and knows of no prefix space there."""

    name = "custom"
    decodes_bytes = False

    def __init__(self, base: BaseTokenizer, sample: str = "") -> None:
        """Without a `special_tokens` attribute, markers in `sample` that `base` treats as special count as such."""
        if not isinstance(base, BaseTokenizer):
            raise ArgumentError(f"base is a {type(base).__name__}, which lacks encode and decode; see BaseTokenizer")
        self.base = base
        self.file = type(base).__name__
        self.bos_id = getattr(base, "bos_id", None)
        self.eos_id = getattr(base, "eos_id", None)
        self.pad_id = getattr(base, "pad_id", None)
        self.base_size = getattr(base, "vocab_size", MAX_ID)
        self._register(self._evident_tokens(sample) | dict(getattr(base, "special_tokens", {})))

    def _evident_tokens(self, sample: str) -> dict[str, int]:
        """The named tokens, and the sample's markers that are one id only where special tokens are allowed."""
        special = {}
        for id in (self.bos_id, self.eos_id, self.pad_id):
            if id is not None and (text := self._decode([id], include_special=True)):
                special[text] = id
        for text in re.findall(rf"{TAG}|\[\w+\]", sample):  # a word in brackets is worth trying too: GLM's [gMASK]
            ids = self.encode_text(text)
            if len(ids) == 1 and ids != self._encode_plain(text, first=True):
                special[text] = ids[0]
        return special

    def with_tokens(self, tokens: SpecialTokens) -> Self:
        raise ArgumentError(f"{self.file} is your own tokenizer, so hfload cannot add tokens to it; add them there")

    @lazy
    def token_bytes(self) -> tuple[bytes, ...]:
        """The user's own table. `decode` cannot give one, since it loses the bytes of a partial character."""
        table = getattr(self.base, "token_bytes", None)
        if table is None:
            raise TokenError(f"{self.file} does not say which bytes its ids stand for; give it a token_bytes attribute")
        return tuple(table)

    def encode_text(self, text: str) -> list[int]:
        return list(self.base.encode(require_text(text), add_bos=False, add_eos=False, allowed_special="all"))

    def _encode_plain(self, text: str, first: bool) -> list[int]:
        return list(self.base.encode(text, add_bos=False, add_eos=False, allowed_special=()))

    def encode_only(
        self, text: str, matches: list[Match], forbidden: Collection[int], *, continuation: bool = False
    ) -> list[int]:
        ids: list[int] = []
        for part in split_at_tokens(text, matches):
            if isinstance(part, str):
                ids += self._encode_plain(part, first=False)
            else:
                ids.append(self.added.ids[part.content])
        if sum(id in forbidden for id in ids) > sum(token.id in forbidden for _, _, token in matches):
            raise TokenError(
                f"{self.file}.encode made a special token from plain text; make it honour allowed_special=()"
            )
        return ids

    def can_cut_before(self, token: AddedToken) -> bool:
        return False

    def _decode(self, ids: list[int], include_special: bool) -> str:
        return self.base.decode(ids, include_special=include_special, truncate_at_eos=False)

    def _id(self, token: str) -> int | None:
        ids = self.encode_text(token)
        return ids[0] if len(ids) == 1 else None

    def _token(self, id: int) -> str | None:
        try:
            return self._decode([id], include_special=True)
        except (LookupError, ValueError):
            return None

    def _bytes(self, token: str) -> bytes:
        return token.replace("\ufffd", "?").encode()  # a lone byte of a longer character counts as one
