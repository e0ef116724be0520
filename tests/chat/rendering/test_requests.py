"""Adapting and loss."""

import enum
import json
from dataclasses import dataclass
from datetime import date
from typing import Literal

import pytest
from support import (
    CHATML,
    TOOLS,
    A,
    S,
    T,
    U,
    call,
    calling,
    fixture,
    trained,
    with_template,
)

import hfload
from hfload.chat.request.functions import function_schema

PLAIN = [S("s"), U("one\ntwo"), calling({"n": 1}), T('{"ok": true}'), A("r", reasoning_content="hmm")]
IMAGE = [{"type": "image_url", "image_url": {"url": "data:,"}}, {"type": "text", "text": "What?"}]


def each(body):
    return hfload.ChatTemplate("{% for m in messages %}" + body + "{% endfor %}")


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


CALLS = "{% for c in m.tool_calls %}"


@pytest.mark.parametrize(
    ("body", "messages", "expected"),
    [
        ("{% for p in m.content %}[{{ p.text }}]{% endfor %}", [U("a"), A("b")], "[a][b]"),
        (
            "{% if m.role != 'system' %}[{{ m.content }}]{% endif %}",
            [S("s"), U("a"), A("b"), S("t"), U("c")],
            "[s\n\na][b][t\n\nc]",
        ),
        ("{{ raise_exception('no') if m.role == 'system' }}[{{ m.content }}]", [S("s"), U("a")], "[s\n\na]"),
        ("{{ m.role }}:{{ m.content }} ", [{"role": "developer", "content": "s"}, U("a")], "system:s user:a "),
        ("{{ 'D' if m.role == 'developer' }}{{ m.content }}", [{"role": "developer", "content": "s"}, U("a")], "Dsa"),
        (
            "{{ m.content }}" + CALLS + "{{ '' + c.function.arguments }}{% endfor %}",
            [U("a"), calling({"é": 1})],
            'a{"é": 1}',
        ),
        (
            "{{ m.content }}" + CALLS + "{{ c.function.arguments }}{% endfor %}",
            [U("a"), calling({"n": None})],
            'a{"n": null}',
        ),
        (
            "{% if m.content is none %}{{ m.tool_calls[0].function.arguments | tojson }}{% else %}{{ "
            "m.content }}{% endif %}",
            [U("a"), calling({"n": 1}, content="x")],
            'a{"n": 1}',
        ),
        ("{{ m.reasoning }}{{ m.content }}", [U("a"), A("b", reasoning_content="r")], "arb"),
        (
            "{% for p in m.content %}{{ '<img>' if p.type == 'image' else p.text }}{% endfor %}",
            [U(IMAGE)],
            "<img>What?",
        ),
        (
            "{{ 'O' if m.role == 'observation' }}{{ m.content }}",
            [U("a"), {"role": "observation", "content": "b"}],
            "aOb",
        ),
    ],
)
def test_departs_from_the_one_form_where_the_template_needs_it(body, messages, expected):
    assert each(body).render(messages) == expected


def test_short_call_ids_for_mistral():
    tok = hfload.load(fixture("tekken").base.file, family="mistral")
    chat = tok.tokenize_messages(
        [U("q"), A("", tool_calls=[call({"n": 1}, "call_from_openai")]), T("1", "call_from_openai")]
    )
    assert chat.text.count('"call00001"') == 2
    assert "replaced" in chat.notes[0]


@pytest.mark.parametrize("text", ["a", "user", "Hello there", "<|end|>", "1"])
def test_short_and_repeated_texts_are_judged_by_what_was_used(text):
    template = each(
        "{% if loop.revindex < 5 %}<|turn|>user Hello there {{ loop.index }} {{ m.content }}<|end|>{% endif %}"
    )
    assert template.render([U(text), A(text)] * 2).count("<|turn|>") == 4
    with pytest.raises(hfload.LossError, match=r"message 0 \(user\), message 1 \(assistant\)"):
        template.render([U(text), A(text)] * 3)
    assert template.render([U(""), A(" "), *[U(text), A(text)] * 2])


