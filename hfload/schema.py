"""Walk a JSON schema: for the grammar, for the reader of replies, and for templates that do not follow $ref.

References and combinators come to plain `Alternative`s. What those cannot state, such as `not` or `if`, is left out, so
they allow at least all that the schema does. Checking a value is jsonschema's job, on `Schema.standalone()`.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import zip_longest
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote

from hfload.errors import ArgumentError, choices, show

if TYPE_CHECKING:
    import regex

Keywords = dict[str, Any]

TYPES = ("string", "number", "integer", "boolean", "null", "array", "object")

_MAX_STEPS = 20_000  # references and allOf multiply, so a short schema can have more alternatives than memory holds
_MAX_NESTING = 64  # of references and combinators that describe one value
_MAX_INLINED = 2000  # references in one schema; each can double its size
_MAX_INLINED_DEPTH = 12
_MATCH_SECONDS = 0.1  # for a caller's pattern on one key
_MAX_PATTERNS = 256
_MAX_REPEATS = 100_000

_TYPE_BY_CLASS = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_TYPE_BY_OTHER_NAME = {python.__name__: name for python, name in _TYPE_BY_CLASS.items()} | {"tuple": "array"}
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_TYPE_BY_KEYWORD = {
    **dict.fromkeys(("properties", "patternProperties", "required", "additionalProperties"), "object"),
    **dict.fromkeys(("items", "prefixItems", "minItems", "maxItems"), "array"),
    **dict.fromkeys(("pattern", "minLength", "maxLength"), "string"),
    **dict.fromkeys(_BOUNDS, "number"),
}
_LENGTHS = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_DEFINITIONS = ("$defs", "definitions")
_IDENTIFIERS = ("$id", "$anchor", "$schema")
_RESOLVED = frozenset({"$ref", "anyOf", "oneOf", "allOf", "nullable", "const", *_DEFINITIONS})
_HOLD_NAMED_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", *_DEFINITIONS)
_HOLD_LISTED_SCHEMAS = ("anyOf", "oneOf", "allOf", "prefixItems")
_HOLD_ONE_SCHEMA = (
    *("items", "additionalItems", "unevaluatedItems", "contains", "not", "if", "then", "else"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
)
_CLASSES_OF_KEYWORD: dict[str, tuple[type, ...]] = {
    **dict.fromkeys((*_HOLD_LISTED_SCHEMAS, "enum", "required"), (list,)),
    **dict.fromkeys(_HOLD_NAMED_SCHEMAS, (dict,)),
    **dict.fromkeys(_HOLD_ONE_SCHEMA, (dict, bool)),
    **dict.fromkeys(("$ref", "pattern", "format"), (str,)),
    **dict.fromkeys(_LENGTHS, (int,)),
    **dict.fromkeys(_BOUNDS, (int, float)),
    "type": (str, list),
}


class Schema:
    """A JSON schema, or a part of one.

    What is unusable in it, such as an unknown type or a reference that leads nowhere, allows anything. If `where` is
    given, that is an `ArgumentError` instead, which names the schema so.

    >>> schema = Schema({"properties": {"zip": {"$ref": "#/$defs/Zip"}}, "$defs": {"Zip": {"enum": ["02134", None]}}})
    >>> sorted(schema.property("zip").types)
    ['null', 'string']
    """

    def __init__(self, source: Any, where: str | None = None, *, document: "_Document | None" = None) -> None:
        self.source = True if source is None else source
        self._document = document or _Document(self.source, where)

    @cached_property
    def alternatives(self) -> list["Alternative"]:
        """The plain schemas of which a value must fit one. Empty if no value fits.

        >>> [one.type for one in Schema({"anyOf": [{"const": 1}, {"type": ["string", "null"]}]}).alternatives]
        ['integer', 'string', 'null']
        """
        try:
            expanded = _Expansion(self._document).of(self.source, ())
        except _TooMany:
            expanded = [{}]
        return [Alternative(name, own, self._document) for plain in expanded for name, own in _by_type(plain)]

    @cached_property
    def types(self) -> frozenset[str]:
        """The types of its values, out of `TYPES`; "number" includes integers. Empty if it does not tell."""
        names = [alternative.type for alternative in self.alternatives]
        return frozenset() if None in names else frozenset(filter(None, names))

    @cached_property
    def property_names(self) -> frozenset[str]:
        """The keys that any of its objects names."""
        return frozenset(named.key for alternative in self._of_type("object") for named in alternative.properties())

    def property(self, key: str) -> "Schema":
        """What the alternatives that describe this key allow under it. Anything if none does."""
        return self._any_of([alternative.property(key) for alternative in self._of_type("object")])

    def items(self, index: int) -> "Schema":
        """The same for a list's item at this index."""
        return self._any_of([alternative.items(index) for alternative in self._of_type("array")])

    def inlined(self) -> Any:
        """The schema as it was written, with each reference replaced by what it points to. `source` if it has none."""
        count = 0

        def inline(part: Any, under_way: tuple[str, ...]) -> Any:
            nonlocal count
            if not isinstance(part, dict):
                return part
            reference = part.get("$ref")
            target = self._document.target(reference) if isinstance(reference, str) else None
            if not isinstance(target, dict):
                return _with_parts(_without(part, _DEFINITIONS), lambda inner: inline(inner, under_way))
            count += 1
            if reference in under_way or count > _MAX_INLINED or len(under_way) >= _MAX_INLINED_DEPTH:
                # A tree's node holds nodes. The inner one keeps its type and description, and no fields.
                target = {key: value for key, value in target.items() if isinstance(value, str) and key != "$ref"}
            return inline(target | _without(part, ("$ref",)), (*under_way, str(reference)))

        whole = inline(self.source, ())
        return whole if count else self.source

    def standalone(self) -> Any:
        """The schema in the spelling of draft 2020-12, less what is unusable, with all it refers to under $defs."""
        names: dict[str, str] = {}
        waiting: list[str] = []

        def copied(part: Any) -> Any:
            if isinstance(part, bool):
                return part
            copy = _with_parts(_without(self._document.usable(part), (*_DEFINITIONS, *_IDENTIFIERS)), copied)
            if reference := copy.get("$ref"):
                if reference not in names:
                    names[reference] = f"part{len(names)}"
                    waiting.append(reference)
                copy["$ref"] = f"#/$defs/{names[reference]}"
            return {"anyOf": [copy, {"type": "null"}]} if copy.pop("nullable", False) else copy

        whole = copied(self.source)
        while waiting:
            reference = waiting.pop()
            whole.setdefault("$defs", {})[names[reference]] = copied(self._document.target(reference))
        return whole

    def _of_type(self, name: str) -> list["Alternative"]:
        return [alternative for alternative in self.alternatives if alternative.type == name]

    def _any_of(self, parts: list["Schema"]) -> "Schema":
        described = [part.source for part in parts if not isinstance(part.source, bool)]
        return self._document.part(_combined("anyOf", described))


