"""The operations that compiled templates call, each charged to the render's budget."""

import json
import operator
import re
import sys
from collections.abc import Callable, Container, Iterable, Iterator
from functools import reduce
from types import BuiltinMethodType, GeneratorType, MethodType
from typing import Any

from jinja2 import Environment
from jinja2.runtime import Context, LoopContext, Macro
from jinja2.sandbox import SandboxedEscapeFormatter, SandboxedFormatter, safe_range
from markupsafe import Markup

from hfload.chat.sandbox.budget import CHARACTERS_PER_STEP, MAX_CALL_DEPTH, SMALL, Budget, require_small
from hfload.chat.sandbox.objects import Namespace, check_name
from hfload.errors import TemplateLimitError

_AT_C_SPEED = frozenset(
    {"trim", "replace", "lower", "upper", "capitalize", "string", "safe", "tojson", "indent", "int"}
)
_NOT_WALKED = frozenset({"first", "last", "items", "length", "count", "default", "d"})
# json.dumps builds an encoder on every call, which costs a third of a tool's JSON. A template cannot make a cycle.
_ENCODER = json.JSONEncoder(ensure_ascii=False, check_circular=False)
_make_encoder = getattr(json.encoder, "c_make_encoder", None)
_json_pieces = (
    _make_encoder(None, _ENCODER.default, json.encoder.encode_basestring, None, ": ", ", ", False, False, True)
    if _make_encoder
    else _ENCODER.iterencode
)


def _to_json(value: Any) -> str:
    return "".join(_json_pieces(value, False))


