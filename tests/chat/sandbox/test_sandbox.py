"""The direct paths must give what Jinja's own sandbox gives, and the limits must hold."""

import json
import tracemalloc
from datetime import datetime

import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment
from support import CHATML, A, U, fixture, with_template

import hfload
from hfload.chat.sandbox.program import Program
from hfload.chat.sandbox.runtime import Runtime
from hfload.chat.tracing import Tracer, TracingRuntime, spans_of

DATA = {"m": {"role": "user", "items": "own", "text": " <A> b\nc ", "n": [3, 1, 2], "_x": 1}, "s": "a,b,,c", "e": ""}


def run(source, runtime=Runtime, data=DATA):
    return Program(source, "template").run(data, runtime(100, 1))


@pytest.mark.parametrize(
    "source",
    [
        "{{ m.role }}|{{ m['role'] }}|{{ m.nope }}|{{ m.nope is defined }}|{{ m['items'] }}|{{ m.items() | "
        "list }}|{{ m._x }}",
        "{{ m.get('nope', 5) }}|{{ m.n[0] }}|{{ m.n[9] }}|{{ m.n[::-1] }}|{{ s[1:3] }}|{{ s[-1] }}|{{ "
        "s[::-1] }}|{{ s.nope }}",
        "{% for x in m.n %}{{ loop.index }}{{ loop.last }}{{ loop.previtem }}{{ loop.nextitem }}{{ "
        "loop.revindex }}{% endfor %}",
        "{% for x in m.n if x > 1 %}{{ loop.length }}{{ loop.cycle('a', 'b') }}{{ loop.changed(x) }}{% else "
        "%}no{% endfor %}",
        "{% for x in [[1, [2]], 3] recursive %}{{ loop(x) if x is iterable else x ~ loop.depth }}{% endfor %}",
        "{% for c in s %}{% if c == ',' %}{% continue %}{% elif c == 'c' %}{% break %}{% endif %}{{ c }}{% endfor %}",
        "{% set ns = namespace(a=s) %}{% for x in m.n %}{% set ns.a = ns.a + e ~ x %}{% endfor %}{{ ns.a "
        "}}{{ ns.b }}{{ ns }}",
        "{{ '<' + m.text | safe + s }}|{{ m.text | e }}|{{ (m.text | safe).strip() + '<' }}|{{ m | tojson | "
        "safe + m.text }}",
        "{{ m.text | trim | upper }}|{{ m.text | title }}|{{ m.text | indent(2, true) }}|{{ m.text.split() "
        "}}|{{ s.rsplit(',', 1) }}",
        "{{ s.replace(',', m.role, 2) }}|{{ s | replace(',', 1) }}|{{ '-'.join(s.split(',')) }}|{{ "
        "s.partition(',') }}|{{ s * 2 }}",
        "{{ '%s=%3d' % (s, 7) }}|{{ '{}{x[role]:>6}'.format(s, x=m) }}|{{ '%s' | format(s) }}|{{ s | "
        "center(12) }}|{{ s.lstrip('a') }}",
        "{{ m.n | map('string') | join(s) }}|{{ [m] | selectattr('role', 'eq', 'user') | list }}|{{ m | "
        "dictsort }}|{{ m.values() }}",
        "{{ 2 ** 8 - 7 % 4 + 1.5 }}|{{ m.n + [4] }}|{{ s in [s] }}|{{ 'role' in m }}|{{ 1 < m.n[0] <= 3 "
        "}}|{{ dict(a=s) }}|{{ {s: 1} }}",
        "{% macro f(x, y=s) %}[{{ x }}{{ y }}{{ caller() if caller }}]{% endmacro %}{{ f(1) }}{% call f(e) "
        "%}in{% endcall %}",
        "{{ m.get('role') }}|{{ m.get('nope') }}|{{ m.n[m.n[1]] }}|{{ m.n[m.n[0]] }}|{{ m.n[-m.n[1]] }}|{{ m[s] }}",
        "{{ 7 | tojson }}{{ true | tojson }}{{ s | tojson }}|{{ 7 | string }}{{ 7 | trim }}{{ 7 | safe }}|{{ m | items "
        "| list }}{{ m.nope | items | list }}|{{ s + '<' + e | safe }}|{{ s + '<' + e }}",
        "{% set ns = namespace(found=false) %}{% for i in range(5) %}{% if not ns.found %}{{ i }}"
        "{% set ns.found = i == 2 %}{% endif %}{% endfor %}",
        "{% set ns = namespace(done=false) %}{% for i in range(5) %}{% if ns.done %}{% elif i == 3 %}"
        "{% set ns.done = true %}{% else %}{{ i }}{% endif %}{% endfor %}",
        "{% for i in range(3) %}{% if not loop.first %}{{ i }}{% endif %}{% endfor %}",
        "{% set ns = namespace(on=false) %}"
        "{% for i in range(3) %}{% if ns.on %}{{ i }}{% else %}{% set ns.on = true %}{% endif %}{% endfor %}",
        "{% set t %}{{ s }}!{% endset %}{{ t | length }}{% filter upper %}{{ t }}{% endfilter %}\n  {% if e "
        "%}x{% endif %}\n{{ e | default('d', true) }}\n",
    ],
)
def test_equals_jinjas_sandbox_plain_and_traced(source):
    jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    jinja.filters["tojson"] = lambda value: json.dumps(value, ensure_ascii=False)
    expected = jinja.from_string(source).render(DATA)
    assert run(source) == expected
    assert run(source, TracingRuntime, Tracer().variables(DATA)) == expected


