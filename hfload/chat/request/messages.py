"""Bring messages of any accepted shape to one form: OpenAI's, with text as a string and arguments as an object."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from hfload.chat.request.plain_data import as_dict, checked_data
from hfload.errors import MessageError, choices, nearest, show

ROLES = ("system", "developer", "user", "assistant", "tool")
REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")
_TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
_ARGUMENT_KEYS = ("arguments", "args", "parameters", "input")  # OpenAI's, then LangChain's, Llama's and Anthropic's
_PART_KEYS = frozenset({"type", "text", "content", "annotations", "cache_control"})
_USUAL_KEYS = frozenset({"role", "content", "name", "tool_calls", "tool_call_id"})
_KNOWN_KEYS = _USUAL_KEYS | {"id", "type", "eot", "ipython", "tools", "prefix"}
_LOSS_SWITCHES = ("train", "training", "trainable", "loss")  # other trainers' words for `weight`
_SHARED = 32
_PLAIN_ROLES = frozenset(ROLES)

Fields = dict[str, Any]


@dataclass(frozen=True)
class Message:
    """A typed alternative to a dict. `masked=True` leaves the message out of the loss."""

    role: str
    content: str | Sequence[Mapping[str, Any]] | Mapping[str, Any] | None
    _: KW_ONLY
    name: str | None = None
    tool_calls: Sequence[Any] | None = None
    tool_call_id: str | None = None
    reasoning_content: str | None = None
    masked: bool = False


@dataclass(slots=True)
class Conversation:
    messages: list[Fields] = field(default_factory=list)
    masked: set[int] = field(default_factory=set)
    shapes: list[Any] = field(default_factory=list)  # per message, all that a template may branch on but its text
    strings: list[str] = field(default_factory=list)
    arguments: list[Fields] = field(default_factory=list)  # of all the calls


def read_conversation(messages: Iterable[Any], other_roles: Callable[[], Iterable[str]]) -> Conversation:
    """`other_roles` gives those that the template names, such as GLM's "observation"."""
    messages = as_list(messages, "messages", "a list of messages, such as [{'role': 'user', 'content': 'Hi'}]")
    result = Conversation()
    kept, shapes, strings = result.messages, result.shapes, result.strings
    for message in messages:
        if type(message) is dict and len(message) == 2:
            role, content = message.get("role"), message.get("content")
            if type(content) is str and content and type(role) is str and role in _PLAIN_ROLES:
                kept.append(message.copy() if len(content) > _SHARED else message | {"content": _unshared(content)})
                shapes.append(role)
                strings.append(content)
                continue
        fields = _read_message(message, len(kept), result, other_roles)
        content = fields["content"]
        parts = tuple(part["type"] for part in content) if type(content) is list else bool(content)
        arguments = [call["function"]["arguments"] for call in fields["tool_calls"]] if "tool_calls" in fields else ()
        kept.append(fields)
        shapes.append((fields["role"], parts, tuple(map(bool, arguments)), *fields))
        result.arguments += arguments
    if not kept:
        raise MessageError("messages is empty; pass at least one message")
    return result


def _unshared(text: str) -> str:
    """Python may keep one object for a template's "user" and a message's, and the loss check goes by identity."""
    return text if len(text) > _SHARED else (text + " ")[:-1]


def as_list(value: Any, name: str, expected: str) -> list[Any]:
    if type(value) is list:
        return value
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable) or hasattr(value, "model_dump"):
        raise MessageError(f"{name} is {show(value)}; pass {expected}")
    return list(value)


def _fields(value: Any, where: str, expected: str) -> Fields:
    """Without those that are null."""
    fields = value if type(value) is dict else as_dict(value)
    if fields is None and hasattr(value, "role") and hasattr(value, "__dict__"):  # torchtune's Message
        fields = vars(value)
    if fields is not None:
        present = {key: item for key, item in fields.items() if item is not None and isinstance(key, str)}
        if len(present) == len(fields) or all(isinstance(key, str) for key in fields):
            return present
    raise MessageError(f"{where} is {show(value)}; pass {expected}")


