"""What a template's syntax tree shows about it, without running it."""

from collections import defaultdict
from typing import NamedTuple

from jinja2 import nodes

from hfload.lazy import lazy

_CUTTERS = frozenset({"replace", "split", "rsplit"})
_CHECKS_FOR_ABSENCE = frozenset({"defined", "undefined", "default", "d"})
_USUAL_ROLES = frozenset({"user", "assistant"})


class SourceFacts:
    """Facts about a template's source. Each is worked out when it is first read.

    >>> from hfload.chat.sandbox.program import Program
    >>> program = Program("{% if mood == 'brief' %}Be brief. {% endif %}Today is {{ date }}.", "example")
    >>> sorted(program.inputs), sorted(program.only_printed)
    (['date', 'mood'], ['date'])
    >>> program.literals
    ('brief', 'Be brief. ', 'Today is ', '.')
    """

    def __init__(self, tree: nodes.Template, names: frozenset[str]) -> None:
        self.names = names
        """Every variable that the template may look up, apart from built-in ones such as `range`."""
        self._tree = tree

    @lazy
    def _nodes(self) -> list[nodes.Node]:
        return list(self._tree.find_all(nodes.Node))

    @lazy
    def literals(self) -> tuple[str, ...]:
        """Its text outside tags and its string constants, each once, in the order of the source."""
        found = []
        for node in self._nodes:
            if isinstance(node, nodes.TemplateData):
                found.append(node.data)
            elif (text := string_constant(node)) is not None:
                found.append(text)
        return tuple(dict.fromkeys(found))

    @lazy
    def literal_text(self) -> str:
        """The literals as one text to search in. A NUL stands between them, so that no match spans two."""
        return "\0".join(self.literals)

    @lazy
    def removed_literals(self) -> tuple[str, ...]:
        """What it may cut out of a text, which joins what stood on either side.

        Qwen3 has `content.split('</think>')`, which gives "</think>".
        """
        found = []
        for node in self._nodes:
            if isinstance(node, nodes.Call | nodes.Filter) and node.args and _operation(node) in _CUTTERS:
                found.append(string_constant(node.args[0]))
        return tuple(dict.fromkeys(text for text in found if text))

    @lazy
    def inputs(self) -> frozenset[str]:
        """`names`, less those that it only uses as its own variables.

        A name that it sets is still an input if it asks whether the name is defined, as Llama 3.1 does:
        `{% if not date_string is defined %}{% set date_string = "26 Jul 2024" %}{% endif %}`.
        """
        assigned = set()
        checked = set()
        for node in self._nodes:
            match node:
                case nodes.Name(ctx="store") | nodes.Macro():
                    assigned.add(node.name)
                case nodes.Test(node=nodes.Name(name=name)) | nodes.Filter(node=nodes.Name(name=name)):
                    if node.name in _CHECKS_FOR_ABSENCE:
                        checked.add(name)
        return self.names - (assigned - checked)

    @lazy
    def only_printed(self) -> frozenset[str]:
        """The inputs whose value, beyond its type and whether it is empty, neither steers the template nor is cut up.

        Where that cannot be shown, the name is left out. `Flow` has the rules.
        """
        flow = Flow(self._tree)
        return frozenset(name for name in sorted(self.inputs) if flow.is_only_printed(name))

    @lazy
    def roles(self) -> frozenset[str]:
        """The words that it compares a role with, or looks a role up among.

        Llama 3.1 has `message.role == "ipython"`. A table counts too: `{"user": "Q", "assistant": "A", "judge": "J"}`.
        """
        found = set()
        keys = {string_constant(node.key) for node in self._nodes if isinstance(node, nodes.Pair)}
        if keys >= _USUAL_ROLES:
            found.update(keys)
        for node in self._nodes:
            parts = _compared_parts(node)
            if _speak_of_roles(parts):
                found.update(map(string_constant, parts))
        return frozenset(word for word in found if word and word.isidentifier() and word != "role")

    @lazy
    def has_generation_blocks(self) -> bool:
        """Whether it marks what to train on with `{% generation %}`."""
        return any(isinstance(node, nodes.EnvironmentAttribute) and node.name == "generation" for node in self._nodes)

    @lazy
    def uses_random(self) -> bool:
        """Whether it may apply the `random` filter, the only way for two renders of one request to differ."""
        return any(_may_be_random(node) for node in self._nodes if isinstance(node, nodes.Filter))


def string_constant(node: nodes.Node) -> str | None:
    """The text of a quoted string in the template, or None for any other node."""
    if isinstance(node, nodes.Const) and isinstance(node.value, str):
        return node.value
    return None


def _operation(node: nodes.Call | nodes.Filter) -> str | None:
    """The name of a filter or method: "replace", for both `text | replace(a, b)` and `text.replace(a, b)`."""
    if isinstance(node, nodes.Filter):
        return node.name
    if isinstance(node.node, nodes.Getattr):
        return node.node.attr
    return None


def _compared_parts(node: nodes.Node) -> list[nodes.Node]:
    """The expressions inside a comparison, a test, a list or a filter's arguments; none for any other node."""
    if isinstance(node, nodes.Compare | nodes.Test | nodes.List):
        return [node, *node.find_all(nodes.Expr)]
    parts: list[nodes.Node] = []
    if isinstance(node, nodes.Filter):
        for argument in node.args:  # not its subject, which holds the earlier filters of a chain
            parts += [argument, *argument.find_all(nodes.Expr)]
    return parts


def _speak_of_roles(parts: list[nodes.Node]) -> bool:
    """True for `m.role`, `m["role"]` and `last_role`, and for `["user", "assistant", "tool"]`."""
    words = set()
    for part in parts:
        for field in ("value", "attr", "name"):
            word = getattr(part, field, None)
            if isinstance(word, str):
                words.add(word)
    return words >= _USUAL_ROLES or any("role" in word for word in words)


def _may_be_random(node: nodes.Filter) -> bool:
    """True for `| random`, for `| map("random")`, and for `| map(name)`, where the filter is chosen as it runs."""
    if node.name != "map":
        return node.name == "random"
    for argument in node.args:
        name = string_constant(argument)
        if name != "map":  # map("map", "random") hands its arguments on
            return name is None or name == "random"
    return node.dyn_args is not None


# --- Following a variable through the tree, to show that it is only printed ---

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