@pytest.mark.parametrize(
    ("template", "messages", "options", "lost"),
    [
        (CHATML, [U("weather")], {"tools": TOOLS}, "the tools"),
        (CHATML, [U("q")], {"documents": [{"text": "q"}]}, "the documents"),
        (CHATML, [U("q"), calling({"q": "q"})], {}, "tool call 0 .* of message 1"),
        ("{% for c in messages[0].content if c is string %}{{ c }},{% endfor %}", [U("kiwi")], {}, "message 0"),
        (CHATML, [U(IMAGE)], {}, r"part 0 \('image_url'\) of message 0"),
        ("{% for m in messages %}{{ m.content[:9] }}{% endfor %}", [U("one two three four")], {}, "some of message 0"),
        (
            "{% for m in messages %}{{ m.content }}{{ m.tool_calls and m.tool_calls[0] }}{% endfor %}",
            [U("q"), calling({"n": 1}, {"n": 1})],
            {},
            "tool call 1",
        ),
    ],
)
def test_on_loss(template, messages, options, lost):
    tok = with_template(template)
    with pytest.raises(hfload.LossError, match=lost):
        tok.render(messages, **options)
    with pytest.warns(hfload.HfloadWarning, match=lost):
        tok.render(messages, on_loss="warn", **options)
    assert "left out" in tok.tokenize_messages(messages, on_loss="ignore", **options).notes[0]


def test_what_is_no_loss():
    assert "hmm" not in fixture().render(
        [U("q"), A("<think>hmm</think>r"), U("q"), A("r", reasoning_content="hmm"), U("z")]
    )
    assert each("{{ m.content.replace('/think', '') | trim }}").render([U(" a /think b ")]) == "a  b"
    only_calls = "{% for m in messages %}{{ m.tool_calls | tojson if m.tool_calls else m.content }}{% endfor %}"
    assert (
        "beside a tool call"
        in with_template(only_calls).tokenize_messages([U("q"), calling({}, content="Sure")]).notes[0]
    )


@pytest.mark.parametrize(
    ("messages", "options", "message"),
    [
        ([], {}, "is empty"),
        ("Hi", {}, "pass a list of messages"),
        ([{"role": "asistant", "content": "x"}], {}, "message 0 .*did you mean 'assistant'"),
        ([{"role": "human", "content": "x"}], {}, "did you mean 'user'"),
        ([{"role": "user", "contents": "x"}], {}, "'contents' but no 'content'"),
        ([U(5)], {}, "content is 5"),
        ([U("q"), calling("{oops")], {}, "message 1: tool call 0: .*not valid JSON"),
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
        (A("a", reasoning_content="", reasoning="kiwi"), "<think>kiwi"),
        (T([{"type": "text", "content": "hit", "url": "kiwi"}]), '"url": "kiwi"'),
    ],
)
def test_no_field_vanishes(message, shown):
    assert shown in fixture().render([U("q"), message])


@pytest.mark.parametrize(
    "message",
    [
        {"role": "user", "parts": ["kiwi"]},
        A("", tool_call=[call({})]),
        U("q", images=["a.png"]),
        A("<think>a</think> kiwi </think> end"),
    ],
)
def test_what_would_vanish_is_refused(message):
    with pytest.raises(hfload.HfloadError, match="message 1"):
        fixture().render([U("q"), message])


def test_loss_does_not_depend_on_earlier_requests():
    template = hfload.ChatTemplate("{% for d in documents %}{{ d.text }}{% endfor %}{{ messages[0].content }}")
    assert template.render([U("question")], documents=[{"text": "fine"}]) == "finequestion"
    with pytest.raises(hfload.LossError, match="the documents"):
        template.render([U("question")], documents=[{"body": "kiwi"}])


def test_notes_on_an_unopened_closer_and_an_unread_clock():
    assert "for reasoning" in fixture().tokenize_messages([U("q"), A("The tag </think> ends it"), U("z")]).notes[0]
    assert (
        "date_string"
        in with_template("{{ date_string }}" + CHATML).tokenize_messages([U("q")], now=date(2031, 1, 1)).notes[0]
    )


def test_an_unread_variable_warns():
    with pytest.warns(hfload.HfloadWarning, match="does not read the variable 'colour'"):
        fixture().render([U("q")], variables={"colour": 1})


