"""The template's operations, done so that spans survive them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from markupsafe import Markup

from hfload.chat.sandbox.objects import Namespace, namespace_values
from hfload.chat.sandbox.runtime import Runtime
from hfload.chat.tracing.carrying import carry
from hfload.chat.tracing.spans import (
    GENERATION,
    Traced,
    blur,
    join,
    join_with,
    plain,
    slice_traced,
    spans_of,
    with_spans,
)
from hfload.chat.tracing.tracer import Whole

_PRINTS_ITS_ARGUMENTS = frozenset({"+", "%", "format", "tojson"})
_SPLITS = frozenset({"split", "rsplit", "splitlines", "partition", "rpartition"})
_TRIMS_BOTH_ENDS = frozenset({"strip", "trim"})
_TRIMS_THE_START = frozenset({"lstrip", "removeprefix"})
_TRIMS_THE_END = frozenset({"rstrip", "removesuffix"})
_KEEPS_POSITIONS = frozenset({"lower", "upper", "capitalize", "title", "casefold", "swapcase", "safe", "string"})


class TracingRuntime(Runtime):
    """Runs a template on a `Tracer`'s data. `wholes` are that tracer's."""

    __slots__ = ("wholes",)

    def __init__(self, characters: int, messages: int, wholes: Mapping[int, Whole] | None = None) -> None:
        self.wholes = wholes or {}
        super().__init__(characters, messages, {id(whole.untraced) for whole in self.wholes.values()})

    def filter(self, name: str, value: Any, /, *args: Any, **kwargs: Any) -> Any:
        whole = self.wholes.get(id(value))
        if whole is None or name != "tojson" or args or "separators" in kwargs:
            return super().filter(name, value, *args, **kwargs)
        text = super().filter(name, whole.untraced, **kwargs) if kwargs else self.tojson(whole.untraced)
        return with_spans(text, [(0, len(text), origin) for origin in whole.origins])

    def trim(self, value: Any) -> Any:
        if type(value) is not Traced:
            return super().trim(value)
        trimmed = super().trim(plain(value))
        start = len(value) - len(str.lstrip(value)) if trimmed else 0
        return slice_traced(value, start, start + len(trimmed))

    def add(self, *operands: Any) -> Any:
        for operand in operands:
            if type(operand) is not str and type(operand) is not Traced:
                return self.add_any(*operands)
        return self.made(join(operands))

    add_checked = add

    def concat(self, chunks: Iterable[str]) -> str:
        chunks = list(chunks)
        self.need(sum(map(len, chunks)))
        text: str = self.made(join(chunks))
        return text

    def generation(self, body: str) -> str:
        return with_spans(body, [*spans_of(body), (0, len(body), GENERATION)])

    def apply(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Every filter, method and operator that may make new text comes through here."""
        return self.made(_apply(name, function, args, kwargs))


def _apply(name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    subject, *others = args
    if name == "join" and isinstance(subject, str) and len(others) == 1 and type(others[0]) is list:
        items = others[0]
        if any(isinstance(item, Markup) for item in (subject, *items)):
            return carry(function, *args, **kwargs)
        function(*args)  # for its errors
        return join_with(subject, items)
    if type(subject) is Namespace and name in ("str", "string"):
        return carry(lambda values: str(Namespace(values)), namespace_values(subject))
    if spans_of(subject) and name not in _PRINTS_ITS_ARGUMENTS:
        return _apply_to_text(name, function, subject, others, kwargs)
    return carry(function, *args, **kwargs)


def _apply_to_text(name: str, function: Callable[..., Any], text: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Run a string's method or filter, and work out from its name where the spans go."""
    result = function(text, *args, **kwargs)
    if name in _SPLITS:
        separator = args[0] if args else kwargs.get("sep")
        if not isinstance(separator, str):
            separator = ""  # it splits at whitespace or at line ends
        keeps_separator = name in ("partition", "rpartition")
        return type(result)(_traced_pieces(text, result, separator, keeps_separator))
    if not isinstance(result, str):
        return result
    if name in _TRIMS_BOTH_ENDS:
        trimmed_at_start = len(text) - len(str.lstrip(text, *args, *kwargs.values()))
        return _traced_part(text, result, trimmed_at_start if result else 0)
    if name in _TRIMS_THE_START:
        return _traced_part(text, result, len(text) - len(result))
    if name in _TRIMS_THE_END:
        return _traced_part(text, result, 0)
    if name in _KEEPS_POSITIONS and len(result) == len(text):
        return with_spans(result, spans_of(text))
    if name == "replace" and not kwargs and args[0] and isinstance(args[0], str) and isinstance(args[1], str):
        return _traced_replacement(text, result, *args)
    return carry(function, text, *args, **kwargs)


def _traced_part(text: str, part: str, start: int) -> str:
    """`part`, which stands at `start` in `text`, with its spans."""
    traced = slice_traced(text, start, start + len(part))
    return with_spans(part, spans_of(traced)) if isinstance(part, Markup) else traced


def _traced_replacement(text: str, result: str, old: str, new: str, count: int | None = None) -> str:
    """Replacing is splitting and joining again."""
    pieces = str.split(text, old, -1 if count is None else count)
    replaced = join_with(new, _traced_pieces(text, pieces, old, keeps_separator=False))
    if replaced != result:  # Markup escapes what is put into it
        return blur(result, spans_of(text))
    return with_spans(result, spans_of(replaced))


def _traced_pieces(text: str, pieces: Iterable[str], separator: str, keeps_separator: bool) -> list[str]:
    """Find a split's pieces in the text again, and tell the text's origins where they were split."""
    if separator and separator in text:
        for _, _, origin in spans_of(text):
            if origin.text and separator not in origin.split_at:  # GENERATION and BLURRED are shared, and have no text
                origin.split_at += (plain(separator),)
    found = []
    position = 0
    for piece in pieces:
        position = str.find(text, piece, position)
        found.append(slice_traced(text, position, position + len(piece)))
        position += len(piece)
        if not keeps_separator:
            position += len(separator)
    return found
