"""A dataset's row, in OpenAI's or ShareGPT's form, as a conversation."""

import json
from collections.abc import Mapping
from typing import Any

from hfload.errors import MessageError, show

MESSAGE_COLUMNS = ("messages", "conversations", "conversation")
_OPTION_COLUMNS = {  # and the option that each gives
    "tools": "tools",
    "functions": "tools",
    "documents": "documents",
    "chat_template_kwargs": "variables",
    "variables": "variables",
}
COLUMNS = (*MESSAGE_COLUMNS, "system", *_OPTION_COLUMNS)  # all that are read

_USUAL_ROLES = ("user", "assistant", "tool", "system")
_SHAREGPT_ROLES = {
    "human": "user",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "bot": "assistant",
    "model": "assistant",
    "function_call": "assistant",
    "observation": "tool",
    "function_response": "tool",
}


def read_row(row: Any) -> dict[str, Any]:
    """What `tokenize_batch` takes: messages, and any tools, documents and variables of the row's own.

    >>> read_row({"system": "Be brief", "conversations": [{"from": "human", "value": "Hi"}]})["messages"][0]
    {'role': 'system', 'content': 'Be brief'}
    """
    if isinstance(row, list):
        row = {"messages": row}
    if not isinstance(row, Mapping):
        raise MessageError(f"the row is {show(row)}; make it an object with 'messages'")
    conversation = {"messages": _with_system(_messages(row), row.get("system"))}
    for column, option in _OPTION_COLUMNS.items():
        if value := _decoded(row.get(column), column):
            conversation[option] = value
    tools = conversation.get("tools")
    if isinstance(tools, list):
        conversation["tools"] = [wrapped_tool(_decoded(tool, "a tool")) for tool in tools]
    return conversation


def _messages(row: Mapping[str, Any]) -> list[Any]:
    for column in MESSAGE_COLUMNS:
        if row.get(column) is None:
            continue
        messages = _decoded(row[column], column)
        if not isinstance(messages, list):
            raise MessageError(f"{column} is {show(messages)}; make it a list of messages")
        return [_message(message, index) for index, message in enumerate(messages)]
    raise MessageError(
        f"the row has no 'messages' or 'conversations', only {show(list(row))}; "
        "put each chat under 'messages', as a list of roles and contents"
    )


def _with_system(messages: list[Any], system: Any) -> list[Any]:
    """Put a `system` column first, unless the dataset repeats it there already."""
    if not system:
        return messages
    if messages and isinstance(messages[0], dict) and messages[0].get("content") == system:
        return messages
    return [{"role": "system", "content": system}, *messages]


def _decoded(value: Any, name: str) -> Any:
    """A nested value, which datasets often store as JSON text so that every row has one schema. Blank text is None."""
    if not isinstance(value, str):
        return value
    if not value.strip():
        return None
    try:
        return json.loads(value)
    except (ValueError, RecursionError) as error:
        raise MessageError(f"{name} is {show(value)}, which is not valid JSON ({error}); correct it") from None


def wrapped_tool(tool: Any) -> Any:
    """A tool in OpenAI's wrapper, which models are served with. ShareGPT lists bare functions.

    >>> wrapped_tool({"name": "weather"})
    {'type': 'function', 'function': {'name': 'weather'}}
    """
    if isinstance(tool, dict) and "name" in tool and "type" not in tool:
        return {"type": "function", "function": tool}
    return tool


def _message(message: Any, index: int) -> Any:
    """A message in OpenAI's form: {"from": "GPT", "value": "Hi"} becomes {"role": "assistant", "content": "Hi"}.

    What is malformed passes through, for the chat layer to name.
    """
    if not isinstance(message, dict):
        return message
    speaker = message.get("role") or message.get("from")
    is_usual = speaker in _USUAL_ROLES and "from" not in message and not isinstance(message.get("tool_calls"), str)
    if is_usual or not isinstance(speaker, str):
        return message

    speaker = speaker.strip().lower()
    fields: dict[str, Any] = {"role": _SHAREGPT_ROLES.get(speaker, speaker)}
    fields |= {key: value for key, value in message.items() if key not in ("from", "value", "role")}
    if message.get("value") is not None:
        fields["content"] = message["value"]
    if speaker == "function_call":  # its text is one call or a list of them: '{"name": "weather", "arguments": {}}'
        calls = _decoded(fields.get("content"), f"the function_call of message {index}")
        fields["content"] = ""
        fields["tool_calls"] = calls if isinstance(calls, list) else [calls]
    else:
        fields["tool_calls"] = _decoded(fields.get("tool_calls"), f"tool_calls of message {index}")
    return fields


def without_padding(value: Any, from_numpy: bool = False) -> Any:
    """A value as it was before Arrow stored it, which gives every object in a column the keys of all the others.

    NumPy, Ray's default format, has no null for integers, so it also turns such a column of them into floats.

        >>> without_padding([{"city": None, "days": 3.0}], from_numpy=True)
        [{'days': 3}]
    """
    if isinstance(value, dict):
        fields = {}
        for key, item in value.items():
            if type(item) is str:  # most are, and this saves a call
                fields[key] = item
            elif item is not None:
                fields[key] = without_padding(item, from_numpy)
        return fields
    if isinstance(value, list):
        return [without_padding(item, from_numpy) for item in value]
    if hasattr(value, "tolist"):
        return without_padding(value.tolist(), from_numpy=value.dtype == object)
    if from_numpy and isinstance(value, float) and value.is_integer():
        return int(value)
    return value
