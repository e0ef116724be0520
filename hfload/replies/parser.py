"""Read a reply from ids or from text."""

from collections.abc import Iterable
from typing import Any

from hfload.base.engine import Engine, require_ids, require_text
from hfload.base.offsets import token_positions
from hfload.base.stream import decoder_for
from hfload.chat.chat_tokenizer import ChatModel
from hfload.chat.encoding.encoder import Encoder
from hfload.chat.encoding.result import TokenizedChat
from hfload.chat.request.request import read_tools, tool_name
from hfload.chat.turns.regions import Layout
from hfload.errors import ArgumentError, ReplyFormatError, show
from hfload.replies.argument_types import Schema
from hfload.replies.format import ReplyFormat
from hfload.replies.reader import Reader
from hfload.replies.response import Delta, Response

_CONTEXT_IDS = 8


class ResponseParser:
    """`push` each sampled id, then `finish`. The deltas, joined, are `response.message`."""

    def __init__(self, engine: Engine, reader: Reader, context: list[int], prefill: str = "") -> None:
        self._reader, self._alphabet = reader, reader.format.alphabet
        self._decoder = decoder_for(engine, context, include_special=True)
        self._controls = self._alphabet.by_id
        self._raw: list[str] = []
        self._ended = False
        reader.feed(prefill)

    @property
    def stopped(self) -> bool:
        """Whether a stop token has ended the reply. Ids after it are no part of the message."""
        return self._reader.complete

    @property
    def response(self) -> Response:
        """The reply so far."""
        reader = self._reader
        content, reasoning = (
            self._alphabet.spelled("".join(channel.pieces)) for channel in (reader.content, reader.reasoning)
        )
        extras = {"reasoning_content": reasoning, "tool_calls": list(reader.calls)}
        message = {"role": "assistant", "content": content} | {key: value for key, value in extras.items() if value}
        return Response(message, reader.complete, tuple(reader.problems), "".join(self._raw))

    def push(self, id: int) -> Delta:
        if self._ended:
            raise ArgumentError("this parser has finished; make a new one for each reply")
        self._reader.feed(self._marked(id if type(id) is int else require_ids([id])[0]))
        return self._reader.delta()

    def finish(self) -> Delta:
        """Whatever was held back because it might have become a marker."""
        self._raw.append(rest := self._decoder.finish())
        self._reader.feed(rest)
        self._reader.finish()
        if not self._ended:
            self._reader.look_back()
        self._ended = True
        return self._reader.delta()

    def _marked(self, id: int) -> str:
        self._raw.append(text := self._decoder.push(id))
        if (token := self._controls.get(id)) is not None:
            return text.removesuffix(token) + self._alphabet.by_text[token]
        return text

    def _read_all(self, reply: Iterable[int] | str) -> Response:
        if isinstance(reply, str):
            self._raw.append(require_text(reply, "the reply"))
            self._reader.feed(self._alphabet.marked(reply))
        else:
            self._reader.feed("".join(map(self._marked, require_ids(reply))))
        self.finish()
        return self.response


def context_of(engine: Engine, prompt: list[int]) -> list[int]:
    """The ids to decode a reply after. Some SentencePiece models put a space after every added token, which is no part
    of the reply; with no context it is dropped."""
    last = engine.added.by_id.get(prompt[-1]) if prompt and engine.strips_first_space else None
    spaced = last and engine.decode(engine.encode_text(f"{last.content}a"), include_special=True).endswith(" a")
    return [] if spaced else prompt[-_CONTEXT_IDS:]


def format_of(encoder: Encoder) -> ReplyFormat:
    if not isinstance(encoder.reply_format, ReplyFormat):
        encoder.reply_format = ReplyFormat(encoder.turns)
    return encoder.reply_format


def parser_for(
    model: ChatModel, prompt: TokenizedChat | str | None, tools: Iterable[Any] | None, *, strict: bool = True
) -> ResponseParser:
    """Without `strict`, calls in a format that cannot be learned are left in the content."""
    schemas = None if tools is None else read_tools(tools, [])
    if isinstance(prompt, TokenizedChat):
        request = prompt._request
        encoder, schemas = model.encoder(request), (request.tools or []) if schemas is None else schemas
        text, prefill = _split_prefill(encoder, prompt) if request.prefill else (prompt.text, "")
    elif prompt is None or isinstance(prompt, str):
        takes_tools = bool(schemas) or (
            schemas is None and model.default_encoder(tools=True).renderer.probe.takes_tools
        )
        encoder, prefill = model.default_encoder(takes_tools), ""
        text = format_of(encoder).default_prompt if prompt is None else prompt
    else:
        raise ArgumentError(f"prompt is {show(prompt)}; pass what tokenize_messages returned, or the prompt's text")
    format = format_of(encoder)
    if schemas and format.calls is None and strict:
        raise ReplyFormatError(
            f"{encoder.renderer.program.where} does not print tool calls in a form that can be read back, so "
            "their format cannot be learned; pass a chat_template that does, or tools=[] to read the reply as text"
        )
    properties = None if schemas is None else {tool_name(tool) or "": Schema.of_tool(tool) for tool in schemas}
    # A model that was offered no tools and answers in JSON is not calling one.
    read_calls = format.calls is not None and (schemas != [] or not format.has_bare_calls)
    context = context_of(model.engine, prompt.ids) if isinstance(prompt, TokenizedChat) else []
    return ResponseParser(model.engine, Reader(format, properties, text, read_calls=read_calls), context, prefill)


def _split_prefill(encoder: Encoder, chat: TokenizedChat) -> tuple[str, str]:
    """The text before the reply, and the reply's start, marked: the message includes a prefill."""
    rendering = encoder.renderer.render(chat._request)
    text, last = rendering.text, len(chat._request.messages) - 1
    start = next(
        (reply.start for reply in Layout(rendering, encoder.turns).replies if reply.run.message == last), len(text)
    )
    tokens = None
    if chat._escaped:
        first = token_positions(encoder.engine, chat.text, chat.ids, [max(len(chat.text) - len(text) + start, 0)])[0][0]
        tokens = set(chat.ids[first:])
    return text[:start], format_of(encoder).alphabet.marked(text[start:], tokens)
