"""The recipes in docs/structured-output.md, on each engine."""

import re

import pytest
from support import ENGINES, ROOT, TOOLS, U, fixture

import hfload

pytestmark = pytest.mark.torch

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
START = '{"city": "東京🦀 '


@pytest.fixture(scope="module")
def page():
    """The names that the page's code defines."""
    for library in ("xgrammar", "llguidance"):
        pytest.importorskip(library, reason="tests a recipe for a library that this environment lacks")
    names = {}
    for code in re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/structured-output.md").read_text(encoding="utf-8"), re.DOTALL
    ):
        exec(code, names)
    return names


@pytest.fixture(params=[*ENGINES, "llama2"])
def tok(request):
    if request.param == "llama2":
        return hfload.load(request.getfixturevalue("corpus") / "models/llama2-7b")
    return fixture(request.param)


def ids_of(tok, text):
    return tok.encode(text, continuation=True, add_eos=False)


def test_xgrammar_takes_json_and_no_control_token_inside_it(page, tok):
    matcher = page["xgrammar"].GrammarMatcher(page["xgrammar_compiler"](tok).compile_json_schema(CITY))
    assert all(map(matcher.accept_token, ids_of(tok, START)))
    assert not any(map(matcher.accept_token, tok.control_ids))
    assert all(map(matcher.accept_token, [*ids_of(tok, '"}'), min(tok.stop_ids)]))
    assert matcher.is_terminated()


def test_xgrammar_still_takes_control_tokens_as_markers(page):
    source = (ROOT / "fixtures/templates/chat.jinja").read_text(encoding="utf-8").replace("<call>", "<|call|>")
    tok = hfload.load(ROOT / "fixtures/tokenizer-json", chat_template=source, add_tokens=["<|call|>"])
    tag = tok.structural_tag(tok.tokenize_messages([U("q")], tools=TOOLS))
    matcher = page["xgrammar"].GrammarMatcher(page["xgrammar_compiler"](tok).compile_structural_tag(tag))
    assert all(map(matcher.accept_token, ids_of(tok, "Wait.")))
    assert not matcher.accept_token(tok.token_to_id("<|turn|>"))
    reply = '<|call|>{"name": "weather", "arguments": {"city": "Oslo"}}</call><|end|>'
    assert all(map(matcher.accept_token, ids_of(tok, reply)))


def test_llguidance_takes_json_and_no_control_token_inside_it(page, tok):
    matcher_class = page["llguidance"].LLMatcher
    matcher = matcher_class(page["llguidance_tokenizer"](tok), matcher_class.grammar_from_json_schema(CITY))
    assert matcher.consume_tokens(ids_of(tok, START))
    allowed = matcher.compute_logit_bias()
    assert not any(allowed[id] for id in tok.control_ids)
    assert matcher.consume_tokens([*ids_of(tok, '"}'), max(tok.stop_ids)])
    assert matcher.is_stopped()


def test_llguidance_forces_text_with_no_space_before_it(page, tok):
    matcher_class = page["llguidance"].LLMatcher
    grammar = matcher_class.grammar_from_regex("Hello there, 東京 is [0-9]")
    matcher = matcher_class(page["llguidance_tokenizer"](tok), grammar)
    forced = matcher.compute_ff_tokens()
    assert b"".join(tok.token_bytes[id] for id in forced).startswith("Hello there, 東京".encode())
    assert matcher.consume_tokens(forced)
