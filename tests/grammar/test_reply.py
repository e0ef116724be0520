"""The grammars of whole replies in each engine, on a small template for each kind of body."""

import json
from itertools import permutations

import pytest
from grammar.templates import (
    CHANNELS,
    COMMA,
    PAIRS,
    TEMPLATES,
    functions,
    has_two_readings,
    having,
    template,
    tool,
    written,
)
from support import CHATML, TOOLS, A, U, call, fixture

import hfload

TRIP = {
    "title": "St. John's <b> & é東",
    "days": 3,
    "is_paid": True,
    "unit": "a.b*",
    "stops": [{"place": "Oslo", "by": "sea", "nights": 2}, {"place": "Rome"}],
    "home": {"place": "Bergen"},
}
OSLO = '<c>{"name": "weather", "arguments": {"city": "Oslo"}}</c>'
YES_OR_NO = {"type": "object", "properties": {"yes": {"type": "boolean"}}, "required": ["yes"]}

each_kind = pytest.mark.parametrize("kind", TEMPLATES)


# --- Each kind of body ---


@each_kind
def test_it_takes_the_templates_own_calls_and_no_wrong_ones(model, trip, kind):
    tools = [tool("plan", trip.model_json_schema()), tool("ping")]
    engine, chat = model(TEMPLATES[kind], tools)
    tok = engine.tok
    grammar = engine.grammar(chat, tool_choice="required")
    plan = call(TRIP, name="plan")
    ping = call({}, id="abcdefghj", name="ping")
    assert engine.takes(grammar, written(tok, tools, plan))
    assert engine.takes(grammar, written(tok, tools, ping))
    assert engine.takes(grammar, written(tok, tools, plan, ping, reasoning_content="So."))
    assert not engine.takes(grammar, "Hello<|end|>")
    assert not engine.takes(grammar, written(tok, tools, call({}, name="pong")))
    for wrong in ({"days": "three"}, {"days": 31}, {"unit": "aXb"}, {"more": 1}, {"home": {"by": "sea"}}):
        assert not engine.takes(grammar, written(tok, tools, call(TRIP | wrong, name="plan"))), wrong
    assert not engine.takes(grammar, written(tok, tools, call({"title": "No days"}, name="plan")))

    assert not engine.takes(engine.grammar(chat, "required", parallel_calls=False), written(tok, tools, plan, ping))
    assert engine.takes(engine.grammar(chat, "ping"), written(tok, tools, ping))
    assert not engine.takes(engine.grammar(chat, "ping"), written(tok, tools, plan))

    auto = engine.grammar(chat)
    assert engine.takes(auto, "Hello, [you] {there} <b>.<|end|>")
    assert engine.takes(auto, written(tok, tools, plan, content="I will plan."))
    assert not engine.takes(auto, written(tok, tools, call({"title": "No days"}, name="plan")))


@pytest.mark.parametrize("tool_choice", ["plan", "auto"])
@pytest.mark.parametrize("source", [*TEMPLATES.values(), CHANNELS], ids=[*TEMPLATES, "channels"])
def test_random_walks_are_read_back_as_valid_calls(model, trip, source, tool_choice):
    engine, chat = model(source, [tool("plan", trip.model_json_schema()), tool("ping")])
    grammar = engine.grammar(chat, tool_choice)
    plans = []
    for ids in engine.walks(grammar, range(4)):
        response = engine.tok.parse_response(ids, prompt=chat)
        if response.problems and has_two_readings(engine.tok, response):
            continue
        assert response.problems == (), response.text
        assert functions(response) or tool_choice == "auto"
        plans += [function["arguments"] for function in functions(response) if function["name"] == "plan"]
    assert plans or tool_choice == "auto"
    for arguments in plans:
        trip.model_validate(arguments)


@each_kind
@pytest.mark.parametrize(
    "schema",
    [{"type": "string"}, {"type": "string", "minLength": 1}, {"type": "string", "maxLength": 40}, {}],
    ids=["plain", "least", "most", "any"],
)
def test_a_string_may_spell_a_token_and_the_reply_cannot_stop_in_it(model, kind, schema):
    tools = [tool("say", having(text=schema))]
    engine, chat = model(TEMPLATES[kind], tools)
    grammar = engine.grammar(chat, "required")
    for text in ("f <| x", "</think>", "a<|b|>", "<|turn|>"):
        whole = engine.tok.tokenize_messages(
            [U("q"), A("", tool_calls=[call({"text": text}, name="say")])], tools=tools
        )
        ids = whole.ids[len(chat.ids) :]
        assert engine.takes(grammar, ids), text
        assert functions(engine.tok.parse_response(ids, prompt=chat))[0]["arguments"] == {"text": text}
    reply = written(engine.tok, tools, call({"text": "one two"}, name="say"))
    assert not engine.takes(grammar, reply.partition("two")[0] + "<|end|>")


