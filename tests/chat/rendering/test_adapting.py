import pytest
from support import A, S, U, calling, fixture

import hfload

IMAGE = [{"type": "image_url", "image_url": {"url": "data:,"}}, {"type": "text", "text": "What?"}]


def each(body):
    return hfload.ChatTemplate("{% for m in messages %}" + body + "{% endfor %}")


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
            "{{ 'system' if loop.first and m.role == 'developer' else m.role }}:{{ m.content }} ",
            [S("s"), {"role": "developer", "content": "t"}, U("a")],
            "system:s system:t user:a ",
        ),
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
            'ax\n{"n": 1}',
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


def test_reasoning_becomes_a_part_for_a_template_that_reads_only_that():
    template = each(
        "{% if m.content is string %}{{ m.content }}{% else %}{% for p in m.content %}"
        "{{ '(' + p.thinking + ')' if p.type == 'thinking' else p.text }}{% endfor %}{% endif %}"
    )
    blocks = [{"type": "thinking", "thinking": "hm"}, {"type": "text", "text": "b"}]
    assert template.render([U("a"), A(blocks)]) == "a(hm)b"
    assert template.render([U("a"), A("b", reasoning_content="hm")]) == "a(hm)b"


def test_capabilities():
    assert fixture("sentencepiece").capabilities == hfload.Capabilities(
        system_role=False,
        developer_role=False,
        tools=False,
        tool_calls=False,
        parallel_calls=False,
        tool_results=False,
        parts=(),
        reasoning=False,
        thinking=(),
        documents=False,
        variables=(),
    )
    assert fixture().capabilities.thinking == (False, True)
    assert fixture().capabilities.tool_results
