"""Read what a dataset spells out in one model's tags into the one form, so that any template can write it its own way.

    <think>Hm</think>Yes                                    reasoning, then text
    <tool_call>{"name": "f", "arguments": {}}</tool_call>   a call
    <tool_response>sun</tool_response>                      a result
    <tools>[{"name": "f"}]</tools>                          in a system text, the tools

This is for training alone. In a prompt, such text is the caller's own, and stays as it is.
"""

import ast
import json
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from hfload.chat.request import glaive
from hfload.chat.request.form import REASONING_FIELDS, SYSTEM_ROLES, AnyMessage, merge_replies
from hfload.chat.request.plain_data import Fields
from hfload.chat.request.tools import tool_name
from hfload.conventions import USUAL_REASONING_TAGS
from hfload.errors import MessageError, show

_CALL_OPENER = "<tool_call>"
_SPACE = r"(?:\s|\\n)*"  # some of Hermes' rows spell their line breaks out
_TAGGED_CALL = re.compile(rf"<tool_call>{_SPACE}([\[{{].*?)(?:(?<=[\]}}]){_SPACE}</tool_call>{_SPACE}|\Z)", re.DOTALL)
_OTHER_NOTATION = re.compile(rf"^<tool_call>(?!{_SPACE}[\[{{])", re.MULTILINE)  # such as Qwen3-Coder's XML
_BETWEEN_RESULTS = re.compile(r"</tool_response>\s*<tool_response>")
_LISTING = re.compile(r"<tools>\s*([\[{].*?[\]}])\s*</tools>", re.DOTALL)
_EXAMPLE_CALL = re.compile(r"<tool_call>\s*[\[{].*?</tool_call>", re.DOTALL)
_AFTER_A_SENTENCE = re.compile(r"(?<=[.!?] )|(?<=\n)(?!\n)")
_ABOUT_THE_TAGS = re.compile(
    r"</?tool(s|_call|_response)>|each (function|tool) call\b.*\bjson|['\"]FunctionCall['\"]"
    r"|^#+ Tools\s*$|may call one or more functions",
    re.IGNORECASE,
)


class Untagged(NamedTuple):
    """A chat in which nothing is spelled out any more."""

    messages: list[Fields]
    tools: list[Fields]  # those that a system text listed


def may_have_tags(messages: Sequence[AnyMessage]) -> bool:
    """Whether any function here could change these messages. Nearly every row is passed over by this."""
    first = messages[0]
    if (
        first["role"] in SYSTEM_ROLES
        and type(first["content"]) is str
        and glaive.introduces_functions(first["content"])
    ):
        return True
    before: AnyMessage = {"role": ""}
    for message in messages:
        content = message["content"]
        if type(content) is str and ("<" in content or "[" in content) and _has_a_tag(content, message["role"]):
            return True
        if before["role"] == "assistant" and (message["role"] == "assistant" or len(before.get("tool_calls", ())) > 1):
            return True
        before = message
    return False


def _has_a_tag(text: str, role: str) -> bool:
    if "</t" in text:
        return True
    return role == "assistant" and (
        text.lstrip().startswith(("<", "[")) or _CALL_OPENER in text or glaive.CALL_OPENER in text
    )


# Reasoning


def with_all_reasoning_read(messages: list[Fields], own_tags: tuple[str, str]) -> list[Fields]:
    """`own_tags` are the model's, which count beside <think> and </think>."""
    return [
        with_reasoning_read(message, own_tags, f"message {index}") if message["role"] == "assistant" else message
        for index, message in enumerate(messages)
    ]


