"""From a request to a tokenized chat: render, escape, encode, close and truncate."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from hfload.base.added import Match
from hfload.base.engine import Engine, require_text
from hfload.base.segment_cache import SegmentCache
from hfload.chat.encoding import truncation
from hfload.chat.encoding.escaping import separate
from hfload.chat.encoding.masks import ChatMask, LazyRegions
from hfload.chat.encoding.options import EncodeOptions
from hfload.chat.encoding.result import ChatState, TokenizedChat
from hfload.chat.encoding.screen import Screen
from hfload.chat.rendering import Renderer, Rendering, holds_a_stand_in
from hfload.chat.rendering.samples import REPLY, USER, USER_AGAIN
from hfload.chat.request import Request
from hfload.chat.turns import RegionFinder, Reply, TurnFormat, Turns, TurnSampler
from hfload.errors import TokenError, TooLongError
from hfload.lazy import lazy
from hfload.memo import Memo
from hfload.notes import Note

_MAX_EXACT_FINDERS = 16


class Encoded(NamedTuple):
    ids: list[int]
    notes: tuple[Note, ...] = ()  # on what was escaped


class Encoder:
    """One renderer on one vocabulary. `eos` are the stop tokens that the model's files name, the main one first."""

    def __init__(self, renderer: Renderer, engine: Engine, eos: Sequence[str], cache: SegmentCache) -> None:
        self.renderer = renderer
        self.engine = engine
        self.turns = Turns(renderer, engine.added, eos)
        self._cache = cache
        self._finder = RegionFinder(self.turns)
        self._exact_finders: Memo[str, RegionFinder] = Memo(_MAX_EXACT_FINDERS)

    def tokenize(self, request: Request, options: EncodeOptions) -> TokenizedChat:
        rendering = self.render(request, options)
        return self.finish(rendering, self.encode(rendering, options.allowed), options)

    def render(self, request: Request, options: EncodeOptions) -> Rendering:
        """Closing a reply takes its regions, so with `add_eos` the one render is a traced one."""
        return self.renderer.render(request, trace=options.add_eos)

    # Escaping and encoding

    def needs_no_escaping(self, rendering: Rendering) -> bool:
        """Whether the text is sure to give the right ids as it stands."""
        return not self.engine.may_fold_into_special and not self._may_spell_a_control_token(rendering)

    def _may_spell_a_control_token(self, rendering: Rendering) -> bool:
        return rendering.text_was_altered or self._screen.suspects(rendering.caller_text, rendering.text)

    @lazy
    def _screen(self) -> Screen:
        return Screen(self.turns.control_tokens, self.renderer.program)

    def encode(self, rendering: Rendering, allowed: Collection[str]) -> Encoded:
        """The text's ids. Of the control tokens that the caller's text spells, only the `allowed` stay tokens."""
        try:
            return self._encode(rendering, allowed)
        except TokenError:
            rendering.request.require_unicode()  # names the message
            raise

    def _encode(self, rendering: Rendering, allowed: Collection[str]) -> Encoded:
        text = rendering.text
        if self._may_spell_a_control_token(rendering):
            refused = self.turns.control_tokens.difference(allowed)
            traced = self.renderer.with_all_inputs_traced(rendering)
            separated = separate(traced, self.engine.added, refused, rendering.caller_text)
            if separated.escaped:
                return Encoded(self._encode_only(text, separated.kept, allowed), (separated.note(),))
        ids = self._encode_whole(text)
        if self.engine.may_fold_into_special and self._has_unspelled_control_token(text, ids):
            ids = self._encode_only(text, list(self.engine.added.find(text)), allowed)
        return Encoded(ids)

    def _encode_only(self, text: str, kept: list[Match], allowed: Collection[str]) -> list[int]:
        """Only `kept` become added tokens, and the text between them never becomes a control token."""
        forbidden = {self.engine.added.ids[token] for token in self.turns.control_tokens.difference(allowed)}
        return self.engine.encode_only(require_text(text), kept, forbidden)

    def _encode_whole(self, text: str) -> list[int]:
        if self._cache.limit and len(text) >= self.engine.worth_caching and self._segment_separator:
            return self._cache.encode(text, self._segment_separator)
        return self.engine.encode_text(text)

    @lazy
    def _segment_separator(self) -> str | None:
        """The token to cut texts at for the cache: the one that the template prints most, of those that allow it."""
        text = TurnSampler(self.renderer).sample(USER, REPLY, USER_AGAIN, prompt=True).text
        counts = Counter(match.token for match in self.engine.added.find(text))
        return next((token.content for token, _ in counts.most_common() if self.engine.can_cut_before(token)), None)

    def _has_unspelled_control_token(self, text: str, ids: list[int]) -> bool:
        """A normalizer can make a control token of text that does not spell it, such as full-width ＜/s＞."""
        in_ids = sum(map(self._control_ids.__contains__, ids))
        in_text = sum(text.count(self.engine.added.by_id[id].content) for id in self._control_ids.intersection(ids))
        return in_ids > in_text

    @lazy
    def _control_ids(self) -> frozenset[int]:
        return frozenset(self.engine.added.ids[token] for token in self.turns.control_tokens) - {self.engine.unk_id}

    # Masks, closing and truncating

    def finder_for(self, request: Request) -> RegionFinder:
        """What divides up this request's turns.

        A variable that is only printed is learned with a stand-in for its value. If that shows up between the turns, as
        a bot's name may in each header, the format is learned again with the real values.
        """
        if not request.variables or not self._format_has_a_stand_in:
            return self._finder
        key = repr(request.variables)
        if finder := self._exact_finders.get(key):
            return finder
        renderer = self.renderer.learning_with(request.variables)
        return self._exact_finders.remember(key, RegionFinder(Turns(renderer, self.engine.added, self.turns.eos)))

    @lazy
    def _format_has_a_stand_in(self) -> bool:
        format = self.turns.format
        # What stands before the system message, such as Llama 3.1's date, decides no region.
        return holds_a_stand_in(repr(replace(format, openings={**format.openings, "system": ""})))

    def finish(self, rendering: Rendering, encoded: Encoded, options: EncodeOptions) -> TokenizedChat:
        """The chat, closed and truncated as the options say."""
        ids, text = encoded.ids, rendering.text
        regions = LazyRegions(rendering, self.finder_for)
        open_reply = regions.open_reply() if options.add_eos else None
        if open_reply:
            token = _closing_token(regions.finder.turns.format, open_reply)
            ids = [*ids, self._stop_id(token)]
            text += token
        mask = ChatMask(self.engine, regions, ids, options.train_on, closed=open_reply is not None)
        chat = TokenizedChat(ids, text, ChatState(rendering.request, mask, rendering.notes + encoded.notes))
        if options.max_length is None or len(ids) <= options.max_length:
            return chat
        return self._truncated(chat, options.max_length, options)

    def _stop_id(self, token: str) -> int:
        id = self.engine.token_to_id(token)
        if id is None:
            raise TokenError(
                f"the stop token {token!r} is not in the vocabulary; load it with special_tokens={{'eos': ...}}"
            )
        return id

    def _truncated(self, chat: TokenizedChat, max_length: int, options: EncodeOptions) -> TokenizedChat:
        if options.truncation == "error":
            raise TooLongError(
                f"the chat has {len(chat.ids)} tokens, over max_length={max_length}; shorten it, raise max_length, "
                "or pass truncation='turns', 'left' or 'right'"
            )
        if options.truncation == "turns":
            unlimited = replace(options, max_length=None, truncation="error")
            return truncation.drop_turns(chat, max_length, lambda request: self.tokenize(request, unlimited))
        return truncation.cut_tokens(chat, max_length, options.truncation, self.engine)


def _closing_token(format: TurnFormat, reply: Reply) -> str:
    """The stop token for a reply that the template left open: its own if it has one, else the model's EOS."""
    endings = [format.call_ending, format.text_ending] if reply.run.ends_in_call else [format.text_ending]
    for ending in endings:
        if ending.token and ending.token in format.stop_tokens:
            return ending.token
    if not format.eos_tokens:
        raise TokenError(
            "a reply must be closed, but the model has no stop token; load it with special_tokens={'eos': ...}"
        )
    return format.eos_tokens[0]
