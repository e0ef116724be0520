"""Keep the caller's text from becoming control tokens: a control token that overlaps a span is the caller's."""

from bisect import bisect_left
from collections.abc import Collection
from itertools import accumulate
from operator import itemgetter
from typing import NamedTuple

from hfload.base.added import AddedTokens, Match
from hfload.chat.tracing import BLURRED, NOBODY, Origin, Span, plain, spans_of
from hfload.errors import TemplateError, first_few
from hfload.notes import Note

_MOST_LISTED = 4
_THE_TEMPLATES_OWN = ("generation", "placeholder")  # the kinds of span that are not the caller's text


class Separated(NamedTuple):
    """The added tokens that a prompt spells."""

    kept: list[Match]  # these stay tokens
    escaped: list[tuple[Match, Origin]]  # these are to be plain text, each with the caller's string that it overlaps

    def note(self) -> Note:
        tokens = dict.fromkeys(repr(match.token.content) for match, _ in self.escaped)
        places = dict.fromkeys(_place_of(origin) for _, origin in self.escaped)
        return Note(
            "escaped",
            f"escaped {first_few(list(tokens), _MOST_LISTED)} in {first_few(list(places), _MOST_LISTED)}: "
            "control tokens in the caller's text are encoded as plain text",
        )


def _place_of(origin: Origin) -> str:
    if origin.message != NOBODY:
        return f"message {origin.message}"
    if origin.kind == "schema":
        return "the tools"
    return f"the {origin.kind}s"


class _CallerSpans:
    """Finds a span of the caller's that overlaps a given part of the prompt."""

    def __init__(self, traced: str) -> None:
        spans = [
            (start, end, origin)
            for start, end, origin in sorted(spans_of(traced), key=itemgetter(0))
            if start < end and origin.kind not in _THE_TEMPLATES_OWN
        ]
        self._starts = [start for start, _, _ in spans]
        self._furthest = list(accumulate(spans, _ending_later))  # of all the spans up to each place
        self._blurred = [(start, end) for start, end, origin in spans if origin is BLURRED]

    def origin_at(self, match: Match) -> Origin | None:
        started_before = bisect_left(self._starts, match.end)
        if started_before == 0:
            return None
        _, end, origin = self._furthest[started_before - 1]
        return origin if end > match.start else None

    def is_blurred_at(self, match: Match) -> bool:
        return any(start < match.end and end > match.start for start, end in self._blurred)


def _ending_later(first: Span, second: Span) -> Span:
    return max(first, second, key=itemgetter(1))


def separate(traced: str, added: AddedTokens, refused: Collection[str], caller_text: str) -> Separated:
    """Tell the added tokens that stay tokens from the `refused` ones in which the caller had a hand."""
    caller_spans = _CallerSpans(traced)
    separated = Separated([], [])
    for match in added.find(plain(traced)):
        token = match.token.content
        origin = caller_spans.origin_at(match) if token in refused else None
        if origin is None:
            separated.kept.append(match)
        elif caller_spans.is_blurred_at(match) and token not in caller_text:
            raise TemplateError(
                f"the template mixes its {token!r} with the caller's text beyond telling apart; pass allowed_special"
            )
        else:
            separated.escaped.append((match, origin))
    return separated
