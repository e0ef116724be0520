"""Read a dataset's row: its examples, the options that it sets, and the columns that go along with its ids.

The roles of its columns tell its shape: a chat, a prompt with its answer, a pair of answers, or a text.
"""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from hfload.chat.request import SYSTEM_ROLES
from hfload.chat.request.dataset_turns import decoded, read_messages, read_tool_list, role_of
from hfload.chat.tracing import without_whitespace
from hfload.dataset.columns import (
    MEDIA_ROLES,
    VERDICTS,
    Columns,
    Roles,
    giving,
    hinted_role,
    parameters_by_name,
    shows_padding,
    without_padding,
)
from hfload.dataset.media import count_media, with_media
from hfload.errors import MessageError, show
from hfload.notes import Note
from hfload.prefixes import common_prefix_length

if TYPE_CHECKING:
    from hfload.rollout.record import Rollout

_OPTION_ROLES = ("documents", "variables", "media_tokens")  # each gives the option of its name
_PART_ROLES = (  # of the columns that must not be passed over
    *("unplaced", "system", "history", "instruction", "input", "reasoning"),
    *("prompt", "raw_prompt", "text", "completion", "output", "hinted"),
)
# Beside a whole chat or a pair, these hold what it was made from.
_SOURCE_ROLES = ("prompt", "text", "completion", "output", "hinted")
_SYSTEM_BESIDE_A_CHAT = ("system", "systeminstruction", "system_instruction")  # other names may say how it was made
_OPENING_ROLES = (*SYSTEM_ROLES, "user")
_STARTS_AS_MESSAGES = re.compile(r"""\s*\[?\s*\{\s*["'](role|from|content|value)["']\s*:""")
_FLAG_OR_ID = re.compile(r"[\w.-]*", re.ASCII)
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


class Layout(NamedTuple):
    """What kind of training a row is for. All the rows of a dataset must agree."""

    is_pair: bool
    has_label: bool

    def __str__(self) -> str:
        kind = "a chosen and a rejected answer" if self.is_pair else "one example"
        return f"{kind} with a true or false label" if self.has_label else kind


class TrainingRow(NamedTuple):
    """A row, read."""

    examples: list[Example]  # one, or the chosen and the rejected
    options: dict[str, Any]  # its own tools, documents, variables and media_tokens
    copied: dict[str, Any]  # the columns that go into the output
    layout: Layout
    names: Collection[str]  # of all its columns
    unread: Collection[str]  # the names of those that play no part
    notes: list[Note]


class RowReader:
    """Reads rows of any shape.

        >>> row = RowReader(Roles(), keep=["id"]).read({"id": 7, "question": "2 + 2?", "answer": 4, "label": True})
        >>> row.examples[0].completion, row.copied
        ([{'role': 'assistant', 'content': '4'}], {'label': True, 'id': 7})

    Args:
        roles: What each column is for.
        keep: The columns to copy as they are. A weight or a mask among them is left to the trainer.
        tools: Those of a row that has none of its own.
    """

    def __init__(self, roles: Roles, keep: Collection[str] = (), tools: Any = None) -> None:
        self.roles = roles
        self.keep = keep
        self._tools = tools

    def read(self, given: Any, *, is_padded: bool = False) -> TrainingRow:
        """`given` has the row's columns, or is a list of messages. `is_padded`: it comes from Arrow."""
        if isinstance(given, RecordedExample):
            beside = given.rollout.columns()
            kept = {name: beside.get(name) for name in self.keep}
            layout = Layout(is_pair=False, has_label=False)
            return TrainingRow([given], {}, kept, layout, list(beside), beside.keys() - kept.keys(), [])
        row = _as_columns(given)
        columns = Columns(row, self.roles)
        columns.refuse_weights(self.keep)
        options = self._options(columns, is_padded)

        examples = _examples(columns, options.get("tools") or self._tools)
        system = _system(columns)
        media_names = {kind: columns.names[role][0] for role, kind in MEDIA_ROLES.items() if role in columns.names}
        media = count_media({kind: columns.values[name] for kind, name in media_names.items()}) if media_names else {}
        if isinstance(examples[0], TextExample):
            _require_no_template(columns, system=system, **options, **media)
        elif system or media:
            examples = [_completed(example, system, media) for example in examples if isinstance(example, ChatExample)]

        notes: list[Note] = []
        copied = _label(columns, self.keep, notes)
        layout = Layout(is_pair=len(examples) > 1, has_label=bool(copied))
        if media:
            copied |= {name: row[name] for name in media_names.values()}
        for name in self.keep:
            copied.setdefault(name, row.get(name))
        unread = columns.values.keys() - columns.read - copied.keys()
        if unread:
            _refuse_parts_left_out(columns, examples, self.keep)
        return TrainingRow(examples, options, copied, layout, list(row), unread, notes)

    def _options(self, columns: Columns, is_padded: bool) -> dict[str, Any]:
        """The row's own options. Its tools tell which nulls are padding, so this is where that goes."""
        options: dict[str, Any] = {}
        if name := columns.first("tools"):
            stored = columns.take(name)
            tools = read_tool_list(without_padding(stored) if is_padded else stored, name)
            may_have_nulls = not isinstance(stored, str) or "null" in stored
            if may_have_nulls and shows_padding(tools, columns.values.get(columns.first("messages") or "")):
                tools = without_padding(tools)
                is_padded = is_padded or not isinstance(stored, str)
            if tools:
                options["tools"] = tools
        if is_padded:
            columns.values = without_padding(columns.values, parameters_by_name(options.get("tools") or self._tools))
        for role in _OPTION_ROLES:
            if (name := columns.first(role)) and (value := decoded(columns.take(name), name)):
                options[role] = value
        return options


