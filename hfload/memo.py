"""Dicts of worked-out values: one that cannot grow without bound, and one that fills itself."""

from collections.abc import Callable
from typing import Generic, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class Memo(Generic[Key, Value]):
    """Forgets everything once it is full. It takes no lock, so it is safe across threads and forks.

    A value must depend on its key alone. Then forgetting it, or two threads working it out at once, costs only time.

    >>> lengths = Memo(capacity=100)
    >>> lengths.get("word", lambda: len("word"))
    4
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._values: dict[Key, Value] = {}

    def __len__(self) -> int:
        return len(self._values)

    def get(self, key: Key, compute: Callable[[], Value]) -> Value:
        """The value for this key, which `compute` works out unless it is remembered."""
        try:
            return self._values[key]
        except KeyError:
            pass  # so that an error in `compute` is not reported as following from this one
        value = compute()
        if len(self._values) >= self._capacity:
            self._values.clear()
        return self._values.setdefault(key, value)


class Table(dict[Key, Value]):
    """A dict that fills itself, so that `map(table.__getitem__, ids)` runs at C speed."""

    def __init__(self, compute: Callable[[Key], Value]) -> None:
        self.compute = compute

    def __missing__(self, key: Key) -> Value:
        value = self.compute(key)
        self[key] = value
        return value
