"""A fast path for reading: a chat that is in the one form already, in the usual order of roles.

Most chats are. One pass checks and copies such a chat, and says that it is plain, which lets adapting pass it on
without looking. Tokenizing takes an eighth less time for it. At the first thing that is unusual, the full reader starts
again.
"""

from typing import Any

from hfload.chat.request.calls import read_calls
from hfload.chat.request.conversation import Conversation, PlainChat
from hfload.chat.request.declared import Declared
from hfload.chat.request.form import Fields
from hfload.chat.request.plain_data import unshared

_START = ""
# The roles that may follow each role.
_NEXT_ROLES = {
    _START: ("system", "user"),
    "system": ("user",),
    "user": ("assistant",),
    "assistant": ("user", "tool"),
    "tool": ("assistant",),
}
_ROLE_AND_CONTENT = 2  # the number of keys in most messages
_RESULT_KEYS = frozenset({"role", "content", "name", "tool_call_id"})
_CALL_KEYS = frozenset({"role", "content", "tool_calls"})


def read_plain_chat(items: list[Any], declared: Declared) -> Conversation | None:
    """The conversation, if each message is text, one call or a result, and their roles are in the usual order."""
    messages: list[Any] = []
    strings: list[str] = []
    has_tool_rounds = False
    role = _START
    for item in items:
        if type(item) is not dict or item.get("role") not in _NEXT_ROLES[role] or type(item.get("content")) is not str:
            return None
        role = item["role"]
        message = item.copy()
        message["content"] = content = unshared(item["content"])
        strings.append(content)
        if len(message) != _ROLE_AND_CONTENT or role == "tool":
            if declared.tool_results_are_json or not _copy_call_or_result(message, len(messages), strings):
                return None
            has_tool_rounds = True
        if type(role) is not str:  # an enum that equals one
            return None
        messages.append(message)
    return Conversation(messages, strings, plain=PlainChat(messages[0]["role"] == "system", has_tool_rounds))


def _copy_call_or_result(message: Fields, index: int, strings: list[str]) -> bool:
    """Finish the copy of a message that has more than text. False if it is not plain."""
    if message["role"] == "tool" and message.keys() <= _RESULT_KEYS:
        labels = [message[key] for key in ("name", "tool_call_id") if key in message]
        strings += labels
        return all(type(label) is str for label in labels)
    calls = message.get("tool_calls")
    if message["role"] == "assistant" and message.keys() == _CALL_KEYS and type(calls) is list and len(calls) == 1:
        message["tool_calls"] = read_calls(calls, f"message {index}", strings)
        return True
    return False
