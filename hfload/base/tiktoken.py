"""Rank files and tekken.json, through the `tiktoken` library."""

import os
import re
import unicodedata
from itertools import pairwise
from pathlib import Path

from hfload.base.engine import Engine, SpecialTokens
from hfload.base.formats import patterns
from hfload.base.formats.ranks import Ranks, read_ranks
from hfload.base.native import failure
from hfload.base.spelling import from_byte_level, to_byte_level
from hfload.errors import ArgumentError, FileError, TokenError, show

# tiktoken's regex engine runs out of stack on a run of about 500,000. A power of two cuts where tokens meet anyway.
MAX_RUN = 1 << 18
_RUNS = re.compile(rf"\s{{1,{MAX_RUN}}}|\S{{1,{MAX_RUN}}}")


class TiktokenTokenizer(Engine):
    """`pattern` is a regular expression or the name of a known one; tekken.json brings its own."""

    name = "tiktoken"
    _native = ("_encoding",)

    def __init__(
        self,
        path: str | os.PathLike[str] | Ranks,
        *,
        pattern: str | None = None,
        special_tokens: SpecialTokens = (),
        bos_id: int | None = None,
        eos_id: int | None = None,
        nfc: bool = False,
    ) -> None:
        self.ranks = ranks = path if isinstance(path, Ranks) else read_ranks(Path(path))
        self.file, self.nfc = ranks.file, nfc
        if not (pattern := pattern or ranks.pattern):
            raise FileError(
                f"{self.file}: a rank file has no split pattern, and no known family has {len(ranks.ids):,} ranks "
                f"(is the file cut off?); {patterns.REMEDY}, or pass family="
            )
        self.pattern = patterns.expand(pattern)
        self.base_size = max(ranks.ids.values()) + 1
        self._missing = frozenset(byte for byte in range(256) if bytes([byte]) not in ranks.ids)
        self._open()
        self.register(ranks.special_tokens)
        self.register(special_tokens)
        self.may_fold_into_special = any(text.encode() in ranks.ids for text in self.added.special)
        own = self.added.ids if ranks.tekken_version else {}
        self.bos_id = own.get("<s>") if bos_id is None else bos_id
        self.eos_id = own.get("</s>") if eos_id is None else eos_id
        self.unk_id = own.get("<unk>")

    def _open(self) -> None:
        import tiktoken

        try:
            self._encoding = tiktoken.Encoding(
                "", pat_str=self.pattern, mergeable_ranks=self.ranks.ids, special_tokens={}
            )
        except BaseException as error:
            raise ArgumentError(
                f"pattern {show(self.pattern)} is invalid ({failure(error)}); {patterns.REMEDY}"
            ) from None

    def _encode_plain(self, text: str, first: bool) -> list[int]:
        text = unicodedata.normalize("NFC", text) if self.nfc else text
        if self._missing and (absent := self._missing.intersection(text.encode())):
            raise TokenError(f"{self.file}: has no token for byte {min(absent):#04x}; a rank file needs all 256 bytes")
        try:
            if len(text) <= MAX_RUN:
                return self._encoding.encode_ordinary(text)
            cuts = [0, *(run.end() for run in _RUNS.finditer(text) if run.end() - run.start() == MAX_RUN), len(text)]
            return [id for at, end in pairwise(cuts) for id in self._encoding.encode_ordinary(text[at:end])]
        except BaseException as error:
            raise TokenError(
                f"tiktoken cannot encode {show(text)} ({failure(error)}); check the split pattern"
            ) from None

    def _id(self, token: str) -> int | None:
        spelled = from_byte_level(token)
        return self.ranks.ids.get(token.encode() if spelled is None else spelled)

    def _token(self, id: int) -> str | None:
        try:
            return to_byte_level(self._encoding.decode_single_token_bytes(id))
        except KeyError:
            return None

    def _bytes(self, token: str) -> bytes:
        return from_byte_level(token) or b""
