import pytest
from support import CHATML, TOOLS, A, T, U, calling, fixture, trained, with_template

import hfload


def thought(text):
    return A(text, reasoning_content=f"about {text}")


CALL = calling({}) | {"reasoning_content": "look"}
THREE_TURNS = [U("a"), thought("one"), U("b"), CALL, T("sun"), thought("two"), U("c"), A("three")]
WRITTEN = [
    "<think>about one</think>one<|end|>",
    '<think>look</think><call>{"name": "weather", "arguments": {}}</call><|end|>',
    "<think>about two</think>two<|end|>",
    "three<|end|>",
]


def test_each_reply_is_trained_once_after_its_own_prompt():
    tok = fixture()
    samples = tok.tokenize_turns(THREE_TURNS, tools=TOOLS)
    assert [trained(tok, chat) for chat in samples] == [WRITTEN[:1], WRITTEN[1:3], WRITTEN[3:]]
    for chat, index, written in ((samples[0], 1, WRITTEN[0]), (samples[1], 3, WRITTEN[1]), (samples[1], 5, WRITTEN[2])):
        assert chat.text.startswith(tok.render(THREE_TURNS[:index], tools=TOOLS) + written)
    assert [chat.notes for chat in samples] == [(), (), ()]


def test_a_chat_whose_history_is_kept_is_one_sample():
    messages = [U("a"), A("one"), U("b"), A("bad", weight=0), U("c"), A("two")]
    assert fixture().tokenize_turns([*messages, U("unanswered")]) == [fixture().tokenize_messages(messages)]
    assert fixture().tokenize_turns([U("a")]) == []


def test_an_earlier_sample_is_closed_where_the_next_header_stops_a_reply():
    tok = with_template(
        "{% for m in messages %}{{ '<|turn|>' if m.role == 'user' else '<|pad|>' }}"
        "{{ m.reasoning_content if loop.last }}{{ m.content }}{% endfor %}{{ '<|pad|>' if add_generation_prompt }}"
    )
    first, _ = tok.tokenize_turns([U("a"), thought("one"), U("b"), thought("two")])
    assert trained(tok, first) == ["about oneone<|turn|>"]


def test_a_template_that_never_prints_a_reply_after_its_prompt_gets_a_note():
    [chat] = with_template(CHATML.replace("assistant\n", "assistant\n<think>")).tokenize_turns([U("a"), A("b")])
    assert [note.kind for note in chat.notes] == ["prompt_differs"]


def test_last_turn():
    tok = fixture()
    assert trained(tok, tok.tokenize_messages(THREE_TURNS[:6], train_on="last_turn")) == WRITTEN[1:3]
    assert [trained(tok, chat) for chat in tok.tokenize_turns(THREE_TURNS[:6], train_on="last_turn")] == [WRITTEN[1:3]]


@pytest.mark.parametrize("first", [thought("one"), A("<think>about one</think>one")])
def test_the_whole_chat_notes_a_reply_that_lost_its_reasoning(first):
    messages = [U("a"), first, U("b"), A("two")]
    [note] = fixture().tokenize_messages(messages).notes
    assert note.kind == "trained_without_reasoning"
    assert note.startswith("message 1 ")
    assert fixture().tokenize_messages(messages, train_on="last").notes == ()


def test_options_that_make_no_sense():
    with pytest.raises(hfload.ArgumentError, match="whole replies"):
        fixture().tokenize_turns(THREE_TURNS, train_on="all")


def test_a_reply_that_truncation_would_drop_gets_its_own_sample():
    tok = fixture()
    max_length = len(tok.tokenize_messages([U("a"), A("b")]).ids) + 2
    samples = tok.tokenize_turns([U("a"), A("b"), U("c"), A("d")], max_length=max_length, truncation="turns")
    assert [trained(tok, chat) for chat in samples] == [["b<|end|>"], ["d<|end|>"]]
