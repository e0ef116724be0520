"""The top-level fields of a request's body that are not read: those passed over, and those that cannot be honoured."""

# They steer sampling, transport, billing or storage, and leave the prompt and the reply's form alone.
PASSED_OVER = frozenset(
    {
        # All three APIs
        *("model", "stream", "stream_options", "temperature", "top_p", "top_k", "metadata", "service_tier", "user"),
        *("max_tokens", "max_completion_tokens", "max_output_tokens", "stop", "stop_sequences"),
        # OpenAI
        *("n", "seed", "logprobs", "top_logprobs", "logit_bias", "frequency_penalty", "presence_penalty", "prediction"),
        *("store", "include", "background", "background_options", "max_tool_calls", "safety_identifier", "moderation"),
        *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "storage_routing", "access_programs"),
        # Anthropic
        *("anthropic_version", "anthropic_beta", "betas", "cache_control", "diagnostics", "inference_geo", "speed"),
        *("user_profile_id", "workspace_id"),
        # vLLM, SGLang and llama.cpp
        *("min_p", "typical_p", "repetition_penalty", "repeat_penalty", "length_penalty", "min_tokens", "best_of"),
        *("use_beam_search", "ignore_eos", "stop_token_ids", "include_stop_str_in_output", "skip_special_tokens"),
        *("spaces_between_special_tokens", "prompt_logprobs", "return_token_ids", "return_tokens_as_token_ids"),
        *(
            "bad_words",
            "allowed_token_ids",
            "priority",
            "request_id",
            "cache_salt",
            "cache_prompt",
            "include_reasoning",
        ),
        *("separate_reasoning", "stream_reasoning"),
    }
)

_STATE = "hfload keeps no conversations; send the whole history"
_GRAMMAR = "pass a JSON schema in response_format, or take it out of the body and give it to the sampler"

# Each with the remedy.
REFUSED = {
    "previous_response_id": _STATE,
    "conversation": _STATE,
    "thread": _STATE,
    "resumption": _STATE,
    "prompt": "hfload keeps no stored prompts, and plain text is for `encode`; send messages or input",
    "container": "hfload runs no tools; offer them as functions",
    "mcp_servers": "hfload contacts no servers; list their tools under tools",
    "web_search_options": "hfload runs no tools; offer the search as a function",
    "audio": "only text replies are supported; leave it out",
    "compaction": "hfload does not edit a history; shorten it, or pass max_length and truncation='turns'",
    "chat_template": "a request cannot bring a template; load the tokenizer with chat_template=",
    "truncate_prompt_tokens": "pass max_length and truncation instead",
    "guided_json": _GRAMMAR,
    "guided_regex": _GRAMMAR,
    "guided_choice": _GRAMMAR,
    "guided_grammar": _GRAMMAR,
    "structured_outputs": _GRAMMAR,
    "grammar": _GRAMMAR,
    "regex": _GRAMMAR,
    "ebnf": _GRAMMAR,
}