def _as_columns(row: Any) -> Mapping[str, Any]:
    if isinstance(row, list):
        return {"messages": row}
    if not isinstance(row, Mapping):
        raise MessageError(f"the row is {show(row)}; make it an object with 'messages'")
    request = row.get("input")
    if isinstance(request, dict) and "messages" in request:  # OpenAI's pairs have their prompt and tools in there
        return {**row, "input": None, **request}
    return row


# Shapes


def _examples(columns: Columns, tools: Any) -> list[Example]:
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


# The columns that go with any shape


def _with_reasoning(chat: ChatExample, columns: Columns) -> ChatExample:
    """The chat with the row's reasoning in its last reply. Beside a whole chat that may be a judge's, unless given."""
    name = columns.first("reasoning")
    if name is None or not (chat.prompt or columns.roles.is_given(name)) or not chat.completion:
        return chat
    *earlier, reply = chat.completion
    if role_of(reply) != "assistant" or reply.get("reasoning_content"):
        return chat
    reasoning = _text(columns, name)
    if not reasoning.strip() or _holds(_text_of([reply]), reasoning):
        return chat
    return ChatExample(chat.prompt, [*earlier, reply | {"reasoning_content": reasoning}])


def _system(columns: Columns) -> Any:
    name = columns.first("system")
    if name is None:
        return None
    if columns.first("messages") and name.lower() not in _SYSTEM_BESIDE_A_CHAT and not columns.roles.is_given(name):
        return None
    system = columns.take(name)
    if isinstance(system, dict) and "parts" in system:  # Gemini's
        return read_messages([system | {"role": "system"}], name)[0]["content"]
    return system


def _require_no_template(columns: Columns, /, **for_the_template: Any) -> None:
    for what, value in for_the_template.items():
        if value:
            prompt = columns.first("prompt", "raw_prompt")
            remedy = f"pass {giving(prompt, 'instruction')}" if prompt else "make the row a list of messages"
            raise MessageError(f"the row's strings get no chat template, so its {what} would be left out; {remedy}")


def _completed(chat: ChatExample, system: Any, media: Mapping[str, int]) -> ChatExample:
    """The chat with its row's media, and its `system` column first, unless the dataset repeats it there already."""
    messages = chat.prompt + chat.completion
    if system and not _starts_with(messages, system):
        messages = [{"role": "system", "content": system}, *messages]
    if media:
        messages = with_media(messages, media)
    start = len(messages) - len(chat.completion) if chat.prompt else 0
    return ChatExample(messages[:start], messages[start:])


def _starts_with(messages: list[Any], system: Any) -> bool:
    return bool(messages) and role_of(messages[0]) in SYSTEM_ROLES and messages[0].get("content") == system


def _label(columns: Columns, keep: Collection[str], notes: list[Note]) -> dict[str, Any]:
    """The row's verdict on its answer, as a column. A label of another kind, such as a topic, gets a note."""
    name = columns.first("label")
    if name is None:
        return {}
    label = columns.take(name)
    if isinstance(label, bool):
        return {"label": label}
    if name in keep:
        return {}
    verdict = VERDICTS.get(str(label).strip().lower())
    if verdict is None or columns.first("text") in columns.read:  # the 0 or 1 of a text is its class
        text = f"{name} is not true or false, so it is not followed; to copy it, pass keep={name!r}"
        notes.append(Note("label_not_followed", text))
        return {}
    return {"label": verdict}


def _refuse_parts_left_out(columns: Columns, examples: list[Example], keep: Collection[str]) -> None:
    """Refuse a column that plainly holds part of the example, unless the example has its text anyway."""
    is_whole = bool(columns.first("messages")) or len(examples) > 1
    roles = [role for role in _PART_ROLES if not (is_whole and role in _SOURCE_ROLES)]
    if columns.first("messages"):  # whose questions are whole already
        roles.remove("unplaced")
    for name in columns.unread(roles):
        if name in keep:
            continue
        role = columns.roles.of(name)
        own = _text_of([columns.values[name]])
        if role != "unplaced" and own and _holds(_text_of(examples), own):
            continue
        if role == "hinted" and (_FLAG_OR_ID.fullmatch(own) or hinted_role(name) in columns.roles.given.values()):
            continue
        if role in ("prompt", "text") and _holds(own, _question_of(examples[0])):  # the example, rendered
            continue
        raise MessageError(
            f"the row's {name!r} would be left out; to train without it, pass {giving(name, 'ignore')}"
            + _way_to_use(name, columns, examples)
        )


def _way_to_use(name: str, columns: Columns, examples: list[Example]) -> str:
    """The end of a refusal, where another role would bring the column into the example."""
    role = columns.roles.of(name)
    if role == "hinted":
        role = hinted_role(name)
    if columns.roles.is_given(name) or name in ("replies", "message_tree_id"):
        return ""
    if isinstance(examples[0], TextExample):
        prompt = columns.first("prompt", "text")
        as_output = f" and {giving(name, 'output')}" if columns.first("text") in columns.read else ""
        return f", or to make the row a chat, {giving(prompt, 'instruction')}{as_output}" if prompt else ""
    if role == "system" or (role in ("reasoning", "output") and len(examples) == 1):
        return f", or to use it, {giving(name, role)}"
    return "" if columns.first("messages") else f", or to put it after the instruction, {giving(name, 'input')}"


def _question_of(example: Example) -> str:
    """The first line of an example's last question."""
    if isinstance(example, TextExample):
        return example.prompt or example.completion
    assert isinstance(example, ChatExample)
    return _text_of([message.get("content") for message in example.prompt[-1:] if role_of(message)]).partition("\n")[0]


def _holds(text: str, part: str) -> bool:
    return without_whitespace(part).casefold() in without_whitespace(text).casefold()


def _text_of(values: Iterable[Any]) -> str:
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
