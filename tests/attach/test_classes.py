"""What tokenizer classes add to files that hold only tokens."""

import json
import shutil

import pytest
import tokenizers
from support import FIXTURES, copy_of, fixture, write

import hfload
from hfload.base.formats.assemble import BYTES, split, tokenizer_json
from hfload.base.spelling import to_byte_level
from hfload.checking.check import check
from hfload.config.classes import CLASSES

SETTINGS = "tokenizer_config.json"


def kinds(tok):
    return [note.kind for note in tok.config.notes]


@pytest.mark.parametrize(
    ("config", "notes"),
    [
        ({"architectures": ["BertForMaskedLM"]}, []),
        ({"architectures": ["DPRQuestionEncoder"]}, []),
        ({"model_type": "dpr"}, []),
        ({}, ["tokenizer_class_assumed"]),
    ],
)
def test_vocab_txt_with_no_declared_class_gets_berts_frame(tmp_path, config, notes):
    tok = hfload.load(copy_of("wordpiece", tmp_path, {SETTINGS: None, "config.json": config}))
    assert list(map(tok.id_to_token, tok.encode("The [MASK]"))) == ["[CLS]", "the", "[MASK]", "[SEP]"]
    assert kinds(tok) == notes


@pytest.mark.parametrize(
    "config", [{"model_type": "next-year"}, {"architectures": ["NextYearModel"]}, {"model_type": "esm"}]
)
def test_vocab_txt_of_another_model_is_refused(tmp_path, config):
    with pytest.raises(hfload.FileError, match="tokenizer class"):
        hfload.load(copy_of("wordpiece", tmp_path, {SETTINGS: None, "config.json": config}))


@pytest.mark.parametrize(("settings", "count"), [({}, 100), ({"extra_ids": 3}, 3), ({"extra_ids": 0}, 0)])
def test_t5s_sentinels_follow_the_pieces_in_falling_order(tmp_path, settings, count):
    size = hfload.SentencePieceTokenizer(FIXTURES / "sentencepiece/tokenizer.model").vocab_size
    folder = copy_of("sentencepiece", tmp_path, {SETTINGS: json.dumps({"tokenizer_class": "T5Tokenizer"} | settings)})
    tok = hfload.load(folder)
    assert tok.vocab_size == size + count
    assert (tok.encode("<extra_id_0><extra_id_2>") == [size + count - 1, size + count - 3, 2]) is (count > 0)


def test_the_real_t5_from_its_sentencepiece_model(real_hub):
    tok = hfload.load("google-t5/t5-small", backend="sentencepiece")
    assert tok.encode("The <extra_id_0> walks") == [37, 32099, 10681, 1]


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("vocab-merges", {"tokenizer_class": "Wav2Vec2CTCTokenizer"}),
        ("vocab-merges", {"tokenizer_class": "XLMTokenizer"}),
        ("sentencepiece", {"tokenizer_class": "BarthezTokenizer"}),
        ("sentencepiece", {"tokenizer_class": "DebertaV2Tokenizer", "do_lower_case": True}),
        ("wordpiece", {"tokenizer_class": "BertJapaneseTokenizer"}),
    ],
)
def test_a_class_whose_python_changes_the_ids_is_refused(tmp_path, model, settings):
    folder = copy_of(model, tmp_path, {SETTINGS: settings})
    (folder / "merges.txt").unlink(missing_ok=True)
    with pytest.raises(hfload.FileError, match=f"{settings['tokenizer_class']}.*its own Python"):
        hfload.load(folder)


def test_an_unknown_class_is_a_note_where_it_could_matter(tmp_path):
    settings = {SETTINGS: {"tokenizer_class": "NextYearTokenizer"}}
    assert kinds(hfload.load(copy_of("sentencepiece", tmp_path / "a", settings))) == ["tokenizer_class_unknown"]
    assert kinds(hfload.load(copy_of("tokenizer-json", tmp_path / "b", settings))) == []


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"add_prefix_space": True}, "add_prefix_space is True in tokenizer_config.json"),
        ({"tokenizer_class": "RoFormerTokenizer"}, "jieba"),
        ({"tokenizer_class": "NllbTokenizer", "src_lang": "fra_Latn"}, "src_lang"),
    ],
)
def test_tokenizer_json_is_used_as_written_with_a_note(tmp_path, settings, words):
    tok = hfload.load(copy_of("tokenizer-json", tmp_path, {SETTINGS: settings}))
    assert tok.encode("the fox") == fixture().encode("the fox")
    assert kinds(tok) == ["setting_not_followed"]
    assert words in tok.notes[0]


# As the vendors' files have them.
QWEN2 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN3_5 = QWEN2.replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")
LLAMA3 = QWEN2.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
# A text that is one token only if it is one word: a letter with its vowel sign, or two digits.
MARKED = "k\u093f"


def one_word_model(folder, text, pattern):
    """A folder whose merges make one token of `text`: a tokenizer.json with `pattern`, or else a vocab.json."""
    word = to_byte_level(text.encode())
    tokens = [*to_byte_level(bytes(range(256))), *(word[:end] for end in range(2, len(word) + 1))]
    vocab = {token: id for id, token in enumerate(tokens)}
    merges = [f"{token[:-1]} {token[-1]}" for token in tokens[256:]]
    if pattern is None:
        return write(folder, {"vocab.json": vocab, "merges.txt": "\n".join(merges)})
    steps = {"type": "Sequence", "pretokenizers": [split(pattern), BYTES]}
    spec = tokenizer_json({"type": "BPE", "vocab": vocab, "merges": merges}, pre_tokenizer=steps, decoder=BYTES)
    return write(folder, {"tokenizer.json": spec})


