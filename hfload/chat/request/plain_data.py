"""Copy the caller's objects to plain JSON data, which is all that a template may reach."""

import dataclasses
import enum
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from hfload.chat.request.form import Fields
from hfload.errors import MessageError, show

# How to get the built-in value out of a subclass, whatever the subclass overrides.
_TO_EXACT_TYPE: dict[type, Callable[[Any], Any]] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    list: list,
}


class _NotData(Exception):
    """A value has no plain form. The argument is its type's name."""


def checked_data(value: Any, strings: list[str], where: str, lenient: bool = False) -> Any:
    """A deep copy of `value`, made of dicts, lists, tuples, strings, numbers, booleans and None.

    Args:
        value: What to copy.
        strings: Gains every string of the copy, keys too. Escaping searches them, and they size the template's budget.
        where: The value's place in the request, for an error.
        lenient: Turn any other object, such as an image, into "<TypeName>", as transformers does.
    """
    try:
        return _copy(value, strings, lenient)
    except _NotData as error:
        raise MessageError(
            f"{where} holds a {error}, which is not JSON data; convert it to text, a number, a list or a dict"
        ) from None
    except (RecursionError, TypeError):
        raise MessageError(
            f"{where} is nested too deeply, contains itself or has an odd key; pass plain JSON data"
        ) from None


def _copy(value: Any, strings: list[str], lenient: bool) -> Any:
    kind = type(value)
    if kind is dict:
        # Tools' schemas are mostly dicts of strings, so those are handled here without a call for each.
        copy = value.copy()
        for key, item in value.items():
            if type(key) is not str:
                return _copy_with_keys(value, strings, lenient)
            if type(item) is str:
                strings.append(item)
            else:
                copy[key] = _copy(item, strings, lenient)
        strings += copy
        return copy
    if kind is str:
        strings.append(value)
        return value
    if kind is list:
        return [_copy(item, strings, lenient) for item in value]
    if value is None or kind is int or kind is bool or kind is float:
        strings.append("")  # a template's budget grows with the number of values too
        return value
    if isinstance(value, tuple):
        return tuple(_copy(item, strings, lenient) for item in value)
    return _copy(_simpler(value, lenient), strings, lenient)


def _copy_with_keys(value: dict[Any, Any], strings: list[str], lenient: bool) -> dict[Any, Any]:
    return {_copy(key, strings, lenient): _copy(item, strings, lenient) for key, item in value.items()}


def _simpler(value: Any, lenient: bool) -> Any:
    """A value of another type, one step closer to plain data."""
    if isinstance(value, enum.Enum):
        return value.value
    for kind, convert in _TO_EXACT_TYPE.items():
        if isinstance(value, kind):
            return convert(value)
    fields = as_dict(value)
    if fields is not None:
        return fields
    # pandas and Ray give lists as arrays. Where other objects are allowed, an array is more likely an image.
    if is_numpy(value) and (not lenient or value.ndim == 0):
        return value.tolist()
    if lenient:
        return f"<{type(value).__name__}>"
    raise _NotData(type(value).__name__)


def is_numpy(value: object) -> bool:
    return type(value).__module__ == "numpy"


def unshared(text: str) -> str:
    """An equal string that is a new object, and so can be recognised in a template's output by its identity.

    Python keeps one object for a template's "user" and a message's, and a caller may use one object in two messages.
    Joining two strings always makes a new one, even of one character.
    """
    return "".join((text, ""))


def as_dict(value: Any) -> dict[Any, Any] | None:
    """The fields of a mapping, a dataclass or a pydantic model, such as the OpenAI SDK's. None for anything else."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, type):
        return None
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if callable(getattr(value, "model_dump", None)):
        return dict(value.model_dump())
    return None


def as_list(value: Any, name: str, expected: str) -> list[Any]:
    """The items of a list or other iterable. A string, a dict or one SDK object can be iterated, but is a mistake."""
    if type(value) is list:
        return value
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable) or hasattr(value, "model_dump"):
        raise MessageError(f"{name} is {show(value)}; pass {expected}")
    return list(value)


def present_fields(value: Any, where: str, expected: str) -> Fields:
    """A new dict of an object's fields, without those that are null."""
    fields = value if type(value) is dict else as_dict(value)
    if fields is None and hasattr(value, "role") and hasattr(value, "__dict__"):  # torchtune's Message
        fields = vars(value)
    if fields is None:
        raise MessageError(f"{where} is {show(value)}; pass {expected}")
    present = {}
    for key, item in fields.items():
        if not isinstance(key, str):
            raise MessageError(f"{where} is {show(value)}; pass {expected}")
        if item is not None:
            present[key] = item
    return present
