"""Samples that train each reply as the model writes it when it is served. What is trained stands between « and »."""

import json
import re
from itertools import groupby

import pytest
from support import CHATML, TOOLS, A, S, T, U, calling, fixture, trained, with_template

import hfload
from hfload.chat.sandbox.program import Program


def thought(text):
    return A(text, reasoning_content=f"about {text}")


CALL = calling({}) | {"reasoning_content": "look"}
THREE_TURNS = [U("a"), thought("one"), U("b"), CALL, T("sun"), thought("two"), U("c"), A("three")]
WRITTEN = [  # after a prompt with thinking on, which opens the block
    "about one</think>one<|end|>",
    'look</think><call>{"name": "weather", "arguments": {}}</call><|end|>',
    "about two</think>two<|end|>",
    "</think>three<|end|>",
]


def test_each_reply_is_trained_once_after_its_own_prompt():
    tok = fixture()
    samples = tok.tokenize_turns(THREE_TURNS, tools=TOOLS)
    assert [trained(tok, chat) for chat in samples] == [WRITTEN[:1], WRITTEN[1:3], WRITTEN[3:]]
    for chat, index, written in ((samples[0], 1, WRITTEN[0]), (samples[1], 3, WRITTEN[1]), (samples[1], 5, WRITTEN[2])):
        assert chat.text.startswith(tok.render(THREE_TURNS[:index], tools=TOOLS, thinking=True) + written)
    assert [chat.notes for chat in samples] == [(), (), ()]


def test_a_chat_whose_history_is_kept_is_one_sample():
    messages = [U("a"), A("one"), U("b"), A("bad", weight=0), U("c"), A("two")]
    assert fixture().tokenize_turns([*messages, U("unanswered")]) == [fixture().tokenize_messages(messages)]
    assert fixture().tokenize_turns([U("a")]) == []


def test_a_sample_is_closed_where_the_next_header_stops_a_reply():
    tok = with_template(
        "{% for m in messages %}{{ '<|turn|>' if m.role == 'user' else '<|pad|>' }}"
        "{{ m.reasoning_content if loop.last }}{{ m.content }}{% endfor %}{{ '<|pad|>' if add_generation_prompt }}"
    )
    samples = tok.tokenize_turns([U("a"), thought("one"), U("b"), thought("two")])
    assert [trained(tok, chat) for chat in samples] == [["about oneone<|turn|>"], ["about twotwo<|turn|>"]]


def test_last_turn():
    tok = fixture()
    whole = tok.tokenize_messages(THREE_TURNS[:6], train_on="last_turn", thinking=True)
    assert trained(tok, whole) == WRITTEN[1:3]
    assert [trained(tok, chat) for chat in tok.tokenize_turns(THREE_TURNS[:6], train_on="last_turn")] == [WRITTEN[1:3]]


@pytest.mark.parametrize("first", [thought("one"), A("<think>about one</think>one")])
def test_the_whole_chat_notes_a_reply_that_lost_its_reasoning(first):
    messages = [U("a"), first, U("b"), A("two")]
    [note] = fixture().tokenize_messages(messages).notes
    assert note.kind == "trained_without_reasoning"
    assert note.startswith("message 1 ")
    assert fixture().tokenize_messages(messages, train_on="last").notes == ()


def test_options_that_make_no_sense():
    with pytest.raises(hfload.ArgumentError, match="whole replies"):
        fixture().tokenize_turns(THREE_TURNS, train_on="all")


def test_a_reply_that_truncation_would_drop_gets_its_own_sample():
    tok = fixture()
    max_length = len(tok.tokenize_messages([U("a"), A("b")]).ids) + 2
    samples = tok.tokenize_turns([U("a"), A("b"), U("c"), A("d")], max_length=max_length, truncation="turns")
    assert [trained(tok, chat) for chat in samples] == [["b<|end|>"], ["d<|end|>"]]


def marked(tok, chat):
    text = ""
    for is_trained, group in groupby(zip(chat.ids, chat.loss_mask, strict=True), key=lambda pair: pair[1]):
        piece = tok.decode([id for id, _ in group], include_special=True)
        text += f"«{piece}»" if is_trained else piece
    return text


def samples_of(template, messages, **options):
    tok = with_template(template)
    return [marked(tok, chat) for chat in tok.tokenize_turns(messages, **options)]