@pytest.mark.parametrize(
    ("source", "callers"),
    [
        ("x{{ '(' + s | trim + ')' }}", "a,b,,c"),
        ("{{ ('(' + s + ')').split(',')[-1] }}", "c"),
        ("{{ {'k': '<' ~ s} | tojson }}", "a,b,,c"),
        ("{{ '<{}>'.format(s).replace(',', '+') | upper }}", "ABC"),
        ("{{ ['<', s] | join('+') | indent(2, true) }}", "a,b,,c"),
        ("{{ '<' + s | safe + '>' }}", "a,b,,c"),
    ],
)
def test_tracing_follows_exactly_the_callers_characters(source, callers):
    text = run(source, TracingRuntime, Tracer().variables(DATA))
    assert "".join(str.__getitem__(text, slice(start, end)) for start, end, _ in spans_of(text)) == callers


@pytest.mark.parametrize(
    "expression",
    [
        "m.__class__.__name__",
        "m['__class__'].mro()",
        "s.__class__.__mro__",
        "m.n.append(1)",
        "m.update(a=1)",
        "m.pop('role')",
        "'{0.__class__.__name__}'.format(m)",
        "(m | attr('__class__')).x",
        "namespace()._values.x",
        "namespace(_a=1)",
        "dict.mro()",
        "self._TemplateReference__context.x",
        "(m.n | map('string')).gi_frame.f_globals",
        "raise_exception.__globals__.x",
        "m.keys().mapping.x",
        "(1).to_bytes(9, 'big')",
        "s.encode()",
        "s._spans[0]",
    ],
)
def test_reaches_only_plain_data(expression):
    for runtime, data in ((Runtime, DATA), (TracingRuntime, Tracer().variables(DATA))):
        with pytest.raises(hfload.TemplateError, match=r"SecurityError|has no attribute '(_spans|mro)'"):
            run("{{ " + expression + " }}", runtime, data)


@pytest.mark.parametrize(
    ("expression", "error"),
    [("'a' + 1", "TypeError"), ("'a' + s + m.n", "TypeError"), ("m.nope + 'a'", "UndefinedError")],
)
def test_a_sum_that_is_printed_in_pieces_fails_as_the_sum_would(expression, error):
    for runtime, data in ((Runtime, DATA), (TracingRuntime, Tracer().variables(DATA))):
        with pytest.raises(hfload.TemplateError, match=error):
            run("{{ " + expression + " }}", runtime, data)


