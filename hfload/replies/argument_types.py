"""Give an argument the type that its tool's schema asks for, and find what else the schema forbids.

Qwen3-Coder writes the string "12345" and the number 12345 alike, and any model may quote a number. Only the schema can
tell what was meant.
"""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from hfload import conventions
from hfload.errors import show
from hfload.replies.cursor import Malformed
from hfload.replies.literals import Elements, Untyped, follow, read_json, read_literal

_PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
    "null": (type(None),),
}
_TYPE_KEYWORDS = frozenset({"type", "enum", "const", "properties", "items"})  # with one, a schema speaks for itself
_MAX_DEPTH = 32  # of references and combinators


class Schema:
    """A JSON schema, as the plain alternatives that its $ref, anyOf, oneOf and allOf come to."""

    def __init__(self, schema: Any, root: Any = None) -> None:
        """References are looked up in `root`, by default the schema itself. What is no dict allows any value."""
        self._root = schema if root is None else root
        self._alternatives = self._expand(schema, _MAX_DEPTH, set())

    def of_property(self, key: str) -> "Schema":
        return self._part(["properties", key])

    def of_items(self) -> "Schema":
        return self._part(["items"])

    @property
    def types(self) -> set[type]:
        """The Python types that it allows. Empty if any will do."""
        types: set[type] = set()
        for alternative in self._alternatives:
            own = _types_of(alternative)
            if not own:
                return set()
            types |= own
        return types

    @property
    def allows_anything(self) -> bool:
        return not any(self._alternatives)

    @property
    def property_names(self) -> set[str]:
        names: set[str] = set()
        for alternative in self._alternatives:
            if isinstance(alternative.get("properties"), dict):
                names.update(alternative["properties"])
        return names

    @property
    def required(self) -> list[str]:
        """The properties that an object must have, whichever alternative it follows."""
        lists = []
        for alternative in self._alternatives_for(dict):
            names = alternative.get("required")
            lists.append(names if isinstance(names, list) else [])
        if not lists:
            return []
        return [name for name in lists[0] if isinstance(name, str) and all(name in names for names in lists)]

    def choices_for(self, value: Any) -> list[Any]:
        """The values that it lists, if a value of this one's type must be among them. Empty otherwise."""
        choices = []
        for alternative in self._alternatives_for(type(value)):
            listed = _listed_values(alternative)
            if not listed:
                return []
            choices += listed
        return choices

    def _alternatives_for(self, kind: type) -> list[dict[str, Any]]:
        return [alternative for alternative in self._alternatives if kind in (_types_of(alternative) or {kind})]

    def _part(self, path: list[str]) -> "Schema":
        parts = [follow(alternative, path) for alternative in self._alternatives]
        return Schema({"anyOf": [part for part in parts if part]}, self._root)

    def _expand(self, schema: Any, levels_left: int, seen: set[int]) -> list[dict[str, Any]]:
        if not isinstance(schema, dict) or not levels_left:
            return [{}]
        if id(schema) in seen:  # references may form cycles
            return []
        seen.add(id(schema))
        nullable = [{"type": "null"}] if schema.get("nullable") else []
        members = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
        if "$ref" in schema:
            _, *path = str(schema["$ref"]).split("/")  # as in #/$defs/Unit
            members = [follow(self._root, path)]
        if _TYPE_KEYWORDS & schema.keys() or not isinstance(members, list):
            return [schema, *nullable]
        alternatives = []
        for member in members:
            alternatives += self._expand(member, levels_left - 1, seen)
        if members is schema.get("allOf"):  # all of them hold, so one that names no type does not allow any
            alternatives = [alternative for alternative in alternatives if _TYPE_KEYWORDS & alternative.keys()]
        return alternatives + nullable


def _types_of(schema: dict[str, Any]) -> set[type]:
    """The types that a plain schema names, and those of the values that it lists."""
    names = schema.get("type", [])
    if not isinstance(names, list):
        names = [names]
    types: set[type] = set()
    for name in names:
        types.update(_PYTHON_TYPES.get(str(name), ()))
    types.update(map(type, _listed_values(schema)))
    return types


