"""Answers in the three APIs. The SDKs' types and stream accumulators say whether they are right."""

import json
import math
from contextlib import suppress

import pytest
from api_clients import APIS, OSLO, accumulated, request, seen
from support import A, U, fixture

import hfload

tok = fixture()
ENDINGS = {
    "end": {"chat": "stop", "responses": "completed", "anthropic": "end_turn"},
    "calls": {"chat": "tool_calls", "responses": "completed", "anthropic": "tool_use"},
    "length": {"chat": "length", "responses": "incomplete", "anthropic": "max_tokens"},
}
every_api = pytest.mark.parametrize("api", APIS)


def answered(api, reply, body=None, reason=None, **fields):
    """The finished answer to a reply that is pushed id by id, and its events."""
    body = body or request(api, stream_options={"include_usage": True}, **fields)
    answer = tok.answer(tok.tokenize_request(body, api=api))
    events = [event for id in tok.encode(reply) for event in answer.push(id)]
    return answer, events + answer.finish(reason)


@every_api
@pytest.mark.parametrize(
    ("reply", "parts", "ending"),
    [
        ("Hi 🙂 日本語<|end|>", [("text", "Hi 🙂 日本語")], "end"),
        ("<|end|>", [], "end"),
        ("<think>Hm</think>Hi<|end|>", [("reasoning", "Hm"), ("text", "Hi")], "end"),
        ("<think>So the", [("reasoning", "So the")], "length"),
        (
            f"{OSLO}{OSLO.replace('Oslo', 'Å')}<|end|>",
            [("weather", {"city": "Oslo"}), ("weather", {"city": "Å"})],
            "calls",
        ),
        (
            f"<think>Hm</think>See.{OSLO}<|end|>",
            [("reasoning", "Hm"), ("text", "See."), ("weather", {"city": "Oslo"})],
            "calls",
        ),
    ],
)
def test_the_body_and_the_stream_hold_the_same_reply(api, reply, parts, ending):
    answer, events = answered(api, reply)
    whole = seen(api, answer.body)
    assert (whole.parts, whole.ending) == (parts, ENDINGS[ending][api])
    assert len(set(whole.call_ids)) == len(whole.call_ids)
    assert seen(api, accumulated(api, events)) == whole
    assert answer.body["model"] == "m"


@pytest.mark.parametrize("api", ["responses", "anthropic"])
def test_parts_stay_in_the_order_written(api):
    answer, _ = answered(api, f"Before.{OSLO}After.<|end|>")
    before, call, after = seen(api, answer.body).parts
    assert (before, call[0], after[1].strip()) == (("text", "Before."), "weather", "After.")


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_arguments_are_sent_while_they_are_written(api):
    answer = tok.answer(tok.tokenize_request(request(api), api=api))
    [pieces] = streamed_arguments(api, answer.push(tok.encode(OSLO.partition("lo")[0])))
    assert "".join(pieces) == '{"city": "Os'


@every_api
def test_usage(api):
    chat = tok.tokenize_request(request(api), api=api)
    reasoning, rest = tok.encode("<think>So the fox</think>"), tok.encode("Hi<|end|>")
    answer = tok.answer(chat)
    answer.push([*reasoning, *rest, *tok.encode("past the end")])
    assert answer.stopped
    answer.finish(cached_tokens=7)
    whole = seen(api, answer.body)
    assert (whole.tokens, whole.cached_tokens) == ((len(chat.ids), len(reasoning + rest), len(reasoning)), 7)
    assert answer.ids == reasoning + rest


@every_api
def test_the_token_limit_ends_the_reply(api):
    ids = tok.encode("the red fox ran<|end|>")
    answer, _ = answered(api, "the red fox ran<|end|>", limit=2, reason="stop")
    whole = seen(api, answer.body)
    assert (whole.parts, whole.ending, whole.tokens[1]) == ([("text", tok.decode(ids[:2]))], ENDINGS["length"][api], 2)
    answer, _ = answered(api, "the red fox ran<|end|>", limit=len(ids))
    assert seen(api, answer.body).ending == ENDINGS["end"][api]
    answer, _ = answered(api, "Hi<|turn|>", limit=2, reason="length")  # a control token, but no stop
    assert seen(api, answer.body).ending == ENDINGS["length"][api]


