"""A template's markers in a grammar, and text that must not run past them.

To an engine a token is only its bytes. So a marker could be spelled out of ordinary tokens, which the reader takes for
text, and a marker's token could pass for text. Here a marker names its tokens by id, and text excludes them.
"""

import re
from collections.abc import Collection, Iterable, Sequence

from hfload.base.added import split_at_tokens
from hfload.base.engine import Engine
from hfload.chat.profile.alphabet import TAG
from hfload.grammar.tree import FreeText, Node, Token, choice, literal, one_of, repeat, series

_TAG_OR_NUMBER = re.compile(rf"{TAG.pattern}|\b(?P<digits>\d+)\b")
_POSITION = repeat(one_of("0123456789"), 1, 4)


class Markers:
    """Writes markers in one vocabulary."""

    def __init__(self, engine: Engine, control_ids: Collection[int], stop_ids: Collection[int]) -> None:
        self._engine = engine
        self._stop_ids = stop_ids
        self._ids = {}
        for text, id in engine.added.ids.items():
            if (id in control_ids and text.strip()) or TAG.fullmatch(text):
                self._ids[text] = id

    def marker(self, text: str) -> Node:
        """A template's own text."""
        return series(*(Token(self._ids[part]) if part in self._ids else part for part in self._parts(text)))

    def numbered(self, text: str) -> Node:
        """The same, where a number is the call's position and may be any: Command R7B's "tool_call_id": "0"."""
        nodes: list[Node] = []
        for part in self._parts(text):
            position = 0
            for found in () if part in self._ids else _TAG_OR_NUMBER.finditer(part):
                if found["digits"]:
                    nodes += [literal(part[position : found.start()]), _POSITION]
                    position = found.end()
            nodes.append(self.marker(part[position:]))
        return series(*nodes)

    def is_token(self, text: str) -> bool:
        return text in self._ids

    def tokens_in(self, text: str) -> list[str]:
        return [part for part in self._parts(text) if part in self._ids]

    def signs_of(self, markers: Iterable[str]) -> tuple[str, ...]:
        """What a text must lack so that it holds none of these: a marker's tokens if it has any, and else all of it."""
        return tuple(sorted({sign for marker in markers for sign in self.tokens_in(marker) or [marker]} - {""}))

    def starts_with_token(self, text: str) -> bool:
        return any(map(self.is_token, self._parts(text)[:1]))

    def holds_stop(self, text: str) -> bool:
        """Whether generation would end inside this marker."""
        return any(self._ids[token] in self._stop_ids for token in self.tokens_in(text))

    def prose(self, markers: Collection[str]) -> Node:
        """An answer or reasoning. It holds none of these markers."""
        tokens = [token for marker in markers for token in self.tokens_in(marker)]
        plain = [marker for marker in markers if not self.starts_with_token(marker)]
        return free_text([*tokens, *plain])

    def known_text(self, text: str, ends: Sequence[str]) -> Node:
        """This very text in a value, such as one of an enum.

        After the characters "<", llama.cpp offers a token </arg_value> that has to follow them, and fails if it is
        picked. So an ending that begins such a token is written as tokens.
        """
        beginnings = [end[:length] for end in filter(self.is_token, ends) for length in range(1, len(end))]
        ending = max(filter(text.endswith, beginnings), key=len, default="")
        if not ending.isascii():  # it also fails on tokens that split a character
            return literal(text)
        return series(text.removesuffix(ending), *map(Token, self._ordinary_ids(ending)))

    def spelled(self, ends: Sequence[str]) -> Node:
        """The text of any of these that is a token, with one piece as an ordinary token, so that none passes for it."""
        tokens = list(filter(self.is_token, ends))
        # MiniMax's token ]~!b[ could end in the first character of [e~[ as that is spelled.
        endings = tuple(token[at:] for token in tokens for at in range(1, len(token)))
        return choice(self._spelled(token, endings) for token in tokens)

    def _spelled(self, token: str, endings: tuple[str, ...]) -> Node:
        options = []
        for id in dict.fromkeys(self._ordinary_ids(token) + self._ordinary_ids(f" {token}")[1:]):
            piece = self._engine.decode([id], include_special=True)
            if piece and piece in token:
                before, _, after = token.partition(piece)
                if not before.startswith(endings):
                    options.append(series(before, Token(id), after))
        return choice(options)

    def _ordinary_ids(self, text: str) -> list[int]:
        return self._engine.encode_only(text, [], frozenset(self._ids.values()), continuation=True)

    def _parts(self, text: str) -> list[str]:
        """The tokens in a marker, and the stretches of text between them."""
        matches = [match for match in self._engine.added.find(text) if match.token.content in self._ids]
        parts = [part if isinstance(part, str) else part.content for part in split_at_tokens(text, matches)]
        return list(filter(None, parts))


def first_tag(marker: str) -> str:
    """Enough of a marker to know it by: the tag that it starts with, or else all of it.

    >>> first_tag("[TOOL_CALLS] ["), first_tag(" <function=")
    ('[TOOL_CALLS]', '<function=')
    """
    tag = TAG.match(marker.strip())
    return tag[0] if tag else marker.strip()


def free_text(excludes: Iterable[str], most: int | None = None) -> Node:
    """Text that holds none of these. One that holds another of them need not be named."""
    distinct = set(excludes) - {""}
    shortest = [text for text in distinct if not any(other in text for other in distinct - {text})]
    return FreeText(tuple(sorted(shortest)), most)