def _listed_values(schema: dict[str, Any]) -> list[Any]:
    values = [schema["const"]] if "const" in schema else schema.get("enum")
    return values if isinstance(values, list) else []


class Fault(NamedTuple):
    """Something in a value that its schema forbids."""

    path: str  # such as stops[0].city
    complaint: str


def faults_in(value: Any, schema: Schema, path: str = "", levels_left: int = _MAX_DEPTH) -> Iterator[Fault]:
    """Each required property that is missing, and each value outside its enum, at any depth."""
    if value is None or schema.allows_anything or not levels_left:
        return
    choices = schema.choices_for(value)
    if choices and value not in choices:
        yield Fault(path, f"is {show(value)}, which is not one of {show(choices)}")
    if isinstance(value, dict):
        prefix = f"{path}." if path else ""
        for key in schema.required:
            if key not in value:
                yield Fault(prefix + key, "is required, and is missing")
        for key, item in value.items():
            yield from faults_in(item, schema.of_property(key), prefix + key, levels_left - 1)
    elif isinstance(value, list):
        items = schema.of_items()
        for index, item in enumerate(value):
            yield from faults_in(item, items, f"{path}[{index}]", levels_left - 1)


class Typed(NamedTuple):
    """A value after its schema has been applied."""

    value: Any
    fits: bool  # its type is one that the schema allows


def typed(value: Any, schema: Schema) -> Typed:
    """The value as its schema has it. Null always fits, since models write it for an argument that they leave out."""
    if isinstance(value, Elements):
        return _typed_elements(value, schema)
    types = schema.types
    if isinstance(value, Untyped):
        value = _first_reading(value, types)
    if not types:
        return Typed(value, fits=True)
    if type(value) not in types:
        value = _converted(value, types)
    return Typed(value, fits=value is None or type(value) in types)


def _first_reading(text: Untyped, types: set[type]) -> Any:
    """Raw text is a string, unless it is a null that the schema allows, or there is no schema and it is unquoted."""
    is_null = type(None) in types and text in ("null", "None")
    is_quoted = text.startswith(("'", '"'))
    if is_null or (not types and not is_quoted):
        return _literal_or_text(text)
    return str(text)


def _converted(value: Any, types: set[type]) -> Any:
    """A value of the wrong type, as near to the right one as loses nothing: "3" or 3.0 to 3, and 12345 to "12345"."""
    if isinstance(value, str):
        literal = _literal_or_text(value)
        if type(literal) is not str:
            value = literal
    if type(value) in types:
        return value
    if type(value) is float and int in types and value.is_integer():
        return int(value)
    if type(value) in (int, float) and str in types:
        return json.dumps(value)
    return value


def _typed_elements(elements: Elements, schema: Schema) -> Typed:
    """Elements as a list or a dict. MiniMax M3 writes ["c"] and {"item": "c"} alike, and "", [] and {} too."""
    types = schema.types
    if not elements and not types & {list, dict}:
        return typed(Untyped(), schema)

    may_be_list = list in types or dict not in types
    if may_be_list and all(key == conventions.LIST_ITEM_ELEMENT for key, _ in elements):
        items = [typed(item, schema.of_items()) for _, item in elements]
        is_allowed = not types or list in types
        return Typed([item.value for item in items], is_allowed and all(item.fits for item in items))

    fields = {key: typed(item, schema.of_property(key)) for key, item in elements}
    is_allowed = not types or dict in types
    has_distinct_keys = len(fields) == len(elements)
    fits = is_allowed and has_distinct_keys and all(field.fits for field in fields.values())
    return Typed({key: field.value for key, field in fields.items()}, fits)


def _literal_or_text(text: str) -> Any:
    """The JSON or Python value that the whole text spells, or else the text."""
    for read in (read_json, read_literal):
        try:
            value, end = read(text, 0)
        except Malformed:
            continue
        if not text[end:].strip():
            return value
    return str(text)
