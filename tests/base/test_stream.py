import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import CHAT_MODELS, ENGINES, fixture

from hfload.base.stream import StopFinder

MODELS = (*CHAT_MODELS, "wordpiece")


def streamed(stream, ids):
    return "".join(map(stream.push, ids)) + stream.finish()


@pytest.mark.parametrize("model", MODELS)
@given(data=st.data(), include_special=st.booleans())
def test_joined_equals_decode_for_any_ids(model, data, include_special):
    tok = fixture(model)
    ids = data.draw(st.lists(st.integers(0, tok.vocab_size - 1), max_size=30))
    assert streamed(tok.stream(include_special=include_special), ids) == tok.decode(
        ids, include_special=include_special
    )


@pytest.mark.parametrize("model", ENGINES)
def test_partial_characters_are_held_back(model):
    tok = fixture(model)
    stream = tok.stream()
    pieces = [stream.push(id) for id in tok.encode("🦊ᚠ")]
    assert [piece for piece in pieces if piece] == ["🦊", "ᚠ"]
    assert len(pieces) > 2


def test_leading_space_after_bos_and_after_a_prompt():
    tok = fixture("sentencepiece")
    reply = tok.encode("the fox", add_bos=False)
    assert streamed(tok.stream([tok.bos_id]), reply) == "the fox"
    assert streamed(tok.stream(tok.encode("Hi")), reply) == " the fox"


@pytest.mark.parametrize("model", ENGINES)
@given(text=st.text("ab \n🙂", max_size=20), stop=st.text("ab\n🙂", min_size=1, max_size=3))
def test_stop_strings_span_tokens(model, text, stop):
    stream = fixture(model).stream(stop=[stop])
    assert streamed(stream, fixture(model).encode(text)) == text.partition(stop)[0]
    assert stream.stopped == (stop in text)


def test_of_two_stops_the_first_to_be_complete_counts_however_the_text_is_cut():
    tok = fixture()
    stops = ["information", "form"]
    assert streamed(tok.stream(stop=stops), tok.encode("an information")) == "an in"
    assert tok.parse_response("an information", stop=stops).message["content"] == "an in"
    assert StopFinder(stops).cut("an information") == "an in"


def test_a_hidden_special_token_can_be_a_stop():
    stream = fixture().stream(stop="<|end|>")
    assert streamed(stream, fixture().encode("Hi<|end|>more")) == "Hi"
    assert stream.stopped is True


def test_stop_ids():
    tok = fixture()
    stream = tok.stream(stop=[*tok.stop_ids, "never"])
    assert "".join(map(stream.push, tok.encode("Hi<|end|>more"))) + stream.finish() == "Hi"
    assert stream.stopped is True
