"""Seeded random JSON schemas, in the shapes that people, Pydantic and zod write, with values that often fit them.

Only jsonschema says which values do fit.
"""

import random
from fractions import Fraction
from typing import Any, NamedTuple

import jsonschema

TEXTS = [
    *("", "Oslo", "02134", "3.10", "true", "null", "two words", "one\ntwo", "tab\there", "it's", 'say "hi"', "a, b"),
    *("<p>x</p>", "f <| x", "a < b", "C:\\new\\table.txt", "Tromsø 🙂", "[1]", "x = f(y)", "</think>", "a&b"),
]
NUMBERS = [0, 1, -1, 5, 7, 30, 99, 100, -250, 2**64 - 1, 0.5, -0.25, 59.9138688, 89.99, 1e-07, 2.5e21]
KEYS = ["city", "zip", "days", "unit", "_id", "user-name", "Größe", "c"]
PATTERNS = {
    "^https?://": ["https://a.example/?q=1", "http://x"],
    "^(?!-)[a-z-]+$": ["ab", "a-b"],
    r"^\p{L}+$": ["Tromsø", "ab"],
    r"^\d{5}(-\d{4})?$": ["02134", "02134-1234"],
    r"\.txt$": ["C:\\new\\table.txt", "a b.txt"],
    r"^[^\s\"]+(\s\w+)*$": ["it's\nso", "a\\b c"],
    r"^(?:a|bc)+?\b.*$": ['abc "x"', "a"],
    r"^(\w)\1$": ["aa"],
    "^a|b$": ["ax", "xb"],
    # zod's for an e-mail address
    r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$": ["o'b@a.no"],
}
FORMATS = {"date": "2024-02-29", "date-time": "2024-02-29T10:00:00Z", "uri": "urn:a:b", "path": "/tmp/a b"}


class Case(NamedTuple):
    schema: Any
    values: list[Any]  # some of which fit


def random_parameters(seed):
    """A tool's parameters, and arguments that often fit them."""
    maker = _Maker(random.Random(seed))
    schema, values = maker.object(depth=0)
    return Case(schema | ({"$defs": maker.definitions} if maker.definitions else {}), values)


def is_valid(value, schema):
    """By jsonschema, with the `regex` library for patterns, since `re` lacks \\p{L}."""
    return _Validator(schema).is_valid(value)


def is_meant(value, schema):
    """Whether it is valid, with no key that is not described, no string unlike its format and no 5.0 for 5."""
    return is_valid(value, schema) and _StrictValidator(schema).is_valid(value)


def _pattern(validator, pattern, instance, schema):
    import regex

    if isinstance(instance, str) and not regex.search(pattern, instance):
        yield jsonschema.ValidationError(pattern)


def _described_properties(validator, properties, instance, schema):
    yield from _Validator.VALIDATORS["properties"](validator, properties, instance, schema)
    is_open = schema.keys() & {"additionalProperties", "patternProperties"}
    if isinstance(instance, dict) and not is_open and instance.keys() - properties.keys():
        yield jsonschema.ValidationError("a key is not described")


def _format(validator, name, instance, schema):
    if isinstance(instance, str) and instance != FORMATS[name]:
        yield jsonschema.ValidationError(name)


def _multiple_of(validator, step, instance, schema):
    """By the number as it is written: 1e50 is a multiple of 5, though the nearest float is none."""
    if validator.is_type(instance, "number") and Fraction(repr(instance)) % step:
        yield jsonschema.ValidationError(str(step))


_Validator = jsonschema.validators.extend(
    jsonschema.Draft202012Validator, {"pattern": _pattern, "multipleOf": _multiple_of}
)
_StrictValidator = jsonschema.validators.extend(
    _Validator,
    {"properties": _described_properties, "format": _format},
    type_checker=_Validator.TYPE_CHECKER.redefine("integer", lambda _, value: type(value) is int),
)


