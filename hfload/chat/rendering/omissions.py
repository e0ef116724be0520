"""Find what a template left out, from the spans of a traced render: a text with no span is not in the prompt."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter, itemgetter
from typing import Any

from hfload.chat.rendering.adaptation import Window
from hfload.chat.request import MEDIA_KEYS, AnyMessage, Fields, Request, function_of
from hfload.chat.tracing import NOBODY, Origin, plain, spans_of, without_whitespace
from hfload.conventions import MARKER_OPENERS
from hfload.errors import show
from hfload.lazy import lazy
from hfload.notes import Note

# By message and then by text, the start and end of each marker that the template must not see.
StrayMarkers = dict[int, dict[str, list[tuple[int, int]]]]

# A marker with one of these characters before or after it is a word of the text.
_BEFORE_A_MENTION = " `'\"(\\"
_AFTER_A_MENTION = " `'\"),.;:?"
_CODE_FENCE = "```"
_ORIGIN = itemgetter(2)  # of a span
_ITEM = attrgetter("message", "kind", "item")  # of an origin


@dataclass(slots=True)
class Omissions:
    lost: list[str] = field(default_factory=list)  # what `on_loss` applies to, such as "message 2 (system)"
    notes: list[Note] = field(default_factory=list)  # what was left out, but is no loss
    text_was_altered: bool = False  # a message's text was cut up, so it may have been joined in new ways


class _Printed:
    """What a traced prompt holds of each string of the request."""

    def __init__(self, traced: str) -> None:
        self.text = plain(traced)
        self._spans = spans_of(traced)
        self.unbroken = {origin for start, end, origin in self._spans if end - start >= len(origin.text)}
        self.origins = set(map(_ORIGIN, self._spans))
        self._items = set(map(_ITEM, self.origins))

    @lazy
    def pieces(self) -> dict[Origin, list[str]]:
        """The text of each span, by its origin."""
        pieces: dict[Origin, list[str]] = {}
        for start, end, origin in self._spans:
            pieces.setdefault(origin, []).append(self.text[start:end])
        return pieces

    def has(self, message: int, kind: str, item: int = 0) -> bool:
        """Whether any string of this kind was printed, of this message's call or of this tool."""
        return (message, kind, item) in self._items


def find_omissions(request: Request, origins: list[Origin], traced: str, window: Window) -> Omissions:
    """`origins` are those of all the strings that the template was given."""
    printed = _Printed(traced)
    found = Omissions()
    for origin in origins:
        if (origin in printed.unbroken and not origin.split_at) or origin.message < window.already_encoded:
            continue
        if origin.kind == "content" and origin.text:
            _check_text(origin, request, printed, found)
        elif origin.kind == "media" and not printed.has(origin.message, "media"):
            found.lost.append(f"the images or audio of message {origin.message}")
    found.lost += _missing_calls(request, origins, printed, window)

    last = len(request.messages) - 1
    if request.messages[last].get("reasoning_content") and not printed.has(last, "reasoning"):
        found.notes.append(last_reasoning_dropped(last))
    if request.tools and not window.already_encoded:
        found.lost += _missing_items("tool", request.tools, printed)
    if request.documents and not window.already_encoded:
        found.lost += _missing_items("document", request.documents, printed)
    return found


def last_reasoning_dropped(last: int) -> Note:
    return Note("reasoning_dropped", f"the template does not print the reasoning of the last message, {last}")


def _check_text(origin: Origin, request: Request, printed: _Printed, found: Omissions) -> None:
    found.text_was_altered |= bool(origin.split_at)
    if origin in printed.unbroken or printed.has(origin.message, "data"):
        return
    index = origin.message
    message = request.messages[index]
    pieces = printed.pieces.get(origin, [])
    found.text_was_altered |= len(pieces) > 1

    if not _is_all_there(origin, pieces, printed.text, message):
        place = f"{request.conversation.place_of(index)} ({message['role']})"
        found.lost.append(f"some of {place}" if pieces else place)


def _is_all_there(origin: Origin, pieces: list[str], prompt: str, message: AnyMessage) -> bool:
    """Whether the pieces, which are all parts of a text, are as long as what must be printed of it.

    Three things may go: whitespace, a marker that the template removes, such as SmolLM3's /think, and the reasoning
    that a reply begins with.
    """
    is_letter_by_letter = len(pieces) > 1 and all(len(piece) <= 1 for piece in pieces)
    if is_letter_by_letter and origin.text.strip() not in prompt:  # the template took it for a list of parts
        return False
    printed = len(without_whitespace("".join(pieces)))
    reasoning_end = _leading_reasoning_end(origin, message)
    answer = _visible_length(origin.text[reasoning_end:], origin)
    # The reasoning may go as a whole, but not in part.
    if answer <= printed <= len(without_whitespace(origin.text[reasoning_end:])):
        return True
    return printed >= answer + _visible_length(origin.text[:reasoning_end], origin, openers=True)


