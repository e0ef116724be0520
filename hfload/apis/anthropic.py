"""Anthropic's Messages."""

from hfload.apis.wire_format import NO_STATE, WireFormat

FORMAT = WireFormat(
    api="anthropic",
    messages="messages",
    settings={
        "system": "system",
        "tool_choice": "tool_choice",
        "tool_choice.disable_parallel_tool_use": "one_call_only",
        "output_config.format": "format",
        "output_format": "format",
        "thinking": "thinking",
        "output_config.effort": "effort",
        "thinking.budget_tokens": "thinking_budget",
        "stop_sequences": "stop",
        "max_tokens": "max_tokens",
    },
    passed_over=frozenset(
        {
            *("top_k", "anthropic_version", "anthropic_beta", "betas", "cache_control", "diagnostics", "speed"),
            *("inference_geo", "user_profile_id", "workspace_id", "billing_policy", "server_timeout_minutes"),
            *("fallbacks", "fallback_credit_token"),
        }
    ),
    refused={
        "thread": NO_STATE,
        "resumption": NO_STATE,
        "compaction": "hfload does not edit a history; shorten it, or pass max_length and truncation='turns'",
    },
    hosted=frozenset({"mcp_servers", "container"}),
)
