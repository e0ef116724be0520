"""A reply as a sequence of events, in the order in which the model wrote it.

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

from dataclasses import dataclass
from typing import Any, Literal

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
