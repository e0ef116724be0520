"""Read JSON and Python values from marked text as it arrives, without ever evaluating them."""

import json
import math
import re
from collections.abc import Container
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from hfload.chat.profile.alphabet import TOKEN, TOKEN_RANGE
from hfload.replies import reports
from hfload.replies.cursor import (
    Cursor,
    Malformed,
    Pattern,
    PieceMaker,
    Reading,
    RegexMatch,
    ahead,
    group,
    result_of,
    to_the_end,
)
from hfload.replies.markers import SPACE
from hfload.replies.reports import (
    JsonPiece,
    Key,
    KeyInValue,
    Problem,
    Quoted,
    StringPiece,
    Unquoted,
    Untyped,
    UntypedPiece,
    Value,
    ValuePiece,
)

_MAX_NUMBER_LENGTH = 400  # characters; the largest float has 309 digits
_MAX_NESTING = 100  # of lists and objects
_INNER_CALL_REACH = 500  # characters of a value's end in which a call of its own code may have begun
_SHOWN_LENGTH = 40  # of a key or a number in a problem

_BARE_KEY = Pattern(r"[^\s=:,(){}\[\]\"'][^\n=:,(){}\[\]\"']{0,200}+")
_DIGITS = f"[0-9]{{1,{_MAX_NUMBER_LENGTH}}}+"
_SCALAR = Pattern(
    rf"(?P<number>[-+]?(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][-+]?{_DIGITS})?)"
    r"|(?P<constant>(?i:true|false|null|none))|NaN|-?Infinity"
)
_INTEGER = re.compile(r"[-+]?\d+")
_JSON_NUMBER = re.compile(r"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?")
_JSON_CONSTANTS = {"true": True, "false": False, "null": None}
_SEQUENCE_CLOSERS = {"[": "]", "(": ")"}

_HEX = "[0-9a-fA-F]"
_ESCAPE = (  # JSON escapes an emoji as a pair of surrogates
    rf"(?P<escape>\\(?:u(?P<high>[dD][89abAB]{_HEX}{{2}})\\u(?P<low>[dD][c-fC-F]{_HEX}{{2}})"
    rf"|(?P<code>x{_HEX}{{2}}|u{_HEX}{{4}}|U00(?:0{_HEX}|10){_HEX}{{4}})|(?P<sign>[\\'\"nrtbf/]))?)"
)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f]")
_CONTROL_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}
_STRING_ENDS = {quote: Pattern(f"{quote}|{_ESCAPE}", quote[0] + "\\") for quote in ('"""', "'''", '"', "'")}

# What follows an argument: the next one, or a ) and then the list's end, the next call, a code fence, a token or a tag.
_KEYWORD = r"[\w.$@\-]{1,200}+"  # a tool's parameters need not be Python's names: grep's are -i and -A
_NEXT_ARGUMENT = rf",{SPACE}{_KEYWORD}{SPACE}="
_END_OF_CALL = rf",?{SPACE}\){SPACE}(?:\]|,{SPACE}[\w.\-]{{1,200}}+\(|```|[{TOKEN_RANGE}<])"
_AFTER_ARGUMENT = f"{SPACE}(?:{_NEXT_ARGUMENT}|{_END_OF_CALL})"
_BARE_ARGUMENT_END = Pattern(ahead(_AFTER_ARGUMENT), ",) \n")
_QUOTED_ARGUMENT_ENDS = {
    quote: Pattern(
        rf"(?P<last>\\?)(?P<quote>{quote})" + ahead(rf"{_AFTER_ARGUMENT}|\){SPACE}\Z") + f"|{_ESCAPE}",
        first_characters=quote + "\\",
    )
    for quote in "'\""
}
# The rest of a call in a value's own code, through a ) that cannot be the tool call's: , mode='w') and then no ]
_SURE_END_OF_CALL = (
    rf"{SPACE}(?:\]?{SPACE}(?:```{SPACE})?(?:{TOKEN}|\Z)|\]{SPACE}<|,{SPACE}[\w.\-]{{1,200}}+\((?:{_KEYWORD}=|\)))"
)
_NO_BRACKETS = rf"[^(){TOKEN_RANGE}]{{0,200}}+"
_UP_TO_ITS_BRACKET = rf"{_NO_BRACKETS}(?:\({_NO_BRACKETS}\){_NO_BRACKETS}){{0,4}}+\)"
_REST_OF_INNER_CALL = Pattern(
    ahead(f"(?:{SPACE},{SPACE}(?P<key>{_KEYWORD}))?+{_UP_TO_ITS_BRACKET}(?!{_SURE_END_OF_CALL})")
)
_AMBIGUOUS_ESCAPE = Problem(
    "ambiguous_escape", "a backslash stands before a quote, where the template escapes nothing; it was left out"
)

