"""Each kind of GGUF vocabulary, against the files that it was converted from and against llama.cpp."""

import base64
import json
import pickle
import random
import subprocess
from itertools import pairwise

import pytest
import sentencepiece
import tiktoken
from gguf_files import CONTROL, NORMAL, small_model, write_gguf
from llama_server import installed
from support import FIXTURES, TOOLS, A, S, T, U, calling, fixture, native_ids

import hfload
from hfload.base.formats.gguf.pre_tokenizers import PRE_TOKENIZERS, REFUSED
from hfload.base.formats.patterns import PATTERNS
from hfload.base.spelling import to_byte_level

USER_DEFINED, UNUSED = 4, 5
JSON = FIXTURES / "tokenizer-json/tokenizer.json"
TEXTS = ["the red fox", " two  spaces\n\n", "It's 12345, 你好 🦀!", "", "\t"]


def header(**values):
    return {"general.architecture": "llama"} | {f"tokenizer.ggml.{key}": value for key, value in values.items()}


def from_tokenizer_json(path, **values):
    """What llama.cpp's converter writes for a BPE model."""
    spec = json.loads(path.read_bytes())
    tokens = {id: (text, NORMAL) for text, id in spec["model"]["vocab"].items()}
    for token in spec["added_tokens"]:
        is_control = token["special"] or token["content"].startswith("<|")
        tokens[token["id"]] = (token["content"], CONTROL if is_control else USER_DEFINED)
    rows = [tokens.get(id, (f"[PAD{id}]", UNUSED)) for id in range(max(tokens) + 4)]
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in spec["model"]["merges"]]
    own = {"tokens": [text for text, _ in rows], "token_type": [kind for _, kind in rows], "merges": merges}
    return header(**{"model": "gpt2", "pre": "llama-bpe", "add_bos_token": False, **own, **values})


def from_sentencepiece(path, **values):
    """What it writes for a SentencePiece model."""
    model = sentencepiece.SentencePieceProcessor(model_file=str(path))
    ids = range(model.vocab_size())
    tests = {2: model.is_unknown, 3: model.is_control, 5: model.is_unused, 6: model.is_byte}
    types = [next((kind for kind, test in tests.items() if test(id)), NORMAL) for id in ids]
    own = {"tokens": list(map(model.id_to_piece, ids)), "scores": list(map(model.get_score, ids)), "token_type": types}
    return header(**{"model": "llama", **own, **values})


def load(tmp_path, values, **options):
    return hfload.load(write_gguf(tmp_path / "model.gguf", values), **options)


def test_byte_level_bpe(tmp_path):
    tok = pickle.loads(pickle.dumps(load(tmp_path, from_tokenizer_json(JSON, eos_token_id=480, eot_token_id=482))))
    for text in [*TEXTS, "<|turn|>a<think>"]:
        assert tok.encode(text) == native_ids(JSON, text)
    assert tok.decode([481, 483, 491]) == "<think>"
    assert tok.vocab_size == 489
    assert tok.stop_ids == {480, 482}


def test_sentencepiece(tmp_path):
    path = FIXTURES / "sentencepiece/tokenizer.model"
    tok = load(tmp_path, from_sentencepiece(path))
    model = sentencepiece.SentencePieceProcessor(model_file=str(path))
    for text in TEXTS:
        assert tok.encode(text) == model.encode(text, add_bos=True)
        assert tok.decode(tok.encode(text)) == text
    assert tok.encode("</s>the", add_bos=False) == [2, *model.encode("the")]
    assert tok.eos_id == 2


def test_unigram(tmp_path):
    tokens = ["<pad>", "</s>", "<unk>", "▁", "a", "b", "c", "▁ab", "bc", "▁a"]
    scores = [0.0, 0.0, 0.0, -9.0, -9.0, -9.0, -9.0, -1.0, -2.0, -2.0]
    values = header(model="t5", tokens=tokens, scores=scores, token_type=[3, 3, 2] + [1] * 7, add_space_prefix=True)
    tok = load(tmp_path, values | header(remove_extra_whitespaces=True))
    assert list(map(tok.id_to_token, tok.encode(" abc   ab??"))) == ["▁a", "bc", "▁ab", "<unk>", "</s>"]


