"""Read a whole request body of OpenAI's Chat Completions or Responses API, or of Anthropic's Messages.

Their fields hardly overlap, so each field is read for what it means in the API that has it. The APIs need telling apart
for one thing only: a last message from the assistant, which Anthropic continues and OpenAI answers.
"""

from typing import Any, NamedTuple

from hfload.chat.request.body_fields import PASSED_OVER, REFUSED
from hfload.chat.request.form import Fields
from hfload.chat.request.options import read_thinking
from hfload.chat.request.plain_data import as_dict, as_list, checked_data, present_fields
from hfload.chat.request.reply_settings import ReplySettings, ToolChoice, read_tool_choice
from hfload.chat.request.shapes import has_blocks
from hfload.errors import ArgumentError, MessageError, nearest, show
from hfload.notes import Note

FIELDS_READ = (
    *("messages", "input", "system", "instructions", "documents", "tools", "functions"),
    *(
        "tool_choice",
        "function_call",
        "parallel_tool_calls",
        "response_format",
        "text",
        "output_config",
        "output_format",
    ),
    *("reasoning_effort", "reasoning", "thinking", "enable_thinking", "chat_template_kwargs"),
    *("add_generation_prompt", "continue_final_message", "modalities", "truncation"),
)
_ANTHROPIC_FIELDS = ("system", "stop_sequences", "output_config", "anthropic_version")
_FUNCTION_TYPES = (None, "function")
_ANY_OBJECT = {"type": "object"}
_NEAR_MISS = 0.85  # how alike an unknown field must be to one that is read, to count as a misspelling


class Body(NamedTuple):
    messages: list[Any]
    options: Fields  # `RenderOptions`
    tool_choice: Any  # as given; it is checked against the tools once those have been read
    reply: ReplySettings
    notes: list[Note]

    def reply_for(self, tools: list[Fields], default: ToolChoice) -> ReplySettings:
        choice = default if self.tool_choice is None else read_tool_choice(self.tool_choice, tools)
        return self.reply._replace(tool_choice=choice)


def read_body(given: Any) -> Body:
    """Raises `MessageError` or `ArgumentError`, which names the field that is malformed or cannot be honoured."""
    body = present_fields(given, "the body", "the request's parsed JSON, a dict with 'messages' or 'input'")
    notes = _check_fields(body)
    messages = _messages(body)
    tools = _tools(body)
    options = {
        "tools": tools,
        "documents": body.get("documents"),
        "thinking": _thinking(body),
        "variables": body.get("chat_template_kwargs"),
        **_ending(body, messages, _is_anthropics(body, messages, tools or []), notes),
    }
    tool_choice = body.get("tool_choice", body.get("function_call"))
    one_call_only = body.get("parallel_tool_calls") is False or _inner(body, "tool_choice", "disable_parallel_tool_use")
    reply = ReplySettings(parallel_calls=not one_call_only, json_schema=_answer_schema(body))
    return Body(messages, options, tool_choice, reply, notes)


def _inner(body: Fields, field: str, key: str) -> Any:
    """`body[field][key]`, or None."""
    return (as_dict(body.get(field)) or {}).get(key)


def _check_fields(body: Fields) -> list[Note]:
    """Refuse what cannot be honoured, and note what is not followed."""
    not_followed = []
    for field, value in body.items():
        if field in REFUSED and value:
            raise ArgumentError(f"the body's {field!r} cannot be honoured: {REFUSED[field]}")
        if field in PASSED_OVER or field in REFUSED or field in FIELDS_READ:
            continue
        if guess := nearest(field, [name for name in FIELDS_READ if name not in body], _NEAR_MISS):
            raise ArgumentError(f"the body has the unknown field {show(field)}; did you mean {guess!r}?")
        not_followed.append(field)
    if body.get("modalities", ["text"]) != ["text"]:
        raise ArgumentError(f"the body's 'modalities' cannot be honoured: {REFUSED['audio']}")
    if body.get("truncation", "disabled") != "disabled":
        not_followed.append("truncation")
    if _inner(body, "text", "verbosity"):
        not_followed.append("text.verbosity")
    return [Note("field_not_followed", f"the body's field {show(field)} is not followed") for field in not_followed]


