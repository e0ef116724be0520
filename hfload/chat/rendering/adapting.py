"""Depart from the one form of messages where a template needs it, and only there.

Each step takes the messages and gives them back, with new dicts where anything changes. Traced strings pass through
unharmed, so every character of the prompt is still known by the caller's own message.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from hfload.chat.rendering.forms import CallForm, with_arguments
from hfload.chat.rendering.linking import link_calls
from hfload.chat.rendering.probing import Probe
from hfload.chat.request import AnyMessage, Fields, as_parts
from hfload.chat.tracing import carry, join, join_with, plain
from hfload.errors import show
from hfload.notes import Note


@dataclass(slots=True)
class Adaptation:
    """A request's messages as one template needs them."""

    messages: list[AnyMessage] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    omitted_parts: list[str] = field(default_factory=list)  # those that the template has no placeholder for
    keeps_all_text: bool = True  # if not, the omission check must trace the request to say what is missing


def adapt(messages: Sequence[AnyMessage], probe: Probe) -> Adaptation:
    result = Adaptation()
    if any("tool_calls" in message for message in messages):
        messages = link_calls(messages, probe, result.notes)
    waiting: list[AnyMessage] = []  # system messages, on their way into the next user message
    for index, message in enumerate(messages):
        if message["role"] == "developer" and not probe.knows_developer:
            message = {**message, "role": "system"}
        role = message["role"]
        form = probe.content_form(role)
        if type(message["content"]) is list:
            message = {**message, "content": _adapt_parts(message, index, probe, result)}
        if role == "system" and form is None:
            waiting.append(message)
            continue
        if role == "user" and waiting:
            message = {**message, "content": _fold(waiting, message["content"])}
            waiting = []
            text = f"the template has no system role, so system text was put at the start of message {index}"
            result.notes.append(Note("system_moved", text))
        if "reasoning_content" in message and probe.reasoning.key not in (None, "reasoning_content"):
            message = {str(probe.reasoning.key): message["reasoning_content"], **message}
        if form == "parts" and isinstance(message["content"], str):
            message = {**message, "content": as_parts(message["content"])}
        if "tool_calls" in message and probe.calls.is_printed:
            message = _adapt_calls(message, probe.calls, result)
        result.messages.append(message)
    if waiting:
        result.keeps_all_text = False
    return result


def _fold(system: list[AnyMessage], content: str | list[Fields]) -> str | list[Fields]:
    """A user's content, with the system messages' texts before it, each followed by a blank line."""
    pieces = []
    for message in system:
        pieces.append(message["content"])
        if message["content"]:
            pieces.append("\n\n")
    if isinstance(content, str):
        return join([*pieces, content])
    return [*as_parts(join(pieces)), *content]


def _adapt_parts(message: AnyMessage, index: int, probe: Probe, result: Adaptation) -> str | list[Fields]:
    """The message's parts under the types that the template knows. One with no placeholder is left out."""
    kept: list[Fields] = []
    for number, part in enumerate(message["content"]):
        if part["type"] == "text":
            kept.append(part)
            continue
        given_type = plain(part["type"])
        known_type = _type_with_room(given_type, message["role"], kept, probe)
        if known_type is None:
            result.omitted_parts.append(f"part {number} ({show(given_type, 42)}) of message {index}")
        elif known_type == given_type:
            kept.append(part)
        else:
            kept.append({**part, "type": known_type, known_type: part.get(given_type, "")})
    if all(part["type"] == "text" for part in kept):
        return join_with("\n", [part["text"] for part in kept])
    return kept


def _type_with_room(given_type: str, role: str, earlier: list[Fields], probe: Probe) -> str | None:
    """The template's name for a type of part: "input_image" may be "image" or "image_url".

    None if it has no placeholder for that type, or only one for each message and `earlier` has used it up.
    """
    stem = given_type.removeprefix("input_").removesuffix("_url")
    for name in (given_type, stem, f"{stem}_url"):
        count = probe.placeholders(role, name)
        if count == 1 and any(part["type"] == name for part in earlier):
            return None
        if count:
            return name
    return None


def _adapt_calls(message: AnyMessage, form: CallForm, result: Adaptation) -> AnyMessage:
    if form.arguments_as_text:
        calls = [
            with_arguments(call, carry(json.dumps, call["function"]["arguments"], ensure_ascii=False))
            for call in message["tool_calls"]
        ]
        message = {**message, "tool_calls": calls}
    if message["content"] in ("", as_parts("")):
        # An empty string is kept as it is, because it may be traced.
        is_in_form = message["content"] == "" and form.no_text == "empty string"
        return message if is_in_form else form.without_text(message)
    if form.text_hides_calls:
        result.keeps_all_text = False
        return form.without_text(message)
    return message
