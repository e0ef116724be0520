"""Tools as JSON schemas. A Python function gives the schema that transformers derives from it."""

import enum
import inspect
import json
import re
import types
import typing
from collections.abc import Callable
from typing import Any

from hfload.errors import MessageError

_TYPES: dict[Any, str] = {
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
_ARGUMENT = re.compile(r"^\s*(\w+)\s*(?:\(.*?\))?:\s*(.*)")
_CHOICES = re.compile(r"\(choices:\s*(.*?)\)\s*$", re.IGNORECASE)


def function_schema(function: Callable[..., Any]) -> dict[str, Any]:
    """From its type hints and its Google-style docstring."""
    name = getattr(function, "__name__", type(function).__name__)
    try:
        return {"type": "function", "function": {"name": name, **_describe(function)}}
    except (ValueError, NameError, TypeError) as error:
        raise MessageError(f"tool {name}: {error}; correct the function, or pass a JSON schema instead") from None


def _describe(function: Callable[..., Any]) -> dict[str, Any]:
    if not (docstring := inspect.getdoc(function)):
        raise ValueError("it has no docstring")
    summary, *rest = _SECTION.split(docstring)
    sections = dict(zip(rest[::2], rest[1::2], strict=True))
    described, hints = _arguments(sections.get("Args", "")), typing.get_type_hints(function)
    properties, required = {}, []
    for name, parameter in inspect.signature(function).parameters.items():
        if name in ("self", "cls") and name not in hints:
            continue
        if name not in hints or name not in described:
            raise ValueError(f"argument {name!r} needs a type hint, and a line under Args: in the docstring")
        schema, description = _schema(hints[name]), described[name]
        if listed := _CHOICES.search(description):
            schema["enum"] = [choice.strip() if isinstance(choice, str) else choice for choice in json.loads(listed[1])]
            description = description[: listed.start()].strip()
        properties[name] = schema | {"description": description}
        if parameter.default is parameter.empty:
            required.append(name)
    parameters = {"type": "object", "properties": properties} | ({"required": required} if required else {})
    result = {"description": summary.strip(), "parameters": parameters}
    try:
        result["return"] = _schema(hints["return"]) | (
            {"description": sections["Returns"].strip()} if "Returns" in sections else {}
        )
    except (KeyError, ValueError):  # few templates print it, so it may be left out
        return result
    return result


def _arguments(section: str) -> dict[str, str]:
    described: dict[str, str] = {}
    name = ""
    for line in section.splitlines():
        if entry := _ARGUMENT.match(line):
            name, described[entry[1]] = entry[1], entry[2].strip()
        elif name and line.strip():
            described[name] = f"{described[name]} {line.strip()}".strip()
    return described


def _schema(hint: Any) -> dict[str, Any]:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint is Any:
        return {}
    if origin is typing.Literal or (isinstance(hint, type) and issubclass(hint, enum.Enum)):
        values = list(arguments) or [member.value for member in hint]
        return {
            "type": _one_or_all(list(dict.fromkeys(_schema(type(value))["type"] for value in values))),
            "enum": values,
        }
    if origin in (typing.Union, types.UnionType):
        options = [_schema(option) for option in arguments if option is not type(None)]
        if len(options) == 1:
            schema = options[0]
        elif all(list(option) == ["type"] and isinstance(option["type"], str) for option in options):
            schema = {"type": _one_or_all(sorted({option["type"] for option in options}))}
        else:
            schema = {"anyOf": options}
        return schema | ({"nullable": True} if type(None) in arguments else {})
    if (origin or hint) not in _TYPES or ... in arguments:
        raise ValueError(f"the type hint {hint!r} has no JSON schema")
    schema = {"type": _TYPES[origin or hint]}
    if origin is tuple and arguments:
        schema["prefixItems"] = [_schema(argument) for argument in arguments]
    elif arguments:
        schema["items" if origin is list else "additionalProperties"] = _schema(arguments[-1])
    return schema


def _one_or_all(names: list[str]) -> str | list[str]:
    return names[0] if len(names) == 1 else names