def test_the_stop_string_that_matched():
    answer, events = answered("anthropic", "the red fox ran", stop_sequences=["ran", "fox"])
    for message in (answer.body, accumulated("anthropic", events).model_dump(warnings=False)):
        assert (message["stop_reason"], message["stop_sequence"]) == ("stop_sequence", "fox")
        assert message["content"][0]["text"] == "the red "
    [choice] = answered("chat", "the red fox ran", stop="fox")[0].body["choices"]
    assert (choice["message"]["content"], choice["finish_reason"], choice["stop_reason"]) == ("the red ", "stop", "fox")


@pytest.mark.parametrize(
    ("reason", "ending"), [(None, "length"), ("stop", "stop"), ("eos", "stop"), ("limit", "length")]
)
def test_the_engines_own_reason(reason, ending):
    assert seen("chat", answered("chat", "Hi", reason=reason)[0].body).ending == ending


def test_a_prefill_is_not_sent_again():
    body = {"model": "m", "max_tokens": 9, "messages": [U("Which?"), A("the red")]}
    answer, events = answered("anthropic", " fox<|end|>", body)
    assert (
        seen("anthropic", answer.body).parts
        == seen("anthropic", accumulated("anthropic", events)).parts
        == [("text", " fox")]
    )
    assert answer.response.message["content"] == "the red fox"


def streamed_arguments(api, events):
    """The text of each call's arguments, as a client that ignores how the stream ends would gather it."""
    by_call = {}
    for event in events:
        if api == "chat":
            for call in (call for choice in event.get("choices", []) for call in choice["delta"].get("tool_calls", [])):
                by_call.setdefault(call["index"], []).append(call["function"]["arguments"])
        elif event["type"] == "response.function_call_arguments.delta":
            by_call.setdefault(event["output_index"], []).append(event["delta"])
        elif "partial_json" in event.get("delta", {}) and api == "anthropic":
            by_call.setdefault(event["index"], []).append(event["delta"]["partial_json"])
    return list(by_call.values())


def runnable(api, events):
    """The arguments that the SDKs' forgiving parser gets out of the stream."""
    jiter = pytest.importorskip("jiter")
    calls = []
    for pieces in streamed_arguments(api, events):
        with suppress(ValueError):
            calls.append(jiter.from_json("".join(pieces).encode(), partial_mode="trailing-strings"))
    return calls


@every_api
@pytest.mark.parametrize(
    "broken",
    [
        '<call>{"name": "weather", "arguments": {"city": "print("hi")"}}</call><|end|>',
        '<call>{"name": "weather", "arguments": {"city": "Be',
    ],
)
def test_no_client_can_run_a_broken_call(api, broken):
    answer, events = answered(api, OSLO + broken)
    assert runnable(api, events) == [{"city": "Oslo"}]
    assert dict(seen(api, answer.body).parts) == {"weather": {"city": "Oslo"}, "text": broken.removesuffix("<|end|>")}
    assert answer.body["problems"]
    accumulated(api, events)


@every_api
def test_a_stream_that_fails_never_looks_whole(api):
    answer = tok.answer(tok.tokenize_request(request(api), api=api))
    events = answer.push(tok.encode('See.<call>{"name": "weather", "arguments": {"city": "Os'))
    events += answer.fail(ConnectionResetError("a secret"))
    assert runnable(api, events) == []
    assert "error" in json.dumps(events[-1])
    assert "secret" not in json.dumps(events)
    assert answer.finish() == []
    with pytest.raises(hfload.ArgumentError, match="no body"):
        _ = answer.body
    if api == "responses":
        assert accumulated(api, events).status == "failed"