to_json = json.JSONEncoder(ensure_ascii=False).encode


def quoted_key(key: str) -> str:
    """A key as a problem shows it."""
    return repr(key[:_SHOWN_LENGTH])


def inside_json_string(text: str) -> str:
    """The text as it stands between the quotes of a JSON string."""
    return json.encoder.encode_basestring(text)[1:-1]


def read_literal(text: str) -> Any:
    """The JSON or Python value that a whole text spells. Raises `Malformed` if it spells none."""
    cursor = Cursor(text, is_final=True)
    return result_of(to_the_end(Literals(cursor, PYTHON).value(), cursor))


@dataclass(frozen=True)
class LiteralRules:
    """How a format writes literals."""

    is_json: bool = False  # so what only Python allows is a slip
    own_quote: str = ""  # a further quote, inside which nothing is escaped: Gemma 4's <|"|>
    unescaped: bool = False  # a call's strings have no quotes, or may hold their own quote unescaped
    verbatim_quote: str = ""  # which LFM2.5 just puts around an argument, so that a backslash in it is a backslash
    quotes_every_value: bool = False  # so that quotes do not make a string
    needs_commas: bool = True  # between pairs


JSON = LiteralRules(is_json=True)
PYTHON = LiteralRules()


class Item(Enum):
    """How the next item inside brackets begins."""

    AS_USUAL = auto()
    WITHOUT_COMMA = auto()  # Gemma 4 may leave one out, as in {a:<|"|>x<|"|>b:3}