@pytest.mark.parametrize(
    ("model", "prefill", "variables", "ending"),
    [
        ("tokenizer-json", "It is ", {}, "assistant\nIt is "),
        ("tokenizer-json", "", {}, "assistant\n"),
        ("sentencepiece", "It is ", {}, "[/INST] It is"),
        ("tokenizer-json", "<think>So</think>It", {}, "assistant\n<think>So</think>It"),
        ("tokenizer-json", "<think>So", {"think": True}, "assistant\n<think>So"),
    ],
)
def test_prefill(model, prefill, variables, ending):
    assert (
        fixture(model)
        .tokenize_messages([U("q"), A(prefill)], continue_final_message=True, variables=variables)
        .text.endswith(ending)
    )


class Unit(enum.Enum):
    C, F = "c", "f"


def forecast(
    city: str,
    days: list[int],
    unit: Unit,
    span: tuple[int, float] | None = None,
    mode: Literal["a", 1] = "a",
    tag: int | str = 0,
    by: dict[str, bool] | None = None,
) -> str:
    """Get the forecast.

    It may be wrong.

    Args:
        city: Where to look,
            by name (choices: ["Paris", "Rome"])
        days (list): Which days
        unit: The unit
        span: A range
        mode: A mode
        tag: A tag
        by: Switches

    Returns:
        The forecast.
    """


def test_functions_as_tools():
    assert '"required": ["city", "days", "unit"]' in fixture().render([U("q")], tools=[forecast])
    with pytest.raises(hfload.MessageError, match="no docstring"):
        fixture().render([U("q")], tools=[lambda x: x])


def test_function_schema_is_transformers(transformers5):
    assert json.dumps(function_schema(forecast)) == json.dumps(transformers5.utils.get_json_schema(forecast))


def _printing_calls(text):
    return with_template(
        CHATML.replace("{{ m.content }}", "{{ m.content }}{% for c in m.tool_calls %}" + text + "{% endfor %}")
    )


def test_a_template_that_prints_the_id_for_the_name():
    tok = _printing_calls("{{ c.id }} {{ c.function.arguments | tojson }}")
    for id, printed, notes in (
        (None, "functions.weather:0", 0),
        ("weather:7", "weather:7", 0),
        ("call_x", "functions.weather:0", 1),
    ):
        chat = tok.tokenize_messages([U("q"), A("", tool_calls=[call({"days": 1}, id)])])
        assert trained(tok, chat) == [printed + ' {"days": 1}<|end|>']
        assert len(chat.notes) == notes


def test_only_the_ids_that_a_template_refuses_are_replaced():
    tok = _printing_calls("{{ raise_exception('short') if c.id | length < 9 }}{{ c.id }} {{ c.function | tojson }}")
    text = tok.render([U("q"), A("", tool_calls=[call({"days": 1}, id) for id in ("abcd", "call_0123456789")])])
    assert "abcd" not in text
    assert "call00001" in text
    assert "call_0123456789" in text


@pytest.mark.parametrize(
    ("fields", "remedy"), [({"toolCalls": [call({})]}, "to 'tool_calls'"), ({"train": 0.5}, "all or nothing")]
)
def test_a_key_that_would_be_ignored_to_the_callers_harm(fields, remedy):
    with pytest.raises(hfload.MessageError, match=remedy):
        fixture().render([U("q"), A("r", **fields)])


def test_false_as_text_is_a_warning():
    with pytest.warns(hfload.HfloadWarning, match="counts as true"):
        fixture().render([U("q")], variables={"think": "false"})


def test_a_result_without_an_id_finds_its_call_by_name():
    printed = (
        "{{ m.content }}{{ m.tool_call_id }}{% for c in m.tool_calls %}{{ c.id }} {{ c.function.arguments | "
        "tojson }}{% endfor %}"
    )
    calls = A("", tool_calls=[call({"days": 1}, None, name) for name in "fg"])
    results = [{"role": "tool", "name": name, "content": f"of {name}: "} for name in "gf"]
    text = with_template(CHATML.replace("{{ m.content }}", printed)).render([U("q"), calls, *results])
    assert "of g: functions.g:1" in text
    assert "of f: functions.f:0" in text


def test_another_trainers_switch_is_harmless_where_nothing_is_trained():
    chat = fixture().tokenize_messages([U("q", loss=False), A("r", loss=False, weight=0), U("z"), A("s", loss=True)])
    assert trained(fixture(), chat) == ["s<|end|>"]