@every_api
def test_a_keep_alive_changes_nothing(api):
    answer = tok.answer(tok.tokenize_request(request(api, stream_options={"include_usage": True}), api=api))
    events = answer.keep_alive()
    for id in tok.encode(f"<think>Hm</think>See.{OSLO}<|end|>"):
        events += answer.push(id) + answer.keep_alive()
    events += answer.finish()
    assert answer.keep_alive() == []
    typed = [event for event in events if event != {"type": "ping"}]  # Anthropic's SDK drops those as it reads
    assert seen(api, accumulated(api, typed)) == seen(api, answer.body)


# Kinds of tool

PATCH = {"type": "custom", "name": "patch", "description": "Edits files"}


def written(name, **arguments):
    return f"<call>{json.dumps({'name': name, 'arguments': arguments})}</call><|end|>"


@pytest.mark.parametrize(
    ("tool", "reply", "item"),
    [
        (PATCH, written("patch", input='a\n"b"'), {"type": "custom_tool_call", "name": "patch", "input": 'a\n"b"'}),
        (PATCH, written("patch", text="a"), {"type": "function_call", "name": "patch", "arguments": '{"text": "a"}'}),
        ({"type": "shell"}, written("shell", commands=["ls"]), {"type": "shell_call", "action": {"commands": ["ls"]}}),
        (
            {"type": "local_shell"},
            written("local_shell", command=["ls"]),
            {"type": "local_shell_call", "action": {"type": "exec", "command": ["ls"], "env": {}}},
        ),
        (
            {"type": "apply_patch"},
            written("apply_patch", type="delete_file", path="a"),
            {"type": "apply_patch_call", "operation": {"type": "delete_file", "path": "a"}},
        ),
        (
            {"type": "tool_search", "execution": "client"},
            written("tool_search", query="mail"),
            {"type": "tool_search_call", "execution": "client", "arguments": {"query": "mail"}},
        ),
    ],
)
def test_a_call_comes_back_in_its_tools_own_kind(tool, reply, item):
    answer, events = answered("responses", reply, tools=[tool])
    [found] = answer.body["output"]
    assert found.items() >= item.items()
    assert accumulated("responses", events).output[0].type == item["type"]
    assert events[-2]["item"] == found


def test_a_call_gets_its_namespace_back():
    send = {"type": "function", "name": "send", "parameters": {"type": "object"}}
    tools = [
        {"type": "namespace", "name": name, "description": "Messages", "tools": [send]} for name in ("mail", "sms")
    ]
    prompt = tok.tokenize_request(request("responses", tools=tools), api="responses").text
    second = json.loads(prompt.splitlines()[1].removesuffix("<|end|>"))[1]["function"]["name"]
    _, events = answered("responses", written(second), tools=tools)
    [item] = accumulated("responses", events).output
    assert (item.namespace, item.name) == ("sms", "send")


def test_a_freeform_call_in_chat_completions():
    tools = [{"type": "custom", "custom": {"name": "patch"}}]
    answer, events = answered("chat", written("patch", input="a"), tools=tools)
    whole = pytest.importorskip("openai.types.chat").ChatCompletion.model_validate(answer.body)
    [call] = whole.choices[0].message.tool_calls
    assert (call.type, call.custom.name, call.custom.input) == ("custom", "patch", "a")
    assert events[1]["choices"][0]["delta"]["tool_calls"] == [{"index": 0, **call.model_dump()}]


@pytest.mark.parametrize(
    ("api", "tool"), [("chat", {"type": "custom", "custom": {"name": "patch"}}), ("responses", PATCH)]
)
def test_nothing_is_sent_of_a_freeform_call_that_is_cut_off(api, tool):
    _, events = answered(api, '<call>{"name": "patch", "arguments": {"input": "rm -rf /tm', tools=[tool])
    assert not any(kind in json.dumps(events) for kind in ('"tool_calls"', "custom_tool_call", "function_call"))


