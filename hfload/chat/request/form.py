"""The one form that every message is brought to, and a conversation in it.

The form is that of OpenAI's Chat Completions, with text as a string and arguments as an object.
"""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from operator import index as as_integer
from typing import Any, NamedTuple, NotRequired, TypedDict

from hfload.chat.request.plain_data import Fields, checked_data
from hfload.chat.request.training import DETAIL_KEYS, FLAG_KEYS, Passage, as_details, one_flag_for
from hfload.errors import ArgumentError, MessageError, show
from hfload.notes import Note

SYSTEM_ROLES = ("system", "developer")
ROLES = (*SYSTEM_ROLES, "user", "assistant", "tool")
REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")  # three names for one thing
MEDIA_KEYS = frozenset({"image", "images", "audio", "audios", "video", "videos"})  # beside the content, as in Ollama
USUAL_KEYS = ("role", "tool_call_id", "name", "content", "reasoning_content", "tool_calls")  # in their usual order
PARAGRAPH = "\n\n"
_MAX_IMAGE_TOKENS = 1_000_000
_NONE: Mapping[int, Any] = {}  # never changed

AnyMessage = Mapping[str, Any]  # in the one form, or as some template needs it
Join = Callable[[str, list[str]], str]  # `str.join`, or the like for traced strings


class Function(TypedDict):
    name: str
    arguments: Fields


class ToolCall(TypedDict):
    type: str
    function: Function
    id: NotRequired[str]


class ChatMessage(TypedDict):
    """A message in the one form. It has no null fields. Keys that are not listed are kept, for templates to read."""

    role: str
    content: str | list[Fields]  # a list of parts only if one of them is not text
    name: NotRequired[str]
    reasoning_content: NotRequired[str]
    tool_calls: NotRequired[list[ToolCall]]  # never empty
    tool_call_id: NotRequired[str]


@dataclass(frozen=True)
class Message:
    """A typed alternative to a message's dict.

        >>> tok.render([hfload.Message("user", "Hi")])
        '<|turn|>user\\nHi<|end|>\\n<|turn|>assistant\\n'

    Attributes:
        role: "system", "developer", "user", "assistant", "tool", or a role that the template names.
        content: Text, a list of parts, or for a tool's result any JSON data.
        name: Who speaks, or the tool that a result comes from.
        tool_calls: The assistant's calls, in OpenAI's shape.
        tool_call_id: The call that a result answers.
        reasoning_content: The assistant's reasoning.
        masked: True leaves the message out of the loss.
    """

    role: str
    content: str | Sequence[Mapping[str, Any]] | Mapping[str, Any] | None
    _: KW_ONLY
    name: str | None = None
    tool_calls: Sequence[Any] | None = None
    tool_call_id: str | None = None
    reasoning_content: str | None = None
    masked: bool = False


def text_part(text: str) -> Fields:
    return {"type": "text", "text": text}


def as_parts(text: str) -> list[Fields]:
    return [text_part(text)]


def alias_reasoning(fields: Fields) -> Fields:
    """The message with its reasoning under both "reasoning_content" and "thinking", which is transformers' rule."""
    for key in REASONING_FIELDS:
        if fields.get(key) is not None:
            return {"thinking": fields[key], **fields, "reasoning_content": fields[key]}
    return fields


def in_usual_order(message: Fields) -> Fields:
    """The message with the usual keys first, and any others after them by name."""
    ordered = {}
    for key in USUAL_KEYS:
        if key in message:
            ordered[key] = message[key]
    if len(ordered) < len(message):
        ordered |= {key: message[key] for key in sorted(message)}
    return ordered


def merge_replies(replies: Sequence[AnyMessage], where: str = "a message", *, join: Join = str.join) -> Fields:
    """Messages in a row as one, with a blank line between their texts. They can be trained only as a whole.

    >>> merge_replies([{"role": "assistant", "content": "Wait"}, {"role": "assistant", "tool_calls": [{"name": "f"}]}])
    {'role': 'assistant', 'content': 'Wait', 'tool_calls': [{'name': 'f'}]}
    """
    merged: Fields = {}
    for reply in replies:
        merged |= {key: value for key, value in reply.items() if merged.get(key) is None and key not in FLAG_KEYS}
    contents = [reply.get("content") or "" for reply in replies]
    if any(merged.get(key) for key in DETAIL_KEYS) and sum(map(bool, contents)) > 1:
        raise MessageError(f"{where} has train_detail, and is one reply with its neighbour; put their texts in one")
    merged["content"] = joined_contents(contents, join=join) if any(contents) else contents[0]
    if calls := [call for reply in replies for call in reply.get("tool_calls") or ()]:
        merged["tool_calls"] = calls
    thoughts = [alias_reasoning(dict(reply)).get("reasoning_content") for reply in replies]
    if texts := [thought for thought in thoughts if isinstance(thought, str) and thought]:
        reasoning = joined_contents(texts, join=join)
        merged |= {key: reasoning for key in REASONING_FIELDS if key in merged}
    return merged | one_flag_for(replies, where)


