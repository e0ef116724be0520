"""Read the tool calls of an assistant's message."""

import json
from typing import Any

from hfload.chat.request.form import Fields, ToolCall
from hfload.chat.request.plain_data import as_dict, as_list, checked_data, present_fields, unshared
from hfload.chat.request.training import take_flag
from hfload.errors import MessageError, show

_CALL_KEYS = frozenset({"id", "type", "function"})
_FUNCTION_KEYS = frozenset({"name", "arguments"})
ARGUMENT_KEYS = ("arguments", "args", "parameters", "input")  # OpenAI's, LangChain's, Llama's and Anthropic's


def read_calls(calls: Any, where: str, strings: list[str]) -> list[ToolCall]:
    """The calls in the one form. `where` names their message."""
    calls = as_list(calls, f"{where}: tool_calls", "a list of calls")
    return [_read_call(call, f"{where}: tool call {number}", strings) for number, call in enumerate(calls)]


def _read_call(given: Any, where: str, strings: list[str]) -> ToolCall:
    call: ToolCall = checked_data(given if _is_in_one_form(given) else _in_one_form(given, where), strings, where)
    function = call["function"]
    function["name"] = unshared(function["name"])
    function["arguments"] = _with_unshared_keys(function["arguments"])
    return call


def _is_in_one_form(call: Any) -> bool:
    if type(call) is not dict or call.get("type") != "function" or not call.keys() <= _CALL_KEYS:
        return False
    if None in call.values():
        return False
    function = call.get("function")
    if type(function) is not dict or function.keys() != _FUNCTION_KEYS:
        return False
    return type(function["name"]) is str and function["name"] != "" and type(function["arguments"]) is dict


def _in_one_form(given: Any, where: str) -> Fields:
    fields = present_fields(given, where, "{'type': 'function', 'function': {'name': ..., 'arguments': ...}}")
    if fields.get("type") == "custom" and "function" not in fields:
        raise MessageError(
            f"{where} has the type 'custom', which is not supported, because templates write a call's arguments as an "
            "object; make the tool a function with one string parameter"
        )
    if "function" not in fields:  # {"name": "f", "args": {...}}
        fields["function"] = {key: fields.pop(key) for key in ("name", *ARGUMENT_KEYS) if key in fields}
    function = present_fields(fields["function"], where, "a function with a name and arguments")
    if function.keys().isdisjoint(ARGUMENT_KEYS):  # {"function": {"name": "f"}, "arguments": {...}}
        function |= {key: fields.pop(key) for key in ARGUMENT_KEYS if key in fields}
    fields["function"] = _read_function(function, where)
    if take_flag(fields, where) is False:
        raise MessageError(f"{where} is flagged as not trained, which only a whole reply can be; flag the message")
    return fields if "type" in fields else {"type": "function", **fields}


def _read_function(function: Fields, where: str) -> Fields:
    if not function.get("name") or not isinstance(function["name"], str):
        raise MessageError(f"{where} has no function name; pass one under function.name")
    if "arguments" not in function:
        function["arguments"] = _take_arguments(function, where)
    if type(function["arguments"]) is not dict:
        function["arguments"] = _read_arguments(function["arguments"], where)
    return function


def _take_arguments(function: Fields, where: str) -> Any:
    """Remove and return the arguments that stand under another name. A call may have none."""
    for key in ARGUMENT_KEYS:
        if key in function:
            return function.pop(key)
    for key, value in function.items():
        if key not in ("name", "description") and isinstance(value, dict | str) and value:
            raise MessageError(f"{where} has {key!r} but no 'arguments'; rename the key")
    return {}


def _read_arguments(arguments: Any, where: str) -> Fields:
    if isinstance(arguments, str):
        if not arguments.strip():
            return {}
        try:
            arguments = json.loads(arguments)
        except (ValueError, RecursionError) as error:
            raise MessageError(
                f"{where}: arguments {show(arguments)} are not valid JSON ({error}); correct them"
            ) from None
    fields = as_dict(arguments)
    if fields is None:
        raise MessageError(f"{where}: arguments are {show(arguments)}; pass an object, or the JSON text of one")
    return fields


def _with_unshared_keys(arguments: Fields) -> Fields:
    """Qwen3-Coder prints arguments one by one, so a key in the output is what shows that its call was printed."""
    return {unshared(key) if type(key) is str else key: value for key, value in arguments.items()}
