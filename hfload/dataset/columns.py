"""What each column of a row is for, and its value as it was before a table stored it.

A column that plainly holds part of the example, or says what to train, is used or refused. It is never passed over.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from hfload.chat.request import parameters_by_name
from hfload.errors import ArgumentError, MessageError, choices, show

# Each role, and the names that have it without being told. Where a row has several, the first counts most.
ROLES = {
    "messages": ("messages", "conversations", "conversation", "chat", "contents"),
    "prompt": ("prompt",),
    "raw_prompt": ("raw_prompt",),
    "completion": ("completion",),
    "instruction": ("instruction", "question", "query", "problem", "inputs", "input_text"),
    "input": ("input", "context", "contexts", "passage", "passages", "article", "document"),
    "history": ("history",),
    "reasoning": (
        *("reasoning", "reasoning_content", "reasoning_trace", "thinking", "think", "thought"),
        *("rationale", "cot", "complex_cot", "chain_of_thought"),
    ),
    "output": ("output", "response", "solution", "answer", "answers", "output_text", "target", "targets"),
    "chosen": ("chosen", "chosen_response", "preferred_output"),
    "rejected": ("rejected", "rejected_response", "rejected_messages", "non_preferred_output"),
    "text": ("text",),
    "system": ("system", "systeminstruction", "system_instruction", "system_prompt", "system_message", "instructions"),
    "tools": ("tools", "functions"),
    "documents": ("documents",),
    "variables": ("variables", "chat_template_kwargs"),
    "media_tokens": ("media_tokens",),
    "label": ("label", "kto_tag"),
    "images": ("images", "image"),
    "videos": ("videos", "video"),
    "audios": ("audios", "audio"),
    "ignore": (),
}
MEDIA_ROLES = {"images": "image", "videos": "video", "audios": "audio"}  # and the kind of part that each holds
# A row needs one of these to hold an example.
EXAMPLE_ROLES = frozenset(
    {"messages", "prompt", "raw_prompt", "completion", "instruction", "input", "output", "chosen", "rejected", "text"}
)
VERDICTS = {  # as text, which is all that CSV has
    **dict.fromkeys(("true", "1", "1.0", "yes", "desirable"), True),
    **dict.fromkeys(("false", "0", "0.0", "no", "undesirable"), False),
}

# Parts of an example for which there is no one right place: a question's choices, or OpenAssistant's tree of replies.
_UNPLACED = (
    *("choices", "options", "endings", "replies", "message_tree_id"),
    *("suffix", "schema", "sql_context", "table", "code", "summary", "translation"),
    *(prefix + letter for prefix in ("", "op", "option_", "choice_") for letter in "abcd"),
    *(prefix + digit for prefix in ("option", "option_", "choice", "choice_") for digit in "1234"),
)
# The words with which other names hint at a role, as `generated_solution` and s1K's `thinking_trajectories` do. They
# may as well be a judge's or another model's, so only the user can give them the role.
_HINTS = {
    "reasoning": "reasoning|thinking|think|thought|cot|rationale|explanation",
    "output": "solution|attempt|assistant",
    "input": "context|passage",
}
_ENDS_IN_A_HINT = re.compile(
    rf"(?:^|[_ -])(?:{'|'.join(f'(?P<{role}>{words})' for role, words in _HINTS.items())})s?"
    r"(?:[_ -](?:trace|trajectory|trajectories|step|process|chain|content|text)s?)?$"
)
# What a column such as `reasoning` holds where it only tells how the row was made, as in NVIDIA's datasets.
_THINKING_SETTINGS = ("on", "off", "true", "false", "none", "low", "medium", "high")
# What other trainers read from a row to weigh or mask it. Only a value that changes nothing is accepted.
_UNFOLLOWED = (
    *("weight", "weights", "sample_weight", "loss_weight", "loss_weights", "loss_scale", "loss"),
    *("mask", "masked", "loss_mask", "loss_masks", "step_loss_mask", "completion_mask", "assistant_masks"),
    *("train", "trainable", "train_on", "train_on_inputs", "train_on_prompt", "train_detail", "roles_to_train"),
    *("mask_history", "labels", "completions", "segments", "rejected_images"),
)
_OFF_BY_DEFAULT = ("masked", "mask_history", "train_on_inputs", "train_on_prompt")
_ROLE_OF_NAME = {
    **{name: role for role, names in ROLES.items() for name in names},
    **dict.fromkeys(_UNPLACED, "unplaced"),
    **dict.fromkeys(_UNFOLLOWED, "unfollowed"),
}
_RANKS = {name: rank for rank, name in enumerate(_ROLE_OF_NAME)}
_ARGUMENT_KEYS = ("arguments", "input", "args")  # of a call: OpenAI's, Anthropic's and Gemini's


class Roles:
    """The role of any column: the one that the user has `given` it, or else its name's. Capitals do not count.

    >>> roles = Roles({"Frage": "instruction"})
    >>> roles.of("frage"), roles.of("Answer"), roles.of("id")
    ('instruction', 'output', None)
    """

    def __init__(self, given: Mapping[str, str] | None = None) -> None:
        if not isinstance(given, Mapping | None):
            raise ArgumentError(f"columns is {show(given)}; pass a dict such as {{'frage': 'instruction'}}")
        self.given = {str(name).lower(): role for name, role in (given or {}).items()}
        for name, role in self.given.items():
            if not isinstance(role, str) or role not in ROLES:
                raise ArgumentError(f"the column {name!r} cannot have the role {show(role)}; {choices(role, ROLES)}")
        self._by_name = _ROLE_OF_NAME | self.given
        self._ranks = _RANKS | {name: place - len(self.given) for place, name in enumerate(self.given)}

    def of(self, name: str) -> str | None:
        return self._by_name.get(name.lower()) or ("hinted" if hinted_role(name) else None)

    def is_given(self, name: str) -> bool:
        return name.lower() in self.given

    def rank(self, name: str) -> int:
        """Among columns of one role, the user's come first, in the user's order."""
        return self._ranks.get(name.lower(), 0)

    def require_given_among(self, names: Collection[str]) -> None:
        """A role for a column that the dataset lacks is a misspelling."""
        present = {name.lower() for name in names}
        for name, role in self.given.items():
            if name not in present and role != "ignore":
                raise ArgumentError(f"there is no column {name!r} to be the {role}; {choices(name, sorted(names))}")


def hinted_role(name: str) -> str | None:
    """The role that a name which has none hints at.

    >>> hinted_role("deepseek_reasoning"), hinted_role("reasoning_language")
    ('reasoning', None)
    """
    found = _ENDS_IN_A_HINT.search(name.lower())
    return found.lastgroup if found else None


def giving(name: str, role: str) -> str:
    """How a message says to give a column a role. The command prints it as `--column NAME=ROLE`."""
    return f"columns={{{name!r}: {role!r}}}"


class Columns:
    """A row's columns that are not null, by role. It remembers which were read."""

    def __init__(self, row: Mapping[str, Any], roles: Roles) -> None:
        self.roles = roles
        self.values = {name: value for name, value in row.items() if value is not None}
        self.read: set[str] = set()
        self.names: dict[str, list[str]] = {}  # by role
        for name, value in self.values.items():
            role = roles.of(name)
            if role and not (role == "reasoning" and str(value).lower() in _THINKING_SETTINGS):
                self.names.setdefault(role, []).append(name)
        for names in self.names.values():
            if len(names) > 1:
                names.sort(key=roles.rank)

    def first(self, *roles: str) -> str | None:
        """The name of the row's main column with the first of these roles that it has."""
        for role in roles:
            if role in self.names:
                return self.names[role][0]
        return None

    def take(self, name: str) -> Any:
        self.read.add(name)
        return self.values[name]

    def unread(self, roles: Iterable[str]) -> Iterator[str]:
        """The columns of these roles that hold something, unless the user has chosen another one for the role."""
        for role in roles:
            names = self.names.get(role, [])
            for name in names:
                is_replaced = self.roles.is_given(names[0]) and not self.roles.is_given(name)
                if name not in self.read and not is_replaced and self.values[name] not in ("", [], {}, "[]"):
                    yield name

    def refuse_weights(self, keep: Collection[str]) -> None:
        """Refuse a weight or a mask for the whole row, unless it is kept or asks for what happens anyway."""
        for name in self.names.get("unfollowed", ()):
            value = self.values[name]
            if name in keep or _changes_nothing(name.lower(), value):
                continue
            remedy = giving(name, "ignore") if name == "labels" else f"keep={name!r}"
            raise MessageError(
                f"the row has {name}: {show(value)}, which says what to train and is not followed; give the replies "
                f"that are not to be trained a weight of 0, or pass {remedy}"
            )


