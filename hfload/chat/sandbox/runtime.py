"""The operations that compiled templates call, each charged to the render's budget.

`loop`, `add`, `concat` and the filters that have a method of their own run for every message, so they make few calls.
"""

import json
import operator
import re
import sys
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import partial
from types import BuiltinMethodType, GeneratorType, MethodType
from typing import Any

from jinja2 import Environment
from jinja2.filters import do_items
from jinja2.runtime import Context, LoopContext, Macro
from jinja2.sandbox import SandboxedEscapeFormatter, SandboxedFormatter, safe_range
from markupsafe import Markup

from hfload.chat.sandbox.budget import (
    CALL_STEPS,
    CHARACTERS_PER_STEP,
    MAX_CALL_DEPTH,
    SMALL,
    Budget,
    read_width,
    require_small,
)
from hfload.chat.sandbox.objects import Namespace, StringFormat, check_name
from hfload.errors import TemplateLimitError

_JSON_CHARACTERS_PER_STEP = 16
_COPIED_CHARACTERS_PER_STEP = 16 * CHARACTERS_PER_STEP
_ARGUMENTS_PER_STEP = 8
_STEPS_PER_FORMAT_FIELD = 8

# Any other filter may go through a string in Python, at a step for each character.
_FILTERS_AT_C_SPEED = frozenset(
    {"trim", "replace", "lower", "upper", "capitalize", "string", "safe", "tojson", "indent", "int"}
)
_FILTERS_THAT_DO_NOT_WALK = frozenset({"first", "last", "items", "length", "count", "default", "d"})
_TESTS_WITH_MODULO = frozenset({"divisibleby", "odd", "even"})
_METHODS_AT_THE_ENDS = frozenset({"strip", "lstrip", "rstrip", "startswith", "endswith"})
_METHOD_TYPES = (BuiltinMethodType, MethodType)
_SEQUENCES = (str, list, tuple)
_DIGITS = re.compile(r"\d+")

_JSON = json.JSONEncoder(ensure_ascii=False, check_circular=False)  # a cycle ends in a RecursionError


