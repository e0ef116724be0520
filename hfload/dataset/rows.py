"""Read a dataset's row: its examples, the options that it sets, and the columns that go along with its ids."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from hfload.chat.request import SYSTEM_ROLES, parameters_by_name
from hfload.chat.request.dataset_turns import decoded, read_messages, read_tool_list, role_of
from hfload.dataset.columns import (
    MEDIA_ROLES,
    VERDICTS,
    Columns,
    Roles,
    giving,
    shows_padding,
    without_padding,
)
from hfload.dataset.examples import ChatExample, Example, RecordedExample, TextExample, read_examples
from hfload.dataset.left_out import refuse_parts_left_out
from hfload.dataset.media import count_media, with_media
from hfload.errors import MessageError, show
from hfload.notes import Note

_OPTION_ROLES = ("documents", "variables", "media_tokens")  # each gives the option of its name
_SYSTEM_BESIDE_A_CHAT = ("system", "systeminstruction", "system_instruction")  # other names may say how it was made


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

        examples = read_examples(columns, options.get("tools") or self._tools)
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
            refuse_parts_left_out(columns, examples, self.keep)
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


# The columns that go with any shape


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
