"""Exports that OpenVINO's converter made from our fixtures; see scripts/make_openvino_fixtures.py."""

import json
import pickle
import re
import shutil
import struct
import subprocess
import sys
from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import FIXTURES, TOOLS, A, S, T, U, calling, fixture, native_ids, trained, write

import hfload

EXPORTS = FIXTURES / "openvino-exports"
NAMES = sorted(folder.name for folder in EXPORTS.iterdir())
XML, BIN = "openvino_tokenizer.xml", "openvino_tokenizer.bin"
DETOKENIZER_XML, DETOKENIZER_BIN = "openvino_detokenizer.xml", "openvino_detokenizer.bin"
NO_DETOKENIZER = {DETOKENIZER_XML: None, DETOKENIZER_BIN: None}
BYTES, CONVERTED, WHOLE = "bytes-2026.4", "pieces-converted-2026.4", "pieces-whole-2026.4"
UNIGRAM, WORDPIECE = "unigram-2026.4", "wordpiece-2026.4"


@cache
def load(name):
    return hfload.load(EXPORTS / name)


def cases(name):
    return json.loads((EXPORTS / name / "expected.json").read_bytes())


def stored(name, file):
    return (EXPORTS / name / file).read_bytes()


def copy(name, folder, files=None):
    shutil.copytree(EXPORTS / name, folder, dirs_exist_ok=True)
    return write(folder, files or {})


def edited(name, folder, file, old, new):
    data = stored(name, file)
    assert old.encode() in data
    return copy(name, folder, {file: data.replace(old.encode(), new.encode())})


def kinds(tok):
    return [note.kind for note in tok.config.notes]


# --- Ids and text ---


@pytest.mark.parametrize("name", NAMES)
def test_ids_and_text_are_the_original_tokenizers(name):
    tok = load(name)
    for case in cases(name):
        assert tok.encode(case["text"]) == case["ids"]
        if case["decoded"] is not None:
            assert tok.decode(case["ids"]) == case["decoded"]
    assert kinds(tok) == (["scores_rounded"] if name == UNIGRAM else [])


@pytest.mark.parametrize("name", [name for name in NAMES if not name.endswith("2024.2")])
def test_ids_need_no_detokenizer(name, tmp_path):
    tok = hfload.load(copy(name, tmp_path, NO_DETOKENIZER))
    for case in cases(name):
        assert tok.encode(case["text"]) == case["ids"]


@pytest.mark.parametrize("name", ["bytes-gpt2-2024.6", "bytes-qwen2-2024.2"])
def test_a_step_that_the_converter_wrote_roughly_is_restored(name):
    """In 2024 it dropped or replaced a pattern's lookahead, which changes the ids of two spaces before a word."""
    differing = [case for case in cases(name) if case["openvino_ids"] != case["ids"]]
    assert differing
    for case in differing:
        assert load(name).encode(case["text"]) == case["ids"]


@given(st.text() | st.lists(st.sampled_from(["<|end|>", "<think>", " ", "\n", "the", "é", "12"])).map("".join))
def test_any_text_has_the_ids_of_the_tokenizer_json(text):
    ids = load(BYTES).encode(text)
    assert ids == native_ids(FIXTURES / "tokenizer-json/tokenizer.json", text)
    assert load(BYTES).decode(ids, include_special=True) == text


@pytest.mark.parametrize("name", [WORDPIECE, "wordpiece-2024.2"])
def test_a_pair_is_framed_as_bert_frames_it(name):
    frame = load(name).base.frame
    assert frame.prefix == (2,)
    assert frame.middle == (3,)
    assert frame.middle_types == (0,)
    assert frame.pair_suffix == (3,)
    assert frame.second_type == 1


