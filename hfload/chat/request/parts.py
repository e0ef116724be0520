"""Read a message's content: text, a list of parts, or a tool's result.

Whatever has words becomes text, and media stay parts. What a model or a tool put there is never refused: a part that
is not known is described in lines of text. One that a user sent stays a part, for the template to print or lose.
"""

import base64
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, Literal

from hfload.chat.request.form import text_part
from hfload.chat.request.plain_data import MAX_PARTS, Fields, checked_data, fields_of, parsed_json, present_fields
from hfload.errors import MessageError, show
from hfload.notes import Note

PartKind = Literal[
    "text", "image", "audio", "video", "file", "link", "tool_reference", "reasoning", "call", "result", "event"
]

_TYPES_OF_KIND: dict[PartKind, tuple[str, ...]] = {
    "text": ("text", "input_text", "output_text", "refusal"),
    "image": ("image", "image_url", "input_image", "computer_screenshot"),
    "audio": ("audio", "audio_url", "input_audio"),
    "video": ("video", "video_url", "input_video", "input_video_reference"),
    "file": ("file", "input_file", "document", "search_result", "resource", "media", "image-data", "file-data"),
    "link": ("resource_link", "container_upload"),
    "tool_reference": ("tool_reference",),
    # The rest are Anthropic's blocks that are no content. dialects.py takes them out.
    "reasoning": ("thinking", "redacted_thinking", "reasoning"),
    "call": ("tool_use", "server_tool_use", "mcp_tool_use"),
    "result": ("tool_result",),  # and each hosted tool's, such as "web_search_tool_result"
    "event": ("compaction", "tool_addition", "tool_removal", "mcp_tool_listing", "fallback"),
}
PART_KINDS: dict[str, PartKind] = {name: kind for kind, names in _TYPES_OF_KIND.items() for name in names}
MEDIA_KINDS = ("image", "audio", "video")

_KEYS_THAT_IMPLY_A_TYPE = ("text", "image", "image_url", "audio", "video")  # Qwen's parts are just {"image": ...}
_TEXT_KEYS = ("text", "content", "refusal")  # OpenAI's, torchtune's, and that of OpenAI's refusals
# What APIs and SDKs put on a part for a server or a user interface.
_BOOKKEEPING = frozenset(
    {
        *("type", "id", "index", "annotations", "citations", "logprobs", "parsed", "parsed_output", "signature"),
        *("cache_control", "prompt_cache_breakpoint", "caller", "meta", "_meta", "extras", "icons"),
    }
)
_TEXT_PART_KEYS = _BOOKKEEPING.union(_TEXT_KEYS)
# One of these makes {"type": "file", ...} a part, and not an entry in a directory's listing.
_KEYS_THAT_HOLD_A_FILE = frozenset(
    {"source", "resource", "file", "file_data", "file_id", "file_url", "mediaType", "base64"}
)
_MCP_RESULT_KEYS = frozenset(
    {"content", "structuredContent", "structured_content", "isError", "is_error", "resultType", "result_type"}
    | {"meta", "_meta"}
)
_MEDIA_TYPE_KEYS = ("media_type", "mimeType", "mime_type", "mediaType")
_INNER_KEYS = ("source", "resource", "file", "data")  # under which a file's fields may be nested
_DATA_KEYS = ("file_data", "data", "blob", "base64")
_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)?(?:;[\w=.-]+)*?;base64,")
_SHORTEST_BASE64 = 200  # a shorter run of such letters may be a hash or an id, which the model should see
_BASE64 = re.compile(rf"[A-Za-z0-9+/_=\r\n-]{{{_SHORTEST_BASE64},}}")


def kind_of(part: Any) -> PartKind | None:
    """The kind of a part, or of a part's type. None if it is not known.

    >>> kind_of({"type": "audio_url"}), kind_of({"image": "cat.png"}), kind_of("input_text")
    ('audio', 'image', 'text')
    """
    name = part if isinstance(part, str) else _type_of(part if type(part) is dict else fields_of(part))
    if not isinstance(name, str):
        return None
    return PART_KINDS.get(name) or ("result" if name.endswith("_tool_result") else None)


