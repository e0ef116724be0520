"""How much work a template may do. It is counted, not timed, so a busy machine gives the same answer.

A *step* is about one simple expression. *Room* is the number of characters that a render may still build.
"""

from collections.abc import ItemsView, KeysView, Sized, ValuesView
from types import MethodType
from typing import Any, NoReturn

from jinja2 import Undefined

from hfload.chat.sandbox.costs import CHARACTERS_PER_ITEM, CHARACTERS_PER_STEP, ITEMS_PER_STEP, Weight, estimate
from hfload.chat.sandbox.objects import Namespace, namespace_values
from hfload.errors import TemplateLimitError

BASE_STEPS = 500_000
STEPS_PER_CHARACTER = 4
STEPS_PER_MESSAGE = 2_000
STEPS_PER_MESSAGE_PAIR = 16  # Gemma 4 and Command A scan the whole chat for each message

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
