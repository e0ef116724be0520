"""Bring a JSON schema to plain alternatives, each with one type or a list of values, and no reference or combinator."""

from typing import Any, NamedTuple
from urllib.parse import unquote

from hfload.chat.request import Fields
from hfload.errors import ArgumentError, choices, show

TYPES = ("string", "number", "integer", "boolean", "null", "array", "object")

_MAX_STEPS = 100_000  # references and allOf multiply, so a short schema can have more alternatives than memory holds
_TYPE_BY_KEYWORD = {
    **dict.fromkeys(("properties", "required", "additionalProperties"), "object"),
    **dict.fromkeys(("items", "prefixItems", "minItems", "maxItems"), "array"),
    **dict.fromkeys(("pattern", "format", "minLength", "maxLength"), "string"),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"), "number"),
}
_LENGTHS = ("minLength", "maxLength", "minItems", "maxItems")
_LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems")
_UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems")
_KINDS_OF_KEYWORD: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("anyOf", "oneOf", "allOf", "enum", "prefixItems"), (list,)),
    **dict.fromkeys(("$ref", "pattern", "format"), (str,)),
    **dict.fromkeys(_LENGTHS, (int,)),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"), (int, float)),
    **dict.fromkeys(("properties", "patternProperties"), (dict,)),
    "required": (list,),
    "type": (str, list),
}
_RESOLVED = frozenset({"$ref", "anyOf", "oneOf", "allOf", "nullable", "const", "$defs", "definitions"})
_HOLD_NAMED_SCHEMAS = ("properties", "patternProperties")
_HOLD_SCHEMAS = ("items", "prefixItems", "additionalProperties", "propertyNames", "anyOf", "oneOf", "allOf")


class Property(NamedTuple):
    key: str
    schema: Any
    is_required: bool


class Schemas:
    """The parts of one schema, `root`, in which their references are looked up. `where` names it in errors."""

    def __init__(self, root: Any, where: str) -> None:
        self.root = root
        self.where = where
        self._steps = 0

    def alternatives(self, schema: Any) -> list[Fields]:
        """The plain schemas of which a value must fit one. Each has an "enum" or one "type", or allows anything.

        >>> Schemas({}, "").alternatives({"anyOf": [{"const": 1}, {"type": ["string", "null"]}]})
        [{'enum': [1]}, {'type': 'string'}, {'type': 'null'}]
        """
        alternatives = []
        for plain in self._expanded(schema, ()):
            types = plain.get("type") or _implied_types(plain)
            if "enum" in plain or not types:
                alternatives.append(plain)
            else:
                alternatives += [plain | {"type": name} for name in types]
        if not alternatives:
            raise self.error(f"no value fits {show(schema)}; correct the schema")
        return alternatives

    def standalone(self, schema: Any) -> Any:
        """A part as a schema of its own, with all that it refers to under its $defs."""
        names: dict[str, str] = {}
        definitions: Fields = {}

        def copied(part: Any) -> Any:
            if isinstance(part, list):
                return [copied(item) for item in part]
            if not isinstance(part, dict):
                return part
            copy = {key: value for key, value in self._checked(part).items() if key not in ("$defs", "definitions")}
            for keyword in copy.keys() & _HOLD_SCHEMAS:
                copy[keyword] = copied(copy[keyword])
            for keyword in copy.keys() & _HOLD_NAMED_SCHEMAS:
                copy[keyword] = {key: copied(value) for key, value in copy[keyword].items()}
            if reference := copy.get("$ref"):
                if reference not in names:
                    name = names[reference] = f"part{len(names)}"
                    definitions[name] = copied(self._target(reference))
                copy["$ref"] = f"#/$defs/{names[reference]}"
            return copy

        whole = copied(schema)
        return whole | {"$defs": definitions} if definitions else whole

    def error(self, text: str) -> ArgumentError:
        return ArgumentError(f"{self.where}: {text}")

    def _expanded(self, schema: Any, followed: tuple[str, ...]) -> list[Fields]:
        """The alternatives, each with its "type" as a list. `followed` are the references that led here."""
        if isinstance(schema, bool):
            return [{}] if schema else []
        schema = self._checked(schema)
        own = {key: value for key, value in schema.items() if key not in _RESOLVED}
        if isinstance(own.get("type"), str):
            own["type"] = [own["type"]]
        if "const" in schema:
            own["enum"] = [schema["const"]]

        conditions = [self._expanded(member, followed) for member in schema.get("allOf", [])]
        for keyword in ("anyOf", "oneOf"):
            if keyword in schema:
                conditions.append([plain for member in schema[keyword] for plain in self._expanded(member, followed)])
        if reference := schema.get("$ref"):
            if reference in followed:
                raise self.error(f"{show(reference)} is defined only by itself; correct the schema")
            conditions.append(self._expanded(self._target(reference), (*followed, reference)))

        alternatives = [own]
        for condition in conditions:
            self._steps += 1 + len(alternatives) * len(condition)
            if self._steps > _MAX_STEPS:
                raise self.error("its references and combinators come to too many alternatives; simplify the schema")
            alternatives = [_both(one, other) for one in alternatives for other in condition]
        if schema.get("nullable"):  # OpenAPI's spelling
            alternatives.append({"type": ["null"]})
        return list(filter(_is_possible, alternatives))

    def _checked(self, given: Any) -> Fields:
        """The schema in today's spelling, once its own keywords are known to be usable."""
        if not isinstance(given, dict):
            raise self.error(f"{show(given)} is not a JSON schema; write an object such as {{'type': 'string'}}")
        schema = _modern(given)
        for keyword, kinds in _KINDS_OF_KEYWORD.items():
            if keyword in schema and type(schema[keyword]) not in kinds:
                raise self.error(f"{keyword} is {show(schema[keyword])}; make it of type {kinds[0].__name__}")
        if not all(isinstance(key, str) for key in schema.get("required", [])):
            raise self.error(f"required is {show(schema['required'])}; make it a list of keys")
        for keyword in _LENGTHS:
            if schema.get(keyword, 0) < 0:
                raise self.error(f"{keyword} is {schema[keyword]}; make it 0 or more")
        types = schema.get("type", [])
        for name in [types] if isinstance(types, str) else types:
            if name not in TYPES:
                raise self.error(f"the type {show(name)} is not known; {choices(name, TYPES)}")
        return schema

    def _target(self, reference: str) -> Any:
        """What a JSON pointer such as #/$defs/Unit leads to."""
        document, *path = reference.split("/")
        target = self.root if document == "#" else None
        for step in path:
            if isinstance(target, list):
                target = {str(index): item for index, item in enumerate(target)}
            key = unquote(step).replace("~1", "/").replace("~0", "~")
            target = target.get(key) if isinstance(target, dict) else None
        if target is None:
            raise self.error(f"the reference {show(reference)} leads nowhere in the schema; define it under $defs")
        return target


