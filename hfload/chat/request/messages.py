"""Bring messages of any accepted shape to the one form."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, cast

from hfload.chat.request.calls import read_calls
from hfload.chat.request.content import read_content
from hfload.chat.request.declared import Declared
from hfload.chat.request.form import REASONING_FIELDS, ROLES, ChatMessage, Fields
from hfload.chat.request.plain_data import as_list, checked_data, present_fields, unshared
from hfload.errors import MessageError, choices, nearest, show

_USUAL_ROLES = frozenset(ROLES)
_SPEAKERS = _USUAL_ROLES - {"tool"}
_USUAL_KEYS = frozenset({"role", "content", "name", "tool_calls", "tool_call_id"})
_KNOWN_KEYS = _USUAL_KEYS | {"id", "type", "eot", "ipython", "tools", "prefix"}
_LOSS_SWITCHES = ("train", "training", "trainable", "loss")  # other trainers' words for `weight`
_NEAR_MISS = 0.8  # how alike a key must be to "tool_calls" to count as a misspelling of it
# What other formats call a role. They are only suggested: such a message has other misnamed keys too.
_ROLE_HINTS = {"human": "user", "gpt": "assistant", "model": "assistant", "bot": "assistant", "ai": "assistant"}


class Expected(NamedTuple):
    """What reading needs to know of the template."""

    roles: Callable[[], Iterable[str]] = tuple  # gives the roles that it names, such as GLM's "observation"
    declared: Declared = Declared()


_NOTHING_EXPECTED = Expected()


class Conversation(NamedTuple):
    messages: list[ChatMessage]
    masked: frozenset[int]  # the indices of the messages that are left out of the loss
    strings: list[str]  # every string in the messages

    def select(self, indices: Sequence[int]) -> "Conversation":
        """The conversation of just these messages."""
        messages = [self.messages[index] for index in indices]
        masked = frozenset(place for place, index in enumerate(indices) if index in self.masked)
        strings: list[str] = []
        checked_data(messages, strings, "messages")
        return Conversation(messages, masked, strings)


def read_conversation(given: Iterable[Any], expected: Expected = _NOTHING_EXPECTED) -> Conversation:
    """Check and copy the caller's messages. Raises `MessageError`, which names the message."""
    given = as_list(given, "messages", "a list of messages, such as [{'role': 'user', 'content': 'Hi'}]")
    if not given:
        raise MessageError("messages is empty; pass at least one message")
    messages: list[Any] = []
    masked = []
    strings: list[str] = []
    for message in given:
        if _is_role_and_text(message):
            content = unshared(message["content"])
            messages.append({**message, "content": content})
            strings.append(content)
            continue
        index = len(messages)
        where = f"message {index}"
        fields = present_fields(message, where, "a dict with 'role' and 'content'")
        fields["role"] = _read_role(fields, where, expected)
        if not fields.keys() <= _USUAL_KEYS:
            if _take_mask(fields, where):
                masked.append(index)
            _settle_aliases(fields)
            _refuse_misnamed_keys(fields, where)
        messages.append(_copy_message(fields, where, strings, expected.declared))
    return Conversation(messages, frozenset(masked), strings)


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


def _take_mask(fields: Fields, where: str) -> bool:
    """Remove the keys that say whether to train on the message, and return True if it is to be left out."""
    weight = fields.pop("weight", 1)
    masked = fields.pop("masked", False)
    if weight not in (0, 1) or masked not in (True, False):
        raise MessageError(
            f"{where} has weight={show(weight)}, masked={show(masked)}; a mask is all or nothing: use 0 or 1"
        )
    if masked or not weight:
        return True
    for key in _LOSS_SWITCHES:
        if fields["role"] == "assistant" and isinstance(fields.get(key), int) and not fields[key]:
            raise MessageError(f"{where} has {key}={fields[key]}, and would be trained all the same; set weight=0")
    return False


def _settle_aliases(fields: Fields) -> None:
    """Where a field has several names, do not let an empty one hide a filled one."""
    if fields.get("refusal") and not fields.get("content"):
        fields["content"] = fields.pop("refusal")
    for alias in ("thinking", "reasoning"):
        if "reasoning_content" in fields and not fields["reasoning_content"] and fields.get(alias):
            fields["reasoning_content"] = fields[alias]
    legacy_call = fields.pop("function_call", None)
    if legacy_call and not fields.get("tool_calls"):
        fields["tool_calls"] = [legacy_call]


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


def _copy_message(fields: Fields, where: str, strings: list[str], declared: Declared) -> ChatMessage:
    """Copy each field into the one form, in the caller's order, which a template that prints the whole dict shows."""
    role = fields["role"]
    message = {}
    for key, value in fields.items():
        if key == "content":
            value = read_content(value, role, where, strings, declared)
        elif key == "tool_calls":
            value = read_calls(value, where, strings)
        elif key != "role":
            strings.append(key)
            value = checked_data(value, strings, f"{where}: {key}", lenient=True)
        if key in REASONING_FIELDS and type(value) is str:
            value = unshared(value)
        if value or key not in ("tool_calls", "annotations"):  # the OpenAI SDK leaves these as empty lists
            message[key] = value
    if "tool_calls" in message and role != "assistant":
        raise MessageError(f"{where} has tool_calls, but its role is {role!r}; only the assistant calls tools")
    message.setdefault("content", "")
    return cast(ChatMessage, alias_reasoning(message))


def alias_reasoning(fields: Fields) -> Fields:
    """The message with its reasoning under both "reasoning_content" and "thinking", which is transformers' rule."""
    for key in REASONING_FIELDS:
        if fields.get(key) is not None:
            return {"thinking": fields[key], **fields, "reasoning_content": fields[key]}
    return fields
