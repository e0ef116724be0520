"""The grammar of one call's arguments, for each kind of body in format.py."""

import html
import re
from collections.abc import Callable, Sequence
from typing import Any

from hfload import conventions
from hfload.chat.profile.alphabet import TAG
from hfload.chat.profile.reply_format import (
    JSON,
    Body,
    CallFormat,
    ElementBody,
    JsonBody,
    LiteralBody,
    Notation,
    TaggedBody,
)
from hfload.chat.request import Fields
from hfload.errors import ReplyFormatError, show
from hfload.grammar.controls import Controls, first_tag
from hfload.grammar.nodes import (
    NOTHING,
    UNBOUNDED,
    Member,
    Node,
    any_in_order,
    any_required,
    choice,
    in_order,
    literal,
    regex,
    repeat,
    separated,
    sequence,
)
from hfload.grammar.schemas import TYPES, Schemas, further_properties, properties_of
from hfload.grammar.values import FREE_KEY, Values

_TAGGED_KEY = re.compile(r"(?!\s)[^<>\n]+(?<!\s)")
_ELEMENT_KEY = re.compile(r"[^<>/\s]+")
_STRING_LIMITS = frozenset({"pattern", "minLength", "maxLength"})
_PYTHON = Notation(quote="'", key_quote="'")
_CALL_ENDS = (")]", ") ]", ")<", ")`")  # in Python's notation: the list's end, a tag or a code fence follows the call


def arguments_grammar(body: Body, schemas: Schemas, style: CallFormat, controls: Controls) -> Node:
    """The arguments of a tool whose parameters are `schemas.root`. For a JsonBody, that is what fills its slot."""
    objects = []
    for plain in schemas.alternatives(schemas.root):
        if plain.get("type", "object") == "object" and "enum" not in plain:
            objects.append({"type": "object", **plain})
    if not objects:
        raise schemas.error(f"the parameters are {show(schemas.root)}; describe them as an object with properties")

    write: Callable[[Fields], Node]
    if isinstance(body, JsonBody):
        write = Values(schemas, controls, sorts_keys=style.sorts_keys).plain_value
    elif isinstance(body, LiteralBody):
        write = _LiteralWriter(body, schemas, style, controls).arguments
    elif isinstance(body, TaggedBody):
        write = _TaggedWriter(body, schemas, style, controls).arguments
    else:
        write = _ElementWriter(body, schemas, style, controls).arguments
    return choice(map(write, objects))


class _Writer:
    """What the bodies that are not JSON have in common."""

    def __init__(self, schemas: Schemas, style: CallFormat, controls: Controls, ends: Sequence[str] = ()) -> None:
        self.schemas = schemas
        self.style = style
        self.controls = controls
        self.values = Values(schemas, controls, ends, sorts_keys=style.sorts_keys)

    def members(
        self, plain: Fields, key: Callable[[str], Node], rest: Callable[[Any], Node], separator: Node
    ) -> list[Member]:
        """An object's members. `key` writes a key, and `rest` what follows it, given the value's schema."""
        members = []
        for name, schema, is_required in properties_of(plain, sort=self.style.sorts_keys):
            members.append(Member(sequence(key(name), rest(schema)), is_required))
        if (further := further_properties(plain)) is not False:
            members.append(Member(separated(sequence(FREE_KEY, rest(further)), separator), is_required=False))
        return members

    def checked_key(self, key: str, readable: re.Pattern[str]) -> Node:
        if not readable.fullmatch(key):
            raise ReplyFormatError(
                f"{self.schemas.where}: the key {show(key)} cannot be written inside this template's tags; rename it"
            )
        return self.values.verbatim(key)

    def data(self, plain: Fields) -> Node:
        """A value that is no string. Models write JSON and Python's words even where the template has the other."""
        notations = [self.style.notation, JSON]
        if plain.get("type") in ("boolean", "null"):
            notations = [_PYTHON]
        return choice(self.values.plain_value(plain, notation, depth=1) for notation in dict.fromkeys(notations))

    def typed_alternatives(self, schema: Any) -> list[Fields]:
        """The schema's alternatives with one type each, since a string is written in another way than the rest."""
        typed: list[Fields] = []
        for plain in self.schemas.alternatives(schema):
            if "enum" in plain:
                typed += [{"type": _type_of(value), "enum": [value]} for value in plain["enum"]]
            elif "type" in plain:
                typed.append(plain)
            else:
                typed += [{"type": name} for name in TYPES if name != "integer"]
        return typed


