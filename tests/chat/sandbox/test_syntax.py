"""What a template's source shows about it."""

import pytest

from hfload.chat.sandbox.program import Program


def program(source):
    return Program(source, "template")


@pytest.mark.parametrize(
    "source",
    [
        "{{ x }}",
        "{% if not x is defined %}{% set x = '1 May' %}{% endif %}{{ 'Today: ' + x + '\n' }}",
        "{{ 'a' ~ x | trim ~ 'b' }}{{ x | string }}{{ x | tojson(indent=2) }}",
        "{{ x if x else 'nobody' }}{{ x or 'nobody' }}{{ x | default('nobody', true) }}{{ y | default(x) }}",
        "{% if x is string and x is not none and x %}{{ x }}{% elif not x %}-{% endif %}",
        "{% set a = x %}{% set b = a ~ '!' %}{% set a = b %}{% if b %}{{ a }}{% endif %}",
        "{% for m in messages if x %}{% generation %}{{ x }}{% endgeneration %}{% endfor %}",
        "{% set a %}<{{ x }}>{% endset %}{{ a | trim }}",
        "{% macro f() %}{{ x }}{% endmacro %}{{ f() + '.' }}",
    ],
)
def test_a_variable_that_is_only_printed(source):
    assert "x" in program(source).only_printed


@pytest.mark.parametrize(
    "use",
    [
        "{% if x == 'high' %}!{% endif %}",
        "{% if 'a' in x %}!{% endif %}",
        "{% if x is lower %}!{% endif %}",
        "{% if y is sameas x %}!{% endif %}",
        "{% for c in x %}{{ c }}{% endfor %}",
        "{% macro f(a) %}{{ a }}{% endmacro %}{{ f(x) }}",
        "{% macro f(a=x) %}{{ a[0] }}{% endmacro %}{{ f() }}",
        "{{ x[:3] }}",
        "{{ x.name }}",
        "{{ y[x] }}",
        "{{ x | length }}",
        "{{ x | replace('a', 'b') }}",
        "{{ x | trim('a') }}",
        "{{ y | trim(x) }}",
        "{{ y | tojson(indent=x) }}",
        "{{ (x ~ 'a').split('b')[0] }}",
        "{{ (x if y else 'a') == 'b' }}",
        "{{ (y or x)[0] }}",
        "{{ y | default(x) | first }}",
        "{% if x | trim %}!{% endif %}",
        "{% if y and x | trim %}!{% endif %}",
        "{% if x + 1 %}!{% endif %}",
        "{{ x | trim or 'blank' }}",
        "{{ x | trim | default('blank', true) }}",
        "{% set a = x | trim %}{% if not a %}!{% endif %}",
        "{% set a = x %}{% set b = a %}{{ b[0] }}",
        "{% set a, b = x %}{{ a }}",
        "{% set ns = namespace() %}{% set ns.a = x %}{{ ns.a[0] }}",
        "{% with a = x %}{{ a[0] }}{% endwith %}",
        "{% set a %}{{ x }}{% endset %}{{ a[0] }}",
        "{% set a | first %}{{ x }}{% endset %}{{ a }}",
        "{% filter first %}{{ x }}{% endfilter %}",
        "{% macro f() %}{{ x }}{% endmacro %}{{ f()[0] }}",
        "{% macro f() %}{{ x }}{% endmacro %}{% set g = f %}{{ g()[0] }}",
        "{% macro f() %}{{ caller()[0] }}{% endmacro %}{% call f() %}{{ x }}{% endcall %}",
        "{% for a in y recursive %}{{ x }}{{ loop(a)[0] }}{% endfor %}",
        "{% block b %}{{ x }}{% endblock %}{{ self.b()[0] }}",
    ],
)
def test_one_use_that_steers_or_cuts_leaves_a_variable_out(use):
    printed = program("{{ x }}{{ other }}" + use).only_printed
    assert "x" not in printed
    assert "other" in printed


def test_a_templates_own_variables_are_not_among_the_printed_inputs():
    assert program("{% set own = 'a' %}{{ own }}{{ given }}").only_printed == {"given"}


def test_llamas_date_is_only_printed(corpus):
    paths = sorted(corpus.glob("templates/*[Ll]lama*3?1*.jinja"))
    dated = [source for path in paths if "date_string" in (source := path.read_text(encoding="utf-8"))]
    assert dated
    for source in dated:
        assert "date_string" in program(source).only_printed
        assert "messages" not in program(source).only_printed


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{{ x | random }}", True),
        ("{% filter random %}ab{% endfilter %}", True),
        ("{% set a | random %}ab{% endset %}", True),
        ("{{ x | map('random') | join }}", True),
        ("{{ x | map('map', 'random') | list }}", True),
        ("{{ x | map('ran' ~ 'dom') | join }}", True),
        ("{{ x | map(*y) | join }}", True),
        ("random {{ random }} {{ x.random }} {{ 'random' }}", False),
        ("{{ x | map(attribute='random') | map('replace', 'random', y) | join }}", False),
    ],
)
def test_uses_random(source, expected):
    assert program(source).uses_random is expected


@pytest.mark.parametrize(
    ("source", "roles"),
    [
        ("{% if m.role == 'judge' or m.kind == 'text' %}{% endif %}", {"judge"}),
        ("{{ messages | selectattr('role', 'eq', 'judge') | join('and') }}", {"eq", "judge"}),
        ("{% set known = ['user', 'assistant', 'judge'] %}", {"user", "assistant", "judge"}),
        ("{% set tags = {'user': 'Q', 'assistant': 'A', 'judge': 'J'} %}", {"user", "assistant", "judge"}),
        ("{% set types = {'string': 'str'} %}", set()),
    ],
)
def test_roles(source, roles):
    assert program(source).roles == roles


def test_inputs_leave_out_what_the_template_sets_without_asking():
    source = "{% if a %}{% set own = 1 %}{% endif %}{{ own }}{% set date = date | default('today') %}{{ range(2) }}"
    assert program(source).inputs == {"a", "date"}


def test_removed_literals():
    source = "{{ a.split('</think>')[0] | replace('/no', '') }}{{ a.strip('x') }}{{ a.split(b) }}"
    assert set(program(source).removed_literals) == {"</think>", "/no"}