@each_kind
def test_arguments_come_in_any_order_and_none_twice(model, kind):
    tools = [tool("page", having(**{key: {"type": "integer"} for key in "abc"}) | {"required": ["a", "b"]})]
    engine, chat = model(TEMPLATES[kind], tools)
    grammar = engine.grammar(chat, "required")
    for keys in permutations("abc"):
        assert engine.takes(grammar, written(engine.tok, tools, call(dict.fromkeys(keys, 1), name="page")))
    twice = written(engine.tok, tools, call(dict.fromkeys("abcx", 1), name="page")).replace("x", "c")
    assert not engine.takes(grammar, twice)


def test_of_very_many_keys_none_that_is_required_is_left_out(model):
    required, optional = [f"r{n}" for n in range(20)], [f"o{n}" for n in range(20)]
    schema = having(**{key: {"type": "integer"} for key in required + optional}) | {"required": required}
    engine, chat = model(CHATML, tools=None)
    grammar = engine.grammar(chat, json_schema=schema)
    mixed = [key for pair in zip(reversed(optional), required, strict=True) for key in pair]
    assert engine.takes(grammar, json.dumps(dict.fromkeys(mixed, 1)) + "<|end|>")
    assert engine.takes(grammar, json.dumps(dict.fromkeys(reversed(mixed), 1)) + "<|end|>")
    assert engine.takes(grammar, json.dumps(dict.fromkeys([*required[:18], "r19", "r18"], 1)) + "<|end|>")
    for keys in (mixed[:-1], required[1:], required[:0:-1]):
        assert not engine.takes(grammar, json.dumps(dict.fromkeys(keys, 1)) + "<|end|>")
    assert not engine.takes(grammar, json.dumps(dict.fromkeys(required, 1)).replace("r19", "r0") + "<|end|>")


def test_a_tool_with_a_faulty_schema_keeps_none_from_being_called(model):
    loose = having(a={"$ref": "#/components/schemas/Gone"}, b={"type": "any"}, c={"type": "integer"})
    tools = [tool("loose", loose), tool("skill", having(name={"enum": []})), *TOOLS]
    engine, chat = model(TEMPLATES["json"], tools)
    grammar = engine.grammar(chat)
    assert engine.takes(grammar, f"{OSLO}<|end|>")
    assert engine.takes(grammar, written(engine.tok, tools, call({"a": [1], "b": "x", "c": 1}, name="loose")))
    assert not engine.takes(grammar, written(engine.tok, tools, call({"a": [1], "b": "x", "c": "x"}, name="loose")))
    assert not engine.takes(grammar, written(engine.tok, tools, call({"name": "x"}, name="skill")))
    with pytest.raises(hfload.ArgumentError, match="tool 'skill': no value fits"):
        engine.grammar(chat, "skill")


@pytest.mark.parametrize(
    ("source", "code"),
    [
        (TEMPLATES["python"], "open('f', mode='w')"),
        (TEMPLATES["python"], "[f(g(1), 'a\\n',\n  b=h('c', d=2)), print('a')]"),
        (TEMPLATES["tagged"], 'if "<p=" in text:\n    pass'),
        (
            TEMPLATES["tagged"].replace("<c>", "<|a|>").replace("</c>", "<|b|>"),
            "Write <|a|><fn=run><p=code>\n1\n</p></fn><|b|> to run it.",
        ),
    ],
    ids=["call", "nested calls", "mention", "quoted call"],
)
def test_code_may_hold_what_looks_like_the_end_of_its_value(model, source, code):
    tools = [tool("run", having(code={"type": "string"}, times={"type": "integer"}))]
    engine, chat = model(source, tools)
    for times in (2, "two"):
        made = call({"code": code, "times": times}, name="run")
        ids = engine.tok.tokenize_messages([U("q"), A("", tool_calls=[made])], tools=tools).ids[len(chat.ids) :]
        assert functions(engine.tok.parse_response(ids, prompt=chat)) == [made["function"]]
        assert engine.takes(engine.grammar(chat), ids) == (times == 2)


