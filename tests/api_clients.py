"""A request in each of the three APIs, and what a client of each makes of an answer. The SDKs do the reading."""

import json
import ssl
from functools import cache
from typing import NamedTuple

import pytest
from support import PARAMETERS, TOOLS, U

APIS = ("chat", "responses", "anthropic")
PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "anthropic": "/v1/messages"}
HISTORY_FIELDS = {"chat": "messages", "responses": "input", "anthropic": "messages"}
LIMIT_FIELDS = {"chat": "max_completion_tokens", "responses": "max_output_tokens", "anthropic": "max_tokens"}
WEATHER = {
    "chat": TOOLS[0],
    "responses": {"type": "function", **TOOLS[0]["function"], "strict": False},
    "anthropic": {"name": "weather", "description": "The weather", "input_schema": PARAMETERS},
}
OSLO = '<call>{"name": "weather", "arguments": {"city": "Oslo"}}</call>'


def request(api, question="Weather?", limit=500, **fields):
    return {
        "model": "m",
        HISTORY_FIELDS[api]: [U(question)],
        LIMIT_FIELDS[api]: limit,
        "tools": [WEATHER[api]],
        **fields,
    }


class Seen(NamedTuple):
    """An answer as a client sees it. A part is ("reasoning", text), ("text", text) or (a tool's name, arguments)."""

    parts: list
    call_ids: list
    ending: str
    tokens: tuple  # of the prompt, of the reply, and of its reasoning
    cached_tokens: int


def seen(api, answer):
    """What the SDK's own type reads in a body, or in an object that the SDK made."""
    body = answer if isinstance(answer, dict) else answer.model_dump(exclude_unset=True, warnings=False)
    return {"chat": _seen_in_chat, "responses": _seen_in_response, "anthropic": _seen_in_message}[api](body)


def _seen_in_chat(body):
    whole = pytest.importorskip("openai.types.chat").ChatCompletion.model_validate(body, strict=True)
    [choice] = whole.choices
    message, usage = choice.message, whole.usage
    calls = message.tool_calls or []
    parts = [("reasoning", getattr(message, "reasoning_content", None)), ("text", message.content)]
    parts = [part for part in parts if part[1]]
    parts += [(call.function.name, json.loads(call.function.arguments)) for call in calls]
    tokens = (usage.prompt_tokens, usage.completion_tokens, usage.completion_tokens_details.reasoning_tokens)
    return Seen(
        parts, [call.id for call in calls], choice.finish_reason, tokens, usage.prompt_tokens_details.cached_tokens
    )


def _seen_in_response(body):
    whole = pytest.importorskip("openai.types.responses").Response.model_validate(body, strict=True)
    parts = []
    for item in whole.output:
        if item.type == "function_call":
            parts.append((item.name, json.loads(item.arguments)))
        else:
            parts.append(("text" if item.type == "message" else item.type, "".join(part.text for part in item.content)))
    call_ids = [item.call_id for item in whole.output if item.type == "function_call"]
    usage = whole.usage
    tokens = (usage.input_tokens, usage.output_tokens, usage.output_tokens_details.reasoning_tokens)
    return Seen(parts, call_ids, whole.status, tokens, usage.input_tokens_details.cached_tokens)


def _seen_in_message(body):
    whole = pytest.importorskip("anthropic.types").Message.model_validate(body, strict=True)
    parts = []
    for block in whole.content:
        if block.type == "tool_use":
            parts.append((block.name, block.input))
        else:
            parts.append(("text", block.text) if block.type == "text" else ("reasoning", block.thinking))
    call_ids = [block.id for block in whole.content if block.type == "tool_use"]
    usage = whole.usage
    cached = usage.cache_read_input_tokens
    tokens = (usage.input_tokens + cached, usage.output_tokens, usage.output_tokens_details.thinking_tokens)
    return Seen(parts, call_ids, whole.stop_reason, tokens, cached)


def accumulated(api, events):
    """What the SDK's own accumulator makes of a stream, each of whose events must be of the SDK's type."""
    adapter = pytest.importorskip("pydantic").TypeAdapter
    events = json.loads(json.dumps(events))
    if api == "chat":
        state = pytest.importorskip("openai.lib.streaming.chat").ChatCompletionStreamState()
        for chunk in adapter(list[pytest.importorskip("openai.types.chat").ChatCompletionChunk]).validate_python(
            events
        ):
            state.handle_chunk(chunk)
        return state.current_completion_snapshot
    if api == "responses":
        openai = pytest.importorskip("openai")
        streaming = pytest.importorskip("openai.lib.streaming.responses")
        state = streaming.ResponseStreamState(input_tools=openai.omit, text_format=openai.omit)
        typed = adapter(list[openai.types.responses.ResponseStreamEvent]).validate_python(events)
        assert [event.sequence_number for event in typed] == list(range(len(typed)))
        for event in typed:
            state.handle_event(event)
        return typed[-1].response
    types = pytest.importorskip("anthropic.types")
    accumulate = pytest.importorskip("anthropic.lib.streaming._messages").accumulate_event
    message, partial_json = None, {}
    for event in adapter(list[types.RawMessageStreamEvent]).validate_python(events):
        message = accumulate(event=event, current_snapshot=message, json_bufs=partial_json)
    return message


def sent_back(api, earlier, answer, text):
    """The next request of a client that keeps the history: with `text` as each call's result, or else as the user's."""
    body = answer if isinstance(answer, dict) else answer.model_dump(exclude_unset=True, warnings=False)
    body = json.loads(json.dumps(body))
    ids = seen(api, body).call_ids
    if api == "chat":
        reply = [body["choices"][0]["message"]]
        new = [{"role": "tool", "tool_call_id": id, "content": text} for id in ids]
    elif api == "responses":
        reply = body["output"]
        new = [{"type": "function_call_output", "call_id": id, "output": text} for id in ids]
    else:
        reply = [{"role": "assistant", "content": body["content"]}]
        results = [{"type": "tool_result", "tool_use_id": id, "content": text} for id in ids]
        new = [U(results)] if results else []
    field = HISTORY_FIELDS[api]
    return {**earlier, field: [*earlier[field], *reply, *(new or [U(text)])]}


def ask(url, api, body, stream=False, key="none", **options):
    """The answer that the API's own SDK gets from a server, or puts together from its stream."""
    sdk = pytest.importorskip("anthropic" if api == "anthropic" else "openai")
    required = {name: body[name] for name in ("model", HISTORY_FIELDS[api], LIMIT_FIELDS[api]) if name in body}
    arguments = {**required, "extra_body": body, **options}
    settings = {"api_key": key, "max_retries": 0, "timeout": 120}
    settings["http_client"] = sdk.DefaultHttpxClient(trust_env=False, verify=_no_certificates())
    with (
        sdk.Anthropic(base_url=url, **settings)
        if api == "anthropic"
        else sdk.OpenAI(base_url=f"{url}/v1", **settings) as client
    ):
        if api == "anthropic":
            if not stream:
                return client.messages.create(**arguments)
            with client.messages.stream(**arguments) as events:
                return events.get_final_message()
        if api == "responses":
            if not stream:
                return client.responses.create(**arguments)
            with client.responses.stream(**arguments) as events:
                return list(events)[-1].response
        if not stream:
            return client.chat.completions.create(**arguments)
        with client.chat.completions.stream(**arguments, stream_options={"include_usage": True}) as events:
            return events.until_done().current_completion_snapshot


@cache
def _no_certificates():
    """Loading the system's would take most of a request's time."""
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
