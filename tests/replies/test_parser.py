import json

import pytest
from support import CHATML, PROPERTIES, A, U, calling, fixture, with_template

import hfload

# The same tool with every argument optional, so that a call may be short.
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"properties": PROPERTIES}}}]
ARGUMENTS = {"city": 'São "Paulo", (SP)\n  two', "zip": "12345", "days": 3, "units": ["c", {"f": None}]}
EACH = "{% for key, value in c.arguments.items() %}"
RAW = "{{ value if value is string else value | tojson }}"
# How the calls of one message are written; `calls` are its functions.
FORMATS = {
    "object": "{% for c in calls %}<call>\n{{ c | tojson }}\n</call>{% endfor %}",
    "array": "<|pad|>{{ calls | tojson }}",
    "bare": "{% for c in calls %}{{ {'name': c.name, 'parameters': c.arguments} | tojson }}{% endfor %}",
    "name then json": "{% for c in calls %}<fn={{ c.name }}>{{ c.arguments | tojson }}</fn>{% endfor %}",
    "tagged": "{% for c in calls %}<call>{{ c.name }}"
    + EACH
    + "<key>{{ key }}</key><is>\n"
    + RAW
    + "\n</is>{% endfor %}</call>{% endfor %}",
    "typed and wrapped": "{% for c in calls %}<call>{{ c.name }}"
    + EACH
    + "<arg key={{ key }} type={{ 'string' if value is string else 'number' if value is number else 'array' }} />"
    + "{% if value is string and '\\n' in value %}<![CDATA[{{ value }}]]>{% else %}"
    + RAW
    + "{% endif %}</arg>{% endfor %}</call>{% endfor %}",
    "escaped": "{% for c in calls %}<call>{{ c.name }}"
    + EACH
    + "<key>{{ key }}</key><is>{{ (value if value is string else value | tojson) | e }}</is>"
    + "{% endfor %}</call>{% endfor %}",
    "python": "[{% for c in calls %}{{ c.name }}("
    + EACH
    + "{{ key }}={{ value | tojson }}{{ ', ' if not loop.last }}{% endfor %}){{ ', ' if not loop.last }}{% endfor %}]",
}


ELEMENTS = (
    "{% macro xml(v) %}{% if v is mapping %}{% for k, x in v.items() %}<{{ k }}>{{ xml(x) }}</{{ k }}>{% endfor %}"
    "{% elif v is string or v is number %}{{ v }}{% else %}{% for x in v %}<item>{{ xml(x) }}</item>{% endfor %}"
    "{% endif %}{% endmacro %}{% for c in calls %}<call>[{{ c.name }}]{{ xml(c.arguments) }}</call>{% endfor %}"
)


def model(kind):
    calls = (
        "{% if m.tool_calls %}{% set calls = m.tool_calls | map(attribute='function') | list %}"
        + FORMATS.get(kind, kind)
        + "{% endif %}"
    )
    thought = "{% if m.reasoning_content %}<think>\n{{ m.reasoning_content }}\n</think>\n{% endif %}"
    return with_template(
        "{{ tools | tojson if tools }}" + CHATML.replace("{{ m.content }}", thought + "{{ m.content }}" + calls)
    )


def sampled(tok, reply):
    prompt = tok.tokenize_messages([U("q")], tools=TOOLS)
    return prompt, tok.encode(tok.render([U("q"), reply], tools=TOOLS).removeprefix(prompt.text).rstrip())


def functions(message):
    return [call["function"] for call in message.get("tool_calls", [])]


def parse(text, tok=None, **options):
    tok = tok or fixture()
    return tok.parse_response(tok.encode(text), prompt=tok.tokenize_messages([U("q")], tools=TOOLS, **options))


@pytest.mark.parametrize("kind", FORMATS)
def test_reads_back_what_the_template_writes(kind):
    tok, reply = model(kind), calling(ARGUMENTS, {}, content="One moment.") | {"reasoning_content": "Hm,\nwell."}
    prompt, ids = sampled(tok, reply)
    for response in (
        tok.parse_response(ids, prompt=prompt),
        tok.parse_response(tok.decode(ids, include_special=True), tools=TOOLS),
    ):
        assert functions(response.message) == functions(reply)
        assert response.complete
        assert response.problems == ()
        assert response.message["content"] == "One moment."
        assert response.message["reasoning_content"] == "Hm,\nwell."
        assert sampled(tok, response.message)[1] == ids
        assert sampled(tok, response.to_openai())[1] == ids


