"""A slip with one reading is read, with a note. Anything else that looks like a call is a problem."""

import json
import re

import pytest
from replies.reply_models import (
    ANNOUNCED,
    FORMATS,
    functions,
    kinds,
    model,
    model_with_tokens,
    problem_kinds,
    prompt_of,
    read,
    written,
)
from support import CHATML, TOOLS, A, U, calling, fixture, with_template

OSLO = {"name": "weather", "arguments": {"city": "Oslo"}}
ROME = {"name": "weather", "arguments": {"city": "Rome"}}
TWO_LINES = {"name": "weather", "arguments": {"city": "a\nb"}}
THREE_DAYS = {"name": "weather", "arguments": {"city": "Oslo", "days": 3}}
JSON = json.dumps(OSLO)
FUNCTION = "<fn=weather>\n<arg=city>\nOslo\n</arg>\n</fn>"

SLIPS = [
    ("object", JSON, "missing_opener missing_closer", [OSLO]),
    ("object", f"{JSON}</c>", "missing_opener", [OSLO]),
    ("object", f"```json\n{JSON}\n```", "missing_opener missing_closer", [OSLO]),
    ("object", f"<c>{JSON}", "missing_closer", [OSLO]),
    ("object", f"<c>{JSON}<c>", "missing_closer", [OSLO]),
    ("python", '<|begin|>[weather(city="Oslo")]<|finish|>', "", [OSLO]),
    ("object", f"<c>{JSON[:-1]}</c>", "missing_closer", [OSLO]),
    ("object", f"<c>{JSON}}}</c>", "missing_closer", [OSLO]),
    ("object", f"<c>{JSON}<c>{json.dumps(ROME)}</c>", "missing_separator", [OSLO, ROME]),
    ("object", f"<c>{JSON}\n{json.dumps(ROME)}</c>", "missing_separator", [OSLO, ROME]),
    ("object", f"<c>{OSLO}</c>", "loose_json", [OSLO]),
    ("object", f"<c>{JSON[:-2]},}}}}</c>", "loose_json", [OSLO]),
    ("object", f"<c>{JSON.replace('weather', 'functions.weather')}</c>", "prefixed_name", [OSLO]),
    ("array", f"<all>{JSON}]</all>", "missing_opener", [OSLO]),
    ("array", f"<all>[{JSON}</all>", "missing_closer", [OSLO]),
    ("array", f"<all>[{JSON} {json.dumps(ROME)}]</all>", "missing_separator", [OSLO, ROME]),
    ("name then json", '<|pad|>weather{"city": "Oslo"}', "varied_header", [OSLO]),
    ("name then json", 'weather[WITH]{"city": "Oslo"}', "missing_opener", [OSLO]),
    ("function", FUNCTION, "missing_opener missing_closer", [OSLO]),
    ("function", f"{FUNCTION}\n</c>", "missing_opener", [OSLO]),
    ("function", "<c><fn=weather>\n<arg=city>\nOslo\n</fn>\n</c>", "unclosed_value", [OSLO]),
    ("function", "<c><fn=weather><arg=city>\nOslo\n<arg=days>3</arg></fn></c>", "unclosed_value", [THREE_DAYS]),
    ("function", '<c><fn=weather>{"city": "Oslo"}</fn></c>', "json_for_tags", [OSLO]),
    ("pairs", "<c>weather<k>city</k><v>Oslo</v>", "missing_closer", [OSLO]),
    ("pairs", "<c>weather<k>city</k><v>Oslo</v><c>weather<k>city</k><v>Rome</v></c>", "missing_closer", [OSLO, ROME]),
    ("typed", "<c>weather<k>city</k> as words<v>Oslo</v></c>", "varied_header", [OSLO]),
    ("own quote", "<c>weather{city:<q>Oslo<q>days:3}</c>", "missing_comma", [THREE_DAYS]),
    ("object", '<c>{"name": "weather", "arguments": {"city": "Oslo", "days": "3"}}</c>', "retyped_value", [THREE_DAYS]),
    ("object", '<c>{"name": "weather", "arguments": {"city": "a\nb"}}</c>', "loose_json", [TWO_LINES]),
    ("unescaped", "[weather(city='Oslo')]</c>", "missing_opener", [OSLO]),
    ("elements", "<c>[weather]<city>Oslo</city>", "missing_closer", [OSLO]),
    ("python", '<|pad|>[weather(city="Oslo")]<|pad|>', "", [OSLO]),
]


