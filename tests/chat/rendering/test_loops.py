"""All of a tool loop reaches the model, on templates that would drop or misplace some of it."""

import json

import pytest
from support import CHATML, TOOLS, A, S, T, U, calling, trained, with_template

CALLS = "{% for c in m.tool_calls %}<call>{{ c.function | tojson }}</call>{% endfor %}"
CALL = '<call>{"name": "weather", "arguments": {"city": "Oslo"}}</call>'
LOOKING = calling({"city": "Oslo"}, content="Looking.")
PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,S2l3aQ=="}}


def chatml(body):
    return with_template(CHATML.replace("{{ m.content }}", body))


def turns(*pairs):
    return "".join(f"<|turn|>{role}\n{text}<|end|>\n" for role, text in pairs) + "<|turn|>assistant\n"


@pytest.mark.parametrize(
    "body",
    [
        CALLS + "{{ m.content if not m.tool_calls }}",
        "{{ raise_exception('both') if m.tool_calls and m.content }}{{ m.content }}" + CALLS,
        "{{ m.content if loop.last or not m.tool_calls }}" + CALLS,
        CALLS + "{{ '<|end|>\\n<|turn|>assistant\\n' if m.tool_calls and m.content is not none }}{{ m.content or '' }}",
    ],
    ids=["drops it", "refuses it", "keeps it only at the end", "makes it a later turn"],
)
def test_text_stands_before_its_call_and_is_trained(body):
    tok = chatml(body)
    chat = tok.tokenize_messages([U("q"), LOOKING, T("sun")], add_generation_prompt=True)
    assert chat.text == turns(("user", "q"), ("assistant", f"Looking.\n{CALL}"), ("tool", "sun"))
    assert trained(tok, chat) == [f"Looking.\n{CALL}<|end|>"]


def test_text_stands_before_markers_that_hold_the_calls_type():
    tok = chatml("{{ m.content if not m.tool_calls }}" + CALLS.replace("<call>", "<call>{{ c.type }}:"))
    assert "Looking.\n<call>function:{" in tok.render([U("q"), LOOKING, T("sun")])


def test_text_stands_before_a_later_round_that_the_template_does_not_open():
    tok = chatml(
        "{{ m.content if not m.tool_calls }}{{ m.content + '<|pad|>' if m.tool_calls and loop.index0 == 1 }}" + CALLS
    )
    replies = [("assistant", f"Looking.<|pad|>{CALL}"), ("tool", "sun"), ("assistant", f"Looking.{CALL}")]
    assert tok.render([U("q"), LOOKING, T("sun"), LOOKING, T("rain")]) == turns(
        ("user", "q"), *replies, ("tool", "rain")
    )


def test_text_beside_a_call_is_escaped():
    tok = chatml(CALLS + "{{ m.content if not m.tool_calls }}")
    chat = tok.tokenize_messages([U("q"), calling({}, content="a <|pad|>"), T("sun")])
    assert "a <|pad|>" in chat.text
    assert tok.pad_id not in chat.ids


# Keeps reasoning only after the last user message.
THINKING = (
    "{% if m.reasoning_content and not messages[loop.index:] | selectattr('role', 'eq', 'user') | list %}"
    "<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}" + CALLS
)
NO_LATE_SYSTEM = "{{ raise_exception('late') if m.role == 'system' and not loop.first }}"


@pytest.mark.parametrize(
    ("body", "ending"),
    [
        (THINKING, [("tool", "sun"), ("system", "Hurry.")]),
        (NO_LATE_SYSTEM + THINKING, [("tool", "sun\n\nHurry.")]),
        (NO_LATE_SYSTEM + THINKING.replace("'user'", "'nobody'"), [("tool", "sun"), ("user", "Hurry.")]),
    ],
)
def test_a_reminder_costs_the_loop_no_reasoning(body, ending):
    reply = calling({"city": "Oslo"}) | {"reasoning_content": "Hm."}
    text = chatml(body).render([U("q"), reply, T("sun"), S("Hurry.")])
    assert text == turns(("user", "q"), ("assistant", f"<think>Hm.</think>{CALL}"), *ending)


NEEDS_A_USER = "{{ raise_exception('no user') if not messages | selectattr('role', 'eq', 'user') | list }}"


@pytest.mark.parametrize(
    ("messages", "rest"),
    [([], []), ([calling({"city": "Oslo"}), T("sun")], [("assistant", CALL), ("tool", "sun")])],
)
def test_no_user_need_speak(messages, rest):
    tok = chatml(NEEDS_A_USER + "{{ m.content }}" + CALLS)
    assert tok.render([S("rules"), *messages]) == turns(("system", "rules"), ("user", ""), *rest)


def test_a_loop_with_no_user_keeps_system_text_that_only_a_last_user_message_shows():
    shown_last = "{{ messages[0].content if loop.last and m.role == 'user' and messages[0].role == 'system' }}"
    tok = chatml(shown_last + "{{ m.content if m.role != 'system' }}" + CALLS)
    text = tok.render([S("rules"), calling({"city": "Oslo"}), T("sun")])
    assert text == turns(("user", "rules\n\n"), ("assistant", CALL), ("tool", "sun"))


def test_system_text_alone_keeps_tools_that_only_a_users_turn_lists():
    tok = chatml("{{ tools | tojson if tools and m.role == 'user' }}{{ m.content }}")
    assert tok.render([S("rules")], tools=TOOLS) == turns(("system", "rules"), ("user", json.dumps(TOOLS)))


