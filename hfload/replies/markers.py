"""Turn a marker, as its template prints it, into a pattern for it as models write it.

Repeats are bounded, so that text which might yet become a marker is never held back for long.
"""

import re
from collections.abc import Collection, Iterable

from hfload.chat.profile.alphabet import TAG, TOKEN
from hfload.chat.profile.reply_format import ID_SLOT, NAME_SLOT
from hfload.replies.cursor import NOTHING

SPACE = r"\s{0,32}+"
WRAPPER = rf"(?:{TOKEN}|<\|\w{{1,32}}+\|>)"  # around bare calls: Llama 3's <|python_tag|>, Llama 4's <|python_start|>
SLOT = re.compile(f"({NAME_SLOT}|{ID_SLOT})")

_POSITION = r"\d{1,9}"
_TYPE_NAME = r"\w{1,20}"
_SLOT_PATTERNS = {NAME_SLOT: r"[\w.\-]{1,200}", ID_SLOT: r"[\w\-]{1,200}"}  # for one that is only passed over
_PART = re.compile(rf"{TAG.pattern}|(?:\w|{NAME_SLOT}|{ID_SLOT})+|\S")
_UNIT = re.compile(rf"{TAG.pattern}|<[^<>]*>?|(?:(?!{TAG.pattern})[^<])+")


def pattern_for(marker: str, type_names: Collection[str] = ()) -> str:
    """A pattern for a marker with any whitespace, or none, between its tags, words and signs.

    A number matches any other, since it is a call's position, as in Kimi K2's functions.weather:0. Each of
    `type_names` matches any word.
    """
    parts = []
    for part in _PART.findall(marker):
        if part.isdigit():
            parts.append(_POSITION)
        elif part in type_names:
            parts.append(_TYPE_NAME)
        else:
            parts.append(escaped(part))
    return SPACE.join(parts)


def units_of(marker: str) -> list[str]:
    r"""The pieces of a marker that a model may leave out: its tags, and what stands between them.

    >>> units_of("]\n</tool_call>\n<function=")
    [']', '</tool_call>', '<function=']
    """
    return [unit.strip() for unit in _UNIT.findall(marker) if unit.strip()]


def any_part_of(marker: str) -> str:
    """A pattern for a marker that lacks any or all of its units."""
    return "".join(f"(?:{SPACE}{pattern_for(unit)})?" for unit in units_of(marker))


def endings_of(marker: str) -> list[str]:
    """What is left of a marker without its first unit, without its first two, and so on while a unit is left."""
    units = units_of(marker)
    return [" ".join(units[start:]) for start in range(1, len(units))]


def one_of(markers: Iterable[str]) -> str:
    """A pattern for any of these markers, the longest first. Blank ones are left out."""
    patterns = [pattern_for(marker) for marker in longest_first(markers) if marker.strip()]
    return f"(?:{'|'.join(patterns)})" if patterns else NOTHING


def is_punctuation(marker: str) -> bool:
    """Whether a marker has no word and no token, as with the [ before Llama 4's calls."""
    return not re.search(rf"\w|{TOKEN}", marker)


def starts_with_tag(marker: str) -> bool:
    """Whether a marker starts with a token, a tag or half of one, such as <function=."""
    return marker.startswith("<") or TAG.match(marker) is not None


def escaped(text: str) -> str:
    """A pattern for exactly this text, with any name or id in its slots."""
    return SLOT.sub(lambda slot: _SLOT_PATTERNS[slot[0]], re.escape(text))


def longest_first(texts: Iterable[str]) -> list[str]:
    return sorted(texts, key=len, reverse=True)
