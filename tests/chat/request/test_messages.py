import json
from dataclasses import dataclass

import pytest
from support import A, S, T, U, call, calling, fixture, trained

import hfload

PLAIN = [S("s"), U("one\ntwo"), calling({"n": 1}), T('{"ok": true}'), A("r", reasoning_content="hmm")]


@dataclass
class Turn:
    role: str
    content: object


def test_every_shape_of_a_request_gives_one_prompt():
    other = [
        hfload.Message("developer", "s"),
        Turn("user", [{"type": "text", "text": "one"}, {"type": "text", "content": "two"}]),
        A(None, tool_calls=[call('{"n": 1}')], refusal=None, function_call=None),
        {"role": "ipython", "content": {"ok": True}},
        A([{"type": "text", "text": "r"}], reasoning="hmm", tool_calls=[]),
    ]
    text = fixture().render(other)
    assert text == fixture().render(PLAIN)
    assert '<call>{"name": "weather", "arguments": {"n": 1}}</call>' in text
    assert "<think>hmm</think>r" in text


def test_openai_sdk_objects():
    chat = pytest.importorskip("openai.types.chat", reason="needs the OpenAI SDK, which this environment lacks")
    message = chat.ChatCompletionMessage.model_validate(A(None, tool_calls=[call('{"n": 1}')]))
    assert fixture().render([U("q"), message]) == fixture().render([U("q"), calling({"n": 1})])


def test_the_request_is_copied():
    messages = [U("q"), calling({"n": 1}) | {"weight": 1}]
    before, chat = json.dumps(messages), fixture().tokenize_messages(messages)
    assert json.dumps(messages) == before
    messages[1]["tool_calls"].clear()
    assert any(chat.loss_mask)


@pytest.mark.parametrize(
    ("messages", "options", "message"),
    [
        ([], {}, "is empty"),
        ("Hi", {}, "pass a list of messages"),
        ([{"role": "asistant", "content": "x"}], {}, "message 0 .*did you mean 'assistant'"),
        ([{"role": "human", "content": "x"}], {}, "did you mean 'user'"),
        ([{"role": "user", "contents": "x"}], {}, "'contents' but no 'content'"),
        ([U(5)], {}, "content is 5"),
        ([U("q"), A("r", weight=0.5)], {}, "all or nothing"),
        ([U("q"), U("a\ud83e")], {}, "message 1.*offset 1"),
        ([U("q")], {"variables": {"thnik": True}}, "did you mean 'think'"),
        ([U("q")], {"tools": [{"type": "function"}]}, "tool 0 has no name"),
        ([U("q")], {"on_loss": "ignor"}, "did you mean 'ignore'"),
    ],
)
def test_bad_requests(messages, options, message):
    for method in (fixture().render, fixture().tokenize_messages):
        with pytest.raises(hfload.HfloadError, match=message):
            method(messages, **options)


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        (A("", tool_calls=[{"name": "f", "args": {"city": "kiwi"}}]), '"arguments": {"city": "kiwi"}'),
        (A(None, tool_calls=[], function_call={"name": "kiwi", "arguments": "{}"}), '"name": "kiwi"'),
        (A("", refusal="kiwi"), "kiwi"),
        (A("r", refusal="kiwi"), "r\n\nkiwi"),
        (A("a", reasoning_content="", reasoning="kiwi"), "<think>kiwi"),
        (T([{"type": "text", "content": "hit", "url": "kiwi"}]), '"url": "kiwi"'),
    ],
)
def test_no_field_vanishes(message, shown):
    assert shown in fixture().render([U("q"), message])


@pytest.mark.parametrize(
    ("fields", "remedy"), [({"toolCalls": [call({})]}, "to 'tool_calls'"), ({"train": 0.5}, "all or nothing")]
)
def test_a_key_that_would_be_ignored_to_the_callers_harm(fields, remedy):
    with pytest.raises(hfload.MessageError, match=remedy):
        fixture().render([U("q"), A("r", **fields)])


def test_another_trainers_switch_is_harmless_where_nothing_is_trained():
    chat = fixture().tokenize_messages([U("q", loss=False), A("r", loss=False, weight=0), U("z"), A("s", loss=True)])
    assert trained(fixture(), chat) == ["s<|end|>"]


@pytest.mark.parametrize(
    "items",
    [
        [A("", tool_calls=[{"function": {"name": "f"}, "arguments": {"a": "kiwi"}}])],
        [{"type": "function_call", "call_id": "1", "name": "f", "input": {"a": "kiwi"}}],
        [calling({}), {"type": "function_call_output", "call_id": "1", "content": "kiwi"}],
        [calling({}), U([{"type": "tool_result", "tool_use_id": "1", "output": "kiwi"}])],
        [A("r", reasoning_details=[{"type": "reasoning.text", "text": "kiwi"}])],
        [A([{"type": "thinking", "thinking": "hm"}], reasoning_content="kiwi")],
    ],
)
def test_data_in_another_apis_place_is_found(items):
    assert "kiwi" in fixture().render([U("q"), *items])


@pytest.mark.parametrize(
    "message",
    [
        A("", tool_calls=[{"function": {"name": "f", "argument": {"a": 1}}}]),
        A("", tool_calls=[call({})], function_call={"name": "other", "arguments": "{}"}),
        A([{"type": "thinking", "thinking": "hm"}], tool_calls=3),
        T({(1, 2): 3}),
    ],
)
def test_data_that_has_no_place_is_refused(message):
    with pytest.raises(hfload.MessageError, match="message 1"):
        fixture().render([U("q"), message])
