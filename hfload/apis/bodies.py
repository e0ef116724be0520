"""Read a whole request body, by the table in its API's file.

Gateways and SDKs carry fields from one API into another, so a setting that is not in its own API's place is also looked
for in the others'.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from hfload.apis import anthropic, chat_completions, responses
from hfload.apis.wire_format import BodySetting, WireFormat
from hfload.chat.rendering import TemplateSet
from hfload.chat.request import AnswerSettings, Api, Envelope, Fields, ReplySettings, Request, Thinking
from hfload.chat.request.dialects import has_blocks
from hfload.chat.request.plain_data import (
    MAX_KEYS,
    MAX_MESSAGES,
    MAX_PARTS,
    MAX_TOOLS,
    as_list,
    fields_of,
    present_fields,
    too_many,
)
from hfload.chat.request.request import read_thinking, thinking_for_budget
from hfload.errors import ArgumentError, MessageError, nearest, require_choice, show
from hfload.notes import Note

FORMATS = {format.api: format for format in (chat_completions.FORMAT, responses.FORMAT, anthropic.FORMAT)}

# The fields that shape the prompt in the same way in every API that has them.
_COMMON_FIELDS = (
    *("messages", "input", "tools", "functions", "documents", "chat_template_kwargs"),
    *("add_generation_prompt", "continue_final_message", "modalities", "truncation"),
)
_SETTING_FIELDS = {path.partition(".")[0] for format in FORMATS.values() for path in format.settings}
FIELDS_READ = frozenset({*_COMMON_FIELDS, *_SETTING_FIELDS, "model", "stream"})
PASSED_OVER = frozenset().union(*(format.passed_over for format in FORMATS.values()))
REFUSED = {field: remedy for format in FORMATS.values() for field, remedy in format.refused.items()}
HOSTED = frozenset().union(*(format.hosted for format in FORMATS.values()))
_HARMLESS = (FIELDS_READ | PASSED_OVER) - {"modalities", "truncation", "text"}

# Those whose loss a user would not notice at once. A field that is nearly one of them is a misspelling.
_WORTH_A_GUESS = ("instructions", "system", "tools", "documents", "response_format", "chat_template_kwargs")
_NEAR_MISS = 0.88
_LONGEST_MISSPELLING = 30
_MAX_STOPS = 1000
_SYSTEM_FIELDS = ("system", "instructions")
_ANTHROPIC_FIELDS = ("system", "stop_sequences", "output_config", "anthropic_version")
_LOGPROBS = "message.output_text.logprobs"  # how Responses asks for them
_UNSET: tuple[Any, ...] = (None, "", [], {})  # what clients send for a setting that their user left alone
_OWN_EFFORT = ("default", "auto")  # gateways' words for leaving it to the model
_COUNTS = ("max_tokens", "top_logprobs", "thinking_budget")
_ANY_CALLS = ReplySettings()
_ONE_CALL = ReplySettings(parallel_calls=False)

# Each setting that a body has: its value, and its path for an error.
_Values = dict[BodySetting, Any]
_Paths = dict[BodySetting, str]


def read_body(
    templates: TemplateSet, given: Any, api: Api | None, options: Mapping[str, Any], *, text_only: bool = False
) -> Request:
    """The request that a body makes. `options` win over what it says, and their variables join its own.

    With `text_only`, for an engine that is given nothing but ids, a line of text stands for each image in a result.

    Raises:
        MessageError, ArgumentError: Either names the field that is malformed or cannot be honoured.
    """
    body = present_fields(given, "the body", "the request's parsed JSON, a dict with 'messages' or 'input'")
    notes = _check_fields(body)
    if api is not None:
        require_choice("api", api, tuple(FORMATS))
    if ("messages" in body) == ("input" in body):
        raise MessageError(f"the body must have either 'messages' or 'input', and has {show(list(body))}")
    field = "messages" if "messages" in body else "input"
    messages = body.pop(field)
    if field == "input" and isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    messages = as_list(messages, field, "a list of messages")
    tools = _tools(body)
    format = FORMATS[api or _guess_api(body, field, messages, tools or [])]
    if field != format.messages:
        raise MessageError(f"the body has {field!r}, but one of the API {api!r} has {format.messages!r}; rename it")

    values, paths = _find_settings(body, format)
    system = [(field, body[field]) for field in _SYSTEM_FIELDS if body.get(field)]
    answer = _answer_settings(body, values, paths, format.api)
    reply = _reply_settings(values, paths)
    thinking = _thinking(values, paths)
    envelope = Envelope(field, system, thinking, values.get("tool_choice"), reply, answer, notes, text_only)
    request = templates.read(messages, _options(body, tools, options, templates), envelope)

    may_be_anthropics = api is None and format.api == "chat" and "max_tokens" in body  # which both APIs have
    if may_be_anthropics and request.add_generation_prompt and request.messages[-1]["role"] == "assistant":
        text = "the last message is the assistant's, and gets a new reply; to continue it, pass api='anthropic'"
        return request._replace(notes=(*request.notes, Note("last_reply_closed", text)))
    return request


def _guess_api(body: Fields, field: str, messages: list[Any], tools: list[Any]) -> Api:
    """A body is Anthropic's only if it has something that OpenAI's cannot have."""
    if field == "input":
        return "responses"
    if not body.keys().isdisjoint(_ANTHROPIC_FIELDS) or "budget_tokens" in fields_of(body.get("thinking")):
        return "anthropic"
    for tool in tools[:MAX_TOOLS]:
        if "input_schema" in (tool if type(tool) is dict else fields_of(tool)):
            return "anthropic"
    part_count = 0
    for message in messages[:MAX_MESSAGES]:
        fields = message if type(message) is dict else fields_of(message)
        if type(fields.get("content")) is list:
            part_count += len(fields["content"])
            if part_count <= MAX_PARTS and has_blocks(fields):  # past any of these limits, reading refuses the body
                return "anthropic"
    return "chat"


# Fields that are not read


def _check_fields(body: Fields) -> list[Note]:
    """Refuse what cannot be honoured, and note what is not followed. An empty value asks for nothing."""
    if _HARMLESS.issuperset(body):
        return []
    notes = []
    for field in sorted(body.keys() - _HARMLESS):
        value = body[field]
        if not value or value == {"type": "disabled"}:
            continue
        if field == "modalities":
            if value != ["text"]:
                raise ArgumentError(f"the body's 'modalities' cannot be honoured: {REFUSED['audio']}")
        elif field == "text":
            if "verbosity" in fields_of(value):
                notes.append(_not_followed("text.verbosity"))
        elif field in REFUSED:
            raise ArgumentError(f"the body's {field!r} cannot be honoured: {REFUSED[field]}")
        elif field in HOSTED:
            text = f"the body's {field!r} is left out, since only its API's own server can run such tools"
            notes.append(Note("hosted_tool_left_out", text))
        elif len(field) <= _LONGEST_MISSPELLING and (guess := _misspelled(field)) and guess not in body:
            raise ArgumentError(f"the body has the unknown field {show(field)}; did you mean {guess!r}?")
        elif (field, value) != ("truncation", "disabled"):
            notes.append(_not_followed(field))
    return notes


@lru_cache(maxsize=MAX_KEYS)
def _misspelled(field: str) -> str | None:
    return nearest(field, _WORTH_A_GUESS, _NEAR_MISS)


def _not_followed(field: str) -> Note:
    return Note("field_not_followed", f"the body's field {show(field)} is not followed")


# What shapes the prompt


def _tools(body: Fields) -> list[Any] | None:
    if "tools" not in body and "functions" not in body:
        return None
    tools = as_list(body.get("tools", []), "tools", "a list of tools")
    if "functions" not in body:  # OpenAI's name before tools
        return tools
    functions = as_list(body["functions"], "functions", "a list of functions")
    return [*tools, *({"type": "function", "function": function} for function in functions)]


def _options(body: Fields, tools: list[Any] | None, given: Mapping[str, Any], templates: TemplateSet) -> Fields:
    """The body's `RenderOptions`, under the caller's own."""
    options = {"tools": tools, "documents": body.get("documents"), "variables": body.get("chat_template_kwargs")}
    if not given.get("continue_final_message") and not given.get("add_generation_prompt"):
        options["add_generation_prompt"] = body.get("add_generation_prompt")
        options["continue_final_message"] = body.get("continue_final_message")
    for name, value in given.items():
        if value is not None:
            options[name] = value
    if "chat_template_kwargs" in body and isinstance(variables := body["chat_template_kwargs"], Mapping):
        for name in templates.token_names.intersection(variables):
            # Such a variable is printed as tokens and never escaped, which only the server may ask for.
            raise ArgumentError(f"the body's chat_template_kwargs cannot set the special token {name!r}; leave it out")
        if isinstance(given.get("variables"), Mapping):
            options["variables"] = {**variables, **given["variables"]}
    return options


# Settings


class _Place(NamedTuple):
    """Where a body may have a setting."""

    rank: int  # of two places for one setting, the lower wins
    path: str  # "reasoning.effort"
    field: str
    key: str  # inside the field, or ""
    setting: BodySetting


def _places_for(format: WireFormat) -> dict[str, list[_Place]]:
    """The places in each field. Those of this API rank before the others'."""
    settings = dict(format.settings)
    for other in FORMATS.values():
        settings |= other.settings
    by_field: dict[str, list[_Place]] = {}
    for rank, (path, setting) in enumerate(settings.items()):
        field, _, key = path.partition(".")
        by_field.setdefault(field, []).append(_Place(rank, path, field, key, setting))
    return by_field


