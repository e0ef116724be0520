"""A model's templates on its vocabulary."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from hfload.base.engine import Engine
from hfload.base.segment_cache import SegmentCache
from hfload.chat.encoding import EncodeOptions, Encoder, TokenizedChat, TokenizeOptions
from hfload.chat.profile.samples import REPLY, USER, USER_AGAIN
from hfload.chat.rendering import MAX_RENDERERS, Renderer, RendererKey, TemplateSet
from hfload.chat.request import Request, require_options
from hfload.chat.turn_samples import tokenize_turns
from hfload.chat.turns import TurnFormat, TurnSampler
from hfload.config import Config
from hfload.errors import TemplateError, TokenError
from hfload.lazy import lazy
from hfload.memo import Memo
from hfload.notes import Note

_MARKER = re.compile(r"<[|｜][^<>\s]+[|｜]>")  # text that is surely meant as one token, such as <|im_start|>
_ENCODE_OPTIONS = ("train_on", "add_eos", "max_length", "truncation")


class ChatTokenizer:
    """Owns an `Encoder` for each of the templates' renderers, and the segment cache that they share."""

    def __init__(self, templates: TemplateSet, engine: Engine, config: Config, cache_bytes: int) -> None:
        self.templates = templates
        self.engine = engine
        self.config = config
        self.cache = SegmentCache(engine, cache_bytes)
        self._encoders: Memo[RendererKey, Encoder] = Memo(MAX_RENDERERS)

    def read_options(self, given: Mapping[str, Any]) -> EncodeOptions:
        """Check keywords that should be `TokenizeOptions`, and pick out those that do not shape the text."""
        require_options(given, TokenizeOptions)
        allowed = self.engine.allowed(given.get("allowed_special", ()))
        return EncodeOptions(allowed, **{name: given[name] for name in _ENCODE_OPTIONS if name in given})

    def tokenize(self, request: Request, options: EncodeOptions) -> TokenizedChat:
        return self.encoder_for(request).tokenize(request, options)

    def tokenize_turns(self, request: Request, options: EncodeOptions) -> list[TokenizedChat]:
        return tokenize_turns(self.encoder_for(request), request, options)

    def encoder_for(self, request: Request) -> Encoder:
        return self._encoder_of(self.templates.renderer_for(request))

    def default_encoder(self, *, has_tools: bool = False) -> Encoder:
        """That of requests which name no template, and have no variables or documents."""
        name = self.templates.name_for(has_tools=has_tools)
        return self._encoder_of(self.templates.renderer(name, has_tools=has_tools))

    def _encoder_of(self, renderer: Renderer) -> Encoder:
        return self._encoders.get(renderer.key, lambda: self._new_encoder(renderer))

    def _new_encoder(self, renderer: Renderer) -> Encoder:
        self._require_printed_tokens(renderer)
        eos = [text for text in self._declared_stops.values() if text]
        return Encoder(renderer, self.engine, self.config, eos, self.cache)

    def _require_printed_tokens(self, renderer: Renderer) -> None:
        """A bos_token that the vocabulary lacks would be spelled out at the start of every prompt."""
        for name, token in renderer.setting.tokens.items():
            is_printed = name in renderer.program.names and name not in renderer.setting.variables
            if is_printed and self.engine.token_to_id(token) is None and len(self.engine.encode_text(token)) > 1:
                raise TokenError(
                    f"{renderer.program.where} prints {name}, {token!r}, which is not in the vocabulary; "
                    f"load with special_tokens={{{name.removesuffix('_token')!r}: ...}}, or add it to "
                    "added_tokens_decoder"
                )

    @lazy
    def _declared_stops(self) -> dict[int, str | None]:
        """The EOS ids that the model's files name, the main one first, each with its token if it has one."""
        ids = [*map(self.engine.token_to_id, self.config.eos_tokens), *self.config.eos_token_ids]
        limit = max(self.engine.vocab_size, self.engine.model_vocab_size)
        return {id: self.engine.id_to_token(id) for id in ids if id is not None and id < limit}

    @lazy
    def stop_ids(self) -> frozenset[int]:
        """The files' EOS ids, and the tokens with which the templates end the assistant's turn."""
        tokens = [token for format in self._default_formats() for token in format.stop_tokens]
        return frozenset(self._declared_stops) | {self.engine.added.ids[token] for token in tokens}

    @lazy
    def control_ids(self) -> frozenset[int]:
        """The special tokens, the stops, and the tokens with which the templates open or close a message."""
        tokens = [token for format in self._default_formats() for token in format.control_tokens]
        return self.engine.added.special_ids | self.stop_ids | {self.engine.added.ids[token] for token in tokens}

    def _default_formats(self) -> list[TurnFormat]:
        """Those of requests without and with tools."""
        formats = []
        for has_tools in (False, True):
            with suppress(TemplateError, TokenError):  # there is no template, or `notes` reports it
                formats.append(self.default_encoder(has_tools=has_tools).turns.format)
        return formats

    def notes(self) -> list[Note]:
        """What is odd about the templates on this vocabulary."""
        notes = list(self.templates.notes)
        if not self.templates.sources:
            return notes
        try:
            sampler = TurnSampler(self.default_encoder().renderer)
            text = sampler.sample(USER, REPLY, USER_AGAIN, prompt=True).text
        except (TemplateError, TokenError) as error:
            return [*notes, Note("template_unusable", str(error))]
        strays = [marker for marker in dict.fromkeys(_MARKER.findall(text)) if self.engine.token_to_id(marker) is None]
        if strays:
            text = (
                f"the template's markers {', '.join(strays)} are not tokens of the vocabulary: they are encoded as "
                "plain text and cannot be escaped, and the template may belong to another model"
            )
            notes.append(Note("markers_not_tokens", text))
        return notes
