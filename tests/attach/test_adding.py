import pickle

import pytest
from support import ENGINES, FIXTURES, OPTIONS, A, U, copy_of, fixture, trained

import hfload
from hfload.attach import add_tokens

MODELS = [*ENGINES, "vocab-merges", "tekken", "wordpiece"]
NEW = ["<|im_start|>", "<|im_end|>"]
TEMPLATE = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}{{ eos_token }}{% endfor %}"
TEMPLATE += "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"


def kinds(notes):
    return [note.kind for note in notes]


@pytest.mark.parametrize("model", MODELS)
def test_new_tokens_take_the_next_ids(model):
    size = fixture(model).vocab_size
    tok = hfload.load(FIXTURES / model, add_tokens=[*NEW, NEW[0]], **OPTIONS.get(model, {}))
    for loaded in (tok, pickle.loads(pickle.dumps(tok))):
        assert loaded.base.encode("<|im_end|><|im_start|>") == [size + 1, size]
        assert loaded.vocab_size == size + 2
        assert loaded.decode([size]) == ""


@pytest.mark.parametrize("model", ENGINES)
def test_from_a_base_model_to_a_chat_model(model):
    options = {"special_tokens": {"eos": NEW[1]}, "chat_template": TEMPLATE, **OPTIONS.get(model, {})}
    tok = hfload.load(FIXTURES / model, add_tokens=NEW, **options)
    chat = tok.tokenize_messages([U("say <|im_end|>"), A("no")])
    assert chat.ids.count(tok.eos_id) == 2
    assert trained(tok, chat) == ["no<|im_end|>"]
    assert tok.eos_id in tok.stop_ids


@pytest.mark.parametrize("model", MODELS)
def test_the_engine_that_was_added_to_stays_as_it_is(model):
    tok = fixture(model)
    before = tok.encode("a zebra")
    engine, config = add_tokens(tok.base, tok.config, ["zebra"], special=False)
    assert engine.encode("zebra") == [tok.vocab_size]
    assert engine.decode([tok.vocab_size]) == "zebra"
    assert engine.frame == tok.base.frame
    assert config.added_tokens[-1].content == "zebra"
    assert tok.encode("a zebra") == before
    assert tok.token_to_id("zebra") is None


def test_a_token_that_exists_keeps_its_id():
    tok = hfload.load(FIXTURES / "tokenizer-json", add_tokens=["<think>", "<|end|>", "he", "<new>"])
    assert tok.encode("<think><|end|>he<new>") == [483, 482, fixture().token_to_id("he"), 489]
    assert "<think>" in tok.base.special_tokens


@pytest.mark.parametrize(
    ("rows", "expected"), [(490, ["embeddings_must_grow"]), (491, []), (None, ["embeddings_must_grow"])]
)
def test_a_note_says_when_the_embeddings_must_grow(tmp_path, rows, expected):
    folder = copy_of("tokenizer-json", tmp_path, {"config.json": {"vocab_size": rows}})
    assert kinds(hfload.load(folder, add_tokens=NEW).config.notes) == expected
    assert kinds(hfload.load(folder, add_tokens=["<|end|>"]).config.notes) == []


@pytest.mark.parametrize("tokens", ["<a>", [""], [3], {"<a>", "<b>"}, None])
def test_bad_tokens(tokens):
    with pytest.raises(hfload.ArgumentError, match="add_tokens"):
        hfload.load(FIXTURES / "tokenizer-json", add_tokens=tokens)


@pytest.mark.parametrize("model", ["tokenizer-json", "vocab-merges", "wordpiece"])
def test_ids_are_transformers(transformers, model):
    theirs = transformers.AutoTokenizer.from_pretrained(FIXTURES / model)
    theirs.add_tokens(NEW, special_tokens=True)
    text = "the<|im_start|> fox <|im_end|>"
    assert hfload.load(FIXTURES / model, add_tokens=NEW).encode(text) == theirs.encode(text)
