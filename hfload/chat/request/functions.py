"""A Python function as a tool's JSON schema. It is the schema that transformers derives from the function."""

import enum
import inspect
import json
import re
import types
import typing
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from hfload.chat.request.plain_data import Fields
from hfload.errors import MessageError

_JSON_TYPES: dict[Any, str] = {
    int: "integer",
    float: "number",
    str: "string",
    bool: "boolean",
    type(None): "null",
    list: "array",
    tuple: "array",
    dict: "object",
}
_SECTION = re.compile(r"^\s*(Args|Returns|Raises):", re.MULTILINE)
_ARGUMENT = re.compile(r"\s*(?P<name>\w+)\s*(?:\(.*?\))?:\s*(?P<text>.*)")  # days (int): How many days
_CHOICES = re.compile(r"\(choices:\s*(.*?)\)\s*$", re.IGNORECASE)  # The unit (choices: ["c", "f"])


def function_schema(function: Callable[..., Any]) -> Fields:
    """The schema that a function's type hints and Google-style docstring describe."""
    name = getattr(function, "__name__", type(function).__name__)
    try:
        return {"type": "function", "function": {"name": name, **_describe(function)}}
    except (ValueError, NameError, TypeError) as error:
        raise MessageError(f"tool {name}: {error}; correct the function, or pass a JSON schema instead") from None


def _describe(function: Callable[..., Any]) -> Fields:
    docstring = inspect.getdoc(function)
    if not docstring:
        raise ValueError("it has no docstring")
    summary, *titles_and_texts = _SECTION.split(docstring)
    sections = dict(zip(titles_and_texts[::2], titles_and_texts[1::2], strict=True))
    hints = typing.get_type_hints(function)

    described = {"description": summary.strip(), "parameters": _parameters(function, hints, sections.get("Args", ""))}
    with suppress(KeyError, ValueError):  # few templates print it, so one with no schema may be left out
        returned = _schema_of(hints["return"])
        if "Returns" in sections:
            returned["description"] = sections["Returns"].strip()
        described["return"] = returned
    return described


def _parameters(function: Callable[..., Any], hints: dict[str, Any], args_section: str) -> Fields:
    descriptions = _descriptions(args_section)
    properties = {}
    required = []
    for name, parameter in inspect.signature(function).parameters.items():
        if name in ("self", "cls") and name not in hints:
            continue
        if name not in hints or name not in descriptions:
            raise ValueError(f"argument {name!r} needs a type hint, and a line under Args: in the docstring")
        properties[name] = _property(hints[name], descriptions[name])
        if parameter.default is parameter.empty:
            required.append(name)
    parameters: Fields = {"type": "object", "properties": properties}
    if required:
        parameters["required"] = required
    return parameters


def _descriptions(args_section: str) -> dict[str, str]:
    """Each argument's description, by its name, with its lines joined."""
    descriptions: dict[str, str] = {}
    name = None
    for line in args_section.splitlines():
        if entry := _ARGUMENT.match(line):
            name = entry["name"]
            descriptions[name] = entry["text"].strip()
        elif name and line.strip():
            descriptions[name] = f"{descriptions[name]} {line.strip()}".strip()
    return descriptions


def _property(hint: Any, description: str) -> Fields:
    schema = _schema_of(hint)
    if listed := _CHOICES.search(description):
        values = json.loads(listed[1])
        schema["enum"] = [value.strip() if isinstance(value, str) else value for value in values]
        description = description[: listed.start()].strip()
    schema["description"] = description
    return schema


def _schema_of(hint: Any) -> Fields:
    """The schema of one type hint: list[int] gives {"type": "array", "items": {"type": "integer"}}."""
    origin = typing.get_origin(hint)
    arguments = typing.get_args(hint)
    if hint is Any:
        return {}
    if origin is typing.Literal:
        return _enum_schema(list(arguments))
    if isinstance(hint, type) and issubclass(hint, enum.Enum):
        return _enum_schema([member.value for member in hint])
    if origin in (typing.Union, types.UnionType):
        return _union_schema(arguments)
    if (origin or hint) not in _JSON_TYPES or ... in arguments:
        raise ValueError(f"the type hint {hint!r} has no JSON schema")

    schema: Fields = {"type": _JSON_TYPES[origin or hint]}
    if origin is tuple and arguments:
        schema["prefixItems"] = [_schema_of(argument) for argument in arguments]
    elif origin is list and arguments:
        schema["items"] = _schema_of(arguments[0])
    elif arguments:
        schema["additionalProperties"] = _schema_of(arguments[-1])
    return schema


def _enum_schema(values: list[Any]) -> Fields:
    type_names = [_schema_of(type(value))["type"] for value in values]
    return {"type": _one_or_all(type_names), "enum": values}


def _union_schema(hints: tuple[Any, ...]) -> Fields:
    options = [_schema_of(hint) for hint in hints if hint is not type(None)]
    if len(options) == 1:
        schema = options[0]
    elif all(list(option) == ["type"] and isinstance(option["type"], str) for option in options):
        schema = {"type": _one_or_all(sorted(option["type"] for option in options))}
    else:
        schema = {"anyOf": options}
    if type(None) in hints:
        schema["nullable"] = True
    return schema


def _one_or_all(type_names: Iterable[str]) -> str | list[str]:
    distinct = list(dict.fromkeys(type_names))
    return distinct[0] if len(distinct) == 1 else distinct
