"""Read a message's content: text, a list of parts, or a tool's result."""

import json
from typing import Any

from hfload.chat.request.declared import Declared, as_json
from hfload.chat.request.form import Fields
from hfload.chat.request.plain_data import as_dict, checked_data, is_numpy, present_fields, unshared
from hfload.errors import MessageError, show

_TEXT_TYPES = ("text", "input_text", "output_text", "refusal")
_MEDIA_TYPES = ("image", "image_url", "audio", "input_audio")
_TEXT_KEYS = ("text", "content", "refusal")  # OpenAI's, torchtune's, and that of OpenAI's refusals
_TEXT_PART_KEYS = frozenset({"type", "text", "content", "annotations", "cache_control"})
_KEYS_THAT_IMPLY_A_TYPE = ("text", "image", "image_url", "audio", "video")


def as_parts(text: str) -> list[Fields]:
    return [{"type": "text", "text": text}]


def read_content(content: Any, role: str, where: str, strings: list[str], declared: Declared) -> str | list[Fields]:
    """The content as one string, unless it has a part that is not text."""
    if is_numpy(content) and not isinstance(content, str):
        content = content.tolist()
    if isinstance(content, str):
        text = content
    elif role == "tool" and not _is_list_of_parts(content):
        text = json.dumps(checked_data(content, [], f"{where}: content"), ensure_ascii=False)
    elif isinstance(content, list | tuple):
        parts = [_read_part(item, f"{where}: part {number}", strings) for number, item in enumerate(content)]
        if any(part["type"] != "text" for part in parts):
            return parts
        text = declared.joined([part["text"] for part in parts])
    else:
        raise MessageError(f"{where}: content is {show(content)}; pass a string or a list of parts")

    if role == "tool" and declared.tool_results_are_json:
        text = as_json(text)
    text = unshared(text)
    strings.append(text)
    return text


def _is_list_of_parts(result: Any) -> bool:
    """Tell a tool's result in parts from one that is a list of objects with a type.

    [{"type": "text", "text": "sunny"}] is in parts, and [{"type": "text", "text": "hit", "url": "..."}] is data.
    """
    if not isinstance(result, list | tuple) or not result:
        return False
    return all(_is_part(as_dict(item) or {}) for item in result)


def _is_part(fields: Fields) -> bool:
    kind = fields.get("type")
    if kind in _TEXT_TYPES:
        has_text = "text" in fields or "content" in fields
        return has_text and fields.keys() <= _TEXT_PART_KEYS
    return kind in _MEDIA_TYPES


def _read_part(part: Any, where: str, strings: list[str]) -> Fields:
    if isinstance(part, str):
        part = {"text": part}
    fields: Fields = checked_data(present_fields(part, where, "a dict with a 'type'"), strings, where, lenient=True)
    kind = fields.get("type") or _first_key(fields, _KEYS_THAT_IMPLY_A_TYPE)
    if not isinstance(kind, str):
        raise MessageError(f"{where} has no 'type', only {show(list(fields))}; pass {{'type': 'text', 'text': ...}}")
    if kind not in _TEXT_TYPES:
        return {"type": kind, **fields}

    text = fields.get(_first_key(fields, _TEXT_KEYS) or "text")
    if not isinstance(text, str):
        raise MessageError(f"{where} has {show(text)} for its text; pass a string under 'text'")
    return {"type": "text", "text": unshared(text)}


def _first_key(fields: Fields, keys: tuple[str, ...]) -> str | None:
    return next((key for key in keys if key in fields), None)
