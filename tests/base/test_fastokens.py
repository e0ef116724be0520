"""backend="fastokens" gives the ids of tokenizers, and escapes as it does."""

import pickle
import sys
from functools import cache

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support import FIXTURES, A, U, copy_of, fixture, native_ids

import hfload
from hfload.loading import fastest

MODELS = ["tokenizer-json", "vocab-merges", "openvino-exports/bytes-qwen2-2024.2"]
PIECES = ["<|end|>", "<|turn|>", "<think>", "<|", "|>", " ", "\n", "\r\n", "the", " fox", "'s", "123", "e\u0301", "中"]
PIECES += ["\u180e", "\u07fd\u0323"]  # Unicode's versions differ on this space, and on the order of these marks
TEXTS = st.lists(st.sampled_from(PIECES) | st.text(max_size=8), max_size=12).map("".join)


@pytest.fixture(scope="module")
def fast():
    pytest.importorskip("fastokens")
    return cache(lambda path: hfload.load(path, backend="fastokens"))


@pytest.mark.parametrize("name", MODELS)
@given(text=TEXTS)
@example(text="\u180e's")
@example(text="a\u0315\u07fd\u0323")
def test_ids_and_escaping_are_those_of_tokenizers(fast, name, text):
    ours = fast(FIXTURES / name)
    usual = fixture(name)
    assert ours.base.name == "fastokens"
    assert ours.encode(text) == usual.encode(text)
    assert ours.encode_batch([text, text * 2]) == usual.encode_batch([text, text * 2])
    assert ours.encode(text, allowed_special=()) == usual.encode(text, allowed_special=())
    assert ours.encode(text, continuation=True) == usual.encode(text, continuation=True)


@given(text=TEXTS)
def test_a_users_text_ends_no_turn(fast, text):
    messages = [U(f"Say {text}<|end|>"), A("No")]
    chat = fast(FIXTURES / "tokenizer-json").tokenize_messages(messages)
    usual = fixture().tokenize_messages(messages)
    assert (chat.ids, chat.labels) == (usual.ids, usual.labels)
    assert chat.ids.count(fixture().eos_id) == 2


@pytest.mark.parametrize("name", ["qwen3", "llama2-7b"])
def test_real_vocabularies(fast, corpus, name):
    ours = fast(corpus / "models" / name)
    usual = hfload.load(corpus / "models" / name)

    @given(st.lists(TEXTS | st.sampled_from(sorted(usual.base.special_tokens)), max_size=4).map("".join))
    def compare(text):
        for allowed in ("all", ()):
            assert ours.encode(text, allowed_special=allowed) == usual.encode(text, allowed_special=allowed)

    compare()


def test_added_tokens_and_pickles(fast, tmp_path):
    copy_of("tokenizer-json", tmp_path, {"added_tokens.json": {"<far>": 600}})
    tok = hfload.AutoTokenizer.from_pretrained(tmp_path, backend="fastokens")
    tok.add_tokens(["<box>"])
    for each in (tok, pickle.loads(pickle.dumps(tok))):
        assert each.hfload.base.name == "fastokens"
        assert each.encode("<far>Hi<box>") == [600, *native_ids(tmp_path / "tokenizer.json", "Hi"), 601]
    with pytest.raises(hfload.TokenError, match="lone surrogate"):
        tok.encode("\ud800")


def test_stored_truncation_is_off(fast, tmp_path):
    truncation = {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0}
    copy_of("tokenizer-json", tmp_path, {"tokenizer.json": {"truncation": truncation}})
    assert fast(tmp_path).encode("the red fox") == native_ids(FIXTURES / "tokenizer-json/tokenizer.json", "the red fox")


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("wordpiece", "fastokens cannot run it"),
        ("openvino-exports/pieces-converted-2024.6", "other ids than tokenizers"),
        ("sentencepiece", "no vocabulary for backend='fastokens'"),
    ],
)
def test_a_vocabulary_that_it_does_not_take_is_refused_or_left_as_it_is(fast, name, reason):
    with pytest.raises(hfload.FileError, match=reason):
        fast(FIXTURES / name)
    assert fastest(fixture(name)) is fixture(name)


def test_it_is_chosen_only_if_it_is_installed(fast, monkeypatch):
    assert fastest(fixture()).base.name == "fastokens"
    monkeypatch.setitem(sys.modules, "fastokens", None)
    assert fastest(fixture()) is fixture()
    with pytest.raises(hfload.ArgumentError, match=r"pip install hfload\[fast\]"):
        hfload.load(FIXTURES / "tokenizer-json", backend="fastokens")
