"""Stand-ins for llama-server and vLLM that write what a test tells them to, and `hfload serve` in front of one.

The one for llama.cpp does what build 9222 was seen to do. The one for vLLM follows the source of 0.36, in
entrypoints/openai/completion. Everything listens on loopback.
"""

import asyncio
import codecs
import json
import os
import subprocess
import sys
import threading
from contextlib import asynccontextmanager, contextmanager

import pytest

web = pytest.importorskip("aiohttp.web")
uvicorn = pytest.importorskip("uvicorn")
pytest.importorskip("starlette")

import hfload  # noqa: E402
from hfload.server.app import listen, make_app  # noqa: E402
from hfload.server.generation import Gateway  # noqa: E402
from hfload.server.llama_cpp import LlamaCpp  # noqa: E402
from hfload.server.vllm import Vllm  # noqa: E402

# Steps of a script, besides text and ids.
WAIT = object()  # until the client leaves
PAUSE = object()  # for a moment
DIE = object()  # the connection breaks
CLOSE = object()  # the stream ends properly, and too soon
FAIL = object()  # the engine sends its error

CACHED = 3
PATIENCE = 60  # seconds after which a test stops waiting for what should happen at once


def logprob_of(id):
    return -id / 1024


class ScriptedEngine:
    """`will_write` queues a reply. `requests` has the bodies that it got, and `cancelled` is set when a client left."""

    def __init__(self, tok, context=4096):
        self.tok = tok
        self.context = context
        self.scripts = []
        self.requests = []
        self.refusal = None  # a status and a message, for every request
        self.waiting, self.cancelled = threading.Event(), threading.Event()

    def will_write(self, *steps):
        """Returns the ids among the steps."""
        pieces = [self.tok.encode(step, continuation=True) if isinstance(step, str) else step for step in steps]
        script = [item for piece in pieces for item in (piece if isinstance(piece, list) else [piece])]
        self.scripts.append(script)
        return [step for step in script if isinstance(step, int)]

    @asynccontextmanager
    async def listening(self):
        @web.middleware
        async def refuse(request, handler):
            if self.refusal:
                status, message = self.refusal
                return web.json_response({"error": {"code": status, "message": message}}, status=status)
            return await handler(request)

        app = web.Application(middlewares=[refuse], client_max_size=1 << 26)
        app.add_routes([web.get("/health", self.health), web.post("/detokenize", self.detokenize), *self.routes()])
        self.runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
        await self.runner.setup()
        self.site = web.TCPSite(self.runner, "127.0.0.1", 0)
        await self.site.start()
        self.url = f"http://127.0.0.1:{self.runner.addresses[0][1]}"
        try:
            yield self
        finally:
            await self.runner.cleanup()

    async def health(self, request):
        return web.json_response({"status": "ok"})

    async def detokenize(self, request):
        ids = (await request.json())["tokens"]
        if max(ids) >= self.tok.vocab_size:
            return web.json_response({"error": {"code": 500, "message": "out of range"}}, status=500)
        return web.json_response({self.text_field: self.tok.decode(ids, include_special=True)})

    async def complete(self, request):
        body = await request.json()
        self.requests.append(body)
        script = self.scripts.pop(0)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})

        async def send(chunk):
            await response.prepare(request)
            await response.write(f"data: {json.dumps(chunk)}\n\n".encode())

        ids = []
        reason = "stop"
        try:
            await self.begin(body, lambda: response.prepare(request), send)
            for step in script:
                if len(ids) == body[self.limit_field]:
                    reason = "length"
                    break
                if step is WAIT:
                    self.waiting.set()
                    await asyncio.Future()
                elif step is PAUSE:
                    await asyncio.sleep(0.1)
                elif step is DIE:
                    await asyncio.sleep(0.05)  # what was sent arrives first
                    request.transport.abort()
                    return response
                elif step is FAIL:
                    await send({"error": {"code": 500, "message": "out of memory"}})
                elif step is CLOSE:
                    return response
                else:
                    ids.append(step)
                    await self.write(body, ids, send)
        except (asyncio.CancelledError, ConnectionError):
            self.cancelled.set()
            raise
        return await self.end(body, ids, reason, send) or response


