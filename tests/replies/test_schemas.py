"""An argument has its schema's type, and calls and answers are held against their whole schema."""

import json
import socket

import pytest
from replies.reply_models import FORMATS, functions, kinds, model, problem_kinds, read, tool_with, written
from support import calling

TEXT = {"type": "string"}
WHOLE = {"type": "integer"}
TEXTS = {"type": "array", "items": TEXT}
DEFINITIONS = {"$defs": {"Text": TEXT, "Zip": {"properties": {"v": TEXT}}}}
ITSELF = {"$ref": "#/$defs/V"}


def holding(schema):
    return {"type": "object", "properties": {"v": schema}}


def read_back(kind, value, parameters):
    tok = model(kind)
    return read(tok, written(tok, calling({"v": value})).removesuffix("<|end|>"), tools=tool_with(parameters))


STRING_SHAPES = {
    "additionalProperties": {"additionalProperties": TEXT},
    "patternProperties": {"patternProperties": {"^v": TEXT}},
    "oneOf beside a type": {"type": "object", "oneOf": [holding(TEXT), {"required": ["other"]}]},
    "allOf beside a type": {"type": "object", "allOf": [holding(TEXT)]},
    "$ref beside a type": {"type": "object", "$ref": "#/$defs/Zip"} | DEFINITIONS,
    "$ref into a list": {"properties": {"x": {"anyOf": [TEXT, WHOLE]}, "v": {"$ref": "#/properties/x/anyOf/0"}}},
    "$ref or null": holding({"anyOf": [{"$ref": "#/$defs/Text"}, {"type": "null"}]}) | DEFINITIONS,
    "enum": holding({"enum": ["02134", "3.10"], "oneOf": [{"title": "x"}]}),
    "a cycle": holding(ITSELF) | {"$defs": {"V": {"anyOf": [ITSELF] * 200 + [TEXT]}}},
    "a number too": holding({"type": ["number", "string"]}),
    "nothing": holding({}),
}


@pytest.mark.parametrize("shape", STRING_SHAPES)
@pytest.mark.parametrize("kind", ["function", "elements"])
def test_a_string_of_digits_stays_as_it_is_written(kind, shape):
    for value in ("02134", "3.10"):
        response = read_back(kind, value, STRING_SHAPES[shape])
        assert functions(response)[0]["arguments"] == {"v": value}
        assert response.problems == response.notes == ()


def test_a_hash_that_reads_as_a_number_with_a_vast_exponent_is_a_string():
    value = "0e" + "4" * 30
    response = read_back("function", value, holding({"type": ["integer", "string"]}))
    assert functions(response)[0]["arguments"] == {"v": value}


@pytest.mark.parametrize("code", ["open('f', mode='w')", "print([f('a')])", "[g('x'), h('y')]", "print('", "f('a')"])
def test_code_in_a_string_that_escapes_nothing(code):
    tok = model("unescaped")
    arguments = [{"city": code, "days": 3}, {"city": code}, {"city": code}]
    response = read(tok, written(tok, calling(*arguments)).removesuffix("<|end|>"))
    assert [function["arguments"] for function in functions(response)] == arguments
    assert response.problems == ()


def test_a_number_for_a_string_keeps_its_digits():
    response = read(model("object"), '<c>{"name": "weather", "arguments": {"city": 3.10}}</c>')
    assert functions(response)[0]["arguments"] == {"city": "3.10"}
    assert kinds(response) == ["retyped_value"]


@pytest.mark.parametrize("kind", FORMATS)
def test_a_value_of_one_of_several_types(kind):
    for schema, value in [
        ({"anyOf": [TEXTS, TEXT]}, ["x", "y"]),
        ({"anyOf": [TEXTS, TEXT]}, "x"),
        ({"type": ["integer", "string"]}, 3),
        ({"enum": [1, "auto"]}, 1),
        ({"anyOf": [{"type": "integer", "maximum": 9}, TEXT]}, "10"),
        (TEXT, "C:\\new\\table.txt"),
    ]:
        response = read_back(kind, value, holding(schema))
        assert json.dumps(functions(response)[0]["arguments"]) == json.dumps({"v": value})
        assert response.problems == response.notes == ()