def _type_of(fields: Mapping[str, Any]) -> Any:
    return fields.get("type") or next((key for key in _KEYS_THAT_IMPLY_A_TYPE if fields.get(key) is not None), None)


def left_out_line(kind: str) -> str:
    """What a model is told in the place of a result's image, audio or video that it cannot be given."""
    return f"[The {kind} is left out here, since you cannot take it.]"


# One part


def part_fields(part: Any, where: str) -> Fields:
    """A new dict of the part's fields. A string is a text part."""
    return text_part(part) if isinstance(part, str) else present_fields(part, where, "a dict with a 'type'")


def read_part(fields: Fields, where: str, notes: list[Note], *, is_history: bool) -> list[Fields]:
    """What a part stands for in the one form. `is_history` says that a model or a tool wrote it."""
    name = _type_of(fields)
    kind = kind_of(name) if isinstance(name, str) else None
    if kind == "text":
        text = next((fields[key] for key in _TEXT_KEYS if key in fields), None)
        if isinstance(text, str):
            return [text_part(text if type(text) is str else checked_data(text, [], where))]
        if not is_history:
            raise MessageError(f"{where} has {show(text)} for its text; pass a string under 'text'")
    if not isinstance(name, str) and not is_history:
        raise MessageError(f"{where} has no 'type', only {show(list(fields))}; pass {{'type': 'text', 'text': ...}}")

    part: Fields = checked_data({"type": name, **fields}, [], where, lenient=True)
    if name == "computer_screenshot":  # no template knows that name
        return [part | {"type": "input_image"}]
    if kind in MEDIA_KINDS:
        return [part]
    if kind == "tool_reference" and isinstance(tool := part.get("tool_name", part.get("name")), str):
        return [{"type": "tool_reference", "name": tool}]
    if kind == "file":
        return _read_file(part, where, notes, is_history)
    if kind == "link" or is_history:
        return described(part, where, notes)
    return [part]


def _read_file(part: Fields, where: str, notes: list[Note], is_history: bool) -> list[Fields]:
    """A document, a search result, a file or an MCP resource: what it holds, under its title and its address."""
    inner: Fields = next((part[key] for key in _INNER_KEYS if type(part.get(key)) is dict), {})
    file = part | inner
    labels = [file.get(key) for key in ("title", "filename", "source", "uri", "context")]
    heading = [text_part(label) for label in labels if label and isinstance(label, str)]

    held = file.get("text", file.get("data") if inner.get("type") == "text" else file.get("content"))
    if isinstance(held, str):
        return [*heading, text_part(held)]
    if isinstance(held, list):
        for block in held:
            heading += read_part(part_fields(block, where), where, notes, is_history=is_history)
        return heading

    media_type, data = _encoded_data(file)
    family = media_type.partition("/")[0]
    if family in MEDIA_KINDS:
        return [*heading, {"type": family, "data": data, "mimeType": media_type}]
    if family == "text" or media_type.endswith(("json", "xml", "yaml")):
        with suppress(ValueError):
            return [*heading, text_part(base64.b64decode(data).decode())]
    if not is_history:
        return [part]
    notes.append(Note("file_left_out", f"{where} is a file that is not text; the model is told that it is left out"))
    address = file.get("url", file.get("file_url", file.get("file_id")))
    known = [detail for detail in (media_type, address) if isinstance(detail, str) and _is_readable(detail)]
    return [*heading, text_part(" ".join(["[A file that is not text is left out here.", *filter(None, known)]) + "]")]


def _encoded_data(file: Fields) -> tuple[str, str]:
    """The media type and the base64 of a file. Either is empty if the file does not have it."""
    data = next((file[key] for key in _DATA_KEYS if key in file), None)
    if not isinstance(data, str):
        return "", ""
    if start := _DATA_URL.match(data):
        return start[1] or "", data[start.end() :]
    return str(next((file[key] for key in _MEDIA_TYPE_KEYS if file.get(key)), "")), data


