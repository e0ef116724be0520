"""Read argument values, without ever evaluating them."""

import json
import re
from collections.abc import Iterable
from typing import Any, NoReturn

from hfload.replies.alphabet import TOKEN

_SPACE = re.compile(r"\s*")
_KEY = re.compile(r"[^\s=:,(){}\[\]\"'][^\n=:,(){}\[\]\"']{0,200}")
_NUMBER = re.compile(r"[-+]?(?:\d+(\.\d*)?|(\.\d+))([eE][-+]?\d+)?")
_WORD = re.compile(r"true|false|null|none", re.IGNORECASE)
_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5}|[\\'\"nrtbf/])")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_STRINGS = {quote: re.compile(rf"{quote}((?:[^\\]|\\.)*?){quote}", re.DOTALL) for quote in ('"""', "'''", '"', "'")}
_ARGUMENT_END = r"(?=\s*(?:,\s*\w+\s*=|,?\s*\)\s*(?:\]|,\s*[\w.\-]+\(|```|[\ud800-\udfff<])))"


class Malformed(Exception):
    """The text is not, or not yet, what the format asks for."""


def _refuse_constant(word: str) -> NoReturn:
    raise Malformed(f"{word} is not JSON")


_JSON = json.JSONDecoder(strict=False, parse_constant=_refuse_constant)  # models write real newlines inside strings


def skip_space(text: str, at: int) -> int:
    return _SPACE.match(text, at).end()  # type: ignore[union-attr]


def read_json(text: str, at: int) -> tuple[Any, int]:
    try:
        value, end = _JSON.raw_decode(text, skip_space(text, at))
        if _SURROGATE_ESCAPE.search(text, at, end):
            _require_whole(json.dumps(value, ensure_ascii=False), text[at:end])
    except (ValueError, RecursionError) as error:
        raise Malformed(f"invalid JSON ({getattr(error, 'msg', 'too large')})") from None
    return value, end


def _require_whole(unescaped: str, written: str) -> str:
    """A lone surrogate stands for a control token here, so an escape must not make one."""
    if set(re.findall(TOKEN, unescaped)).difference(written):
        raise Malformed("an escape gives half of a character")
    return unescaped


class Literals:
    """Python's and JSON's literals, and Gemma 4's, which has bare keys and a token for its quote.

    Some templates write arguments `sloppily`: with no quotes, or without escaping those inside.
    """

    def __init__(self, quote: str = "", *, sloppily: bool = False, commas: bool = True) -> None:
        self.quote, self.sloppily, self.commas = quote, sloppily, commas

    def pairs(self, text: str, at: int, closer: str) -> tuple[dict[str, Any], int]:
        found: dict[str, Any] = {}
        while not text.startswith(closer, at := skip_space(text, at)):
            if quoted := self._string(text, at):
                key, at = quoted
            elif bare := _KEY.match(text, at):
                key, at = bare[0].strip(), bare.end()
            else:
                raise Malformed("an argument has no name")
            if text[(at := skip_space(text, at)) : at + 1] not in ("=", ":"):
                raise Malformed(f"no value follows {key[:40]!r}")
            if key in found:
                raise Malformed(f"{key[:40]!r} is given twice")
            found[key], at = (
                self._argument(text, at + 1) if closer == ")" and self.sloppily else self.value(text, at + 1)
            )
            at = self._comma(text, at, closer, self.commas)
        return found, at + 1

    def _comma(self, text: str, at: int, closer: str, required: bool) -> int:
        at = skip_space(text, at)
        if required and not text.startswith((",", closer), at):
            raise Malformed(f"neither a comma nor {closer!r} follows a value")
        return at + text.startswith(",", at)

    def _argument(self, text: str, at: int) -> tuple[Any, int]:
        at = skip_space(text, at)
        quote = text[at : at + 1] if text.startswith(("'", '"'), at) else ""
        if not text.startswith(("[", "{"), at) and (
            end := re.compile(quote + _ARGUMENT_END).search(text, at + len(quote))
        ):
            inner = text[at + len(quote) : end.start()]
            return (_unescaped(inner) if quote else Untyped(inner)), end.end()
        if not text.startswith(("[", "{"), at):
            raise Malformed("an argument does not end")
        return self.value(text, at)

    def value(self, text: str, at: int) -> tuple[Any, int]:
        at = skip_space(text, at)
        if quoted := self._string(text, at):
            return quoted
        if text.startswith("{", at):
            return self.pairs(text, at + 1, "}")
        if text.startswith(("[", "("), at):
            closer, items, at = "]" if text[at] == "[" else ")", [], at + 1
            while not text.startswith(closer, at := skip_space(text, at)):
                item, at = self.value(text, at)
                items.append(item)
                at = self._comma(text, at, closer, True)
            return items, at + 1
        if (number := _NUMBER.match(text, at)) and len(number[0]) < 400:
            return (float if any(number.groups()) else int)(number[0]), number.end()
        if word := _WORD.match(text, at):
            return {"true": True, "false": False}.get(word[0].lower()), word.end()
        raise Malformed("a value is not a literal")

    def _string(self, text: str, at: int) -> tuple[str, int] | None:
        if self.quote and text.startswith(self.quote, at):
            if (end := text.find(self.quote, at + len(self.quote))) < 0:
                raise Malformed("a string does not end")
            return text[at + len(self.quote) : end], end + len(self.quote)
        for quote, pattern in _STRINGS.items():
            if text.startswith(quote, at):
                if not (string := pattern.match(text, at)):
                    raise Malformed("a string does not end")
                return _unescaped(string[1]), string.end()
        return None


def _unescaped(text: str) -> str:
    def character(escape: re.Match[str]) -> str:
        code = escape[1]
        return (
            chr(int(code[1:], 16))
            if code[1:]
            else {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}.get(code, code)
        )

    halves = _ESCAPE.sub(character, text)
    joined = re.sub(
        "[\ud800-\udbff][\udc00-\udfff]",
        lambda pair: pair[0].encode("utf-16", "surrogatepass").decode("utf-16"),
        halves,
    )
    return _require_whole(joined, text)


class Untyped(str):
    """A value from a format that writes 12345 and "12345" alike."""


class Elements(list[tuple[str, Any]]):
    """Named children, from a format that writes objects and arrays alike: an array's are each named "item"."""


def follow(value: Any, path: Iterable[str]) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value
