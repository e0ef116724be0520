"""Compile and run a template in the Jinja environment that it expects: transformers', with a narrower sandbox."""

from collections.abc import Callable, ItemsView, KeysView, ValuesView
from types import CodeType
from typing import Any, NamedTuple

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, LoopControlExtension
from jinja2.filters import do_attr
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Cycler

from hfload.chat.sandbox import objects
from hfload.chat.sandbox.codegen import RUNTIME, Generator
from hfload.chat.sandbox.objects import Rejection
from hfload.chat.sandbox.runtime import Runtime, tojson
from hfload.chat.sandbox.syntax import SourceFacts
from hfload.errors import TemplateError, TemplateLimitError, show

# --- The language ---

# The only types whose attributes a template may read.
_READABLE = (str, dict, list, tuple, range, KeysView, ValuesView, ItemsView, LoopContext, Cycler, objects.DictBuilder)
# These give bytes, text whose size no rule in budget.py foresees, or a way to the dict behind a view.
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
        self.filters["attr"] = self._attr
        del self.globals["lipsum"]  # random text of any length
        self.globals.update(
            raise_exception=objects.raise_exception, dict=objects.DictBuilder(), namespace=objects.Namespace
        )

    def getattr(self, obj: Any, attribute: str) -> Any:
        if attribute in _STRING_METHODS and isinstance(obj, str):
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)

    def _attr(self, obj: Any, name: str) -> Any:
        """The filter of that name. What a namespace holds counts as its attributes, as in Jinja's own."""
        return self.getattr(obj, name) if isinstance(obj, objects.Namespace) else do_attr(self, obj, name)

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        return isinstance(obj, _READABLE) and attr not in _HIDDEN and super().is_safe_attribute(obj, attr, value)

    def wrap_str_format(self, value: Any) -> Callable[..., str] | None:
        """What a template gets for `"...".format`; None for any other attribute."""
        if super().wrap_str_format(value) is None:
            return None
        takes_map = value.__name__ == "format_map"
        return objects.StringFormat(value.__self__, takes_map)  # type: ignore[return-value]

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


# --- A compiled template ---

MAX_TEMPLATE_CHARACTERS = 200_000
MAX_TEMPLATE_NODES = 30_000
REPLACE = "correct the template, or pass chat_template="

_SHOWN_OF_REJECTION = 300  # characters
_SHOWN_OF_FAILURE = 200
_FILE_NAME = "<template>"  # of the generated code, in a traceback
_SANDBOX = Sandbox()


class Program(SourceFacts):
    """A template, compiled once and run for each request. It keeps nothing from a run, so threads can share it.

    >>> program = Program("{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}", "example")
    >>> runtime = Runtime(characters=2, messages=1)
    >>> program.run({"messages": [{"role": "user", "content": "Hi"}]}, runtime)
    '<user>Hi'
    >>> runtime.output
    ['<', 'user', '>', 'Hi']

    Args:
        source: The template's text.
        where: What errors call it, such as its file's name.

    Raises:
        TemplateError: It does not compile.
        TemplateLimitError: It is too large, or nested too deeply.
    """

    def __init__(self, source: str, where: str) -> None:
        compiled = _compile(source, where)
        super().__init__(compiled.tree, frozenset(compiled.variables - _SANDBOX.globals.keys()))
        self.source = source
        self.where = where
        self._template = jinja2.Template.from_code(_SANDBOX, compiled.code, {})
        self._blocks = {name: [block] for name, block in self._template.blocks.items()}
        self._globals = {name: value for name, value in _SANDBOX.globals.items() if name in compiled.variables}

    def run(self, variables: dict[str, Any], runtime: Runtime) -> str:
        """The template's text for these variables. `runtime` pays for it, and keeps its pieces in `output`.

        Raises:
            TemplateError: The template rejects the request, or fails on it.
            TemplateLimitError: It runs out of its budget.
        """
        context = _Context({**self._globals, **variables, RUNTIME: runtime}, self._blocks)
        runtime.context = context
        try:
            runtime.output = list(self._template.root_render_func(context))
            return runtime.concat(runtime.output)
        except Exception as error:  # whatever the template's own expressions raise
            raise self._explain(error) from None
        finally:
            del runtime.context  # a cycle, which would keep the request alive until the next collection

    def _explain(self, error: Exception) -> TemplateError:
        """The error that the caller sees for one raised inside the template."""
        if isinstance(error, Rejection):
            return TemplateError(f"{self.where} rejects the request: {show(str(error), _SHOWN_OF_REJECTION)}")
        place = self._place(error)
        if isinstance(error, TemplateLimitError):
            return TemplateLimitError(f"{place}: {error}, the limit for this input; {REPLACE}")
        if isinstance(error, RecursionError | MemoryError):
            return TemplateLimitError(f"{place}: nests calls or data too deeply, the limit for this input; {REPLACE}")
        return TemplateError(
            f"{place}: {type(error).__name__}: {show(str(error), _SHOWN_OF_FAILURE)}; "
            "check the request against `hfload inspect`, which lists what the template takes and reads"
        )

    def _place(self, error: Exception) -> str:
        """The template's name, and the innermost of its lines that was running."""
        lines = []
        step = error.__traceback__
        while step:  # the traceback module is slow to import, and learning makes templates fail
            if step.tb_frame.f_code.co_filename == _FILE_NAME:
                lines.append(step.tb_lineno)
            step = step.tb_next
        if not lines:
            return self.where
        return f"{self.where}: line {self._template.get_corresponding_lineno(lines[-1])}"


class _Context(Context):
    """Jinja's context without its constructor, which prepares for inheritance and takes longer than a short chat."""

    environment = _SANDBOX
    name = None
    eval_ctx = nodes.EvalContext(_SANDBOX)

    def __init__(self, parent: dict[str, Any], blocks: dict[str, Any]) -> None:
        self.parent = parent
        self.blocks = blocks
        self.vars = {}
        self.exported_vars = set()


class _Bytecode(NamedTuple):
    tree: nodes.Template
    code: CodeType
    variables: set[str]  # all that it may look up, globals included


def _compile(source: str, where: str) -> _Bytecode:
    if len(source) > MAX_TEMPLATE_CHARACTERS:
        raise TemplateLimitError(
            f"{where}: has {len(source):,} characters, over the limit of {MAX_TEMPLATE_CHARACTERS:,}; {REPLACE}"
        )
    too_deep = f"{where}: is nested too deeply to compile; {REPLACE}"
    try:
        tree = _SANDBOX.parse(source)
        if len(list(tree.find_all(nodes.Node))) > MAX_TEMPLATE_NODES:
            raise TemplateLimitError(f"{where}: has more than {MAX_TEMPLATE_NODES:,} expressions; {REPLACE}")
        generator = Generator(_SANDBOX)
        code = compile(generator.generate(tree), _FILE_NAME, "exec")
    except TemplateLimitError:  # a ValueError too, but already worded
        raise
    except jinja2.TemplateSyntaxError as error:
        raise TemplateError(f"{where}: line {error.lineno}: {error.message}; {REPLACE}") from None
    except (RecursionError, MemoryError):
        raise TemplateLimitError(too_deep) from None
    except SyntaxError as error:
        if "too many" in error.msg:  # Python's limits on nested blocks, parentheses and indentation
            raise TemplateLimitError(too_deep) from None
        raise TemplateError(f"{where}: does not compile ({error.msg}); {REPLACE}") from None
    except ValueError as error:  # such as a number with too many digits
        raise TemplateError(f"{where}: does not compile ({show(str(error))}); {REPLACE}") from None
    return _Bytecode(tree, code, generator.variables)
