"""Take a group of rows through each stage of the work together: read all, render all, encode all, mask all.

One row's work runs through more code and tables than the processor's caches hold. Staying with one stage for many
rows takes a tenth to a fifth less time, with the same results. So that the work still reads as that of one row, it is
written as a generator, in which a bare `yield` ends a stage.
"""

from collections.abc import Generator, Iterable, Iterator
from itertools import islice
from typing import TypeVar

from hfload.errors import HfloadError

Value = TypeVar("Value")
Stages = Generator[None, None, Value]  # work that ends by returning a value

_GROUP_ROWS = 128


def run_in_stages(tasks: Iterable[Stages[Value]]) -> Iterator[Value | HfloadError]:
    """What each task returns, or the error that ended it, in order.

    >>> def task(name):
    ...     print("read", name)
    ...     yield
    ...     print("encode", name)
    ...     return name
    >>> list(run_in_stages(map(task, "ab")))
    read a
    read b
    encode a
    encode b
    ['a', 'b']
    """
    remaining = iter(tasks)
    while group := list(islice(remaining, _GROUP_ROWS)):
        endings: dict[int, Value | HfloadError] = {}
        while len(endings) < len(group):
            for index, task in enumerate(group):
                if index in endings:
                    continue
                try:
                    next(task)
                except StopIteration as end:
                    endings[index] = end.value
                except HfloadError as error:
                    endings[index] = error
        for index in range(len(group)):
            yield endings[index]
