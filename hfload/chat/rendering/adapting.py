"""Depart from the one form of messages only where a template needs it. Traced strings pass through unharmed."""

import json
from collections import deque

from hfload.chat.rendering.probing import Probe, as_parts, with_content
from hfload.chat.request.messages import Fields
from hfload.chat.tracing.spans import carry, join


def adapt(messages: list[Fields], probe: Probe, notes: list[str], losses: list[str]) -> list[Fields]:
    """New dicts where anything changes. A part with no placeholder is left out, and added to `losses`."""
    adapted: list[Fields] = []
    waiting: list[Fields] = []  # system messages, on their way into the next user message
    for index, message in enumerate(_link_calls(messages, probe, notes)):
        if message["role"] == "developer" and not probe.knows_developer:
            message = message | {"role": "system"}
        role = message["role"]
        if type(message["content"]) is list:
            message = message | {"content": _adapt_parts(message["content"], role, probe, index, losses)}
        if role == "system" and probe.form(role) is None:
            waiting.append(message)
            continue
        if role == "user" and waiting:
            message, waiting = message | {"content": _fold(waiting, message["content"])}, []
            notes.append(f"the template has no system role, so system text was put at the start of message {index}")
        if "reasoning_content" in message and probe.reasoning_field not in (None, "reasoning_content"):
            message = {probe.reasoning_field: message["reasoning_content"], **message}
        if isinstance(message["content"], str) and probe.form(role) == "parts":
            message = message | {"content": as_parts(message["content"])}
        adapted.append(_adapt_calls(message, probe) if "tool_calls" in message else message)
    return adapted  # system text that found no user message stays out, and the loss check reports it


def _fold(system: list[Fields], content: str | list[Fields]) -> str | list[Fields]:
    text = join([part for message in system for part in (message["content"], "\n\n" if message["content"] else "")])
    return join((text, content)) if isinstance(content, str) else [*as_parts(text), *content]


def _adapt_parts(parts: list[Fields], role: str, probe: Probe, index: int, losses: list[str]) -> str | list[Fields]:
    kept: list[Fields] = []
    for number, part in enumerate(parts):
        if (kind := part["type"]) != "text":
            plain_kind = str.removesuffix(str.removeprefix(kind, "input_"), "_url")
            names = (
                name for name in (str.__str__(kind), plain_kind, f"{plain_kind}_url") if probe.placeholders(role, name)
            )
            name = next(names, None)
            if name is None or (any(other["type"] == name for other in kept) and probe.placeholders(role, name) < 2):
                losses.append(f"part {number} ({str.__str__(kind)[:40]!r}) of message {index}")
                continue
            if name != kind:
                part = part | {"type": name, name: part.get(kind, "")}
        kept.append(part)
    if all(part["type"] == "text" for part in kept):
        return join([text for part in kept for text in ("\n", part["text"])][1:])
    return kept


def _adapt_calls(message: Fields, probe: Probe) -> Fields:
    if probe.call_form is None:
        return message
    as_text, empty = probe.call_form
    if as_text:
        calls = [
            (call, carry(json.dumps, call["function"]["arguments"], ensure_ascii=False))
            for call in message["tool_calls"]
        ]
        message = message | {
            "tool_calls": [call | {"function": call["function"] | {"arguments": text}} for call, text in calls]
        }
    if message["content"] not in ("", as_parts("")) and not probe.text_hides_calls:
        return message
    return message if message["content"] == empty else with_content(message, empty)


def _link_calls(messages: list[Fields], probe: Probe, notes: list[str]) -> list[Fields]:
    """Give results their calls' names, and calls other ids, if the template insists."""
    if not any("tool_calls" in message for message in messages) or not (
        probe.minds_ids or probe.names_calls_by_id or probe.needs_result_names
    ):
        return messages
    linked, count = [], 0
    unanswered: deque[tuple[object, Fields]] = deque()
    for message in messages:
        if "tool_calls" in message:
            calls = enumerate(message["tool_calls"], count)
            unanswered = deque((call.get("id"), _with_id(call, number, probe, notes)) for number, call in calls)
            message, count = message | {"tool_calls": [call for _, call in unanswered]}, count + len(unanswered)
        elif message["role"] == "tool":
            wanted = message.get("tool_call_id")
            fitting = [entry for entry in unanswered if wanted is None or entry[0] in (wanted, None)]
            named = [entry for entry in fitting if entry[1]["function"]["name"] == message.get("name")]
            if entry := next(iter(named or fitting), None):
                unanswered.remove(entry)
                if "id" in entry[1] and (probe.minds_ids or probe.names_calls_by_id):
                    message = message | {"tool_call_id": entry[1]["id"]}
                message = ({"name": entry[1]["function"]["name"]} if probe.needs_result_names else {}) | message
        linked.append(message)
    return linked


def _with_id(call: Fields, number: int, probe: Probe, notes: list[str]) -> Fields:
    id, name, note = call.get("id"), call["function"]["name"], None
    if probe.names_calls_by_id and not id:
        call = call | {"id": join(("functions.", name, f":{number}"))}
    elif probe.names_calls_by_id and name not in str(id):
        note = (
            "the template prints a call's id for its name, so the name is left out; "
            "use ids like functions.NAME:0, or none"
        )
    elif not probe.takes_id(id):
        call = call | {"id": f"call{number + 1:05}"}
        note = "the template takes only call ids of nine characters, so others were replaced"
    if note and note not in notes:
        notes.append(note)
    return call