def _messages(body: Fields) -> list[Any]:
    """The messages or items, after any system text."""
    if ("messages" in body) == ("input" in body):
        raise MessageError(f"the body must have either 'messages' or 'input', and has {show(list(body))}")
    if isinstance(body.get("input"), str):
        messages = [{"role": "user", "content": body["input"]}]
    else:
        field = "messages" if "messages" in body else "input"
        messages = as_list(body[field], field, "a list of messages")
        if not messages:
            raise MessageError(f"{field} is empty; pass at least one message")
    system = [{"role": "system", "content": body[field]} for field in ("system", "instructions") if body.get(field)]
    return [*system, *messages]


def _ending(body: Fields, messages: list[Any], is_anthropics: bool, notes: list[Note]) -> Fields:
    """The options that say how the prompt ends. A body asks for a reply, whoever spoke last."""
    stated: Fields = {
        field: body[field] for field in ("add_generation_prompt", "continue_final_message") if field in body
    }
    if stated.get("continue_final_message"):
        return stated
    last = as_dict(messages[-1]) or {}
    if not stated and last.get("role") == "assistant" and not last.get("prefix") and not last.get("partial"):
        if is_anthropics:
            return {"continue_final_message": True}
        if "max_tokens" in body:  # which both APIs have
            text = 'the last message is the assistant\'s, and gets a new reply; to continue it, give it "prefix": true'
            notes.append(Note("last_reply_closed", text))
    return {"add_generation_prompt": True, **stated}


def _is_anthropics(body: Fields, messages: list[Any], tools: list[Any]) -> bool:
    if any(field in body for field in _ANTHROPIC_FIELDS) or _inner(body, "thinking", "budget_tokens"):
        return True
    if any("input_schema" in (as_dict(tool) or {}) for tool in tools):
        return True
    return any(has_blocks(message if type(message) is dict else as_dict(message) or {}) for message in messages)


def _tools(body: Fields) -> list[Any] | None:
    if "tools" not in body and "functions" not in body:
        return None
    functions = as_list(body.get("functions", []), "functions", "a list of functions")  # OpenAI's name before tools
    tools = as_list(body.get("tools", []), "tools", "a list of tools")
    for index, tool in enumerate(tools):
        fields = as_dict(tool) or {}
        if fields.get("type") not in _FUNCTION_TYPES and "input_schema" not in fields:
            raise ArgumentError(
                f"tools[{index}] has the type {show(fields['type'])}, which cannot be honoured: a template can offer "
                "only functions; describe it as one"
            )
    return [*tools, *({"type": "function", "function": function} for function in functions)]


def _thinking(body: Fields) -> Any:
    """The value for `thinking=`. Switching it off outranks an effort, and an effort outranks switching it on."""
    switch = body.get("thinking", body.get("enable_thinking", _inner(body, "reasoning", "enabled")))
    if fields := as_dict(switch):  # Anthropic's {"type": "enabled", "budget_tokens": 1024}
        switch = fields.get("type") != "disabled"
    efforts = {
        "reasoning_effort": body.get("reasoning_effort"),
        "reasoning.effort": _inner(body, "reasoning", "effort"),
        "output_config.effort": _inner(body, "output_config", "effort"),
    }
    for field, effort in efforts.items():
        if effort is not None and switch is not False:
            try:
                return read_thinking(effort)
            except ArgumentError:
                raise ArgumentError(
                    f"{field}={show(effort)} is not known; pass 'none', 'low', 'medium' or 'high'"
                ) from None
    return switch


def _answer_schema(body: Fields) -> Fields | None:
    """The JSON schema that the answer must fit, wherever the API puts it."""
    formats = {
        "response_format": body.get("response_format"),
        "text.format": _inner(body, "text", "format"),
        "output_config.format": _inner(body, "output_config", "format"),
        "output_format": body.get("output_format"),
    }
    for field, given in formats.items():
        format = as_dict(given) or {}
        if given is None or format.get("type") == "text":
            continue
        if format.get("type") == "json_object":
            return dict(_ANY_OBJECT)
        schema = (as_dict(format.get("json_schema")) or format).get("schema")  # Chat Completions nests it
        if format.get("type") != "json_schema" or not isinstance(schema, dict):
            raise ArgumentError(
                f"the body's {field!r} is {show(given)}, which cannot be honoured; "
                "give it the type 'text', 'json_object', or 'json_schema' with a schema"
            )
        copy: Fields = checked_data(schema, [], field)
        return copy
    return None