def properties_of(schema: Fields, *, sort: bool) -> list[Property]:
    """An object's properties. One that is required and not described may have any value."""
    described = schema.get("properties", {})
    flagged = [key for key, part in described.items() if isinstance(part, dict) and part.get("required") is True]
    required = schema.get("required", []) + flagged  # draft 3 has the flag, and so have many tools
    schemas = described | {key: True for key in required if key not in described}
    keys = sorted(schemas, key=str.lower) if sort else schemas  # as Jinja's dictsort has them
    return [Property(key, schemas[key], key in required) for key in keys if schemas[key] is not False]


def further_properties(schema: Fields) -> Any:
    """The schema of the properties that an object does not name, or False if it may have none.

    An object that lists its properties has no others unless it says so. That is what a tool's author means.
    """
    return schema.get("additionalProperties", "properties" not in schema)


def _modern(given: Fields) -> Fields:
    """The schema less the null keywords that SDKs write, and with older drafts' booleans in today's spelling.

    >>> _modern({"minimum": 0, "exclusiveMinimum": True, "format": None})
    {'exclusiveMinimum': 0}
    """
    schema = {key: value for key, value in given.items() if value is not None or key == "const"}
    for exclusive, inclusive in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(exclusive), bool):
            is_exclusive = schema.pop(exclusive)
            if is_exclusive and inclusive in schema:
                schema[exclusive] = schema.pop(inclusive)
    if isinstance(schema.get("required"), bool):  # it speaks to the object that has this property
        del schema["required"]
    return schema


def _is_possible(plain: Fields) -> bool:
    if [] in (plain.get("type"), plain.get("enum")):
        return False
    bounds = zip(_LOWER_BOUNDS, _UPPER_BOUNDS, strict=True)
    return all(plain[lower] <= plain[upper] for lower, upper in bounds if lower in plain and upper in plain)


def _implied_types(schema: Fields) -> list[str]:
    return list(dict.fromkeys(name for keyword, name in _TYPE_BY_KEYWORD.items() if keyword in schema))


def _both(one: Fields, other: Fields) -> Fields:
    """A schema for the values that fit both."""
    merged = one | other
    for keyword in one.keys() & other.keys():
        first, second = one[keyword], other[keyword]
        if keyword == "type":
            merged[keyword] = [name for name in TYPES if _allows(first, name) and _allows(second, name)]
        elif keyword == "enum":
            merged[keyword] = [value for value in first if value in second]
        elif keyword == "required":
            merged[keyword] = first + second
        elif keyword == "properties":
            shared = {key: {"allOf": [first[key], second[key]]} for key in first if key in second}
            merged[keyword] = first | second | shared
        elif keyword == "items":
            merged[keyword] = {"allOf": [first, second]}
        elif keyword in _LOWER_BOUNDS:
            merged[keyword] = max(first, second)
        elif keyword in _UPPER_BOUNDS:
            merged[keyword] = min(first, second)
    return merged


def _allows(types: list[str], name: str) -> bool:
    return name in types or (name == "integer" and "number" in types)