def with_reasoning_read(reply: Fields, own_tags: tuple[str, str], where: str) -> Fields:
    r"""The reply with the reasoning that its text begins with as a field. The prompt may have had the opener.

    >>> with_reasoning_read({"role": "assistant", "content": "Hm\n</think>\n\nYes"}, ("[T]", "[/T]"), "message 1")
    {'role': 'assistant', 'content': 'Yes', 'reasoning_content': 'Hm'}
    """
    text = reply["content"]
    if not isinstance(text, str) or reply.get("train_detail"):  # whose ranges count the characters of this text
        return reply
    for opener, closer in (USUAL_REASONING_TAGS, own_tags):
        thought, closed, answer = text.partition(closer)
        if thought.lstrip().startswith(opener):
            thought = thought.lstrip().removeprefix(opener)
            if not closed and reply.get("weight") != 0:
                raise MessageError(f"{where} opens {opener} and never closes it, so it may be cut off; complete it")
        elif opener in thought or not (thought.endswith("\n") or answer.startswith("\n")):
            continue  # the text only speaks of the tags
        elif reply.get("reasoning_content"):
            continue  # the reasoning has ended already, so the closer is a stray one in the answer
        if not closed:
            continue
        thoughts = [str(reply.get("reasoning_content") or "").strip(), thought.strip()]
        read = without_reasoning(reply) | {"content": answer.lstrip("\n").removeprefix(" ")}
        if any(thoughts):
            read["reasoning_content"] = "\n\n".join(dict.fromkeys(filter(None, thoughts)))
        return read
    return reply


def without_reasoning(message: AnyMessage) -> Fields:
    return {key: value for key, value in message.items() if key not in REASONING_FIELDS}


# Calls, results and tools


def with_tool_tags_read(messages: list[Fields], *, lists_tools: bool) -> Untagged:
    """The chat with Hermes' tags read. `lists_tools`: the template has a place of its own for the tools.

    A chat whose calls are not JSON between those tags is in another model's format, and stays as it is.
    """
    replies = [_text_of(message) for message in messages if message["role"] == "assistant"]
    if any(map(_OTHER_NOTATION.search, replies)):
        return Untagged(messages, [])
    untagged = Untagged([], [])
    calls: list[Fields] = []  # those that a result could answer here
    for index, message in enumerate(messages):
        role = message["role"]
        if role == "assistant":
            is_answered = index + 1 < len(messages) and _is_a_result(messages[index + 1])
            untagged.messages.append(with_calls_read(message, f"message {index}", is_answered=is_answered))
            calls = untagged.messages[-1].get("tool_calls", [])
        elif role in SYSTEM_ROLES and (listed := _listed_tools(_text_of(message))) is not None:
            untagged.tools.extend(listed if lists_tools else ())
            if rest := _without_instructions(message["content"], keeps_listing=not lists_tools):
                untagged.messages.append(message | {"content": rest})
        elif role == "tool" or (role == "user" and calls):
            untagged.messages.extend(_unwrapped_results(message, calls))
        else:
            untagged.messages.append(message)
    return untagged


def _text_of(message: Fields) -> str:
    return message["content"] if isinstance(message["content"], str) else ""


def _is_a_result(message: Fields) -> bool:
    return message["role"] == "tool" or _text_of(message).lstrip().startswith("<tool_response>")


def with_calls_read(reply: Fields, where: str, *, is_answered: bool) -> Fields:
    """A reply's calls end it. Where text follows them and no result does, they are only quoted."""
    pieces = _TAGGED_CALL.split(_text_of(reply))  # texts and calls take turns
    texts = pieces[0::2]
    is_quoted = bool(texts[-1].strip()) or texts[0].count("`") % 2 == 1
    if len(pieces) == 1 or (is_quoted and not is_answered):
        return reply
    if reply.get("train_detail"):
        raise MessageError(f"{where} has train_detail, but the template writes calls anew; flag the whole message")
    calls = list(reply.get("tool_calls", ()))
    for body in pieces[1::2]:
        found = _objects_in(body)
        if not found or not all("name" in call or "function" in call for call in found):
            raise MessageError(f"{where} has {show(body)} in {_CALL_OPENER} tags; make it JSON with a 'name'")
        calls += found
    return reply | {"content": "\n\n".join(text.strip() for text in texts if text.strip()), "tool_calls": calls}


def _objects_in(text: str) -> list[Fields] | None:
    """One object, a list of them or one on each line; as JSON, or as Python prints it. None for anything else."""
    whole = _value_of(text)
    values = [_value_of(line) for line in text.splitlines() if line.strip()] if whole is None else whole
    values = values if isinstance(values, list) else [values]
    return values if all(isinstance(value, dict) for value in values) else None


def _value_of(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text, strict=False)
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of an unknown escape, such as "\d"
        return ast.literal_eval(text.strip())
    return None