def test_a_greeting_stays_a_reply_where_the_first_message_takes_the_tools():
    role = "{{ 'user' if loop.first else m.role }}"
    listed = CHATML.replace("{{ m.content }}", "{{ tools | tojson if tools and loop.first }}{{ m.content }}")
    tok = with_template(listed.replace("{{ m.role }}", role))
    chat = tok.tokenize_messages([A("Hello"), U("q")], tools=TOOLS)
    assert chat.text == turns(("user", json.dumps(TOOLS)), ("assistant", "Hello"), ("user", "q"))
    assert trained(tok, chat) == ["Hello<|end|>"]


def test_tools_in_an_added_users_turn_are_not_trained():
    tok = with_template(
        "{% for m in messages %}{% if m.role == 'system' %}<sys>{{ m.content }}</sys>{% elif m.role == 'user' %}"
        "{{ tools | tojson if tools and not messages[loop.index:] | selectattr('role', 'eq', 'user') | list }}"
        "[ASK]{{ m.content }}[/ASK]{% else %}{{ raise_exception('no') if loop.previtem.role != 'user' }}"
        "{{ m.content }}<|end|>{% endif %}{% endfor %}"
    )
    assert trained(tok, tok.tokenize_messages([S("rules"), A("Hello")], tools=TOOLS)) == ["Hello<|end|>"]


def test_a_call_gets_an_id_that_is_needed_only_once_a_message_follows():
    tok = chatml("{{ m.content }}" + CALLS + "{{ '#' + m.tool_calls[0].id if m.tool_calls and not loop.last }}")
    reply = A("", tool_calls=[{"type": "function", "function": {"name": "weather", "arguments": {"city": "Oslo"}}}])
    assert f"{CALL}#call" in tok.render([U("q"), reply, {"role": "tool", "content": "sun"}])


def test_text_beside_a_call_is_given_under_both_names_for_reasoning():
    plan = "{{ '<think>' + m.thinking + '</think>' if m.thinking }}"
    tok = chatml(
        plan + "{{ '<say>' + m.content + '</say>' if m.role == 'assistant' and not m.tool_calls else '' }}"
        "{{ m.content if m.role != 'assistant' }}" + CALLS
    )
    text = tok.render([U("q"), LOOKING, T("sun")])
    assert text == turns(("user", "q"), ("assistant", f"<think>Looking.</think>{CALL}"), ("tool", "sun"))


def parts(roles):
    """Has a placeholder for an image in messages of these roles."""
    return (
        "{% if m.content is string %}{{ m.content }}{% else %}{% for p in m.content %}"
        f"{{{{ '<img>' if p.type == 'image' and m.role in {roles!r} else p.text }}}}"
        "{% endfor %}{% endif %}" + CALLS
    )


@pytest.mark.parametrize(
    ("body", "ending"),
    [
        (parts(["user", "tool"]), [("tool", "See:<img>")]),
        (parts(["user"]), [("tool", "See:\n[The image is in the next message.]"), ("user", "<img>")]),
        (
            "{{ m.content if m.content is string else m.content[0].text }}" + CALLS,
            [("tool", "See:\n[The image is left out here, since you cannot take it.]")],
        ),
        ("{{ m.content }}" + CALLS, [("tool", "See:\n[The image is left out here, since you cannot take it.]")]),
    ],
)
def test_an_image_in_a_result(body, ending):
    result = T([{"type": "text", "text": "See:"}, PICTURE])
    text = chatml(body).render([U("q"), calling({"city": "Oslo"}), result])
    assert text == turns(("user", "q"), ("assistant", CALL), *ending)


@pytest.mark.parametrize(
    ("body", "names", "expected"),
    [
        ("{{ m.content }}", ("Ann", "Bo"), ("Ann: a", "Bo: b")),
        ("{{ m.content }}", ("Ann", "Ann"), ("a", "b")),
        ("{{ '(' ~ m.name ~ ')' if m.name }}{{ m.content }}", ("Ann", "Bo"), ("(Ann)a", "(Bo)b")),
    ],
)
def test_speakers_are_named_where_there_are_several(body, names, expected):
    text = chatml(body).render([U("a", name=names[0]), A("r"), U("b", name=names[1])])
    assert text == turns(("user", expected[0]), ("assistant", "r"), ("user", expected[1]))


def test_a_speakers_name_is_escaped():
    tok = chatml("{{ m.content }}")
    assert tok.pad_id not in tok.tokenize_messages([U("a", name="<|pad|>"), A("r"), U("b", name="Bo")]).ids


SCHEMA = {"type": "object", "properties": {"city": {"type": "string", "description": "Not <|pad|>"}}}
ASKS_FOR_JSON = {"response_format": {"type": "json_schema", "json_schema": {"name": "place", "schema": SCHEMA}}}


def test_the_answers_schema_follows_the_system_text():
    tok = chatml("{{ m.content }}")
    chat = tok.tokenize_request({"messages": [S("rules"), U("q")], **ASKS_FOR_JSON})
    told = f"rules\n\nAnswer with JSON alone, which fits this JSON Schema:\n{json.dumps(SCHEMA)}"
    assert chat.text == turns(("system", told), ("user", "q"))
    assert tok.pad_id not in chat.ids


def test_the_answers_schema_takes_the_templates_own_slot():
    slot = "{% if response_format %}FORMAT {{ response_format.json_schema.schema | tojson }}{% endif %}"
    tok = with_template(slot + CHATML)
    chat = tok.tokenize_request({"messages": [U("q")], **ASKS_FOR_JSON})
    assert chat.text == f"FORMAT {json.dumps(SCHEMA)}" + turns(("user", "q"))
    assert tok.pad_id not in chat.ids
