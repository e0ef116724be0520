"""The HTTP layer: the paths, who may ask, and how an answer or an error is sent."""

import asyncio
import hashlib
import hmac
import ipaddress
import json
import socket
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import aclosing, suppress
from datetime import UTC, datetime
from functools import partial
from http import HTTPStatus
from typing import NoReturn
from urllib.parse import urlsplit

import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from hfload.apis.answer import WRITERS
from hfload.apis.writing import ApiError, as_api_error, to_json
from hfload.chat.request import Api, Fields, refuse_constant
from hfload.errors import ArgumentError, HfloadError
from hfload.server.engine_client import WrongVocabulary
from hfload.server.generation import Gateway, Generation, log, prepared

MAX_BODY_BYTES = 32 << 20
KEEP_ALIVE_SECONDS: float = 10  # the longest that a stream is silent
_API_PATHS: dict[str, Api] = {"/v1/chat/completions": "chat", "/v1/responses": "responses", "/v1/messages": "anthropic"}
_HEALTH_PATH = "/health"
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]
_SECONDS_TO_SHUT_DOWN = 10
_SECONDS_IDLE = 120  # longer than clients and balancers keep a connection, or one would be closed as they use it
# While a thread tokenizes a long prompt, the streams wait this long for each of their turns. Python's own is 5 ms.
_SWITCH_SECONDS = 0.0002


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def listen(host: str, port: int, keys: Sequence[str]) -> socket.socket:
    """Raises `ArgumentError` if the address cannot be used, or would let other machines in without a key."""
    if not all(key.strip() for key in keys):
        raise ArgumentError("--api-key is empty; pass a secret")
    if not keys and not is_loopback(host):
        raise ArgumentError(f"--host {host} lets other machines in; pass --api-key too, or set HFLOAD_API_KEY")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise ArgumentError(f"cannot listen on {host}, port {port} ({error}); pass another --host or --port") from None


def serve(gateway: Gateway, listener: socket.socket, keys: Sequence[str], on_ready: Callable[[], None]) -> None:
    """Answer requests until a signal ends the process. Raises `WrongVocabulary` if the engine runs another model."""
    config = uvicorn.Config(
        make_app(gateway, keys),
        log_level="warning",
        access_log=False,
        lifespan="off",
        ws="none",
        timeout_keep_alive=_SECONDS_IDLE,
        timeout_graceful_shutdown=_SECONDS_TO_SHUT_DOWN,
    )

    async def run() -> None:
        async with gateway.engine.connected():
            try:
                await gateway.engine.check()
            except WrongVocabulary:
                raise
            except ApiError as error:
                log.warning("%s; it will be tried again at each request", error)
            sys.setswitchinterval(_SWITCH_SECONDS)
            on_ready()
            await uvicorn.Server(config).serve([listener])

    with asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
        runner.run(run())


def make_app(gateway: Gateway, keys: Sequence[str]) -> Starlette:
    routes = [Route(path, partial(_answer, gateway, api), methods=["POST"]) for path, api in _API_PATHS.items()]
    routes += [
        Route("/v1/messages/count_tokens", partial(_count_tokens, gateway), methods=["POST"]),
        Route("/v1/models", partial(_models, gateway, datetime.now(UTC))),
        Route(_HEALTH_PATH, partial(_health, gateway)),
    ]
    return Starlette(routes=routes, middleware=[Middleware(_Door, keys)], exception_handlers={HTTPException: _no_route})


# Who may ask


class _Door:
    """Turns away those who may not ask, before their body is read, and gives any error its API's shape."""

    def __init__(self, app: ASGIApp, keys: Sequence[str]) -> None:
        self._app = app
        self._keys = [key.encode() for key in keys]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        try:
            self._refuse_web_pages(headers)
            if scope["path"] != _HEALTH_PATH:
                scope["caller"] = self._caller(headers)
            await self._app(scope, receive, send)
        except ClientDisconnect:
            pass
        except Exception as error:
            is_anthropics = scope["path"].startswith("/v1/messages") or "anthropic-version" in headers
            shown = _logged(error)
            body = WRITERS["anthropic" if is_anthropics else "chat"].error_body(shown)
            await _json_response(body, shown.status)(scope, receive, send)

    def _refuse_web_pages(self, headers: Headers) -> None:
        """A browser says which page a request comes from. This server has no pages, so that is another origin's.

        A page can also have its own name point at this machine, and then only the name shows it.
        """
        if "origin" in headers or headers.get("sec-fetch-site", "none") != "none":
            raise ApiError(HTTPStatus.FORBIDDEN, "requests from web pages are refused")
        if not self._keys and not is_loopback(_host_name(headers)):
            message = "a server without --api-key answers only to a loopback address or to localhost"
            raise ApiError(HTTPStatus.FORBIDDEN, message)

    def _caller(self, headers: Headers) -> str:
        """A digest of the caller's key, or nothing if it has none. Without `--api-key`, any key will do."""
        given = [headers.get("authorization", "").partition(" ")[2].strip(), headers.get("x-api-key", "")]
        for key in (text.encode("latin-1") for text in given if text):
            if not self._keys or any(hmac.compare_digest(key, known) for known in self._keys):
                return hashlib.sha256(key).hexdigest()
        if self._keys:
            message = "the API key is missing or wrong; send it as a bearer token, or in x-api-key"
            raise ApiError(HTTPStatus.UNAUTHORIZED, message, "invalid_api_key")
        return ""


def _host_name(headers: Headers) -> str:
    try:
        return urlsplit("//" + headers.get("host", "")).hostname or ""
    except ValueError:
        return ""