def test_wordpiece(tmp_path):
    lines = (FIXTURES / "wordpiece/vocab.txt").read_text(encoding="utf-8").splitlines()
    named = {text: lines.index(text) for text in ("[PAD]", "[UNK]", "[CLS]", "[SEP]")}
    tokens = [text if text in named else ("▁" + text).replace("▁##", "") for text in lines]
    values = header(model="bert", tokens=tokens, token_type=[CONTROL if text in named else NORMAL for text in lines])
    values |= header(unknown_token_id=named["[UNK]"], bos_token_id=named["[CLS]"], seperator_token_id=named["[SEP]"])
    tok = load(tmp_path, values)
    for text in [*TEXTS, "The Foxés"]:
        assert tok.encode(text) == fixture("wordpiece").encode(text)
    assert tok.encode("🦀", allowed_special=()) == [named["[CLS]"], named["[UNK]"], named["[SEP]"]]


@pytest.mark.parametrize(("scheme", "start"), [(None, "a"), ("first", "▁a")])
def test_gemma4(tmp_path, scheme, start):
    tokens = ["<eos>", "<bos>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "a", "▁a", "\n", "\n\n", "\n\n\n"]
    values = header(model="gemma4", tokens=tokens, token_type=[3, 3] + [6] * 256 + [1] * 6, merges=["▁ a"])
    tok = load(tmp_path, values | header(bos_token_id=1, **{"metaspace.prepend_scheme": scheme}))
    ids = tok.encode("a a\n\n\naé")
    assert list(map(tok.id_to_token, ids)) == ["<bos>", start, "▁a", "\n\n\n", "a", "<0xC3>", "<0xA9>"]
    assert tok.decode(ids) == "a a\n\n\naé"


def test_gemma_4s_markers_are_special_though_the_converter_makes_them_user_defined(tmp_path):
    markers = ["<|tool_response>", "<tool_response|>", "<|tool_call>", "<tool_call|>", "<|channel>", "<channel|>"]
    markers.append('<|"|>')
    tokens = [*markers, "<eos>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁"]
    types = [USER_DEFINED] * 7 + [CONTROL] + [6] * 256 + [NORMAL]
    values = header(model="gemma4", tokens=tokens, token_type=types, merges=[], eos_token_id=7)
    tok = load(tmp_path, values, chat_template="{% for m in messages %}{{ m.content }}<eos>{% endfor %}")
    assert tok.stop_ids == {0, 7}
    assert min(tok.tokenize_messages([U(" ".join(markers))]).ids) == 7
    assert tok.parse_response([*tok.encode("Hi"), 0]).finish_reason == "stop"


def test_kimi_k2_needs_no_merges(tmp_path):
    path = FIXTURES / "tiktoken/tokenizer.model"
    lines = [line.split() for line in path.read_text().splitlines()]
    ranks = {base64.b64decode(token): int(rank) for token, rank in lines}
    theirs = tiktoken.Encoding("", pat_str=PATTERNS["kimi"], mergeable_ranks=ranks, special_tokens={})
    tok = load(tmp_path, header(model="gpt2", pre="kimi-k2", tokens=list(map(to_byte_level, ranks))))
    for text in [*TEXTS, "thefoxplays with the others"]:
        assert tok.encode(text) == theirs.encode(text)


def test_phi3s_tokens_swallow_the_spaces_after_them(tmp_path):
    tok = load(tmp_path, small_model() | {"general.name": "Phi3"})
    assert tok.encode("<|turn|>\n", add_bos=False) == [3]
    assert len(tok.encode("<s>\n", add_bos=False)) > 1


def test_a_turns_end_is_special_whatever_its_type(tmp_path):
    values = small_model()
    values["tokenizer.ggml.tokens"][-1] = "<|im_end|>"
    assert "<|im_end|>" in load(tmp_path, values).base.special_tokens


@pytest.mark.parametrize("name", PRE_TOKENIZERS)
def test_every_pre_tokenizer_builds_and_loses_no_text(tmp_path, name):
    values = from_tokenizer_json(JSON, pre=name)
    if not PRE_TOKENIZERS[name].on_bytes:
        values = small_model() | header(model="gpt2", pre=name, merges=[])
        values["tokenizer.ggml.tokens"][-1] = "▁"
    tok = load(tmp_path, values)
    assert [tok.decode(tok.encode(text)) for text in TEXTS] == TEXTS


def test_an_unknown_pre_tokenizer_needs_a_pattern(tmp_path):
    values = from_tokenizer_json(JSON, pre="next-year")
    with pytest.raises(hfload.FileError, match=r"'next-year'.*pattern="):
        load(tmp_path, values)
    assert load(tmp_path, values, pattern="llama3").encode(TEXTS[2]) == native_ids(JSON, TEXTS[2])


def test_no_pre_tokenizer_is_a_note(tmp_path):
    assert [note.kind for note in load(tmp_path, from_tokenizer_json(JSON, pre=None)).config.notes] == [
        "split_pattern_unstated"
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        *(({"pre": name}, name) for name in REFUSED),
        ({"model": "rwkv"}, "'rwkv'"),
        ({"model": None}, "model is None"),
        ({"merges": None}, "merges is missing"),
        ({"token_type": [1]}, "has 1 entries"),
        ({"tokens": ["a", "a"], "token_type": [1, 1]}, "'a' more than once"),
    ],
)
def test_refusals(tmp_path, change, message):
    with pytest.raises(hfload.FileError, match=message):
        load(tmp_path, from_tokenizer_json(JSON, **change))


