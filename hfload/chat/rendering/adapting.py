"""Depart from the one form of messages where a template needs it, and only there.

Each step takes the messages and gives them back, with new dicts where anything changes. Traced strings pass through
unharmed, so every character of the prompt is still known by the caller's own message.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from hfload.chat.profile.accepts import Accepts
from hfload.chat.profile.forms import CallForm, with_arguments
from hfload.chat.rendering.adaptation import Adaptation, Entry, Window
from hfload.chat.rendering.linking import link_calls
from hfload.chat.rendering.ordering import is_usual_order, put_in_order, with_reasoning
from hfload.chat.request import AnyMessage, Fields, as_parts
from hfload.chat.tracing import carry, join, join_with, plain
from hfload.errors import show

_ERROR_LABEL = "Error: "


def adapt_messages(
    messages: Sequence[AnyMessage], result_data: Mapping[int, Any], window: Window, accepts: Accepts
) -> Adaptation:
    """The messages as the template needs them. They and `result_data` are the request's, perhaps traced."""
    first_number = window.left_out  # notes count the messages of the whole history
    adaptation = Adaptation(window)
    entries = [
        Entry(number, _adapt_role_and_parts(message, number, accepts, adaptation))
        for number, message in enumerate(messages, first_number)
    ]
    roles = [message["role"] for _, message in entries]
    if not is_usual_order(roles, accepts):
        entries = put_in_order(entries, accepts, adaptation)
    if any("tool_calls" in message for _, message in entries):
        entries = link_calls(entries, accepts, adaptation)
    for number, message in entries:
        if message["role"] == "tool":
            message = _adapt_result(message, number, result_data.get(number - first_number), accepts, adaptation)
        adaptation.messages.append(_adapt_content(message, number, accepts, adaptation))
    return adaptation


def _adapt_role_and_parts(message: AnyMessage, index: int, accepts: Accepts, adaptation: Adaptation) -> AnyMessage:
    if message["role"] == "developer" and not accepts.knows_developer:
        message = {**message, "role": "system"}
    if type(message["content"]) is list:
        message = {**message, "content": _adapt_parts(message, index, accepts, adaptation)}
    return message


def _adapt_parts(message: AnyMessage, index: int, accepts: Accepts, adaptation: Adaptation) -> str | list[Fields]:
    """The message's parts under the types that the template knows. One with no placeholder is left out."""
    kept: list[Fields] = []
    for number, part in enumerate(message["content"]):
        if part["type"] == "text":
            kept.append(part)
            continue
        given_type = plain(part["type"])
        known_type = _type_with_room(given_type, message["role"], kept, accepts)
        if known_type is None:
            if index >= adaptation.already_encoded:
                adaptation.omitted_parts.append(f"part {number} ({show(given_type, 42)}) of message {index}")
        elif known_type == given_type:
            kept.append(part)
        else:
            kept.append({**part, "type": known_type, known_type: part.get(given_type, part.get(known_type, ""))})
    if all(part["type"] == "text" for part in kept):
        return join_with("\n", [part["text"] for part in kept])
    return kept


def _type_with_room(given_type: str, role: str, earlier: list[Fields], accepts: Accepts) -> str | None:
    """The template's name for a type of part: "input_image" may be "image" or "image_url".

    None if it has no placeholder for that type, or only one for each message and `earlier` has used it up.
    """
    stem = given_type.removeprefix("input_").removesuffix("_url")
    for name in (given_type, stem, f"{stem}_url"):
        count = accepts.placeholders(role, name)
        if count == 1 and any(part["type"] == name for part in earlier):
            return None
        if count:
            return name
    return None


def _adapt_result(message: AnyMessage, index: int, data: Any, accepts: Accepts, adaptation: Adaptation) -> AnyMessage:
    """`data` is the dict or list that the result was given as, if it was."""
    content = message["content"]
    form = accepts.results
    if message.get("is_error") is True and not form.prints_errors and not _says_error(content):
        text = f"the template cannot mark a result as an error, so {_ERROR_LABEL!r} was put before message {index}"
        adaptation.note("error_labelled", text, index)
        labelled = join((_ERROR_LABEL, content)) if isinstance(content, str) else [*as_parts(_ERROR_LABEL), *content]
        return {**message, "content": labelled}
    if data is not None and form.encodes(data):
        return {**message, "content": data}
    if form.quotes_text and isinstance(content, str) and _is_json_object_or_list(content):
        remedy = "; pass it as an object" if data is None and form.formats_dicts else ""
        text = f"the template encodes results itself, so the JSON text of message {index} is quoted twice{remedy}"
        adaptation.note("result_quoted_twice", text, index)
    return message


def _says_error(content: str | list[Fields]) -> bool:
    return isinstance(content, str) and plain(content).lstrip().lower().startswith("error")


def _is_json_object_or_list(text: str) -> bool:
    try:
        return text.lstrip().startswith(("{", "[")) and json.loads(text) is not None
    except (ValueError, RecursionError):
        return False


def _adapt_content(message: AnyMessage, index: int, accepts: Accepts, adaptation: Adaptation) -> AnyMessage:
    """Put the reasoning, the text and the calls where the template reads them."""
    has_calls = "tool_calls" in message and accepts.calls.is_printed
    if has_calls and message["content"] and message.get("reasoning_content") and not accepts.calls.takes_both_texts:
        message = _text_as_reasoning(message, index, adaptation)
    if accepts.content_form(message["role"]) == "parts" and isinstance(message["content"], str):
        message = {**message, "content": as_parts(message["content"])}
    if has_calls:
        message = _adapt_calls(message, accepts.calls, adaptation)
    if "reasoning_content" in message:
        message = _adapt_reasoning(message, accepts)
    return message


def _text_as_reasoning(message: AnyMessage, index: int, adaptation: Adaptation) -> AnyMessage:
    """gpt-oss prints text beside a call as reasoning, and refuses a call that has both."""
    if not isinstance(message["content"], str) or not isinstance(message["reasoning_content"], str):
        return message
    text = f"the template takes reasoning or text beside a call, so the text of message {index} follows its reasoning"
    adaptation.note("text_moved_to_reasoning", text, index)
    adaptation.keeps_all_text = False  # the template may drop earlier reasoning
    reasoning = join_with("\n\n", [message["reasoning_content"], message["content"]])
    return with_reasoning({**message, "content": ""}, reasoning)


def _adapt_reasoning(message: AnyMessage, accepts: Accepts) -> AnyMessage:
    form = accepts.reasoning
    reasoning = message["reasoning_content"]
    if form.key not in (None, "reasoning_content"):
        return {str(form.key): reasoning, **message}
    if form.key is None and form.as_part and reasoning and message["role"] == "assistant":
        content = message.get("content") or []
        parts = as_parts(content) if isinstance(content, str) else content
        return {**message, "content": [{"type": "thinking", "thinking": reasoning}, *parts]}
    return message


def _adapt_calls(message: AnyMessage, form: CallForm, adaptation: Adaptation) -> AnyMessage:
    if form.arguments_as_text:
        calls = [
            with_arguments(call, carry(json.dumps, call["function"]["arguments"], ensure_ascii=False))
            for call in message["tool_calls"]
        ]
        message = {**message, "tool_calls": calls}
    if message["content"] == "" and form.no_text == "empty string":
        return message  # with the string that it has, which may be traced
    if message["content"] in ("", as_parts("")):
        return form.without_text(message)
    if form.text_hides_calls:
        adaptation.keeps_all_text = False
        return form.without_text(message)
    return message
