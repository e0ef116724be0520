"""What a template accepts, as plain data. `accepts.py` learns these values, and `adapting.py` acts on them."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from hfload.chat.request import AnyMessage, Fields, as_parts
from hfload.conventions import STRICT_CALL_ID_LENGTH

# How it takes a role's text: as a string, only as a list of parts, or (None) not at all.
ContentForm = Literal["string", "parts"] | None

# The ways to say that a message with calls has no text.
NoText = Literal["empty string", "null", "no key", "empty part", "empty list"]


# The keys that a tool may lack.
ToolKey = Literal["description", "parameters", "properties", "required", "parameter description"]

# What its variable for the answer's format takes: Chat Completions' response_format, the same with the schema as text
# (Command A), or that text alone (Solar Open).
AnswerSlot = Literal["format", "format with text", "text"]
ANSWER_SLOTS: tuple[AnswerSlot, ...] = ("format", "format with text", "text")
ANSWER_VARIABLE = "response_format"


def in_slot(slot: AnswerSlot, response_format: Fields) -> Fields | str:
    """A format in Chat Completions' shape, as the template takes it."""
    if slot == "text":
        return schema_text(response_format)
    if slot == "format with text" and "json_schema" in response_format:
        return response_format | {"json_schema": schema_text(response_format)}
    return response_format


def schema_text(response_format: Fields) -> str:
    """The format's schema as JSON, with the format's description if it has none of its own."""
    named = response_format.get("json_schema", {"schema": {"type": "object"}})
    described = {"description": named["description"]} if named.get("description") else {}
    return json.dumps(described | named["schema"], ensure_ascii=False)


@dataclass(frozen=True)
class ToolForm:
    """How it takes tools."""

    takes_wrapped: bool  # {"type": "function", "function": {"name": ...}}
    takes_bare: bool  # {"name": ...}
    prints_whole: bool = False  # it prints any schema as JSON, so every parameter is shown
    needs: frozenset[ToolKey] = frozenset()  # it fails on a tool that lacks one of these

    def shaped(self, tool: Fields) -> Fields:
        """The tool with or without the wrapper, where only one of the two works."""
        is_wrapped = type(tool.get("function")) is dict
        if is_wrapped and self.takes_bare and not self.takes_wrapped:
            function: Fields = tool["function"]
            return function
        if not is_wrapped and "name" in tool and not self.takes_bare:
            return {"type": "function", "function": tool}
        return tool


@dataclass(frozen=True)
class CallForm:
    """How a call must be passed to it. How it then writes the call is for `reply_format.CallFormat` to say.

    The defaults are those of a template that prints no calls.
    """

    is_printed: bool = False
    arguments_as_text: bool = False  # it prints the arguments as they are, so they must be JSON already
    no_text: NoText = "empty string"
    takes_parallel_calls: bool = False
    takes_short_ids: bool = True
    takes_long_ids: bool = True  # Mistral's templates insist on nine characters, and OpenAI's ids are longer
    takes_last_call_without_id: bool = True  # that is, one that no result refers to
    prints_id_for_name: bool = False  # Kimi K2 prints only a call's id, and expects the name in it
    unescaped_quote: str | None = None  # LFM2 writes f(a='x') and escapes nothing in x; "" for f(a=x)

    @property
    def minds_ids(self) -> bool:
        """Whether a call's id may have to be made up or replaced."""
        takes_any = self.takes_short_ids and self.takes_long_ids and self.takes_last_call_without_id
        return self.prints_id_for_name or not takes_any

    def takes_id(self, call_id: object) -> bool:
        if call_id is None and not self.takes_last_call_without_id:
            return False
        length = len(call_id) if isinstance(call_id, str) else 0
        if length < STRICT_CALL_ID_LENGTH:
            return self.takes_short_ids
        return length == STRICT_CALL_ID_LENGTH or self.takes_long_ids

    def without_text(self, message: AnyMessage) -> Fields:
        """The message with no text, said in the way that the template accepts."""
        if self.no_text == "no key":
            return {key: value for key, value in message.items() if key != "content"}
        contents = {"empty string": "", "null": None, "empty part": as_parts(""), "empty list": []}
        return {**message, "content": contents[self.no_text]}

    def sample(self, *calls: Fields) -> Fields:
        """An assistant's message that holds these sample calls in this form."""
        if self.arguments_as_text:
            calls = tuple(with_arguments(call, json.dumps(call["function"]["arguments"])) for call in calls)
        return self.without_text({"role": "assistant", "content": "", "tool_calls": list(calls)})


def with_arguments(call: Fields, arguments: object) -> Fields:
    return {**call, "function": {**call["function"], "arguments": arguments}}


@dataclass(frozen=True)
class TextPlace:
    """Where the text beside calls goes, on a template that does not print it there. The examples are Solar Open's."""

    is_reasoning: bool = False  # it follows the reasoning, as Command R7B's plan for its calls does. Otherwise:
    before: str = ""  # <|content|>
    after: str = ""  # <|end|><|begin|>assistant
    call_opening: str = ""  # the markers that it stands in front of: <|tool_calls|><|tool_call:begin|>


@dataclass(frozen=True)
class ResultForm:
    """How it takes a tool's result."""

    needs_name: bool = False  # it fails on a result that does not name its tool
    looks_up_name: bool = False  # for such a result it searches all the calls for its id, and may find none
    takes_several: bool = True  # the results of two calls in one message
    needs_a_reply: bool = False  # it fails if the user speaks next, unless a reply comes between
    linked_by_id: bool = False  # it prints the id beside both call and result, so their order does not matter
    needs_unique_ids: bool = False  # it finds a result's call by its id, and so mixes up calls that share one
    prints_errors: bool = False  # it reads Anthropic's is_error
    quotes_text: bool = False  # it prints every result as JSON, a string too, as Llama 3.1 does
    makes_a_field: bool = False  # that is a field of its own JSON, {"output": "..."}, so it must stay a string
    formats_dicts: bool = False  # it has a notation of its own for a dict, or that JSON
    parted_by_commas: bool = False  # nothing else stands between two results, as in Apertus' [sun, rain]

    @property
    def quotes_json(self) -> bool:
        """Whether a result that is JSON text would be encoded a second time, for no reason."""
        return self.quotes_text and not self.makes_a_field

    def encodes(self, data: Any) -> bool:
        """Whether a result that was given as this dict or list should reach the template as that."""
        return self.formats_dicts and (self.quotes_text or (isinstance(data, dict) and bool(data)))


@dataclass(frozen=True)
class ReasoningForm:
    """How it takes the assistant's reasoning."""

    key: str | None  # the message's key under which it prints reasoning
    as_part: bool  # it prints a part {"type": "thinking", "thinking": ...} of the content, as Magistral does
    tags: tuple[str, str] | None  # those that its source puts around reasoning, such as <think> and </think>
