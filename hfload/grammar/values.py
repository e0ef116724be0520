"""The grammar of one value of a JSON schema, as JSON or in a template's own notation.

No engine is handed a schema. Their own converters anchor patterns, fix the order of keys and cut decimals short, and so
forbid valid values; and they know only JSON.
"""

import json
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, NamedTuple

from hfload.chat.profile.reply_format import JSON, Notation
from hfload.errors import ReplyFormatError, show
from hfload.grammar.markers import Markers
from hfload.grammar.scalars import CONTROL_CHARACTERS, QuotedStrings, RawStrings, number
from hfload.grammar.tree import (
    IMPOSSIBLE,
    NOTHING,
    Node,
    Rules,
    choice,
    literal,
    one_of,
    optional,
    repeat,
    separated,
    series,
)
from hfload.schema import TYPES, Alternative, Schema, type_of

PYTHON_QUOTE = "'"
_ANYTHING = Schema(True)
_AFTER_BARE_KEY = "=:,(){}[]\"'"

_MAX_DEPTH = 24  # of the objects and lists that are followed; deeper ones may hold anything
_MAX_PARTS = 5000  # of one schema, whose references and combinators may multiply them
_MAX_INDENT = 32  # characters. A model that may not write what it wants tends to write whitespace without end.
_MAX_ORDER_STEPS = 2000  # in one grammar; n keys in any order, and none twice, take n * 2 ** (n - 1)
_TRACKED = range(4, 9)  # keys of each object
_MAY_DESCRIBE_FURTHER_KEYS = (
    *("additionalProperties", "patternProperties", "propertyNames"),
    *("then", "else", "dependentSchemas", "dependentRequired", "dependencies"),
)


class Member(NamedTuple):
    """A key with its value."""

    node: Node
    is_required: bool


@dataclass
class Draft:
    """One grammar in the making."""

    markers: Markers
    max_tracked: int  # how many of an object's keys are kept from coming twice
    rules: Rules = field(default_factory=Rules)

    @classmethod
    def for_schemas(cls, markers: Markers, schemas: list[Any]) -> "Draft":
        """The larger the schemas' objects are, and the more, the fewer keys of each are tracked."""
        sizes = []

        def note_size(part: dict[str, Any]) -> dict[str, Any]:
            if isinstance(part.get("properties"), dict):
                sizes.append(len(part["properties"]))
            return part

        def steps(tracked: int) -> int:
            return sum(min(size, tracked) << min(size, tracked) for size in sizes) // 2

        json.loads(json.dumps(schemas), object_hook=note_size)
        affordable = [tracked for tracked in _TRACKED if steps(tracked) <= _MAX_ORDER_STEPS]
        return cls(markers, max(affordable, default=_TRACKED[0]))

    def free_key(self, ends: str) -> Node:
        """A key that no schema names, without quotes. It holds none of these characters, and no tag."""
        character = one_of(f"{CONTROL_CHARACTERS}<>{ends}").others()
        return self.rules.named("key", series(character.without(" "), repeat(character)))

    def in_any_order(self, members: list[Member], further: Node, separator: Node) -> Node:
        """At least one member and all that are required, with the separator between each two.

        `further` is a member whose key is not named. A grammar remembers the keys so far only by having a rule for each
        set of them. So past `max_tracked`, a key may come twice.
        """
        named = self.rules.named
        required = [named("member", node) for node, is_required in members if is_required]
        others = [named("member", node) for node, is_required in members if not is_required and node != IMPOSSIBLE]
        room = max(self.max_tracked - len(required), 0)
        untracked = named("member", choice([*others[room:], further]))
        separator = named("separator", separator)
        any_untracked = repeat(series(separator, untracked))
        tracked = [named("member", series(node, any_untracked)) for node in required + others[:room]]
        needed = len(required)
        if needed > self.max_tracked:
            tracked = [self._as_many_as(tracked, separator)]
            needed = 1

        # By the members that are left: one of them and all that follows it, and what follows a member.
        some: dict[tuple[int, ...], Node] = {}
        rest: dict[tuple[int, ...], Node] = {}
        for count in range(len(tracked) + 1):
            for left in combinations(range(len(tracked)), count):
                options = [series(tracked[index], rest[left[:at] + left[at + 1 :]]) for at, index in enumerate(left)]
                some[left] = named("members", choice(options))
                may_end = not left or left[0] >= needed
                rest[left] = named("rest", choice([series(separator, some[left]), NOTHING if may_end else IMPOSSIBLE]))
        everyone = tuple(range(len(tracked)))
        return choice([some[everyone], series(untracked, any_untracked, rest[everyone])])

    def _as_many_as(self, members: list[Node], separator: Node) -> Node:
        """The members in any order. While they keep the given one, none comes twice; then they are only counted."""
        named = self.rules.named
        whole = members[-1]  # from some member on
        later = members[-1]  # any one after that member
        for count, member in enumerate(reversed(members[:-1]), start=1):
            any_left = named("member", choice([member, later]))
            in_order = series(member, separator, whole)
            out_of_order = series(later, repeat(series(separator, any_left), count, count))
            whole = named("members", choice([in_order, out_of_order]))
            later = any_left
        return whole


