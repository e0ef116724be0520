"""Where a prompt leaves its reply. The parser and the grammar both start from that."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

from hfload.base.engine import Engine
from hfload.base.inputs import require_ids
from hfload.base.offsets import token_positions
from hfload.chat.chat_tokenizer import ChatTokenizer
from hfload.chat.encoding import TokenizedChat, state_of
from hfload.chat.profile import Profile
from hfload.chat.rendering.prefill import reasoning_at_end
from hfload.chat.tracing import plain
from hfload.chat.turns import find_regions
from hfload.errors import ArgumentError, TokenError, show
from hfload.replies.patterns import patterns_of

_CONTEXT_IDS = 8  # enough of a prompt to decode what follows it


class Stage(Enum):
    """Where the model begins to write."""

    START = auto()
    IN_REASONING = auto()  # QwQ's prompt ends in <think>
    AFTER_REASONING = auto()  # with thinking off, Qwen3's ends in <think></think>
    TEXT_OPENED = auto()  # Command R's ends in <|START_RESPONSE|>
    IN_TEXT = auto()  # a prefill


@dataclass(frozen=True)
class ReplyStart:
    """A prompt, parted where its reply begins.

    Attributes:
        profile: That of the template which wrote it.
        prompt: The text up to the reply.
        prefill: The start of the reply that the prompt holds, as marked text.
        context: The ids to decode the rest of the reply after.
    """

    profile: Profile
    prompt: str
    prefill: str
    context: list[int]

    @property
    def prompt_opens_reasoning(self) -> bool:
        """Whether the reasoning is open before the prefill. A prompt of text or ids may have gone on inside it."""
        format = self.profile.replies
        if format.reasoning is None:
            return False
        opener, closer = format.reasoning.opener, format.reasoning.closer
        if block := reasoning_at_end(self.prompt, opener, closer):
            return block.is_open
        before, _, after = self.prompt.rpartition(opener)
        header = format.generation_prompt.partition(opener)[0].strip()
        follows_header = bool(header) and before.rstrip().endswith(header)
        return follows_header and closer not in after and header not in after

    @property
    def stage(self) -> Stage:
        format = self.profile.replies
        prefill = self.spelled_prefill
        stage = Stage.START
        if reasoning := format.reasoning:
            is_opened = self.prompt_opens_reasoning or prefill.lstrip().startswith(reasoning.opener)
            if is_opened and reasoning.closer not in prefill:
                return Stage.IN_REASONING
            if reasoning.closer in prefill or self.prompt.rstrip().endswith(reasoning.closer):
                stage = Stage.AFTER_REASONING
        opener = format.without_reasoning(format.opening)
        if self.prefilled_text.removeprefix(opener):
            return Stage.IN_TEXT
        if opener and (self.prompt + prefill).rstrip().endswith(opener):
            return Stage.TEXT_OPENED
        return stage

    @property
    def spelled_prefill(self) -> str:
        return patterns_of(self.profile).alphabet.spelled(self.prefill)

    @property
    def prefilled_text(self) -> str:
        """What the prefill holds after any reasoning that it closes."""
        format = self.profile.replies
        text = self.spelled_prefill
        if format.reasoning and format.reasoning.closer in text:
            text = text.partition(format.reasoning.closer)[2].strip().removeprefix(format.repeated_header)
        return text.strip()


def start_of(
    chats: ChatTokenizer, prompt: TokenizedChat | Iterable[int] | str | None, *, has_tools: bool | None = None
) -> ReplyStart:
    """With no chat to say which template applies, `has_tools` does. It is None if there may have been any."""
    if isinstance(prompt, TokenizedChat):
        return _start_of_chat(chats, prompt)
    if has_tools is None:
        has_tools = chats.default_profile(has_tools=True).accepts.takes_tools
    profile = chats.default_profile(has_tools=has_tools)
    if prompt is None:
        return ReplyStart(profile, profile.replies.generation_prompt, "", [])
    if isinstance(prompt, str):
        return ReplyStart(profile, prompt, "", [])
    try:
        ids = require_ids(prompt)
    except TokenError:
        raise ArgumentError(
            f"prompt is {show(prompt)}; pass what tokenize_messages returned, or the prompt's ids or text"
        ) from None
    return ReplyStart(profile, chats.engine.decode(ids, include_special=True), "", context_of(chats.engine, ids))


def _start_of_chat(chats: ChatTokenizer, chat: TokenizedChat) -> ReplyStart:
    """A prefill is split off the chat's text, since the message includes it."""
    state = state_of(chat)
    request = state.request
    profile = chats.profile_for(request).for_variables(request.variables)
    context = context_of(chats.engine, chat.ids)
    if request.continued_field is None:
        return ReplyStart(profile, chat.text, "", context)

    regions = find_regions(request, chats.profile_for(request))
    text = plain(regions.traced)
    starts = [reply.start for reply in regions.replies if reply.run.message == request.reply_index]
    start = starts[0] if starts else len(text)
    prefill = text[start:]
    prefill_ids = _last_ids(chats.engine, chat, len(prefill)) if state.was_escaped else None
    return ReplyStart(profile, text[:start], patterns_of(profile).alphabet.marked(prefill, prefill_ids), context)


def context_of(engine: Engine, prompt_ids: list[int]) -> list[int]:
    """The ids to decode a reply after.

    Llama 2's SentencePiece model puts a space after every added token, which is no part of the reply. With no context,
    decoding drops it.
    """
    if prompt_ids and engine.strips_first_space and (last := engine.added.by_id.get(prompt_ids[-1])):
        round_trip = engine.decode(engine.encode_text(f"{last.content}a"), include_special=True)
        if round_trip.endswith(" a"):
            return []
    return prompt_ids[-_CONTEXT_IDS:]


def _last_ids(engine: Engine, chat: TokenizedChat, characters: int) -> set[int]:
    """The ids that the chat's last characters were encoded to."""
    start = max(len(chat.text) - characters, 0)
    [boundary] = token_positions(engine, chat.text, chat.ids, [start])
    return set(chat.ids[boundary.tokens_ended :])
