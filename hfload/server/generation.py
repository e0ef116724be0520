"""One request's way through the server: its prompt, its grammar, the engine, its answer, and what is kept of it."""

import asyncio
import logging
import math
from collections.abc import AsyncGenerator, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import Any, TypeVar

from hfload.apis import read_body
from hfload.apis.answer import is_reasoning
from hfload.apis.writing import ApiError, too_long
from hfload.chat.encoding import EncodeOptions, TokenizedChat, state_of
from hfload.chat.request import Api, Fields, Request
from hfload.errors import ArgumentError, HfloadError, show
from hfload.rollout.record import RecordedReply, RecordWriter, text_of
from hfload.rollout.remembering import Rollouts, chat_for, distinct_answer, remember
from hfload.server.engine_client import EngineClient, EngineOutput, EngineRequest
from hfload.tokenizer import Tokenizer, chats_of

log = logging.getLogger("hfload.server")

_ALWAYS_ENCODED = 1_000_000  # tokens; past this and the context, a prompt is refused without being encoded whole
_MAX_TOKENS_WITHOUT_A_CONTEXT = 8192  # where neither the engine, the model's files nor the request give a limit
_LONGEST_CHARACTER = 4  # in ids
_WHOLE_NUMBERS = ("top_k", "seed", "min_tokens")
# fastokens takes 17 MB and 25 ms for each thread that uses it, so the threads are few, and they stay.
_PROMPT_THREADS = ThreadPoolExecutor(4)

_T = TypeVar("_T")


async def prepared(work: Callable[[], _T]) -> _T:
    """Make a prompt or a grammar in a thread, so that no stream waits for it."""
    return await asyncio.get_running_loop().run_in_executor(_PROMPT_THREADS, work)


@dataclass(frozen=True)
class Gateway:
    """What all requests share."""

    tok: Tokenizer
    name: str
    engine: EngineClient
    rollouts: Rollouts
    record: RecordWriter | None

    def prompt(self, body: Fields, api: Api, caller: str) -> TokenizedChat:
        """Blocks, and raises whatever is wrong with the body."""
        chats = chats_of(self.tok)
        request = read_body(chats.templates, {"model": self.name, **body}, api, {}, text_only=True)
        if request.conversation.images or request.conversation.has_other_media:
            raise ArgumentError(
                "the engine gets only ids, so a message cannot have an image, audio or video; send text"
            )
        options = EncodeOptions(max_length=max(self.engine.context_length or 0, _ALWAYS_ENCODED))
        return chat_for(self.rollouts.for_caller(caller), request, options)


