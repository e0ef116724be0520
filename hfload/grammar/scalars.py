"""The grammar of a string or a number, within its schema's pattern, lengths and bounds.

Each allows every value that the schema does. What it cannot state exactly it loosens, and the parser checks.
"""

import json
import re
import string
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from itertools import groupby, takewhile
from typing import NamedTuple

import regex

from hfload.grammar.markers import Markers, free_text
from hfload.grammar.tree import (
    ANY_CHARACTER,
    IMPOSSIBLE,
    LAST_CODE,
    MAX_COUNT,
    NOTHING,
    Characters,
    Choice,
    Node,
    Quoted,
    Repeat,
    Rules,
    Series,
    choice,
    in_ranges,
    literal,
    one_of,
    optional,
    repeat,
    series,
)
from hfload.schema import Keywords

DIGIT = one_of(string.digits)

# --- Strings ---

_HEX = one_of(string.hexdigits)
_ESCAPE_OF = {"\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t", "\\": "\\", "/": "/", '"': '"'}
CONTROL_CHARACTERS = "".join(map(chr, range(ord(" "))))
_FIRST_BEYOND_ASCII = 0x80
_BEYOND_ASCII = choice(  # after \u. Half of a surrogate pair is no character, so it never stands alone.
    [
        series("00", one_of("89abcdefABCDEF"), _HEX),
        series("0", _HEX.without("0"), _HEX, _HEX),
        series(_HEX.without("0dD"), _HEX, _HEX, _HEX),
        series(one_of("dD"), one_of("01234567"), _HEX, _HEX),
        series(one_of("dD"), one_of("89abAB"), _HEX, _HEX, "\\u", one_of("dD"), one_of("cdefCDEF"), _HEX, _HEX),
    ]
)
_ANY_TEXT = Repeat(ANY_CHARACTER, 0, None)
_DATE = r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])"
_TIME = r"([01]\d|2[0-3]):[0-5]\d:([0-5]\d|60)(\.\d+)?([Zz]|[+-]\d\d:\d\d)?"
_PATTERN_OF_FORMAT = {
    "date": f"^{_DATE}$",
    "time": f"^{_TIME}$",
    "date-time": f"^{_DATE}[Tt ]{_TIME}$",
    "duration": r"^-?P[\d.,YMWDTHS]+$",
    "email": r"^.+@[^@\s]+$",
    "ipv4": r"^\d{1,3}(\.\d{1,3}){3}$",
    "ipv6": r"^[\da-fA-F:.]+$",
    "uri": r"^[A-Za-z][A-Za-z\d+.-]*:",
    "uuid": r"^[\da-fA-F]{8}(-[\da-fA-F]{4}){3}-[\da-fA-F]{12}$",
}


@dataclass(frozen=True)
class RawStrings:
    """Writes strings as they are, with no escapes. Any of `ends` would cut one short."""

    rules: Rules
    markers: Markers
    ends: tuple[str, ...]
    exception: Node = IMPOSSIBLE  # may stand in the text, although it holds an end
    any_text: Node | None = None  # if an end is no mere text, but depends on what follows it

    def known(self, text: str) -> Node:
        """Impossible if it holds an end that cannot be spelled apart from the marker."""
        plain_ends = [end for end in self.ends if not self.markers.is_token(end)]
        if any(end in text for end in [*plain_ends, "\0"]):  # engines cut a text at NUL
            return IMPOSSIBLE
        return self.markers.known_text(text, self.ends)

    def fitting(self, keywords: Keywords) -> Node:
        """A pattern is followed as far as it cannot run into an end. Free text has no least length."""
        most = _countable(keywords.get("maxLength"))
        options = []
        for parts in _pattern_in(keywords):
            start = list(takewhile(self._is_safe, parts))
            rest = NOTHING if start == parts else self._text(most)
            options.append(series(*start, rest))
        return choice(options)

    def _is_safe(self, part: Node) -> bool:
        """Whether none of the ends can begin in this part of a pattern."""
        return not any(end[0] in characters for characters in _leaves(part) for end in self.ends)

    def _text(self, most: int | None) -> Node:
        def make() -> Node:
            text = free_text(self.ends, most)
            return series(text, repeat(series(choice([self.exception, self.markers.spelled(self.ends)]), text)))

        return self.any_text or self.rules.recursive("raw", (self.ends, self.exception, most), make)


