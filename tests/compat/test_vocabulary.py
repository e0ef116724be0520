"""Adding tokens to an `AutoTokenizer`."""

import copy

import pytest
from support import CHAT_MODELS, FIXTURES, OPTIONS, A, U, trained

import hfload

IM_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}{{ eos_token }}\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CHAT = [U("the <box> fox"), A("Hello")]
TEXTS = ["the<|im_start|> fox <|im_end|>a", "<box>Hi [NEW] there</box>", "a <mask2>  the Zork zork"]


def ours(model="tokenizer-json", **options):
    return hfload.AutoTokenizer.from_pretrained(FIXTURES / model, **OPTIONS.get(model, {}), **options)


def make_chat_model(tokenizer):
    named = {"eos_token": "<|im_end|>", "pad_token": "[NEW]", "additional_special_tokens": ["<|im_start|>"]}
    return [tokenizer.add_special_tokens(named), tokenizer.add_tokens(["<box>", "</box>", "<box>"])]


@pytest.mark.parametrize("model", ["tokenizer-json", "vocab-merges", "wordpiece"])
def test_ids_and_counts_are_transformers(transformers, model):
    both = ours(model), transformers.AutoTokenizer.from_pretrained(FIXTURES / model)
    steps = [
        make_chat_model,
        lambda t: t.add_tokens("Zork"),
        lambda t: t.add_tokens(["Zork", ""]),
        lambda t: t.add_tokens([]),
        lambda t: t.add_tokens(["the"]),
        lambda t: t.add_tokens([transformers.AddedToken("<mask2>", lstrip=True, rstrip=True)], special_tokens=True),
        lambda t: t.add_tokens(["<box>"], special_tokens=True),
        lambda t: t.add_special_tokens({"additional_special_tokens": ["<a>"]}, False),
        lambda t: t.add_special_tokens({"additional_special_tokens": ["<b>"]}),
    ]
    mine, theirs = both
    for number, step in enumerate(steps):
        assert step(mine) == step(theirs), number
        assert len(mine) == len(theirs)
        assert mine.vocab_size == theirs.vocab_size
        assert mine.get_added_vocab() == theirs.get_added_vocab()
        assert sorted(mine.all_special_ids) == sorted(theirs.all_special_ids)
        ids = theirs(TEXTS, padding=True).input_ids
        assert mine(TEXTS, padding=True).input_ids == ids
        assert mine.batch_decode(ids, skip_special_tokens=True) == theirs.batch_decode(ids, skip_special_tokens=True)


@pytest.mark.parametrize("model", [*CHAT_MODELS, "wordpiece"])
def test_each_engine_gives_the_next_ids(model):
    tokenizer = ours(model)
    size = len(tokenizer)
    assert make_chat_model(tokenizer) == [3, 2]
    assert tokenizer.encode("<|im_end|>[NEW]<|im_start|><box></box>", add_special_tokens=False) == [
        *range(size, size + 5)
    ]
    assert tokenizer.eos_token_id == size
    assert tokenizer.decode([size, size + 3], skip_special_tokens=True) == "<box>"


@pytest.mark.parametrize("model", [*CHAT_MODELS, "wordpiece"])
@pytest.mark.parametrize("library", ["hfload", "transformers"])
def test_a_saved_chat_model_loads_whole(library, model, request, tmp_path):
    load = (hfload if library == "hfload" else request.getfixturevalue("transformers")).AutoTokenizer.from_pretrained
    tokenizer = ours(model)
    make_chat_model(tokenizer)
    tokenizer.chat_template = IM_TEMPLATE
    tokenizer.save_pretrained(tmp_path)
    loaded = load(tmp_path)
    assert len(loaded) == len(tokenizer)
    assert sorted(loaded.all_special_ids) == sorted(tokenizer.all_special_ids)
    assert loaded(TEXTS, padding=True).input_ids == tokenizer(TEXTS, padding=True).input_ids
    assert loaded.apply_chat_template(CHAT, return_dict=False) == tokenizer.apply_chat_template(CHAT).input_ids


def test_added_tokens_reach_the_tokenizer_behind():
    tokenizer = ours("vocab-merges", chat_template=IM_TEMPLATE)
    make_chat_model(tokenizer)
    behind = tokenizer.hfload
    assert behind.eos_id == tokenizer.eos_token_id
    assert behind.eos_id in behind.stop_ids
    assert trained(behind, behind.tokenize_messages(CHAT)) == ["Hello<|im_end|>"]
    assert "embeddings_must_grow" in [note.kind for note in behind.notes]


def test_a_copy_keeps_its_vocabulary():
    tokenizer = ours()
    twin = copy.copy(tokenizer)
    assert len(twin.vocab) == 489
    make_chat_model(tokenizer)
    assert len(tokenizer.vocab) == 494
    assert len(twin.vocab) == 489
    assert twin.eos_token == "<|end|>"
    assert twin.additional_special_tokens == []


def test_from_pretrained_adds_new_tokens_as_transformers_does(transformers):
    options = {"pad_token": "<p>", "additional_special_tokens": ["<x>"], "eos_token": "<e>"}
    theirs = transformers.AutoTokenizer.from_pretrained(FIXTURES / "tokenizer-json", **options)
    assert ours(**options).get_added_vocab() == theirs.get_added_vocab()
    assert ours(**options).special_tokens_map == {"eos_token": "<e>", "pad_token": "<p>"}


def test_an_eos_that_is_switched_on_is_the_new_one():
    tokenizer = ours()
    make_chat_model(tokenizer)
    tokenizer.add_eos_token = True
    assert tokenizer.encode("Hi") == [344, 489]


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda t: t.add_tokens(["<new>", 5]), "5 is not a token"),
        (lambda t: t.add_tokens({"<a>", "<b>"}), "pass a list"),
        (lambda t: t.add_special_tokens({"eos_token": "<new>", "pad_tokn": "<p>"}), "did you mean 'pad_token'"),
        (lambda t: t.add_special_tokens({"eos_token": "<new>", "pad_token": ["<p>"]}), "is not a token"),
    ],
)
def test_a_refused_call_changes_nothing(attempt, message):
    tokenizer = ours()
    with pytest.raises(hfload.ArgumentError, match=message):
        attempt(tokenizer)
    assert len(tokenizer) == 489
    assert tokenizer.eos_token == "<|end|>"
