"""AutoTokenizer against real transformers."""

import pickle

import pytest
from support import CHAT_MODELS, CHATML, FIXTURES, OPTIONS, TOOLS, A, S, T, U, calling, fixture

import hfload

TEXTS = ["Hi there, it's me .", "the quick brown fox jumps over 12 lazy dogs", "café 你好"]
CHAT = [S("s"), U("ping"), calling({"days": 1}), T("sun"), A("pong")]
MARKED = CHATML.replace(
    "{{ m.content }}",
    "{% if m.role == 'assistant' %}{% generation %}{{ m.content }}{% endgeneration %}{% else %}{{ m.content "
    "}}{% endif %}",
)


def ours(model):
    return hfload.AutoTokenizer.from_pretrained(FIXTURES / model, **OPTIONS.get(model, {}))


@pytest.fixture(
    params=[
        "tokenizer-json",
        "wordpiece",
        "vocab-merges",
        "openai-community/gpt2",
        "google-t5/t5-small",
        "FacebookAI/roberta-base",
    ]
)
def pair(request, transformers):
    source = request.param if "/" in request.param else str(FIXTURES / request.param)
    if "/" in request.param:
        request.getfixturevalue("real_hub")
    both = hfload.AutoTokenizer.from_pretrained(source), transformers.AutoTokenizer.from_pretrained(source)
    for tok in both:
        tok.pad_token = tok.pad_token or tok.eos_token
    for name in ("model_input_names", "clean_up_tokenization_spaces"):  # transformers 4 and 5 differ on the defaults
        setattr(both[0], name, getattr(both[1], name))
    return both


CALLS = [
    {"text": TEXTS[0]},
    {"text": TEXTS[0], "return_length": True},
    {"text": TEXTS, "add_special_tokens": False, "return_attention_mask": False},
    {"text": TEXTS, "padding": True, "return_special_tokens_mask": True, "return_length": True},
    {"text": TEXTS, "padding": "max_length", "max_length": 8, "truncation": True},
    {"text": TEXTS, "padding": True, "pad_to_multiple_of": 16, "padding_side": "left"},
    {"text": TEXTS[0], "text_pair": TEXTS[1], "return_token_type_ids": True, "return_special_tokens_mask": True},
    *({"text": TEXTS, "text_pair": TEXTS[::-1], "truncation": True, "max_length": length} for length in (9, 10, 17)),
    {"text": [(TEXTS[0], TEXTS[1])], "truncation": "only_second", "max_length": 20},
    {"text": TEXTS, "text_target": TEXTS[::-1]},
]


@pytest.mark.parametrize("model", ["openai/whisper-tiny", "FacebookAI/xlm-roberta-base"])
def test_frames_and_tokens_that_only_the_class_implies(model, transformers, real_hub):
    tok, theirs = hfload.AutoTokenizer.from_pretrained(model), transformers.AutoTokenizer.from_pretrained(model)
    assert tok.encode("a") == tok.hfload.encode("a") == theirs.encode("a")
    assert (tok.cls_token, tok.sep_token_id) == (theirs.cls_token, theirs.sep_token_id)


def test_what_collators_and_training_scripts_call(pair):
    results = []
    for tok in pair:
        tok.add_special_tokens({"pad_token": tok.unk_token or tok.eos_token})
        mask = tok.get_special_tokens_mask([*tok.encode("Hi"), tok.pad_token_id], already_has_special_tokens=True)
        results.append(
            (len(tok), tok.pad_token_id, mask, tok.vocab, {i: t.content for i, t in tok.added_tokens_decoder.items()})
        )
    assert results[0] == results[1]


def test_calls(pair):
    for side in ("right", "left"):
        for tok in pair:
            tok.padding_side = tok.truncation_side = side
        for options in CALLS:
            assert dict(pair[0](**options)) == dict(pair[1](**options)), options
    arrays = [tok(TEXTS[0], return_tensors="np").input_ids for tok in pair]
    assert (arrays[0].tolist(), arrays[0].dtype) == (arrays[1].tolist(), arrays[1].dtype)


