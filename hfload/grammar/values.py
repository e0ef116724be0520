"""The grammar of one value of a JSON schema.

Objects and lists are spelled out here, and xgrammar is given schemas only for single strings and numbers. It compiles
each distinct schema apart, and with excluded texts that takes it half a second, so one for each tool would be too slow.
It knows only JSON, too. What is recursive or unusual is left to it whole.
"""

import json
from collections.abc import Callable, Sequence
from typing import Any

from hfload.chat.profile.reply_format import JSON, Notation
from hfload.chat.request import Fields
from hfload.errors import ReplyFormatError, show
from hfload.grammar.controls import Controls
from hfload.grammar.nodes import (
    NOTHING,
    UNBOUNDED,
    Member,
    Node,
    any_in_order,
    any_text,
    choice,
    literal,
    none_of,
    regex,
    repeat,
    separated,
    sequence,
    whitespace,
)
from hfload.grammar.schemas import Schemas, further_properties, properties_of

_MAX_DEPTH = 5  # of the objects and lists that are spelled out; a list's item is written twice, so sizes double
_MAX_FREE_DEPTH = 2  # the same, inside a value that has no schema
_MAX_CONTAINERS = 200  # that are spelled out for one schema, whose references may multiply them
_MAX_SIZE = 200_000  # characters in the grammar of one of them
_MAX_SPACE = 32  # characters of indentation