def tojson(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """The `tojson` filter as transformers has it. Jinja's own escapes HTML and sorts keys.

    >>> tojson({"b": "<é>", "a": None})
    '{"b": "<é>", "a": null}'
    """
    if not (ensure_ascii or separators or sort_keys) and indent is None:
        return _JSON.encode(value)
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


class Runtime(Budget):
    """One render's state, which generated code knows as `rt`. A subclass in `tracing` follows the caller's text.

    Args:
        characters: The size of the request, which with `messages` sets the budget.
        messages: How many messages it has.
        given: The `id`s of untraced values from the request. They are no bigger than it, so they need no weighing.
    """

    __slots__ = ("context", "depth", "given", "output")

    context: Context
    """Jinja's context, while the program runs."""
    output: list[str]
    """The pieces of the result, after it has run. A string that was printed unchanged is here as the same object."""

    def __init__(self, characters: int, messages: int, given: Container[int] = ()) -> None:
        Budget.__init__(self, characters, messages)
        self.given = given
        self.depth = 0  # of the calls of macros and recursive loops under way

    def apply(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Run an operation that may turn values into new text. `name` tells a subclass which one it is."""
        return self.made(function(*args, **kwargs))

    def built(self, text: str, parts: Sequence[Any]) -> str:
        """Charge for a new text. It holds all of `parts` but their outer whitespace, which a subclass may record."""
        if len(text) > SMALL:
            self.room -= len(text)
            if self.room < 0:
                self.overflow()
        return text

    # Statements

    def loop(self, iterable: Any, weight: int) -> Any:
        """What a `for` goes through, at `weight` steps a round. Paying up front is far cheaper than counting."""
        try:
            rounds = len(iterable)
        except TypeError:
            return self._metered(iter(iterable), weight)
        self.steps -= rounds * weight
        if self.steps < 0:
            self.spend(0)  # which raises
        return iterable

    def _metered(self, iterator: Iterator[Any], weight: int) -> Iterator[Any]:
        for item in iterator:
            self.spend(weight)
            yield item

    def store(self, namespace: Namespace, name: str, value: Any) -> None:
        """`{% set namespace.name = value %}`. The text that it replaces gives its room back if nothing else holds it.

        A template that piles up its prompt with `ns.out = ns.out + text` would otherwise pay for every copy.
        """
        values = namespace._values
        old = values.get(name)
        if old is None:
            check_name(name)
        values[name] = value
        if isinstance(old, str) and len(old) > SMALL:
            # What a value held by one local variable counts as depends on the interpreter: 2 up to Python 3.13, and
            # 1 in 3.14. So compare with one that is known to be held only here.
            unshared = object()
            if sys.getrefcount(old) <= sys.getrefcount(unshared):
                self.room += len(old)
                self.spend(len(old) // _COPIED_CHARACTERS_PER_STEP)

    def generation(self, body: str) -> str:
        """The text of a {% generation %} block."""
        return body

    # Printing

    def concat(self, chunks: Iterable[str]) -> str:
        """Join the pieces of the result, of a macro's or a block's text, or of `a ~ b`."""
        if type(chunks) is not list:
            chunks = list(chunks)
        if sum(map(len, chunks)) > self.room:
            self.overflow()
        return self.built("".join(chunks), chunks)

    def text(self, value: Any) -> str:
        """A value as it is printed."""
        if isinstance(value, str):
            return value
        if type(value) is not int:
            self.need(self.weigh(value).characters)
        text: str = self.apply("str", str, value)
        return text

    def addend(self, value: Any) -> Any:
        """The `value` of `{{ "text" + value }}`. For anything but a string, this raises what `+` would."""
        return value if isinstance(value, str) else operator.add("", value)

    # Operators

    def add(self, *operands: Any) -> Any:
        """`a + b + c`, for at most a handful of operands, none of them Markup."""
        try:
            text = "".join(operands)
        except TypeError:
            return self.add_any(*operands)
        return self.built(text, operands)

    def add_checked(self, *operands: Any) -> Any:
        """The same in a template that can make Markup."""
        for operand in operands:
            if type(operand) is not str:
                return self.add_any(*operands)
        return self.built("".join(operands), operands)

    def add_any(self, *operands: Any) -> Any:
        """`a + b + c` for lists, numbers, and Markup, which escapes what is added to it."""
        total = operands[0]
        for operand in operands[1:]:
            total = self.apply("+", operator.add, total, operand)
        return total

    def subtract(self, left: Any, right: Any) -> Any:
        """`left - right`, which for `a.keys() - b.keys()` hashes every key."""
        if type(left) is int:
            return left - right
        return self.compared(left) - self.compared(right)

    def multiply(self, left: Any, right: Any) -> Any:
        """`left * right`, either of which may be a text or a list to repeat."""
        for sequence, times in ((left, right), (right, left)):
            if isinstance(times, int) and isinstance(sequence, _SEQUENCES):
                self.repeat(sequence, times)
        return self.apply("*", operator.mul, left, right)

    def power(self, base: Any, exponent: Any) -> Any:
        """`base ** exponent`, refused beforehand if the result is sure to be too large."""
        if isinstance(base, int) and isinstance(exponent, int) and abs(base) > 1:
            require_small((base.bit_length() - 1) * exponent)
        return self.made(base**exponent)

    def modulo(self, left: Any, right: Any) -> Any:
        """`left % right`: a remainder, or a string's formatting."""
        if not isinstance(left, str):
            return left % right
        self.foresee("format", left, list(right) if isinstance(right, tuple) else [right])
        return self.apply("%", operator.mod, left, right)

    def item(self, container: Any, key: Any) -> Any:
        """`container[key]`, for a key that is computed, and so may be slow to hash."""
        if type(container) is list and type(key) is int and 0 <= key < len(container):
            return container[key]
        return self.context.environment.getitem(container, self.compared(key))

    def compared(self, value: Any) -> Any:
        """Charge for a value that is about to be compared, searched or hashed, and return it."""
        if isinstance(value, str):
            if len(value) > CHARACTERS_PER_STEP:
                self.spend(len(value) // CHARACTERS_PER_STEP)
        elif type(value) is not int:
            self.weigh(value)
        return value

    def searched(self, value: Any) -> Any:
        """Charge for the right side of `in`, and return it. A dict is only looked up in, which is free."""
        return value if type(value) is dict else self.compared(value)

    # Filters, tests and calls

    def trim(self, value: Any) -> Any:
        """`value | trim`. It and the next four are what most templates apply to every message, argument or tool."""
        if type(value) is not str:
            return self.filter("trim", value)
        self.steps -= CALL_STEPS + len(value) // CHARACTERS_PER_STEP
        return self.built(value.strip(), (value,))

    def string(self, value: Any) -> Any:
        """`value | string`."""
        return value if isinstance(value, str) else self.filter("string", value)

    def safe(self, value: Any) -> Any:
        """`value | safe`."""
        if type(value) is not str:
            return self.filter("safe", value)
        self.steps -= CALL_STEPS + len(value) // CHARACTERS_PER_STEP
        return self.built(Markup(value), (value,))

    def items(self, value: Any) -> Any:
        """`value | items`."""
        return do_items(value) if type(value) is dict else self.filter("items", value)

    def tojson(self, value: Any) -> Any:
        """`value | tojson`."""
        if type(value) is str or id(value) in self.given:
            text = _JSON.encode(value)
        elif type(value) is int:
            text = str(value)
        else:
            return self.filter("tojson", value)
        self.spend(CALL_STEPS + len(text) // _JSON_CHARACTERS_PER_STEP)
        return self.built(text, (value,))

    def filter(self, name: str, value: Any, /, *args: Any, **kwargs: Any) -> Any:
        """`value | name(*args, **kwargs)`."""
        self.steps -= CALL_STEPS  # the next loop or call checks the balance
        if name not in _FILTERS_THAT_DO_NOT_WALK:
            if type(value) is GeneratorType and name != "tojson":  # which refuses a generator, as in transformers
                value = list(self._metered(value, 1))
            if isinstance(value, str) and name not in _FILTERS_AT_C_SPEED:
                self.spend(len(value))
            self.foresee(name, value, [*args, *kwargs.values()])
        function = tojson if name == "tojson" else self._jinja_filter(name)
        return self.apply(name, function, value, *args, **kwargs)

    def _jinja_filter(self, name: str) -> Callable[..., Any]:
        """Jinja's own filter. The sandbox's `call_filter` would lead back here, so this calls the base class's."""
        context = self.context
        return lambda value, /, *args, **kwargs: Environment.call_filter(
            context.environment, name, value, args, kwargs, context
        )

    def test(self, name: str, value: Any, /, *args: Any, **kwargs: Any) -> Any:
        """`value is name(*args, **kwargs)`."""
        self.need(self.weigh([value, *args, *kwargs.values()]).characters)
        if name in _TESTS_WITH_MODULO and isinstance(value, str):  # `"%9999999d" is odd` formats the string
            self.foresee("format", value, list(args))
        return Environment.call_test(self.context.environment, name, value, args, kwargs, self.context)

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """`function(*args, **kwargs)`, for a macro, a recursive `loop`, a method or a global."""
        self.spend(CALL_STEPS + (len(args) + len(kwargs)) // _ARGUMENTS_PER_STEP)
        if type(function) is Macro or isinstance(function, LoopContext):
            self.depth += 1
            if self.depth > MAX_CALL_DEPTH:
                raise TemplateLimitError(f"nests calls more than {MAX_CALL_DEPTH} deep")
            result = function(*args, **kwargs)
            self.depth -= 1
            return result
        if type(function) in _METHOD_TYPES:
            return self._call_method(function, args, kwargs)
        if type(function) is StringFormat:
            fields = args[0] if function._takes_map else kwargs
            return self.apply("format", self._format, function._text, fields, args)
        if function is Namespace:  # it only keeps its keyword arguments
            self.need(self.weigh(args).characters)
        elif function is not safe_range:  # which has a limit of its own
            self.need(self.weigh([args, kwargs]).characters)
        return self.made(function(*args, **kwargs))

    def method(self, owner: Any, name: str) -> Callable[..., Any]:
        """`owner.name`, as a function whose calls are charged for."""
        return partial(self.call, self.context.environment.getattr(owner, name))

    def _call_method(self, method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        owner = method.__self__
        name = method.__name__
        if type(owner) is dict and name != "copy" and (not args or isinstance(args[0], str)):
            return method(*args, **kwargs)  # `message.get("name")` and `.items()` cost the same on any dict
        if not isinstance(owner, str):
            self.weigh([owner, args, kwargs])
            return method(*args, **kwargs)

        if name == "join" and len(args) == 1:
            items = list(self.loop(args[0], 1))
            self.foresee(name, items, [owner])
            args = (items,)
        elif name in _METHODS_AT_THE_ENDS and (not args or (type(args[0]) is str and len(args[0]) < SMALL)):
            self.spend(len(owner) // SMALL)
        else:
            self.foresee(name, owner, [*args, *kwargs.values()])
        # Unbound, so that a subclass's `apply` sees the owner as the first argument.
        function = getattr(Markup if isinstance(owner, Markup) else str, name)
        return self.apply(name, function, owner, *args, **kwargs)

    def _format(self, text: str, kwargs: Any, args: tuple[Any, ...]) -> str:
        """`text.format(*args, **kwargs)` by Jinja's sandboxed formatter, with each field charged as it is filled."""
        environment: Any = self.context.environment
        formatter: Any = SandboxedFormatter(environment)
        if isinstance(text, Markup):
            formatter = SandboxedEscapeFormatter(environment, escape=Markup.escape)
        get_field = formatter.get_field
        format_field = formatter.format_field

        def weighed_field(*field: Any) -> Any:
            value, key = get_field(*field)
            self.need(self.weigh(value).characters)
            return value, key

        def bounded_field(value: Any, spec: str) -> Any:
            self.need(sum(map(read_width, _DIGITS.findall(spec))))  # "{:>1000000000}"
            self.spend(_STEPS_PER_FORMAT_FIELD)
            return self.made(format_field(value, spec))

        formatter.get_field = weighed_field
        formatter.format_field = bounded_field
        result = formatter.vformat(text, args, kwargs)
        return Markup(result) if isinstance(text, Markup) else str(result)
