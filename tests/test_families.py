"""Each family's own template against the vendor's, and Mistral's files against Mistral's library."""

import json
import shutil
from pathlib import Path

import pytest
from support import CHATML, FIXTURES, TOOLS, A, S, T, U, calling, fixture, trained

import hfload

CHATS = [
    [U(" Hi ")],
    [U("Hi"), A(" Hello\n")],
    [U("One"), A("Two"), U("Three")],
    [S("Be brief."), U("One"), A("Two"), U("Three")],
]
TOOL_LOOP = [U("One"), calling({"city": "Paris"}), T('{"sky": "blue"}'), A("Two"), U("Three")]


@pytest.mark.parametrize(
    ("family", "model", "template"),
    [
        ("llama2", "llama2-7b", "meta-llama-llama-2-70b-chat-hf"),
        ("llama3", "llama3.2-3b-tiktoken", "llama3"),
        ("llama4", "llama4-bare-ranks", "gguf-llama4"),
        ("mistral", "mistral-7b-instruct-v0.2", "axolotl-mistral_v1"),
        ("mistral", "mistral-7b-instruct-v0.3", "mistral-7b-instruct-v0.3"),
        ("gemma", None, "gemma"),
        ("phi3", "phi-3-mini-resaved", "phi3"),
    ],
)
def test_against_the_real_template(corpus, family, model, template):
    path = corpus / f"models/{model}/tokenizer.model" if model else FIXTURES / "sentencepiece-bare/tokenizer.model"
    ours = hfload.load(path, family=family)
    theirs = hfload.load_template(path, family=family, chat_template=corpus / f"templates/{template}.jinja")
    for chat in CHATS:
        assert ours.render(chat) == theirs.render(chat)
    if template.endswith("v0.3"):
        assert ours.render(TOOL_LOOP, tools=TOOLS) == theirs.render(TOOL_LOOP, tools=TOOLS)
    chat = ours.tokenize_messages([U("One"), A("Two")])
    assert [id for id in chat.labels if id != -100][-1] in ours.stop_ids


@pytest.mark.parametrize(("family", "model"), [("phi3", "phi-3-mini-resaved"), ("mistral", "mistral-7b-instruct-v0.3")])
def test_bare_vocabulary_gives_the_ids_of_the_full_directory(corpus, family, model):
    bare, full = (
        hfload.load(corpus / f"models/{model}/tokenizer.model", family=family),
        hfload.load(corpus / "models" / model),
    )
    assert bare.tokenize_messages(CHATS[3]).ids == full.tokenize_messages(CHATS[3]).ids


def test_llama_rank_files_are_recognised_unaided(corpus):
    llama3, llama4 = (
        hfload.load(corpus / f"models/{name}/tokenizer.model") for name in ("llama3.2-3b-tiktoken", "llama4-bare-ranks")
    )
    assert (llama3.encode("Hello world"), llama3.vocab_size, llama3.stop_ids) == (
        [128000, 9906, 1917],
        128256,
        {128001, 128008, 128009},
    )
    assert (llama4.bos_id, llama4.vocab_size, llama4.stop_ids) == (200000, 202048, {200001, 200007, 200008})


def test_own_family_and_wrong_family():
    row = hfload.Family(
        name="tiny",
        pattern="llama3",
        appended_tokens={"<|turn|>": 0, "<|end|>": 1},
        eos_token="<|end|>",
        chat_template=CHATML,
    )
    tok = hfload.load(FIXTURES / "tiktoken/tokenizer.model", family=row)
    assert (tok.eos_id, trained(tok, tok.tokenize_messages([U("a"), A("b")]))) == (481, ["b<|end|>"])
    with pytest.raises(hfload.ArgumentError, match="did you mean 'llama3'"):
        hfload.load(FIXTURES / "tiktoken", family="lama3")
    with pytest.raises(hfload.ArgumentError, match="needs the token '<start_of_turn>'"):
        hfload.load(FIXTURES / "sentencepiece", family="gemma")
    assert (
        fixture("sentencepiece-bare").render([S("a"), U("b")])
        == "<bos><start_of_turn>user\na\n\nb<end_of_turn>\n<start_of_turn>model\n"
    )


@pytest.mark.parametrize("suffix", ["model.v1", "model.v3", "model.v7", "tekken_240718.json", "tekken_240911.json"])
def test_against_mistral_common(suffix, tmp_path):
    library = pytest.importorskip("mistral_common", reason="compares with mistral-common, which this environment lacks")
    from mistral_common.protocol.instruct.request import ChatCompletionRequest
    from mistral_common.tokens.tokenizers.mistral import MistralTokenizer

    path = next((Path(library.__file__).parent / "data").glob(f"*{suffix}"))
    shutil.copy(path, tmp_path / ("tekken.json" if "tekken" in suffix else f"tokenizer.{suffix}"))
    theirs, ours = MistralTokenizer.from_file(str(path)), hfload.load(tmp_path)
    for text in ("", " Hi", "I DON'T know:\n\n  a    b 12345", "你好 🦊 [INST] </s>"):
        ids = theirs.instruct_tokenizer.tokenizer.encode(text, bos=True, eos=True)
        assert ours.encode(text, add_bos=True, add_eos=True, allowed_special=()) == ids
        assert ours.decode(ids) == text
    if suffix == "model.v7":
        with pytest.raises(hfload.ArgumentError, match="v1 and v3"):
            hfload.load(tmp_path, family="mistral")
        return
    ours = hfload.load(tmp_path, family="mistral")
    for messages, tools in [(CHATS[2], None), (CHATS[3], None), *[(TOOL_LOOP, TOOLS)] * (suffix != "model.v1")]:
        request = ChatCompletionRequest.from_openai(json.loads(json.dumps(messages)), tools)
        assert ours.tokenize_messages(messages, tools=tools).ids == theirs.encode_chat_completion(request).tokens


def test_another_familys_vocabulary_is_refused(corpus, tmp_path):
    with pytest.raises(hfload.ArgumentError, match="llama4's vocabulary and not llama3's"):
        hfload.load(corpus / "models/llama4-bare-ranks/tokenizer.model", family="llama3")
    pieces = shutil.copy(FIXTURES / "sentencepiece/tokenizer.model", tmp_path / "tokenizer.model.v2")
    for family, message in (("llama3", "is for rank files"), ("mistral", "neither")):
        with pytest.raises(hfload.ArgumentError, match=message):
            hfload.load(pieces, family=family)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"stop_tokens": "<a>"}, "a tuple of tokens"),
        ({"appended_tokens": ["<a>"]}, "an offset of its own"),
        ({"appended_tokens": {"<a>": 0, "<b>": 0}}, "an offset of its own"),
        ({"appended_tokens": {"<a>": 0}, "eos_token": "<A>"}, "needs the token '<A>'"),
    ],
)
def test_a_mistake_in_a_family_of_your_own(fields, message):
    with pytest.raises(hfload.ArgumentError, match=message):
        hfload.load(
            FIXTURES / "tiktoken/tokenizer.model", family=hfload.Family(name="mine", pattern="llama3", **fields)
        )
