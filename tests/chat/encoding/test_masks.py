import dataclasses

import pytest
from support import CHAT_MODELS, CHATML, FIXTURES, TOOLS, A, S, T, U, calling, fixture, trained, with_template

import hfload

TWO_ROUNDS = [U("ping"), A("pong"), U("ping"), A("你好")]
NEXT_HEADER_STOPS = (
    "{% for m in messages %}{{ '<|turn|>' if m.role == 'user' else '<|pad|>' }}{{ m.content }}{% endfor %}{{ "
    "'<|pad|>' if add_generation_prompt }}"
)
NO_TOKENS = (
    "{% for m in messages %}### {{ m.role }}:\n{{ m.content }}\n\n{% endfor %}{{ '### assistant:\n' if "
    "add_generation_prompt }}"
)
INDEXED = CHATML.replace("m in messages", "i in range(messages | length)").replace("m.", "messages[i].")
PILED_UP = (
    "{% set ns = namespace(s='') %}{% for m in messages %}{% set ns.s = ns.s ~ '<|turn|>%s\n%s<|end|>\n' % "
    "(m.role, m.content) %}{% endfor %}{{ ns.s }}<|turn|>assistant\n\n"
)


def runs(messages, tok=None, **options):
    tok = tok or fixture()
    return trained(tok, tok.tokenize_messages(messages, **options))


@pytest.mark.parametrize("model", CHAT_MODELS)
def test_replies_and_their_stop_tokens(model):
    tok = fixture(model)
    stop = {"sentencepiece": "</s>", "tekken": "</s>", "sentencepiece-bare": "<end_of_turn>"}.get(model, "<|end|>")
    chat = tok.tokenize_messages(TWO_ROUNDS)
    assert [text.strip() for text in trained(tok, chat)] == [f"pong{stop}", f"你好{stop}"]
    assert tok.token_to_id(stop) in tok.stop_ids
    assert chat.labels == [id if on else -100 for id, on in zip(chat.ids, chat.loss_mask, strict=True)]
    assert tuple(chat) == (chat.ids, [not on for on in chat.loss_mask])


@pytest.mark.parametrize(
    "template",
    [INDEXED, PILED_UP, CHATML.replace("{{ m.content }}", "{% generation %}{{ m.content }}{% endgeneration %}")],
)
def test_however_the_template_is_written(template):
    assert runs(TWO_ROUNDS, with_template(template)) == ["pong<|end|>", "你好<|end|>"]


def test_reasoning_and_calls_are_trained_and_results_are_not():
    messages = [U("q"), calling({"days": 2}) | {"reasoning_content": "hm"}, T("sun"), A("ok")]
    assert runs(messages, tools=TOOLS) == [
        '<think>hm</think><call>{"name": "weather", "arguments": {"days": 2}}</call><|end|>',
        "ok<|end|>",
    ]
    assert runs([U("q"), A("r", reasoning_content="hm")], variables={"think": True}) == ["hm</think>r<|end|>"]
    assert runs([U("q"), A("r", reasoning_content="hm"), U("z")]) == ["r<|end|>"]


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([A("Y"), U("more")], ["Y<|end|>"]),
        ([U("q"), A("a"), A("b")], ["a<|end|>", "b<|end|>"]),
        ([U(""), A(""), U("assistant"), A("assistant")], ["<|end|>", "assistant<|end|>"]),
        ([S("s"), A("a")], ["a<|end|>"]),
        (
            [U("q"), A("bad", weight=0), U("q"), hfload.Message("assistant", "bad", masked=True), U("q"), A("good")],
            ["good<|end|>"],
        ),
    ],
)
def test_odd_conversations(messages, expected):
    for tok in (
        fixture(),
        with_template(CHATML.replace("{{ m.content }}", "{% if m.content %}{{ m.content }}{% endif %}")),
    ):
        assert runs(messages, tok) == expected


def test_train_on():
    assert runs(TWO_ROUNDS, train_on="last") == ["你好<|end|>"]
    assert runs([U("a", weight=0), A("b"), U("c")], train_on="all", add_generation_prompt=False) == [
        "<|turn|>assistant\nb<|end|>\n<|turn|>user\nc<|end|>\n"
    ]


def test_message_indices():
    tok = with_template("<|pad|>" + CHATML)
    chat = tok.tokenize_messages([U("a"), A("b"), U("c")])
    owned = {
        n: tok.decode(
            [id for id, m in zip(chat.ids, chat.message_indices, strict=True) if m == n], include_special=True
        )
        for n in range(-1, 3)
    }
    assert list(owned.values()) == [
        "<|pad|><|turn|>assistant\n",
        "<|turn|>user\na<|end|>\n",
        "<|turn|>assistant\nb<|end|>\n",
        "<|turn|>user\nc<|end|>\n",
    ]


@pytest.mark.parametrize(
    ("template", "open_", "closed"),
    [(NEXT_HEADER_STOPS, ["pong<|turn|>", "你好"], "你好<|turn|>"), (NO_TOKENS, ["pong", "你好"], "你好\n\n<|end|>")],
)
def test_a_reply_left_open(template, open_, closed):
    tok = with_template(template)
    plain, with_eos = (tok.tokenize_messages(TWO_ROUNDS, add_eos=flag) for flag in (False, True))
    assert trained(tok, plain) == open_
    assert trained(tok, with_eos)[-1] == closed
    assert "will not learn to stop" in plain.notes[0]
    assert with_eos.notes == ()
    assert with_eos.ids[:-1] == plain.ids
    assert with_eos.ids[-1] in tok.stop_ids
    assert with_eos.message_indices[-1] == 3
    assert fixture().tokenize_messages(TWO_ROUNDS, add_eos=True) == fixture().tokenize_messages(TWO_ROUNDS)


