"""Compare pieces of the template's own text.

Comparisons overlook whitespace, which many templates print differently in a prompt and in the history.
"""

import re
from collections.abc import Iterable
from itertools import islice

from hfload.base.added import AddedTokens, Match
from hfload.chat.tracing import without_whitespace
from hfload.conventions import TAG
from hfload.prefixes import common_prefix_length

_VISIBLE = re.compile(r"\S")
_ATOM = re.compile(rf"{TAG}|\w+|\S")
_LONGEST_TOKEN = 200  # characters; how far to look for the end of a token that has begun


def offset_after_visible(text: str, count: int) -> int:
    """The offset just past the first `count` characters that are not whitespace.

    >>> offset_after_visible(" a  b c", 2)
    5
    """
    end = 0
    for match in islice(_VISIBLE.finditer(text), count):
        end = match.end()
    return end


def tokens_in(text: str, added: AddedTokens) -> list[Match]:
    """The added tokens in the text, except those that are only whitespace, such as Gemma's newlines."""
    return [match for match in added.find(text) if not match.token.content.isspace()]


def common_prefix_end(text: str, expected: str, added: AddedTokens) -> int:
    """How far `text` goes on as `expected` does. It never ends inside an added token.

    For "<|end|>\\n<|user|>" against "<|end|><|assistant|>" that is just before "<|user|>".
    """
    visible = common_prefix_length(without_whitespace(text), without_whitespace(expected))
    end = offset_after_visible(text, visible)
    expected_end = offset_after_visible(expected, visible)
    end += common_prefix_length(text[end:], expected[expected_end:])  # the whitespace that both have there
    for match in added.find(text[: end + _LONGEST_TOKEN]):
        if match.start < end < match.end:
            return match.start
    return end


def atoms(text: str, added: AddedTokens) -> list[tuple[int, int]]:
    """The start and end of each added token, tag, word and punctuation mark."""
    found = []
    position = 0
    for token in tokens_in(text, added):
        found += [match.span() for match in _ATOM.finditer(text, position, token.start)]
        found.append((token.start, token.end))
        position = token.end
    return found + [match.span() for match in _ATOM.finditer(text, position)]


def shared_start(texts: list[str], added: AddedTokens) -> str:
    """The whole atoms with which all these texts begin, spaced as in the first text."""
    first, *others = texts
    spans = atoms(first, added)
    count = len(spans)
    own = [first[start:end] for start, end in spans]
    for other in others:
        theirs = [other[start:end] for start, end in atoms(other, added)]
        count = min(count, common_prefix_length(own, theirs))
    if count == 0:
        return ""
    _, end = spans[count - 1]
    return first[:end]


def whitespace_tolerant_pattern(text: str) -> str:
    """A pattern for this text with any whitespace, or none, where it has some."""
    return r"\s*".join(map(re.escape, text.split()))


def without_leading(text: str, markers: Iterable[str]) -> str:
    r"""The text from where none of the markers starts it any more.

    >>> without_leading("<think>\n</think>\n<call>", ["<think>", "</think>"])
    '\n<call>'
    """
    longest_first = sorted(map(without_whitespace, markers), key=len, reverse=True)
    while found := next((marker for marker in longest_first if marker and starts_visibly(text, marker)), None):
        text = text[offset_after_visible(text, len(found)) :]
    return text


def starts_visibly(text: str, start: str) -> bool:
    """Whether the text starts so, whitespace aside."""
    return without_whitespace(text).startswith(without_whitespace(start))


def end_of_start(text: str, start: str) -> int | None:
    """Where `start` ends in a text that starts so, whitespace aside. None if it does not.

    >>> end_of_start(" a  b c", "ab"), end_of_start(" a  b c", "b")
    (5, None)
    """
    return offset_after_visible(text, len(without_whitespace(start))) if starts_visibly(text, start) else None
