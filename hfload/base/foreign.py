"""A user's own `BaseTokenizer`, dressed as an engine so that every chat feature works on it."""

import re
from collections.abc import Collection

from hfload.base.added import Match, split_at_tokens
from hfload.base.engine import Engine, require_text
from hfload.base.protocol import BaseTokenizer
from hfload.config import AddedToken
from hfload.config.values import MAX_ID
from hfload.errors import ArgumentError, TokenError

_MARKER = re.compile(r"<[^<>\s]{1,60}>|\[[^\[\]\s]{1,60}\]")


class ForeignEngine(Engine):
    name = "custom"
    decodes_bytes = False

    def __init__(self, base: BaseTokenizer, sample: str = "") -> None:
        """Without a `special_tokens` attribute, markers in `sample` that `base` treats as special count as such."""
        if not isinstance(base, BaseTokenizer):
            raise ArgumentError(f"base is a {type(base).__name__}, which lacks encode and decode; see BaseTokenizer")
        self.base, self.file = base, type(base).__name__
        self.bos_id, self.eos_id = getattr(base, "bos_id", None), getattr(base, "eos_id", None)
        self.base_size = getattr(base, "vocab_size", MAX_ID)
        named = (id for id in (self.bos_id, self.eos_id, getattr(base, "pad_id", None)) if id is not None)
        special = {text: id for id in named if (text := self._decode([id], True))}
        for text in _MARKER.findall(sample):
            if len(ids := self.encode_text(text)) == 1 and ids != self._encode_plain(text, True):
                special[text] = ids[0]
        self.register(special | dict(getattr(base, "special_tokens", {})))

    def encode_text(self, text: str) -> list[int]:
        return list(self.base.encode(require_text(text), add_bos=False, add_eos=False, allowed_special="all"))

    def _encode_plain(self, text: str, first: bool) -> list[int]:
        return list(self.base.encode(text, add_bos=False, add_eos=False, allowed_special=()))

    def encode_only(self, text: str, matches: list[Match], forbidden: Collection[int]) -> list[int]:
        ids: list[int] = []
        for part in split_at_tokens(text, matches):
            ids += self._encode_plain(part, False) if isinstance(part, str) else [self.added.ids[part.content]]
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
            return self._decode([id], True)
        except (LookupError, ValueError):
            return None

    def _bytes(self, token: str) -> bytes:
        return token.replace("\ufffd", "?").encode()  # a lone byte of a longer character counts as one
