"""All that this package takes from the inside of `Tokenizer`, `TokenizedChat` and the chat layer."""

from collections.abc import Container
from typing import Any

import hfload
from hfload.base.engine import Engine
from hfload.chat.rendering.selection import TemplateSet
from hfload.chat.request.request import RESERVED

_MEDIA = ("image", "audio", "video")


def engine_of(tokenizer: hfload.Tokenizer) -> Engine:
    """The vocabulary under a tokenizer."""
    return tokenizer._engine


def control_tokens(tokenizer: hfload.Tokenizer, chat: hfload.TokenizedChat) -> Container[str]:
    """The tokens that give this chat its structure."""
    return tokenizer._chats.encoder(chat._request).turns.control_tokens


def accepts(config: hfload.Config, name: str | None) -> dict[str, Any]:
    """What the template `name` takes; by default, the ones that serve chats with and without tools."""
    templates = TemplateSet(config.templates, config.named_tokens)
    probe = templates.renderer_for(name or templates.default[0]).probe
    tools = templates.renderer_for(name or templates.for_tools, tools=True).probe
    if not probe.form("user"):  # a template for tool use may fail without tools
        probe = tools
    parts = ["text"] if probe.takes_parts("user") else []
    for kind in _MEDIA:
        if probe.placeholders("user", kind) or probe.placeholders("user", f"{kind}_url"):
            parts.append(kind)
    return {
        "system_role": probe.form("system") is not None,
        "developer_role": probe.knows_developer,
        "tools": tools.takes_tools,
        "tool_calls": tools.call_form is not None,
        "parallel_calls": tools.takes_parallel_calls,
        "tool_results": tools.form("tool") is not None,
        "parts": parts,
        "reasoning": bool(probe.reasoning_field or tools.reasoning_field),
        "documents": "documents" in probe.program.names,
        "variables": sorted(probe.program.inputs - {*RESERVED, "strftime_now", *templates.special_tokens}),
    }
