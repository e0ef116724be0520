"""Keep the caller's text from becoming control tokens: a control token that overlaps a span is the caller's."""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from itertools import accumulate, pairwise
from operator import itemgetter
from typing import NamedTuple

from hfload.base.added import AddedTokens, Match
from hfload.chat.profile import Profile
from hfload.chat.rendering import Rendering
from hfload.chat.sandbox.program import Program
from hfload.chat.tracing import BLURRED, NOBODY, Origin, Span, plain, spans_of
from hfload.errors import TemplateError, first_few
from hfload.notes import Note

_MOST_LISTED = 4
_THE_TEMPLATES_OWN = ("generation", "placeholder")  # the kinds of span that are not the caller's text
_TEACHING_ROLES = ("system", "developer", "assistant")  # their text may hold the markers of calls and reasoning


class Piece(NamedTuple):
    """A part of a prompt that is encoded on its own."""

    text: str
    kept: list[Match] | None  # the only added tokens in it that stay tokens; None if nothing in it is escaped
    starts_mid_word: bool


class Separated(NamedTuple):
    """The added tokens and the frame tags that a prompt spells."""

    kept: list[Match]  # these stay tokens
    escaped: list[tuple[int, str, Origin]]  # the start of each other one, its text, and the caller's string there
    breaks: list[int]  # the offsets at which to break the caller's frame tags

    def note(self) -> Note:
        tokens = dict.fromkeys(repr(text) for _, text, _ in self.escaped)
        places = dict.fromkeys(_place_of(origin) for _, _, origin in self.escaped)
        return Note(
            "escaped",
            f"escaped {first_few(list(tokens), _MOST_LISTED)} in {first_few(list(places), _MOST_LISTED)}: "
            "control tokens in the caller's text are encoded as plain text",
        )

    def pieces(self, text: str, separator: str | None) -> Iterator[Piece]:
        """The prompt, cut at the breaks and before each `separator`, so that the cache can serve the usual pieces."""
        breaks = set(self.breaks)
        cuts = {match.start for match in self.kept if match.token.content == separator}
        kept_starts = [match.start for match in self.kept]
        unusual = sorted({*breaks, *(start for start, _, _ in self.escaped)})
        for start, end in pairwise(sorted({0, *cuts, *breaks, len(text)})):
            if separator and bisect_left(unusual, start) == bisect_left(unusual, end):
                yield Piece(text[start:end], None, starts_mid_word=False)
                continue
            inside = self.kept[bisect_left(kept_starts, start) : bisect_left(kept_starts, end)]
            kept = [Match(match.start - start, match.end - start, match.token) for match in inside]
            yield Piece(text[start:end], kept, starts_mid_word=start in breaks)


def _place_of(origin: Origin) -> str:
    if origin.message != NOBODY:
        return f"message {origin.message}"
    if origin.kind == "schema":
        return "the tools"
    return f"the {origin.kind}s"


class _CallerSpans:
    """Finds a span of the caller's that overlaps a given part of the prompt."""

    def __init__(self, spans: list[Span]) -> None:
        self._starts = [start for start, _, _ in spans]
        self._furthest = list(accumulate(spans, _ending_later))  # of all the spans up to each place

    def origin_at(self, start: int, end: int) -> Origin | None:
        started_before = bisect_left(self._starts, end)
        if started_before == 0:
            return None
        _, furthest_end, origin = self._furthest[started_before - 1]
        return origin if furthest_end > start else None


def _ending_later(first: Span, second: Span) -> Span:
    return second if second[1] > first[1] else first


def _spans_of_the_caller(traced: str) -> list[Span]:
    spans = [span for span in spans_of(traced) if span[0] < span[1] and span[2].kind not in _THE_TEMPLATES_OWN]
    return sorted(spans, key=itemgetter(0))


def own_tokens(traced: str, added: AddedTokens) -> list[Match]:
    """The added tokens of a prompt in which the caller had no hand."""
    callers = _CallerSpans(_spans_of_the_caller(traced))
    return [match for match in added.find(plain(traced)) if callers.origin_at(match.start, match.end) is None]


def separate(rendering: Rendering, refused: Collection[str]) -> Separated:
    """Tell the added tokens that stay tokens from the `refused` ones in which the caller had a hand."""
    escapes = rendering.profile.escapes
    messages = rendering.request.messages
    teaching = {index for index, message in enumerate(messages) if message.get("role") in _TEACHING_ROLES}

    def may_teach(origin: Origin) -> bool:
        return origin.message in teaching and origin.kind in ("content", "reasoning")

    @cache
    def is_spelled(token: str) -> bool:
        return any(token in text for text in rendering.request.strings())

    spans = _spans_of_the_caller(rendering.fully_traced())
    callers = _CallerSpans(spans)
    untrusted = _CallerSpans([span for span in spans if not may_teach(span[2])])
    blurred = _CallerSpans([span for span in spans if span[2] is BLURRED])

    separated = Separated([], [], [])
    for match in rendering.profile.added.find(rendering.text):
        token = match.token.content
        suspects = untrusted if token in escapes.reply_markers else callers
        origin = suspects.origin_at(match.start, match.end) if token in refused else None
        if origin is None:
            separated.kept.append(match)
        elif blurred.origin_at(match.start, match.end) and not is_spelled(token):
            raise TemplateError(
                f"the template mixes its {token!r} with the caller's text beyond telling apart; pass allowed_special"
            )
        else:
            separated.escaped.append((match.start, token, origin))

    for tag in sorted(escapes.frame_tags) if refused else ():
        for found in re.finditer(re.escape(tag), rendering.text):
            if origin := untrusted.origin_at(*found.span()):
                separated.escaped.append((found.start(), tag, origin))
                # The usual pieces do not have a letter of the name on its own: "</", "t", "ool_response>".
                separated.breaks.extend((found.start() + 2, found.start() + 3))
    return separated


