"""A GGUF header's settings."""

import pytest
from gguf_files import CONTROL, NORMAL, TEMPLATE, small_model, write_gguf

import hfload


@pytest.fixture
def config_of(tmp_path):
    return lambda values: hfload.read_config(write_gguf(tmp_path / "m.gguf", small_model() | values))


def test_tokens_flags_and_sizes(config_of):
    config = config_of({"tokenizer.ggml.add_space_prefix": False, "llama.vocab_size": 320})
    assert config.named_tokens == {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    assert config.origin("bos_token") == "m.gguf"
    assert config.add_bos_token is True
    assert config.add_eos_token is None
    assert config.add_prefix_space is False
    assert config.vocab_size == 320
    assert config.context_length == 2048


def test_named_templates(config_of):
    config = config_of({"tokenizer.chat_template.tool_use": "{{ tools }}", "tokenizer.chat_templates": ["tool_use"]})
    assert {name: source.text for name, source in config.templates.items()} == {
        "default": TEMPLATE,
        "tool_use": "{{ tools }}",
    }


def test_end_of_turn_ids_are_stops_but_not_the_eos(config_of):
    ids = {"tokenizer.ggml.eot_token_id": 4, "tokenizer.ggml.eom_token_id": 3}
    assert config_of(ids).eos_token_ids == (2, 4, 3)
    assert config_of(ids).eos_token == "</s>"
    assert config_of(ids | {"tokenizer.ggml.eos_token_id": None}).eos_token is None


@pytest.mark.parametrize(
    ("names", "type", "stops"),
    [
        ("<|endoftext|> <|end|> <|eot|> [e~[ <|ifm|im_end|> [EOT] <end_of_utterance> <|user|>", NORMAL, range(7)),
        ("</s> <|fim_pad|> <|repo_name|> <|file_sep|> <|fim_prefix|>", CONTROL, range(4)),
        ("</s> <PAD> <reponame>", NORMAL, []),
        ("<|return|> <|call|> <|end|>", CONTROL, [0, 1]),
        ("<|flush|> <|calls|> <|end|>", CONTROL, [0, 1]),
        ("<eos> <turn|> <|tool_response> </s>", CONTROL, [0, 1, 2]),
    ],
)
def test_the_tokens_that_llama_cpp_stops_at_by_name(config_of, names, type, stops):
    values = {"tokens": names.split(), "token_type": [type] * len(names.split()), "eos_token_id": None}
    config = config_of({f"tokenizer.ggml.{key}": value for key, value in values.items()})
    assert config.eos_token_ids == tuple(stops)


def test_a_word_that_an_id_points_at_does_not_become_special(config_of):
    config = config_of({"tokenizer.ggml.padding_token_id": 261})
    assert config.pad_token == "▁w0"
    assert config.special_tokens == ()


@pytest.mark.parametrize(("id", "kinds"), [(-1, []), (2**32 - 1, []), (9999, ["token_not_in_vocabulary"])])
def test_an_id_outside_the_vocabulary(config_of, id, kinds):
    config = config_of({"tokenizer.ggml.padding_token_id": id})
    assert config.pad_token is None
    assert [note.kind for note in config.notes] == kinds


def test_gemma_4s_bos_flag_is_not_believed(config_of):
    assert config_of({"tokenizer.ggml.model": "gemma4", "tokenizer.ggml.add_bos_token": False}).add_bos_token is None


def test_berts_edges_are_no_bos_or_eos(config_of):
    config = config_of({"tokenizer.ggml.model": "bert", "tokenizer.ggml.tokens": ["[UNK]", "[CLS]", "[SEP]"]})
    assert config.named_tokens == {"unk_token": "[UNK]", "cls_token": "[CLS]", "sep_token": "[SEP]"}
    assert config.eos_token_ids == ()


@pytest.mark.parametrize(("original", "length"), [(2048, 8192), (512, 2048)])
def test_yarn(config_of, original, length):
    scaling = {"type": "yarn", "factor": 4.0, "original_context_length": original}
    assert config_of({f"llama.rope.scaling.{key}": value for key, value in scaling.items()}).context_length == length
