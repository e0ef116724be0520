"""Every item, block and tool that the openai, anthropic and mcp SDKs define is followed, or refused by its name.

Examples are made from the SDKs' own types. Each string in one is "KEY-word", so that the prompt shows which arrived.
"""

import base64
import json
import re
import types
import typing
from collections.abc import Iterable, Sequence

import pytest
from support import TOOLS, A, U, call, fixture

import hfload

openai = pytest.importorskip("openai", reason="needs the OpenAI SDK, which this environment lacks")
anthropic = pytest.importorskip("anthropic", reason="needs the Anthropic SDK, which this environment lacks")

BASE64 = base64.b64encode(bytes(range(256)) * 3).decode()
# Keys whose text says nothing to a model: ids, ciphers, and what is for a server or a user interface.
UNSAID = re.compile(
    r"(.*_)?ids?|encrypted_.*|signature|fingerprint|cache_control|prompt_cache_breakpoint|citations|annotations"
    r"|logprobs|caller|.*safety_checks|environment|namespace|toolset_name|server_(name|label)|from|to|trigger"
    r"|output_schema|experimental|fallback|meta|icons"
)
ENCODED = {"data", "blob", "file_data", "result_image"}


def alternatives(hint):
    origin = typing.get_origin(hint)
    if origin in (typing.Union, types.UnionType):
        return [option for argument in typing.get_args(hint) for option in alternatives(argument)]
    if origin is typing.Annotated or getattr(origin, "_name", None) in ("Required", "NotRequired"):
        return alternatives(typing.get_args(hint)[0])
    return [] if hint is type(None) else [hint]


def examples(hint, key=""):
    """Values of this type, with every field filled, that together have each of its alternatives."""
    return [example for option in alternatives(hint) for example in examples_of_one(option, key)]


def examples_of_one(hint, key):
    origin = typing.get_origin(hint)
    if origin is typing.Literal:
        return list(typing.get_args(hint) if key in ("type", "execution", "role") else typing.get_args(hint)[:1])
    if origin is dict or hint is object:
        return [{"field": f"{key}-word"}]
    if origin in (list, Iterable, Sequence) or "SequenceNotStr" in str(origin):
        return [[item] for item in examples(typing.get_args(hint)[0], key)]
    if hasattr(hint, "__total__"):
        hints = typing.get_type_hints(hint, include_extras=True)
        fields = {name: examples(value, name) for name, value in hints.items() if name not in ("filters", "configs")}
        first = {name: values[0] for name, values in fields.items() if values}
        return [first, *(first | {name: value} for name, values in fields.items() for value in values[1:])]
    if hint is str:
        return [{"arguments": '{"field": "arguments-word"}', "mime_type": "image/png"}.get(key, f"{key}-word")]
    return {bool: [False], int: [3], float: [0.5]}.get(hint, [])


def with_real_media(value, kind=None):
    """The example with base64 wherever a client would put it."""
    if isinstance(value, list):
        return [with_real_media(item) for item in value]
    if not isinstance(value, dict):
        return value
    kind = value.get("type")
    copy = {key: with_real_media(item) for key, item in value.items()}
    for key in copy:
        if (key in ENCODED and kind != "text") or (key, kind) == ("result", "image_generation_call"):
            copy[key] = BASE64
        elif key in ("image_url", "audio_url") and isinstance(copy[key], str) and kind != "image_result":
            copy[key] = f"data:{key.removesuffix('_url')}/png;base64,{BASE64}"
    return copy


def words_in(value, unsaid):
    if isinstance(value, dict):
        if re.search("image$|^input_(image|audio|video)|screenshot|^input_file|^url_citation", str(value.get("type"))):
            return set()
        said = [item for key, item in value.items() if not UNSAID.fullmatch(key) and key not in unsaid]
        return words_in(said, unsaid)
    if isinstance(value, list):
        return set().union(*(words_in(item, unsaid) for item in value))
    return set(re.findall(r"\w+-word", value)) if isinstance(value, str) else set()


def types_in(value):
    return set(re.findall(r'"type": "(\w+)"', json.dumps(value)))


def outcome(example, body, api, unsaid=()):
    """ "followed", "noted" or "refused". It fails if a word is lost in silence, or if data is printed as data."""
    try:
        chat = fixture().tokenize_request(body, api=api)
    except hfload.HfloadError as error:
        assert any(kind in str(error) for kind in types_in(example)), (example, error)
        return "refused"
    assert BASE64[:40] not in chat.text, example
    for message in chat.messages:
        assert '"type"' not in message["content"] and "'type'" not in message["content"], example
    if any(note.kind == "hosted_tool_left_out" for note in chat.notes):
        return "noted"
    assert [word for word in words_in(example, unsaid) if word not in chat.text] == [], (example, chat.text)
    return "followed"


def walk(hint, place, api, unsaid=None):
    """The types of the examples that have each outcome."""
    found = {"followed": set(), "noted": set(), "refused": set()}
    for example in map(with_real_media, examples(hint)):
        if isinstance(example, dict):
            kind = re.sub(r"_\d[\d_]+$", "", example.get("type", "message"))
            found[outcome(example, place(example), api, (unsaid or {}).get(kind, ()))].add(kind)
    return found


