"""Whole request bodies, as the real clients send them to a recorder on loopback."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from support import PARAMETERS, TOOLS, A, S, U, call, fixture, with_template

import hfload
from hfload.apis.bodies import FIELDS_READ, HOSTED, PASSED_OVER, REFUSED
from hfload.chat.encoding import state_of
from hfload.chat.request import AnswerSettings, ToolChoice

ABOUT = {"name": "weather", "description": "The weather"}
SCHEMA = {"type": "object", "properties": {"warm": {"type": "boolean"}}}
ARGUMENTS = {"city": "Oslo"}
RESULT = {"role": "tool", "tool_call_id": "c1", "content": "sun"}
MESSAGES = [
    S("Be brief"),
    U("Warm?"),
    A("Looking.", reasoning_content="Hm.", tool_calls=[call(ARGUMENTS, "c1")]),
    RESULT,
]
PROMPT = (
    f"<|turn|>tools\n{json.dumps(TOOLS)}<|end|>\n<|turn|>system\nBe brief<|end|>\n<|turn|>user\nWarm?<|end|>\n"
    '<|turn|>assistant\n<think>Hm.</think>Looking.<call>{"name": "weather", "arguments": {"city": "Oslo"}}</call>'
    "<|end|>\n<|turn|>tool\n<result>sun</result><|end|>\n<|turn|>assistant\n<think>"
)


@pytest.fixture
def sent():
    """Call it with a function of a base URL that makes one request. It returns that request's body."""
    bodies = []

    class Recorder(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(400)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *arguments):
            pass

    def record(send, refusal):
        with HTTPServer(("127.0.0.1", 0), Recorder) as server:
            server.timeout = 30
            thread = threading.Thread(target=server.handle_request)
            thread.start()
            with suppress(refusal):
                send(f"http://127.0.0.1:{server.server_port}")
            thread.join()
        return bodies.pop()

    return record


@pytest.fixture
def openai():
    return pytest.importorskip("openai", reason="needs the OpenAI SDK, which this environment lacks")


@pytest.fixture
def anthropic():
    return pytest.importorskip("anthropic", reason="needs the Anthropic SDK, which this environment lacks")


def check_one_round(body):
    chat = fixture().tokenize_request(body)
    instruction = f"Answer with JSON alone, which fits this JSON Schema:\n{json.dumps(SCHEMA)}"
    assert chat.text == PROMPT.replace("Be brief", f"Be brief\n\n{instruction}")
    assert chat.messages == MESSAGES
    assert chat.notes == ()
    assert state_of(chat).request.reply[:3] == (ToolChoice("required", ("weather",)), False, SCHEMA)


def test_chat_completions(sent, openai):
    def send(url):
        openai.OpenAI(base_url=url, api_key="none", max_retries=0).chat.completions.create(
            model="m",
            messages=[*MESSAGES[:2], MESSAGES[2] | {"tool_calls": [call(json.dumps(ARGUMENTS), "c1")]}, RESULT],
            tools=TOOLS,
            tool_choice={"type": "function", "function": {"name": "weather"}},
            parallel_tool_calls=False,
            response_format={"type": "json_schema", "json_schema": {"name": "answer", "schema": SCHEMA}},
            temperature=0.5,
            stream=True,
            extra_body={"chat_template_kwargs": {"think": True}},
        )

    check_one_round(sent(send, openai.BadRequestError))


