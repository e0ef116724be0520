"""Dicts of worked-out values: one that cannot grow without bound, and one that fills itself."""

from collections.abc import Callable
from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class Memo(dict[Key, Value]):
    """Forgets everything once it is full. It takes no lock, so it is safe across threads and forks.

    A value must depend on its key alone. Then forgetting it, or two threads working it out at once, costs only time.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity

    def remember(self, key: Key, value: Value) -> Value:
        """Store the value, and return it."""
        if len(self) >= self.capacity:
            self.clear()
        self[key] = value
        return value


class Table(dict[Key, Value]):
    """A dict that fills itself, so that `map(table.__getitem__, ids)` runs at C speed."""

    def __init__(self, compute: Callable[[Key], Value]) -> None:
        self.compute = compute

    def __missing__(self, key: Key) -> Value:
        value = self.compute(key)
        self[key] = value
        return value