def test_legacy_says_whether_text_after_a_token_gets_the_prefix(tmp_path):
    def pieces(legacy):
        tok = hfload.load(copy(CONVERTED, tmp_path, {"tokenizer_config.json": {"legacy": legacy}}))
        return [tok.base.id_to_token(id) for id in tok.encode("the[INST]the")]

    assert pieces(True) == ["<s>", "▁the", "[INST]", "▁the"]
    assert "".join(pieces(False)) == "<s>▁the[INST]the"


def test_a_class_that_renumbers_its_pieces_is_no_obstacle(tmp_path):
    tok = hfload.load(copy(WHOLE, tmp_path, {"tokenizer_config.json": {"tokenizer_class": "XLMRobertaTokenizer"}}))
    case = cases(WHOLE)[0]
    assert tok.encode(case["text"]) == case["ids"]


# --- Chats ---


@pytest.mark.parametrize("files", [{}, NO_DETOKENIZER], ids=["four files", "two files"])
def test_a_chat_with_tools_is_the_originals(files, tmp_path):
    tok = hfload.load(copy(BYTES, tmp_path, files))
    messages = [S("Be brief"), U("Say <|end|>"), calling({"city": "Paris"}), T("sunny"), A("Sunny")]
    chat = tok.tokenize_messages(messages, tools=TOOLS)
    original = fixture("tokenizer-json").tokenize_messages(messages, tools=TOOLS)
    assert chat.ids == original.ids
    assert chat.loss_mask == original.loss_mask
    assert trained(tok, chat) == [
        '<call>{"name": "weather", "arguments": {"city": "Paris"}}</call><|end|>',
        "Sunny<|end|>",
    ]
    assert set(tok.stop_ids) == {482}


@pytest.mark.parametrize("name", [WHOLE, "pieces-converted-2024.6", "pieces-whole-2024.6"])
def test_a_sentencepiece_chat_is_the_originals(name):
    messages = [U("Say </s> and [INST]"), A("Hi"), U("Thank you"), A("Hello")]
    chat = load(name).tokenize_messages(messages)
    original = fixture("sentencepiece").tokenize_messages(messages)
    assert chat.ids == original.ids
    assert chat.loss_mask == original.loss_mask
    assert chat.ids.count(2) == 2  # the user's </s> stays text


# --- Which tokens are special ---


def test_the_detokenizer_says_which_tokens_are_special():
    assert set(load(BYTES).base.special_tokens) == {"<|pad|>", "<|turn|>", "<|end|>"}


def test_without_it_they_are_guessed_with_a_note(tmp_path):
    tok = hfload.load(copy(BYTES, tmp_path, NO_DETOKENIZER))
    assert set(tok.base.special_tokens) == {"<|pad|>", "<|turn|>", "<|end|>"}
    assert kinds(tok) == ["special_tokens_guessed"]


def test_settings_outrank_the_guess(tmp_path):
    tokens = json.loads((FIXTURES / "tokenizer-json/tokenizer.json").read_bytes())["added_tokens"]
    declared = {token["id"]: token | {"special": token["content"] in ("<think>", "<|end|>")} for token in tokens}
    files = NO_DETOKENIZER | {"tokenizer_config.json": {"added_tokens_decoder": declared}}
    tok = hfload.load(copy(BYTES, tmp_path, files))
    assert "<think>" in tok.base.special_tokens
    assert "<|turn|>" not in tok.base.special_tokens
    assert kinds(tok) == []


def test_customary_tokens_are_no_guess(tmp_path):
    tok = hfload.load(copy(WORDPIECE, tmp_path, NO_DETOKENIZER))
    assert set(tok.base.special_tokens) == {"[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"}
    assert kinds(tok) == []


# --- Where it loads from ---


@pytest.mark.parametrize("file", [XML, BIN])
def test_either_file_may_be_named(file):
    tok = hfload.load(EXPORTS / BYTES / file)
    assert tok.tokenize_messages([U("Hi")]).ids == fixture("tokenizer-json").tokenize_messages([U("Hi")]).ids


