"""From a rendering to a tokenized chat: expand images, escape, encode, close and truncate."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from hfload.base.engine import Engine
from hfload.base.inputs import require_text
from hfload.base.offsets import token_positions
from hfload.base.segment_cache import SegmentCache
from hfload.chat.encoding import media, truncation
from hfload.chat.encoding.escaping import Separated, may_need_escaping, separate
from hfload.chat.encoding.masks import ChatMask, LazyRegions, Spelled, TokenRange
from hfload.chat.encoding.options import EncodeOptions
from hfload.chat.encoding.result import ChatState, TokenizedChat
from hfload.chat.profile import Profile, TurnFormat
from hfload.chat.profile.samples import REPLY, USER, USER_AGAIN
from hfload.chat.rendering import Rendering, render
from hfload.chat.request import Request
from hfload.chat.served import as_served, with_last_reasoning
from hfload.chat.tracing import plain, slice_traced
from hfload.chat.turns import Reply
from hfload.config import Config
from hfload.errors import TokenError, TooLongError
from hfload.notes import Note


class PromptIds(NamedTuple):
    """The ids of a rendering's text."""

    ids: list[int]
    notes: tuple[Note, ...] = ()  # on what was escaped, if anything was


class Encoder:
    """Encodes renderings on one vocabulary."""

    def __init__(self, engine: Engine, config: Config, cache: SegmentCache) -> None:
        self.engine = engine
        self._config = config
        self._cache = cache

    def tokenize(self, rendering: Rendering, options: EncodeOptions) -> TokenizedChat:
        """Expand images, encode, close and truncate."""
        if options.max_length is not None and (kept := self._end_that_fills(rendering, options)):
            if options.truncation not in ("left", "right"):
                return self._truncated(rendering, None, options.max_length, options)
            end = self._tokenize_one_end(rendering, kept, options)
            return truncation.cut_tokens(end, options.max_length, options.truncation, self.engine, is_whole=False)
        rendering = self.with_images_expanded(rendering)
        encoded = self.encode(rendering, options.allowed)
        if options.as_served and rendering.profile.made(_opens_a_block_with_a_line_break):
            encoded = encoded._replace(ids=self._parted_after_prompts(rendering, encoded.ids))
        return self.finish(rendering, encoded, options)

    def with_images_expanded(self, rendering: Rendering) -> Rendering:
        images = rendering.request.conversation.images
        if not images or all(image.tokens is None for image in images):
            return rendering
        if rendering.reorders_results:
            media.require_fixed_order(rendering.request)
        format = rendering.profile.made(self._image_format)
        traced = media.expand(rendering.fully_traced(), images, format, self.engine)
        return rendering._replace(text=plain(traced), traced=traced, all_inputs_traced=True)

    def _image_format(self, profile: Profile) -> media.ImageFormat:
        return media.learn_image_format(self._config, self.engine, profile.program.literal_text)

    # Escaping and encoding

    def can_encode_as_it_is(self, rendering: Rendering) -> bool:
        """Whether the engine's ids for the whole text are all that `finish` needs."""
        is_small = len(rendering.text) < truncation.HUGE_TEXT and not rendering.request.conversation.images
        return is_small and not self.engine.may_fold_into_special and not may_need_escaping(rendering)

    def encode(self, rendering: Rendering, allowed: Collection[str]) -> PromptIds:
        """The text's ids. Of the control tokens that the caller's text spells, only the `allowed` stay tokens."""
        try:
            return self._encode(rendering, allowed)
        except TokenError:
            rendering.request.require_unicode()  # names the message
            raise

    def _encode(self, rendering: Rendering, allowed: Collection[str]) -> PromptIds:
        text = rendering.text
        profile = rendering.profile
        if may_need_escaping(rendering):
            refused = profile.escapes.control_tokens.difference(allowed)
            separated = separate(rendering, refused)
            if separated.escaped:
                return PromptIds(self._encode_separated(text, separated, refused, profile), (separated.note(),))
        ids = self._encode_whole(text, profile)
        if self.engine.may_fold_into_special and self._has_unspelled_control_token(text, ids, profile):
            all_kept = Separated(list(self.engine.added.find(text)), [], [])
            ids = self._encode_separated(text, all_kept, profile.escapes.control_tokens.difference(allowed), profile)
        return PromptIds(ids)

    def _encode_separated(
        self, text: str, separated: Separated, refused: Collection[str], profile: Profile
    ) -> list[int]:
        """Only the kept tokens become added tokens, and the text between them never becomes one of the `refused`."""
        forbidden = {self.engine.added.ids[token] for token in refused}
        separator = None if self.engine.may_fold_into_special else self._cache_separator(text, profile)
        ids: list[int] = []
        for piece, kept, starts_mid_word in separated.pieces(require_text(text), separator):
            if kept is None:
                assert separator
                ids += self._cache.encode(piece, separator)
            else:
                ids += self.engine.encode_only(piece, kept, forbidden, continuation=starts_mid_word)
        return ids

    def _encode_whole(self, text: str, profile: Profile) -> list[int]:
        separator = self._cache_separator(text, profile)
        return self._cache.encode(text, separator) if separator else self.engine.encode_text(text)

    def _cache_separator(self, text: str, profile: Profile) -> str | None:
        """None if the cache would not speed up this text."""
        is_worth_caching = self._cache.limit and len(text) >= self.engine.worth_caching
        return profile.made(self._segment_separator) if is_worth_caching else None

    def _segment_separator(self, profile: Profile) -> str | None:
        """The token to cut texts at for the cache: the one that the template prints most, of those that allow it."""
        text = profile.sampler().traced(USER, REPLY, USER_AGAIN, prompt=True).text
        counts = Counter(match.token for match in self.engine.added.find(text))
        return next((token.content for token, _ in counts.most_common() if self.engine.can_cut_before(token)), None)

    def _has_unspelled_control_token(self, text: str, ids: list[int], profile: Profile) -> bool:
        """A normalizer can make a control token of text that does not spell it, such as full-width ＜/s＞."""
        control_ids = profile.made(self._possible_control_ids)
        in_ids = sum(map(control_ids.__contains__, ids))
        in_text = sum(text.count(self.engine.added.by_id[id].content) for id in control_ids.intersection(ids))
        return in_ids > in_text

    def _possible_control_ids(self, profile: Profile) -> frozenset[int]:
        ids = self.engine.added.ids
        return frozenset(ids[token] for token in profile.possible_escapes & ids.keys()) - {self.engine.unk_id}

    def _parted_after_prompts(self, rendering: Rendering, ids: list[int]) -> list[int]:
        r"""The ids with a token that straddles the end of a generation prompt in two, if it is all line breaks.

        A served prompt ends in "<think>" and "\n". An empty block's "\n\n" would train a token that never follows it.
        """
        text = rendering.text
        masked = rendering.request.conversation.masked
        starts = [reply.start for reply in LazyRegions(rendering).found.replies if reply.run.message not in masked]
        seams = [start for start in starts if text[start - 1 : start + 1] == "\n\n"]
        header = rendering.profile.turns.headers["user"]
        assert header
        before = header.prompt.removeprefix(header.prompt.rstrip("\n"))
        parted = []
        done = 0
        for first, stop in token_positions(self.engine, text, ids, seams) if seams else ():
            spelled = self.engine.decode(ids[first:stop])
            if spelled.startswith(before) and not spelled.strip("\n"):
                pieces = (before, spelled.removeprefix(before))
                parted += ids[done:first]
                parted += [id for piece in pieces for id in self.engine.encode(piece, continuation=True)]
                done = stop
        return parted + ids[done:]

    # Masks, closing and truncating

    def finish(self, rendering: Rendering, encoded: PromptIds, options: EncodeOptions) -> TokenizedChat:
        """The chat, closed and truncated as the options say."""
        chat = self._as_chat(rendering, encoded, range(len(rendering.text)), options)
        if options.max_length is None or len(chat.ids) <= options.max_length:
            return chat
        return self._truncated(rendering, chat, options.max_length, options)

    def _as_chat(
        self, rendering: Rendering, encoded: PromptIds, characters: range, options: EncodeOptions
    ) -> TokenizedChat:
        """`encoded` spells these characters of the rendering's text."""
        request = rendering.request
        notes = rendering.notes + encoded.notes
        spans: tuple[TokenRange, ...] = ()
        if request.conversation.images or request.conversation.has_other_media:
            spans = media.find_spans(encoded.ids, request.conversation.images, self._config, self.engine)
            notes += media.notes_on(request.conversation)

        ids = encoded.ids
        text = rendering.text
        regions = LazyRegions(rendering)
        open_reply = regions.open_reply() if options.add_eos and characters.stop == len(text) else None
        if open_reply:
            token = _closing_token(regions.found.profile.turns, open_reply)
            ids = [*ids, self._stop_id(token)]
            text += token
        spelled = Spelled(encoded.ids, characters, spans)
        mask = ChatMask(self.engine, regions, spelled, options.train_on, closed=open_reply is not None)
        state = ChatState(request, mask, notes, media_spans=spans, was_escaped=bool(encoded.notes))
        return TokenizedChat(ids, text, state)

    def _stop_id(self, token: str) -> int:
        id = self.engine.token_to_id(token)
        if id is None:
            raise TokenError(
                f"the stop token {token!r} is not in the vocabulary; load it with special_tokens={{'eos': ...}}"
            )
        return id

    def _truncated(
        self, rendering: Rendering, whole: TokenizedChat | None, max_length: int, options: EncodeOptions
    ) -> TokenizedChat:
        """`whole` is the rendering as a chat, unless it is plainly too long."""
        if options.truncation == "error":
            size = f"{len(whole.ids)} tokens" if whole else f"{len(rendering.text):,} characters"
            raise TooLongError(
                f"the chat has {size}, over max_length={max_length}; shorten it, raise max_length, "
                "or pass truncation='turns', 'left' or 'right'"
            )
        if whole and options.truncation != "turns":
            return truncation.cut_tokens(whole, max_length, options.truncation, self.engine, is_whole=True)
        tokenize = partial(self._tokenize_if_short, rendering.profile, options)
        return truncation.drop_turns(rendering.request, whole, max_length, tokenize)

    def _tokenize_if_short(self, profile: Profile, options: EncodeOptions, request: Request) -> TokenizedChat | None:
        rendering = render(request, profile, traced=not request.is_prompt)
        rendering = as_served(rendering) if options.as_served else with_last_reasoning(rendering)
        if self._end_that_fills(rendering, options):
            return None
        return self.tokenize(rendering, replace(options, max_length=None, truncation="error"))

    def _end_that_fills(self, rendering: Rendering, options: EncodeOptions) -> range | None:
        """If the text is huge and plainly too long, the characters that are enough to fill `max_length`."""
        if options.max_length is None or rendering.request.conversation.images:
            return None
        return truncation.end_that_fills(rendering.text, options.max_length, options.truncation, self.engine)

    def _tokenize_one_end(self, rendering: Rendering, kept: range, options: EncodeOptions) -> TokenizedChat:
        """Just these characters of a huge text."""
        traced = rendering.fully_traced()
        part = slice_traced(traced, kept.start, kept.stop)
        encoded = self.encode(
            rendering._replace(text=plain(part), traced=part, all_inputs_traced=True), options.allowed
        )
        return self._as_chat(rendering._replace(traced=traced), encoded, kept, options)


def _opens_a_block_with_a_line_break(profile: Profile) -> bool:
    header = profile.turns.headers["user"]
    return header is not None and header.prompt.endswith("\n") and profile.reasoning_block.is_opened_by(header.prompt)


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
