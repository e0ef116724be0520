"""What is learned from a template. Each rule that names a model has a small template here that needs it."""

import json
from dataclasses import asdict

import pytest
from replies.reply_models import with_tokens
from support import CHATML, PROPERTIES, A, U, fixture

import hfload
from hfload.chat.profile import replies
from hfload.chat.profile.reply_format import Brackets, ElementBody, JsonBody, LiteralBody, TaggedBody

# The same tool with every argument optional, so that a call may be short.
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"properties": PROPERTIES}}}]
TOKENS = ["<|a|>", "<|b|>", "<|q|>", "<|stop|>", "/quiet"]
OSLO = {"name": "weather", "arguments": {"city": "Oslo"}}
TEXT = "{{ m.content }}"
PAIRS = "{% for k, v in f.arguments.items() %}"
COMMA = "{{ ', ' if not loop.last }}"
JSON_CALL = "<c>{{ f | tojson }}</c>"


def each_call(text):
    """A template's part that prints this for each call `c`, whose function is `f`."""
    return "{% for c in m.tool_calls or [] %}{% set f = c.function %}" + text + "{% endfor %}"


def if_calls(text, otherwise=""):
    return "{% if m.tool_calls %}" + text + "{% else %}" + otherwise + "{% endif %}"


def if_reasoning(opener, closer, key="reasoning_content"):
    return "{% if m." + key + " %}" + opener + "{{ m." + key + " }}" + closer + "{% endif %}"


def template(reply, header="\n", end="<|end|>"):
    """A template whose assistant writes `reply` between `header` and `end`."""
    return (
        (
            "{{ tools | tojson if tools }}{% for m in messages %}<|turn|>{{ m.role }}{% if m.role == 'assistant' %}"
            + "{{ HEADER }}REPLY{{ END }}{% else %}: {{ m.content }}<|end|>{% endif %}{% endfor %}"
            + "{% if add_generation_prompt %}<|turn|>assistant{{ HEADER }}{% endif %}"
        )
        .replace("HEADER", repr(header))
        .replace("END", repr(end))
        .replace("REPLY", reply)
    )


def load(source):
    return with_tokens(source, TOKENS, special=True)


def format_of(tok):
    return tok._chats.default_profile(has_tools=True).replies


def read(tok, text, tools=TOOLS):
    """The message for a reply that has no problem, with each call as its function. Streaming must agree."""
    prompt = tok.tokenize_messages([U("q")], tools=tools)
    response = tok.parse_response(tok.encode(text), prompt=prompt)
    parser = tok.response_parser(prompt=prompt)
    for id in tok.encode(text):
        parser.push(id)
    parser.finish()
    assert parser.response == response
    assert response.problems == ()
    assert "retyped_value" not in [note.kind for note in response.notes]
    assert response.complete
    message = dict(response.message)
    if "tool_calls" in message:
        message["tool_calls"] = [call["function"] for call in message["tool_calls"]]
    return message


# --- The format is the template's own text ---

BODIES = {
    "json": (
        '{"tool": "{{ f.name }}", "ref": "{{ c.id }}", "with": {{ f.arguments | tojson }}}',
        "",
        JsonBody('{"tool": "⟨name⟩", "ref": "⟨id⟩", "with": ⟨arguments⟩}', ("with",), ("tool",), ("ref",)),
    ),
    "json as text": (
        '{"tool": "{{ f.name }}", "with": {{ (f.arguments if f.arguments is mapping else {}) | tojson | tojson }}}',
        "",
        JsonBody('{"tool": "⟨name⟩", "with": ⟨arguments⟩}', ("with",), ("tool",), arguments_as_text=True),
    ),
    "json after a head": (
        "{{ f.name }} #{{ c.id }}<|q|> {{ f.arguments | tojson }}",
        "⟨name⟩ #⟨id⟩<|q|> ",
        JsonBody("⟨arguments⟩", ()),
    ),
    "literals": (
        "{{ f.name }}(" + PAIRS + "{{ k }} = {{ v | tojson }}" + COMMA + "{% endfor %})",
        "⟨name⟩",
        LiteralBody(Brackets("(", ")"), assignment=" = ", quote='"', separator=", "),
    ),
    "tagged": (
        "{{ f.name }};" + PAIRS + "<k>{{ k }}<{{ 'text' if v is string else 'data' }}> {{ v }}<|q|>{% endfor %}",
        "⟨name⟩",
        TaggedBody(";<k>", "<text> ", "<data> ", "<|q|><k>", "<|q|><|b|>", ";<|b|>"),
    ),
    "elements": (
        "{{ f.name }}:" + PAIRS + "<{{ k }}>{{ v }}</{{ k }}>{% endfor %}",
        "⟨name⟩:",
        ElementBody("<", ">", "</", "<|b|>"),
    ),
}


