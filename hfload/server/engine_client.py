"""What the clients of the inference engines share. An engine gets ids and gives ids."""

import asyncio
import json
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any, ClassVar, Literal, NamedTuple
from urllib.parse import urlsplit

import aiohttp

from hfload.apis.writing import ApiError, too_long
from hfload.chat.encoding import TokenizedChat
from hfload.chat.request import Fields
from hfload.errors import ArgumentError, show
from hfload.prefixes import common_prefix_length
from hfload.tokenizer import Tokenizer

_SECONDS_TO_CONNECT = 10
_SECONDS_FOR_HEALTH = 5
_LONGEST_ERROR = 10_000  # bytes that are read of an engine's error
_BROKE_OFF = "the engine stopped in the middle of its reply"
_JSON = json.JSONDecoder()
_TOO_LONG = ("context size", "context length", "model length")  # in llama.cpp's error, and in vLLM's two
_NO_SUCH_PATH = (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED)  # a gateway may pass on only some paths
_IS_AWAY = (HTTPStatus.SERVICE_UNAVAILABLE, HTTPStatus.BAD_GATEWAY)  # as it says while loading, and as a proxy does
_FAULTS_OF_THE_REQUEST = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)


class EngineRequest(NamedTuple):
    """What an engine is asked to sample."""

    prompt: list[int]
    max_tokens: int
    sampling: Fields  # as the client spelled them
    grammar: str | None
    top_logprobs: int | None  # None for no logprobs at all
    caller: str  # a digest of the caller's key
    needs_exact_ids: bool  # if not, others that spell the same bytes will do


@dataclass(slots=True)
class EngineOutput:
    """All that has arrived from an engine since it was last asked."""

    ids: list[int] = field(default_factory=list)
    logprobs: list[dict[int, float] | None] = field(default_factory=list)  # for each id: its own and the likeliest
    reason: Literal["stop", "length"] | None = None  # set once the reply is over
    cached_tokens: int | None = None


ChunkReader = Callable[[Fields, EngineOutput], None]  # adds what one chunk of an engine's stream says to the output


class WrongVocabulary(ApiError):
    """The engine runs another model."""

    def __init__(self, evidence: str) -> None:
        message = f"the engine's vocabulary is not the model's: {evidence}; name the model that the engine runs"
        super().__init__(HTTPStatus.BAD_GATEWAY, message)


class _Refusal(ApiError):
    """The engine answered with an error."""

    def __init__(self, engine_status: int, text: str) -> None:
        self.engine_status = engine_status
        status = HTTPStatus.BAD_GATEWAY
        if engine_status in _FAULTS_OF_THE_REQUEST:
            status = HTTPStatus.BAD_REQUEST
        elif engine_status in (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE):
            status = HTTPStatus(engine_status)
        super().__init__(status, f"the engine answered with status {engine_status}: {text}")