def joined_contents(contents: Sequence[str | list[Fields]], *, join: Join = str.join) -> str | list[Fields]:
    """Contents as one, with a blank line between them. Empty ones are skipped."""
    kept = [content for content in contents if content]
    if len(kept) == 1:
        return kept[0]
    texts = [content for content in kept if isinstance(content, str)]
    if len(texts) == len(kept):
        return join(PARAGRAPH, texts)
    parts: list[Fields] = []
    for content in kept:
        if parts:
            parts += as_parts(PARAGRAPH)
        parts += as_parts(content) if isinstance(content, str) else content
    return parts


class Image(NamedTuple):
    message: int
    tokens: int | None = None  # how many it stands for, if the caller has said


class Conversation(NamedTuple):
    """Messages in the one form, with what the caller said about them that no template is to see, by their index."""

    messages: list[ChatMessage]
    strings: list[str]  # every string in the messages
    masked: frozenset[int] = frozenset()  # the messages that are left out of the loss
    untrained: Mapping[int, list[Passage]] = _NONE  # the passages of other messages that are
    result_data: Mapping[int, Any] = _NONE  # the results that were given as a dict or a list, not as text
    images: tuple[Image, ...] = ()
    has_other_media: bool = False  # audio or video
    notes: tuple[Note, ...] = ()
    places: Mapping[int, str] = _NONE  # where in a body each message starts
    media_size: int = 0  # how many characters of `strings` are the data or the addresses of media

    def place_of(self, index: int) -> str:
        """How an error names a message: as "input[3]" if it came from a body, and otherwise as "message 3"."""
        return self.places.get(index) or f"message {index}"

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
            {**self.places, **later.places},
            self.media_size + later.media_size,
        )

    def with_joined(self, joining: Container[int], places: Mapping[int, str], spoiled: Iterable[int]) -> "Conversation":
        """With each message in `joining` made one with the message before it.

        `places` names each message for an error. A reply with a piece in `spoiled` is left out of the loss.
        """
        groups: list[list[int]] = []
        indices = {}
        for index in range(len(self.messages)):
            if index not in joining:
                groups.append([])
            groups[-1].append(index)
            indices[index] = len(groups) - 1

        messages: list[Any] = []
        strings = list(self.strings)
        untrained = {}
        for number, group in enumerate(groups):
            first = group[0]
            messages.append(self._as_one(group, places[first], strings) if len(group) > 1 else self.messages[first])
            if self.untrained and (passages := self._untrained_in(group, places)):
                untrained[number] = passages
        joined = self._replace(masked=self.masked.union(spoiled))._renumbered(indices)
        first_places = {number: places[group[0]] for number, group in enumerate(groups)} if self.places else _NONE
        return joined._replace(messages=messages, strings=strings, untrained=untrained, places=first_places)

    def _as_one(self, group: list[int], where: str, strings: list[str]) -> Fields:
        """These messages as one. `strings` gains the texts that joining makes."""
        pieces: list[AnyMessage] = [self.messages[index] for index in group]
        if self.masked:
            one_flag_for([{"masked": index in self.masked} for index in group], where)
        message = merge_replies(pieces, where)
        for key in ("content", "reasoning_content"):
            if type(message.get(key)) is str and all(message[key] is not piece.get(key) for piece in pieces):
                strings.append(message[key])
        return alias_reasoning(in_usual_order(message))

    def _untrained_in(self, group: list[int], places: Mapping[int, str]) -> list[Passage]:
        """The untrained passages of these messages, in their joined text."""
        if not any(index in self.untrained for index in group):
            return []
        passages = []
        shift = 0
        for index in group:
            content = self.messages[index]["content"]
            if type(content) is not str:
                raise MessageError(f"{places[index]} has media, so its reply's parts cannot be trained apart")
            passages += [Passage(start + shift, end + shift) for start, end in self.untrained.get(index, ())]
            if content:
                shift += len(content) + len(PARAGRAPH)
        return passages

    def _renumbered(self, indices: Mapping[int, int]) -> "Conversation":
        """With each index changed to its new one, and without what is said of messages that have none."""
        return self._replace(
            masked=frozenset(indices[index] for index in self.masked if index in indices),
            untrained={indices[index]: value for index, value in self.untrained.items() if index in indices},
            result_data={indices[index]: value for index, value in self.result_data.items() if index in indices},
            places={indices[index]: value for index, value in self.places.items() if index in indices},
            images=tuple(Image(indices[index], tokens) for index, tokens in self.images if index in indices),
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
