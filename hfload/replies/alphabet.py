"""The text that a parser reads has each control token as one lone surrogate, which no ordinary token can spell."""

import re
from collections.abc import Collection, Container, Iterable
from typing import Any

from hfload.base.added import AddedTokens, split_at_tokens
from hfload.chat.turns import matching

TOKEN = "[\ud800-\udfff]"
SPACE = r"\s{0,32}"
TAG = re.compile(f"{TOKEN}|{matching.TAG}")
_FIRST, _COUNT = 0xD800, 2048


class Alphabet:
    def __init__(self, added: AddedTokens, tokens: Iterable[str]) -> None:
        self._added = added
        self.by_text = {text: chr(_FIRST + index) for index, text in enumerate(list(dict.fromkeys(tokens))[:_COUNT])}
        self.by_id = {added.ids[text]: text for text in self.by_text if text in added.ids}
        self._spelling = {ord(mark): text for text, mark in self.by_text.items()}

    def marked(self, text: str, only: Container[int | None] | None = None) -> str:
        """`only`: the ids that the text was encoded to, if any token in it was escaped."""
        parts = split_at_tokens(
            text, (match for match in self._added.find(text) if only is None or match[2].id in only)
        )
        return "".join(
            part if isinstance(part, str) else self.by_text.get(part.content, part.content) for part in parts
        )

    def spelled(self, value: Any) -> Any:
        if isinstance(value, str):
            return value if value.isascii() else value.translate(self._spelling)
        if isinstance(value, dict):
            return {self.spelled(key): self.spelled(item) for key, item in value.items()}
        return [self.spelled(item) for item in value] if isinstance(value, list) else value

    def marks(self, tokens: Collection[str | None]) -> str:
        return "".join(mark for text, mark in self.by_text.items() if text in tokens)


def pattern_for(marker: str, varying: Collection[str] = ()) -> str:
    """Models vary the whitespace in and between markers, and a number in one is a call's position."""
    words = re.findall(rf"{TAG.pattern}|\w+|\S", marker)
    return SPACE.join(
        r"\d{1,9}" if word.isdigit() else r"\w{1,20}" if word in varying else re.escape(word) for word in words
    )


def without_leading(text: str, markers: Collection[str]) -> str:
    """The text from where none of the markers starts it any more."""
    known = "|".join(pattern_for(marker) for marker in sorted(markers, key=len, reverse=True) if marker.strip())
    return re.sub(rf"^(?:\s*(?:{known}))*", "", text) if known else text