def template_with(reply, prompt=""):
    """ChatML, with this for what a reply holds and this at the end of the generation prompt."""
    return (
        "{% for m in messages %}<|turn|>{{ m.role }}\n{% if m.role == 'assistant' %}" + reply + "{% else %}"
        "{{ m.content }}{% endif %}<|end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|turn|>assistant\n" + prompt + "{% endif %}"
    )


ASKED = "<|turn|>user\na<|end|>\n<|turn|>assistant\n"
STRIPS = "{{ m.content.split('</think>')[-1] }}"
ONLY_THE_LAST = "{% if loop.last %}<think>\n{{ m.reasoning_content }}\n</think>\n\n{% endif %}" + STRIPS
WHEN_ASKED = "{{ '<think>' + m.reasoning_content + '</think>' if enable_thinking and loop.last else '</think>' }}"
# By the kind of template: it, and how a reply with the reasoning "t" and the text "b" is trained.
REASONING = {
    "strips it": (template_with(STRIPS), "«<think>\nt\n</think>\n\nb<|end|>»"),
    "strips it, and opens the block": (template_with(STRIPS, "<think>\n"), "<think>\n«t\n</think>\n\nb<|end|>»"),
    "prints an empty block": (template_with("<think></think>" + STRIPS), "«<think>t</think>b<|end|>»"),
    "prints the last": (template_with(ONLY_THE_LAST, "<think>\n"), "<think>\n«t\n</think>\n\nb<|end|>»"),
    "has its own tags": (
        template_with("{{ '<result>' + m.reasoning_content + '</result>' if m.reasoning_content }}{{ m.content }}"),
        "«<result>t</result>b<|end|>»",
    ),
    "is off unless asked": (
        template_with(WHEN_ASKED + "{{ m.content }}", "{{ '<think>' if enable_thinking else '</think>' }}"),
        "<think>«t</think>b<|end|>»",
    ),
}


@pytest.mark.parametrize(
    "reply", [A("b", reasoning_content="t"), A("<think>\nt\n</think>\n\nb")], ids=["field", "tags"]
)
@pytest.mark.parametrize(("template", "written"), REASONING.values(), ids=REASONING)
def test_reasoning_is_trained_once_where_the_model_writes_it(template, written, reply):
    assert samples_of(template, [U("a"), reply]) == [f"{ASKED}{written}\n"]


@pytest.mark.parametrize(("template", "written"), REASONING.values(), ids=REASONING)
def test_tokenize_messages_keeps_the_last_replys_reasoning(template, written):
    tok = with_template(template)
    assert marked(tok, tok.tokenize_messages([U("a"), A("b", reasoning_content="t")])) == f"{ASKED}{written}\n"


def test_a_stray_closer_does_not_make_reasoning_of_an_answer():
    template = template_with("<think>{{ m.reasoning_content }}</think>{{ m.content }}")
    reply = A("b\n</think>", reasoning_content="t")
    assert samples_of(template, [U("a"), reply]) == [f"{ASKED}«<think>t</think>b\n</think><|end|>»\n"]


def test_with_thinking_off_no_reasoning_is_trained():
    template, _ = REASONING["is off unless asked"]
    assert samples_of(template, [U("a"), thought("b")], thinking=False) == [f"{ASKED}</think>«b<|end|>»\n"]


def test_reasoning_that_is_printed_only_beside_calls_shows_how_to_space_it():
    beside_calls = "{% if m.tool_calls %}<think>\n{{ m.reasoning_content }}\n</think>{% endif %}"
    template = template_with(beside_calls + STRIPS + CALLS)
    assert samples_of(template, [U("a"), A("b", reasoning_content="t")]) == [f"{ASKED}«<think>\nt\n</think>b<|end|>»\n"]


def test_plain_turns_stay_one_sample_and_each_closes_the_block_that_its_prompt_opens():
    tok = with_template(template_with(ONLY_THE_LAST, "<think>\n"))
    [chat] = tok.tokenize_turns([U("a"), A("b"), U("a"), A("c")])
    assert marked(tok, chat) == "".join(f"{ASKED}<think>\n«\n</think>\n\n{text}<|end|>»\n" for text in "bc")
    served = tok.tokenize_messages([U("a")]).ids
    assert chat.ids[: len(served)] == served  # so the two line breaks are two tokens


