"""What reading a reply gives."""

import json
from dataclasses import dataclass
from typing import Any


def _wire_call(call: dict[str, Any]) -> dict[str, Any]:
    function = call["function"]
    return call | {"function": function | {"arguments": json.dumps(function["arguments"], ensure_ascii=False)}}


@dataclass(frozen=True)
class Response:
    message: dict[str, Any]  # role and content; reasoning_content and tool_calls where the reply has them
    complete: bool  # the reply ended with a stop token
    problems: tuple[str, ...]
    text: str  # all that the model wrote, markers included

    def to_openai(self) -> dict[str, Any]:
        """The message as OpenAI's API sends it: arguments as JSON text, and null content beside bare calls."""
        if "tool_calls" not in self.message:
            return dict(self.message)
        calls = [_wire_call(call) for call in self.message["tool_calls"]]
        return self.message | {"content": self.message["content"] or None, "tool_calls": calls}


@dataclass(frozen=True)
class Delta:
    """What one step adds to the message. It is false when that is nothing. A call arrives whole."""

    content: str = ""
    reasoning_content: str = ""
    tool_calls: tuple[dict[str, Any], ...] = ()
    call_index: int = 0  # how many calls came before these

    def __bool__(self) -> bool:
        return bool(self.content or self.reasoning_content or self.tool_calls)

    def to_openai(self) -> dict[str, Any]:
        """The `delta` of a chat completion chunk."""
        calls = [{"index": index, **_wire_call(call)} for index, call in enumerate(self.tool_calls, self.call_index)]
        fields = {"content": self.content, "reasoning_content": self.reasoning_content, "tool_calls": calls}
        return {key: value for key, value in fields.items() if value}
