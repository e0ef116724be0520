"""OpenAI's Chat Completions, with what vLLM, SGLang, llama.cpp and OpenRouter add to it."""

from hfload.apis.wire_format import WireFormat

_GRAMMAR = "pass a JSON schema in response_format, or take it out of the body and give it to the sampler"

FORMAT = WireFormat(
    api="chat",
    messages="messages",
    settings={
        "tool_choice": "tool_choice",
        "function_call": "tool_choice",
        "parallel_tool_calls": "parallel_calls",
        "response_format": "format",
        "reasoning_effort": "effort",
        "enable_thinking": "thinking",
        "reasoning.enabled": "thinking",
        "reasoning.max_tokens": "thinking_budget",
        "thinking_token_budget": "thinking_budget",
        "thinking_budget_tokens": "thinking_budget",
        "thinking_budget": "thinking_budget",
        "stop": "stop",
        "max_completion_tokens": "max_tokens",
        "max_tokens": "max_tokens",
        "logprobs": "logprobs",
        "top_logprobs": "top_logprobs",
        "stream_options.include_usage": "include_usage",
    },
    passed_over=frozenset(
        {
            *("temperature", "top_p", "n", "seed", "logit_bias", "frequency_penalty", "presence_penalty", "prediction"),
            *("metadata", "service_tier", "user", "store", "safety_identifier", "moderation"),
            *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
            # Other servers'
            *("min_p", "typical_p", "repetition_penalty", "repeat_penalty", "length_penalty", "min_tokens", "best_of"),
            *("use_beam_search", "ignore_eos", "stop_token_ids", "include_stop_str_in_output", "skip_special_tokens"),
            *("spaces_between_special_tokens", "prompt_logprobs", "return_token_ids", "return_tokens_as_token_ids"),
            *("bad_words", "allowed_token_ids", "priority", "request_id", "cache_salt", "cache_prompt", "id_slot"),
            *("include_reasoning", "separate_reasoning", "stream_reasoning", "reasoning_format", "timings_per_token"),
            *("provider", "usage", "extra_headers", "extra_query", "timeout"),
        }
    ),
    refused={
        "audio": "only text replies are supported; leave it out",
        "chat_template": "a request cannot bring a template; load the tokenizer with chat_template=",
        "truncate_prompt_tokens": "pass max_length and truncation instead",
        **dict.fromkeys(("guided_json", "guided_regex", "guided_choice", "guided_grammar"), _GRAMMAR),
        **dict.fromkeys(("structured_outputs", "grammar", "regex", "ebnf"), _GRAMMAR),
    },
    hosted=frozenset({"web_search_options"}),
)
