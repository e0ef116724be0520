"""Read one tool call from marked text: a head that may hold the name and the id, then a body.

Each kind of body in format.py has a reader here, and patterns.py builds them. A reader takes the whole call or raises
`Malformed`, which may only mean that the rest has not arrived.
"""

import html
import re
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from hfload.replies.format import ElementBody, JsonBody, KeyPath, LiteralBody, TaggedBody
from hfload.replies.literals import Elements, Literals, Malformed, Untyped, follow, quoted_key, read_json

_MAX_NESTING = 50  # of elements
_USUAL_ARGUMENT_KEYS = frozenset({"arguments", "parameters"})
_HARMLESS_KEYS = frozenset({"type", "id"})  # of OpenAI's calls, which models imitate


class NotACall(Malformed):
    """Sound JSON of another shape."""


class Call(NamedTuple):
    """A call as it was written. Its texts are still marked, and its values not yet typed by a schema."""

    arguments: dict[str, Any]
    end: int  # the offset just past its body
    name: str | None = None
    id: str | None = None


class BodyReader(Protocol):
    def read(self, text: str, at: int) -> Call:
        """The body that starts at this offset."""


@dataclass(frozen=True)
class CallReader:
    """Reads a head and a body. The call that it gives has a name, an id or both."""

    head: re.Pattern[str]
    body: BodyReader

    def read(self, text: str, at: int) -> Call:
        head = self.head.match(text, at)
        if head is None:
            raise Malformed("the call does not start with a name")
        call = self.body.read(text, head.end())
        in_head = head.groupdict()
        name = call.name or in_head.get("name")
        id = in_head.get("id") if call.id is None else call.id
        if name is None and id is None:
            raise NotACall("the call has no name")
        return Call(call.arguments, call.end, name, id)


@dataclass(frozen=True)
class JsonReader:
    """Reads {"name": "weather", "arguments": {"city": "Oslo"}}, or the arguments' object alone."""

    body: JsonBody

    def read(self, text: str, at: int) -> Call:
        value, end = read_json(text, at)
        if not isinstance(value, dict):
            raise NotACall("the call is not a JSON object")
        id = None
        if self.body.name_is_key and len(value) == 1:
            [(name, arguments)] = value.items()
        else:
            name = _string_at(value, self.body.name_path)
            id = _string_at(value, self.body.id_path)
            arguments = self._arguments_in(value)
        if isinstance(arguments, str):
            arguments, _ = read_json(arguments, 0)
        needs_name = self.body.name_is_key or self.body.name_path is not None
        if not isinstance(arguments, dict) or (needs_name and not name):
            raise NotACall("the call lacks a name, or its arguments are not an object")
        return Call(arguments, end, name, id)

    def _arguments_in(self, call: dict[str, Any]) -> Any:
        """Models mix up the usual keys: Llama 3.1 writes "arguments" where its template has "parameters"."""
        arguments = follow(call, self.body.arguments_path)
        if arguments is not None:
            return arguments
        other_keys = call.keys() - self.body.outer_keys - _HARMLESS_KEYS
        if not other_keys:
            return {}
        if len(other_keys) == 1 and other_keys <= _USUAL_ARGUMENT_KEYS:
            return call[other_keys.pop()]
        raise NotACall("the call's object has no arguments")  # to read it as having none would drop those keys


def _string_at(call: dict[str, Any], path: KeyPath | None) -> str | None:
    value = None if path is None else follow(call, path)
    return value if isinstance(value, str) else None


class LiteralReader:
    """Reads (city="Oslo", days=3), or Gemma 4's {city:<|"|>Oslo<|"|>,days:3}."""

    def __init__(self, body: LiteralBody) -> None:
        self._opener = body.brackets.opener.strip()
        self._closer = body.brackets.closer
        has_commas = "," in body.separator
        self._literals = Literals(
            own_quote="" if body.quote in ("'", '"') else body.quote,
            # Double quotes come from tojson, which escapes. LFM2.5's single quotes are just put around the value.
            unescaped=has_commas and body.quote in ("", "'"),
            needs_commas=has_commas,
        )

    def read(self, text: str, at: int) -> Call:
        if not text.startswith(self._opener, at):
            raise Malformed(f"no {self._opener!r} follows the name")
        try:
            arguments, end = self._literals.pairs(text, at + len(self._opener), self._closer)
        except RecursionError:
            raise Malformed("the arguments are nested too deeply") from None
        return Call(arguments, end)