def _read_message(message: Any, index: int, result: Conversation, other_roles: Callable[[], Iterable[str]]) -> Fields:
    where, strings = f"message {index}", result.strings
    fields = _fields(message, where, "a dict with 'role' and 'content'")
    if type(role := fields.get("role")) is not str or role not in _PLAIN_ROLES:
        fields["role"] = role = _read_role(fields, where, other_roles)
    if unusual := not fields.keys() <= _USUAL_KEYS:
        weight, masked = fields.pop("weight", 1), fields.pop("masked", False)
        if weight not in (0, 1) or masked not in (True, False):
            raise MessageError(
                f"{where} has weight={show(weight)}, masked={show(masked)}; a mask is all or nothing: use 0 or 1"
            )
        if masked or not weight:
            result.masked.add(index)
        elif role == "assistant":
            _refuse_other_loss_switches(fields, where)
        _settle_aliases(fields, where)

    for key, value in fields.items():
        if key == "content":
            fields[key] = _read_content(value, role, where, strings)
        elif key == "tool_calls":
            calls = as_list(value, f"{where}: tool_calls", "a list of calls")
            fields[key] = [
                _read_call(call, f"{where}: tool call {number}", strings) for number, call in enumerate(calls)
            ]
        elif key != "role":
            strings.append(key)
            fields[key] = checked_data(value, strings, f"{where}: {key}", lenient=True)
    for key in ("tool_calls", "annotations"):
        if not fields.get(key):
            fields.pop(key, None)
    if "tool_calls" in fields and role != "assistant":
        raise MessageError(f"{where} has tool_calls, but its role is {role!r}; only the assistant calls tools")
    fields.setdefault("content", "")
    return alias_reasoning(fields) if unusual else fields


def _refuse_other_loss_switches(fields: Fields, where: str) -> None:
    for key in _LOSS_SWITCHES:
        if isinstance(fields.get(key), int) and not fields[key]:
            raise MessageError(f"{where} has {key}={fields[key]}, and would be trained all the same; set weight=0")


def _settle_aliases(fields: Fields, where: str) -> None:
    """An empty field must not hide a filled one, nor a misnamed one leave the message empty."""
    for key, alias in (("content", "refusal"), ("reasoning_content", "thinking"), ("reasoning_content", "reasoning")):
        if fields.get(alias) and not fields.get(key) and (key == "content" or key in fields):
            fields[key] = fields[alias] if key != "content" else fields.pop(alias)
    if (legacy_call := fields.pop("function_call", None)) and not fields.get("tool_calls"):
        fields["tool_calls"] = [legacy_call]
    filled = [key for key, value in fields.items() if not isinstance(value, str | list | dict) or value]
    lacks_calls = fields["role"] == "assistant" and "tool_calls" not in filled
    is_empty = "content" not in fields and not {"tool_calls", *REASONING_FIELDS}.intersection(filled)
    for key in filled:
        if key in _KNOWN_KEYS:
            continue
        if lacks_calls and isinstance(fields[key], list | dict) and nearest(key, ("tool_calls",), 0.8):
            raise MessageError(f"{where} has {key!r}, which no template reads; rename the key to 'tool_calls'")
        if is_empty:
            raise MessageError(f"{where} has {key!r} but no 'content' or 'tool_calls'; rename the key")


def _read_role(fields: Fields, where: str, other_roles: Callable[[], Iterable[str]]) -> str:
    if "role" not in fields:
        raise MessageError(f"{where} has no 'role', only {show(list(fields))}; give it one of {', '.join(ROLES)}")
    role: str = checked_data(fields["role"], [], where)
    if role == "ipython":
        return "tool"
    if role not in ROLES and role not in (known := [*ROLES, *sorted(set(other_roles()) - _PLAIN_ROLES)]):
        if role == "function":  # OpenAI's name before tools
            return "tool"
        raise MessageError(
            f"{where} has the unknown role {show(role)}; {choices(_SYNONYMS.get(str(role).lower(), role), known)}"
        )
    return role


_SYNONYMS = {"human": "user", "gpt": "assistant", "model": "assistant", "bot": "assistant", "ai": "assistant"}


