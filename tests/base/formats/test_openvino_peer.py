"""Exports made on the spot by OpenVINO's converter, compared with the original tokenizer and with OpenVINO GenAI."""

import base64
import io
import json

import pytest
from support import FIXTURES, U

import hfload

pytestmark = pytest.mark.openvino

PROSE = ["Hi there! What is the weather in Paris?", "The quick brown fox, it's good", "café, naïve, 你好 and 🙂"]
AWKWARD = [
    " Hi",
    "a  1,  22+333=$4444\n\n  the\tend ",
    "ＡＢ ﬁ cafe\u0301",
    "a  你好123",
    "Hi <mask> you <end> the<end>the",
]
BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}


@pytest.fixture(scope="module")
def openvino(tmp_path_factory):
    """The library, imported with its telemetry off: by the variable, and for older releases by the file."""
    home = tmp_path_factory.mktemp("home")
    (home / "intel").mkdir()
    (home / "intel/openvino_telemetry").write_text("0")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENVINO_TELEMETRY_OPTOUT", "1")
        patch.setenv("HOME", str(home))
        pytest.importorskip("openvino_tokenizers", reason="makes exports with openvino-tokenizers")
        pytest.importorskip("openvino_genai", reason="compares with OpenVINO GenAI")
        yield pytest.importorskip("openvino", reason="saves the exports")


@pytest.fixture
def export(openvino, tmp_path):
    def convert(original, compress_to_fp16=True, **options):
        from openvino_tokenizers import convert_tokenizer

        tokenizer, detokenizer = convert_tokenizer(original, with_detokenizer=True, **options)
        openvino.save_model(tokenizer, tmp_path / "openvino_tokenizer.xml", compress_to_fp16)
        openvino.save_model(detokenizer, tmp_path / "openvino_detokenizer.xml")
        return tmp_path

    return convert


def split(pattern, behavior="Isolated"):
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": False}


def splits(*steps):
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": list(steps)}}


def normalizers(*steps):
    return {"normalizer": {"type": "Sequence", "normalizers": list(steps)}}


def metaspace(scheme, *, split=False):
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split}


def decoders(*, strip):
    steps = [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
    ]
    if strip:
        steps.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    return {"decoder": {"type": "Sequence", "decoders": steps}}


# A fixture's vocabulary under the steps of a real model.
PIPELINES = {
    "qwen": ("tokenizer-json", normalizers({"type": "NFC"})),
    "prefix space": ("tokenizer-json", {"pre_tokenizer": BYTES | {"add_prefix_space": True}}),
    "smollm2": ("tokenizer-json", splits({"type": "Digits", "individual_digits": True}, BYTES)),
    "falcon": (
        "tokenizer-json",
        splits(
            {"type": "Punctuation", "behavior": "Contiguous"},
            BYTES,
            {"type": "Digits", "individual_digits": False},
            split("[0-9][0-9][0-9]"),
        ),
    ),
    "deepseek": (
        "tokenizer-json",
        splits(
            split(r"\p{N}{1,3}"),
            split("[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+"),
            split(r" ?\p{L}+| ?[\p{P}\p{S}]+|\s+(?!\S)|\s+"),
            BYTES | {"use_regex": False},
        ),
    ),
    "stripped and lowercase": (
        "tokenizer-json",
        normalizers(
            {"type": "Strip", "strip_left": True, "strip_right": True}, {"type": "NFKC"}, {"type": "Lowercase"}
        ),
    ),
    "llama2": (
        "sentencepiece",
        normalizers({"type": "Prepend", "prepend": "▁"}, MARK_SPACES) | {"pre_tokenizer": None} | decoders(strip=True),
    ),
    "mistral": ("sentencepiece", splits(metaspace("first")) | decoders(strip=True)),
    "gemma": (
        "sentencepiece",
        normalizers(MARK_SPACES) | splits(split(" ", "MergedWithPrevious")) | decoders(strip=False),
    ),
    "cased bert": (
        "wordpiece",
        normalizers(
            {
                "type": "BertNormalizer",
                "clean_text": True,
                "handle_chinese_chars": True,
                "strip_accents": None,
                "lowercase": False,
            }
        ),
    ),
}


def assert_same(folder, original):
    """The original's ids and text throughout, and OpenVINO's on plain English, which no graph gets wrong."""
    import openvino_genai

    tok = hfload.load(folder)
    for text in PROSE + AWKWARD:
        ids = original(text)["input_ids"]
        assert tok.encode(text) == ids, text
        assert tok.decode(ids) == original.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    genai = openvino_genai.Tokenizer(folder)
    for text in filter(str.isascii, PROSE):
        assert tok.encode(text) == genai.encode(text).input_ids.data[0].tolist(), text


