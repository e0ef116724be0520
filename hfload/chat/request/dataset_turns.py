"""The messages of a dataset, in ShareGPT's or LLaMA-Factory's form, as `tokenize_messages` takes them.

What is malformed passes through, for the chat layer to name. So do the flags that say what to train.
"""

import re
from typing import Any

from hfload.chat.request import Fields
from hfload.chat.request.training import DETAIL_KEYS, take_flag
from hfload.dataset.values import decoded
from hfload.errors import MessageError, show

_USUAL_ROLES = ("user", "assistant", "tool", "system")
_CALLERS = ("function_call", "tool_call")  # ShareGPT's and ms-swift's speaker of a turn that holds only calls
_SHAREGPT_ROLES = {
    "human": "user",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "bot": "assistant",
    "model": "assistant",
    "function_call": "assistant",
    "tool_call": "assistant",
    "observation": "tool",
    "function_response": "tool",
    "tool_response": "tool",
}
_LEADING_THOUGHT = re.compile(r"\s*<think>(.*?)</think>", re.DOTALL)
_MEDIA_PARTS = {"image_url": "image", "video_url": "video", "audio_url": "audio"}


def read_messages(value: Any, column: str) -> list[Any]:
    """A column's messages in OpenAI's form. Calls that have turns of their own join the reply before them.

    >>> turns = [{"from": "gpt", "value": "Wait"}, {"from": "function_call", "value": '{"name": "f"}'}]
    >>> read_messages(turns, "conversations")
    [{'role': 'assistant', 'content': 'Wait', 'tool_calls': [{'name': 'f'}]}]
    """
    turns = decoded(value, column)
    if not isinstance(turns, list):
        raise MessageError(f"{column} is {show(turns)}; make it a list of messages")
    messages: list[Any] = []
    for index, turn in enumerate(turns):
        if _is_usual(turn):
            messages.append(turn)
        else:
            _add_turn(messages, turn, f"message {index}")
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


def _add_turn(messages: list[Any], turn: Any, where: str) -> None:
    if isinstance(turn, str) and turn.startswith("{"):  # how `datasets` stores messages whose keys differ
        turn = decoded(turn, where)
    speaker = (turn.get("role") or turn.get("from")) if isinstance(turn, dict) else None
    if not isinstance(speaker, str):
        messages.append(turn)
        return

    speaker = speaker.strip().lower()
    message = _renamed(turn, _SHAREGPT_ROLES.get(speaker, speaker), where)
    if speaker in _CALLERS:
        message = _as_calls(message, where)
        if messages and role_of(messages[-1]) == "assistant":
            message = _joined(messages.pop(), message, where)
        messages.append(message)
    elif message["role"] == "tool" and turn.get("role") != "tool":
        messages += _unwrapped_results(message)
    else:
        messages.append(message)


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
    return part.get("type") in ("text", "reasoning", "tool_call", *_MEDIA_PARTS)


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
        elif kind in _MEDIA_PARTS:
            parts.append({"type": _MEDIA_PARTS[kind], "url": part["value"], **flags})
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


def _as_calls(message: Fields, where: str) -> Fields:
    """The message of a turn whose text is its calls. LLaMA-Factory lets `<think>...</think>` stand before them."""
    if any(message.get(key) for key in DETAIL_KEYS):
        raise MessageError(f"{where} has train_detail, but the template writes calls anew; flag the whole message")
    text = message.get("content")
    if not text and message.get("tool_calls"):
        return message
    if isinstance(text, str) and (thought := _LEADING_THOUGHT.match(text)):
        message = message | {"reasoning_content": thought[1].strip()}
        text = text[thought.end() :]
    return message | {"content": "", "tool_calls": _calls_in(text, f"the function_call of {where}")}


def _calls_in(value: Any, name: str) -> list[Any]:
    """One call or a list of them, such as '{"name": "weather", "arguments": {}}', bare or in `<tool_call>` tags."""
    calls = []
    for text in _between_tags(value, "tool_call"):
        found = decoded(text, name)
        calls += found if isinstance(found, list) else [found]
    return calls


def _unwrapped_results(message: Fields) -> list[Fields]:
    """Hermes's datasets put each result in `<tool_response>` tags, and a template adds its own wrapper."""
    if "content" not in message:
        return [message]
    return [message | {"content": result} for result in _between_tags(message["content"], "tool_response")]


def _between_tags(value: Any, tag: str) -> list[Any]:
    """What each pair of tags holds, if the value is text that has nothing outside them; otherwise just the value.

    >>> _between_tags("<a> 1 </a> <a>2</a>", "a"), _between_tags("see <a>1</a>", "a")
    (['1', '2'], ['see <a>1</a>'])
    """
    opening = f"<{tag}>"
    closing = f"</{tag}>"
    text = value.strip() if isinstance(value, str) else ""
    if not text.startswith(opening) or not text.endswith(closing):
        return [value]
    pieces = re.split(rf"{closing}\s*{opening}", text.removeprefix(opening).removesuffix(closing))
    if any(opening in piece or closing in piece for piece in pieces):
        return [value]
    return [piece.strip() for piece in pieces]


def _joined(reply: Fields, calls: Fields, where: str) -> Fields:
    """One message for a reply and the turn of calls after it. It can be trained only as a whole."""
    if _is_masked(reply, where) != _is_masked(calls, where):
        raise MessageError(
            f"{where} continues the reply before it, but only one of the two is to be trained; give both the same flag"
        )
    joined = calls | reply
    joined["tool_calls"] = [*(reply.get("tool_calls") or ()), *calls["tool_calls"]]
    if reply.get("reasoning_content") and calls.get("reasoning_content"):
        joined["reasoning_content"] = f"{reply['reasoning_content']}\n\n{calls['reasoning_content']}"
    return joined


def _is_masked(fields: Fields, where: str) -> bool:
    """Whether a message's or a part's flags leave it out of the loss."""
    return take_flag({key: value for key, value in fields.items() if value is not None}, where) is False
