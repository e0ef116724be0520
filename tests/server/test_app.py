"""The paths, who may ask, and the command."""

import json
import select
import signal
import socket

import pytest
from api_clients import APIS, OSLO, PATHS, ask, request, seen, sent_back
from scripted_engines import PATIENCE, ScriptedVllm, command, in_a_thread
from support import FIXTURES, A, U, fixture

from hfload.cli import main
from hfload.server.app import MAX_BODY_BYTES

tok = fixture()
openai = pytest.importorskip("openai")
anthropic = pytest.importorskip("anthropic")
MODEL = str(FIXTURES / "tokenizer-json")


def test_models_and_counting(serve):
    server = serve(context=999)
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none") as client:
        assert [model.id for model in client.models.list()] == ["the-model"]
    body = request("anthropic")
    del body["max_tokens"]
    with anthropic.Anthropic(base_url=server.url, api_key="none") as client:
        assert client.messages.count_tokens(**body).input_tokens == len(tok.tokenize_request(body).ids)
    [model] = server.send("/v1/models")[1]["data"]
    assert anthropic.types.ModelInfo.model_validate(model).max_input_tokens == 999
    assert server.engine.requests == []


@pytest.mark.parametrize("api", APIS)
def test_a_bad_request_has_its_apis_error(serve, api):
    server = serve()
    for body, words in (
        (b"{", "not JSON"),
        (b"[]", "JSON object"),
        (b'{"temperature": NaN}', "NaN"),
        (b"[" * 100_000, "not JSON"),
        ({}, "'messages' or 'input'"),
        (request(api, n=2), "n must be 1"),
    ):
        status, answer = server.send(PATHS[api], body)
        assert (status, answer["error"]["type"]) == (400, "invalid_request_error")
        assert words in answer["error"]["message"]
        assert answer.get("type") == ("error" if api == "anthropic" else None)
    assert [server.send(PATHS[api])[0], server.send("/v1/embeddings", {})[0]] == [405, 404]
    assert server.engine.requests == []


def test_a_body_that_is_too_large(serve):
    server = serve()
    assert server.send(PATHS["chat"], b"", content_length=str(MAX_BODY_BYTES + 1))[0] == 413
    without_a_length = (b" " * (1 << 20) for _ in range((MAX_BODY_BYTES >> 20) + 1))
    status, body = server.send(PATHS["anthropic"], without_a_length)
    assert (status, body["error"]["type"]) == (413, "request_too_large")


def test_what_a_web_page_could_send_is_refused(serve):
    server = serve()
    for headers, status in (
        ({"origin": "http://localhost:3000"}, 403),
        ({"origin": "null"}, 403),
        ({"sec_fetch_site": "cross-site"}, 403),
        ({"host": "page.example"}, 403),  # a name that was pointed at loopback
        ({"content_type": "text/plain"}, 415),
    ):
        assert server.send(PATHS["chat"], request("chat"), **headers)[0] == status
    assert server.engine.requests == []
    server.engine.will_write("Hi<|end|>")
    as_node_sends = {
        "host": "localhost:8100",
        "sec_fetch_mode": "cors",
        "content_type": "application/json; charset=utf-8",
    }
    assert server.send(PATHS["chat"], request("chat"), **as_node_sends)[0] == 200


def test_keys(serve):
    server = serve(keys=["one", "two"])
    for api in APIS:
        with pytest.raises((openai.AuthenticationError, anthropic.AuthenticationError)):
            ask(server.url, api, request(api), key="three")
        server.engine.will_write("Hi<|end|>")
        assert seen(api, ask(server.url, api, request(api), key="two")).parts == [("text", "Hi")]
    assert [server.send("/v1/models")[0], server.send("/health")[0]] == [401, 200]
    assert server.send("/v1/models", x_api_key="one", host="models.example")[0] == 200