def _visible_length(text: str, origin: Origin, openers: bool = False) -> int:
    """Without whitespace and the markers that the origin was split at; with `openers`, also <think> for </think>."""
    for separator in origin.split_at:
        text = text.replace(separator, "")
        if openers and separator[0] in MARKER_OPENERS:
            text = text.replace(separator.replace("/", ""), "")
    return len(without_whitespace(text))


def _leading_reasoning_end(origin: Origin, message: AnyMessage) -> int:
    """Where the block of reasoning ends that a reply's text begins with, going by the markers that it was split at.

    Qwen3 splits at </think> and keeps the rest:

        <think>Hm</think>Yes                        the block ends before "Yes"
        Hm</think>Yes                               likewise; the prompt had opened it
        Split the text on </think> first.           0, because the marker is a word of the text
        Use <think>this</think>form.                0, because text comes before the opener
    """
    text = origin.text
    markers = [marker for marker in _markers_of(origin) if marker in text]
    if message["role"] != "assistant" or not markers:
        return 0
    closer = max(markers, key=lambda marker: ("/" in marker, text.index(marker)))
    places = [found.span() for found in re.finditer(re.escape(closer), text)]
    unmentioned = (end for start, end in places if not _is_a_mention(text, start, end))
    openers = tuple(marker for marker in markers if marker != closer)
    if text.lstrip().startswith(openers):
        return next(unmentioned, places[0][1])
    end = next(unmentioned, 0)
    is_in_code = text.count(_CODE_FENCE, 0, end) % 2
    has_opener = any(opener in text[:end] for opener in openers)
    return 0 if is_in_code or has_opener or message.get("reasoning_content") else end


def _markers_of(origin: Origin) -> list[str]:
    """The markers that the template split a text at, and for a closer such as </think> its opener too."""
    markers = [separator for separator in origin.split_at if separator[0] in MARKER_OPENERS]
    return list(dict.fromkeys([*markers, *(marker.replace("/", "") for marker in markers)]))


def _is_a_mention(text: str, start: int, end: int) -> bool:
    return (start > 0 and text[start - 1] in _BEFORE_A_MENTION) or (end < len(text) and text[end] in _AFTER_A_MENTION)


def stray_markers(request: Request, origins: list[Origin], traced: str) -> StrayMarkers:
    """The markers at which the template cut a text that only speaks of them, or so that some of it was lost."""
    cut = [origin for origin in origins if origin.split_at and origin.kind == "content"]
    if not cut:
        return {}
    printed = _Printed(traced)
    found: StrayMarkers = {}
    for origin in cut:
        message = request.messages[origin.message]
        places = _places_of_stray_markers(origin, message)
        is_mentioned = message["role"] == "assistant" and any(_is_a_mention(origin.text, *place) for place in places)
        if places and (
            is_mentioned or not _is_all_there(origin, printed.pieces.get(origin, []), printed.text, message)
        ):
            found.setdefault(origin.message, {})[origin.text] = places
    return found


def _places_of_stray_markers(origin: Origin, message: AnyMessage) -> list[tuple[int, int]]:
    """Each marker in the text but those that open and close its leading reasoning."""
    markers = _markers_of(origin)
    if not markers:
        return []
    text = origin.text
    places = [found.span() for found in re.finditer("|".join(map(re.escape, markers)), text)]
    block_start = len(text) - len(text.lstrip())
    block_end = _leading_reasoning_end(origin, message)
    return [(start, end) for start, end in places if not block_end or (start != block_start and end != block_end)]


def _missing_calls(request: Request, origins: list[Origin], printed: _Printed, window: Window) -> list[str]:
    """A call counts as printed if all its arguments are. One with none has only its name or its id to show."""
    if "tool_calls" not in set().union(*request.messages):
        return []
    # An origin that the template was not given stands for all of a call's arguments, printed as JSON.
    wholes = printed.origins.difference(origins)
    printed_whole = {(origin.message, origin.item) for origin in wholes if origin.kind == "arguments"}
    unprinted: dict[tuple[int, int], set[str]] = {}
    for origin in origins:
        if origin.kind == "arguments" and origin not in printed.origins and origin.text.strip():
            unprinted.setdefault((origin.message, origin.item), set()).add(origin.text)

    missing = []
    for index, message in enumerate(request.messages):
        if "tool_calls" not in message or index < window.already_encoded:
            continue
        for number, call in enumerate(message["tool_calls"]):
            if (index, number) in printed_whole:
                continue
            function = call["function"]
            has_arguments = any(value is not None for value in function["arguments"].values())
            telling_kinds = ("arguments",) if has_arguments else ("name", "id")
            is_begun = any(printed.has(index, kind, number) for kind in telling_kinds)
            left_out = unprinted.get((index, number))
            is_cut = left_out and not left_out <= _needless_keys(function["arguments"])
            if not is_begun or is_cut:
                which = f"tool call {number} ({show(function['name'], 42)}) of {request.conversation.place_of(index)}"
                missing.append(f"some arguments of {which}" if is_begun else which)
    return missing


