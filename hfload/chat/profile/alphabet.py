"""Write each control token as one character, so that text which only spells the token cannot pass for it.

Such text is called *marked*. The characters are lone surrogates, which no ordinary token decodes to. Marked text stays
inside this package: formats and messages hold the tokens *spelled* out.
"""

import json
import re
from collections.abc import Collection, Container, Iterable
from typing import Any

from hfload import conventions
from hfload.base.added import AddedTokens, split_at_tokens
from hfload.base.stream import StopFinder
from hfload.lazy import lazy

TOKEN_RANGE = "\ud800-\udfff"  # for use inside a character class
TOKEN = f"[{TOKEN_RANGE}]"  # a pattern for any control token
TAG = re.compile(f"{TOKEN}|{conventions.TAG}")  # a control token, or text such as <tool_call> or [TOOL_CALLS]

_FIRST_SURROGATE = 0xD800
_SURROGATE_COUNT = 2048


class Alphabet:
    """The characters that stand for one model's control tokens."""

    def __init__(self, added: AddedTokens, control_tokens: Iterable[str]) -> None:
        """The vocabulary's special tokens come after `control_tokens`, as far as there are characters left."""
        tokens = list(dict.fromkeys([*control_tokens, *added.special]))[:_SURROGATE_COUNT]
        self._added = added
        self._characters = {token: chr(_FIRST_SURROGATE + index) for index, token in enumerate(tokens)}
        self._tokens_by_id = {added.ids[token]: token for token in tokens if token in added.ids}
        self._spellings = {ord(character): token for token, character in self._characters.items()}
        self.characters = "".join(self._characters.values())
        self.token_ids = frozenset(self._tokens_by_id)

    def marked(self, text: str, only_ids: Container[int | None] | None = None) -> str:
        """The text with a character in place of each control token.

        `only_ids` are the ids that the text was encoded to. Pass them if a token in it was escaped, and so is text.
        """
        matches = list(self._added.find(text))
        if only_ids is not None:
            matches = [match for match in matches if self._added.ids.get(text[match.start : match.end]) in only_ids]
        pieces = []
        for part in split_at_tokens(text, matches):
            if isinstance(part, str):
                pieces.append(part)
            else:
                pieces.append(self._characters.get(part.content, part.content))
        return "".join(pieces)

    def unfinished_token_start(self, text: str) -> int:
        """Where the text's end begins to spell a control token that more text may finish. Its length if nowhere."""
        start = self._spelled_tokens.unfinished_start(text)
        if start < len(text):
            for match in self._added.find(text):
                if match.start < start < match.end:
                    start = self._spelled_tokens.unfinished_start(text, match.end)
        return start

    @lazy
    def _spelled_tokens(self) -> StopFinder:
        return StopFinder(self._characters)

    @lazy
    def _json_spellings(self) -> dict[int, str]:
        return {code: json.dumps(token, ensure_ascii=False)[1:-1] for code, token in self._spellings.items()}

    def marked_piece(self, id: int, decoded: str) -> str:
        """What one id decoded to, marked. Before a control token there may be text that the decoder had held back."""
        token = self._tokens_by_id.get(id)
        if token is None:
            return decoded
        return decoded.removesuffix(token) + self._characters[token]

    def spelled(self, text: str) -> str:
        """Marked text with its control tokens written out again."""
        if text.isascii():
            return text
        return text.translate(self._spellings)

    def spelled_in_json(self, text: str) -> str:
        """Like `spelled`, for a piece of JSON. A token may hold a quote, as Gemma 4's <|"|> does."""
        if text.isascii():
            return text
        return text.translate(self._json_spellings)

    def spelled_value(self, value: Any) -> Any:
        """JSON data with the control tokens in its strings and keys written out again."""
        if isinstance(value, str):
            return self.spelled(value)
        if isinstance(value, dict):
            return {self.spelled(key): self.spelled_value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.spelled_value(item) for item in value]
        return value

    def characters_for(self, tokens: Collection[str | None]) -> str:
        """The characters of those of the tokens that have one."""
        return "".join(character for token, character in self._characters.items() if token in tokens)
