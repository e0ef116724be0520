"""How much work a template may do. It is counted, not timed, so a busy machine gives the same answer.

A *step* is about one simple expression. *Room* is the number of characters that a render may still build.
"""

import re
from collections.abc import ItemsView, KeysView, Sized, ValuesView
from types import MethodType
from typing import Any, NamedTuple, NoReturn

from jinja2 import Undefined

from hfload.chat.sandbox.objects import Namespace, namespace_values
from hfload.errors import TemplateLimitError

# --- What a filter or a string's method may cost, judged from its arguments before it runs ---
# Walking the subject and the arguments is paid for already. These rules are for the few operations whose work or
# result can be far larger than what they are given. Each is an upper bound, right in its order of size.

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


# --- The limits ---

BASE_STEPS = 500_000
STEPS_PER_CHARACTER = 4
STEPS_PER_MESSAGE = 2_000
STEPS_PER_MESSAGE_PAIR = 64  # Command A and Kimi K3 look through all the calls for each result

BASE_ROOM = 4_000_000
ROOM_PER_CHARACTER = 32
ROOM_PER_MESSAGE = 4_000

FREE_SAMPLE_STEPS = 5_000  # for each sample chat; real templates take about 1,000
SHARED_SAMPLE_STEPS = 1_000_000  # for what all sample chats together take beyond that

MAX_CALL_DEPTH = 100
MAX_DATA_DEPTH = 1000  # hashing a tuple recurses in C, with no check
MAX_INT_BITS = 1024

SMALL = 64  # strings up to this length take no room: the steps already bound how many there can be
CALL_STEPS = 4  # to call a filter, a macro or a method, or to start walking a value

_STEPS_PER_WALKED_ITEM = 2
_BITS_PER_DIGIT = 3
_HASH_BITS = 60  # larger numbers can be made to share a hash, which makes a dict quadratic
_STEPS_PER_LARGE_NUMBER = 256

# Tuples, because `list | tuple` would build a union each time that it is tested.
_CONTAINERS = (list, tuple, dict)
_ITERABLES = (list, tuple, range, set, KeysView, ValuesView, ItemsView)


class Budget:
    """What one render may still spend. Steps bound its time and room bounds its memory; both grow with the request.

    >>> budget = Budget(characters=0, messages=0)
    >>> budget.spend(600_000)
    Traceback (most recent call last):
    hfload.errors.TemplateLimitError: takes more than 500,000 steps
    """

    __slots__ = ("characters", "messages", "room", "steps")

    def __init__(self, characters: int, messages: int) -> None:
        self.characters = characters
        self.messages = messages
        self.steps = (
            BASE_STEPS
            + STEPS_PER_CHARACTER * characters
            + STEPS_PER_MESSAGE * messages
            + STEPS_PER_MESSAGE_PAIR * messages * messages
        )
        self.room = BASE_ROOM + ROOM_PER_CHARACTER * characters + ROOM_PER_MESSAGE * messages

    def spend(self, steps: int) -> None:
        """Take steps, and stop the render if there were too few."""
        self.steps -= steps
        if self.steps < 0:
            limit = Budget(self.characters, self.messages).steps
            raise TemplateLimitError(f"takes more than {limit:,} steps")

    def need(self, characters: int) -> None:
        """Stop the render unless a text of this length would fit. It takes no room; `made` does."""
        if characters > self.room:
            self.overflow()

    def overflow(self) -> NoReturn:
        """Stop the render for lack of room."""
        limit = Budget(self.characters, self.messages).room
        raise TemplateLimitError(f"builds more than {limit:,} characters of text")

    def made(self, value: Any) -> Any:
        """Charge for a new value, and return it."""
        if isinstance(value, str):
            if len(value) > SMALL:
                self.room -= len(value)
                if self.room < 0:
                    self.overflow()
        elif isinstance(value, _CONTAINERS):
            self.spend(len(value) // ITEMS_PER_STEP)
        elif isinstance(value, int):
            require_small(value.bit_length())
        return value

    def weigh(self, value: Any) -> Weight:
        """Charge for walking a value, and return how large it is. A part that is shared counts each time.

        Sixty rounds of `a = [a, a]` cost nothing until something prints, compares or hashes the result.

        >>> pair = ["ab", "cd"]
        >>> Budget(0, 0).weigh([pair, pair])
        Weight(characters=36, items=7, depth=3)
        """
        characters = items = depth = 0
        level = [value]
        while level:
            items += len(level)
            depth += 1
            if depth > MAX_DATA_DEPTH:
                raise TemplateLimitError(f"nests data more than {MAX_DATA_DEPTH:,} deep")
            below: list[Any] = []
            for item in level:
                if isinstance(item, str):
                    characters += len(item)
                    continue
                if type(item) is dict:
                    below += item
                    below += item.values()
                elif item is None or type(item) is Undefined:  # common, and the tests below are slow
                    continue
                elif isinstance(item, int):
                    characters += item.bit_length() // _BITS_PER_DIGIT
                    if item.bit_length() > _HASH_BITS:
                        self.spend(_STEPS_PER_LARGE_NUMBER)
                elif isinstance(item, _ITERABLES):
                    below += item
                elif type(item) is Namespace:
                    below.append(namespace_values(item))
                elif type(item) is MethodType:  # its repr holds its owner's
                    below.append(item.__self__)
                if items + len(below) > self.steps:  # give up before the next level fills the memory
                    self.spend(items + len(below))
            level = below
        self.spend(CALL_STEPS + _STEPS_PER_WALKED_ITEM * items + characters // CHARACTERS_PER_STEP)
        return Weight(characters + CHARACTERS_PER_ITEM * items, items, depth)

    def foresee(self, name: str, subject: Any, arguments: list[Any]) -> None:
        """Charge for a filter or method before it runs: once it has begun, nothing can interrupt it.

        >>> Budget(0, 0).foresee("replace", "x" * 3000, ["x", "y" * 3000])
        Traceback (most recent call last):
        hfload.errors.TemplateLimitError: builds more than 4,000,000 characters of text
        """
        weight = self.weigh(subject)
        argument_characters = self.weigh(arguments).characters if arguments else 0
        steps, characters = estimate(name, subject, weight, arguments, argument_characters)
        self.spend(steps)
        self.need(characters)

    def repeat(self, sequence: Sized, times: int) -> None:
        """Charge for `sequence * times` before it is built."""
        if isinstance(sequence, str):
            self.need(len(sequence) * times)
        else:
            self.spend(max(len(sequence) * times, 0) // ITEMS_PER_STEP)


def require_small(bits: int) -> None:
    """Stop the render at a number so large that arithmetic on it would take more than a step."""
    if bits > MAX_INT_BITS:
        raise TemplateLimitError(f"computes a number of more than {MAX_INT_BITS} bits")
