"""Each engine against its own library, used directly."""

import base64
import json

import pytest
import sentencepiece
import tiktoken
from hypothesis import given
from hypothesis import strategies as st
from support import CHAT_MODELS, CHATML, ENGINES, FIXTURES, A, U, copy_of, fixture, native_ids, trained

import hfload

PIECES = FIXTURES / "sentencepiece/tokenizer.model"
RANKS = FIXTURES / "tiktoken/tokenizer.model"
JSON = FIXTURES / "tokenizer-json/tokenizer.json"
TEXT = st.text(st.sampled_from("the quick fox,\n\t 12'sé你🙂"), max_size=40)
SETTINGS = "tokenizer_config.json"
processor = sentencepiece.SentencePieceProcessor(model_file=str(PIECES))


@given(TEXT)
def test_ids_are_the_librarys(text):
    ranks = {base64.b64decode(line.split()[0]): int(line.split()[1]) for line in RANKS.read_text().splitlines()}
    pattern = json.loads((FIXTURES / "tekken/tekken.json").read_bytes())["config"]["pattern"]
    expected = tiktoken.Encoding("t", pat_str=pattern, mergeable_ranks=ranks, special_tokens={}).encode(text)
    assert fixture("tiktoken").encode(text) == expected
    assert fixture("tekken").encode(text) == [1, *(id + 20 for id in expected)]
    assert fixture("sentencepiece").encode(text) == processor.encode(text, add_bos=True)
    assert fixture("tokenizer-json").encode(text) == native_ids(JSON, text)


@pytest.mark.parametrize("model", (*ENGINES, "vocab-merges", "tekken"))
@given(text=TEXT)
def test_round_trip(model, text):
    assert fixture(model).decode(fixture(model).encode(text)) == text


@pytest.mark.parametrize(
    "build",
    [
        lambda: hfload.SentencePieceTokenizer(PIECES),
        lambda: hfload.TiktokenTokenizer(
            RANKS, pattern="llama3", special_tokens={"<s>": 500, "</s>": 501}, bos_id=500, eos_id=501
        ),
        lambda: hfload.HuggingFaceTokenizer(JSON, special_tokens={"<s>": 500, "</s>": 501}, bos_id=500, eos_id=501),
    ],
)
def test_built_directly(build):
    base = build()
    assert isinstance(base, hfload.BaseTokenizer)
    ids = base.encode("Hi", add_bos=True, add_eos=True)
    assert ids == [base.bos_id, *base.encode("Hi"), base.eos_id]
    assert base.decode(ids) == "Hi"
    assert base.decode(ids + ids, truncate_at_eos=True) == "Hi"
    assert base.decode(ids, include_special=True).replace(" ", "") == "<s>Hi</s>"
    assert base.eos_id in base.encode("a</s>", allowed_special={"</s>"})
    assert base.decode(base.encode("a</s>", allowed_special=())) == "a</s>"


def test_trim_leading_whitespace():
    base = hfload.SentencePieceTokenizer(PIECES)
    trimmed = base.encode("the fox", trim_leading_whitespace=True)
    assert "".join(map(processor.id_to_piece, trimmed)) == "the▁fox"
    assert hfload.SentencePieceTokenizer(PIECES, trim_leading_whitespace=True).encode("the fox") == trimmed
    assert base.encode("the fox") == processor.encode("the fox")


@pytest.mark.parametrize(
    ("settings", "spelled"),
    [
        ({"legacy": True}, "▁a▁</s>▁the"),
        ({"legacy": False}, "▁a▁</s>the"),
        ({"add_prefix_space": False}, "a▁</s>the"),
        (
            {"legacy": False, "added_tokens_decoder": {"2": {"content": "</s>", "lstrip": True, "special": True}}},
            "▁a</s>the",
        ),
    ],
)
def test_sentencepiece_settings(settings, spelled, tmp_path):
    tok = hfload.load(copy_of("sentencepiece", tmp_path, {SETTINGS: settings}))
    assert "".join(map(tok.id_to_token, tok.encode("a </s>the", add_bos=False))) == spelled


