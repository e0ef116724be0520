"""How much work a template may do. It is counted, not timed, so a busy machine gives the same answer."""

import re
from collections.abc import ItemsView, KeysView, Sized, ValuesView
from types import MethodType
from typing import Any, NoReturn

from hfload.chat.sandbox.objects import Namespace
from hfload.errors import TemplateLimitError

BASE_STEPS, STEPS_PER_CHARACTER, STEPS_PER_MESSAGE = 500_000, 4, 2_000
STEPS_PER_MESSAGE_PAIR = 16  # Gemma 4 and Command A scan the whole chat for each message
BASE_ROOM, ROOM_PER_CHARACTER, ROOM_PER_MESSAGE = 4_000_000, 32, 4_000
FREE_SAMPLE_STEPS, SHARED_SAMPLE_STEPS = 5_000, 1_000_000  # real templates take about 1,000 on a sample
MAX_CALL_DEPTH = 100
MAX_DATA_DEPTH = 1000  # hashing a tuple recurses in C, with no check
MAX_INT_BITS = 1024
CHARACTERS_PER_STEP = 256  # for work that runs at C speed
SMALL = 64  # shorter strings take no room: the steps already bound how many there can be

_PADS = frozenset({"center", "ljust", "rjust", "zfill", "batch", "slice", "round"})
_QUADRATIC = frozenset({"wordwrap", "urlize", "striptags", "pprint"})
_BY_ATTRIBUTE = frozenset({"map", "selectattr", "rejectattr", "sort", "groupby", "unique", "min", "max", "sum", "join"})
_WIDTH = re.compile(r"[%)][-+ #0]*(\d*)\.?(\d*)")
_HASH_BITS = 60  # larger numbers can be made to share a hash, which makes a dict quadratic


class Budget:
    """Steps bound the time, and room, in characters built, bounds the memory."""

    __slots__ = ("characters", "messages", "room", "steps")

    def __init__(self, characters: int, messages: int) -> None:
        self.characters, self.messages = characters, messages
        self.steps = (
            BASE_STEPS
            + STEPS_PER_CHARACTER * characters
            + messages * (STEPS_PER_MESSAGE + STEPS_PER_MESSAGE_PAIR * messages)
        )
        self.room = BASE_ROOM + ROOM_PER_CHARACTER * characters + ROOM_PER_MESSAGE * messages

    def spend(self, steps: int) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise TemplateLimitError(f"takes more than {Budget(self.characters, self.messages).steps:,} steps")

    def need(self, characters: int) -> None:
        if characters > self.room:
            self.overflow()

    def overflow(self) -> NoReturn:
        raise TemplateLimitError(f"builds more than {Budget(self.characters, self.messages).room:,} characters of text")

    def made(self, value: Any) -> Any:
        """Charge for a new value."""
        if isinstance(value, str):
            if len(value) > SMALL:
                self.room -= len(value)
                if self.room < 0:
                    self.overflow()
        elif isinstance(value, list | tuple | dict):
            self.spend(len(value) // 16)
        elif isinstance(value, int):
            require_small(value.bit_length())
        return value

    def weigh(self, value: Any) -> tuple[int, int, int]:
        """Charge for walking a value; return its characters, items and depth, with shared parts counted each time.

        Sixty rounds of `a = [a, a]` cost nothing until something prints, compares or hashes the result.
        """
        characters = items = depth = 0
        level = [value]
        while level:
            items += len(level)
            if (depth := depth + 1) > MAX_DATA_DEPTH:
                raise TemplateLimitError(f"nests data more than {MAX_DATA_DEPTH:,} deep")
            below: list[Any] = []
            for item in level:
                if isinstance(item, str):
                    characters += len(item)
                    continue
                if type(item) is dict:
                    below += item
                    below += item.values()
                elif isinstance(item, list | tuple | range | set | KeysView | ValuesView | ItemsView):
                    below += item
                elif type(item) is Namespace:
                    below.append(item._values)
                elif isinstance(item, int):
                    characters += item.bit_length() // 3
                    self.spend(256 if item.bit_length() > _HASH_BITS else 0)
                elif type(item) is MethodType:  # its repr holds its owner's
                    below.append(item.__self__)
                if items + len(below) > self.steps:
                    self.spend(items + len(below))
            level = below
        self.spend(4 + 2 * items + characters // CHARACTERS_PER_STEP)
        return characters + 4 * items, items, depth

    def foresee(self, name: str, subject: Any, arguments: list[Any]) -> None:
        """Charge for a filter or method before it runs: once it has begun, nothing can interrupt it."""
        size, items, depth = self.weigh(subject)
        longest = self.weigh(arguments)[0] if arguments else 0
        width = longest + sum(abs(number) for number in arguments if isinstance(number, int))
        if name in _BY_ATTRIBUTE:  # each item is followed along a path, such as "function.name"
            hops = sum(path.count(".") + path.count(",") for path in arguments if isinstance(path, str))
            self.spend(hops * (size if isinstance(subject, str) else items))
        if name in _PADS:
            self.spend(width)
        elif name in _QUADRATIC:
            self.spend(size * size // 1024)
            size *= 1 + width
        elif name == "sum":
            self.spend(items * items // 16)
        elif name == "tojson":
            size += items * depth * width
        elif name == "join":
            size += size * longest // 4 if isinstance(subject, str) else items * longest
        elif isinstance(subject, str):
            size += self._growth(name, subject, arguments, longest, width)
        elif name in ("replace", "indent", "format"):  # these print the subject first
            size *= 1 + width
        self.need(size)

    def _growth(self, name: str, text: str, arguments: list[Any], longest: int, width: int) -> int:
        self.spend(len(text) * longest // (64 * CHARACTERS_PER_STEP))  # searching backwards and stripping are quadratic
        needles = [argument for argument in arguments if isinstance(argument, str)]
        if name == "replace":
            return (text.count(needles[0]) if len(needles) > 1 else len(text) + 1) * longest
        if name in ("indent", "expandtabs"):
            return (len(text.splitlines()) + text.count("\t") + 1) * (width + 8)
        if name in ("split", "rsplit", "splitlines"):
            self.spend(text.count(needles[0]) if needles else len(text) // 2)
        elif name == "format":  # with %, where * takes the width from an argument
            widths = sum(int(digits[:12] or 0) for pair in _WIDTH.findall(text) for digits in pair)
            return widths + text.count("%") * (width if "*" in text else longest + 400)
        return 0

    def repeat(self, sequence: Sized, times: int) -> None:
        if isinstance(sequence, str):
            self.need(len(sequence) * times)
        else:
            self.spend(max(len(sequence) * times, 0) // 16)


def require_small(bits: int) -> None:
    if bits > MAX_INT_BITS:
        raise TemplateLimitError(f"computes a number of more than {MAX_INT_BITS} bits")