def _logged(error: Exception) -> ApiError:
    """Log an error without the part of its text that may quote a prompt, and return what the client is to see."""
    shown = as_api_error(error)
    if not isinstance(error, HfloadError):
        log.error("%s\n%s", shown, "".join(traceback.format_tb(error.__traceback__)))
    elif shown.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        log.warning("%d: %s", shown.status, str(shown).partition(":")[0])
    else:
        kind = shown.status.phrase if shown is error else type(error).__name__
        log.info("%d: %s", shown.status, shown.code or kind)
    return shown


# The paths


def _no_route(request: Request, error: Exception) -> NoReturn:
    status = HTTPStatus(error.status_code if isinstance(error, HTTPException) else HTTPStatus.NOT_FOUND)
    raise ApiError(status, f"there is no {request.method} {request.scope['path']}; POST to {', '.join(_API_PATHS)}")


async def _health(gateway: Gateway, request: Request) -> Response:
    await gateway.engine.require_health()
    return _json_response({"status": "ok"})


async def _models(gateway: Gateway, started: datetime, request: Request) -> Response:
    """One list with the fields of both OpenAI's and Anthropic's."""
    with suppress(ApiError):  # while the engine is away, the context is that of the model's files
        await gateway.engine.check()
    name = gateway.name
    openais = {"id": name, "object": "model", "created": int(started.timestamp()), "owned_by": "hfload"}
    anthropics = {"type": "model", "display_name": name, "created_at": started.isoformat(), "lifecycle": "active"}
    model = {**openais, **anthropics, "max_input_tokens": gateway.engine.context_length}
    return _json_response({"object": "list", "data": [model], "has_more": False, "first_id": name, "last_id": name})


async def _count_tokens(gateway: Gateway, request: Request) -> Response:
    body = await _read_body(request)
    chat = await prepared(partial(gateway.prompt, body, "anthropic", request.scope["caller"]))
    return _json_response({"input_tokens": len(chat.ids)})


async def _answer(gateway: Gateway, api: Api, request: Request) -> Response:
    body = await _read_body(request)
    await gateway.engine.check()
    return _AnswerResponse(await prepared(partial(Generation, gateway, body, api, request.scope["caller"])))


async def _read_body(request: Request) -> Fields:
    # A page's form can post to another origin without asking first, but not as JSON.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise ApiError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "send the body with Content-Type: application/json")
    too_large = ApiError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"the body is over {MAX_BODY_BYTES >> 20} MiB")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    data = bytearray()
    async for piece in request.stream():
        data += piece
        if len(data) > MAX_BODY_BYTES:
            raise too_large
    try:
        body = json.loads(data, parse_constant=refuse_constant)
    except (ValueError, RecursionError) as error:
        raise ApiError(HTTPStatus.BAD_REQUEST, f"the body is not JSON: {error}") from None
    if not isinstance(body, dict):
        raise ApiError(HTTPStatus.BAD_REQUEST, "the body must be a JSON object")
    return body


def _json_response(body: Fields, status: int = HTTPStatus.OK) -> Response:
    return Response(to_json(body), status, media_type="application/json")


class _AnswerResponse(Response):
    """Runs a generation and sends its answer, whole or streamed, for as long as the client stays."""

    def __init__(self, generation: Generation) -> None:
        self._generation = generation

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._generation.settings.stream:
            work = asyncio.ensure_future(_EventStream(self._generation, send).run())
        else:
            work = asyncio.ensure_future(self._send_whole(scope, receive, send))
        departure = asyncio.ensure_future(receive())  # the body has been read, so nothing else can come
        try:
            await asyncio.wait([work, departure], return_when=asyncio.FIRST_COMPLETED)
        finally:
            departure.cancel()
            work.cancel()
        await asyncio.wait([work])
        if not work.cancelled():
            work.result()

    async def _send_whole(self, scope: Scope, receive: Receive, send: Send) -> None:
        async for _events in self._generation.events():
            pass
        await _json_response(self._generation.answer.body)(scope, receive, send)


class _EventStream:
    """An answer as server-sent events.

    It begins once the engine has been heard from, so that an error until then has its HTTP status, or else with the
    first keep-alive.
    """

    def __init__(self, generation: Generation, send: Send) -> None:
        self._generation = generation
        self._writer = WRITERS[generation.settings.api]
        self._send = send
        self._has_begun = False
        self._written_at = time.monotonic()

    async def run(self) -> None:
        keeping_alive = asyncio.ensure_future(self._keep_alive())
        try:
            async with aclosing(self._generation.events()) as batches:
                async for events in batches:
                    await self._write(events)
            ending = self._writer.end_of_stream
        except Exception as error:
            if not self._has_begun:
                raise
            ending = "".join(map(self._writer.frame, self._generation.answer.fail(_logged(error))))
        finally:
            keeping_alive.cancel()
        await self._send({"type": "http.response.body", "body": ending.encode()})

    async def _keep_alive(self) -> None:
        while True:
            await asyncio.sleep(KEEP_ALIVE_SECONDS / 2)
            if time.monotonic() - self._written_at >= KEEP_ALIVE_SECONDS / 2:
                await self._write(self._generation.answer.keep_alive())

    async def _write(self, events: list[Fields]) -> None:
        if not events:
            return
        self._written_at = time.monotonic()
        if not self._has_begun:
            self._has_begun = True
            await self._send({"type": "http.response.start", "status": HTTPStatus.OK, "headers": _STREAM_HEADERS})
        body = "".join(map(self._writer.frame, events)).encode()
        await self._send({"type": "http.response.body", "body": body, "more_body": True})
