"""What the reading of a body needs to know of one API."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from hfload.chat.request import Api

BodySetting = Literal[
    "system",
    "tool_choice",
    "parallel_calls",
    "one_call_only",
    "format",
    "thinking",
    "effort",
    "thinking_budget",
    "stop",
    "max_tokens",
    "logprobs",
    "top_logprobs",
    "include",
    "include_usage",
]

NO_STATE = "hfload keeps no conversations; send the whole history"


class WireFormat(NamedTuple):
    api: Api
    messages: str  # the field that holds them
    settings: Mapping[str, BodySetting]  # by their path, such as "reasoning.effort"; of two for one, the first wins
    passed_over: frozenset[str]  # fields that steer sampling, transport, billing or storage
    refused: Mapping[str, str]  # fields that cannot be honoured, each with the remedy
    hosted: frozenset[str] = frozenset()  # fields that ask for a tool which the API's own server runs