def _unwrapped_results(message: Fields, calls: list[Fields]) -> list[Fields]:
    """A result for each pair of tags, if the message has nothing outside them. The template adds its own wrapper."""
    text = _text_of(message).strip()
    if text.startswith('"<tool_response>'):  # the reader has quoted it, for a template that prints results as JSON
        text = str(_value_of(text)).strip()
    if not text.startswith("<tool_response>") or not text.endswith("</tool_response>"):
        return [message]
    inside = text.removeprefix("<tool_response>").removesuffix("</tool_response>")
    names = [call.get("function", call).get("name") for call in calls]
    results = []
    for piece in _BETWEEN_RESULTS.split(inside):
        result = message | {"role": "tool", "content": piece.strip()}
        envelope = _value_of(piece) if piece.lstrip().startswith("{") else None
        if not isinstance(envelope, dict) or envelope.keys() - {"tool_call_id"} != {"name", "content"}:
            envelope = None
        if envelope and envelope["name"] in names:  # Hermes' {"name": "f", "content": "sun"}
            result |= {"name": envelope["name"], "content": _as_text(envelope["content"])}
        results.append(result)
    return results


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _listed_tools(text: str) -> list[Fields] | None:
    """The tools between a system text's tags. None if it lists none there, or not as data."""
    listing = _LISTING.search(text)
    tools = _objects_in(listing[1]) if listing else None
    return tools if tools is not None and all(map(tool_name, tools)) else None


def _without_instructions(text: str, *, keeps_listing: bool) -> str:
    r"""A system text less its tools and the sentences on Hermes' tags, which would teach another format.

    >>> _without_instructions('Be brief. Use these:\n<tools>[]</tools>\nCall in <tool_call> tags.', keeps_listing=False)
    'Be brief.'
    """
    listing = _LISTING.search(text)
    assert listing
    before, after = (_EXAMPLE_CALL.sub(_CALL_OPENER, part) for part in (text[: listing.start()], text[listing.end() :]))
    sentences = [*_AFTER_A_SENTENCE.split(before), listing[0], *_AFTER_A_SENTENCE.split(after)]
    kept: list[str] = []
    for sentence in filter(None, sentences):
        if not _ABOUT_THE_TAGS.search(sentence) or (keeps_listing and sentence == listing[0]):
            kept.append(sentence)
        elif kept and kept[-1].rstrip().endswith(":"):  # it only led up to this one
            kept.pop()
    return re.sub(r"\n{3,}", "\n\n", "".join(kept)).strip()


# Turns that datasets cut otherwise than a model does


def with_whole_replies(messages: list[Fields]) -> list[Fields]:
    """Calls join the reply before them, and so does whatever follows bare reasoning: a model does not stop between."""
    joined: list[Fields] = []
    for index, message in enumerate(messages):
        follows_a_reply = bool(joined) and joined[-1]["role"] == message["role"] == "assistant"
        if follows_a_reply and (message.get("tool_calls") or _is_bare_reasoning(joined[-1])):
            message = merge_replies([joined.pop(), message], f"message {index}")
        joined.append(message)
    return joined


def _is_bare_reasoning(reply: Fields) -> bool:
    return bool(reply.get("reasoning_content")) and not reply["content"] and not reply.get("tool_calls")


def with_a_result_for_each_call(messages: list[Fields], *, needs_one_each: bool) -> list[Fields]:
    """ShareGPT answers several calls in one message, which is a list with an item for each, or has a line for each.

    One that is neither stays whole. If the template `needs_one_each`, it goes to the last call, and the others' results
    are empty.
    """
    spread: list[Fields] = []
    for index, message in enumerate(messages):
        count = len(messages[index - 1].get("tool_calls", ())) if index else 0
        is_alone = index + 1 == len(messages) or messages[index + 1]["role"] != "tool"
        if count < 2 or message["role"] != "tool" or not is_alone or message.get("tool_call_id"):
            spread.append(message)
        elif items := _joint_items(message["content"], count):
            spread += [{"role": "tool", "content": _as_text(item)} for item in items]
        elif needs_one_each:
            spread += [*[{"role": "tool", "content": ""}] * (count - 1), message]
        else:
            spread.append(message)
    return spread


def _joint_items(content: Any, count: int) -> list[Any] | None:
    items = content
    if isinstance(content, str):
        items = _value_of(content) if content.lstrip().startswith("[") else _objects_in(content)
    is_parts = isinstance(content, list) and any(isinstance(item, dict) and "type" in item for item in content)
    return items if isinstance(items, list) and len(items) == count and not is_parts else None
