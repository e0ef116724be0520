"""Render with the request's strings traced. Loss, escaping and masks all read the spans of that one render."""

from collections.abc import Callable, Container, Iterable
from typing import Any

from markupsafe import Markup

from hfload.chat.request.request import function_of
from hfload.chat.sandbox.objects import Namespace
from hfload.chat.sandbox.runtime import Runtime, tojson
from hfload.chat.tracing.spans import (
    GENERATION,
    NOBODY,
    Origin,
    Traced,
    blur,
    carry,
    join,
    plain,
    slice_traced,
    spans_of,
    with_spans,
)

_KINDS = {"content": "content", "reasoning_content": "reasoning", "thinking": "reasoning", "reasoning": "reasoning"}
_KINDS |= dict.fromkeys(("image", "images", "audio", "audios", "video", "videos"), "media")  # as Ollama has them
_PIECES = frozenset({"split", "rsplit", "splitlines", "partition", "rpartition"})
_FROM_LEFT = frozenset({"rstrip", "removesuffix"})
_FROM_RIGHT = frozenset({"lstrip", "removeprefix"})
_IN_PLACE = frozenset({"lower", "upper", "capitalize", "title", "casefold", "swapcase", "safe", "string"})


class Tracer:
    """Copies a request's data with every string traced, and keeps the list of origins."""

    def __init__(self) -> None:
        self.origins: list[Origin] = []
        self.wholes: dict[int, Origin] = {}  # by `id`: values that are the caller's through and through

    def data(self, value: Any, message: int, kind: str, item: int = 0) -> Any:
        if type(value) is str:
            text = Traced(value)
            self.origins.append(origin := Origin(message, kind, item, value))
            text._spans = [(0, len(value), origin)]
            return text
        if type(value) is dict:
            return {self.data(k, message, kind, item): self.data(v, message, kind, item) for k, v in value.items()}
        if type(value) in (list, tuple):
            return type(value)([self.data(inner, message, kind, item) for inner in value])
        return value

    def message(self, message: dict[str, Any], index: int) -> dict[str, Any]:
        if len(message) == 2 and type(content := message.get("content")) is str and "role" in message:
            return message | {"content": self.data(content, index, "content")}
        traced = {}
        for key, value in message.items():
            if key == "tool_calls" and type(value) is list:
                value = [self._call(call, index, number) for number, call in enumerate(value)]
            elif key == "content" and type(value) is list:
                value = [self._part(part, index) for part in value]
            elif key != "role":
                value = self.data(value, index, _KINDS.get(key, "label"))
            traced[key if key.isidentifier() else self.data(key, index, "label")] = value
        return traced

    def _part(self, part: Any, index: int) -> Any:
        if type(part) is not dict:
            return self.data(part, index, "content")
        return {
            k if k in ("type", "text") else self.data(k, index, "label"): self.data(
                v, index, "content" if k == "text" else "label"
            )
            for k, v in part.items()
        }

    def _call(self, call: Any, index: int, number: int) -> Any:
        if type(call) is not dict:
            return self.data(call, index, "arguments", number)
        traced = {}
        for key, value in call.items():
            kind = key if key in ("id", "name", "arguments") else "label"
            traced[
                key if key in ("id", "name", "arguments", "type", "function") else self.data(key, index, "label")
            ] = self._call(value, index, number) if key == "function" else self.data(value, index, kind, number)
        return traced

    def variables(self, variables: dict[str, Any]) -> dict[str, Any]:
        """Those that are text for the prompt. One that overrides a named token is meant as a token."""
        return {
            name: self.data(value, NOBODY, "variable")
            for name, value in variables.items()
            if not name.endswith("_token")
        }

    def tools_and_documents(self, tools: list[Any] | None, documents: list[Any] | None) -> dict[str, Any]:
        return {
            "tools": tools and [self._tool(tool, number) for number, tool in enumerate(tools)],
            "documents": documents and [self.data(item, NOBODY, "document", n) for n, item in enumerate(documents)],
        }

    def _tool(self, tool: dict[str, Any], number: int) -> Any:
        traced = self.data(tool, NOBODY, "schema", number)
        for _, _, origin in spans_of(function_of(traced).get("name", traced.get("type"))):
            origin.kind = "tool"
            self.wholes[id(traced)] = origin
        return traced


