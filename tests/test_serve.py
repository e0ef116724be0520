"""scripts/serve.py, driven by OpenAI's SDK, with a scripted model and once with a real one."""

import json
import runpy
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from types import SimpleNamespace

import pytest
from support import ROOT, SMOLLM2, TOOLS, A, U, copy_of, fixture

import hfload

openai = pytest.importorskip("openai", reason="drives the server with OpenAI's SDK, which this environment lacks")
serve = SimpleNamespace(**runpy.run_path(str(ROOT / "scripts/serve.py")))

CONTEXT = 1000
OSLO = '<call>{"name": "weather", "arguments": {"city": "Oslo, Norway", "days": 3}}</call>'
CAPITAL = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "is_coastal": {"type": "boolean"}},
    "required": ["city", "is_coastal"],
}
JSON_FORMAT = {"type": "json_schema", "json_schema": {"name": "capital", "schema": CAPITAL}}


class ScriptedModel:
    """Writes `reply`, and fails if it is asked for more."""

    def __init__(self, tok):
        self.tok = tok
        self.reply = ""
        self.jobs = []

    def generate(self, job):
        self.jobs.append(job)
        for id in self.tok.encode(self.reply):
            top = [serve.Token(id, -0.5), serve.Token(self.tok.token_to_id("Hi"), -2.0)]
            yield serve.Token(id, -0.5, top[: job.top_logprobs])
        raise RuntimeError("out of memory")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    files = {"config.json": {"max_position_embeddings": CONTEXT}}
    return ScriptedModel(hfload.load(copy_of("tokenizer-json", tmp_path_factory.mktemp("model"), files)))


def client_of(url):
    return openai.OpenAI(
        base_url=url, api_key="unused", max_retries=0, http_client=openai.DefaultHttpxClient(trust_env=False)
    )