class Property(NamedTuple):
    key: str
    schema: Schema
    is_required: bool


@dataclass(frozen=True)
class Alternative:
    """A schema with no reference or combinator. Its "enum", if it has one, lists values of its type alone.

    A schema that names no type has the one that its keywords speak of, as its author meant: "properties" an object.
    """

    type: str | None  # None if it allows any
    keywords: Keywords
    _document: "_Document"

    def properties(self) -> list[Property]:
        """The properties that an object describes or requires."""
        required = self.keywords.get("required", [])
        keys = dict.fromkeys([*self.keywords.get("properties", {}), *required])
        return [Property(key, self.property(key), key in required) for key in keys]

    def property(self, key: str) -> Schema:
        """What an object allows under this key."""
        parts = [part for pattern, part in self.keywords.get("patternProperties", {}).items() if _finds(pattern, key)]
        if key in self.keywords.get("properties", {}):
            parts.insert(0, self.keywords["properties"][key])
        return self._document.part(_combined("allOf", parts or [self.keywords.get("additionalProperties", True)]))

    def further_properties(self) -> Schema:
        """What an object allows under one key or another that it does not name."""
        parts = [*self.keywords.get("patternProperties", {}).values(), self.keywords.get("additionalProperties", True)]
        return self._document.part(_combined("anyOf", parts))

    def items(self, index: int) -> Schema:
        """What a list allows at this index."""
        first = self.keywords.get("prefixItems", [])
        return self._document.part(first[index] if index < len(first) else self.keywords.get("items", True))