class Literals:
    """Reads Python's and JSON's literals, with keys quoted or bare."""

    def __init__(self, cursor: Cursor, rules: LiteralRules) -> None:
        self._cursor = cursor
        self._rules = rules

    def arguments(self, closer: str) -> Reading[set[str]]:
        """Report a call's key=value or key: value pairs, from just inside its opening bracket through `closer`."""
        keys: set[str] = set()
        may_be_in_value = False
        while item := (yield from self.next_item(closer, is_first=not keys)):
            key = yield from self.key(keys)
            keys.add(key)
            yield Key(key, is_guessed=may_be_in_value or item is Item.WITHOUT_COMMA)
            quote = yield from self._cursor.next_visible()
            is_unescaped = self._rules.unescaped and closer == ")"
            written = yield from self._argument(is_unescaped=is_unescaped)
            if is_unescaped and quote in _QUOTED_ARGUMENT_ENDS:
                yield from _keys_in(written, quote)
                may_be_in_value = written.count(quote) % 2 == 1  # it may have ended too early: ('f('x', n=2)')
            else:
                may_be_in_value = False
            yield Value(written)
        return keys

    def next_item(self, closer: str, *, is_first: bool) -> Reading[Item | None]:
        """Read on to the next item inside brackets, or else through their one-character `closer`, and give None."""
        cursor = self._cursor
        character = yield from cursor.next_visible()
        if not is_first and character == ",":
            cursor.take(1)
            character = yield from cursor.next_visible()
            if character == closer:
                yield from self._not_json()
        elif not is_first and character != closer and (self._rules.needs_commas or closer == "]"):
            if not (self._rules.own_quote and character):
                raise Malformed(f"neither a comma nor {closer!r} follows a value")
            yield reports.MISSING_COMMA
            return Item.WITHOUT_COMMA
        if character != closer:
            return Item.AS_USUAL
        cursor.take(1)
        return None

    def key(self, earlier: Container[str]) -> Reading[str]:
        """A key, with the = or : after it."""
        cursor = self._cursor
        key = yield from self.string()
        if key is None:
            bare = yield from cursor.match(_BARE_KEY)
            if bare is None:
                raise Malformed("an argument has no name")
            key = bare[0].strip()
            yield from self._not_json()
        sign = yield from cursor.next_visible()
        if sign != ":" and (sign != "=" or self._rules.is_json):
            raise Malformed(f"no value follows {quoted_key(key)}")
        cursor.take(1)
        if key in earlier:
            raise Malformed(f"{quoted_key(key)} is given twice")
        return key

    def value(self, levels_left: int = _MAX_NESTING) -> Reading[Any]:
        """Any literal, after any whitespace. A tuple is read as a list. Its JSON is reported piece by piece."""
        first = yield from self._cursor.next_visible()
        if first == "{" or first in _SEQUENCE_CLOSERS:
            if not levels_left:
                raise Malformed("the arguments are nested too deeply")
            self._cursor.take(1)
            if first == "{":
                return (yield from self._object(levels_left - 1))
            return (yield from self._list(_SEQUENCE_CLOSERS[first], levels_left - 1))
        if quote := (yield from self._opening_quote()):
            yield JsonPiece('"')
            string = yield from self._rest_of_string(quote, _piece_inside_quotes)
            yield JsonPiece('"')
            return string
        scalar, _ = yield from self._scalar()
        yield JsonPiece(to_json(scalar))
        return scalar

    def string(self, as_piece: PieceMaker = None) -> Reading[str | None]:
        """None if no quote stands here."""
        if quote := (yield from self._opening_quote()):
            return (yield from self._rest_of_string(quote, as_piece))
        return None

    def _argument(self, *, is_unescaped: bool) -> Reading[Any]:
        """A number or a constant stays as it was written, since 3.10 may be meant for a string."""
        first = yield from self._cursor.next_visible()
        if first in ("[", "{"):
            return (yield from self.value())
        if is_unescaped:
            return (yield from self._unescaped_argument(first))
        if first == "(":
            return (yield from self.value())
        quote = yield from self._opening_quote()
        if quote is None:
            _, written = yield from self._scalar()
            return Unquoted(written)
        if self._rules.quotes_every_value:
            return Quoted((yield from self._rest_of_string(quote, UntypedPiece)))
        return (yield from self._rest_of_string(quote, StringPiece))

    def _unescaped_argument(self, first: str) -> Reading[str]:
        """An argument that ends only where the next one, or the call's end, is seen.

        LFM2.5 writes (city='L'Aquila', days=3), and a template for Llama 3.2 writes (city=Oslo, Norway, days=3).
        """
        if first in _QUOTED_ARGUMENT_ENDS:
            self._cursor.take(1)
            if self._rules.quotes_every_value:
                return Quoted((yield from self._rest_of_argument(first, UntypedPiece)))
            return (yield from self._rest_of_argument(first, StringPiece))
        text, following = yield from self._cursor.until(_BARE_ARGUMENT_END, UntypedPiece)
        if following is None:
            raise Malformed("an argument does not end")
        return Untyped(text)

    def _rest_of_argument(self, quote: str, as_piece: type[ValuePiece]) -> Reading[str]:
        """A string that may hold its own quote. In (code='open('f', mode='w')'), the quote after f does not end it."""
        verbatim_quote = quote if quote == self._rules.verbatim_quote else ""
        text = ""
        while True:
            text += yield from self._escaped_text(_QUOTED_ARGUMENT_ENDS[quote], as_piece, verbatim_quote)
            if not _ends_in_inner_string(text, quote):
                return text
            inner_call = yield from self._cursor.match(_REST_OF_INNER_CALL)
            if inner_call is None:
                return text
            if inner_call["key"]:
                yield KeyInValue(inner_call["key"])
            text += quote
            yield as_piece(quote)

    def _object(self, levels_left: int) -> Reading[dict[str, Any]]:
        pairs: dict[str, Any] = {}
        value = None
        yield JsonPiece("{")
        while item := (yield from self.next_item("}", is_first=not pairs)):
            _require_sure_end(value, item)
            key = yield from self.key(pairs)
            comma = ", " if pairs else ""
            yield JsonPiece(f"{comma}{to_json(key)}: ")
            value = pairs[key] = yield from self.value(levels_left)
        yield JsonPiece("}")
        return pairs

    def _list(self, closer: str, levels_left: int) -> Reading[list[Any]]:
        items: list[Any] = []
        if closer != "]":
            yield from self._not_json()
        yield JsonPiece("[")
        while item := (yield from self.next_item(closer, is_first=not items)):
            if items:
                _require_sure_end(items[-1], item)
                yield JsonPiece(", ")
            items.append((yield from self.value(levels_left)))
        yield JsonPiece("]")
        return items

    def _scalar(self) -> Reading[tuple[Any, str]]:
        """A number or a constant, and how it was written."""
        match = yield from self._cursor.match(_SCALAR)
        if match is None or len(match[0]) >= _MAX_NUMBER_LENGTH:
            raise Malformed("a value is not a literal")
        written = match[0]
        if match["constant"]:
            if written not in _JSON_CONSTANTS:
                yield from self._not_json()
            return _JSON_CONSTANTS.get(written.lower()), written
        if not match["number"] or (self._rules.is_json and not _JSON_NUMBER.fullmatch(written)):
            raise Malformed(f"{written} is not JSON")
        if _INTEGER.fullmatch(written):
            return int(written), written
        if not math.isfinite(float(written)):  # Python reads 1e999 as infinity, which JSON cannot hold
            raise Malformed(f"the number {written[:_SHOWN_LENGTH]} is too large")
        return float(written), written

    def _opening_quote(self) -> Reading[str | None]:
        cursor = self._cursor
        own_quote = self._rules.own_quote
        if own_quote and (yield from cursor.skip(own_quote)):
            return own_quote
        quote = yield from cursor.look(1)
        if quote not in _STRING_ENDS:
            return None
        if not self._rules.is_json and (yield from cursor.skip(quote * 3)):
            return quote * 3
        if quote != '"':
            yield from self._not_json()
        return cursor.take(1)

    def _rest_of_string(self, quote: str, as_piece: PieceMaker) -> Reading[str]:
        if quote == self._rules.own_quote:
            return self._own_quoted_text(quote, as_piece)
        return self._escaped_text(_STRING_ENDS[quote], as_piece)

    def _own_quoted_text(self, quote: str, as_piece: PieceMaker) -> Reading[str]:
        text, has_end = yield from self._cursor.until_text(quote, as_piece)
        if not has_end:
            raise Malformed("a string does not end")
        return text

    def _escaped_text(self, end_or_escape: Pattern, as_piece: PieceMaker, verbatim_quote: str = "") -> Reading[str]:
        pieces = []
        while True:
            text, match = yield from self._cursor.until(end_or_escape, as_piece)
            if match is None:
                raise Malformed("a string does not end")
            if _CONTROL_CHARACTER.search(text):
                yield from self._not_json()
            last = group(match, "last") or ""  # a backslash, as in LFM2.5's (path='C:\', days=3)
            is_end = not match["escape"] and (not last or bool(verbatim_quote))
            if not match["escape"]:
                more = last if is_end else match["quote"]  # in the other quotes, it escapes the quote
            elif not verbatim_quote:
                more = yield from self._unescaped(match)
            elif match["sign"] == verbatim_quote:
                yield _AMBIGUOUS_ESCAPE
                more = verbatim_quote
            else:
                self._cursor.rewind(self._cursor.offset - len(match[0]) + 1)
                more = "\\"
            pieces += [text, more]
            if more and as_piece:
                yield as_piece(more)
            if is_end:
                return "".join(pieces)

    def _unescaped(self, escape: RegexMatch) -> Reading[str]:
        r"""In Python an unknown escape stays as it is. In JSON it is malformed: "C:\dir\new" has two readings."""
        if escape["high"]:
            return bytes.fromhex(escape["high"] + escape["low"]).decode("utf-16-be")
        if sign := escape["sign"]:
            if sign == "'":
                yield from self._not_json()
            return _CONTROL_ESCAPES.get(sign, sign)
        code = escape["code"] or ""
        if self._rules.is_json and not code.startswith("u"):
            raise Malformed("a string has an escape that JSON lacks")
        if not code:
            return "\\"
        character = chr(int(code[1:], base=16))
        if re.match(TOKEN, character):  # a lone surrogate stands for a control token here
            raise Malformed("an escape gives half of a character")
        return character

    def _not_json(self) -> Reading[None]:
        if self._rules.is_json:
            yield reports.LOOSE_JSON