class _Maker:
    def __init__(self, chance):
        self.chance = chance
        self.definitions = {}

    def any(self, depth):
        kinds = [self.string, self.string, self.number, self.listed, self.simple]
        if depth < 3:
            kinds += [self.array, self.object, self.union, self.referred, self.intersection, self.tree]
        return self.chance.choice(kinds)(depth)

    def some(self, **keywords):
        return {keyword: value for keyword, value in keywords.items() if self.chance.random() < 0.4}

    def string(self, depth):
        pick = self.chance.choice
        if self.chance.random() < 0.3:
            pattern = pick(list(PATTERNS))
            return Case({"type": "string", "pattern": pattern, **self.some(maxLength=40)}, PATTERNS[pattern])
        if self.chance.random() < 0.1:
            name = pick(list(FORMATS))
            return Case({"type": "string", "format": name}, [FORMATS[name]])
        return Case({"type": "string", **self.some(minLength=pick([1, 3]), maxLength=pick([8, 20, 5000]))}, TEXTS)

    def number(self, depth):
        pick = self.chance.choice
        lower = {pick(["minimum", "exclusiveMinimum"]): pick([0, 1, -90, -0.5, -(2**53) + 1])}
        upper = {pick(["maximum", "exclusiveMaximum"]): pick([7, 90, 100, 99.5, 2**53 - 1, 2**64 - 1, 1.5e300])}
        bounds = self.some(**lower, **upper) | pick([{}, {}, {}, {"multipleOf": 5}])
        return Case({"type": pick(["integer", "number"]), **bounds}, NUMBERS)

    def listed(self, depth):
        values = self.chance.sample([*TEXTS[1:8], 1, 2.5, True, None, [1, "a"], {"c": None}], 3)
        return Case(self.chance.choice([{"enum": values}, {"const": values[0]}]), values)

    def simple(self, depth):
        schema = self.chance.choice([{"type": "boolean"}, {"type": ["integer", "null"]}, {}, {"description": "Any"}])
        return Case(schema, [True, False, None, 5, "Oslo", [1, ["a"]], {"c": {"zip": [{"days": [0.5]}]}}])

    def array(self, depth):
        item, values = self.any(depth + 1)
        lists = [self.chance.choices(values, k=length) for length in (0, 1, 1, 2, 3)]
        if self.chance.random() < 0.25:
            schema = {"type": "array", "prefixItems": [{"type": "integer"}, item], **self.some(items=False, minItems=2)}
            return Case(schema, [[5, *items] for items in lists])
        return Case({"type": "array", "items": item, **self.some(minItems=1, maxItems=2, uniqueItems=True)}, lists)

    def object(self, depth):
        keys = self.chance.sample(KEYS, self.chance.randint(0 if depth else 1, 4))
        cases = {key: self.any(depth + 1) for key in keys}
        required = [key for key in keys if self.chance.random() < 0.4]
        schema = {"type": "object", "properties": {key: case.schema for key, case in cases.items()}}
        schema |= {"required": required} | self.some(additionalProperties=False)
        if self.chance.random() < 0.25:
            further = cases["x_1"] = self.any(depth + 1)
            ways = [{"additionalProperties": further.schema}, {"patternProperties": {"^x_": further.schema}}]
            schema |= self.chance.choice(ways) | self.some(propertyNames={"type": "string"})
        values = []
        for _ in range(8):
            present = [key for key in cases if key in required or self.chance.random() < 0.6]
            self.chance.shuffle(present)
            values.append({key: self.chance.choice(self.likely(cases[key])) for key in present})
        return Case(schema, values)

    def likely(self, case):
        """Mostly those of its values that fit, or else few objects would."""
        whole = {"allOf": [case.schema], "$defs": self.definitions}
        fitting = [value for value in case.values if is_valid(value, whole)]
        return fitting if fitting and self.chance.random() < 0.9 else case.values

    def union(self, depth):
        first = self.any(depth + 1)
        second = self.chance.choice([self.any(depth + 1), Case({"type": "null"}, [None]), Case({"not": {}}, [])])
        keyword = self.chance.choice(["anyOf", "anyOf", "oneOf"])
        return Case({keyword: [first.schema, second.schema]}, first.values + second.values)

    def referred(self, depth):
        schema, values = self.any(depth + 1)
        name = f"Part{len(self.definitions)}"
        self.definitions[name] = schema
        reference = {"$ref": f"#/$defs/{name}"}
        return Case(self.chance.choice([reference, {"allOf": [reference], "description": "A part"}]), values)

    def intersection(self, depth):
        kind = self.chance.choice([self.string, self.number, self.array, self.object])
        first, second = kind(depth + 1), kind(depth + 1)
        values = first.values + second.values
        if kind == self.object:
            values += [one | other for one, other in zip(first.values, second.values, strict=True)]
        return Case({"allOf": [first.schema, second.schema]}, values)

    def tree(self, depth):
        reference = {"$ref": "#/$defs/Tree"}
        properties = {"days": {"type": "integer"}, "kids": {"type": "array", "items": reference}}
        self.definitions["Tree"] = {"type": "object", "properties": properties, "required": ["days"]}
        trees = [{"days": 1}]
        for _ in range(4):
            trees.append({"kids": [trees[-1], {"days": 2}], "days": 0})
        return Case(reference, trees)
