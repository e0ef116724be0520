"""GBNF in the real llama-server, where SmolLM2 samples under it."""

import json

import pytest
from grammar.engines import Gbnf
from grammar.templates import CHANNELS, TEMPLATES, functions, having, tool
from random_schemas import random_parameters
from support import U

import hfload

# The small templates' markers, as control tokens that SmolLM2 has.
TOKENS = {
    "<|turn|>": "<|im_start|>",
    "<|end|>": "<|im_end|>",
    "<|a|>": "<repo_name>",
    "<|b|>": "<file_sep>",
    "<|q|>": "<filename>",
}
AWKWARD = ['say "hi" \\', "[^a-z]* | #", "x ::= y\nroot", "<[1]>", "日本 🙂", "<file_sep>", "\t\x7f\u2028"]
SOURCES = {kind: TEMPLATES[kind] for kind in ("python", "quoted by a token", "tagged", "elements")} | {"json": CHANNELS}
each_format = pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)


def loaded(llama_server, source):
    for token, own in TOKENS.items():
        source = source.replace(token, own)
    return hfload.load(
        llama_server.gguf, chat_template=source.replace("{{ tools | tojson if tools }}", "{{ '.' if tools }}")
    )


def sampled(llama_server, chat, grammar, tokens=120, **options):
    body = {"prompt": chat.ids, "grammar": grammar, "n_predict": tokens, "return_tokens": True, "seed": 1}
    return llama_server.post("/completion", **body, **options)["tokens"]


@each_format
def test_a_forced_call_is_read_back(llama_server, source):
    tok = loaded(llama_server, source)
    parameters = having(
        days={"type": "integer", "minimum": 1, "maximum": 9},
        code={"type": "string", "pattern": "^[A-Z]{2}$"},
    )
    chat = tok.tokenize_messages([U("Weather?")], tools=[tool("weather", parameters)], on_loss="ignore")
    grammar = tok.gbnf(chat, "required", parallel_calls=False, after_reasoning=True)
    ids = sampled(llama_server, chat, grammar)
    response = tok.parse_response(ids, prompt=chat)
    assert [function["name"] for function in functions(response)] == ["weather"], response
    assert response.complete and response.problems == ()
    assert Gbnf(tok).takes(grammar, ids)  # which holds the tests' own matcher to the real one


@pytest.mark.parametrize("kind", ["json", "quoted by a token"])
def test_a_users_text_stays_text(llama_server, kind):
    tok = loaded(llama_server, TEMPLATES[kind])
    arguments = {"#|*": " ".join(AWKWARD) + "<"}
    tools = [tool("root", having(**{key: {"const": text} for key, text in arguments.items()}))]
    chat = tok.tokenize_messages([U("Go")], tools=tools, on_loss="ignore")
    ids = sampled(llama_server, chat, tok.gbnf(chat, "required", False, after_reasoning=True), temperature=0)
    assert functions(tok.parse_response(ids, prompt=chat)) == [{"name": "root", "arguments": arguments}]


@pytest.mark.parametrize("kind", ["quoted by a token", "elements"])
def test_a_model_that_is_drawn_to_the_markers_is_held_to_the_grammar(llama_server, kind):
    """llama.cpp aborts where it has offered a token that it then cannot match."""
    tok = loaded(llama_server, TEMPLATES[kind])
    chat = tok.tokenize_messages([U("Go")], tools=[tool("f", having(a={"type": "string"}))], on_loss="ignore")
    grammar = tok.gbnf(chat, "required", after_reasoning=True)
    bias = [[tok.token_to_id(token), 10] for token in ("<", "<repo_name>", "<file_sep>", "<filename>")]
    ids = sampled(llama_server, chat, grammar, 30, logit_bias=bias)
    engine = Gbnf(tok)
    assert tok.token_to_id("<filename>") in ids
    assert engine.accepts(engine.matcher(grammar), ids, to_the_end=ids[-1] in tok.stop_ids)


def test_an_answer_fits_its_schema(llama_server):
    tok = hfload.load(llama_server.gguf)
    schema = having(capital={"type": "string", "maxLength": 12}, is_large={"type": "boolean"})
    chat = tok.tokenize_messages([U("What is the capital of France? Answer in JSON.")])
    ids = sampled(llama_server, chat, tok.gbnf(chat, json_schema=schema), temperature=0)
    answer = json.loads(tok.parse_response(ids, prompt=chat).message["content"])
    assert answer["capital"] == "Paris" and isinstance(answer["is_large"], bool)


@each_format
def test_the_grammar_of_random_schemas_compiles(llama_server, source):
    tok = loaded(llama_server, source)
    counted = {"type": "array", "items": {"type": "string", "minLength": 900, "maxLength": 1000}, "maxItems": 1000}
    schemas = [having(a=counted, b=counted | {"minItems": 5000, "maxItems": 10**6})]
    chat = tok.tokenize_messages([U("Go")], tools=[tool("f")], on_loss="ignore")
    for seed in range(12):
        schema, _ = random_parameters(f"{source} {seed}")
        try:
            tok.gbnf(chat, "none", json_schema=schema)
        except hfload.ArgumentError:
            continue  # no value fits it
        schemas.append(schema)
    tools = [tool(f"f{number}", schema) for number, schema in enumerate(schemas)]
    grammar = tok.gbnf(tok.tokenize_messages([U("Go")], tools=tools, on_loss="ignore"))
    assert len(schemas) > 6 and sampled(llama_server, chat, grammar, tokens=2)