def tojson(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """As transformers has it: Jinja's own escapes HTML and sorts keys."""
    if not (ensure_ascii or separators or sort_keys) and indent is None:
        return _to_json(value)
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


class Format:
    """A string's format or format_map method. The real one can read any attribute."""

    def __init__(self, text: str, takes_map: bool) -> None:
        self._text, self._takes_map = text, takes_map


class Runtime(Budget):
    """One render's state. Its subclass in `tracing` also follows where the caller's text goes."""

    __slots__ = ("context", "depth", "given", "output")
    context: Context
    output: list[str]  # the pieces of the result

    def __init__(self, characters: int, messages: int, given: Container[int] = ()) -> None:
        """`given`: the `id`s of untraced values from the request. They are no bigger than it, so need no weighing."""
        super().__init__(characters, messages)
        self.depth, self.given = 0, given

    def apply(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Every operation that may turn values into new text comes through here."""
        return self.made(function(*args, **kwargs))

    def loop(self, iterable: Any, weight: int) -> Any:
        """A loop is paid for up front, which is far cheaper than counting each round."""
        try:
            rounds = len(iterable)
        except TypeError:
            return self._metered(iter(iterable), weight)
        self.steps -= rounds * weight
        if self.steps < 0:
            self.spend(0)
        return iterable

    def _metered(self, iterator: Iterator[Any], weight: int) -> Iterator[Any]:
        for item in iterator:
            self.spend(weight)
            yield item

    def add(self, *operands: Any) -> Any:
        """`a + b + c`, for at most a handful of operands, none of them Markup."""
        try:
            text = "".join(operands)
        except TypeError:
            return self.add_any(*operands)
        if len(text) > SMALL:
            self.room -= len(text)
            if self.room < 0:
                self.overflow()
        return text

    def add_any(self, *operands: Any) -> Any:
        return reduce(lambda left, right: self.apply("+", operator.add, left, right), operands)

    def concat(self, chunks: Iterable[str]) -> str:
        chunks = chunks if type(chunks) is list else list(chunks)
        self.room -= sum(map(len, chunks))
        if self.room < 0:
            self.overflow()
        return "".join(chunks)

    def text(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        if type(value) is not int:
            self.need(self.weigh(value)[0])
        text: str = self.apply("str", str, value)
        return text

    def addend(self, value: Any) -> Any:
        """A value that is added to a string; for anything but a string, this raises what `+` would."""
        return value if isinstance(value, str) else operator.add("", value)

    def multiply(self, left: Any, right: Any) -> Any:
        for sequence, times in ((left, right), (right, left)):
            if isinstance(times, int) and isinstance(sequence, str | list | tuple):
                self.repeat(sequence, times)
        return self.apply("*", operator.mul, left, right)

    def power(self, base: Any, exponent: Any) -> Any:
        if isinstance(base, int) and isinstance(exponent, int) and abs(base) > 1:
            require_small((base.bit_length() - 1) * exponent)
        return self.made(base**exponent)

    def modulo(self, left: Any, right: Any) -> Any:
        if not isinstance(left, str):
            return left % right
        self.foresee("format", left, list(right) if isinstance(right, tuple) else [right])
        return self.apply("%", operator.mod, left, right)

    def subtract(self, left: Any, right: Any) -> Any:
        return left - right if type(left) is int else self.compared(left) - self.compared(right)  # keys() - keys()

    def compared(self, value: Any) -> Any:
        """A value that is about to be compared, searched or hashed."""
        if isinstance(value, str):
            if len(value) > CHARACTERS_PER_STEP:
                self.spend(len(value) // CHARACTERS_PER_STEP)
        elif type(value) is not int:
            self.weigh(value)
        return value

    def searched(self, value: Any) -> Any:
        """The right side of `in`. A dict is only looked up in."""
        return value if type(value) is dict else self.compared(value)

    def store(self, namespace: Namespace, name: str, value: Any) -> None:
        """Text that a template piles up in a namespace gives its room back once nothing else holds it."""
        old = namespace._values.get(name)
        namespace._values[name if old is not None else check_name(name)] = value
        if isinstance(old, str) and len(old) > SMALL and sys.getrefcount(old) <= 2:
            self.room += len(old)
            self.spend(len(old) // (16 * CHARACTERS_PER_STEP))

    def filter(self, name: str, value: Any, /, *args: Any, **kwargs: Any) -> Any:
        self.steps -= 4  # the next loop or call checks the balance
        if not args and not kwargs:
            if type(value) is str and name in ("trim", "string"):
                self.steps -= len(value) // CHARACTERS_PER_STEP
                return value if name == "string" else self.made(value.strip())
            if name == "tojson" and id(value) in self.given:
                text = _to_json(value)
                self.spend(len(text) // 16)
                return self.made(text)
        if name not in _NOT_WALKED:
            if type(value) is GeneratorType and name != "tojson":
                value = list(self._metered(value, 1))
            if isinstance(value, str) and name not in _AT_C_SPEED:
                self.spend(len(value))
            self.foresee(name, value, [*args, *kwargs.values()])
        return self.apply(name, tojson if name == "tojson" else self._jinja_filter(name), value, *args, **kwargs)

    def _jinja_filter(self, name: str) -> Callable[..., Any]:
        environment, context = self.context.environment, self.context
        return lambda value, /, *args, **kwargs: Environment.call_filter(
            environment, name, value, args, kwargs, context
        )

    def test(self, name: str, value: Any, /, *args: Any, **kwargs: Any) -> Any:
        self.need(self.weigh([value, *args, *kwargs.values()])[0])
        if name in ("divisibleby", "odd", "even") and isinstance(value, str):  # these use %, which formats a string
            self.foresee("format", value, list(args))
        return Environment.call_test(self.context.environment, name, value, args, kwargs, self.context)

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        self.spend(4 + (len(args) + len(kwargs)) // 8)
        if type(function) is Macro or isinstance(function, LoopContext):
            self.depth += 1
            if self.depth > MAX_CALL_DEPTH:
                raise TemplateLimitError(f"nests calls more than {MAX_CALL_DEPTH} deep")
            result = function(*args, **kwargs)
            self.depth -= 1
            return result
        if type(function) is Format:
            return self.apply("format", self._format, function._text, args[0] if function._takes_map else kwargs, args)
        if type(function) in (BuiltinMethodType, MethodType):
            return self._call_method(function, function.__self__, function.__name__, args, kwargs)
        if function is not safe_range:
            self.need(self.weigh(args if function is Namespace else [args, kwargs])[0])
        return self.made(function(*args, **kwargs))

    def _call_method(self, method: Any, owner: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if type(owner) is dict and name != "copy" and (not args or type(args[0]) is str):
            return method(*args, **kwargs)
        if not isinstance(owner, str):
            self.weigh([owner, args, kwargs])
            return method(*args, **kwargs)
        if name == "join" and len(args) == 1:
            args = (list(self.loop(args[0], 1)),)
            self.foresee(name, args[0], [owner])
        elif name in ("strip", "lstrip", "rstrip", "startswith", "endswith") and (
            not args or (type(args[0]) is str and len(args[0]) < SMALL)
        ):
            self.spend(len(owner) // SMALL)
        else:
            self.foresee(name, owner, [*args, *kwargs.values()])
        return self.apply(name, getattr(Markup if isinstance(owner, Markup) else str, name), owner, *args, **kwargs)

    def _format(self, text: str, kwargs: Any, args: tuple[Any, ...]) -> str:
        environment: Any = self.context.environment
        markup = isinstance(text, Markup)
        formatter: Any = (
            SandboxedEscapeFormatter(environment, escape=Markup.escape) if markup else SandboxedFormatter(environment)
        )
        get_field, format_field = formatter.get_field, formatter.format_field

        def weighed_field(*field: Any) -> Any:
            found = get_field(*field)
            self.need(self.weigh(found[0])[0])
            return found

        def bounded_field(value: Any, spec: str) -> Any:
            self.need(sum(int(digits[:12]) for digits in re.findall(r"\d+", spec)))
            self.spend(8)
            return self.made(format_field(value, spec))

        formatter.get_field, formatter.format_field = weighed_field, bounded_field
        return (Markup if markup else str)(formatter.vformat(text, args, kwargs))

    def generation(self, body: str) -> str:
        """The text of a {% generation %} block."""
        return body
