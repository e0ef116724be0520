"""Decode id by id, in constant time per id."""

import codecs
from bisect import bisect_right
from collections.abc import Iterable
from typing import Any

from hfload.base.engine import Engine
from hfload.base.inputs import require_ids
from hfload.errors import ArgumentError, show


class ByteDecoder:
    """For engines whose ids stand for bytes. It holds back a partial character.

    Attributes:
        has_broken_character: Some bytes made no character, and came out as U+FFFD.
    """

    def __init__(self, engine: Engine, prompt: list[int], include_special: bool) -> None:
        self._pieces = engine.pieces(include_special)
        self._unfinished = b""  # the start of a character
        self._strip_first = engine.strips_first_space
        self._strip_last = engine.strips_last_space
        self._held_space = ""  # CLIP ends every word with a space, which is shown only once more text follows
        self._decode(b"".join(map(self._pieces.__getitem__, prompt)))
        self.has_broken_character = False

    def push(self, id: int) -> str:
        piece = self._pieces[id]
        if piece.isascii() and not (self._unfinished or self._strip_first or self._strip_last):
            return piece.decode()
        return self._decode(piece)

    def finish(self) -> str:
        return self._decode(b"", is_final=True)

    def _decode(self, new: bytes, is_final: bool = False) -> str:
        data = self._unfinished + new
        try:
            text, length = codecs.utf_8_decode(data, "strict", is_final)
        except UnicodeDecodeError:
            text, length = codecs.utf_8_decode(data, "replace", is_final)
            self.has_broken_character = True
        self._unfinished = data[length:]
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
        self.has_broken_character = False  # without the bytes, any U+FFFD is taken for one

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
        self.has_broken_character |= "\ufffd" in text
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


class StopFinder:
    """Cuts a text that comes in pieces before the first stop to be complete, which is the same however it is pieced.

        >>> finder = StopFinder(["information", "form"])
        >>> finder.cut("an inf"), finder.cut("ormation"), finder.found
        ('an ', 'in', 'form')

    Attributes:
        found: The stop that was met, if any.
        rest: The text that was not passed on: the possible start of a stop, or the stop and all after it.
    """

    def __init__(self, stops: Iterable[str]) -> None:
        self.found: str | None = None
        self.rest = ""
        self._stops = sorted(stops)
        self._longest = max(map(len, self._stops), default=0)
        self.first_characters = frozenset(stop[0] for stop in self._stops)

    def cut(self, new: str) -> str:
        """The text that is now known to precede the stop."""
        text = self.rest + new
        if not self.rest and self.first_characters.isdisjoint(new):
            return new
        found = [(start + len(stop), start, stop) for stop in self._stops if (start := text.find(stop)) >= 0]
        if found:
            _, end, self.found = min(found)
        else:
            end = self.unfinished_start(text)
        self.rest = text[end:]
        return text[:end]

    def release(self) -> str:
        """Give up the `rest`, and look for a stop afresh."""
        rest = self.rest
        self.rest = ""
        self.found = None
        return rest

    def unfinished_start(self, text: str, at: int = 0) -> int:
        """Where the text's end, from `at` on, begins to spell a stop that more text may finish. Its length if nowhere.

        >>> StopFinder(["fox"]).unfinished_start("red fo")
        4
        """
        for start in range(max(len(text) - self._longest + 1, at), len(text)):
            if text[start] in self.first_characters:
                following = bisect_right(self._stops, text[start:])
                if following < len(self._stops) and self._stops[following].startswith(text[start:]):
                    return start
        return len(text)


class Stream:
    """Decodes one reply id by id. `Tokenizer.stream` makes one: `push` each sampled id, then `finish`.

    It holds back a partial character and the possible start of a stop string. The text ends before the first stop
    to be complete.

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
        stop_strings = [item for item in stops if isinstance(item, str)]
        self._decoder = decoder_for(engine, require_ids(prompt_ids), include_special)
        # A special token named as a stop must stop the stream even when it is not shown.
        self._stop_ids = {engine.added.special[text] for text in stop_strings if text in engine.added.special}
        self._stop_ids.update(item for item in stops if isinstance(item, int))
        self._finder = StopFinder(stop_strings) if stop_strings else None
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
        return self._before_stop(self._decoder.push(id))

    def finish(self) -> str:
        """Return the text that is still held back. A partial character becomes U+FFFD.

        >>> stream = tok.stream(stop=["a fox"])
        >>> stream.push(tok.token_to_id("a")), stream.finish()
        ('', 'a')
        """
        if self.stopped:
            return ""
        text = self._before_stop(self._decoder.finish())
        if self._finder and not self.stopped:
            text += self._finder.release()
        return text

    def _before_stop(self, new: str) -> str:
        if self._finder is None:
            return new
        text = self._finder.cut(new)
        self.stopped = self._finder.found is not None
        return text
