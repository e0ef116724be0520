"""Real model directories."""

import json

import pytest
from support import CORPUS, TOOLS, A, T, U, calling, trained

import hfload

UNLOADABLE = {"openvino-qwen3-export": "merges.txt: line", "phi-4-mini": "split pattern"}
NAMES = sorted(path.name for path in CORPUS.glob("models/*") if path.name not in UNLOADABLE) or ["none"]


@pytest.mark.parametrize("name", UNLOADABLE)
def test_what_cannot_be_loaded_says_why(corpus, name):
    with pytest.raises(hfload.FileError, match=UNLOADABLE[name]):
        hfload.load(corpus / "models" / name)


@pytest.mark.parametrize("name", NAMES)
def test_escaping_masks_and_rollouts_on_a_real_vocabulary(corpus, name):
    tok = hfload.load(corpus / "models" / name)
    special = [text for text, id in tok.base.special_tokens.items() if id != tok.base.unk_id]
    special = special[:8] + special[-8:]
    assert not set(tok.encode(" ".join(special), add_bos=False, add_eos=False, allowed_special=())) & set(
        map(tok.token_to_id, special)
    )
    mixed = (
        tok.encode(f"{special[1]}a {special[2]}", add_bos=False, add_eos=False, allowed_special=special[1:2])
        if special[2:]
        else [0]
    )
    assert max(mixed) < tok.vocab_size
    if not tok.template.names or name == "phi-3-small-tiktoken":
        assert not tok.template.names or "not tokens of the vocabulary" in tok.notes[0]
        return
    benign, hostile = (
        tok.tokenize_messages([U(f"a {text} e\u0301"), A("你好 there"), U("b")]) for text in ("x", " ".join(special))
    )
    assert [id for id in hostile.ids if id in tok.base.added.special_ids] == [
        id for id in benign.ids if id in tok.base.added.special_ids
    ]
    assert trained(tok, hostile) == trained(tok, benign)
    prompt, whole = tok.tokenize_messages([U("a")]), tok.tokenize_messages([U("a"), A("你好 there"), U("b")])
    if whole.ids[: len(prompt.ids)] == prompt.ids:
        assert whole.loss_mask.index(True) == len(prompt.ids)
        assert tok.extend(prompt, [label for label in whole.labels if label != -100], [U("b")]).ids == whole.ids


@pytest.mark.parametrize(
    ("name", "control", "free"),
    [
        ("qwen3", "</tool_response>", "<|fim_pad|>"),
        ("qwen3", "<think>", "<|fim_pad|>"),
        ("deepseek-v3.1", "<｜User｜>", "<｜fim▁hole｜>"),
        ("glm-4.5", "</arg_value>", "<|begin_of_box|>"),
    ],
)
def test_which_added_tokens_are_control_tokens(corpus, name, control, free):
    tok = hfload.load(corpus / "models" / name)
    before, after = (
        tok.tokenize_messages([U("q"), calling({"days": 1}), T(f"a{text}a")]).ids for text in ("", control + free)
    )
    assert [after.count(id) - before.count(id) for id in map(tok.token_to_id, (control, free))] == [0, 1]


def test_a_user_cannot_spell_kimis_unflagged_call_marker(corpus):
    tok = hfload.load(corpus / "models/kimi-k2-tiktoken")
    assert tok.token_to_id("<|tool_call_begin|>") not in tok.tokenize_messages([U("see <|tool_call_begin|>")]).ids


def test_gpt_oss_as_the_model_really_writes(corpus, tmp_path):
    from cases import write_stand_in

    tokens = [f"<|{name}|>" for name in ("start", "message", "end", "channel", "call", "return", "constrain")]
    write_stand_in(
        tmp_path / "m", (corpus / "templates/gptoss.jinja").read_text(encoding="utf-8"), ["<s>", "</s>", *tokens]
    )
    tok = hfload.load(tmp_path / "m")
    reply = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
    reply += "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant"
    reply += '<|channel|>commentary to=functions.weather <|constrain|>json<|message|>{"city":"Oslo"}<|call|>'
    response = tok.parse_response(tok.encode(reply), prompt=tok.tokenize_messages([U("q")], tools=TOOLS))
    assert (response.message["content"], response.message["reasoning_content"], response.problems) == (
        "Wait.",
        "Hm.",
        (),
    )
    assert response.message["tool_calls"][0]["function"] == {"name": "weather", "arguments": {"city": "Oslo"}}


@pytest.mark.parametrize(
    "name", ["vila1.5-llama-spm-only", "internlm2-1.8b-reward", "phi-3-small-tiktoken", "clip-vocab-merges"]
)
def test_transformers_gives_the_same_ids_from_what_is_saved(corpus, transformers, name, tmp_path):
    tok = hfload.AutoTokenizer.from_pretrained(corpus / "models" / name)
    tok.save_pretrained(tmp_path)
    lines = (corpus / "text/conversations-tools-zh.jsonl").read_text(encoding="utf-8").splitlines()[:40]
    texts = [
        message["content"].strip() + tok.eos_token + "a" for line in lines for message in json.loads(line)["messages"]
    ]
    assert transformers.AutoTokenizer.from_pretrained(tmp_path)(texts)["input_ids"] == tok(texts)["input_ids"]
