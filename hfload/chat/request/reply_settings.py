"""What a request asks of the reply: whether it may call tools, and what form its answer must have."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from hfload.chat.request.form import Fields
from hfload.chat.request.plain_data import as_dict
from hfload.chat.request.tools import function_of, tool_name
from hfload.errors import ArgumentError, choices, show

Mode = Literal["auto", "none", "required"]

_MODES: dict[str, Mode] = {"auto": "auto", "none": "none", "required": "required", "any": "required"}  # any: Anthropic
_TYPES_THAT_NAME_A_TOOL = ("function", "tool")  # OpenAI's and Anthropic's


class ToolChoice(NamedTuple):
    mode: Mode = "auto"
    names: tuple[str, ...] | None = None  # the tools that may be called; None for all that are offered


class ReplySettings(NamedTuple):
    """These leave the prompt as it is. The reply's parser and its grammar follow them."""

    tool_choice: ToolChoice = ToolChoice()
    parallel_calls: bool = True
    json_schema: Fields | None = None  # that the answer must fit


def read_tool_choice(value: Any, tools: Sequence[Fields]) -> ToolChoice:
    """Read `tool_choice` in any API's spelling, or as the bare name of a tool.

    >>> read_tool_choice({"type": "function", "function": {"name": "weather"}}, [{"name": "weather"}])
    ToolChoice(mode='required', names=('weather',))
    """
    offered = [tool_name(tool) or "" for tool in tools]
    choice = _read_choice(value, offered)
    for name in choice.names or ():
        if name not in offered:
            raise ArgumentError(
                f"tool_choice names {show(name)}, which is not one of the tools; {choices(name, offered)}"
            )
    if choice.mode == "required" and not tools:
        raise ArgumentError("tool_choice requires a call, but there are no tools; pass some, or leave tool_choice out")
    return choice


def _read_choice(value: Any, offered: list[str]) -> ToolChoice:
    if isinstance(value, str):
        if value in _MODES:
            return ToolChoice(_MODES[value])
        if value in offered:
            return ToolChoice("required", (value,))
        raise ArgumentError(f"tool_choice={show(value)} is not known; {choices(value, [*_MODES, *offered])}")

    fields = as_dict(value) or {}
    kind = str(fields.get("type", "function"))
    if kind in _MODES:
        return ToolChoice(_MODES[kind])
    if kind in _TYPES_THAT_NAME_A_TOOL and (name := _name_in(fields)):
        return ToolChoice("required", (name,))
    if kind == "allowed_tools":
        allowed = as_dict(fields.get("allowed_tools")) or fields  # Chat Completions nests what Responses does not
        listed = allowed.get("tools")
        if allowed.get("mode") in ("auto", "required") and isinstance(listed, list) and listed:
            return ToolChoice(allowed["mode"], tuple(_name_in(as_dict(tool) or {}) for tool in listed))
    raise ArgumentError(f"tool_choice={show(value)} is not supported; pass 'auto', 'none', 'required' or a tool's name")


def _name_in(fields: Mapping[str, Any]) -> str:
    return str(function_of(dict(fields)).get("name") or "")