BIG = "{% set big = 'x' * 1000000 %}"
BOMB = (
    "{% set ns = namespace(a=[1], b=[1], t=(1,)) %}{% for i in range(60) %}{% set ns.a = [ns.a, ns.a] %}{% set "
    "ns.b = [ns.b, ns.b] %}{% set ns.t = (ns.t, ns.t) %}{% endfor %}"
)


@pytest.mark.parametrize(
    "source",
    [
        "{% for i in range(3000) %}{% for j in range(3000) %}{% endfor %}{% endfor %}",
        "{% for i in range(3000) %}{% for j in range(3000) | select %}{% endfor %}{% endfor %}",
        "{% macro f(n) %}{{ f(n) }}{% endmacro %}{{ f(1) }}",
        "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(50) }}",
        "{% for x in [1] recursive %}{{ loop(range(9999)) if loop.depth < 4 }}{% endfor %}",
        "{{ 'x' * 20000000 }}",
        "{{ ([0] * 10 ** 9) | length }}",
        "{{ 9 ** (9 ** 9) }}",
        "{% set ns = namespace(a=9) %}{% for i in range(99) %}{% set ns.a = ns.a * ns.a %}{% endfor %}",
        "{% set ns = namespace(a='xx') %}{% for i in range(99) %}{% set ns.a = ns.a + ns.a %}{% endfor %}",
        "{% set ns = namespace(a=[1]) %}{% for i in range(99) %}{% set ns.a = ns.a + ns.a %}{% endfor %}",
        *(
            f"{{{{ {call} }}}}"
            for call in ("'x' | center(10 ** 9)", "'x'.ljust(10 ** 9)", "'%1000000000d' % 1", "'%*d' % (10 ** 9, 1)")
        ),
        *(
            f"{{{{ {call} }}}}"
            for call in (
                "'{:1000000000}'.format(1)",
                "[[1]] | tojson(indent=10 ** 9)",
                "[1] | batch(10 ** 9, 0) | list",
            )
        ),
        *(
            BIG + f"{{{{ {call} }}}}"
            for call in ("big.replace('x', big)", "big.join(big)", "[big] * 1000", "big | wordwrap(1)", "big | list")
        ),
        *(
            BIG + f"{{{{ {call} }}}}"
            for call in ("range(9999) | join(big)", "range(9999) | map('center', 99999) | list", "big.strip(big)")
        ),
        *(
            BIG + f"{{% for i in range(99999) %}}{body}{{% endfor %}}"
            for body in ("{{ big }}", "{{ big ~ i }}", "{{ big[1:] }}", "{{ 'y' in big }}")
        ),
        *(
            BOMB + f"{{{{ {use} }}}}"
            for use in ("ns.a", "ns.a | tojson", "ns.a == ns.b", "ns.a in [ns.b]", "{ns.t: 1}", "m[ns.t]", "ns")
        ),
        "{% set ns = namespace(t=()) %}{% for i in range(9000) %}{% set ns.t = ((((ns.t,),),),) %}{% endfor "
        "%}{{ {ns.t: 1} }}",
        "{% set l = [0] * 3000000 %}{% macro f() %}{{ varargs[0] }}{% endmacro %}{% for i in range(999) %}{{ "
        "f(*l) }}{% endfor %}",
        "{{ (['a'] * 30000) | map(attribute='0.' * 20000 ~ '0') | list }}",
        "{{ dict.fromkeys(range(0, (2 ** 61 - 1) * 50000, 2 ** 61 - 1)) | length }}",
        BIG + "{{ [(big | safe).upper] * 300 }}",
        "{{ " + "(" * 500 + "1" + ")" * 500 + " }}",
        "{% for i in s %}" * 30 + "{% endfor %}" * 30,
        "x" * 300_000,
    ],
    ids=lambda source: source[-50:],
)
def test_runaway_templates_end_in_an_error(source):
    tracemalloc.start()
    try:
        with pytest.raises(hfload.TemplateLimitError):
            run(source)
        assert tracemalloc.get_traced_memory()[1] < 200 << 20
    finally:
        tracemalloc.stop()


