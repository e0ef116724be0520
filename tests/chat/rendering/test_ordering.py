"""Orders of roles that OpenAI's API takes, on templates that do not."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import CHATML, TOOLS, A, S, T, U, calling, trained, with_template

TURN = "<|turn|>{{ m.role }}\n{{ m.content }}{% for c in m.tool_calls %}{{ c.function | tojson }}{% endfor %}<|end|>\n"
PROMPT = "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
# One system message may lead. Then the user and the assistant take turns, not counting calls and results.
STRICT = (
    "{% set ns = namespace(next='user') %}{% for m in messages %}"
    "{% if m.role == 'system' %}{{ raise_exception('late') if not loop.first }}"
    "{% elif m.role != 'tool' and not m.tool_calls %}{{ raise_exception('alternate') if m.role != ns.next }}"
    "{% set ns.next = 'assistant' if m.role == 'user' else 'user' %}{% endif %}" + TURN + "{% endfor %}" + PROMPT
)


def D(content):
    return {"role": "developer", "content": content}


@pytest.mark.parametrize(
    ("messages", "same_as", "kinds"),
    [
        ([U("a"), U("b")], [U("a\n\nb")], ["messages_joined"]),
        ([S("s"), D("t"), U("a")], [S("s\n\nt"), U("a")], ["messages_joined"]),
        ([U("a"), A("b"), A("c"), U("d")], [U("a"), A("b\n\nc"), U("d")], ["messages_joined"]),
        ([U("a"), A("b"), S("s"), U("c")], [U("a"), A("b"), U("s\n\nc")], ["system_moved"]),
        ([U("a"), S("s")], [U("a\n\ns")], ["system_moved", "messages_joined"]),
        ([S("s"), A("a"), U("b")], [S("s"), U(""), A("a"), U("b")], ["empty_turn_added"]),
        ([U("a"), calling({}), T("t"), U("b")], [U("a"), calling({}), T("t"), A(""), U("b")], ["empty_turn_added"]),
    ],
)
def test_adapted_only_where_the_template_needs_it(messages, same_as, kinds):
    chat = with_template(STRICT).tokenize_messages(messages)
    lenient = with_template("{% for m in messages %}" + TURN + "{% endfor %}" + PROMPT)
    assert chat.text == lenient.render(same_as)
    assert [note.kind for note in chat.notes] == kinds
    assert lenient.tokenize_messages(messages).notes == ()


@given(st.lists(st.sampled_from(["system", "developer", "user", "assistant"]), min_size=1, max_size=7))
def test_any_order_is_whole_and_counted_in_the_callers_messages(roles):
    tok = with_template(STRICT)
    words = [f"word{index}<|pad|>x" for index in range(len(roles))]
    chat = tok.tokenize_messages([{"role": role, "content": word} for role, word in zip(roles, words, strict=True)])
    assert tok.pad_id not in chat.ids
    for index, (role, word) in enumerate(zip(roles, words, strict=True)):
        own = [id for id, owner in zip(chat.ids, chat.message_indices, strict=True) if owner == index]
        assert word in tok.decode(own)
        assert (word in "".join(trained(tok, chat))) == (role == "assistant")


def test_one_of_two_joined_replies_can_be_masked():
    tok = with_template(STRICT)
    assert trained(tok, tok.tokenize_messages([U("q"), A("bad", weight=0), A("good")])) == ["\n\ngood<|end|>"]


def test_truncation_counts_the_callers_messages():
    tok = with_template(STRICT)
    messages = [U("one " * 40), U("two"), A("three"), U("four"), U("five")]
    chat = tok.tokenize_messages(messages, max_length=25, truncation="turns")
    assert set(chat.message_indices) == {3, 4, -1}
    assert chat.messages == messages


def test_system_text_that_is_printed_only_in_a_prompt_joins_the_last_question():
    source = CHATML.replace("m in messages", "m in messages if m.role != 'system'").replace(
        "{{ m.content }}",
        "{{ messages[0].content + '\\n\\n' if messages[0].role == 'system' and loop.last and m.role == 'user' }}"
        "{{ m.content }}",
    )
    tok = with_template(source)
    prompt = tok.tokenize_messages([S("s"), U("a"), A("b"), U("c")])
    whole = tok.tokenize_messages([S("s"), U("a"), A("b"), U("c"), A("d")])
    assert prompt.notes == ()
    assert whole.text == prompt.text + "d<|end|>\n"
    assert [note.kind for note in whole.notes] == ["system_moved"]


def test_a_rollout_keeps_system_text_that_the_template_moves_to_the_top():
    hoisting = "{% for m in messages if m.role == 'system' %}{{ m.content }}{% endfor %}"
    tok = with_template(hoisting + CHATML.replace("m in messages", "m in messages if m.role != 'system'"))
    prompt = tok.tokenize_messages([U("q")])
    chat = tok.extend(prompt, tok.encode("r<|end|>"), [S("In French."), U("z")])
    assert chat.text == f"{prompt.text}r<|end|>\n<|turn|>user\nIn French.\n\nz<|end|>\n<|turn|>assistant\n"
    assert [note.kind for note in chat.notes] == ["system_moved", "history_differs"]


# It prints the first system message at the top, wherever that stands. The others must take turns.
HOISTS = (
    "{% set ns = namespace(last='') %}{{ (messages | selectattr('role', 'eq', 'system') | first or {}).content }}"
    "{% for m in messages if m.role != 'system' %}{{ raise_exception('alternate') if m.role == ns.last }}"
    "{% set ns.last = m.role %}" + TURN + "{% endfor %}" + PROMPT
)


@pytest.mark.parametrize(
    ("messages", "same_as"),
    [
        ([U("a"), A("b"), S("s"), U("c")], [S("s"), U("a"), A("b"), U("c")]),
        ([U("a"), S("s"), U("b")], [U("a\n\ns\n\nb")]),
        ([U("a"), S("s"), S("t"), U("b")], [U("a\n\ns\n\nt\n\nb")]),
        ([U("a"), A("b"), S("s"), A("c"), U("d")], [U("a"), A("b"), U("s"), A("c"), U("d")]),
        (
            [U("a"), A("b"), S("s"), U("c"), A("d"), S("t"), U("e")],
            [S("s"), U("a"), A("b"), U("c"), A("d"), U("t\n\ne")],
        ),
    ],
    ids=["taken", "between users", "two between users", "between replies", "a second one"],
)
def test_later_system_text_on_a_template_that_moves_it_to_the_top(messages, same_as):
    tok = with_template(HOISTS)
    assert tok.tokenize_messages(same_as).notes == ()
    assert tok.render(messages) == tok.render(same_as)


@pytest.mark.parametrize(
    ("messages", "same_as"),
    [
        ([U("a"), S("s"), S("t"), U("b")], [U("a\n\ns\n\nt\n\nb")]),
        ([U("a"), calling({}), T("t"), S("s"), U("b")], [U("a"), calling({}), T("t"), A(""), U("s\n\nb")]),
    ],
    ids=["two between users", "between a result and a user"],
)
def test_later_system_text_on_a_template_that_counts_it_as_no_turn(messages, same_as):
    tok = with_template(STRICT.replace("{{ raise_exception('late') if not loop.first }}", ""))
    assert tok.tokenize_messages(same_as).notes == ()
    assert tok.render(messages) == tok.render(same_as)


def test_a_loop_that_no_user_began_goes_on_with_a_user():
    text = with_template(STRICT).render([calling({}), T("t"), U("b")])
    assert text.startswith("<|turn|>user\n<|end|>\n<|turn|>assistant\n{")
    assert text.endswith("<|turn|>user\nb<|end|>\n<|turn|>assistant\n")


def test_a_loop_that_no_user_began_ends_in_a_reply():
    text = with_template(STRICT).render([calling({}), T("t"), A("b")])
    assert text.startswith("<|turn|>user\n<|end|>\n<|turn|>assistant\n{")
    assert text.endswith("<|turn|>assistant\nb<|end|>\n")


def test_a_greeting_does_not_cost_the_tools():
    listing = "{{ tools | tojson if m.role == 'user' and loop.first }}"
    tok = with_template(CHATML.replace("{{ m.content }}", "{{ m.content }}" + listing))
    text = tok.render([A("hello"), U("a")], tools=TOOLS)
    assert text.startswith(f"<|turn|>user\n{json.dumps(TOOLS)}<|end|>\n<|turn|>assistant\nhello<|end|>")


def test_a_result_alone_gets_a_user_if_the_template_needs_one():
    needs_a_user = "{{ raise_exception('no user') if not messages | selectattr('role', 'eq', 'user') | list }}"
    tok = with_template(needs_a_user + "{% for m in messages %}" + TURN + "{% endfor %}")
    assert tok.render([T("t")]) == "<|turn|>user\n<|end|>\n<|turn|>tool\nt<|end|>\n"


@pytest.mark.parametrize("role", ["system", "user", "assistant"])
def test_an_empty_message_on_a_template_that_fails_on_one(role):
    tok = with_template(CHATML.replace("{{ m.content }}", "{{ m.content[0].thinking }}{{ m.content }}"))
    messages = [S("s"), U("a"), A("b"), U("c")]
    messages = [message | {"content": ""} if message["role"] == role else message for message in messages]
    assert tok.tokenize_messages(messages).ids == with_template(CHATML).tokenize_messages(messages).ids


def test_an_empty_system_message_does_not_cost_the_tools():
    listing = "{{ tools | tojson if m.role == 'system' and m.content or m.role == 'user' and loop.first }}"
    tok = with_template(CHATML.replace("{{ m.content }}", "{{ m.content }}" + listing))
    assert tok.render([S(""), U("a")], tools=TOOLS).startswith(f"<|turn|>system\n{json.dumps(TOOLS)}<|end|>")


PICTURE = [{"type": "image"}, {"type": "text", "text": "a"}]
PARTS = (
    "{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for p in m.content %}{{ '<img>' if p.type == 'image' else p.text }}{% endfor %}{% endif %}"
)


def test_system_text_joins_the_user_where_an_image_rules_out_the_role():
    refusal = "{{ raise_exception('both') if m.content is not string and messages[0].role == 'system' }}"
    tok = with_template(CHATML.replace("{{ m.content }}", refusal + PARTS))
    assert tok.render([S("s"), U(PICTURE)]) == "<|turn|>user\ns\n\n<img>a<|end|>\n<|turn|>assistant\n"
    assert tok.render([S("s"), U("a")]).startswith("<|turn|>system\ns")


def test_an_image_follows_the_message_that_lists_the_tools():
    tok = with_template(
        "<|turn|>user\n{{ tools | tojson }}{{ messages[0].content | trim }}<|end|>\n"
        + CHATML.replace("in messages", "in messages[1:]").replace("{{ m.content }}", PARTS)
    )
    listing = f"<|turn|>user\n{json.dumps(TOOLS)}"
    asked = "<|turn|>user\n<img>a<|end|>\n<|turn|>assistant\n"
    assert tok.render([U(PICTURE)], tools=TOOLS) == f"{listing}<|end|>\n{asked}"
    assert tok.render([U("q"), U(PICTURE)], tools=TOOLS) == f"{listing}q<|end|>\n{asked}"