def test_responses(sent, openai):
    types = openai.types.responses
    text = types.ResponseOutputText(type="output_text", text="Looking.", annotations=[])
    output = [
        types.ResponseReasoningItem(id="r", type="reasoning", summary=[{"type": "summary_text", "text": "Hm."}]),
        types.ResponseOutputMessage(id="m", type="message", role="assistant", status="completed", content=[text]),
        types.ResponseFunctionToolCall(
            type="function_call", call_id="c1", name="weather", arguments=json.dumps(ARGUMENTS)
        ),
    ]
    items = [
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Warm?"}]},
        *output,
        {"type": "function_call_output", "call_id": "c1", "output": [{"type": "input_text", "text": "sun"}]},
    ]

    def send(url):
        openai.OpenAI(base_url=url, api_key="none", max_retries=0).responses.create(
            model="m",
            instructions="Be brief",
            input=items,
            tools=[{"type": "function", **ABOUT, "parameters": PARAMETERS, "strict": None}],
            tool_choice={"type": "function", "name": "weather"},
            parallel_tool_calls=False,
            text={"format": {"type": "json_schema", "name": "answer", "schema": SCHEMA}},
            store=False,
            extra_body={"enable_thinking": True},
        )

    check_one_round(sent(send, openai.BadRequestError))
    assert fixture().render([S("Be brief"), *items], tools=TOOLS, thinking=True) == PROMPT


def test_anthropic_messages(sent, anthropic):
    blocks = [
        anthropic.types.ThinkingBlock(type="thinking", thinking="Hm.", signature="s"),
        anthropic.types.TextBlock(type="text", text="Looking."),
        anthropic.types.ToolUseBlock(type="tool_use", id="c1", name="weather", input=ARGUMENTS),
    ]
    result = {"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "text", "text": "sun"}]}
    messages = [U("Warm?"), A(blocks), U([result])]

    def send(url):
        anthropic.Anthropic(base_url=url, api_key="none", max_retries=0).messages.create(
            model="m",
            max_tokens=2000,
            system=[{"type": "text", "text": "Be brief", "cache_control": {"type": "ephemeral"}}],
            messages=messages,
            tools=[{**ABOUT, "input_schema": PARAMETERS}],
            tool_choice={"type": "tool", "name": "weather", "disable_parallel_tool_use": True},
            thinking={"type": "adaptive"},
            output_config={"format": {"type": "json_schema", "schema": SCHEMA}},
        )

    check_one_round(sent(send, anthropic.BadRequestError))
    assert fixture().render([S("Be brief"), *messages], tools=TOOLS, thinking=True) == PROMPT


def test_every_field_of_the_sdks_is_known_or_noted(openai, anthropic):
    bodies = [
        openai.types.chat.completion_create_params.CompletionCreateParamsBase,
        openai.types.responses.response_create_params.ResponseCreateParamsBase,
        anthropic.types.message_create_params.MessageCreateParamsBase,
    ]
    others = {field for body in bodies for field in body.__annotations__} - {
        *FIELDS_READ,
        *PASSED_OVER,
        *REFUSED,
        *HOSTED,
    }
    assert "verbosity" in others
    for field in others:
        [note] = fixture().tokenize_request({"messages": [U("q")], field: "x"}).notes
        assert repr(field) in note


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"tools": [{"type": "computer"}]}, r"tools\[0\].*computer"),
        ({"input": [{"type": "item_reference", "id": "x"}]}, "item_reference"),
        ({"input": [U([{"type": "input_file", "file_id": "f"}])]}, "input_file"),
        ({"input": [A([{"type": "tool_result", "tool_use_id": "c"}])]}, "block 0 is a tool_result"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tools": TOOLS, "tool_choice": {"type": "function", "name": "wether"}}, "did you mean 'weather'"),
        ({"reasoning": {"effort": "huge"}}, "reasoning.effort"),
        ({"text": {"format": {"type": "grammar"}}}, "text.format"),
        ({"chat_template_kwargs": {"eos_token": "<|turn|>"}}, "eos_token"),
        ({"modalities": ["text", "audio"]}, "modalities"),
        ({"instruction": "Be brief"}, "did you mean 'instructions'"),
        ({"messages": [U("q")]}, "either 'messages' or 'input'"),
    ],
)
def test_what_cannot_be_honoured_is_named(fields, named):
    with pytest.raises(hfload.HfloadError, match=named):
        fixture().tokenize_request({"input": "q"} | fields)


