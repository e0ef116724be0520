import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import CORPUS, ENGINES, copy_of, fixture

import hfload
from hfload.base.offsets import positions_near, token_offsets, token_positions


def spelled(engine, text):
    return [text[start:end] for start, end in token_offsets(engine, text, engine.encode(text))]


def test_boundaries_inside_and_between_tokens():
    engine = fixture().base
    ids = engine.encode("a the")
    assert [engine.id_to_token(id) for id in ids] == ["a", "Ġthe"]
    between, inside = token_positions(engine, "a the", ids, [1, 3])
    assert between.tokens_ended == 1
    assert between.tokens_begun == 1
    assert inside.tokens_ended == 1
    assert inside.tokens_begun == 2


@pytest.mark.parametrize("model", ENGINES)
def test_a_token_with_part_of_a_character_gets_all_of_it(model):
    assert spelled(fixture(model).base, "a theñ") == ["a", " the", "ñ", "ñ"]


def test_the_prefix_space_has_no_character_of_its_own():
    engine = fixture("sentencepiece").base
    assert spelled(engine, "the</s>the") == ["the", "</s>", "the"]
    assert token_offsets(engine, " the", engine.encode(" the")) == [(0, 1), (0, 4)]


def test_an_added_token_gets_the_spaces_that_it_swallows(tmp_path):
    token = {"content": "<m>", "lstrip": True, "rstrip": True, "special": True}
    tok = hfload.load(
        copy_of("tokenizer-json", tmp_path, {"tokenizer_config.json": {"added_tokens_decoder": {489: token}}})
    )
    assert spelled(tok.base, "a \u3000<m>\na") == ["a", " \u3000<m>\n", "a"]


@pytest.mark.parametrize("model", ENGINES)
@given(text=st.text(st.sampled_from("the fox\n"), max_size=20))
def test_offsets_cover_the_text_in_order(model, text):
    engine = fixture(model).base
    offsets = token_offsets(engine, text, engine.encode(text))
    assert {at for start, end in offsets for at in range(start, end)} == set(range(len(text)))
    assert offsets == sorted(offsets)


@pytest.mark.parametrize(("normalizer", "text"), [("Lowercase", "The Fox"), ("NFC", "e\u0301")])
def test_no_offsets_where_the_text_was_normalized(tmp_path, normalizer, text):
    tok = hfload.load(copy_of("tokenizer-json", tmp_path, {"tokenizer.json": {"normalizer": {"type": normalizer}}}))
    with pytest.raises(hfload.TokenError, match="no exact offsets"):
        spelled(tok.base, text)


@pytest.mark.peer
@pytest.mark.parametrize(
    "name", ["llama2-7b", "mistral-7b-instruct-v0.3", "phi-3-mini-resaved", "roberta-base", "glm-4.5", "minimind"]
)
def test_offsets_are_the_librarys(corpus, name):
    from tokenizers import Tokenizer

    if hasattr(Tokenizer, "compile"):
        pytest.skip("compares with the offsets of tokenizers 0.2x")
    path = CORPUS / "models" / name / "tokenizer.json"
    native = Tokenizer.from_file(str(path))
    engine = hfload.HuggingFaceTokenizer(path)
    token = list(engine.special_tokens)[-1]
    for text in ["Hello,  wörld 東京🦀\n\n x ", " 12 apples", "🦀", f"a {token} b{token}c", f"{token}\nHi"]:
        expected = native.encode(text, add_special_tokens=False)
        assert token_offsets(engine, text, expected.ids) == expected.offsets


def test_t5s_words_do_not_own_the_space_before_them(corpus):
    """The expected values are those of tokenizers 0.23."""
    engine = hfload.HuggingFaceTokenizer(CORPUS / "models/t5-small/tokenizer.json")
    text = "Hello a world"
    assert token_offsets(engine, text, engine.encode(text)) == [(0, 5), (6, 7), (6, 7), (8, 13)]


def test_positions_near_a_landmark():
    engine = fixture().base
    text = "a<|end|> the<|end|>ñ"
    ids = engine.encode(text)
    assert [engine.id_to_token(id) for id in ids[:4]] == ["a", "<|end|>", "Ġthe", "<|end|>"]
    assert positions_near(engine, text, ids, [8, 10, 19, 20], "<|end|>") == [(2, 2), (2, 3), (4, 4), (6, 6)]


@pytest.mark.parametrize("model", ENGINES)
@given(parts=st.lists(st.sampled_from(["a", " the", "ñ", "\n", " ", "STOP"]), max_size=12), data=st.data())
def test_positions_near_a_landmark_are_those_of_the_whole_spelling(model, parts, data):
    engine = fixture(model).base
    stop = fixture(model).config.eos_token
    text = "".join(parts).replace("STOP", stop)
    ids = engine.encode(text)
    offsets = sorted(data.draw(st.lists(st.integers(0, len(text)), max_size=4)))
    assert positions_near(engine, text, ids, offsets, stop) in (None, token_positions(engine, text, ids, offsets))
