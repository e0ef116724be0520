"""Turn the items of OpenAI's Responses API and the blocks of Anthropic's Messages into Chat Completions messages.

Those APIs cut a conversation up differently. Responses has an item each for a reply's reasoning, text and calls, which
become one message. Anthropic has results inside a user's message, which become a message each.
"""

from typing import Any

from hfload.chat.request.calls import ARGUMENT_KEYS
from hfload.chat.request.form import Fields
from hfload.chat.request.plain_data import as_dict, as_list, present_fields
from hfload.chat.request.training import one_flag_for
from hfload.errors import MessageError, show
from hfload.notes import Note

_BLOCK_TYPES = ("thinking", "redacted_thinking", "tool_use", "tool_result")  # the blocks that are not content
_REPLY_ITEM_TYPES = ("reasoning", "function_call")
_ITEM_TYPES = (*_REPLY_ITEM_TYPES, "function_call_output")
_ITEM_BOOKKEEPING = ("type", "id", "status", "phase")  # keys of a Responses message that say nothing to the model
_PARAGRAPH = "\n\n"

Placed = tuple[int, Any]  # a message, after the index of the caller's item that it starts in


def as_messages(items: list[Any], notes: list[Note]) -> list[Placed]:
    """The items in Chat Completions' shape. One that has it already is passed on as it is, unchecked.

        user, reasoning, assistant, function_call, function_call_output  ->  user, assistant, tool

    An assistant's message is passed on at once, and taken back if a function_call turns out to follow it.
    """
    messages: list[Placed] = []
    reply_items: list[tuple[int, Fields]] = []  # those of the reply that is being gathered
    for index, item in enumerate(items):
        if not reply_items and type(item) is dict and "type" not in item and type(item.get("content")) is str:
            messages.append((index, item))
            continue
        fields = item if type(item) is dict else as_dict(item) or {}
        if reply_items and not _belongs_to_reply(fields, reply_items):
            messages.append(_reply_of(reply_items, notes))
            reply_items = []

        if fields.get("type") == "message":
            item = fields = {key: value for key, value in fields.items() if key not in _ITEM_BOOKKEEPING}
        where = f"message {index}"
        kind = _item_type(fields, where)
        if kind == "function_call" and not reply_items and messages and _is_text_reply(messages[-1][1]):
            reply_items.append((messages[-1][0], as_dict(messages.pop()[1]) or {}))
        if kind in _REPLY_ITEM_TYPES or reply_items:
            reply_items.append((index, fields))
        elif kind == "function_call_output":
            messages.append((index, _result(fields, "call_id")))
        elif has_blocks(fields):
            messages += [(index, message) for message in _from_blocks(fields, where, notes)]
        else:
            messages.append((index, item))
    if reply_items:
        messages.append(_reply_of(reply_items, notes))
    return messages


def _result(fields: Fields, id_key: str) -> Fields:
    """A tool's result. Null fields are dropped when it is read."""
    contents = [fields.get("output"), fields.get("content")]  # Responses' key and Anthropic's
    content = next((content for content in contents if content is not None and content != []), "")
    result = {"role": "tool", "tool_call_id": fields.get(id_key), "name": fields.get("name"), "content": content}
    if fields.get("is_error"):
        result["is_error"] = True
    return result


def _call(fields: Fields, id_key: str) -> Fields:
    function = {key: fields.get(key) for key in ("name", *ARGUMENT_KEYS)}
    return {"id": fields.get(id_key), "type": "function", "function": function}


def _encrypted_reasoning(where: str) -> Note:
    return Note("reasoning_dropped", f"{where} has only encrypted reasoning, which is left out")


# OpenAI's Responses


def _item_type(fields: Fields, where: str) -> str | None:
    """The type of an item that is no message."""
    kind = fields.get("type")
    if kind is None or fields.get("role") is not None:
        return None
    if kind not in _ITEM_TYPES:
        raise MessageError(
            f"{where} has no 'role', and its type {show(kind)} is not supported; "
            f"pass messages, or items of the types {', '.join(_ITEM_TYPES)}"
        )
    return str(kind)


