"""Read a request's tools and documents."""

from collections.abc import Iterable, Mapping
from typing import Any

from hfload.chat.request.form import Fields
from hfload.chat.request.plain_data import as_dict, as_list, checked_data, unshared
from hfload.errors import MessageError, show


def read_tools(tools: Iterable[Any], strings: list[str]) -> list[Fields]:
    """A copy of each tool's schema, spelled as the caller has it. A Python function gives its schema."""
    tools = as_list(tools, "tools", "a list of schemas or functions")
    return [checked_data(_as_schema(tool, index), strings, f"tool {index}") for index, tool in enumerate(tools)]


def _as_schema(tool: Any, index: int) -> Mapping[str, Any]:
    if type(tool) is dict or isinstance(tool, Mapping):
        return tool
    fields = as_dict(tool)
    if fields is not None:
        return _without_nulls(fields)
    if callable(tool):
        from hfload.chat.request.functions import function_schema

        return function_schema(tool)
    raise MessageError(f"tool {index} is {show(tool)}; pass a JSON schema as a dict, or a Python function")


def _without_nulls(fields: Fields) -> Fields:
    """An SDK object lists its unset options, such as `strict`, which the prompt should not."""
    present = {key: value for key, value in fields.items() if value is not None}
    if function := as_dict(fields.get("function")):
        present["function"] = _without_nulls(function)
    return present


def tool_in_one_form(tool: Fields, index: int) -> Fields:
    """Check a tool that `read_tools` has copied, and give its keys the names that templates read."""
    if not tool_name(tool):
        raise MessageError(f"tool {index} has no name; pass {{'type': 'function', 'function': {{'name': ...}}}}")
    if "input_schema" in tool and "parameters" not in tool:  # Anthropic's name
        tool["parameters"] = tool.pop("input_schema")
    function = function_of(tool)
    if "name" in function:
        function["name"] = unshared(function["name"])
    return tool


def function_of(tool: Fields) -> Fields:
    """The tool without OpenAI's {"type": "function", "function": ...} around it, if it has that."""
    inner = tool.get("function")
    return inner if type(inner) is dict else tool


def tool_name(tool: Fields) -> str | None:
    """The tool's name. A built-in one, such as {"type": "code_interpreter"}, goes by its type."""
    function = function_of(tool)
    if "name" in function:
        name = function["name"]
    elif tool.get("type") != "function":
        name = tool.get("type")
    else:
        return None
    return name if isinstance(name, str) else None


def read_documents(documents: Iterable[Any], strings: list[str]) -> list[Fields]:
    """A copy of each document."""
    copies: list[Any] = checked_data(as_list(documents, "documents", "a list of dicts"), strings, "documents")
    for index, document in enumerate(copies):
        if type(document) is not dict:
            raise MessageError(
                f"document {index} is {show(document)}; pass a dict, such as {{'title': ..., 'text': ...}}"
            )
    return copies
