"""Tell without tracing that a template printed the whole request.

`printed` holds the `id`s from a `RecordingRuntime`, which says why they can be trusted. Each test here asks at least as
much as its counterpart in `omissions.py`, so a request that passes would get no omission and no note there. A request
that fails is not at fault: it is only traced.
"""

from collections.abc import Sequence

from hfload.chat.request import AnyMessage, Fields, function_of
from hfload.chat.tracing import MEDIA_KEYS


def shows_everything(messages: Sequence[AnyMessage], tools: Sequence[Fields], printed: set[int]) -> bool:
    """`messages` and `tools` are the very objects that the template was given."""
    for message in messages:
        content = message.get("content")
        if content and id(content) not in printed:
            may_be_data = message["role"] == "tool"  # a result's own list is no list of parts
            if may_be_data or not _shows_parts(content, printed):
                return False
        if "tool_calls" in message:
            for call in message["tool_calls"]:
                if not _shows_call(call, printed):
                    return False
        if not MEDIA_KEYS.isdisjoint(message):
            return False
    last_reasoning = messages[-1].get("reasoning_content") if messages else None
    if last_reasoning and id(last_reasoning) not in printed:
        return False
    return printed.issuperset(map(id, tools)) or all(_shows_tool(tool, printed) for tool in tools)


def _shows_parts(content: str | list[Fields], printed: set[int]) -> bool:
    """Only text is looked for. Adapting has left out, and reported, any other part that gets no placeholder."""
    if isinstance(content, str):
        return False
    return all(not part.get("text") or id(part["text"]) in printed for part in content)


def _shows_call(call: Fields, printed: set[int]) -> bool:
    """Its arguments were printed whole, or one by one. A call with none has only its name to show."""
    function = call["function"]
    arguments = function["arguments"]
    if not arguments or arguments == "{}":
        return id(function["name"]) in printed
    if id(arguments) in printed:
        return True
    return isinstance(arguments, dict) and any(type(key) is str and id(key) in printed for key in arguments)


def _shows_tool(tool: Fields, printed: set[int]) -> bool:
    function = function_of(tool)
    if id(tool) in printed or id(function) in printed:
        return True
    return "name" in function and id(function["name"]) in printed
