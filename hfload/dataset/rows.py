"""A dataset's row, in OpenAI's or ShareGPT's form, as a conversation."""

import json
from collections.abc import Mapping
from typing import Any

from hfload.errors import MessageError, show

MESSAGE_KEYS = ("messages", "conversations", "conversation")
OTHER_KEYS = {"tools": "tools", "functions": "tools", "documents": "documents"}  # and the option that each gives
OTHER_KEYS |= {"chat_template_kwargs": "variables", "variables": "variables"}
_SPEAKERS = {"human": "user", "gpt": "assistant", "chatgpt": "assistant", "bot": "assistant", "model": "assistant"}
_SPEAKERS |= {"observation": "tool", "function_response": "tool", "function_call": "assistant"}


def read_row(row: Any) -> dict[str, Any]:
    """What `tokenize_batch` takes: messages, and any tools, documents and variables of the row's own."""
    if isinstance(row, list):
        row = {"messages": row}
    if not isinstance(row, Mapping):
        raise MessageError(f"the row is {show(row)}; make it an object with 'messages'")
    key = next((key for key in MESSAGE_KEYS if row.get(key) is not None), None)
    if key is None:
        raise MessageError(
            f"the row has no 'messages' or 'conversations', only {show(list(row))}; "
            "put each chat under 'messages', as a list of roles and contents"
        )
    if not isinstance(messages := _decoded(row[key], key), list):
        raise MessageError(f"{key} is {show(messages)}; make it a list of messages")
    messages = [_message(message, index) for index, message in enumerate(messages)]
    if (system := row.get("system")) and not any(
        isinstance(m, dict) and m.get("content") == system for m in messages[:1]
    ):
        messages.insert(0, {"role": "system", "content": system})
    conversation = {"messages": messages}
    for name, field in OTHER_KEYS.items():
        if value := _decoded(row.get(name), name):
            conversation[field] = value
    if isinstance(tools := conversation.get("tools"), list):
        conversation["tools"] = [wrapped_tool(_decoded(tool, "a tool")) for tool in tools]
    return conversation


def _decoded(value: Any, name: str) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value) if value.strip() else None
    except (ValueError, RecursionError) as error:
        raise MessageError(f"{name} is {show(value)}, which is not valid JSON ({error}); correct it") from None


def wrapped_tool(tool: Any) -> Any:
    """ShareGPT lists bare functions, and models are served with OpenAI's wrapper around them."""
    return (
        {"type": "function", "function": tool}
        if isinstance(tool, dict) and "name" in tool and "type" not in tool
        else tool
    )


def _message(message: Any, index: int) -> Any:
    if not isinstance(message, dict):
        return message
    speaker = message.get("role") or message.get("from")
    if (
        speaker in ("user", "assistant", "tool", "system")
        and "from" not in message
        and not isinstance(message.get("tool_calls"), str)
    ):
        return message
    if not isinstance(speaker, str):
        return message
    speaker = speaker.strip().lower()
    fields = {key: value for key, value in message.items() if key not in ("from", "value", "role")}
    fields = {"role": _SPEAKERS.get(speaker, speaker), **fields}
    if message.get("value") is not None:
        fields["content"] = message["value"]
    if speaker == "function_call":
        calls = _decoded(fields.get("content"), f"the function_call of message {index}")
        return fields | {"content": "", "tool_calls": calls if isinstance(calls, list) else [calls]}
    return fields | {"tool_calls": _decoded(fields.get("tool_calls"), f"tool_calls of message {index}")}


def without_padding(value: Any, from_numpy: bool = False) -> Any:
    """A value from Arrow, which gives every object in a column the keys of all the others, set to null.

    NumPy, Ray's default format, has no null for integers, so it turns such a column of them into floats.
    """
    if isinstance(value, dict):
        present = ((key, item) for key, item in value.items() if item is not None)
        return {key: item if type(item) is str else without_padding(item, from_numpy) for key, item in present}
    if isinstance(value, list):
        return [without_padding(item, from_numpy) for item in value]
    if hasattr(value, "tolist"):
        return without_padding(value.tolist(), value.dtype == object)
    return int(value) if from_numpy and isinstance(value, float) and value.is_integer() else value