def test_options_that_do_not_fit(tmp_path):
    with pytest.raises(hfload.ArgumentError, match="pattern="):
        load(tmp_path, small_model(), pattern="llama3")
    with pytest.raises(hfload.FileError, match="backend='tokenizers'"):
        load(tmp_path, small_model(), backend="tokenizers")


def test_odd_tokens_and_merges_are_put_up_with(tmp_path):
    values = from_tokenizer_json(JSON)
    values["tokenizer.ggml.tokens"][487:489] = ["", "\udcff"]
    values["tokenizer.ggml.merges"] += ["no such", "\udcff a", "a"]
    assert load(tmp_path, values).encode(TEXTS[2]) == native_ids(JSON, TEXTS[2])


def test_a_damaged_vocabulary_is_a_file_error(tmp_path):
    chance = random.Random(0)
    loaded = 0
    for values in (small_model(), from_tokenizer_json(JSON), small_model() | header(model="t5")):
        data = write_gguf(tmp_path / "model.gguf", values).read_bytes()
        for _ in range(60):
            damaged = bytearray(data)
            damaged[chance.randrange(len(data))] = chance.randrange(256)
            (tmp_path / "model.gguf").write_bytes(damaged)
            try:
                hfload.load(tmp_path / "model.gguf").encode("w1 fox")
                loaded += 1
            except (hfload.FileError, hfload.SourceError):
                pass
    assert loaded > 20


def converted(folder, tok, tmp_path):
    """The directory as a GGUF, written by llama.cpp's own package."""
    gguf = pytest.importorskip("gguf", reason="writes the file with the gguf package")
    if (folder / "tokenizer.model.v3").exists():
        values = from_sentencepiece(folder / "tokenizer.model")
    else:
        hfload.AutoTokenizer.from_pretrained(folder).save_pretrained(tmp_path / "saved")
        pre = "qwen2" if "qwen" in folder.name else "llama-bpe"
        values = from_tokenizer_json(tmp_path / "saved/tokenizer.json", pre=pre, add_bos_token=pre != "qwen2")
    values |= header(bos_token_id=tok.bos_id, eos_token_id=tok.eos_id)
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", values.pop("general.architecture"))
    adders = {list: writer.add_array, str: writer.add_string, bool: writer.add_bool, int: writer.add_uint32}
    for key, value in values.items():
        if value is not None:
            adders[type(value)](key, value)
    writer.add_chat_template(tok.config.chat_template)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return tmp_path / "model.gguf"


