"""Spell out "any text that holds none of these" in plain rules, for an engine or a case that has no shorter way.

Each rule stands for the forbidden things that the text so far has begun. After "a</" that is </think> and </tool_call>,
so "t" leads to another such rule, and most characters lead back to the first.
"""

from collections.abc import Iterable
from typing import NamedTuple

from hfload.grammar.tree import (
    ANY_CHARACTER,
    IMPOSSIBLE,
    NOTHING,
    Node,
    Rule,
    Rules,
    choice,
    one_of,
    optional,
    repeat,
    series,
)


class Step(NamedTuple):
    """One of these characters, or any number of them."""

    characters: str
    is_repeated: bool = False


Forbidden = tuple[Step, ...]


def steps_of(text: str) -> Forbidden:
    return tuple(map(Step, text))


def text_without(rules: Rules, forbidden: Iterable[Forbidden], most: int | None = None) -> Node:
    """Text in which none of the `forbidden` stands. None of them ends in a repeated step.

    Its length is counted up to the first character that may begin one.
    """
    whole = frozenset(forbidden)
    harmless, _ = _ways_on(whole)
    risky = rules.recursive("text", whole, lambda: _from_a_risky_character(rules, whole))
    if most is None:
        return rules.named("text", series(repeat(harmless), optional(risky)))
    with_risk = series(repeat(harmless, 0, most - 1), risky) if most else IMPOSSIBLE
    return rules.named("text", choice([repeat(harmless, 0, most), with_risk]))


def _from_a_risky_character(rules: Rules, whole: frozenset[Forbidden]) -> Node:
    """A text that begins as something forbidden does. Its rules go by what is still missing of each that is begun."""
    rule_after: dict[frozenset[Forbidden], Rule] = {}
    waiting: list[frozenset[Forbidden]] = []

    def rest(begun: frozenset[Forbidden]) -> Rule:
        if begun not in rule_after:
            rule_after[begun] = rules.new("text", NOTHING)
            waiting.append(begun)
        return rule_after[begun]

    def steps(risky: dict[frozenset[Forbidden], list[str]]) -> Node:
        return choice(series(one_of(characters), rest(begun)) for begun, characters in risky.items())

    first = steps(_ways_on(whole)[1])
    while waiting:
        begun = waiting.pop()
        harmless, risky = _ways_on(begun | whole)
        rules.bodies[rule_after[begun]] = choice([series(harmless, rest(frozenset())), steps(risky), NOTHING])
    return first


def _ways_on(begun: frozenset[Forbidden]) -> tuple[Node, dict[frozenset[Forbidden], list[str]]]:
    """A character that goes on with none of these; and the others that finish none, by what they leave missing."""
    missing_after: dict[str, set[Forbidden]] = {}
    for missing in begun:
        for at, step in enumerate(missing):
            for character in step.characters:
                missing_after.setdefault(character, set()).add(missing[at if step.is_repeated else at + 1 :])
            if not step.is_repeated:
                break
    risky: dict[frozenset[Forbidden], list[str]] = {}
    for character, still_missing in sorted(missing_after.items()):
        if () not in still_missing:
            risky.setdefault(frozenset(still_missing), []).append(character)
    return ANY_CHARACTER.without(missing_after), risky
