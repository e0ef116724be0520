"""Each family's own template against the vendor's, and families that a caller writes."""

import pytest
from support import CHATML, FIXTURES, TOOLS, A, S, T, U, calling, fixture, trained

import hfload

PADDED_REPLY = [U("Hi"), A(" Hello\n")]
CHATS = [
    [U(" Hi ")],
    PADDED_REPLY,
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
        if template.endswith("v0.3") and chat is PADDED_REPLY:
            continue  # this template trims a reply, and Mistral's library does not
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
    llama3 = hfload.load(corpus / "models/llama3.2-3b-tiktoken/tokenizer.model")
    assert llama3.encode("Hello world") == [128000, 9906, 1917]
    assert llama3.vocab_size == 128256
    assert llama3.stop_ids == {128001, 128008, 128009}
    llama4 = hfload.load(corpus / "models/llama4-bare-ranks/tokenizer.model")
    assert llama4.bos_id == 200000
    assert llama4.vocab_size == 202048
    assert llama4.stop_ids == {200001, 200007, 200008}


def test_own_family_and_wrong_family():
    family = hfload.Family(
        name="tiny",
        pattern="llama3",
        appended_tokens={"<|turn|>": 0, "<|end|>": 1},
        eos_token="<|end|>",
        chat_template=CHATML,
    )
    tok = hfload.load(FIXTURES / "tiktoken/tokenizer.model", family=family)
    assert tok.eos_id == 481
    assert trained(tok, tok.tokenize_messages([U("a"), A("b")])) == ["b<|end|>"]
    with pytest.raises(hfload.ArgumentError, match="did you mean 'llama3'"):
        hfload.load(FIXTURES / "tiktoken", family="lama3")
    with pytest.raises(hfload.ArgumentError, match="needs the token '<start_of_turn>'"):
        hfload.load(FIXTURES / "sentencepiece", family="gemma")
    assert (
        fixture("sentencepiece-bare").render([S("a"), U("b")])
        == "<bos><start_of_turn>user\na\n\nb<end_of_turn>\n<start_of_turn>model\n"
    )


def test_another_familys_vocabulary_is_refused(corpus):
    with pytest.raises(hfload.ArgumentError, match="llama4's vocabulary and not llama3's"):
        hfload.load(corpus / "models/llama4-bare-ranks/tokenizer.model", family="llama3")
    with pytest.raises(hfload.ArgumentError, match="llama4's vocabulary and not mistral-v1's"):
        hfload.load(corpus / "models/llama4-bare-ranks/tokenizer.model", family="mistral")
    with pytest.raises(hfload.ArgumentError, match="is for rank files"):
        hfload.load(FIXTURES / "sentencepiece/tokenizer.model", family="llama3")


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