def alias_reasoning(fields: Fields) -> Fields:
    """Templates read reasoning under different names; this is transformers' rule."""
    for key in REASONING_FIELDS:
        if fields.get(key) is not None:
            return {"thinking": fields[key], **fields, "reasoning_content": fields[key]}
    return fields


def _read_content(content: Any, role: str, where: str, strings: list[str]) -> str | list[Fields]:
    if not isinstance(content, str):
        content = content.tolist() if type(content).__module__ == "numpy" else content
        items = [as_dict(item) or item for item in content] if isinstance(content, list | tuple) else None
        if role == "tool" and not (items and all(map(_is_known_part, items))):
            content = json.dumps(checked_data(content, [], f"{where}: content"), ensure_ascii=False)
        elif items is None:
            raise MessageError(f"{where}: content is {show(content)}; pass a string or a list of parts")
        else:
            parts = [_read_part(item, f"{where}: part {number}", strings) for number, item in enumerate(items)]
            if any(part["type"] != "text" for part in parts):
                return parts
            content = "\n".join(part["text"] for part in parts)
    strings.append(text := _unshared(str.__str__(content)))
    return text


def _is_known_part(item: Any) -> bool:
    """A tool's result may itself be a list of objects that have a type."""
    kind = item.get("type") if isinstance(item, dict) else None
    return (kind in _TEXT_PARTS and ("text" in item or "content" in item) and item.keys() <= _PART_KEYS) or kind in (
        "image",
        "image_url",
        "audio",
        "input_audio",
    )


def _read_part(part: Any, where: str, strings: list[str]) -> Fields:
    if isinstance(part, str):
        part = {"text": part}
    fields: Fields = checked_data(_fields(part, where, "a dict with a 'type'"), strings, where, lenient=True)
    kind = fields.get("type") or next(
        (key for key in ("text", "image", "image_url", "audio", "video") if key in fields), None
    )
    if not isinstance(kind, str):
        raise MessageError(f"{where} has no 'type', only {show(list(fields))}; pass {{'type': 'text', 'text': ...}}")
    if kind not in _TEXT_PARTS:
        return {"type": kind, **fields}
    text = next(
        (fields[key] for key in ("text", "content", "refusal") if key in fields), None
    )  # torchtune says content
    if not isinstance(text, str):
        raise MessageError(f"{where} has {show(text)} for its text; pass a string under 'text'")
    return {"type": "text", "text": text}


def _is_in_one_form(call: Any) -> bool:
    if type(call) is not dict or type(function := call.get("function")) is not dict or len(function) != 2:
        return False
    named = type(function.get("name")) is str and function["name"] != ""
    return named and type(function.get("arguments")) is dict and "type" in call and None not in call.values()


def _read_call(call: Any, where: str, strings: list[str]) -> Fields:
    result: Fields = checked_data(call if _is_in_one_form(call) else _tidy_call(call, where), strings, where)
    return result


def _tidy_call(call: Any, where: str) -> Fields:
    fields = _fields(call, where, "{'type': 'function', 'function': {'name': ..., 'arguments': ...}}")
    if "function" not in fields:
        fields["function"] = {key: fields.pop(key) for key in ("name", *_ARGUMENT_KEYS) if key in fields}
    function = fields["function"] = _fields(fields["function"], where, "a function with a name and arguments")
    if not function.get("name") or not isinstance(function["name"], str):
        raise MessageError(f"{where} has no function name; pass one under function.name")
    if "arguments" not in function:
        function["arguments"] = next((function.pop(key) for key in _ARGUMENT_KEYS if key in function), {})
    arguments = function["arguments"]
    if isinstance(arguments, str):
        try:
            arguments = function["arguments"] = json.loads(arguments) if arguments.strip() else {}
        except (ValueError, RecursionError) as error:
            raise MessageError(
                f"{where}: arguments {show(arguments)} are not valid JSON ({error}); correct them"
            ) from None
    if type(arguments) is not dict and as_dict(arguments) is None:
        raise MessageError(f"{where}: arguments are {show(arguments)}; pass an object, or the JSON text of one")
    return fields if "type" in fields else {"type": "function", **fields}