def test_format_is_told_by_content_not_by_name_or_class(tmp_path):
    folder = copy_of("tokenizer-json", tmp_path, {SETTINGS: {"tokenizer_class": "LlamaTokenizerFast"}})
    (folder / "tokenizer.json").rename(folder / "tokenizer.model")
    assert hfload.load(folder).encode("red fox") == native_ids(JSON, "red fox")
    with pytest.raises(hfload.FileError, match="no split pattern"):
        hfload.load(RANKS)


@pytest.mark.parametrize("model", [*ENGINES, "vocab-merges", "wordpiece"])
def test_added_tokens_keep_their_declared_ids(model, tmp_path):
    folder = copy_of(
        model, tmp_path, {"added_tokens.json": {"<far>": 900, "<near>": 700}, "config.json": {"vocab_size": 1000}}
    )
    tok = hfload.load(folder, pattern="llama3" if model == "tiktoken" else None)
    assert tok.encode("<near><far>", add_bos=False, add_eos=False) == [700, 900]
    assert tok.vocab_size == 901
    assert tok.id_to_token(800) is None
    assert tok.token_to_id("<no such>") is None
    assert tok.decode([900, 999]) == "<far>"
    for id in (1000, -100):
        with pytest.raises(hfload.TokenError, match=f"id {id} is not in the vocabulary"):
            tok.decode([id])


def test_named_token_is_never_given_a_new_id(tmp_path):
    tok = hfload.load(copy_of("tokenizer-json", tmp_path, {SETTINGS: {"bos_token": "<ghost>"}}))
    assert tok.bos_id is None
    assert "<ghost>" in tok.notes[0]
    with pytest.raises(hfload.TokenError, match="<ghost>"):
        tok.encode("x", add_bos=True)
    with pytest.raises(hfload.TokenError, match="<ghost>"):
        hfload.load(tmp_path, chat_template="{{ bos_token }}" + CHATML).tokenize_messages([U("x")])


