"""OpenAI's Responses."""

from hfload.apis.wire_format import NO_STATE, WireFormat

FORMAT = WireFormat(
    api="responses",
    messages="input",
    settings={
        "instructions": "system",
        "tool_choice": "tool_choice",
        "parallel_tool_calls": "parallel_calls",
        "text.format": "format",
        "reasoning.effort": "effort",
        "max_output_tokens": "max_tokens",
        "top_logprobs": "top_logprobs",
        "include": "include",
    },
    passed_over=frozenset(
        {"background", "background_options", "max_tool_calls", "storage_routing", "access_programs", "client_metadata"}
    ),
    refused={
        "previous_response_id": NO_STATE,
        "conversation": NO_STATE,
        "prompt": "hfload keeps no stored prompts, and plain text is for `encode`; send messages or input",
    },
)
