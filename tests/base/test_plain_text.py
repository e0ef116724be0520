"""Escaped text and continuations, on each way that a tokenizer.json can add a prefix space."""

import json
import pickle
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ENGINES, FIXTURES, copy_of, fixture, native_ids

import hfload

PREPEND = {
    "type": "Sequence",
    "normalizers": [
        {"type": "Prepend", "prepend": "▁"},
        {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
    ],
}
BYTES = {"type": "ByteLevel", "add_prefix_space": True, "trim_offsets": True, "use_regex": True}


def metaspace(scheme, split=False):
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split}


PIPELINES = {
    "bytes": ("tokenizer-json", {}),
    "bytes with a prefix": ("tokenizer-json", {"pre_tokenizer": BYTES}),
    "prepend": ("sentencepiece", {"normalizer": PREPEND, "pre_tokenizer": None}),
    "first": ("sentencepiece", {"normalizer": None, "pre_tokenizer": metaspace("first")}),
    "always": ("sentencepiece", {"normalizer": None, "pre_tokenizer": metaspace("always", split=True)}),
}
RULES = {"<a>": {}, "<l>": {"lstrip": True}, "<r>": {"rstrip": True}, "<n>": {"normalized": True}}
TEXTS = st.lists(st.sampled_from([*RULES, "<x>", " ", "\n", "the", "é🙂"]), max_size=8).map("".join)


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    """A tokenizer.json with this pipeline and these added tokens."""

    @cache
    def build(pipeline, *tokens):
        model, components = PIPELINES[pipeline]
        folder = tmp_path_factory.mktemp("pipeline")
        hfload.AutoTokenizer.from_pretrained(FIXTURES / model).save_pretrained(folder)
        path = folder / "tokenizer.json"
        spec = json.loads(path.read_bytes()) | components
        flags = {"special": True, "lstrip": False, "rstrip": False, "single_word": False, "normalized": False}
        spec["added_tokens"] = [
            {"id": id, "content": text, **flags, **RULES.get(text, {})}
            for id, text in enumerate(tokens, len(spec["model"]["vocab"]))
        ]
        path.write_text(json.dumps(spec))
        return path, hfload.HuggingFaceTokenizer(path)

    return build


@pytest.mark.parametrize("pipeline", PIPELINES)
@settings(max_examples=400)
@given(text=TEXTS)
def test_escaping_equals_one_whole_encoding_without_that_token(build, pipeline, text):
    _, base = build(pipeline, *RULES, "<x>")
    without, _ = build(pipeline, *RULES)
    assert base.encode(text, allowed_special=list(RULES)) == native_ids(without, text)


@pytest.mark.parametrize("pipeline", PIPELINES)
@given(text=st.text(st.sampled_from('the {"é🙂\n'), max_size=12))
def test_a_continuation_has_no_prefix_space(build, pipeline, text):
    _, base = build(pipeline, *RULES)
    ids = base.encode(text, continuation=True)
    assert b"".join(base.token_bytes[id] for id in ids) == text.encode()


@pytest.mark.parametrize("model", [*ENGINES, "tekken", "vocab-merges"])
@pytest.mark.parametrize("text", ["the fox", " two  words\n", '{"a": "東京🦀"}', ""])
def test_continuations_on_every_engine(model, text):
    base = fixture(model).base
    ids = base.encode(text, continuation=True)
    assert b"".join(base.token_bytes[id] for id in ids) == text.encode()


def test_a_continuation_has_the_ids_that_sentencepiece_gives_with_no_prefix():
    path = FIXTURES / "sentencepiece/tokenizer.model"
    unprefixed = hfload.SentencePieceTokenizer(path, add_prefix_space=False)
    assert hfload.SentencePieceTokenizer(path).encode("the red fox", continuation=True) == unprefixed.encode(
        "the red fox"
    )


def test_token_bytes_reach_the_models_size(tmp_path):
    base = hfload.load(copy_of("tokenizer-json", tmp_path, {"config.json": {"vocab_size": 600}})).base
    assert len(base.token_bytes) == 600
    assert base.token_bytes[599] == b""
    assert base.token_bytes[482] == b"<|end|>"
    assert pickle.loads(pickle.dumps(base)).token_bytes == base.token_bytes


def test_wordpiece_has_no_token_bytes():
    with pytest.raises(hfload.TokenError, match="no fixed bytes"):
        _ = fixture("wordpiece").base.token_bytes


@pytest.mark.parametrize(
    ("text", "tokens"), [("world", ["world"]), (" world", ["▁world"]), ("🦀s", ["<unk>", "s"]), ("", [])]
)
def test_continuations_on_a_vocabulary_without_bytes(corpus, text, tokens):
    base = hfload.HuggingFaceTokenizer(corpus / "models/t5-small/tokenizer.json")
    assert list(map(base.id_to_token, base.encode(text, continuation=True))) == tokens


@pytest.mark.parametrize("text", ["b <w>c", "<w> <w>", "b<w>"])
def test_a_word_that_is_found_behind_a_space_gives_it_back(build, text):
    base = build("prepend")[1].with_tokens([hfload.config.AddedToken("<w>", 900, special=False, normalized=True)])
    assert base.encode(text).count(900) == f" {text}".count(" <w>")
    assert base.decode(base.encode(text)) == text
    assert b"".join(base.token_bytes[id] for id in base.encode(text, continuation=True)) == text.encode()