def _is_text_reply(message: Any) -> bool:
    fields = as_dict(message) or {}
    return fields.get("role") == "assistant" and not fields.get("tool_calls")


def _belongs_to_reply(fields: Fields, reply_items: list[tuple[int, Fields]]) -> bool:
    """A reply is its reasoning, then at most one message and any calls. More reasoning after those opens another."""
    earlier = [item for _, item in reply_items]
    if fields.get("type") == "reasoning":
        return all(item.get("type") == "reasoning" for item in earlier)
    if _is_text_reply(fields) and not has_blocks(fields):
        return not any(item.get("role") for item in earlier)
    return fields.get("type") == "function_call"


def _reply_of(reply_items: list[tuple[int, Fields]], notes: list[Note]) -> Placed:
    reply: Fields = {"role": "assistant", "content": ""}
    thoughts = []
    calls = []
    for index, item in reply_items:
        where = f"message {index}"
        if item.get("type") == "function_call":
            calls.append(_call(item, "call_id"))
        elif item.get("type") != "reasoning":
            reply |= item
        elif texts := _texts_in(item.get("content") or item.get("summary") or [], where):
            thoughts += texts
        elif item.get("encrypted_content"):
            notes.append(_encrypted_reasoning(where))
    if thoughts:
        reply["reasoning_content"] = _PARAGRAPH.join(thoughts)
    first_index, _ = reply_items[0]
    flag = one_flag_for([item for _, item in reply_items], f"message {first_index}")
    return first_index, {**reply, "tool_calls": calls, **flag}


def _texts_in(value: Any, where: str) -> list[str]:
    """The texts of reasoning that is a string, or a list of parts as Responses and Mistral have it."""
    if isinstance(value, str):
        return [value]
    parts = as_list(value, f"{where}: the reasoning", "text, or a list of text parts")
    texts = [(as_dict(part) or {}).get("text") for part in parts]
    if not all(isinstance(text, str) for text in texts):
        raise MessageError(f"{where}: the reasoning is {show(value)}; pass text, or a list of text parts")
    return [str(text) for text in texts if text]


# Anthropic's Messages


def has_blocks(fields: Fields) -> bool:
    content = fields.get("content")
    if fields.get("role") not in ("user", "assistant") or not isinstance(content, list | tuple):
        return False
    return any((as_dict(block) or {}).get("type") in _BLOCK_TYPES for block in content)


def _from_blocks(fields: Fields, where: str, notes: list[Note]) -> list[Fields]:
    """The results that a message holds, and then the message itself, unless it held nothing else."""
    calls = as_list(fields.get("tool_calls") or [], f"{where}: tool_calls", "a list of calls")
    message = {**fields, "content": [], "tool_calls": list(calls)}
    results = []
    thoughts = []
    for number, block in enumerate(fields["content"]):
        place = f"{where}: block {number}"
        given = {} if isinstance(block, str) else present_fields(block, place, "a dict with a 'type'")
        kind = given.get("type")
        if kind not in _BLOCK_TYPES:
            message["content"].append(block)
        elif (kind == "tool_result") != (fields["role"] == "user"):
            raise MessageError(f"{place} is a {kind} block, which a message of the {fields['role']} cannot have")
        elif kind == "tool_result":
            results.append(_result(given, "tool_use_id"))
        elif kind == "tool_use":
            message["tool_calls"].append(_call(given, "id"))
        elif kind == "thinking":
            thoughts += _texts_in(given.get("thinking", given.get("text", "")), place)
        else:
            notes.append(_encrypted_reasoning(place))
    if thoughts:  # even empty ones, for which Mistral prints its markers
        beside = _texts_in(fields.get("reasoning_content") or [], where)
        distinct = dict.fromkeys([*beside, *thoughts])
        message["reasoning_content"] = _PARAGRAPH.join(text for text in distinct if text)
    if fields["role"] == "assistant":
        message |= one_flag_for([as_dict(block) or {} for block in fields["content"]], where)
    if results and not message["content"]:
        return results
    return [*results, message]
