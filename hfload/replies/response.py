"""What reading a reply gives."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from hfload.notes import Note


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
        complete: Whether a stop token, or one of the stops that you gave, ended the reply.
        problems: A sentence for each thing that is wrong with the reply, such as a malformed call.
        text: All that the model wrote, markers included.
        notes: A `Note` for each kind of slip that was read past, such as a call without its closing tag. They need no
            action.
    """

    message: dict[str, Any]
    complete: bool
    problems: tuple[str, ...]
    text: str
    notes: tuple[Note, ...] = ()

    @property
    def finish_reason(self) -> Literal["stop", "tool_calls", "length"]:
        """Why the reply ended, in OpenAI's words. It is "length" whenever the reply is not complete.

        >>> tok.parse_response("Hello<|end|>").finish_reason
        'stop'
        >>> tok.parse_response("Hel").finish_reason
        'length'
        """
        if not self.complete:
            return "length"
        return "tool_calls" if "tool_calls" in self.message else "stop"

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
class CallFragment:
    """A piece of a call that is still being written. A parser with `stream_arguments=True` gives them.

        >>> chat = tok.tokenize_messages([{"role": "user", "content": "Weather?"}], tools=[{"name": "weather"}])
        >>> parser = tok.response_parser(prompt=chat, stream_arguments=True)
        >>> [fragment] = parser.push('<call>{"name": "weather", "arguments": {"city": "Os').call_fragments
        >>> fragment.name, fragment.arguments
        ('weather', '{"city": "Os')

    Attributes:
        index: Which of the reply's calls it belongs to. A call that is begun and then breaks keeps its index.
        arguments: Text to append to that call's arguments, which are JSON.
        id: The call's id in its first fragment, and None in the others.
        name: The tool's name, likewise.
    """

    index: int
    arguments: str
    id: str | None = None
    name: str | None = None


@dataclass(frozen=True, init=False)
class Delta:
    """What one step of a `ResponseParser` adds to the message. It is false when that is nothing.

        >>> parser = tok.response_parser()
        >>> bool(parser.push(tok.token_to_id("<think>")))
        False
        >>> parser.push(tok.token_to_id("H"))
        Delta(content='', reasoning_content='H', tool_calls=(), call_index=0, call_fragments=())

    Attributes:
        content: Text to append to the message's content.
        reasoning_content: Text to append to its reasoning.
        tool_calls: The calls that this step completed. Each arrives whole, as it stands in `Response.message`.
        call_index: How many calls came before these.
        call_fragments: With `stream_arguments=True`, what this step adds to the calls' JSON.
    """

    content: str = ""
    reasoning_content: str = ""
    tool_calls: tuple[dict[str, Any], ...] = ()
    call_index: int = 0
    call_fragments: tuple[CallFragment, ...] = ()

    def __init__(
        self,
        content: str = "",
        reasoning_content: str = "",
        tool_calls: tuple[dict[str, Any], ...] = (),
        call_index: int = 0,
        call_fragments: tuple[CallFragment, ...] = (),
    ) -> None:
        # One is made for each id, and a frozen dataclass's own __init__ takes longer than reading that id does.
        fields = self.__dict__
        fields["content"] = content
        fields["reasoning_content"] = reasoning_content
        fields["tool_calls"] = tool_calls
        fields["call_index"] = call_index
        fields["call_fragments"] = call_fragments

    def __bool__(self) -> bool:
        return bool(self.content or self.reasoning_content or self.tool_calls or self.call_fragments)

    def to_openai(self) -> dict[str, Any]:
        """The `delta` of a chat completion chunk. Empty fields are left out, and each call has its "index".

        With `stream_arguments=True` it has the fragments, and not the whole calls.

            >>> hfload.Delta(content="Hello").to_openai()
            {'content': 'Hello'}
        """
        calls = list(map(_fragment_to_openai, self.call_fragments))
        if not calls:
            for index, call in enumerate(self.tool_calls, start=self.call_index):
                calls.append({"index": index, **_with_json_arguments(call)})
        fields = {"content": self.content, "reasoning_content": self.reasoning_content, "tool_calls": calls}
        return {key: value for key, value in fields.items() if value}


def _fragment_to_openai(fragment: CallFragment) -> dict[str, Any]:
    if fragment.id is None:
        return {"index": fragment.index, "function": {"arguments": fragment.arguments}}
    function = {"name": fragment.name, "arguments": fragment.arguments}
    return {"index": fragment.index, "id": fragment.id, "type": "function", "function": function}


def _with_json_arguments(call: dict[str, Any]) -> dict[str, Any]:
    function = call["function"]
    arguments = json.dumps(function["arguments"], ensure_ascii=False)
    return call | {"function": function | {"arguments": arguments}}