@pytest.mark.parametrize("kind", FORMATS)
def test_a_call_cut_anywhere_never_raises_and_never_vanishes(kind):
    tok = model(kind)
    prompt, ids = sampled(tok, calling({"city": "Paris", "days": 3}))
    for end in range(len(ids)):
        response = tok.parse_response(ids[:end], prompt=prompt)
        text = tok.decode(ids[:end], include_special=True)
        assert not response.complete
        assert response.text == text
        if "tool_calls" in response.message or end == len(ids) - 1:  # by then only the stop token is missing
            assert functions(response.message) == [{"name": "weather", "arguments": {"city": "Paris", "days": 3}}]
        else:
            assert response.message["content"] == text


def test_stream_is_prompt_and_leaks_no_half_marker():
    tok = model("name then json")
    prompt, ids = sampled(tok, calling({"city": "x"}, content="a < b"))
    parser = tok.response_parser(prompt=prompt)
    deltas = [parser.push(id) for id in ids]
    assert "".join(delta.content for delta in deltas[: len(tok.encode("a < b"))]) == "a < b"
    assert "".join(delta.content for delta in deltas) == "a < b"
    wire = [call for delta in deltas for call in delta.to_openai().get("tool_calls", [])]
    assert [(call["index"], call["function"]["arguments"]) for call in wire] == [(0, '{"city": "x"}')]


def test_the_prompt_may_have_opened_the_reasoning_or_the_reply():
    assert parse("hm</think>ok<|end|>", variables={"think": True}).message == A("ok", reasoning_content="hm")
    assert parse("about <think> tags<|end|>").message == A("about <think> tags")
    prefilled = fixture().tokenize_messages([U("q"), A("<think>so")], continue_final_message=True)
    assert fixture().parse_response(" on</think>ok<|end|>", prompt=prefilled).message == A(
        "ok", reasoning_content="so on"
    )


def test_a_control_marker_counts_only_as_its_token():
    tok, text = model("array"), '<|pad|>[{"name": "weather", "arguments": {}}]<|end|>'
    response = tok.parse_response(tok.encode(text, allowed_special=()), tools=TOOLS)
    assert response.message == A(text)
    assert not response.complete
    assert functions(tok.parse_response(tok.encode(text), tools=TOOLS).message) == functions(calling({}))


@pytest.mark.parametrize(
    ("text", "problem", "calls"),
    [
        ('ok <call>{"name": "weather", "argu', "cut off", 0),
        ('<call>{oops}</call><call>{"name": "weather", "arguments": {}}</call><|end|>', "malformed", 1),
        ('<call>{"name": "wether", "arguments": {}}</call><|end|>', "not one of the tools", 1),
        ('<call>{"name": "weather", "arguments": {"days": "many"}}</call><|end|>', "does not fit its schema", 1),
        ('<call>{"name": "weather", "arguments": {}} and<|end|>', "not closed", 0),
        ('<call>{"name": "", "arguments": {}}</call><|end|>', "malformed", 0),
        ('<call>{"name": "weather", "arguments": {"units": [NaN]}}</call><|end|>', "NaN is not JSON", 0),
        ('So {"name": "weather", "arguments": {}}</call><|end|>', "holds '</call>'", 0),
        ("Hi<|turn|>user<|end|>", "holds '<|turn|>'", 0),
        ("Hi<|end|>\n<|turn|>user\nmore<|end|>", "follows the stop token", 0),
        ('<call>{"name": "weather", "arguments": {"city": "\\ud800"}}</call><|end|>', "half of a character", 0),
        ("<call>" + "[" * 5000 + "<|end|>", "malformed", 0),
    ],
)
def test_problems(text, problem, calls):
    response = parse(text)
    assert problem in response.problems[0]
    assert len(functions(response.message)) == calls
    assert response.text == text


@pytest.mark.parametrize("number", ["1e999", "-1e999", "9" * 320 + ".0"], ids=["large", "negative", "long"])
@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("object", '<call>{"name": "weather", "arguments": {"units": [NUMBER]}}</call>'),
        ("object", '<call>{"name": "weather", "arguments": "{\\"days\\": NUMBER}"}</call>'),
        ("object", '<call>{"name": "weather", "arguments": {"days": "NUMBER"}}</call>'),
        ("python", "[weather(days=NUMBER)]"),
        ("tagged", "<call>weather<key>days</key><is>NUMBER</is></call>"),
        ("tagged", "<call>weather<key>units</key><is>[NUMBER]</is></call>"),
        (ELEMENTS, "<call>[weather]<days>NUMBER</days></call>"),
    ],
    ids=["json", "json as text", "quoted", "python", "tagged", "tagged list", "elements"],
)
def test_a_number_that_is_not_finite_is_a_problem(kind, text, number):
    response = parse(text.replace("NUMBER", number) + "<|end|>", model(kind))
    assert len(response.problems) == 1
    assert "Infinity" not in json.dumps(response.to_openai())
    assert number in json.dumps(response.to_openai())
    assert parse(text.replace("NUMBER", "1e2") + "<|end|>", model(kind)).problems == ()


