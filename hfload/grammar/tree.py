"""The tree that a grammar is, whatever engine it is for: nine kinds of node, and the rules that name them.

Nodes are frozen, so equal ones are found by their hash. The functions that build them simplify as they go.
"""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass

LAST_CODE = 0x10FFFF
MAX_COUNT = 1000  # of repeats that are counted; llama.cpp refuses 2,000


@dataclass(frozen=True)
class Literal:
    """Exactly this text."""

    text: str


@dataclass(frozen=True)
class Token:
    """This one token, and not its text spelled with others."""

    id: int


@dataclass(frozen=True)
class Characters:
    """One character out of these ranges of code points, which are in order, apart, and include their ends."""

    ranges: tuple[tuple[int, int], ...]

    def __contains__(self, character: str) -> bool:
        return any(first <= ord(character) <= last for first, last in self.ranges)

    def others(self) -> "Characters":
        starts = [0, *(last + 1 for _, last in self.ranges)]
        ends = [*(first - 1 for first, _ in self.ranges), LAST_CODE]
        return Characters(tuple((start, end) for start, end in zip(starts, ends, strict=True) if start <= end))

    def without(self, characters: Iterable[str]) -> "Characters":
        return in_ranges([*self.others().ranges, *one_of(characters).ranges]).others()


@dataclass(frozen=True)
class FreeText:
    """Any text that holds none of `excludes`, of `most` characters at most."""

    excludes: tuple[str, ...]
    most: int | None = None


@dataclass(frozen=True)
class Quoted:
    """A string after its opening quote: `least` to `most` characters, and the closing quote.

    Each character is one of `plain`, or a backslash and then `escape`. Engines differ in how well they count these.
    """

    plain: Characters
    escape: "Node"
    quote: str
    least: int = 0
    most: int | None = None


@dataclass(frozen=True)
class Series:
    """The parts in turn."""

    parts: tuple["Node", ...]


@dataclass(frozen=True)
class Choice:
    """One of the options."""

    options: tuple["Node", ...]


@dataclass(frozen=True)
class Repeat:
    """The content, from `least` to `most` times."""

    content: "Node"
    least: int
    most: int | None


@dataclass(frozen=True)
class Rule:
    """What `Rules` has under this name."""

    name: str


Node = Literal | Token | Characters | FreeText | Quoted | Series | Choice | Repeat | Rule

NOTHING: Node = Series(())
IMPOSSIBLE: Node = Choice(())  # it drops out of a choice, and makes a series impossible
ANY_CHARACTER = Characters(((0, LAST_CODE),))


class Rules:
    """The named parts of one grammar. An engine compiles each once, however often it is used."""

    def __init__(self) -> None:
        self.bodies: dict[Rule, Node] = {}
        self._by_body: dict[Node, Rule] = {}
        self._by_key: dict[Hashable, Node] = {}
        self._under_way: dict[Hashable, Rule | None] = {}

    def named(self, kind: str, body: Node) -> Node:
        """A rule for this body. `kind` starts its name, for those who read the grammar."""
        if isinstance(body, Rule) or body in (NOTHING, IMPOSSIBLE):
            return body
        rule = self._by_body.get(body)
        if rule is None:
            rule = self._by_body[body] = self.new(kind, body)
        return rule

    def recursive(self, kind: str, key: Hashable, make: Callable[[], Node]) -> Node:
        """A rule for what `make` gives, made once for each key. `make` may ask for the same key, and gets the rule."""
        if key in self._by_key:
            return self._by_key[key]
        if key in self._under_way:
            rule = self._under_way[key] = self._under_way[key] or self.new(kind, NOTHING)
            return rule
        self._under_way[key] = None
        body = make()
        promised = self._under_way.pop(key)
        if promised and body != IMPOSSIBLE:
            self.bodies[promised] = body
            body = promised
        self._by_key[key] = self.named(kind, body)
        return self._by_key[key]

    def new(self, kind: str, body: Node) -> Rule:
        """A rule for this body, whatever others there are."""
        rule = Rule(f"{kind}-{len(self.bodies)}")
        self.bodies[rule] = body
        return rule


def literal(text: str) -> Node:
    return Literal(text) if text else NOTHING


def one_of(characters: Iterable[str]) -> Characters:
    return in_ranges((ord(character), ord(character)) for character in characters)


def in_ranges(ranges: Iterable[tuple[int, int]]) -> Characters:
    """Any character of these ranges, which may touch or overlap."""
    merged: list[tuple[int, int]] = []
    for first, last in sorted(ranges):
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(last, merged[-1][1]))
        else:
            merged.append((first, last))
    return Characters(tuple(merged))


def series(*parts: Node | str) -> Node:
    """The parts in turn. A string stands for itself, and texts that meet are joined."""
    joined: list[Node] = []
    for given in parts:
        part = literal(given) if isinstance(given, str) else given
        if part == IMPOSSIBLE:
            return IMPOSSIBLE
        for inner in part.parts if isinstance(part, Series) else [part]:
            if isinstance(inner, Literal) and joined and isinstance(joined[-1], Literal):
                joined[-1] = Literal(joined[-1].text + inner.text)
            else:
                joined.append(inner)
    return joined[0] if len(joined) == 1 else Series(tuple(joined))


def choice(options: Iterable[Node]) -> Node:
    distinct: dict[Node, None] = {}
    for option in options:
        distinct |= dict.fromkeys(option.options if isinstance(option, Choice) else [option])
    return next(iter(distinct)) if len(distinct) == 1 else Choice(tuple(distinct))


def optional(content: Node) -> Node:
    return choice([content, NOTHING])


def repeat(content: Node, least: int = 0, most: int | None = None) -> Node:
    """The content, which is never empty, so many times. Counts past `MAX_COUNT` are loosened."""
    least = min(least, MAX_COUNT)
    if most is not None and most > MAX_COUNT:
        most = None
    if content == IMPOSSIBLE:
        return IMPOSSIBLE if least else NOTHING
    if most == 0 or content == NOTHING:
        return NOTHING
    if most == 1:
        return content if least else optional(content)
    return Repeat(content, least, most)


def separated(item: Node, separator: Node, least: int = 1, most: int | None = None) -> Node:
    """So many items, with the separator between each two."""
    if most == 0:
        return NOTHING
    some = series(item, repeat(series(separator, item), max(least - 1, 0), None if most is None else most - 1))
    return some if least else optional(some)
