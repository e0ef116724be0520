"""Depart from the one form of messages where a template needs it, and only there.

`adapt_messages` lists the steps; linking.py, ordering.py and quoting.py hold some of them. Each takes the messages and
gives them back, with new dicts where anything changes. Traced strings pass through unharmed, so every character of the
prompt is still known by the caller's own message.
"""

from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from hfload.chat.profile.accepts import Accepts
from hfload.chat.profile.forms import with_arguments
from hfload.chat.rendering.adaptation import Adaptation, Entry, numbered, with_text_after, with_text_before
from hfload.chat.rendering.linking import link_calls
from hfload.chat.rendering.ordering import (
    head_length,
    is_usual_order,
    make_room_for_media,
    place_reminders,
    put_in_order,
)
from hfload.chat.rendering.quoting import as_json, encoded_once, quote_arguments, quote_results
from hfload.chat.request import (
    MEDIA_KINDS,
    PARAGRAPH,
    SYSTEM_ROLES,
    AnyMessage,
    Fields,
    alias_reasoning,
    as_parts,
    kind_of,
    left_out_line,
    merge_replies,
)
from hfload.chat.tracing import NOBODY, join_with, plain
from hfload.errors import show

_ROLE = itemgetter("role")
_CONTENT = itemgetter("content")

_ERROR_LABEL = "Error: "
_MEDIA_MOVED = "[The {kind} is in the next message.]"


def adapt_messages(
    messages: Sequence[AnyMessage],
    result_data: Mapping[int, Any],
    instruction: str,
    accepts: Accepts,
    adaptation: Adaptation,
) -> None:
    """Give `adaptation` the messages as the template needs them.

    Args:
        messages: The request's, perhaps traced.
        result_data: Its results that were given as dicts or lists, likewise.
        instruction: What to say after the system text, if anything.
        accepts: What the template takes.
        adaptation: One with no messages yet.
    """
    # These tell at C speed which steps have anything to do.
    order = list(map(_ROLE, messages))
    roles = set(order)
    keys = set().union(*messages)
    has_parts = list in map(type, map(_CONTENT, messages))
    has_loops = "tool" in roles or "tool_calls" in keys
    is_only_text = len(keys) == 2 and not (has_parts or has_loops or instruction or "developer" in roles)
    is_only_text = is_only_text and all(map(_CONTENT, messages))
    if is_only_text and is_usual_order(order, accepts) and "parts" not in map(accepts.content_form, roles):
        adaptation.messages += messages
        return

    first_number = adaptation.left_out  # notes count the messages of the whole history
    entries = numbered(messages, first_number)
    if "developer" in roles and not accepts.keeps_developer:
        entries = [_as_system(entry) for entry in entries]
    if "name" in keys:
        entries = _with_speakers_named(entries, accepts)
    if instruction:
        entries = _with_instruction(entries, instruction, accepts)
    if has_loops and "is_error" in keys:
        entries = [_with_error_label(entry, accepts, adaptation) for entry in entries]
    if has_loops:
        entries = link_calls(entries, accepts, adaptation)
    if has_loops and not set(order[1:]).isdisjoint(SYSTEM_ROLES):
        entries = place_reminders(entries, accepts, adaptation)
    if has_parts:
        entries = _move_media_out_of_results(entries, accepts, adaptation)
        entries = [_with_parts_adapted(entry, accepts, adaptation) for entry in entries]
        entries = make_room_for_media(entries, accepts, adaptation)
    if has_loops and accepts.results.parted_by_commas:
        entries = quote_results(entries)
    order = [message["role"] for _, message in entries]
    if not is_usual_order(order, accepts):
        entries = put_in_order(entries, accepts, adaptation)
        order = [message["role"] for _, message in entries]

    needing_parts = [role for role in set(order) if accepts.content_form(role) == "parts"]
    for number, message in entries:
        if message["role"] == "tool" and number != NOBODY:
            index = number - first_number
            message = encoded_once(message, messages[index]["content"], result_data.get(index), accepts, adaptation)
        if not message["content"] and "tool_calls" not in message and not accepts.takes_empty(message["role"]):
            message = {**message, "content": adaptation.splices.stand_in(message["content"])}
        if len(message) > 2 or needing_parts:  # it has more than a role and a content
            message = _adapt_content(message, number, message["role"] in needing_parts, accepts, adaptation)
        adaptation.messages.append(message)


