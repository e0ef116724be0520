"""Masks against TRL's templates with generation blocks. docs/chats.md gives the reason for each difference."""

import gzip
import json
from types import SimpleNamespace

import pytest
from support import CORPUS, A, U, trained

import hfload

NAMES = sorted(path.stem for path in CORPUS.glob("templates-marked/*.jinja")) or ["none"]


@pytest.mark.parametrize("name", NAMES)
def test_the_blocks_train_ours_plus_only_what_the_model_never_writes(corpus, name, tmp_path):
    from cases import write_stand_in

    controls = json.loads(gzip.decompress((corpus / "expected/templates.json.gz").read_bytes()))[name]["control_tokens"]
    write_stand_in(tmp_path / "m", (corpus / f"templates-marked/{name}.jinja").read_text(encoding="utf-8"), controls)
    auto, messages = hfload.AutoTokenizer.from_pretrained(tmp_path / "m"), [U("Q1"), A("R1"), U("Q2"), A("R2")]
    tok, prompt = auto.hfload, auto.hfload.render(messages[:1])
    chat = tok.tokenize_messages(messages)
    if name in ("idefics3", "llava_next"):  # the literal path does not wrap text in parts
        messages = [message | {"content": [{"type": "text", "text": message["content"]}]} for message in messages]
    literal = auto.apply_chat_template(messages, return_assistant_tokens_mask=True)
    assert literal["input_ids"] == chat.ids
    blocks = trained(tok, SimpleNamespace(ids=chat.ids, loss_mask=literal["assistant_masks"]))
    for reply, ours, theirs in zip(("R1", "R2"), trained(tok, chat), blocks, strict=True):
        assert reply in ours
        before, found, after = theirs.partition(ours)
        assert found
        assert before in prompt.partition("Q1")[2]
        assert after.strip() in ("", "</s>")