class Values:
    """Writes the values of one schema, which `where` names. Any of `ends` would cut a value short."""

    def __init__(
        self,
        draft: Draft,
        where: str,
        notation: Notation = JSON,
        ends: tuple[str, ...] = (),
        *,
        sorts_keys: bool = False,
    ) -> None:
        self.draft = draft
        self.where = where
        self._notation = notation
        self._ends = ends
        self._sorts_keys = sorts_keys
        self._depth = 0
        self._parts_left = _MAX_PARTS
        self._unwritable: str | None = None
        space = draft.rules.named("indent", series("\n", repeat(one_of(" \t"), 0, _MAX_INDENT)))
        self._space = optional(choice([literal(" "), space]))

    def value(self, schema: Schema) -> Node:
        """Any value that fits the schema."""
        return self.shared("value", schema, self.of_type)

    def shared(self, kind: str, schema: Schema, write: Callable[[Alternative], Node], variant: Hashable = None) -> Node:
        """A rule for what `write` makes of each of the schema's alternatives, which may lead back to the schema.

        It is made once for each `kind` and `variant`, so they must tell one `write` from another.
        """
        if self._depth >= _MAX_DEPTH or self._parts_left <= 0:
            schema = _ANYTHING

        def make() -> Node:
            self._parts_left -= 1
            self._depth += 1
            node = choice(map(write, _typed_alternatives(schema)))
            self._depth -= 1
            return node

        written = json.dumps(schema.source)
        key = (kind, variant, self._notation, self._ends, written, self.where if "$ref" in written else None)
        return self.draft.rules.recursive(kind, key, make)

    def of_type(self, alternative: Alternative) -> Node:
        """A value of an alternative that has a type."""
        keywords = alternative.keywords
        if "enum" in keywords:
            return choice(map(self._constant, keywords["enum"]))
        match alternative.type:
            case "string":
                return choice(self.string(alternative, quote) for quote in (self._notation.quote, JSON.quote))
            case "number" | "integer":
                return self.draft.rules.named("number", number(keywords, is_whole=alternative.type == "integer"))
            case "boolean":
                return choice([self._constant(True), self._constant(False)])
            case "array":
                return self._bracketed("[", self.items(alternative, self.value, series(",", self._space)), "]")
            case "object":
                return self._object(alternative)
        return self._constant(None)

    def string(self, alternative: Alternative, quote: str) -> Node:
        """A string in these quotes. Inside a template's own, such as Gemma 4's <|"|>, nothing is escaped."""
        rules, markers = self.draft.rules, self.draft.markers
        if quote in (JSON.quote, PYTHON_QUOTE):
            return rules.named("string", self.text(alternative, QuotedStrings(rules, markers, quote, self._ends)))
        raw = RawStrings(rules, markers, (*self._ends, quote))
        return rules.named("string", series(markers.marker(quote), self.text(alternative, raw), markers.marker(quote)))

    def text(self, alternative: Alternative, strings: RawStrings | QuotedStrings) -> Node:
        """The strings of an alternative, as `strings` writes them."""
        if "enum" not in alternative.keywords:
            return strings.fitting(alternative.keywords)
        options = []
        for text in alternative.keywords["enum"]:
            options.append(strings.known(text))
            if options[-1] == IMPOSSIBLE:
                end = next((end for end in strings.ends if end in text), "\0")
                self.cannot_write(f"{show(text)} cannot be written, since {end!r} would end it; change it")
        return choice(options)

    def items(self, alternative: Alternative, write: Callable[[Schema], Node], separator: Node) -> Node:
        """A list's items, each as `write` has it."""
        keywords = alternative.keywords
        least, most = keywords.get("minItems", 0), keywords.get("maxItems")
        placed = min(len(keywords.get("prefixItems", [])), _MAX_DEPTH)
        if placed < len(keywords.get("prefixItems", [])):
            return separated(write(_ANYTHING), separator, least, most)
        if most is not None:
            placed = min(placed, most)
        if not placed:
            return separated(write(alternative.items(0)), separator, least, most)
        further = series(separator, write(alternative.items(placed)))
        items = repeat(further, max(least - placed, 0), None if most is None else most - placed)
        for index in reversed(range(placed)):
            items = series(separator if index else NOTHING, write(alternative.items(index)), items)
            if index >= least:
                items = optional(items)
        return items

    def members(
        self, alternative: Alternative, write: Callable[[str | None, Schema], Node], separator: Node
    ) -> tuple[Node, bool]:
        """Some of an object's members, and whether it may also have none. `write` gets None for a key not named.

        An object that lists its properties has no others unless it says so. That is what a tool's author means.
        """
        properties = alternative.properties()
        if self._sorts_keys:
            properties.sort(key=lambda named: named.key.lower())  # as Jinja's dictsort has them
        members = [Member(write(key, schema), is_required) for key, schema, is_required in properties]
        further: Node = IMPOSSIBLE
        keywords = alternative.keywords
        # No properties at all mean a tool without arguments, but anything inside one.
        is_listed = bool(keywords.get("properties")) if self._depth else "properties" in keywords
        provides_more = keywords.keys() & _MAY_DESCRIBE_FURTHER_KEYS or keywords.get("unevaluatedProperties")
        if not is_listed or provides_more or keywords.get("minProperties", 0) > len(properties):
            further = write(None, alternative.further_properties())
        may_be_empty = not keywords.get("required") and not keywords.get("minProperties")
        return self.draft.in_any_order(members, further, separator), may_be_empty

    def bare_key(self, key: str | None) -> Node:
        """A key with no quotes, unless it holds a sign that would end it."""
        if key is None:
            return choice([self.draft.free_key(_AFTER_BARE_KEY), self._in_quotes(None, JSON.quote)])
        if key and key == key.strip() and key.isprintable() and not set(key) & set(_AFTER_BARE_KEY):
            return literal(key)
        return self._in_quotes(key, JSON.quote)

    def cannot_write(self, reason: str) -> Node:
        """Leave out a key or a value. If no value is left, that is the reason which the caller is given."""
        self._unwritable = reason
        return IMPOSSIBLE

    def require_nothing_left_out(self) -> None:
        """For when no value is left: that may be the template's doing, and not the schema's."""
        if self._unwritable:
            raise ReplyFormatError(f"{self.where}: {self._unwritable}")

    def _object(self, alternative: Alternative) -> Node:
        def member(key: str | None, schema: Schema) -> Node:
            quotes = dict.fromkeys([self._notation.key_quote, JSON.quote])
            keys = choice(self._in_quotes(key, quote) if quote else self.bare_key(key) for quote in quotes)
            return series(keys, ":", optional(literal(" ")), self.value(schema))

        some, may_be_empty = self.members(alternative, member, series(",", self._space))
        return self._bracketed("{", optional(some) if may_be_empty else some, "}")

    def _in_quotes(self, text: str | None, quote: str) -> Node:
        """This string, or any if it is None."""
        [alternative] = Schema({"type": "string"} if text is None else {"const": text}).alternatives
        return self.string(alternative, quote)

    def _bracketed(self, opener: str, content: Node, closer: str) -> Node:
        return series(opener, self._space, content, self._space, closer)

    def _constant(self, value: Any) -> Node:
        """Models write JSON and Python's words even where the template has the other."""
        if isinstance(value, str):
            return choice(self._in_quotes(value, quote) for quote in (self._notation.quote, JSON.quote))
        if isinstance(value, list | dict):
            return self.value(schema_of_constant(value))
        spellings = [json.dumps(value)]
        if isinstance(value, float) and value.is_integer():
            spellings.append(str(int(value)))
        if self._notation != JSON and type_of(value) in ("boolean", "null"):
            spellings.append(repr(value))
        return choice(map(literal, spellings))


def schema_of_constant(value: list[Any] | dict[str, Any]) -> Schema:
    """A list or an object as a schema with one constant for each of its parts, so that it may be written in any way."""
    if isinstance(value, list):
        return Schema({"prefixItems": [{"const": item} for item in value], "items": False, "minItems": len(value)})
    properties = {key: {"const": item} for key, item in value.items()}
    return Schema({"properties": properties, "required": list(value), "additionalProperties": False})


def _typed_alternatives(schema: Schema) -> list[Alternative]:
    """The schema's alternatives with one type each, since each type is written in its own way."""
    if any(alternative.type is None for alternative in schema.alternatives):
        return Schema({"type": [name for name in TYPES if name != "integer"]}).alternatives
    return schema.alternatives
