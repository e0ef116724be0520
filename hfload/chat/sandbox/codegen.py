"""Jinja's code generator, changed to charge the budget and to read plain data directly.

In the generated code `rt` is the render's `Runtime`. A direct path is taken only for an exact built-in type and a
name that the sandbox would allow; everything else goes through the sandbox's own checks. Each method's docstring shows
a piece of template and the Python that it becomes, with shorter names. To see the whole of it:

    >>> from hfload.chat.sandbox.program import Sandbox
    >>> print(Generator(Sandbox()).generate(Sandbox().parse("{{ a * b }}")))
    from jinja2.runtime import ...
        yield (_out if type(_out := rt.multiply(...)) is str else rt.text(_out))
    ...
"""

from collections.abc import Iterator
from contextlib import contextmanager
from io import StringIO
from typing import Any

from jinja2 import Environment, nodes
from jinja2.compiler import CodeGenerator, Frame, operators
from jinja2.idtracking import VAR_LOAD_RESOLVE

from hfload.chat.sandbox.syntax import string_constant

RUNTIME = "\0runtime"  # a variable that no template can name
MAX_OPERANDS = 8  # of one `+`, whose result is measured only after it is built
_NODES_PER_STEP = 8
_SHORT_LIST = 64  # items
_SHORT_TEXT = 256  # characters

_LOOP_FIELDS = frozenset(
    {"index", "index0", "first", "last", "length", "revindex", "revindex0", "previtem", "nextitem"}
)
_FILTERS_WITH_A_METHOD = frozenset({"trim", "string", "safe", "items", "tojson"})  # of `Runtime`, without arguments
_FREE_FILTERS = frozenset({"length", "count", "default", "d"})
_COSTLY_TESTS = frozenset({"lower", "upper", "odd", "even"})  # of those without arguments
# These can make Markup, a string that escapes whatever is added to it.
_MARKUP_FILTERS = frozenset({"safe", "e", "escape", "forceescape", "urlize", "xmlattr", "map"})

_Piece = str | nodes.Node  # Python source, or a node to write the source of


