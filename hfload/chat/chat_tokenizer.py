"""A model's templates on its vocabulary."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from hfload.base.engine import Engine
from hfload.base.segment_cache import SegmentCache
from hfload.chat.encoding.encoder import Encoder, Options, TokenizeOptions
from hfload.chat.encoding.result import TokenizedChat
from hfload.chat.rendering.renderer import Renderer
from hfload.chat.rendering.selection import TemplateSet
from hfload.chat.request.messages import as_list
from hfload.chat.request.request import Request, require_options
from hfload.chat.turns.format import REPLY, USER, USER_AGAIN
from hfload.config import Config
from hfload.errors import HfloadError, MessageError, TemplateError, TokenError
from hfload.lazy import lazy

_MARKER = re.compile(r"<[|｜][^<>\s]+[|｜]>")


class ChatModel:
    def __init__(self, templates: TemplateSet, engine: Engine, config: Config, cache_bytes: int) -> None:
        self.templates = TemplateSet(
            templates.sources, templates.special_tokens
        )  # its own: renderers hold our encoders
        self.engine, self.config = engine, config
        self.cache = SegmentCache(engine, cache_bytes)

    @lazy
    def _declared_stops(self) -> dict[int, str | None]:
        ids = [*map(self.engine.token_to_id, self.config.eos_tokens), *self.config.eos_token_ids]
        limit = max(self.engine.vocab_size, self.engine.model_vocab_size)
        return {id: self.engine.id_to_token(id) for id in ids if id is not None and id < limit}

    def encoder(self, request: Request) -> Encoder:
        return self._encoder(self.templates.renderer(request))

    def default_encoder(self, tools: bool = False) -> Encoder:
        name = self.templates.for_tools if tools else self.templates.default[0]
        return self._encoder(self.templates.renderer_for(name, tools=tools))

    def _encoder(self, renderer: Renderer) -> Encoder:
        if renderer.encoder is None:
            self._require_printed_tokens(renderer)
            renderer.encoder = Encoder(
                renderer, self.engine, [text for text in self._declared_stops.values() if text], self.cache
            )
        encoder: Encoder = renderer.encoder
        return encoder

    def _require_printed_tokens(self, renderer: Renderer) -> None:
        for name, token in renderer.tokens.items():
            used = name in renderer.program.names and name not in renderer.variables
            if used and self.engine.token_to_id(token) is None and len(self.engine.encode_text(token)) > 1:
                raise TokenError(
                    f"{renderer.program.where} prints {name}, {token!r}, which is not in the vocabulary; "
                    f"load with special_tokens={{{name.removesuffix('_token')!r}: ...}}, or add it to "
                    "added_tokens_decoder"
                )

    @lazy
    def stop_ids(self) -> frozenset[int]:
        tokens: set[str] = set()
        for tools in (False, True) if self.templates.sources else ():
            try:
                tokens |= self.default_encoder(tools).turns.stop_tokens
            except (TemplateError, TokenError):  # `notes` reports it; the files' ids still hold
                continue
        return frozenset(self._declared_stops) | {self.engine.added.ids[token] for token in tokens}

    def notes(self) -> list[str]:
        notes = list(self.templates.default[1])
        try:
            text = (
                self.default_encoder().turns.sample(USER, REPLY, USER_AGAIN, prompt=True).text
                if self.templates.sources
                else ""
            )
        except (TemplateError, TokenError) as error:
            return [*notes, str(error)]
        if strays := [
            marker for marker in dict.fromkeys(_MARKER.findall(text)) if self.engine.token_to_id(marker) is None
        ]:
            notes.append(
                f"the template's markers {', '.join(strays)} are not tokens of the vocabulary: they are "
                "encoded as plain "
                "text and cannot be escaped, and the template may belong to another model"
            )
        return notes

    def tokenize_batch(self, conversations: Iterable[Any], given: Mapping[str, Any]) -> list[TokenizedChat]:
        """Texts that need no escaping are encoded together, on every core."""
        options = self.options(given)
        rendered = []
        for index, conversation in enumerate(as_list(conversations, "conversations", "a list of conversations")):
            with _naming(index):
                request = self.read(conversation, given)
                encoder = self.encoder(request)
                rendered.append((encoder, encoder.render(request, options)))
        together = [index for index, (encoder, rendering) in enumerate(rendered) if encoder.is_innocent(rendering)]
        try:
            ids = dict(
                zip(together, self.engine.encode_texts([rendered[index][1].text for index in together]), strict=True)
            )
        except TokenError:  # encoding them one by one names the culprit
            ids = {}
        chats = []
        for index, (encoder, rendering) in enumerate(rendered):
            with _naming(index):
                chats.append(
                    encoder.finish(rendering, ids.get(index) or encoder.encode(rendering, options.allowed), options)
                )
        return chats

    def options(self, given: Mapping[str, Any]) -> Options:
        require_options(given, TokenizeOptions)
        own = {name: given[name] for name in ("train_on", "add_eos", "max_length", "truncation") if name in given}
        return Options(self.engine.allowed(given.get("allowed_special", ())), **own)

    def read(self, conversation: Any, given: Mapping[str, Any]) -> Request:
        if isinstance(conversation, Mapping):
            if "messages" not in conversation:
                raise MessageError(
                    "is a dict with no 'messages'; pass a list of conversations, each a list of messages"
                )
            for key in ("system", "functions", "chat_template_kwargs"):
                if conversation.get(key):
                    raise MessageError(
                        f"has {key!r}, which only dataset rows may; use BatchTokenizer, or 'messages', "
                        "'tools' and 'variables'"
                    )
            given = {
                **given,
                **{key: conversation[key] for key in ("tools", "documents") if conversation.get(key) is not None},
            }
            if variables := conversation.get("variables"):
                given["variables"] = (
                    {**(given.get("variables") or {}), **variables} if isinstance(variables, Mapping) else variables
                )
            conversation = conversation["messages"]
        return self.templates.read(conversation, given)


@contextmanager
def _naming(index: int) -> Iterator[None]:
    try:
        yield
    except HfloadError as error:
        raise type(error)(f"conversation {index}: {error}") from None
