"""The client for llama.cpp's llama-server."""

import codecs

from hfload.chat.encoding import TokenizedChat
from hfload.chat.request import Fields
from hfload.server.engine_client import COMMON_SAMPLING, ChunkReader, EngineClient, EngineOutput, EngineRequest
from hfload.tokenizer import Tokenizer


class LlamaCpp(EngineClient):
    """llama.cpp's llama-server, through /completion.

    Its stream leaves out each id that ends inside a character, and only an answer that is not streamed has them all.
    """

    completion_path = "/completion"
    sampling_names = COMMON_SAMPLING | {
        "typical_p": "typical_p",
        "repeat_penalty": "repeat_penalty",
        "repetition_penalty": "repeat_penalty",
    }
    may_delay_grammar = False

    def __init__(self, tok: Tokenizer, url: str, key: str | None, timeout: float) -> None:
        super().__init__(tok, url, key, timeout)
        self._unsent_ids = UnsentIds(tok)

    def grammar(self, chat: TokenizedChat, *, after_reasoning: bool) -> str:
        return self.tok.gbnf(chat, after_reasoning=after_reasoning)

    async def _read_settings(self) -> None:
        settings = (await self._json("/props")).get("default_generation_settings", {})
        self.context_length = settings.get("n_ctx") or self.context_length

    async def _text_of(self, ids: list[int]) -> str:
        return str((await self._json("/detokenize", {"tokens": ids})).get("content", ""))

    def _body(self, request: EngineRequest) -> Fields:
        body = {
            "prompt": request.prompt,
            "n_predict": request.max_tokens,
            "stream": not request.needs_exact_ids,
            "return_tokens": True,
            "return_progress": True,  # tells how much was cached, and that a long prompt is being worked on
            "cache_prompt": True,
        }
        if request.grammar:
            body["grammar"] = request.grammar
        if request.top_logprobs is not None:
            body["n_probs"] = max(request.top_logprobs, 1)
        return body

    def _chunk_reader(self) -> ChunkReader:
        count = 0

        def read(chunk: Fields, output: EngineOutput) -> None:
            nonlocal count
            if "prompt_progress" in chunk:  # its count of tokens is the last request's
                output.cached_tokens = chunk["prompt_progress"]["cache"]
                return
            if chunk["tokens"]:
                self._read_ids(chunk, chunk["tokens_predicted"] - count, output)
                count = chunk["tokens_predicted"]
            if chunk["stop"]:  # any ids that are still unsent are half a character, and the reply ends before them
                output.reason = "stop" if chunk["stop_type"] in ("eos", "word") else "length"
                output.cached_tokens = chunk.get("timings", {}).get("cache_n")

        return read

    def _read_ids(self, chunk: Fields, newly_sampled: int, output: EngineOutput) -> None:
        ids = chunk["tokens"]
        if newly_sampled > len(ids):
            ids = self._unsent_ids.before(ids, chunk["content"], newly_sampled - len(ids)) + ids
        output.ids += ids
        if given := chunk.get("completion_probabilities"):
            output.logprobs += self._logprobs_of(ids, given)
        else:
            output.logprobs += [None] * len(ids)

    def _logprobs_of(self, ids: list[int], given: list[Fields]) -> list[dict[int, float] | None]:
        """Streamed or not, it gives none for an id that ends inside a character."""
        unfinished = b""
        waiting = given[::-1]
        logprobs: list[dict[int, float] | None] = []
        for id in ids:
            unfinished += self.tok.token_bytes[id]
            _, whole_length = codecs.utf_8_decode(unfinished, "replace")
            unfinished = unfinished[whole_length:]
            if unfinished or not waiting or waiting[-1]["id"] != id:
                logprobs.append(None)
                continue
            sampled = waiting.pop()
            logprobs.append({token["id"]: token["logprob"] for token in (*sampled["top_logprobs"], sampled)})
        return logprobs


class UnsentIds:
    """Works out the ids that llama.cpp's stream leaves out.

    For "🙂" it may send only the id of the byte 82, and a count that is three higher. The two ids before must then
    spell F0 9F 99. Where several pairs do, a wrong guess costs the next request part of the engine's cache.
    """

    def __init__(self, tok: Tokenizer) -> None:
        self._tok = tok
        self._ids = {spelling: id for id, spelling in enumerate(tok.token_bytes) if not spelling[-1:].isascii()}
        self._longest = max(map(len, self._ids), default=0)

    def before(self, sent: list[int], text: str, count: int) -> list[int]:
        """The `count` ids that spell `text` together with those `sent`."""
        unsent = text.encode().removesuffix(b"".join(self._tok.token_bytes[id] for id in sent))
        ways: dict[int, list[int]] = {0: []}  # by the number of bytes that they spell
        for _ in range(count):
            ways = {
                stop: [*way, self._ids[unsent[start:stop]]]
                for start, way in ways.items()
                for stop in range(start + 1, min(start + self._longest, len(unsent)) + 1)
                if unsent[start:stop] in self._ids and _ends_inside_a_character(unsent[:stop])
            }
        if len(unsent) in ways:
            return ways[len(unsent)]
        # The model wrote bytes that are no character, and the text has U+FFFD for them.
        return self._tok.encode(unsent.decode(errors="replace"), add_eos=False, allowed_special=(), continuation=True)


def _ends_inside_a_character(text: bytes) -> bool:
    return text.decode(errors="ignore").encode() != text
