"""Read JSON and Python values from marked text as it arrives, without ever evaluating them."""

import json
import math
import re
from collections.abc import Container, Iterable
from dataclasses import dataclass
from typing import Any, NoReturn

from hfload.chat.profile.alphabet import TOKEN, TOKEN_RANGE
from hfload.replies import slips
from hfload.replies.cursor import Cursor, Malformed, Match, Pattern, Reading, Sink, ahead, group, result_of, skip_space
from hfload.replies.markers import SPACE
from hfload.replies.watcher import Watcher

_MAX_NUMBER_LENGTH = 400  # characters; the largest float has 309 digits
_MAX_NESTING = 100  # of lists and objects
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
    rf"|(?P<code>x{_HEX}{{2}}|u{_HEX}{{4}}|U000{_HEX}{{5}})|(?P<sign>[\\'\"nrtbf/]))?)"
)
_CONTROL_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_STRING_ENDS = {quote: Pattern(f"{quote}|{_ESCAPE}", quote[0] + "\\") for quote in ('"""', "'''", '"', "'")}

# What follows an argument: the next one, or a ) and then the list's end, the next call, a code fence, a token or a tag.
_NEXT_ARGUMENT = rf",{SPACE}\w{{1,200}}+{SPACE}="
_END_OF_CALL = rf",?{SPACE}\){SPACE}(?:\]|,{SPACE}[\w.\-]{{1,200}}+\(|```|[{TOKEN_RANGE}<])"
_AFTER_ARGUMENT = f"{SPACE}(?:{_NEXT_ARGUMENT}|{_END_OF_CALL})"
_BARE_ARGUMENT_END = Pattern(ahead(_AFTER_ARGUMENT), ",) \n")
_QUOTED_ARGUMENT_ENDS = {
    quote: Pattern(
        rf"(?P<last>\\?){quote}" + ahead(rf"{_AFTER_ARGUMENT}|\){SPACE}\Z") + f"|{_ESCAPE}",
        first_characters=quote + "\\",
    )
    for quote in "'\""
}

to_json = json.JSONEncoder(ensure_ascii=False).encode


class Untyped(str):
    """A value from a format that writes 12345 and "12345" alike."""


class Elements(list[tuple[str, Any]]):
    """Named children, from a format that writes objects and arrays alike."""


class Collector:
    """Keeps the pieces of a text, and passes each on."""

    def __init__(self, sink: Sink | None = None) -> None:
        self._sink = sink
        self._pieces: list[str] = []

    def add(self, piece: str) -> None:
        self._pieces.append(piece)
        if self._sink:
            self._sink(piece)

    def whole(self) -> str:
        return "".join(self._pieces)


def quoted_key(key: str) -> str:
    """A key as a problem shows it."""
    return repr(key[:_SHOWN_LENGTH])


def inside_json_string(text: str) -> str:
    """The text as it stands between the quotes of a JSON string."""
    return to_json(text)[1:-1]


def follow(value: Any, path: Iterable[str]) -> Any:
    """What these keys lead to in nested dicts, or None."""
    for key in path:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def _discard(piece: str) -> None:
    """A sink for text that nobody needs."""


def _refuse_constant(word: str) -> NoReturn:
    raise Malformed(f"{word} is not JSON")


def _finite_float(written: str) -> float:
    """Python reads 1e999 as infinity, which JSON cannot hold."""
    number = float(written)
    if not math.isfinite(number):
        raise Malformed(f"the number {written[:_SHOWN_LENGTH]} is too large")
    return number


# Not strict, because models write real line breaks inside strings.
_JSON = json.JSONDecoder(strict=False, parse_constant=_refuse_constant, parse_float=_finite_float)


def read_json(text: str, at: int) -> tuple[Any, int]:
    """The JSON value after any whitespace in a whole text, and the offset just past it."""
    try:
        value, end = _JSON.raw_decode(text, skip_space(text, at))
        # A lone surrogate stands for a control token here, so an escape must not make one.
        if _SURROGATE_ESCAPE.search(text, at, end) and set(re.findall(TOKEN, to_json(value))).difference(text[at:end]):
            raise Malformed("an escape gives half of a character")
    except json.JSONDecodeError as error:
        raise Malformed(f"invalid JSON ({error.msg})") from None
    except (ValueError, RecursionError):  # thousands of digits, or of brackets
        raise Malformed("invalid JSON (too large)") from None
    return value, end