@dataclass(frozen=True)
class QuotedStrings:
    """Writes strings in JSON's or Python's quotes, with escapes. Inside a tagged value, `ends` would cut them short."""

    rules: Rules
    markers: Markers
    quote: str
    ends: tuple[str, ...] = ()

    def known(self, text: str) -> Node:
        spellings = [json.dumps(text, ensure_ascii=False), json.dumps(text)]
        if self.quote != '"':
            spellings = [repr(text)]
        return choice(map(RawStrings(self.rules, self.markers, self.ends).known, spellings))

    def fitting(self, keywords: Keywords) -> Node:
        """Only one thing is seen to: the pattern, or else the lengths, or else `ends`."""
        least, most = keywords.get("minLength", 0), _countable(keywords.get("maxLength"))
        ways = _pattern_in(keywords)
        if ways != [[_ANY_TEXT]]:
            return choice(map(self._matching, ways))
        if least or most is not None or not self.ends:
            return series(self.quote, self._rest(least, most))
        ends = (*self.ends, self.quote, "\\", *CONTROL_CHARACTERS[1:])  # engines cut a text at NUL
        text = RawStrings(self.rules, self.markers, ends).fitting({})
        return series(self.quote, text, repeat(series("\\", self._escape(ANY_CHARACTER), text)), self.quote)

    def _matching(self, parts: list[Node]) -> Node:
        if parts[-1:] == [_ANY_TEXT]:
            return series(self.quote, *map(self._written, parts[:-1]), self._rest(0, None))
        return series(self.quote, *map(self._written, parts), self.quote)

    def _rest(self, least: int, most: int | None) -> Node:
        return Quoted(self._plain(ANY_CHARACTER), self._escape(ANY_CHARACTER), self.quote, least, most)

    def _written(self, node: Node) -> Node:
        """A part of a pattern, with an escape for each character that needs one."""
        match node:
            case Characters():
                plain = self._plain(node)
                return choice([plain if plain.ranges else IMPOSSIBLE, series("\\", self._escape(node))])
            case Series(parts):
                return series(*map(self._written, parts))
            case Choice(options):
                return choice(map(self._written, options))
            case Repeat(Characters() as characters, least, _) if self._escape(characters) != IMPOSSIBLE:
                # xgrammar is slow at a repeated choice, so runs of plain characters stand apart, uncounted.
                plain = self._plain(characters)
                run = repeat(plain) if plain.ranges else NOTHING
                escaped = series("\\", self._escape(characters), run)
                return series(self._written(characters) if least else NOTHING, run, repeat(escaped))
            case Repeat(content, least, most):
                return repeat(self._written(content), least, most)
        return node

    def _plain(self, characters: Characters) -> Characters:
        return characters.without(f"{CONTROL_CHARACTERS}{self.quote}\\")

    def _escape(self, characters: Characters) -> Node:
        """What follows a backslash, for those of the characters that must be escaped or that some templates escape."""
        escape_of = _ESCAPE_OF | {self.quote: self.quote}
        signs = [sign for character, sign in escape_of.items() if character in characters]
        if characters != ANY_CHARACTER and "/" in signs:
            signs.remove("/")
        options: list[Node] = [one_of(signs)] if signs else []
        codes = [f"{code:02x}" for code in range(_FIRST_BEYOND_ASCII) if chr(code) in characters]
        if characters != ANY_CHARACTER:
            codes = [code for code in codes if int(code, 16) < ord(" ") and chr(int(code, 16)) not in escape_of]
        for high, group in groupby(codes, key=lambda code: code[0]):
            lows = "".join(code[1] for code in group)
            options.append(series(f"u00{high}", one_of(lows + lows.upper())))
        if characters.ranges[-1][1] >= _FIRST_BEYOND_ASCII:
            options.append(series("u", _BEYOND_ASCII))
        if self.quote != '"' and "\0" in characters:
            options.append(series("x", _HEX, _HEX))
        return self.rules.named("escape", choice(options))


def _countable(most: int | None) -> int | None:
    return None if most is None or most > MAX_COUNT else most


def _leaves(node: Node) -> Iterator[Characters]:
    match node:
        case Characters():
            yield node
        case Series(inner) | Choice(inner):
            for part in inner:
                yield from _leaves(part)
        case Repeat(content, _, _):
            yield from _leaves(content)


# --- Patterns ---

