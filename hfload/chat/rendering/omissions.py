"""Find what a template left out, from the spans of a traced render: a text with no span is not in the prompt."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from hfload.chat.rendering.adaptation import Window
from hfload.chat.request import AnyMessage, Fields, Request, function_of
from hfload.chat.tracing import MEDIA_KEYS, NOBODY, Origin, plain, spans_of, without_whitespace
from hfload.conventions import MARKER_OPENERS
from hfload.errors import show
from hfload.lazy import lazy
from hfload.notes import Note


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
        self._items = {(origin.message, origin.kind, origin.item) for _, _, origin in self._spans}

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
        if origin.message < window.already_encoded:
            continue
        if origin.kind == "content" and (origin.split_at or origin not in printed.unbroken):
            _check_text(origin, request, printed, found)
        elif origin.kind == "media" and not printed.has(origin.message, "media"):
            found.lost.append(f"the images or audio of message {origin.message}")
    found.lost += _missing_calls(request, printed, window)

    last = len(request.messages) - 1
    if request.messages[last].get("reasoning_content") and not printed.has(last, "reasoning"):
        text = f"the template does not print the reasoning of the last message, {last}"
        found.notes.append(Note("reasoning_dropped", text))
    if not window.already_encoded:
        found.lost += _missing_items("tool", request.tools or [], printed)
        found.lost += _missing_items("document", request.documents or [], printed)
    return found


def _check_text(origin: Origin, request: Request, printed: _Printed, found: Omissions) -> None:
    found.text_was_altered |= bool(origin.split_at)
    if origin in printed.unbroken or printed.has(origin.message, "data"):
        return
    index = origin.message
    message = request.messages[index]
    pieces = printed.pieces.get(origin, [])
    found.text_was_altered |= len(pieces) > 1

    if _is_all_there(origin, pieces, printed.text, message["role"]):
        closer = _unopened_closer(origin)
        if closer and len(pieces) <= 1:
            text = f"the template took message {index} up to {closer!r} for reasoning, and left it out"
            found.notes.append(Note("reasoning_dropped", text))
    elif "tool_calls" in message:
        text = f"the template cannot hold text beside a tool call, so that of message {index} is left out"
        found.notes.append(Note("text_beside_call_dropped", text))
    elif pieces:
        found.lost.append(f"some of message {index} ({message['role']})")
    else:
        found.lost.append(f"message {index} ({message['role']})")


def _is_all_there(origin: Origin, pieces: list[str], prompt: str, role: str) -> bool:
    """Whether the pieces, which are all parts of a text, are as long as what must be printed of it.

    Three things may go: whitespace, a marker that the template removes, such as SmolLM3's /think, and the reasoning
    that a reply begins with.
    """
    is_letter_by_letter = len(pieces) > 1 and all(len(piece) <= 1 for piece in pieces)
    if is_letter_by_letter and origin.text.strip() not in prompt:  # the template took it for a list of parts
        return False
    printed = len(without_whitespace("".join(pieces)))
    reasoning_end = _leading_reasoning_end(origin) if role == "assistant" else 0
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


def _leading_reasoning_end(origin: Origin) -> int:
    """Where the block of reasoning ends that a reply's text begins with, going by the markers that it was split at.

    Qwen3 splits at </think> and keeps the rest:

        <think>Hm</think>Yes                        the block ends before "Yes"
        Hm</think>Yes                               likewise; the prompt had opened it
        Models use <think> and </think> tags.       0, because text comes before the opener
        <think>a</think> b </think> c               0, because the template cannot tell which closes it
    """
    text = origin.text
    markers = [separator for separator in origin.split_at if separator[0] in MARKER_OPENERS and separator in text]
    if not markers:
        return 0
    closer = max(markers, key=text.index)
    if "/" in closer and text.count(closer) > 1:
        return 0
    block = text[: text.index(closer)]
    openers = [marker for marker in (*markers, closer.replace("/", "")) if marker in block]
    if openers and not block.lstrip().startswith(tuple(openers)):
        return 0
    return len(block) + len(closer)


def _unopened_closer(origin: Origin) -> str | None:
    """A closer with text before it and no opener: "The tag </think> ends it" looks just like opened reasoning."""
    for separator in origin.split_at:
        has_text_before = origin.text.partition(separator)[0].strip()
        if separator.startswith("</") and has_text_before and separator.replace("/", "") not in origin.text:
            return separator
    return None


def _missing_calls(request: Request, printed: _Printed, window: Window) -> list[str]:
    """A call counts as printed if any of its arguments is. One with none has only its name or its id to show."""
    missing = []
    for index in range(window.already_encoded, len(request.messages)):
        for number, call in enumerate(request.messages[index].get("tool_calls", ())):
            function = call["function"]
            kinds = ("arguments",) if function["arguments"] else ("name", "id")
            if not any(printed.has(index, kind, number) for kind in kinds):
                missing.append(f"tool call {number} ({show(function['name'], 42)}) of message {index}")
    return missing


def _missing_items(noun: str, items: list[Fields], printed: _Printed) -> list[str]:
    """The tools or documents of which nothing was printed."""
    missing = [number for number, item in enumerate(items) if item and not printed.has(NOBODY, noun, number)]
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
        if origin.kind == "content" and origin.split_at and _lost_its_block(origin, printed):
            lost.add(origin.message)
    return [index for index in sorted(lost) if request.messages[index]["role"] == "assistant"]


def _lost_its_block(origin: Origin, printed_text: _Printed) -> bool:
    end = _leading_reasoning_end(origin)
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
        if "tool_calls" in message:
            for call in message["tool_calls"]:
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
    return isinstance(arguments, dict) and any(type(key) is str and id(key) in printed for key in arguments)


def _shows_tool(tool: Fields, printed: set[int]) -> bool:
    function = function_of(tool)
    if id(tool) in printed or id(function) in printed:
        return True
    return "name" in function and id(function["name"]) in printed