def type_of(value: Any) -> str:
    """The name that a schema has for the type of this JSON value."""
    return _TYPE_BY_CLASS.get(type(value), "null")


class _Document:
    """A whole schema, in which the references of its parts are looked up."""

    def __init__(self, root: Any, where: str | None) -> None:
        self._root = root
        self._where = where

    def part(self, source: Any) -> Schema:
        return Schema(source, document=self)

    def target(self, reference: str) -> Any:
        """What a reference such as #/$defs/Unit leads to, or None."""
        name, *path = reference.split("#/", 1)
        target = self._root if name in ("", "#") else self._by_identifier.get(name)
        for step in path[0].split("/") if path else []:
            if isinstance(target, list):
                target = {str(index): item for index, item in enumerate(target)}
            if not isinstance(target, dict):
                return None
            key = step.replace("~1", "/").replace("~0", "~")
            target = target.get(key, target.get(unquote(key)))
        return target

    def usable(self, given: Any) -> Keywords:
        """A part in today's spelling, less those of its own keywords that cannot be used."""
        if not isinstance(given, dict):
            self.complain(f"{show(given)} is not a JSON schema; write an object such as {{'type': 'string'}}")
            return {}
        schema = _modern(given)
        for keyword, value in list(schema.items()):
            if fault := self._fault(keyword, value):
                self.complain(fault)
                del schema[keyword]
        if "$ref" in schema and self.target(schema["$ref"]) is None:  # in another document, and nothing is fetched
            del schema["$ref"]
        types = _listed(schema.get("type", list(TYPES)))
        if schema.get("enum") and not any(_is_of(types, value) for value in schema["enum"]):
            del schema["enum"]  # Gemini lists integers as ["1", "2"], and some authors list an array's items so
        return schema

    def complain(self, text: str) -> None:
        if self._where is not None:
            raise ArgumentError(f"{self._where}: {text}")

    def _fault(self, keyword: str, value: Any) -> str | None:
        classes = _CLASSES_OF_KEYWORD.get(keyword)
        if classes and type(value) not in classes:
            return f"{keyword} is {show(value)}; make it of type {classes[0].__name__}"
        if keyword == "required" and not all(isinstance(key, str) for key in value):
            return f"required is {show(value)}; make it a list of keys"
        if keyword in _LENGTHS and value < 0:
            return f"{keyword} is {value}; make it 0 or more"
        if keyword == "multipleOf" and value <= 0:
            return f"multipleOf is {value}; make it more than 0"
        if keyword == "$ref" and value.partition("#")[0] == "" and self.target(value) is None:
            return f"the reference {show(value)} leads nowhere in the schema; define it under $defs"
        if keyword == "type":
            for name in _listed(value):
                if name not in TYPES:
                    return f"the type {show(name)} is not known; {choices(name, TYPES)}"
        return None

    @cached_property
    def _by_identifier(self) -> dict[str, Any]:
        """The parts that a reference may name by their $id, as TypeBox's do, or by their $anchor."""
        parts: dict[str, Any] = {}
        waiting = [self._root]
        while waiting:
            part = waiting.pop()
            if isinstance(part, dict):
                for keyword, prefix in (("$id", ""), ("$anchor", "#")):
                    if isinstance(part.get(keyword), str):
                        parts[prefix + part[keyword]] = part
                _with_parts(part, waiting.append)
        return parts


class _TooMany(Exception):
    """A schema has more alternatives than are worth listing."""


