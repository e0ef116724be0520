"""A compiled template, and what its source shows about it."""

import traceback
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.runtime import Context

from hfload.chat.sandbox.codegen import RUNTIME, Generator
from hfload.chat.sandbox.environment import Sandbox
from hfload.chat.sandbox.objects import Rejection
from hfload.chat.sandbox.runtime import Runtime
from hfload.errors import TemplateError, TemplateLimitError, show
from hfload.lazy import lazy

MAX_TEMPLATE_CHARACTERS = 200_000
MAX_TEMPLATE_NODES = 30_000
REPLACE = "correct the template, or pass chat_template="
_SANDBOX = Sandbox()
_CUTTERS = ("replace", "split", "rsplit")


class _Context(Context):
    """Jinja's constructor prepares for inheritance and imports, which takes longer than a short chat."""

    environment, name, eval_ctx = _SANDBOX, None, nodes.EvalContext(_SANDBOX)

    def __init__(self, parent: dict[str, Any], blocks: dict[str, Any]) -> None:
        self.parent, self.blocks, self.vars, self.exported_vars = parent, blocks, {}, set()


class Program:
    def __init__(self, source: str, where: str) -> None:
        self.source, self.where = source, where
        if len(source) > MAX_TEMPLATE_CHARACTERS:
            raise TemplateLimitError(
                f"{where}: has {len(source):,} characters, over the limit of {MAX_TEMPLATE_CHARACTERS:,}; {REPLACE}"
            )
        try:
            self._nodes = list((tree := _SANDBOX.parse(source)).find_all(nodes.Node))
            if len(self._nodes) > MAX_TEMPLATE_NODES:
                raise TemplateLimitError(f"{where}: has more than {MAX_TEMPLATE_NODES:,} expressions; {REPLACE}")
            generator = Generator(_SANDBOX, None, None, optimized=False)
            generator.visit(tree)
            code = compile(generator.stream.getvalue(), "<template>", "exec")  # type: ignore[attr-defined]
        except jinja2.TemplateSyntaxError as error:
            raise TemplateError(f"{where}: line {error.lineno}: {error.message}; {REPLACE}") from None
        except (RecursionError, MemoryError, SyntaxError) as error:
            if isinstance(error, SyntaxError) and "too many" not in error.msg:
                raise TemplateError(f"{where}: does not compile ({error.msg}); {REPLACE}") from None
            raise TemplateLimitError(f"{where}: is nested too deeply to compile; {REPLACE}") from None
        except TemplateLimitError:
            raise
        except ValueError as error:
            raise TemplateError(f"{where}: does not compile ({show(str(error))}); {REPLACE}") from None
        self._template = jinja2.Template.from_code(_SANDBOX, code, {})
        self._blocks = {name: [block] for name, block in self._template.blocks.items()}
        self._globals = {name: value for name, value in _SANDBOX.globals.items() if name in generator.variables}
        self.names = frozenset(generator.variables - _SANDBOX.globals.keys())  # all that it may look up

    def run(self, variables: dict[str, Any], runtime: Runtime) -> str:
        runtime.context = context = _Context({**self._globals, **variables, RUNTIME: runtime}, self._blocks)
        try:
            runtime.output = list(self._template.root_render_func(context))
            return runtime.concat(runtime.output)
        except Rejection as error:
            raise TemplateError(f"{self.where} rejects the request: {show(str(error), 300)}") from None
        except (TemplateLimitError, RecursionError, MemoryError) as error:
            problem = error if isinstance(error, TemplateLimitError) else "nests calls or data too deeply"
            raise TemplateLimitError(
                f"{self.where}: {self._line(error)}{problem}, the limit for this input; {REPLACE}"
            ) from None
        except Exception as error:  # whatever the template's own expressions raise
            raise TemplateError(
                f"{self.where}: {self._line(error)}{type(error).__name__}: {show(str(error), 200)}; "
                "check the request against `hfload inspect`, which lists what the template takes and reads"
            ) from None
        finally:
            del runtime.context  # a cycle, which would keep the request alive until the next collection

    def _line(self, error: BaseException) -> str:
        lines = [
            line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == "<template>"
        ]
        return f"line {self._template.get_corresponding_lineno(lines[-1])}: " if lines else ""

    @lazy
    def literals(self) -> tuple[str, ...]:
        found = (
            node.data if isinstance(node, nodes.TemplateData) else getattr(node, "value", None) for node in self._nodes
        )
        return tuple(dict.fromkeys(text for text in found if isinstance(text, str)))

    @lazy
    def literal_text(self) -> str:
        return "\0".join(self.literals)

    @lazy
    def removed_literals(self) -> tuple[str, ...]:
        """What it may cut out of a text, which joins what stood on either side."""
        calls = [node for node in self._nodes if isinstance(node, nodes.Call | nodes.Filter) and node.args]
        cuts = [
            c.args[0]
            for c in calls
            if (c.name if isinstance(c, nodes.Filter) else getattr(c.node, "attr", "")) in _CUTTERS
        ]
        return tuple(
            {cut.value for cut in cuts if isinstance(cut, nodes.Const) and cut.value and isinstance(cut.value, str)}
        )

    @lazy
    def inputs(self) -> frozenset[str]:
        """`names`, less those that it only uses as its own variables."""
        own = {node.name for node in self._nodes if isinstance(node, nodes.Name) and node.ctx == "store"}
        own |= {node.name for node in self._nodes if isinstance(node, nodes.Macro)}
        checks = (
            n
            for n in self._nodes
            if isinstance(n, nodes.Test | nodes.Filter) and n.name in ("defined", "undefined", "default", "d")
        )
        return self.names - (own - {check.node.name for check in checks if isinstance(check.node, nodes.Name)})

    @lazy
    def roles(self) -> frozenset[str]:
        """The words that it compares a role with, or looks a role up among."""
        found: set[object] = {
            pair.key.value for pair in self._nodes if isinstance(pair, nodes.Pair) and isinstance(pair.key, nodes.Const)
        }
        found = found if {"user", "assistant"} <= found else set()
        for node in self._nodes:
            if isinstance(node, nodes.Compare | nodes.Filter | nodes.Test | nodes.List):
                own = node.args if isinstance(node, nodes.Filter) else [node]  # not the earlier filters of a chain
                inner = [item for part in own for item in (part, *part.find_all(nodes.Expr))]
                words = {
                    word
                    for item in inner
                    for key in ("value", "attr", "name")
                    if isinstance(word := getattr(item, key, None), str)
                }
                if any("role" in word for word in words) or {"user", "assistant"} <= words:
                    found.update(item.value for item in inner if isinstance(item, nodes.Const))
        return frozenset(word for word in found if isinstance(word, str) and word.isidentifier() and word != "role")

    @lazy
    def has_generation_blocks(self) -> bool:
        return any(isinstance(node, nodes.EnvironmentAttribute) and node.name == "generation" for node in self._nodes)
