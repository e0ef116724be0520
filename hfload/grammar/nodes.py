"""The parts that a structural tag is built from. Each is a JSON object, which xgrammar calls a format."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

Node = dict[str, Any]

UNBOUNDED = -1  # as the most repeats


def literal(text: str) -> Node:
    """Exactly this text. No character in it has a meaning."""
    return {"type": "const_string", "value": text}


NOTHING = literal("")


def token(id: int) -> Node:
    """This one token, and not its text spelled with others."""
    return {"type": "token", "token": id}


def regex(pattern: str) -> Node:
    """Text that matches this pattern."""
    return {"type": "regex", "pattern": pattern}


def none_of(characters: Iterable[str]) -> str:
    r"""A pattern for any one character but these.

    >>> print(none_of("]<"))
    [^\u003c\u005d]
    """
    return f"[^{_escaped(characters)}]"


def _escaped(characters: Iterable[str]) -> str:
    return "".join(f"\\u{ord(character):04x}" for character in sorted(set(characters)))


def whitespace(most: int, characters: Iterable[str] = " \n\t") -> Node:
    """At most so much whitespace. A model that may not write what it wants tends to write whitespace without end."""
    return regex(f"[{_escaped(characters)}]{{0,{most}}}")


def any_text(excludes: Iterable[str], most: int | None = None) -> Node:
    """Text that holds none of `excludes`, of at most so many characters."""
    node: Node = {"type": "any_text", "excludes": sorted(set(excludes))}
    if most is not None:
        node["max_chars"] = most
    return node


def sequence(*parts: Node) -> Node:
    """The parts in turn. Texts that meet are joined."""
    elements: list[Node] = []
    for part in parts:
        for element in part["elements"] if part["type"] == "sequence" else [part]:
            if elements and elements[-1]["type"] == element["type"] == "const_string":
                elements[-1] = literal(elements[-1]["value"] + element["value"])
            elif element != NOTHING:
                elements.append(element)
    if len(elements) > 1:
        return {"type": "sequence", "elements": elements}
    return elements[0] if elements else NOTHING


def choice(options: Iterable[Node]) -> Node:
    """One of the options, of which there must be some."""
    distinct = {json.dumps(option): option for option in options}
    elements = list(distinct.values())
    if len(elements) == 1:
        return elements[0]
    return {"type": "or", "elements": elements}


def optional(content: Node) -> Node:
    """The content, or nothing."""
    if content == NOTHING:
        return NOTHING
    return {"type": "optional", "content": content}


def repeat(content: Node, least: int = 0, most: int = UNBOUNDED) -> Node:
    """The content, from `least` to `most` times."""
    if most == 0:
        return NOTHING
    if (least, most) == (0, UNBOUNDED):
        return {"type": "star", "content": content}
    return {"type": "repeat", "min": least, "max": most, "content": content}


def separated(item: Node, separator: Node, least: int = 1, most: int = UNBOUNDED) -> Node:
    """So many items, with the separator between each two."""
    if most == 0:
        return NOTHING
    most_further = UNBOUNDED if most == UNBOUNDED else most - 1
    some = sequence(item, repeat(sequence(separator, item), max(least - 1, 0), most_further))
    return some if least else optional(some)


class Member(NamedTuple):
    """A key with its value."""

    node: Node
    is_required: bool


def in_order(members: Sequence[Member], separator: Node) -> Node:
    """At least one of the members and all that are required, in their order, with the separator between each two.

    Either one from the first half comes first, or one from the second. Halving keeps the grammar's size near linear.
    """
    if len(members) == 1:
        return members[0].node
    middle = len(members) // 2
    first_half = members[:middle]
    second_half = members[middle:]
    parts = [in_order(first_half, separator)]
    for member in second_half:
        further = sequence(separator, member.node)
        parts.append(further if member.is_required else optional(further))
    if any_required(first_half):
        return sequence(*parts)
    return choice([sequence(*parts), in_order(second_half, separator)])


def any_in_order(members: Sequence[Member], separator: Node) -> Node:
    """The same, but if none is required there may be none."""
    if not members:
        return NOTHING
    some = in_order(members, separator)
    return some if any_required(members) else optional(some)


def any_required(members: Sequence[Member]) -> bool:
    return any(member.is_required for member in members)