_SPACE = whitespace(_MAX_SPACE)
_COMMA = sequence(literal(","), _SPACE)
_COLON = sequence(literal(":"), whitespace(1))
_NUMBER = regex(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")  # with a longer exponent it may be infinite
FREE_KEY = regex(r"[A-Za-z_][A-Za-z0-9_\-]*")
_ESCAPE = r'\\["\\/bfnrt]'
_NEEDS_ESCAPE = ('"', "\\", *map(chr, range(ord(" "))))
_HALF_CHARACTERS = (r"\ud", r"\uD")  # a surrogate's escape, which alone is no text
_PYTHON_QUOTE = "'"

_NUMBER_KEYWORDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_LEFT_TO_XGRAMMAR = frozenset({"prefixItems", "patternProperties", "propertyNames", "minProperties", "maxProperties"})
_FORMATS = ("date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uri", "uuid")
_ANY_SCALAR = ("string", "number", "boolean", "null")


class Values:
    """Writes the values of one schema. `ends` are texts that would end the value early, which no string may hold."""

    def __init__(
        self, schemas: Schemas, controls: Controls, ends: Sequence[str] = (), *, sorts_keys: bool = False
    ) -> None:
        self.schemas = schemas
        self._controls = controls
        self._ends = ends
        self._sorts_keys = sorts_keys
        self._containers_left = _MAX_CONTAINERS

    def value(self, schema: Any, notation: Notation = JSON, depth: int = 0) -> Node:
        """Any value that fits the schema. `depth` counts the objects and lists around it."""
        return choice(self.plain_value(plain, notation, depth) for plain in self.schemas.alternatives(schema))

    def plain_value(self, plain: Fields, notation: Notation = JSON, depth: int = 0) -> Node:
        """A value of one of `Schemas.alternatives`."""
        if "enum" in plain:
            return choice(self._constant(value, notation) for value in plain["enum"])
        match plain.get("type"):
            case "string":
                return self._string(plain, notation)
            case "number" | "integer":
                return _number(plain)
            case "boolean":
                return choice([self._constant(True, notation), self._constant(False, notation)])
            case "null":
                return self._constant(None, notation)
            case "array" | "object":
                return self.container(plain, depth, lambda: self._spelled_out(plain, notation, depth))
        return self._anything(notation, depth)

    def raw_string(self, plain: Fields, ends: Sequence[str] = ()) -> Node:
        """A string's own characters, with no quotes and no escapes."""
        if "pattern" in plain:
            return regex(plain["pattern"])
        return _text(plain, [*self._controls.starts, *self._ends, *ends])

    def verbatim(self, text: str) -> Node:
        """A caller's text, such as a value of an enum."""
        for end in [*self._ends, "\0"]:  # xgrammar cuts a text at NUL
            if end in text:
                raise ReplyFormatError(
                    f"{self.schemas.where}: {show(text)} cannot be written, since {end!r} would end it; change it"
                )
        return literal(text)

    def as_json(self, schema: Any) -> Node:
        """The value as xgrammar itself reads the schema.

        Given texts to exclude, it drops lengths, and keys and values that hold such a text. So they take precedence.
        """
        standalone = self.schemas.standalone(schema)
        written = json.dumps(standalone, ensure_ascii=False)
        node = {"type": "json_schema", "json_schema": standalone, "max_whitespace_cnt": _MAX_SPACE}
        if '"minLength"' not in written and '"maxLength"' not in written:
            excludes = [*self._controls.short_starts, *self._ends, *_HALF_CHARACTERS]
            node["excludes"] = [text for text in excludes if text not in written]
        return node

    def container(self, plain: Fields, depth: int, spell_out: Callable[[], Node]) -> Node:
        """An object or a list: part by part as `spell_out` writes it, or where that is too much, left to xgrammar."""
        is_unusual = bool(plain.keys() & _LEFT_TO_XGRAMMAR) or isinstance(plain.get("items"), list)
        if is_unusual or depth >= _MAX_DEPTH or not self._containers_left:
            return self.as_json(plain)
        self._containers_left -= 1
        node = spell_out()
        return node if len(json.dumps(node)) <= _MAX_SIZE else self.as_json(plain)

    def _constant(self, value: Any, notation: Notation) -> Node:
        as_json = self.verbatim(json.dumps(value, ensure_ascii=False))
        if notation == JSON:
            return as_json
        if isinstance(value, str):
            quoted = self._quoted(value, notation.quote)
            return choice([quoted, as_json]) if notation.quote == _PYTHON_QUOTE else quoted
        if value is None or isinstance(value, bool):
            return choice([as_json, literal(repr(value))])
        return as_json

    def _quoted(self, text: str, quote: str) -> Node:
        """A known string in these quotes, or as JSON if it would need escapes."""
        as_json = json.dumps(text, ensure_ascii=False)
        has_escapes = quote in (JSON.quote, _PYTHON_QUOTE)
        if quote in text or (has_escapes and as_json != f'"{text}"'):
            return self.verbatim(as_json)
        marker = self._controls.marker(quote)
        return sequence(marker, self.verbatim(text), marker)

    def _string(self, plain: Fields, notation: Notation) -> Node:
        if notation.quote == JSON.quote:
            return self._json_string(plain)
        quote = self._controls.marker(notation.quote)
        if notation.quote != _PYTHON_QUOTE:  # inside Gemma 4's <|"|> nothing is escaped
            return sequence(quote, self.raw_string(plain, [notation.quote]), quote)
        if "pattern" in plain:
            return choice([sequence(quote, regex(plain["pattern"]), quote), self._json_string(plain)])
        excludes = [*self._controls.starts, *self._ends, _PYTHON_QUOTE, "\\", "\n"]
        single_quoted = sequence(quote, _text(plain, excludes, escape=r"\\['\"\\nrt]"), quote)
        return choice([single_quoted, self._json_string(plain)])  # Python writes "it's"

    def _json_string(self, plain: Fields) -> Node:
        if "pattern" in plain:
            return {"type": "json_schema", "json_schema": {"type": "string", "pattern": plain["pattern"]}}
        if plain.get("format") in _FORMATS:
            return {"type": "json_schema", "json_schema": {"type": "string", "format": plain["format"]}}
        if plain.get("minLength") or "maxLength" in plain:
            text = _text(plain, [*self._controls.starts, *self._ends, *_NEEDS_ESCAPE], _ESCAPE)
            return sequence(literal('"'), text, literal('"'))
        return self.as_json({"type": "string"})

    def _spelled_out(self, plain: Fields, notation: Notation, depth: int) -> Node:
        if plain["type"] == "object":
            return sequence(literal("{"), _SPACE, self._members(plain, notation, depth + 1), _SPACE, literal("}"))
        items = NOTHING
        if plain.get("items") is not False:
            item = self.value(plain.get("items", True), notation, depth + 1)
            items = separated(item, _COMMA, plain.get("minItems", 0), plain.get("maxItems", UNBOUNDED))
        return sequence(literal("["), _SPACE, items, _SPACE, literal("]"))

    def _members(self, plain: Fields, notation: Notation, depth: int) -> Node:
        members = []
        for key, schema, is_required in properties_of(plain, sort=self._sorts_keys):
            pair = sequence(self._key(key, notation), _COLON, self.value(schema, notation, depth))
            members.append(Member(pair, is_required))
        if (further := further_properties(plain)) is not False:
            free_key = self._string({}, Notation(notation.key_quote, "")) if notation.key_quote else FREE_KEY
            pair = sequence(free_key, _COLON, self.value(further, notation, depth))
            members.append(Member(separated(pair, _COMMA), is_required=False))
        return any_in_order(members, _COMMA)

    def _key(self, key: str, notation: Notation) -> Node:
        if notation.key_quote:
            return self._quoted(key, notation.key_quote)
        return self.bare_key(key)

    def bare_key(self, key: str) -> Node:
        """A key with no quotes, unless it holds a sign that would end it."""
        if key and key == key.strip() and not set(key) & set("\n=:,(){}[]\"'"):
            return self.verbatim(key)
        return self._quoted(key, JSON.quote)

    def _anything(self, notation: Notation, depth: int) -> Node:
        """A tag cannot refer to itself, so outside JSON a value with no schema is spelled out a few levels deep."""
        if notation == JSON:
            return self.as_json(True)
        depth = max(depth, _MAX_DEPTH - _MAX_FREE_DEPTH)
        return choice(self.plain_value({"type": name}, notation, depth) for name in (*_ANY_SCALAR, "array", "object"))


def _number(plain: Fields) -> Node:
    bounds = {keyword: plain[keyword] for keyword in _NUMBER_KEYWORDS if keyword in plain}
    if plain["type"] == "number" and not bounds:
        return _NUMBER
    return {"type": "json_schema", "json_schema": {"type": plain["type"], **bounds}}


def _text(plain: Fields, excludes: Sequence[str], escape: str | None = None) -> Node:
    """A string's characters, as many as its schema allows. `escape` is a pattern for the escapes that it may hold.

    xgrammar's text has no least length, so the first characters are matched one by one, and none may begin an excluded
    text. Its greatest length cannot count an escape, so with one there are none.
    """
    least = plain.get("minLength", 0)
    start = NOTHING
    if least:
        character = none_of(text[0] for text in excludes)
        start = repeat(regex(f"{character}|{escape}" if escape else character), least, least)
    if "maxLength" in plain:
        return sequence(start, any_text(excludes, max(plain["maxLength"] - least, 0)))
    text = any_text(excludes)
    if escape is None:
        return sequence(start, text)
    return sequence(start, separated(text, regex(escape)))
