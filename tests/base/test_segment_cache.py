"""The cache must give the ids of encoding the whole text once, whatever the vocabulary's rules."""

import gc
import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import CHAT_MODELS, FIXTURES, OPTIONS, A, U, copy_of, fixture

import hfload
from hfload.base.segment_cache import SegmentCache
from hfload.config import AddedToken

FLAGS = [{}, {"lstrip": True}, {"rstrip": True}, {"single_word": True}, {"normalized": True}]
TOKENS = [AddedToken(f"<{n}>", 600 + n, **flags) for n, flags in enumerate(FLAGS)] + [
    AddedToken("a<0", 610),
    AddedToken("[x]", 611),
]
TEXT = st.lists(
    st.sampled_from([*(token.content for token in TOKENS), " ", "  ", "\n", "a", "the", "é"]), max_size=14
).map("".join)
PIPELINES = {
    "prefix space": {
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": True, "trim_offsets": False, "use_regex": True}
    },
    "prepend": {"normalizer": {"type": "Prepend", "prepend": " "}},
    "strip": {"normalizer": {"type": "Strip", "strip_left": True, "strip_right": True}},
}


@pytest.fixture(scope="module", params=["legacy", "first", "tiktoken", "metaspace", *PIPELINES])
def engine(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    if request.param in ("legacy", "first"):
        return hfload.SentencePieceTokenizer(
            FIXTURES / "sentencepiece/tokenizer.model", special_tokens=TOKENS, legacy=request.param == "legacy"
        )
    if request.param == "tiktoken":
        return hfload.TiktokenTokenizer(FIXTURES / "tiktoken/tokenizer.model", pattern="llama3", special_tokens=TOKENS)
    if request.param == "metaspace":
        hfload.AutoTokenizer.from_pretrained(
            copy_of("sentencepiece", folder, {"tokenizer_config.json": {"legacy": False}})
        ).save_pretrained(folder)
        assert json.loads((folder / "tokenizer.json").read_bytes())["pre_tokenizer"]["prepend_scheme"] == "first"
    else:
        copy_of("tokenizer-json", folder, {"tokenizer.json": PIPELINES[request.param]})
    return hfload.HuggingFaceTokenizer(folder / "tokenizer.json", special_tokens=TOKENS)


@given(texts=st.lists(TEXT, min_size=1, max_size=4))
def test_equals_one_whole_encoding(engine, texts):
    cache, cuts = SegmentCache(engine, 2000), [token.content for token in TOKENS if engine.can_cut_before(token)]
    assert "<2>" in cuts
    for text in texts * 2:
        assert all(cache.encode(text, token) == engine.encode(text) for token in cuts)


@pytest.mark.parametrize("model", CHAT_MODELS)
def test_a_growing_conversation_with_and_without_it(model):
    uncached, messages = hfload.load(FIXTURES / model, cache_bytes=0, **OPTIONS.get(model, {})), []
    for n in range(4):
        messages += [U(f" question {n} " * 800), A(f"answer {n}\n" * 800)]
        chat = fixture(model).tokenize_messages(messages)
        assert chat.ids == uncached.tokenize_messages(messages).ids == uncached.encode(chat.text, add_bos=False)
        chat.ids.clear()  # a result is the caller's to change


def bytes_held_after(requests, words, limit):
    """What dropping the cache frees. The total would count Python's own caches too, which vary from run to run."""
    cache = SegmentCache(fixture("tiktoken").base, limit)
    tracemalloc.start()
    try:
        for n in range(requests):
            cache.encode(f"<|turn|>{n} " + "the weather " * words, "<|turn|>")
        gc.collect()
        with_cache = tracemalloc.get_traced_memory()[0]
        del cache
        return with_cache - tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("words", [1, 20])
def test_is_bounded_in_bytes(words):
    limit = 40_000
    held = [bytes_held_after(requests, words, limit) for requests in range(100, 140, 3)]
    assert limit / 10 < max(held) < limit