class Generation:
    """The reply to one request. Making it blocks, and raises whatever is wrong with the request."""

    def __init__(self, gateway: Gateway, body: Fields, api: Api, caller: str) -> None:
        self._gateway = gateway
        self._caller = caller
        self._chat = gateway.prompt(body, api, caller)
        request = state_of(self._chat).request
        self.settings = request.answer
        self.answer = distinct_answer(gateway.tok, self._chat)
        self._max_tokens = self._room_for_reply()
        self._sampling = _sampling_settings(self.settings.fields, gateway.engine)

        # An engine that may hold a grammar back until the reasoning is closed needs one that starts there, and any
        # other needs one that starts at once. Starting it again after the reasoning is right for both.
        self._has_grammar = _asks_for_grammar(request)
        self._restarts_grammar = self._has_grammar and gateway.engine.may_delay_grammar
        self._first_request = self._engine_request(after_reasoning=False)
        self._must_restart = False

        self._logprobs: list[float | None] = []
        self._cached_tokens: int | None = None

    def _room_for_reply(self) -> int:
        context = self._gateway.engine.context_length
        asked = self.settings.max_tokens
        if context is None:
            return _MAX_TOKENS_WITHOUT_A_CONTEXT if asked is None else asked
        room = context - len(self._chat.ids)
        if room < 1:
            raise too_long(f"{len(self._chat.ids)} tokens > {context - 1} maximum")
        return room if asked is None else min(room, asked)

    def _engine_request(self, *, after_reasoning: bool) -> bytes:
        engine = self._gateway.engine
        is_recorded = self._gateway.record is not None
        request = EngineRequest(
            prompt=self._chat.ids + self.answer.ids,
            max_tokens=max(self._max_tokens - len(self.answer.ids), 1),  # a request for 0 still fills the cache
            sampling=self._sampling,
            grammar=engine.grammar(self._chat, after_reasoning=after_reasoning) if self._has_grammar else None,
            top_logprobs=(self.settings.logprobs or 0) if is_recorded else self.settings.logprobs,
            caller=self._caller,
            needs_exact_ids=is_recorded,
        )
        return engine.encoded(request)

    async def events(self) -> AsyncGenerator[list[Fields], None]:
        """The answer's events, in a list for each time that the engine is heard from. Closing it cancels the engine."""
        request = self._first_request
        reason = None
        while True:
            async with aclosing(self._gateway.engine.generate(request)) as outputs:
                async for output in outputs:
                    yield self._read(output)
                    reason = None if self._must_restart else output.reason
                    if self._must_restart or self.answer.stopped:
                        break
            if not self._must_restart or self.answer.stopped or len(self.answer.ids) >= self._max_tokens:
                break
            self._must_restart = self._restarts_grammar = False
            request = await prepared(partial(self._engine_request, after_reasoning=True))
        cached_tokens = min(self._cached_tokens or 0, len(self._chat.ids))
        last_events = self.answer.finish(reason, cached_tokens=cached_tokens)
        await asyncio.to_thread(self._keep)  # before the client has the end, since its next request may follow at once
        self._log(cached_tokens)
        yield last_events

    def _read(self, output: EngineOutput) -> list[Fields]:
        if self._cached_tokens is None:
            self._cached_tokens = output.cached_tokens
        if not self._restarts_grammar and self.settings.thinking_budget is None:
            return self._push(output.ids, output.logprobs)

        events = self._push([], [])
        for id, logprobs in zip(output.ids, output.logprobs, strict=True):
            was_reasoning = is_reasoning(self.answer)
            events += self._push([id], [logprobs])
            if self.answer.stopped:
                break
            if self._is_over_budget():
                return events + self._close_reasoning()
            if self._restarts_grammar and was_reasoning and not is_reasoning(self.answer):
                self._must_restart = True
                break
        return events

    def _push(self, ids: list[int], logprobs: list[dict[int, float] | None], *, sampled: bool = True) -> list[Fields]:
        if self._gateway.record:
            self._logprobs += [(given or {}).get(id) for id, given in zip(ids, logprobs, strict=True)]
        try:
            return self.answer.push(ids, logprobs=logprobs, sampled=sampled)
        except HfloadError as error:
            raise ApiError(HTTPStatus.BAD_GATEWAY, f"the engine's reply cannot be read: {error}") from None

    def _is_over_budget(self) -> bool:
        budget = self.settings.thinking_budget
        if budget is None or len(self.answer.ids) < budget or not is_reasoning(self.answer):
            return False
        return not self._gateway.tok.decode(self.answer.ids[-_LONGEST_CHARACTER:]).endswith("\ufffd")

    def _close_reasoning(self) -> list[Fields]:
        """Write the reasoning's closer in the model's place, and have the engine go on from there."""
        tok = self._gateway.tok
        request = state_of(self._chat).request
        block = chats_of(tok).profile_for(request).for_variables(request.variables).reasoning_block
        spacing, _, _ = block.closing.partition(block.closer)  # what follows the closer is the model's to choose
        ids = tok.encode(spacing + block.closer, add_eos=False, continuation=True)
        self._must_restart = True
        return self._push(ids, [None] * len(ids), sampled=False)

    def _log(self, cached_tokens: int) -> None:
        """The text of a note or a problem may quote the prompt, so only its kind is told."""
        line = f"{len(self._chat.ids)} prompt tokens, {cached_tokens} of them cached, {len(self.answer.ids)} written"
        kinds = {note.kind for note in (*state_of(self._chat).notes, *self.answer.response.problems)}
        log.info("%s: %s", self.answer.id, "; ".join([line, *sorted(kinds)]))

    def _keep(self) -> None:
        continued = remember(self._gateway.rollouts.for_caller(self._caller), self._chat, self.answer)
        if self._gateway.record:
            self._record(self._gateway.record, continued)

    def _record(self, record: RecordWriter, continued: str | None) -> None:
        answer = self.answer
        logprobs = self._logprobs[: len(answer.ids)]
        reply = RecordedReply(
            id=answer.id,
            continues=continued,
            reply=answer.ids,
            logprobs=logprobs,
            inserted=answer.inserted,
            text=text_of(self._gateway.tok, answer.ids),
            finish_reason=answer.response.finish_reason,
            metadata=self.settings.fields.get("metadata"),
        )
        try:
            record.append(self._chat.ids, reply)
        except OSError as error:
            message = f"the reply cannot be recorded ({error.strerror})"
            raise ApiError(HTTPStatus.INTERNAL_SERVER_ERROR, message) from None


def _asks_for_grammar(request: Request) -> bool:
    """A grammar slows the engine and skews what it samples, so tools alone get none."""
    choice = request.reply.tool_choice
    if request.reply.json_schema is not None or choice.mode == "required" or choice.names:
        return True
    return choice.mode == "auto" and any(origin.strict for origin in request.tool_origins.values())


def _sampling_settings(fields: Mapping[str, Any], engine: EngineClient) -> Fields:
    """Those that the engine has. They are checked here, since llama.cpp passes over a value of the wrong type."""
    settings = {name: fields[name] for name in engine.sampling_names if name in fields}
    for name, value in settings.items():
        if name == "logit_bias":
            wanted = "an object from ids to numbers"
            is_good = isinstance(value, dict) and all(id.isdecimal() and _is_number(value[id]) for id in value)
        elif name in _WHOLE_NUMBERS:
            wanted = "a whole number"
            is_good = type(value) is int
        else:
            wanted = "a number"
            is_good = _is_number(value)
        if not is_good:
            raise ArgumentError(f"the body's {name!r} is {show(value)}; pass {wanted}")
    return settings


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))
