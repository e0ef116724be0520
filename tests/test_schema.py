"""The walker of JSON schemas, with jsonschema as the oracle."""

import jsonschema
import pytest
from random_schemas import is_valid, random_parameters

from hfload.errors import ArgumentError
from hfload.schema import Schema

TEXT = {"type": "string"}
WHOLE = {"type": "integer"}


def fits(value, schema):
    """Whether the walker alone finds a way through the value."""
    for alternative in schema.alternatives:
        own = {key: alternative.keywords[key] for key in alternative.keywords.keys() & {"enum", "required", "maximum"}}
        if not is_valid(value, own | ({"type": alternative.type} if alternative.type else {})):
            continue
        if isinstance(value, dict) and not all(fits(item, alternative.property(key)) for key, item in value.items()):
            continue
        if isinstance(value, list) and not all(fits(item, alternative.items(at)) for at, item in enumerate(value)):
            continue
        return True
    return False


def test_random_schemas_keep_their_meaning():
    valid = refused = 0
    for seed in range(50):
        source, values = random_parameters(seed)
        schema = Schema(source, "schema")
        standalone, inlined = schema.standalone(), schema.inlined()
        assert "$ref" not in str(inlined["properties"])
        for value in values:
            assert is_valid(value, standalone) == is_valid(value, source), (seed, value)
            if is_valid(value, source):
                assert fits(value, schema) and is_valid(value, inlined), (seed, value)
                valid += 1
            else:
                refused += not fits(value, schema)
    assert valid > 200 and refused > 15


@pytest.mark.parametrize(
    "source",
    [
        {"additionalProperties": TEXT},
        {"patternProperties": {"^z": TEXT}, "additionalProperties": WHOLE},
        {"type": "object", "oneOf": [{"properties": {"zip": TEXT}}, {"properties": {"city": WHOLE}}]},
        {
            "type": "object",
            "allOf": [{"properties": {"zip": {"type": ["string", "null"]}}}, {"properties": {"zip": TEXT}}],
        },
        {"type": "object", "$ref": "#/definitions/a~1b", "definitions": {"a/b": {"properties": {"zip": TEXT}}}},
        {"properties": {"x": {"anyOf": [TEXT, WHOLE]}, "zip": {"$ref": "#/properties/x/anyOf/0"}}},
        {"properties": {"zip": {"$ref": "#code"}}, "$defs": {"Code": {"$anchor": "code", **TEXT}}},
        {"properties": {"zip": {"$ref": "Code"}, "other": {"$id": "Code", **TEXT}}},
        {"properties": {"zip": {"anyOf": [{"not": {}}, TEXT]}}},
        {"properties": {"zip": {"type": "STRING"}, "days": {"type": "whole"}}, "required": "zip"},
        {"properties": {"zip": {"type": "str"}}},
    ],
)
def test_a_property_has_its_type_however_it_is_described(source):
    assert Schema(source).property("zip").types == {"string"}


@pytest.mark.parametrize(
    "source", [{"prefixItems": [WHOLE], "items": TEXT}, {"items": [WHOLE], "additionalItems": TEXT}]
)
def test_items_have_their_types_by_position(source):
    assert [Schema(source).items(index).types for index in range(3)] == [{"integer"}, {"string"}, {"string"}]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"type": "text"}, "the type 'text' is not known"),
        ({"$ref": "#/$defs/Gone"}, "leads nowhere"),
        ({"anyOf": 3}, "anyOf is 3"),
        ({"maxLength": -1}, "0 or more"),
        ("string", "not a JSON schema"),
    ],
)
def test_what_is_unusable_allows_anything_or_is_an_error(source, message):
    assert [alternative.type for alternative in Schema(source).alternatives] == [None]
    assert Schema(source).standalone() == {}
    with pytest.raises(ArgumentError, match=f"tool 'f': .*{message}"):
        Schema(source, "tool 'f'").alternatives  # noqa: B018


def test_what_is_valid_and_cannot_be_followed_allows_anything():
    many = {"allOf": [{"anyOf": [{"minimum": index}, {"maximum": index}]} for index in range(40)]}
    for source in (many, {"$ref": "https://example.com/a.json"}):
        assert [alternative.type for alternative in Schema(source, "schema").alternatives] == [None]


def test_older_spellings_stand_alone_in_todays():
    days = {"type": "INTEGER", "minimum": 0, "exclusiveMinimum": True, "nullable": True, "required": True}
    standalone = Schema({"properties": {"days": days, "pair": {"items": [WHOLE, TEXT]}}}).standalone()
    jsonschema.Draft202012Validator.check_schema(standalone)
    values = [{"days": 1, "pair": [1, "a"]}, {"days": None}, {"days": 0}, {}, {"days": 1, "pair": ["a"]}]
    assert [is_valid(value, standalone) for value in values] == [True, True, False, False, False]


def test_inlining_keeps_the_authors_words_and_ends_in_a_tree():
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/Node"}, "definitions": TEXT}}
    source = {"properties": {"head": {"$ref": "#/$defs/Node", "description": "First"}}, "$defs": {"Node": node}}
    head = {"type": "object", "properties": {"next": {"type": "object"}, "definitions": TEXT}, "description": "First"}
    assert Schema(source).inlined() == {"properties": {"head": head}}
    assert Schema(TEXT).inlined() is TEXT