@dataclass(frozen=True)
class TaggedReader:
    """Reads raw values between markers, such as GLM's <arg_key>city</arg_key><arg_value>Oslo</arg_value>."""

    body: TaggedBody
    first_key: re.Pattern[str]  # up to the first value
    value_end: re.Pattern[str]  # from the end of a value: up to the next one, or with no "key", to the body's end
    stray_key: re.Pattern[str]  # a key inside a value, whose closing marker the model left out
    no_arguments: re.Pattern[str]

    def read(self, text: str, at: int) -> Call:
        marker = self.first_key.match(text, at)
        if marker is None:
            if empty := self.no_arguments.match(text, at):
                return Call({}, empty.end())
            raise Malformed("no argument follows the name")
        arguments: dict[str, Any] = {}
        while marker["key"] is not None:
            key = marker["key"].strip()
            following = self.value_end.search(text, marker.end())
            if following is None or self.stray_key.search(text, marker.end(), following.start()):
                raise Malformed(f"the value of {quoted_key(key)} does not end")
            if key in arguments:
                raise Malformed(f"{quoted_key(key)} is given twice")
            value = self._unprotected(self._unpadded(text[marker.end() : following.start()]))
            is_string = marker.groupdict().get("string")
            arguments[key] = value if is_string else Untyped(value)
            marker = following
        return Call(arguments, marker.end())

    def _unpadded(self, value: str) -> str:
        """The value less the template's own whitespace. Qwen3-Coder puts a line break on each side."""
        before, after = self.body.before_string, self.body.before_next_key
        left_padding = before.removeprefix(before.rstrip())
        right_padding = after.removesuffix(after.lstrip())
        return value.removeprefix(left_padding).removesuffix(right_padding)

    def _unprotected(self, value: str) -> str:
        if self.body.escapes_entities:
            return html.unescape(value)
        wrapper = self.body.value_wrapper
        if wrapper and value.startswith(wrapper.opener):
            inner = value.removeprefix(wrapper.opener)
            if inner.endswith(wrapper.closer):
                return inner.removesuffix(wrapper.closer)
        return value


@dataclass(frozen=True)
class ElementReader:
    """Reads nested elements, such as MiniMax M3's <city>Oslo</city><units><item>c</item></units>."""

    body: ElementBody
    start_tag: re.Pattern[str]
    end: re.Pattern[str]

    def read(self, text: str, at: int) -> Call:
        elements, at = self._elements(text, at, _MAX_NESTING)
        arguments = dict(elements)
        if len(arguments) < len(elements):
            raise Malformed("an argument is given twice")
        end = self.end.match(text, at)
        if end is None:
            raise Malformed("the arguments do not end")
        return Call(arguments, end.end())

    def _elements(self, text: str, at: int, levels_left: int) -> tuple[Elements, int]:
        """The row of elements that starts here, which may be empty, and where it ends."""
        elements = Elements()
        while levels_left and (start_tag := self.start_tag.match(text, at)):
            key = start_tag["key"]
            end_tag = self.body.before_closing_key + key + self.body.after_key
            children, children_end = self._elements(text, start_tag.end(), levels_left - 1)
            end = text.find(end_tag, children_end)
            if end < 0 or (children and text[children_end:end].strip()):
                raise Malformed(f"the value of {quoted_key(key)} does not end")
            own_text = text[children_end:end]
            if own_text and not children:
                elements.append((key, Untyped(own_text)))
            else:  # an empty element may be "", [] or {}, and the schema will tell
                elements.append((key, children))
            at = end + len(end_tag)
        return elements, at
