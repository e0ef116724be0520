"""Refuse a row whose examples would leave out a column that is part of them, and show the flag that uses it."""

import re
from collections.abc import Collection

from hfload.chat.request.dataset_turns import role_of
from hfload.dataset.columns import Columns, giving, hinted_role
from hfload.dataset.examples import ChatExample, Example, TextExample, holds, text_in
from hfload.errors import MessageError

_PART_ROLES = (  # of the columns that must not be passed over
    *("unplaced", "system", "history", "instruction", "input", "reasoning"),
    *("prompt", "raw_prompt", "text", "completion", "output", "hinted"),
)
# Beside a whole chat or a pair, these hold what it was made from.
_SOURCE_ROLES = ("prompt", "text", "completion", "output", "hinted")
_FLAG_OR_ID = re.compile(r"[\w.-]*", re.ASCII)


def refuse_parts_left_out(columns: Columns, examples: list[Example], keep: Collection[str]) -> None:
    """Refuse a column that plainly holds part of the example, unless the example has its text anyway."""
    is_whole = bool(columns.first("messages")) or len(examples) > 1
    roles = [role for role in _PART_ROLES if not (is_whole and role in _SOURCE_ROLES)]
    if columns.first("messages"):  # whose questions are whole already
        roles.remove("unplaced")
    for name in columns.unread(roles):
        if name in keep:
            continue
        role = columns.roles.of(name)
        own = text_in([columns.values[name]])
        if role != "unplaced" and own and holds(text_in(examples), own):
            continue
        if role == "hinted" and (_FLAG_OR_ID.fullmatch(own) or hinted_role(name) in columns.roles.given.values()):
            continue
        if role in ("prompt", "text") and holds(own, _question_of(examples[0])):  # the example, rendered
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
    return text_in([message.get("content") for message in example.prompt[-1:] if role_of(message)]).partition("\n")[0]
