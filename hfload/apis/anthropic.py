"""Anthropic's Messages."""

from http import HTTPStatus

from hfload.apis.wire_format import NO_STATE, WireFormat
from hfload.apis.writing import ApiError, Conclusion, Part, Writer
from hfload.chat.request import AnswerSettings, Fields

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


# Its answers

_STOP_REASONS = {"end": "end_turn", "stop": "stop_sequence", "calls": "tool_use", "length": "max_tokens"}
_ERROR_TYPES = {
    HTTPStatus.UNAUTHORIZED: "authentication_error",
    HTTPStatus.FORBIDDEN: "permission_error",
    HTTPStatus.NOT_FOUND: "not_found_error",
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: "request_too_large",
    HTTPStatus.TOO_MANY_REQUESTS: "rate_limit_error",
    HTTPStatus.SERVICE_UNAVAILABLE: "overloaded_error",
    HTTPStatus.GATEWAY_TIMEOUT: "timeout_error",
}
_DELTAS = {
    "reasoning": ("thinking_delta", "thinking"),
    "text": ("text_delta", "text"),
    "call": ("input_json_delta", "partial_json"),
}
_SIGNATURE = "unsigned"  # some clients do not send back a thinking block whose signature is empty


class AnthropicWriter(Writer):
    """A `message` with a content block for each part, and its events."""

    id_prefix = "msg_"

    def __init__(self, settings: AnswerSettings, prompt_tokens: int) -> None:
        super().__init__(settings, prompt_tokens)
        self._index = -1

    @staticmethod
    def error_body(error: ApiError) -> Fields:
        usual = "api_error" if error.status >= HTTPStatus.INTERNAL_SERVER_ERROR else "invalid_request_error"
        return {"type": "error", "error": {"type": _ERROR_TYPES.get(error.status, usual), "message": str(error)}}

    def streams(self, call: Part) -> bool:
        """Anthropic's SDKs parse the arguments at each event, so a call that broke would end the whole stream."""
        return False

    def start(self) -> list[Fields]:
        usage = {"input_tokens": self.prompt_tokens, "output_tokens": 0}
        return [{"type": "message_start", "message": self._message() | {"usage": usage}}]

    def keep_alive(self) -> list[Fields]:
        return [{"type": "ping"}]

    def open(self, part: Part) -> list[Fields]:
        self._index += 1
        block = _block(part)
        if part.kind == "call":
            block["input"] = {}
        elif part.kind == "reasoning":
            block["signature"] = ""
        return [{"type": "content_block_start", "index": self._index, "content_block": block}]

    def add(self, part: Part, piece: str, logprobs: list[Fields]) -> list[Fields]:
        kind, field = _DELTAS[part.kind]
        return [self._delta({"type": kind, field: piece})]

    def close(self, part: Part) -> list[Fields]:
        stop = {"type": "content_block_stop", "index": self._index}
        if part.kind == "reasoning":
            return [self._delta({"type": "signature_delta", "signature": _SIGNATURE}), stop]
        return [stop]

    def _delta(self, delta: Fields) -> Fields:
        return {"type": "content_block_delta", "index": self._index, "delta": delta}

    def finish(self, parts: list[Part], conclusion: Conclusion) -> list[Fields]:
        whole = self.body(parts, conclusion)
        delta = {"stop_reason": whole["stop_reason"], "stop_sequence": whole["stop_sequence"]}
        return [
            {"type": "message_delta", "delta": delta, "usage": whole["usage"], **conclusion.extra_fields()},
            {"type": "message_stop"},
        ]

    def body(self, parts: list[Part], conclusion: Conclusion) -> Fields:
        return self._message() | {
            "content": [_block(part) for part in parts],
            "stop_reason": _STOP_REASONS[conclusion.reason],
            "stop_sequence": conclusion.stop_string,
            "usage": {
                "input_tokens": self.prompt_tokens - conclusion.cached_tokens,  # this API counts them apart
                "cache_read_input_tokens": conclusion.cached_tokens,
                "cache_creation_input_tokens": 0,
                "output_tokens": conclusion.reply_tokens,
                "output_tokens_details": {"thinking_tokens": conclusion.reasoning_tokens},
            },
            **conclusion.extra_fields(),
        }

    def _message(self) -> Fields:
        header = {"id": self.id, "type": "message", "role": "assistant", "model": self.settings.model}
        return {**header, "content": [], "stop_reason": None, "stop_sequence": None}


def _block(part: Part) -> Fields:
    if part.kind == "reasoning":
        return {"type": "thinking", "thinking": part.text, "signature": _SIGNATURE}
    if part.kind == "text":
        return {"type": "text", "text": part.text}
    return {"type": "tool_use", "id": part.call_id, "name": part.origin.name, "input": part.arguments}