class Generator(CodeGenerator):
    """Writes one template as Python. Jinja calls `visit_X` for each node of the class X."""

    def __init__(self, environment: Environment) -> None:
        self._source = StringIO()
        super().__init__(environment, name=None, filename=None, stream=self._source, optimized=False)
        self.variables: set[str] = set()
        """The names that the template may look up in its context."""
        self._addends: set[int] = set()  # by `id`, the operands of the sums that are printed piece by piece
        self._absent: dict[str, str] = {}  # by key, the global that stands for it in a dict that lacks it
        self._entry_steps: dict[int, int] = {}  # by `id`, what it costs to enter a body
        self._namespaces: set[str] = set()  # the `ns` of each {% set ns.x = ... %}
        self._has_markup = False

    def generate(self, tree: nodes.Template) -> str:
        """The source of a Python module. This changes the tree: see `_charge_loops_and_calls`."""
        self.visit(tree)
        return self._source.getvalue()

    def _emit(self, frame: Frame, *pieces: _Piece) -> None:
        for piece in pieces:
            if isinstance(piece, str):
                self.write(piece)
            else:
                self.visit(piece, frame)

    def _call_runtime(self, frame: Frame, method: str, *arguments: _Piece) -> None:
        self.write(f"rt.{method}(")
        for argument in arguments:
            self._emit(frame, argument, ", ")
        self.write(")")

    # The module and its functions

    def visit_Template(self, node: nodes.Template, frame: Frame | None = None) -> None:
        inner = list(node.find_all(nodes.Node))
        self._namespaces = {item.name for item in inner if isinstance(item, nodes.NSRef)}
        self._has_markup = any(isinstance(item, nodes.Filter) and item.name in _MARKUP_FILTERS for item in inner)
        for loop in inner:
            if isinstance(loop, nodes.For):
                _break_when_idle(loop)
        self._charge_loops_and_calls(inner)
        super().visit_Template(node, frame)
        # Most messages lack most keys, and making an undefined value is slow, so each is made once.
        for key, name in self._absent.items():
            self.writeline(f"{name} = environment.undefined(obj={{}}, name={key!r})")
        # These replace the names that the module imported from Jinja.
        self.writeline("LoopContext, ListLoop = environment.make_loop, environment.ListLoop")
        self.writeline("Namespace = environment.Namespace")

    def _charge_loops_and_calls(self, all_nodes: list[nodes.Node]) -> None:
        """Make whatever can run many times pay by the size of its body. The rest runs once, and is free.

        {% for m in messages %}     for m in rt.loop(messages, 3):
        {% macro f() %}             def macro(): rt.spend(3); ...
        """
        for node in all_nodes:
            if isinstance(node, nodes.Macro | nodes.CallBlock):
                self._entry_steps[id(node.body)] = _steps(node)
        for loop in [node for node in all_nodes if isinstance(node, nodes.For)]:
            steps = _steps(loop)
            if loop.recursive:  # loop(children) enters the body without passing its iterable by `rt.loop`
                self._entry_steps[id(loop.body)] = steps
            arguments = [loop.iter, nodes.Const(steps)]
            loop.iter = nodes.Call(nodes.EnvironmentAttribute("loop"), arguments, [], None, None, lineno=loop.lineno)

    def blockvisit(self, body: Any, frame: Frame) -> None:
        if id(body) in self._entry_steps:
            self.writeline(f"rt.spend({self._entry_steps[id(body)]})")
        super().blockvisit(body, frame)

    def write_commons(self) -> None:
        """The first lines of each render function. Jinja's own code joins a macro's or a block's text with `concat`."""
        super().write_commons()
        self.writeline(f"rt = context.parent[{RUNTIME!r}]")
        self.writeline("concat = rt.concat")

    def enter_frame(self, frame: Frame) -> None:
        for action, name in frame.symbols.loads.values():
            if action == VAR_LOAD_RESOLVE and name:
                self.variables.add(name)
        super().enter_frame(frame)

    def visit_ScopedEvalContextModifier(self, node: nodes.ScopedEvalContextModifier, frame: Frame) -> None:
        """Allow only `{% autoescape false %}`: the printing below does not escape."""
        for option in node.options:
            if not isinstance(option.value, nodes.Const) or option.value.value:
                self.fail("autoescape cannot be turned on in a chat template", node.lineno)
        super().visit_ScopedEvalContextModifier(node, frame)

    def visit_Assign(self, node: nodes.Assign, frame: Frame) -> None:
        """Let the runtime see what a namespace lets go of.

        {% set ns.out = text %}     rt.store(ns, 'out', text)
        """
        if not isinstance(node.target, nodes.NSRef) or isinstance(node.node, nodes.Const):
            super().visit_Assign(node, frame)
            return
        namespace = frame.symbols.ref(node.target.name)
        self.writeline(f"if type({namespace}) is not Namespace: ", node)
        self.write("raise TemplateRuntimeError('cannot assign attribute on non-namespace object')")
        self.newline(node)
        self._emit(frame, f"rt.store({namespace}, {node.target.attr!r}, ", node.node, ")")

    # Printing

    def visit_Output(self, node: nodes.Output, frame: Frame) -> None:
        """Print a sum of strings piece by piece: nothing is copied, and `text` itself is in the output.

        {{ "<user>" + text }}       yield '<user>'
                                    yield (_out if type(_out := text) is str else rt.addend(_out))
        {{ value }}                 yield (_out if type(_out := value) is str else rt.text(_out))
        """
        pieces = []
        for child in node.nodes:
            pieces += self._printed_pieces(child)
        super().visit_Output(nodes.Output(pieces, lineno=node.lineno), frame)

    def _printed_pieces(self, node: nodes.Expr) -> list[nodes.Expr]:
        """The operands of a sum that is sure to be one of strings; otherwise the expression itself."""
        if self._has_markup or not isinstance(node, nodes.Add):
            return [node]
        operands = _operands(node)
        if all(string_constant(operand) is None for operand in operands):
            return [node]  # they may be numbers or lists
        self._addends.update(map(id, operands))  # beside a string, only a string can be added
        return operands

    def _output_child_to_const(self, node: nodes.Expr, frame: Frame, finalize: Any) -> str:
        """Jinja asks for the text of each printed expression while it compiles. Only a constant may give it."""
        if not isinstance(node, nodes.Const | nodes.TemplateData):
            raise nodes.Impossible  # Jinja would evaluate it now, outside any budget
        if id(node) in self._addends and string_constant(node) is None:
            raise nodes.Impossible  # {{ "a" + 1 }} must fail when it runs
        return super()._output_child_to_const(node, frame, finalize)

    def _output_child_pre(self, node: nodes.Expr, frame: Frame, finalize: Any) -> None:
        self.write("(_out if type(_out := ")

    def _output_child_post(self, node: nodes.Expr, frame: Frame, finalize: Any) -> None:
        method = "addend" if id(node) in self._addends else "text"
        self.write(f") is str else rt.{method}(_out))")

    # Reading attributes and items

    def visit_Getattr(self, node: nodes.Getattr, frame: Frame) -> None:
        self._read(frame, node.node, node.attr, "getattr")

    def visit_Getitem(self, node: nodes.Getitem, frame: Frame) -> None:
        """Charge for a slice, which copies, and for a computed key, which is hashed.

        text[1:]                    rt.made(text[1:])
        table[key]                  rt.item(table, key)
        """
        if isinstance(node.arg, nodes.Slice):
            self._emit(frame, "rt.made(", node.node, "[", node.arg, "])")
        elif (key := string_constant(node.arg)) is not None:
            self._read(frame, node.node, key, "getitem")
        else:
            self._call_runtime(frame, "item", node.node, node.arg)

    def _read(self, frame: Frame, owner: nodes.Expr, name: str, sandbox_method: str) -> None:
        """Read directly from the type that the owner most likely has, and ask the sandbox if it has another.

        m.role          t.get('role', absent_0) if type(t := m) is dict else environment.getattr(t, 'role')
        m.items         t.items if type(t := m) is dict else ...
        loop.last       t.last if type(t := loop) is ListLoop else ...
        ns.out          t._values['out'] if type(t := ns) is Namespace and 'out' in t._values else ...
        m.pop           environment.getattr(m, 'pop')
        """
        value = self.temporary_identifier()
        variable = owner.name if isinstance(owner, nodes.Name) else None
        if variable == "loop" and name in _LOOP_FIELDS:
            direct = f"{value}.{name}"
            condition = "is ListLoop"
        elif variable in self._namespaces and not name.startswith("_"):
            direct = f"{value}._values[{name!r}]"
            condition = f"is Namespace and {name!r} in {value}._values"
        elif not hasattr(dict, name):  # so both `m.name` and `m["name"]` can only mean the key
            absent = self._absent.setdefault(name, f"absent_{len(self._absent)}")
            direct = f"{value}.get({name!r}, {absent})"
            condition = "is dict"
        elif name in ("get", "items") and sandbox_method == "getattr":
            direct = f"{value}.{name}"
            condition = "is dict"
        else:
            self._emit(frame, f"environment.{sandbox_method}(", owner, f", {name!r})")
            return
        checked = f"environment.{sandbox_method}({value}, {name!r})"
        self._emit(frame, f"({direct} if type({value} := ", owner, f") {condition} else {checked})")

    # Comparing and hashing

    def _charged(self, node: nodes.Expr, method: str = "compared") -> list[_Piece]:
        """An operand that pays for being compared or hashed, unless it is a short literal or turns out to be an int.

        x                           (t if type(t := x) is int else rt.compared(t))
        """
        if _is_short_literal(node):
            return [node]
        value = self.temporary_identifier()
        return [f"({value} if type({value} := ", node, f") is int else rt.{method}({value}))"]

    def visit_Dict(self, node: nodes.Dict, frame: Frame) -> None:
        """Charge for each key, which is hashed."""
        self.write("{")
        for pair in node.items:
            self._emit(frame, *self._charged(pair.key), ": ", pair.value, ", ")
        self.write("}")

    def visit_Compare(self, node: nodes.Compare, frame: Frame) -> None:
        """Charge for the operands. Comparing with a short literal is cheap whatever the other is; searching is not.

        role == "user"              (role == 'user')
        a == b                      (rt.compared(a) == rt.compared(b)), each as `_charged` writes it
        "</think>" in text          ('</think>' in rt.searched(text)), likewise
        """
        searches = any(operand.op in ("in", "notin") for operand in node.ops)
        first = node.ops[0]
        has_literal = _is_short_literal(node.expr) or _is_short_literal(first.expr)
        if has_literal and not searches and len(node.ops) == 1:
            self._emit(frame, "(", node.expr, f" {operators[first.op]} ", first.expr, ")")
            return
        method = "searched" if searches else "compared"
        self._emit(frame, "(", *self._charged(node.expr))
        for operand in node.ops:
            self._emit(frame, f" {operators[operand.op]} ", *self._charged(operand.expr, method))
        self.write(")")

    # Arithmetic and joining

    def visit_Add(self, node: nodes.BinExpr, frame: Frame) -> None:
        """Add several operands in one call, which copies each once. With a number, the sum can only be a number.

        a + b + c                   rt.add(a, b, c)
        index + 1                   (index + 1)
        """
        if _is_number(node.left) or _is_number(node.right):
            self._emit(frame, "(", node.left, " + ", node.right, ")")
            return
        method = "add_checked" if self._has_markup else "add"
        self._call_runtime(frame, method, *_operands(node, MAX_OPERANDS))

    def visit_Sub(self, node: nodes.BinExpr, frame: Frame) -> None:
        if _is_number(node.right):
            self._emit(frame, "(", node.left, " - ", node.right, ")")
        else:
            self._call_runtime(frame, "subtract", node.left, node.right)

    def visit_Mul(self, node: nodes.BinExpr, frame: Frame) -> None:
        self._call_runtime(frame, "multiply", node.left, node.right)

    def visit_Pow(self, node: nodes.BinExpr, frame: Frame) -> None:
        self._call_runtime(frame, "power", node.left, node.right)

    def visit_Mod(self, node: nodes.BinExpr, frame: Frame) -> None:
        self._call_runtime(frame, "modulo", node.left, node.right)

    def visit_Concat(self, node: nodes.Concat, frame: Frame) -> None:
        """Print each operand, and join them.

        a ~ b                       concat([rt.text(a), rt.text(b)])
        """
        self.write("concat([")
        for operand in node.nodes:
            self._emit(frame, "rt.text(", operand, "), ")
        self.write("])")

    # Calls, filters and tests

    def visit_Call(self, node: nodes.Call, frame: Frame, forward_caller: bool = False) -> None:
        """Make every call through the runtime. `forward_caller` is set for the call that opens a call block.

        f(a, b=c)                   rt.call(f, a, b=c)
        m.get("name", b)            (t.get if type(t := m) is dict else rt.method(t, 'get'))('name', b)
        {% generation %}            rt.generation(caller())
        """
        if isinstance(node.node, nodes.Getattr) and _gets_a_literal_key(node) and not forward_caller:
            value = self.temporary_identifier()
            self._emit(frame, f"({value}.get if type({value} := ", node.node.node)
            self.write(f") is dict else rt.method({value}, 'get'))(")
            for argument in node.args:
                self._emit(frame, argument, ", ")
            self.write(")")
            return
        if isinstance(node.node, nodes.EnvironmentAttribute):  # one of ours: Jinja's parser makes no such node
            arguments: list[_Piece] = list(node.args)
            if forward_caller:
                arguments.append("caller()")
            self._call_runtime(frame, node.node.name, *arguments)
            return
        self._emit(frame, "rt.call(", node.node)
        self.signature(node, frame, {"caller": "caller"} if forward_caller else None)
        self.write(")")

    @contextmanager
    def _filter_test_common(self, node: nodes.Filter | nodes.Test, frame: Frame, is_filter: bool) -> Iterator[None]:
        """Write a filter or a test around its subject, which Jinja writes at the `yield`.

        text | indent(2)            rt.filter('indent', text, 2)
        text | trim                 rt.trim(text)
        n is divisibleby 2          rt.test('divisibleby', n, 2)
        x is defined                t_1(x), as Jinja writes it
        """
        known = self.environment.filters if is_filter else self.environment.tests
        if node.name not in known or _is_free(node):  # Jinja has the error for an unknown name
            with super()._filter_test_common(node, frame, is_filter):
                yield
            return
        method = "filter" if is_filter else "test"
        if is_filter and node.name in _FILTERS_WITH_A_METHOD and not _has_arguments(node):
            self.write(f"rt.{node.name}(")
        else:
            self.write(f"rt.{method}({node.name!r}, ")
        yield
        self.signature(node, frame)
        self.write(")")


