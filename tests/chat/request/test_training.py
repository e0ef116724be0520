"""Other trainers' ways to say what to train."""

import pytest
from support import CHATML, A, U, fixture, trained, with_template

import hfload

FLAGS = ["weight", "train", "training", "loss", "loss_mask", "loss_weight", "loss_scale", "step_loss_mask"]


def runs(reply, tok=None):
    tok = tok or fixture()
    chat = tok.tokenize_messages([U("q"), reply, U("z"), A("last")])
    assert tok.tokenize_messages(chat.messages) == chat
    return trained(tok, chat)[:-1]


def part(text, **flags):
    return {"type": "text", "text": text, **flags}


@pytest.mark.parametrize("flag", FLAGS)
def test_a_flag_on_a_reply(flag):
    assert runs(A("r", **{flag: 0})) == []
    assert runs(A("r", **{flag: 1.0})) == ["r<|end|>"]
    assert runs(A([part("r", **{flag: False})])) == []
    for value in (0.5, [1, 0], "no"):
        with pytest.raises(hfload.MessageError, match=f"message 1 has {flag}="):
            runs(A("r", **{flag: value}))


def test_parts_are_trained_apart():
    reply = A([part("Hi"), part("the fox", train=False), part("Hello")])
    assert runs(reply) == ["Hi\n", "\nHello<|end|>"]


def test_ranges_of_characters_survive_trimming():
    tok = with_template(CHATML.replace("m.content", "m.content | trim"))
    details = [
        {"begin_offset": 0, "end_offset": 3, "train": False},
        {"begin_offset": 4, "end_offset": 7, "train": True},
    ]
    assert runs(A("  Hi fox", train_detail=details), tok) == [" fox<|end|>"]


def test_parts_that_cannot_be_told_apart_are_refused():
    details = [{"begin_offset": 0, "end_offset": 1, "train": True}]
    with pytest.raises(hfload.MaskError, match="rewrites"):
        runs(
            A("Hi fox", train_detail=details),
            with_template(CHATML.replace("m.content", "m.content if 'Zq' in m.content else m.content | upper")),
        )
    with pytest.raises(hfload.MessageError, match="has media"):
        runs(A([{"type": "image"}, part("a", train=False), part("b")]))
    with pytest.raises(hfload.MessageError, match="train_detail"):
        runs(A("Hi", train_detail=[{"train": True}]))


def test_a_question_that_is_flagged_as_trained_gets_a_note():
    chat = fixture().tokenize_messages([U("q", train=True), A("r")])
    assert [note.kind for note in chat.notes] == ["flag_not_followed"]


def test_an_answer_that_also_stands_in_dropped_reasoning():
    assert runs(A([part("<think>Hi</think>", train=False), part("Hi")])) == ["\nHi<|end|>"]


def test_flags_on_items_blocks_and_calls():
    item = {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}", "weight": 0}
    block = {"type": "tool_use", "id": "1", "name": "f", "input": {}, "train": False}
    assert runs(item) == []
    assert runs(A([block])) == []
    for reply in (A([part("Hi"), block]), A("", tool_calls=[{"name": "f", "arguments": {}, "loss": False}])):
        with pytest.raises(hfload.MessageError, match="flag"):
            runs(reply)
