"""A small template for each kind of call, and what they write."""

import re

from support import A, U

PAIRS = "{% for k, v in f.arguments.items() %}"
COMMA = "{{ ', ' if not loop.last }}"
RAW = "{{ v if v is string else v | tojson }}"
QUOTED_MACRO = (
    "{% macro show(v) %}{% if v is string %}<|q|>{{ v }}<|q|>{% elif v is mapping %}{{ '{' }}"
    "{% for k, x in v | dictsort %}{{ k }}:{{ show(x) }}{{ ',' if not loop.last }}{% endfor %}}"
    "{% elif v is sequence %}[{% for x in v %}{{ show(x) }}{{ ',' if not loop.last }}{% endfor %}]"
    "{% else %}{{ v | tojson }}{% endif %}{% endmacro %}"
)
ELEMENT_MACRO = (
    "{% macro show(v) %}{% if v is string %}{{ v }}{% elif v is mapping %}"
    "{% for k, x in v.items() %}<|q|><{{ k }}>{{ show(x) }}<|q|></{{ k }}>{% endfor %}"
    "{% elif v is sequence %}{% for x in v %}<|q|><item>{{ show(x) }}<|q|></item>{% endfor %}"
    "{% else %}{{ v | tojson }}{% endif %}{% endmacro %}"
)
TYPE_NAME = "{{ 'text' if v is string else 'map' if v is mapping else 'list' if v is sequence else 'atom' }}"
THINKING = "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}"


def template(each_call, before="", after="", macro="", text=THINKING + "{{ m.content }}", header="\n"):
    """A template whose assistant writes its text, and then `each_call` for each call `c`, whose function is `f`."""
    calls = "{% for c in m.tool_calls %}{% set f = c.function %}" + each_call + "{% endfor %}"
    return (
        macro + "{{ tools | tojson if tools }}{% for m in messages %}<|turn|>{{ m.role }}"
        "{% if m.role == 'assistant' %}{{ " + repr(header) + " }}" + text
        + "{% if m.tool_calls %}" + before + calls + after + "{% endif %}"
        "{% else %}: {{ m.content }}{% endif %}<|end|>{% endfor %}"
        "{% if add_generation_prompt %}<|turn|>assistant{{ " + repr(header) + " }}{{ start }}{% endif %}"
    )  # fmt: skip


TEMPLATES = {
    "json": template("<c>{{ f | tojson }}</c>"),
    "json list with ids": template(
        '{"n": "{{ loop.index0 }}", "tool": "{{ f.name }}", "with": {{ f.arguments | tojson }}, "id": "{{ c.id }}"}'
        + COMMA,
        before="<|a|>[",
        after="]",
    ),
    "json under the name": template("{{ {f.name: f.arguments} | tojson }}" + COMMA, before="<|a|>[", after="]<|b|>"),
    "json after a head": template("<|a|>{{ f.name }}<|q|>{{ f.arguments | tojson }}<|b|>"),
    "json closed by the name": template("<|a|>{{ f | tojson }}</{{ f.name }}>"),
    "bare json": template("{{ f | tojson }}" + COMMA, before="[", after="]"),
    "python": template(
        "{{ f.name }}(" + PAIRS + "{{ k }}={% if v is string %}'{{ v }}'{% else %}{{ v }}{% endif %}" + COMMA
        + "{% endfor %})" + COMMA,
        before="<|a|>[",
        after="]<|b|>",
    ),
    "bare python": template(
        "{{ f.name }}(" + PAIRS + "{{ k }}={{ v | tojson }}" + COMMA + "{% endfor %})" + COMMA, before="[", after="]"
    ),
    "quoted by a token": template("<|a|>call:{{ f.name }}{{ show(f.arguments) }}<|b|>", macro=QUOTED_MACRO),
    "tagged": template("<c><fn={{ f.name }}>" + PAIRS + "<p={{ k }}>\n" + RAW + "\n</p>{% endfor %}</fn></c>"),
    "tagged with types": template(
        '<|a|>{{ f.name }}<|q|>' + PAIRS + '<v key="{{ k }}" type="' + TYPE_NAME + '">' + RAW + "</v>{% endfor %}<|b|>"
    ),
    "elements": template("<|a|>{{ f.name }}:{{ show(f.arguments) }}<|b|>", macro=ELEMENT_MACRO),
}  # fmt: skip
CHANNELS = template(
    " to=tools.{{ f.name }}<|a|>notes json<|b|>{{ f.arguments | tojson }}",
    text="{% if m.reasoning_content %}<|a|>mind<|b|>{{ m.reasoning_content }}<|q|><|turn|>assistant{% endif %}"
    "{% if not m.tool_calls %}<|a|>final<|b|>{{ m.content }}{% endif %}",
    header="",
).replace("in m.tool_calls %}", "in m.tool_calls[:1] %}")


def tool(name, parameters=None):
    return {"type": "function", "function": {"name": name, "description": "Does it", "parameters": parameters or {}}}


def having(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def written(tok, tools, *calls, **fields):
    """The reply that the template itself writes."""
    prompt = tok.render([U("q")], tools=tools)
    return tok.render([U("q"), A(fields.pop("content", ""), tool_calls=calls, **fields)], tools=tools)[len(prompt) :]


def has_two_readings(tok, response):
    """Whether a call's part stands as text in a value or an answer: a grammar allows it, the reader reports it."""
    if re.search(r"<(p|v|param|[\w:]*parameter)>|</(p|param|[\w:]*parameter)> ?[^\s<]", response.text):
        return True
    tokens = [repr(tok.id_to_token(id)) for id in tok.control_ids]
    if re.search(r"' *\w+=", response.text):  # as if the comma before the next argument were left out
        return True
    if re.search(r"='[^=]*\([^=]*'\)", response.text):  # a call in a value's own code, or else the value's end
        return True
    kinds = ("stray_marker", "unread_call")
    return all(problem.kind in kinds and not any(map(problem.count, tokens)) for problem in response.problems)


def functions(response):
    return [call["function"] for call in response.message.get("tool_calls", [])]
