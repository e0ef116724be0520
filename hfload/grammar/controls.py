"""Control tokens in a grammar.

To xgrammar a token is only its bytes, so <|im_start|> would pass inside a string, and a marker could be spelled out of
ordinary tokens, which the reader takes for text. So a marker names its tokens by id, and all text excludes theirs.
"""

import re
from collections.abc import Collection, Iterable

from hfload.base.added import AddedTokens, split_at_tokens
from hfload.chat.profile.alphabet import TAG
from hfload.grammar.nodes import Node, literal, regex, sequence, token

_THROUGH_FIRST_DIGIT = re.compile(r"\D{3,}\d")  # stands for a numbered family, such as Gemma's <unused0> to <unused98>
_TWO_SIGNS = re.compile(r"[<\[][|｜]")  # with which most vocabularies' tokens begin, and hardly any text
_SHORT_LENGTH = 10  # characters of a token that are enough to tell it from text
_POSITION = re.compile(rf"{TAG.pattern}|\b(?P<digits>\d+)\b")
POSITION = regex("[0-9]{1,4}")


class Controls:
    """One vocabulary's control tokens.

    Attributes:
        starts: Text that holds none of these holds no control token.
        short_starts: The same in fewer characters. In JSON, each one costs xgrammar a pass over the vocabulary.
    """

    def __init__(self, added: AddedTokens, ids: Collection[int], stop_ids: Collection[int]) -> None:
        self._added = added
        controls = {text for text, id in added.ids.items() if id in ids and text.strip()}
        # Qwen3's </think> is no control token, but it too closes the reasoning only as a token.
        self._ids = {text: id for text, id in added.ids.items() if text in controls or TAG.fullmatch(text)}
        self._stop_ids = stop_ids
        self.starts = _without_longer(map(_family, controls))
        self.short_starts = _without_longer(map(_short, self.starts))

    def marker(self, text: str) -> Node:
        """A template's own text."""
        return sequence(*(literal(part) if isinstance(part, str) else token(part) for part in self._parts(text)))

    def numbered_marker(self, text: str) -> Node:
        """The same, where a number is the call's position and may be any: Command R7B's "tool_call_id": "0"."""
        nodes = []
        for part in self._parts(text):
            if not isinstance(part, str):
                nodes.append(token(part))
                continue
            position = 0
            for found in _POSITION.finditer(part):
                if found["digits"]:
                    nodes += [literal(part[position : found.start()]), POSITION]
                    position = found.end()
            nodes.append(literal(part[position:]))
        return sequence(*nodes)

    def has_token(self, text: str) -> bool:
        return text in self._added.ids

    def holds_stop(self, text: str) -> bool:
        """Whether generation would end inside this marker."""
        return any(part in self._stop_ids for part in self._parts(text))

    def _parts(self, text: str) -> list[str | int]:
        """Stretches of text, and the ids of the tokens between them."""
        matches = [match for match in self._added.find(text) if match.token.content in self._ids]
        return [part if isinstance(part, str) else self._ids[part.content] for part in split_at_tokens(text, matches)]


def first_tag(marker: str) -> str:
    """Enough of a marker to know it by: the tag that it starts with, or else all of it.

    >>> first_tag("[TOOL_CALLS] ["), first_tag(" <function=")
    ('[TOOL_CALLS]', '<function=')
    """
    tag = TAG.match(marker.strip())
    return tag[0] if tag else marker.strip()


def _family(text: str) -> str:
    start = _THROUGH_FIRST_DIGIT.match(text)
    return start[0] if start else text


def _short(text: str) -> str:
    signs = _TWO_SIGNS.match(text)
    return signs[0] if signs else text[:_SHORT_LENGTH]


def _without_longer(texts: Iterable[str]) -> tuple[str, ...]:
    """The texts, less those that start with another of them."""
    kept: list[str] = []
    for text in sorted(texts):
        if not (kept and text.startswith(kept[-1])):
            kept.append(text)
    return tuple(kept)
