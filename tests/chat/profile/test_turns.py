"""A small template for each rule that finds the end of a reply."""

import pytest
from support import FIXTURES, A, T, U, calling, trained

import hfload
from hfload.chat.profile import Ending
from hfload.tokenizer import chats_of

HEADER = "<|turn|>{{ m.role }}\n"
PROMPT = "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
CALLS = "{% for c in m.tool_calls %}<call>{{ c.function | tojson }}</call>{% endfor %}"


def with_turn(turn, after=PROMPT):
    """The model's EOS is <|end|>."""
    source = "{% for m in messages %}" + turn + "{% endfor %}" + after
    return hfload.load(FIXTURES / "tokenizer-json", chat_template=source)


@pytest.mark.parametrize(
    ("tok", "ending"),
    [
        pytest.param(
            with_turn(HEADER + "{{ m.content }}<|pad|> <|end|>\n"), Ending("<|pad|> <|end|>", "<|end|>"), id="EOS"
        ),
        pytest.param(with_turn(HEADER + "{{ m.content }}<|pad|>\n"), Ending("<|pad|>", "<|pad|>"), id="another token"),
        pytest.param(
            with_turn(HEADER + "{{ m.content }}</result><|pad|>"),
            Ending("</result><|pad|>", "<|pad|>"),
            id="two in a row",
        ),
        pytest.param(
            with_turn(HEADER + "{{ m.content }}<|pad|>", "<|turn|>assistant\n"),
            Ending("<|pad|>", "<|pad|>"),
            id="unasked prompt",
        ),
        pytest.param(
            with_turn(HEADER + "{{ m.content }}{{ '<|end|>' if loop.last and m.role == 'assistant' else '<|pad|>' }}"),
            Ending("<|end|>", "<|end|>", earlier_token="<|pad|>"),
            id="another in the history",
        ),
        pytest.param(
            with_turn(HEADER + "{{ m.content }}"), Ending("<|turn|>", "<|turn|>", left_open=True), id="next header"
        ),
        pytest.param(with_turn("{{ m.role }}: {{ m.content }} END\n", "assistant: "), Ending(" END"), id="plain text"),
    ],
)
def test_text_ending(tok, ending):
    assert chats_of(tok).default_profile().turns.text_ending == ending


@pytest.mark.parametrize(
    ("closing", "after_call"),
    [
        ("<|end|>", "</call><|end|>"),
        ("{{ '<|pad|>' if m.tool_calls else '<|end|>' }}", "</call><|pad|>"),
        ("{{ '' if m.tool_calls else '<|end|>' }}", "</call>"),
    ],
)
def test_a_call_is_trained_through_its_own_ending(closing, after_call):
    tok = with_turn(HEADER + "{{ m.content }}" + CALLS + closing + "\n")
    chat = tok.tokenize_messages([U("q"), calling({"city": "Oslo", "days": 3}), T("sun"), A("ok")])
    call = '<call>{"name": "weather", "arguments": {"city": "Oslo", "days": 3}}'
    assert trained(tok, chat) == [call + after_call, "ok<|end|>"]


def test_a_token_that_closes_only_a_part_of_the_turn_is_no_stop():
    parts = "{% if m.reasoning_content %}{{ m.reasoning_content }}</result>{% endif %}{{ m.content }}</result>"
    tok = with_turn(HEADER + parts + "message<|pad|>")
    assert trained(tok, tok.tokenize_messages([U("q"), A("a"), U("q")])) == ["a</result>message<|pad|>"]
    assert tok.token_to_id("<|pad|>") in tok.stop_ids
    assert tok.token_to_id("</result>") not in tok.stop_ids


@pytest.mark.parametrize(("between", "is_stop"), [("", False), ("<|turn|>assistant\n", True)])
def test_a_token_between_two_calls_is_a_stop_only_before_a_new_header(between, is_stop):
    calls = "{% for c in m.tool_calls %}{{ BETWEEN if not loop.first }}{{ c.function | tojson }}<|pad|>{% endfor %}"
    tok = with_turn(HEADER + calls.replace("BETWEEN", repr(between)) + "{{ m.content ~ '<|end|>' if m.content }}")
    assert (tok.token_to_id("<|pad|>") in tok.stop_ids) == is_stop


@pytest.mark.parametrize(
    ("between", "expected"), [(" (quite finished now)", "b (quite finished now)<|end|>"), (" and so on" * 10, "b")]
)
def test_a_stop_token_is_the_replys_only_if_it_is_near(between, expected):
    """No sample shows the text before the token. Far enough on, the token closes something other than the reply."""
    tok = with_turn(HEADER + "{{ m.content }}{{ " + repr(between) + " if m.content == 'b' }}<|end|>\n")
    assert trained(tok, tok.tokenize_messages([U("a"), A("b"), U("c")])) == [expected]


def test_a_numbered_header_is_not_trained():
    header = "{{ 'Round ' ~ loop.index ~ ' Q: ' if m.role == 'user' else ' ' ~ loop.index ~ ' Answer: ' }}"
    tok = with_turn(
        header + "{{ m.content }}<|end|>", "{{ ' ' ~ (messages | length + 1) ~ ' Answer: ' if add_generation_prompt }}"
    )
    chat = tok.tokenize_messages([U("a"), A("b"), U("c"), A("d")])
    assert [text.strip() for text in trained(tok, chat)] == ["b<|end|>", "d<|end|>"]
