"""tokenizer.json across the library's versions."""

import json

import pytest
import tokenizers
from support import CORPUS, FIXTURES, copy_of, native_ids

import hfload
from hfload.base.formats.patterns import PATTERNS

JSON = FIXTURES / "tokenizer-json/tokenizer.json"
COMPILES = hasattr(tokenizers.Tokenizer, "compile")
TEXT = " The quick  fox's 12345\n你好 🦀 runs"


def version_2(**changes):
    """The fixture as tokenizers 1.x saves it, with a BOS."""
    spec = json.loads(JSON.read_bytes())
    pattern = {"Regex": {"pattern": PATTERNS["llama3"], "syntax": "oniguruma"}}
    text = {"seq": "A", "type_id": 0}
    single = [{"ids": [480], "type_id": 0}, text]
    return spec | {
        "version": "2.0",
        "role_to_token": {"pad_token": "<|pad|>", "image_token": "<|turn|>"},
        "added_tokens": [token | {"control": False} for token in spec["added_tokens"]],
        "piece_normalizer": None,
        "pre_tokenizer": {"type": "Split", "pattern": pattern},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": single,
            "pair": [*single, {"seq": "B", "type_id": 1}],
        },
        "model": spec["model"] | {"byte_level": True},
        **changes,
    }


def test_version_2_loads_on_either_library_and_is_saved_as_version_1(tmp_path):
    (tmp_path / "tokenizer.json").write_text(json.dumps(version_2()))
    tok = hfload.load(tmp_path)
    assert tok.encode(TEXT) == [480, *native_ids(JSON, TEXT)]
    assert tok.pad_id == 480
    assert tok.config.other_tokens == {"image_token": "<|turn|>"}
    hfload.AutoTokenizer.from_pretrained(tmp_path).save_pretrained(tmp_path / "saved")
    assert json.loads((tmp_path / "saved/tokenizer.json").read_bytes())["version"] == "1.0"
    assert native_ids(tmp_path / "saved/tokenizer.json", TEXT, add_special_tokens=True) == tok.encode(TEXT)


def test_version_2_that_version_1_cannot_express(tmp_path):
    (tmp_path / "tokenizer.json").write_text(json.dumps(version_2(piece_normalizer={"type": "PrefixSpace"})))
    with pytest.raises(hfload.FileError, match="copy the folder" if COMPILES else r"tokenizers 1\.x"):
        hfload.AutoTokenizer.from_pretrained(tmp_path).save_pretrained(tmp_path / "saved")


@pytest.mark.skipif(not COMPILES, reason="needs tokenizers 1.x to write version 2.0")
@pytest.mark.parametrize("name", ["t5-small", "llama2-7b", "mistral-7b-instruct-v0.3", "roberta-base", "minimind"])
def test_real_files_come_back_from_version_2(corpus, tmp_path, name):
    original = CORPUS / "models" / name / "tokenizer.json"
    tokenizers.Tokenizer.from_file(str(original)).save(str(tmp_path / "new.json"))
    (tmp_path / "old.json").write_text(json.dumps(hfload.HuggingFaceTokenizer(tmp_path / "new.json").as_json()))
    for text in (TEXT, "a</s>b <s> c"):
        expected = native_ids(original, text, add_special_tokens=True)
        assert native_ids(tmp_path / "old.json", text, add_special_tokens=True) == expected


def test_dropout_is_off(tmp_path):
    model = json.loads(JSON.read_bytes())["model"] | {"dropout": 0.9}
    tok = hfload.load(copy_of("tokenizer-json", tmp_path, {"tokenizer.json": {"model": model}}))
    assert tok.encode(TEXT) == native_ids(JSON, TEXT)


def test_a_pipeline_that_only_the_older_library_runs(tmp_path):
    model = {"type": "Unigram", "unk_id": 0, "vocab": [["<unk>", 0.0], ["a", -1.0]]}
    folder = copy_of("tokenizer-json", tmp_path, {"tokenizer.json": {"model": model}})
    if COMPILES:
        with pytest.raises(hfload.FileError, match="install `tokenizers<1`"):
            hfload.load(folder)
    else:
        assert hfload.load(folder).encode("aa") == [1, 1]