def _type_of(value: Any) -> str:
    names = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
    return names.get(type(value), "null")


class _LiteralWriter(_Writer):
    """Writes (city='Oslo', days=3), or Gemma 4's {city:<|"|>Oslo<|"|>,days:3}."""

    def __init__(self, body: LiteralBody, schemas: Schemas, style: CallFormat, controls: Controls) -> None:
        super().__init__(schemas, style, controls)
        self._body = body

    def arguments(self, plain: Fields) -> Node:
        marker = self.controls.marker
        separator = marker(self._body.separator or ", ")  # a template for Gemma 3 forgets its commas: days=3units=
        members = self.members(plain, self.values.bare_key, self._assigned, separator)
        brackets = self._body.brackets
        return sequence(marker(brackets.opener), any_in_order(members, separator), marker(brackets.closer))

    def _assigned(self, schema: Any) -> Node:
        options = []
        for plain in self.typed_alternatives(schema):
            options.append(self._string(plain) if plain["type"] == "string" else self.data(plain))
        return sequence(self.controls.marker(self._body.assignment), choice(options))

    def _string(self, plain: Fields) -> Node:
        """LFM2.5 puts quotes around a string and escapes nothing, and a template for Llama 3.2 has no quotes."""
        quote = self._body.quote
        if quote not in ("", _PYTHON.quote, JSON.quote):
            return self.values.plain_value(plain, Notation(quote, self.style.notation.key_quote))
        escaped = self.values.plain_value(plain, _PYTHON)
        if quote == JSON.quote or plain.keys() & _STRING_LIMITS:
            return escaped
        if "enum" in plain:
            [text] = plain["enum"]
            is_simple = re.fullmatch(r"\w[\w' .\-]*(?<! )", text) and (quote or text[0].isalpha())
            return choice([escaped, literal(quote + text + quote)]) if is_simple else escaped
        if quote:
            ends = [quote + ",", quote + " ,", quote + "),", "\\", *(quote + end for end in _CALL_ENDS)]
            unescaped = sequence(literal(quote), self.values.raw_string(plain, ends), literal(quote))
        else:
            unescaped = sequence(regex(r"\w"), self.values.raw_string(plain, ["=", *_CALL_ENDS]))
        return choice([escaped, unescaped])


class _TaggedWriter(_Writer):
    """Writes raw values between markers, such as GLM's <arg_key>city</arg_key><arg_value>Oslo</arg_value>."""

    def __init__(self, body: TaggedBody, schemas: Schemas, style: CallFormat, controls: Controls) -> None:
        key_opener = TAG.sub("", body.before_next_key, count=1)
        markers = [body.before_next_key, body.after_last_value, key_opener]
        ends = [*map(first_tag, markers), *TAG.findall(body.after_last_value + body.before_string)]
        super().__init__(schemas, style, controls, sorted(set(ends) - {""}))
        self._body = body

    def arguments(self, plain: Fields) -> Node:
        body = self._body
        marker = self.controls.numbered_marker
        separator = marker(body.before_next_key)
        members = self.members(plain, lambda key: self.checked_key(key, _TAGGED_KEY), self._marked_value, separator)
        options = []
        if members:
            some = in_order(members, separator)
            options.append(sequence(marker(body.before_first_key), some, marker(body.after_last_value)))
        if not any_required(members):
            options.append(marker(body.without_arguments))
        return choice(options)

    def _marked_value(self, schema: Any) -> Node:
        options = []
        for plain in self.typed_alternatives(schema):
            if plain["type"] == "string":
                options.append(sequence(self.controls.marker(self._body.before_string), self._string(plain)))
            else:
                before = dict(self.style.before_values).get(plain["type"], self._body.before_number)
                options.append(sequence(self.controls.marker(before), self.data(plain)))
        return choice(options)

    def _string(self, plain: Fields) -> Node:
        if "enum" not in plain:
            return self.values.raw_string(plain)
        [text] = plain["enum"]
        if self._body.escapes_entities:
            return choice(self.values.verbatim(html.escape(text, quote)) for quote in (True, False))
        written = self.values.verbatim(text)
        if wrapper := self._body.value_wrapper:
            wrapped = sequence(self.controls.marker(wrapper.opener), written, self.controls.marker(wrapper.closer))
            return choice([written, wrapped])
        return written


