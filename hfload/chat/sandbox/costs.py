"""What a filter or a string's method may cost, judged from its arguments before it runs.

Walking the subject and the arguments is paid for already. The rules here are for the few operations whose work or
result can be far larger than what they are given. Each is an upper bound, and need only be right in its order of size.
"""

import re
from typing import Any, NamedTuple

# Work that runs at C speed.
CHARACTERS_PER_STEP = 256
ITEMS_PER_STEP = 16
_SEARCHED_PAIRS_PER_STEP = 64 * CHARACTERS_PER_STEP  # a character of the text with one of the needle
_RESCANNED_PAIRS_PER_STEP = 1024  # two characters of a text that a filter written in Python goes through again

CHARACTERS_PER_ITEM = 4  # the quotes, comma and space around an item of a printed list
_CHARACTERS_PER_WORD = 2  # at the least, with its space
_DEFAULT_INDENT = 8  # a tab's width, which also covers the 4 of `indent`
_LONGEST_NUMBER = 400  # characters of "%f" % 1e308
_MAX_WIDTH_DIGITS = 12  # more are over every limit, and slow to convert

_PADDING = frozenset({"center", "ljust", "rjust", "zfill", "batch", "slice", "round"})
_QUADRATIC = frozenset({"wordwrap", "urlize", "striptags", "pprint"})
_BY_ATTRIBUTE = frozenset({"map", "selectattr", "rejectattr", "sort", "groupby", "unique", "min", "max", "sum", "join"})
_PRINT_THEIR_SUBJECT = frozenset({"replace", "indent", "format"})
_SPLITS = frozenset({"split", "rsplit", "splitlines"})
_WIDTH_AND_PRECISION = re.compile(r"[%)][-+ #0]*(\d*)\.?(\d*)")  # the 8 and 2 of %8.2f and %(price)8.2f


class Weight(NamedTuple):
    """How large a value is."""

    characters: int  # about as many as it has when printed
    items: int  # itself and all that it holds, at any depth
    depth: int


def estimate(
    name: str, subject: Any, weight: Weight, arguments: list[Any], argument_characters: int
) -> tuple[int, int]:
    """The steps that an operation may take, and the characters that its result may have.

    `weight` is the subject's. `"abc" | center(1000)` pays for the 1000, though it is only a short number:

    >>> estimate("center", "abc", Weight(characters=3, items=1, depth=1), [1000], 0)
    (1000, 3)
    """
    size = weight.characters
    width = argument_characters  # the most that the arguments can add in one place, as text or as a number of spaces
    for argument in arguments:
        if isinstance(argument, int):
            width += abs(argument)
    steps = _steps_along_paths(subject, weight, arguments) if name in _BY_ATTRIBUTE else 0

    if name in _PADDING:
        steps += width
    elif name in _QUADRATIC:
        steps += size * size // _RESCANNED_PAIRS_PER_STEP
        size += size * width
    elif name == "sum":  # of lists, each copied again for the next
        steps += weight.items * weight.items // ITEMS_PER_STEP
    elif name == "tojson":  # each item is indented by its depth
        size += weight.items * weight.depth * width
    elif name == "join" and isinstance(subject, str):  # a separator after each character
        size += size * argument_characters // CHARACTERS_PER_ITEM
    elif name == "join":
        size += weight.items * argument_characters
    elif isinstance(subject, str):
        # Searching backwards and stripping are quadratic.
        steps += len(subject) * argument_characters // _SEARCHED_PAIRS_PER_STEP
        if name in _SPLITS:
            steps += _pieces(subject, arguments)
        else:
            size += _growth(name, subject, arguments, argument_characters, width)
    elif name in _PRINT_THEIR_SUBJECT:
        size += size * width
    return steps, size


def _steps_along_paths(subject: Any, weight: Weight, arguments: list[Any]) -> int:
    """`map(attribute="function.name")` follows each item along a path, and `sort(attribute="a,b")` along several."""
    hops = sum(path.count(".") + path.count(",") for path in _strings(arguments))
    items = weight.characters if isinstance(subject, str) else weight.items
    return hops * items


def _pieces(text: str, arguments: list[Any]) -> int:
    """How many pieces a split may give."""
    separators = _strings(arguments)
    return text.count(separators[0]) if separators else len(text) // _CHARACTERS_PER_WORD


def _growth(name: str, text: str, arguments: list[Any], argument_characters: int, width: int) -> int:
    """How many characters an operation may add to a text."""
    if name == "replace":
        strings = _strings(arguments)
        # The filter prints arguments that are no strings, so then any place may match.
        places = text.count(strings[0]) if len(strings) > 1 else len(text) + 1
        return places * argument_characters
    if name in ("indent", "expandtabs"):
        places = len(text.splitlines()) + text.count("\t") + 1
        return places * (width + _DEFAULT_INDENT)
    if name == "format":  # with %
        written_widths = sum(read_width(digits) for pair in _WIDTH_AND_PRECISION.findall(text) for digits in pair)
        per_field = argument_characters + _LONGEST_NUMBER
        if "*" in text:  # "%*d" takes its width from an argument
            per_field = width
        return written_widths + text.count("%") * per_field
    return 0


def read_width(digits: str) -> int:
    """A width that a format string asks for; 0 for none."""
    return int(digits[:_MAX_WIDTH_DIGITS] or 0)


def _strings(arguments: list[Any]) -> list[str]:
    return [argument for argument in arguments if isinstance(argument, str)]