# Telling without a trace that nothing needs escaping

_TELLING_LENGTH = 6  # a token's first few characters are grounds enough to look closer
_LONGEST_START = 24  # of a token that a template completes with a name, as in "<|" + role
_MAX_UNFINISHED = 16  # with more texts than this that end in a token's start, tracing is quicker than checking each
_END_OF_TEXT = r"\s*\Z()"  # the empty group tells that a match ended so


def may_need_escaping(rendering: Rendering) -> bool:
    """False only if the caller's text is sure to have no hand in a control token or a frame tag."""
    if rendering.text_was_altered:
        return True
    texts = rendering.request.strings()
    # The rough screen lets most requests by, and then the template's markers need not even be learned.
    if not rendering.profile.made(_rough_screen).suspects(texts, rendering.text):
        return False
    return rendering.profile.made(_exact_screen).suspects(texts, rendering.text)


def _rough_screen(profile: Profile) -> "_Screen":
    return _Screen(profile.possible_escapes, profile.program)


def _exact_screen(profile: Profile) -> "_Screen":
    return _Screen(profile.escapes.control_tokens | profile.escapes.frame_tags, profile.program)


class _Screen:
    """A quick test for whether the caller's text could make up any part of a control token.

    Most requests pass it, and are encoded without being traced. It looks for three things:

        a token's first characters        "see <|im_end|>"
        a token's start at a text's end   "see <|im_", which could meet a text that starts with "end|>"
        a token's rest at a text's start  "|im_end|>", as a name that the template prints after its own "<"

    Case is ignored, because a template may change it.
    """

    def __init__(self, control_tokens: Collection[str], program: Program) -> None:
        self._control_tokens = tuple(control_tokens)
        self._removed_literals = program.removed_literals
        # One pattern for each first character, because `re` finds a literal start fastest.
        first_characters = {token[0] for token in control_tokens}
        self._starts = {first: re.compile(_starting_with(first, control_tokens)) for first in first_characters}
        self._rests = None
        if rests := _rests_of_tokens(control_tokens, program.literals):
            any_rest = "|".join(_starting_with(first, rests) for first in {rest[0] for rest in rests})
            self._rests = re.compile(rf"\s*(?i:{any_rest})")

    def suspects(self, texts: list[str], rendered: str) -> bool:
        """False only if no control token in `rendered` can owe a character to one of the caller's `texts`."""
        # A template that removes "/think" makes a token of "<|im_/thinkend|>".
        for literal in self._removed_literals:
            pieces = [piece for text in texts if literal in text for piece in text.split(literal)]
            if any(any(map(pattern.search, pieces)) for pattern in self._starts.values()):
                return True
            if self._rests and any(map(self._rests.match, pieces)):
                return True
        for first, pattern in self._starts.items():
            # `str` finds a character far faster than `re` does.
            matches = (match for text in texts if first in text for match in pattern.finditer(text, text.find(first)))
            for count, match in enumerate(matches):
                if count > _MAX_UNFINISHED or not self._stays_unfinished(match, rendered):
                    return True
        return self._rests is not None and any(map(self._rests.match, texts))

    def _stays_unfinished(self, match: re.Match[str], rendered: str) -> bool:
        """Whether a token's start at the end of a text is not completed by what follows it in the prompt.

        For the text "a <", the prompt's "a <<|end|>" is harmless, and "a <|end|>" is not. If the text's end is not
        found, or is found too often to check, the answer is no. Without this test, one message that ends in "<" would
        make every later turn of its chat take the slow path.
        """
        if match.lastindex is None:
            return False
        lead_in = match.string[max(match.start() - _LONGEST_START, 0) : match.start()]  # enough to find it again
        ending = lead_in + match[0].rstrip()
        at = -1
        for times_found in range(_MAX_UNFINISHED):
            at = rendered.find(ending, at + 1)
            if at < 0:
                return times_found > 0
            if rendered.startswith(self._control_tokens, at + len(lead_in)):
                return False
        return False


def _rests_of_tokens(control_tokens: Collection[str], literals: Iterable[str]) -> set[str]:
    """The rest of each token whose start ends one of the template's literals: "user|>", if it prints "<|"."""
    lengths = range(1, _LONGEST_START)
    literal_ends = {literal[-length:] for literal in literals for length in lengths}
    rests = set()
    for token in control_tokens:
        for length in range(1, min(len(token), _LONGEST_START)):
            if token[:length] in literal_ends:
                rests.add(token[length:])
    return rests


def _starting_with(first: str, texts: Iterable[str]) -> str:
    """A pattern for the first few characters of those texts that begin with `first`."""
    continuations = {text[1:_TELLING_LENGTH] for text in texts if text[0] == first}
    return f"{re.escape(first)}(?i:{_any_of(continuations)})"


def _any_of(texts: set[str]) -> str:
    """A pattern for any of these texts, or for the start of one where a caller's text ends."""
    if "" in texts:
        return ""
    branches = []
    for first in sorted({text[0] for text in texts}):
        continuations = {text[1:] for text in texts if text[0] == first}
        branches.append(re.escape(first) + _any_of(continuations))
    return f"(?:{'|'.join(branches)}|{_END_OF_TEXT})"