class _Expansion:
    """Resolves the references and combinators that describe one value."""

    def __init__(self, document: _Document) -> None:
        self._document = document
        self._steps = 0

    def of(self, given: Any, around: tuple[int, ...]) -> list[Keywords]:
        """The alternatives, each with its "type" as a list. `around` has the id of each part that led to this one."""
        if isinstance(given, bool):
            return [{}] if given else []
        if id(given) in around:
            self._document.complain(f"{show(given)} is defined only by itself; correct the schema")
            return []
        if len(around) > _MAX_NESTING:
            raise _TooMany
        around = (*around, id(given))
        schema = self._document.usable(given)
        if schema.get("not") in ({}, True):  # zod's "never", and its way to say that a property may be left out
            return []

        conditions = [self.of(member, around) for member in schema.get("allOf", [])]
        for keyword in ("anyOf", "oneOf"):
            if keyword in schema:
                conditions.append([plain for member in schema[keyword] for plain in self.of(member, around)])
        if "$ref" in schema:
            conditions.append(self.of(self._document.target(schema["$ref"]), around))
        if "const" in schema:
            conditions.append([{"enum": [schema["const"]]}])

        own = {key: value for key, value in schema.items() if key not in _RESOLVED}
        if "type" in own:
            own["type"] = _listed(own["type"])
        alternatives = [own]
        for condition in conditions:
            self._steps += 1 + len(alternatives) * len(condition)
            if self._steps > _MAX_STEPS:
                raise _TooMany
            alternatives = [_both(one, other) for one in alternatives for other in condition]
        if schema.get("nullable"):  # OpenAPI's spelling
            alternatives.append({"type": ["null"]})
        return alternatives


def _modern(given: Keywords) -> Keywords:
    """The schema less the null keywords that SDKs write, and with what older drafts and Python say in today's words.

    >>> _modern({"type": "int", "minimum": 0, "exclusiveMinimum": True, "format": None})
    {'type': 'integer', 'exclusiveMinimum': 0}
    """
    schema = {key: value for key, value in given.items() if value is not None or key == "const"}
    if isinstance(schema.get("type"), str):
        schema["type"] = _modern_type(schema["type"])
    elif isinstance(schema.get("type"), list):
        schema["type"] = [_modern_type(str(name)) for name in schema["type"]]
    for exclusive, inclusive in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(exclusive), bool):
            is_exclusive = schema.pop(exclusive)
            if is_exclusive and inclusive in schema:
                schema[exclusive] = schema.pop(inclusive)
    for keyword in schema.keys() & _LENGTHS:
        if isinstance(schema[keyword], float) and schema[keyword].is_integer():
            schema[keyword] = int(schema[keyword])
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
        if "additionalItems" in schema:
            schema["items"] = schema.pop("additionalItems")

    # Draft 3 has a flag in the property for this, and so have many tools.
    if isinstance(schema.get("required"), bool):
        del schema["required"]
    required = schema.get("required", [])
    if isinstance(schema.get("properties"), dict) and isinstance(required, list):
        for key, part in schema["properties"].items():
            if isinstance(part, dict) and part.get("required") is True and key not in required:
                required = schema["required"] = [*required, key]
    return schema


def _modern_type(name: str) -> str:
    """Gemini writes "STRING", and tools that were described by hand "str"."""
    if name.lower() in TYPES:
        return name.lower()
    return _TYPE_BY_OTHER_NAME.get(name.lower(), name)


def _both(one: Keywords, other: Keywords) -> Keywords:
    """A schema for the values that fit both. Of two keywords that cannot be joined, such as patterns, it keeps one."""
    merged = one | other
    for keyword in one.keys() & other.keys():
        first, second = one[keyword], other[keyword]
        if keyword == "type":
            merged[keyword] = [name for name in TYPES if allows_type(first, name) and allows_type(second, name)]
        elif keyword == "enum":
            merged[keyword] = [value for value in first if value in second]
        elif keyword == "required":
            merged[keyword] = first + second
        elif keyword in ("properties", "patternProperties"):
            shared = {key: {"allOf": [first[key], second[key]]} for key in first if key in second}
            merged[keyword] = first | second | shared
        elif keyword == "prefixItems":
            merged[keyword] = [{"allOf": list(pair)} for pair in zip_longest(first, second, fillvalue=True)]
        elif keyword in ("items", "additionalProperties"):
            merged[keyword] = {"allOf": [first, second]}
        elif keyword in _LOWER_BOUNDS:
            merged[keyword] = max(first, second)
        elif keyword in _UPPER_BOUNDS:
            merged[keyword] = min(first, second)
    return merged