def described(block: Fields, where: str, notes: list[Note]) -> list[Fields]:
    """A block as lines, under its type.

    >>> [line["text"] for line in described({"type": "hit", "url": "a.org", "encrypted_content": "x"}, "", [])]
    ['[hit]', 'url: a.org']
    """
    parts = [text_part(f"[{block['type']}]")] if block.get("type") else []
    for key in sorted(block, key=str):
        if key not in _BOOKKEEPING and not str(key).startswith("encrypted_"):
            parts += _lines_of(str(key), block[key], where, notes)
    return parts


def _lines_of(key: str, value: Any, where: str, notes: list[Note]) -> Iterator[Fields]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _lines_of(key, item, where, notes)
    elif isinstance(value, dict):
        yield from (
            read_part(value, where, notes, is_history=True) if _is_part(value) else described(value, where, notes)
        )
    elif isinstance(value, str) and kind_of(key) in MEDIA_KINDS and _DATA_URL.match(value):
        yield {"type": key, key: value}
    elif isinstance(value, str) and not _is_readable(value):
        yield text_part(f"{key}: [encoded data is left out here]")
    elif value is not None and value != "":
        yield text_part(f"{key}: {value}")


def _is_readable(text: str) -> bool:
    return not _DATA_URL.match(text) and not _BASE64.fullmatch(text)


# A tool's result


def parts_of_result(result: Any, *, is_body: bool) -> list[Any] | None:
    """The parts of a result that is not text, or None if it is JSON data.

    [{"type": "text", "text": "sunny"}] is in parts, and so is MCP's whole {"content": [...], "isError": false}.
    [{"type": "text", "text": "hit", "url": "..."}] is data, except in a body, whose API has only parts there.
    """
    if isinstance(result, list | tuple):
        if len(result) > MAX_PARTS:
            return None
        blocks = [fields_of(item) for item in result]
        is_typed = all("type" in block or isinstance(item, str) for item, block in zip(result, blocks, strict=True))
        if is_typed and any(_is_part(block) or (is_body and "type" in block) for block in blocks):
            return list(result)
        return None
    fields = fields_of(result)
    if kind_of(fields.get("type")) in MEDIA_KINDS and not all(map(_is_readable, _strings_in(fields))):
        return [fields]
    if fields.keys() <= _MCP_RESULT_KEYS and isinstance(fields.get("content"), list):
        return parts_of_result(fields["content"], is_body=is_body)
    return None


def parts_in_json(result: str) -> Any:
    """The parts that a client wrote out as JSON text, if one of them holds an image or the like. Otherwise None.

    Vercel's AI SDK and MCP's clients do that where an API takes only text for a result. Any other JSON stays text.
    """
    may_hold_media = len(result) > _SHORTEST_BASE64 and result[0] in "[{"
    if not may_hold_media or not any(sign in result for sign in (*_MEDIA_TYPE_KEYS, ";base64,")):
        return None
    try:
        parsed = checked_data(parsed_json(result), [], "a result")
    except (ValueError, RecursionError):
        return None
    for part in map(fields_of, parts_of_result(parsed, is_body=False) or ()):
        if _is_part(part) and kind_of(part) != "text" and not all(map(_is_readable, _strings_in(part))):
            return parsed
    return None


def _strings_in(fields: Fields) -> list[str]:
    strings: list[str] = []
    checked_data(fields, strings, "a result", lenient=True)
    return strings


def _is_part(fields: Fields) -> bool:
    """Whether an object with a type is surely a part, and not a tool's own data."""
    kind = kind_of(fields.get("type"))
    if kind == "text":
        has_text = any(isinstance(fields.get(key), str) for key in _TEXT_KEYS)
        return has_text and all(key in _TEXT_PART_KEYS or value is None for key, value in fields.items())
    if kind == "file":
        return not _KEYS_THAT_HOLD_A_FILE.isdisjoint(fields)
    return kind in (*MEDIA_KINDS, "link", "tool_reference")


def as_json(result: str) -> str:
    """A tool's result as JSON with Python's spacing: {"a":1} becomes {"a": 1}, and sunny becomes "sunny"."""
    if not result:
        return result
    try:
        text = json.dumps(parsed_json(result), ensure_ascii=False)
        text.encode()  # fails if an escape stood for half a character
    except (ValueError, RecursionError):
        return json.dumps(result, ensure_ascii=False)
    return text
