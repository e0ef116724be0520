"""Small templates, one for each way to write calls, and what the tests of slips and streams ask of them."""

import json
import re
import tempfile
from functools import cache
from pathlib import Path

from support import CHATML, FIXTURES, TOOLS, U, copy_of, with_template

import hfload

EACH = "{% for key, value in c.arguments.items() %}"
RAW = "{{ value if value is string else value | tojson }}"
COMMA = "{{ ', ' if not loop.last }}"
XML = (
    "{% macro xml(v) %}{% if v is mapping %}{% for k, x in v.items() %}<{{ k }}>{{ xml(x) }}</{{ k }}>{% endfor %}"
    "{% elif v is string or v is number %}{{ v }}{% else %}{% for x in v %}<item>{{ xml(x) }}</item>{% endfor %}"
    "{% endif %}{% endmacro %}"
)


def each_call(text):
    return "{% for c in calls %}" + text + "{% endfor %}"


def each_argument(text):
    return EACH + text + "{% endfor %}"


# How the calls of one message are written; `calls` are its functions.
FORMATS = {
    "object": each_call("<c>\n{{ c | tojson }}\n</c>"),
    "array": "<all>{{ calls | tojson }}</all>",
    "bare": each_call("{{ {'name': c.name, 'parameters': c.arguments} | tojson }}"),
    "json as text": each_call(
        "<c>{{ {'name': c.name, 'arguments': (c.arguments if c.arguments is mapping else {}) | tojson} | tojson }}</c>"
    ),
    "name then json": each_call("<|pad|>{{ c.name }}[WITH]{{ c.arguments | tojson }}"),
    "function": each_call(
        "<c>\n<fn={{ c.name }}>\n" + each_argument("<arg={{ key }}>\n" + RAW + "\n</arg>\n") + "</fn>\n</c>"
    ),
    "pairs": each_call("<c>{{ c.name }}" + each_argument("<k>{{ key }}</k><v>" + RAW + "</v>") + "</c>"),
    "entities": each_call(
        "<c>{{ c.name }}" + each_argument("<k>{{ key }}</k><v>{{ (" + RAW[2:-2] + ") | e }}</v>") + "</c>"
    ),
    "typed": each_call(
        "<c>{{ c.name }}"
        + each_argument("<k>{{ key }}</k> as {{ 'text' if value is string else 'data' }}<v>" + RAW + "</v>")
        + "</c>"
    ),
    "own quote": each_call(
        "<c>{{ c.name }}{{ '{' }}"
        + each_argument("{{ key }}:{{ '<q>' ~ value ~ '<q>' if value is string else value | tojson }}" + COMMA)
        + "}</c>"
    ),
    "python": "["
    + each_call("{{ c.name }}(" + each_argument("{{ key }}={{ value | tojson }}" + COMMA) + ")" + COMMA)
    + "]",
    "unescaped": "<c>["
    + each_call(
        "{{ c.name }}("
        + each_argument('{{ key }}={{ "\'" ~ value ~ "\'" if value is string else value }}' + COMMA)
        + ")"
        + COMMA
    )
    + "]</c>",
    "elements": XML + each_call("<c>[{{ c.name }}]{{ xml(c.arguments) }}</c>"),
}


# The formats that have a tag before their calls.
ANNOUNCED = sorted(FORMATS.keys() - {"bare", "python"})


def template_of(kind):
    functions = "{% set calls = m.tool_calls | map(attribute='function') | list %}"
    calls = "{% if m.tool_calls %}" + functions + FORMATS[kind] + "{% endif %}"
    thought = "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}"
    turns = CHATML.replace("{{ m.content }}", thought + "{{ m.content }}" + calls)
    return "{{ tools | tojson if tools }}" + turns


@cache
def model(kind, instructions=""):
    """The format's tags are plain text in its vocabulary."""
    return with_template(instructions + template_of(kind))


@cache
def model_with_tokens(kind):
    """The format's short tags are tokens that are not special, like Qwen3's <tool_call> and GLM's </arg_value>."""
    tags = sorted(set(re.findall(r"</?(?:c|k|v|q|all)>|\[WITH\]", FORMATS[kind])))
    return with_tokens(template_of(kind), tags, special=False)


def with_tokens(template, tokens, *, special):
    """A template on the fixture's vocabulary, with these tokens added."""
    vocabulary = json.loads((FIXTURES / "tokenizer-json/tokenizer.json").read_bytes())
    added = vocabulary["added_tokens"]
    first_id = max([*vocabulary["model"]["vocab"].values(), *(token["id"] for token in added)]) + 1
    more = [added[0] | {"id": id, "content": text, "special": special} for id, text in enumerate(tokens, first_id)]
    with tempfile.TemporaryDirectory() as folder:
        copy_of("tokenizer-json", Path(folder), {"tokenizer.json": {"added_tokens": added + more}})
        return hfload.load(folder, chat_template=template)


def spelled(tok, text):
    """The ids of ordinary pieces that spell this text."""
    return [id for character in text for id in tok.encode(character, add_bos=False)]


def tool_with(parameters):
    return [{"type": "function", "function": {"name": "weather", "parameters": parameters}}]


def prompt_of(tok, **options):
    """`options` are a request's fields, such as tool_choice."""
    return tok.tokenize_request({"messages": [U("q")], "tools": TOOLS} | options)


def written(tok, reply):
    """The text of a reply, as the template writes it."""
    return tok.render([U("q"), reply], tools=TOOLS).removeprefix(prompt_of(tok).text).rstrip()


def functions(response):
    return [call["function"] for call in response.message.get("tool_calls", [])]


def kinds(response):
    return [note.kind for note in response.notes]


def problem_kinds(response):
    return [problem.kind for problem in response.problems]


def stream(tok, pieces, **options):
    """The deltas for these pieces, and the response."""
    parser = tok.response_parser(**options)
    return [*map(parser.push, pieces), parser.finish()], parser.response


def read(tok, text, **options):
    """The response to a reply that its stop token ends. Id by id it must be the same."""
    prompt = prompt_of(tok, **options)
    ids = tok.encode(text + "<|end|>")
    response = tok.parse_response(ids, prompt=prompt)
    assert stream(tok, ids, prompt=prompt, stream_arguments=True)[1] == response
    return response
