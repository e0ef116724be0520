"""The client for vLLM's server."""

import json
from http import HTTPStatus

from hfload.apis.writing import ApiError
from hfload.chat.encoding import TokenizedChat
from hfload.chat.request import Fields
from hfload.server.engine_client import COMMON_SAMPLING, ChunkReader, EngineClient, EngineOutput, EngineRequest


class Vllm(EngineClient):
    """vLLM's server, through /v1/completions."""

    completion_path = "/v1/completions"
    sampling_names = COMMON_SAMPLING | {
        "min_tokens": "min_tokens",
        "repeat_penalty": "repetition_penalty",
        "repetition_penalty": "repetition_penalty",
    }
    may_delay_grammar = True  # with --reasoning-parser

    def grammar(self, chat: TokenizedChat, *, after_reasoning: bool) -> str:
        return json.dumps(self.tok.structural_tag(chat, after_reasoning=after_reasoning))

    async def _read_settings(self) -> None:
        model, *_adapters = (await self._json("/v1/models")).get("data") or [{}]
        self._model = model.get("id")
        self.context_length = model.get("max_model_len") or self.context_length

    async def _text_of(self, ids: list[int]) -> str:
        return str((await self._json("/detokenize", {"model": self._model, "tokens": ids})).get("prompt", ""))

    def _body(self, request: EngineRequest) -> Fields:
        body = {
            "model": self._model,
            "prompt": request.prompt,
            "max_tokens": request.max_tokens,
            "stop_token_ids": sorted(self.tok.stop_ids),
            "stream": True,
            "stream_options": {"include_usage": True},
            "return_token_ids": True,
        }
        if request.caller:
            body["cache_salt"] = request.caller  # or the time to a first token would tell of others' prompts
        if request.grammar:
            body["structured_outputs"] = {"structural_tag": request.grammar}
        if request.top_logprobs is not None:
            body |= {"logprobs": request.top_logprobs, "return_tokens_as_token_ids": True}
        return body

    def _chunk_reader(self) -> ChunkReader:
        return _read_vllm_chunk


def _read_vllm_chunk(chunk: Fields, output: EngineOutput) -> None:
    if usage := chunk.get("usage"):
        output.cached_tokens = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
    for choice in chunk["choices"]:
        ids = choice["token_ids"]
        output.ids += ids
        if choice.get("logprobs"):
            for likeliest in choice["logprobs"]["top_logprobs"]:  # they include the one that was sampled
                named = (likeliest or {}).items()
                output.logprobs.append({int(name.removeprefix("token_id:")): logprob for name, logprob in named})
        else:
            output.logprobs += [None] * len(ids)
        reason = choice.get("finish_reason")
        if reason in ("abort", "error"):
            raise ApiError(HTTPStatus.BAD_GATEWAY, f"the engine gave the reply up, with the reason {reason!r}")
        if reason:
            output.reason = "stop" if reason == "stop" else "length"
