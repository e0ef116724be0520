"""Put text into a prompt that its template will not print as it is.

Both kinds of splice find their place by spans, so no text of the caller's can pass for one.
"""

from collections.abc import Mapping
from typing import NamedTuple

from hfload.chat.profile.forms import TextPlace
from hfload.chat.request import AnyMessage, Fields
from hfload.chat.tracing import NOBODY, Edit, Origin, join, plain, spans_of, spliced, traced_whole

_STAND_IN = "Zqstandin"
_CALL_KINDS = ("name", "id", "arguments")


class _Insertion(NamedTuple):
    text: str
    openings: list[str]  # it goes before the first of these that leads up to the call


class Splices:
    """What is to be put into one traced prompt once the template has run. It is false if that is nothing."""

    def __init__(self) -> None:
        self._hidden: dict[Origin, tuple[str, str]] = {}  # by stand-in: its text, and the quote around it that goes
        self._before_calls: dict[tuple[int, int], _Insertion] = {}  # by a call's message and number

    def __bool__(self) -> bool:
        return bool(self._hidden or self._before_calls)

    def stand_in(self, text: str, *, quote: str = "") -> str:
        """A word to give the template, which the text then replaces, along with any `quote` on both sides of it."""
        origin = Origin(NOBODY, "label", 0, _STAND_IN)
        self._hidden[origin] = (text, quote)
        return traced_whole(_STAND_IN, origin)

    def hiding(self, message: AnyMessage, places: Mapping[str, list[tuple[int, int]]]) -> AnyMessage:
        """The message with a stand-in at each of these places, which are listed by the text that they are in."""

        def hidden(text: str) -> str:
            pieces = []
            done = 0
            for start, end in places.get(text, ()):
                pieces += [text[done:start], self.stand_in(text[start:end])]
                done = end
            return join([*pieces, text[done:]])

        if not places:
            return message
        if isinstance(message["content"], str):
            return {**message, "content": hidden(message["content"])}
        parts = [part | {"text": hidden(part["text"])} if "text" in part else part for part in message["content"]]
        return {**message, "content": parts}

    def put_before(self, call: Fields, text: str, place: TextPlace, first_marker: str | None) -> None:
        """Have the text stand before this call, which is the first of its message. It may lack the `first_marker`."""
        key = (NOBODY, 0)  # if the call is not traced, the request will be adapted again with a trace
        for _, _, origin in spans_of(call["function"]["name"]):
            key = (origin.message, origin.item)
        openings = [place.call_opening]
        if first_marker:
            openings.append(place.call_opening.removeprefix(first_marker))
        self._before_calls[key] = _Insertion(join((place.before, text, place.after)), openings)

    def apply(self, traced: str) -> str:
        """The prompt with every splice. One whose place is not found is left out, for the check to report."""
        if self._before_calls:
            traced = spliced(traced, self._insertions(traced))
        while edits := self._replacements(traced):  # a text that was put in may hold a stand-in
            traced = spliced(traced, edits)
        return traced

    def _insertions(self, traced: str) -> list[Edit]:
        """Each text goes where the markers begin that lead up to its call's first span."""
        prompt = plain(traced)
        waiting = dict(self._before_calls)
        edits = []
        gap_start = 0
        for start, end, origin in sorted(spans_of(traced), key=lambda span: span[0]):
            if origin.kind in _CALL_KINDS and (origin.message, origin.item) in waiting:
                text, openings = waiting.pop((origin.message, origin.item))
                at = _start_of_markers(prompt, gap_start, start, openings)
                if at is not None:
                    edits.append((at, at, text))
            if origin.kind != "label":  # a call's type may stand among its markers
                gap_start = max(gap_start, end)
        return edits

    def _replacements(self, traced: str) -> list[Edit]:
        edits: list[Edit] = []
        if not self._hidden:
            return edits
        prompt = plain(traced)
        for start, end, origin in spans_of(traced):
            if origin in self._hidden and prompt[start:end] == _STAND_IN:
                text, quote = self._hidden[origin]
                is_quoted = prompt[start - 1 : end + 1] == quote + _STAND_IN + quote
                edits.append((start - 1, end + 1, text) if is_quoted else (start, end, text))
        return sorted(edits, key=lambda edit: edit[0])


def _start_of_markers(prompt: str, gap_start: int, call_start: int, openings: list[str]) -> int | None:
    for opening in openings:
        at = prompt.rfind(opening, gap_start, call_start + len(opening) - 1) if opening else -1
        if at >= 0:
            return at
        if prompt.startswith(opening, call_start):  # the call is no more than its arguments
            return call_start
    return None