def _ends_in_inner_string(text: str, quote: str) -> bool:
    """Whether the text is code that ends inside a string, which is inside a call.

    >>> _ends_in_inner_string("open('f", "'"), _ends_in_inner_string("L'Aquila", "'")
    (True, False)
    """
    end = text[-_INNER_CALL_REACH:]
    last_line = end.rpartition("\n")[2]
    return last_line.count(quote) % 2 == 1 and end.count("(") > end.count(")")


def _keys_in(string: str, quote: str) -> list[KeyInValue]:
    """The keys that a string with nothing escaped has swallowed, if a comma or a quote was left out after it.

    >>> _keys_in("Oslo' zip='1", "'"), _keys_in("Oslo, zip='1", "'"), _keys_in("f(zip='1')", "'")
    ([KeyInValue(text='zip')], [KeyInValue(text='zip')], [])
    """
    keys = re.findall(f"(?<![=(]){quote}{SPACE}({_KEYWORD})=", string)
    if string.count(quote) % 2 == 1:
        keys += re.findall(f"[,(]{SPACE}({_KEYWORD})={quote}", string)
    return list(map(KeyInValue, keys))


def _piece_inside_quotes(text: str) -> JsonPiece:
    return JsonPiece(inside_json_string(text))


def _require_sure_end(value: Any, item: Item) -> None:
    """With no comma after it, only a quote or a bracket shows where a value ends: [1-2] is not [1, -2]."""
    if item is Item.WITHOUT_COMMA and not isinstance(value, str | list | dict):
        raise Malformed("no comma follows a value")