_MAX_PATTERN_LENGTH = 2000
_MAX_PATTERN_DEPTH = 30  # of groups
_MAX_PATTERN_COUNT = 40  # in a quantifier; xgrammar passes over the vocabulary for each place that it counts
_MAX_RANGES = 12  # beyond ASCII in one class; \p{L} has hundreds
_FIRST_ASTRAL = 0x10000
_ASTRAL_SAMPLES = "𐐀𐐨𝟘🙂𠀀"
_PATTERN_PIECE = re.compile(
    r"(?P<characters>\[\^?(?:\\.|[^\]\\])+\]|\\[pP]\{[\w=]+\}|\\x\w\w|\\u(?![dD][89a-fA-F])\w{4}|\\[dDwWsStnrfv\W_]"
    r"|[^\\\[(){|^$*+?])"
    r"|(?P<start>\^|\\A)|(?P<end>\$|\\[zZ])|(?P<boundary>\\[bB])|(?P<backreference>\\\d+|\\k<\w+>)"
    r"|(?P<lookaround>\(\?<?[=!])|(?P<group>\((?:\?:|\?P?<\w+>|(?!\?)))",
    re.DOTALL,
)
_QUANTIFIER = re.compile(r"(?:(?P<sign>[*+?])|\{(?P<least>\d{1,9})(?P<comma>,(?P<most>\d{1,9})?)?\})[?+]?")
_COUNTS_OF_SIGN = {"*": (0, None), "+": (1, None), "?": (0, 1)}


class _UnknownSyntax(Exception):
    """A pattern has something whose meaning is not certain, such as a flag."""


def _pattern_in(keywords: Keywords) -> list[list[Node]]:
    r"""The ways for a whole string to fit a schema's pattern or format, each as its parts in turn.

    A pattern may match anywhere unless it is anchored. What only looks around, such as (?!-) or \b, is left out.
    """
    pattern = keywords.get("pattern", _PATTERN_OF_FORMAT.get(keywords.get("format", "")))
    if pattern is None or len(pattern) > _MAX_PATTERN_LENGTH:
        return [[_ANY_TEXT]]
    try:
        return _PatternReader(pattern).whole()
    except _UnknownSyntax:
        return [[_ANY_TEXT]]


class _Branch(NamedTuple):
    """What stands between the bars of a pattern."""

    parts: list[Node]
    is_at_start: bool
    is_at_end: bool


class _PatternReader:
    """Reads a regular expression into a tree whose leaves are all `Characters`."""

    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._at = 0

    def whole(self) -> list[list[Node]]:
        branches = self._branches(depth=0)
        if self._at < len(self._pattern):
            raise _UnknownSyntax
        ways = []
        for parts, is_at_start, is_at_end in branches:
            padded = [*([] if is_at_start else [_ANY_TEXT]), *parts, *([] if is_at_end else [_ANY_TEXT])]
            ways.append([part for at, part in enumerate(padded) if padded[at : at + 2] != [_ANY_TEXT, _ANY_TEXT]])
        return ways

    def _branches(self, depth: int) -> list[_Branch]:
        if depth > _MAX_PATTERN_DEPTH:
            raise _UnknownSyntax
        branches = [self._branch(depth)]
        while self._skip("|"):
            branches.append(self._branch(depth))
        return branches

    def _branch(self, depth: int) -> _Branch:
        parts: list[Node] = []
        is_at_start = is_at_end = False
        while piece := _PATTERN_PIECE.match(self._pattern, self._at):
            self._at = piece.end()
            if piece["start"] or piece["end"]:
                is_at_start |= bool(piece["start"]) and not parts
                is_at_end = bool(piece["end"])
            elif (part := self._quantified(self._part(piece, depth))) != NOTHING:
                parts += part.parts if isinstance(part, Series) else [part]
                is_at_end = False
        return _Branch(parts, is_at_start, is_at_end)

    def _part(self, piece: re.Match[str], depth: int) -> Node:
        if piece["characters"]:
            return _characters_of(piece[0])
        if piece["backreference"]:
            return _ANY_TEXT
        if piece["boundary"]:
            return NOTHING
        branches = self._branches(depth + 1)
        if not self._skip(")"):
            raise _UnknownSyntax
        return NOTHING if piece["lookaround"] else choice(series(*branch.parts) for branch in branches)

    def _quantified(self, part: Node) -> Node:
        quantifier = _QUANTIFIER.match(self._pattern, self._at)
        if quantifier is None:
            return part
        self._at = quantifier.end()
        if quantifier["sign"]:
            least, most = _COUNTS_OF_SIGN[quantifier["sign"]]
        else:
            least = most = int(quantifier["least"])
            if quantifier["comma"]:
                most = int(quantifier["most"]) if quantifier["most"] else None
        if most is not None and most < least:
            raise _UnknownSyntax
        if most is not None and most > _MAX_PATTERN_COUNT:
            most = None
        if most not in (0, 1) and _may_be_empty(part):  # llama.cpp refuses to repeat what may be empty
            ranges = [span for characters in _leaves(part) for span in characters.ranges]
            return repeat(in_ranges(ranges)) if ranges else NOTHING
        return repeat(part, min(least, _MAX_PATTERN_COUNT), most)

    def _skip(self, sign: str) -> bool:
        is_there = self._pattern.startswith(sign, self._at)
        self._at += is_there
        return is_there


