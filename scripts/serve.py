"""An OpenAI-compatible chat endpoint on loopback, to show how a server uses hfload. It takes one request at a time.

    python scripts/serve.py HuggingFaceTB/SmolLM2-135M-Instruct --port 8000

This file needs only hfload and the standard library. The model is a function, `generate(job)`, that yields a `Token`
for as long as it is asked; generate.py has one for transformers.
"""

import argparse
import json
import time
import traceback
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import islice
from typing import Any, NamedTuple

import hfload

DEFAULT_MAX_TOKENS = 1024
Json = dict[str, Any]


class Job(NamedTuple):
    """What the model is asked to do."""

    prompt_ids: list[int]
    grammar: Json | None  # a structural tag that the reply must follow
    temperature: float
    top_logprobs: int


class Token(NamedTuple):
    id: int
    logprob: float
    top: Sequence["Token"] = ()  # the likeliest tokens in its place


Generate = Callable[[Job], Iterable[Token]]


class BadRequest(Exception):
    """The client has to change its request."""


def number(body: Json, key: str, default: Any, least: int) -> Any:
    """A setting, which must be whole if its default is."""
    value = body.get(key)
    if value is None:
        return default
    if type(value) not in (int, type(default)) or not value >= least:
        raise BadRequest(f"{key} is {value!r}; pass a number of type {type(default).__name__}, at least {least}")
    return value


class Completion:
    """One request. Making it checks the request, so that an error comes before the first byte of the answer."""

    def __init__(self, tok: hfload.Tokenizer, generate: Generate, name: str, body: Any) -> None:
        if not isinstance(body, dict) or "messages" not in body:
            raise BadRequest("the body must be a JSON object with messages")
        if number(body, "n", 1, least=1) > 1:
            raise BadRequest("this server writes one choice; leave out n")
        self.tok = tok
        self.generate = generate
        self.body = body
        self.header = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": name}
        self.sampled = 0

        self.chat = tok.tokenize_request(body)
        self.parser = tok.response_parser(
            prompt=self.chat, stop=body.get("stop") or (), stream_arguments=True, include_prefill=False
        )
        self.job = Job(
            prompt_ids=self.chat.ids,
            grammar=tok.structural_tag(self.chat) if body.get("tools") or body.get("response_format") else None,
            temperature=number(body, "temperature", 1.0, least=0),
            top_logprobs=number(body, "top_logprobs", 0, least=0),
        )
        self.max_tokens = self.token_budget()

    def token_budget(self) -> int:
        budget = number(self.body, "max_tokens", DEFAULT_MAX_TOKENS, least=1)
        budget = number(self.body, "max_completion_tokens", budget, least=1)
        context = self.tok.config.context_length
        if context is None:
            return budget
        if len(self.chat.ids) >= context:
            raise BadRequest(f"the prompt has {len(self.chat.ids)} tokens, and the context holds {context}; shorten it")
        return min(budget, context - len(self.chat.ids))

    def steps(self) -> Iterator[tuple[hfload.Delta, list[Json]]]:
        """Run the model. Each step is what a token adds to the message, and its logprobs if they are asked for."""
        for token in islice(self.generate(self.job), self.max_tokens):
            self.sampled += 1
            logprobs = []
            if self.body.get("logprobs") and token.id not in self.tok.stop_ids:
                logprobs.append(self.logprob(token) | {"top_logprobs": list(map(self.logprob, token.top))})
            yield self.parser.push(token.id), logprobs
            if self.parser.stopped:
                break
        yield self.parser.finish(), []

    def logprob(self, token: Token) -> Json:
        piece = self.tok.token_bytes[token.id]  # it may be a part of a character
        return {"token": piece.decode(errors="replace"), "bytes": list(piece), "logprob": token.logprob}

    def whole(self) -> Json:
        """The answer to a request that does not stream."""
        steps = list(self.steps())
        message = self.parser.response.to_openai()
        for key in ("content", "reasoning_content"):
            if message.get(key):  # it starts with any prefill, which the deltas leave out
                message[key] = "".join(getattr(delta, key) for delta, _ in steps)
        logprobs = [entry for _, entries in steps for entry in entries]
        choice = self.choice(logprobs, message=message, **self.verdict())
        return self.header | {"object": "chat.completion", "choices": [choice], "usage": self.usage()}

    def chunks(self) -> Iterator[Json]:
        """The answer to one that does."""
        header = self.header | {"object": "chat.completion.chunk"}
        yield header | {"choices": [self.choice([], delta={"role": "assistant"})]}
        for delta, logprobs in self.steps():
            if delta or logprobs:
                yield header | {"choices": [self.choice(logprobs, delta=delta.to_openai())]}
        yield header | {"choices": [self.choice([], delta={}, **self.verdict())]}
        options = self.body.get("stream_options")
        if isinstance(options, dict) and options.get("include_usage"):
            yield header | {"choices": [], "usage": self.usage()}

    def choice(self, logprobs: list[Json], **fields: Any) -> Json:
        return {"index": 0, "finish_reason": None, "logprobs": {"content": logprobs} if logprobs else None, **fields}

    def verdict(self) -> Json:
        """How the reply ended. "problems" is no part of OpenAI's API, which cannot say that a call is malformed."""
        response = self.parser.response
        return {"finish_reason": response.finish_reason, "problems": response.problems}

    def usage(self) -> Json:
        prompt = len(self.chat.ids)
        return {"prompt_tokens": prompt, "completion_tokens": self.sampled, "total_tokens": prompt + self.sampled}


