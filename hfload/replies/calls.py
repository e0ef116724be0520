"""Read one tool call from marked text: a head that may hold the name and the id, then a body.

Each kind of body in format.py has a reader here, and call_patterns.py builds them. A reader takes the whole call or
raises `Malformed`. On the way it tells a `Watcher` what it has found so far.
"""

import html
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from hfload import conventions
from hfload.chat.profile.reply_format import NAME_SLOT, ElementBody, JsonBody, KeyPath, LiteralBody, TaggedBody
from hfload.replies import slips
from hfload.replies.cursor import Cursor, Malformed, Match, Pattern, Pipe, Reading, group
from hfload.replies.literals import JSON, Collector, Elements, Literals, Syntax, Untyped, quoted_key
from hfload.replies.watcher import Watcher

_MAX_NESTING = 50  # of elements
_HARMLESS_KEYS = frozenset({"type", "id"})  # of OpenAI's calls, which models imitate

Arguments = dict[str, Any]


class NotACall(Malformed):
    """Sound JSON of another shape."""


class Call(NamedTuple):
    """A call as it was written. Its texts are still marked, and its values not yet typed by a schema."""

    arguments: Arguments
    name: str | None = None
    id: str | None = None


class BodyReader(Protocol):
    def read(self, cursor: Cursor, watcher: Watcher) -> Reading[Call]:
        """The body that starts here."""


@dataclass(frozen=True)
class CallReader:
    """Reads a head and a body. The call that it gives has a name, an id or both."""

    head: Pattern  # with the groups "name" and "id" if it has them, and "varied" for a slip
    body: BodyReader

    def read(self, cursor: Cursor, watcher: Watcher) -> Reading[Call]:
        head = yield from cursor.match(self.head)
        if head is None:
            raise Malformed("the call does not start with a name")
        name = group(head, "name")
        id = group(head, "id")
        if name is not None:
            watcher.set_name(name)
        if id is not None:
            watcher.set_id(id)
        if group(head, "varied") is not None:
            watcher.slip(slips.VARIED_HEADER)
        call = yield from self.body.read(cursor, watcher)
        call = Call(call.arguments, call.name or name, id if call.id is None else call.id)
        if call.name is None and call.id is None:
            raise NotACall("the call has no name")
        return call


@dataclass(frozen=True)
class JsonReader:
    """Reads {"name": "weather", "arguments": {"city": "Oslo"}}, or the arguments' object alone."""

    body: JsonBody
    call_end: Pattern  # looks ahead for what follows a call

    def read(self, cursor: Cursor, watcher: Watcher) -> Reading[Call]:
        if not self.body.arguments_path:
            return Call((yield from _json_arguments(cursor, watcher)))
        return (yield from _JsonCall(self, cursor, watcher).read())


class _JsonCall:
    """One reading of an object that holds a call's arguments, and perhaps its name and id."""

    def __init__(self, reader: JsonReader, cursor: Cursor, watcher: Watcher) -> None:
        self._body = reader.body
        self._call_end = reader.call_end
        self._cursor = cursor
        self._watcher = watcher
        self._literals = Literals(cursor, JSON, watcher)
        self._name: str | None = None
        self._id: str | None = None
        self._arguments: Arguments | None = None
        self._has_other_keys = False

    def read(self) -> Reading[Call]:
        yield from self._object(())
        if self._arguments is None and self._has_other_keys:
            raise NotACall("the call's object has no arguments")  # to read it as having none would drop those keys
        if (self._body.name_is_key or self._body.name_path is not None) and not self._name:
            raise NotACall("the call lacks a name")
        return Call(self._arguments or {}, self._name, self._id)

    def _object(self, path: KeyPath) -> Reading[None]:
        if (yield from self._cursor.next_visible()) != "{":
            raise NotACall("the call is not a JSON object")
        self._cursor.take(1)
        keys: set[str] = set()
        while (yield from self._literals.has_item("}", is_first=not keys)):
            key = yield from self._literals.key(keys)
            keys.add(key)
            yield from self._member((*path, key))
            if (yield from self._lacks_last_brace()):
                self._watcher.slip(slips.MISSING_CLOSER)
                return

    def _lacks_last_brace(self) -> Reading[bool]:
        """Whether only the arguments are closed, as in {"name": "f", "arguments": {}</tool_call>."""
        if self._arguments is None:
            return False
        character = yield from self._cursor.next_visible()
        if not character:
            return self._cursor.was_stopped
        return character not in ",}" and (yield from self._cursor.match(self._call_end)) is not None

    def _member(self, path: KeyPath) -> Reading[None]:
        body = self._body
        if body.name_is_key:
            self._name = path[0]
            self._watcher.set_name(self._name)
            path = (NAME_SLOT,)
        if self._holds_arguments(path):
            if self._arguments is not None:
                raise NotACall("the call has two sets of arguments")
            self._arguments = yield from _json_arguments(self._cursor, self._watcher)
            return
        if _leads_to(path, body.arguments_path) or _leads_to(path, body.name_path):
            yield from self._object(path)
            return
        if path not in (body.name_path, body.id_path) and path[-1] not in _HARMLESS_KEYS | body.layout_keys:
            self._has_other_keys = True
            self._watcher.see_other_key()
        value = yield from self._literals.value()
        if isinstance(value, str) and path == body.name_path:
            self._name = value
            self._watcher.set_name(value)
        elif isinstance(value, str) and path == body.id_path:
            self._id = value
            self._watcher.set_id(value)

    def _holds_arguments(self, path: KeyPath) -> bool:
        """Models mix up the usual keys: Llama 3.1 writes "arguments" where its template has "parameters"."""
        own = self._body.arguments_path
        return path == own or (path[:-1] == own[:-1] and path[-1] in conventions.ARGUMENTS_KEYS)


