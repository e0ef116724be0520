"""Read one tool call.

A call is a head that may hold the name and the id, then a body of one of four kinds.
"""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from hfload.chat.rendering.probing import ID, NAME, OTHER_ID, OTHER_NAME, VALUE
from hfload.replies.alphabet import SPACE, TOKEN
from hfload.replies.literals import Elements, Literals, Malformed, Untyped, follow, read_json

_MAX_NESTING = 50
Found = dict[str, Any]  # "arguments", and "name" and "id" where the format has them


class NotACall(Malformed):
    """Sound JSON of another shape."""


class Body(Protocol):
    def read(self, text: str, at: int) -> tuple[Found, int]: ...


@dataclass(frozen=True)
class JsonBody:
    """The arguments alone, or an object around them. Apertus has the name as that object's key."""

    paths: dict[str, tuple[str, ...]]

    @property
    def is_named(self) -> bool:
        return "name" in self.paths or self.paths["arguments"] == (NAME,)

    def read(self, text: str, at: int) -> tuple[Found, int]:
        value, end = read_json(text, at)
        if not isinstance(value, dict):
            raise NotACall("the call is not a JSON object")
        if self.paths["arguments"] == (NAME,) and len(value) == 1:
            found = dict(zip(("name", "arguments"), *value.items(), strict=True))
        else:
            found = {field: item for field, path in self.paths.items() if (item := follow(value, path)) is not None}
        if "arguments" not in found:  # models mix up the usual names; any other key would be dropped in silence
            others = value.keys() - {path[0] for path in self.paths.values() if path} - {"type", "id"}
            if others - {"arguments", "parameters"} or len(others) > 1:
                raise NotACall("the call's object has no arguments")
            found["arguments"] = value[others.pop()] if others else {}
        if isinstance(found["arguments"], str):
            found["arguments"] = read_json(found["arguments"], 0)[0]
        if not isinstance(found["arguments"], dict) or (
            self.is_named and not (isinstance(found.get("name"), str) and found["name"])
        ):
            raise NotACall("the call lacks a name, or its arguments are not an object")
        return found, end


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
    unclosed: re.Pattern[str]  # a key inside a value, whose closing marker the model left out
    empty: re.Pattern[str]
    padding: tuple[str, str]  # the template's whitespace on each side of a value
    unquote: Callable[[str], str] = str

    def read(self, text: str, at: int) -> tuple[Found, int]:
        arguments: dict[str, Any] = {}
        if not (marker := self.first.match(text, at)):
            if end := self.empty.match(text, at):
                return {"arguments": arguments}, end.end()
            raise Malformed("no argument follows the name")
        while marker["key"] is not None:
            key, start, is_string = marker["key"].strip(), marker.end(), marker["string"]
            marker = self.following.search(text, start)
            if not marker or self.unclosed.search(text, start, marker.start()):
                raise Malformed(f"the value of {key[:40]!r} does not end")
            if key in arguments:
                raise Malformed(f"{key[:40]!r} is given twice")
            value = self.unquote(
                text[start : marker.start()].removeprefix(self.padding[0]).removesuffix(self.padding[1])
            )
            arguments[key] = value if is_string else Untyped(value)
        return {"arguments": arguments}, marker.end()


@dataclass(frozen=True)
class ElementBody:
    """Each value as an element named after its key, and nested values likewise, as MiniMax M3 has it."""

    opening: re.Pattern[str]
    closing: tuple[str, str]  # on each side of the key
    end: re.Pattern[str]

    def read(self, text: str, at: int) -> tuple[Found, int]:
        elements, end = self._children(text, at, _MAX_NESTING)
        if len(arguments := dict(elements)) < len(elements):
            raise Malformed("an argument is given twice")
        if not (last := self.end.match(text, end)):
            raise Malformed("the arguments do not end")
        return {"arguments": arguments}, last.end()

    def _children(self, text: str, at: int, depth: int) -> tuple[Elements, int]:
        elements = Elements()
        while depth and (start := self.opening.match(text, at)):
            closer = start["key"].join(self.closing)
            children, after = self._children(text, start.end(), depth - 1)
            if (end := text.find(closer, after)) < 0 or (children and text[after:end].strip()):
                raise Malformed(f"the value of {start['key'][:40]!r} does not end")
            elements.append((start["key"], children if children or after == end else Untyped(text[after:end])))
            at = end + len(closer)
        return elements, at


@dataclass(frozen=True)
class CallFormat:
    head: re.Pattern[str]
    body: Body

    def read(self, text: str, at: int) -> tuple[Found, int]:
        if not (head := self.head.match(text, at)):
            raise Malformed("the call does not start with a name")
        found, end = self.body.read(text, head.end())
        found = {field: text for field, text in head.groupdict().items() if text} | found
        if not isinstance(found.get("name") or found.get("id"), str):
            raise NotACall("the call has no name")
        return found, end

    @property
    def start(self) -> str:
        """A pattern for enough of a call's beginning to tell it from text, where no marker does."""
        if self.head.groupindex or not isinstance(self.body, JsonBody):
            tokens = "".join(re.findall(TOKEN, self.head.pattern)) or TOKEN[1:-1]
            return rf"[\w.\-]{{1,200}}{SPACE}[({{{tokens}]"
        keys = sorted({path[0] for path in self.body.paths.values()} | {"type"})
        return rf'\{{{SPACE}"(?:{"|".join(map(re.escape, keys))})"'.replace(NAME, r"[\w.\-]+")

    def start_in(self, sample: str, at: int = 0) -> int:
        """Where the first call from `at` on begins in a sample."""
        if self.head.groupindex:
            return min(found for word in (NAME, ID, OTHER_NAME, OTHER_ID) if (found := sample.find(word, at)) >= 0)
        return next(start for start, _, value in json_objects(sample, at) if VALUE in json.dumps(value))


def json_objects(text: str, at: int = 0) -> Iterator[tuple[int, int, Any]]:
    for brace in re.compile(r"\{").finditer(text, at):
        try:
            value, end = read_json(text, brace.start())
        except Malformed:
            continue
        yield brace.start(), end, value