def test_a_string_in_the_other_quotes_has_escapes(model):
    engine, chat = model(TEMPLATES["python"])
    reply = r'<|a|>[weather(city="print(\"a\", end=1)")]<|b|><|end|>'
    assert engine.takes(engine.grammar(chat), reply)
    [function] = functions(engine.tok.parse_response(engine.ids_of(reply), prompt=chat))
    assert function["arguments"] == {"city": 'print("a", end=1)'}


def test_an_element_with_plain_tags_may_hold_others(model):
    engine, chat = model(TEMPLATES["elements"].replace("<|q|>", ""))
    assert engine.takes(engine.grammar(chat), "<|a|>weather:<city>a <b>c</b></city><|b|><|end|>")
    assert not engine.takes(engine.grammar(chat), "<|a|>weather:<city>a</city>b</city><|b|><|end|>")


def test_a_value_may_end_without_the_line_break_before_its_closing_tag(model):
    engine, chat = model(TEMPLATES["tagged"])
    grammar = engine.grammar(chat)
    assert engine.takes(grammar, "<c><fn=weather><p=city>\nOslo</p></fn></c><|end|>")
    assert not engine.takes(grammar, "<c><fn=weather><p=city>\nOslo\n</p><p>\n3\n</p></fn></c><|end|>")


@each_kind
def test_names_keys_and_values_stay_literal_text(model, kind):
    values = ["a|b", ".*", "⟨name⟩", "7", "é(", "x\\d"]
    if kind == "python":
        values.pop()  # its template escapes nothing, so a backslash has two readings
    tools = [tool("v1.2-get", having(**{"$ref": {"enum": values}, "a.b+": {"const": 7}}))]
    engine, chat = model(TEMPLATES[kind], tools)
    tok = engine.tok
    grammar = engine.grammar(chat, "required")
    for value in values:
        reply = written(tok, tools, call({"$ref": value, "a.b+": 7}, name="v1.2-get"))
        assert engine.takes(grammar, reply), reply
    reply = written(tok, tools, call({"$ref": "a|b", "a.b+": 7}, name="v1.2-get"))
    for right, wrong in (("v1.2", "v1x2"), ("v1.2", "v3.2"), ("a.b+", "axb"), ("a|b", "a")):
        assert not engine.takes(grammar, reply.replace(right, wrong))


@each_kind
def test_recursive_and_free_values(model, kind):
    node = {"type": "object", "properties": {"next": {"$ref": "#/definitions/a~1b"}, "n": {"type": "integer"}}}
    parameters = having(list={"$ref": "#/definitions/a~1b"}, other={"type": "array"}) | {"definitions": {"a/b": node}}
    tools = [tool("link", parameters)]
    engine, chat = model(TEMPLATES[kind], tools)
    grammar = engine.grammar(chat, "required")
    arguments = {"list": {"next": {"next": {"n": 1}}}, "other": ["a", 2]}
    assert engine.takes(grammar, written(engine.tok, tools, call(arguments, name="link")))
    assert not engine.takes(grammar, written(engine.tok, tools, call(arguments | {"list": {"n": "x"}}, name="link")))


def test_a_marker_must_be_the_token_and_not_its_spelling(model):
    engine, chat = model(TEMPLATES["json after a head"])
    grammar = engine.grammar(chat, "required")
    rest = engine.ids_of('weather<|q|>{"city": "Oslo"}<|b|><|end|>')
    assert engine.takes(grammar, engine.ids_of("<|a|>") + rest)
    assert not engine.takes(grammar, engine.ids_of("<|a") + engine.ids_of("|>") + rest)


def test_a_call_in_a_channel_may_name_its_recipient_last(model):
    engine, chat = model(CHANNELS)
    grammar = engine.grammar(chat)
    reasoning = "<|a|>mind<|b|>Hm.<|q|><|turn|>assistant"
    for header in (" to=tools.weather<|a|>notes json", "<|a|>notes to=tools.weather <|constrain|>json"):
        assert engine.takes(grammar, reasoning + header + '<|b|>{"city": "Oslo"}<|end|>')
    assert engine.takes(grammar, reasoning + "<|a|>final<|b|>Hi<|end|>")
    assert not engine.takes(grammar, reasoning + "Hi<|end|>")


def test_whitespace_after_a_call_does_not_rule_out_the_next(model):
    engine, chat = model(TEMPLATES["json"])
    assert engine.takes(engine.grammar(chat), f"{OSLO}\n{OSLO}\n<|end|>")


