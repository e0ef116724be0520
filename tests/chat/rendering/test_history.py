"""The same request gives the same result, whatever was sent before it."""

from copy import deepcopy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CHATML, FIXTURES, TOOLS, A, T, U, calling, fixture

import hfload

CALLS = "{% for c in m.tool_calls %}{{ c.function | tojson }}{% endfor %}"
TEMPLATES = {
    "rich": (FIXTURES / "templates/chat.jinja").read_text(encoding="utf-8"),
    "plain": CHATML,
    "forgets old calls": CHATML.replace(
        "{{ m.content }}", "{{ m.content }}{% if loop.revindex < 4 %}" + CALLS + "{% endif %}"
    ),
    "drops by text": CHATML.replace("{{ m.content }}", "{{ m.content if 'x' not in m.content }}{{ name }}" + CALLS),
    "first tool only": "{{ tools[0] | tojson if tools }}" + CHATML.replace("{{ m.content }}", "{{ m.content | trim }}"),
}
TEXTS = st.sampled_from(["", " ", "a", "x", "user", "a longer text", "a <|end|>", "<|en", "d|>", "hm</think>so"])
EXTRAS = st.sampled_from(
    [{}, {}, {"images": []}, {"images": ["c.png"]}, {"reasoning_content": ""}, {"reasoning_content": "hm"}]
)
MESSAGE = st.one_of(
    st.builds(
        lambda role, text, extra: {"role": role, "content": text, **extra},
        st.sampled_from(["user", "assistant", "system"]),
        TEXTS,
        EXTRAS,
    ),
    st.builds(
        lambda text, arguments: calling(arguments, content=text), TEXTS, st.sampled_from([{}, {"n": 1}, {"a": "a"}])
    ),
    st.builds(T, TEXTS),
)
OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "tools": st.sampled_from([TOOLS, TOOLS * 2]),
        "variables": st.sampled_from([{"name": "Ann"}, {"name": "<|end|>"}, {"name": ""}]),
        "add_eos": st.booleans(),
    },
)


def outcome(tok, messages, options):
    try:
        chat = tok.tokenize_messages(deepcopy(messages), **options)
        return chat.ids, chat.labels, [(note.kind, note) for note in chat.notes]
    except hfload.HfloadError as error:
        return type(error), str(error)


@pytest.mark.filterwarnings("ignore::hfload.HfloadWarning")
@pytest.mark.parametrize("name", TEMPLATES)
def test_a_used_tokenizer_answers_as_a_fresh_one(name):
    used = hfload.Tokenizer(fixture().base, TEMPLATES[name])
    kinds_of_outcome = set()

    @settings(max_examples=120)
    @given(st.lists(MESSAGE, min_size=1, max_size=6), MESSAGE, st.integers(0, 6), OPTIONS, OPTIONS)
    def check(first, other_message, place, first_options, second_options):
        second = [*first[:place], other_message, *first[place + 1 :]]
        outcome(used, first, first_options)
        answer = outcome(used, second, second_options)
        assert answer == outcome(hfload.Tokenizer(fixture().base, TEMPLATES[name]), second, second_options)
        # With add_eos the request is always traced, so this compares the shortcut with the full check.
        traced = outcome(used, second, second_options | {"add_eos": True})
        assert (answer[0] is hfload.LossError) == (traced[0] is hfload.LossError)
        kinds_of_outcome.add(answer[0] if isinstance(answer[0], type) else list)

    check()
    assert {list, hfload.LossError} <= kinds_of_outcome


def test_an_image_is_missed_after_a_request_that_had_none():
    tok = hfload.Tokenizer(fixture().base, CHATML)
    assert tok.tokenize_messages([U("some text", images=[])]).notes == ()
    with pytest.raises(hfload.LossError, match="images"):
        tok.tokenize_messages([U("more text", images=["c.png"])])


def test_reasoning_is_written_in_after_a_reply_that_had_none():
    tok = hfload.Tokenizer(fixture().base, CHATML)
    assert "<think>" not in tok.tokenize_messages([U("question"), A("answer", reasoning_content="")]).text
    assert "<think>\nhm\n" in tok.tokenize_messages([U("question"), A("answer", reasoning_content="hm")]).text


def test_a_call_is_missed_after_a_shorter_chat():
    template = hfload.ChatTemplate(TEMPLATES["forgets old calls"])
    round_ = [calling({"city": "Oslo"}), T("some result")]
    assert "Oslo" in template.render([U("question"), *round_])
    with pytest.raises(hfload.LossError, match=r"tool call 0 .* of message 1"):
        template.render([U("question"), *round_ * 3])
