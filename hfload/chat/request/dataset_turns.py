"""A dataset's messages and tools, in ShareGPT's, LLaMA-Factory's, Gemini's or xLAM's form, as the reader takes them.

What is malformed passes through, for the reader to name. So do the flags that say what to train.
"""

import json
import re
from typing import Any

from hfload.chat.request.dataset_tags import with_calls_read, with_reasoning_read
from hfload.chat.request.form import text_part
from hfload.chat.request.glaive import read_transcript
from hfload.chat.request.parts import MEDIA_KINDS, kind_of
from hfload.chat.request.plain_data import Fields
from hfload.chat.request.training import DETAIL_KEYS, take_flag
from hfload.conventions import USUAL_REASONING_TAGS
from hfload.errors import MessageError, show

_USUAL_ROLES = ("user", "assistant", "tool", "system")
_CALLERS = ("function_call", "function-call", "tool_call")  # speakers of a turn that holds only calls
_SHAREGPT_ROLES = {
    "human": "user",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "bot": "assistant",
    "chatbot": "assistant",
    "model": "assistant",
    **dict.fromkeys(_CALLERS, "assistant"),
    "observation": "tool",
    "function_response": "tool",
    "function-response": "tool",
    "tool_response": "tool",
}
_PYTHON_NOTATION = ("[{'", "{'")  # how pandas writes a list of dicts into a CSV cell
_JSON_TYPES = {  # by the names that xLAM and Gemini have for them
    **dict.fromkeys(("str", "string"), "string"),
    **dict.fromkeys(("int", "integer"), "integer"),
    **dict.fromkeys(("float", "number"), "number"),
    **dict.fromkeys(("bool", "boolean"), "boolean"),
    **dict.fromkeys(("list", "set", "tuple", "array"), "array"),
    **dict.fromkeys(("dict", "object"), "object"),
}
_TYPE_HINT = re.compile(r"(?:optional\[)?(\w+)(?:\[(.*)\])?", re.IGNORECASE)  # such as List[int]


def decoded(value: Any, name: str) -> Any:
    """A nested value, which datasets often store as JSON text so that every row has one schema. Blank text is None.

    >>> decoded('[{"name": "weather"}]', "tools")
    [{'name': 'weather'}]
    """
    if not isinstance(value, str):
        return value
    if not value or value.isspace():
        return None
    try:
        return json.loads(value)
    except (ValueError, RecursionError) as error:
        remedy = "correct it"
        if value.startswith(_PYTHON_NOTATION):
            remedy = "it is in Python's notation, so write the column with json.dumps"
        raise MessageError(f"{name} is {show(value)}, which is not valid JSON ({error}); {remedy}") from None


# Messages


def read_messages(value: Any, column: str) -> list[Any]:
    """A column's messages in OpenAI's form.

    >>> read_messages([{"from": "function_call", "value": '{"name": "f"}'}], "conversations")
    [{'role': 'assistant', 'content': '', 'tool_calls': [{'name': 'f'}]}]
    """
    if isinstance(value, str) and (transcript := read_transcript(value)):
        return transcript
    turns = decoded(value, column)
    if not isinstance(turns, list):
        raise MessageError(f"{column} is {show(turns)}; make it a list of messages")
    messages: list[Any] = []
    for index, turn in enumerate(turns):
        if _is_usual(turn):
            messages.append(turn)
        else:
            messages += _messages_of(turn, f"message {index}")
    return messages


def role_of(message: Any) -> Any:
    """The role of one of `read_messages`' messages, or None if it is malformed or an item that has none."""
    return message.get("role") if isinstance(message, dict) else None


def _is_usual(turn: Any) -> bool:
    """Whether the turn is in OpenAI's form and has plain text, as most have."""
    return (
        type(turn) is dict
        and turn.get("role") in _USUAL_ROLES
        and type(turn.get("content")) is str
        and "from" not in turn
        and type(turn.get("tool_calls")) is not str
    )