def test_text_that_the_template_puts_in_the_block_gets_no_second_closer():
    plan = "{% if m.tool_calls %}<think>{{ m.content }}</think>{% else %}" + ONLY_THE_LAST + "{% endif %}"
    [sample] = samples_of(template_with(plan.replace("\n", "") + CALLS, "<think>"), [U("a"), calling({}, content="b")])
    assert sample == f"{ASKED}<think>«b</think><call>weather{{}}</call><|end|>»\n"


def test_a_long_chat_that_stays_one_sample_is_rendered_once(monkeypatch):
    tok = with_template(template_with(ONLY_THE_LAST, "<think>\n"))
    tok.tokenize_turns([U("a"), A("b")] * 2)  # which learns the template
    runs = []
    run = Program.run
    monkeypatch.setattr(Program, "run", lambda *given: runs.append(given) or run(*given))
    [chat] = tok.tokenize_turns([U("a"), A("b")] * 200)
    assert len(trained(tok, chat)) == 200
    assert len(runs) == 1


# Calls and results in a dataset's tags

CALLS = "{% for c in m.tool_calls %}<call>{{ c.function.name }}{{ c.function.arguments | tojson }}</call>{% endfor %}"
ONE_CALL = "{{ raise_exception('one call') if m.tool_calls and m.tool_calls | length > 1 }}" + STRIPS + CALLS
TAGGED = '<tool_call>\n{"name": "weather", "arguments": {"city": "x"}}\n</tool_call>'
OWN = '<call>{"name": "weather", "arguments": {"city": "x"}}</call>'
LISTING = (
    "Be brief. You are given functions within <tools></tools> tags:\n<tools>\n" + json.dumps(TOOLS) + "\n</tools>\n"
    'For each call return JSON within <tool_call></tool_call> tags:\n<tool_call>\n{"name": <name>}\n</tool_call>'
)
WRAPPED = '<tool_response>\n{"name": "weather", "content": "sun"}\n</tool_response>'


@pytest.mark.parametrize("tools", [None, TOOLS], ids=["listed", "listed and given"])
@pytest.mark.parametrize(
    "round",
    [
        [A(f"ok\n{TAGGED}"), {"role": "tool", "content": WRAPPED}],
        [A("ok\n" + TAGGED.replace('"', "'")), U(WRAPPED)],
        [A("ok"), A(TAGGED), T("sun")],
        [A("ok"), calling({"city": "x"}), T("<tool_response>sun</tool_response>")],
    ],
    ids=["tags", "Python's notation", "two messages", "two messages and a wrapper"],
)
def test_hermes_tags_become_the_models_own_format(round, tools):
    assert samples_of(None, [S(LISTING), U("a"), *round, A("b")], tools=tools) == [
        f"<|turn|>tools\n{json.dumps(TOOLS)}<|end|>\n<|turn|>system\nBe brief.<|end|>\n{ASKED}«ok{OWN}<|end|>»\n"
        "<|turn|>tool\n<result>sun</result><|end|>\n<|turn|>assistant\n«b<|end|>»\n"
    ]


@pytest.mark.parametrize("text", [f"Write\n```\n{TAGGED}\n```", f"{TAGGED} is how.", "Use `<think>` and `</think>`."])
def test_tags_that_a_reply_only_quotes_stay_text(text):
    assert samples_of(CHATML, [U("a"), A(text)]) == [f"{ASKED}«{text}<|end|>»\n"]
    assert "<call>" not in samples_of(None, [U("a"), A(text)])[0]


@pytest.mark.parametrize(
    "text",
    [
        """<functioncall> {"name": "weather", "arguments": '{"city": "x's"}'} <|endoftext|>""",
        r"""<functioncall> {"name": "weather", "arguments": '{"city": "x\'s"}'}""",
        """<functioncall>{"name": "weather", "arguments": {"city": "x's"}}</functioncall>""",
    ],
)
def test_glaives_calls_become_the_models_own(text):
    own = OWN.replace('"x"', '"x\'s"')
    assert samples_of(None, [U("a"), A(text)]) == [f"{ASKED}«{own}<|end|>»\n"]


@pytest.mark.parametrize("text", ['Write `<functioncall> {"name": "f"}`', '<functioncall> {"name": "f"} is how.'])
def test_glaives_tag_stays_text_where_it_is_quoted(text):
    assert samples_of(None, [U("a"), A(text)]) == [f"{ASKED}«{text}<|end|>»\n"]


def test_glaives_frame_is_not_trained():
    system = "You are a helpful assistant, with no access to external functions."
    samples = samples_of(CHATML, [S(f"SYSTEM: {system}"), U("a"), A("b <|endoftext|>")])
    assert samples == [f"<|turn|>system\n{system}<|end|>\n{ASKED}«b<|end|>»\n"]


