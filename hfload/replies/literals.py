"""Read JSON and Python values from marked text, without ever evaluating them.

A reader takes a text and an offset, and returns the value and the offset just past it.
"""

import json
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NoReturn

from hfload.replies.alphabet import TOKEN, TOKEN_RANGE

_MAX_NUMBER_LENGTH = 400  # characters; the largest float has 309 digits
_SHOWN_LENGTH = 40  # of a key or a number in a problem

_VISIBLE = re.compile(r"\S")
_BARE_KEY = re.compile(r"[^\s=:,(){}\[\]\"'][^\n=:,(){}\[\]\"']{0,200}")
_NUMBER = re.compile(r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?")
_INTEGER = re.compile(r"[-+]?\d+")
_CONSTANT = re.compile(r"true|false|null|none", re.IGNORECASE)
_BOOLEANS = {"true": True, "false": False}
_SEQUENCE_CLOSERS = {"[": "]", "(": ")"}
_STRINGS = {quote: re.compile(rf"{quote}((?:[^\\]|\\.)*?){quote}", re.DOTALL) for quote in ('"""', "'''", '"', "'")}

_ESCAPE = re.compile(r"\\(?:(?P<code>x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5})|(?P<sign>[\\'\"nrtbf/]))")
_CONTROL_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_SURROGATE_PAIR = re.compile("[\ud800-\udbff][\udc00-\udfff]")

# What follows an argument: the next one, or a ) and then the list's end, the next call, a code fence, a token or a tag.
_NEXT_ARGUMENT = r",\s*\w+\s*="
_END_OF_CALL = rf",?\s*\)\s*(?:\]|,\s*[\w.\-]+\(|```|[{TOKEN_RANGE}<])"
_ARGUMENT_ENDS = {quote: re.compile(rf"{quote}(?=\s*(?:{_NEXT_ARGUMENT}|{_END_OF_CALL}))") for quote in ("", "'", '"')}


class Malformed(Exception):
    """The text is not, or not yet, what the format asks for."""


class Untyped(str):
    """A value from a format that writes 12345 and "12345" alike."""


class Elements(list[tuple[str, Any]]):
    """Named children, from a format that writes objects and arrays alike."""


def quoted_key(key: str) -> str:
    """A key as a problem shows it."""
    return repr(key[:_SHOWN_LENGTH])


def skip_space(text: str, at: int) -> int:
    """The first offset from `at` on that is not whitespace."""
    visible = _VISIBLE.search(text, at)
    return visible.start() if visible else len(text)


def follow(value: Any, path: Iterable[str]) -> Any:
    """What these keys lead to in nested dicts, or None."""
    for key in path:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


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
    """A JSON value, after any whitespace."""
    try:
        value, end = _JSON.raw_decode(text, skip_space(text, at))
        if _SURROGATE_ESCAPE.search(text, at, end):
            _require_whole_characters(json.dumps(value, ensure_ascii=False), text[at:end])
    except json.JSONDecodeError as error:
        raise Malformed(f"invalid JSON ({error.msg})") from None
    except (ValueError, RecursionError):  # thousands of digits, or of brackets
        raise Malformed("invalid JSON (too large)") from None
    return value, end


def _require_whole_characters(unescaped: str, written: str) -> None:
    """A lone surrogate stands for a control token here, so an escape must not make one."""
    if set(re.findall(TOKEN, unescaped)).difference(written):
        raise Malformed("an escape gives half of a character")


@dataclass(frozen=True)
class Literals:
    """Reads Python's and JSON's literals, with keys quoted or bare."""

    own_quote: str = ""  # a further quote, inside which nothing is escaped: Gemma 4's <|"|>
    unescaped: bool = False  # a call's strings have no quotes, or may hold their own quote unescaped
    needs_commas: bool = True  # between pairs

    def pairs(self, text: str, at: int, closer: str) -> tuple[dict[str, Any], int]:
        """The key=value or key: value pairs from just inside an opening bracket through `closer`."""
        pairs: dict[str, Any] = {}
        at = skip_space(text, at)
        while not text.startswith(closer, at):
            key, at = self._key(text, at)
            if key in pairs:
                raise Malformed(f"{quoted_key(key)} is given twice")
            if self.unescaped and closer == ")":
                pairs[key], at = self._unescaped_argument(text, at)
            else:
                pairs[key], at = self.value(text, at)
            at = _next_item(text, at, closer, needs_comma=self.needs_commas)
        return pairs, at + len(closer)

    def value(self, text: str, at: int) -> tuple[Any, int]:
        """Any literal, after any whitespace. A tuple is read as a list."""
        at = skip_space(text, at)
        if string := self._string(text, at):
            return string
        first = text[at : at + 1]
        if first == "{":
            return self.pairs(text, at + 1, "}")
        if first in _SEQUENCE_CLOSERS:
            return self._items(text, at + 1, _SEQUENCE_CLOSERS[first])
        number = _NUMBER.match(text, at)
        if number and len(number[0]) < _MAX_NUMBER_LENGTH:
            if _INTEGER.fullmatch(number[0]):
                return int(number[0]), number.end()
            return _finite_float(number[0]), number.end()
        if constant := _CONSTANT.match(text, at):
            return _BOOLEANS.get(constant[0].lower()), constant.end()
        raise Malformed("a value is not a literal")

    def _key(self, text: str, at: int) -> tuple[str, int]:
        """A key, with the = or : after it."""
        if string := self._string(text, at):
            key, at = string
        elif bare := _BARE_KEY.match(text, at):
            key = bare[0].strip()
            at = bare.end()
        else:
            raise Malformed("an argument has no name")
        at = skip_space(text, at)
        if not text.startswith(("=", ":"), at):
            raise Malformed(f"no value follows {quoted_key(key)}")
        return key, at + 1

    def _items(self, text: str, at: int, closer: str) -> tuple[list[Any], int]:
        items = []
        at = skip_space(text, at)
        while not text.startswith(closer, at):
            item, at = self.value(text, at)
            items.append(item)
            at = _next_item(text, at, closer, needs_comma=True)
        return items, at + len(closer)

    def _unescaped_argument(self, text: str, at: int) -> tuple[Any, int]:
        """An argument that ends only where the next one, or the call's end, is seen.

        LFM2.5 writes (city='L'Aquila', days=3), and a template for Llama 3.2 writes (city=Oslo, Norway, days=3).
        """
        at = skip_space(text, at)
        if text.startswith(("[", "{"), at):
            return self.value(text, at)
        quote = text[at] if text.startswith(("'", '"'), at) else ""
        start = at + len(quote)
        end = _ARGUMENT_ENDS[quote].search(text, start)
        if end is None:
            raise Malformed("an argument does not end")
        written = text[start : end.start()]
        if quote:
            return _without_escapes(written), end.end()
        return Untyped(written), end.end()

    def _string(self, text: str, at: int) -> tuple[str, int] | None:
        """None if no quote stands here."""
        if self.own_quote and text.startswith(self.own_quote, at):
            start = at + len(self.own_quote)
            end = text.find(self.own_quote, start)
            if end < 0:
                raise Malformed("a string does not end")
            return text[start:end], end + len(self.own_quote)
        for quote, pattern in _STRINGS.items():
            if text.startswith(quote, at):
                string = pattern.match(text, at)
                if string is None:
                    raise Malformed("a string does not end")
                return _without_escapes(string[1]), string.end()
        return None


def _next_item(text: str, at: int, closer: str, *, needs_comma: bool) -> int:
    """From the end of a value, where the next item or the closer starts."""
    at = skip_space(text, at)
    if text.startswith(",", at):
        return skip_space(text, at + 1)
    if needs_comma and not text.startswith(closer, at):
        raise Malformed(f"neither a comma nor {closer!r} follows a value")
    return at


def _without_escapes(written: str) -> str:
    """A string's value. JSON escapes an emoji as two surrogates, which are joined. An unknown escape stays as it is."""
    halves = _ESCAPE.sub(_escaped_character, written)
    value = _SURROGATE_PAIR.sub(lambda pair: pair[0].encode("utf-16", "surrogatepass").decode("utf-16"), halves)
    _require_whole_characters(value, written)
    return value


def _escaped_character(escape: re.Match[str]) -> str:
    if code := escape["code"]:
        return chr(int(code[1:], base=16))
    return _CONTROL_ESCAPES.get(escape["sign"], escape["sign"])
