"""The way into reading: from a prompt to its template's format, and to the state in which the reply starts."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from hfload.base.engine import Engine
from hfload.base.inputs import require_ids
from hfload.base.offsets import token_positions
from hfload.base.stream import read_stops
from hfload.chat.chat_tokenizer import ChatTokenizer
from hfload.chat.encoding import TokenizedChat, state_of
from hfload.chat.profile import Profile
from hfload.chat.profile.reply_format import ReplyFormat
from hfload.chat.request import Fields, read_tools
from hfload.chat.request.reply_settings import ReplySettings, ToolChoice
from hfload.chat.tracing import plain
from hfload.chat.turns import find_regions
from hfload.errors import ArgumentError, ReplyFormatError, TokenError, show
from hfload.replies.draft import CallIds
from hfload.replies.offer import offer_of
from hfload.replies.parser import ReplyDecoder
from hfload.replies.patterns import ReplyPatterns, compile_reply
from hfload.replies.reader import Reader

_CONTEXT_IDS = 8  # enough of a prompt to decode what follows it


@dataclass(frozen=True)
class Prompt:
    """What reading needs to know of the prompt."""

    profile: Profile
    tools: list[Fields] | None  # None if they are not known
    text: str  # up to the reply
    prefill: str = ""  # the start of the reply, marked
    context: list[int] = field(default_factory=list)  # the ids to decode the reply after
    settings: ReplySettings = field(default_factory=ReplySettings)


class ReplyReading:
    """One tokenizer's reading of replies."""

    def __init__(self, chats: ChatTokenizer) -> None:
        self.chats = chats

    def patterns(self, profile: Profile) -> ReplyPatterns:
        """The reply format of this template, compiled. Its plain form is the result's `format`."""
        return profile.made(_compile)

    def start(
        self,
        prompt: TokenizedChat | Iterable[int] | str | None,
        tools: Iterable[Any] | None,
        *,
        strict: bool = True,
        stop: str | Iterable[str | int] = (),
        stream_arguments: bool = False,
        include_prefill: bool = True,
    ) -> ReplyDecoder:
        """A decoder for one reply to this prompt. `tools` take the place of a chat's own.

        Raises:
            ReplyFormatError: The template prints no replies, or tools are offered and its calls cannot be learned.
                Without `strict`, such calls are left in the content instead.
        """
        given_tools = None if tools is None else read_tools(tools, [])
        if isinstance(prompt, TokenizedChat):
            known = self.chat_prompt(prompt, given_tools)
        elif prompt is None or isinstance(prompt, str):
            known = self._text_prompt(prompt, given_tools)
        else:
            known = self._ids_prompt(prompt, given_tools)

        patterns = self.patterns(known.profile)
        offer = offer_of(known.tools, _settings(known, given_tools))
        if strict and known.tools and patterns.calls is None and not offer.forbids_calls:
            raise ReplyFormatError(
                f"{known.profile.where} does not print tool calls in a form that can be read back, so "
                "their format cannot be learned; pass a chat_template that does, or tools=[] to read the reply as text"
            )
        stops = read_stops(stop)
        stop_strings = [item for item in stops if isinstance(item, str)]
        new_reader = partial(
            Reader,
            patterns,
            offer,
            CallIds(None if prompt is None else known.text),
            starts_in_reasoning=_ends_in_reasoning(known.text, patterns.format),
        )
        reader = new_reader(
            stop_strings={*stop_strings, *map(patterns.alphabet.marked, stop_strings)},
            stream_arguments=stream_arguments,
        )
        if known.prefill and not include_prefill:
            prefilled = new_reader()
            prefilled.prefill(known.prefill)
            reader.leave_out(prefilled)
        reader.prefill(known.prefill)
        stop_ids = frozenset(item for item in stops if isinstance(item, int))
        return ReplyDecoder(self.chats.engine, reader, known.context, stop_ids)

    def _text_prompt(self, text: str | None, tools: list[Fields] | None) -> Prompt:
        """With no chat to say which template applies, it is the one for tools if there may have been any."""
        with_tools = bool(tools)
        if tools is None:
            with_tools = self.chats.default_profile(has_tools=True).accepts.takes_tools
        profile = self.chats.default_profile(has_tools=with_tools)
        if text is None:
            text = self.patterns(profile).format.generation_prompt
        return Prompt(profile, tools, text)

    def _ids_prompt(self, prompt: Iterable[int], tools: list[Fields] | None) -> Prompt:
        try:
            ids = require_ids(prompt)
        except TokenError:
            raise ArgumentError(
                f"prompt is {show(prompt)}; pass what tokenize_messages returned, or the prompt's ids or text"
            ) from None
        engine = self.chats.engine
        known = self._text_prompt(engine.decode(ids, include_special=True), tools)
        return replace(known, context=context_of(engine, ids))

    def chat_prompt(self, chat: TokenizedChat, tools: list[Fields] | None) -> Prompt:
        """What a chat says of its reply. A prefill is split off the chat's text, since the message includes it."""
        state = state_of(chat)
        request = state.request
        profile = self.chats.profile_for(request).for_variables(request.variables)
        settings = request.reply
        if tools is None:
            tools = request.tools or []
        elif not request.tools:  # its tool_choice was about having none
            settings = settings._replace(tool_choice=ToolChoice())
        context = context_of(self.chats.engine, chat.ids)
        if request.continued_field is None:
            return Prompt(profile, tools, chat.text, context=context, settings=settings)

        regions = find_regions(request, self.chats.profile_for(request))
        text = plain(regions.traced)
        starts = [reply.start for reply in regions.replies if reply.run.message == request.reply_index]
        start = starts[0] if starts else len(text)
        prefill = text[start:]
        prefill_ids = _last_ids(self.chats.engine, chat, len(prefill)) if state.was_escaped else None
        marked = self.patterns(profile).alphabet.marked(prefill, prefill_ids)
        return Prompt(profile, tools, text[:start], marked, context, settings)


def _compile(profile: Profile) -> ReplyPatterns:
    return compile_reply(profile.replies, profile.added)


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


def _settings(prompt: Prompt, given_tools: list[Fields] | None) -> ReplySettings:
    """What the request asked of the reply. Given `tools=[]`, it may have no calls, whatever the request said."""
    if given_tools == []:
        return prompt.settings._replace(tool_choice=ToolChoice("none"))
    return prompt.settings


def _ends_in_reasoning(prompt: str, format: ReplyFormat) -> bool:
    """Whether the prompt has opened the reasoning, as QwQ's does with <think>. Text or ids may go on inside it."""
    if format.reasoning is None:
        return False
    before, opener, after = prompt.rpartition(format.reasoning.opener)
    if not opener or format.reasoning.closer in after:
        return False
    if not after.strip():
        return True
    header = format.generation_prompt.partition(opener)[0].strip()
    follows_header = bool(header) and before.rstrip().endswith(header)
    return follows_header and header not in after