def with_bos(folder, **settings):
    bos, text = {"SpecialToken": {"id": "<|pad|>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}
    processor = {
        "type": "TemplateProcessing",
        "single": [bos, text],
        "pair": [bos, text, {"Sequence": {"id": "B", "type_id": 0}}],
    }
    processor["special_tokens"] = {"<|pad|>": {"id": "<|pad|>", "ids": [480], "tokens": ["<|pad|>"]}}
    truncation = {"max_length": 2, "stride": 0, "strategy": "LongestFirst", "direction": "Right"}
    files = {"tokenizer.json": {"post_processor": processor, "truncation": truncation}, SETTINGS: settings}
    return hfload.load(copy_of("tokenizer-json", folder, files), chat_template="{{ bos_token }}" + CHATML)


def test_one_bos_rule(tmp_path):
    tok = with_bos(tmp_path)
    assert tok.config.add_bos_token is True
    assert tok.config.origin("add_bos_token") == "tokenizer.json"
    assert tok.encode("one two three") == [480, *native_ids(JSON, "one two three")]
    assert tok.encode(tok.render([U("hi")])).count(480) == tok.tokenize_messages([U("hi")]).ids.count(480) == 1
    explicit = with_bos(tmp_path, add_bos_token=False)
    assert 480 not in explicit.encode("hi")
    assert "post-processor" in explicit.notes[0]
    added = hfload.load(
        copy_of("tokenizer-json", tmp_path, {SETTINGS: {"add_bos_token": True, "bos_token": "<|pad|>"}})
    )
    assert added.encode("hi")[0] == 480


def test_the_callers_token_replaces_the_post_processors(tmp_path):
    tok = with_bos(tmp_path)
    assert hfload.Tokenizer(tok.base, tok.template).encode("hi") == tok.encode("hi")
    assert hfload.load(tmp_path, special_tokens={"bos": "<|turn|>"}).encode("hi")[0] == 481
    assert hfload.load(tmp_path, special_tokens={"bos": None, "pad": "he"}).encode("the") == native_ids(JSON, "the")


def test_stop_ids_are_the_union_of_the_files_and_the_template(tmp_path):
    files = {
        "config.json": {"eos_token_id": 480},
        "generation_config.json": {"eos_token_id": [481]},
        SETTINGS: {"eos_token": "<|pad|>"},
    }
    assert hfload.load(copy_of("tokenizer-json", tmp_path, files)).stop_ids == {480, 481, 482}


@pytest.mark.parametrize("model", [*CHAT_MODELS, "wordpiece"])
def test_lone_surrogate(model):
    for encode in (fixture(model).encode, lambda text: fixture(model).encode_batch(["ok", text])):
        with pytest.raises(hfload.TokenError, match=r"U\+D83E, at offset 1"):
            encode("a\ud83e")


@pytest.mark.parametrize("model", ENGINES)
@pytest.mark.parametrize("char", " a")
def test_a_million_in_a_row(model, char):
    assert fixture(model).decode(fixture(model).encode(char * 1_000_000)) == char * 1_000_000


class Bytes:
    """A user's own base tokenizer, with nothing but the protocol."""

    def encode(self, text, *, add_bos=False, add_eos=False, allowed_special="all"):
        data = text.encode()
        return list(
            data.replace(b"<|turn|>", b"\xfe").replace(b"<|end|>", b"\xff") if allowed_special == "all" else data
        )

    def decode(self, ids, *, include_special=False, truncate_at_eos=False):
        turn, end = (b"<|turn|>", b"<|end|>") if include_special else (b"", b"")
        return bytes(ids).replace(b"\xfe", turn).replace(b"\xff", end).decode(errors="replace")


def test_own_base_gets_every_chat_feature():
    tok = hfload.Tokenizer(Bytes(), CHATML)
    assert isinstance(tok, hfload.ModelTokenizer)
    chat = tok.tokenize_messages([U("你 <|end|>"), A("好 🙂")])
    assert chat.ids.count(255) == 2
    assert tok.stop_ids == {255}
    assert trained(tok, chat) == ["好 🙂<|end|>"]
    prompt, reply = tok.tokenize_messages([U("x")]), tok.encode("é🙂<|end|>")
    assert tok.parse_response(reply, prompt=prompt).message["content"] == "é🙂"
    assert tok.extend(prompt, reply, [U("y")]).ids == tok.tokenize_messages([U("x"), A("é🙂"), U("y")]).ids


@pytest.mark.parametrize("changed", ["the first", "the last"])
def test_an_id_that_vocab_json_gives_twice_is_caught(tmp_path, changed):
    vocab = json.loads((FIXTURES / "vocab-merges/vocab.json").read_bytes())
    token = (min if changed == "the first" else max)(vocab, key=vocab.get)
    with pytest.raises(hfload.FileError, match="an id of its own"):
        hfload.load(copy_of("vocab-merges", tmp_path, {"vocab.json": {token: 100}}))


@pytest.mark.parametrize("layout", [{"indent": 2}, {"separators": (",", ":")}, {"separators": (" , ", " : ")}])
def test_a_repeated_id_is_told_from_a_token_that_looks_like_an_entry(tmp_path, layout):
    folder = copy_of("vocab-merges", tmp_path, {})
    vocab = json.loads((folder / "vocab.json").read_bytes())
    new_id = max(vocab.values()) + 1
    (folder / "vocab.json").write_text(json.dumps(vocab | {'":5,': new_id}, **layout))
    assert hfload.load(folder).token_to_id('":5,') == new_id
    (folder / "vocab.json").write_text(json.dumps(vocab | {f'":{new_id},': 5}, **layout))
    with pytest.raises(hfload.FileError, match="an id of its own"):
        hfload.load(folder)


def test_merges_with_quotes_backslashes_and_the_word_version(tmp_path):
    merges = ['" \\', "# v", "#v e", "#ve r", "#ver s", "#vers i", "#versi o", "#versio n", "#version s"]
    tokens = [*'"\\#version', *(merge.replace(" ", "") for merge in merges)]
    for count, text in ((1, '"\\'), (len(merges), "#versions")):
        (tmp_path / "vocab.json").write_text(json.dumps({token: id for id, token in enumerate(tokens)}))
        (tmp_path / "merges.txt").write_text("\n".join(["#version: 0.2", *merges[:count], ""]))
        assert hfload.load(tmp_path, pattern=r"\S+").encode(text) == [tokens.index(text)]
