"""What `save_pretrained` writes, and what it leaves in the folder."""

import json
from pathlib import Path

import pytest
import sentencepiece
import tokenizers
from gguf_files import small_model, write_gguf
from support import CHAT_MODELS, FIXTURES, OPTIONS, TOOLS, A, U, copy_of, native_ids, write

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


@pytest.mark.parametrize("folder", sorted((FIXTURES / "openvino-exports").iterdir()), ids=lambda folder: folder.name)
def test_an_openvino_export(load, folder, tmp_path):
    tok = hfload.AutoTokenizer.from_pretrained(folder)
    tok.save_pretrained(tmp_path)
    assert load(tmp_path)(TEXTS).input_ids == tok(TEXTS).input_ids


def test_a_gguf(load, tmp_path):
    tok = hfload.AutoTokenizer.from_pretrained(write_gguf(tmp_path / "model.gguf", small_model()))
    tok.save_pretrained(tmp_path / "saved")
    loaded = load(tmp_path / "saved")
    assert loaded(TEXTS).input_ids == tok(TEXTS).input_ids
    assert loaded.get_vocab() == tok.get_vocab()
    assert loaded.eos_token_id == tok.eos_token_id


def test_version_2_is_saved_as_version_1(tmp_path):
    if not hasattr(tokenizers.Tokenizer, "compile"):
        pytest.skip("needs tokenizers 1.x to write a version 2.0")
    original = FIXTURES / "tokenizer-json/tokenizer.json"
    copy_of("tokenizer-json", tmp_path, {"tokenizer.json": tokenizers.Tokenizer.from_file(str(original)).to_str()})
    hfload.AutoTokenizer.from_pretrained(tmp_path).save_pretrained(tmp_path / "saved")
    saved = tmp_path / "saved/tokenizer.json"
    assert json.loads(saved.read_bytes())["version"] == "1.0"
    assert native_ids(saved, TEXTS[2]) == native_ids(original, TEXTS[2])


def test_a_gap_between_ids_keeps_its_room(load, tmp_path):
    decoder = {"495": {"content": "<far>", "special": True}}
    copy_of("tokenizer-json", tmp_path, {"tokenizer_config.json": {"added_tokens_decoder": decoder}})
    hfload.AutoTokenizer.from_pretrained(tmp_path).save_pretrained(tmp_path / "saved")
    loaded = load(tmp_path / "saved")
    assert len(loaded) == 496
    loaded.add_tokens(["<new>"])
    assert loaded.encode("<far><|end|><new>") == [495, 482, 496]


def test_a_prefix_space_is_kept(load, tmp_path):
    copy_of("vocab-merges", tmp_path, {"tokenizer_config.json": {"add_prefix_space": True}})
    hfload.AutoTokenizer.from_pretrained(tmp_path).save_pretrained(tmp_path / "saved")
    assert load(tmp_path / "saved").encode("fox") == ours("vocab-merges").encode(" fox")


def test_unknown_keys_are_carried_over(load, tmp_path):
    kept = {"processor_class": "LlavaProcessor", "response_template": {"fields": {}}, "lab": [1, {"a": 0.5}]}
    dropped = {"auto_map": {"AutoTokenizer": ["code.Tokenizer", None]}, "tokenizer_file": "/old/tokenizer.json"}
    tokens = {"image_token": "<|pad|>", "additional_special_tokens": ["<|turn|>"]}
    copy_of("tokenizer-json", tmp_path, {"tokenizer_config.json": kept | dropped | tokens})
    hfload.AutoTokenizer.from_pretrained(tmp_path).save_pretrained(tmp_path / "saved")
    saved = json.loads((tmp_path / "saved/tokenizer_config.json").read_bytes())
    assert {key: saved[key] for key in kept} == kept
    assert saved.keys().isdisjoint(dropped)
    loaded = load(tmp_path / "saved")
    assert loaded.image_token_id == 480
    assert sorted(loaded.all_special_ids) == [480, 481, 482]


def test_a_folder_that_version_0_1_saved_loads_whole(tmp_path):
    """The expected values are what that version gave for the tokenizer that it saved."""
    first = hfload.AutoTokenizer.from_pretrained(Path(__file__).parent / "saved_by_release")
    first.save_pretrained(tmp_path)
    for tok in (first, hfload.AutoTokenizer.from_pretrained(tmp_path)):
        assert tok(["Hi there", "café<|end|> a"], padding=True).input_ids == [
            [0, 0, 0, 0, 0, 0, 0, 1, 328, 265, 270, 2],
            [1, 424, 198, 172, 63, 127, 434, 266, 127, 65, 260, 2],
        ]
        assert tok.apply_chat_template([U("Hi")], return_dict=False) == [1, 480, 433, 328, 433, 481]
        assert tok.apply_chat_template([U("Hi")], tools=TOOLS, tokenize=False) == "1 tools"
        assert tok.all_special_tokens == ["<s>", "</s>", "<unk>"]
        assert tok.truncation_side == "left"
        assert tok.model_max_length == 77
        assert len(tok) == 482


def test_a_processors_template_that_would_load_instead_of_none_is_named(tmp_path):
    write(tmp_path, {"chat_template.json": {"chat_template": "{{ 'old' }}"}})
    tok = ours()
    tok.chat_template = None
    with pytest.warns(hfload.HfloadWarning, match=r"chat_template\.json belongs to a processor"):
        tok.save_pretrained(tmp_path)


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


@pytest.mark.parametrize("adds_a_space", [True, False])
def test_a_space_as_a_suffix_is_saved_with_the_same_ids_or_refused(tmp_path, adds_a_space):
    options = {
        "treat_whitespace_as_suffix": True,
        "add_dummy_prefix": adds_a_space,
        "normalization_rule_name": "identity",
    }
    with (tmp_path / "tokenizer.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(TEXTS), model_writer=file, model_type="bpe", vocab_size=70, minloglevel=2, **options
        )
    theirs = sentencepiece.SentencePieceProcessor(model_file=str(tmp_path / "tokenizer.model"))
    tok = hfload.AutoTokenizer.from_pretrained(tmp_path)
    assert tok(TEXTS).input_ids == theirs.encode(TEXTS)
    assert tok.batch_decode(theirs.encode(TEXTS)) == theirs.decode(theirs.encode(TEXTS))
    if adds_a_space:
        with pytest.raises(hfload.ArgumentError, match="a space after a text"):
            tok.save_pretrained(tmp_path / "saved")
        assert not (tmp_path / "saved").exists()
    else:
        tok.save_pretrained(tmp_path / "saved")
        assert hfload.load(tmp_path / "saved").encode_batch(TEXTS) == theirs.encode(TEXTS)
