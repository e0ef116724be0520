"""What reading a reply gives."""

import json
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Response:
    """A model's reply, read into a message. `Tokenizer.parse_response` returns one.

    Nothing that a model writes raises an error, so look at `problems` before you run a call.

        >>> response = tok.parse_response("<think>Hm</think>Hello<|end|>")
        >>> response.message
        {'role': 'assistant', 'content': 'Hello', 'reasoning_content': 'Hm'}
        >>> response.complete, response.problems
        (True, ())

    Attributes:
        message: "role" and "content", with "reasoning_content" and "tool_calls" where the reply has them. A call's
            arguments are a dict. `tokenize_messages` takes the message back as it is.
        complete: Whether a stop token ended the reply.
        problems: A sentence for each thing that is wrong with the reply, such as a malformed call.
        text: All that the model wrote, markers included.
    """

    message: dict[str, Any]
    complete: bool
    problems: tuple[str, ...]
    text: str

    def to_openai(self) -> dict[str, Any]:
        """The message as OpenAI's API sends it: arguments as JSON text, and null content beside calls with no text.

        >>> reply = '<call>{"name": "weather", "arguments": {"city": "Oslo"}}</call><|end|>'
        >>> message = tok.parse_response(reply).to_openai()
        >>> message["content"] is None
        True
        >>> message["tool_calls"][0]["function"]
        {'name': 'weather', 'arguments': '{"city": "Oslo"}'}
        """
        message = dict(self.message)
        if "tool_calls" in message:
            message["content"] = message["content"] or None
            message["tool_calls"] = [_with_json_arguments(call) for call in message["tool_calls"]]
        return message


@dataclass(frozen=True)
class Delta:
    """What one step of a `ResponseParser` adds to the message. It is false when that is nothing.

        >>> parser = tok.response_parser()
        >>> bool(parser.push(tok.token_to_id("<think>")))
        False
        >>> parser.push(tok.token_to_id("H"))
        Delta(content='', reasoning_content='H', tool_calls=(), call_index=0)

    Attributes:
        content: Text to append to the message's content.
        reasoning_content: Text to append to its reasoning.
        tool_calls: The calls that this step completed. Each arrives whole, as it stands in `Response.message`.
        call_index: How many calls came before these.
    """

    content: str = ""
    reasoning_content: str = ""
    tool_calls: tuple[dict[str, Any], ...] = ()
    call_index: int = 0

    def __bool__(self) -> bool:
        return bool(self.content or self.reasoning_content or self.tool_calls)

    def to_openai(self) -> dict[str, Any]:
        """The `delta` of a chat completion chunk. Empty fields are left out, and each call has its "index".

        >>> hfload.Delta(content="Hello").to_openai()
        {'content': 'Hello'}
        """
        calls = []
        for index, call in enumerate(self.tool_calls, start=self.call_index):
            calls.append({"index": index, **_with_json_arguments(call)})
        fields = {"content": self.content, "reasoning_content": self.reasoning_content, "tool_calls": calls}
        return {key: value for key, value in fields.items() if value}


def _with_json_arguments(call: dict[str, Any]) -> dict[str, Any]:
    function = call["function"]
    arguments = json.dumps(function["arguments"], ensure_ascii=False)
    return call | {"function": function | {"arguments": arguments}}
