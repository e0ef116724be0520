"""What a request asks of the reply: whether it may call tools, what form it must have, and how it is sent back."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from hfload.chat.request.built_in_tools import family_of
from hfload.chat.request.plain_data import Fields, checked_data, fields_of
from hfload.chat.request.tools import Toolbox, tool_name
from hfload.errors import ArgumentError, choices, show

Api = Literal["chat", "responses", "anthropic"]
Mode = Literal["auto", "none", "required"]

_MODES: dict[str, Mode] = {"auto": "auto", "none": "none", "required": "required", "any": "required"}  # any: Anthropic
_TYPES_THAT_NAME_A_TOOL = ("function", "custom", "tool")  # OpenAI's two, and Anthropic's
_NO_FIELDS: Mapping[str, Any] = {}  # never changed


class ToolChoice(NamedTuple):
    mode: Mode = "auto"
    names: tuple[str, ...] | None = None  # the tools that may be called; None for all that are offered


class ReplySettings(NamedTuple):
    """What the model may write. The reply's parser and its grammar follow these."""

    tool_choice: ToolChoice = ToolChoice()
    parallel_calls: bool = True
    json_schema: Fields | None = None  # that the answer must fit
    response_format: Fields | None = None  # the same in Chat Completions' shape, with any name and description

    def with_format(self, given: Any, where: str) -> "ReplySettings":
        """These settings with the answer's format, in any API's spelling."""
        format = fields_of(given)
        if format.get("type") == "text":
            return self._replace(json_schema=None, response_format=None)
        named = fields_of(format.get("json_schema")) or format  # Chat Completions nests what the others do not
        if format.get("type") == "json_object" and "schema" not in named:  # llama.cpp's clients give it one
            return self._replace(json_schema={"type": "object"}, response_format={"type": "json_object"})
        if format.get("type") not in ("json_schema", "json_object") or not isinstance(named.get("schema"), dict):
            raise ArgumentError(
                f"{where} is {show(given)}, which cannot be honoured; "
                "give it the type 'text', 'json_object', or 'json_schema' with a schema"
            )
        kept = {key: named[key] for key in ("name", "description", "schema") if key in named}
        copy = checked_data(kept, [], where)
        return self._replace(json_schema=copy["schema"], response_format={"type": "json_schema", "json_schema": copy})


class AnswerSettings(NamedTuple):
    """What a body asks of the answer that goes back to its client. None of it changes the prompt."""

    api: Api = "chat"
    model: str = ""
    stop: tuple[str, ...] = ()
    max_tokens: int | None = None
    logprobs: int | None = None  # if they are asked for, how many of the likeliest tokens go with each
    stream: bool = False
    include_usage: bool = False  # in a stream of Chat Completions
    thinking_budget: int | None = None
    fields: Mapping[str, Any] = _NO_FIELDS  # all of the body but its messages, for sampling and for echoing


def read_tool_choice(value: Any, tools: Sequence[Fields]) -> ToolChoice:
    """Read `tool_choice` in any API's spelling, or as the bare name of a tool.

    >>> read_tool_choice({"type": "function", "function": {"name": "weather"}}, [{"name": "weather"}])
    ToolChoice(mode='required', names=('weather',))
    """
    return _checked(_read_choice(value, Toolbox()), [tool_name(tool) or "" for tool in tools])


def chosen_tools(value: Any, toolbox: Toolbox) -> ToolChoice:
    """A body's `tool_choice`. A deferred tool that it forces is loaded."""
    choice = _read_choice(value, toolbox)
    for name in choice.names or ():
        if not toolbox.has(name) and name in toolbox.hosted:
            raise ArgumentError(
                f"tool_choice names the hosted tool {show(name)}, which only its API's own server can run; "
                "choose a function, or leave tool_choice out"
            )
        toolbox.load(name)
    return _checked(choice, list(toolbox.origins()))


def _checked(choice: ToolChoice, offered: list[str]) -> ToolChoice:
    for name in set(choice.names or ()).difference(offered):
        remedy = choices(name[:100], [*offered, *_MODES])
        raise ArgumentError(f"tool_choice names {show(name)}, which is not one of the tools; {remedy}")
    if choice.mode == "required" and not offered:
        raise ArgumentError("tool_choice requires a call, but there are no tools; pass some, or leave tool_choice out")
    return choice


def _read_choice(value: Any, toolbox: Toolbox) -> ToolChoice:
    if isinstance(value, str):
        return ToolChoice(_MODES[value]) if value in _MODES else ToolChoice("required", (value,))
    fields = fields_of(value)
    kind = str(fields.get("type"))
    if kind in _MODES:
        return ToolChoice(_MODES[kind])
    if kind == "allowed_tools":
        allowed = fields_of(fields.get("allowed_tools")) or fields  # Chat Completions nests what Responses does not
        listed = allowed.get("tools")
        if allowed.get("mode") in ("auto", "required") and isinstance(listed, list) and listed:
            return ToolChoice(allowed["mode"], tuple(name for tool in listed for name in names_meant_by(tool, toolbox)))
    elif names := names_meant_by(fields, toolbox):
        return ToolChoice("required", tuple(names))
    raise ArgumentError(f"tool_choice={show(value)} is not supported; pass 'auto', 'none', 'required' or a tool's name")


def names_meant_by(reference: Any, toolbox: Toolbox) -> list[str]:
    """The model's names for what {"type": "function", "name": "f"}, {"type": "shell"} or the like points to."""
    fields = fields_of(reference)
    kind = str(fields.get("type", "function"))
    if kind == "namespace":
        return toolbox.names_in(fields.get("name"))
    if kind not in _TYPES_THAT_NAME_A_TOOL:
        return [family_of(kind)]
    named = fields_of(fields.get(kind)) or fields
    return [toolbox.name_for(str(named["name"]), named.get("namespace"))] if named.get("name") else []
