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
        (OFF_BY_DEFAULT, "high", "on"),
    ],
)
def test_what_cannot_be_followed_is_a_note(source, thinking, printed):
    assert asked(source, thinking) == (printed, ["thinking_not_followed"])


def test_explicit_variables_win():
    either = "{{ 'on' if thinking | default(enable_thinking) else 'off' }}"
    assert asked(either, True, variables={"enable_thinking": False}) == ("off", [])
    assert asked(EFFORT, "high", variables={"reasoning_effort": "low"}) == ("low", [])


def test_an_unknown_value():
    with pytest.raises(hfload.ArgumentError, match="thinking='hard'"):
        asked(EFFORT, "hard")
