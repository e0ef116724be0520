"""Each kind of difference, between a fixture and a changed copy of it."""

import json

import pytest
from gguf_files import CONTROL, NORMAL, write_gguf
from support import CHAT_MODELS, FIXTURES, OPTIONS, SMOLLM2, copy_of, fixture, native_ids, write

import hfload
from hfload.checking.diff import diff as compared

ORIGINAL = FIXTURES / "tokenizer-json/tokenizer.json"
TEMPLATE = (FIXTURES / "tokenizer-json/chat_template.jinja").read_text(encoding="utf-8")
JINJA = "chat_template.jinja"
SETTINGS = "tokenizer_config.json"
USER_DEFINED = 4
UNUSED = 5


def diff(a, b):
    return compared(a, b).differences


@pytest.fixture
def vocabulary():
    return json.loads(ORIGINAL.read_bytes())


@pytest.fixture
def changed(tmp_path):
    """The differences that these files make to the fixture."""
    return lambda files: diff(fixture(), hfload.load(copy_of("tokenizer-json", tmp_path, files)))


def kinds(differences):
    return [difference.kind for difference in differences]


def added(vocabulary, content):
    return next(token for token in vocabulary["added_tokens"] if token["content"] == content)


@pytest.mark.parametrize("name", [*CHAT_MODELS, "wordpiece"])
def test_a_model_is_the_same_as_its_copy(name, tmp_path):
    assert compared(fixture(name), hfload.load(copy_of(name, tmp_path), **OPTIONS.get(name, {}))) == ([], [])


@pytest.mark.parametrize("name", ["tiktoken", "tekken", "vocab-merges"])
def test_a_model_is_proved_the_same_as_its_tokenizer_json(name, tmp_path):
    hfload.AutoTokenizer(fixture(name)).save_pretrained(tmp_path)
    assert compared(fixture(name), hfload.load(tmp_path)) == ([], [])


@pytest.mark.parametrize(
    ("name", "export"),
    [("tokenizer-json", "bytes-2026.4"), ("sentencepiece", "pieces-whole-2026.4"), ("wordpiece", "wordpiece-2026.4")],
)
def test_a_model_is_the_same_as_its_openvino_export(name, export):
    assert diff(fixture(name), hfload.load(FIXTURES / "openvino-exports" / export)) == []


def test_a_template_in_other_words_is_the_same(changed):
    assert (
        changed({JINJA: None, SETTINGS: {"chat_template": "{# Reworded. #}" + TEMPLATE.replace("last", "end")}}) == []
    )


def test_swapped_ids(changed, vocabulary):
    vocab = vocabulary["model"]["vocab"]
    first = vocab["a"]
    vocab["a"] = vocab["b"]
    vocab["b"] = first
    difference = changed({"tokenizer.json": vocabulary})[0]
    assert (difference.kind, difference.example, difference.a, difference.b) == ("vocabulary", first, "'a'", "'b'")


def test_a_new_token():
    [difference] = diff(fixture(), hfload.load(ORIGINAL.parent, add_tokens=["<new>"]))
    assert (difference.kind, difference.example, difference.a, difference.b) == ("vocabulary", 489, "none", "'<new>'")


def test_a_token_that_became_special(changed, vocabulary):
    added(vocabulary, "<think>")["special"] = True
    difference = changed({"tokenizer.json": vocabulary})[0]
    assert difference.kind == "special_tokens"
    assert "<think>" in difference.b


def test_a_further_stop(changed):
    [difference] = changed({"generation_config.json": {"eos_token_id": [482, 480]}})
    assert (difference.kind, difference.b) == ("stop_ids", "'<|pad|>' (480), '<|end|>' (482)")


def test_a_stop_that_only_the_template_still_shows(tmp_path):
    base = {SETTINGS: {"eos_token": "<|pad|>"}, "config.json": {"eos_token_id": 480}}
    a = copy_of("tokenizer-json", tmp_path / "a", base | {"generation_config.json": {"eos_token_id": [480, 482]}})
    b = copy_of("tokenizer-json", tmp_path / "b", base)
    assert kinds(diff(hfload.load(a), hfload.load(b))) == ["stop_ids"]


def test_a_lost_bos(tmp_path):
    other = hfload.load(copy_of("sentencepiece", tmp_path, {SETTINGS: {"add_bos_token": False}}))
    [difference] = diff(fixture("sentencepiece"), other)
    assert (difference.kind, difference.a, difference.b) == ("frame", "'<s>' (1)", "nothing")