@pytest.mark.parametrize("other", ["vocab-merges", "sentencepiece", "wordpiece"])
def test_any_other_vocabulary_outranks_it(other, tmp_path):
    shutil.copytree(FIXTURES / other, tmp_path, dirs_exist_ok=True)
    write(tmp_path, {XML: stored(UNIGRAM, XML), BIN: b"never opened"})
    assert hfload.load(tmp_path).encode("Hi there") == fixture(other).encode("Hi there")


@pytest.mark.parametrize(
    ("name", "backend", "other"), [(BYTES, "tokenizers", "sentencepiece"), (WHOLE, "sentencepiece", "tokenizers")]
)
def test_the_graph_decides_the_backend(name, backend, other):
    assert hfload.load(EXPORTS / name, backend=backend).base.name == backend
    with pytest.raises(hfload.FileError, match="leave backend out"):
        hfload.load(EXPORTS / name, backend=other)


@pytest.mark.parametrize("name", [BYTES, CONVERTED, WHOLE, UNIGRAM, WORDPIECE])
def test_a_pickle_needs_no_files(name, tmp_path):
    data = pickle.dumps(hfload.load(copy(name, tmp_path / "export")))
    shutil.rmtree(tmp_path / "export")
    case = cases(name)[0]
    assert pickle.loads(data).encode(case["text"]) == case["ids"]


def test_an_xml_saved_on_windows_reads_the_same(tmp_path):
    resaved = stored(BYTES, XML).decode().replace("\n", "\r\n").encode("utf-8-sig")
    case = cases(BYTES)[0]
    assert hfload.load(copy(BYTES, tmp_path, {XML: resaved})).encode(case["text"]) == case["ids"]


@pytest.mark.every_environment
def test_openvino_is_not_imported():
    code = f"import hfload, sys; hfload.load({str(EXPORTS / BYTES)!r}); assert 'openvino' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


# --- Refusals ---


@pytest.mark.parametrize(
    ("name", "old", "new", "named"),
    [
        (BYTES, 'type="RegexSplit"', 'type="WordSplit"', "(WordSplit) is an unknown step"),
        (BYTES, 'type="BPETokenizer"', 'type="TrieTokenizer"', "(TrieTokenizer) is an unknown step"),
        (BYTES, 'type="RegexSplit"', 'type="Add"', "(Add) changes the text"),
        (BYTES, 'type="Truncate"', 'type="Add"', "(Add) changes the ids"),
        (BYTES, 'max_splits="-1"', 'max_splits="3"', "max_splits='3'"),
        (BYTES, 'max_splits="-1"', 'keep_empty="true"', "keep_empty='true'"),
        (BYTES, 'behaviour="isolate"', 'behaviour="shuffle"', "behaviour='shuffle'"),
        (BYTES, 'suffix_indicator=""', 'suffix_indicator="@@"', "suffix_indicator='@@'"),
        (CONVERTED, 'global_replace="true"', 'global_replace="false"', "global_replace='false'"),
        (WHOLE, 'nbest_size="1"', 'nbest_size="8"', "nbest_size='8'"),
        (UNIGRAM, 'nmt="false"', 'nmt="true"', "nmt='true'"),
        (UNIGRAM, 'element_type="f16"', 'element_type="bf16"', "element_type='bf16'"),
        (WORDPIECE, 'max_bytes_per_word="100"', 'max_bytes_per_word="all"', "max_bytes_per_word='all'"),
    ],
)
def test_an_unknown_step_or_setting_is_refused_by_name(name, old, new, named, tmp_path):
    with pytest.raises(hfload.FileError, match=rf"{XML}: layer \d+ .*{re.escape(named)}.*add the model's tokenizer"):
        hfload.load(edited(name, tmp_path, XML, old, new))


