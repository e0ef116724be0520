"""A conversation in the one form, with what the caller said about its messages that no template is to see."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from operator import index as as_integer
from typing import Any, NamedTuple

from hfload.chat.request.form import ChatMessage, Fields
from hfload.chat.request.plain_data import checked_data
from hfload.chat.request.training import Passage, as_details
from hfload.errors import ArgumentError, show
from hfload.notes import Note

_MAX_IMAGE_TOKENS = 1_000_000
_NONE: Mapping[int, Any] = {}  # never changed


class Image(NamedTuple):
    message: int
    tokens: int | None = None  # how many it stands for, if the caller has said


class Conversation(NamedTuple):
    """Messages go by their index in `messages`."""

    messages: list[ChatMessage]
    strings: list[str]  # every string in the messages
    masked: frozenset[int] = frozenset()  # the messages that are left out of the loss
    untrained: Mapping[int, list[Passage]] = _NONE  # the passages of other messages that are
    result_data: Mapping[int, Any] = _NONE  # the results that were given as a dict or a list, not as text
    images: tuple[Image, ...] = ()
    has_other_media: bool = False  # audio or video
    notes: tuple[Note, ...] = ()

    def select(self, indices: Sequence[int]) -> "Conversation":
        """The conversation of just these messages."""
        messages = [self.messages[index] for index in indices]
        strings: list[str] = []
        checked_data(messages, strings, "messages")
        return self._renumbered({index: place for place, index in enumerate(indices)})._replace(
            messages=messages, strings=strings
        )

    def with_media_tokens(self, counts: Iterable[int]) -> "Conversation":
        """This conversation, knowing how many tokens each of its images stands for."""
        counted = zip(self.images, _read_counts(counts, len(self.images)), strict=True)
        return self._replace(images=tuple(Image(image.message, count) for image, count in counted))

    def as_dicts(self) -> list[Fields]:
        """A copy of the messages with the rest put back into them, so that reading it gives this conversation again."""
        copies: list[Fields] = checked_data(self.messages, [], "messages")
        for index, message in enumerate(copies):
            if "reasoning_content" in message and message.get("thinking") == message["reasoning_content"]:
                del message["thinking"]
            if index in self.masked:
                message["weight"] = 0
            if index in self.result_data:
                message["content"] = checked_data(self.result_data[index], [], "a result")
            if index in self.untrained:
                message["train_detail"] = as_details(self.untrained[index], len(message["content"]))
        return copies

    def followed_by(self, later: "Conversation") -> "Conversation":
        """The two as one. Its notes are only the later one's."""
        shift = len(self.messages)
        later = later._renumbered({index: index + shift for index in range(len(later.messages))})
        return Conversation(
            self.messages + later.messages,
            self.strings + later.strings,
            self.masked | later.masked,
            {**self.untrained, **later.untrained},
            {**self.result_data, **later.result_data},
            self.images + later.images,
            self.has_other_media or later.has_other_media,
            later.notes,
        )

    def _renumbered(self, places: Mapping[int, int]) -> "Conversation":
        """With each index changed to its new place, and without what is said of messages that have none."""
        return self._replace(
            masked=frozenset(places[index] for index in self.masked if index in places),
            untrained={places[index]: value for index, value in self.untrained.items() if index in places},
            result_data={places[index]: value for index, value in self.result_data.items() if index in places},
            images=tuple(Image(places[index], tokens) for index, tokens in self.images if index in places),
        )


def _read_counts(counts: Any, images: int) -> list[int]:
    """A checked `media_tokens`."""
    numbers = None
    with suppress(TypeError):
        numbers = [as_integer(count) for count in counts]
    if numbers is None or not all(0 < number <= _MAX_IMAGE_TOKENS for number in numbers):
        raise ArgumentError(
            f"media_tokens={show(counts)}; pass a list with a number from 1 to {_MAX_IMAGE_TOKENS:,} for each image"
        )
    if len(numbers) != images:
        raise ArgumentError(f"media_tokens has {len(numbers)} numbers for {images} images; pass one for each, in order")
    return numbers
