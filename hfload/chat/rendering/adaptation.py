"""What the steps of adapting pass on to each other."""

from collections.abc import Iterable
from itertools import repeat
from typing import NamedTuple

from hfload.chat.rendering.splices import Splices
from hfload.chat.request import PARAGRAPH, AnyMessage, Fields, as_parts, joined_contents, merge_replies
from hfload.chat.tracing import join, join_with
from hfload.notes import Note


class Entry(NamedTuple):
    """A message, after the number of the caller's message that it starts with, so that notes can name that."""

    number: int
    message: AnyMessage


def numbered(messages: Iterable[AnyMessage], first_number: int) -> list[Entry]:
    """Each message as an entry. A named tuple's own constructor would take three times as long."""
    return list(map(tuple.__new__, repeat(Entry), enumerate(messages, first_number)))


class Window(NamedTuple):
    """How a request's messages lie in a rollout's history."""

    left_out: int = 0  # how many earlier messages the request lacks
    already_encoded: int = 0  # how many of its own have their ids already, and so can neither change nor be lost


WHOLE_CHAT = Window()


class Adaptation:
    """A request's messages as one template needs them. `already_encoded` counts the whole history."""

    def __init__(self, window: Window) -> None:
        self.left_out = window.left_out
        self.already_encoded = window.left_out + window.already_encoded
        self.messages: list[AnyMessage] = []
        self.omitted_parts: list[str] = []  # those that the template has no placeholder for
        self.untaken_media: set[str] = set()  # the kinds that results have, and that the model cannot take
        self.splices = Splices()
        self.reorders_results = False
        self._texts: dict[str, dict[str, None]] = {}  # of the notes, by kind, in order

    @property
    def is_rollout(self) -> bool:
        return self.already_encoded > 0

    def note(self, kind: str, text: str, index: int) -> None:
        """Say what was done to message `index`. One that has its ids already is not changed by it."""
        if index >= self.already_encoded:
            self._texts.setdefault(kind, {})[text] = None

    @property
    def notes(self) -> list[Note]:
        """One for each kind, however many messages it was done to."""
        notes = []
        for kind, texts in self._texts.items():
            first, *others = texts
            notes.append(Note(kind, f"{first} (and {len(others)} more like it)" if others else first))
        return notes


def as_one(row: list[Entry]) -> Entry:
    return Entry(row[0].number, merge_replies([message for _, message in row], join=join_with))


def with_text_before(text: str | list[Fields], message: AnyMessage, separator: str = PARAGRAPH) -> Fields:
    """The separator follows the text even if the message's own is empty or begins with an image."""
    content = message["content"]
    if isinstance(text, str) and isinstance(content, str):
        return {**message, "content": join((text, separator, content)) if text else content}
    before = as_parts(join((text, separator))) if isinstance(text, str) else [*text, *as_parts(separator)]
    return {**message, "content": before + (as_parts(content) if isinstance(content, str) else content)}


def with_text_after(message: AnyMessage, text: str | list[Fields]) -> Fields:
    return {**message, "content": joined_contents([message["content"], text], join=join_with)}