def _break_when_idle(loop: nodes.For) -> None:
    """End a loop at the first round that a flag makes empty, since nothing can then change the flag.

    Gemma 4 looks for each message's neighbour so, which would take time by the square of a chat's length:

    {% for i in range(n) %}{% if not ns.found %}...{% endif %}{% endfor %}      gains {% else %}{% break %}
    """
    is_over_a_range = isinstance(loop.iter, nodes.Call) and loop.iter.node == nodes.Name("range", "load")
    is_plain = not (loop.else_ or loop.test or loop.recursive) and len(loop.body) == 1
    if not is_over_a_range or not is_plain or not isinstance(loop.target, nodes.Name):
        return
    [branch] = loop.body
    if not isinstance(branch, nodes.If):
        return
    flag = branch.test.node if isinstance(branch.test, nodes.Not) else branch.test
    if not isinstance(flag, nodes.Getattr) or not isinstance(flag.node, nodes.Name):
        return
    if flag.node.name in ("loop", loop.target.name):
        return
    if not branch.body:
        branch.body = [nodes.Break(lineno=branch.lineno)]
    elif not branch.elif_ and not branch.else_:
        branch.else_ = [nodes.Break(lineno=branch.lineno)]


def _gets_a_literal_key(call: nodes.Call) -> bool:
    is_get = isinstance(call.node, nodes.Getattr) and call.node.attr == "get"
    is_plain = not (call.kwargs or call.dyn_args or call.dyn_kwargs)
    return is_get and is_plain and len(call.args) in (1, 2) and _is_short_literal(call.args[0])