def _leads_to(path: KeyPath, inner: KeyPath | None) -> bool:
    """Whether `inner` lies inside the object at `path`, as ("function", "name") does in ("function",)."""
    return inner is not None and len(inner) > len(path) and inner[: len(path)] == path


def _json_arguments(cursor: Cursor, watcher: Watcher, *, may_be_text: bool = True) -> Reading[Arguments]:
    """An object of arguments, a string that holds one, or null for none."""
    literals = Literals(cursor, JSON, watcher)
    first = yield from cursor.next_visible()
    if first == "{":
        cursor.take(1)
        watcher.see_arguments_key()
        return (yield from literals.arguments("}"))
    if first == '"' and may_be_text:
        inside = Pipe(lambda inner: _json_arguments(inner, watcher, may_be_text=False))
        yield from literals.string(inside.write)
        return inside.close()
    if (yield from literals.value()) is not None:
        raise NotACall("the call's arguments are not an object")
    return {}


class LiteralReader:
    """Reads (city="Oslo", days=3), or Gemma 4's {city:<|"|>Oslo<|"|>,days:3}."""

    def __init__(self, body: LiteralBody) -> None:
        self._opener = body.brackets.opener.strip()
        self._closer = body.brackets.closer
        has_commas = "," in body.separator
        self._syntax = Syntax(
            own_quote="" if body.quote in ("'", '"') else body.quote,
            # Double quotes come from tojson, which escapes. LFM2.5's single quotes are just put around the value.
            unescaped=has_commas and body.quote in ("", "'"),
            needs_commas=has_commas,
        )

    def read(self, cursor: Cursor, watcher: Watcher) -> Reading[Call]:
        if not (yield from cursor.skip(self._opener)):
            raise Malformed(f"no {self._opener!r} follows the name")
        return Call((yield from Literals(cursor, self._syntax, watcher).arguments(self._closer)))


