"""OpenAI's Responses."""

from typing import Any, NamedTuple

from hfload.apis.wire_format import NO_STATE, WireFormat
from hfload.apis.writing import ApiError, Conclusion, Part, Writer, new_id, openai_error
from hfload.chat.request import AnswerSettings, Fields

FORMAT = WireFormat(
    api="responses",
    messages="input",
    settings={
        "instructions": "system",
        "tool_choice": "tool_choice",
        "parallel_tool_calls": "parallel_calls",
        "text.format": "format",
        "reasoning.effort": "effort",
        "max_output_tokens": "max_tokens",
        "top_logprobs": "top_logprobs",
        "include": "include",
    },
    passed_over=frozenset(
        {"background", "background_options", "max_tool_calls", "storage_routing", "access_programs", "client_metadata"}
    ),
    refused={
        "previous_response_id": NO_STATE,
        "conversation": NO_STATE,
        "prompt": "hfload keeps no stored prompts, and plain text is for `encode`; send messages or input",
    },
)


# Its answers

# What a response repeats of its request, with the values that stand where the request has none.
_ECHOED: Fields = {
    "instructions": None,
    "max_output_tokens": None,
    "metadata": {},
    "parallel_tool_calls": True,
    "reasoning": None,
    "temperature": None,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "tools": [],
    "top_p": None,
}


class _BuiltInCall(NamedTuple):
    """The item for a call of a tool that the API defines and the client runs."""

    arguments_field: str
    required: tuple[str, ...]  # a call that lacks one of these arguments cannot be such an item
    fixed_arguments: Fields = {}  # noqa: RUF012
    fixed_fields: Fields = {}  # noqa: RUF012


_BUILT_IN_CALLS = {
    "tool_search": _BuiltInCall("arguments", (), fixed_fields={"execution": "client"}),
    "local_shell": _BuiltInCall("action", ("command",), fixed_arguments={"type": "exec", "env": {}}),
    "shell": _BuiltInCall("action", ("commands",)),
    "apply_patch": _BuiltInCall("operation", ("type", "path")),
}
_ITEM_ID_PREFIXES = {"reasoning": "rs_", "text": "msg_", "call": "fc_"}
# For each type of item that is streamed: the name of its events, and the field in which the last has the whole text.
_STREAMED_ITEMS = {
    "reasoning": ("reasoning_text", "text"),
    "message": ("output_text", "text"),
    "function_call": ("function_call_arguments", "arguments"),
    "custom_tool_call": ("custom_tool_call_input", "input"),
}


