"""Find added tokens in text, as `tokenizers` does: leftmost first, then longest."""

import re
from collections.abc import Iterable, Iterator

from hfload.config import AddedToken
from hfload.lazy import lazy

Match = tuple[int, int, AddedToken]
Part = str | AddedToken

# Unicode's White_Space, which lstrip and rstrip swallow. str.strip() would also take U+001C to U+001F.
WHITESPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_WORD = re.compile(r"\w")


class AddedTokens:
    def __init__(self, tokens: Iterable[AddedToken]) -> None:
        """Every token has its id. Where two share one, it decodes as the first."""
        self.by_text = {token.content: token for token in tokens}
        self.ids = {text: token.id for text, token in self.by_text.items() if token.id is not None}
        self.by_id = {id: self.by_text[text] for text, id in reversed(self.ids.items())}
        self.special = {text: id for text, id in self.ids.items() if self.by_text[text].special}
        self.special_ids = frozenset(self.special.values())

    @lazy
    def _index(self) -> tuple[re.Pattern[str], dict[str, list[int]]]:
        """Where a token may start, and the lengths to try there. A regex of all the tokens is slow to compile."""
        lengths: dict[str, set[int]] = {}
        for text in self.by_text:
            lengths.setdefault(text[0], set()).add(len(text))
        seconds = {first: {text[1:2] for text in self.by_text if text[0] == first} for first in sorted(lengths)}
        starts = (
            re.escape(first) + f"(?=[{re.escape(''.join(chars))}])" * ("" not in chars)
            for first, chars in seconds.items()
        )
        pattern = "|".join(starts) or "(?!)"
        return re.compile(pattern), {char: sorted(found, reverse=True) for char, found in lengths.items()}

    def find(self, text: str) -> Iterator[Match]:
        pattern, lengths = self._index
        end = 0
        for candidate in pattern.finditer(text):
            start = candidate.start()
            if start < end:
                continue
            for length in lengths[text[start]]:
                if token := self.by_text.get(text[start : start + length]):
                    end = start + len(token.content)
                    if not (token.single_word and ((start and _WORD.match(text, start - 1)) or _WORD.match(text, end))):
                        yield start, end, token
                    break


def split_at_tokens(text: str, matches: Iterable[Match]) -> list[Part]:
    """The tokens, and the stretches of text between them."""
    parts: list[Part] = []
    position = 0
    for start, end, token in matches:
        parts += (text[position:start], token)
        position = end
    parts.append(text[position:])
    return parts


def stripped(parts: list[Part]) -> Iterator[Part]:
    """`split_at_tokens`' parts, less the whitespace that the tokens swallow."""
    for index, part in enumerate(parts):
        if isinstance(part, str):
            if index and getattr(parts[index - 1], "rstrip", None) is True:
                part = part.lstrip(WHITESPACE)
            if index + 1 < len(parts) and getattr(parts[index + 1], "lstrip", None) is True:
                part = part.rstrip(WHITESPACE)
        yield part
