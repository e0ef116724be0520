"""Put a row's images, videos and audio where its text marks them, as in "<image>Who is this?"."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from hfload.chat.request import as_parts, kind_of
from hfload.chat.request.dataset_turns import decoded, role_of
from hfload.errors import MessageError


def count_media(items_by_kind: Mapping[str, Any]) -> dict[str, int]:
    """How many items the row has, of each kind that it has a column for.

    >>> count_media({"image": ["1.jpg", "2.jpg"], "audio": "1.wav"})
    {'image': 2, 'audio': 1}
    """
    counts: dict[str, int] = {}
    for kind, items in items_by_kind.items():
        if isinstance(items, str) and items.startswith("["):
            items = decoded(items, f"the column of {kind}s")
        if isinstance(items, list):
            counts[kind] = len(items)
        elif not isinstance(items, str) or items:
            counts[kind] = 1
    return counts


def with_media(messages: list[Any], counts: Mapping[str, int]) -> list[Any]:
    """The messages with a part for each marker. Items that nothing marks open the first user message, as in TRL.

    >>> with_media([{"role": "user", "content": "<image>Who?"}], {"image": 1})[0]["content"]
    [{'type': 'image'}, {'type': 'text', 'text': 'Who?'}]
    """
    marker = re.compile(f"<({'|'.join(counts)})>")
    messages = [_with_parts(message, marker) for message in messages]
    placed = _count_parts(messages)
    first_user = next((index for index, message in enumerate(messages) if role_of(message) == "user"), None)
    for kind, count in counts.items():
        if placed[kind] == count:
            continue
        if placed[kind] or first_user is None:
            raise MessageError(
                f"the row has {count} of kind {kind}, and its messages have places for {placed[kind]}; "
                f"put one <{kind}> in the text for each"
            )
        message = messages[first_user]
        messages[first_user] = message | {"content": [{"type": kind}] * count + _parts_of(message)}
    return messages


def _parts_of(message: Any) -> list[Any]:
    content = message.get("content") if isinstance(message, dict) else None
    if isinstance(content, list):
        return content
    return as_parts(content) if content else []


def _with_parts(message: Any, marker: re.Pattern[str]) -> Any:
    parts = []
    has_marker = False
    for part in _parts_of(message):
        text = part.get("text") if isinstance(part, dict) else None
        if not isinstance(text, str) or not marker.search(text):
            parts.append(part)
            continue
        has_marker = True
        for index, piece in enumerate(marker.split(text)):  # text and kinds take turns
            if index % 2:
                parts.append({"type": piece})
            elif piece:
                parts.append(part | {"text": piece})
    return message | {"content": parts} if has_marker else message


def _count_parts(messages: list[Any]) -> Counter[str | None]:
    return Counter(kind_of(part) for message in messages for part in _parts_of(message) if isinstance(part, dict))
