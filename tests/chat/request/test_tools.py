"""The kinds of tools that coding agents send."""

import json

import pytest
from support import TOOLS, A, U, call, fixture

import hfload
from hfload.chat.encoding import state_of
from hfload.chat.request import ToolChoice, ToolOrigin

NO_ARGUMENTS = {"type": "object", "properties": {}}
PATCH = {
    "type": "custom",
    "name": "patch",
    "description": "Edit",
    "format": {"type": "grammar", "syntax": "regex", "definition": "[+-].*"},
}


def function(name, **fields):
    return {"type": "function", "name": name, "description": f"About {name}", "parameters": NO_ARGUMENTS, **fields}


def namespace(name, *tools):
    return {"type": "namespace", "name": name, "description": f"All of {name}", "tools": list(tools)}


def called(name, **fields):
    item = {"type": "function_call", "call_id": "c1", "name": name, "arguments": "{}", **fields}
    return [item, {"type": "function_call_output", "call_id": "c1", "output": "done"}]


def request_of(tools, *items, **fields):
    return state_of(fixture().tokenize_request({"input": [U("q"), *items], "tools": tools, **fields})).request


def names(request):
    return [tool["function"]["name"] for tool in request.tools or []]


def test_a_freeform_tool_is_a_function_of_one_string():
    item = {"type": "custom_tool_call", "call_id": "c1", "name": "patch", "input": '+"a"\n'}
    request = request_of([PATCH], item, {"type": "custom_tool_call_output", "call_id": "c1", "output": "done"})
    [tool] = request.tools
    assert tool["function"]["description"] == "Edit\n\nThe input must match this regex grammar:\n[+-].*"
    assert tool["function"]["parameters"]["required"] == ["input"]
    assert request.messages[1]["tool_calls"] == [call({"input": '+"a"\n'}, "c1", "patch")]
    assert request.tool_origins == {"patch": ToolOrigin("custom", "patch")}

    grammar = {"type": "grammar", "grammar": {"syntax": "regex", "definition": "[+-].*"}}
    custom = {"type": "custom", "custom": {"name": "patch", "description": "Edit", "format": grammar}}
    reply = A(None, tool_calls=[{"id": "c1", "type": "custom", "custom": {"name": "patch", "input": '+"a"\n'}}])
    choice = {"type": "custom", "custom": {"name": "patch"}}
    in_chat = state_of(
        fixture().tokenize_request({"messages": [U("q"), reply], "tools": [custom], "tool_choice": choice})
    )
    assert (in_chat.request.tools, in_chat.request.messages[1]) == (request.tools, request.messages[1])
    assert in_chat.request.reply.tool_choice == ToolChoice("required", ("patch",))


def test_a_namespace_qualifies_only_a_name_that_is_taken():
    tools = [namespace("mail", function("find"), function("send", strict=True)), namespace("docs", function("find"))]
    choice = {"type": "function", "name": "find", "namespace": "docs"}
    request = request_of(tools, *called("find", namespace="docs"), tool_choice=choice)
    assert request.tool_origins == {
        "find": ToolOrigin("function", "find", "mail"),
        "send": ToolOrigin("function", "send", "mail", strict=True),
        "docs__find": ToolOrigin("function", "find", "docs"),
    }
    assert [tool["function"]["description"] for tool in request.tools] == [
        "About find\n\nNamespace: mail. All of mail",
        "About send\n\nNamespace: mail.",
        "About find\n\nNamespace: docs. All of docs",
    ]
    assert request.messages[1]["tool_calls"][0]["function"]["name"] == "docs__find"
    assert request.reply.tool_choice.names == ("docs__find",)


def test_the_history_adds_and_takes_away_tools():
    added = {"type": "additional_tools", "role": "developer", "tools": [function("b")]}
    assert names(request_of(None, added)) == ["b"]
    assert names(request_of([function("a")], added, added)) == ["a", "b"]
    removed = {"type": "configuration_update", "tools": {"remove": [{"type": "function", "name": "a"}]}}
    assert names(request_of([function("a")], added, removed)) == ["b"]


