"""Print a tree for an engine: as GBNF for llama.cpp, or in xgrammar's EBNF, which a structural tag holds.

The two notations are nearly one. They differ in tokens, in free text, and in what they can count at a bearable cost.
"""

from abc import ABC, abstractmethod
from dataclasses import replace

from hfload.grammar.excluding import steps_of, text_without
from hfload.grammar.tree import (
    NOTHING,
    Characters,
    Choice,
    FreeText,
    Literal,
    Node,
    Quoted,
    Repeat,
    Rule,
    Rules,
    Series,
    Token,
    choice,
    literal,
    repeat,
    series,
)

_LAST_ASCII = 0x7F
_SHORT_ESCAPES = {"\n": r"\n", "\r": r"\r", "\t": r"\t", '"': r"\"", "\\": r"\\"}
_MAX_STEPWISE = 8  # characters of a string that xgrammar counts one by one; each costs it a pass over the vocabulary


class Printer(ABC):
    """Prints one grammar. It adds the rules that its engine needs to `rules`."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._waiting: list[Rule] = []
        self._seen: set[Rule] = set()

    def grammar(self, root: Node) -> str:
        """The root, and each rule that it leads to, one on a line."""
        lines = [f"root ::= {self._options(root)}"]
        while self._waiting:
            rule = self._waiting.pop()
            lines.append(self._definition(rule.name, self._rules.bodies[rule]))
        return "\n".join(lines) + "\n"

    def _definition(self, name: str, body: Node) -> str:
        return f"{name} ::= {self._options(body)}"

    def _options(self, node: Node) -> str:
        return " | ".join(map(self._series, node.options if isinstance(node, Choice) else [node]))

    def _series(self, node: Node) -> str:
        return " ".join(map(self._part, node.parts if isinstance(node, Series) else [node])) or '""'

    def _part(self, node: Node) -> str:
        match node:
            case Literal(text):
                return _in_quotes(text)
            case Token(id):
                return self._token(id)
            case Characters():
                return _in_brackets(node)
            case FreeText():
                return self._part(self._free_text(node))
            case Quoted():
                return self._part(self._quoted(node))
            case Series() | Choice():
                return f"({self._options(node)})"
            case Repeat():
                return self._repeat(node)
            case Rule(name):
                if node not in self._seen:
                    self._seen.add(node)
                    self._waiting.append(node)
                return name

    def _repeat(self, node: Repeat) -> str:
        content = node.content
        if not isinstance(content, Characters):  # llama.cpp multiplies the counts inside brackets, and has a limit
            content = self._rules.named("each", content)
        printed = self._part(content)
        if node.most is None:
            return printed + {0: "*", 1: "+"}.get(node.least, f"{{{node.least},}}")
        return f"{printed}{{{node.least},{node.most}}}"

    @abstractmethod
    def _token(self, id: int) -> str: ...

    @abstractmethod
    def _free_text(self, node: FreeText) -> Node:
        """The node in others, which this engine knows."""

    @abstractmethod
    def _quoted(self, node: Quoted) -> Node:
        """The same for a string."""


class GbnfPrinter(Printer):
    """For llama.cpp, which has no free text of its own and counts anything."""

    def _token(self, id: int) -> str:
        return f"<[{id}]>"

    def _quoted(self, node: Quoted) -> Node:
        character = choice([node.plain, series("\\", node.escape)])
        return self._rules.named("string", series(repeat(character, node.least, node.most), node.quote))

    def _free_text(self, node: FreeText) -> Node:
        return text_without(self._rules, map(steps_of, node.excludes), node.most)


class XgrammarPrinter(Printer):
    """For xgrammar, which works out the tokens for each place in a rule beforehand.

    A place where most tokens may follow costs it a pass over the vocabulary. If its rule may also end there, that pass
    is made anew for each sampled token. So strings have the few shapes that it is quick at.
    """

    def _token(self, id: int) -> str:
        return f"Token({id})"

    def _free_text(self, node: FreeText) -> Node:
        return self._rules.named("text", replace(node, most=None))

    def _definition(self, name: str, body: Node) -> str:
        """Free text is not counted: with `max_chars`, each length would take a second to compile.

        Nor is it `ExcludeToken(...)*`, which xgrammar 0.2.9 loses track of when a token also fits another option.
        """
        if isinstance(body, FreeText):
            excludes = ", ".join(map(_in_quotes, body.excludes))
            return f"{name} ::= TagDispatch(loop_after_dispatch=false, excludes=({excludes}))"
        if name.startswith("marker-"):  # a rule that names no other is copied to each use, and compiled there anew
            body = series(body, self._rules.new("nothing", NOTHING))
        return super()._definition(name, body)

    def _quoted(self, node: Quoted) -> Node:
        if (node.least if node.most is None else node.most) <= _MAX_STEPWISE:
            return self._rules.recursive("string", node, lambda: self._stepwise(node))
        # It is quick to count plain characters up to a known one. So the count ends at the first escape.
        uncounted = replace(node, least=0, most=None)
        plain = series(repeat(node.plain, node.least, node.most), node.quote)
        escaped = series(repeat(node.plain, 0, node.most and node.most - 1), "\\", node.escape, uncounted)
        return choice([self._rules.named("string", plain), self._rules.named("string", escaped)])

    def _stepwise(self, node: Quoted) -> Node:
        options = [] if node.least else [literal(node.quote)]
        if node.most != 0:
            rest = self._quoted(replace(node, least=max(node.least - 1, 0), most=node.most and node.most - 1))
            options += [series(node.plain, rest), series("\\", node.escape, rest)]
        return choice(options)


PRINTERS: dict[str, type[Printer]] = {"gbnf": GbnfPrinter, "xgrammar": XgrammarPrinter}


def _in_quotes(text: str) -> str:
    return '"' + "".join(map(_escaped, text)) + '"'


def _in_brackets(characters: Characters) -> str:
    r"""A class of characters. xgrammar is quickest at one that is negated, which it takes for ASCII only.

    >>> from hfload.grammar.tree import one_of
    >>> print(_in_brackets(one_of("abc-")), _in_brackets(one_of('"\n').others()))
    [\u002da-c] [^\n\"]
    """
    others = characters.others().ranges
    is_negated = bool(others) and others[-1][1] <= _LAST_ASCII
    written = ""
    for first, last in others if is_negated else characters.ranges:
        ends = dict.fromkeys([chr(first), chr(last)])
        written += "-".join(_as_code(end) if end in "[]^-" else _escaped(end) for end in ends)
    return f"[^{written}]" if is_negated else f"[{written}]"


def _escaped(character: str) -> str:
    if character in _SHORT_ESCAPES:
        return _SHORT_ESCAPES[character]
    return character if character.isprintable() else _as_code(character)


def _as_code(character: str) -> str:
    code = ord(character)
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"