@pytest.mark.parametrize("kind", BODIES)
def test_a_call_is_learned_as_the_exact_text_around_its_parts(kind):
    call, head, body = BODIES[kind]
    calls = if_calls("<calls> " + each_call("<|a|> " + call + "<|b|>" + COMMA) + " </calls>")
    format = format_of(load(template(TEXT + calls, header=":")))
    after_body = "" if kind in ("tagged", "elements") else "<|b|>"
    assert format.calls.opening == "<calls> <|a|> "
    assert format.calls.openers == ("<calls> <|a|> ",)
    assert format.calls.head == head
    assert format.calls.body == body
    assert format.calls.separator == after_body + ", <|a|> "
    assert format.calls.closer == after_body + " </calls>"
    assert format.stop_tokens == ("<|end|>",)
    assert b"<|a|>" in json.dumps(asdict(format), ensure_ascii=False).encode()  # which a surrogate would fail


@pytest.mark.parametrize(
    ("call", "written"),
    [
        ("<{{ f.name }}>" + PAIRS + "<{{ k }}>{{ v }}</{{ k }}>{% endfor %}</{{ f.name }}>", "<city>Oslo</city>"),
        ("<{{ f.name }}>" + PAIRS + "<p={{ k }}>{{ v }}</p>{% endfor %}</{{ f.name }}>", "<p=city>Oslo</p>"),
    ],
)
def test_an_end_tag_may_repeat_the_name(call, written):
    tok = load(template(TEXT + each_call(f"<c>{call}</c>")))
    text = f"<c><weather>{written}</weather></c><c><weather></weather></c><|end|>"
    assert read(tok, text)["tool_calls"] == [OSLO, {"name": "weather", "arguments": {}}]
    assert tok.parse_response(f"<c><weather>{written}</other></c><|end|>", tools=TOOLS).problems


def test_a_value_may_have_no_closer_of_its_own():
    tok = load(template(TEXT + each_call("<c>{{ f.name }}" + PAIRS + "<k>{{ k }}</k>{{ v }}{% endfor %}</c>")))
    assert read(tok, "<c>weather<k>city</k>Oslo</c><|end|>")["tool_calls"] == [OSLO]


@pytest.mark.parametrize(
    "call",
    [
        "run {{ f.name }}" + PAIRS + " {{ k }} {{ v }}{% endfor %}",
        "<c>{{ f.name }}(" + PAIRS + "{{ k }}={{ v | tojson }}{{ '; ' if not loop.last }}{% endfor %})</c>",
        "<c>{{ dict(tool=f.name, **f.arguments) | tojson }}</c>",
        "<{{ f.name }}>" + PAIRS + "<{{ k }}>{{ v }}</{{ k }}>{% endfor %}</{{ f.name }}>",
    ],
)
def test_a_call_that_cannot_be_read_back_is_refused(call):
    tok = load(template(TEXT + each_call(call)))
    with pytest.raises(hfload.ReplyFormatError, match="cannot be learned"):
        tok.parse_response("Hi<|end|>", tools=TOOLS)


def test_a_format_is_learned_once_for_each_setup(monkeypatch):
    learned = []
    learn = replies.learn_reply_format
    monkeypatch.setattr(replies, "learn_reply_format", lambda *known: learned.append(known) or learn(*known))
    tok = load("{{ 'Loud.' if volume > 1 }}" + CHATML)
    for volume in (0, 0, 1, 2, 2):
        prompt = tok.tokenize_messages([U("q")], variables={"volume": volume})
        assert tok.parse_response("Hi<|end|>", prompt=prompt).message == A("Hi")
    assert len(learned) == 3


# --- Rules for text and reasoning ---

