"""OpenAI's Chat Completions, with what vLLM, SGLang, llama.cpp and OpenRouter add to it."""

from hfload.apis.wire_format import WireFormat
from hfload.apis.writing import Conclusion, Part, Writer, openai_error, to_json
from hfload.chat.request import AnswerSettings, Fields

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
        **dict.fromkeys(("structured_outputs", "json_schema", "grammar", "regex", "ebnf"), _GRAMMAR),
    },
    hosted=frozenset({"web_search_options"}),
)


# Its answers

_FINISH_REASONS = {"end": "stop", "stop": "stop", "calls": "tool_calls", "length": "length"}
_TEXT_FIELDS = {"reasoning": "reasoning_content", "text": "content"}


class ChatCompletionsWriter(Writer):
    """A `chat.completion` and its chunks. Reasoning is in `reasoning_content`, where DeepSeek and llama.cpp put it."""

    id_prefix = "chatcmpl-"
    end_of_stream = "data: [DONE]\n\n"
    error_body = staticmethod(openai_error)

    def __init__(self, settings: AnswerSettings, prompt_tokens: int) -> None:
        super().__init__(settings, prompt_tokens)
        self._header = {
            "id": self.id,
            "object": "chat.completion.chunk",
            "created": self.created,
            "model": settings.model,
        }
        self._call_index = -1
        # A request with `functions`, the name before `tools`, has a client that looks for one `function_call`.
        self._has_functions = "functions" in settings.fields and "tools" not in settings.fields

    @staticmethod
    def frame(event: Fields) -> str:
        return f"data: {to_json(event)}\n\n"

    def streams(self, call: Part) -> bool:
        return super().streams(call) and not self._has_functions

    def start(self) -> list[Fields]:
        return [self._chunk({"role": "assistant"})]

    def keep_alive(self) -> list[Fields]:
        return [self._chunk({})]

    def open(self, part: Part) -> list[Fields]:
        if part.kind != "call" or self._has_functions:
            return []
        self._call_index += 1
        return [self._chunk({"tool_calls": [{"index": self._call_index, **_tool_call(part)}]})]

    def add(self, part: Part, piece: str, logprobs: list[Fields]) -> list[Fields]:
        if part.kind != "call":
            return [self._chunk({_TEXT_FIELDS[part.kind]: piece}, {"content": logprobs} if logprobs else None)]
        if self._has_functions or part.freeform_input is not None:
            return []
        return [self._chunk({"tool_calls": [{"index": self._call_index, "function": {"arguments": piece}}]})]

    def close(self, part: Part) -> list[Fields]:
        return []

    def finish(self, parts: list[Part], conclusion: Conclusion) -> list[Fields]:
        whole = self.body(parts, conclusion)
        [choice] = whole["choices"]
        chunks = []
        if function_call := choice["message"].get("function_call"):
            chunks.append(self._chunk({"function_call": function_call}))
        last = self._chunk({})
        last["choices"][0] |= {field: choice[field] for field in ("finish_reason", "stop_reason") if field in choice}
        chunks.append(last | conclusion.extra_fields())
        if self.settings.include_usage:
            chunks.append({**self._header, "choices": [], "usage": whole["usage"]})
        return chunks

    def _chunk(self, delta: Fields, logprobs: Fields | None = None) -> Fields:
        return {**self._header, "choices": [{"index": 0, "delta": delta, "logprobs": logprobs, "finish_reason": None}]}

    def body(self, parts: list[Part], conclusion: Conclusion) -> Fields:
        message = self._message(parts)
        reason = _FINISH_REASONS[conclusion.reason]
        if reason == "tool_calls" and self._has_functions:
            reason = "function_call"
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": reason}
        if self.settings.logprobs is not None:
            choice["logprobs"] = {"content": [entry for part in parts for entry in part.logprobs]}
        if conclusion.stop_string is not None:
            choice["stop_reason"] = conclusion.stop_string  # as vLLM names it; OpenAI has no such field
        usage = {
            "prompt_tokens": self.prompt_tokens,
            "completion_tokens": conclusion.reply_tokens,
            "total_tokens": self.prompt_tokens + conclusion.reply_tokens,
            "prompt_tokens_details": {"cached_tokens": conclusion.cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": conclusion.reasoning_tokens},
        }
        whole = {"object": "chat.completion", "choices": [choice], "usage": usage}
        return self._header | whole | conclusion.extra_fields()

    def _message(self, parts: list[Part]) -> Fields:
        calls = [_tool_call(part) for part in parts if part.kind == "call"]
        message: Fields = {"role": "assistant", "content": None if calls else ""}
        for kind, field in _TEXT_FIELDS.items():
            if text := "".join(part.text for part in parts if part.kind == kind):
                message[field] = text
        if calls and self._has_functions:
            message["function_call"] = calls[0]["function"]
        elif calls:
            message["tool_calls"] = calls
        return message


def _tool_call(call: Part) -> Fields:
    if call.freeform_input is not None:
        return {
            "id": call.call_id,
            "type": "custom",
            "custom": {"name": call.origin.name, "input": call.freeform_input},
        }
    return {"id": call.call_id, "type": "function", "function": {"name": call.origin.name, "arguments": call.text}}