def test_raw_text_that_would_be_an_infinite_number_stays_text():
    response = model("tagged").parse_response("<call>checkout<key>commit</key><is>1e999</is></call><|end|>")
    assert functions(response.message) == [{"name": "checkout", "arguments": {"commit": "1e999"}}]


def test_a_finished_parser_takes_no_more_ids():
    parser = fixture().response_parser()
    for id in fixture().encode("Hi<|end|>more"):
        parser.push(id)
    parser.finish()
    assert not parser.finish()
    assert len(parser.response.problems) == 1
    with pytest.raises(hfload.ArgumentError, match="has finished"):
        parser.push(0)


def test_python_is_never_evaluated_and_json_answers_are_not_calls():
    response = parse('[weather(city=__import__("os").getcwd())]<|end|>', model("python"))
    assert functions(response.message) == []
    assert "not a literal" in response.problems[0]
    for answer in ({"name": "Bob", "age": 3}, {"name": "Bob", "parameters": "175B"}):
        response = parse(json.dumps(answer) + "<|end|>", model("bare"))
        assert json.loads(response.message["content"]) == answer
        assert response.problems == ()


def test_a_format_that_cannot_be_learned():
    tok = with_template("{{ tools | tojson }}" + CHATML)
    with pytest.raises(hfload.ReplyFormatError, match="cannot be learned"):
        parse("x", tok)
    assert tok.parse_response("Hi<|end|>", tools=[]).message == A("Hi")


def test_padding_after_the_stop_is_no_problem():
    response = parse("Hi<|end|>\n<|pad|><|pad|>")
    assert response.message == A("Hi")
    assert response.problems == ()


def test_a_value_that_is_not_closed_does_not_swallow_the_next():
    response = parse("<call>weather<key>city</key><is>Oslo<key>other</key><is>3</is></call><|end|>", model("tagged"))
    assert functions(response.message) == []
    assert "does not end" in response.problems[0]


def test_nested_elements():
    tok = model(ELEMENTS)
    reply = calling({"zip": "12345", "days": 3, "units": ["c", {"f": 1}]}, {"city": "", "units": []})
    prompt, ids = sampled(tok, reply)
    response = tok.parse_response(ids, prompt=prompt)
    assert functions(response.message) == functions(reply)
    assert response.problems == ()


def test_a_call_that_follows_the_token_that_ends_a_text():
    tok = model("{% for c in calls %}<|end|><|turn|>call {{ c | tojson }}{% endfor %}")
    prompt, ids = sampled(tok, calling({"days": 1}))
    assert functions(tok.parse_response(ids, prompt=prompt).message) == functions(calling({"days": 1}))
    assert parse("Hi<|end|>", tok).message == A("Hi")
    assert parse("Hi<|end|>", tok).complete


def test_the_space_that_sentencepiece_adds_after_a_token_is_no_part_of_the_reply():
    tok = fixture("sentencepiece", "{% for m in messages %}{{ m.content }}</s>{% endfor %}")
    prompt = tok.tokenize_messages([U("q")])
    ids = tok.tokenize_messages([U("q"), A("the fox")]).ids[len(prompt.ids) :]
    assert tok.id_to_token(ids[0]).startswith("▁")
    assert tok.parse_response(ids, prompt=prompt).message == A("the fox")


def test_text_after_a_closing_tag_that_is_no_token():
    tok = with_template(
        "{% for m in messages %}<{{ m.role }}>{{ m.content }}</{{ m.role }}>{% endfor %}{{ '<assistant>' if "
        "add_generation_prompt }}"
    )
    ids, parser = tok.encode("Hi</assistant>more"), tok.response_parser()
    for id in ids:
        parser.push(id)
    parser.finish()
    assert parser.response == tok.parse_response(ids)
    assert parser.response.message == A("Hi")
    assert "'more'" in parser.response.problems[0]


def test_a_prefill_that_spells_a_stop_token():
    tok = fixture()
    prompt = tok.tokenize_messages([U("q"), A("Say <|end|> and")], continue_final_message=True)
    response = tok.parse_response(tok.encode(" stop<|end|>"), prompt=prompt)
    assert response.message == A("Say <|end|> and stop")
    assert response.problems == ()
