"""Turn the caller's objects into plain data, which is all that a template may reach."""

import dataclasses
import enum
from collections.abc import Mapping
from typing import Any

from hfload.errors import MessageError

_EXACT: dict[type, Any] = {str: str.__str__, int: int.__int__, float: float.__float__, list: list}


class Foreign(Exception):
    """A value has no plain form."""


def plain_data(value: Any, strings: list[str], lenient: bool = False) -> Any:
    """A deep copy, with every string, keys too, appended to `strings`.

    With `lenient`, any other object, such as an image, becomes "<TypeName>", as in transformers.
    """
    kind = type(value)
    if kind is dict:
        copy = value.copy()
        for key, item in value.items():
            if type(key) is not str:
                return {plain_data(k, strings, lenient): plain_data(v, strings, lenient) for k, v in value.items()}
            if type(item) is str:
                strings.append(item)
            else:
                copy[key] = plain_data(item, strings, lenient)
        strings += copy
        return copy
    if kind is str:
        strings.append(value)
        return value
    if kind is list:
        return [plain_data(item, strings, lenient) for item in value]
    if value is None or kind is int or kind is bool or kind is float:
        strings.append("")  # a template's budget grows with the number of values too
        return value
    if isinstance(value, tuple):
        return tuple(plain_data(item, strings, lenient) for item in value)
    return plain_data(_simpler(value, lenient), strings, lenient)


def _simpler(value: Any, lenient: bool) -> Any:
    if isinstance(value, enum.Enum):
        return value.value
    for kind, convert in _EXACT.items():
        if isinstance(value, kind):
            return convert(value)
    if (fields := as_dict(value)) is not None:
        return fields
    if type(value).__module__ == "numpy" and (not lenient or value.ndim == 0):  # as pandas and Ray give lists
        return value.tolist()
    if lenient:
        return f"<{type(value).__name__}>"
    raise Foreign(type(value).__name__)


def as_dict(value: Any) -> dict[Any, Any] | None:
    """The fields of a mapping, a dataclass or a pydantic model, such as the OpenAI SDK's."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, type):
        return None
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if callable(getattr(value, "model_dump", None)):
        return dict(value.model_dump())
    return None


def checked_data(value: Any, strings: list[str], where: str, lenient: bool = False) -> Any:
    try:
        return plain_data(value, strings, lenient)
    except Foreign as error:
        raise MessageError(
            f"{where} holds a {error}, which is not JSON data; convert it to text, a number, a list or a dict"
        ) from None
    except (RecursionError, TypeError):
        raise MessageError(
            f"{where} is nested too deeply, contains itself or has an odd key; pass plain JSON data"
        ) from None