@dataclass(frozen=True)
class TaggedReader:
    """Reads raw values between markers, such as GLM's <arg_key>city</arg_key><arg_value>Oslo</arg_value>.

    Its patterns say what they found by their groups:

        key       the next argument's key; without it, the body has ended
        string    the value after that key is stated to be a string
        entity    no marker, but a character of the value, such as &lt;
        unclosed  the value lacks its closing marker
        short     the body lacks some of its closing markers
        json      the arguments follow as a JSON object, and then `json_end`
        at_end    only the end of the reply shows that the body has ended
        broken    markers that are no argument's, and would be swallowed by the value
    """

    body: TaggedBody
    start: Pattern  # up to the first value, or through a body that has none
    json_end: Pattern
    value_end: Pattern
    value_closer: str  # </parameter>
    after_closer: str  # the whitespace that the template prints after that

    def read(self, cursor: Cursor, watcher: Watcher) -> Reading[Call]:
        marker = yield from cursor.match(self.start)
        if marker is None:
            raise Malformed("no argument follows the name")
        if marker["json"] is not None:
            return (yield from self._as_json(cursor, watcher))
        arguments: Arguments = {}
        while marker["key"] is not None:
            key = marker["key"].strip()
            if key in arguments:
                raise Malformed(f"{quoted_key(key)} is given twice")
            watcher.begin_argument(key)
            is_string = group(marker, "string") is not None
            text = Collector(watcher.add_string if is_string else watcher.add_raw)
            marker = yield from self._value(cursor, text)
            value = text.whole()
            if marker is None or not self._ends_value(marker, value, cursor, watcher):
                raise Malformed(f"the value of {quoted_key(key)} does not end")
            if marker["unclosed"] is not None:
                watcher.slip(slips.UNCLOSED_VALUE)
            arguments[key] = value if is_string else Untyped(value)
            watcher.end_argument(arguments[key])
        if marker["short"] is not None:
            watcher.slip(slips.MISSING_CLOSER)
        return Call(arguments)

    def _as_json(self, cursor: Cursor, watcher: Watcher) -> Reading[Call]:
        arguments = yield from _json_arguments(cursor, watcher)
        if not (yield from cursor.match(self.json_end)):
            raise Malformed("the arguments do not end")
        watcher.slip(slips.JSON_FOR_TAGS)
        return Call(arguments)

    def _value(self, cursor: Cursor, text: Collector) -> Reading["Match | None"]:
        """Read a value less the template's own padding, and then the marker after it."""
        before = self.body.before_string
        yield from cursor.skip(before.removeprefix(before.rstrip()))  # Qwen3-Coder puts a line break on each side
        wrapper = self.body.value_wrapper
        if wrapper and (yield from cursor.skip(wrapper.opener)):
            while (yield from cursor.until_text(wrapper.closer, text.add)):
                if marker := (yield from cursor.match(self.value_end)):
                    return marker
                text.add(wrapper.closer)
        while (marker := (yield from cursor.until(self.value_end, text.add))) and group(marker, "entity"):
            text.add(html.unescape(marker["entity"]))
        return marker

    def _ends_value(self, marker: Match, value: str, cursor: Cursor, watcher: Watcher) -> bool:
        """Whether the marker after a value leaves only one reading."""
        if marker["broken"] is not None or group(marker, "entity"):
            return False
        if marker["at_end"] is not None and not cursor.was_stopped:
            return False
        if marker["unclosed"] is None:
            return not self._swallows_a_value(value)
        is_known_key = marker["key"] is None or watcher.is_parameter(marker["key"].strip())
        return is_known_key and self.value_closer not in value

    def _swallows_a_value(self, value: str) -> bool:
        """Whether a line of the value ends in a </parameter> that nothing opened, as when the next key is left out."""
        start_tag = self.value_closer.replace("/", "").removesuffix(">")
        return bool(self.after_closer) and self.value_closer + self.after_closer in value and start_tag not in value


@dataclass(frozen=True)
class ElementReader:
    """Reads nested elements, such as MiniMax M3's <city>Oslo</city><units><item>c</item></units>."""

    body: ElementBody
    start_tag: Pattern
    end: Pattern  # with the group "short" if the reply ends in its place

    def read(self, cursor: Cursor, watcher: Watcher) -> Reading[Call]:
        elements = yield from self._elements(cursor, watcher, _MAX_NESTING)
        arguments = dict(elements)
        if len(arguments) < len(elements):
            raise Malformed("an argument is given twice")
        end = yield from cursor.match(self.end)
        if end is None or (end["short"] is not None and not cursor.was_stopped):
            raise Malformed("the arguments do not end")
        if end["short"] is not None:
            watcher.slip(slips.MISSING_CLOSER)
        return Call(arguments)

    def _elements(self, cursor: Cursor, watcher: Watcher, levels_left: int) -> Reading[Elements]:
        """The row of elements that starts here, which may be empty. Only the outermost row is watched."""
        elements = Elements()
        while levels_left and (start_tag := (yield from cursor.match(self.start_tag))):
            key = start_tag["key"]
            watcher.begin_argument(key)
            children = yield from self._elements(cursor, Watcher(), levels_left - 1)
            text = Collector(None if children else watcher.add_raw)
            end_tag = self.body.before_closing_key + key + self.body.after_key
            has_end = yield from cursor.until_text(end_tag, text.add)
            own_text = text.whole()
            if not has_end or (children and own_text.strip()):
                raise Malformed(f"the value of {quoted_key(key)} does not end")
            # An empty element may be "", [] or {}, and the schema will tell.
            value = Untyped(own_text) if own_text and not children else children
            elements.append((key, value))
            watcher.end_argument(value)
        return elements
