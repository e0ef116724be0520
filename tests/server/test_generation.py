"""From a request to the engine and back, with the SDKs as clients."""

import json
import logging
from contextlib import closing

import pytest
from api_clients import APIS, OSLO, PATHS, WEATHER, ask, request, seen, sent_back
from scripted_engines import CACHED, CLOSE, DIE, FAIL, PATIENCE, PAUSE, WAIT, logprob_of
from support import U, fixture

from hfload.rollout.record import RecordWriter, read_rollouts

tok = fixture()  # which has an id for each byte of "𠜎"
openai = pytest.importorskip("openai")
anthropic = pytest.importorskip("anthropic")
SDK_ERRORS = (openai.APIError, anthropic.APIError)
every_api = pytest.mark.parametrize("api", APIS)
IN_LETTERS = [id for letter in "the" for id in tok.encode(letter)]  # which the tokenizer would never give


@pytest.fixture
def record(tmp_path):
    with closing(RecordWriter(tmp_path / "record")) as writer:
        writer.rollouts = lambda: list(read_rollouts((tmp_path / "record").read_bytes().splitlines(), "record"))
        yield writer


def trained(rollout):
    return [id for start, stop in rollout.trained for id in rollout.ids[start:stop]]


@every_api
def test_a_tool_loop_goes_on_from_the_sampled_ids(serve, kind, api):
    server = serve(kind)
    body = request(api)
    so_far = tok.tokenize_request(body, api=api).ids
    for stream in (False, True, False):
        sampled = server.engine.will_write("<think>", IN_LETTERS, f"</think>Hi 𠜎 日本語{OSLO}<|end|>")
        answer = ask(server.url, api, body, stream)
        prompt = server.engine.requests[-1]["prompt"]
        assert prompt[: len(so_far)] == so_far
        whole = seen(api, answer)
        assert whole.parts == [("reasoning", "the"), ("text", "Hi 𠜎 日本語"), ("weather", {"city": "Oslo"})]
        assert (whole.tokens, whole.cached_tokens) == ((len(prompt), len(sampled), 5), CACHED)
        so_far = prompt + sampled
        body = sent_back(api, body, answer, "sun")


@pytest.mark.parametrize("stream", [False, True])
def test_the_record_has_the_sampled_ids_and_their_logprobs(serve, kind, record, stream):
    server = serve(kind, record=record)
    no_character = [tok.token_bytes.index(byte) for byte in (b"\xf0", b"\x9f", b"!")]  # a stream cannot tell of these
    first = server.engine.will_write(IN_LETTERS, "𠜎", no_character, f"{OSLO}<|end|>")
    body = request("chat", metadata={"task": "7"})
    answers = [ask(server.url, "chat", body, stream)]
    second = server.engine.will_write("Sun<|end|>")
    answers.append(ask(server.url, "chat", sent_back("chat", body, answers[0], "sun"), stream))

    [rollout] = record.rollouts()
    assert (rollout.ids, trained(rollout)) == (server.engine.requests[1]["prompt"] + second, first + second)
    assert (rollout.answer_ids, rollout.last.metadata) == ([answer.id for answer in answers], {"task": "7"})
    known = [(id, logprob) for id, logprob in zip(rollout.ids, rollout.logprobs, strict=True) if logprob is not None]
    assert all(logprob == logprob_of(id) for id, logprob in known)
    assert len(first + second) - len(known) == {"llama.cpp": 5, "vLLM": 0}[kind]  # those that end inside a character