def read_literal(text: str, at: int) -> tuple[Any, int]:
    """Like `read_json`, for Python's literals too."""
    cursor = Cursor(text, at, is_final=True)
    value = result_of(Literals(cursor, Syntax(), Watcher()).value())
    return value, cursor.at


@dataclass(frozen=True)
class Syntax:
    """How a format writes literals."""

    is_json: bool = False  # so what only Python allows is a slip
    own_quote: str = ""  # a further quote, inside which nothing is escaped: Gemma 4's <|"|>
    unescaped: bool = False  # a call's strings have no quotes, or may hold their own quote unescaped
    needs_commas: bool = True  # between pairs


JSON = Syntax(is_json=True)


class Literals:
    """Reads Python's and JSON's literals, with keys quoted or bare."""

    def __init__(self, cursor: Cursor, syntax: Syntax, watcher: Watcher) -> None:
        self._cursor = cursor
        self._syntax = syntax
        self._watcher = watcher

    def arguments(self, closer: str) -> Reading[dict[str, Any]]:
        """A call's key=value or key: value pairs, from just inside its opening bracket through `closer`."""
        arguments: dict[str, Any] = {}
        while (yield from self.has_item(closer, is_first=not arguments)):
            key = yield from self.key(arguments)
            self._watcher.begin_argument(key)
            arguments[key] = yield from self._argument(is_unescaped=self._syntax.unescaped and closer == ")")
            self._watcher.end_argument(arguments[key])
        return arguments

    def has_item(self, closer: str, *, is_first: bool, is_pair: bool = True) -> Reading[bool]:
        """Read on to the next item inside brackets, or else through their one-character `closer`."""
        cursor = self._cursor
        character = yield from cursor.next_visible()
        if not is_first and character == ",":
            cursor.take(1)
            character = yield from cursor.next_visible()
            if character == closer:
                self._not_json()
        elif not is_first and character != closer and (self._syntax.needs_commas or not is_pair):
            raise Malformed(f"neither a comma nor {closer!r} follows a value")
        if character != closer:
            return True
        cursor.take(1)
        return False

    def key(self, earlier: Container[str]) -> Reading[str]:
        """A key, with the = or : after it."""
        cursor = self._cursor
        key = yield from self.string()
        if key is None:
            bare = yield from cursor.match(_BARE_KEY)
            if bare is None:
                raise Malformed("an argument has no name")
            key = bare[0].strip()
            self._not_json()
        sign = yield from cursor.next_visible()
        if sign != ":" and (sign != "=" or self._syntax.is_json):
            raise Malformed(f"no value follows {quoted_key(key)}")
        cursor.take(1)
        if key in earlier:
            raise Malformed(f"{quoted_key(key)} is given twice")
        return key

    def value(self, write: Sink = _discard, levels_left: int = _MAX_NESTING) -> Reading[Any]:
        """Any literal, after any whitespace. A tuple is read as a list. `write` gets its JSON, piece by piece."""
        first = yield from self._cursor.next_visible()
        if first == "{" or first in _SEQUENCE_CLOSERS:
            if not levels_left:
                raise Malformed("the arguments are nested too deeply")
            self._cursor.take(1)
            if first == "{":
                return (yield from self._object(write, levels_left - 1))
            return (yield from self._list(_SEQUENCE_CLOSERS[first], write, levels_left - 1))
        if quote := (yield from self._opening_quote()):
            write('"')
            string = yield from self._rest_of_string(quote, lambda piece: write(inside_json_string(piece)))
            write('"')
            return string
        scalar = yield from self._scalar()
        write(to_json(scalar))
        return scalar

    def string(self, sink: Sink | None = None) -> Reading[str | None]:
        """None if no quote stands here. `sink` gets the string, piece by piece."""
        if quote := (yield from self._opening_quote()):
            return (yield from self._rest_of_string(quote, sink))
        return None

    def _argument(self, *, is_unescaped: bool) -> Reading[Any]:
        first = yield from self._cursor.next_visible()
        if first in ("[", "{"):
            return (yield from self.value(self._watcher.add_json))
        if is_unescaped:
            return (yield from self._unescaped_argument(first))
        string = yield from self.string(self._watcher.add_string)
        if string is None:
            return (yield from self.value())
        return string

    def _unescaped_argument(self, first: str) -> Reading[str]:
        """An argument that ends only where the next one, or the call's end, is seen.

        LFM2.5 writes (city='L'Aquila', days=3), and a template for Llama 3.2 writes (city=Oslo, Norway, days=3).
        """
        if first in _QUOTED_ARGUMENT_ENDS:
            self._cursor.take(1)
            return (yield from self._escaped_text(_QUOTED_ARGUMENT_ENDS[first], self._watcher.add_string))
        text = Collector(self._watcher.add_raw)
        if not (yield from self._cursor.until(_BARE_ARGUMENT_END, text.add)):
            raise Malformed("an argument does not end")
        return Untyped(text.whole())

    def _object(self, write: Sink, levels_left: int) -> Reading[dict[str, Any]]:
        pairs: dict[str, Any] = {}
        write("{")
        while (yield from self.has_item("}", is_first=not pairs)):
            key = yield from self.key(pairs)
            comma = ", " if pairs else ""
            write(f"{comma}{to_json(key)}: ")
            pairs[key] = yield from self.value(write, levels_left)
        write("}")
        return pairs

    def _list(self, closer: str, write: Sink, levels_left: int) -> Reading[list[Any]]:
        items: list[Any] = []
        if closer != "]":
            self._not_json()
        write("[")
        while (yield from self.has_item(closer, is_first=not items, is_pair=False)):
            if items:
                write(", ")
            items.append((yield from self.value(write, levels_left)))
        write("]")
        return items

    def _scalar(self) -> Reading[Any]:
        """A number or a constant."""
        match = yield from self._cursor.match(_SCALAR)
        if match is None or len(match[0]) >= _MAX_NUMBER_LENGTH:
            raise Malformed("a value is not a literal")
        written = match[0]
        if match["constant"]:
            if written not in _JSON_CONSTANTS:
                self._not_json()
            return _JSON_CONSTANTS.get(written.lower())
        if not match["number"] or (self._syntax.is_json and not _JSON_NUMBER.fullmatch(written)):
            _refuse_constant(written)
        return int(written) if _INTEGER.fullmatch(written) else _finite_float(written)

    def _opening_quote(self) -> Reading[str | None]:
        cursor = self._cursor
        own_quote = self._syntax.own_quote
        if own_quote and (yield from cursor.skip(own_quote)):
            return own_quote
        quote = yield from cursor.look(1)
        if quote not in _STRING_ENDS:
            return None
        if not self._syntax.is_json and (yield from cursor.skip(quote * 3)):
            return quote * 3
        if quote != '"':
            self._not_json()
        return cursor.take(1)

    def _rest_of_string(self, quote: str, sink: Sink | None) -> Reading[str]:
        if quote != self._syntax.own_quote:
            return (yield from self._escaped_text(_STRING_ENDS[quote], sink))
        text = Collector(sink)
        if not (yield from self._cursor.until_text(quote, text.add)):
            raise Malformed("a string does not end")
        return text.whole()

    def _escaped_text(self, end_or_escape: Pattern, sink: Sink | None) -> Reading[str]:
        text = Collector(sink)
        while match := (yield from self._cursor.until(end_or_escape, text.add)):
            if match["escape"]:
                text.add(self._unescaped(match))
                continue
            if backslash := group(match, "last"):  # as in LFM2.5's (path='C:\', days=3)
                text.add(backslash)
            return text.whole()
        raise Malformed("a string does not end")

    def _unescaped(self, escape: Match) -> str:
        r"""In Python an unknown escape stays as it is. In JSON it is malformed: "C:\dir\new" has two readings."""
        if escape["high"]:
            return bytes.fromhex(escape["high"] + escape["low"]).decode("utf-16-be")
        if sign := escape["sign"]:
            if sign == "'":
                self._not_json()
            return _CONTROL_ESCAPES.get(sign, sign)
        code = escape["code"] or ""
        if self._syntax.is_json and not code.startswith("u"):
            raise Malformed("a string has an escape that JSON lacks")
        if not code:
            return "\\"
        character = chr(int(code[1:], base=16))
        if re.match(TOKEN, character):  # a lone surrogate stands for a control token here
            raise Malformed("an escape gives half of a character")
        return character

    def _not_json(self) -> None:
        if self._syntax.is_json:
            self._watcher.slip(slips.LOOSE_JSON)