@pytest.mark.parametrize(
    ("model_type", "settings", "count"),
    [("qwen3", {}, 2), ("qwen3", {"pretokenize_regex": QWEN3_5}, 1), ("qwen3_5_moe", {}, 1)],
)
def test_qwen3_5_declares_the_class_of_qwen2_and_has_its_own_pattern(tmp_path, model_type, settings, count):
    files = {SETTINGS: settings | {"tokenizer_class": "Qwen2Tokenizer"}, "config.json": {"model_type": model_type}}
    tok = hfload.load(write(one_word_model(tmp_path, MARKED, None), files))
    assert tok.decode(tok.encode(MARKED)) == MARKED
    assert min(len(tok.encode(MARKED)), 2) == count


@pytest.mark.parametrize(
    ("text", "written", "model_type", "settings", "is_one_word", "is_noted"),
    [
        (MARKED, QWEN3_5, "qwen3_5", {"pretokenize_regex": QWEN3_5}, True, False),
        (MARKED, QWEN2, "qwen3_5", {"pretokenize_regex": QWEN3_5}, True, True),
        (MARKED, QWEN2, "qwen3_5_text", {"tokenizer_class": "TokenizersBackend"}, True, True),
        (MARKED, QWEN2, "qwen3", {}, False, False),
        (MARKED, LLAMA3, "qwen3_5", {}, False, False),
        (MARKED, LLAMA3, "qwen3_5", {"pretokenize_regex": QWEN3_5}, False, True),
        ("12", LLAMA3, "mistral3", {"fix_mistral_regex": True}, False, True),
        ("12", LLAMA3, "llama", {"fix_mistral_regex": True}, True, False),
    ],
)
def test_a_pattern_that_transformers_saved_over_the_models_own_is_mended(
    tmp_path, text, written, model_type, settings, is_one_word, is_noted
):
    write(one_word_model(tmp_path, text, written), {SETTINGS: settings, "config.json": {"model_type": model_type}})
    tok = hfload.load(tmp_path)
    assert (len(tok.encode(text)) == 1) == is_one_word
    assert kinds(tok) == [finding.kind for finding in check(tmp_path)] == ["split_patterns_disagree"] * is_noted


def test_the_right_pattern_is_no_note_however_the_library_saves_it(tmp_path):
    path = one_word_model(tmp_path, MARKED, QWEN3_5) / "tokenizer.json"
    tokenizers.Tokenizer.from_file(str(path)).save(str(path))
    tok = hfload.load(write(tmp_path, {SETTINGS: {"pretokenize_regex": QWEN3_5}}))
    assert (len(tok.encode(MARKED)), kinds(tok)) == (1, [])


def test_a_stop_string_that_is_a_token_is_a_stop(tmp_path):
    files = {"generation_config.json": {"stop_strings": ["<|pad|>", "User:"]}}
    tok = hfload.load(copy_of("tokenizer-json", tmp_path, files))
    assert tok.stop_ids == {480, 482}
    assert kinds(tok) == ["setting_not_followed"]
    assert "User:" in tok.notes[0]


def test_no_name_has_two_rows():
    names = [name for row in CLASSES for name in f"{row.names} {row.model_types}".split()]
    assert len(names) == len(set(names))


def folder_for(row, tmp_path):
    """The smallest folder that a class of this row reads, with the class's named tokens in the vocabulary."""
    named = [*row.tokens.values(), *(token for token in row.prefix if token.startswith("<"))]
    if row.pipeline == "bert":
        words = (FIXTURES / "wordpiece/vocab.txt").read_text(encoding="utf-8").splitlines()
        (tmp_path / "vocab.txt").write_text("\n".join(dict.fromkeys(words + named)), encoding="utf-8")
    else:
        words = json.loads((FIXTURES / "vocab-merges/vocab.json").read_bytes())
        vocab = {word: id for id, word in enumerate(dict.fromkeys([*sorted(words, key=words.get), *named]))}
        (tmp_path / "vocab.json").write_text(json.dumps(vocab))
        shutil.copy(FIXTURES / "vocab-merges/merges.txt", tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("model_type", "row"),
    [
        pytest.param(name, row, id=name)
        for row in CLASSES
        if row.pipeline not in (None, "clip", "qwen3.5")
        for name in f"{row.names} {row.model_types}".split()
    ],
)
def test_followed_classes_give_transformers_ids(transformers5, tmp_path, model_type, row):
    from transformers.models.auto.tokenization_auto import TOKENIZER_MAPPING_NAMES

    name = TOKENIZER_MAPPING_NAMES.get(model_type)
    if name in (None, "TokenizersBackend"):
        pytest.skip("transformers has no class of its own for this model type")
    folder = folder_for(row, tmp_path)
    theirs = getattr(transformers5, name).from_pretrained(folder)
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    text = f"The  fox's 1234 e\u0301 {row.tokens.get('mask_token', '')} runs\n"
    assert hfload.load(folder).encode(text) == theirs(text)["input_ids"]