def test_a_model_with_no_format_for_calls_learns_the_datasets():
    assert samples_of(CHATML, [U("a"), A(TAGGED)]) == [f"{ASKED}«{TAGGED}<|end|>»\n"]


@pytest.mark.parametrize(("joint", "results"), [('["sun", "rain"]', ["sun", "rain"]), ("both fine", ["", "both fine"])])
def test_parallel_calls_with_one_result_on_a_template_that_takes_one_call(joint, results):
    chat = [U("a"), calling({"n": 1}, {"n": 2}), {"role": "tool", "content": joint}, A("b")]
    rounds = [
        f'«<call>weather{{"n": {number}}}</call><|end|>»\n<|turn|>tool\n{result}<|end|>\n<|turn|>assistant\n'
        for number, result in enumerate(results, 1)
    ]
    assert samples_of(template_with(ONE_CALL), chat) == [f"{ASKED}{''.join(rounds)}«b<|end|>»\n"]


def test_a_sample_that_ends_with_such_calls_keeps_their_results():
    calls = calling({"n": 1}, {"n": 2}) | {"reasoning_content": "t"}
    chat = [U("a"), calls, T("sun"), T("rain", "abcdefghj"), thought("b")]
    tok = with_template(template_with(ONE_CALL))
    assert [trained(tok, sample) for sample in tok.tokenize_turns(chat)] == [
        ['<think>\nt\n</think>\n\n<call>weather{"n": 1}</call><|end|>', '<call>weather{"n": 2}</call><|end|>'],
        ["<think>\nabout b\n</think>\n\nb<|end|>"],
    ]


def test_a_call_in_tags_gets_the_id_that_a_template_insists_on():
    [sample] = samples_of(template_with(CALLS.replace("<call>", "<call>{{ c.id + ':' }}")), [U("a"), A(TAGGED)])
    assert re.search(r'«<call>\w+:weather{"city": "x"}</call><\|end\|>»', sample)


# Reasoning is a message of its own, and is dropped once an answer follows. A call's header goes on after a space.
LIKE_HARMONY = (
    "{% for m in messages %}<|turn|>{{ m.role }}"
    "{% if m.reasoning_content and (loop.last or messages[-1].role == 'tool') %}"
    "<think>{{ m.reasoning_content }}</think><|turn|>assistant{% endif %}"
    "{% if m.tool_calls %} to=" + CALLS + "{% else %}:{{ m.content }}{% endif %}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant{% endif %}"
)
BARE = '<call>weather{"city": "x"}</call>'


def test_reasoning_that_is_a_message_of_its_own_leaves_the_next_header_whole():
    loop = [U("a"), calling({"city": "x"}) | {"reasoning_content": "t"}, T("sun"), A("b")]
    [sample] = samples_of(LIKE_HARMONY, loop)
    assert f"«<think>t</think><|turn|>assistant to={BARE}<|end|>»" in sample


def test_no_stop_is_trained_between_a_last_replys_text_and_its_call():
    apart = "{% if m.tool_calls and m.content and loop.last %}<|end|>\n<|turn|>assistant\n{% endif %}"
    template = template_with("{{ m.content }}" + apart + CALLS, "<think></think>")
    messages = [U("a"), calling({"city": "x"}, content="b")]
    assert samples_of(template, messages) == [f"{ASKED}<think></think>«b{BARE}<|end|>»\n"]


def test_a_call_that_the_history_prints_without_a_header_gets_one():
    template = (
        "{% for m in messages %}{% if m.content %}<|turn|>{{ m.role }}\n{{ m.content }}{% endif %}"
        + CALLS
        + "{{ '<|end|>' if m.role == 'assistant' }}{{ '\\n' }}{% endfor %}"
        "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
    )
    samples = samples_of(template, [U("a"), calling({"city": "x"})])
    assert samples == [f"<|turn|>user\na\n<|turn|>assistant\n«{BARE}<|end|>»\n"]