def test_an_answer_need_not_start_with_the_templates_own_word(model):
    engine, chat = model(template("<c>{{ f | tojson }}</c>", text="{{ 'Reply:' if not m.tool_calls }}{{ m.content }}"))
    assert engine.takes(engine.grammar(chat), "Reply:Hi<|end|>")
    assert engine.takes(engine.grammar(chat), "Hi<|end|>")


def test_a_bare_call_may_follow_llamas_token(model):
    engine, chat = model(template("{{ f | tojson }}"))
    grammar = engine.grammar(chat)
    assert engine.takes(grammar, '<|python_tag|>{"name": "weather", "arguments": {"city": "Oslo"}}<|end|>')
    assert not engine.takes(grammar, "<|python_tag|>Hi<|end|>")


def test_a_call_may_be_written_as_the_instructions_ask(model):
    instructions = """{{ 'Call with run[{"name": ..., "arguments": ...}]' if tools }}"""
    engine, chat = model(instructions + template("{{ f | tojson }}" + COMMA))
    grammar = engine.grammar(chat)
    oslo = '{"name": "weather", "arguments": {"city": "Oslo"}}'
    assert engine.takes(grammar, f"run[{oslo}, {oslo}]<|end|>")
    assert engine.takes(grammar, f"{oslo}<|end|>")
    assert not engine.takes(grammar, "run[]<|end|>")


# --- Where the prompt has left the reply ---


@pytest.mark.parametrize(
    ("start", "taken", "refused"),
    [
        ("", ["", "<think>Hm.</think>\n\n"], ["Hm.</think>", "<think>Hm.", "Well. "]),
        ("<think>\n", ["Hm.</think>"], ["", "<think>Hm.</think>"]),
        ("<think></think>", [""], ["<think>Hm.</think>", "Hm.</think>"]),
    ],
    ids=["allowed", "opened", "closed"],
)
def test_reasoning_comes_first_as_the_prompt_has_it(model, start, taken, refused):
    engine, chat = model(TEMPLATES["json"], variables={"start": start})
    grammars = {
        OSLO: engine.grammar(chat, "required"),
        '{"yes": true}': engine.grammar(chat, "none", json_schema=YES_OR_NO),
    }
    for reply, grammar in grammars.items():
        for reasoning in taken:
            assert engine.takes(grammar, f"{reasoning}{reply}<|end|>")
        for reasoning in refused:
            assert not engine.takes(grammar, f"{reasoning}{reply}<|end|>")


@pytest.mark.parametrize("start", ["", "<think>\n", "<think></think>"])
def test_a_grammar_after_the_reasoning_has_none(model, start):
    engine, chat = model(TEMPLATES["json"], variables={"start": start})
    grammar = engine.grammar(chat, "required", after_reasoning=True)
    assert engine.takes(grammar, f"\n\n{OSLO}<|end|>")
    assert not engine.takes(grammar, f"Hm.</think>{OSLO}<|end|>")
    assert not engine.takes(grammar, f"<think>Hm.</think>{OSLO}<|end|>")


def test_a_prefill_is_continued(model):
    engine, chat = model(TEMPLATES["json"], messages=[U("q"), A("Let me")], continue_final_message=True)
    assert engine.takes(engine.grammar(chat), f" look.{OSLO}<|end|>")
    assert engine.takes(engine.grammar(chat, "required"), f"{OSLO}<|end|>")
    assert not engine.takes(engine.grammar(chat), "<think>Hm.</think>Hi<|end|>")

    thinking = [U("q"), A("", reasoning_content="Let me")]
    engine, chat = model(TEMPLATES["json"], messages=thinking, continue_final_message="reasoning_content")
    assert engine.takes(engine.grammar(chat, "required"), f" look.</think>{OSLO}<|end|>")
    assert not engine.takes(engine.grammar(chat, "required"), f"{OSLO}<|end|>")


@pytest.mark.parametrize("name", ["tokenizer-json", "tiktoken"])
def test_a_rollout_is_forced_in_each_round(engine_for, name):
    engine = engine_for(fixture(name))
    tok = engine.tok
    chat = tok.tokenize_messages([U("q")], tools=[tool("say", having(text={"type": "string"}))])
    for seed in range(3):
        sampled = engine.walk(engine.grammar(chat, "required", parallel_calls=False), seed)
        response = tok.parse_response(sampled, prompt=chat)
        [made] = response.message["tool_calls"]
        assert response.problems == ()
        chat = tok.extend(chat, sampled, [{"role": "tool", "tool_call_id": made["id"], "content": "Done"}])


# --- JSON answers ---


