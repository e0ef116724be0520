import pytest
from support import CHATML, TOOLS, A, U, fixture, trained, with_template

import hfload
from hfload.chat.profile import accepts


def test_an_unread_variable_warns():
    with pytest.warns(hfload.HfloadWarning, match="does not read the variable 'colour'"):
        fixture().render([U("q")], variables={"colour": 1})


def test_false_as_text_is_a_warning():
    with pytest.warns(hfload.HfloadWarning, match="counts as true"):
        fixture().render([U("q")], variables={"think": "false"})


def test_a_switch_that_servers_send_to_every_model_is_only_a_warning():
    tok = with_template("{{ 'kept' if preserve_thinking }}" + CHATML)
    with pytest.warns(hfload.HfloadWarning, match="thinking= sets"):
        assert tok.render([U("q")], variables={"enable_thinking": False}) == tok.render([U("q")])


def test_a_variable_is_text_unless_it_is_a_named_token():
    tok = with_template("{{ session_token }}{{ eos_token }}" + CHATML)
    variables = {"session_token": "<|pad|>", "eos_token": "<|turn|>"}
    chat = tok.tokenize_messages([U("q")], variables=variables)
    assert tok.pad_id not in chat.ids
    assert chat.ids.count(tok.token_to_id("<|turn|>")) == 3
    assert [note.kind for note in chat.notes] == ["escaped"]


def test_a_value_that_is_only_printed_is_learned_once(monkeypatch):
    tok = hfload.Tokenizer(fixture().base, "{% if name %}Hi {{ name }}{% endif %}" + CHATML)
    tok.tokenize_messages([U("q")], variables={"name": "Ann"})
    monkeypatch.delattr(accepts.Accepts, "sampler")
    assert tok.tokenize_messages([U("q")], variables={"name": "Bo"}).text.startswith("Hi Bo<|turn|>")


def test_a_value_in_the_header_is_not_trained():
    header = "<|turn|>{{ bot }} says\n"
    source = (
        "{% for m in messages %}{% if m.role == 'user' %}<|turn|>user\n{% else %}" + header + "{% endif %}"
        "{{ m.content }}<|end|>{% endfor %}{% if add_generation_prompt %}" + header + "{% endif %}"
    )
    tok = with_template(source)
    for name in ("Ann", "Bo the bot"):
        assert trained(tok, tok.tokenize_messages([U("q"), A("r")], variables={"bot": name})) == ["r<|end|>"]


@pytest.mark.parametrize(
    ("choice", "printed"),
    [(None, "unset"), ("none", "none"), ("required", "required"), (TOOLS[0], "required")],
)
def test_a_template_that_reads_tool_choice_gets_the_requests(choice, printed):
    tok = with_template("{{ tool_choice | default('unset') }}|{{ tools | tojson }}" + CHATML)
    chat = tok.tokenize_request({"messages": [U("q")], "tools": TOOLS, "tool_choice": choice})
    assert chat.text.partition("|")[0] == printed
