"""Tell a row's shape by its columns: a chat, a prompt with its completion, a pair of answers, or a text."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from hfload.chat.request.dataset_turns import read_messages, role_of
from hfload.dataset.values import decoded
from hfload.errors import MessageError, show

MESSAGE_COLUMNS = ("messages", "conversations", "conversation")
_INSTRUCTION_COLUMNS = ("instruction", "question", "query")  # Alpaca's, Orca's and ms-swift's
_INPUT_COLUMNS = ("input", "context")  # Alpaca's and Dolly's
_OUTPUT_COLUMNS = ("completion", "output", "response")
_CHOSEN_COLUMNS = ("chosen", "chosen_response", "preferred_output")  # the last is OpenAI's
REJECTED_COLUMNS = ("rejected", "rejected_response", "rejected_messages", "non_preferred_output")
SHAPE_COLUMNS = (
    *MESSAGE_COLUMNS,
    *_INSTRUCTION_COLUMNS,
    *_INPUT_COLUMNS,
    *_OUTPUT_COLUMNS,
    *_CHOSEN_COLUMNS,
    *REJECTED_COLUMNS,
    "prompt",
    "history",
    "text",
)

_PAIR_COLUMNS = frozenset((*_CHOSEN_COLUMNS, *REJECTED_COLUMNS))
_STARTS_AS_MESSAGES = re.compile(r"""\s*\[?\s*\{\s*["'](role|from|content|value)["']\s*:""")
_SHOWN_CHARACTERS = 100  # of a row's column names, in an error
_OPENING_ROLES = ("system", "developer", "user")


class Chat(NamedTuple):
    """Messages for the template. Only the replies in `completion` are trained."""

    prompt: list[Any]
    completion: list[Any]


class Text(NamedTuple):
    """Text that gets no template. Only `completion` is trained."""

    prompt: str
    completion: str


Example = Chat | Text


class Columns:
    """A row's columns that are not null. It remembers which were read, so that a run can list the others."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = values
        self.read: set[str] = set()

    def first(self, names: Sequence[str]) -> str | None:
        """The first of these names that the row has."""
        for name in names:
            if name in self.values:
                return name
        return None

    def take(self, name: str) -> Any:
        """A column's value, or None."""
        self.read.add(name)
        return self.values.get(name)


def read_examples(columns: Columns) -> list[Example]:
    """The row's one example, or the chosen and the rejected one.

    >>> read_examples(Columns({"prompt": "2 + 2 =", "chosen": " 4", "rejected": " 5"}))
    [Text(prompt='2 + 2 =', completion=' 4'), Text(prompt='2 + 2 =', completion=' 5')]
    """
    if not _PAIR_COLUMNS.isdisjoint(columns.values):
        return _pair(columns)
    if name := columns.first(MESSAGE_COLUMNS):
        return [_chat(columns, name)]
    output = columns.first(_OUTPUT_COLUMNS)
    if output is None and "text" in columns.values:
        return [Text("", _text(columns, "text"))]
    prompt = _prompt(columns)
    if output is None or prompt is None:
        raise MessageError(
            f"the row has only {show(list(columns.values), _SHOWN_CHARACTERS)}; give it 'messages' or "
            "'conversations', 'prompt' and 'completion', 'instruction' and 'output', 'chosen' and 'rejected', or 'text'"
        )
    completion = _text_or_messages(columns, output)
    if not isinstance(prompt, str) or not isinstance(completion, str):
        return [_answered(prompt, completion)]
    if output != "completion":
        raise MessageError(
            f"the row has 'prompt' and {output!r}, which leaves open whether they get the chat template; rename "
            f"'prompt' to 'instruction' if so, or {output!r} to 'completion' if not"
        )
    return [Text(prompt, completion)]


def _chat(columns: Columns, name: str) -> Chat:
    """A chat, whose last reply may stand in a column of its own, or be repeated there."""
    messages = read_messages(columns.take(name), name)
    output = columns.first(_OUTPUT_COLUMNS)
    if output is None or not messages:
        return Chat([], messages)
    if role_of(messages[-1]) != "assistant":
        return _answered(messages, _text_or_messages(columns, output))
    if output != "completion":  # what the chat was made from
        return Chat([], messages)
    completion = _as_messages(_text_or_messages(columns, output), "assistant")
    start = len(messages) - len(completion)
    if not _say_the_same(messages[start:], completion):
        raise MessageError(f"{name} ends in a reply, and 'completion' is another; remove one of the two")
    return Chat(messages[:start], messages[start:])


def _prompt(columns: Columns) -> str | list[Any] | None:
    """What a row's answers answer. It is text only if the column is `prompt`, and otherwise messages."""
    if name := columns.first(MESSAGE_COLUMNS):
        return read_messages(columns.take(name), name)
    if "prompt" in columns.values and "instruction" not in columns.values:
        prompt = _text_or_messages(columns, "prompt")
        if columns.values.get("history"):
            raise MessageError("the row has 'history', which goes with 'instruction'; rename 'prompt' to that")
        return prompt
    names = [name for name in (columns.first(_INSTRUCTION_COLUMNS), columns.first(_INPUT_COLUMNS)) if name]
    if not names:
        return None
    if names == ["input"] and not isinstance(columns.values["input"], str):  # the items of OpenAI's Responses
        return read_messages(columns.take("input"), "input")
    pieces = [_text(columns, name) for name in names]
    question = "\n".join(piece for piece in pieces if piece)  # as LLaMA-Factory joins them
    return [*_history(columns), {"role": "user", "content": question}]


def _history(columns: Columns) -> list[Any]:
    """Alpaca's earlier turns, such as [["Hi", "Hello"]]."""
    history = decoded(columns.take("history"), "history") or []
    if not isinstance(history, list):
        raise MessageError(f"history is {show(history)}; make it a list of [question, answer] pairs")
    messages = []
    for turn in history:
        match turn:
            case [question, answer]:
                messages += [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
            case {"role": _} | {"from": _}:
                messages.append(turn)
            case _:
                raise MessageError(f"history has {show(turn)}; make each item a [question, answer] pair")
    return read_messages(messages, "history")


def _pair(columns: Columns) -> list[Example]:
    chosen_name = columns.first(_CHOSEN_COLUMNS)
    rejected_name = columns.first(REJECTED_COLUMNS)
    if rejected_name is None:
        raise MessageError(f"the row has {chosen_name!r} but no 'rejected'; a pair needs both")
    rejected = _text_or_messages(columns, rejected_name)
    prompt = _prompt(columns)
    ends_in_a_reply = isinstance(prompt, list) and bool(prompt) and role_of(prompt[-1]) == "assistant"
    chosen: str | list[Any]
    if chosen_name is not None:
        chosen = _text_or_messages(columns, chosen_name)
    elif isinstance(prompt, list) and ends_in_a_reply:  # ms-swift's chat ends in the chosen answer
        chosen = prompt if _is_whole(rejected) else prompt[-1:]
    else:
        raise MessageError(f"the row has {rejected_name!r} but no 'chosen'; a pair needs both")

    if isinstance(chosen, str) and isinstance(rejected, str) and not isinstance(prompt, list):
        return _text_pair(prompt, chosen, rejected)
    if _is_whole(chosen) and _is_whole(rejected):
        return _whole_pair(prompt, list(chosen), list(rejected))
    if prompt is None:
        raise MessageError("the row's answers have no prompt; add 'prompt', or make each answer a whole chat")
    if isinstance(prompt, list) and ends_in_a_reply and _say_the_same(prompt[-1:], _as_messages(chosen, "assistant")):
        prompt = prompt[:-1]
    return [_answered(prompt, chosen), _answered(prompt, rejected)]


def _text_pair(prompt: str | None, chosen: str, rejected: str) -> list[Example]:
    """Without a prompt, it is what the two texts start with, less a last space, as in TRL."""
    if prompt is not None:
        return [Text(prompt, chosen), Text(prompt, rejected)]
    shared = os.path.commonprefix([chosen, rejected]).removesuffix(" ")
    return [Text(shared, chosen.removeprefix(shared)), Text(shared, rejected.removeprefix(shared))]


def _whole_pair(prompt: str | list[Any] | None, chosen: list[Any], rejected: list[Any]) -> list[Example]:
    """Two whole chats. Their prompt is the one given if both repeat it, and otherwise the messages that they share.

    A `prompt` of text, as UltraFeedback has, only repeats the question.
    """
    shared = 0
    while shared < min(len(chosen), len(rejected)) - 1 and chosen[shared] == rejected[shared]:
        shared += 1
    if isinstance(prompt, list) and prompt and prompt != chosen:
        if _say_the_same(prompt, chosen[: len(prompt)]) and len(prompt) <= shared:
            shared = len(prompt)
        elif not any(_say_the_same(prompt[-1:], [message]) for message in chosen):
            return [Chat(prompt + chat[:shared], chat[shared:]) for chat in (chosen, rejected)]
    return [Chat(chat[:shared], chat[shared:]) for chat in (chosen, rejected)]


def _answered(prompt: str | list[Any], answer: str | list[Any]) -> Chat:
    """A prompt and an answer, of which at least one is messages. The answer may repeat the prompt."""
    before = _as_messages(prompt, "user")
    after = _as_messages(answer, "assistant")
    if _is_whole(after) and _say_the_same(before, after[: len(before)]):
        return Chat(after[: len(before)], after[len(before) :])
    return Chat(before, after)


def _is_whole(answer: str | list[Any]) -> bool:
    """Whether an answer starts as a chat does, and so brings its prompt along."""
    return isinstance(answer, list) and role_of(answer[0]) in _OPENING_ROLES


def _say_the_same(first: list[Any], second: list[Any]) -> bool:
    def said(message: Any) -> Any:
        return (message.get("role"), message.get("content")) if role_of(message) else message

    return list(map(said, first)) == list(map(said, second))


def _as_messages(value: str | list[Any], role: str) -> list[Any]:
    return [{"role": role, "content": value}] if isinstance(value, str) else value


def _text(columns: Columns, name: str) -> str:
    value = columns.take(name)
    if not isinstance(value, str):
        raise MessageError(f"{name} is {show(value)}; make it a string")
    return value


def _text_or_messages(columns: Columns, name: str) -> str | list[Any]:
    """A column that holds text, one message or a list of them. Messages may be JSON text, as in a CSV cell."""
    value = columns.take(name)
    if isinstance(value, str):
        if name in ("output", "response") or not _is_messages_as_text(value, name):
            return value
        value = decoded(value, name)
    if isinstance(value, dict):
        value = [value]
    if not isinstance(value, list) or not value:
        raise MessageError(f"{name} is {show(value)}; make it a string or a list of messages")
    return read_messages(value, name)


def _is_messages_as_text(text: str, name: str) -> bool:
    """'[{"role": "user", "content": "Hi"}]' is. An answer in JSON, such as '{"role": "admin"}', is not."""
    if not _STARTS_AS_MESSAGES.match(text):
        return False
    try:
        value = decoded(text, name)
    except MessageError:
        if re.search(r"""["'](role|from)["']:\s*["'](user|assistant|human|gpt)["']""", text):
            raise
        return False
    first = value[0] if isinstance(value, list) else value
    is_sharegpt = "from" in first and "value" in first
    is_openai = "role" in first and ("content" in first or "tool_calls" in first)
    return is_sharegpt or is_openai
