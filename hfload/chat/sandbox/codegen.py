"""Jinja's code generator, changed to charge the budget and to read plain data directly.

In the generated code `rt` is the render's `Runtime`. A direct path is taken only for an exact built-in type and a
name that the sandbox would allow; everything else goes through the sandbox's own checks.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from jinja2 import nodes
from jinja2.compiler import CodeGenerator, Frame, operators
from jinja2.idtracking import VAR_LOAD_RESOLVE

RUNTIME = "\0runtime"  # a variable that no template can name
MAX_OPERANDS = 8  # of one `+`, whose result is measured only after it is built
_NODES_PER_STEP = 8
_LOOP_FIELDS = frozenset({"index", "index0", "first", "last", "length", "revindex", "revindex0"})
_FREE_FILTERS = frozenset({"length", "count", "default", "d"})
_COSTLY_TESTS = frozenset({"lower", "upper", "odd", "even"})
_MARKUP_FILTERS = frozenset({"safe", "e", "escape", "forceescape", "urlize", "xmlattr", "map"})


def _weight(node: nodes.Node) -> int:
    return 1 + sum(1 for _ in node.find_all(nodes.Node)) // _NODES_PER_STEP


def _is_literal(node: nodes.Node) -> bool:
    if isinstance(node, nodes.List | nodes.Tuple):
        return len(node.items) < 64 and all(map(_is_literal, node.items))
    return isinstance(node, nodes.Const) and (not isinstance(node.value, str) or len(node.value) < 256)


def _is_other_constant(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Const) and not isinstance(node.value, str)


def _is_number(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Const) and isinstance(node.value, int | float)


class Generator(CodeGenerator):
    def visit_Template(self, node: nodes.Template, frame: Frame | None = None) -> None:
        self.variables: set[str] = set()
        self._addends: set[int] = set()
        self._absent: dict[str, str] = {}  # by key, the global that stands for it in a dict that lacks it
        self._namespaces = {reference.name for reference in node.find_all(nodes.NSRef)}
        self._has_markup = any(item.name in _MARKUP_FILTERS for item in node.find_all(nodes.Filter))
        self._weights = {id(item.body): _weight(item) for item in node.find_all((nodes.Macro, nodes.CallBlock))}  # type: ignore[attr-defined]
        for loop in list(node.find_all(nodes.For)):
            if loop.recursive:  # loop(children) enters it without passing its iterable by us
                self._weights[id(loop.body)] = _weight(loop)
            arguments = [loop.iter, nodes.Const(_weight(loop))]
            loop.iter = nodes.Call(nodes.EnvironmentAttribute("loop"), arguments, [], None, None, lineno=loop.lineno)
        super().visit_Template(node, frame)
        # Most messages lack most keys, and making an undefined value is slow.
        for key, name in self._absent.items():
            self.writeline(f"{name} = environment.undefined(obj={{}}, name={key!r})")
        self.writeline("LoopContext, ListLoop = environment.make_loop, environment.ListLoop")  # in place of Jinja's
        self.writeline("Namespace = environment.Namespace")

    def write_commons(self) -> None:
        super().write_commons()
        self.writeline(f"rt = context.parent[{RUNTIME!r}]")
        self.writeline("concat = rt.concat")

    def enter_frame(self, frame: Frame) -> None:
        self.variables.update(
            name for action, name in frame.symbols.loads.values() if action == VAR_LOAD_RESOLVE and name
        )
        super().enter_frame(frame)

    def blockvisit(self, body: Any, frame: Frame) -> None:
        if weight := self._weights.get(id(body)):
            self.writeline(f"rt.spend({weight})")
        super().blockvisit(body, frame)

    def _emit(self, frame: Frame, *pieces: str | nodes.Node) -> None:
        for piece in pieces:
            if isinstance(piece, str):
                self.write(piece)
            else:
                self.visit(piece, frame)

    def visit_Output(self, node: nodes.Output, frame: Frame) -> None:
        """Print `"<|user|>" + text + "\\n"` piece by piece: nothing is copied, and `text` itself is in the output."""
        pieces = [piece for child in node.nodes for piece in self._text_operands(child)]
        super().visit_Output(nodes.Output(pieces, lineno=node.lineno), frame)

    def _text_operands(self, node: nodes.Expr) -> list[nodes.Expr]:
        operands = [node]
        while isinstance(first := operands[0], nodes.Add) and not self._has_markup:
            operands[:1] = first.left, first.right
        literal = [isinstance(operand, nodes.Const) and isinstance(operand.value, str) for operand in operands]
        if len(operands) == 1 or not any(literal):
            return [node]
        self._addends.update(id(operand) for operand in operands)  # beside a string, only a string can be added
        return operands

    def _output_child_to_const(self, node: nodes.Expr, frame: Frame, finalize: Any) -> str:
        if not isinstance(node, nodes.Const | nodes.TemplateData) or (
            id(node) in self._addends and _is_other_constant(node)
        ):
            raise nodes.Impossible  # Jinja would evaluate it now, outside any budget
        return super()._output_child_to_const(node, frame, finalize)

    def _output_child_pre(self, node: nodes.Expr, frame: Frame, finalize: Any) -> None:
        self.write("(_out if type(_out := ")

    def _output_child_post(self, node: nodes.Expr, frame: Frame, finalize: Any) -> None:
        self.write(f") is str else rt.{'addend' if id(node) in self._addends else 'text'}(_out))")

    def visit_ScopedEvalContextModifier(self, node: nodes.ScopedEvalContextModifier, frame: Frame) -> None:
        if not all(isinstance(option.value, nodes.Const) and not option.value.value for option in node.options):
            self.fail("autoescape cannot be turned on in a chat template", node.lineno)
        super().visit_ScopedEvalContextModifier(node, frame)

    def _read(self, frame: Frame, owner: nodes.Expr, name: str, slowly: str) -> None:
        value = self.temporary_identifier()
        variable = owner.name if isinstance(owner, nodes.Name) else None
        if variable == "loop" and name in _LOOP_FIELDS:
            direct, condition = f"{value}.{name}", ") is ListLoop"
        elif variable in self._namespaces and not name.startswith("_"):
            direct, condition = f"{value}._values[{name!r}]", f") is Namespace and {name!r} in {value}._values"
        elif not hasattr(dict, name):
            absent = self._absent.setdefault(name, f"absent_{len(self._absent)}")
            direct, condition = f"{value}.get({name!r}, {absent})", ") is dict"
        elif name in ("get", "items") and slowly == "getattr":
            direct, condition = f"{value}.{name}", ") is dict"
        else:
            self._emit(frame, f"environment.{slowly}(", owner, f", {name!r})")
            return
        self._emit(
            frame, f"({direct} if type({value} := ", owner, f"{condition} else environment.{slowly}({value}, {name!r}))"
        )

    def visit_Getattr(self, node: nodes.Getattr, frame: Frame) -> None:
        self._read(frame, node.node, node.attr, "getattr")

    def visit_Getitem(self, node: nodes.Getitem, frame: Frame) -> None:
        if isinstance(node.arg, nodes.Slice):
            self._emit(frame, "rt.made(", node.node, "[", node.arg, "])")
        elif isinstance(node.arg, nodes.Const) and isinstance(node.arg.value, str):
            self._read(frame, node.node, node.arg.value, "getitem")
        else:
            self._emit(frame, "environment.getitem(", node.node, ", ", *self._guarded(node.arg), ")")

    def _guarded(self, node: nodes.Expr, guard: str = "compared") -> tuple[str | nodes.Node, ...]:
        if _is_literal(node):
            return (node,)
        value = self.temporary_identifier()
        return (f"({value} if type({value} := ", node, f") is int else rt.{guard}({value}))")

    def visit_Dict(self, node: nodes.Dict, frame: Frame) -> None:
        pairs = [piece for pair in node.items for piece in (*self._guarded(pair.key), ": ", pair.value, ", ")]
        self._emit(frame, "{", *pairs, "}")

    def visit_Compare(self, node: nodes.Compare, frame: Frame) -> None:
        # Comparing with a short literal is cheap, whatever is on the other side; searching never is.
        searches = any(operand.op in ("in", "notin") for operand in node.ops)
        cheap = not searches and len(node.ops) == 1 and (_is_literal(node.expr) or _is_literal(node.ops[0].expr))
        self._emit(frame, "(", *((node.expr,) if cheap else self._guarded(node.expr)))
        for operand in node.ops:
            right = (operand.expr,) if cheap else self._guarded(operand.expr, "searched" if searches else "compared")
            self._emit(frame, f" {operators[operand.op]} ", *right)
        self.write(")")

    def _invoke(self, frame: Frame, method: str, *operands: str | nodes.Expr) -> None:
        self._emit(frame, f"rt.{method}(", *(piece for operand in operands for piece in (operand, ", ")), ")")

    def visit_Add(self, node: nodes.BinExpr, frame: Frame) -> None:
        if _is_number(node.left) or _is_number(node.right):
            self._emit(frame, "(", node.left, " + ", node.right, ")")
            return
        operands = [node.left, node.right]
        while isinstance(first := operands[0], nodes.Add) and len(operands) < MAX_OPERANDS:
            operands[:1] = first.left, first.right
        self._invoke(frame, "add_any" if self._has_markup else "add", *operands)

    def visit_Sub(self, node: nodes.BinExpr, frame: Frame) -> None:
        if _is_number(node.right):
            self._emit(frame, "(", node.left, " - ", node.right, ")")
        else:
            self._invoke(frame, "subtract", node.left, node.right)

    def visit_Mul(self, node: nodes.BinExpr, frame: Frame) -> None:
        self._invoke(frame, "multiply", node.left, node.right)

    def visit_Pow(self, node: nodes.BinExpr, frame: Frame) -> None:
        self._invoke(frame, "power", node.left, node.right)

    def visit_Mod(self, node: nodes.BinExpr, frame: Frame) -> None:
        self._invoke(frame, "modulo", node.left, node.right)

    def visit_Concat(self, node: nodes.Concat, frame: Frame) -> None:
        self._emit(frame, "concat([", *(piece for item in node.nodes for piece in ("rt.text(", item, "), ")), "])")

    def visit_Assign(self, node: nodes.Assign, frame: Frame) -> None:
        if not isinstance(node.target, nodes.NSRef) or isinstance(node.node, nodes.Const):
            super().visit_Assign(node, frame)
            return
        namespace = frame.symbols.ref(node.target.name)
        self.writeline(f"if type({namespace}) is not Namespace: ", node)
        self.write("raise TemplateRuntimeError('cannot assign attribute on non-namespace object')")
        self.newline(node)
        self._emit(frame, f"rt.store({namespace}, {node.target.attr!r}, ", node.node, ")")

    def visit_Call(self, node: nodes.Call, frame: Frame, forward_caller: bool = False) -> None:
        if isinstance(node.node, nodes.EnvironmentAttribute):  # one of ours: Jinja's parser makes no such node
            self._invoke(frame, node.node.name, *node.args, *["caller()"] * forward_caller)
            return
        self._emit(frame, "rt.call(", node.node)
        self.signature(node, frame, {"caller": "caller"} if forward_caller else None)
        self.write(")")

    @contextmanager
    def _filter_test_common(self, node: nodes.Filter | nodes.Test, frame: Frame, is_filter: bool) -> Iterator[None]:
        known = node.name in (self.environment.filters if is_filter else self.environment.tests)
        has_arguments = node.args or node.kwargs or node.dyn_args or node.dyn_kwargs
        if not known or (
            node.name in _FREE_FILTERS if is_filter else not has_arguments and node.name not in _COSTLY_TESTS
        ):
            with super()._filter_test_common(node, frame, is_filter):
                yield
            return
        self.write(f"rt.{'filter' if is_filter else 'test'}({node.name!r}, ")
        yield
        self.signature(node, frame)
        self.write(")")
