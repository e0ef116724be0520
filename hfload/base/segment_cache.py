"""Reuse the ids of text that earlier requests held too: a conversation is sent whole again on every turn."""

import sys
import threading

from hfload.base.engine import Engine
from hfload.errors import ArgumentError, show

DEFAULT_CACHE_BYTES = 64 << 20
_BYTES_PER_ID = 40  # a list's slot and an int object
_BYTES_PER_ENTRY = 200  # the dict's slot and two headers

# From a segment, which is the text after a token, to the ids of both.
Entries = dict[str, list[int]]


def require_cache_bytes(cache_bytes: int) -> None:
    """Raise an `ArgumentError` unless the caller's value can be a cache's limit."""
    if type(cache_bytes) is not int or cache_bytes < 0:
        raise ArgumentError(f"cache_bytes={show(cache_bytes)}; pass a number of bytes, or 0 for no cache")


class SegmentCache:
    """Texts are cut before a control token, where encoding the pieces apart is exact.

    It holds two generations of at most half the limit each. A hit in the old one moves to the new one, so what is
    in use survives, and a hit in the new one costs no bookkeeping.
    """

    def __init__(self, engine: Engine, limit: int) -> None:
        self.engine = engine
        self.limit = limit
        self._new: dict[str, Entries] = {}  # by the token that the segments follow
        self._old: dict[str, Entries] = {}
        self._size = 0
        self._lock = threading.Lock()

    def encode(self, text: str, token: str) -> list[int]:
        """The text's ids. It is cut before each `token`."""
        head, *segments = text.split(token)
        recent = self._new.get(token, {})
        found = [recent.get(segment) for segment in segments]
        others = self._find_or_encode(
            token, [segment for segment, known in zip(segments, found, strict=True) if not known]
        )
        ids = self.engine.encode_text(head) if head else []
        for segment, known in zip(segments, found, strict=True):
            ids += known or others[segment]
        self._keep(token, others)
        return ids

    def _find_or_encode(self, token: str, segments: list[str]) -> Entries:
        """The ids of segments that the new generation lacks."""
        old = self._old.get(token, {})
        entries = {segment: old[segment] for segment in segments if segment in old}
        missing = [segment for segment in dict.fromkeys(segments) if segment not in entries]
        if missing:
            encoded = self.engine.encode_texts([token + segment for segment in missing])
            entries.update(zip(missing, encoded, strict=True))
        return entries

    def _keep(self, token: str, entries: Entries) -> None:
        if not self._lock.acquire(blocking=False):  # never wait: after a fork, the holder may not exist
            return
        try:
            for segment, ids in entries.items():
                size = sys.getsizeof(segment) + _BYTES_PER_ID * len(ids) + _BYTES_PER_ENTRY
                if size > self.limit // 2:
                    continue
                if self._size + size > self.limit // 2:
                    self._old = self._new
                    self._new = {}
                    self._size = 0
                self._new.setdefault(token, {})[segment] = ids
                self._size += size
        finally:
            self._lock.release()
