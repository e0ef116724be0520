"""The objects besides plain data that a template can hold."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from jinja2.exceptions import SecurityError
from jinja2.runtime import LoopContext, Undefined

MAX_TIME_FORMAT = 1000


class Rejection(Exception):
    """The template called raise_exception."""


def raise_exception(message: object) -> None:
    raise Rejection(message)


class Namespace:
    """Jinja's namespace(), without the attribute hook that makes its every read slow."""

    __slots__ = ("_values",)
    __iter__ = None

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        self._values = dict(*args, **kwargs)
        for name in self._values:
            check_name(name)

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._values[check_name(name)] = value

    def __repr__(self) -> str:
        return f"<Namespace {self._values!r}>"


def check_name(name: str) -> str:
    if isinstance(name, str) and name.startswith("_"):
        raise SecurityError(f"a namespace cannot hold a name with a leading underscore, such as {name[:40]!r}")
    return name


class DictBuilder:
    """`dict` as a template sees it: it builds dicts, and has none of the type's other methods."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> dict[Any, Any]:
        return dict(*args, **kwargs)

    def fromkeys(self, *args: Any) -> dict[Any, Any]:
        return dict.fromkeys(*args)


class Clock:
    """strftime_now. It reads the time once, so that every render of one request agrees."""

    def __init__(self, now: datetime | None) -> None:
        self._now = now

    def __call__(self, format: str) -> str:
        if len(format) > MAX_TIME_FORMAT:
            raise SecurityError(f"a time format may have {MAX_TIME_FORMAT} characters")
        self._now = self._now or datetime.now()
        return self._now.strftime(format)


class ListLoop(LoopContext):
    """`loop` over a list, which needs none of the look-ahead that Jinja keeps for iterators."""

    _iterable: list[Any]
    _undefined, _recurse, depth0 = Undefined, None, 0

    def __init__(self, items: list[Any]) -> None:
        self._iterable, self._length = items, len(items)

    def __iter__(self) -> Iterator[tuple[Any, LoopContext]]:  # type: ignore[override]
        for self.index0, item in enumerate(self._iterable):  # noqa: B020
            yield item, self

    @property
    def last(self) -> bool:
        return self.index0 + 1 == self._length

    @property
    def previtem(self) -> Any:
        return self._iterable[self.index0 - 1] if self.index0 else Undefined("there is no previous item")

    @property
    def nextitem(self) -> Any:
        return Undefined("there is no next item") if self.last else self._iterable[self.index0 + 1]


def make_loop(iterable: Any, undefined: type[Undefined], *recursion: Any) -> LoopContext:
    return (
        ListLoop(iterable) if type(iterable) is list and not recursion else LoopContext(iterable, undefined, *recursion)
    )
