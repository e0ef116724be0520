"""Decode id by id, in constant time per id."""

import codecs
from collections.abc import Iterable

from hfload.base.engine import Engine, require_ids
from hfload.errors import ArgumentError, show


class ByteDecoder:
    """For engines whose ids stand for bytes: UTF-8's own incremental decoder holds back a partial character."""

    def __init__(self, engine: Engine, prompt: list[int], include_special: bool) -> None:
        self._pieces = engine.pieces(include_special)
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        self._strip_first, self._strip_last, self._space = engine.strips_first_space, engine.strips_last_space, ""
        self._emit(self._utf8.decode(b"".join(map(self._pieces.__getitem__, prompt))))

    def push(self, id: int) -> str:
        return self._emit(self._utf8.decode(self._pieces[id]))

    def finish(self) -> str:
        return self._emit(self._utf8.decode(b"", final=True))

    def _emit(self, text: str) -> str:
        if text and self._strip_first:
            text, self._strip_first = text.removeprefix(" "), False
        if text and self._strip_last:
            text, self._space = self._space + text.removesuffix(" "), " " * text.endswith(" ")
        return text


class WindowDecoder:
    """For any other decoder: what an id adds is what it adds to the few ids before it."""

    _CONTEXT = 4

    def __init__(self, engine: Engine, prompt: list[int], include_special: bool) -> None:
        self._engine, self._include_special = engine, include_special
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
        if settled > 0 and whole.startswith(head := self._decode(self._context + self._pending[:settled])):
            tail = self._decode(self._pending[settled:])
            return self._release(settled) if len(head) + len(tail) <= len(whole) else ""
        return ""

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
    return (ByteDecoder if engine.decodes_bytes else WindowDecoder)(engine, prompt, include_special)


class Stream:
    """`push` each sampled id, then `finish`. The text ends before the first stop, and `stopped` turns true."""

    def __init__(
        self, engine: Engine, prompt_ids: Iterable[int], include_special: bool, stop: str | Iterable[str | int]
    ) -> None:
        stops = (stop,) if isinstance(stop, str) or not isinstance(stop, Iterable) else tuple(stop)
        if not all(type(item) is int or (item and isinstance(item, str)) for item in stops):
            raise ArgumentError(f"stop={show(stop)}; pass ids, or strings that are not empty")
        self._stops = [item for item in stops if isinstance(item, str)]
        self._decoder = decoder_for(engine, require_ids(prompt_ids), include_special)
        # A special token named as a stop must stop the stream even when it is not shown.
        self._stop_ids = {engine.added.special[text] for text in self._stops if text in engine.added.special}
        self._stop_ids.update(item for item in stops if isinstance(item, int))
        self._starts = {text[:length] for text in self._stops for length in range(1, len(text))}
        self._longest = max(map(len, self._stops), default=0)
        self._held = ""
        self.stopped = False

    def push(self, id: int) -> str:
        if self.stopped:
            return ""
        if type(id) is not int:
            id = require_ids([id])[0]
        if id in self._stop_ids:
            text, self.stopped = self.finish(), True
            return text
        text = self._decoder.push(id)
        return self._release(text, final=False) if self._stops else text

    def finish(self) -> str:
        return "" if self.stopped else self._release(self._decoder.finish(), final=True)

    def _release(self, new: str, final: bool) -> str:
        text = self._held + new
        if found := [at for stop in self._stops if (at := text.find(stop)) >= 0]:
            self.stopped = True
            return text[: min(found)]
        candidates = () if final else range(max(len(text) - self._longest, 0), len(text))
        end = next((at for at in candidates if text[at:] in self._starts), len(text))
        self._held = text[end:]
        return text[:end]
