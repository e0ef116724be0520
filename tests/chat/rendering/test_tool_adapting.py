import json

import pytest
from support import CHATML, TOOLS, U, fixture, with_template

FUNCTION = TOOLS[0]["function"]
ABOUT = {"name": "weather", "description": "The weather"}
# Prints the fields of an object, but not those of a list's items, and fails on a missing key.
SIGNATURES = (
    "{% macro fields(schema) %}{% for name, inner in schema.properties.items() %}"
    "{{ name }}{% if inner.type == 'object' and inner.properties %}({{ fields(inner) }}){% endif %};"
    "{% endfor %}{% endmacro %}{% for tool in tools or [] %}{% set f = tool.function %}"
    "{{ f.name + ': ' + f.description }} [{{ fields(f.parameters) }}]{% endfor %}|" + CHATML
)
PLACE = {"type": "object", "properties": {"city": {"type": "string"}}}


def listed(function):
    chat = with_template(SIGNATURES).tokenize_messages([U("q")], tools=[{"type": "function", "function": function}])
    return chat.text.partition("|")[0], [note.kind for note in chat.notes]


def taking(properties, **more):
    return ABOUT | {"parameters": {"type": "object", "properties": properties, **more}}


@pytest.mark.parametrize(
    "tool",
    [
        {"type": "function", "strict": None, **FUNCTION},
        {"input_schema": FUNCTION["parameters"], **ABOUT, "cache_control": {"type": "ephemeral"}},
        {**ABOUT, "title": "Weather", "inputSchema": FUNCTION["parameters"], "annotations": {"readOnlyHint": True}},
    ],
)
def test_one_tool_gives_one_prompt_in_every_spelling(tool):
    assert json.dumps(TOOLS) in fixture().render([U("q")], tools=[tool])


def test_missing_keys_are_filled_only_where_needed():
    assert listed({"name": "f"}) == ("f:  []", ["tool_adapted"])
    assert listed(taking({"a": {"type": "string"}})) == ("weather: The weather [a;]", [])
    assert '[{"type": "function", "function": {"name": "f"}}]' in fixture().render(
        [U("q")], tools=[{"type": "function", "name": "f"}]
    )


def test_references_are_inlined_only_where_needed():
    function = taking({"place": {"$ref": "#/$defs/Place"}}, **{"$defs": {"Place": PLACE}})
    assert listed(function) == ("weather: The weather [place(city;);]", ["tool_adapted"])
    assert json.dumps(function) in fixture().render([U("q")], tools=[function])


def test_a_reference_to_itself_ends():
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/Node"}}}
    text, _ = listed(taking({"first": {"$ref": "#/$defs/Node"}}, **{"$defs": {"Node": node}}))
    assert text == "weather: The weather [first(next;);]"


@pytest.mark.parametrize(
    ("schema", "told"),
    [
        ({"type": "array", "items": PLACE}, "to[].city (string)."),
        ({"type": "string", "description": "How fast"}, "to (string): How fast."),
        ({"type": "string", "enum": ["car", "bus"]}, 'to (string): Choices: "car", "bus".'),
        ({"anyOf": [{"const": 3}, {"type": "null"}]}, "Choices: 3."),
    ],
)
def test_what_is_not_shown_is_told_in_the_description(schema, told):
    text, kinds = listed(taking({"to": schema}))
    assert text.startswith("weather: The weather. ")
    assert text.endswith(f"{told} [to;]")
    assert kinds == ["tool_adapted"]


# Prints each parameter's description, fails on a default that is no string, and skips a parameter named "description".
DESCRIPTIONS = (
    "{% for tool in tools or [] %}{{ tool.function.name }}({{ tool.function.description }})"
    "{% for name, p in tool.function.parameters.properties.items() if name != 'description' %}"
    "{{ name }}({{ p.description }}){{ '=' + p.default if 'default' in p }}{% endfor %}{% endfor %}|" + CHATML
)


@pytest.mark.parametrize(
    ("properties", "expected"),
    [
        (
            {"stops": {"type": "array", "description": "On the way", "items": PLACE}},
            "weather(The weather)stops(On the way. stops[].city (string).)",
        ),
        (
            {"description": {"type": "string", "description": "A label"}},
            "weather(The weather. description (string): A label.)",
        ),
        (
            {"n": {"type": "integer", "enum": [1, 2], "default": 1}},
            "weather(The weather)n(n (integer, default 1): Choices: 1, 2.)",
        ),
    ],
)
def test_it_is_told_in_the_nearest_description_that_is_printed(properties, expected):
    tools = [taking(properties)]
    given = json.dumps(tools)
    assert with_template(DESCRIPTIONS).render([U("q")], tools=tools).partition("|")[0] == expected
    assert json.dumps(tools) == given


def test_what_is_told_stays_text():
    tok = with_template(SIGNATURES)
    chat = tok.tokenize_messages([U("q")], tools=[taking({"to": {"enum": ["<|pad|>"]}})])
    assert "<|pad|>" in chat.text
    assert tok.pad_id not in chat.ids