class TracingRuntime(Runtime):
    __slots__ = ("wholes",)

    def __init__(
        self, characters: int, messages: int, given: Container[int] = (), wholes: dict[int, Origin] | None = None
    ) -> None:
        super().__init__(characters, messages, given)
        self.wholes = wholes or {}

    def filter(self, name: str, value: Any, /, *args: Any, **kwargs: Any) -> Any:
        if name == "tojson" and not args and not kwargs and (origin := self.wholes.get(id(value))):
            self.spend(len(text := self.made(tojson(value))) // 16)
            return with_spans(text, [(0, len(text), origin)])
        return super().filter(name, value, *args, **kwargs)

    def add(self, *operands: Any) -> Any:
        for operand in operands:
            if type(operand) is not str and type(operand) is not Traced:
                return self.add_any(*operands)
        return self.made(join(operands))

    def concat(self, chunks: Iterable[str]) -> str:
        chunks = list(chunks)
        self.need(sum(map(len, chunks)))
        text: str = self.made(join(chunks))
        return text

    def generation(self, body: str) -> str:
        return with_spans(body, [*spans_of(body), (0, len(body), GENERATION)])

    def apply(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        subject = args[0]
        if name == "join" and isinstance(subject, str) and len(args) == 2 and type(args[1]) is list:
            if not any(isinstance(item, Markup) for item in (subject, *args[1])):
                function(*args)  # for its errors
                return self.made(join([part for item in args[1] for part in (subject, item)][1:]))
        elif type(subject) is Namespace and name in ("str", "string"):
            return self.made(carry(lambda values: str(Namespace(values)), subject._values))
        elif isinstance(subject, str) and spans_of(subject) and name not in ("+", "%", "format", "tojson"):
            return self.made(_apply_to_text(name, function, subject, args[1:], kwargs))
        return self.made(carry(function, *args, **kwargs))


def _apply_to_text(
    name: str, function: Callable[..., Any], text: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    result = function(text, *args, **kwargs)
    if name in _PIECES:
        separator = next(iter([*args, kwargs.get("sep")]))
        return type(result)(
            _pieces(text, result, separator if isinstance(separator, str) else None, name.endswith("split"))
        )
    if not isinstance(result, str):
        return result
    if name in ("strip", "trim"):
        start = len(text) - len(str.lstrip(text, *args, *kwargs.values())) if result else 0
    elif name in _FROM_LEFT or name in _FROM_RIGHT:
        start = 0 if name in _FROM_LEFT else len(text) - len(result)
    elif name in _IN_PLACE and len(result) == len(text):
        return with_spans(result, spans_of(text))
    elif name == "replace" and not kwargs and args[0] and all(isinstance(argument, str) for argument in args[:2]):
        pieces = _pieces(
            text, str.split(text, args[0], *(count for count in args[2:] if count is not None)), args[0], True
        )
        replaced = join([part for piece in pieces for part in (args[1], piece)][1:])
        return with_spans(result, spans_of(replaced)) if replaced == result else blur(result, spans_of(text))
    else:
        return carry(function, text, *args, **kwargs)
    piece = slice_traced(text, start, start + len(result))
    return with_spans(result, spans_of(piece)) if isinstance(result, Markup) else piece


def _pieces(text: str, pieces: Iterable[str], separator: str | None, dropped: bool) -> list[str]:
    """Find a split's pieces in the text again. `dropped`: the separators are not among them."""
    if separator and separator in text:
        for _, _, origin in spans_of(text):
            if separator not in origin.cut_at:
                origin.cut_at += (plain(separator),)
    found, position = [], 0
    for piece in pieces:
        position = str.find(text, piece, position)
        found.append(slice_traced(text, position, position + len(piece)))
        position += len(piece) + (len(separator) if dropped and separator else 0)
    return found