class Server(HTTPServer):
    """Serves one model under `name`. Port 0 takes any that is free."""

    def __init__(self, tok: hfload.Tokenizer, generate: Generate, name: str, port: int) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.tok = tok
        self.generate = generate
        self.name = name


class Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 60  # seconds for which a silent client may hold up the others

    def do_GET(self) -> None:
        if self.path != "/v1/models":
            self.fail(HTTPStatus.NOT_FOUND, f"there is no {self.path}; try /v1/models")
            return
        model = {"id": self.server.name, "object": "model", "created": 0, "owned_by": "local"}
        self.send_json(HTTPStatus.OK, {"object": "list", "data": [model]})

    def do_POST(self) -> None:
        try:
            data = self.rfile.read(max(int(self.headers.get("Content-Length", 0)), 0))
            if self.path != "/v1/chat/completions":
                self.fail(HTTPStatus.NOT_FOUND, f"there is no {self.path}; try /v1/chat/completions")
                return
            body = json.loads(data)
            completion = Completion(self.server.tok, self.server.generate, self.server.name, body)
        except (BadRequest, hfload.HfloadError, ValueError, RecursionError) as error:  # the last two: it is no JSON
            self.fail(HTTPStatus.BAD_REQUEST, str(error))
            return
        with suppress(ConnectionError):  # the client has left, and so generation ends
            if body.get("stream"):
                self.stream(completion)
            else:
                self.answer(completion)

    def answer(self, completion: Completion) -> None:
        try:
            whole = completion.whole()
        except Exception as error:  # the model may fail in any way
            self.send_json(HTTPStatus.INTERNAL_SERVER_ERROR, model_failure(error))
        else:
            self.send_json(HTTPStatus.OK, whole)

    def stream(self, completion: Completion) -> None:
        self.start(HTTPStatus.OK, "text/event-stream")
        try:
            for chunk in completion.chunks():
                self.send_event(json.dumps(chunk))
        except ConnectionError:
            raise
        except Exception as error:
            self.send_event(json.dumps(model_failure(error)))
        self.send_event("[DONE]")

    def fail(self, status: HTTPStatus, message: str) -> None:
        self.send_json(status, {"error": {"message": message, "type": "invalid_request_error"}})

    def send_json(self, status: HTTPStatus, value: Json) -> None:
        self.start(status, "application/json")
        self.wfile.write(json.dumps(value).encode())

    def send_event(self, data: str) -> None:
        self.wfile.write(f"data: {data}\n\n".encode())

    def start(self, status: HTTPStatus, content_type: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.end_headers()


def model_failure(error: Exception) -> Json:
    traceback.print_exception(error)
    return {"error": {"message": f"generation failed: {error}", "type": "server_error"}}


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve a model through OpenAI's Chat Completions API, on loopback.")
    parser.add_argument("model", help="a hub id or a folder, with weights that transformers can load")
    parser.add_argument("--port", type=int, default=8000)
    arguments = parser.parse_args()
    from generate import TransformersModel

    tok = hfload.load(arguments.model)
    server = Server(tok, TransformersModel(arguments.model, tok).generate, arguments.model, arguments.port)
    print(f"Serving at http://127.0.0.1:{server.server_port}/v1", flush=True)
    with server, suppress(KeyboardInterrupt):
        server.serve_forever()


if __name__ == "__main__":
    main()