def _as_system(entry: Entry) -> Entry:
    is_developer = entry.message["role"] == "developer"
    return Entry(entry.number, {**entry.message, "role": "system"}) if is_developer else entry


def _with_speakers_named(entries: list[Entry], accepts: Accepts) -> list[Entry]:
    """Where users speak under two or more names, each one's name goes before its text."""
    names = {}
    for place, (_, message) in enumerate(entries):
        if "name" in message and message["role"] == "user" and isinstance(message["name"], str):
            names[place] = message["name"]
    if len(set(names.values())) < 2 or accepts.prints_names:
        return entries
    named = list(entries)
    for place, name in names.items():
        named[place] = Entry(entries[place].number, with_text_before(name, entries[place].message, separator=": "))
    return named


def _with_instruction(entries: list[Entry], instruction: str, accepts: Accepts) -> list[Entry]:
    """It follows the system text. Where that is the template's own default, a system message would replace it."""
    head = head_length(entries)
    if head:
        place = head - 1
        changed = with_text_after(entries[place].message, instruction)
    elif entries[0].message["role"] == "user" and accepts.has_default_system:
        place = 0
        changed = with_text_before(instruction, entries[0].message)
    else:
        return [Entry(NOBODY, {"role": "system", "content": instruction}), *entries]
    return [*entries[:place], Entry(entries[place].number, changed), *entries[place + 1 :]]


# Parts


def _move_media_out_of_results(entries: list[Entry], accepts: Accepts, adaptation: Adaptation) -> list[Entry]:
    """An image that the template takes only from a user follows the round's last result, in a user message."""
    adapted: list[Entry] = []
    moved: list[Fields] = []
    for place, entry in enumerate(entries):
        number, message = entry
        if type(message["content"]) is list and message["role"] == "tool":
            parts = _without_untaken_media(message["content"], number, moved, accepts, adaptation)
            entry = Entry(number, {**message, "content": parts})
        adapted.append(entry)
        if moved and (place + 1 == len(entries) or entries[place + 1].message["role"] != "tool"):
            adapted.append(Entry(number, {"role": "user", "content": moved}))
            moved = []
    return adapted


def _without_untaken_media(
    parts: list[Fields], number: int, moved: list[Fields], accepts: Accepts, adaptation: Adaptation
) -> list[Fields]:
    """A result's parts, with a line in place of each that is left out, or that `moved` gains."""
    kept: list[Fields] = []
    for part in parts:
        kind = kind_of(part)
        if kind not in MEDIA_KINDS or _gets_a_placeholder(part, "tool", kept, accepts):
            kept.append(part)
        elif _gets_a_placeholder(part, "user", moved, accepts):
            moved.append(part)
            kept += as_parts(_MEDIA_MOVED.format(kind=kind))
            text = f"the template takes no {kind} in a result, so that of message {number} follows in a user message"
            adaptation.note("media_moved", text, number)
        else:
            kept += as_parts(left_out_line(kind))
            adaptation.untaken_media.add(kind)
            text = f"the template takes no {kind}, so the model is told that one is left out of message {number}"
            adaptation.note("media_left_out", text, number)
    return kept


def _gets_a_placeholder(part: Fields, role: str, earlier: list[Fields], accepts: Accepts) -> bool:
    """One that holds the part's address will not do: for a tool's image that is megabytes of base64."""
    name = _type_with_room(plain(part["type"]), role, earlier, accepts)
    return name is not None and not accepts.prints_source(role, name)


def _with_parts_adapted(entry: Entry, accepts: Accepts, adaptation: Adaptation) -> Entry:
    number, message = entry
    if type(message["content"]) is not list:
        return entry
    return Entry(number, {**message, "content": _adapt_parts(message, number, accepts, adaptation)})


