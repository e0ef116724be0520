"""One request to render, checked and copied, so that nothing the caller does later can change it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any, Literal, TypedDict

from hfload.base.engine import require_text
from hfload.chat.request.messages import Conversation, Fields, as_list
from hfload.chat.request.plain_data import as_dict, checked_data
from hfload.chat.sandbox.objects import Clock
from hfload.errors import ArgumentError, MessageError, choices, require_choice, show

RESERVED = ("messages", "tools", "documents", "add_generation_prompt", "continue_final_message")
OnLoss = Literal["raise", "warn", "ignore"]


class RenderOptions(TypedDict, total=False):
    tools: Iterable[Any] | None
    documents: Iterable[Any] | None
    add_generation_prompt: bool | None
    continue_final_message: bool
    template: str | None
    variables: Mapping[str, Any] | None
    now: date | None
    on_loss: OnLoss


def require_options(given: Mapping[str, Any], known: type) -> None:
    for name in given.keys() - known.__annotations__.keys():
        raise ArgumentError(
            f"{name} is not an option, and template variables go in variables=; {choices(name, known.__annotations__)}"
        )


@dataclass(slots=True)
class Request:
    conversation: Conversation
    tools: list[Fields] | None = None
    documents: list[Fields] | None = None
    prompt: bool = False
    prefill: bool = False
    template: str | None = None
    variables: Fields | None = None
    clock: Clock | None = None
    on_loss: OnLoss = "raise"
    other_strings: tuple[str, ...] = ()  # of the tools, documents and variables
    now_given: bool = False
    settled: int = 0  # in a rollout, how many messages have their ids already, and so cannot be lost
    is_sample: bool = False  # rendered to learn the template; a failure gives no text

    @property
    def messages(self) -> list[Fields]:
        return self.conversation.messages

    def all_text(self) -> str:
        """Every string that the caller supplied, each between NULs."""
        return "\0".join(["", *self.conversation.strings, *self.other_strings, ""])

    def require_unicode(self) -> None:
        """Name the place of a lone surrogate."""
        groups = (
            ("message", self.messages),
            ("tool", self.tools),
            ("document", self.documents),
            ("variable", [self.variables]),
        )
        for noun, items in groups:
            for index, item in enumerate(items or ()):
                for key, value in (item or {}).items():
                    strings: list[str] = []
                    checked_data([key, value], strings, noun)
                    for text in strings:
                        require_text(
                            text, f"{noun} {index}: {show(key)}" if noun != "variable" else f"variable {show(key)}"
                        )


def read_tools(tools: Iterable[Any], strings: list[str]) -> list[Fields]:
    schemas = []
    for index, tool in enumerate(as_list(tools, "tools", "a list of schemas or functions")):
        if type(tool) is not dict and (fields := as_dict(tool)) is not None:
            tool = fields if isinstance(tool, Mapping) else _without_nulls(fields)
        elif callable(tool):
            from hfload.chat.request.functions import function_schema

            tool = function_schema(tool)
        elif type(tool) is not dict:
            raise MessageError(f"tool {index} is {show(tool)}; pass a JSON schema as a dict, or a Python function")
        schemas.append(checked_data(tool, strings, f"tool {index}"))
    return schemas


def _without_nulls(fields: Fields) -> Fields:
    """An SDK object lists its unset options, such as `strict`, which the prompt should not."""
    inner = as_dict(fields.get("function"))
    return {k: v for k, v in fields.items() if v is not None} | ({"function": _without_nulls(inner)} if inner else {})


def function_of(tool: Fields) -> Fields:
    """Without OpenAI's wrapper, if it has one."""
    inner = tool.get("function")
    return inner if type(inner) is dict else tool


def tool_name(tool: Fields) -> str | None:
    # Built-in tools have only a type.
    name = function_of(tool).get("name", tool.get("type") if tool.get("type") != "function" else None)
    return name if isinstance(name, str) else None


def read_documents(documents: Iterable[Any], strings: list[str]) -> list[Fields]:
    copies = checked_data(as_list(documents, "documents", "a list of dicts"), strings, "documents")
    for index, document in enumerate(copies):
        if type(document) is not dict:
            raise MessageError(
                f"document {index} is {show(document)}; pass a dict, such as {{'title': ..., 'text': ...}}"
            )
    return list(copies)


def _read_variables(variables: Mapping[str, Any], strings: list[str]) -> Fields:
    if not isinstance(variables, Mapping) or not all(
        isinstance(name, str) and name.isidentifier() for name in variables
    ):
        raise ArgumentError(f"variables={show(variables)}; pass a dict of names, such as {{'enable_thinking': False}}")
    for name in RESERVED:
        if name in variables:
            raise ArgumentError(f"variables holds {name!r}, which is an argument of its own; pass it as that")
    return {name: checked_data(value, strings, f"variable {name!r}") for name, value in variables.items()}


def read_clock(now: date | None) -> Clock:
    if now is not None and not isinstance(now, date):
        raise ArgumentError(f"now={show(now)}; pass a datetime or a date")
    return Clock(now if now is None or isinstance(now, datetime) else datetime(now.year, now.month, now.day))


def read_request(
    conversation: Conversation,
    tools: list[Fields] | None,
    strings: list[str],
    template: str,
    options: Mapping[str, Any],
) -> Request:
    """`options` are `RenderOptions`. `strings` are those of the tools."""
    add_generation_prompt, prefill = options.get("add_generation_prompt"), options.get("continue_final_message")
    documents, variables, on_loss = options.get("documents"), options.get("variables"), options.get("on_loss", "raise")
    require_choice("on_loss", on_loss, ("raise", "warn", "ignore"))
    for index, tool in enumerate(tools or ()):
        if not tool_name(tool):
            raise MessageError(f"tool {index} has no name; pass {{'type': 'function', 'function': {{'name': ...}}}}")
        if "input_schema" in tool and "parameters" not in tool:  # Anthropic's name, which no template reads
            tool["parameters"] = tool.pop("input_schema")
    last = conversation.messages[-1]
    if prefill and add_generation_prompt:
        raise ArgumentError(
            "continue_final_message continues a turn and add_generation_prompt opens one; pass only one"
        )
    if prefill and "tool_calls" in last:
        raise MessageError(
            f"message {len(conversation.messages) - 1} ends in a tool call, which cannot be continued; pass text"
        )
    if add_generation_prompt is None:
        add_generation_prompt = not prefill and last["role"] != "assistant"
    return Request(
        conversation,
        tools,
        None if documents is None else read_documents(documents, strings) or None,
        bool(add_generation_prompt),
        bool(prefill),
        template,
        None if variables is None else _read_variables(variables, strings) or None,
        read_clock(options.get("now")),
        on_loss,
        tuple(strings),
        options.get("now") is not None,
    )
