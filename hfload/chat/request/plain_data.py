"""Copy the caller's objects to plain JSON data, which is all that a template may reach, within a request's limits."""

import dataclasses
import enum
import json
import re
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any, NoReturn

from hfload.errors import MessageError, TooLongError, show

Fields = dict[str, Any]  # a JSON object

# The limits on one request, which docs/limits.md lists.
MAX_TEXT_BYTES = 16_000_000  # about four million tokens
MAX_MEDIA_BYTES = 128_000_000
MAX_MESSAGES = 20_000
MAX_CALLS = 20_000
MAX_TOOLS = 5_000
MAX_PARTS = 50_000
MAX_VALUES = 500_000
MAX_KEYS = 1_000  # of the body, or of one message, part, call or tool
MAX_NESTING = 64
_MOST_BYTES_IN_A_CHARACTER = 4
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')

# How to get the built-in value out of a subclass, whatever the subclass overrides.
_TO_EXACT_TYPE: dict[type, Callable[[Any], Any]] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    list: list,
    tuple: tuple,
}


class _NotData(Exception):
    """A value has no plain form. The argument is its type's name."""


class _TooDeep(Exception):
    """A value is nested past `MAX_NESTING`."""


def checked_data(value: Any, strings: list[str], where: str, lenient: bool = False) -> Any:
    """A deep copy of `value`, made of dicts, lists, tuples, strings, numbers, booleans and None.

    Args:
        value: What to copy.
        strings: Gains every string of the copy, keys too. Escaping searches them, and they size the template's budget.
        where: The value's place in the request, for an error.
        lenient: Turn any other object, such as an image, into "<TypeName>", as transformers does.
    """
    try:
        return _copy(value, strings, lenient, MAX_NESTING)
    except _NotData as error:
        raise MessageError(
            f"{where} holds a {error}, which is not JSON data; convert it to text, a number, a list or a dict"
        ) from None
    except (_TooDeep, RecursionError):
        raise MessageError(
            f"{where} is nested too deeply or contains itself; pass at most {MAX_NESTING} levels of plain JSON data"
        ) from None
    except TypeError:
        raise MessageError(f"{where} has a key that is not JSON data; make it a string") from None


def _copy(value: Any, strings: list[str], lenient: bool, levels_left: int) -> Any:
    kind = type(value)
    if kind is str:
        strings.append(value)
        return value
    if kind is dict or kind is list or kind is tuple:
        if not levels_left:
            raise _TooDeep
        if len(strings) + len(value) > MAX_VALUES:
            raise too_many("keys and values", MAX_VALUES)
        levels_left -= 1
    if kind is dict:
        # Tools' schemas are mostly dicts of strings, so those are handled here without a call for each.
        copy = value.copy()
        for key, item in value.items():
            if type(key) is not str:
                return _copy_with_keys(value, strings, lenient, levels_left)
            if type(item) is str:
                strings.append(item)
            else:
                copy[key] = _copy(item, strings, lenient, levels_left)
        strings += copy
        return copy
    strings.append("")  # a template's budget grows with the number of values too
    if kind is list:
        return [_copy(item, strings, lenient, levels_left) for item in value]
    if value is None or kind is int or kind is bool or kind is float:
        return value
    if kind is tuple:
        return tuple(_copy(item, strings, lenient, levels_left) for item in value)
    return _copy(_simpler(value, lenient), strings, lenient, levels_left)


def _copy_with_keys(value: dict[Any, Any], strings: list[str], lenient: bool, levels_left: int) -> dict[Any, Any]:
    return {
        _copy(key, strings, lenient, levels_left): _copy(item, strings, lenient, levels_left)
        for key, item in value.items()
    }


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


def too_many(what: str, limit: int) -> TooLongError:
    return TooLongError(f"the request has more than {limit:,} {what}, which is the limit; send a shorter one")


def require_size(strings: list[str], media_size: int = 0) -> None:
    """Raise `TooLongError` if a request's strings, of which `media_size` characters are media, are past the limits."""
    if media_size > MAX_MEDIA_BYTES:
        raise too_many("bytes of images, audio and video", MAX_MEDIA_BYTES)
    size = sum(map(len, strings)) - media_size
    if size <= MAX_TEXT_BYTES < size * _MOST_BYTES_IN_A_CHARACTER:
        size += sum(len(text.encode(errors="replace")) - len(text) for text in strings if not text.isascii())
    if size > MAX_TEXT_BYTES:
        raise too_many("bytes of text", MAX_TEXT_BYTES)


def parsed_json(text: str) -> Any:
    """The data in a JSON text. Raises `TooLongError` before it builds too many values, or else as `json.loads` does."""
    if len(text) > MAX_VALUES and text.count(",") > MAX_VALUES and _JSON_STRING.sub("", text).count(",") > MAX_VALUES:
        raise too_many("keys and values", MAX_VALUES)
    return json.loads(text)


def refuse_constant(word: str) -> NoReturn:
    """For `json.loads(parse_constant=)`. Python reads NaN and Infinity, which JSON does not have."""
    raise ValueError(f"it holds {word}")


def with_whole_characters(value: Any) -> Any:
    """Plain data with U+FFFD for each lone surrogate, as a client leaves one that cuts a text by UTF-16 units.

    >>> with_whole_characters({"said": ["Hi \\ud83d"]}) == {"said": ["Hi \\ufffd"]}
    True
    """
    if type(value) is dict:
        return {with_whole_characters(key): with_whole_characters(item) for key, item in value.items()}
    if type(value) is list:
        return [with_whole_characters(item) for item in value]
    if type(value) is str and has_half_character(value):
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return value


def has_half_character(text: str) -> bool:
    if text.isascii():
        return False
    try:
        text.encode("utf-32")  # the quickest codec that refuses one
    except UnicodeEncodeError:
        return True
    return False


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
    if type(value) is dict or isinstance(value, Mapping):
        return dict(value)
    if value is None or isinstance(value, str | type):
        return None
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if callable(getattr(value, "model_dump", None)):
        return dict(value.model_dump())
    return None


def fields_of(value: Any) -> Fields:
    """An object's fields that are not null. Anything else has none."""
    if value is None:
        return {}
    fields = value if type(value) is dict else as_dict(value) or {}
    return {key: item for key, item in fields.items() if item is not None}


def as_list(value: Any, name: str, expected: str) -> list[Any]:
    """The items of a list or other iterable. A string, a dict or one SDK object can be iterated, but is a mistake."""
    if type(value) is list:
        return value
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable) or hasattr(value, "model_dump"):
        raise MessageError(f"{name} is {show(value)}; pass {expected}")
    return list(islice(value, MAX_VALUES))  # which is past every limit on a list, so that an endless one is refused


def present_fields(value: Any, where: str, expected: str) -> Fields:
    """A new dict of an object's fields, without those that are null."""
    fields = value if type(value) is dict else as_dict(value)
    if fields is None and hasattr(value, "role") and hasattr(value, "__dict__"):  # torchtune's Message
        fields = vars(value)
    if fields is None:
        raise MessageError(f"{where} is {show(value)}; pass {expected}")
    if len(fields) > MAX_KEYS:
        raise too_many(f"keys in {where}", MAX_KEYS)
    present = {}
    for key, item in fields.items():
        if not isinstance(key, str):
            raise MessageError(f"{where} is {show(value)}; pass {expected}")
        if item is not None:
            present[key] = item
    return present