_PLACES = {api: _places_for(format) for api, format in FORMATS.items()}


def _find_settings(body: Fields, format: WireFormat) -> tuple[_Values, _Paths]:
    candidates = []
    by_field = _PLACES[format.api]
    for field in _SETTING_FIELDS.intersection(body):
        candidates += by_field[field]
    values: _Values = {}
    paths: _Paths = {}
    for _, path, field, key, setting in sorted(candidates):
        value = fields_of(body[field]).get(key) if key else body[field]
        if value not in _UNSET and setting not in values:
            values[setting] = _count(value, path) if setting in _COUNTS else value
            paths[setting] = path
    return values, paths


def _count(value: Any, path: str) -> int | None:
    """A number of tokens. llama.cpp's clients send -1 for no limit."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, int) or value < -1:
        raise ArgumentError(f"the body's {path!r} is {show(value)}; pass a whole number of tokens")
    return None if value == -1 else value


def _thinking(values: _Values, paths: _Paths) -> Thinking | None:
    """Switching it off outranks an effort, which outranks a budget, which outranks switching it on."""
    switch = None
    if "thinking" in values:
        fields = fields_of(values["thinking"])  # Anthropic's {"type": "enabled", "budget_tokens": 1024}
        switch = fields.get("type") != "disabled" if fields else read_thinking(values["thinking"], paths["thinking"])
    if switch is False:
        return False
    if "effort" in values and values["effort"] not in _OWN_EFFORT:
        return read_thinking(values["effort"], paths["effort"])
    budget = values.get("thinking_budget")
    return switch if budget is None else thinking_for_budget(budget)


def _reply_settings(values: _Values, paths: _Paths) -> ReplySettings:
    one_call_only = values.get("parallel_calls") is False or values.get("one_call_only")
    reply = _ONE_CALL if one_call_only else _ANY_CALLS
    if "format" not in values:
        return reply
    return reply.with_format(values["format"], f"the body's {paths['format']!r}")


def _answer_settings(body: Fields, values: _Values, paths: _Paths, api: Api) -> AnswerSettings:
    top_logprobs = values.get("top_logprobs") or 0
    included = values.get("include")
    has_logprobs = values.get("logprobs") or top_logprobs or (isinstance(included, list) and _LOGPROBS in included)
    return AnswerSettings(
        api=api,
        model=str(body.get("model", "")),
        stop=_stops(values["stop"], paths["stop"]) if values.get("stop") else (),
        max_tokens=values.get("max_tokens"),
        logprobs=top_logprobs if has_logprobs else None,
        stream=bool(body.get("stream")),
        include_usage=bool(values.get("include_usage")),
        thinking_budget=values.get("thinking_budget"),
        fields=body,
    )


def _stops(given: Any, path: str) -> tuple[str, ...]:
    stops = (given,) if isinstance(given, str) else given
    if not isinstance(stops, list | tuple) or not all(isinstance(text, str) for text in stops):
        raise ArgumentError(f"the body's {path!r} is {show(given)}; pass a string or a list of strings")
    if len(stops) > _MAX_STOPS:
        raise too_many("stop strings", _MAX_STOPS)
    return tuple(filter(None, stops))
