"""A cached property that is safe across threads and forks."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class lazy(Generic[T]):
    """Computed on first use. Threads that race may each compute it, and all get the value that was stored first.

    `functools.cached_property` will not do: on Python 3.11 it holds a lock that a forked child can inherit locked, and
    from 3.12 on a slower thread replaces the value that a faster one is using.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute, self.name, self.__doc__ = compute, compute.__name__, compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value: T = instance.__dict__.setdefault(self.name, self.compute(instance))
        return value
