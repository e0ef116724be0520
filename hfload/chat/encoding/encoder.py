"""From a request to ids: render, escape, encode, close and truncate."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal

from hfload.base.added import Match
from hfload.base.engine import Engine, require_text
from hfload.base.protocol import AllowedSpecial
from hfload.base.segment_cache import SegmentCache
from hfload.chat.encoding import escaping, truncation
from hfload.chat.encoding.masks import ChatMarks
from hfload.chat.encoding.result import TokenizedChat
from hfload.chat.rendering.renderer import Renderer, Rendering
from hfload.chat.request.request import RenderOptions, Request
from hfload.chat.tracing.spans import Origin
from hfload.chat.turns.format import REPLY, USER, USER_AGAIN, Turns
from hfload.errors import ArgumentError, TokenError, TooLongError, require_choice, show
from hfload.lazy import lazy

TrainOn = Literal["assistant", "last", "all"]
Truncation = Literal["error", "turns", "left", "right"]


class TokenizeOptions(RenderOptions, total=False):
    allowed_special: AllowedSpecial
    train_on: TrainOn
    add_eos: bool
    max_length: int | None
    truncation: Truncation


@dataclass(frozen=True, slots=True)
class Options:
    allowed: Collection[str] = ()
    train_on: TrainOn = "assistant"
    add_eos: bool = False
    max_length: int | None = None
    truncation: Truncation = "error"

    def __post_init__(self) -> None:
        require_choice("train_on", self.train_on, ("assistant", "last", "all"))
        require_choice("truncation", self.truncation, ("error", "turns", "left", "right"))
        if self.max_length is not None and (type(self.max_length) is not int or self.max_length < 1):
            raise ArgumentError(f"max_length={show(self.max_length)}; pass a whole number above 0")
        if self.max_length is None and self.truncation != "error":
            raise ArgumentError(f"truncation={self.truncation!r} needs a length to cut to; pass max_length too")


class Encoder:
    """One renderer on one vocabulary."""

    def __init__(self, renderer: Renderer, engine: Engine, eos: list[str], cache: SegmentCache) -> None:
        """`eos`: the stop tokens that the model's files name, the main one first."""
        self.renderer, self.engine, self.cache = renderer, engine, cache
        self.turns = Turns(renderer, engine.added, eos)
        self.reply_format: object = None  # kept here for `replies`, which learns it
        self._main_eos = eos[0] if eos else None

    @lazy
    def _screen(self) -> escaping.Screen:
        return escaping.Screen(self.turns.control_tokens, self.renderer.program)

    @lazy
    def _separator(self) -> str | None:
        """The token to cut texts at for the cache: the one that the template prints most."""
        counts = Counter(
            match[2] for match in self.engine.added.find(self.turns.sample(USER, REPLY, USER_AGAIN, prompt=True).text)
        )
        return next((token.content for token, _ in counts.most_common() if self.engine.can_cut_before(token)), None)

    def tokenize(self, request: Request, options: Options) -> TokenizedChat:
        rendering = self.render(request, options)
        return self.finish(rendering, self.encode(rendering, options.allowed), options)

    def render(self, request: Request, options: Options) -> Rendering:
        return self.renderer.render(request, trace=options.add_eos)

    def is_innocent(self, rendering: Rendering) -> bool:
        """Whether the text can be encoded as it stands. Tracing shows when the template has cut and joined it."""
        return not self.engine.may_fold_into_special and not self._needs_a_look(rendering)

    def _needs_a_look(self, rendering: Rendering) -> bool:
        return rendering.thorough or self._screen.suspects(rendering.caller_text, rendering.text)

    def encode(self, rendering: Rendering, allowed: Collection[str]) -> list[int]:
        try:
            if self._needs_a_look(rendering):
                kept, escaped = self.separate(rendering, allowed)
                if escaped:
                    rendering.notes.append(escaping.describe(escaped))
                    rendering.escaped = True
                    return self.encode_only(rendering.text, kept, allowed)
            ids = self.encode_text(rendering.text)
            return self.unfolded(rendering.text, ids, allowed) if self.engine.may_fold_into_special else ids
        except TokenError:
            rendering.request.require_unicode()
            raise

    def separate(
        self, rendering: Rendering, allowed: Collection[str]
    ) -> tuple[list[Match], list[tuple[Match, Origin]]]:
        if not rendering.thorough or rendering.traced is None:
            rendering.traced, rendering.thorough = self.renderer.trace(rendering.request, thorough=True)[0], True
        refused = self.turns.control_tokens.difference(allowed)
        return escaping.separate(rendering.traced, self.engine.added, refused, rendering.caller_text)

    def encode_only(self, text: str, kept: list[Match], allowed: Collection[str]) -> list[int]:
        forbidden = {self.engine.added.ids[token] for token in self.turns.control_tokens.difference(allowed)}
        return self.engine.encode_only(require_text(text), kept, forbidden)

    def encode_text(self, text: str) -> list[int]:
        if self.cache.limit and len(text) >= self.engine.worth_caching and self._separator:
            return self.cache.encode(text, self._separator)
        return self.engine.encode_text(text)

    def unfolded(self, text: str, ids: list[int], allowed: Collection[str]) -> list[int]:
        """A normalizer can make a control token of text that does not spell it, such as full-width ＜/s＞."""
        control = self.turns.control_tokens
        count = sum(map(self._control_ids.__contains__, ids))
        if count <= sum(text.count(self.engine.added.by_id[id].content) for id in self._control_ids.intersection(ids)):
            return ids
        return self.encode_only(text, list(self.engine.added.find(text)), control.intersection(allowed))

    @lazy
    def _control_ids(self) -> frozenset[int]:
        return frozenset(self.engine.added.ids[token] for token in self.turns.control_tokens) - {self.engine.unk_id}

    def finish(self, rendering: Rendering, ids: list[int], options: Options) -> TokenizedChat:
        marks, text = ChatMarks(self.engine, self.turns, rendering, ids, options.train_on), rendering.text
        if options.add_eos and marks.is_open:
            token = self.closing_token(marks.layout.replies[-1].run.last_kind in ("content", "reasoning"))
            ids.append(self.token_id(token))
            marks.closed, text = True, text + token
        chat = TokenizedChat(ids, text, rendering.notes, marks, rendering.request, rendering.escaped)
        if options.max_length is None or len(ids) <= options.max_length:
            return chat
        if options.truncation == "error":
            raise TooLongError(
                f"the chat has {len(ids)} tokens, over max_length={options.max_length}; shorten it, raise max_length, "
                "or pass truncation='turns', 'left' or 'right'"
            )
        if options.truncation != "turns":
            return truncation.cut_tokens(chat, options.max_length, options.truncation, self.engine)
        unlimited = replace(options, max_length=None, truncation="error")
        return truncation.drop_turns(chat, options.max_length, lambda request: self.tokenize(request, unlimited))

    def closing_token(self, after_text: bool) -> str:
        endings = [self.turns.text_ending] if after_text else [self.turns.call_ending, self.turns.text_ending]
        token = next((ending.token for ending in endings if ending.token in self.turns.stop_tokens), self._main_eos)
        if token is None:
            raise TokenError(
                "a reply must be closed, but the model has no stop token; load it with special_tokens={'eos': ...}"
            )
        return token

    def token_id(self, token: str) -> int:
        if (id := self.engine.token_to_id(token)) is None:
            raise TokenError(
                f"the stop token {token!r} is not in the vocabulary; load it with special_tokens={{'eos': ...}}"
            )
        return id
