"""A cached property that is safe across threads and forks."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class lazy(Generic[T]):
    """A property that is computed on first use, and then kept in the instance's `__dict__`.

    Threads that race may each compute it, and all get the value that was stored first.

    `functools.cached_property` will not do: on Python 3.11 it holds a lock that a forked child can inherit locked, and
    from 3.12 on a slower thread replaces the value that a faster one is using.

    >>> class Vocabulary:
    ...     @lazy
    ...     def size(self):
    ...         print("counting")
    ...         return 256
    >>> vocabulary = Vocabulary()
    >>> vocabulary.size
    counting
    256
    >>> vocabulary.size
    256
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute = compute
        self.name = compute.__name__
        self.__doc__ = compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        # There is no __set__, so once the instance has the value, Python finds it there and never comes here.
        value: T = instance.__dict__.setdefault(self.name, self.compute(instance))
        return value
