"""Hold a value against its whole JSON schema, with jsonschema.

The schema is a caller's and the value a model's, so neither may hang the check or make it raise. Nothing is fetched,
what is unusable in a schema allows anything, and a check that takes too long ends as a breach.
"""

import json
import time
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from hfload.errors import show
from hfload.schema import Schema, compiled_pattern

if TYPE_CHECKING:
    from jsonschema import ValidationError  # type: ignore[import-untyped]

_MAX_BREACHES = 10
_MAX_SECONDS = 1.0  # of CPU time for one value. A pattern may backtrack, and references may multiply, without end.


class Breach(NamedTuple):
    """Something in a value that its schema forbids."""

    path: str  # such as stops[0].city; empty for the whole value
    complaint: str


@dataclass
class _Check:
    """The state of one check, which jsonschema has no way to hand to its keywords."""

    deadline: float
    has_key_patterns: bool
    references: set[tuple[str, int]] = field(default_factory=set)  # being followed, each with the id of its value

    def seconds_left(self) -> float:
        seconds = self.deadline - time.thread_time()
        if seconds <= 0:
            raise TimeoutError
        return seconds


_check: ContextVar[_Check] = ContextVar("check")


def fits(value: Any, schema: Schema) -> bool:
    return not breaches_in(value, schema)


def breaches_in(value: Any, schema: Schema) -> list[Breach]:
    """The first few things in a value that the schema forbids.

    >>> breaches_in({"days": 9}, Schema({"properties": {"days": {"maximum": 7}}}))
    [Breach(path='days', complaint='is 9, which does not fit its schema (maximum: 7)')]
    """
    if schema.source is True or schema.source == {}:
        return []
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    new_validator = _validator_class()
    breaches: dict[Breach, None] = {}
    try:
        standalone = schema.standalone()
        _check.set(_Check(time.thread_time() + _MAX_SECONDS, "patternProperties" in repr(standalone)))
        for error in new_validator(standalone, registry=Registry()).iter_errors(value):
            breaches.update(dict.fromkeys(_described(error)))
            if len(breaches) >= _MAX_BREACHES:
                break
    except (TimeoutError, RecursionError):
        breaches[Breach("", "could not be checked: the schema takes too long on this value")] = None
    except (TypeError, AttributeError, Unresolvable):  # a rare keyword is unusable, such as "dependentRequired": 1
        pass
    return list(breaches)[:_MAX_BREACHES]


def _described(error: "ValidationError") -> Iterator[Breach]:
    """Of alternatives that all fail, the one that has the value's type tells the most."""
    near = [inner for inner in error.context or () if inner.validator != "type" or inner.relative_path]
    if len({inner.relative_schema_path[0] for inner in near}) == 1:
        for inner in near:
            yield from _described(inner)
        return
    path = list(error.absolute_path)
    value = error.instance
    rule = error.validator_value
    if choices := _choices(near or [error], error):
        yield Breach(_written(path), f"is {show(value)}, which is not one of {show(choices)}")
    elif error.validator == "required":
        yield from (Breach(_written([*path, key]), "is required, and is missing") for key in rule if key not in value)
    elif error.validator == "additionalProperties":
        yield Breach(_written(path), "is not one that its schema knows")
    elif error.validator is None:  # the schema is `false`
        yield Breach(_written(path), f"is {show(value)}, and its schema allows nothing there")
    else:
        yield Breach(
            _written(path), f"is {show(value)}, which does not fit its schema ({error.validator}: {show(rule)})"
        )


def _choices(errors: list["ValidationError"], outer: "ValidationError") -> list[Any]:
    """The values that are allowed, if these errors all say that the outer error's value is not among them."""
    choices: list[Any] = []
    for error in errors:
        if error.validator not in ("enum", "const") or error.absolute_path != outer.absolute_path:
            return []
        choices += error.validator_value if error.validator == "enum" else [error.validator_value]
    return choices


def _written(path: list[str | int]) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")


@cache
def _validator_class() -> Any:
    """jsonschema's, but for the keywords that would use `re`, never end, take quadratic time or go by binary floats."""
    from jsonschema import Draft202012Validator, ValidationError, validators

    usual = Draft202012Validator.VALIDATORS

    def reference(validator: Any, target: str, value: Any, schema: Any) -> Iterator[ValidationError]:
        check = _check.get()
        check.seconds_left()
        step = (target, id(value))
        if step in check.references:  # it is defined by itself
            return
        check.references.add(step)
        errors = list(usual["$ref"](validator, target, value, schema))
        check.references.remove(step)
        yield from errors

    def pattern(validator: Any, source: str, value: Any, schema: Any) -> Iterator[ValidationError]:
        if isinstance(value, str) and _finds(source, value) is False:
            yield ValidationError("")

    def pattern_properties(validator: Any, parts: Any, value: Any, schema: Any) -> Iterator[ValidationError]:
        for key in value if isinstance(value, dict) else ():
            for source, part in parts.items():
                if _finds(source, key):
                    yield from validator.descend(value[key], part, path=key, schema_path=source)

    def additional_properties(validator: Any, part: Any, value: Any, schema: Any) -> Iterator[ValidationError]:
        for key in value if isinstance(value, dict) else ():
            has_pattern = any(_finds(source, key) is not False for source in schema.get("patternProperties", ()))
            if has_pattern or key in schema.get("properties", ()):
                continue
            if part is False:
                yield ValidationError("", path=[key])
            else:
                yield from validator.descend(value[key], part, path=key)

    def unevaluated_properties(validator: Any, part: Any, value: Any, schema: Any) -> Iterator[ValidationError]:
        if not _check.get().has_key_patterns:
            yield from usual["unevaluatedProperties"](validator, part, value, schema)

    def unique_items(validator: Any, is_unique: Any, value: Any, schema: Any) -> Iterator[ValidationError]:
        if is_unique and isinstance(value, list) and len({_canonical(item) for item in value}) < len(value):
            yield ValidationError("")

    def multiple_of(validator: Any, step: Any, value: Any, schema: Any) -> Iterator[ValidationError]:
        if type(value) in (int, float) and Fraction(repr(value)) % Fraction(repr(step)):  # 19.99 is one of 0.01
            yield ValidationError("")

    keywords = {
        "$ref": reference,
        "pattern": pattern,
        "patternProperties": pattern_properties,
        "additionalProperties": additional_properties,
        "unevaluatedProperties": unevaluated_properties,
        "uniqueItems": unique_items,
        "multipleOf": multiple_of,
    }
    return validators.extend(Draft202012Validator, keywords)


def _finds(source: str, text: str) -> bool | None:
    """Whether a schema's pattern matches anywhere in the text. None if it is unusable."""
    pattern = compiled_pattern(source)
    return None if pattern is None else pattern.search(text, timeout=_check.get().seconds_left()) is not None


def _canonical(value: Any) -> str:
    """JSON in which equal values are equal text, such as 1 and 1.0."""
    whole = json.loads(json.dumps(value), parse_float=lambda text: int(x) if (x := float(text)).is_integer() else x)
    return json.dumps(whole, sort_keys=True)
