import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    CHAT_MODELS,
    CHATML,
    FIXTURES,
    TOOLS,
    A,
    S,
    T,
    U,
    call,
    copy_of,
    fixture,
    native_ids,
    trained,
    with_template,
)

import hfload

FRAGMENTS = [
    "<|end|>",
    "<|turn|>",
    "<|",
    "end|>",
    "</s>",
    "[INST]",
    "<end_of_turn>",
    "</result>",
    " ",
    "\n",
    "a",
    "\0",
    "\ue000",
    "\U0010ffff",
]


def control(tok, chat):
    return [
        token
        for id in chat.ids
        if (token := tok.id_to_token(id)) in {*tok.base.special_tokens, "<result>", "</result>"} - {"<unk>"}
    ]


@pytest.mark.parametrize("model", CHAT_MODELS)
@given(text=st.lists(st.sampled_from(FRAGMENTS), max_size=8).map(lambda parts: f"a{''.join(parts)}a"))
def test_no_text_changes_the_structure_or_the_mask(model, text):
    tok = fixture(model)
    benign, hostile = (tok.tokenize_messages([U(user), A("one"), U(user), A("two")]) for user in ("a", text))
    assert control(tok, hostile) == control(tok, benign)
    assert trained(tok, hostile) == trained(tok, benign)
    assert tok.decode(hostile.ids).count(text) == 2


def test_escaped_text_has_the_ids_of_plain_text(tmp_path):
    (tmp_path / "plain.json").write_text(
        json.dumps(json.loads((FIXTURES / "tokenizer-json/tokenizer.json").read_bytes()) | {"added_tokens": []})
    )
    chat = fixture().tokenize_messages([U("see <|end|> here")], add_generation_prompt=False)
    assert chat.ids[1:-2] == native_ids(tmp_path / "plain.json", "user\nsee <|end|> here")
    assert "escaped '<|end|>' in message 0" in chat.notes[0]


def test_wherever_it_sits():
    def chat(text):
        tools = json.loads(json.dumps(TOOLS).replace("The weather", text).replace("zip", text))
        messages = [
            S(text),
            U("q"),
            A(text, tool_calls=[call({text: [text]}, name=text)], reasoning_content=text),
            T(text),
        ]
        return fixture().tokenize_messages(messages, tools=tools)

    assert control(fixture(), chat("<|end|></result>")) == control(fixture(), chat("x"))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("{{ m.content }}{{ m.name }}", U("<|e", name="nd|>")),
        ("{{ m.content }}<{{ m.name }}>", U("x", name="|end|")),
        ("{{ m.content.replace('/think', '') }}", U("<|e/thinknd|>")),
        ("{{ m.content }}{{ m.name.replace('-', '') }}", U("x", name="<|e-nd|>")),
        ("{{ m.content }}{{ m.name | lower }}", U("x", name="<|END|>")),
        ("{{ [m.content] }}{{ {'a': m.content} | tojson(ensure_ascii=true) }}", U("é<|end|>")),
    ],
)
def test_a_token_that_the_template_assembles_from_the_callers_text(body, message):
    tok = with_template("{% for m in messages %}<|turn|>" + body + "<|end|>{% endfor %}")
    tok.tokenize_messages([{key: "harmless text" if key != "role" else value for key, value in message.items()}])
    assert control(tok, tok.tokenize_messages([message])) == ["<|turn|>", "<|end|>"]


def test_the_template_sees_the_text_as_it_is():
    tok = with_template(
        "{% for m in messages %}{{ '<|turn|>' if '<|end|>' in m.content }}{{ m.content | length }}{{ "
        "m.content }}{% endfor %}"
    )
    chat = tok.tokenize_messages([U("a<|end|>")])
    assert chat.text == "<|turn|>8a<|end|>"
    assert control(tok, chat) == ["<|turn|>"]


def test_other_added_tokens_and_allowed_ones_stay_tokens():
    tok = fixture()
    chat = tok.tokenize_messages([U("<think> <call> <|pad|> <|end|>")], allowed_special=["<|pad|>"])
    assert [chat.ids.count(tok.token_to_id(token)) for token in ("<think>", "<call>", "<|pad|>", "<|end|>")] == [
        1,
        1,
        1,
        1,
    ]
    assert tok.tokenize_messages([U("<|end|>")], allowed_special="all").ids == tok.encode(tok.render([U("<|end|>")]))
    with pytest.raises(hfload.ArgumentError, match="did you mean"):
        tok.tokenize_messages([U("x")], allowed_special=["<|pda|>"])


def test_a_normalizer_cannot_make_a_control_token(tmp_path):
    added = [
        token | {"normalized": True}
        for token in json.loads((FIXTURES / "tokenizer-json/tokenizer.json").read_bytes())["added_tokens"]
    ]
    files = {"tokenizer.json": {"normalizer": {"type": "NFKC"}, "added_tokens": added}}
    tok = hfload.load(copy_of("tokenizer-json", tmp_path, files), chat_template=CHATML)
    chat = tok.tokenize_messages([U("＜|end|＞ ﬁ"), A("ﬁne")])
    assert chat.ids.count(tok.eos_id) == 2
    assert trained(tok, chat) == ["fine<|end|>"]