PILE = "{% set ns = namespace(s='', keep=[]) %}{% for i in range(300) %}{% set ns.s = 'x' * 1000000 %}"


@pytest.mark.parametrize("runtime", [Runtime, TracingRuntime])
def test_replaced_text_gives_its_room_back_only_if_nothing_else_holds_it(runtime):
    """The count of references that tells the two apart differs between Python 3.13 and 3.14."""
    assert run(PILE + "{% endfor %}{{ ns.s | length }}", runtime) == "1000000"
    with pytest.raises(hfload.TemplateLimitError, match="characters of text"):
        run(PILE + "{% set ns.keep = [ns.keep, ns.s] %}{% endfor %}", runtime)


def test_a_loop_ends_once_a_flag_makes_its_rounds_empty():
    class Counted(dict):
        reads = 0

        def __getitem__(self, key):
            self.reads += 1
            return super().__getitem__(key)

    state = Counted(found=True)
    source = "{% for i in range(1000) %}{% if not state.found %}{{ i }}{% endif %}{% endfor %}"
    assert run(source, data={"state": state}) == ""
    assert state.reads == 1


def test_a_printed_string_is_itself_in_the_output():
    text = "".join(["the caller's ", "text"])
    runtime = Runtime(100, 1)
    Program("{{ text }}{{ '<' + text + '>' }}", "template").run({"text": text}, runtime)
    assert [piece is text for piece in runtime.output] == [True, False, True, False]


def test_a_namespace_can_hold_any_name_without_an_underscore():
    assert run("{{ namespace(values=1).values }}{{ namespace(items=2).items }}") == "12"


def test_a_slow_template_cannot_spend_its_budget_again_on_every_sample():
    tok = with_template("{% for i in range(100000) %}{% set x = i * 2 %}{% endfor %}" + CHATML)
    with pytest.raises(hfload.TemplateLimitError, match="sample chats"):
        tok.tokenize_messages([U("q"), A("r")], add_eos=True)


def test_digits_outside_a_format_are_no_width():
    assert run("{{ 'On 20240101: %s, %03d' % ('x', 7) }}") == "On 20240101: x, 007"


def test_limits_grow_with_the_input():
    messages = [(U, A)[n % 2](f"message {n} " * 10) for n in range(5000)]
    assert sum(fixture().tokenize_messages(messages).loss_mask) > 2500
    piled = (
        "{% set ns = namespace(out='') %}{% for m in messages %}{% set ns.out = ns.out + m.content + '.' %}{% "
        "endfor %}{{ ns.out }}"
    )
    assert hfload.ChatTemplate(piled).render(messages[:2000]) == "".join(m["content"] + "." for m in messages[:2000])


def test_a_template_may_look_through_all_the_calls_for_each_result():
    search = (
        "{% for result in messages[2:] %}{% for call in messages[1].tool_calls %}{% for _ in range(3) %}"
        "{% if call.get('id') is not none and call.get('id') | trim == result.tool_call_id | trim %}"
        "{{ call.function | tojson }}{% endif %}{% endfor %}{% endfor %}{% endfor %}"
    )
    calls = [{"id": f"c{number}", "function": {}} for number in range(300)]
    messages = [U("q"), A("", tool_calls=calls), *({"tool_call_id": call["id"]} for call in calls)]
    assert Program(search, "template").run({"messages": messages}, Runtime(0, len(messages))) == "{}" * 900


def test_clock_and_errors():
    template = hfload.ChatTemplate("{{ strftime_now('%d %b %Y') }} {{ messages[0].content }}")
    assert template.render([U("x")], now=datetime(2031, 2, 3)) == "03 Feb 2031 x"
    with pytest.raises(hfload.TemplateError, match="line 2: UndefinedError"):
        hfload.ChatTemplate("\n{{ nope.x }}").render([U("x")])
    with pytest.raises(hfload.TemplateError, match="rejects the request: 'No thanks'"):
        hfload.ChatTemplate("{{ raise_exception('No thanks') }}").render([U("x")])