class ResponsesWriter(Writer):
    """A `response` with an output item for each part, and its events."""

    id_prefix = "resp_"
    error_body = staticmethod(openai_error)

    def __init__(self, settings: AnswerSettings, prompt_tokens: int) -> None:
        super().__init__(settings, prompt_tokens)
        self._sequence_number = -1
        self._output_index = -1
        self._item_type = ""
        self._place: Fields = {}  # what says, in an event, which item and content it is about

    def _event(self, name: str, **fields: Any) -> Fields:
        self._sequence_number += 1
        return {"type": f"response.{name}", "sequence_number": self._sequence_number, **fields}

    def start(self) -> list[Fields]:
        return [self._event(name, response=self._response("in_progress")) for name in ("created", "in_progress")]

    def keep_alive(self) -> list[Fields]:
        return [self._event("in_progress", response=self._response("in_progress"))]

    def open(self, part: Part) -> list[Fields]:
        part.id = new_id(_ITEM_ID_PREFIXES[part.kind])
        item = _item(part, "in_progress")
        self._output_index += 1
        self._item_type = item["type"]
        self._place = {"item_id": part.id, "output_index": self._output_index}
        if part.kind == "call":
            empty = {"input": ""} if "input" in item else {}
            return [self._event("output_item.added", output_index=self._output_index, item=item | empty)]
        self._place["content_index"] = 0
        return [
            self._event("output_item.added", output_index=self._output_index, item=item | {"content": []}),
            self._event("content_part.added", **self._place, part=item["content"][0]),
        ]

    def add(self, part: Part, piece: str, logprobs: list[Fields]) -> list[Fields]:
        if self._item_type not in _STREAMED_ITEMS:
            return []
        name, _ = _STREAMED_ITEMS[self._item_type]
        event = self._event(f"{name}.delta", **self._place, delta=piece)
        if part.kind == "text":
            event["logprobs"] = logprobs
        elif part.freeform_input is not None:
            event["delta"] = part.freeform_input
        return [event]

    def close(self, part: Part) -> list[Fields]:
        item = _item(part, "incomplete" if part.is_broken else "completed")
        events = []
        if self._item_type in _STREAMED_ITEMS:
            name, field = _STREAMED_ITEMS[self._item_type]
            events.append(self._event(f"{name}.done", **self._place, **{field: item.get(field, part.text)}))
        if part.kind == "text":
            events[-1]["logprobs"] = part.logprobs
        if part.kind != "call":
            events.append(self._event("content_part.done", **self._place, part=item["content"][0]))
        return [*events, self._event("output_item.done", output_index=self._output_index, item=item)]

    def finish(self, parts: list[Part], conclusion: Conclusion) -> list[Fields]:
        response = self.body(parts, conclusion)
        return [self._event(response["status"], response=response)]

    def fail(self, error: ApiError) -> list[Fields]:
        """OpenAI's SDK raises at an event that has an "error", and other clients wait for the failed response."""
        fields = {"code": error.code or "server_error", "message": str(error)}
        return [
            self._event("error", **fields, param=None, **self.error_body(error)) | {"type": "error"},
            self._event("failed", response=self._response("failed") | {"error": fields | {"code": "server_error"}}),
        ]

    def body(self, parts: list[Part], conclusion: Conclusion) -> Fields:
        response = self._response("completed")
        response["output"] = _items(parts)
        if conclusion.reason == "length":
            response |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
            if parts and parts[-1].kind != "call":
                response["output"][-1]["status"] = "incomplete"
        response["usage"] = {
            "input_tokens": self.prompt_tokens,
            "input_tokens_details": {"cached_tokens": conclusion.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": conclusion.reply_tokens,
            "output_tokens_details": {"reasoning_tokens": conclusion.reasoning_tokens},
            "total_tokens": self.prompt_tokens + conclusion.reply_tokens,
        }
        return response | conclusion.extra_fields()

    def _response(self, status: str) -> Fields:
        return {
            "id": self.id,
            "object": "response",
            "created_at": self.created,
            "model": self.settings.model,
            "status": status,
            "error": None,
            "incomplete_details": None,
            "output": [],
            "usage": None,
            "store": False,
            **{field: self.settings.fields.get(field, default) for field, default in _ECHOED.items()},
        }


def _items(parts: list[Part]) -> list[Fields]:
    """The text of a broken call joins the message before it. Sent back, two messages in a row would be two replies."""
    items: list[Fields] = []
    for part in parts:
        item = _item(part, "completed")
        if items and items[-1]["type"] == item["type"] == "message":
            items[-1]["content"] += item["content"]
        else:
            items.append(item)
    return items


def _item(part: Part, status: str) -> Fields:
    item = {"id": part.id, "status": status}
    if part.kind == "reasoning":
        return {"type": "reasoning", **item, "summary": [], "content": [{"type": "reasoning_text", "text": part.text}]}
    if part.kind == "text":
        content = {"type": "output_text", "text": part.text, "annotations": [], "logprobs": list(part.logprobs)}
        return {"type": "message", **item, "role": "assistant", "content": [content]}
    return item | _call_fields(part)


def _call_fields(call: Part) -> Fields:
    """A call in its tool's own kind. One that does not fit that kind stays a function's, for the client to refuse."""
    origin = call.origin
    built_in = _BUILT_IN_CALLS.get(origin.kind)
    if built_in and all(name in call.arguments for name in built_in.required):
        arguments = {built_in.arguments_field: built_in.fixed_arguments | call.arguments}
        return {"type": f"{origin.kind}_call", "call_id": call.call_id, **arguments, **built_in.fixed_fields}
    named = {"call_id": call.call_id, "name": origin.name}
    if origin.namespace:
        named["namespace"] = origin.namespace
    if call.freeform_input is not None:
        return {"type": "custom_tool_call", **named, "input": call.freeform_input}
    return {"type": "function_call", **named, "arguments": call.text}
