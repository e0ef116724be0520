"""Reuse the ids of text that earlier requests held too: a conversation is sent whole again on every turn."""

import sys
import threading

from hfload.base.engine import Engine

DEFAULT_CACHE_BYTES = 64 << 20
_BYTES_PER_ID, _BYTES_PER_ENTRY = 40, 200  # a list's slot and an int object; the dict's slot and two headers

Entries = dict[str, list[int]]


class SegmentCache:
    """Texts are cut before a control token, where encoding the pieces apart is exact.

    It holds two generations of at most half the limit each. A hit in the old one moves to the new one, so what is
    in use survives, and a hit in the new one costs no bookkeeping.
    """

    def __init__(self, engine: Engine, limit: int) -> None:
        self.engine, self.limit = engine, limit
        self._new: dict[str, Entries] = {}  # by the token that the segments follow
        self._old: dict[str, Entries] = {}
        self._size = 0
        self._lock = threading.Lock()

    def encode(self, text: str, token: str) -> list[int]:
        head, *segments = text.split(token)
        found = list(map(self._new.get(token, {}).get, segments))
        if None in found:
            old = self._old.get(token, {})
            fresh = {segment: old.get(segment) for segment, ids in zip(segments, found, strict=True) if ids is None}
            missing = [segment for segment, ids in fresh.items() if ids is None]
            fresh.update(zip(missing, self.engine.encode_texts([token + segment for segment in missing]), strict=True))
            found = [fresh[segment] if ids is None else ids for segment, ids in zip(segments, found, strict=True)]
            self._keep(token, fresh)  # type: ignore[arg-type]
        result = self.engine.encode_text(head) if head else []
        for ids in found:
            result += ids  # type: ignore[arg-type]
        return result

    def _keep(self, token: str, entries: Entries) -> None:
        if not self._lock.acquire(blocking=False):  # never wait: after a fork, the holder may not exist
            return
        try:
            for segment, ids in entries.items():
                size = sys.getsizeof(segment) + _BYTES_PER_ID * len(ids) + _BYTES_PER_ENTRY
                if size > self.limit // 2:
                    continue
                if self._size + size > self.limit // 2:
                    self._old, self._new, self._size = self._new, {}, 0
                self._new.setdefault(token, {})[segment] = ids
                self._size += size
        finally:
            self._lock.release()