@pytest.fixture(scope="module")
def client(model):
    with serve.Server(model.tok, model.generate, "scripted", port=0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with client_of("http://{}:{}/v1".format(*server.server_address)) as client:
            yield client
        server.shutdown()


@pytest.fixture(params=["whole", "streamed"])
def ask(request, client, model):
    """Has the model write `reply`, and returns the completion. The SDK itself joins a stream's chunks."""

    def ask(reply, messages=None, **settings):
        model.reply = reply
        settings |= {"model": "scripted", "messages": messages or [U("Hi")]}
        if request.param == "whole":
            return client.chat.completions.create(**settings)
        joined = openai.lib.streaming.chat.ChatCompletionStreamState()
        for chunk in client.chat.completions.create(**settings, stream=True, stream_options={"include_usage": True}):
            joined.handle_chunk(chunk)
        return joined.current_completion_snapshot

    return ask


def test_it_listens_on_loopback_and_lists_its_model(client):
    assert client.base_url.host == "127.0.0.1"
    assert [model.id for model in client.models.list()] == ["scripted"]


def test_an_answer_with_reasoning_and_usage(ask, model):
    reply = "<think>Easy.</think>Hello 🦀<|end|>"
    completion = ask(reply)
    [choice] = completion.choices
    assert choice.message.content == "Hello 🦀"
    assert choice.message.reasoning_content == "Easy."
    assert choice.finish_reason == "stop"
    prompt = fixture().encode("<|turn|>user\nHi<|end|>\n<|turn|>assistant\n")
    assert model.jobs[-1] == serve.Job(prompt, grammar=None, temperature=1.0, top_logprobs=0)
    assert completion.usage.prompt_tokens == len(prompt)
    assert completion.usage.completion_tokens == len(fixture().encode(reply))
    assert completion.usage.total_tokens == len(prompt) + len(fixture().encode(reply))


def test_a_stop_string_ends_the_reply(ask):
    [choice] = ask("One, two. Three, four", stop=["never", ". Th"]).choices
    assert choice.message.content == "One, two"
    assert choice.finish_reason == "stop"


@pytest.mark.parametrize("key", ["max_tokens", "max_completion_tokens"])
def test_the_budget_ends_the_reply(ask, key):
    completion = ask("Hi there, how are you?<|end|>", **{key: 1})
    assert completion.choices[0].message.content == "Hi"
    assert completion.choices[0].finish_reason == "length"


def test_the_context_ends_the_reply(ask):
    completion = ask("🦀" * CONTEXT)
    assert completion.usage.total_tokens == CONTEXT
    assert completion.choices[0].finish_reason == "length"


def test_a_prefill_is_not_sent_back(ask):
    [choice] = ask(" there<|end|>", [U("Hi"), A("Hello", prefix=True)]).choices
    assert choice.message.content == " there"


def test_calls_and_their_results(ask, model):
    [choice] = ask(OSLO + OSLO.replace("Oslo", "Bergen") + "<|end|>", tools=TOOLS).choices
    calls = choice.message.tool_calls
    assert choice.finish_reason == "tool_calls"
    assert [call.function.name for call in calls] == ["weather", "weather"]
    assert json.loads(calls[0].function.arguments) == {"city": "Oslo, Norway", "days": 3}
    assert json.loads(calls[1].function.arguments) == {"city": "Bergen, Norway", "days": 3}
    assert calls[0].id != calls[1].id

    results = [{"role": "tool", "tool_call_id": call.id, "content": "Rain"} for call in calls]
    [choice] = ask("It rains.<|end|>", [U("Hi"), choice.message, *results], tools=TOOLS).choices
    prompt = model.tok.decode(model.jobs[-1].prompt_ids, include_special=True)
    assert choice.message.content == "It rains."
    assert OSLO in prompt
    assert prompt.count("<result>Rain</result>") == 2


def test_arguments_arrive_while_they_are_written(client, model):
    model.reply = OSLO + "<|end|>"
    chunks = client.chat.completions.create(model="scripted", messages=[U("Hi")], tools=TOOLS, stream=True)
    first, *rest = [call for chunk in chunks for call in chunk.choices[0].delta.tool_calls or []]
    assert first.function.name == "weather"
    assert "Oslo" not in first.function.arguments
    assert len(rest) > 3


def test_with_tool_choice_none_nothing_is_a_call(ask):
    [choice] = ask(OSLO + "<|end|>", tools=TOOLS, tool_choice="none").choices
    assert not choice.message.tool_calls
    assert choice.finish_reason == "stop"


def test_a_model_that_ignores_tool_choice_is_reported(client, model):
    model.reply = "No.<|end|>"
    settings = {"model": "scripted", "messages": [U("Hi")], "tools": TOOLS, "tool_choice": "required"}
    whole = client.chat.completions.create(**settings)
    *_, last_chunk = client.chat.completions.create(**settings, stream=True)
    assert len(whole.choices[0].problems) == 1
    assert last_chunk.choices[0].problems == whole.choices[0].problems


@pytest.mark.torch
def test_tool_choice_reaches_the_model_as_a_grammar(ask, model):
    xgrammar = pytest.importorskip("xgrammar", reason="runs the grammar in xgrammar, which this environment lacks")
    tok = model.tok
    ask(OSLO + "<|end|>", tools=TOOLS, tool_choice={"type": "function", "function": {"name": "weather"}})
    vocabulary = xgrammar.TokenizerInfo(list(tok.token_bytes), stop_token_ids=sorted(tok.stop_ids))
    grammar = xgrammar.GrammarCompiler(vocabulary).compile_structural_tag(model.jobs[-1].grammar)
    assert all(map(xgrammar.GrammarMatcher(grammar).accept_token, tok.encode(OSLO + "<|end|>")))
    assert not xgrammar.GrammarMatcher(grammar).accept_token(tok.token_to_id("Hi"))


def test_logprobs_have_the_bytes_of_each_token(ask):
    entries = ask("Hi 🦀<|end|>", logprobs=True, top_logprobs=2).choices[0].logprobs.content
    assert b"".join(bytes(entry.bytes) for entry in entries) == "Hi 🦀".encode()
    assert {entry.logprob for entry in entries} == {-0.5}
    assert [(top.token, top.logprob) for top in entries[-1].top_logprobs] == [("\ufffd", -0.5), ("Hi", -2.0)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"messages": [{"content": "Hi"}]}, "role"),
        ({"messages": [U("🦀" * CONTEXT)]}, f"the context holds {CONTEXT}"),
        ({"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "wether"}}}, "did you mean"),
        ({"response_format": {"type": "json_schema", "json_schema": {"schema": {"type": "str"}}}}, "'str'"),
        ({"max_tokens": 0}, "max_tokens is 0"),
        ({"temperature": "hot"}, "temperature is 'hot'"),
        ({"stop": [1.5]}, "stop"),
        ({"n": 2}, "one choice"),
    ],
)
def test_a_bad_request_is_refused_before_the_model_runs(ask, model, settings, message):
    jobs = len(model.jobs)
    with pytest.raises(openai.BadRequestError, match=message):
        ask("Hi<|end|>", **settings)
    assert len(model.jobs) == jobs


@pytest.mark.parametrize("data", [b"{", b"[]", b"\xff"])
def test_a_body_that_is_no_request(client, data):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError, match="400"):
        direct.open(f"{client.base_url}chat/completions", data)


def test_another_endpoint(client):
    with pytest.raises(openai.NotFoundError, match="/v1/chat/completions"):
        client.embeddings.create(model="scripted", input="Hi")


def test_a_model_that_fails(ask):
    with pytest.raises(openai.APIError, match="out of memory"):
        ask("Hi")
    assert ask("Hi<|end|>").choices[0].message.content == "Hi"


@pytest.mark.torch
def test_a_real_model_is_held_to_a_schema(real_hub):
    pytest.importorskip("xgrammar", reason="runs a model with xgrammar, which this environment lacks")
    command = [sys.executable, ROOT / "scripts/serve.py", SMOLLM2, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            completion = client_of(server.stdout.readline().split()[-1]).chat.completions.create(
                model=SMOLLM2,
                messages=[U("What is the capital of France? Answer in JSON.")],
                response_format=JSON_FORMAT,
                temperature=0,
                max_tokens=60,
            )
        finally:
            server.terminate()
    answer = json.loads(completion.choices[0].message.content)
    assert answer["city"] == "Paris"
    assert isinstance(answer["is_coastal"], bool)
