"""The Jinja environment that chat templates are written for, which is transformers', with a narrower sandbox."""

from collections.abc import Callable, ItemsView, KeysView, ValuesView
from typing import Any

from jinja2 import nodes
from jinja2.ext import Extension, LoopControlExtension
from jinja2.parser import Parser
from jinja2.runtime import LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Cycler

from hfload.chat.sandbox import objects
from hfload.chat.sandbox.codegen import RUNTIME
from hfload.chat.sandbox.runtime import tojson

# The only types whose attributes a template may read.
_READABLE = (str, dict, list, tuple, range, KeysView, ValuesView, ItemsView, LoopContext, Cycler, objects.DictBuilder)
# These give bytes, text whose size no rule in `costs` foresees, or a way to the dict behind a view.
_HIDDEN = frozenset({"encode", "translate", "maketrans", "mapping", "escape"})
# Known to be safe and called often, so they skip the checks.
_STRING_METHODS = frozenset({"strip", "lstrip", "rstrip", "split", "startswith", "endswith", "replace"})


class GenerationTag(Extension):
    """{% generation %}...{% endgeneration %}, with the scoping of a call block, as in transformers."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        call = nodes.Call(nodes.EnvironmentAttribute("generation"), [], [], None, None)
        return nodes.CallBlock(call, [], [], body).set_lineno(line)


class Sandbox(ImmutableSandboxedEnvironment):
    """Jinja's immutable sandbox, in which only the attributes of plain data can be read.

    >>> Sandbox().getattr("text", "upper")()
    'TEXT'
    >>> Sandbox().getattr(1, "to_bytes")
    Undefined
    """

    # Generated code finds these on its `environment`.
    Namespace = objects.Namespace
    ListLoop = objects.ListLoop
    make_loop = staticmethod(objects.make_loop)

    def __init__(self) -> None:
        super().__init__(
            trim_blocks=True, lstrip_blocks=True, optimized=False, extensions=[GenerationTag, LoopControlExtension]
        )
        self.filters["tojson"] = tojson
        del self.globals["lipsum"]  # random text of any length
        self.globals.update(
            raise_exception=objects.raise_exception, dict=objects.DictBuilder(), namespace=objects.Namespace
        )

    def getattr(self, obj: Any, attribute: str) -> Any:
        if attribute in _STRING_METHODS and isinstance(obj, str):
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        return isinstance(obj, _READABLE) and attr not in _HIDDEN and super().is_safe_attribute(obj, attr, value)

    def wrap_str_format(self, value: Any) -> Callable[..., str] | None:
        """What a template gets for `"...".format`; None for any other attribute."""
        if super().wrap_str_format(value) is None:
            return None
        takes_map = value.__name__ == "format_map"
        return objects.Format(value.__self__, takes_map)  # type: ignore[return-value]

    def call_filter(
        self, name: str, value: Any, args: Any = None, kwargs: Any = None, context: Any = None, eval_ctx: Any = None
    ) -> Any:
        """Charge for a filter that another one applies, as in `map("trim")`."""
        return context.parent[RUNTIME].filter(name, value, *(args or ()), **(kwargs or {}))

    def call_test(
        self, name: str, value: Any, args: Any = None, kwargs: Any = None, context: Any = None, eval_ctx: Any = None
    ) -> Any:
        """Charge for a test that a filter applies, as in `select("odd")`."""
        return context.parent[RUNTIME].test(name, value, *(args or ()), **(kwargs or {}))
