"""What `save_pretrained` writes, and what it leaves in the folder."""

import pytest
from support import CHAT_MODELS, FIXTURES, OPTIONS, TOOLS, A, U

import hfload

TEXTS = ["Hi there, it's me .", "the quick brown fox jumps over 12 lazy dogs", "café 你好"]
CHAT = [U("a"), A("b")]


def ours(model="tokenizer-json"):
    return hfload.AutoTokenizer.from_pretrained(FIXTURES / model, **OPTIONS.get(model, {}))


@pytest.fixture(params=["hfload", "transformers"])
def load(request):
    library = hfload if request.param == "hfload" else request.getfixturevalue("transformers")
    return library.AutoTokenizer.from_pretrained


@pytest.mark.parametrize("model", [*CHAT_MODELS, "wordpiece"])
def test_what_is_saved_gives_the_same_ids(load, model, tmp_path):
    tok = ours(model)
    tok.padding_side = "left"
    tok.pad_token = tok.eos_token or tok.pad_token
    tok.save_pretrained(tmp_path / "saved")
    loaded = load(tmp_path / "saved")
    assert loaded(TEXTS, padding=True)["input_ids"] == tok(TEXTS, padding=True)["input_ids"]
    if model in CHAT_MODELS:
        assert loaded.apply_chat_template(CHAT, return_dict=False) == tok.apply_chat_template(CHAT, return_dict=False)


def saved_with_two_templates(folder):
    tok = ours()
    tok.chat_template = {"default": "{{ 'old default' }}", "tool_use": "{{ 'old tools' }}"}
    tok.save_pretrained(folder)
    return tok


def test_a_second_save_leaves_no_old_template_in_force(load, tmp_path):
    tok = saved_with_two_templates(tmp_path)
    assert load(tmp_path).apply_chat_template(CHAT, tools=TOOLS, tokenize=False) == "old tools"
    tok.chat_template = "{{ 'new' }}"
    tok.save_pretrained(tmp_path)
    assert load(tmp_path).apply_chat_template(CHAT, tools=TOOLS, tokenize=False) == "new"


def test_saving_without_a_template_leaves_none(load, tmp_path):
    tok = saved_with_two_templates(tmp_path)
    tok.chat_template = None
    tok.save_pretrained(tmp_path)
    assert load(tmp_path).chat_template is None


def test_other_files_are_kept(tmp_path):
    tok = saved_with_two_templates(tmp_path)
    others = [tmp_path / "draft.jinja", tmp_path / "additional_chat_templates/README.md"]
    for path in others:
        path.write_text("mine")
    tok.chat_template = None
    tok.save_pretrained(tmp_path)
    assert [path.read_text() for path in others] == ["mine", "mine"]


def test_a_refused_save_removes_nothing(tmp_path):
    tok = saved_with_two_templates(tmp_path)
    tok.chat_template = {"a/b": "{{ 'new' }}"}
    with pytest.raises(hfload.ArgumentError, match="cannot be a file's name"):
        tok.save_pretrained(tmp_path)
    assert sorted(hfload.AutoTokenizer.from_pretrained(tmp_path).chat_template) == ["default", "tool_use"]