@pytest.mark.parametrize(
    ("name", "old", "new", "problem"),
    [
        (WORDPIECE, r"([\p{Han}])", r"([\p{Lao}])", "refers to a group"),
        (BYTES, r"\<think\>", r"\<th.+k\>", "where a list of tokens is usual"),
        (WORDPIECE, r"\[MASK\]", r"\[MUSK\]", r"'\[MUSK\]', for which no file has an id"),
    ],
)
def test_an_expression_that_cannot_be_followed_is_refused(name, old, new, problem, tmp_path):
    with pytest.raises(hfload.FileError, match=problem):
        hfload.load(edited(name, tmp_path, BIN, old, new))


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        ({BIN: None}, f"{BIN}, which holds the tokens of {XML}, is missing"),
        ({XML: None}, f"{XML}: is missing"),
        ({DETOKENIZER_BIN: None}, f"{DETOKENIZER_BIN}: is missing"),
        ({BIN: b""}, f"{BIN}: is empty"),
        ({BIN: b"version https://git-lfs.github.com/spec/v1\n"}, f"{BIN}: is a Git LFS pointer"),
        ({BIN: stored(BYTES, BIN)[:5000]}, f"{BIN}: has 5,000 bytes where {XML} describes .* is cut off"),
        ({BIN: stored(BYTES, BIN) + b"more"}, f"{BIN}: has .* so it comes from another export"),
        ({BIN: stored(WORDPIECE, BIN)}, f"{BIN}: has .* from another export"),
        ({BIN: stored(BYTES, BIN)[::-1]}, f"{BIN}: does not fit {XML}"),
        ({BIN: stored(BYTES, BIN)[:5000].ljust(len(stored(BYTES, BIN)), b"\0")}, f"{BIN}: does not fit {XML}"),
        ({BIN: stored(BYTES, BIN).replace(b"weather", b"wxathxr", 1)}, "needs a token that the vocabulary lacks"),
        ({XML: stored(BYTES, XML)[:9000]}, f"{XML}: line .* cut-off XML"),
        ({XML: stored(BYTES, XML).replace(b'<edge from-layer="0"', b"<gone")}, f"{XML}: is a damaged graph"),
        ({XML: stored(BYTES, DETOKENIZER_XML), BIN: stored(BYTES, DETOKENIZER_BIN)}, "VocabDecoder"),
        (
            {file: stored(WORDPIECE, file) for file in (DETOKENIZER_XML, DETOKENIZER_BIN)},
            f"{DETOKENIZER_BIN}: has 200 tokens where the tokenizer has 489",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_is_named_with_its_cause(files, problem, tmp_path):
    with pytest.raises(hfload.FileError, match=problem):
        hfload.load(copy(BYTES, tmp_path, files))


def test_settings_are_read_without_the_bin(tmp_path):
    assert "<|turn|>" in hfload.read_config(copy(BYTES, tmp_path, {BIN: None})).chat_template


def loads_or_is_refused(folder):
    try:
        tok = hfload.load(folder)
    except hfload.FileError as error:
        assert "openvino_" in str(error)
    else:
        assert tok.base.vocab_size >= 200


@given(name=st.sampled_from(NAMES), place=st.floats(0, 1), value=st.sampled_from([-1, 0, 7, 2**31 - 1]))
def test_a_damaged_bin_raises_nothing_else(tmp_path_factory, name, place, value):
    data = bytearray(stored(name, BIN))
    struct.pack_into("<i", data, int(place * (len(data) - 4)), value)
    loads_or_is_refused(copy(name, tmp_path_factory.mktemp("bin"), {BIN: bytes(data)}))


@given(name=st.sampled_from(NAMES), index=st.integers(0, 999), value=st.sampled_from(["", "-1", "0", "7", "9" * 30]))
def test_a_damaged_xml_raises_nothing_else(tmp_path_factory, name, index, value):
    text = stored(name, XML).decode()
    numbers = list(re.finditer(r'(?<=")\d+(?=")', text))
    number = numbers[index % len(numbers)]
    damaged = text[: number.start()] + value + text[number.end() :]
    loads_or_is_refused(copy(name, tmp_path_factory.mktemp("xml"), {XML: damaged}))
