"""How a template writes one tool call, learned from a sample whose every part is a known word.

A call is a head that may hold the name and the id, then a body of one of three kinds.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from os.path import commonprefix
from typing import Any, Protocol

from hfload.chat.probing import ID, KEY, NAME, OTHER_ID, OTHER_KEY, OTHER_NAME, OTHER_VALUE, VALUE
from hfload.replies.markers import SPACE, TAG, TOKEN, pattern_for
from hfload.replies.values import Literals, Malformed, Untyped, read_json

NUMBER = 7351
ARGUMENTS = {KEY: VALUE, OTHER_KEY: OTHER_VALUE}
_WORD = r"[\w.:/\-]{1,200}"
Found = dict[str, Any]  # "arguments", and "name" and "id" where the format has them


class NotACall(Malformed):
    """Sound JSON of another shape."""


class Body(Protocol):
    def read(self, text: str, at: int) -> tuple[Found, int]: ...


@dataclass(frozen=True)
class JsonBody:
    """The arguments alone, or an object around them. Apertus has the name as that object's key."""

    paths: dict[str, tuple[str, ...]]

    def read(self, text: str, at: int) -> tuple[Found, int]:
        value, end = read_json(text, at)
        if not isinstance(value, dict):
            raise NotACall("the call is not a JSON object")
        if self.paths["arguments"] == (NAME,) and len(value) == 1:
            found = dict(zip(("name", "arguments"), *value.items(), strict=True))
        else:
            found = {field: item for field, path in self.paths.items() if (item := _follow(value, path)) is not None}
        if "arguments" not in found:  # models mix up the usual names; any other key would be dropped in silence
            others = value.keys() - {path[0] for path in self.paths.values() if path} - {"type", "id"}
            if others - {"arguments", "parameters"} or len(others) > 1:
                raise NotACall("the call's object has no arguments")
            found["arguments"] = value[others.pop()] if others else {}
        if isinstance(found["arguments"], str):
            found["arguments"] = read_json(found["arguments"], 0)[0]
        if not isinstance(found["arguments"], dict) or (
            "name" in self.paths and not isinstance(found.get("name"), str)
        ):
            raise NotACall("the call lacks a name, or its arguments are not an object")
        return found, end


def _follow(value: Any, path: tuple[str, ...]) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


@dataclass(frozen=True)
class LiteralBody:
    """Python's `(city="Paris")`, or Gemma 4's `{city:<|"|>Paris<|"|>}`."""

    brackets: str
    literals: Literals

    def read(self, text: str, at: int) -> tuple[Found, int]:
        if not text.startswith(self.brackets[0], at):
            raise Malformed(f"no {self.brackets[0]!r} follows the name")
        try:
            arguments, end = self.literals.pairs(text, at + 1, self.brackets[1])
        except RecursionError:
            raise Malformed("the arguments are nested too deeply") from None
        return {"arguments": arguments}, end


@dataclass(frozen=True)
class TaggedBody:
    """Each value as raw text between markers, as Qwen3-Coder and GLM have it."""

    first: re.Pattern[str]  # up to the first value
    following: re.Pattern[str]  # from the end of a value: up to the next one, or to the end of the call
    empty: re.Pattern[str]
    padding: tuple[str, str]  # the template's whitespace on each side of a value

    def read(self, text: str, at: int) -> tuple[Found, int]:
        arguments: dict[str, Any] = {}
        if not (marker := self.first.match(text, at)):
            if end := self.empty.match(text, at):
                return {"arguments": arguments}, end.end()
            raise Malformed("no argument follows the name")
        while marker["key"] is not None:
            key, start, is_string = marker["key"].strip(), marker.end(), marker["string"]
            if not (marker := self.following.search(text, start)):
                raise Malformed(f"the value of {key[:40]!r} does not end")
            if key in arguments:
                raise Malformed(f"{key[:40]!r} is given twice")
            value = text[start : marker.start()].removeprefix(self.padding[0]).removesuffix(self.padding[1])
            arguments[key] = value if is_string else Untyped(value)
        return {"arguments": arguments}, marker.end()


@dataclass(frozen=True)
class CallFormat:
    head: re.Pattern[str]
    body: Body

    def read(self, text: str, at: int) -> tuple[Found, int]:
        if not (head := self.head.match(text, at)):
            raise Malformed("the call does not start with a name")
        found, end = self.body.read(text, head.end())
        return {field: text for field, text in head.groupdict().items() if text} | found, end

    @property
    def start(self) -> str:
        """A pattern for enough of a call's beginning to tell it from text, where no marker does."""
        if self.head.groupindex or not isinstance(self.body, JsonBody):
            return rf"[\w.\-]{{1,200}}{SPACE}[({{\ud800-\udfff]"
        keys = sorted({path[0] for path in self.body.paths.values()} | {"type"})
        return rf'\{{{SPACE}"(?:{"|".join(map(re.escape, keys))})"'.replace(NAME, r"[\w.\-]+")

    def start_in(self, sample: str, at: int = 0) -> int:
        """Where the first call from `at` on begins in a sample."""
        if self.head.groupindex:
            return min(found for word in (NAME, ID, OTHER_NAME, OTHER_ID) if (found := sample.find(word, at)) >= 0)
        return next(start for start, _, value in _objects(sample, at) if VALUE in json.dumps(value))


