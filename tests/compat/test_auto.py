"""AutoTokenizer against real transformers."""

import copy
import pickle

import pytest
from support import CHATML, FIXTURES, OPTIONS, TOOLS, A, S, T, U, calling, copy_of, fixture, trained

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
    assert tok.encode("a") == theirs.encode("a")
    assert tok.hfload.encode("a") == theirs.encode("a")
    assert tok.cls_token == theirs.cls_token
    assert tok.sep_token_id == theirs.sep_token_id


def contents(added_tokens):
    return {id: token.content for id, token in added_tokens.items()}


def test_what_collators_and_training_scripts_call(pair):
    mine, theirs = pair
    for tok in pair:
        tok.add_special_tokens({"pad_token": tok.unk_token or tok.eos_token})
    assert len(mine) == len(theirs)
    assert mine.pad_token_id == theirs.pad_token_id
    assert mine.vocab == theirs.vocab
    assert contents(mine.added_tokens_decoder) == contents(theirs.added_tokens_decoder)
    ids = [*theirs.encode("Hi"), theirs.pad_token_id]
    expected = theirs.get_special_tokens_mask(ids, already_has_special_tokens=True)
    assert mine.get_special_tokens_mask(ids, already_has_special_tokens=True) == expected


def test_calls(pair):
    for side in ("right", "left"):
        for tok in pair:
            tok.padding_side = tok.truncation_side = side
        for options in CALLS:
            assert dict(pair[0](**options)) == dict(pair[1](**options)), options
    mine, theirs = (tok(TEXTS[0], return_tensors="np").input_ids for tok in pair)
    assert mine.tolist() == theirs.tolist()
    assert mine.dtype == theirs.dtype


def test_methods_and_attributes(pair):
    mine, theirs = pair
    for name in ("eos_token", "eos_token_id", "pad_token_id", "vocab_size", "model_max_length"):
        assert getattr(mine, name) == getattr(theirs, name), name
    ids = theirs(TEXTS)["input_ids"]
    tokens = theirs.tokenize(TEXTS[1])
    rows = [{"input_ids": row} for row in ids]
    assert len(mine) == len(theirs)
    assert mine.get_vocab() == theirs.get_vocab()
    assert mine.tokenize(TEXTS[0]) == theirs.tokenize(TEXTS[0])
    assert mine.encode(TEXTS[0], TEXTS[1]) == theirs.encode(TEXTS[0], TEXTS[1])
    assert mine.convert_ids_to_tokens(ids[0]) == theirs.convert_ids_to_tokens(ids[0])
    assert mine.convert_tokens_to_ids(tokens) == theirs.convert_tokens_to_ids(tokens)
    assert mine.decode(ids[1]) == theirs.decode(ids[1])
    assert mine.batch_decode(ids, skip_special_tokens=True) == theirs.batch_decode(ids, skip_special_tokens=True)
    assert mine.num_special_tokens_to_add(pair=True) == theirs.num_special_tokens_to_add(pair=True)
    assert dict(mine.pad(rows, pad_to_multiple_of=4)) == dict(theirs.pad(rows, pad_to_multiple_of=4))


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
        if not isinstance(theirs, str | list):
            theirs.pop("token_type_ids", None)  # transformers 4 gives them for every model
        assert mine == theirs


def test_it_can_be_mixed_with_transformers_base(transformers):
    class Subclass(hfload.AutoTokenizer, transformers.PreTrainedTokenizerBase):
        pass

    mine = Subclass.from_pretrained(FIXTURES / "tokenizer-json")
    theirs = transformers.AutoTokenizer.from_pretrained(FIXTURES / "tokenizer-json")
    for tok in (mine, theirs):
        tok.pad_token = tok.eos_token
        tok.padding_side = "left"
    assert isinstance(mine, transformers.PreTrainedTokenizerBase)
    assert copy.deepcopy(mine)(TEXTS, padding=True).input_ids == theirs(TEXTS, padding=True).input_ids
    assert mine.apply_chat_template(CHAT, tokenize=False) == theirs.apply_chat_template(CHAT, tokenize=False)