def test_a_token_between_the_texts_of_a_pair(changed):
    first, second = ({"Sequence": {"id": id, "type_id": 0}} for id in "AB")
    processor = {
        "type": "TemplateProcessing",
        "single": [first],
        "pair": [first, {"SpecialToken": {"id": "<|end|>", "type_id": 0}}, second],
        "special_tokens": {"<|end|>": {"id": "<|end|>", "ids": [482], "tokens": ["<|end|>"]}},
    }
    [difference] = changed({"tokenizer.json": {"post_processor": processor}})
    assert (difference.kind, difference.a, difference.b) == ("frame", "nothing", "'<|end|>' (482)")


def test_a_normalizer_is_shown_by_one_character(changed, tmp_path):
    difference = changed({"tokenizer.json": {"normalizer": {"type": "Lowercase"}}})[0]
    assert difference.kind == "text"
    assert len(difference.example) == 1
    assert native_ids(ORIGINAL, difference.example) != native_ids(tmp_path / "tokenizer.json", difference.example)


def test_one_lost_merge(changed, vocabulary, tmp_path):
    vocabulary["model"]["merges"].pop()
    difference = changed({"tokenizer.json": vocabulary})[0]
    assert difference.kind == "text"
    assert native_ids(ORIGINAL, difference.example) != native_ids(tmp_path / "tokenizer.json", difference.example)


def with_merges(folder, merges):
    tokens = [*"abcdq", *(merge.replace(" ", "") for merge in merges)]
    model = {"type": "BPE", "vocab": {token: id for id, token in enumerate(sorted(set(tokens)))}, "merges": merges}
    return hfload.load(write(folder, {"tokenizer.json": {"version": "1.0", "added_tokens": [], "model": model}}))


def test_two_swapped_merges_are_shown_by_a_text(vocabulary, tmp_path):
    """No sample has this text, and no token is it."""
    model = vocabulary["model"]
    model["vocab"] = {token: id for token, id in model["vocab"].items() if id < 478} | {"~^": 478, "^`": 479}
    model["merges"] = [merge for merge in model["merges"] if "".join(merge) in model["vocab"]]
    model["merges"] += [["~", "^"], ["^", "`"]]
    original = hfload.load(copy_of("tokenizer-json", tmp_path / "a", {"tokenizer.json": vocabulary}))
    model["merges"][-2:] = reversed(model["merges"][-2:])
    swapped = hfload.load(copy_of("tokenizer-json", tmp_path / "b", {"tokenizer.json": vocabulary}))
    assert [(each.kind, each.example) for each in diff(original, swapped)] == [("text", "~^`"), ("merges", None)]


def test_merges_count_though_no_text_shows_them_unless_they_never_apply(tmp_path):
    original = with_merges(tmp_path / "a", ["a b", "c d", "b c", "ab c"])
    assert kinds(diff(original, with_merges(tmp_path / "b", ["c d", "a b", "b c", "ab c"]))) == ["merges"]
    assert compared(original, with_merges(tmp_path / "c", ["a b", "c d", "b c", "a bc", "ab c"])) == ([], [])


def test_one_changed_score(tmp_path):
    def with_score(score):
        model = {"type": "Unigram", "unk_id": 0, "vocab": [["<unk>", 0.0], ["a", -1.0], ["ab", -2.0], ["b", score]]}
        spec = {"version": "1.0", "added_tokens": [], "model": model}
        return hfload.load(write(tmp_path / str(score), {"tokenizer.json": spec}))

    [difference] = diff(with_score(-3.0), with_score(-3.5))
    assert (difference.kind, difference.example, difference.a, difference.b) == ("scores", 3, "-3.0", "-3.5")


def test_what_only_samples_agree_on_is_not_proved(vocabulary, tmp_path):
    split = vocabulary["pre_tokenizer"]["pretokenizers"][0]["pattern"]
    split["Regex"] = "(?<=zqzq)he|" + split["Regex"]
    files = {
        "tokenizer.json": vocabulary | {"normalizer": {"type": "Replace", "pattern": {"String": "zq"}, "content": ""}},
        JINJA: "{{ '!' if messages | length == 99 }}" + TEMPLATE,
    }
    found = compared(fixture(), hfload.load(copy_of("tokenizer-json", tmp_path, files)))
    assert found.differences == []
    assert {"normalizer", "pre_tokenizer", "templates"} <= set(found.unproved)


def test_a_token_that_swallows_spaces(changed, vocabulary):
    added(vocabulary, "<|end|>")["rstrip"] = True
    differences = changed({"tokenizer.json": vocabulary})
    assert kinds(differences) == ["added_token_text", "chat_ids"]
    assert differences[0].example == "<|end|> "