def _objects(text: str, at: int = 0) -> Iterator[tuple[int, int, Any]]:
    for brace in re.compile(r"\{").finditer(text, at):
        try:
            value, end = read_json(text, brace.start())
        except Malformed:
            continue
        yield brace.start(), end, value


def _paths(value: Any, path: tuple[str, ...] = ()) -> dict[str, tuple[str, ...]]:
    if value in (ARGUMENTS, json.dumps(ARGUMENTS)):
        return {"arguments": path}
    if isinstance(value, dict):
        return {field: found for key, item in value.items() for field, found in _paths(item, (*path, key)).items()}
    return {"name": path} if value == NAME else {"id": path} if value == ID else {}


def learn_call(one: str, two: str, number: str, empty: str, body_token: str) -> CallFormat | None:
    """From turns with one call, with two, with a number for an argument, and with no arguments.

    `body_token` ends every header in a format of channels.
    """
    for start, _, value in _objects(one):
        if "arguments" in (paths := _paths(value)):
            return CallFormat(_head(one[:start], body_token), JsonBody(paths))
    parts = re.search(f"(.*(?:{NAME}|{ID}))(.*?){KEY}(.*?){VALUE}(.*?){OTHER_KEY}.*?{OTHER_VALUE}(.*)", one, re.DOTALL)
    if not parts:
        return None
    head, opening, assign, between, closing = parts.groups()
    number_assign = number.partition(KEY)[2].partition(str(NUMBER))[0] if str(NUMBER) in number else assign
    if opening.strip() in ("(", "{") and assign.strip()[:1] in ("=", ":"):
        quote = assign.strip()[1:].strip()
        literals = Literals(
            quote if quote not in ("'", '"') else "",
            sloppily=quote in ("", "'") and "," in between,
            commas="," in between,
        )
        return CallFormat(_head(head, ""), LiteralBody("()" if "(" in opening else "{}", literals))
    if not (assign.strip() and between.strip()):
        return None
    closing = _own_closing(closing, two.partition(OTHER_VALUE)[2])
    key = rf"(?P<key>[^<>\n\ud800-\udfff]{{1,200}}?){SPACE}"
    key += (
        f"(?:(?P<string>{pattern_for(assign)})|{pattern_for(number_assign)})"
        if assign != number_assign
        else f"{pattern_for(assign)}(?P<string>)"
    )
    body = TaggedBody(
        re.compile(SPACE + pattern_for(opening) + key),
        re.compile(f"{pattern_for(between)}{key}|{pattern_for(closing)}"),
        re.compile(SPACE + pattern_for(_empty_closing(re.split(f"{NAME}|{ID}", empty)[-1], parts[5][len(closing) :]))),
        (assign[len(assign.rstrip()) :], between[: len(between) - len(between.lstrip())]),
    )
    return CallFormat(_head(head, ""), body)


def _own_closing(last: str, not_last: str) -> str:
    """What ends a call whether or not another follows."""
    shared = commonprefix([last, not_last]) if not_last else last
    return shared[: max((tag.end() for tag in TAG.finditer(shared)), default=len(shared.rstrip()))]


def _empty_closing(tail: str, section_end: str) -> str:
    return tail.rstrip().removesuffix(section_end.rstrip()) if section_end.strip() else tail


def _head(text: str, body_token: str) -> re.Pattern[str]:
    """From the first name or id on. Mistral's models may leave out an id that follows the name."""
    pieces = re.split(f"({NAME}|{ID})", text)[1:]
    pattern, seen = "", set()
    for before, word in zip(["", *pieces[1::2]], pieces[::2], strict=False):
        group = _WORD if word in seen else f"(?P<{'name' if word == NAME else 'id'}>{_WORD})"
        step = f"{SPACE}{pattern_for(before)}{SPACE}{group}" if before else group
        pattern += f"(?:{step})?" if word == ID and NAME in seen else step
        seen.add(word)
    if pieces and body_token and pieces[-1].rstrip().endswith(body_token):  # gpt-oss varies the rest of its header
        pattern += rf"(?![\w.\-])[^{body_token}{{]{{0,80}}{body_token}"
    elif pieces:
        pattern += SPACE + pattern_for(pieces[-1])
    return re.compile(SPACE + pattern)


def is_bare(opener: str) -> bool:
    """Whether only punctuation announces a call, as with Llama 3's JSON."""
    return not re.search(rf"\w|{TOKEN}", opener)