def test_a_mask_that_cannot_be_established_raises_only_when_read():
    chat = with_template(CHATML + CHATML).tokenize_messages(TWO_ROUNDS)
    assert chat.ids
    with pytest.raises(hfload.MaskError, match="twice"):
        _ = chat.labels


def test_too_long_is_an_error_by_default():
    with pytest.raises(hfload.TooLongError, match="over max_length=8"):
        fixture().tokenize_messages(TWO_ROUNDS, max_length=8)
    with pytest.raises(hfload.TooLongError, match="last turn alone"):
        fixture().tokenize_messages([U("w " * 50)], max_length=30, truncation="turns")


def test_left_and_right_cut_ids_and_mask_together():
    messages = [U("w " * 50), A("one two three four five")]
    whole = fixture().tokenize_messages(messages)
    for side, part in (("left", slice(-6, None)), ("right", slice(len(whole.ids) - 4))):
        chat = fixture().tokenize_messages(messages, max_length=len(whole.ids[part]), truncation=side)
        assert chat.ids == whole.ids[part]
        assert chat.labels == whole.labels[part]
        assert chat.message_indices == whole.message_indices[part]
        assert any(chat.loss_mask)
    notes = fixture().tokenize_messages(messages, max_length=8, truncation="right").notes
    assert notes[0].startswith("cut ")
    assert "nothing is left" in notes[1]


def test_turns_keeps_as_many_whole_turns_as_fit():
    tok, turns = fixture(), [[U(f"q{n}"), calling({"days": n}), T(f"r{n}"), A(f"a{n}")] for n in range(9)]
    messages = [S("rules"), *(message for turn in turns for message in turn), U("last")]
    for kept in range(9):
        expected = tok.tokenize_messages([messages[0], *messages[len(messages) - 1 - 4 * kept :]], tools=TOOLS)
        chat = tok.tokenize_messages(messages, tools=TOOLS, max_length=len(expected.ids) + 5, truncation="turns")
        assert chat == expected
        assert set(chat.message_indices) == {-1, 0, *range(37 - 4 * kept, 38)}
        assert f"dropped messages 1 to {36 - 4 * kept}" in chat.notes[0]


def test_turns_never_parts_a_call_from_its_result():
    tok = fixture()
    last_turn = [U("Weather?"), calling({"days": 1}), U("Hurry"), T("Sun"), A("Sunny")]
    messages = [U("Hi"), A("Hello"), *last_turn]
    expected = tok.tokenize_messages(last_turn, tools=TOOLS)
    assert tok.tokenize_messages(messages, tools=TOOLS, max_length=len(expected.ids), truncation="turns") == expected
    with pytest.raises(hfload.TooLongError, match="the last turn alone"):
        tok.tokenize_messages(messages, tools=TOOLS, max_length=len(expected.ids) - 1, truncation="turns")


def test_a_token_that_closes_every_part_of_a_turn_does_not_stop_it():
    parts = "{% if m.reasoning_content %}{{ m.reasoning_content }}<|pad|>think{% endif %}{{ m.content }}<|pad|>text"
    tok = hfload.load(
        FIXTURES / "tokenizer-json",
        chat_template=CHATML.replace("{{ m.content }}", parts),
        special_tokens={"eos": "<|turn|>"},
    )
    assert tok.token_to_id("<|pad|>") not in tok.stop_ids
    assert trained(tok, tok.tokenize_messages([U("q"), A("r", reasoning_content="hm")])) == [
        "hm<|pad|>thinkr<|pad|>text<|end|>"
    ]


@pytest.mark.parametrize("side", ["left", "right"])
def test_only_one_end_of_a_huge_chat_is_encoded(side, monkeypatch):
    messages = [U("q"), A("the <|end|> fox " * 3000), U("z " * 3), A("ok")]
    expected = fixture().tokenize_messages(messages, max_length=30, truncation=side)
    monkeypatch.setattr("hfload.chat.encoding.truncation.HUGE_TEXT", 1000)
    chat = fixture().tokenize_messages(messages, max_length=30, truncation=side)
    assert chat == expected
    assert any(chat.loss_mask)
    assert chat.message_indices == expected.message_indices
    assert "cut all but 30 tokens" in chat.notes[-1]


def test_a_huge_chat_is_refused_or_dropped_unencoded():
    messages = [U("fox " * 300_000), A("r"), U("z")]
    with pytest.raises(hfload.TooLongError, match="characters, over max_length=50"):
        fixture().tokenize_messages(messages, max_length=50)
    chat = fixture().tokenize_messages(messages, max_length=50, truncation="turns")
    assert chat.text == "<|turn|>user\nz<|end|>\n<|turn|>assistant\n"


def test_a_chat_as_a_dict_has_only_its_ids_and_text():
    chat = fixture().tokenize_messages([U("q")])
    assert dataclasses.asdict(chat) == {"ids": chat.ids, "text": chat.text}
