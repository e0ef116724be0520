"""Copy a request's data with its strings traced."""

from collections.abc import Container
from typing import Any, NamedTuple

from hfload.chat.request import MEDIA_KEYS, REASONING_FIELDS, AnyMessage, Fields, function_of
from hfload.chat.tracing.spans import NOBODY, Kind, Origin, traced_whole

_MESSAGE_KINDS: dict[str, Kind] = {
    "content": "content",
    **dict.fromkeys(REASONING_FIELDS, "reasoning"),
    **dict.fromkeys(MEDIA_KEYS, "media"),
}
_CALL_KINDS: dict[str, Kind] = {"id": "id", "name": "name", "arguments": "arguments", "type": "label"}


class Whole(NamedTuple):
    """Tools, arguments or a result. As JSON they are the caller's from end to end, so they need one span."""

    untraced: Any
    origins: list[Origin]


class Tracer:
    """Traces one request.

    Attributes:
        origins: One for each string that was traced, whether or not the template goes on to print it.
        wholes: By the `id` of a traced copy.
    """

    def __init__(self) -> None:
        self.origins: list[Origin] = []
        self.wholes: dict[int, Whole] = {}

    def data(self, value: Any, message: int, kind: Kind, item: int = 0) -> Any:
        """Any JSON data, with every string in it traced, keys too."""
        if type(value) is str:
            origin = Origin(message, kind, item, value)
            self.origins.append(origin)
            return traced_whole(value, origin)
        if type(value) is dict:
            return {
                self.data(key, message, kind, item): self.data(inner, message, kind, item)
                for key, inner in value.items()
            }
        if type(value) in (list, tuple):
            return type(value)([self.data(inner, message, kind, item) for inner in value])
        return value

    def message(self, message: AnyMessage, index: int) -> Fields:
        """A message. Its role and its ordinary keys are not traced: they cannot spell a control token."""
        content = message.get("content")
        if len(message) == 2 and type(content) is str and "role" in message:
            origin = Origin(index, "content", 0, content)
            self.origins.append(origin)
            return {**message, "content": traced_whole(content, origin)}
        traced = {}
        for key, value in message.items():
            if key == "tool_calls" and type(value) is list:
                value = [self._call(call, index, number) for number, call in enumerate(value)]
            elif key == "content" and type(value) is list:
                value = [self._part(part, index) for part in value]
            elif key != "role":
                value = self.data(value, index, _MESSAGE_KINDS.get(key, "label"))
            if not key.isidentifier():
                key = self.data(key, index, "label")
            traced[key] = value
        return traced

    def _part(self, part: Any, index: int) -> Any:
        if type(part) is not dict:
            return self.data(part, index, "content")
        traced = {}
        for key, value in part.items():
            if key == "text":
                traced[key] = self.data(value, index, "content")
            elif key == "type":
                traced[key] = self.data(value, index, "label")
            else:
                traced[self.data(key, index, "label")] = self.data(value, index, "label")
        return traced

    def _call(self, call: Any, index: int, number: int) -> Any:
        """A call, or the function inside one."""
        if type(call) is not dict:
            return self.data(call, index, "arguments", number)
        traced = {}
        for key, value in call.items():
            if key == "function":
                traced[key] = self._call(value, index, number)
            elif key == "arguments" and value and type(value) is dict:
                traced[key] = self.data(value, index, "arguments", number)
                self.wholes[id(traced[key])] = Whole(value, [Origin(index, "arguments", number, "")])
            elif key == "arguments_text" and type(value) is str:  # like a `Whole`, it is not among the origins
                traced[key] = traced_whole(value, Origin(index, "arguments", number, value))
            elif key in _CALL_KINDS:
                traced[key] = self.data(value, index, _CALL_KINDS[key], number)
            else:
                traced[self.data(key, index, "label")] = self.data(value, index, "label", number)
        return traced

    def result_data(self, data: Any, index: int) -> Any:
        """A tool's result as a dict or a list."""
        traced = self.data(data, index, "data")
        self.wholes[id(traced)] = Whole(data, [Origin(index, "data", 0, "")])
        return traced

    def variables(self, variables: Fields, tokens: Container[str] = ()) -> Fields:
        """The template's variables. One that overrides a named token in `tokens` is meant as a token, not as text."""
        return {
            name: value if name in tokens else self.data(value, NOBODY, "variable") for name, value in variables.items()
        }

    def documents(self, documents: list[Fields]) -> list[Fields]:
        return [self.data(document, NOBODY, "document", number) for number, document in enumerate(documents)]

    def tools(self, tools: list[Fields], *, names_only: bool) -> list[Fields]:
        """The tools. Their names are enough to tell whether they were printed; only escaping needs every string."""
        traced = [self._tool(tool, number, names_only) for number, tool in enumerate(tools)]
        origins = [origin for tool in traced for origin in self.wholes[id(tool)].origins]
        self.wholes[id(traced)] = Whole(tools, origins)
        return traced

    def _tool(self, tool: Fields, number: int, names_only: bool) -> Fields:
        function = function_of(tool)
        traced: Fields = dict(tool) if names_only else self.data(tool, NOBODY, "schema", number)
        if names_only and function is not tool:
            traced["function"] = dict(function)

        # A built-in tool has a type and no name.
        holder, key = (function_of(traced), "name") if "name" in function else (traced, "type")
        name = function.get("name", tool.get("type"))
        origin = Origin(NOBODY, "tool", number, str(name))
        if type(name) is str:
            holder[key] = traced_whole(name, origin)
        self.wholes[id(traced)] = Whole(tool, [origin])
        self.wholes[id(function_of(traced))] = Whole(function, [origin])
        return traced
