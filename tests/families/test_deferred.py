"""Tools with `defer_loading`, on the families that show them after the search."""

import pytest
from support import A, U

import hfload


@pytest.mark.parametrize("model_type", ["deepseek_v41", "kimi_k3"])
def test_hundreds_of_deferred_tools_are_found_within_the_templates_budget(vendor_folder, model_type):
    names = [f"tool{number}" for number in range(400)]
    tools = [{"name": name, "input_schema": {"type": "object"}, "defer_loading": True} for name in names]
    search = {"type": "tool_use", "id": "1", "name": "search", "input": {}}
    found = [{"type": "tool_reference", "tool_name": name} for name in names]
    messages = [U("Hi"), A([search]), U([{"type": "tool_result", "tool_use_id": "1", "content": found}])]
    body = {"messages": messages, "tools": [{"name": "search", "input_schema": {"type": "object"}}, *tools]}
    text = hfload.load(vendor_folder(model_type)).tokenize_request(body).text
    assert all(text.count(f'"{name}"') == 1 for name in names)