@pytest.mark.parametrize("name", ["tokenizer-json", "sentencepiece", "tiktoken"])
def test_random_json_answers_fit_their_schema(engine_for, trip, name):
    engine = engine_for(fixture(name))
    chat = engine.tok.tokenize_messages([U("q")])
    grammar = engine.grammar(chat, json_schema=trip.model_json_schema())
    walks = engine.walks(grammar, range(10))
    assert walks
    for ids in walks:
        response = engine.tok.parse_response(ids, prompt=chat)
        assert response.problems == ()
        trip.model_validate(json.loads(response.message["content"]))


def test_with_tools_and_a_schema_the_reply_is_either(model):
    engine, chat = model(TEMPLATES["json"])
    grammar = engine.grammar(chat, json_schema=YES_OR_NO)
    assert engine.takes(grammar, '{\n  "yes": false\n}<|end|>')
    assert engine.takes(grammar, f"{OSLO}<|end|>")
    assert not engine.takes(grammar, "No<|end|>")
    assert not engine.takes(engine.grammar(chat, "none"), f"{OSLO}<|end|>")


@pytest.mark.parametrize(
    ("schema", "taken", "refused"),
    [
        ({"allOf": [having(a={"type": "number"}), having(a={"type": "integer"}, b={})]}, {"a": 1, "b": []}, {"a": 1}),
        ({"type": "integer", "minimum": 0, "exclusiveMinimum": True, "enum": None}, 1, 0),
        ({"properties": {"a": {"type": "null", "required": True}}}, {"a": None}, {}),
        ({"type": "string", "nullable": True}, None, 1),
        ({"oneOf": [{"const": None}, {"enum": [[1], "<|turn|>"]}]}, [1], [2]),
        ({"type": "array", "items": {"type": "null"}, "minItems": 2}, [None, None], [None]),
        ({"type": "array", "prefixItems": [{"$ref": "#/$defs/a"}], "$defs": {"a": {"const": 1}}}, [1], [2]),
        ({"type": "object", "additionalProperties": {"type": "integer"}}, {"a b": 1, "c": 2}, {"a": "b"}),
        ({"properties": {"a": {"const": 1}}, "dependentRequired": {"a": ["b"]}}, {"a": 1, "b": 2}, [1]),
        ({"type": "object"}, {"a": {"b": [1]}}, []),
        ({"properties": {"a": {}, "b": {}, "c": {}, "d": False}}, {"a": 1, "c": 1}, {"d": 1}),
        ({"type": "string", "minLength": 2}, "a\n<b", "a"),
        ({"type": "string", "maxLength": 2}, "東a", "abc"),
        ({"type": "string", "format": "date"}, "2026-01-02", "today"),
        ({"type": "array", "items": {"$ref": "other.json"}}, [{"a": 1}], {"a": 1}),
        ({"type": "array", "items": {"allOf": [{"anyOf": [{}, {}]}] * 30}}, [{"a": 1}], {"a": 1}),
        ({"type": "string", "pattern": "^https?://"}, "http://a", "ftp://a"),
        ({"type": "string", "pattern": r"^[^\W\d]+$"}, "é", "1"),
        ({"type": "number", "maximum": 0}, -0.0, 0.1),
        ({"type": "integer", "enum": [1.0]}, 1, 2),
        ({"type": "object", "properties": {}}, {"a": 1}, 1),
        ({"const": {"a": {}}}, {"a": {}}, {"a": {"b": 1}}),
        ({"type": "string", "pattern": "b+c"}, 'a"bbcd', "abd"),
        ({"type": "number", "exclusiveMinimum": -90, "maximum": 90}, 59.9138688, 90.0001),
        ({"type": "integer", "minimum": 0, "maximum": 2**64 - 1}, 2**64 - 1, 2**64),
        ({"type": "array", "items": {"$ref": "#"}}, [[[[[[[[]]]]]]]], [[[[[[[[1]]]]]]]]),
    ],
)
def test_keywords(model, schema, taken, refused):
    engine, chat = model(CHATML, tools=None)
    grammar = engine.grammar(chat, json_schema=schema)
    assert engine.takes(grammar, json.dumps(taken, ensure_ascii=False) + "<|end|>")
    assert not engine.takes(grammar, json.dumps(refused) + "<|end|>")


# --- Options, and what is kept ---


