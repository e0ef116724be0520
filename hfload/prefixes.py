"""Where two texts or lists part."""

from bisect import bisect_left
from collections.abc import Sequence


def common_prefix_length(first: Sequence[object], second: Sequence[object]) -> int:
    """How many items the two begin with alike. It halves the range, so long texts are compared at C speed.

    >>> common_prefix_length("token", "tokyo")
    3
    """
    places = range(min(len(first), len(second)))
    return bisect_left(places, True, key=lambda place: first[: place + 1] != second[: place + 1])
