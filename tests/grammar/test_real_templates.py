"""Structural tags for every real template whose calls can be read."""

import gzip
import json

import pytest
from support import A, U, call

import hfload

pytestmark = pytest.mark.torch

LEAST_TEMPLATES = 95  # so that refusing them all does not pass
LEAST_REPLIES = 300
# The first prints no commas between arguments, and the second prints every value as a string.
MALFORMED = {"vllm-tool-gemma3_pythonic", "vllm-tool-llama4_pythonic"}
SEEDS = range(3)


@pytest.fixture(scope="module")
def templates(corpus, tmp_path_factory):
    """By name, each template that takes tools, on a vocabulary of bytes and its control tokens."""
    from cases import write_stand_in

    folder = tmp_path_factory.mktemp("templates")
    tokenizers = {}
    for name, expected in json.loads(gzip.decompress((corpus / "expected/templates.json.gz").read_bytes())).items():
        if "ARGCITY" in (expected["texts"]["call"] or ""):
            source = (corpus / f"templates/{name}.jinja").read_text(encoding="utf-8")
            write_stand_in(folder / name, source, expected["control_tokens"])
            tokenizers[name] = hfload.load(folder / name)
    return tokenizers


@pytest.mark.parametrize("asked", ["required", "auto", "json"])
def test_random_walks_are_read_back(templates, engine_for, trip, asked):
    schema = trip.model_json_schema()
    tools = [{"type": "function", "function": {"name": "plan", "description": "Plans", "parameters": schema}}]
    options = {"tool_choice": "none", "json_schema": schema} if asked == "json" else {"tool_choice": asked}
    failures = {}
    walked = 0
    for name, tok in templates.items():
        try:
            chat = tok.tokenize_messages([U("q")], tools=tools, on_loss="ignore")
            tok.response_parser(prompt=chat)
        except hfload.HfloadError:
            continue  # it cannot offer this tool, or its calls cannot be read
        engine = engine_for(tok)
        tag = tok.structural_tag(chat, **options)
        walked += 1
        for seed in SEEDS:
            ids = engine.walk(tag, f"{name} {seed}")
            if fault := fault_in(tok.parse_response(ids, prompt=chat), asked, trip):
                failures[name] = (fault, tok.decode(ids, include_special=True))
    assert not failures, "\n".join(f"{name}: {failure!r}" for name, failure in failures.items())
    assert walked >= LEAST_TEMPLATES


def test_the_templates_own_replies_are_taken(templates, engine_for, trip):
    """Every reply that a template prints after its prompt, and that is read back as it was given."""
    tools = [
        {
            "type": "function",
            "function": {"name": "plan", "description": "Plans", "parameters": trip.model_json_schema()},
        }
    ]
    arguments = {"title": "A <b> é", "days": 3, "is_paid": True, "stops": [{"place": "Oslo", "nights": None}]}
    one = [call(arguments, name="plan")]
    two = [*one, call(arguments, "abcdefghj", "plan")]
    replies = [A("Hi"), A("Hi", reasoning_content="Hm"), A("", tool_calls=one), A("", tool_calls=two)]
    replies += [A("Hi", tool_calls=one), A("", tool_calls=one, reasoning_content="Hm")]
    refused = {}
    taken = 0
    for name, tok in templates.items():
        engine = engine_for(tok)
        for reply in replies:
            try:
                chat = tok.tokenize_messages([U("q")], tools=tools, on_loss="ignore")
                whole = tok.tokenize_messages([U("q"), reply], tools=tools, on_loss="ignore")
                ids = whole.ids[len(chat.ids) :]
                stops = [at for at, id in enumerate(ids) if id in tok.stop_ids]
                ids = ids[: min(stops, default=-1) + 1]
                response = tok.parse_response(ids, prompt=chat)
            except hfload.HfloadError:
                continue
            read = [made["function"] for made in response.message.get("tool_calls", [])]
            given = [made["function"] for made in reply.get("tool_calls", [])]
            if not whole.text.startswith(chat.text) or response.problems or read != given or not response.complete:
                continue
            if engine.takes(tok.structural_tag(chat), ids):
                taken += 1
            else:
                refused[name] = whole.text[len(chat.text) :]
    assert refused.keys() == MALFORMED, "\n".join(f"{name}: {text!r}" for name, text in refused.items())
    assert taken >= LEAST_REPLIES


def fault_in(response, asked, trip):
    values = [call["function"]["arguments"] for call in response.message.get("tool_calls", [])]
    if response.problems or (asked == "required" and not values):
        return response.problems or "no call"
    try:
        for value in [json.loads(response.message["content"])] if asked == "json" else values:
            trip.model_validate(value)
    except ValueError as error:
        return str(error)
    return None