def test_functions_are_answered_with_a_function_call():
    body = {"messages": [U("Weather?")], "functions": [request("chat")["tools"][0]["function"]]}
    answer, events = answered("chat", OSLO + "<|end|>", body)
    streamed = accumulated("chat", events).model_dump(warnings=False)
    for [choice] in (answer.body["choices"], streamed["choices"]):
        assert choice["message"]["function_call"] == {"name": "weather", "arguments": '{"city": "Oslo"}'}
        assert choice["finish_reason"] == "function_call"


# Logprobs


def with_logprobs(api, reply, logprobs_of, **fields):
    answer = tok.answer(tok.tokenize_request(request(api, **fields), api=api))
    ids = tok.encode(reply)
    events = answer.push(ids, logprobs=list(map(logprobs_of, ids))) + answer.finish()
    if api == "chat":
        streamed = accumulated(api, events).choices[0].logprobs.content
        entries = answer.body["choices"][0]["logprobs"]["content"]
        assert [entry.model_dump() for entry in streamed] == entries
        return entries
    entries = accumulated(api, events).model_dump()["output"][-1]["content"][0]["logprobs"]
    assert [
        entry for event in events if event["type"].endswith("output_text.delta") for entry in event["logprobs"]
    ] == entries
    return entries


@pytest.mark.parametrize(("api", "fields"), [("chat", {"logprobs": True}), ("responses", {})])
def test_logprobs_are_those_of_the_texts_tokens(api, fields):
    text = "a < b 🙂"
    other, unlikely = tok.encode("Hi")[0], tok.eos_id
    reply = f"<think>Hm</think>{text}<|end|>"
    entries = with_logprobs(api, reply, lambda id: {unlikely: -900.0, id: -id, other: -0.5}, top_logprobs=2, **fields)
    assert [entry["logprob"] for entry in entries] == [-id for id in tok.encode(text)]
    assert bytes(byte for entry in entries for byte in entry["bytes"]).decode() == text
    assert [(top["token"], top["logprob"]) for top in entries[0]["top_logprobs"]] == [
        ("Hi", -0.5),
        ("a", entries[0]["logprob"]),
    ]


def test_logprobs_that_are_unknown_or_infinite():
    last = tok.encode("🙂")[-1]
    entries = with_logprobs("chat", "🙂<|end|>", lambda id: -math.inf if id == last else None, logprobs=True)
    assert entries == [{"token": "🙂", "bytes": list("🙂".encode()), "logprob": -9999.0, "top_logprobs": []}]


# Errors


def test_errors_have_each_apis_shape():
    with pytest.raises(hfload.TooLongError) as raised:
        tok.tokenize_request(request("chat"), max_length=5)
    for api in ("chat", "responses"):
        status, body = hfload.api_error(raised.value, api)
        error = pytest.importorskip("openai.types").ErrorObject.model_validate(body["error"])
        assert (status, error.type, error.code) == (400, "invalid_request_error", "context_length_exceeded")
    status, body = hfload.api_error(raised.value, "anthropic")
    error = pytest.importorskip("anthropic.types").ErrorResponse.model_validate(body).error
    assert (status, error.type) == (400, "invalid_request_error")
    assert error.message.startswith("prompt is too long")
    assert hfload.api_error(KeyError("a secret"), "anthropic") == (
        500,
        {"type": "error", "error": {"type": "api_error", "message": "the server failed with KeyError"}},
    )


def test_mistakes():
    chat = tok.tokenize_request(request("chat"))
    for mistake, message in (
        (lambda: tok.answer(chat.ids), "not a prompt"),
        (lambda: tok.answer(tok.tokenize_request(request("chat", n=2))), "n must be 1"),
        (lambda: tok.answer(chat).body, "call finish"),
        (lambda: tok.answer(chat).finish("abort"), "not known"),
        (lambda: tok.answer(chat).push([1, 2], logprobs=[-1.0]), "one for each"),
        (lambda: answered("chat", "Hi")[0].push(1), "is finished"),
    ):
        with pytest.raises(hfload.ArgumentError, match=message):
            mistake()