def test_a_reply_that_cannot_be_recorded_is_an_error(serve, record, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(record, "append", full_disk)
    server = serve(record=record)
    for stream in (False, True):
        server.engine.will_write("Hi<|end|>")
        with pytest.raises(openai.APIError, match="No space left"):
            ask(server.url, "chat", request("chat"), stream)


def test_logprobs(serve, kind):
    server = serve(kind)
    ids = server.engine.will_write("the fox<|end|>")
    answer = ask(server.url, "chat", request("chat", logprobs=True, top_logprobs=2), stream=True)
    entries = answer.choices[0].logprobs.content
    assert [[top.logprob for top in entry.top_logprobs] for entry in entries] == [
        [logprob_of(id), -9.0] for id in ids[:-1]
    ]


# What the engine is asked


@every_api
def test_sampling_settings_reach_the_engine(serve, kind, api):
    server = serve(kind)
    settings = {"temperature": 0, "top_p": 0.5, "top_k": 7, "seed": 3, "logit_bias": {"5": -100}}
    server.engine.will_write("Hi<|end|>")
    ask(server.url, api, request(api, limit=9, repetition_penalty=1.5, min_p=None, **settings))
    penalty = {"llama.cpp": "repeat_penalty", "vLLM": "repetition_penalty"}[kind]
    assert server.engine.requests[0].items() >= {**settings, penalty: 1.5, server.engine.limit_field: 9}.items()
    assert server.send(PATHS[api], request(api, temperature="hot"))[0] == 400


def test_the_context_limits_the_reply_and_the_prompt(serve, kind):
    length = len(tok.tokenize_request(request("chat")).ids)
    server = serve(kind, context=length + 2)
    ids = server.engine.will_write("the red fox ran<|end|>")
    whole = seen("anthropic", ask(server.url, "anthropic", request("anthropic", limit=32000)))
    assert (whole.parts, whole.ending) == ([("text", tok.decode(ids[:2]))], "max_tokens")

    with pytest.raises(anthropic.BadRequestError, match=r"prompt is too long: \d+ tokens > \d+ maximum"):
        ask(server.url, "anthropic", request("anthropic", "Weather? " * 9), stream=True)
    for api in ("chat", "responses"):
        with pytest.raises(openai.BadRequestError) as raised:
            ask(server.url, api, request(api, "Weather? " * 9))
        assert raised.value.code == "context_length_exceeded"


def test_a_stop_string_cancels_the_engine(serve, kind):
    server = serve(kind)
    server.engine.will_write("the red fox ran", WAIT)
    assert seen("chat", ask(server.url, "chat", request("chat", stop=["fox"]))).parts == [("text", "the red ")]
    assert server.engine.cancelled.wait(PATIENCE)


SCHEMA = {"type": "object", "properties": {"sky": {"type": "string"}}}


@pytest.mark.parametrize(
    ("api", "fields", "is_forced"),
    [
        ("chat", {}, False),
        ("responses", {"parallel_tool_calls": False}, False),
        ("chat", {"tool_choice": "none"}, False),
        ("chat", {"tool_choice": "required"}, True),
        ("anthropic", {"tool_choice": {"type": "tool", "name": "weather"}}, True),
        ("responses", {"tools": [WEATHER["responses"] | {"strict": True}]}, True),
        ("responses", {"text": {"format": {"type": "json_schema", "name": "sky", "schema": SCHEMA}}}, True),
    ],
)
def test_a_grammar_only_where_the_request_asks(serve, kind, api, fields, is_forced):
    server = serve(kind)
    server.engine.will_write("Hi<|end|>")
    body = request(api, **fields)
    assert server.send(PATHS[api], body)[0] == 200
    chat = tok.tokenize_request(body, api=api)
    grammar = {"llama.cpp": tok.gbnf(chat), "vLLM": json.dumps(tok.structural_tag(chat))}[kind]
    assert server.engine.grammar_of(server.engine.requests[0]) == (grammar if is_forced else None)


@pytest.mark.parametrize(("opened_by_the_prompt", "reasoning"), [(True, "Hm</think>"), (False, "<think>Hm</think>")])
def test_vllm_gets_its_grammar_again_once_the_reasoning_is_closed(serve, opened_by_the_prompt, reasoning):
    server = serve("vLLM")
    body = request("chat", tool_choice="required", chat_template_kwargs={"think": opened_by_the_prompt})
    server.engine.will_write(reasoning, "What a grammar that starts late lets through", WAIT)
    server.engine.will_write(OSLO + "<|end|>")
    assert seen("chat", ask(server.url, "chat", body)).parts == [("reasoning", "Hm"), ("weather", {"city": "Oslo"})]
    first, second = server.engine.requests
    assert second["prompt"] == first["prompt"] + tok.encode(reasoning)
    chat = tok.tokenize_request(body)
    assert [json.loads(server.engine.grammar_of(sent)) for sent in (first, second)] == [
        tok.structural_tag(chat),
        tok.structural_tag(chat, after_reasoning=True),
    ]


@pytest.mark.parametrize("is_recorded", [False, True])
def test_a_thinking_budget_closes_the_reasoning_and_goes_on(serve, kind, record, is_recorded):
    server = serve(kind, record=record if is_recorded else None)
    thought = server.engine.will_write("<think>a𠜎 and on and on")[:6]  # the budget ends inside the character
    rest = server.engine.will_write("Sun<|end|>")
    body = request("anthropic", thinking={"type": "enabled", "budget_tokens": 4})
    whole = seen("anthropic", ask(server.url, "anthropic", body, stream=True))
    assert (whole.parts, whole.ending) == ([("reasoning", "a𠜎"), ("text", "Sun")], "end_turn")
    first, second = server.engine.requests
    assert second["prompt"] == first["prompt"] + thought + tok.encode("</think>")
    assert [trained(rollout) for rollout in record.rollouts()] == [thought + rest] * is_recorded


# What goes wrong


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_cancels_its_generation(serve, kind, record, stream):
    server = serve(kind, record=record)
    server.engine.will_write("Hi", WAIT, "<|end|>")
    connection = server.begin(PATHS["chat"], request("chat", stream=stream))
    assert server.engine.waiting.wait(PATIENCE)
    connection.close()
    assert server.engine.cancelled.wait(PATIENCE)
    assert record.rollouts() == []


@every_api
def test_an_engine_that_breaks_off_gives_an_error_and_no_answer(serve, kind, api):
    server = serve(kind)
    for ending in (DIE, CLOSE, FAIL):
        for stream in (False, True):
            server.engine.will_write(f"See.{OSLO}", ending)
            with pytest.raises(SDK_ERRORS, match=r"the engine (stopped|failed)"):
                ask(server.url, api, request(api), stream)
    server.engine.will_write("See.", DIE)
    _, text = server.send(PATHS[api], request(api, stream=True))
    assert not any(end in text for end in ("[DONE]", "message_stop", "response.completed", '"finish_reason":"'))


def test_an_engine_that_falls_silent(serve, kind):
    server = serve(kind, timeout=0.5)
    server.engine.will_write("Hi", WAIT)
    status, body = server.send(PATHS["anthropic"], request("anthropic"))
    assert (status, body["error"]["type"]) == (504, "timeout_error")


def test_an_engine_that_is_loading_or_down(serve, kind):
    server = serve(kind)
    server.engine.refusal = (503, "Loading model")
    assert [server.send("/health")[0], server.send(PATHS["chat"], request("chat"))[0]] == [503, 503]
    server.engine.refusal = None
    assert server.send("/health") == (200, {"status": "ok"})
    server.engine.refusal = (400, "request (9 tokens) exceeds the available context size (8 tokens)")
    assert server.send(PATHS["chat"], request("chat"))[1]["error"]["code"] == "context_length_exceeded"

    server.run(server.engine.site.stop())
    for api in APIS:
        with pytest.raises(SDK_ERRORS, match="cannot be reached") as raised:
            ask(server.url, api, request(api), stream=True)
        assert raised.value.status_code == 503


def test_an_engine_with_another_vocabulary(serve, kind):
    server = serve(kind, engines_tok=fixture("sentencepiece"))
    status, body = server.send(PATHS["chat"], request("chat"))
    assert (status, server.engine.requests) == (502, [])
    assert "vocabulary is not the model's" in body["error"]["message"]


def test_an_engine_that_has_loaded_another_model_since(serve, kind):
    server = serve(kind)
    assert server.send("/health")[0] == 200
    server.engine.refusal = (503, "Loading model")
    assert server.send("/health")[0] == 503
    server.engine.refusal, server.engine.tok = None, fixture("sentencepiece")
    assert server.send("/health")[0] == 502


def test_an_id_that_the_vocabulary_lacks(serve):
    server = serve("vLLM")
    server.engine.will_write("Hi", [100_000], "<|end|>")
    assert server.send(PATHS["chat"], request("chat"))[0] == 502


@every_api
def test_a_silent_stream_is_kept_alive(serve, api, monkeypatch):
    monkeypatch.setattr("hfload.server.app.KEEP_ALIVE_SECONDS", 0.02)
    server = serve("vLLM")
    server.engine.will_write(WAIT, "Hi<|end|>")
    response = server.begin(PATHS[api], request(api, stream=True)).getresponse()
    events = [json.loads(line[5:]) for line in (response.readline() for _ in range(18)) if line.startswith(b"data:")]
    assert len(events) >= 6  # and the engine has sent nothing yet
    response.close()

    server.engine.will_write(PAUSE, "H", PAUSE, "i<|end|>")
    assert seen(api, ask(server.url, api, request(api), stream=True)).parts == [("text", "Hi")]


def test_no_prompt_is_logged(serve, caplog):
    caplog.set_level(logging.DEBUG)
    server = serve()
    server.engine.will_write('secret<call>{"name": "secret", "arguments": {}}</call><|end|>')
    bodies = [request("chat", "secret", secret_field=1), {"messages": [{"role": "secret"}]}, b"secret"]
    assert [server.send(PATHS["chat"], body)[0] for body in bodies] == [200, 400, 400]
    server.engine.refusal = (500, "Failed to parse input at pos 0: secret")
    assert server.send(PATHS["chat"], {"messages": [U("secret")]})[0] == 502
    assert "prompt tokens" in caplog.text
    assert "secret" not in caplog.text