@pytest.mark.parametrize(
    ("fields", "ending"),
    [
        ({}, "It is<|end|>\n<|turn|>assistant\n"),
        ({"system": "s", "max_tokens": 9}, "assistant\nIt is"),
        ({"continue_final_message": True}, "assistant\nIt is"),
        ({"add_generation_prompt": False}, "It is<|end|>\n"),
    ],
)
def test_a_last_reply_is_continued_only_where_the_api_says_so(fields, ending):
    assert fixture().tokenize_request({"messages": [U("q"), A("It is")], **fields}).text.endswith(ending)


@pytest.mark.parametrize(
    ("api", "reply", "ending"),
    [
        ("anthropic", A("It is"), "assistant\nIt is"),
        ("anthropic", A([{"type": "thinking", "thinking": "Hm, so"}]), "assistant\n<think>Hm, so"),
        ("chat", A("It is"), "It is<|end|>\n<|turn|>assistant\n"),
    ],
)
def test_the_caller_names_the_api(api, reply, ending):
    chat = fixture().tokenize_request({"model": "m", "max_tokens": 9, "messages": [U("q"), reply]}, api=api)
    assert chat.text.endswith(ending)
    assert chat.notes == ()


@pytest.mark.parametrize(
    ("api", "body", "named"),
    [
        ("anthropic", {"system": "s", "messages": [U("q"), {"role": "robot"}]}, r"^messages\[1\] "),
        ("anthropic", {"system": [5], "messages": [U("q")]}, "^system: part 0 "),
        ("responses", {"instructions": "s", "input": [U("q"), {"type": "reasoning"}, U(5)]}, r"^input\[2\]: "),
        ("chat", {"input": "q"}, "'chat' has 'messages'"),
        ("chat", {"messages": [U("q")], "max_tokens": "9"}, "'max_tokens'"),
        ("antropic", {"messages": [U("q")]}, "did you mean 'anthropic'"),
    ],
)
def test_an_error_names_the_place_in_the_body(api, body, named):
    with pytest.raises(hfload.HfloadError, match=named):
        fixture().tokenize_request(body, api=api)


@pytest.mark.parametrize(
    ("fields", "thinking"),
    [
        ({"reasoning_effort": "none"}, False),
        ({"reasoning": {"effort": "xhigh"}}, "xhigh"),
        ({"thinking": {"type": "adaptive"}}, True),
        ({"thinking": {"type": "adaptive"}, "output_config": {"effort": "max"}}, "max"),
        ({"thinking": {"type": "disabled"}, "output_config": {"effort": "max"}}, False),
        ({"thinking": {"type": "enabled", "budget_tokens": 1024}}, "low"),
        ({"thinking": {"type": "enabled", "budget_tokens": 31_999}}, "high"),
        ({"reasoning": {"max_tokens": 0}}, False),
    ],
)
def test_efforts_in_each_spelling(fields, thinking):
    assert state_of(fixture().tokenize_request({"messages": [U("q")], **fields})).request.thinking == thinking


@pytest.mark.parametrize(
    ("api", "fields", "expected"),
    [
        (
            "chat",
            {
                "stop": "x",
                "max_tokens": 5,
                "max_completion_tokens": 9,
                "logprobs": True,
                "stream_options": {"include_usage": True},
            },
            {"stop": ("x",), "max_tokens": 9, "logprobs": 0, "include_usage": True},
        ),
        ("responses", {"max_output_tokens": 9, "top_logprobs": 2}, {"max_tokens": 9, "logprobs": 2}),
        (
            "anthropic",
            {"stop_sequences": ["x"], "max_tokens": 9, "thinking": {"type": "enabled", "budget_tokens": 4}},
            {"stop": ("x",), "max_tokens": 9, "thinking_budget": 4},
        ),
    ],
)
def test_what_an_answer_needs_is_kept(api, fields, expected):
    body = {"model": "m", "input" if api == "responses" else "messages": [U("q")], **fields}
    answer = state_of(fixture().tokenize_request(body, api=api)).request.answer
    assert answer == AnswerSettings(api, "m", fields={"model": "m", **fields}, **expected)


