"""Give an argument the type that its tool's schema asks for."""

import json
from typing import Any

from hfload.chat.request.messages import Fields
from hfload.chat.request.request import function_of
from hfload.replies.literals import Elements, Literals, Malformed, Untyped, follow, read_json

_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
    "null": (type(None),),
}
_TELLING = frozenset({"type", "enum", "const", "properties", "items"})
_MAX_DEPTH = 32  # of references and combinators


class Schema:
    """A JSON schema, as the plain alternatives that its $ref, anyOf, oneOf and allOf come to."""

    def __init__(self, schema: Any, root: Any = None) -> None:
        self._root = schema if root is None else root
        self._options = self._alternatives(schema, _MAX_DEPTH, set())

    @classmethod
    def of_tool(cls, tool: Fields) -> "Schema":
        function = function_of(tool)
        return cls(function.get("parameters") or function.get("input_schema"))

    def _alternatives(self, schema: Any, depth: int, seen: set[int]) -> list[Fields]:
        if not isinstance(schema, dict) or not depth:
            return [{}]
        if id(schema) in seen:  # references may form cycles
            return []
        seen.add(id(schema))
        nullable = [{"type": "null"}] if schema.get("nullable") else []
        inner = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
        if "$ref" in schema:
            inner = [follow(self._root, str(schema["$ref"]).split("/")[1:])]
        if _TELLING & schema.keys() or not isinstance(inner, list):
            return [schema, *nullable]
        options = [option for item in inner for option in self._alternatives(item, depth - 1, seen)]
        if inner is schema.get("allOf"):  # all of them hold, so one that names no type does not allow any
            options = [option for option in options if _TELLING & option.keys()]
        return options + nullable

    def at(self, key: str | None) -> "Schema":
        """That of a property, or with None, of the items."""
        path = ["items"] if key is None else ["properties", key]
        return Schema({"anyOf": [found for option in self._options if (found := follow(option, path))]}, self._root)

    @property
    def kinds(self) -> set[type]:
        """Empty if any will do."""
        kinds: set[type] = set()
        for option in self._options:
            names, values = option.get("type", []), [option["const"]] if "const" in option else option.get("enum")
            own = {
                kind for name in (names if isinstance(names, list) else [names]) for kind in _TYPES.get(str(name), ())
            }
            own.update(map(type, values if isinstance(values, list) else ()))
            if not own:
                return set()
            kinds |= own
        return kinds


def typed(value: Any, schema: Schema) -> tuple[Any, bool]:
    """The value as its schema has it, and whether its type fits."""
    kinds = schema.kinds
    if isinstance(value, Elements):
        return _typed_elements(value, schema)
    if isinstance(value, Untyped):
        is_null = type(None) in kinds and value in ("null", "None")
        value = _literal(value) if is_null or not (kinds or value.startswith(("'", '"'))) else str(value)
    if not kinds or type(value) in kinds or value is None:
        return value, True
    if isinstance(value, str):
        value = parsed if type(parsed := _literal(value)) is not str else value
    if type(value) is float and int in kinds and float not in kinds and value.is_integer():
        value = int(value)
    elif type(value) in (int, float) and type(value) not in kinds and str in kinds:
        value = json.dumps(value)
    return value, type(value) in kinds or value is None


def _typed_elements(elements: Elements, schema: Schema) -> tuple[Any, bool]:
    kinds = schema.kinds
    if not elements and not kinds & {list, dict}:
        return typed(Untyped(), schema)
    if (list in kinds or dict not in kinds) and all(key == "item" for key, _ in elements):
        items = [typed(item, schema.at(None)) for _, item in elements]
        return [item for item, _ in items], (not kinds or list in kinds) and all(fits for _, fits in items)
    fields = {key: typed(item, schema.at(key)) for key, item in elements}
    fits = (not kinds or dict in kinds) and len(fields) == len(elements) and all(fits for _, fits in fields.values())
    return {key: item for key, (item, _) in fields.items()}, fits


def _literal(text: str) -> Any:
    """The value that the whole text spells, or else the text."""
    for read in (read_json, Literals().value):
        try:
            value, end = read(text, 0)
        except (Malformed, RecursionError):
            continue
        if not text[end:].strip():
            return value
    return str(text)
