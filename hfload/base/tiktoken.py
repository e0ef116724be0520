"""Rank files and tekken.json, through the `tiktoken` library."""

import os
import re
import unicodedata
from itertools import pairwise
from pathlib import Path

from hfload.base.added import SpecialTokens
from hfload.base.engine import Engine, failure
from hfload.base.formats import patterns
from hfload.base.formats.contents import Ranks
from hfload.base.formats.ranks import read_ranks
from hfload.base.spelling import BYTE_VALUES, from_byte_level, to_byte_level
from hfload.errors import ArgumentError, FileError, TokenError, show

# tiktoken's regex engine runs out of stack on a run of about 500,000. A power of two cuts where tokens meet anyway.
MAX_RUN = 1 << 18
_RUNS = re.compile(rf"\s{{1,{MAX_RUN}}}|\S{{1,{MAX_RUN}}}")


class TiktokenTokenizer(Engine):
    """A base tokenizer for a tiktoken rank file or Mistral's tekken.json.

        >>> base = hfload.TiktokenTokenizer(
        ...     "fixtures/tiktoken/tokenizer.model", pattern="llama3", special_tokens={"<end>": 480}
        ... )
        >>> base.encode("<end>")
        [480]

    Args:
        path: The file.
        pattern: How text is split into words: a regular expression, or the name of a known one, such as "llama3".
            A rank file needs it, and tekken.json brings its own.
        special_tokens: The special tokens, as a mapping of text to id. A rank file has none of its own.
        bos_id: The token that `add_bos` adds.
        eos_id: The token that `add_eos` adds, and at which `truncate_at_eos` ends.
        nfc: Normalize text to NFC first, as Qwen does.

    Raises:
        FileError: The file cannot be read, has a broken line, or needs a pattern.
        ArgumentError: The pattern is invalid.
    """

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
        ranks = path if isinstance(path, Ranks) else read_ranks(Path(path))
        self.ranks = ranks
        self.file = ranks.file
        self.nfc = nfc
        pattern = pattern or ranks.pattern
        if not pattern:
            raise FileError(
                f"{self.file}: a rank file has no split pattern, and no known family has {len(ranks.ids):,} ranks "
                f"(is the file cut off?); {patterns.REMEDY}, or pass family="
            )
        self.pattern = patterns.expand(pattern)
        self.base_size = max(ranks.ids.values()) + 1
        self._missing = frozenset(byte for byte in range(BYTE_VALUES) if bytes([byte]) not in ranks.ids)
        self._open()
        self._register(ranks.special_tokens)
        self._register(special_tokens)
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
        if self.nfc:
            text = unicodedata.normalize("NFC", text)
        if self._missing and (absent := self._missing.intersection(text.encode())):
            raise TokenError(f"{self.file}: has no token for byte {min(absent):#04x}; a rank file needs all 256 bytes")
        try:
            if len(text) <= MAX_RUN:
                return self._encoding.encode_ordinary(text)
            ids = []
            for part in _cut_long_runs(text):
                ids += self._encoding.encode_ordinary(part)
            return ids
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
        return from_byte_level(token) or token.encode()


def _cut_long_runs(text: str) -> list[str]:
    """The text in parts, of which none has more than `MAX_RUN` spaces, or as many other characters, in a row."""
    cuts = [run.end() for run in _RUNS.finditer(text) if run.end() - run.start() == MAX_RUN]
    return [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]