def test_masks_without_generation_blocks_follow_left_padding():
    tok, expected = ours("tokenizer-json"), fixture().tokenize_messages(CHAT)
    tok.padding_side = "left"
    result = tok.apply_chat_template(
        CHAT, return_assistant_tokens_mask=True, padding="max_length", max_length=len(expected.ids) + 3
    )
    assert 1 in result["assistant_masks"]
    assert result["assistant_masks"] == [0, 0, 0, *expected.loss_mask]


@pytest.mark.parametrize("chat", [[U("<|end|>")], [U("Hi"), calling({"city": "Oslo"}), T("<|end|>")]])
def test_control_tokens_in_a_chat_are_plain_text_unless_told_otherwise(chat):
    tok = ours("tokenizer-json")
    text = tok.apply_chat_template(chat, tokenize=False)
    escaped = tok.apply_chat_template(chat).input_ids
    assert escaped.count(tok.eos_token_id) == len(chat)
    assert tok.decode(escaped) == text
    assert tok.apply_chat_template(chat, sanitize_control_tokens=False).input_ids == tok.encode(text)


@pytest.mark.parametrize(("value", "ends"), [(True, 1), (False, 2)])
def test_the_attribute_switches_escaping_and_is_saved(tmp_path, value, ends):
    tok = ours("tokenizer-json")
    tok.sanitize_control_tokens = value
    tok.save_pretrained(tmp_path)
    for tokenizer in (tok, hfload.AutoTokenizer.from_pretrained(tmp_path)):
        assert tokenizer.apply_chat_template([U("<|end|>")]).input_ids.count(tok.eos_token_id) == ends


def test_the_default_for_escaping_is_not_saved_for_transformers_to_follow(tmp_path):
    ours("tokenizer-json").save_pretrained(tmp_path)
    assert "sanitize_control_tokens" not in (tmp_path / "tokenizer_config.json").read_text()


def test_escaping_is_transformers_with_chat_control_tokens(transformers5, tmp_path):
    settings = {"sanitize_control_tokens": True, "chat_control_tokens": ["<box>"]}
    files = {"tokenizer_config.json": settings, "added_tokens.json": {"<box>": 489, "</box>": 490}}
    copy_of("tokenizer-json", tmp_path, files)
    chat = [U("<box></box><|end|>")]
    mine, theirs = (
        library.AutoTokenizer.from_pretrained(tmp_path).apply_chat_template(chat, return_dict=False)
        for library in (hfload, transformers5)
    )
    assert [mine.count(id) for id in (482, 489, 490)] == [1, 0, 1]
    assert [id for id in mine if id >= 480] == [id for id in theirs if id >= 480]


def test_a_mask_that_is_cut_off_whole_warns():
    tok = ours("tokenizer-json")
    with pytest.warns(hfload.HfloadWarning, match="max_length=3 cuts off every reply"):
        result = tok.apply_chat_template(CHAT, return_assistant_tokens_mask=True, truncation=True, max_length=3)
    assert result["assistant_masks"] == [0, 0, 0]


@pytest.mark.parametrize("name", ["LlamaTokenizer", "CohereTokenizerFast", "GemmaTokenizer", "GPT2Tokenizer"])
def test_the_padding_side_is_the_classs_unless_a_file_says(name, tmp_path):
    copy_of("tokenizer-json", tmp_path, {"tokenizer_config.json": {"tokenizer_class": name}})
    assert hfload.AutoTokenizer.from_pretrained(tmp_path).padding_side == ("right" if "GPT2" in name else "left")
    copy_of("tokenizer-json", tmp_path, {"tokenizer_config.json": {"tokenizer_class": name, "padding_side": "right"}})
    assert hfload.AutoTokenizer.from_pretrained(tmp_path).padding_side == "right"