def test_another_decoder(tmp_path):
    def with_decoder(name, decoder):
        model = {"type": "WordPiece", "vocab": {"?": 0, "a": 1, "##a": 2}, "unk_token": "?"}
        model |= {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
        files = {"tokenizer.json": {"version": "1.0", "added_tokens": [], "model": model, "decoder": decoder}}
        return hfload.load(write(tmp_path / name, files))

    joining = with_decoder("a", {"type": "WordPiece", "prefix": "##", "cleanup": False})
    [difference] = diff(joining, with_decoder("b", None))
    assert (difference.kind, difference.example, difference.a, difference.b) == ("decoding", [1, 2], "'aa'", "'a ##a'")


def test_a_lost_template(changed):
    assert kinds(changed({JINJA: None})) == ["templates"]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("<|turn|>assistant", "<|turn|>model", "one question"),
        (" and loop.index > last.user", "", "reasoning in the history"),
        ("<result>", "<output>", "a tool's result"),
        ("if think else", "if false else", "think=True"),
        ("{{- m.content -}}", "{{- m.content | trim -}}", "spaces around a message"),
        ("{%- if tools -%}", "{%- if tools -%}{{ raise_exception('No tools') }}", "only one of them takes"),
    ],
)
def test_a_changed_template_is_shown_once_by_the_simplest_chat(changed, tmp_path, old, new, words):
    [difference] = changed({JINJA: TEMPLATE.replace(old, new)})
    assert difference.kind == "prompt"
    assert words in difference.summary
    assert difference.a != difference.b


def as_gguf(vocabulary, path, **changes):
    """The fixture as llama.cpp's converter writes it, filled up to the model's 512 embeddings."""
    tokens = sorted(vocabulary["model"]["vocab"], key=vocabulary["model"]["vocab"].get)[:480]
    types = [NORMAL] * len(tokens)
    for token in vocabulary["added_tokens"]:
        tokens.append(token["content"])
        types.append(CONTROL if token["special"] else USER_DEFINED)
    fillers = [f"[PAD{id}]" for id in range(len(tokens), 512)]
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in vocabulary["model"]["merges"]]
    values = {"model": "gpt2", "pre": "llama-bpe", "tokens": tokens + fillers, "merges": merges, "eos_token_id": 482}
    values |= {"token_type": types + [UNUSED] * len(fillers), "add_bos_token": False, "bos_token_id": 480, **changes}
    values = {f"tokenizer.ggml.{key}": value for key, value in values.items()}
    return hfload.load(
        write_gguf(path, values | {"general.architecture": "llama", "tokenizer.chat_template": TEMPLATE})
    )


def test_a_faithful_gguf_is_the_same(vocabulary, tmp_path):
    assert compared(fixture(), as_gguf(vocabulary, tmp_path / "model.gguf")) == ([], [])


def test_a_gguf_with_the_wrong_pre_tokenizer(vocabulary, tmp_path):
    assert "text" in kinds(diff(fixture(), as_gguf(vocabulary, tmp_path / "model.gguf", pre="falcon")))


def test_a_gguf_with_a_wrong_stop(vocabulary, tmp_path):
    [difference] = diff(fixture(), as_gguf(vocabulary, tmp_path / "model.gguf", eot_token_id=481))
    assert (difference.kind, difference.expected) == ("stop_ids", False)


def test_what_llama_cpp_does_by_a_tokens_name_is_expected(vocabulary, tmp_path):
    last = vocabulary["added_tokens"][-1] | {"id": 489, "content": "<|endoftext|>", "special": False}
    vocabulary["added_tokens"].append(last)
    original = hfload.load(copy_of("tokenizer-json", tmp_path / "original", {"tokenizer.json": vocabulary}))
    last["special"] = True
    differences = diff(original, as_gguf(vocabulary, tmp_path / "model.gguf"))
    assert [(each.kind, each.expected) for each in differences] == [("special_tokens", True), ("stop_ids", True)]


def test_a_sentencepiece_model_and_its_gguf_differ_only_after_a_special_token(corpus):
    """llama.cpp puts a space there, and Llama 2's files say `legacy: false`."""
    found = compared(hfload.load(corpus / "models/llama2-7b"), hfload.load(corpus / "gguf/llama-spm.gguf"))
    assert kinds(found.differences) == ["added_token_text"]
    assert "merges" in found.unproved  # runs of spaces have one score in the GGUF, and an order in tokenizer.json


def test_transformers_5_changes_smollm2_by_saving_it(real_hub, transformers5, tmp_path):
    from huggingface_hub import hf_hub_download

    transformers5.AutoTokenizer.from_pretrained(SMOLLM2).save_pretrained(tmp_path)
    differences = diff(hfload.load(SMOLLM2), hfload.load(tmp_path))
    example = next(difference.example for difference in differences if difference.kind == "text")
    original = hf_hub_download(SMOLLM2, "tokenizer.json")
    assert len(example) <= 3
    assert native_ids(original, example) != native_ids(tmp_path / "tokenizer.json", example)
