"""The objects besides plain data that a template can hold.

Their state has a leading underscore to keep it from templates, whose sandbox refuses such names. The rest of this
package reads it all the same.
"""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from jinja2.exceptions import SecurityError
from jinja2.runtime import LoopContext, Undefined

MAX_TIME_FORMAT = 1000
_SHOWN_CHARACTERS = 40  # of a name in an error


class Rejection(Exception):
    """The template called raise_exception."""


def raise_exception(message: object) -> None:
    """How a template refuses a request: `{{ raise_exception("Roles must alternate") }}`."""
    raise Rejection(message)


class Namespace:
    """Jinja's namespace(), without the attribute hook that makes its every read slow.

    `ns.count` finds no such attribute, so the sandbox tries `ns["count"]`. An attribute without an underscore would
    hide the template's value of that name, which is why `namespace_values` is a function.
    """

    __slots__ = ("_values",)
    __iter__ = None  # or Python would iterate with __getitem__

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


def namespace_values(namespace: Namespace) -> dict[str, Any]:
    """What a namespace holds: its own dict, not a copy.

    >>> namespace_values(Namespace(found=False))
    {'found': False}
    """
    return namespace._values


def check_name(name: str) -> str:
    """Return a name that a namespace may hold, and refuse any other."""
    if isinstance(name, str) and name.startswith("_"):
        shown = name[:_SHOWN_CHARACTERS]
        raise SecurityError(f"a namespace cannot hold a name with a leading underscore, such as {shown!r}")
    return name


class StringFormat:
    """Stands for a string's `format` or `format_map`, which could read any attribute. `Runtime.call` carries it out."""

    def __init__(self, text: str, takes_map: bool) -> None:
        self._text = text
        self._takes_map = takes_map


class DictBuilder:
    """`dict` as a template sees it: it builds dicts, and has none of the type's other methods."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> dict[Any, Any]:
        return dict(*args, **kwargs)

    def fromkeys(self, *args: Any) -> dict[Any, Any]:
        return dict.fromkeys(*args)


class Clock:
    """A template's `strftime_now`. Given no time, it reads the clock once, so that all renders of a request agree.

    >>> Clock(datetime(2031, 2, 3))("%d %b %Y")
    '03 Feb 2031'
    """

    def __init__(self, now: datetime | None) -> None:
        self._now = now

    def __call__(self, format: str) -> str:
        if len(format) > MAX_TIME_FORMAT:
            raise SecurityError(f"a time format may have {MAX_TIME_FORMAT} characters")
        if self._now is None:
            self._now = datetime.now()
        return self._now.strftime(format)


class ListLoop(LoopContext):
    """`loop` over a list, which needs none of the look-ahead that Jinja keeps for iterators."""

    _iterable: list[Any]
    # Jinja's constructor sets these for each loop. They differ only in a recursive one.
    _undefined = Undefined
    _recurse = None
    depth0 = 0

    def __init__(self, items: list[Any]) -> None:
        self._iterable = items
        self._length = len(items)

    def __iter__(self) -> Iterator[tuple[Any, LoopContext]]:  # type: ignore[override]
        for self.index0, item in enumerate(self._iterable):  # noqa: B020 (Jinja works out the other counters from it)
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
    """The `loop` of a `for`. Generated code calls this in place of `LoopContext`, with the same arguments."""
    if type(iterable) is list and not recursion:
        return ListLoop(iterable)
    return LoopContext(iterable, undefined, *recursion)
