"""A compiled template."""

import traceback
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.runtime import Context

from hfload.chat.sandbox.codegen import RUNTIME, Generator
from hfload.chat.sandbox.environment import Sandbox
from hfload.chat.sandbox.objects import Rejection
from hfload.chat.sandbox.runtime import Runtime
from hfload.chat.sandbox.syntax import Syntax
from hfload.errors import TemplateError, TemplateLimitError, show

MAX_TEMPLATE_CHARACTERS = 200_000
MAX_TEMPLATE_NODES = 30_000
REPLACE = "correct the template, or pass chat_template="
_SANDBOX = Sandbox()


class _Context(Context):
    """Jinja's constructor prepares for inheritance and imports, which takes longer than a short chat."""

    environment, name, eval_ctx = _SANDBOX, None, nodes.EvalContext(_SANDBOX)

    def __init__(self, parent: dict[str, Any], blocks: dict[str, Any]) -> None:
        self.parent, self.blocks, self.vars, self.exported_vars = parent, blocks, {}, set()


class Program(Syntax):
    def __init__(self, source: str, where: str) -> None:
        self.source, self.where = source, where
        if len(source) > MAX_TEMPLATE_CHARACTERS:
            raise TemplateLimitError(
                f"{where}: has {len(source):,} characters, over the limit of {MAX_TEMPLATE_CHARACTERS:,}; {REPLACE}"
            )
        try:
            tree = _SANDBOX.parse(source)
            if len(list(tree.find_all(nodes.Node))) > MAX_TEMPLATE_NODES:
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
        super().__init__(tree, frozenset(generator.variables - _SANDBOX.globals.keys()))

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