def _messages_of(turn: Any, where: str) -> list[Any]:
    if isinstance(turn, str) and turn.startswith("{"):  # how `datasets` stores messages whose keys differ
        turn = decoded(turn, where)
    if not isinstance(turn, dict):
        return [turn]
    is_geminis = isinstance(turn.get("parts"), list) and turn.get("content") is None
    speaker = turn.get("role") or turn.get("from") or ("user" if is_geminis else None)
    if not isinstance(speaker, str):
        return [turn]
    speaker = speaker.strip().lower()
    message = _renamed(turn, _SHAREGPT_ROLES.get(speaker, speaker), where)
    if is_geminis:
        return _from_geminis_parts(message, where)
    return [_as_calls(message, where) if speaker in _CALLERS else message]


def _renamed(turn: Fields, role: str, where: str) -> Fields:
    """{"from": "GPT", "value": "Hi"} becomes {"role": "assistant", "content": "Hi"}."""
    message = {key: value for key, value in turn.items() if key not in ("from", "value")}
    if "role" in message:
        message["role"] = role
    else:
        message = {"role": role, **message}
    if turn.get("value") is not None:
        message["content"] = turn["value"]
    if "tool_calls" in message:
        message["tool_calls"] = decoded(message["tool_calls"], f"tool_calls of {where}")
    content = message.get("content")
    if isinstance(content, list) and content and all(map(_is_valued_part, content)):
        return _from_valued_parts(message, where)
    return message


def _is_valued_part(part: Any) -> bool:
    if not isinstance(part, dict) or not isinstance(part.get("value"), str):
        return False
    return part.get("type") in ("text", "reasoning", "tool_call") or kind_of(part) in MEDIA_KINDS


def _from_valued_parts(message: Fields, where: str) -> Fields:
    """LLaMA-Factory lists all that a message says as parts, such as {"type": "reasoning", "value": "Hm"}."""
    parts = []
    thoughts = []
    calls = []
    is_all_masked = all(_is_masked(part, where) for part in message["content"])
    for part in message["content"]:
        kind = part["type"]
        flags = {key: value for key, value in part.items() if key not in ("type", "value")}
        if kind == "text":
            parts.append({"type": "text", "text": part["value"], **flags})
        elif kind_of(kind) in MEDIA_KINDS:
            parts.append({"type": kind_of(kind), "url": part["value"], **flags})
        elif _is_masked(part, where) and not is_all_masked:
            raise MessageError(f"{where}: its {kind} part cannot be left out of the loss alone; flag the whole message")
        elif kind == "reasoning":
            thoughts.append(part["value"])
        else:
            calls += _calls_in(part["value"], f"the tool_call of {where}")
    message = message | {"content": parts or ""}
    if is_all_masked:
        message["weight"] = 0
    if thoughts:
        message["reasoning_content"] = "".join(thoughts)
    if calls:
        message["tool_calls"] = [*(message.get("tool_calls") or ()), *calls]
    return message


def _from_geminis_parts(message: Fields, where: str) -> list[Fields]:
    """Gemini's and Vertex's parts, such as {"text": "Hi"} or {"functionCall": {"name": "f", "args": {}}}."""
    results = []
    parts = []
    thoughts = []
    calls = []
    for given in message["parts"]:
        match {key.replace("_", "").lower(): value for key, value in given.items()} if type(given) is dict else given:
            case {"text": str(text), "thought": True}:
                thoughts.append(text)
            case {"text": str(text)} | str(text):
                parts.append(text_part(text))
            case {"functioncall": {"name": name} as call}:
                calls.append({"name": name, "arguments": call.get("args") or {}})
            case {"functionresponse": {"name": name} as result}:
                results.append({"role": "tool", "name": name, "content": result.get("response", "")})
            case {"filedata": dict(data)} | {"inlinedata": dict(data)} if _kind_of_file(data) in MEDIA_KINDS:
                parts.append({"type": _kind_of_file(data)})
            case _:
                raise MessageError(
                    f"{where} has the part {show(given)}; use text, calls, results, images or recordings"
                )
    rest = {key: value for key, value in message.items() if key != "parts"} | {"content": parts or ""}
    if all(part["type"] == "text" for part in parts):
        rest["content"] = "".join(part["text"] for part in parts)
    if thoughts:
        rest["reasoning_content"] = "".join(thoughts)
    if calls:
        rest["tool_calls"] = calls
    return results if results and not (parts or thoughts or calls) else [*results, rest]