def _may_be_empty(node: Node) -> bool:
    match node:
        case Series(parts):
            return all(map(_may_be_empty, parts))
        case Choice(options):
            return any(map(_may_be_empty, options))
        case Repeat(_, least, _):
            return least == 0
    return False


@lru_cache(maxsize=512)
def _characters_of(piece: str) -> Characters:
    r"""The characters that one piece of a pattern matches, such as [^a-f] or \p{L}.

    JavaScript's \w and \s are not Python's or Rust's, and schemas come from all three, so either reading will do.
    """
    if len(piece) == 1:
        return one_of("\n").others() if piece == "." else one_of(piece)
    if "[:" in piece or "&&" in piece or piece.startswith("[^]"):
        raise _UnknownSyntax
    ranges = []
    for flag in (regex.ASCII, regex.UNICODE) if re.search(r"\\[wWsSpP]", piece) else (regex.ASCII,):
        try:
            run = regex.compile(f"{piece}+", flag)
        except regex.error:
            raise _UnknownSyntax from None
        ranges += [(found.start(), found.end() - 1) for found in run.finditer(_first_plane())]
        if run.search(_ASTRAL_SAMPLES) or r"\p" in piece or ord(max(piece)) >= _FIRST_ASTRAL:
            ranges.append((_FIRST_ASTRAL, LAST_CODE))
    if sum(last >= _FIRST_BEYOND_ASCII for _, last in in_ranges(ranges).ranges) > _MAX_RANGES:
        ranges.append((_FIRST_BEYOND_ASCII, LAST_CODE))
    if not ranges:
        raise _UnknownSyntax
    return in_ranges(ranges)


@lru_cache(maxsize=1)
def _first_plane() -> str:
    return "".join(map(chr, range(_FIRST_ASTRAL)))


# --- Numbers ---

_MAX_DIGITS = 20  # of a bound that is enforced, on either side of the point: enough for 2**64
_DIGITS = repeat(DIGIT, 1)
_WHOLE = choice([literal("0"), series(DIGIT.without("0"), repeat(DIGIT))])
_FRACTION = optional(series(".", _DIGITS))
_LARGE_EXPONENT = choice([repeat(DIGIT, 1, 2), series(one_of("12"), DIGIT, DIGIT), series("30", one_of("01234567"))])
_LARGE = series(one_of("eE"), optional(literal("+")), _LARGE_EXPONENT)  # with a larger one a float may be infinite
_SMALL = series(one_of("eE"), "-", repeat(DIGIT, 1, 3))
_LEAST_PLAIN = Fraction(1, 10**4)  # Python writes a float outside these with an exponent
_MOST_PLAIN = 10**16


class _Bound(NamedTuple):
    value: Fraction
    is_exclusive: bool


def number(keywords: Keywords, *, is_whole: bool) -> Node:
    """A number within the schema's bounds. They are exact unless it is written with an exponent."""
    lows = _bounds(keywords, "minimum", "exclusiveMinimum")
    highs = _bounds(keywords, "maximum", "exclusiveMaximum")
    if not (lows or highs):
        fraction = NOTHING if is_whole else series(_FRACTION, optional(choice([_SMALL, _LARGE])))
        return series(optional(literal("-")), _WHOLE, fraction)
    positive = _Magnitudes(lows, highs, is_whole)
    zero = _Bound(Fraction(0), is_exclusive=any(low >= 0 for low, _ in lows))  # -0.0 only where a sign has other uses
    negative = _Magnitudes([*_negated(highs), zero], _negated(lows), is_whole)
    return choice([positive.any(), series("-", negative.any())])