@pytest.mark.parametrize(("kind", "text", "notes", "calls"), SLIPS)
def test_a_slip_is_read_and_noted(kind, text, notes, calls):
    response = read(model(kind), text)
    assert functions(response) == calls
    assert response.message["content"] == ""
    assert kinds(response) == notes.split()
    assert response.problems == ()


@pytest.mark.parametrize("kind", FORMATS)
def test_a_call_without_any_one_tag_is_read_rightly_or_reported(kind):
    tok = model(kind)
    text = written(tok, calling(THREE_DAYS["arguments"])).removesuffix("<|end|>")
    assert functions(read(tok, text)) == [THREE_DAYS]
    assert read(tok, text).notes == ()
    for tag in re.finditer(r"</?[\w|]+>|<arg=days>|\[WITH\]|[\[\]{}]", text):
        response = read(tok, text[: tag.start()] + text[tag.end() :])
        assert response.problems or functions(response) == [THREE_DAYS], response.text


@pytest.mark.parametrize(
    ("kind", "text", "problem"),
    [
        ("object", f"You could write {JSON} for that.", "looks like a call of 'weather'"),
        ("object", 'Calling weather(city="Oslo") now.', "looks like a call"),
        ("object", '我来调用weather(city="Oslo")', "looks like a call"),
        ("object", 'Action: weather\nAction Input: {"city": "Oslo"}', "looks like a call"),
        ("object", "<function=weather><parameter=city>Oslo</parameter></function>", "looks like a call"),
        ("object", f"<c>{JSON}</c>{JSON}</c>", "repeated without its opener"),
        ("object", '<c>{"name": "weather", "arguments": {"city": "C:\\dir"}}</c>', "an escape that JSON lacks"),
        ("object", '<c>{"name": "weather", "arguments": {"city": "a", "city": "b"}}</c>', "given twice"),
        ("object", f"<think>I will call <c>{JSON}</c></think>", "its reasoning holds"),
        ("object", f"<c>{JSON.replace('weather', 'weather_2')}</c>", "not one of the tools"),
        ("object", "Hm</think>Hi", "with no opener"),
        ("function", "<fn=weather>\n<arg=city>\nOs", "does not end"),
        ("pairs", "<c>weather<k>city</k><v>x</v><k>zip<v>1</v></c>", "does not end"),
        ("pairs", "<c>weather<k>city</k><v>x</v>zip</k><v>1</v></c>", "does not end"),
    ],
)
def test_what_has_no_one_reading_is_a_problem(kind, text, problem):
    [found] = read(model(kind), text).problems
    assert problem in found


ARGUMENT = "<c>\n<fn=weather>\n<arg=city>\nx\n"