@pytest.mark.parametrize("name", PIPELINES)
def test_the_steps_of_real_models(name, export, transformers):
    from tokenizers import AddedToken, Tokenizer

    vocabulary, changes = PIPELINES[name]
    spec = json.loads(transformers.AutoTokenizer.from_pretrained(FIXTURES / vocabulary).backend_tokenizer.to_str())
    backend = Tokenizer.from_str(json.dumps(spec | changes))
    if vocabulary != "wordpiece":  # the converter leaves out tokens that are added to WordPiece
        backend.add_special_tokens([AddedToken("<mask>", lstrip=True), AddedToken("<end>", rstrip=True)])
    original = transformers.PreTrainedTokenizerFast(tokenizer_object=backend)
    assert_same(export(original), original)


def test_unigram_with_a_character_map(export, transformers):
    import sentencepiece
    from sentencepiece.sentencepiece_model_pb2 import ModelProto
    from tokenizers import Tokenizer

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(PROSE * 9), model_writer=model, vocab_size=60, hard_vocab_limit=False, minloglevel=2
    )
    proto = ModelProto.FromString(model.getvalue())
    character_map = base64.b64encode(proto.normalizer_spec.precompiled_charsmap).decode()
    spec = {
        "normalizer": {"type": "Precompiled", "precompiled_charsmap": character_map},
        **splits({"type": "WhitespaceSplit"}, metaspace("always", split=True)),
        "decoder": metaspace("always", split=True),
        "model": {"type": "Unigram", "unk_id": 0, "vocab": [[piece.piece, piece.score] for piece in proto.pieces]},
    }
    backend = Tokenizer.from_str(json.dumps(spec))
    original = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, unk_token="<unk>")
    folder = export(original, compress_to_fp16=False)
    assert_same(folder, original)
    assert hfload.load(folder).config.notes == ()


def test_a_word_that_is_a_token_stays_whole_if_the_merges_come_from_ranks(export, transformers):
    from tokenizers import Tokenizer

    tokens = ["Ã", "a", "aa", "aaa", "aaaa", "aaaaa", "aaaaaa", "b", "c", "abc"]  # no merge makes the last
    merges = [["a" * left, "a" * (size - left)] for size in range(2, 7) for left in range(1, size)]
    model = {"type": "BPE", "vocab": {token: id for id, token in enumerate(tokens)}, "merges": merges}
    spec = {"pre_tokenizer": BYTES, "decoder": BYTES, "model": model | {"ignore_merges": True}}
    original = transformers.PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_str(json.dumps(spec)))
    original.add_special_tokens({"eos_token": "<end>"})  # the converter fails on a tokenizer with none
    assert hfload.load(export(original)).encode("abc") == [9]


@pytest.mark.parametrize(
    "options",
    [
        {"number_of_inputs": 2},
        {"truncation": True, "max_length": 4},
        {"use_max_padding": True, "max_length": 64},
        {"add_special_tokens": False, "skip_special_tokens": False},
    ],
    ids=str,
)
def test_options_that_belong_to_a_call_change_no_ids(options, export, transformers):
    original = transformers.AutoTokenizer.from_pretrained(FIXTURES / "wordpiece")
    assert hfload.load(export(original, **options)).encode(PROSE[0]) == original(PROSE[0])["input_ids"]


def test_a_vocabulary_of_whole_words_is_refused_by_name(export, transformers):
    from tokenizers import Tokenizer, models, pre_tokenizers

    backend = Tokenizer(models.WordLevel({"[UNK]": 0, "Hi": 1}, unk_token="[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    folder = export(transformers.PreTrainedTokenizerFast(tokenizer_object=backend, unk_token="[UNK]"))
    with pytest.raises(hfload.FileError, match=r"\(VocabEncoder\) is an unknown step"):
        hfload.load(folder)


@pytest.mark.parametrize("name", ["bytes-2026.4", "pieces-converted-2026.4", "pieces-whole-2026.4"])
def test_prompts_and_text_are_genais(name, openvino):
    import openvino_genai

    folder = FIXTURES / "openvino-exports" / name
    tok = hfload.load(folder)
    genai = openvino_genai.Tokenizer(folder)
    for text in PROSE:
        prompt = genai.apply_chat_template([U(text)], add_generation_prompt=True)
        ids = genai.encode(prompt, add_special_tokens=False).input_ids.data[0].tolist()
        assert tok.tokenize_messages([U(text)], add_generation_prompt=True).ids == ids
        assert tok.decode(ids) == genai.decode(ids)