def _needless_keys(arguments: Fields) -> set[str]:
    """MiniMax M3 writes no key whose value is null, and Llama 3.1 only the value of its code interpreter's one key."""
    return {*_keys_of_nulls(arguments), *(arguments if len(arguments) == 1 else ())}


def _keys_of_nulls(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from (key for key, inner in value.items() if inner is None)
        value = list(value.values())
    for inner in value if isinstance(value, list) else ():
        yield from _keys_of_nulls(inner)


def _missing_items(noun: str, items: list[Fields], printed: _Printed) -> list[str]:
    """The tools or documents of which nothing was printed."""
    missing = [number for number, item in enumerate(items) if item and not printed.has(NOBODY, noun, number)]
    # A deferred tool is printed with the search that found it, so it goes when truncation takes that.
    missing = [number for number in missing if function_of(items[number]).get("defer_loading") is not True]
    if missing and len(missing) == len(items):
        return [f"the {noun}s"]
    return [f"{noun} {number}" for number in missing]


def lost_reasoning(request: Request, traced: str) -> list[int]:
    """The indices of the replies whose reasoning is not in the prompt, be it a field or a block in their text.

    That is by design in most templates, once a later user message follows. It matters only to training.
    """
    printed = _Printed(traced)
    lost = {
        index
        for index, message in enumerate(request.messages)
        if str(message.get("reasoning_content", "")).strip() and not printed.has(index, "reasoning")
    }
    for origin in printed.pieces:
        if origin.kind == "content" and origin.split_at and _lost_its_block(origin, request, printed):
            lost.add(origin.message)
    return [index for index in sorted(lost) if request.messages[index]["role"] == "assistant"]


def _lost_its_block(origin: Origin, request: Request, printed_text: _Printed) -> bool:
    end = _leading_reasoning_end(origin, request.messages[origin.message])
    printed = len(without_whitespace("".join(printed_text.pieces[origin])))
    has_thought = _visible_length(origin.text[:end], origin, openers=True) > 0
    return has_thought and printed <= len(without_whitespace(origin.text[end:]))


# Telling without a trace that everything was printed. Each test asks at least as much as its counterpart above, so a
# request that passes would get no omission and no note there. A request that fails is not at fault: it is only traced.


def shows_everything(messages: Sequence[AnyMessage], tools: Sequence[Fields], printed: set[int]) -> bool:
    """`messages` and `tools` are the very objects that the template was given, and `printed` a `RecordingRuntime`'s."""
    for message in messages:
        content = message.get("content")
        if content and id(content) not in printed:
            may_be_data = message["role"] == "tool"  # a result's own list is no list of parts
            if may_be_data or not _shows_parts(content, printed):
                return False
        if len(message) == 2 and content:  # it has only a role besides
            continue
        for call in message.get("tool_calls", ()):
            if not _shows_call(call, printed):
                return False
        if not MEDIA_KEYS.isdisjoint(message):
            return False
    last_reasoning = messages[-1].get("reasoning_content") if messages else None
    if last_reasoning and id(last_reasoning) not in printed:
        return False
    return printed.issuperset(map(id, tools)) or all(_shows_tool(tool, printed) for tool in tools)


def _shows_parts(content: str | list[Fields], printed: set[int]) -> bool:
    """Only text is looked for. Adapting has left out, and reported, any other part that gets no placeholder."""
    if isinstance(content, str):
        return False
    return all(not part.get("text") or id(part["text"]) in printed for part in content)


def _shows_call(call: Fields, printed: set[int]) -> bool:
    """Its arguments were printed whole, or one by one. A call with none has only its name to show."""
    function = call["function"]
    arguments = function["arguments"]
    if not arguments or arguments == "{}":
        return id(function["name"]) in printed
    if id(arguments) in printed:
        return True
    if not isinstance(arguments, dict):
        return False
    for key, value in arguments.items():
        has_text = isinstance(value, str | list | dict) and value
        if type(key) is not str or id(key) not in printed or (has_text and id(value) not in printed):
            return False
    return True


def _shows_tool(tool: Fields, printed: set[int]) -> bool:
    function = function_of(tool)
    if id(tool) in printed or id(function) in printed:
        return True
    return "name" in function and id(function["name"]) in printed