def test_methods_and_attributes(pair):
    ids = pair[1](TEXTS)["input_ids"]
    questions = [
        *(
            lambda tok, name=name: getattr(tok, name)
            for name in ("eos_token", "eos_token_id", "pad_token_id", "vocab_size", "model_max_length")
        ),
        len,
        lambda tok: tok.get_vocab(),
        lambda tok: tok.tokenize(TEXTS[0]),
        lambda tok: tok.encode(*TEXTS[:2]),
        lambda tok: tok.convert_ids_to_tokens(ids[0]),
        lambda tok: tok.convert_tokens_to_ids(tok.tokenize(TEXTS[1])),
        lambda tok: tok.decode(ids[1]),
        lambda tok: tok.batch_decode(ids, skip_special_tokens=True),
        lambda tok: tok.num_special_tokens_to_add(pair=True),
        lambda tok: dict(tok.pad([{"input_ids": row} for row in ids], pad_to_multiple_of=4)),
    ]
    for number, ask in enumerate(questions):
        assert ask(pair[0]) == ask(pair[1]), number


@pytest.mark.parametrize(
    "options",
    [
        {"tokenize": False, "tools": TOOLS, "add_generation_prompt": True, "think": True},
        {"tokenize": False, "continue_final_message": True},
        {"return_dict": False},
        {"chat_template": MARKED, "return_assistant_tokens_mask": True},
        {"truncation": True, "max_length": 9},
    ],
)
def test_apply_chat_template(transformers, options):
    both = ours("tokenizer-json"), transformers.AutoTokenizer.from_pretrained(FIXTURES / "tokenizer-json")
    for conversation in (CHAT, [CHAT, [U("a"), A("b")]]):
        mine, theirs = (
            tok.apply_chat_template(conversation, **{"return_dict": options.get("tokenize", True), **options})
            for tok in both
        )
        assert mine == (theirs if isinstance(theirs, str | list) else {key: theirs[key] for key in mine})


@pytest.mark.parametrize("model", [*CHAT_MODELS, "wordpiece"])
def test_transformers_loads_what_is_saved(transformers, model, tmp_path):
    tok = ours(model)
    tok.padding_side, tok.pad_token = "left", tok.eos_token or tok.pad_token
    tok.save_pretrained(tmp_path / "saved")
    for loaded in (
        transformers.AutoTokenizer.from_pretrained(tmp_path / "saved"),
        hfload.AutoTokenizer.from_pretrained(tmp_path / "saved"),
    ):
        assert loaded(TEXTS, padding=True)["input_ids"] == tok(TEXTS, padding=True)["input_ids"]
        if tok.chat_template:
            assert loaded.apply_chat_template([U("a"), A("b")], return_dict=False) == tok.apply_chat_template(
                [U("a"), A("b")], return_dict=False
            )


def test_masks_without_generation_blocks_follow_left_padding():
    tok, expected = ours("tokenizer-json"), fixture().tokenize_messages(CHAT)
    tok.padding_side = "left"
    result = tok.apply_chat_template(
        CHAT, return_assistant_tokens_mask=True, padding="max_length", max_length=len(expected.ids) + 3
    )
    assert result["assistant_masks"] == [0, 0, 0, *expected.loss_mask]


def test_escapes_only_on_request():
    tok = ours("tokenizer-json")
    counts = [
        tok.apply_chat_template([U("<|end|>")], sanitize_control_tokens=flag).input_ids.count(tok.eos_token_id)
        for flag in (None, True)
    ]
    assert counts == [2, 1]


def test_settings_can_be_changed_and_pickled():
    tok = ours("tokenizer-json")
    tok.chat_template, tok.pad_token_id = "{{ pad_token }}", tok.eos_token_id
    assert pickle.loads(pickle.dumps(tok)).apply_chat_template([U("x")], tokenize=False) == "<|end|>"


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda tok: tok("x", return_offsets_mapping=True), "return_offsets_mapping"),
        (lambda tok: tok(["x"], is_split_into_words=True), "is_split_into_words"),
        (lambda tok: tok(TEXTS, return_tensors="np"), "padding=True"),
        (lambda tok: tok("x", return_tensors="tf"), "choose from: np, pt"),
        (lambda tok: tok.add_tokens(["x"]), "add_tokens"),
        (lambda tok: setattr(tok, "pad_token", "[NEW]"), "adds no tokens"),
        (lambda tok: tok.apply_chat_template([U("x")], chat_template="rag"), "no template named 'rag'"),
        (lambda tok: tok.from_pretrained(FIXTURES / "tokenizer-json", do_lower_case=True), "do_lower_case"),
    ],
)
def test_what_is_not_supported_is_an_error(attempt, message):
    with pytest.raises(hfload.HfloadError, match=message):
        attempt(ours("tokenizer-json"))
