"""Bring messages of any accepted shape to the one form."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from hfload.chat.request.calls import read_calls
from hfload.chat.request.content import AUDIO_AND_VIDEO_TYPES, IMAGE_TYPES, read_content
from hfload.chat.request.conversation import Conversation, Image
from hfload.chat.request.declared import Declared
from hfload.chat.request.form import REASONING_FIELDS, ROLES, Fields
from hfload.chat.request.plain_data import as_dict, as_list, checked_data, present_fields, unshared
from hfload.chat.request.shapes import as_messages
from hfload.chat.request.training import (
    Passage,
    has_media,
    leaves_nothing,
    take_flag,
    take_untrained_details,
    untrained_parts,
)
from hfload.errors import MessageError, choices, nearest, show
from hfload.notes import Note

_USUAL_ROLES = frozenset(ROLES)
_SPEAKERS = _USUAL_ROLES - {"tool"}
_USUAL_KEYS = frozenset({"role", "content", "name", "tool_calls", "tool_call_id"})
_KNOWN_KEYS = _USUAL_KEYS | {
    "id",
    "type",
    "eot",
    "ipython",
    "tools",
    "prefix",
    "partial",
    "is_error",
    "reasoning_details",
}
_NEAR_MISS = 0.8  # how alike a key must be to "tool_calls" to count as a misspelling of it
# What other formats call a role. They are only suggested: such a message has other misnamed keys too.
_ROLE_HINTS = {"human": "user", "gpt": "assistant", "model": "assistant", "bot": "assistant", "ai": "assistant"}


class Expected(NamedTuple):
    """What reading needs to know of the template."""

    roles: Callable[[], Iterable[str]] = tuple  # gives the roles that it names, such as GLM's "observation"
    declared: Declared = Declared()


_NOTHING_EXPECTED = Expected()


def read_conversation(given: Iterable[Any], expected: Expected = _NOTHING_EXPECTED) -> Conversation:
    """Check and copy the caller's messages. Raises `MessageError`, which names the message."""
    items = as_list(given, "messages", "a list of messages, such as [{'role': 'user', 'content': 'Hi'}]")
    if not items:
        raise MessageError("messages is empty; pass at least one message")
    return _Reader(expected).read(items)


class _Reader:
    """Gathers the fields of one `Conversation`."""

    def __init__(self, expected: Expected) -> None:
        self.expected = expected
        self.messages: list[Any] = []
        self.strings: list[str] = []
        self.masked: list[int] = []
        self.untrained: dict[int, list[Passage]] = {}
        self.result_data: dict[int, Any] = {}
        self.images: list[Image] = []
        self.has_other_media = False
        self.notes: list[Note] = []

    def read(self, items: list[Any]) -> Conversation:
        for given_index, message in as_messages(items, self.notes):
            if _is_role_and_text(message):
                content = unshared(message["content"])
                self.messages.append({**message, "content": content})
                self.strings.append(content)
            else:
                self.messages.append(self._read_message(message, f"message {given_index}"))
        return Conversation(
            self.messages,
            self.strings,
            frozenset(self.masked),
            self.untrained,
            self.result_data,
            tuple(self.images),
            self.has_other_media,
            tuple(self.notes),
        )

    def _read_message(self, given: Any, where: str) -> Fields:
        fields = present_fields(given, where, "a dict with 'role' and 'content'")
        fields["role"] = _read_role(fields, where, self.expected)
        is_usual = fields.keys() <= _USUAL_KEYS
        if not is_usual or type(fields.get("content")) is not str:
            self._take_training_keys(fields, where)
        if not is_usual:
            _settle_aliases(fields, where)
            _refuse_misnamed_keys(fields, where)

        # The keys keep the caller's order, which a template that prints the whole dict shows.
        message = {}
        for key, value in fields.items():
            value = self._read_field(key, value, fields["role"], where)
            if value or key not in ("tool_calls", "annotations"):  # the OpenAI SDK leaves these as empty lists
                message[key] = value
        if "tool_calls" in message and message["role"] != "assistant":
            raise MessageError(
                f"{where} has tool_calls, but its role is {message['role']!r}; only the assistant calls tools"
            )
        message.setdefault("content", "")
        return message if is_usual else alias_reasoning(message)

    def _read_field(self, key: str, value: Any, role: str, where: str) -> Any:
        if key == "role":
            return value
        if key == "content":
            return self._read_content(value, role, where)
        if key == "tool_calls":
            return read_calls(value, where, self.strings)
        self.strings.append(key)
        value = checked_data(value, self.strings, f"{where}: {key}", lenient=True)
        return unshared(value) if key in REASONING_FIELDS and type(value) is str else value

    def _read_content(self, given: Any, role: str, where: str) -> str | list[Fields]:
        index = len(self.messages)
        content, data = read_content(given, role, where, self.strings, self.expected.declared)
        if data is not None:
            self.result_data[index] = data
        if isinstance(content, list):
            self.images += [Image(index) for part in content if part["type"] in IMAGE_TYPES]
            self.has_other_media |= any(part["type"] in AUDIO_AND_VIDEO_TYPES for part in content)
        return content

    def _take_training_keys(self, fields: Fields, where: str) -> None:
        index = len(self.messages)
        is_reply = fields["role"] == "assistant"
        is_weighted = "weight" in fields  # datasets put weight=1 on every message, and mean nothing by it
        is_trained = take_flag(fields, where)
        passages = take_untrained_details(fields, where)
        if fields["role"] != "tool":
            separator = self.expected.declared.text_part_separator
            passages += untrained_parts(fields.get("content"), separator, where)

        if is_trained is False or leaves_nothing(passages, fields.get("content")):
            self.masked.append(index)
        elif passages and has_media(fields["content"]):
            raise MessageError(f"{where} has media, so its parts cannot be trained apart; give the message one flag")
        elif passages:
            self.untrained[index] = passages
        elif is_trained and not is_reply and not is_weighted:
            text = f"{where} is flagged as trained, but only replies are, unless train_on='all'"
            self.notes.append(Note("flag_not_followed", text))