THOUGHT_THEN_HI = A("Hi", reasoning_content="Hm")
TEXT_RULES = {
    "Qwen3: an empty reasoning block": (
        template("<think>\n{{ m.reasoning_content }}\n</think>\n\n" + TEXT),
        "<think>\n\n</think>\n\nHi<|end|>",
        A("Hi"),
    ),
    "Qwen3.5, QwQ: the prompt opens the reasoning": (
        template("{{ m.reasoning_content }}</think>" + TEXT, header="\n<think>\n"),
        "Hm</think>Hi<|end|>",
        THOUGHT_THEN_HI,
    ),
    "the header opens the reasoning with a tag of any name": (
        template("{{ m.reasoning_content }}<|b|>" + TEXT, header="<|a|>"),
        "Hm<|b|>Hi<|end|>",
        THOUGHT_THEN_HI,
    ),
    "DeepSeek-V3.1: a closer alone": (template("</think>" + TEXT), "</think>Hi<|end|>", A("Hi")),
    "DeepSeek-R1: reasoning is never printed": (
        template("{{ m.content.split('</thought>')[-1] }}"),
        "<thought>Hm</thought>Hi<|end|>",
        THOUGHT_THEN_HI,
    ),
    "only the vocabulary has the tags": (template(TEXT), "<think>Hm</think>Hi<|end|>", THOUGHT_THEN_HI),
    "Command R7B: reasoning only beside a call": (
        template(if_calls(if_reasoning("<plan>", "</plan>", "tool_plan") + each_call(JSON_CALL), TEXT)),
        "<plan>Hm</plan>Hi<|end|>",
        THOUGHT_THEN_HI,
    ),
    "Command R7B: tags around the text": (template("<say>" + TEXT + "</say>"), "<say>Hi</say><|end|>", A("Hi")),
    "Solar Open: a stop token closes the reasoning": (
        template(if_reasoning("<|a|>", "<|end|><|turn|>assistant") + "<|b|>" + TEXT, header="", end="<|stop|>"),
        "<|a|>Hm<|end|><|turn|>assistant<|b|>Hi<|stop|>",
        THOUGHT_THEN_HI,
    ),
    "Kimi K3: a tag of three parts": (
        template(if_reasoning("<|a|>think<|q|>", "<|b|>think<|q|>") + "<|a|>say<|q|>" + TEXT + "<|b|>say<|q|>"),
        "<|a|>think<|q|>Hm<|b|>think<|q|><|a|>say<|q|>Hi<|b|>say<|q|><|end|>",
        THOUGHT_THEN_HI,
    ),
    "Glimmer: a space before the header's rest": (
        template(" to=user<|a|>" + TEXT, header=""),
        " to=user<|a|>Hi<|end|>",
        A("Hi"),
    ),
    "a template indents the text": (template("    " + TEXT, header="<|a|>"), "     Hi<|end|>", A(" Hi")),
    "Laguna: a line break after the text": (template(TEXT, end="\n<|end|>"), "Hi\n<|end|>", A("Hi")),
    "Mistral 7B: a space before the text": (template(" " + TEXT, header="<|a|>"), "   Hi<|end|>", A("  Hi")),
    "GLM: a switch frames no turn": ("{{ '/quiet' if quiet }}" + template(TEXT), "Say /quiet<|end|>", A("Say /quiet")),
}


@pytest.mark.parametrize("rule", TEXT_RULES)
def test_text_and_reasoning(rule):
    source, reply, message = TEXT_RULES[rule]
    assert read(load(source), reply, tools=None) == message


def test_a_model_without_tags_of_reasoning_reads_those_that_training_gives_it():
    tok = fixture("sentencepiece", "{% for m in messages %}{{ m.role }}: {{ m.content }}</s>{% endfor %}")
    assert tok.parse_response("<think>\nHm\n</think>\n\nHi</s>").message == THOUGHT_THEN_HI
    assert tok.parse_response("Write <think> first</s>").message == A("Write <think> first")


# --- Rules for calls ---

BARE_JSON = "{{ {'name': f.name, 'parameters': f.arguments} | tojson }}"
ONLY_ONE = "{{ raise_exception('one call at a time') if not loop.first }}"
LLAMA = template(if_calls(each_call(ONLY_ONE + BARE_JSON), TEXT))
MISTRAL = template(TEXT + each_call("<|a|>{{ f.name }}<|q|>{{ c.id }}<|b|>{{ f.arguments | tojson }}"))
RESTART = "<|stop|><|turn|>assistant"
CHANNELS = template(
    if_reasoning("<|a|>mind<|b|>", RESTART)
    + if_calls(
        "{% if m.content %}<|a|>aside<|b|>"
        + TEXT
        + RESTART
        + "{% endif %}"
        + each_call(ONLY_ONE + " for=tools.{{ f.name }}<|a|>aside json<|b|>{{ f.arguments | tojson }}"),
        "<|a|>answer<|b|>" + TEXT,
    ),
    header="",
)