def backwards(fields, **added):
    return dict(reversed((fields | added).items()))


def test_what_an_sdk_adds_and_the_order_of_keys_change_nothing():
    whole = with_template("{{ tools | tojson }}{% for m in messages %}<|turn|>{{ m | tojson }}<|end|>{% endfor %}")
    made = call(json.dumps(ARGUMENTS), "c1")
    plain = {"messages": [U("q"), A("", tool_calls=[made]), RESULT], "tools": TOOLS}
    function = backwards(made["function"], parsed_arguments=ARGUMENTS)
    extras = {"refusal": None, "annotations": [], "audio": None, "provider_specific_fields": {"a": 1}, "id": "m1"}
    extras |= {"reasoning_content": "", "images": [], "tool_calls": [backwards(made, index=0, function=function)]}
    described = backwards(TOOLS[0]["function"], strict=False)
    dressed = {
        "tools": [backwards(TOOLS[0], function=described, cache_control={"type": "ephemeral"})],
        "messages": [backwards(U("q"), name=""), backwards(A(None), **extras), backwards(RESULT, created_at=5)],
        "echo": False,
        "guided_json": None,
        "continue_final_message": False,
        "reasoning_format": "auto",
    }
    chat = whole.tokenize_request(dressed)
    assert (chat.text, chat.notes) == (whole.tokenize_request(plain).text, ())


def test_options_win_over_the_body():
    body = {"messages": [U("q")], "reasoning_effort": "none", "tools": TOOLS}
    assert (
        fixture().tokenize_request(body, thinking=True, tools=[]).text
        == "<|turn|>user\nq<|end|>\n<|turn|>assistant\n<think>"
    )


def test_an_error_result_and_the_text_beside_it():
    use = {"type": "tool_use", "id": "c1", "name": "weather", "input": {}}
    failed = {"type": "tool_result", "tool_use_id": "c1", "content": "no such city", "is_error": True}
    document = {"type": "document", "title": "Map", "source": {"type": "text", "data": "Oslo is north."}}
    chat = fixture().tokenize_messages(
        [U("q"), A([{"type": "redacted_thinking", "data": "x"}, use]), U([failed, document])]
    )
    assert "<result>Error: no such city</result><|end|>\n<|turn|>user\nMap\nOslo is north.<|end|>" in chat.text
    assert [note.kind for note in chat.notes] == ["reasoning_dropped", "error_labelled"]
    assert [message["role"] for message in chat.messages] == ["user", "assistant", "tool", "user"]


@pytest.mark.filterwarnings("ignore::hfload.HfloadWarning")
@pytest.mark.parametrize("value", [None, 5, "x", [], [5], {}, {"type": 5}, {"type": []}, [{"type": {}}], True])
def test_any_field_of_any_type_gives_a_result_or_our_error(value):
    bodies = [{"messages": [U("q")], "tools": TOOLS, field: value} for field in FIELDS_READ]
    for key in ("role", "content", "type", "tool_calls", "weight", "train_detail", "summary", "is_error"):
        bodies += [{"input": [U("q"), item | {key: value}]} for item in (A("r"), RESULT, {"type": "reasoning"})]
    for kind in ("thinking", "tool_use", "tool_result", "document", "text"):
        keys = ("thinking", "input", "content", "source", "name", "text")
        bodies += [{"messages": [role([{"type": kind, key: value}])]} for role in (U, A) for key in keys]
    rendered = 0
    for body in bodies:
        with suppress(hfload.HfloadError):
            rendered += bool(fixture().tokenize_request(body).ids)
    assert rendered > 0