def _is_role_and_text(message: Any) -> bool:
    """Whether it is {"role": "user", "content": "Hi"} or the like, as most messages are."""
    if type(message) is not dict or len(message) != 2:
        return False
    role = message.get("role")
    return type(role) is str and role in _SPEAKERS and type(message.get("content")) is str


def _read_role(fields: Fields, where: str, expected: Expected) -> str:
    if "role" not in fields:
        raise MessageError(f"{where} has no 'role', only {show(list(fields))}; give it one of {', '.join(ROLES)}")
    role: str = checked_data(fields["role"], [], where)
    if role in ROLES:
        return role
    if role == "ipython":  # Llama 3's and torchtune's name
        return "tool"
    known = [*ROLES, *sorted(set(expected.roles()) - _USUAL_ROLES)]
    if role in known:
        return role
    if role == "function":  # OpenAI's name before tools
        return "tool"
    hint = _ROLE_HINTS.get(str(role).lower(), role)
    raise MessageError(f"{where} has the unknown role {show(role)}; {choices(hint, known)}")


def _settle_aliases(fields: Fields, where: str) -> None:
    """Where a field has several names, do not let one hide another."""
    if fields.get("refusal") and not fields.get("content"):
        fields["content"] = fields.pop("refusal")
    elif fields.get("refusal") and fields["refusal"] != fields["content"]:
        raise MessageError(f"{where} has both content and a refusal; put all its text in content")

    for alias in ("thinking", "reasoning"):
        if "reasoning_content" in fields and not fields["reasoning_content"] and fields.get(alias):
            fields["reasoning_content"] = fields[alias]
    if isinstance(fields.get("reasoning_details"), list) and not any(fields.get(key) for key in REASONING_FIELDS):
        details = [as_dict(detail) or {} for detail in fields["reasoning_details"]]  # OpenRouter's and MiniMax's
        texts = [text for detail in details if isinstance(text := detail.get("text") or detail.get("summary"), str)]
        if texts:
            fields["reasoning_content"] = "\n\n".join(texts)

    legacy_call = fields.pop("function_call", None)
    if legacy_call and not fields.get("tool_calls"):
        fields["tool_calls"] = [legacy_call]
    elif legacy_call:  # some clients repeat a call there
        functions = [call["function"] for call in read_calls(fields["tool_calls"], where, [])]
        if read_calls([legacy_call], where, [])[0]["function"] not in functions:
            raise MessageError(f"{where} has a function_call beside other tool_calls; put all its calls in tool_calls")


def _refuse_misnamed_keys(fields: Fields, where: str) -> None:
    """No template reads "toolCalls" or "contents", so what they hold would vanish."""
    filled = [key for key, value in fields.items() if not _is_empty(value)]
    lacks_calls = fields["role"] == "assistant" and "tool_calls" not in filled
    says_nothing = "content" not in fields and not {"tool_calls", *REASONING_FIELDS}.intersection(filled)
    for key in filled:
        if key in _KNOWN_KEYS:
            continue
        if lacks_calls and isinstance(fields[key], list | dict) and nearest(key, ["tool_calls"], _NEAR_MISS):
            raise MessageError(f"{where} has {key!r}, which no template reads; rename the key to 'tool_calls'")
        if says_nothing:
            raise MessageError(f"{where} has {key!r} but no 'content' or 'tool_calls'; rename the key")


def _is_empty(value: Any) -> bool:
    return isinstance(value, str | list | dict) and not value


def alias_reasoning(fields: Fields) -> Fields:
    """The message with its reasoning under both "reasoning_content" and "thinking", which is transformers' rule."""
    for key in REASONING_FIELDS:
        if fields.get(key) is not None:
            return {"thinking": fields[key], **fields, "reasoning_content": fields[key]}
    return fields