def _kind_of_file(data: Fields) -> str:
    return str(data.get("mimeType") or data.get("mime_type")).partition("/")[0]


def _as_calls(message: Fields, where: str) -> Fields:
    """The message of a turn whose text is its calls. LLaMA-Factory lets `<think>...</think>` stand before them."""
    if any(message.get(key) for key in DETAIL_KEYS):
        raise MessageError(f"{where} has train_detail, but the template writes calls anew; flag the whole message")
    if not message.get("content") and message.get("tool_calls"):
        return message
    message = with_reasoning_read(message | {"content": message.get("content")}, USUAL_REASONING_TAGS, where)
    return message | {"content": "", "tool_calls": _calls_in(message["content"], f"the function_call of {where}")}


def _calls_in(value: Any, name: str) -> list[Any]:
    """One call or a list of them, such as '{"name": "weather", "arguments": {}}', bare or in `<tool_call>` tags."""
    tagged = with_calls_read({"content": value}, name, is_answered=True)
    found = tagged["tool_calls"] if tagged["content"] == "" and "tool_calls" in tagged else decoded(value, name)
    return found if isinstance(found, list) else [found]


def _is_masked(fields: Fields, where: str) -> bool:
    """Whether a message's or a part's flags leave it out of the loss."""
    return take_flag({key: value for key, value in fields.items() if value is not None}, where) is False


# Tools


def read_tool_list(value: Any, column: str) -> Any:
    """A column's tools, each in OpenAI's wrapper, which models are served with. ShareGPT lists bare functions.

    >>> read_tool_list('[{"name": "weather"}]', "tools")
    [{'type': 'function', 'function': {'name': 'weather'}}]
    """
    listed = decoded(value, column)
    if not isinstance(listed, list):
        return listed
    tools = []
    for tool in listed:
        match decoded(tool, "a tool"):
            case {"functionDeclarations": list(functions)} | {"function_declarations": list(functions)}:
                tools += [{"type": "function", "function": _with_json_types(function)} for function in functions]
            case {"name": _} as function if "type" not in function:
                tools.append({"type": "function", "function": _with_a_schema(function)})
            case other:
                tools.append(other)
    return tools


def _with_json_types(value: Any) -> Any:
    """Gemini's schemas have their types in capitals."""
    if isinstance(value, list):
        return [_with_json_types(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: item.lower() if key == "type" and isinstance(item, str) else _with_json_types(item)
        for key, item in value.items()
    }


def _with_a_schema(function: Fields) -> Fields:
    """xLAM's parameters are a bare dict, such as {"days": {"type": "int, optional", "description": "Days ahead"}}."""
    parameters = function.get("parameters")
    if not isinstance(parameters, dict):
        return function
    given = {name: parameter for name, parameter in parameters.items() if parameter is not None}
    if not given or not all(type(item) is dict and isinstance(item.get("type"), str) for item in given.values()):
        return function
    properties = {}
    required = []
    for name, parameter in given.items():
        rest = {key: value for key, value in parameter.items() if key not in ("type", "required")}
        properties[name] = _schema_of_hint(parameter["type"]) | rest
        is_optional = "optional" in parameter["type"].lower() or "default" in parameter
        if parameter.get("required", not is_optional):
            required.append(name)
    return function | {"parameters": {"type": "object", "properties": properties, "required": required}}


def _schema_of_hint(hint: str) -> Fields:
    """A type that JSON lacks, such as Callable, allows anything.

    >>> _schema_of_hint("List[int], optional")
    {'type': 'array', 'items': {'type': 'integer'}}
    """
    found = _TYPE_HINT.match(hint.strip())
    json_type = _JSON_TYPES.get(found[1].lower()) if found else None
    if not found or json_type is None:
        return {}
    if json_type == "array" and found[2] and (items := _schema_of_hint(found[2])):
        return {"type": json_type, "items": items}
    return {"type": json_type}