class _ElementWriter(_Writer):
    """Writes nested elements, such as MiniMax M3's <city>Oslo</city><units><item>c</item></units>."""

    def __init__(self, body: ElementBody, schemas: Schemas, style: CallFormat, controls: Controls) -> None:
        super().__init__(schemas, style, controls)
        self._body = body

    def arguments(self, plain: Fields) -> Node:
        return sequence(self._children(plain, depth=1), self.controls.marker(self._body.after_last_element))

    def _children(self, plain: Fields, depth: int) -> Node:
        """Only the named properties: a grammar cannot repeat in the end tag a key that it does not know."""
        members = []
        for key, schema, is_required in properties_of(plain, sort=self.style.sorts_keys):
            members.append(Member(self._element(key, schema, depth), is_required))
        return any_in_order(members, NOTHING)

    def _element(self, key: str, schema: Any, depth: int) -> Node:
        body = self._body
        marker = self.controls.marker
        key_and_end = sequence(self.checked_key(key, _ELEMENT_KEY), marker(body.after_key))
        end_tag = body.before_closing_key.strip() + key + body.after_key.strip()
        # With no schema, any text will do. It may spell a number, or JSON.
        alternatives = self.typed_alternatives({"type": "string"} if schema in (True, {}) else schema)
        content = choice(self._content(plain, end_tag, depth) for plain in alternatives)
        return sequence(marker(body.before_key), key_and_end, content, marker(body.before_closing_key), key_and_end)

    def _content(self, plain: Fields, end_tag: str, depth: int) -> Node:
        kind = plain["type"]
        if "enum" in plain and kind == "string":
            return self._known_text(plain["enum"][0], end_tag)
        if kind == "string":
            return self._text(plain, end_tag)
        has_parts = kind == "array" or "properties" in plain
        if "enum" in plain or not has_parts:
            return self.data(plain)
        write = self._children if kind == "object" else self._items
        return self.values.container(plain, depth, lambda: write(plain, depth + 1))

    def _items(self, plain: Fields, depth: int) -> Node:
        if plain.get("items") is False:
            return NOTHING
        item = self._element(conventions.LIST_ITEM_ELEMENT, plain.get("items", True), depth)
        return repeat(item, plain.get("minItems", 0), plain.get("maxItems", UNBOUNDED))

    def _known_text(self, text: str, end_tag: str) -> Node:
        if end_tag in text or text.lstrip().startswith(self._body.before_key.strip()):
            raise ReplyFormatError(
                f"{self.schemas.where}: {show(text)} cannot be written, since it would be read as a tag; change it"
            )
        return self.values.verbatim(text)

    def _text(self, plain: Fields, end_tag: str) -> Node:
        """Text that starts with a tag would be read as children, so it may hold a < only after its first word."""
        opener = self._body.before_key.strip()
        without_tags = self.values.raw_string(plain, [opener, end_tag])
        if len(opener) > 1 or plain.keys() & _STRING_LIMITS:
            return without_tags
        return choice([without_tags, sequence(regex(r"\w"), self.values.raw_string(plain, [end_tag]))])