def _changes_nothing(name: str, value: Any) -> bool:
    if value in ("", []):
        return True
    text = str(value).lower() if isinstance(value, str | int | float) else ""
    if name in _OFF_BY_DEFAULT:
        return VERDICTS.get(text) is False
    if name == "mask":  # NeMo's names the speaker who is not trained
        return text in ("user", "human")
    if name == "labels":  # a list of topics is no mask
        return not isinstance(value, list) or all(isinstance(item, str) for item in value)
    return VERDICTS.get(text) is True


# Padding. Arrow gives every object in a column the keys of all the others, and fills them with nulls.


def without_padding(value: Any, parameters: Mapping[str, Any] | None = None, from_numpy: bool = False) -> Any:
    """A value as it was before Arrow stored it.

    `parameters` has each tool's schema by its name: a null for an argument that the tool requires was in the data.
    NumPy, Ray's default format, has no null for integers, so it also turns such a column of them into floats.

        >>> call = {"name": "f", "arguments": {"city": None, "path": None, "days": 3.0}}
        >>> without_padding(call, {"f": {"required": ["city"]}}, from_numpy=True)
        {'name': 'f', 'arguments': {'city': None, 'days': 3}}
    """
    if isinstance(value, dict):
        fields = {}
        for key, item in value.items():
            if type(item) is str:  # most are, and this saves a call
                fields[key] = item
            elif item is not None:
                fields[key] = without_padding(item, parameters, from_numpy)
                if parameters and key in _ARGUMENT_KEYS and isinstance(value.get("name"), str):
                    fields[key] = _with_required_nulls(fields[key], item, parameters.get(value["name"]))
        return fields
    if isinstance(value, list):
        return [without_padding(item, parameters, from_numpy) for item in value]
    if hasattr(value, "tolist"):
        return without_padding(value.tolist(), parameters, from_numpy=value.dtype == object)
    if from_numpy and isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def _with_required_nulls(stripped: Any, stored: Any, schema: Any) -> Any:
    """Arguments that were `stripped` of all nulls, with those that were `stored` back where they are required."""
    if not isinstance(schema, dict):
        return stripped
    if isinstance(stripped, list):
        return [_with_required_nulls(*pair, schema.get("items")) for pair in zip(stripped, stored, strict=True)]
    if not isinstance(stripped, dict):
        return stripped
    properties = schema.get("properties") if isinstance(schema.get("properties"), dict) else None
    required = schema.get("required") if isinstance(schema.get("required"), list) else None
    fields = {}
    for key, item in stored.items():
        if key in stripped:
            fields[key] = _with_required_nulls(stripped[key], item, (properties or {}).get(key))
        elif key in (required or ()):
            fields[key] = None
    return fields


def shows_padding(tools: Any, messages: Any) -> bool:
    """Whether a row of JSON was exported from a table: a tool has a null parameter, or a user has null calls.

    >>> shows_padding([{"name": "f", "parameters": {"properties": {"city": {}, "path": None}}}], [])
    True
    """
    for schema in parameters_by_name(tools).values():
        if _has_null_property(schema):
            return True
    first = messages[0] if isinstance(messages, list) and messages else None
    return isinstance(first, dict) and first.get("tool_calls", ()) is None and first.get("role") != "assistant"


def _has_null_property(schema: Any) -> bool:
    """No schema may be null, nor may a keyword of one, but for those that hold a value."""
    if not isinstance(schema, dict):
        return False
    if any(value is None and key not in ("default", "const", "example") for key, value in schema.items()):
        return True
    properties = schema.get("properties")
    inner = [*properties.values()] if isinstance(properties, dict) else []
    return None in inner or any(map(_has_null_property, [*inner, schema.get("items")]))
