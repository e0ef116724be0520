"""A long call that cannot be read costs a second look at its text, so the reader gives up after some."""

import pytest
from support import TOOLS, U, fixture

BROKEN = '<call>{"name": "weather", "arguments": {"city": "' + "o" * 300 + '" ?</call>'
SOUND = '<call>{"name": "weather", "arguments": {"city": "Oslo"}}</call>'


@pytest.mark.parametrize(("broken_calls", "read_calls"), [(31, 1), (33, 0)])
def test_calls_are_looked_for_until_32_have_failed(broken_calls, read_calls):
    tok = fixture()
    prompt = tok.tokenize_messages([U("q")], tools=TOOLS)
    response = tok.parse_response(tok.encode(BROKEN * broken_calls + SOUND + "<|end|>"), prompt=prompt)
    assert len(response.message.get("tool_calls", [])) == read_calls
    assert response.message["content"].count('{"name": ') == broken_calls + 1 - read_calls
    assert response.problems
