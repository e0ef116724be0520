"""Tell from an ordinary render which of the caller's objects are in the prompt, whole.

This is the shortcut past tracing, and it is sound by construction. It never searches for a text, which could find the
template's own "user" or another message's "yes". It goes by identity:

1. The request's reader gave each text a new object of its own (`unshared`).
2. A printed object is itself an item of the render's output.
3. The runtime lists what each new string was made of, but only for operations that drop nothing except outer
   whitespace: concatenating, trimming, and printing as JSON or as a Python value.
4. The list keeps all those objects alive, so no `id` is used twice.

An object that can be reached from the output through that list is therefore in the prompt. For any other, nothing is
known, and the request is traced. Nothing is kept between renders, so no earlier request can change the answer.
"""

from collections.abc import Callable, Container, Sequence
from typing import Any

from hfload.chat.sandbox.runtime import Runtime

_PRINTS_WHOLE = frozenset({"tojson", "string", "safe"})
_TRIMS = frozenset({"strip", "lstrip", "rstrip"})

# A template that piles the prompt up in one variable makes every prefix of it. Past this many characters, recording
# stops.
_BASE_CAPACITY = 100_000
_CAPACITY_PER_CHARACTER = 8
_CAPACITY_PER_MESSAGE = 1_500  # for its markers, which each macro around them copies


class RecordingRuntime(Runtime):
    """Runs a template on plain strings, and records what its new strings are made of."""

    __slots__ = ("_capacity", "_made_of")

    def __init__(self, characters: int, messages: int, given: Container[int] = ()) -> None:
        Runtime.__init__(self, characters, messages, given)
        self._made_of: list[tuple[str, Sequence[Any]]] = []
        self._capacity = _BASE_CAPACITY + _CAPACITY_PER_CHARACTER * characters + _CAPACITY_PER_MESSAGE * messages

    def printed_ids(self) -> set[int]:
        """After the render: the `id` of each object that is in the prompt whole."""
        printed = set(map(id, self.output))
        for text, parts in reversed(self._made_of):
            if id(text) in printed:
                printed.update(map(id, parts))
        return printed

    def built(self, text: str, parts: Sequence[Any]) -> str:
        self._record(text, parts)
        return Runtime.built(self, text, parts)

    def _record(self, result: Any, parts: Sequence[Any]) -> None:
        # Python shares strings of one character, so such a result might be mistaken for the template's own.
        if isinstance(result, str) and 1 < len(result) <= self._capacity:
            self._capacity -= len(result)
            self._made_of.append((result, parts))

    def add_any(self, *operands: Any) -> Any:
        result = super().add_any(*operands)
        self._record(result, operands)
        return result

    def text(self, value: Any) -> str:
        result = super().text(value)
        if result is not value:
            self._record(result, self._with_its_contents(value))
        return result

    def filter(self, name: str, value: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = super().filter(name, value, *args, **kwargs)
        if result is value:
            return result
        if name in _PRINTS_WHOLE:
            self._record(result, self._with_its_contents(value))
        elif name == "trim" and not args and not kwargs:
            self._record(result, (value,))
        return result

    def apply(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        result = super().apply(name, function, *args, **kwargs)
        if name in _TRIMS and all(isinstance(trimmed, str) and trimmed.isspace() for trimmed in args[1:]):
            self._record(result, args[:1])
        return result

    def _with_its_contents(self, value: Any) -> list[Any]:
        """The value and all that is in it, down to the tools and arguments in `given`, which count as one object."""
        found = [value]
        for item in found:
            if id(item) in self.given:
                continue
            if type(item) is dict:
                found += item
                found += item.values()
            elif type(item) in (list, tuple):
                found += item
        return found
