"""A reply as a sequence of events, in the order in which the model wrote it. `Response` and `Delta` are made of them.

    <think>Hm</think>See.<call>{"name": "f", "arguments": {"a": 1}}</call><|end|>

    Open("reasoning")  Text("Hm")             Close
    Open("text")       Text("See.")           Close
    Open("call", "f")  Arguments('{"a": 1}')  Close(call)
    Stop("end")

One part is open at a time, none is empty, and each is closed before the one `Stop`, which comes last.

An event's `position` is how many of the reply's ids have begun at that place in it. A part reaches from its `Open` to
its `Close`, markers included, so the difference of the two is its count of tokens. Pushed text counts as one id a
piece, and a prefill stands at 0.

The events are not frozen, since one is made for each id and a frozen class is slow to make. Do not change them.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from hfload.notes import Note

PartKind = Literal["reasoning", "text", "call"]
StopReason = Literal["end", "stop", "length"]


@dataclass(slots=True)
class Open:
    """A part begins. Only a call has a `name` and an `id`, and no two calls of a reply have the same id."""

    kind: PartKind
    position: int
    name: str | None = None
    id: str | None = None


@dataclass(slots=True)
class Text:
    """More of the open reasoning or text. Those of one kind join to the message's reasoning or content."""

    kind: PartKind
    text: str
    position: int


@dataclass(slots=True)
class Arguments:
    """More of the open call's arguments. They join to JSON in the schema's types, unless the call breaks."""

    json: str
    position: int


@dataclass(slots=True)
class Close:
    """The open part ends. For a call, `call` is what stands in the message's "tool_calls".

    A call whose arguments are streamed may yet turn out malformed or cut off. It is then `broken` and has no `call`.
    Its last `Arguments` have made its JSON such that a client cannot repair it, and what the model wrote follows as
    text. Where arguments are not streamed, such a call is never opened.
    """

    kind: PartKind
    position: int
    call: dict[str, Any] | None = None
    broken: bool = False


@dataclass(slots=True)
class Stop:
    """The reply is over: the model gave it an "end", it met a "stop" of the caller's, or its "length" was cut.

    `which` is the caller's stop string or stop id.
    """

    reason: StopReason
    position: int
    which: str | int | None = None


Event = Open | Text | Arguments | Close | Stop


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
        problems: A `Note` for each thing that is wrong with the reply, such as a malformed call.
        text: All that the model wrote, markers included.
        notes: A `Note` for each kind of slip that was read past, such as a call without its closing tag. They need no
            action.
    """

    message: dict[str, Any]
    complete: bool
    problems: tuple[Note, ...]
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


def message_of(events: Sequence[Event]) -> dict[str, Any]:
    """The assistant's message that these events come to."""
    message: dict[str, Any] = {"role": "assistant", "content": _joined(events, "text")}
    if reasoning := _joined(events, "reasoning"):
        message["reasoning_content"] = reasoning
    if calls := _whole_calls(events):
        message["tool_calls"] = calls
    return message


def _joined(events: Iterable[Event], kind: PartKind) -> str:
    return "".join([event.text for event in events if type(event) is Text and event.kind == kind])


def _whole_calls(events: Iterable[Event]) -> list[dict[str, Any]]:
    return [event.call for event in events if type(event) is Close and event.call]


@dataclass(frozen=True, init=False)
class CallFragment:
    """A piece of a call that is still being written. A parser with `stream_arguments=True` gives them.

        >>> chat = tok.tokenize_messages([{"role": "user", "content": "Weather?"}], tools=[{"name": "weather"}])
        >>> parser = tok.response_parser(prompt=chat, stream_arguments=True)
        >>> [fragment] = parser.push('<call>{"name": "weather", "arguments": {"city": "Os').call_fragments
        >>> fragment.name, fragment.arguments
        ('weather', '{"city": "Os')

    Attributes:
        index: Which of the reply's calls it belongs to. A call that is begun and then breaks keeps its index, and
            its last fragment makes its arguments invalid JSON.
        arguments: Text to append to that call's arguments, which are JSON.
        id: The call's id in its first fragment, and None in the others.
        name: The tool's name, likewise.
    """

    index: int
    arguments: str
    id: str | None = None
    name: str | None = None

    def __init__(self, index: int, arguments: str, id: str | None = None, name: str | None = None) -> None:
        fields = self.__dict__  # as in `Delta`
        fields["index"] = index
        fields["arguments"] = arguments
        fields["id"] = id
        fields["name"] = name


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


class DeltaMaker:
    """Makes a `Delta` of each step's events."""

    def __init__(self, *, has_fragments: bool) -> None:
        self._has_fragments = has_fragments
        self._whole_calls = 0
        self._fragment_index = -1

    def delta_of(self, events: Sequence[Event]) -> Delta:
        if len(events) == 1:  # as for most ids
            event = events[0]
            if type(event) is Text:
                if event.kind == "text":
                    return Delta(event.text, "", (), self._whole_calls)
                return Delta("", event.text, (), self._whole_calls)
            if type(event) is Arguments and self._has_fragments:
                return Delta("", "", (), self._whole_calls, (CallFragment(self._fragment_index, event.json),))
        if not events:
            return Delta("", "", (), self._whole_calls)
        call_index = self._whole_calls
        calls = tuple(_whole_calls(events))
        self._whole_calls += len(calls)
        fragments = self._fragments(events) if self._has_fragments else ()
        return Delta(_joined(events, "text"), _joined(events, "reasoning"), calls, call_index, fragments)

    def _fragments(self, events: Sequence[Event]) -> tuple[CallFragment, ...]:
        """One for each call that the events touch."""
        heads: dict[int, tuple[str | None, str | None]] = {}
        pieces: dict[int, list[str]] = {}
        for event in events:
            if type(event) is Open and event.kind == "call":
                self._fragment_index += 1
                heads[self._fragment_index] = (event.id, event.name)
            elif type(event) is Arguments:
                pieces.setdefault(self._fragment_index, []).append(event.json)
        return tuple(CallFragment(index, "".join(pieces[index]), *heads.get(index, ())) for index in pieces)


def _fragment_to_openai(fragment: CallFragment) -> dict[str, Any]:
    if fragment.id is None:
        return {"index": fragment.index, "function": {"arguments": fragment.arguments}}
    function = {"name": fragment.name, "arguments": fragment.arguments}
    return {"index": fragment.index, "id": fragment.id, "type": "function", "function": function}


def _with_json_arguments(call: dict[str, Any]) -> dict[str, Any]:
    function = call["function"]
    arguments = json.dumps(function["arguments"], ensure_ascii=False)
    return call | {"function": function | {"arguments": arguments}}
