import pytest
from support import copy_of, fixture, write

import hfload
from hfload.config.images import ImageSettings


def test_a_model_for_text_has_none(tmp_path):
    write(tmp_path, {"tokenizer_config.json": {"processor_class": "WhisperProcessor", "num_image_tokens": 0}})
    assert hfload.read_config(tmp_path).images is None


@pytest.mark.parametrize("key", ["image_token_id", "image_token_index"])
def test_the_vocabulary_names_a_placeholder_known_by_id(tmp_path, key):
    id = fixture().token_to_id("<|pad|>")
    files = {"config.json": {key: id}, "preprocessor_config.json": {"processor_class": "PlainProcessor"}}
    copy_of("tokenizer-json", tmp_path, files)
    assert hfload.read_config(tmp_path).images == ImageSettings(token_id=id, processor_class="PlainProcessor")
    assert hfload.load(tmp_path).config.images.token == "<|pad|>"


def test_a_processor_that_does_more_than_repeat(tmp_path):
    files = {
        "config.json": {"image_token_index": 9, "eoi_token_index": 8},
        "tokenizer_config.json": {"extra_special_tokens": {"boi_token": "<a>"}, "added_tokens_decoder": {"8": "<z>"}},
        "processor_config.json": {
            "image_token": "<i>",
            "image_break_token": {"content": "<br>"},
            "image_processor": {"image_seq_length": 256, "do_pan_and_scan": True},
        },
    }
    assert hfload.read_config(write(tmp_path, files)).images == ImageSettings(
        token="<i>",
        token_id=9,
        start_token="<a>",
        end_token="<z>",
        break_token="<br>",
        tokens_per_image=256,
        tiled=True,
    )


def test_a_broken_preprocessor_config_is_only_a_note(tmp_path):
    config = hfload.load(copy_of("tokenizer-json", tmp_path, {"preprocessor_config.json": "{"})).config
    assert config.eos_token == "<|end|>"
    assert [note.kind for note in config.notes] == ["file_unreadable"]