def test_options_default_to_the_requests(load):
    tok = load(TEMPLATES["json"])
    body = {"messages": [U("q")], "tools": TOOLS}
    plain = tok.tokenize_request(body)
    asking = tok.tokenize_request(body | {"tool_choice": "required", "parallel_tool_calls": False})
    assert tok.structural_tag(asking) == tok.structural_tag(plain, "required", parallel_calls=False)
    assert tok.structural_tag(asking) != tok.structural_tag(plain)
    assert tok.structural_tag(asking, "auto", parallel_calls=True) == tok.structural_tag(plain)


def test_the_tag_is_the_callers_own_plain_json(load):
    tok = load(TEMPLATES["json"])
    chat = tok.tokenize_messages([U("q")], tools=TOOLS)
    tag = tok.structural_tag(chat)
    text = json.dumps(tag)
    assert json.loads(text) == tag
    tag["format"].clear()
    assert json.dumps(tok.structural_tag(chat)) == text


def test_a_schema_that_refers_to_itself_often_stays_small():
    tok = fixture()
    schema = {"type": "object", "properties": {f"key{n}": {"$ref": "#"} for n in range(8)}}
    assert len(json.dumps(tok.structural_tag(tok.tokenize_messages([U("q")]), json_schema=schema))) < 250_000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tool_choice": "wether"}, "did you mean 'weather'"),
        ({"parallel_calls": "no"}, "pass True or False"),
        ({"json_schema": "{}"}, "pass a dict"),
        ({"json_schema": {"name": "a", "schema": {}}}, "pass the schema inside it"),
        ({"json_schema": {"enum": {1}}}, "not JSON data"),
        ({"json_schema": {"type": "text"}}, "json_schema: the type 'text' is not known"),
        ({"after_reasoning": 1}, "pass True or False"),
        ({"json_schema": {"$ref": "#/$defs/Gone"}}, "leads nowhere"),
        ({"json_schema": {"$ref": "#"}}, "defined only by itself"),
        ({"json_schema": {"minItems": 2, "maxItems": 1}}, "no value fits"),
        ({"json_schema": {"minItems": -1}}, "make it 0 or more"),
        ({"json_schema": {"required": [1]}}, "a list of keys"),
        ({"json_schema": {"enum": []}}, "no value fits"),
        ({"json_schema": {"properties": {"a": "string"}}}, "'string' is not a JSON schema"),
        ({"json_schema": {"maxItems": "3"}}, "maxItems is '3'"),
    ],
)
def test_unusable_options(options, message):
    tok = fixture()
    with pytest.raises(hfload.ArgumentError, match=message):
        tok.structural_tag(tok.tokenize_messages([U("q")], tools=TOOLS), **options)


def test_prompts_where_no_grammar_can_start():
    tok = fixture()
    with pytest.raises(hfload.ArgumentError, match="pass what tokenize_messages"):
        tok.structural_tag([1, 2])
    with pytest.raises(hfload.ArgumentError, match="add_generation_prompt=True"):
        tok.structural_tag(tok.tokenize_messages([U("q"), A("Hi")]))
    with pytest.raises(hfload.ArgumentError, match="inside a JSON answer"):
        tok.structural_tag(tok.tokenize_messages([U("q"), A("{")], continue_final_message=True), json_schema={})
    with pytest.raises(hfload.ArgumentError, match="inside or after a call"):
        tok.structural_tag(tok.tokenize_messages([U("q"), A("<call>{")], tools=TOOLS, continue_final_message=True))


@pytest.mark.parametrize(
    ("source", "offered", "message"),
    [
        (template("run {{ f.name }}" + PAIRS + " {{ k }} {{ v }}{% endfor %}"), tool("f"), "can be read back"),
        (
            template('<c>{"name": "{{ f.name }}", "with": {{ dict(f.arguments) | tojson | tojson }}}</c>'),
            tool("f"),
            "JSON inside a string",
        ),
        (TEMPLATES["tagged"], tool("a>b"), "'a>b' could not be read back"),
        (TEMPLATES["tagged"], tool("f", having(**{"a>b": {}})), "the key 'a>b'"),
        (TEMPLATES["tagged"], tool("f", having(a={"enum": ["x<p=y"]})), "'<p=' would end it"),
    ],
    ids=["unknown body", "arguments as text", "name", "key", "value"],
)
def test_what_cannot_be_expressed_is_an_error(load, source, offered, message):
    tok = load(source)
    chat = tok.tokenize_messages([U("q")], tools=[offered])
    with pytest.raises(hfload.ReplyFormatError, match=message):
        tok.structural_tag(chat)
    assert tok.structural_tag(chat, tool_choice="none")["type"] == "structural_tag"