def _steps(node: nodes.Node) -> int:
    """What it costs to run a loop's or a macro's body once."""
    return 1 + len(list(node.find_all(nodes.Node))) // _NODES_PER_STEP


def _operands(node: nodes.Expr, at_most: int | None = None) -> list[nodes.Expr]:
    """The a, b and c of `a + b + c`, which is parsed as `(a + b) + c`. Past `at_most`, the first stays a sum."""
    from_the_right: list[nodes.Expr] = []
    while isinstance(node, nodes.Add) and len(from_the_right) + 1 != at_most:
        from_the_right.append(node.right)
        node = node.left
    return [node, *reversed(from_the_right)]


def _is_short_literal(node: nodes.Node) -> bool:
    if isinstance(node, nodes.List | nodes.Tuple):
        return len(node.items) < _SHORT_LIST and all(map(_is_short_literal, node.items))
    if (text := string_constant(node)) is not None:
        return len(text) < _SHORT_TEXT
    return isinstance(node, nodes.Const)


def _is_number(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Const) and isinstance(node.value, int | float)


def _is_free(node: nodes.Filter | nodes.Test) -> bool:
    """Whether a filter or a test takes the same short time on any value."""
    if isinstance(node, nodes.Filter):
        return node.name in _FREE_FILTERS
    return not _has_arguments(node) and node.name not in _COSTLY_TESTS


def _has_arguments(node: nodes.Filter | nodes.Test) -> bool:
    return bool(node.args or node.kwargs or node.dyn_args or node.dyn_kwargs)
