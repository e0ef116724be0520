"""What the prompt offered the model, and what it asked of the reply."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hfload.chat.request import Fields, function_of, tool_name
from hfload.chat.request.reply_settings import ReplySettings
from hfload.replies.argument_types import Schema


@dataclass(frozen=True)
class Offer:
    """The tools and the settings that a reply is judged by.

    `tools` has each offered tool's parameters by its name. It is None if the tools are not known.
    """

    tools: Mapping[str, Schema] | None
    settings: ReplySettings

    @property
    def forbids_calls(self) -> bool:
        """Whether the caller said that nothing is a call, by `tools=[]` or a `tool_choice` of "none"."""
        return self.settings.tool_choice.mode == "none"

    def lacks(self, name: str | None) -> bool:
        """Whether this name is known to be no tool's."""
        return self.tools is not None and name not in self.tools

    def parameters_of(self, name: str | None) -> Schema:
        return (self.tools or {}).get(name or "") or Schema(None)


def declared_parameters(tool: Fields) -> Any:
    """The schema of a tool's arguments, under OpenAI's key or Anthropic's, if it has one."""
    function = function_of(tool)
    return function.get("parameters") or function.get("input_schema")


def offer_of(tools: list[Fields] | None, settings: ReplySettings) -> Offer:
    """The offer of these tools, which are None if they are not known."""
    if tools is None:
        return Offer(None, settings)
    schemas = {}
    for tool in tools:
        schemas[tool_name(tool) or ""] = Schema(declared_parameters(tool))
    return Offer(schemas, settings)
