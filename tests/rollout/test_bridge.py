"""A long rollout gives what it would if each round rendered the whole history."""

import random

import pytest
from support import FIXTURES, TOOLS, S, T, U, with_template

from hfload.rollout import bridge

RICH = (FIXTURES / "templates/chat.jinja").read_text(encoding="utf-8")
TEMPLATES = {
    "drops reasoning": (RICH, True),
    "quotes results": (RICH.replace('"<result>" + m.content', '"<result>" + m.content | tojson'), True),
    "numbers its turns": (RICH.replace('"<result>" +', '"<result>" ~ loop.index ~'), False),
}
CALL = '<call>{"name": "weather", "arguments": {"city": "Oslo"}}</call><|end|>'


def play(tok, seed):
    choose = random.Random(seed).choice
    chat = tok.tokenize_messages([S("rules"), U("go")], tools=TOOLS)
    outcomes = []
    for round_ in range(25):
        thought = choose(["", "<think>hm</think>"]) if round_ > 12 else ""
        text = choose(["sun", "sun", '{"t": 1}', "a <|end|>"])
        reply, new = choose([(CALL, [T(text)]), (CALL, [T(text)]), ("ok<|end|>", [U(text)]), ("cut", [U(text)])])
        chat = tok.extend(chat, tok.encode(thought + reply), new)
        outcomes.append((chat.ids, chat.text, chat.labels, chat.message_indices, chat.notes, chat.messages))
    return outcomes


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", TEMPLATES)
def test_equals_the_whole_path(name, seed, monkeypatch):
    source, takes_the_window = TEMPLATES[name]
    bridge_in_window = bridge._bridge_in_window
    bridges = []

    def recorded(*arguments, **options):
        bridges.append(bridge_in_window(*arguments, **options))
        return bridges[-1]

    monkeypatch.setattr(bridge, "_bridge_in_window", recorded)
    quickly = play(with_template(source), seed)
    monkeypatch.setattr(bridge, "_bridge_in_window", lambda *arguments, **options: None)
    assert quickly == play(with_template(source), seed)
    assert any(bridges) == takes_the_window


def test_a_speaker_is_named_though_the_other_spoke_long_ago():
    tok = with_template(RICH)
    chat = tok.tokenize_messages([U("go", name="Ann")])
    for _ in range(10):
        chat = tok.extend(chat, tok.encode("ok<|end|>"), [U("more", name="Bo")])
    assert chat.text.count("Bo: more") == 10
