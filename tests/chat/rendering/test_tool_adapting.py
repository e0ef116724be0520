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


def test_a_parameter_that_is_not_shown_is_named():
    tools = [taking({"places": {"type": "array", "items": PLACE}})]
    [note] = with_template(SIGNATURES).tokenize_messages([U("Which city?")], tools=tools).notes
    assert note.kind == "parameters_hidden"
    assert note.endswith("'city' of 'weather'")