def listed(pair):
    """A template that prints its calls as a Python list."""
    call = "{{ f.name }}(" + PAIRS + pair + COMMA + "{% endfor %})" + COMMA
    return template(TEXT + if_calls("[" + each_call(call) + "]"))


def tagged(value):
    return template(TEXT + each_call("<c>{{ f.name }}" + PAIRS + "<k>{{ k }}<v>" + value + "</v>{% endfor %}</c>"))


def weather(**arguments):
    return {"name": "weather", "arguments": arguments}


CALL_RULES = {
    "Apertus: the name is the key": (
        template(TEXT + each_call("<|a|>{{ {f.name: f.arguments} | tojson }}")),
        '<|a|>{"weather": {"city": "Oslo"}}',
        [OSLO],
    ),
    "Kimi K2: the name is in the id": (
        template(TEXT + each_call("<|a|>{{ c.id }}<|b|>{{ f.arguments | tojson }}")),
        '<|a|>functions.weather:7<|b|>{"city": "Oslo"}',
        [OSLO],
    ),
    "Kimi K2: the id with underscores": (
        template(TEXT + each_call("<|a|>{{ c.id }}<|b|>{{ f.arguments | tojson }}")),
        '<|a|>functions_weather_1<|b|>{"city": "Oslo"}<|a|>weather:2<|b|>{"city": "Oslo"}',
        [OSLO, OSLO],
    ),
    "Kimi K2: a number is a position": (
        template(TEXT + each_call("<|a|>{{ f.name }}:{{ loop.index0 }}<|b|>{{ f.arguments | tojson }}")),
        '<|a|>weather:12<|b|>{"city": "Oslo"}',
        [OSLO],
    ),
    "Mistral Small 3.2: an id": (MISTRAL, '<|a|>weather<|q|>abcdefghi<|b|>{"city": "Oslo"}', [OSLO]),
    "Mistral Small 3.2: no id": (MISTRAL, '<|a|>weather<|b|>{"city": "Oslo"}', [OSLO]),
    "Glimmer: the name twice": (
        template(TEXT + each_call("<|a|>{{ f.name }}<|b|>run {{ f.name }}<|q|>{{ f.arguments | tojson }}")),
        '<|a|>weather<|b|>run weather<|q|>{"city": "Oslo"}',
        [OSLO],
    ),
    "the name again in an end tag": (
        template(TEXT + each_call("<|a|>{{ f.name }}<|q|>{{ f.arguments | tojson }}</{{ f.name }}>")),
        '<|a|>weather<|q|>{"city": "Oslo"}</weather>' * 2,
        [OSLO, OSLO],
    ),
    "Llama 3.1: the other usual key": (LLAMA, json.dumps(OSLO), [OSLO]),
    "Llama 3.1: a token first": (LLAMA, "<|a|>" + json.dumps(OSLO), [OSLO]),
    "Llama 3.1: more calls than the template takes": (LLAMA, f"{json.dumps(OSLO)}; {json.dumps(OSLO)}", [OSLO, OSLO]),
    "gpt-oss: as the template has it": (CHANNELS, ' for=tools.weather<|a|>aside json<|b|>{"city": "Oslo"}', [OSLO]),
    "gpt-oss: the channel first": (CHANNELS, '<|a|>aside for=tools.weather <|q|>json<|b|>{"city": "Oslo"}', [OSLO]),
    "Gemma 4: a token for a quote": (
        template(
            TEXT
            + each_call(
                "<|a|>{{ f.name }}{{ '{' }}"
                + PAIRS
                + "{{ k }}:{{ '<|q|>' ~ v ~ '<|q|>' if v is string else v }}"
                + COMMA
                + "{% endfor %}}<|b|>"
            )
        ),
        '<|a|>weather{city:<|q|>"O", \\n}<|q|>,days:3}<|b|>',
        [weather(city='"O", \\n}', days=3)],
    ),
    "FunctionGemma: every value is quoted": (
        listed("{{ k }}=<|q|>{{ v }}<|q|>"),
        "[weather(zip=<|q|>1<|q|>, days=<|q|>3<|q|>)]",
        [weather(zip="1", days=3)],
    ),
    "LFM2.5: quotes that are not escaped": (
        listed('{{ k }}={{ "\'" ~ v ~ "\'" if v is string else v }}'),
        "[weather(city='L'Aquila', days=3)]",
        [weather(city="L'Aquila", days=3)],
    ),
    "LFM2.5: keys that are no names in Python": (
        listed('{{ k }}={{ "\'" ~ v ~ "\'" if v is string else v }}'),
        "[weather(city='a', -i=True, zip='b', user.name='c')]",
        [weather(**{"city": "a", "-i": True, "zip": "b", "user.name": "c"})],
    ),
    "Llama 3.2: no quotes": (
        listed("{{ k }}={{ v }}"),
        "[weather(city=Oslo, Norway, zip=150)]",
        [weather(city="Oslo, Norway", zip="150")],
    ),
    "Qwen3-Coder: padding is the template's, the rest the model's": (
        tagged("{{ '\\n' ~ v ~ '\\n' }}"),
        "<c>weather<k>city<v>\n\nOslo \n</v></c>",
        [weather(city="\nOslo ")],
    ),
    "DeepSeek-V3.2, Kimi K3: the type is stated": (
        tagged("{{ 'text' if v is string else 'number' }}<|q|>{{ v }}"),
        "<c>weather<k>x<v>text<|q|>1</v><k>y<v>number<|q|>1</v><k>z<v>list<|q|>[1]</v></c>",
        [weather(x="1", y=1, z=[1])],
    ),
    "entities": (tagged("{{ v | e }}"), "<c>weather<k>city<v>A &amp; B</v></c>", [weather(city="A & B")]),
    "MiniMax M2: one wrapper around all calls": (
        template(
            TEXT
            + if_calls(
                "<all>" + each_call("<c>{{ f.name }}" + PAIRS + "<k>{{ k }}<v>{{ v }}</v>{% endfor %}</c>") + "</all>"
            )
        ),
        "<all><c>weather</c><c>weather<k>city<v>Oslo</v></c></all>",
        [weather(), OSLO],
    ),
}


