"""Find what a template left out, from the spans of a traced render."""

import json
from collections.abc import Hashable
from itertools import pairwise, repeat
from operator import contains
from typing import Any

from hfload.chat.request.request import Request, tool_name
from hfload.chat.tracing.spans import Origin, plain, spans_of
from hfload.chat.turns.matching import without_whitespace

_SHORT, _NEEDLE = 80, 24


def find_losses(request: Request, origins: list[Origin], rendered: str, notes: list[str]) -> list[str]:
    text = plain(rendered)
    printed: dict[Origin, list[tuple[int, int]]] = {}
    for start, end, origin in spans_of(rendered):
        printed.setdefault(origin, []).append((start, end))
    shown = {(origin.message, origin.kind, origin.item) for origin in printed}
    messages, losses = request.messages, []

    for origin in origins:
        if origin.message < request.settled:
            continue
        if origin.kind == "content" and not _is_whole(
            origin, printed.get(origin), text, messages[origin.message]["role"]
        ):
            if "tool_calls" in messages[origin.message]:
                notes.append(
                    f"the template cannot hold text beside a tool call, so that of message {origin.message} is left out"
                )
            else:
                losses.append(
                    f"{'some of ' * (origin in printed)}message {origin.message} ({messages[origin.message]['role']})"
                )
        elif origin.kind == "media" and (origin.message, "media", 0) not in shown:
            losses.append(f"the images or audio of message {origin.message}")
        elif closer := _unopened_closer(origin, printed.get(origin)):
            notes.append(f"the template took message {origin.message} up to {closer!r} for reasoning, and left it out")
    for index, message in enumerate(messages[request.settled :], request.settled):
        for number, call in enumerate(message.get("tool_calls", ())):
            kinds = ("arguments",) if call["function"]["arguments"] else ("name", "id")
            if not any((index, kind, number) in shown for kind in kinds):
                losses.append(f"tool call {number} ({call['function']['name'][:40]!r}) of message {index}")
    last = len(messages) - 1
    if messages[last].get("reasoning_content") and (last, "reasoning", 0) not in shown:
        notes.append(f"the template does not print the reasoning of the last message, {last}")

    lists = () if request.settled else (("tool", request.tools or []), ("document", request.documents or []))
    for noun, items in lists:
        missing = [number for number, item in enumerate(items) if item and (-1, noun, number) not in shown]
        if missing and len(missing) == len(items):
            losses.append(f"the {noun}s")
        else:
            losses += [f"{noun} {number}" for number in missing]
    return list(dict.fromkeys(losses))


def _is_whole(origin: Origin, places: list[tuple[int, int]] | None, text: str, role: str) -> bool:
    """Trimming, dropping a marker such as /think, and cutting a reply's reasoning off are by design."""
    if places and places[0][1] - places[0][0] >= len(origin.text):
        return True
    if (
        places
        and len(places) > 1
        and all(end - start <= 1 for start, end in places)
        and origin.text.strip() not in text
    ):
        return False  # the template took it for a list, and printed it letter by letter
    expected = origin.text
    for separator in origin.cut_at:
        if role == "assistant" and separator.strip() and separator[0] in "<[◁" and separator in expected:
            survives = places is not None or not expected.rpartition(separator)[2].strip()
            return survives and ("/" not in separator or expected.count(separator) == 1)
        expected = expected.replace(separator, "")
    return sum(len(without_whitespace(text[start:end])) for start, end in places or ()) >= len(
        without_whitespace(expected)
    )


def _unopened_closer(origin: Origin, places: list[tuple[int, int]] | None) -> str | None:
    """A reply that only mentions </think> looks just like one whose prompt opened the reasoning."""
    if origin.kind != "content" or len(places or ()) > 1:
        return None
    closers = (cut for cut in origin.cut_at if cut.startswith("</") and origin.text.partition(cut)[0].strip())
    return next((closer for closer in closers if closer.replace("/", "") not in origin.text), None)


def fingerprint(request: Request, text: str, pieces: list[str], boilerplate: str) -> Hashable | None:
    """A cheap stand-in for a traced render. None if some text is not plainly there.

    Finding a text proves little alone: "a" is in every prompt. It counts only together with an earlier traced render
    that lost nothing of a request with the same fingerprint, which says what follows what, and for texts that the
    template itself might have printed, the exact sequence.
    """
    if request.documents:  # they have no fixed keys, so one that was printed says nothing of the next
        return None
    tools = request.tools or ()
    for tool in tools:
        if (tool_name(tool) or "") not in text:
            return None
    contents = [content for message in request.messages if (content := message["content"])]
    printed: Any = map(id, pieces)  # `in` uses an iterator up, so each search goes on from the last
    if all(map(contains, repeat(printed), map(id, contents))):  # those very strings were printed, in order
        contents = [content for content in contents if len(content) == 1]  # Python shares those with the template
    elif not _found_in_order(contents, text):
        return None
    weak = contents and any(len(text) < _SHORT and (len(text) < 4 or text.strip() in boilerplate) for text in contents)
    shapes = request.conversation.shapes
    sequence = tuple(shapes) if weak else (shapes[0], shapes[-1], frozenset(pairwise(shapes)))
    return sequence, min(len(tools), 2), request.prompt  # each tool's name was found above


def _found_in_order(contents: list[Any], text: str) -> bool:
    position = 0
    for content in contents:
        if type(content) is not str:
            return False
        at = text.find(content[:_NEEDLE], position)  # a long needle is slow to set up
        if at >= 0 and not text.startswith(content, at):
            at = text.find(content, at)
        if at < 0 and (at := text.find(content := content.strip(), position)) < 0:
            at = text.find(content := json.dumps(content, ensure_ascii=False)[1:-1], position)
            if at < 0:
                return False
        position = at + len(content)
    return True