def _bounds(keywords: Keywords, inclusive: str, exclusive: str) -> list[_Bound]:
    bounds = []
    for keyword in (inclusive, exclusive):
        if keyword in keywords and abs(keywords[keyword]) < 10**_MAX_DIGITS:
            value = Fraction(str(keywords[keyword]))  # as it was written, and not the float nearest to that
            if 10**_MAX_DIGITS % value.denominator == 0:
                bounds.append(_Bound(value, keyword == exclusive))
    return bounds


def _negated(bounds: list[_Bound]) -> list[_Bound]:
    return [_Bound(-value, is_exclusive) for value, is_exclusive in bounds]


@dataclass(frozen=True)
class _Magnitudes:
    """Writes the numbers within some bounds that have no sign.

    The digits so far pin a number to a cell: "4" of two places to 40 <= x < 50, and "4.2" to 4.2 <= x < 4.3. In a cell
    that lies within the bounds any digits may follow. One that a bound cuts is split into ten.
    """

    lows: list[_Bound]
    highs: list[_Bound]
    is_whole: bool

    def any(self) -> Node:
        places = max(len(str(int(abs(bound.value)))) for bound in self.lows + self.highs)
        options = [self._digit(Fraction(0), Fraction(10**place), first=1 if place else 0) for place in range(places)]
        if not self.highs:
            options.append(series(DIGIT.without("0"), repeat(DIGIT, places), self._any_fraction()))
        if not self.is_whole:
            mantissa = series(DIGIT.without("0"), _FRACTION)
            if self._meets(Fraction(0), _LEAST_PLAIN):
                options.append(series(mantissa, _SMALL))
            if self._meets(Fraction(_MOST_PLAIN), Fraction(10**_MAX_DIGITS + 1)):
                options.append(series(mantissa, _LARGE))
        return choice(options)

    def _holds(self, value: Fraction) -> bool:
        is_above = all(value > low or (value == low and not is_exclusive) for low, is_exclusive in self.lows)
        return is_above and all(value < high or (value == high and not is_out) for high, is_out in self.highs)

    def _holds_cell(self, start: Fraction, width: Fraction) -> bool:
        if self.is_whole:
            return self._holds(start) and self._holds(start + width - 1)
        return self._holds(start) and all(start + width <= high for high, _ in self.highs)

    def _meets(self, start: Fraction, end: Fraction) -> bool:
        """Whether some number strictly between these two is within the bounds."""
        return max([start, *(low for low, _ in self.lows)]) < min([end, *(high for high, _ in self.highs)])

    def _digit(self, start: Fraction, width: Fraction, first: int = 0) -> Node:
        """A digit that picks one of the ten cells of this width from `start` on, and all that follows it."""
        digits_by_rest: dict[Node, str] = {}
        for digit in range(first, 10):
            rest = self._rest(start + digit * width, width)
            digits_by_rest[rest] = digits_by_rest.get(rest, "") + str(digit)
        return choice(series(one_of(digits), rest) for rest, digits in digits_by_rest.items())

    def _rest(self, start: Fraction, width: Fraction) -> Node:
        """What may follow the digits that pin a number to this cell."""
        point = "." if width == 1 else ""
        if self._holds_cell(start, width):
            places = len(str(width)) - 1
            return repeat(DIGIT) if width < 1 else series(repeat(DIGIT, places, places), self._any_fraction())
        if not (self._holds(start) or self._meets(start, start + width)) or (self.is_whole and width == 1):
            return IMPOSSIBLE
        if width > 1:
            return self._digit(start, width / 10)

        if not self._meets(start, start + width):  # its start is the maximum
            further = repeat(one_of("0"), 1)
        elif all(low <= start for low, _ in self.lows) and all(start + width <= high for high, _ in self.highs):
            further = series(repeat(one_of("0")), DIGIT.without("0"), repeat(DIGIT))  # it is the exclusive minimum
        else:
            further = self._digit(start, width / 10)
        return choice([series(point, further), NOTHING if self._holds(start) else IMPOSSIBLE])

    def _any_fraction(self) -> Node:
        return NOTHING if self.is_whole else _FRACTION
