"""A Python function as a tool's JSON schema. It is the schema that transformers derives from the function."""

import enum
import inspect
import json
import re
import types
import typing
from collections.abc import Callable, Container, Iterable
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
_SECTION = re.compile(r"\s*(?P<title>Args|Returns|Raises):(?P<text>.*)")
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
    sections = _sections(docstring)
    hints = typing.get_type_hints(function)

    parameters = _parameters(function, hints, sections.get("Args", []))
    described = {"description": "\n".join(sections[""]).strip(), "parameters": parameters}
    with suppress(KeyError, ValueError):  # few templates print it, so one with no schema may be left out
        returned = _schema_of(hints["return"])
        if "Returns" in sections:
            returned["description"] = "\n".join(sections["Returns"]).strip()
        described["return"] = returned
    return described


def _sections(docstring: str) -> dict[str, list[str]]:
    """The lines under each title, and under "" those before the first. "Raises: an alarm" in a description is none."""
    lines: list[str] = []
    sections = {"": lines}
    title_indent = None
    for line in docstring.split("\n"):
        title = _SECTION.match(line)
        if title is None or (title["text"].strip() and title_indent is not None and _indent(line) > title_indent):
            lines.append(line)
            continue
        lines = sections[title["title"]] = [title["text"]]
        title_indent = _indent(line)
    return sections


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _parameters(function: Callable[..., Any], hints: dict[str, Any], args_section: list[str]) -> Fields:
    descriptions = _descriptions(args_section, hints)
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


def _descriptions(args_section: list[str], known: Container[str]) -> dict[str, str]:
    """Each argument's description, by its name, with its lines joined.

    A line with a colon goes on with the description above it if it is indented further, or is an address.

    >>> _descriptions(["  url: Such as", "  https://example.com", "  n: How many", "    Default: 3"], ["url", "n"])
    {'url': 'Such as https://example.com', 'n': 'How many Default: 3'}
    """
    entries = [(line, _ARGUMENT.match(line)) for line in args_section if line.strip()]
    least_indents: dict[str, int] = {}
    for line, entry in entries:
        if entry and entry["name"] in known:
            least_indents[entry["name"]] = min(_indent(line), least_indents.get(entry["name"], len(line)))

    descriptions: dict[str, str] = {}
    name = None
    name_indent = 0
    for line, entry in entries:
        if entry and entry["name"] in known:
            opens_an_entry = entry["name"] not in descriptions and _indent(line) == least_indents[entry["name"]]
        else:  # one for an argument that is gone, or the title of another section
            is_address = entry is not None and line[entry.start("text") - 1] == ":" and entry["text"] != ""
            opens_an_entry = not is_address and _indent(line) <= name_indent
        if entry and opens_an_entry:
            name, name_indent = entry["name"], _indent(line)
            descriptions[name] = entry["text"].strip()
        elif name:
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