@pytest.mark.parametrize("name", ["qwen3", "llama3.2-3b-tiktoken", "mistral-7b-instruct-v0.3"])
def test_a_converted_directory_gives_the_same_chats(corpus, tmp_path, name):
    folder = corpus / "models" / name
    original = hfload.load(folder)
    path = converted(folder, original, tmp_path)
    tok = hfload.load(path)
    ends_of_a_middle = {tok.token_to_id(name) for name in ("<|fim_pad|>", "<|repo_name|>", "<|file_sep|>")} - {None}
    assert tok.stop_ids == original.stop_ids | ends_of_a_middle
    assert tok.encode("Hi there") == original.encode("Hi there")
    chats = [
        ([S("Be brief."), U("你好 🦀")], None),
        ([U("你好 🦀"), A("Hello."), U("More?"), A("No.")], None),
        ([U("Weather?"), calling({"city": "Oslo"}), T('{"t": 1}'), A("Cold.")], TOOLS),
    ]
    for messages, tools in chats:
        ours, theirs = (each.tokenize_messages(messages, tools=tools) for each in (tok, original))
        assert ours.text == theirs.text
        if tok.base.name == "sentencepiece":  # llama.cpp puts a space after each control token, and the directory none
            assert without_spaces(tok, ours.ids) == without_spaces(original, theirs.ids)
            assert without_spaces(tok, ours.labels) == without_spaces(original, theirs.labels)
        else:
            assert ours.ids == theirs.ids
            assert ours.labels == theirs.labels
        assert ours.ids == llama_tokenize(path, ours.text, "--no-bos")


def without_spaces(tok, ids):
    return tok.decode([id for id in ids if id >= 0], include_special=True).replace(" ", "")


def llama_tokenize(path, text, *flags):
    command = [installed("llama-tokenize"), "--model", path, "--stdin", "--ids", "--no-escape", "--log-disable", *flags]
    result = subprocess.run(command, input=text.encode(), capture_output=True)
    return json.loads(result.stdout) if result.returncode == 0 else None


# For these, llama.cpp's own regular expressions fall short of the pattern that it states, or did in build 9222: on
# combining marks, on case and digits outside ASCII, on wide spaces and on runs of spaces before a number.
PLAIN_TEXT_ONLY = "gpt-4o llama4 kanana2 minimax-m2 tekken deepseek-llm deepseek-coder superbpe afmoe"
# That build has Llama 3's pattern for the first of these, and does not tell capitals from small letters in the others.
NOT_COMPARED = ("pixtral", "tiny_aya", "youtu", "kimi-k2")


def mixed_text(plain):
    words = "the|The|THE|été|你好|かな|한글|🦀|1|12|1234|1234567|x1| a| 1|\n|\n\n|\r\n".split("|")  # noqa: SIM905
    words += ["'s", "'S", "n't", "'ll", "...", "@a", *",.!？。、“—()_$+</`|\\#"]
    if not plain:
        words += ["camelCase", "ПриветМир", "ǅ", "ა", "ไทย", "हिन्दी", "e\u0301", "½", "٣"]
        words += [" "] * 25 + ["  ", "    ", "\t", " \n", "\u3000", "\xa0"]
    return "".join(random.Random(0).choices(words, k=4000))


@pytest.mark.llama_server
@pytest.mark.parametrize(
    "name", [name for name, row in PRE_TOKENIZERS.items() if row.on_bytes and name not in NOT_COMPARED]
)
def test_pre_tokenizers_cut_where_llama_cpp_does(tmp_path, name):
    """Any two neighbouring bytes of the text merge, in a random order, so a cut that differs shows in the ids."""
    text = mixed_text(plain=name in PLAIN_TEXT_ONLY.split())
    pairs = sorted(set(pairwise(to_byte_level(text.encode()))))
    random.Random(0).shuffle(pairs)
    tokens = [*to_byte_level(bytes(range(256))), *map("".join, pairs), "<s>"]
    values = header(model="gpt2", pre=name, tokens=tokens, merges=list(map(" ".join, pairs)))
    values |= header(token_type=[NORMAL] * (len(tokens) - 1) + [CONTROL], bos_token_id=len(tokens) - 1)
    path = write_gguf(tmp_path / "model.gguf", values)
    expected = llama_tokenize(path, text)
    if expected is None:
        pytest.skip(f"this llama.cpp does not know {name}")
    assert hfload.load(path).encode(text) == expected