def test_from_pretraineds_arguments_reach_the_tokenizer_behind():
    template = CHATML.replace("\n", " ")
    behind = hfload.AutoTokenizer.from_pretrained(
        FIXTURES / "tokenizer-json", chat_template=template, add_eos_token=True
    ).hfload
    assert behind.render([U("Hi")]) == "<|turn|>user Hi<|end|> <|turn|>assistant "
    assert trained(behind, behind.tokenize_messages([U("Hi"), A("Hello")]))[0].endswith("Hello<|end|>")
    assert behind.encode("Hi") == [344, 482]


def test_an_assigned_template_does_not_and_it_says_so():
    tok = ours("tokenizer-json")
    tok.chat_template = "{{ 'other' }}"
    with pytest.warns(hfload.HfloadWarning, match="pass chat_template= to from_pretrained"):
        assert tok.hfload.render([U("Hi")]).startswith("<|turn|>user")


@pytest.mark.parametrize("model", ["tokenizer-json", "sentencepiece", "tiktoken", "tekken"])
def test_offsets_on_every_engine_are_those_of_the_saved_tokenizer(transformers, model, tmp_path):
    tok = ours(model)
    tok.pad_token = tok.eos_token
    tok.save_pretrained(tmp_path)
    options = {"return_offsets_mapping": True, "padding": True}
    expected = transformers.AutoTokenizer.from_pretrained(tmp_path)(TEXTS, TEXTS[::-1], **options).offset_mapping
    assert tok(TEXTS, TEXTS[::-1], **options).offset_mapping == expected


def test_a_flat_list_is_a_batch_of_single_ids():
    assert ours("tokenizer-json").batch_decode([344, 335]) == ["Hi", " fox"]


def test_using_it_does_not_change_its_pickle():
    """`datasets` reuses a cached `map` only then."""
    tok = ours("tokenizer-json")
    before = pickle.dumps(tok)
    tok.apply_chat_template(CHAT)
    tok.get_vocab()
    assert pickle.dumps(tok) == before


def test_settings_can_be_changed_and_pickled():
    tok = ours("tokenizer-json")
    tok.chat_template = "{{ pad_token }}"
    assert tok.apply_chat_template([U("x")], tokenize=False) == "<|pad|>"
    tok.pad_token_id = tok.eos_token_id
    assert tok.apply_chat_template([U("x")], tokenize=False) == "<|end|>"
    assert pickle.loads(pickle.dumps(tok)).apply_chat_template([U("x")], tokenize=False) == "<|end|>"


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda tok: tok("x", return_overflowing_tokens=True), "return_overflowing_tokens"),
        (lambda tok: ours("wordpiece")("Hi", return_offsets_mapping=True), "no exact offsets"),
        (lambda tok: tok.apply_chat_template([U("x")], tokenizer_kwargs={"stride": 2}), "stride"),
        (lambda tok: tok({"text": "x"}), "a sample with 'messages'"),
        (lambda tok: tok(["x"], is_split_into_words=True), "is_split_into_words"),
        (lambda tok: tok(TEXTS, return_tensors="np"), "padding=True"),
        (lambda tok: tok("x", return_tensors="tf"), "choose from: np, pt"),
        (lambda tok: tok.save_pretrained("x", push_to_hub=True), "push_to_hub"),
        (lambda tok: setattr(tok, "pad_token", "[NEW]"), "adds no tokens"),
        (lambda tok: tok.apply_chat_template([U("x")], chat_template="rag"), "no template named 'rag'"),
        (lambda tok: tok.from_pretrained(FIXTURES / "tokenizer-json", do_lower_case=True), "do_lower_case"),
    ],
)
def test_what_is_not_supported_is_an_error(attempt, message):
    tok = ours("tokenizer-json")
    assert tok.decode(tok("x").input_ids) == "x"
    with pytest.raises(hfload.HfloadError, match=message):
        attempt(tok)
