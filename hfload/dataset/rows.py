"""Read a dataset's row: its examples, the options that it sets, and the columns that go along with its ids.

A column that says what to train is followed or refused. It is never passed over.
"""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from hfload.chat.request.dataset_turns import read_messages, role_of
from hfload.dataset.media import MEDIA_COLUMNS, count_media, with_media
from hfload.dataset.shapes import MESSAGE_COLUMNS, SHAPE_COLUMNS, Chat, Columns, Example, Text, read_examples
from hfload.dataset.values import decoded, without_padding
from hfload.errors import MessageError, show
from hfload.notes import Note

_OPTION_COLUMNS = {  # and the option that each gives
    "tools": "tools",
    "functions": "tools",
    "documents": "documents",
    "chat_template_kwargs": "variables",
    "variables": "variables",
    "media_tokens": "media_tokens",
}
_SYSTEM_COLUMNS = ("system", "system_prompt", "instructions")  # Alpaca's, Orca's and that of OpenAI's Responses
_LABEL_COLUMNS = ("label", "kto_tag")  # TRL's and LLaMA-Factory's
_VERDICTS = {  # as text, which is all that CSV has
    **dict.fromkeys(("true", "1", "1.0", "yes", "desirable"), True),
    **dict.fromkeys(("false", "0", "0.0", "no", "undesirable"), False),
}
# What other trainers read from a row to weigh or mask it. Only a value that changes nothing is accepted.
_UNFOLLOWED_COLUMNS = frozenset(
    {
        *("weight", "weights", "sample_weight", "loss_weight", "loss_weights", "loss_scale", "loss"),
        *("mask", "masked", "loss_mask", "loss_masks", "step_loss_mask", "completion_mask", "assistant_masks"),
        *("train", "trainable", "train_on", "train_on_inputs", "train_on_prompt", "train_detail", "roles_to_train"),
        *("mask_history", "labels", "completions", "segments", "rejected_images"),
    }
)
_OFF_BY_DEFAULT = ("masked", "mask_history", "train_on_inputs", "train_on_prompt")
COLUMNS = (  # all that are looked at
    *SHAPE_COLUMNS,
    *_SYSTEM_COLUMNS,
    *_OPTION_COLUMNS,
    *_LABEL_COLUMNS,
    *MEDIA_COLUMNS,
    *sorted(_UNFOLLOWED_COLUMNS),
)


class Layout(NamedTuple):
    """What kind of training a row is for. All the rows of a dataset must agree."""

    is_pair: bool
    has_label: bool

    def __str__(self) -> str:
        kind = "a chosen and a rejected answer" if self.is_pair else "one example"
        return f"{kind} with a true or false label" if self.has_label else kind


class Record(NamedTuple):
    """A row, read."""

    examples: list[Example]  # one, or the chosen and the rejected
    options: dict[str, Any]  # its own tools, documents, variables and media_tokens
    copied: dict[str, Any]  # the columns that go into the output
    layout: Layout
    unread: Collection[str]  # the names of the columns that play no part
    absent: Collection[str]  # the names of the columns to keep that it lacks
    notes: list[Note]


def read_record(row: Any, keep: Collection[str] = (), *, is_padded: bool = False) -> Record:
    """Read a row of any shape.

        >>> record = read_record({"id": 7, "instruction": "Hi", "output": "Hello", "label": False}, keep=["id"])
        >>> record.examples[0].completion, record.copied
        ([{'role': 'assistant', 'content': 'Hello'}], {'label': False, 'id': 7})

    Args:
        row: Its columns, or just a list of messages.
        keep: The columns to copy as they are. A weight or mask among them is left to the trainer.
        is_padded: Whether it comes from Arrow, which fills objects up with nulls.
    """
    row = _as_columns(row)
    columns = Columns(_present(without_padding(row) if is_padded else row))
    for name in sorted(_UNFOLLOWED_COLUMNS.intersection(columns.values).difference(keep)):
        _require_no_effect(name, columns.values[name])

    examples = read_examples(columns)
    options = _options(columns)
    system = _system(columns)
    media = count_media(columns.values)
    if isinstance(examples[0], Text):
        _require_no_template(system=system, **options, **media)
    elif system or media:
        examples = [_completed(example, system, media) for example in examples if isinstance(example, Chat)]

    notes: list[Note] = []
    copied = _label(columns, keep, notes)
    layout = Layout(is_pair=len(examples) > 1, has_label=bool(copied))
    if media:
        copied |= {name: row[name] for name in MEDIA_COLUMNS if name in columns.values}
    for name in keep:
        copied.setdefault(name, row.get(name))
    unread = columns.values.keys() - columns.read - copied.keys()
    absent = [name for name in keep if name not in row]
    return Record(examples, options, copied, layout, unread, absent, notes)