@pytest.mark.parametrize("kind", ["object", "typed", "own quote", "python", "unescaped"])
def test_a_type_that_the_format_states_wins(kind):
    for value in ("3", '["x"]'):
        response = read_back(kind, value, holding({"type": ["integer", "array", "string"]}))
        assert functions(response)[0]["arguments"] == {"v": value}


@pytest.mark.parametrize(
    ("parameters", "valid", "invalid"),
    [
        (holding({"maximum": 7}), 7, 8),
        (holding({"pattern": r"^\p{L}+$"}), "Tromsø", "a1"),
        (holding({"multipleOf": 0.01}), 19.99, 19.999),
        (holding({"uniqueItems": True}), [1, True], [1, 1.0]),
        (holding({"not": {"const": "x"}}), "y", "x"),
        (holding(WHOLE), 1, None),
        (holding({"allOf": [{"required": ["a"]}]}), {"a": 1}, {}),
        (holding({"properties": {"a": {}}, "additionalProperties": False}), {"a": 1}, {"b": 1}),
        (holding({"if": {"required": ["a"]}, "then": {"required": ["b"]}}), {"c": 1}, {"a": 1}),
    ],
)
def test_calls_and_answers_are_held_against_the_whole_schema(parameters, valid, invalid):
    assert read_back("object", valid, parameters).problems == ()
    assert problem_kinds(read_back("object", invalid, parameters)) == ["invalid_arguments"]
    asked = {
        "tools": [],
        "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": parameters}},
    }
    assert read(model("object"), json.dumps({"v": valid}), **asked).problems == ()
    assert problem_kinds(read(model("object"), json.dumps({"v": invalid}), **asked)) == ["invalid_answer"]


def test_an_argument_that_all_of_requires():
    response = read_back("function", "x", {"allOf": [holding(TEXT), {"required": ["zip"]}]})
    assert response.problems == ("argument 'zip' of 'weather' is required, and is missing",)


@pytest.mark.parametrize("text", ["Hi", '{"a": NaN}', '{"a": 1} and more'])
def test_an_answer_that_is_not_json(text):
    response = read(model("object"), text, tools=[], response_format={"type": "json_object"})
    assert problem_kinds(response) == ["invalid_answer"]


def test_a_reference_to_another_document_is_not_fetched(monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **options: pytest.fail("it went to the network"))
    parameters = holding({"$ref": "https://schemas.invalid/v.json", "maximum": 7})
    assert read_back("object", 7, parameters).problems == ()
    assert problem_kinds(read_back("object", 8, parameters)) == ["invalid_arguments"]


STOP = {"type": "object", "properties": {"mode": {"enum": ["bus", "tram"]}}, "required": ["mode"]}
TRIP = {
    "properties": {
        "unit": {"anyOf": [{"enum": ["km"]}, {"const": "mi"}, {"type": "null"}]},
        "label": {"anyOf": [{"enum": ["home"]}, {"type": "string"}]},
        "stops": {"type": "array", "items": {"$ref": "#/$defs/Stop"}},
    },
    "required": ["unit"],
    "$defs": {"Stop": STOP},
}


@pytest.mark.parametrize(
    ("arguments", "problems"),
    [
        ({"unit": "mi", "label": "work", "stops": [{"mode": "bus"}]}, []),
        ({"unit": None}, []),
        ({}, ["argument 'unit' of 'trip' is required, and is missing"]),
        ({"unit": "m"}, ["argument 'unit' of 'trip' is 'm', which is not one of ['km', 'mi']"]),
        ({"unit": "km", "stops": [{}]}, ["argument 'stops[0].mode' of 'trip' is required, and is missing"]),
    ],
)
def test_required_and_enum(arguments, problems):
    call = {"name": "trip", "arguments": arguments}
    response = read(model("object"), f"<c>{json.dumps(call)}</c>", tools=[{"name": "trip", "parameters": TRIP}])
    assert functions(response) == [call]
    assert list(response.problems) == problems