@pytest.mark.parametrize("keys", [[], ["one", "two"]])
def test_callers_with_different_keys_share_no_rollouts(serve, keys):
    server = serve("vLLM", keys=keys)
    server.engine.will_write(f"<think>private</think>{OSLO}<|end|>")
    body = sent_back("chat", request("chat"), ask(server.url, "chat", request("chat"), key="one"), "sun")
    del body["messages"][1]["reasoning_content"]
    for key in ("one", "two"):
        server.engine.will_write("Hi<|end|>")
        ask(server.url, "chat", body, key=key)
    _, own, others = server.engine.requests
    assert ["private" in tok.decode(sent["prompt"]) for sent in (own, others)] == [True, False]
    assert own["cache_salt"] != others["cache_salt"]


def test_no_url_of_a_request_is_fetched(serve):
    server = serve()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        image = {"type": "image", "source": {"type": "url", "url": f"http://127.0.0.1:{listener.getsockname()[1]}/a"}}
        status, body = server.send(PATHS["anthropic"], request("anthropic", [image]))
        assert (status, "image" in body["error"]["message"]) == (400, True)

        server.engine.will_write("Hi<|end|>")
        call = {"type": "tool_use", "id": "a", "name": "weather", "input": {"city": "Oslo"}}
        messages = [U("Look"), A([call]), U([{"type": "tool_result", "tool_use_id": "a", "content": [image]}])]
        assert server.send(PATHS["anthropic"], request("anthropic", messages=messages))[0] == 200

        server.engine.will_write('<call>{"name": "weather", "arguments": {"city": "Oslo"}}</call><|end|>')
        tool = {"name": "weather", "input_schema": {"properties": {"city": {"$ref": image["source"]["url"]}}}}
        assert server.send(PATHS["anthropic"], request("anthropic", tools=[tool]))[0] == 200
        assert select.select([listener], [], [], 0)[0] == []


# The command


def test_the_command(tmp_path):
    record = tmp_path / "record.jsonl"
    with (
        in_a_thread(ScriptedVllm(tok).listening()) as (engine, _),
        command(MODEL, "--vllm", f"{engine.url}/v1", "--record", record, HFLOAD_API_KEY="key") as process,
    ):
        assert process.url.startswith("http://127.0.0.1:")
        ids = engine.will_write("Hi<|end|>")
        with pytest.raises(openai.AuthenticationError):
            ask(process.url, "chat", request("chat"))
        assert ask(process.url, "chat", request("chat", "secret"), key="key").choices[0].message.content == "Hi"
        process.send_signal(signal.SIGINT)
        _, log = process.communicate(timeout=PATIENCE)
    assert json.loads(record.read_text())["reply"] == ids
    assert f"{len(ids)} written" in log
    assert "secret" not in log
    assert "Traceback" not in log


def test_the_command_does_not_start_before_another_model(capsys):
    with in_a_thread(ScriptedVllm(fixture("sentencepiece")).listening()) as (engine, _):
        assert main(["serve", MODEL, "--vllm", engine.url, "--port", "0"]) == 1
    assert "vocabulary is not the model's" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--api-key", ""], "is empty"),
        (["--timeout", "0"], "above 0"),
        (["--rollout-memory", "-1"], "--rollout-memory"),
        (["--port", "70000"], "cannot listen"),
        ([], "pass one like http://"),
    ],
)
def test_mistakes_in_the_command(capsys, words, message):
    assert main(["serve", MODEL, "--llama-cpp", "no-url", "--port", "0", *words]) == 1
    assert message in capsys.readouterr().err


def test_any_host_but_loopback_needs_a_key(capsys, monkeypatch):
    monkeypatch.delenv("HFLOAD_API_KEY", raising=False)
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it would have listened"))
    for host in ("0.0.0.0", "::", "", "models.example"):
        assert main(["serve", MODEL, "--llama-cpp", "no-url", "--host", host]) == 1
        assert "pass --api-key" in capsys.readouterr().err
