"""Read a message's content: text, a list of parts, or a tool's result."""

import json
from typing import Any, NamedTuple

from hfload.chat.request.declared import Declared, as_json
from hfload.chat.request.form import Fields
from hfload.chat.request.plain_data import as_dict, checked_data, is_numpy, present_fields, unshared
from hfload.errors import MessageError, show

_TEXT_TYPES = ("text", "input_text", "output_text", "refusal")
IMAGE_TYPES = ("image", "image_url", "input_image")
AUDIO_AND_VIDEO_TYPES = ("audio", "audio_url", "input_audio", "video", "video_url")
_MEDIA_TYPES = (*IMAGE_TYPES, "audio", "input_audio")
_TEXT_KEYS = ("text", "content", "refusal")  # OpenAI's, torchtune's, and that of OpenAI's refusals
_TEXT_PART_KEYS = frozenset(
    {"type", "text", "content", "annotations", "cache_control", "citations", "prompt_cache_breakpoint"}
)
_KEYS_THAT_IMPLY_A_TYPE = ("text", "image", "image_url", "audio", "video")


class Content(NamedTuple):
    in_one_form: str | list[Fields]
    data: Any = None  # the dict or list that a result's text is the JSON of


def as_parts(text: str) -> list[Fields]:
    return [{"type": "text", "text": text}]


def read_content(content: Any, role: str, where: str, strings: list[str], declared: Declared) -> Content:
    """The content as one string, unless it has a part that is not text."""
    if is_numpy(content) and not isinstance(content, str):
        content = content.tolist()
    data = None
    if isinstance(content, str):
        text = content
    elif role == "tool" and not _is_list_of_parts(content):
        data = checked_data(content, strings, f"{where}: content")
        try:
            text = json.dumps(data, ensure_ascii=False)
        except (TypeError, ValueError) as error:  # a key is a tuple, or a number is huge
            raise MessageError(f"{where}: content is not JSON data ({error}); convert it, or pass text") from None
    elif isinstance(content, list | tuple):
        parts = [_read_part(item, f"{where}: part {number}", strings) for number, item in enumerate(content)]
        if any(part["type"] != "text" for part in parts):
            return Content(parts)
        text = declared.joined([part["text"] for part in parts])
    else:
        raise MessageError(f"{where}: content is {show(content)}; pass a string or a list of parts")

    if role == "tool" and declared.tool_results_are_json:
        text = as_json(text)
        data = None
    text = unshared(text)
    strings.append(text)
    return Content(text, data if isinstance(data, dict | list) else None)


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
    return kind in _MEDIA_TYPES or _is_quoted_source(fields) or (kind == "input_file" and "text" not in fields)


def _is_quoted_source(fields: Fields) -> bool:
    """Anthropic's blocks for a document or a search result."""
    return fields.get("type") in ("document", "search_result") and "source" in fields


def _text_of_source(fields: Fields) -> str | None:
    """A document or a search result as lines of text, under its title. None for a PDF or the like."""
    source = fields["source"]
    if isinstance(source, str):  # a search result's address
        lines = [fields.get("title"), source]
        body = fields.get("content")
    elif isinstance(source, dict) and source.get("type") in ("text", "content"):
        lines = [fields.get("title"), fields.get("context")]
        body = source.get("data", source.get("content"))
    else:
        return None
    if isinstance(body, list):
        texts = [block.get("text") if isinstance(block, dict) else None for block in body]
    else:
        texts = [body]
    if not all(isinstance(text, str) for text in texts):
        return None
    return "\n".join(str(line) for line in [*lines, *texts] if line)


def _read_part(part: Any, where: str, strings: list[str]) -> Fields:
    if isinstance(part, str):
        part = {"text": part}
    fields: Fields = checked_data(present_fields(part, where, "a dict with a 'type'"), strings, where, lenient=True)
    kind = fields.get("type") or _first_key(fields, _KEYS_THAT_IMPLY_A_TYPE)
    if not isinstance(kind, str):
        raise MessageError(f"{where} has no 'type', only {show(list(fields))}; pass {{'type': 'text', 'text': ...}}")
    if _is_quoted_source(fields) and (quoted := _text_of_source(fields)) is not None:
        return {"type": "text", "text": unshared(quoted)}
    if kind not in _TEXT_TYPES:
        return {"type": kind, **fields}

    text = fields.get(_first_key(fields, _TEXT_KEYS) or "text")
    if not isinstance(text, str):
        raise MessageError(f"{where} has {show(text)} for its text; pass a string under 'text'")
    return {"type": "text", "text": unshared(text)}


def _first_key(fields: Fields, keys: tuple[str, ...]) -> str | None:
    return next((key for key in keys if key in fields), None)