def test_the_items_of_responses():
    unsaid = {
        "reasoning": ["summary"],  # which stands for the content only where there is none
        "computer_call": ["actions"],  # an item has either that or one action
        "image_generation_call": ["error", "svg_usage"],  # it has either an error or a result
        "mcp_call": ["error"],
        "function_call_output": ["name"],
        "configuration_update": ["text", "remove", "reference"],
    }
    items = openai.types.responses.ResponseInputItemParam
    found = walk(items, lambda item: {"input": [U("q"), item], "tools": TOOLS}, "responses", unsaid)
    assert {"function_call", "custom_tool_call", "web_search_call", "shell_call_output"} < found["followed"]
    assert found["refused"] - found["followed"] == {"compaction_trigger", "item_reference"}
    # A user's own image or PDF, which the fixture's template cannot show; and a tool for computer use.
    holders = {"message", "additional_tools", "configuration_update", "tool_search_output"}
    assert found["refused"] & found["followed"] == holders


def test_the_tools_of_responses():
    found = walk(openai.types.responses.ToolParam, lambda tool: {"input": "q", "tools": [tool]}, "responses")
    assert found["followed"] == {
        "function",
        "custom",
        "namespace",
        "tool_search",
        "shell",
        "local_shell",
        "apply_patch",
    }
    assert found["refused"] == {"computer", "computer_use_preview", "video_read"}
    assert {"web_search", "mcp", "code_interpreter", "tool_search"} < found["noted"]


def test_the_messages_and_tools_of_chat_completions():
    chat = openai.types.chat
    for message in map(with_real_media, examples(chat.ChatCompletionMessageParam)):
        message.pop("function_call", None)
        is_users_media = message["role"] == "user" and types_in(message) - {"text"}
        expected = "refused" if is_users_media else "followed"
        assert outcome(message, {"messages": [U("q"), message]}, "chat", ["name"]) == expected
    found = walk(chat.ChatCompletionToolUnionParam, lambda tool: {"messages": [U("q")], "tools": [tool]}, "chat")
    assert found["followed"] == {"function", "custom"}


@pytest.mark.parametrize("beta", [False, True])
def test_the_blocks_of_anthropic(beta):
    def place(block):
        is_users = block["type"] == "tool_result"
        return {"messages": [U("q"), U([block])] if is_users else [U("q"), A([block]), U("z")], "tools": TOOLS}

    unsaid = {"thinking": ["thinking"], "redacted_thinking": ["data"], "tool_removal": ["tool"]}
    unsaid |= {"tool_addition": ["name"], "compaction": ["tool_changes"]}
    blocks = anthropic.types.beta.BetaContentBlockParam if beta else anthropic.types.ContentBlockParam
    found = walk(blocks, place, "anthropic", unsaid)
    assert {"tool_use", "tool_result", "server_tool_use", "web_search_tool_result", "document"} < found["followed"]
    # An image, which the fixture's template cannot show in a reply; and a tool for computer use.
    assert found["refused"] <= {"image", "document", "tool_addition", "compaction"}


def test_the_tools_of_anthropic():
    tools = anthropic.types.beta.BetaToolUnionParam
    found = walk(tools, lambda tool: {"messages": [U("q")], "tools": [tool]}, "anthropic")
    assert found["followed"] == {"custom", "bash", "text_editor", "memory", "wait"}
    assert found["refused"] == {"computer", "computer_toolset", "browser_toolset"}
    assert {"web_search", "code_execution", "mcp_toolset"} < found["noted"]


def test_the_blocks_and_tools_of_mcp():
    mcp = pytest.importorskip("mcp.types", reason="needs the MCP SDK, which this environment lacks")
    blocks = [
        mcp.TextContent(type="text", text="text-word"),
        mcp.ImageContent(type="image", data=BASE64, mimeType="image/png"),
        mcp.AudioContent(type="audio", data=BASE64, mimeType="audio/wav"),
        mcp.ResourceLink(type="resource_link", name="name-word", uri="file:///uri-word", description="about-word"),
        mcp.EmbeddedResource(type="resource", resource={"uri": "file:///text-uri-word", "text": "held-word"}),
        mcp.EmbeddedResource(type="resource", resource={"uri": "file:///blob-word", "blob": BASE64}),
    ]
    assert {type(block) for block in blocks} == set(alternatives(mcp.ContentBlock))
    result = mcp.CallToolResult(content=blocks)
    tool = mcp.Tool(name="weather", description="tool-word", inputSchema={"type": "object"})
    wire = result.model_dump(mode="json", by_alias=True)
    for content in (blocks, result, wire, wire["content"]):
        messages = [U("q"), A("", tool_calls=[call({})]), {"role": "tool", "content": content}]
        body = {"messages": messages, "tools": [tool]}
        assert outcome([wire["content"], "tool-word"], body, "chat") == "followed"