def _adapt_parts(message: AnyMessage, index: int, accepts: Accepts, adaptation: Adaptation) -> str | list[Fields]:
    """The message's parts under the types that the template knows. One with no placeholder is left out."""
    kept: list[Fields] = []
    for number, part in enumerate(message["content"]):
        if part["type"] in ("text", "tool_reference"):  # the reader leaves a reference only for a template that defers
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
        separator = accepts.setup.expected.declared.text_part_separator or "\n"  # our own line must stand apart
        return _as_one_text([part["text"] for part in kept], separator)
    return kept


def _as_one_text(texts: list[str], separator: str) -> str:
    """A part that is the blank line between two joined contents needs no separator beside it."""
    groups = groupby(texts, lambda text: text == PARAGRAPH)
    return join_with(PARAGRAPH, [join_with(separator, group) for is_blank, group in groups if not is_blank])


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


# Results


def _with_error_label(entry: Entry, accepts: Accepts, adaptation: Adaptation) -> Entry:
    number, message = entry
    if message.get("is_error") is not True or accepts.results.prints_errors or _says_error(message["content"]):
        return entry
    text = f"the template cannot mark a result as an error, so {_ERROR_LABEL!r} was put before message {number}"
    adaptation.note("error_labelled", text, number)
    return Entry(number, with_text_before(_ERROR_LABEL, message, separator=""))


def _says_error(content: str | list[Fields]) -> bool:
    return isinstance(content, str) and plain(content).lstrip().lower().startswith("error")


# Text, reasoning and calls


def _adapt_content(
    message: AnyMessage, index: int, needs_parts: bool, accepts: Accepts, adaptation: Adaptation
) -> AnyMessage:
    """Put the reasoning, the text and the calls where the template reads them."""
    has_calls = "tool_calls" in message and accepts.calls.is_printed
    if has_calls and message["content"] and isinstance(message["content"], str):
        message = _adapt_text_beside_calls(message, index, accepts, adaptation)
    if needs_parts and isinstance(message["content"], str):
        message = {**message, "content": as_parts(message["content"])}
    if has_calls:
        message = _adapt_calls(message, accepts, adaptation)
    if "reasoning_content" in message:
        message = _adapt_reasoning(message, accepts)
    return message


def _adapt_text_beside_calls(message: AnyMessage, index: int, accepts: Accepts, adaptation: Adaptation) -> AnyMessage:
    """Where the template would drop the text, or print it after the results, it goes before the calls."""
    place = accepts.text_beside_calls
    if place is None:
        return message
    text = message["content"]
    without_text = {**message, "content": ""}
    if not text.strip():
        return without_text
    if place.is_reasoning:
        note = f"the template's place for text beside a call is the reasoning, so that of message {index} is there"
        adaptation.note("text_moved_to_reasoning", note, index)
        as_reasoning = alias_reasoning({"role": "assistant", "reasoning_content": text})
        return merge_replies([without_text, as_reasoning], join=join_with)
    adaptation.splices.put_before(message["tool_calls"][0], text, place, accepts.marker_of_first_calls)
    return without_text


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


def _as_written(call: Fields) -> Fields:
    """The call with the text of its arguments in their place, if that was kept."""
    function = call["function"]
    return with_arguments(call, function.get("arguments_text", function["arguments"]))


def _adapt_calls(message: AnyMessage, accepts: Accepts, adaptation: Adaptation) -> AnyMessage:
    form = accepts.calls
    if form.unescaped_quote is not None:
        message = quote_arguments(message, form.unescaped_quote, adaptation.splices)
    if form.arguments_as_text:
        calls = [with_arguments(call, as_json(call["function"]["arguments"])) for call in message["tool_calls"]]
        message = {**message, "tool_calls": calls}
    if accepts.setup.expected.declared.arguments_as_text != "never":
        message = {**message, "tool_calls": list(map(_as_written, message["tool_calls"]))}
    if message["content"] == "" and form.no_text == "empty string":
        return message  # with the string that it has, which may be traced
    if message["content"] in ("", as_parts("")):
        return form.without_text(message)
    return message