@pytest.mark.parametrize(
    ("template", "reply"),
    [
        (
            template_with(
                "{{ '<think>' + m.content + '</think>' if m.tool_calls and m.content else m.content }}" + CALLS,
                "<think></think>",
            ),
            calling({}, content="b"),
        ),
        ("Judge this:\n{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}Verdict:", A("b")),
    ],
    ids=["inside the block that the prompt closes", "a classifier's"],
)
def test_a_reply_that_cannot_follow_its_prompt_is_refused(template, reply):
    with pytest.raises(hfload.MaskError, match=r"message 1 after another prompt.*--no-per-turn"):
        samples_of(template, [U("a"), reply])
    tok = with_template(template)
    assert "b" in "".join(trained(tok, tok.tokenize_messages([U("a"), reply])))


def test_with_no_generation_prompt_the_model_writes_its_header():
    template = "{% for m in messages %}{{ 'Bot: ' if m.role == 'assistant' }}{{ m.content }}\n{% endfor %}"
    assert samples_of(template, [U("a"), thought("b")]) == ["a\n«Bot: <think>\nabout b\n</think>\n\nb\n<|end|>»"]


def test_reasoning_follows_a_result_that_ends_with_its_id():
    template = (
        "{% for m in messages %}{% if m.role == 'assistant' %} {{ m.content }}" + CALLS + "<|end|>"
        "{% else %}[{{ m.content }} {{ m.tool_call_id }}]{% endif %}{% endfor %}"
    )
    [sample] = samples_of(template, [U("a"), calling({}), T("sun"), thought("b")])
    assert sample.endswith("[sun abcdefghi]«<think>\nabout b\n</think>\n\nb<|end|>»")


def test_a_header_that_only_the_history_has_goes():
    template = (
        "{% for m in messages %}{{ '<|turn|>' + m.role if m.role != 'tool' }}"
        "{{ '<think>' + m.reasoning_content + '</think>' if m.reasoning_content }}{{ m.content }}" + CALLS + "<|end|>"
        "{% endfor %}{% if add_generation_prompt %}"
        "{{ '<think>' if messages[-1].role == 'tool' else '<|turn|>assistant' }}{% endif %}"
    )
    [sample] = samples_of(template, [U("a"), calling({}), T("sun"), thought("b")])
    assert sample.endswith("sun<|end|><think>«about b</think>b<|end|>»")


def test_text_beside_a_call_switches_thinking_on_where_it_is_the_reasoning():
    reply = (
        "{% if m.tool_calls %}<think>{{ m.reasoning_content }}</think>"
        + CALLS
        + "{% else %}[{{ m.content }}]{% endif %}"
    )
    template = template_with(reply, "{{ '<think></think>' if not enable_thinking }}")
    assert samples_of(template, [U("a"), calling({"city": "x"}, content="b")]) == [
        f"{ASKED}«<think>b</think>{BARE}<|end|>»\n"
    ]


STOPS_AFTER_LATER_CALLS = (
    "{% for m in messages %}<|turn|>{{ m.content }}{% for c in m.tool_calls %}"
    "<call>{{ c.function | tojson }}</call>{{ '<|pad|><|end|>' if not loop.first }}{% endfor %}"
    "{{ '<|end|>' if m.role == 'assistant' and not m.tool_calls }}{% endfor %}"
    "{{ '<|turn|>' if add_generation_prompt }}"
)


@pytest.mark.parametrize("count", [1, 2, 3, 4])
@pytest.mark.parametrize("city", ["x", "<|pad|><|end|>"])
def test_a_stop_token_that_follows_each_call_but_the_first_is_trained_once(count, city):
    calls = f"«{OWN.replace('x', city) * count}<|pad|><|end|>»"
    reply = A("", tool_calls=calling({"city": city})["tool_calls"] * count)
    assert samples_of(STOPS_AFTER_LATER_CALLS, [U("a"), reply]) == [f"<|turn|>a<|turn|>{calls}"]
    [sample] = samples_of(STOPS_AFTER_LATER_CALLS, [U("a"), reply, *[T("1")] * count, A("b")])
    assert calls in sample


def test_a_second_round_is_refused_where_only_the_first_is_opened():
    opens_once = "{% if m.tool_calls %}{{ '<|pad|>' if loop.index0 == 1 }}{% endif %}{{ m.content }}" + CALLS
    round = [calling({"city": "x"}), T("sun")]
    assert samples_of(template_with(opens_once), [U("a"), round[0]]) == [f"{ASKED}«<|pad|>{BARE}<|end|>»\n"]
    with pytest.raises(hfload.MaskError, match=r"<\|pad\|> only before a chat's first calls, so message 3"):
        samples_of(template_with(opens_once), [U("a"), *round, *round, A("b")])
