import json

import pytest
from support import CHATML, FIXTURES, TOOLS, A, S, T, U, calling, trained

import hfload
from hfload.cli import main

CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>'
# Like Gemma's: no system role, and users and replies must take turns.
STRICT = (
    "{% for m in messages %}{% if m.role != ('user' if loop.index is odd else 'assistant') %}"
    "{{ raise_exception('roles must alternate') }}{% endif %}{% endfor %}" + CHATML
)
ONLY_PARTS = CHATML.replace("{{ m.content }}", "{% for part in m.content %}{{ part.text }}{% endfor %}")
TEMPLATES = {"usual": CHATML, "strict": STRICT, "only parts": ONLY_PARTS, "leading space": "\n  " + CHATML}


def prompted(template=CHATML):
    return hfload.load(FIXTURES / "tokenizer-json", chat_template=template, prompted_tools=True)


@pytest.fixture(params=TEMPLATES.values(), ids=TEMPLATES)
def template(request):
    return request.param


def test_a_chat_without_tools_is_unchanged(template):
    messages = [S("Be brief"), U("Hi"), A("Hello"), U("Bye")]
    plain = hfload.load(FIXTURES / "tokenizer-json", chat_template=template)
    assert prompted(template).render(messages) == plain.render(messages)


@pytest.mark.parametrize("head", [[], [S("Be brief")]])
def test_a_tool_loop_is_printed_and_only_its_replies_are_trained(template, head):
    tok = prompted(template)
    two_calls = calling({"city": "Oslo"}, {"city": "Oslo"}, content="Looking.")
    messages = [*head, U("Hi"), two_calls, T("Sun"), T("Rain", "abcdefghj"), U("Well?"), A("Both")]
    chat = tok.tokenize_messages(messages, tools=TOOLS)
    assert chat.text.count(json.dumps(TOOLS[0])) == 1
    results = "<tool_response>\nSun\n</tool_response>\n<tool_response>\nRain\n</tool_response>"
    assert f"<|turn|>user\n{results}\nWell?<|end|>" in chat.text
    assert trained(tok, chat) == [f"Looking.\n{CALL}\n{CALL}<|end|>", "Both<|end|>"]


def test_a_call_is_parsed_and_extended(template):
    tok = prompted(template)
    prompt = tok.tokenize_messages([U("Hi")], tools=TOOLS)
    ids = tok.encode(CALL + "<|end|>")
    [call] = tok.parse_response(ids, prompt=prompt).message["tool_calls"]
    assert call["function"] == {"name": "weather", "arguments": {"city": "Oslo"}}
    assert "<tool_call>" in json.dumps(tok.structural_tag(prompt))
    longer = tok.extend(prompt, ids, [T("Sun", call["id"])])
    assert longer.text == tok.render([U("Hi"), calling({"city": "Oslo"}), T("Sun")], tools=TOOLS)


@pytest.mark.parametrize(
    "request_", [{"messages": [U("Hi")], "tools": TOOLS}, {"messages": [U("Hi"), calling({}), T("Sun")]}]
)
def test_the_error_without_it_names_it(template, request_):
    with pytest.raises(hfload.HfloadError, match="prompted_tools=True"):
        hfload.load(FIXTURES / "tokenizer-json", chat_template=template).render(**request_)


def test_a_template_with_tools_of_its_own_is_left_alone():
    own = hfload.load(FIXTURES / "tokenizer-json")
    assert prompted(None).render([U("Hi")], tools=TOOLS) == own.render([U("Hi")], tools=TOOLS)


def test_the_command_and_load_template_take_it(tmp_path, capsys):
    (tmp_path / "plain.jinja").write_text(CHATML)
    (tmp_path / "chat.json").write_text(json.dumps({"messages": [U("Hi")], "tools": TOOLS}))
    flags = ["--chat-template", str(tmp_path / "plain.jinja"), "--prompted-tools"]
    assert main(["render", str(FIXTURES / "tokenizer-json"), str(tmp_path / "chat.json"), *flags]) == 0
    assert capsys.readouterr().out.rstrip() == prompted().render([U("Hi")], tools=TOOLS).rstrip()
