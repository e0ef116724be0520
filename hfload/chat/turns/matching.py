"""The template's own text between the messages, and ways to compare it.

Comparisons overlook whitespace, which many templates print differently in a prompt and in the history.
"""

import re
from dataclasses import dataclass
from operator import itemgetter
from os.path import commonprefix

from hfload.base.added import AddedTokens, Match
from hfload.chat.tracing.spans import NOBODY, spans_of

_SOLID = re.compile(r"\S")
TAG = r"<[^<>\s]+>|\[/?[A-Z_]+\]|\[\|\w+\|\]"
_ATOM = re.compile(rf"{TAG}|\w+|\S")


@dataclass(slots=True)
class Run:
    """A stretch of the prompt from the first to the last caller text of one message, with no other message's in it."""

    message: int
    start: int
    end: int
    last_kind: str


def runs_of(traced: str) -> list[Run]:
    runs: list[Run] = []
    seen = set()
    spans = sorted(spans_of(traced), key=itemgetter(0))
    with_text = {origin.message for start, end, origin in spans if start < end}
    for start, end, origin in spans:
        if origin.message == NOBODY or (start == end and origin.message in with_text):
            continue
        if origin.kind in ("name", "id"):  # printed again above the call's result, by gpt-oss and Gemma 4
            if origin in seen:
                continue
            seen.add(origin)
        if runs and (run := runs[-1]).message == origin.message:
            if end >= run.end:
                run.end, run.last_kind = end, origin.kind
        else:
            runs.append(Run(origin.message, start, end, origin.kind))
    return runs


def without_whitespace(text: str) -> str:
    return "".join(text.split())


def offset_after_visible(text: str, count: int, start: int = 0) -> int:
    """The offset just past `count` characters that are not whitespace."""
    for _, match in zip(range(count), _SOLID.finditer(text, start), strict=False):
        start = match.end()
    return start


def tokens_in(text: str, added: AddedTokens) -> list[Match]:
    return [match for match in added.find(text) if not match[2].content.isspace()]


def common_prefix_end(text: str, expected: str, added: AddedTokens) -> int:
    """How far `text` goes on as `expected` does, never ending inside an added token."""
    count = len(commonprefix([without_whitespace(text), without_whitespace(expected)]))
    end, other_end = offset_after_visible(text, count), offset_after_visible(expected, count)
    end += len(commonprefix([text[end:], expected[other_end:]]))
    return next((start for start, stop, _ in added.find(text[: end + 200]) if start < end < stop), end)


def atoms(text: str, added: AddedTokens) -> list[tuple[int, int]]:
    """Where its added tokens, tags, words and punctuation marks are."""
    found, position = [], 0
    for start, end in [*((start, end) for start, end, _ in tokens_in(text, added)), (len(text), len(text))]:
        found += [match.span() for match in _ATOM.finditer(text, position, start)]
        found += [(start, end)] * (start < end)
        position = end
    return found


def shared_start(texts: list[str], added: AddedTokens) -> str:
    """The whole atoms with which all these texts begin, as the first has them."""
    end = 0
    for column in zip(
        *([(text[start:stop], stop) for start, stop in atoms(text, added)] for text in texts), strict=False
    ):
        if len({atom for atom, _ in column}) > 1:
            break
        end = column[0][1]
    return texts[0][:end]


def whitespace_tolerant_pattern(text: str) -> str:
    """A pattern for this text with any whitespace, or none, where it has some."""
    return r"\s*".join(map(re.escape, text.split()))
