"""hfload in front of the real llama-server."""

import json
from itertools import pairwise

import pytest
from api_clients import APIS, ask, request, seen, sent_back
from scripted_engines import command
from support import FIXTURES, U

import hfload
from hfload.cli import main

# llama.cpp's stream leaves out the first of the two ids of this city.
CITY = {"type": "object", "properties": {"city": {"enum": ["日"]}}, "required": ["city"], "additionalProperties": False}
FUNCTION = {"name": "weather", "parameters": CITY}
FORCED = {
    "chat": {
        "tools": [{"type": "function", "function": FUNCTION}],
        "tool_choice": "required",
        "parallel_tool_calls": False,
    },
    "responses": {"tools": [{"type": "function", **FUNCTION}], "tool_choice": "required", "parallel_tool_calls": False},
    "anthropic": {
        "tools": [{"name": "weather", "input_schema": CITY}],
        "tool_choice": {"type": "any", "disable_parallel_tool_use": True},
    },
}


def serving(llama_server, *words):
    return command(llama_server.gguf, "--llama-cpp", llama_server.url, "--prompted-tools", *words)


def tool_loop(url, api, stream):
    """A call, which SmolLM2 needs a grammar for, and then a few words. Returns each answer as the SDK saw it."""
    body = request(api, "What is the weather?", limit=60, temperature=0, **FORCED[api])
    call = ask(url, api, body, stream)
    assert seen(api, call).parts == [("weather", {"city": "日"})]

    words = request(api, limit=5, temperature=0, tools=FORCED[api]["tools"])
    history = {
        name: value for name, value in sent_back(api, body, call, "Sun").items() if name in ("messages", "input")
    }
    text = ask(url, api, words | history, stream)
    more = ask(url, api, sent_back(api, words | history, text, "Thanks"), stream)

    rounds = [seen(api, answer) for answer in (call, text, more)]
    for earlier, later in pairwise(rounds):
        prompt_tokens, reply_tokens, _ = earlier.tokens
        assert later.cached_tokens == prompt_tokens + reply_tokens - 1  # the last id was sampled, and never fed back
    return rounds


def test_the_engine_continues_a_prompt_of_ours(llama_server):
    tok = hfload.load(llama_server.gguf)
    messages = [U("What is the capital of France?")]
    chat = tok.tokenize_messages(messages)
    prompt = llama_server.post("/apply-template", messages=messages)["prompt"]
    assert chat.ids == llama_server.post("/tokenize", content=prompt)["tokens"]

    reply = llama_server.post("/completion", prompt=chat.ids, n_predict=10, temperature=0, return_tokens=True)
    assert "Paris" in tok.decode(reply["tokens"])


def test_the_cache_is_hit_on_every_round_of_each_api(llama_server):
    with serving(llama_server) as server:
        for api in APIS:
            tool_loop(server.url, api, stream=True)


def test_the_record_trains_exactly_the_sampled_ids(llama_server, tmp_path):
    record, samples = tmp_path / "record.jsonl", tmp_path / "samples.jsonl"
    with serving(llama_server, "--record", record) as server:
        rounds = tool_loop(server.url, "responses", stream=False)
    assert main(["dataset", str(llama_server.gguf), str(record), str(samples)]) == 0
    [sample] = map(json.loads, samples.read_text().splitlines())

    # The engine still holds what it read and sampled, and tells how much of a prompt is the same.
    ids = sample["input_ids"]
    assert llama_server.post("/completion", prompt=ids, n_predict=1)["timings"]["cache_n"] == len(ids) - 1
    labels = [-100] * len(ids)
    for start, length, _ in (answer.tokens for answer in rounds):
        labels[start : start + length] = ids[start : start + length]
    assert sample["labels"] == labels


@pytest.mark.parametrize("model", ["tokenizer-json", "sentencepiece"])
def test_another_models_files_are_refused(llama_server, capsys, model):
    assert main(["serve", str(FIXTURES / model), "--llama-cpp", llama_server.url, "--port", "0"]) == 1
    assert "vocabulary is not the model's" in capsys.readouterr().err
