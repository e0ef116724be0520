"""A dict of worked-out values that cannot grow without bound."""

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
