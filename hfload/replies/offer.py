"""What the prompt offered the model and asked of the reply, and the problems of a reply that does not keep to it."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from hfload.chat.request import Fields, parameters_by_name, refuse_constant
from hfload.chat.request.reply_settings import ReplySettings
from hfload.errors import show
from hfload.replies.reports import Problem
from hfload.replies.validation import breaches_in
from hfload.schema import Schema

_ANYTHING = Schema(None)


class Offer:
    """The tools and the settings that a reply is judged by.

    Attributes:
        tools: Each offered tool's parameters by its name. None if the tools are not known.
        forbids_calls: Nothing is a call, since no tool is offered or `tool_choice` is "none".
    """

    def __init__(self, tools: list[Fields] | None, settings: ReplySettings) -> None:
        self.tools: dict[str, Schema] | None = None
        if tools is not None:
            self.tools = {name: Schema(parameters) for name, parameters in parameters_by_name(tools).items()}
        self.settings = settings
        self.forbids_calls = tools == [] or settings.tool_choice.mode == "none"

    def lacks(self, name: str | None) -> bool:
        """Whether this name is known to be no tool's."""
        return self.tools is not None and name not in self.tools

    def parameters_of(self, name: str | None) -> Schema:
        return (self.tools or {}).get(name or "", _ANYTHING)

    def problems_of_call(self, name: str, arguments: dict[str, Any]) -> Iterator[Problem]:
        if self.lacks(name):
            yield Problem("unknown_tool", f"the reply calls {show(name)}, which is not one of the tools")
        for path, complaint in breaches_in(arguments, self.parameters_of(name)):
            what = f"argument {show(path)}" if path else "the call"
            yield Problem("invalid_arguments", f"{what} of {show(name)} {complaint}")

    def problems_of_choice(self, names: Sequence[str]) -> Iterator[Problem]:
        """Hold the names of all of a reply's calls against tool_choice and parallel_calls."""
        choice = self.settings.tool_choice
        if choice.mode == "required" and not names and not self.forbids_calls:
            yield Problem("tool_choice", "tool_choice requires a call, and the reply has none")
        for name in dict.fromkeys(names):
            if choice.names is not None and name not in choice.names and not self.lacks(name):
                allowed = show(list(choice.names))
                yield Problem("tool_choice", f"the reply calls {show(name)}, and tool_choice allows only {allowed}")
        if len(names) > 1 and not self.settings.parallel_calls:
            yield Problem("tool_choice", f"the reply has {len(names)} calls, and the request allows no parallel calls")

    def problems_of_answer(self, content: str) -> Iterator[Problem]:
        """Hold a complete reply that has no calls against the schema that was asked for, if one was."""
        if self.settings.json_schema is None:
            return
        try:
            answer = json.loads(content, parse_constant=refuse_constant)
        except (ValueError, RecursionError) as error:
            yield Problem("invalid_answer", f"the answer is not JSON: {error}")
            return
        for path, complaint in breaches_in(answer, Schema(self.settings.json_schema)):
            what = f"{show(path)} in the answer" if path else "the answer"
            yield Problem("invalid_answer", f"{what} {complaint}")
