"""Bodies in the shapes that coding agents and gateways send, each beside the plain chat that it stands for."""

import base64
import json

import pytest
from support import PARAMETERS, TOOLS, A, S, U, call, fixture, with_template

import hfload
from hfload.chat.encoding import state_of

BASE64 = base64.b64encode(bytes(range(256))).decode()
ABOUT = {"name": "weather", "description": "The weather"}
CALL = call({"city": "Oslo"}, "c1")
SENT_CALL = call('{"city":"Oslo"}', "c1")
LEFT_OUT = "[The image is left out here, since you cannot take it.]"
DEFERRING = (
    "{% for t in tools or [] if not t.function.defer_loading %}{{ t.function | tojson }}\n{% endfor %}"
    "{% for m in messages %}<|turn|>{{ m.role }}\n"
    "{% if m.content is string %}{{ m.content }}{% else %}{% for p in m.content if p.type == 'tool_reference' %}"
    "{% for t in tools if t.function.name == p.name %}{{ t.function.name }}: {{ t.function.description }}\n"
    "{% endfor %}{% endfor %}{% endif %}"
    "{% for c in m.tool_calls or [] %}<call>{{ c.function | tojson }}</call>{% endfor %}<|end|>{% endfor %}"
)


def result(content):
    return {"role": "tool", "tool_call_id": "c1", "content": content}


def text(words, kind="text", **fields):
    return {"type": kind, "text": words, **fields}


def chat_of(body, api, plain=None, **options):
    chat = fixture().tokenize_request(body, api=api)
    if plain:
        assert chat.text == fixture().render(plain, tools=TOOLS, **options)
    return chat


def codex_body(*items):
    bookkeeping = {"internal_chat_message_metadata_passthrough": {"turn_id": "t1"}}
    return {
        "model": "m",
        "instructions": "Be brief",
        "input": [item | bookkeeping for item in items],
        "tools": [{"type": "function", **ABOUT, "strict": False, "parameters": PARAMETERS}, {"type": "web_search"}],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
        "reasoning": {"effort": "high", "summary": "auto"},
        "store": False,
        "stream": True,
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "k",
        "client_metadata": {"session_id": "s"},
    }


def test_codex():
    body = codex_body(
        {"type": "message", "id": "m1", "role": "user", "content": [text("q", "input_text")]},
        {"type": "reasoning", "summary": [], "content": [text("Hm", "reasoning_text")], "encrypted_content": None},
        {"type": "message", "role": "assistant", "phase": "commentary", "content": [text("Looking", "output_text")]},
        {"type": "function_call", "call_id": "c1", **SENT_CALL["function"], "encrypted_function_args": []},
        {"type": "function_call_output", "call_id": "c1", "output": "sun"},
    )
    plain = [S("Be brief"), U("q"), A("Looking", reasoning_content="Hm", tool_calls=[CALL]), result("sun")]
    chat = chat_of(body, "responses", plain, thinking=True)
    assert chat.messages == plain
    assert "hosted_tool_left_out" in [note.kind for note in chat.notes]


def test_codexs_bookkeeping_is_no_argument():
    body = codex_body(U("q"), {"type": "web_search_call", "id": "w", "status": "completed"})
    assert chat_of(body, "responses").messages[2]["tool_calls"] == [call({}, "w", "web_search")]


@pytest.mark.parametrize(
    ("payload", "shown"),
    [("Count the files", "Count the files"), ("gAAAAABo", "[An encrypted message is left out here.]")],
)
def test_a_message_from_another_of_codexs_agents(payload, shown):
    content = [text("Payload:", "input_text"), {"type": "encrypted_content", "encrypted_content": payload}]
    body = codex_body({"type": "agent_message", "author": "/root", "recipient": "/root/a", "content": content})
    assert chat_of(body, "responses").messages[1:] == [U(f"Payload:\n{shown}")]


