"""Decode id by id, in constant time per id."""

import codecs
from collections.abc import Iterable
from typing import Any

from hfload.base.engine import Engine
from hfload.base.inputs import require_ids
from hfload.errors import ArgumentError, show


class ByteDecoder:
    """For engines whose ids stand for bytes: UTF-8's own incremental decoder holds back a partial character."""

    def __init__(self, engine: Engine, prompt: list[int], include_special: bool) -> None:
        self._pieces = engine.pieces(include_special)
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        self._strip_first = engine.strips_first_space
        self._strip_last = engine.strips_last_space
        self._held_space = ""  # CLIP ends every word with a space, which is shown only once more text follows
        self._emit(self._utf8.decode(b"".join(map(self._pieces.__getitem__, prompt))))

    def push(self, id: int) -> str:
        return self._emit(self._utf8.decode(self._pieces[id]))

    def finish(self) -> str:
        return self._emit(self._utf8.decode(b"", final=True))

    def _emit(self, text: str) -> str:
        if text and self._strip_first:
            text = text.removeprefix(" ")
            self._strip_first = False
        if text and self._strip_last:
            earlier_space = self._held_space
            self._held_space = " " if text.endswith(" ") else ""
            text = earlier_space + text.removesuffix(" ")
        return text


class WindowDecoder:
    """For any other decoder: what an id adds is what it adds to the few ids before it."""

    _CONTEXT = 4  # ids; a character has at most four bytes

    def __init__(self, engine: Engine, prompt: list[int], include_special: bool) -> None:
        self._engine = engine
        self._include_special = include_special
        self._context = [id for id in prompt if self._shown(id)][-self._CONTEXT :]
        self._pending: list[int] = []

    def _shown(self, id: int) -> bool:
        return self._include_special or id not in self._engine.added.special_ids

    def _decode(self, ids: list[int]) -> str:
        return self._engine.decode(ids, include_special=self._include_special)

    def push(self, id: int) -> str:
        if not self._shown(id):
            return ""
        self._decode([id])  # an unknown id fails here, before it is kept
        self._pending.append(id)
        whole = self._decode(self._context + self._pending)
        if not whole.endswith("\ufffd"):
            return self._release(len(self._pending))
        # A run of invalid bytes must not pile up: let go of those that can no longer become a character.
        settled = len(self._pending) - self._CONTEXT
        if settled <= 0:
            return ""
        head = self._decode(self._context + self._pending[:settled])
        if not whole.startswith(head):
            return ""
        tail = self._decode(self._pending[settled:])
        return self._release(settled) if len(head) + len(tail) <= len(whole) else ""

    def finish(self) -> str:
        return self._release(len(self._pending))

    def _release(self, count: int) -> str:
        ids = self._context + self._pending[:count]
        text = self._decode(ids)[len(self._decode(self._context)) :]
        if text or not self._context:
            self._context = ids[-self._CONTEXT :]
        del self._pending[:count]
        return text


def decoder_for(engine: Engine, prompt: list[int], include_special: bool) -> ByteDecoder | WindowDecoder:
    """A decoder for the ids that follow `prompt`."""
    if engine.decodes_bytes:
        return ByteDecoder(engine, prompt, include_special)
    return WindowDecoder(engine, prompt, include_special)


def read_stops(stop: str | Iterable[str | int] | None) -> tuple[str | int, ...]:
    """The caller's stop strings and ids. None, as an API request has it, is no stop."""
    if stop is None:
        return ()
    is_single = isinstance(stop, str) or not isinstance(stop, Iterable)
    stops: tuple[Any, ...] = (stop,) if is_single else tuple(stop)
    for item in stops:
        if type(item) is not int and not (isinstance(item, str) and item):
            raise ArgumentError(f"stop={show(stop)}; pass ids, or strings that are not empty")
    return stops


class StopBeginnings:
    """The beginnings of some stop strings. Text that ends in one is held back until more text settles it."""

    def __init__(self, stops: list[str]) -> None:
        self._beginnings = {stop[:length] for stop in stops for length in range(1, len(stop))}
        self._longest = max(map(len, stops), default=0)

    def start_in(self, text: str) -> int:
        """Where the text's end begins to spell a stop string; its length if nowhere.

        >>> StopBeginnings(["fox"]).start_in("red fo")
        4
        """
        for start in range(max(len(text) - self._longest, 0), len(text)):
            if text[start:] in self._beginnings:
                return start
        return len(text)


class Stream:
    """Decodes one reply id by id. `Tokenizer.stream` makes one: `push` each sampled id, then `finish`.

    It holds back a partial character and the possible start of a stop string. The text ends before the first stop.

        >>> stream = tok.stream(stop=["fox"])
        >>> "".join(stream.push(id) for id in tok.encode("the red fox plays")) + stream.finish()
        'the red '
        >>> stream.stopped
        True

    Attributes:
        stopped: Whether a stop string or a stop id has been met. Later ids are passed over.
    """

    def __init__(
        self, engine: Engine, prompt_ids: Iterable[int], include_special: bool, stop: str | Iterable[str | int] | None
    ) -> None:
        stops = read_stops(stop)
        self._stops = [item for item in stops if isinstance(item, str)]
        self._decoder = decoder_for(engine, require_ids(prompt_ids), include_special)
        # A special token named as a stop must stop the stream even when it is not shown.
        self._stop_ids = {engine.added.special[text] for text in self._stops if text in engine.added.special}
        self._stop_ids.update(item for item in stops if isinstance(item, int))
        self._beginnings = StopBeginnings(self._stops)
        self._held = ""
        self.stopped = False

    def push(self, id: int) -> str:
        """Take the next id, and return the text that is now certain, which may be empty.

            >>> stream = tok.stream()
            >>> [stream.push(id) for id in tok.encode("ñ")]
            ['', 'ñ']

        Raises:
            TokenError: The id is not in the vocabulary. The stream is unharmed.
        """
        if self.stopped:
            return ""
        if type(id) is not int:
            id = require_ids([id])[0]
        if id in self._stop_ids:
            text = self.finish()
            self.stopped = True
            return text
        text = self._decoder.push(id)
        return self._release(text, final=False) if self._stops else text

    def finish(self) -> str:
        """Return the text that is still held back. A partial character becomes U+FFFD.

        >>> stream = tok.stream(stop=["a fox"])
        >>> stream.push(tok.token_to_id("a")), stream.finish()
        ('', 'a')
        """
        if self.stopped:
            return ""
        return self._release(self._decoder.finish(), final=True)

    def _release(self, new: str, final: bool) -> str:
        text = self._held + new
        if found := [at for stop in self._stops if (at := text.find(stop)) >= 0]:
            self.stopped = True
            return text[: min(found)]
        end = len(text) if final else self._beginnings.start_in(text)
        self._held = text[end:]
        return text[:end]
