"""Find where a reply ends: at a stop token, or at one of the caller's stop strings."""

from collections.abc import Iterable

from hfload.base.stream import StopBeginnings
from hfload.replies.cursor import any_of


class Ending:
    """Cuts marked text, which comes in pieces, before the first stop to be complete.

    Attributes:
        is_found: A stop has been met.
        is_callers: It is one that the caller gave, so that more text after it is no surprise.
        rest: The text that was not passed on: the possible start of a stop string, or the stop and all after it.
    """

    def __init__(self, stop_tokens: str, stop_strings: Iterable[str]) -> None:
        self.is_found = False
        self.is_callers = False
        self.rest = ""
        self._token = any_of(stop_tokens)
        self._strings = list(stop_strings)
        self._beginnings = StopBeginnings(self._strings)
        self.first_characters = stop_tokens + "".join(string[0] for string in self._strings)

    def cut(self, new: str) -> str:
        """The text that is now known to precede the stop."""
        text = self.rest + new
        token = self._token.search(text)
        end = token.start() if token else len(text)
        if self._strings:
            spans = [(at + len(string), at) for string in self._strings if (at := text.find(string, 0, end)) >= 0]
            if spans:
                self.is_callers = True
                _, end = min(spans)
            elif not token:
                end = self._beginnings.start_in(text)
        self.is_found = self.is_callers or token is not None
        self.rest = text[end:]
        return text[:end]

    def release(self) -> str:
        """The text that was held back, now that no more comes."""
        held = self.rest
        self.rest = ""
        return held