def test_a_deferred_tool_is_shown_once_a_search_names_it():
    search = {"name": "search", "input_schema": NO_ARGUMENTS}
    deferred = [{"name": f"tool{n}", "input_schema": NO_ARGUMENTS, "defer_loading": True} for n in range(200)]
    use = A([{"type": "tool_use", "id": "c1", "name": "search", "input": {}}])
    found = [{"type": "tool_reference", "tool_name": name} for name in ("tool7", "tool3")]
    body = {"messages": [U("q")], "tools": [*deferred, search]}
    assert fixture().tokenize_request(body).text == fixture().tokenize_request(body | {"tools": [search]}).text

    body["messages"] += [use, U([{"type": "tool_result", "tool_use_id": "c1", "content": found}])]
    chat = fixture().tokenize_request(body)
    assert names(state_of(chat).request) == ["search", "tool7", "tool3"]
    assert "<result>Tool found: tool7\nTool found: tool3</result>" in chat.text
    assert "defer_loading" not in chat.text


def test_a_deferred_tool_that_was_called_or_is_forced_is_shown():
    tools = [function("a", defer_loading=True), function("b", defer_loading=True)]
    assert names(request_of(tools, *called("b"))) == ["b"]
    assert names(request_of(tools, tool_choice={"type": "function", "name": "a"})) == ["a"]


def test_a_clients_own_tool_search():
    search = {"type": "tool_search", "execution": "client", "description": "Look", "parameters": NO_ARGUMENTS}
    found = [namespace("mail", function("send", defer_loading=True))]
    request = request_of(
        [search],
        {"type": "tool_search_call", "call_id": "c0", "execution": "client", "arguments": {"query": "mail"}},
        {"type": "tool_search_output", "call_id": "c0", "execution": "client", "tools": found},
    )
    assert request.tool_origins == {
        "tool_search": ToolOrigin("tool_search", "tool_search"),
        "send": ToolOrigin("function", "send", "mail"),
    }
    assert request.messages[1:] == [
        A("", tool_calls=[call({"query": "mail"}, "c0", "tool_search")]),
        {"role": "tool", "tool_call_id": "c0", "content": "Tool found: send"},
    ]


@pytest.mark.parametrize(
    ("tool", "choice"),
    [
        ({"type": "web_search"}, {"type": "web_search"}),
        ({"type": "web_search_20250305", "name": "lookup"}, {"type": "tool", "name": "lookup"}),
        ({"type": "mcp", "server_label": "s", "authorization": "secret"}, {"type": "mcp", "server_label": "s"}),
    ],
)
def test_a_hosted_tool_is_left_out_unless_it_is_forced(tool, choice):
    body = {"messages": [U("q")], "tools": [tool, *TOOLS]}
    chat = fixture().tokenize_request(body)
    assert chat.text == fixture().render([U("q")], tools=TOOLS)
    assert [note.kind for note in chat.notes] == ["hosted_tool_left_out"]
    with pytest.raises(hfload.ArgumentError, match="hosted tool"):
        fixture().tokenize_request(body | {"tool_choice": choice})


def test_a_built_in_tools_calls_fit_the_function_that_stands_for_it():
    jsonschema = pytest.importorskip("jsonschema", reason="needs jsonschema, which this environment lacks")
    items = [
        {"type": "shell_call", "call_id": "1", "action": {"commands": ["ls"], "timeout_ms": None}},
        {"type": "local_shell_call", "call_id": "2", "action": {"type": "exec", "command": ["ls"], "env": {}}},
        {"type": "apply_patch_call", "call_id": "3", "operation": {"type": "delete_file", "path": "a"}},
    ]
    request = request_of([{"type": "shell"}, {"type": "local_shell"}, {"type": "apply_patch"}], *items)
    for tool, made in zip(request.tools, request.messages[1]["tool_calls"], strict=True):
        assert made["function"]["name"] == tool["function"]["name"]
        jsonschema.validate(
            made["function"]["arguments"], tool["function"]["parameters"] | {"additionalProperties": False}
        )


def test_a_programs_own_tools_keep_their_spelling():
    tools = [{"function": {"strict": True, "name": "f"}, "type": "function"}, {"type": "code_interpreter"}]
    assert json.dumps(tools) in fixture().render([U("q")], tools=tools)
