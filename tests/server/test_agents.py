"""Requests shaped as Claude Code's and Codex's are, with what those agents change from one request to the next."""

import json

from api_clients import OSLO, WEATHER, accumulated
from support import A, U, fixture

tok = fixture()
CACHED_HERE = {"cache_control": {"type": "ephemeral"}}


def streamed(server, api, path, body, **headers):
    status, text = server.send(path, body, **headers)
    assert status == 200, text
    events = [json.loads(line[5:]) for line in text.splitlines() if line.startswith("data:")]
    return accumulated(api, events).model_dump(exclude_unset=True, warnings=False)


def assert_each_prompt_continues(engine, replies):
    prompts = [body["prompt"] for body in engine.requests]
    for earlier, reply, later in zip(prompts, replies, prompts[1:], strict=False):
        assert later[: len(earlier + reply)] == earlier + reply


def test_claude_code(serve):
    server = serve()
    replies = [server.engine.will_write(f"<think>Hm{round_}</think>{OSLO}<|end|>") for round_ in range(3)]
    history = []
    last = {"type": "text", "text": "Weather?"}
    for round_ in range(3):
        body = {
            "model": "claude-any",
            "max_tokens": 32000,
            "stream": True,
            "system": [
                {"type": "text", "text": f"x-anthropic-billing-header: cc_version=2.1; cch={round_};"},
                {"type": "text", "text": "You help with code.", **CACHED_HERE},
            ],
            "messages": [*history, U([last | CACHED_HERE])],  # the mark moves on, and a lone text becomes a string
            "tools": [WEATHER["anthropic"], {"type": "web_search_20250305", "name": "web_search"}],
            "thinking": {"type": "adaptive"},
            "output_config": {"effort": "high"},
            "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
            "metadata": {"user_id": "someone"},
        }
        headers = {"authorization": "Bearer any", "anthropic_version": "2023-06-01", "sec_fetch_mode": "cors"}
        message = streamed(server, "anthropic", "/v1/messages?beta=true", body, **headers)
        assert (message["stop_reason"], message["model"]) == ("tool_use", "claude-any")
        history += [U(last.get("text") or [last]), A(message["content"])]
        last = {"type": "tool_result", "tool_use_id": message["content"][-1]["id"], "content": "sun", "is_error": False}
    assert_each_prompt_continues(server.engine, replies)


def test_codex(serve):
    server = serve()
    patch = '<call>{"name": "apply_patch", "arguments": {"input": "*** Begin Patch\\n*** End Patch"}}</call>'
    replies = [server.engine.will_write(f"<think>Hm</think>Now.{call}<|end|>") for call in (patch, OSLO, patch)]
    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
    body = {
        "model": "any",
        "instructions": "You help with code.",
        "input": [
            {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}
            for role, text in (("developer", "Stay here."), ("user", "<cwd>/a</cwd>"), ("user", "Weather?"))
        ],
        "tools": [
            WEATHER["responses"],
            {"type": "custom", "name": "apply_patch", "description": "Edits files", "format": grammar},
            {"type": "web_search", "external_web_access": False},
        ],
        "tool_choice": "auto",
        "parallel_tool_calls": False,
        "reasoning": {"effort": "medium", "summary": "auto"},
        "include": ["reasoning.encrypted_content"],
        "text": {"verbosity": "low"},
        "prompt_cache_key": "a-session",
        "store": False,
        "stream": True,
    }
    for kind in ("custom_tool_call", "function_call", "custom_tool_call"):
        status, text = server.send("/v1/responses", body)
        events = [json.loads(line[5:]) for line in text.splitlines() if line.startswith("data:")]
        assert (status, events[-1]["type"]) == (200, "response.completed")
        reasoning, message, call = [event["item"] for event in events if event["type"].endswith("output_item.done")]
        assert call["type"] == kind
        del call["id"], call["status"]
        body["input"] += [
            {"type": "reasoning", "summary": [], "content": reasoning["content"], "encrypted_content": None},
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Now."}]},
            call,
            {"type": f"{kind}_output", "call_id": call["call_id"], "output": "done"},
        ]
        assert message["content"][0]["text"] == "Now."
    assert_each_prompt_continues(server.engine, replies)
