"""A reply in its request's API: the parser's events become parts, and that API's writer makes its events of those."""

import json
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

from hfload.apis.anthropic import AnthropicWriter
from hfload.apis.chat_completions import ChatCompletionsWriter
from hfload.apis.responses import ResponsesWriter
from hfload.apis.writing import Conclusion, Part, Writer, as_api_error
from hfload.base.inputs import require_ids
from hfload.chat.encoding import TokenizedChat, TokenRange, state_of
from hfload.chat.request import Api, Fields
from hfload.errors import ArgumentError, require_choice, show
from hfload.replies.events import Arguments, Close, Event, Open, Response, Stop, Text
from hfload.replies.parser import Replies

Logprobs = float | Mapping[int, float] | None  # of one id

WRITERS: dict[Api, type[Writer]] = {
    "chat": ChatCompletionsWriter,
    "responses": ResponsesWriter,
    "anthropic": AnthropicWriter,
}
_ENGINES_REASONS: dict[str, Literal["stop", "length"]] = {
    "stop": "stop",
    "eos": "stop",
    "word": "stop",
    "length": "length",
    "limit": "length",
}
_LEAST_LOGPROB = -9999.0  # what OpenAI's API gives for minus infinity, which is no JSON


class Answer:
    """One reply, in the API of its request. Get one from `Tokenizer.answer` or `Rollouts.answer`.

    `push` the sampled ids, then `finish`. Both return that API's stream events, and `body` is then the whole answer.

        >>> body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
        >>> answer = tok.answer(tok.tokenize_request(body, api="anthropic"))
        >>> [event["type"] for event in answer.push(tok.encode("Hi<|end|>")) + answer.finish()]
        ['message_start', 'content_block_start', 'content_block_delta', 'content_block_stop', 'message_delta', ...]
        >>> answer.body["content"]
        [{'type': 'text', 'text': 'Hi'}]

    Attributes:
        id: The one that its body and its events have.
        ids: The ids of the reply: those that were pushed, up to where it stopped.
        inserted: The start and stop, in `ids`, of each stretch that was pushed with `sampled=False`.
        stopped: Whether a stop token, a stop string or the token limit has ended the reply. Later ids are passed over.
    """

    def __init__(
        self,
        replies: Replies,
        chat: TokenizedChat,
        id_salt: str = "",
        on_finish: Callable[["Answer"], object] | None = None,
    ) -> None:
        if not isinstance(chat, TokenizedChat) or not state_of(chat).request.is_prompt:
            raise ArgumentError(f"chat is {show(chat)}, not a prompt; tokenize a request that has a generation prompt")
        request = state_of(chat).request
        self.ids: list[int] = []
        self.inserted: list[TokenRange] = []
        self._settings = settings = request.answer
        self.stopped = settings.max_tokens == 0
        if settings.fields.get("n", 1) != 1:
            raise ArgumentError("an answer has one choice, so n must be 1; send the request once for each")
        self._origins = request.tool_origins
        self._engine = replies.chats.engine
        self._parser = replies.parser(
            chat, None, stop=settings.stop, stream_arguments=True, include_prefill=False, id_salt=id_salt
        )
        self._writer = WRITERS[settings.api](settings, len(chat.ids))
        self._on_finish = on_finish
        self.id = self._writer.id

        self._events = self._writer.start()  # those that have not been returned yet
        self._parts: list[Part] = []
        self._is_streamed = False  # the last part, while it is open
        self._opened_at = 0
        self._position = 0  # of the parser's last event
        self._reasoning_tokens = 0
        self._logprobs: list[Logprobs] = []
        self._stop = Stop("length", 0)
        self._conclusion: Conclusion | None = None
        self._has_failed = False

    @property
    def body(self) -> dict[str, Any]:
        """The whole answer, as its API gives it unstreamed. Raises `ArgumentError` before `finish`.

        >>> answer = tok.answer(tok.tokenize_request({"input": "Hi"}, api="responses"))
        >>> _ = answer.push(tok.encode("Hi")), answer.finish()
        >>> answer.body["status"], answer.body["usage"]["output_tokens"]
        ('incomplete', 1)
        """
        if self._conclusion is None:
            raise ArgumentError("the answer is not finished, so it has no body; call finish first")
        return self._writer.body(self._whole_parts(), self._conclusion)

    @property
    def response(self) -> Response:
        """The reply as `Tokenizer.parse_response` reads it, with its problems.

        >>> answer = tok.answer(tok.tokenize_request({"input": "Hi"}, api="responses"))
        >>> _ = answer.push(tok.encode("Hi<|end|>")), answer.finish()
        >>> answer.response.message
        {'role': 'assistant', 'content': 'Hi'}
        """
        return self._parser.response()

    def push(
        self, ids: int | Iterable[int], *, logprobs: Logprobs | Iterable[Logprobs] = None, sampled: bool = True
    ) -> list[dict[str, Any]]:
        """Read one more id, or several, and return the events that they give.

            >>> body = {"messages": [{"role": "user", "content": "Hi"}], "logprobs": True}
            >>> answer = tok.answer(tok.tokenize_request(body))
            >>> answer.push(344, logprobs=-0.5)[-1]["choices"][0]["logprobs"]["content"]
            [{'token': 'Hi', 'bytes': [72, 105], 'logprob': -0.5, 'top_logprobs': []}]

        Args:
            ids: What was sampled. Push the stop token too.
            logprobs: For an id, its logprob, or a dict from ids to logprobs that has it and the likeliest others. For
                several ids, a list of those. They are used if the request asked for them.
            sampled: False for ids that you put in yourself, as to close the reasoning. `Rollouts` does not train them.

        Raises:
            ArgumentError: The answer is finished, or `logprobs` do not go with the ids.
            TokenError: An id is not in the vocabulary.
        """
        if self._conclusion or self._has_failed:
            raise ArgumentError("this answer is finished; make a new one for each reply")
        start = len(self.ids)
        for id, logprob in _paired(ids, logprobs):
            if self.stopped:
                break
            events = self._parser.push(id)
            self.ids.append(id)
            if self._settings.logprobs is not None:
                self._logprobs.append(logprob)
            for event in events:
                self._follow(event)
            if len(self.ids) == self._settings.max_tokens:
                self.stopped = True
        if not sampled:
            self.inserted.append((start, len(self.ids)))
        return self._new_events()

    def keep_alive(self) -> list[dict[str, Any]]:
        """Events that add nothing, for a client that would give up on a silent stream, as during a long prefill.

        >>> answer = tok.answer(tok.tokenize_request({"input": "Hi"}, api="responses"))
        >>> answer.keep_alive()[-1]["type"]
        'response.in_progress'
        """
        if not (self._conclusion or self._has_failed):
            self._events += self._writer.keep_alive()
        return self._new_events()

    def finish(self, reason: str | None = None, *, cached_tokens: int = 0) -> list[dict[str, Any]]:
        """End the reply, and return the last events. A second call returns none.

            >>> answer = tok.answer(tok.tokenize_request({"messages": [{"role": "user", "content": "Hi"}]}))
            >>> answer.finish("stop")[-1]["choices"][0]["finish_reason"]
            'stop'

        Args:
            reason: Why the engine stopped: "stop" or "length", or llama.cpp's "eos", "word" or "limit". Without it, a
                reply that has no stop token counts as cut off.
            cached_tokens: How many of the prompt's tokens the engine had in its cache, for the usage.

        Raises:
            ArgumentError: `reason` is not known.
        """
        if self._conclusion or self._has_failed:
            return []
        if reason is not None:
            require_choice("reason", reason, tuple(_ENGINES_REASONS))
        if self.stopped:  # by the limit, unless the parser has ended. The engine's reason may be about later ids.
            reason = "length"
        for event in self._parser.finish(_ENGINES_REASONS.get(reason or "")):
            self._follow(event)
        parts = self._whole_parts()
        has_calls = any(part.kind == "call" for part in parts)
        self._conclusion = Conclusion(
            reason="calls" if has_calls and self._stop.reason != "length" else self._stop.reason,
            stop_string=self._stop.which if isinstance(self._stop.which, str) and not has_calls else None,
            cached_tokens=cached_tokens,
            reply_tokens=len(self.ids),
            reasoning_tokens=self._reasoning_tokens,
            problems=list(map(str, self.response.problems)),
        )
        self._events += self._writer.finish(parts, self._conclusion)
        if self._on_finish:
            self._on_finish(self)
        return self._new_events()

    def fail(self, error: BaseException) -> list[dict[str, Any]]:
        """End the stream with its API's error in place of `finish`, as when the engine dies. There is then no body.

        >>> answer = tok.answer(tok.tokenize_request({"messages": [{"role": "user", "content": "Hi"}]}))
        >>> answer.fail(ConnectionResetError())[-1]["error"]["type"]
        'server_error'
        """
        if self._is_streamed and self._parts[-1].kind == "call":  # what was sent of it must not be repaired and run
            for event in self._parser.finish("length"):
                if self._is_streamed:
                    self._follow(event)
        self._has_failed = self.stopped = True
        self._conclusion = None
        self._events += self._writer.fail(as_api_error(error))
        return self._new_events()

    def _new_events(self) -> list[Fields]:
        events, self._events = self._events, []
        return events

    def _whole_parts(self) -> list[Part]:
        return [part for part in self._parts if not part.is_broken]

    def _follow(self, event: Event) -> None:
        if isinstance(event, Text):
            has_logprobs = self._logprobs and event.kind == "text"
            self._add(event.text, self._logprobs_of(event) if has_logprobs else [])
        elif isinstance(event, Arguments):
            if self._is_streamed:
                self._add(event.json, [])
        elif isinstance(event, Open):
            self._open(event)
        elif isinstance(event, Close):
            self._close(event)
        else:
            self._stop = event
            self.stopped = True
        self._position = event.position

    def _open(self, event: Open) -> None:
        name = event.name or ""
        part = Part(event.kind, event.id or "", name, self._origins.get(name))
        self._parts.append(part)
        self._opened_at = event.position
        self._is_streamed = part.kind != "call" or self._writer.streams(part)
        if self._is_streamed:
            self._events += self._writer.open(part)

    def _add(self, piece: str, logprobs: list[Fields]) -> None:
        part = self._parts[-1]
        part.pieces.append(piece)
        part.logprobs += logprobs
        self._events += self._writer.add(part, piece, logprobs)

    def _close(self, event: Close) -> None:
        part = self._parts[-1]
        part.is_broken = event.broken
        if part.kind == "reasoning":
            self._reasoning_tokens += event.position - self._opened_at
        if event.call:
            part.arguments = event.call["function"]["arguments"]
            if not self._is_streamed:
                part.call_id = event.call["id"]
                self._events += self._writer.open(part)
                self._add(json.dumps(part.arguments, ensure_ascii=False), [])
        if self._is_streamed or event.call:
            self._events += self._writer.close(part)
        self._is_streamed = False

    def _logprobs_of(self, event: Text) -> list[Fields]:
        """An entry for each id of this text. One that has no logprob, as half a character may not, joins the next."""
        spellings = self._engine.token_bytes
        first = event.position
        missing = len(event.text.encode())
        while first > self._position and missing > 0:  # any ids before these are the markers that open the text
            first -= 1
            missing -= len(spellings[self.ids[first]])

        entries = []
        spelling = b""
        for id, given in zip(self.ids[first : event.position], self._logprobs[first : event.position], strict=True):
            spelling += spellings[id]
            own, others = (given.get(id), given) if isinstance(given, Mapping) else (given, {})
            if own is not None:
                likeliest = sorted(others, key=others.__getitem__, reverse=True)[: self._settings.logprobs]
                top = [_logprob_entry(spellings[other], others[other]) for other in likeliest]
                entries.append(_logprob_entry(spelling, own) | {"top_logprobs": top})
                spelling = b""
        return entries


