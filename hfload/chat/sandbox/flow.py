"""Follow a variable through a template's syntax tree, to show that it is only printed."""

from collections import defaultdict
from typing import NamedTuple

from jinja2 import nodes

_MAX_STEPS = 200_000  # for all variables together; past it, none is vouched for any more
_TYPE_TESTS = frozenset(
    {"defined", "undefined", "none", "string", "mapping", "iterable", "sequence", "number", "boolean", "true", "false"}
)


class _Value(NamedTuple):
    """An expression whose result holds the variable."""

    node: nodes.Node
    testable: bool
    """Whether its truth tells no more than the variable's own. That of `name | trim` tells "a" from " "."""


class Flow:
    """Where the values of a template's variables go.

    A value may be printed, tested for its type or its truth, or handed on to something of which the same holds: a
    larger expression, an assigned name, or the macro or `set` block that prints it. Any use that is not listed here
    counts against it. Scopes are ignored, so a use of another variable of the same name counts as well.
    """

    def __init__(self, tree: nodes.Template) -> None:
        self._parents: dict[int, nodes.Node] = {}  # by `id`, because nodes that look alike are equal
        self._reads: dict[str, list[nodes.Name]] = defaultdict(list)
        self._macros: set[str] = set()
        unvisited: list[nodes.Node] = [tree]
        while unvisited:
            node = unvisited.pop()
            if isinstance(node, nodes.Name) and node.ctx == "load":
                self._reads[node.name].append(node)
            elif isinstance(node, nodes.Macro):
                self._macros.add(node.name)
            for child in node.iter_child_nodes():
                self._parents[id(child)] = node
                unvisited.append(child)
        self._steps_left = _MAX_STEPS

    def is_only_printed(self, name: str) -> bool:
        """Whether every use of the variable, and of all that it is handed on to, is harmless."""
        pending = self._uses(name, testable=True)
        seen = set()
        while pending:
            value = pending.pop()
            key = (id(value.node), value.testable)
            if key in seen:
                continue
            seen.add(key)
            onward = self._onward(value) if self._steps_left > 0 else None
            if onward is None:
                return False
            self._steps_left -= 1 + len(onward)
            pending += onward
        return True

    def _uses(self, name: str, testable: bool) -> list[_Value]:
        return [_Value(node, testable) for node in self._reads[name]]

    def _onward(self, value: _Value) -> list[_Value] | None:
        """What a value is handed on to: nothing if it ends here harmlessly, and None if its use may steer or cut."""
        node = value.node
        parent = self._parents[id(node)]
        handed_on = [_Value(parent, value.testable)]
        if _tests_truth(parent, node) and not value.testable:
            return None
        match parent:
            case nodes.Output():
                return self._captors(parent)
            case nodes.If() | nodes.For() | nodes.CondExpr() if node is parent.test:
                return []
            case nodes.Not():
                return []
            case nodes.Test() if node is parent.node and parent.name in _TYPE_TESTS:
                return []
            case nodes.CondExpr() | nodes.And() | nodes.Or() | nodes.Concat():
                return handed_on
            case nodes.Add():
                return [_Value(parent, testable=False)]  # the truth of `count + 1` tells -1 from 1
            case nodes.Assign(target=nodes.Name(name=name)):
                return self._uses(name, value.testable)
            case nodes.Call(node=nodes.Name(name=name)) if node is parent.node and name in self._macros:
                return handed_on  # a call of a macro that prints the value
            case nodes.Filter():
                return _through_filter(parent, value)
        return None

    def _captors(self, output: nodes.Output) -> list[_Value] | None:
        """Where printed text goes. In a macro or a block it becomes a value again, which the template could cut up."""
        node: nodes.Node = output
        while not isinstance(node, nodes.Template):
            node = self._parents[id(node)]
            match node:
                case nodes.Macro(name=name) | nodes.AssignBlock(target=nodes.Name(name=name), filter=None):
                    return self._uses(name, testable=False)
                case nodes.Template() | nodes.If() | nodes.For(recursive=False) | nodes.With():
                    pass
                case nodes.CallBlock(call=nodes.Call(node=nodes.EnvironmentAttribute(name="generation"))):
                    pass
                case _:
                    return None
        return []


def _tests_truth(parent: nodes.Node, child: nodes.Node) -> bool:
    """Whether `parent` asks if `child` is true."""
    match parent:
        case nodes.If() | nodes.For() | nodes.CondExpr():
            return child is parent.test
        case nodes.And() | nodes.Or():
            return child is parent.left
        case nodes.Filter(name="default" | "d"):  # as `default("none", true)` does
            return child is parent.node and (len(parent.args) > 1 or bool(parent.kwargs) or _unpacks(parent))
    return isinstance(parent, nodes.Not)


def _through_filter(call: nodes.Filter, value: _Value) -> list[_Value] | None:
    """The filter's result, if it holds the value whole; otherwise None."""
    is_subject = value.node is call.node
    if call.name in ("default", "d"):
        is_fallback = bool(call.args) and value.node is call.args[0]
        return [_Value(call, value.testable)] if is_subject or is_fallback else None
    if is_subject and call.name in ("string", "safe", "tojson"):
        return [_Value(call, value.testable)]
    if is_subject and call.name == "trim" and not (call.args or call.kwargs or _unpacks(call)):
        return [_Value(call, testable=False)]
    return None


def _unpacks(call: nodes.Filter) -> bool:
    """Whether it is given `*arguments` or `**arguments`."""
    return call.dyn_args is not None or call.dyn_kwargs is not None