def _by_type(plain: Keywords) -> Iterator[tuple[str | None, Keywords]]:
    """Each type of which some value may fit, with the keywords that then hold."""
    if "enum" in plain:
        values: dict[str, list[Any]] = {}
        for value in plain["enum"]:
            if _is_of(plain.get("type", TYPES), value):
                values.setdefault(type_of(value), []).append(value)
        yield from ((name, plain | {"enum": listed}) for name, listed in values.items())
        return
    implied = [name for keyword, name in _TYPE_BY_KEYWORD.items() if keyword in plain]
    if "type" not in plain and not implied:
        yield None, plain
    for name in dict.fromkeys(plain.get("type", implied)):
        if not _has_crossed_bounds(plain, name):
            yield name, plain


def _has_crossed_bounds(plain: Keywords, name: str) -> bool:
    for lower, upper in zip(_LOWER_BOUNDS, _UPPER_BOUNDS, strict=True):
        applies = allows_type([_TYPE_BY_KEYWORD.get(lower, "object")], name)
        if applies and lower in plain and upper in plain and plain[lower] > plain[upper]:
            return True
    return False


def allows_type(types: Collection[str], name: str) -> bool:
    """Whether a value of the type `name` is of one of these types."""
    return name in types or (name == "integer" and "number" in types)


def _is_of(types: Sequence[str], value: Any) -> bool:
    is_whole = isinstance(value, float) and value.is_integer()
    return allows_type(types, "integer" if is_whole else type_of(value))


@lru_cache(maxsize=_MAX_PATTERNS)
def compiled_pattern(source: str) -> "regex.Pattern[str] | None":
    """A schema's pattern, to be matched with a timeout. None if it is unusable, or repeats too much to compile."""
    import regex

    # `regex` writes out what must repeat, so (a{9999}){9999} would take gigabytes.
    counts = [int(count) for count in regex.findall(r"\)\{(\d{1,12})", source)]
    inner = max(map(int, regex.findall(r"(?<!\))\{(\d{1,12})", source)), default=1)
    if prod(max(count, 1) for count in [*counts, inner]) > _MAX_REPEATS:
        return None
    try:
        return regex.compile(source)
    except (regex.error, RecursionError):
        return None


def _finds(source: str, key: str) -> bool:
    pattern = compiled_pattern(source)
    try:
        return pattern is not None and pattern.search(key, timeout=_MATCH_SECONDS) is not None
    except TimeoutError:
        return False


def _combined(keyword: str, parts: list[Any]) -> Any:
    if len(parts) > 1:
        return {keyword: parts}
    return parts[0] if parts else True


def _with_parts(schema: Keywords, change: Callable[[Any], Any]) -> Keywords:
    """A copy in which `change` has been applied to each schema that this one holds. Defaults and enums are no such."""
    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in _HOLD_NAMED_SCHEMAS and isinstance(value, dict):
            copy[keyword] = {key: change(part) for key, part in value.items()}
        elif keyword in _HOLD_ONE_SCHEMA or keyword in _HOLD_LISTED_SCHEMAS:
            copy[keyword] = [change(part) for part in value] if isinstance(value, list) else change(value)
    return copy


def parts_of(schema: Keywords) -> Iterator[tuple[str, str | None, Keywords]]:
    """The schemas of a value's fields, items and alternatives as they were written: each one's keyword, key and text.

    >>> list(parts_of({"properties": {"zip": {"type": "string"}}, "anyOf": [{"required": ["zip"]}]}))
    [('properties', 'zip', {'type': 'string'}), ('anyOf', None, {'required': ['zip']})]
    """
    for keyword, value in schema.items():
        named: list[tuple[str | None, Any]] = []
        if keyword in ("properties", "patternProperties") and isinstance(value, dict):
            named += value.items()
        elif keyword in ("items", "additionalProperties", *_HOLD_LISTED_SCHEMAS):
            named += [(None, part) for part in _listed(value)]
        yield from ((keyword, key, part) for key, part in named if isinstance(part, dict))


def _without(schema: Keywords, keywords: tuple[str, ...]) -> Keywords:
    return {key: value for key, value in schema.items() if key not in keywords}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
