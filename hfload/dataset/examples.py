"""The examples that a row's columns make.

Their roles tell the row's shape: a chat, a prompt with its answer, a pair of answers, or a text.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from hfload.chat.request import SYSTEM_ROLES, parameters_by_name
from hfload.chat.request.dataset_turns import decoded, read_messages, role_of
from hfload.chat.tracing import without_whitespace
from hfload.dataset.columns import (
    Columns,
    giving,
    hinted_role,
)
from hfload.errors import MessageError, show
from hfload.prefixes import common_prefix_length

if TYPE_CHECKING:
    from hfload.rollout.record import Rollout

_OPENING_ROLES = (*SYSTEM_ROLES, "user")
_STARTS_AS_MESSAGES = re.compile(r"""\s*\[?\s*\{\s*["'](role|from|content|value)["']\s*:""")
_SHOWN_CHARACTERS = 100  # of a row's column names, in an error


class ChatExample(NamedTuple):
    """Messages for the template. Only the replies in `completion` are trained."""

    prompt: list[Any]
    completion: list[Any]


class TextExample(NamedTuple):
    """Text that gets no template. Only `completion` is trained."""

    prompt: str
    completion: str
    open_column: str | None = None  # the prompt's column, if it may as well be meant as a user's message


class RecordedExample(NamedTuple):
    """A rollout from a server's record. It has its ids already, and only those that were sampled are trained."""

    rollout: "Rollout"


Example = ChatExample | TextExample | RecordedExample


# Shapes


def read_examples(columns: Columns, tools: Any) -> list[Example]:
    """The row's one example, or the chosen and the rejected one."""
    if columns.first("chosen", "rejected"):
        return _pair(columns)
    if name := columns.first("messages"):
        return [_with_reasoning(_chat(columns, name, tools), columns)]
    output = columns.first("completion", "output")
    if output is None and (name := columns.first("text")):
        return [TextExample("", _text(columns, name))]
    prompt = _prompt(columns, is_a_message=not columns.first("completion"))
    if output is None or prompt is None:
        raise _of_no_shape(columns, "output" if output is None and prompt is not None else "instruction")
    answer = _answer(columns, output, tools)
    if isinstance(prompt, str) and isinstance(answer, str):
        return [_text_example(columns, prompt, answer)]
    return [_with_reasoning(_answered(prompt, answer), columns)]


def _of_no_shape(columns: Columns, missing_role: str) -> MessageError:
    """Suggests the role for the first column of text that has none."""
    texts = [name for name, value in columns.values.items() if isinstance(value, str)]
    hinted = [name for name in columns.names.get("hinted", ()) if hinted_role(name) == missing_role]
    free = [*hinted, *(name for name in texts if not columns.roles.of(name) and not name.lower().endswith("id"))]
    if missing_role == "instruction":
        free = [*columns.names.get("text", ()), *free]
    if len(free) == 1 and not columns.names:
        missing_role = "text"
    return MessageError(
        f"the row has only {show(list(columns.values), _SHOWN_CHARACTERS)}, and needs 'messages', 'instruction' and "
        f"'output', 'prompt' and 'completion', 'chosen' and 'rejected', or 'text'; say what its columns are for, as in "
        f"{giving(free[0] if free else 'NAME', missing_role)}"
    )


def _chat(columns: Columns, name: str, tools: Any) -> ChatExample:
    """A chat, whose last reply may stand in a column of its own, or be repeated there."""
    messages = read_messages(columns.take(name), name)
    output = columns.first("completion", "output")
    if output is None or not messages:
        return ChatExample([], messages)
    if role_of(messages[-1]) != "assistant":
        return _answered(messages, _answer(columns, output, tools))
    if not columns.first("completion"):  # what the chat was made from
        return ChatExample([], messages)
    completion = _as_messages(_answer(columns, output, tools), "assistant")
    start = len(messages) - len(completion)
    if not _say_the_same(messages[start:], completion):
        raise MessageError(f"{name} ends in a reply, and {output!r} is another; remove one of the two")
    return ChatExample(messages[:start], messages[start:])


def _prompt(columns: Columns, *, is_a_message: bool = False) -> str | list[Any] | None:
    """What a row's answers answer: messages, or text that gets no template.

    A `prompt` of text is TRL's, and so gets none, unless its answer's column shows that it `is_a_message`.
    """
    if name := columns.first("messages"):
        return read_messages(columns.take(name), name)
    if name := columns.first("raw_prompt"):
        return _text(columns, name)
    names = [*columns.names.get("instruction", ()), *columns.names.get("input", ())]
    has_instruction = any(name == "instruction" or columns.roles.is_given(name) for name in names)
    if (name := columns.first("prompt")) and not has_instruction:
        prompt = _text_or_messages(columns, name)
        if not isinstance(prompt, str) or not is_a_message:
            return prompt
        names.insert(0, name)
    if not names:
        return None
    if names == ["input"] and _holds_objects(columns.values["input"]):  # the items of OpenAI's Responses
        return read_messages(columns.take("input"), "input")
    pieces: list[str] = []
    for name in names:
        piece = _text(columns, name)
        is_repeated = columns.roles.of(name) == "instruction" and any(piece in earlier for earlier in pieces)
        if piece and not is_repeated and piece not in pieces:
            pieces.append(piece)
    return [*_history(columns), {"role": "user", "content": "\n".join(pieces)}]  # as LLaMA-Factory joins them


def _history(columns: Columns) -> list[Any]:
    """Alpaca's earlier turns, such as [["Hi", "Hello"]]."""
    name = columns.first("history")
    if name is None:
        return []
    history = decoded(columns.take(name), name) or []
    if not isinstance(history, list):
        raise MessageError(f"{name} is {show(history)}; make it a list of [question, answer] pairs")
    messages = []
    for turn in history:
        match turn:
            case [question, answer]:
                messages += [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
            case {"role": _} | {"from": _}:
                messages.append(turn)
            case _:
                raise MessageError(f"{name} has {show(turn)}; make each item a [question, answer] pair")
    return read_messages(messages, name)


def _text_example(columns: Columns, prompt: str, answer: str) -> TextExample:
    """Strings with no space where they meet, like "Who won?" and "We did.", may be two messages or one text."""
    is_one_text = not prompt or not answer or prompt[-1].isspace() or answer[0].isspace()
    if is_one_text or columns.first("raw_prompt"):
        return TextExample(prompt, answer)
    return TextExample(prompt, answer, open_column=columns.first("prompt"))


def _pair(columns: Columns) -> list[Example]:
    chosen_name = columns.first("chosen")
    rejected_name = columns.first("rejected")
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
        if prompt is not None:
            return [_text_example(columns, prompt, answer) for answer in (chosen, rejected)]
        shared = chosen[: common_prefix_length(chosen, rejected)].removesuffix(" ")  # as in TRL
        return [TextExample(shared, text.removeprefix(shared)) for text in (chosen, rejected)]
    if _is_whole(chosen) and _is_whole(rejected):
        return _whole_pair(prompt, list(chosen), list(rejected))
    if prompt is None:
        raise MessageError("the row's answers have no prompt; add 'prompt', or make each answer a whole chat")
    if isinstance(prompt, list) and ends_in_a_reply and _say_the_same(prompt[-1:], _as_messages(chosen, "assistant")):
        prompt = prompt[:-1]
    return [_answered(prompt, chosen), _answered(prompt, rejected)]


def _whole_pair(prompt: str | list[Any] | None, chosen: list[Any], rejected: list[Any]) -> list[Example]:
    """Two whole chats. Their prompt is the one given if both repeat it, and otherwise the messages that they share.

    A `prompt` of text, as UltraFeedback has, only repeats the question.
    """
    shared = min(common_prefix_length(chosen, rejected), len(chosen) - 1, len(rejected) - 1)
    if isinstance(prompt, list) and prompt and prompt != chosen:
        if _say_the_same(prompt, chosen[: len(prompt)]) and len(prompt) <= shared:
            shared = len(prompt)
        elif not any(_say_the_same(prompt[-1:], [message]) for message in chosen):
            return [ChatExample(prompt + chat[:shared], chat[shared:]) for chat in (chosen, rejected)]
    return [ChatExample(chat[:shared], chat[shared:]) for chat in (chosen, rejected)]


def _answered(prompt: str | list[Any], answer: str | list[Any]) -> ChatExample:
    """A prompt and an answer, of which at least one is messages. The answer may repeat the prompt."""
    before = _as_messages(prompt, "user")
    after = _as_messages(answer, "assistant")
    if _is_whole(after) and _say_the_same(before, after[: len(before)]):
        return ChatExample(after[: len(before)], after[len(before) :])
    return ChatExample(before, after)


def _is_whole(answer: str | list[Any]) -> bool:
    """Whether an answer starts as a chat does, and so brings its prompt along."""
    return isinstance(answer, list) and role_of(answer[0]) in _OPENING_ROLES


def _say_the_same(first: list[Any], second: list[Any]) -> bool:
    def said(message: Any) -> Any:
        return (message.get("role"), message.get("content")) if role_of(message) else message

    return list(map(said, first)) == list(map(said, second))


def _as_messages(value: str | list[Any], role: str) -> list[Any]:
    return [{"role": role, "content": value}] if isinstance(value, str) else value


def _with_reasoning(chat: ChatExample, columns: Columns) -> ChatExample:
    """The chat with the row's reasoning in its last reply. Beside a whole chat that may be a judge's, unless given."""
    name = columns.first("reasoning")
    if name is None or not (chat.prompt or columns.roles.is_given(name)) or not chat.completion:
        return chat
    *earlier, reply = chat.completion
    if role_of(reply) != "assistant" or reply.get("reasoning_content"):
        return chat
    reasoning = _text(columns, name)
    if not reasoning.strip() or holds(text_in([reply]), reasoning):
        return chat
    return ChatExample(chat.prompt, [*earlier, reply | {"reasoning_content": reasoning}])


# Values


def _text(columns: Columns, name: str) -> str:
    """A column as text. A number or an object is its JSON, and a list of texts has a line for each."""
    value = columns.take(name)
    if isinstance(value, str):
        return value
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return "\n".join(value)
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError):
        raise MessageError(f"{name} is {show(value)}; make it a string") from None


def _holds_objects(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def _answer(columns: Columns, name: str, tools: Any) -> str | list[Any]:
    """An answer's column: text, messages, or as in xLAM's `answers`, calls of the row's tools."""
    value = columns.take(name)
    if tools and (calls := _calls_of(value, tools)):
        return [{"role": "assistant", "content": "", "tool_calls": calls}]
    if isinstance(value, str):
        return _text_or_messages(columns, name) if columns.roles.of(name) == "completion" else value
    if isinstance(value, dict) and value.keys() == {"text", "answer_start"}:  # SQuAD's, which are all one answer
        value = value["text"][:1]
    if isinstance(value, list) and all(isinstance(item, str) and not item.startswith("{") for item in value):
        if len(set(value)) != 1:
            raise MessageError(f"{name} is {show(value)}, which is not one answer; make it a string")
        return str(value[0])
    first = value[0] if isinstance(value, list) else value
    if isinstance(first, str) or _is_a_message(first):
        return _text_or_messages(columns, name)
    return _text(columns, name)


def _calls_of(value: Any, tools: Any) -> list[Any] | None:
    """The calls in '[{"name": "weather", "arguments": {}}]', if it holds nothing else and each is of a tool."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(MessageError):
            value = decoded(value, "the answer")
    calls = value if isinstance(value, list) else [value]
    if not all(isinstance(call, dict) and call.keys() == {"name", "arguments"} for call in calls):
        return None
    return calls if any(str(call["name"]) in parameters_by_name(tools) for call in calls) else None


def _text_or_messages(columns: Columns, name: str) -> str | list[Any]:
    """A column that holds text, one message or a list of them. Messages may be JSON text, as in a CSV cell."""
    value = columns.take(name)
    if isinstance(value, int | float):
        return _text(columns, name)
    if isinstance(value, str):
        if not _is_messages_as_text(value, name):
            return value
        value = decoded(value, name)
    if isinstance(value, dict) and value.get("replies"):  # OpenAssistant's tree
        raise MessageError(f"{name} is a tree of replies; make a row of 'messages' for each path that is to be trained")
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
    return _is_a_message(value[0] if isinstance(value, list) else value)


def _is_a_message(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    is_sharegpt = "from" in value and "value" in value
    is_openai = "role" in value and not value.keys().isdisjoint(("content", "tool_calls", "parts"))
    return is_sharegpt or is_openai or value.get("type") in ("message", "reasoning", "function_call")


def holds(text: str, part: str) -> bool:
    return without_whitespace(part).casefold() in without_whitespace(text).casefold()


def text_in(values: Iterable[Any]) -> str:
    """All the text in some data."""
    return "\n".join(_strings_in(values))


def _strings_in(values: Iterable[Any]) -> Iterator[str]:
    for value in values:
        if isinstance(value, str | int | float):
            yield str(value)
        elif isinstance(value, dict):
            yield from _strings_in(item for key, item in value.items() if key not in ("role", "type"))
        elif isinstance(value, list | tuple):
            yield from _strings_in(value)
