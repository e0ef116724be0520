"""Read a request's tools and documents."""

from collections.abc import Iterable, Mapping
from typing import Any

from hfload.chat.request.form import Fields
from hfload.chat.request.plain_data import as_dict, as_list, checked_data, unshared
from hfload.errors import MessageError, show

_OTHER_NAMES_FOR_PARAMETERS = ("input_schema", "inputSchema")  # Anthropic's and MCP's
# What those APIs tell a server or a client's interface about a tool.
_NOT_FOR_THE_MODEL = frozenset(
    {
        *("type", "defer_loading", "allowed_callers", "output_schema", "async"),  # Responses
        *("cache_control", "eager_input_streaming"),  # Anthropic
        *("title", "annotations", "outputSchema", "icons", "execution", "meta", "_meta"),  # MCP
    }
)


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
    """Check a tool that `read_tools` has copied, and bring another API's spelling to that of Chat Completions.

    A function with no wrapper around it, which transformers also takes, stays as it is.
    """
    if not tool_name(tool):
        raise MessageError(f"tool {index} has no name; pass {{'type': 'function', 'function': {{'name': ...}}}}")
    function = function_of(tool)
    is_flat = function is tool and tool.get("type") == "function"  # Responses
    if is_flat or not function.keys().isdisjoint(_OTHER_NAMES_FOR_PARAMETERS):
        function = _respelled(function)
        tool = {"type": "function", "function": function}
    if "name" in function:
        function["name"] = unshared(function["name"])
    return tool


def _respelled(given: Fields) -> Fields:
    """A function with its keys under Chat Completions' names and in its order, and none that is null."""
    fields = {key: value for key, value in given.items() if value is not None and key not in _NOT_FOR_THE_MODEL}
    for key in _OTHER_NAMES_FOR_PARAMETERS:
        if key in fields:
            fields.setdefault("parameters", fields.pop(key))
    first = {key: fields[key] for key in ("name", "description", "parameters") if key in fields}
    return first | fields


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
