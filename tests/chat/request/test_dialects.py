"""How Responses and Anthropic cut up a conversation, and what their clients leave in a history."""

import pytest
from support import TOOLS, A, S, T, U, call, calling, fixture, trained

from hfload.chat.encoding import state_of

BILLING = "x-anthropic-billing-header: cc_version=2.1.1.a3f; cc_entrypoint=cli; cch=1a2b3;"


def text(words):
    return {"type": "text", "text": words}


def thought(words):
    return {"type": "reasoning", "summary": [{"type": "summary_text", "text": words}]}


def function_call(id):
    return {"type": "function_call", "call_id": id, "name": "weather", "arguments": "{}"}


def messages_of(body, api=None):
    return fixture().tokenize_request(body, api=api).messages


def test_all_that_a_model_wrote_before_a_result_is_one_reply():
    items = [U("q"), thought("a"), A("one"), function_call("1"), thought("b"), A("two"), function_call("2")]
    reply = A("one\n\ntwo", reasoning_content="a\n\nb", tool_calls=[call({}, "1"), call({}, "2")])
    assert messages_of({"input": items}) == [U("q"), reply]
    commentary = A("one", type="message", phase="commentary")
    assert messages_of({"input": [U("q"), commentary, A("two")]}) == [U("q"), A("one\n\ntwo")]
    assert len(messages_of({"input": [U("q"), A("one"), thought("b"), A("two")]})) == 3


def test_anthropic_takes_messages_of_one_role_as_one_turn():
    use = {"type": "tool_use", "id": "1", "name": "weather", "input": {}}
    body = {"messages": [U("a"), U([text("b")]), A("one"), A([text("two"), use])]}
    assert messages_of(body, "anthropic") == [U("a\n\nb"), A("one\n\ntwo", tool_calls=[call({}, "1")])]
    assert len(messages_of({"messages": body["messages"][:3]}, "chat")) == 3


def test_a_flag_survives_joining():
    chat = fixture().tokenize_messages([U("q"), thought("a"), A([text("one") | {"weight": 0}, text("two")])])
    assert "two" in "".join(trained(fixture(), chat))
    assert "one" not in "".join(trained(fixture(), chat))


def test_a_hosted_tools_round_is_a_call_and_a_result():
    use = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "x"}}
    hit = {"type": "web_search_result", "title": "X", "url": "x.org", "encrypted_content": "e"}
    found = {"type": "web_search_tool_result", "tool_use_id": "s1", "content": [hit]}
    assert messages_of({"messages": [U("q"), A([text("one"), use, found, text("two")]), U("z")]})[1:4] == [
        A("one", tool_calls=[call({"query": "x"}, "s1", "web_search")]),
        {"role": "tool", "tool_call_id": "s1", "content": "[web_search_result]\ntitle: X\nurl: x.org"},
        A("two"),
    ]


@pytest.mark.parametrize(
    "body",
    [
        {"system": [text(BILLING), text("s")], "messages": [U("q")]},
        {"system": f"{BILLING}\ns", "messages": [U("q")]},
        {"instructions": f"{BILLING}s", "input": "q"},
        {"messages": [S([text(BILLING)]), S("s"), U("q")]},
    ],
)
def test_the_billing_header_is_not_for_the_model(body):
    assert messages_of(body) == [S("s"), U("q")]


def test_a_user_may_quote_the_billing_header():
    assert messages_of({"messages": [U(BILLING)]}) == [U(BILLING)]


def test_a_system_message_that_lasts_for_one_turn():
    messages = [U("q"), S("hurry", clear_at="next_user_message")]
    assert messages_of({"messages": messages}, "anthropic") == [U("q"), S("hurry")]
    assert messages_of({"messages": [*messages, A("r"), U("z")]}, "anthropic") == [U("q"), A("r"), U("z")]


def test_the_history_changes_the_effort():
    body = {"input": [U("q"), {"type": "configuration_update", "reasoning": {"effort": "none"}}]}
    assert state_of(fixture().tokenize_request(body | {"reasoning": {"effort": "high"}})).request.thinking is False
    assert state_of(fixture().tokenize_request(body, thinking=True)).request.thinking is True


@pytest.mark.parametrize("arguments", ['{"city": "Os', "[1, 2]", "Oslo", '{"a": ' * 100 + "1" + "}" * 100, "[" * 5000])
def test_arguments_that_are_no_object_are_kept_and_not_trained(arguments):
    chat = fixture().tokenize_messages([U("q"), calling(arguments), T("bad call"), A("Sorry")], tools=TOOLS)
    assert chat.messages[1]["tool_calls"][0]["function"]["arguments"] == {"arguments": arguments}
    assert [note.kind for note in chat.notes] == ["arguments_not_json"]
    assert trained(fixture(), chat) == ["Sorry<|end|>"]