class EngineClient(ABC):
    """What the engines' clients share. Use one inside `connected`. Whatever goes wrong raises `ApiError`."""

    completion_path: ClassVar[str]
    sampling_names: ClassVar[dict[str, str]]  # the settings that the engine has, each with its own name for it
    may_delay_grammar: ClassVar[bool]  # until the reasoning is closed, depending on how it was started

    def __init__(self, tok: Tokenizer, url: str, key: str | None, timeout: float) -> None:
        """`timeout` is the seconds for which the engine may be silent."""
        address = urlsplit(url)
        if address.scheme not in ("http", "https") or not address.hostname:
            raise ArgumentError(f"the engine's URL is {show(url)}; pass one like http://127.0.0.1:8080")
        self.tok = tok
        self.context_length = tok.config.context_length
        self._url = url.rstrip("/").removesuffix("/v1")
        self._headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {})
        self._timeout = timeout
        self._check: asyncio.Future[None] | None = None

    @abstractmethod
    def grammar(self, chat: TokenizedChat, *, after_reasoning: bool) -> str:
        """The grammar of the chat's reply, in the form that the engine takes."""

    @abstractmethod
    async def _read_settings(self) -> None:
        """Ask the engine for its context length, and for whatever else its requests need."""

    @abstractmethod
    async def _text_of(self, ids: list[int]) -> str:
        """The ids as the engine decodes them."""

    @abstractmethod
    def _body(self, request: EngineRequest) -> Fields:
        """The request as the engine takes it, less its sampling settings."""

    @abstractmethod
    def _chunk_reader(self) -> ChunkReader:
        """One for a new stream."""

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        # Closing its connection is what cancels a generation, so none is shared or kept.
        connector = aiohttp.TCPConnector(limit=0, force_close=True)
        timeout = aiohttp.ClientTimeout(sock_connect=_SECONDS_TO_CONNECT, sock_read=self._timeout)
        async with aiohttp.ClientSession(connector=connector, timeout=timeout, headers=self._headers) as self._session:
            yield

    async def require_health(self) -> None:
        async with self._exchange("/health", timeout=aiohttp.ClientTimeout(_SECONDS_FOR_HEALTH)):
            pass
        await self.check()

    async def check(self) -> None:
        """Learn the engine's settings and compare its vocabulary: once, and again after it has been away."""
        if self._check is None or (self._check.done() and self._check.exception()):
            self._check = asyncio.ensure_future(self._get_acquainted())
        await asyncio.shield(self._check)  # all requests wait for the one check, whichever of them leaves

    async def _get_acquainted(self) -> None:
        await self._read_settings()
        await self._require_vocabulary()

    async def _require_vocabulary(self) -> None:
        """Compare the tokens that every decoder spells alike: all that are a word or a number, and the stops."""
        spellings = self.tok.token_bytes
        words = [id for id, spelling in enumerate(spellings) if spelling.strip().isalnum()]
        stops = [id for id in sorted(self.tok.stop_ids) if spellings[id].strip()]
        for ids in (words, *([id] for id in stops)):
            try:
                theirs = "".join((await self._text_of(ids)).split())
            except _Refusal as refusal:
                if refusal.engine_status in (HTTPStatus.BAD_REQUEST, HTTPStatus.INTERNAL_SERVER_ERROR):
                    raise WrongVocabulary(f"it cannot decode the model's ids ({refusal})") from None
                raise
            ours = "".join(b"".join(spellings[id] for id in ids).decode(errors="replace").split())
            if theirs and theirs != ours:  # an engine may not say, or may print nothing for a special token
                at = common_prefix_length(ours, theirs)
                raise WrongVocabulary(f"it reads {show(theirs[at:], 30)} where the model has {show(ours[at:], 30)}")

    def encoded(self, request: EngineRequest) -> bytes:
        """What `generate` sends. It is a step of its own, since it takes a while for a long prompt."""
        names = self.sampling_names
        sampling = {names[name]: value for name, value in request.sampling.items() if name in names}
        return json.dumps(self._body(request) | sampling).encode()

    async def generate(self, request: bytes) -> AsyncGenerator[EngineOutput, None]:
        """The reply as it arrives. The last output has a `reason`. Closing the generator cancels the generation."""
        read_chunk = self._chunk_reader()
        output = EngineOutput()
        async with self._exchange(self.completion_path, request) as response:
            async for chunks in _chunks_of(response):
                for chunk in chunks:
                    if "error" in chunk:
                        raise ApiError(HTTPStatus.BAD_GATEWAY, f"the engine failed: {_message_in(chunk)}")
                    read_chunk(chunk, output)
                if not output.reason:  # after that, the usage is still to come
                    yield output
                    output = EngineOutput()
        if not output.reason:
            raise ApiError(HTTPStatus.BAD_GATEWAY, _BROKE_OFF)
        yield output

    async def _json(self, path: str, body: Fields | None = None) -> Fields:
        """The engine's answer; an empty one if it has no such path."""
        try:
            async with self._exchange(path, None if body is None else json.dumps(body).encode()) as response:
                return dict(json.loads(await response.read()))
        except _Refusal as refusal:
            if refusal.engine_status in _NO_SUCH_PATH:
                return {}
            raise

    @asynccontextmanager
    async def _exchange(
        self, path: str, body: bytes | None = None, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A successful response. No error names the engine's address, since clients see them."""
        method = "GET" if body is None else "POST"
        try:
            async with self._session.request(
                method, self._url + path, data=body, allow_redirects=False, **options
            ) as response:
                if response.status != HTTPStatus.OK:
                    raise self._error(response.status, await response.content.read(_LONGEST_ERROR))
                yield response
        except TimeoutError:
            raise ApiError(HTTPStatus.GATEWAY_TIMEOUT, "the engine took too long to answer") from None
        except aiohttp.ClientConnectorError:
            self._check = None
            raise ApiError(HTTPStatus.SERVICE_UNAVAILABLE, "the engine cannot be reached") from None
        except aiohttp.ClientError:
            self._check = None
            raise ApiError(HTTPStatus.BAD_GATEWAY, _BROKE_OFF) from None
        except (ValueError, LookupError, TypeError, AttributeError):
            message = f"the engine's answer at {path} is not what {type(self).__name__} sends"
            raise ApiError(HTTPStatus.BAD_GATEWAY, message) from None

    def _error(self, status: int, body: bytes) -> ApiError:
        text = body.decode(errors="replace")
        with suppress(ValueError, LookupError, TypeError):
            text = _message_in(json.loads(body))
        if status == HTTPStatus.BAD_REQUEST and any(words in text for words in _TOO_LONG):
            self._check = None  # it has been started again with a shorter context
            return too_long(text)
        if status in _IS_AWAY:
            self._check = None  # it may come back with another model
        return _Refusal(status, text)


async def _chunks_of(response: aiohttp.ClientResponse) -> AsyncIterator[list[Fields]]:
    """A stream's events, as many as have arrived at a time. An answer that is not streamed is one."""
    if response.content_type == "application/json":
        yield [json.loads((await response.read()).decode(errors="replace"))]
        return
    unfinished = b""
    while received := await response.content.readany():
        *lines, unfinished = (unfinished + received).split(b"\n")
        chunks = []
        for line in lines:
            if line.startswith((b"data: {", b"data:{")):
                text = line.decode(errors="replace")
                chunk, _end = _JSON.raw_decode(text, text.index("{"))  # for so little, `loads` takes twice as long
                chunks.append(chunk)
        yield chunks


def _message_in(body: Fields) -> str:
    error = body["error"]
    return str(error["message"] if isinstance(error, dict) else error)


COMMON_SAMPLING = {
    **{name: name for name in ("temperature", "top_p", "top_k", "min_p", "seed")},
    **{name: name for name in ("presence_penalty", "frequency_penalty", "logit_bias")},
}
