from datetime import date

import pytest
from support import CHATML, TOOLS, A, U, call, calling, fixture, with_template

import hfload

IMAGE = [{"type": "image_url", "image_url": {"url": "data:,"}}, {"type": "text", "text": "What?"}]


def each(body):
    return hfload.ChatTemplate("{% for m in messages %}" + body + "{% endfor %}")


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


@pytest.mark.parametrize(
    "message",
    [
        {"role": "user", "parts": ["kiwi"]},
        A("", tool_call=[call({})]),
        U("q", images=["a.png"]),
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


def test_a_note_on_an_unread_clock():
    assert (
        "date_string"
        in with_template("{{ date_string }}" + CHATML).tokenize_messages([U("q")], now=date(2031, 1, 1)).notes[0]
    )


KEEPS_THE_REST = "{{ m.content.split('</think>')[-1] if m.role == 'assistant' else m.content }}"


@pytest.mark.parametrize(
    ("reply", "kept"),
    [
        ("Split the text on </think> first.", "Split the text on </think> first."),
        ("Models wrap thoughts in <think> and </think> tags.", "Models wrap thoughts in <think> and </think> tags."),
        ("Start. <think>a</think> End.", "Start. <think>a</think> End."),
        ("```\n</think>\n```", "```\n</think>\n```"),
        ("<think>a</think>kiwi </think> end", "kiwi </think> end"),
        ("a</think>b</think>c", "b</think>c"),
    ],
)
def test_a_reply_that_speaks_of_the_markers_is_whole(reply, kept):
    assert each(KEEPS_THE_REST).render([U("q"), A(reply), U("z")]) == f"q{kept}z"


def test_reasoning_that_a_reply_begins_with_may_go():
    assert each(KEEPS_THE_REST).render([U("q"), A("\n<think>a</think>b"), U("z")]) == "qbz"


@pytest.mark.parametrize(
    "body",
    [
        "{{ m.content }}",
        "{% set text = '[' + m.content | trim + ']' %}{{ text }}",
        "{{ {'text': m.content.strip()} | tojson }}",
        "{% macro turn(m) %}[{{ m.content }}]{% endmacro %}{{ turn(m) ~ '.' }}",
    ],
)
def test_a_whole_request_needs_no_tracing(body, monkeypatch):
    """Without this, the shortcut could stop working and only the benchmark would show it."""
    template = each(body)
    messages = [U(" user "), A("?!"), U("same"), A("same")]
    expected = template.render(messages)
    monkeypatch.delattr("hfload.chat.rendering.renderer.Tracer")
    assert template.render(messages) == expected


@pytest.mark.parametrize("text", ["a", " a ", "user", "Be brief."])
def test_the_templates_own_text_is_no_evidence(text):
    source = (
        "{% set unused = messages[0].content | trim %}{{ 'a' }}{{ messages[0].role }}Be brief.{{ messages[1].content }}"
    )
    with pytest.raises(hfload.LossError, match="message 0"):
        hfload.ChatTemplate(source).render([U(text), A(text)])


def test_reasoning_may_not_go_in_part():
    template = each(
        "{{ m.content.split('</think>')[0].split('<think>')[-1] if '</think>' in m.content }}" + KEEPS_THE_REST
    )
    assert template.render([U("q"), A("<think>hm</think>so")]) == "qhmso"
    assert template.render([U("q"), A("<think>keep this <think> tag</think>b")]) == "qkeep this <think> tagb"


@pytest.mark.parametrize(
    "arguments",
    [
        "{{ c.function.arguments.city }}",
        "{% for k, v in c.function.arguments.items() if v is string %}{{ k }}={{ v }}{% endfor %}",
    ],
)
def test_a_call_is_printed_only_if_all_its_arguments_are(arguments):
    template = each("{{ m.content }}{% for c in m.tool_calls %}{{ c.function.name }}" + arguments + "{% endfor %}")
    with pytest.raises(hfload.LossError, match=r"tool call 0 .* of message 1"):
        template.render([U("q"), calling({"city": "Oslo", "stops": ["Bergen"]})])
