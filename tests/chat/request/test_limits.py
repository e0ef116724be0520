"""The limits on a request, which docs/limits.md states."""

import itertools

import pytest
from support import A, T, U, call, calling, fixture

import hfload
from hfload.chat.rendering import templates_of


def nested(levels):
    schema = {"type": "string"}
    for _ in range(levels):
        schema = {"type": "object", "properties": {"a": schema}}
    return schema


def doubling(levels):
    value = []
    for _ in range(levels):
        value = [value, value]
    return value


def tool(parameters):
    return {"type": "function", "function": {"name": "f", "parameters": parameters}}


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        (lambda: {"messages": [U("a" * 20_000_000)]}, "16,000,000 bytes of text"),
        (lambda: {"messages": [U("語" * 6_000_000)]}, "16,000,000 bytes of text"),
        (lambda: {"messages": [U("a" * 10_000_000)] * 100}, "16,000,000 bytes of text"),
        (lambda: {"messages": [U(["a" * 10_000_000] * 100)]}, "16,000,000 bytes of text"),
        (lambda: {"messages": [U("q"), T(["a" * 10_000_000] * 100)]}, "16,000,000 bytes of text"),
        (lambda: {"messages": [U("q")] * 20_001}, "20,000 messages"),
        (lambda: {"messages": itertools.repeat(U("q"))}, "20,000 messages"),
        (lambda: {"messages": [U("q"), A("", tool_calls=[call({})] * 20_001)]}, "20,000 calls"),
        (lambda: {"messages": [U(["q"] * 50_001)]}, "50,000 parts"),
        (lambda: {"messages": [U("q"), calling({"a": doubling(50)})]}, "500,000 keys and values"),
        (lambda: {"messages": [A([{"type": "thinking", "thinking": "a"}] * 1000)] * 10_000}, "50,000 parts"),
        (lambda: {"messages": [U("q"), calling(f'{{"a": [{"[], " * 600_000}1]}}')]}, "500,000 keys and values"),
        (lambda: {"messages": [U("q", **{f"k{n}": n for n in range(1000)})]}, r"1,000 keys in messages\[0\]"),
        (lambda: {"stop": list(map(str, range(1001)))}, "1,000 stop strings"),
        (lambda: {"tools": [tool({})] * 5001}, "5,000 tools"),
        (lambda: {"tools": [tool(nested(450))]}, r"tools\[0\] is nested too deeply.* 64 levels"),
        (lambda: {"response_format": {"type": "json_schema", "schema": nested(450)}}, "response_format.* 64 levels"),
    ],
)
def test_past_a_limit(fields, named):
    with pytest.raises((hfload.TooLongError, hfload.MessageError), match=named):
        fixture().tokenize_request({"messages": [U("q")]} | fields())


def test_the_deepest_schema_within_the_limit_is_shown():
    assert fixture().render([U("q")], tools=[tool(nested(30))]).count('"properties"') == 30


def test_commas_in_a_string_are_no_values():
    text = "1," * 600_000
    request = templates_of(fixture().template).read([U("q"), calling(f'{{"a": "\\"{text}"}}')], {})
    assert request.messages[1]["tool_calls"][0]["function"]["arguments"] == {"a": f'"{text}'}


def test_media_do_not_count_as_text():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 17_000_000}}
    assert "left out" in fixture().tokenize_request({"messages": [U("q"), calling({}), T([image])]}).text
