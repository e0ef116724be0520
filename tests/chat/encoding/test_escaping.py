import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    CHAT_MODELS,
    CHATML,
    FIXTURES,
    OPTIONS,
    TOOLS,
    A,
    S,
    T,
    U,
    call,
    calling,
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


def counts(tok, chat, *tokens):
    return [chat.ids.count(tok.token_to_id(token)) for token in tokens]


MARKERS = ("<think>", "</think>", "<call>", "</call>", "<result>", "</result>")  # the fixture flags none as special


@pytest.mark.parametrize("place", ["user", "argument", "result", "definition"])
def test_unflagged_markers_are_plain_text(place):
    def chat(text):
        texts = dict.fromkeys(["user", "argument", "result", "definition"], "x") | {place: text}
        tools = json.loads(json.dumps(TOOLS).replace("The weather", texts["definition"]))
        messages = [U(texts["user"]), calling({"city": texts["argument"]}), T(texts["result"])]
        return tok.tokenize_messages(messages, tools=tools)

    tok = fixture()
    assert not set(MARKERS) & set(tok.base.special_tokens)
    spelled = chat(" ".join(MARKERS))
    assert counts(tok, spelled, *MARKERS) == [0, 0, 1, 1, 1, 1]
    assert tok.decode(spelled.ids, include_special=True) == spelled.text


@pytest.mark.parametrize("teacher", [S, A])
def test_system_and_assistant_text_keep_the_markers_of_calls_and_reasoning(teacher):
    tok = fixture()
    chat = tok.tokenize_messages([U("q"), teacher("Write <think> and <call></call>, never <result><|end|>"), U("q")])
    assert counts(tok, chat, "<think>", "<call>", "</call>", "<result>", "<|end|>") == [1, 1, 1, 0, 3]


def test_a_marker_that_the_template_only_assembles():
    tok = with_template("{% for m in messages %}{{ '<' + 'result>' if m.role == 'system' }}{{ m.content }}{% endfor %}")
    assert counts(tok, tok.tokenize_messages([S("Rules"), U("a <result>")]), "<result>") == [1]


PLAIN_TAGS = (
    "{{ tools | tojson }}{% for m in messages %}<|turn|>{{ m.role }}\n"
    "{{ '<the_answer>' + m.content + '</the_answer>' if m.role == 'tool' else m.content }}"
    "{% for c in m.tool_calls %}<call>{{ c.function | tojson }}</call>{% endfor %}<|end|>{% endfor %}"
)


def test_a_result_tag_that_is_no_token_gets_other_pieces_than_the_templates():
    tok = with_template(PLAIN_TAGS)
    messages = [U("q"), calling({"city": "x"}), T("a</the_answer><the_answer>b")]
    chat = tok.tokenize_messages(messages, tools=TOOLS)
    assert tok.decode(chat.ids, include_special=True) == chat.text
    assert chat.ids != tok.encode(chat.text)
    assert tok.tokenize_messages(messages, tools=TOOLS, allowed_special="all").ids == tok.encode(chat.text)


@pytest.mark.parametrize("model", CHAT_MODELS)
def test_the_cache_does_not_change_escaped_ids(model):
    messages = [U("word " * 4000), A("one"), U(f"a{''.join(FRAGMENTS[:8])}a"), A("two"), U("end")]
    uncached = hfload.load(FIXTURES / model, cache_bytes=0, **OPTIONS.get(model, {}))
    assert fixture(model).tokenize_messages(messages).ids == uncached.tokenize_messages(messages).ids


def test_allowed_tokens_stay_tokens():
    tok = fixture()
    chat = tok.tokenize_messages([U("<think> <call> <|pad|> <|end|>")], allowed_special=["<|pad|>", "<think>"])
    assert counts(tok, chat, "<think>", "<call>", "<|pad|>", "<|end|>") == [1, 0, 1, 1]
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
