"""What the three APIs' writers share. `Answer` tells a writer of each part of a reply, and gets that API's events."""

import json
import os
import time
from abc import ABC, abstractmethod
from http import HTTPStatus
from typing import ClassVar, Literal, NamedTuple

from hfload.chat.request import AnswerSettings, Fields, ToolOrigin
from hfload.errors import HfloadError, TooLongError


class Part:
    """A reply's reasoning, its text or one of its calls, as far as it has been written."""

    def __init__(self, kind: str, call_id: str = "", name: str = "", origin: ToolOrigin | None = None) -> None:
        self.kind = kind
        self.call_id = call_id
        self.origin = origin or ToolOrigin("function", name)
        self.pieces: list[str] = []  # of the text, or of the arguments' JSON
        self.logprobs: list[Fields] = []
        self.arguments: Fields = {}  # once the call is whole
        self.is_broken = False
        self.id = ""  # in an API that gives each part one

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    @property
    def freeform_input(self) -> str | None:
        """The text of a freeform tool's call. None for any other call, and if the model wrote more than that text."""
        text = self.arguments.get("input")
        if self.origin.kind == "custom" and isinstance(text, str) and len(self.arguments) == 1:
            return text
        return None


class Conclusion(NamedTuple):
    """How a reply ended, and what it cost."""

    reason: Literal["end", "calls", "stop", "length"]  # "stop" is for a stop string of the request's
    stop_string: str | None
    cached_tokens: int  # of the prompt's
    reply_tokens: int
    reasoning_tokens: int  # of those
    problems: list[str]

    def extra_fields(self) -> Fields:
        """No API can say that a call is malformed or breaks its schema, so that is told in a field of our own."""
        return {"problems": self.problems} if self.problems else {}


class ApiError(HfloadError):
    """An error as a client is to see it."""

    def __init__(self, status: HTTPStatus, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code


def too_long(detail: str) -> ApiError:
    """Clients shorten their history when they see OpenAI's code, or Anthropic's first words."""
    return ApiError(HTTPStatus.BAD_REQUEST, f"prompt is too long: {detail}", "context_length_exceeded")


def as_api_error(error: BaseException) -> ApiError:
    """hfload's errors are the request's fault. Any other is the server's, and its text is not for clients."""
    if isinstance(error, ApiError):
        return error
    if isinstance(error, TooLongError):
        return too_long(str(error))
    if isinstance(error, HfloadError):
        return ApiError(HTTPStatus.BAD_REQUEST, str(error))
    return ApiError(HTTPStatus.INTERNAL_SERVER_ERROR, f"the server failed with {type(error).__name__}")


def openai_error(error: ApiError) -> Fields:
    kind = "server_error" if error.status >= HTTPStatus.INTERNAL_SERVER_ERROR else "invalid_request_error"
    return {"error": {"message": str(error), "type": kind, "param": None, "code": error.code}}


def new_id(prefix: str) -> str:
    return prefix + os.urandom(12).hex()


# It writes ASCII, so that no client finds a line break in an event.
to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Writer(ABC):
    """Writes one answer in one API. Each method but `body` returns the stream's next events.

    The calls are `start`; then `open`, `add` any number of times, and `close` for each part; then `finish` or `fail`.
    """

    id_prefix: ClassVar[str]
    end_of_stream: ClassVar[str] = ""

    def __init__(self, settings: AnswerSettings, prompt_tokens: int) -> None:
        self.settings = settings
        self.prompt_tokens = prompt_tokens
        self.id = new_id(self.id_prefix)
        self.created = int(time.time())

    @staticmethod
    @abstractmethod
    def error_body(error: ApiError) -> Fields: ...

    @staticmethod
    def frame(event: Fields) -> str:
        """An event as a server sends it."""
        return f"event: {event['type']}\ndata: {to_json(event)}\n\n"

    def streams(self, call: Part) -> bool:
        """Whether to send this call while it is written. If not, it is opened only once it has turned out whole.

        A streamed call that breaks gets arguments that are no JSON. That stops a function from running, and would not
        stop a freeform tool.
        """
        return call.origin.kind == "function"

    @abstractmethod
    def start(self) -> list[Fields]: ...

    @abstractmethod
    def keep_alive(self) -> list[Fields]:
        """An event that says nothing. A comment would not do, since a client's idle timer may count only events."""

    @abstractmethod
    def open(self, part: Part) -> list[Fields]: ...

    @abstractmethod
    def add(self, part: Part, piece: str, logprobs: list[Fields]) -> list[Fields]: ...

    @abstractmethod
    def close(self, part: Part) -> list[Fields]: ...

    @abstractmethod
    def finish(self, parts: list[Part], conclusion: Conclusion) -> list[Fields]: ...

    def fail(self, error: ApiError) -> list[Fields]:
        return [self.error_body(error)]

    @abstractmethod
    def body(self, parts: list[Part], conclusion: Conclusion) -> Fields:
        """The whole answer. No broken call is among `parts`."""