def claude_code_body(*blocks, nonce="1a2b3"):
    cached = {"cache_control": {"type": "ephemeral"}}
    reply = [
        {"type": "thinking", "thinking": "Hm", "signature": "s"},
        {"type": "tool_use", "id": "c1", "name": "weather", "input": {"city": "Oslo"}, "caller": {"type": "direct"}},
    ]
    return {
        "model": "m",
        "system": [text(f"x-anthropic-billing-header: cc_version=2.1; cch={nonce};"), text("Be brief", **cached)],
        "messages": [
            U([text("q")]),
            A(reply),
            U([{"tool_use_id": "c1", "type": "tool_result", "content": "sun"}, *blocks]),
        ],
        "tools": [{**ABOUT, "input_schema": PARAMETERS, "eager_input_streaming": True}],
        "metadata": {"user_id": "u"},
        "max_tokens": 32_000,
        "thinking": {"type": "adaptive"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "stream": True,
    }


def test_claude_code():
    start = [S("Be brief"), U("q"), A("", reasoning_content="Hm", tool_calls=[CALL])]
    for nonce in ("1a2b3", "9f8e7"):
        chat_of(claude_code_body(nonce=nonce), "anthropic", [*start, result("sun")], thinking=True)


def test_claude_codes_reminder_does_not_end_the_loop_and_a_users_word_does():
    reminder = "<system-reminder>\nThe list is empty.\n</system-reminder>\n"
    assert chat_of(claude_code_body(text(reminder)), "anthropic").messages[3:] == [result(f"sun\n{reminder}")]
    interrupted = claude_code_body(text(reminder), text("Stop"))
    assert chat_of(interrupted, "anthropic").messages[3:] == [result("sun"), U(f"{reminder}\nStop")]


def test_examples_of_a_tools_input_follow_its_description():
    tool = {**ABOUT, "input_schema": PARAMETERS, "input_examples": [{"city": "Oslo"}]}
    [shown] = state_of(chat_of({"messages": [U("q")], "tools": [tool]}, "anthropic")).request.tools
    description = 'The weather\n\nExample arguments: [{"city": "Oslo"}]'
    assert shown["function"] == {"name": "weather", "description": description, "parameters": PARAMETERS}


def test_a_template_that_defers_tools_itself_keeps_its_prefix():
    deferred = [{"name": name, "description": f"About {name}", "defer_loading": True} for name in ("a", "b", "c")]
    body = {"messages": [U("q")], "tools": [*deferred, {"name": "search"}]}
    first = with_template(DEFERRING).tokenize_request(body, api="anthropic")
    assert first.text == '{"name": "search"}\n<|turn|>user\nq<|end|>'

    found = [{"type": "tool_reference", "tool_name": name} for name in ("c", "a")]
    body["messages"] += [
        A([{"type": "tool_use", "id": "c1", "name": "search", "input": {"for": "x"}}]),
        U([{"type": "tool_result", "tool_use_id": "c1", "content": found}]),
    ]
    second = with_template(DEFERRING).tokenize_request(body, api="anthropic")
    assert second.text.startswith(first.text)
    assert second.text.endswith("<|turn|>tool\nc: About c\na: About a\n<|end|>")

    body["messages"] += [A("Found"), U("z")]
    cut = with_template(DEFERRING).tokenize_request(body, api="anthropic", max_length=30, truncation="turns")
    assert cut.text == first.text.replace("q", "z")


@pytest.mark.parametrize(
    "message",
    [
        result([{"type": "tool_reference", "tool_name": "later"}]),
        {"type": "additional_tools", "tools": [{"type": "function", "name": "later"}]},
    ],
)
def test_extending_a_prompt_cannot_bring_a_tool(message):
    tok = fixture()
    prompt = tok.tokenize_messages([U("q")], tools=[*TOOLS, {"name": "later", "defer_loading": True}])
    with pytest.raises(hfload.MessageError, match="bring the tool 'later'"):
        tok.extend(prompt, tok.encode("Hm"), [message, U("z")])


def test_settings_that_a_client_left_empty():
    empty = {"reasoning_effort": "default", "response_format": {}, "tool_choice": "", "stop": [], "thinking": {}}
    assert chat_of({"messages": [U("q")], "tools": TOOLS, **empty}, "chat", [U("q")]).notes == ()


@pytest.mark.parametrize(
    "reply",
    [
        # LiteLLM
        A(
            None,
            tool_calls=[SENT_CALL | {"index": 0, "provider_specific_fields": {"a": 1}}],
            function_call=None,
            thinking_blocks=[{"type": "thinking", "thinking": "Hm", "signature": "s"}],
            provider_specific_fields={"refusal": None},
            images=[],
        ),
        # Cline, through OpenRouter
        {"role": "assistant", "tool_calls": [SENT_CALL], "reasoning_details": [text("Hm", "reasoning.text", index=0)]},
        # opencode and Vercel's AI SDK
        A("", reasoning_content="Hm", tool_calls=[SENT_CALL | {"extra_content": {"google": {}}}], cache_control={}),
        # A gateway that encodes the arguments again
        A(None, reasoning_content="Hm", tool_calls=[call(json.dumps('{"city":"Oslo"}'), "c1")]),
        # vLLM's own answer, sent back
        A(None, refusal=None, annotations=None, audio=None, tool_calls=[SENT_CALL], reasoning="Hm"),
        # LangChain's blocks, and its form of a call
        A(
            [{"type": "reasoning", "reasoning": "Hm"}],
            tool_calls=[{"type": "tool_call", "id": "c1", "name": "weather", "args": {"city": "Oslo"}}],
            name="",
        ),
    ],
)
def test_a_reply_as_a_client_sends_it_back(reply):
    plain = [U("q"), A("", reasoning_content="Hm", tool_calls=[CALL]), result("sun")]
    chat = chat_of({"messages": [U("q"), reply, result([text("sun")])], "tools": TOOLS}, "chat", plain)
    assert chat.notes == ()


@pytest.mark.parametrize(
    "image",
    [
        {"type": "image", "data": BASE64, "mimeType": "image/png"},
        {"type": "media", "data": BASE64, "mediaType": "image/png"},
        {"type": "image-data", "data": BASE64, "mediaType": "image/png"},
        {"type": "file", "data": {"type": "data", "data": BASE64}, "mediaType": "image/png"},
    ],
)
def test_an_image_among_parts_that_were_written_out_as_json(image):
    start = [U("q"), A("", tool_calls=[CALL])]
    for written in ([text("See"), image], {"content": [text("See"), image], "isError": False}):
        body = {"messages": [*start, result(json.dumps(written))], "tools": TOOLS}
        chat_of(body, "chat", [*start, result(f"See\n{LEFT_OUT}")])


@pytest.mark.parametrize("data", [[text("See")], [{"type": "image", "mimeType": "image/png", "path": "a.png"}]])
def test_other_json_stays_as_it_was_written(data):
    written = json.dumps(data, indent=1)
    assert chat_of({"messages": [U("q"), A("", tool_calls=[CALL]), result(written)]}, "chat").messages[2] == result(
        written
    )


def test_a_key_that_the_template_reads_is_kept():
    tok = with_template("{% for m in messages %}<|turn|>{{ m.mood }} {{ m.content }}<|end|>{% endfor %}")
    chat = tok.tokenize_request({"messages": [U("q", mood="calm", sent_at=5)]})
    assert (chat.text, chat.messages) == ("<|turn|>calm q<|end|>", [U("q", mood="calm")])