def _logprob_entry(spelling: bytes, logprob: float) -> Fields:
    finite = float(logprob) if math.isfinite(logprob) else _LEAST_LOGPROB
    return {"token": spelling.decode(errors="replace"), "bytes": list(spelling), "logprob": finite}


def _paired(ids: Any, logprobs: Any) -> Iterable[tuple[int, Logprobs]]:
    """Each id with its logprobs. An array or a tensor may be one id or several."""
    if type(ids) is list and type(logprobs) is list and len(ids) == len(logprobs):  # a server's, once for each token
        return zip(require_ids(ids), logprobs, strict=True)
    if hasattr(ids, "tolist"):
        ids = ids.tolist()
    if not isinstance(ids, Iterable):
        return [(require_ids([ids])[0], logprobs)]
    ids = require_ids(ids)
    if logprobs is None:
        logprobs = [None] * len(ids)
    elif isinstance(logprobs, Mapping) or not isinstance(logprobs, Iterable):
        logprobs = [logprobs]
    logprobs = list(logprobs)
    if len(logprobs) != len(ids):
        raise ArgumentError(f"logprobs has {len(logprobs)} entries for {len(ids)} ids; pass one for each")
    return zip(ids, logprobs, strict=True)


# For hfload's own layers. As members they would be promises.


def is_reasoning(answer: Answer) -> bool:
    """Whether the next id would be reasoning."""
    return answer._parser.in_reasoning


def call_ids_sent(answer: Answer) -> list[str]:
    """The calls' ids as the client got them. Mistral 7B writes its own only after the arguments, too late for that."""
    return [part.call_id for part in answer._whole_parts() if part.kind == "call"]


def api_error(error: BaseException, api: Api = "chat") -> tuple[int, dict[str, Any]]:
    """The HTTP status and the body with which an API reports an error.

    hfload's errors have the status 400. Any other has 500, and its text is left out.

        >>> status, body = hfload.api_error(hfload.TooLongError("9 tokens > 8 maximum"), "chat")
        >>> status, body["error"]["code"]
        (400, 'context_length_exceeded')

    Args:
        error: What was raised.
        api: "chat", "responses" or "anthropic".
    """
    require_choice("api", api, tuple(WRITERS))
    shown = as_api_error(error)
    return int(shown.status), WRITERS[api].error_body(shown)
