"""Keep the caller's text from becoming control tokens."""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterable
from itertools import accumulate

from hfload.base.added import AddedTokens, Match
from hfload.chat.sandbox.program import Program
from hfload.chat.tracing.spans import BLURRED, GENERATION, NOBODY, Origin, Span, plain, spans_of
from hfload.errors import TemplateError

_DEPTH = 6  # a token's first few characters are grounds enough to look closer
_LONGEST_START = 24  # of a token that a template completes with a name, as in "<|" + role
_MAX_EDGES = 16
_EDGE = r"\s*\0"


class Screen:
    """A quick test for whether the caller's text could make up any part of a control token.

    It may also be only a part: a text that ends in "<|im_" can meet one that starts with "end|>", and a template that
    prints "<" before a name can be given "|im_end|>".
    """

    def __init__(self, control: Collection[str], program: Program) -> None:
        # One pattern for each first character: `re` finds a literal start fastest.
        self._patterns = [(char, re.compile(_starting_with(char, control))) for char in {token[0] for token in control}]
        if rests := _completions(control, program.literals):
            starts = "|".join(_starting_with(char, rests) for char in {rest[0] for rest in rests})
            self._patterns.append(("\0", re.compile(rf"\0\s*(?i:{starts})")))
        self._removed, self._control = program.removed_literals, tuple(control)

    def suspects(self, caller_text: str, rendered: str) -> bool:
        for char, pattern in self._patterns:
            if char not in caller_text:
                continue
            for count, match in enumerate(pattern.finditer(caller_text)):
                if count > _MAX_EDGES or char == "\0" or not self._stays_unfinished(match, rendered):
                    return True
            for literal in self._removed:
                if literal in caller_text and pattern.search(caller_text.replace(literal, "\0")):
                    return True
        return False

    def _stays_unfinished(self, match: re.Match[str], rendered: str) -> bool:
        """One message that ends in "<" must not slow down every later turn: see what follows it in the prompt."""
        if not match[0].endswith("\0"):
            return False
        before = match.string[max(match.start() - _LONGEST_START, 0) : match.start()].rpartition("\0")[2]
        ending, at = before + match[0][:-1].rstrip(), -1
        for seen in range(_MAX_EDGES):
            if (at := rendered.find(ending, at + 1)) < 0:
                return seen > 0
            if rendered.startswith(self._control, at + len(before)):
                break
        return False


def _completions(control: Collection[str], literals: Iterable[str]) -> set[str]:
    """The rest of each token whose start ends one of the template's literals."""
    lengths = range(1, _LONGEST_START)
    starts = {token[:length] for token in control for length in lengths if length < len(token)}
    opened = {text[-length:] for text in literals for length in lengths} & starts
    return {token[len(start) :] for start in opened for token in control if token.startswith(start) and token != start}


def _starting_with(char: str, texts: Iterable[str]) -> str:
    return f"{re.escape(char)}(?i:{_any_of({text[1:_DEPTH] for text in texts if text[0] == char})})"


def _any_of(texts: set[str]) -> str:
    """A pattern for any of these texts, or for the start of one where a string ends."""
    if "" in texts:
        return ""
    branches = (
        re.escape(char) + _any_of({text[1:] for text in texts if text[0] == char})
        for char in sorted({text[0] for text in texts})
    )
    return f"(?:{'|'.join(branches)}|{_EDGE})"


def separate(
    traced: str, added: AddedTokens, refused: Collection[str], caller_text: str
) -> tuple[list[Match], list[tuple[Match, Origin]]]:
    """The added tokens that stay tokens, and the `refused` ones in which the caller had a hand."""
    spans = sorted(
        (span for span in spans_of(traced) if span[0] < span[1] and span[2] is not GENERATION), key=lambda span: span[0]
    )
    starts = [span[0] for span in spans]
    furthest = list(accumulate(spans, _ending_later))
    blurred = [span for span in spans if span[2] is BLURRED]
    kept, escaped = [], []
    for match in added.find(plain(traced)):
        start, end, token = match
        place = bisect_left(starts, end) - 1
        if token.content not in refused or place < 0 or furthest[place][1] <= start:
            kept.append(match)
        elif any(left < end and right > start for left, right, _ in blurred) and token.content not in caller_text:
            raise TemplateError(
                f"the template mixes its {token.content!r} with the caller's text beyond telling apart; "
                "pass allowed_special"
            )
        else:
            escaped.append((match, furthest[place][2]))
    return kept, escaped


def _ending_later(first: Span, second: Span) -> Span:
    return second if second[1] > first[1] else first


def describe(escaped: Iterable[tuple[Match, Origin]]) -> str:
    places = {
        f"message {origin.message}"
        if origin.message != NOBODY
        else f"the {'tool' if origin.kind == 'schema' else origin.kind}s": None
        for _, origin in escaped
    }
    tokens = list({repr(match[2].content): None for match, _ in escaped})
    return (
        f"escaped {_some(tokens)} in {_some(list(places))}: control tokens in the caller's text are encoded as "
        "plain text"
    )


def _some(items: list[str]) -> str:
    return ", ".join(items[:4]) + (f" and {len(items) - 4} more" if len(items) > 4 else "")