@pytest.mark.parametrize(
    ("kind", "text", "problem"),
    [
        ("function", f"{ARGUMENT}</arg>\n<arg>\n3\n</arg>\n</fn>\n</c>", "malformed_call"),
        ("function", f"{ARGUMENT}</arg>\nmore\n<arg=days>\n3\n</arg>\n</fn>\n</c>", "malformed_call"),
        ("function", f"{ARGUMENT}</city>\n<arg=days>\n3\n</arg>\n</fn>\n</c>", "malformed_call"),
        ("function", f"{ARGUMENT}</arg\n</fn>\n</c>", "malformed_call"),
        ("function", f"{ARGUMENT}</arg>\n</fn>\n</c>\n<arg=days>\n3\n</arg>", "stray_marker"),
        ("function", f"<calls>\n{FUNCTION}\n</c>", "stray_marker"),
        ("unescaped", "<c>[weather(city='Oslo, zip='1')]</c>", "malformed_call"),
        ("unescaped", "<c>[weather(city='Oslo' zip='1')]</c>", "malformed_call"),
        ("unescaped", "<c>[weather(city='f('a', zip='b')')]</c>", "malformed_call"),
        ("unescaped", "<c>[weather(city='f('a', zip='it's :)')]</c>", "malformed_call"),
        ("unescaped", "<c>[weather(city='L\\'Aquila')]</c>", "ambiguous_escape"),
        ("object", '<c>{"name": "weather", "arguments": {"city": "Oslo"}, "days": 3}</c>', "malformed_call"),
        ("name then json", '<|pad|>weather[WITH]{"city": "Oslo"}, "days": 3}', "malformed_call"),
    ],
)
def test_nothing_in_or_around_a_call_is_swallowed_or_dropped_in_silence(kind, text, problem):
    assert problem_kinds(read(model(kind), text)) == [problem]


@pytest.mark.parametrize("kind", ANNOUNCED)
def test_a_word_put_anywhere_in_a_call_is_kept_or_reported(kind):
    tok = model_with_tokens(kind)
    ids = tok.encode(written(tok, calling(THREE_DAYS["arguments"])))
    for at in range(1, len(ids) - 1):
        response = tok.parse_response([*ids[:at], *tok.encode(" fox "), *ids[at:]], prompt=prompt_of(tok))
        assert response.problems or "fox" in str(functions(response)), response.text


def test_a_broken_call_takes_none_of_a_sound_ones_markers_into_the_content():
    response = read(model("object"), f"<c>{JSON}</c><c>{{oops}}</c>")
    assert functions(response) == [OSLO]
    assert response.message["content"] == "<c>{oops}</c>"


PROSE = [
    "The weather in your city: clear.",
    "weather (city: Oslo) is what you asked for",
    "weather() takes a city.",
    "weather\n- city: Oslo\n- days: 3",
    "I used the `weather` tool, with `city` set to Oslo.",
    "```python\ndef weather(city='Oslo'): ...\n```",
    '{"name": "Bob", "city": "Oslo"}',
    "Models put <think> and </think> around reasoning.",
    "See [1] and {this}, where a < b.",
]


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("text", PROSE)
def test_prose_stays_prose(kind, text):
    response = read(model(kind), text)
    assert response.message == A(text)
    assert response.problems == ()
    assert response.notes == ()


@pytest.mark.parametrize("kind", ["object", "bare", "function", "pairs", "python"])
def test_no_ordinary_reply_of_the_corpus_gains_a_call_or_a_problem(corpus, kind):
    tok = model(kind)
    replies = 0
    for path in sorted(corpus.glob("text/conversations-*.jsonl")):
        for line in path.read_bytes().splitlines():
            chat = json.loads(line)
            for message in chat["messages"]:
                if message["role"] == "assistant" and message["content"] and "tool_calls" not in message:
                    response = tok.parse_response(message["content"] + "<|end|>", tools=chat.get("tools") or TOOLS)
                    assert response.message == A(message["content"])
                    assert response.problems == ()
                    replies += 1
    assert replies > 900


def test_a_value_may_hold_a_marker():
    for city in ("a </arg> b", "a\n</fn>\n</c> b", "<arg n>\nx\n</arg>\ny"):
        response = read(model("function"), f"<c><fn=weather><arg=city>\n{city}\n</arg></fn></c>")
        assert functions(response) == [{"name": "weather", "arguments": {"city": city}}]
        assert response.problems == ()