def read_row(row: Any) -> dict[str, Any]:
    """The chat in a row, as `tokenize_batch` takes it: messages, and any tools, documents and variables of its own.

    >>> read_row({"system": "Be brief", "conversations": [{"from": "human", "value": "Hi"}]})["messages"][0]
    {'role': 'system', 'content': 'Be brief'}
    """
    columns = Columns(_present(_as_columns(row)))
    name = columns.first(MESSAGE_COLUMNS)
    if name is None:
        raise MessageError(
            f"the row has no 'messages' or 'conversations', only {show(list(row))}; "
            "put each chat under 'messages', as a list of roles and contents"
        )
    chat = Chat([], read_messages(columns.take(name), name))
    chat = _completed(chat, columns.take("system"), count_media(columns.values))
    return {"messages": chat.prompt + chat.completion, **_options(columns)}


def wrapped_tool(tool: Any) -> Any:
    """A tool in OpenAI's wrapper, which models are served with. ShareGPT lists bare functions.

    >>> wrapped_tool({"name": "weather"})
    {'type': 'function', 'function': {'name': 'weather'}}
    """
    if isinstance(tool, dict) and "name" in tool and "type" not in tool:
        return {"type": "function", "function": tool}
    return tool


def _as_columns(row: Any) -> Mapping[str, Any]:
    if isinstance(row, list):
        return {"messages": row}
    if not isinstance(row, Mapping):
        raise MessageError(f"the row is {show(row)}; make it an object with 'messages'")
    request = row.get("input")
    if isinstance(request, dict) and "messages" in request:  # OpenAI's pairs have their prompt and tools in there
        return {**row, "input": None, **request}
    return row


def _present(row: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in row.items() if value is not None}


def _require_no_effect(name: str, value: Any) -> None:
    """Refuse a weight or a mask for the whole row, unless it asks for what happens anyway."""
    text = str(value).lower() if isinstance(value, str | int | float) else None
    if name in _OFF_BY_DEFAULT:
        is_harmless = _VERDICTS.get(text or "") is False
    elif name == "mask":  # NeMo's names the speaker who is not trained
        is_harmless = text in ("user", "human")
    elif name == "labels":  # a list of topics is no mask
        is_harmless = not isinstance(value, list) or all(isinstance(item, str) for item in value)
    else:
        is_harmless = _VERDICTS.get(text or "") is True
    if is_harmless or value in ("", []):
        return
    remedy = "remove the column" if name == "labels" else f"leave it to your trainer with keep={name!r}"
    raise MessageError(
        f"the row has {name}: {show(value)}, which says what to train and is not followed; "
        f"give the replies that are not to be trained a weight of 0, or {remedy}"
    )


def _system(columns: Columns) -> Any:
    """Beside a whole chat, only `system` counts. The other names then just record how the chat was made."""
    name = None if columns.first(MESSAGE_COLUMNS) else columns.first(_SYSTEM_COLUMNS)
    return columns.take(name or "system")


def _options(columns: Columns) -> dict[str, Any]:
    options = {}
    for column, option in _OPTION_COLUMNS.items():
        if column in columns.values and (value := decoded(columns.take(column), column)):
            options[option] = value
    tools = options.get("tools")
    if isinstance(tools, list):
        options["tools"] = [wrapped_tool(decoded(tool, "a tool")) for tool in tools]
    return options


def _require_no_template(**for_the_template: Any) -> None:
    for name, value in for_the_template.items():
        if value:
            raise MessageError(
                f"the row's strings get no chat template, so its {name} would be left out; "
                "rename 'prompt' to 'instruction', or make the row a list of messages"
            )


def _completed(chat: Chat, system: Any, media: Mapping[str, int]) -> Chat:
    """The chat with its row's media, and its `system` column first, unless the dataset repeats it there already."""
    messages = chat.prompt + chat.completion
    if system and not _starts_with(messages, system):
        messages = [{"role": "system", "content": system}, *messages]
    if media:
        messages = with_media(messages, media)
    start = len(messages) - len(chat.completion) if chat.prompt else 0
    return Chat(messages[:start], messages[start:])


def _starts_with(messages: list[Any], system: Any) -> bool:
    return bool(messages) and role_of(messages[0]) in ("system", "developer") and messages[0].get("content") == system


def _label(columns: Columns, keep: Collection[str], notes: list[Note]) -> dict[str, Any]:
    """The row's verdict on its answer, as a column. A label of another kind, such as a topic, gets a note."""
    name = columns.first(_LABEL_COLUMNS)
    if name is None:
        return {}
    label = columns.take(name)
    if isinstance(label, bool):
        return {"label": label}
    if name in keep:
        return {}
    verdict = _VERDICTS.get(str(label).strip().lower())
    if verdict is None or "text" in columns.read:  # the 0 or 1 of a text is its class
        text = f"{name} is not true or false, so it is not followed; to copy it, pass keep={name!r}"
        notes.append(Note("label_not_followed", text))
        return {}
    return {"label": verdict}
