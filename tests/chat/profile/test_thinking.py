import pytest
from support import CHATML, U, with_template

import hfload

OFF_BY_DEFAULT = "{{ 'on' if thinking else 'off' }}"
EFFORT = "{{ reasoning_effort | default('medium') }}"
STRICT_EFFORT = (
    "{% if enable_thinking is false %}off{% elif reasoning_effort | default('xhigh') in ('low', 'xhigh') %}"
    "{{ reasoning_effort | default('xhigh') }}{% else %}{{ raise_exception('effort') }}{% endif %}"
)


def asked(source, thinking, **options):
    chat = with_template(source + "|" + CHATML).tokenize_messages([U("q")], thinking=thinking, **options)
    return chat.text.partition("|")[0], [note.kind for note in chat.notes]


@pytest.mark.parametrize(
    "source",
    [
        OFF_BY_DEFAULT,
        "{{ 'off' if enable_thinking is false else 'on' }}",
        "{{ 'on' if reasoning | default(true) else 'off' }}",
        "{{ 'off' if no_think else 'on' }}",
        "{{ 'off' if thinking_mode == 'disabled' else 'on' }}",
        "{{ 'off' if thinking_budget == 0 else 'on' }}",
        "{{ 'off' if reasoning_effort == 'none' else 'on' }}",
    ],
)
def test_the_switch_is_found_under_any_name(source):
    assert asked(source, False) == ("off", [])
    assert asked(source, True) == ("on", [])


@pytest.mark.parametrize(
    ("source", "thinking", "printed"),
    [
        (EFFORT, "high", "high"),
        (EFFORT, True, "medium"),
        (EFFORT, "minimal", "low"),
        (STRICT_EFFORT, "high", "xhigh"),
        (STRICT_EFFORT, "low", "low"),
        (STRICT_EFFORT, False, "off"),
        ("{{ 'brief' if low_effort else 'full' }}", "low", "brief"),
        (OFF_BY_DEFAULT, "high", "on"),
    ],
)
def test_efforts(source, thinking, printed):
    assert asked(source, thinking) == (printed, [])


@pytest.mark.parametrize(
    ("source", "thinking", "printed"),
    [
        ("plain", False, "plain"),
        ("{{ 'kept' if preserve_thinking and messages | length > 2 }}", True, ""),
        (EFFORT, False, "low"),
    ],
)
def test_what_cannot_be_followed_is_a_note(source, thinking, printed):
    assert asked(source, thinking) == (printed, ["thinking_not_followed"])


ASKED = ("minimal", "low", "medium", "high", "xhigh", "max")


@pytest.mark.parametrize(
    ("source", "printed"),
    [
        ("{{ reasoning_effort if reasoning_effort in ('low', 'high') else 'max' }}", "low low high high max max"),
        ("{{ reasoning_effort if reasoning_effort in ('low', 'high') else 'At Max' }}", "low low high high Max Max"),
        ("{{ 'most' if reasoning_effort == 'max' else 'usual' }}", "usual usual usual usual most most"),
        ("{{ 'less' if reasoning_effort == 'medium' else 'usual' }}", "less less less usual usual usual"),
        ("{{ 'less' if medium_effort else 'usual' }}", "less less less usual usual usual"),
        ("{{ thinking_budget | default(-1) }}", "4096 4096 16384 32768 32768 32768"),
        (STRICT_EFFORT, "low low low xhigh xhigh xhigh"),
        (EFFORT, "low low medium high high high"),
    ],
)
def test_each_effort_gets_the_nearest_that_the_template_has(source, printed):
    assert [asked(source, effort)[0].split()[-1] for effort in ASKED] == printed.split()


@pytest.mark.parametrize(
    ("source", "off", "on"),
    [
        ("{{ reasoning_effort if reasoning_effort in ('low', 'high') else 'no_think' }}", "no_think", "high"),
        ("{{ 'on' if reasoning_effort | default('none') != 'none' else 'off' }}", "off", "on"),
        ("{{ 'on' if thinking_budget | default(0) else 'off' }}", "off", "on"),
    ],
)
def test_true_thinks_where_the_default_is_not_to(source, off, on):
    assert [asked(source, thinking)[0] for thinking in (None, False, True)] == [off, off, on]


def test_explicit_variables_win():
    either = "{{ 'on' if thinking | default(enable_thinking) else 'off' }}"
    assert asked(either, True, variables={"enable_thinking": False}) == ("off", [])
    assert asked(EFFORT, "high", variables={"reasoning_effort": "low"}) == ("low", [])


def test_an_unknown_value():
    with pytest.raises(hfload.ArgumentError, match="thinking='hard'"):
        asked(EFFORT, "hard")