def test_a_bare_format_has_calls_inside_text_but_not_inside_an_answer_in_json():
    tok = with_template(
        "{{ tools | tojson if tools }}"
        + CHATML.replace("{{ m.content }}", "{{ m.tool_calls[0].function | tojson if m.tool_calls else m.content }}")
    )
    assert functions(read(tok, f"Here: {JSON}")) == [OSLO]
    plan = json.dumps({"steps": [OSLO]})
    assert read(tok, plan).message == A(plan)


def test_an_opener_that_only_the_instructions_state():
    tok = model("bare", instructions='Call tools as run[{"name": NAME, "parameters": ARGUMENTS}, ...]')
    response = read(tok, f"Sure.\nrun[{JSON}, {json.dumps(ROME)}]")
    assert functions(response) == [OSLO, ROME]
    assert response.message["content"] == "Sure."
    assert response.problems == ()


def test_a_call_that_the_template_never_prints_is_no_answer():
    tok = with_template(CHATML)
    reply = '<|tool_call_start|>[weather(city="Oslo")]<|tool_call_end|><|end|>'
    assert "'<|tool_call_start|>'" in tok.parse_response(reply).problems[0]
    assert tok.parse_response(reply, tools=[]).problems == ()


# --- Reasoning ---


def test_a_repeated_marker_of_reasoning():
    for response in (
        read(fixture(), "<think>Hm</think>Hi", chat_template_kwargs={"think": True}),
        read(fixture(), "<think><think>Hm</think>Hi"),
        read(fixture(), "<think>Hm</think>\n</think>Hi"),
    ):
        assert response.message == A("Hi", reasoning_content="Hm")
        assert kinds(response) == ["repeated_marker"]


def test_a_call_ends_open_reasoning_only_if_the_reply_stops_there():
    response = read(model("object"), f"<think>Hm\n<c>{JSON}</c>")
    assert functions(response) == [OSLO]
    assert response.message["reasoning_content"] == "Hm"
    assert kinds(response) == ["call_in_reasoning"]
    assert response.problems == ()
    drafted = read(model("object"), f"<think>Say <c>{JSON}</c>? No.</think>Hi")
    assert drafted.message == A("Hi", reasoning_content=f"Say <c>{JSON}</c>? No.")
    assert drafted.problems == ()


# --- What the request asked for ---


@pytest.mark.parametrize("kind", FORMATS)
def test_with_no_tools_or_a_choice_of_none_nothing_is_a_call(kind):
    tok = model(kind)
    text = written(tok, calling({"city": "Oslo"})).removesuffix("<|end|>")
    for response in (read(tok, text, tools=[]), tok.parse_response(text + "<|end|>", tools=[])):
        assert response.message == A(text)
        assert response.problems == ()
    forbidden = read(tok, text, tool_choice="none")
    assert forbidden.message == A(text)
    assert len(forbidden.problems) == 1


def test_a_reply_that_breaks_the_tool_choice():
    tok = model("object")
    tools = [*TOOLS, {"name": "clock"}]
    one = f"<c>{JSON}</c>"
    assert read(tok, one, tools=tools, tool_choice="weather", parallel_tool_calls=False).problems == ()
    assert "requires a call" in read(tok, "Hi", tool_choice="required").problems[0]
    assert "allows only ['clock']" in read(tok, one, tools=tools, tool_choice="clock").problems[0]
    assert "no parallel calls" in read(tok, one * 2, parallel_tool_calls=False).problems[0]


def test_a_prompt_may_be_plain_ids():
    tok = fixture()
    chat = prompt_of(tok, chat_template_kwargs={"think": True})
    for prompt in (chat.ids, chat.ids + tok.encode("So")):
        assert tok.parse_response("Hm</think>Hi<|end|>", prompt=prompt).message == A("Hi", reasoning_content="Hm")
    asked = tok.tokenize_messages([U("What is <think>?")])
    assert tok.parse_response("Hi<|end|>", prompt=asked.ids).message == A("Hi")