@pytest.mark.parametrize("rule", CALL_RULES)
def test_calls(rule):
    source, reply, calls = CALL_RULES[rule]
    assert read(load(source), reply + "<|end|>") == A("", tool_calls=calls)


def test_channels():
    tok = load(CHANNELS)
    assert read(tok, f"<|a|>mind<|b|>Hm{RESTART}<|a|>answer<|b|>Hi<|end|>") == THOUGHT_THEN_HI
    assert read(tok, "<|a|>other<|b|>Write for=tools.weather<|end|>") == A("Write for=tools.weather")
    reply = f'<|a|>aside<|b|>Wait{RESTART} for=tools.weather<|a|>aside json<|b|>{{"city": "Oslo"}}<|end|>'
    assert read(tok, reply) == A("Wait", tool_calls=[OSLO])


def test_text_may_follow_a_call_under_a_header_that_starts_as_a_calls_does():
    text = "{% if m.content or not m.tool_calls %} to=user<|b|>" + TEXT + "{% endif %}"
    call = "{{ '" + RESTART + "' if m.content or not loop.first }} to={{ f.name }}<|b|>{{ f.arguments | tojson }}"
    tok = load(template(if_reasoning(" to=self<|b|>", RESTART) + text + each_call(call), header=""))
    assert read(tok, f' to=weather<|b|>{{"city": "Oslo"}}{RESTART} to=user<|b|>Hi<|end|>') == A("Hi", tool_calls=[OSLO])


def test_a_brace_that_is_missing_before_the_calls_id_is_no_slip():
    call = '<|a|>{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}, "id": "{{ c.id }}"}'
    reply = '<|a|>{"name": "weather", "arguments": {"city": "Oslo", "id": "abcdefghi"}<|end|>'
    response = load(template(TEXT + each_call(call))).parse_response(reply, tools=TOOLS)
    assert [problem.kind for problem in response.problems] == ["malformed_call"]


def test_a_channel_header_may_say_more_but_not_name_a_recipient():
    tok = load(CHANNELS)
    assert read(tok, '<|a|>answer <|q|>json<|b|>{"a":1}<|end|>') == A('{"a":1}')
    assert tok.parse_response('<|a|>aside for=browser<|b|>{"a":1}<|end|>', tools=TOOLS).problems


def test_a_template_that_takes_one_call_has_no_separator():
    assert format_of(load(LLAMA)).calls.separator is None


def test_a_bare_object_is_an_answer_if_it_names_no_tool_or_none_is_offered():
    tok = load(LLAMA)
    assert read(tok, '{"name": "Bob"}<|end|>') == A('{"name": "Bob"}')
    assert tok.parse_response(json.dumps(OSLO) + "<|end|>", tools=[]).message == A(json.dumps(OSLO))
