"""A chat model with no Jinja template is told where its format is."""

import pytest
from support import U, copy_of

import hfload


def refusal(source):
    with pytest.raises(hfload.TemplateError) as error:
        hfload.load(source).render([U("Hi")])
    return str(error.value)


@pytest.mark.parametrize(
    ("model_type", "place"),
    [
        ("qwen4_moe", "Qwen4 MoE keeps its chat format in its vendor's code"),
        ("kimi_k31", "Kimi K3.1 keeps"),
        ("mistral3", "tekken.json or tokenizer.model.vN"),
        ("gpt2", "may be a base model"),
    ],
)
def test_by_model_type(tmp_path, model_type, place):
    copy_of("tokenizer-json", tmp_path, {"chat_template.jinja": None, "config.json": {"model_type": model_type}})
    assert place in refusal(tmp_path)


def test_a_tekken_of_an_unknown_version(tiny_tekken):
    assert "mistral-common" in refusal(tiny_tekken("v99"))


def test_a_sentencepiece_model_with_no_version_in_its_name(corpus):
    assert "family='mistral'" in refusal(corpus / "models/mistral-7b-instruct-v0.3/tokenizer.model")