class ScriptedLlamaCpp(ScriptedEngine):
    client, flag = LlamaCpp, "--llama-cpp"
    text_field, limit_field = "content", "n_predict"

    def routes(self):
        return [web.get("/props", self.props), web.post("/completion", self.complete)]

    async def props(self, request):
        return web.json_response({"default_generation_settings": {"n_ctx": self.context}})

    def grammar_of(self, body):
        return body.get("grammar")

    def pieces(self, ids):
        """Each id that ends at the end of a character, with the bytes since the last such id."""
        found, unsent = [], b""
        for count, id in enumerate(ids, start=1):
            unsent += b"" if id in self.tok.stop_ids else self.tok.token_bytes[id]
            if codecs.utf_8_decode(unsent, "replace")[1] == len(unsent):
                found.append((count, id, unsent))
                unsent = b""
        return found

    def probabilities(self, body, pieces):
        if not body.get("n_probs"):
            return {}
        top = [{"id": 0, "logprob": -9.0}]
        entries = [{"id": id, "logprob": logprob_of(id), "top_logprobs": top} for _, id, _ in pieces]
        return {"completion_probabilities": entries}

    async def begin(self, body, send_headers, send):
        if body["stream"] and body.get("return_progress"):
            progress = {"total": len(body["prompt"]), "cache": CACHED, "processed": CACHED}
            await send(
                {"content": "", "tokens": [], "stop": False, "tokens_predicted": 99, "prompt_progress": progress}
            )

    async def write(self, body, ids, send):
        for count, id, text in self.pieces(ids)[-1:]:
            if body["stream"] and count == len(ids):
                chunk = {"content": text.decode(errors="replace"), "tokens": [id], "stop": False}
                await send(chunk | {"tokens_predicted": count} | self.probabilities(body, [(count, id, text)]))

    async def end(self, body, ids, reason, send):
        last = {"content": "", "tokens": [], "stop": True, "tokens_predicted": len(ids), "timings": {"cache_n": CACHED}}
        last["stop_type"] = {"stop": "eos", "length": "limit"}[reason]
        if body["stream"]:
            return await send(last)
        whole = {"content": self.tok.decode(ids), "tokens": ids if body["return_tokens"] else []}
        return web.json_response(last | whole | self.probabilities(body, self.pieces(ids)))


class ScriptedVllm(ScriptedEngine):
    client, flag = Vllm, "--vllm"
    text_field, limit_field = "prompt", "max_tokens"
    FIELDS = frozenset(  # of its CompletionRequest; it passes over any other in silence
        {
            *("model", "prompt", "max_tokens", "stream", "stream_options", "stop_token_ids", "logprobs", "cache_salt"),
            *("temperature", "top_p", "top_k", "min_p", "seed", "min_tokens", "logit_bias", "structured_outputs"),
            *("presence_penalty", "frequency_penalty", "repetition_penalty"),
            *("return_token_ids", "return_tokens_as_token_ids"),
        }
    )

    def routes(self):
        return [web.get("/v1/models", self.models), web.post("/v1/completions", self.complete)]

    async def models(self, request):
        return web.json_response({"object": "list", "data": [{"id": "its-name", "max_model_len": self.context}]})

    def grammar_of(self, body):
        return body.get("structured_outputs", {}).get("structural_tag")

    async def begin(self, body, send_headers, send):
        assert body.keys() <= self.FIELDS
        assert body["model"] == "its-name"
        assert 1 <= body["max_tokens"] <= self.context - len(body["prompt"])
        await send_headers()  # and nothing more during the prefill

    async def write(self, body, ids, send):
        id = ids[-1]
        choice = {"index": 0, "text": "", "logprobs": None, "finish_reason": None, "stop_reason": None}
        choice["token_ids"] = [id] if body.get("return_token_ids") else None
        choice["prompt_token_ids"] = body["prompt"] if len(ids) == 1 else None
        if body.get("logprobs") is not None:
            assert body["return_tokens_as_token_ids"]
            top = {f"token_id:{id}": logprob_of(id)} | ({"token_id:0": -9.0} if body["logprobs"] else {})
            choice["logprobs"] = {"token_logprobs": [logprob_of(id)], "top_logprobs": [top]}
        if id in body["stop_token_ids"]:
            choice["finish_reason"] = "stop"
        await send({"choices": [choice]})

    async def end(self, body, ids, reason, send):
        if not ids or ids[-1] not in body["stop_token_ids"]:
            await send({"choices": [{"index": 0, "text": "", "token_ids": [], "finish_reason": reason}]})
        await send({"choices": [], "usage": {"prompt_tokens_details": {"cached_tokens": CACHED}}})


@contextmanager
def in_a_thread(context):
    """Enter an asynchronous context on a loop of its own. Yields its value, and a function that runs more there."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()

    def run(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result(PATIENCE)

    try:
        value = run(context.__aenter__())
        try:
            yield value, run
        finally:
            run(context.__aexit__(None, None, None))
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@asynccontextmanager
async def serving(engine, tok, keys=(), record=None, timeout=PATIENCE):
    """The server's URL. It runs in this process, which spares each test the start of one."""
    async with engine.listening():
        client = engine.client(tok, engine.url, None, timeout)
        app = make_app(Gateway(tok, "the-model", client, hfload.Rollouts(tok), record), keys)
        config = uvicorn.Config(app, log_config=None, lifespan="off", ws="none", timeout_graceful_shutdown=1)
        config.load()
        server = uvicorn.Server(config)
        server.lifespan = config.lifespan_class(config)
        with listen("127.0.0.1", 0, keys) as listener:
            async with client.connected():
                await server.startup([listener])
                try:
                    yield f"http://127.0.0.1:{listener.getsockname()[1]}"
                finally:
                    await server.shutdown()


@contextmanager
def command(*words, **variables):
    """`hfload serve` as a process, with its `url`."""
    words = [sys.executable, "-m", "hfload", "serve", *map(str, words), "--port", "0", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(words, env=os.environ | variables, **pipes) as process:
        try:
            announced = process.stdout.readline()
            assert announced, process.stderr.read()
            process.url = json.loads(announced)["url"]
            yield process
        finally:
            process.kill()
