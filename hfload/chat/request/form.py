"""The one form that every message is brought to: OpenAI's, with text as a string and arguments as an object."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NotRequired, TypedDict

ROLES = ("system", "developer", "user", "assistant", "tool")
REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")  # three names for one thing

Fields = dict[str, Any]  # a JSON object
AnyMessage = Mapping[str, Any]  # in the one form, or as some template needs it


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
