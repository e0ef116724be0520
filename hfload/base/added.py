"""A vocabulary's added tokens. They are found in text as `tokenizers` does: leftmost first, then longest."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from hfload.config import AddedToken
from hfload.errors import ArgumentError, show
from hfload.lazy import lazy

# Unicode's White_Space, which lstrip and rstrip swallow. str.strip() would also take U+001C to U+001F.
WHITESPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_WORD_CHARACTER = re.compile(r"\w")
_NEVER = "(?!)"  # a pattern that matches nowhere

Part = str | AddedToken
SpecialTokens = Mapping[str, int] | Iterable[str | AddedToken]


class Match(NamedTuple):
    """An added token, and the characters of a text that spell it."""

    start: int
    end: int
    token: AddedToken


class AddedTokens:
    """A vocabulary's added tokens, by text and by id. Where two share an id, it decodes as the first."""

    def __init__(self, tokens: Iterable[AddedToken]) -> None:
        self.by_text = {token.content: token for token in tokens}
        self.ids = {text: token.id for text, token in self.by_text.items() if token.id is not None}
        self.by_id = {id: self.by_text[text] for text, id in reversed(self.ids.items())}
        self.special = {text: id for text, id in self.ids.items() if self.by_text[text].special}
        self.special_ids = frozenset(self.special.values())

    def find(self, text: str) -> Iterator[Match]:
        """Each added token in the text, in order. Matches never overlap."""
        lengths = self._lengths
        end = 0
        for candidate in self._starts.finditer(text):
            start = candidate.start()
            if start < end:
                continue
            for length in lengths[text[start]]:
                token = self.by_text.get(text[start : start + length])
                if token is None:
                    continue
                end = start + len(token.content)
                if not (token.single_word and _touches_a_word(text, start, end)):
                    yield Match(start, end, token)
                break

    @lazy
    def _starts(self) -> re.Pattern[str]:
        """Where a token may start, going by two characters. A pattern of all the tokens is slow to compile."""
        followers: dict[str, set[str]] = {}
        for text in self.by_text:
            followers.setdefault(text[0], set()).add(text[1:2])
        branches = []
        for first, seconds in sorted(followers.items()):
            if "" in seconds:  # a token of one character
                branches.append(re.escape(first))
            else:
                branches.append(f"{re.escape(first)}(?=[{re.escape(''.join(sorted(seconds)))}])")
        return re.compile("|".join(branches) or _NEVER)

    @lazy
    def _lengths(self) -> dict[str, list[int]]:
        """For each first character, the lengths of the tokens that start with it, longest first."""
        lengths: dict[str, set[int]] = {}
        for text in self.by_text:
            lengths.setdefault(text[0], set()).add(len(text))
        return {first: sorted(found, reverse=True) for first, found in lengths.items()}


def _touches_a_word(text: str, start: int, end: int) -> bool:
    if start > 0 and _WORD_CHARACTER.match(text, start - 1):
        return True
    return _WORD_CHARACTER.match(text, end) is not None


def split_at_tokens(text: str, matches: Iterable[Match]) -> list[Part]:
    """Stretches of text and tokens in turn. The first and the last are stretches, and a stretch may be empty."""
    parts: list[Part] = []
    position = 0
    for start, end, token in matches:
        parts += (text[position:start], token)
        position = end
    parts.append(text[position:])
    return parts


def without_swallowed_spaces(stretch: str, before: AddedToken | None, after: AddedToken | None) -> str:
    """A stretch of text, less the whitespace that the tokens on its two sides swallow, as Phi-3's do."""
    if before and before.rstrip:
        stretch = stretch.lstrip(WHITESPACE)
    if after and after.lstrip:
        stretch = stretch.rstrip(WHITESPACE)
    return stretch


def looks_like_a_marker(text: str) -> bool:
    """Some CLIP copies pad with "!". Cutting that, or a word, out of every text would change its ids."""
    return len(text) > 1 and not text.isalnum()


def as_added(tokens: SpecialTokens) -> list[AddedToken]:
    """Special tokens in one form, from a mapping of text to id or from a list."""
    if not isinstance(tokens, Mapping):
        return [AddedToken(token) if isinstance(token, str) else token for token in tokens or ()]
    for text, id in tokens.items():
        if not text or not isinstance(text, str) or type(id) is not int or id < 0:
            raise ArgumentError(f"special_tokens has {show(text)}: {show(id)}; map each token's text to its id")
    return [AddedToken(text, id) for text, id in tokens.items()]
