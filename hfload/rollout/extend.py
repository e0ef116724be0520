"""Continue a rollout from the very ids that were sampled. Decoding and encoding again would not give them back.

The next prompt is the old one, then the sampled ids, then a bridge: whatever the template prints between that reply and
the next. `bridge.py` finds the bridge, and this module puts the three together.
"""

from collections.abc import Collection, Iterable
from itertools import chain
from typing import Any, NamedTuple

from hfload.base.inputs import require_ids
from hfload.base.offsets import token_positions
from hfload.base.stream import Stream
from hfload.chat.chat_tokenizer import ChatTokenizer
from hfload.chat.encoding import ChatState, KnownMask, TokenizedChat, TokenRange, media, state_of
from hfload.chat.request import Conversation, Fields, Request, ToolChoice, as_list, read_conversation, read_sequel
from hfload.chat.tracing import NOBODY, without_whitespace
from hfload.chat.turns import Stretch
from hfload.errors import ArgumentError, MaskError, MessageError, ReplyFormatError, show
from hfload.notes import Note
from hfload.replies.parser import Replies
from hfload.replies.start import context_of
from hfload.rollout.bridge import Bridge, Round, SampledReply, calls_for, find_bridge

_CHECKED_IDS = 4  # how many of a prompt's last ids are compared with its text
_PADDING_ALLOWANCE = 200  # characters of whitespace that decoding those ids may have lost
_LAST_REPLY_CUT_OFF = Note("reply_cut_off", "the last reply was cut off, and has no stop token")


class Episode(NamedTuple):
    """A rollout through the end of a reply. Places count from its first id."""

    ids: list[int]
    text: str
    trained: list[TokenRange]
    stretches: list[Stretch] | MaskError
    media_spans: tuple[TokenRange, ...]


def extend(
    replies: Replies,
    prompt: TokenizedChat | Iterable[int],
    sampled_ids: list[int],
    new_messages: Iterable[Any],
    allowed: Collection[str],
    media_tokens: Iterable[int] | None,
) -> TokenizedChat:
    """See `Tokenizer.extend`."""
    chats = replies.chats
    chat = prompt if isinstance(prompt, TokenizedChat) else _chat_of_ids(chats, prompt)
    _require_prompt(chats, chat)
    _require_one_reply(chats, chat, sampled_ids)
    state = state_of(chat)
    reply = sampled_reply(chats, chat, sampled_ids, *_parsed(replies, chat, sampled_ids))
    episode = episode_of(chat, reply)

    new_messages = as_list(new_messages, "new_messages", "a list of messages")
    if not new_messages:
        request = state.request._replace(add_generation_prompt=False, continued_field=None)
        return finished(chats, episode, state._replace(request=request, given=_given_with(state, reply.message)))
    new = _read_new_messages(chats, state.request, new_messages, media_tokens)
    calls = calls_for(reply.message, new)
    round = Round(_after_its_call(state.request) if calls else state.request, reply, new, allowed)

    is_compared = state.knows_history and not state.history_differs  # one note is enough
    bridge, difference = find_bridge(chats, round, episode.text if is_compared else None)
    state = state._replace(
        request=round.prompt.followed_by(bridge.rendered_reply, new)._replace(add_generation_prompt=True),
        given=_given_with(state, {**reply.message, "tool_calls": calls}).followed_by(new),
    )
    if difference:
        state = state._replace(history_differs=True)
        bridge = bridge._replace(other_notes=[*bridge.other_notes, difference])
    return next_prompt(chats, episode, round, bridge, state)


def _after_its_call(request: Request) -> Request:
    """A call that was required has been made, and the next reply is free to answer."""
    if request.reply.tool_choice.mode != "required":
        return request
    names = request.reply.tool_choice.names or ()
    choice = ToolChoice("auto", names if len(names) > 1 else None)  # several names limit the tools; one forced a call
    return request._replace(reply=request.reply._replace(tool_choice=choice))


def sampled_reply(
    chats: ChatTokenizer, chat: TokenizedChat, ids: list[int], message: Fields, ends_in_reasoning: bool
) -> SampledReply:
    engine = chats.engine
    stream = Stream(engine, context_of(engine, chat.ids), include_special=True, stop=())
    text = "".join(map(stream.push, ids)) + stream.finish()
    stop = engine.id_to_token(ids[-1]) if ids and ids[-1] in chats.stop_ids else None
    return SampledReply(ids, text, stop, message, ends_in_reasoning)


def sampled_ranges(start: int, length: int, inserted: Iterable[TokenRange]) -> list[TokenRange]:
    """The tokens of a reply that begins at `start`, less those of its own that were put in and not sampled.

    >>> sampled_ranges(100, 9, inserted=[(4, 6)])
    [(100, 104), (106, 109)]
    """
    ends = [0, *chain.from_iterable(inserted), length]
    pairs = zip(ends[::2], ends[1::2], strict=True)
    return [(start + first, start + stop) for first, stop in pairs if first < stop]


def episode_of(chat: TokenizedChat, reply: SampledReply, inserted: Iterable[TokenRange] = ()) -> Episode:
    """A prompt and its reply. What the prompt trains stays trained only if that was sampled too."""
    state = state_of(chat)
    earlier_replies = state.mask.trained() if state.is_rollout else []
    trained = [*earlier_replies, *sampled_ranges(len(chat.ids), len(reply.ids), inserted)]
    stretches = _stretches_through_reply(chat, reply)
    return Episode(chat.ids + reply.ids, chat.text + reply.text, trained, stretches, state.media_spans)


def finished(chats: ChatTokenizer, episode: Episode, state: ChatState) -> TokenizedChat:
    """The episode as a chat, which is no prompt. `state` has its messages."""
    has_stopped = not chats.stop_ids.isdisjoint(episode.ids[-2:])  # a newline may follow the stop
    mask = KnownMask(episode.trained, episode.stretches, [] if has_stopped else [_LAST_REPLY_CUT_OFF])
    state = state._replace(mask=mask, media_spans=episode.media_spans, is_rollout=True)
    return TokenizedChat(episode.ids, episode.text, state)


def next_prompt(
    chats: ChatTokenizer, episode: Episode, round: Round, bridge: Bridge, state: ChatState
) -> TokenizedChat:
    """The episode and the bridge as a chat. `state` has its messages, and the notes so far."""
    new = round.new
    notes = [*state.notes, *new.notes, *bridge.adapting_notes, *media.notes_on(new)]
    if bridge.closes_the_reply:
        index = state.callers_index(round.prompt.reply_index)
        notes.append(Note("reply_cut_off", f"reply {index} was cut off, and has been closed with untrained tokens"))

    media_spans = episode.media_spans
    if new.images:
        in_bridge = media.find_spans(bridge.ids, new.images, chats.config, chats.engine)
        media_spans += tuple((len(episode.ids) + start, len(episode.ids) + stop) for start, stop in in_bridge)
    stretches = episode.stretches
    if not isinstance(stretches, MaskError):
        stretches = _stretches_through_bridge(chats, state, stretches, bridge)
    state = state._replace(
        mask=KnownMask(episode.trained, stretches, []),
        notes=tuple(dict.fromkeys([*notes, *bridge.other_notes])),
        media_spans=media_spans,
        is_rollout=True,
    )
    return TokenizedChat(episode.ids + bridge.ids, episode.text + bridge.text, state)


def _chat_of_ids(chats: ChatTokenizer, prompt: Iterable[int]) -> TokenizedChat:
    """A prompt of which only the ids are known. A question stands in for its messages, and belongs to no message."""
    if isinstance(prompt, str) or not (ids := require_ids(prompt)):
        raise ArgumentError(f"chat is {show(prompt)}; pass what tokenize_messages returned, or the prompt's ids")
    request = chats.templates.read([{"role": "user", "content": "."}], {})
    all_the_ids = Stretch(len(ids), NOBODY)
    empty_generation_prompt = Stretch(len(ids), NOBODY)  # a prompt's last stretch becomes the reply's header
    mask = KnownMask([], [all_the_ids, empty_generation_prompt], [])
    state = ChatState(request, mask, (), given=Conversation([], []), knows_history=False)
    return TokenizedChat(ids, chats.engine.decode(ids, include_special=True), state)


def _read_new_messages(
    chats: ChatTokenizer, prompt: Request, messages: list[Any], media_tokens: Iterable[int] | None
) -> Conversation:
    new = read_sequel(messages, chats.templates.expected(prompt.template), prompt.tools or ())
    if new.messages[0]["role"] == "assistant":
        raise MessageError("new_messages start with an assistant message, but sampled_ids are that reply; leave it out")
    return new if media_tokens is None else new.with_media_tokens(media_tokens)


def _given_with(state: ChatState, reply: Fields) -> Conversation:
    """The caller's messages, and the reply, which takes the place of one that it continues."""
    given = state.conversation
    if state.request.continued_field:
        given = given.select(range(len(given.messages) - 1))
    return given.followed_by(read_conversation([reply]))


def _require_prompt(chats: ChatTokenizer, chat: TokenizedChat) -> None:
    if not state_of(chat).request.is_prompt:
        raise ArgumentError(
            f"chat is {show(chat)}, not a prompt to sample from; make it with add_generation_prompt=True"
        )
    if chats.engine.may_fold_into_special:  # it normalizes, so its ids need not spell the text
        return
    ending = chats.engine.decode(chat.ids[-_CHECKED_IDS:], include_special=True)
    text = chat.text[-len(ending) - _PADDING_ALLOWANCE :]
    is_comparable = ending.isascii() and text[-2 * len(ending) :].isascii()  # only ASCII is sure to decode as written
    if is_comparable and not without_whitespace(text).endswith(without_whitespace(ending)):
        raise ArgumentError(
            f"chat.ids end in {show(ending)}, and chat.text does not; "
            "pass a chat from this tokenizer, with its ids unchanged"
        )


def _require_one_reply(chats: ChatTokenizer, chat: TokenizedChat, sampled_ids: list[int]) -> None:
    """Every sampled id will be trained, so neither the prompt nor padding may be among them."""
    if sampled_ids[: len(chat.ids)] == chat.ids:
        raise ArgumentError("sampled_ids start with the prompt, as generate returns them; pass only the new ids")
    if len(sampled_ids) <= 1:
        return
    pad_token = chats.config.pad_token
    pad_id = chats.engine.token_to_id(pad_token) if pad_token else None
    fillers = {*chats.stop_ids, pad_id}
    before_last, last = sampled_ids[-2:]
    # Two different stops in a row need not be padding: Phi-3 may write its EOS, which also pads, after <|end|>.
    # Qwen3's padding token is a stop too, but not its EOS.
    only_pads = last == pad_id and (last not in chats.stop_ids or pad_token != chats.config.eos_token)
    if before_last in fillers and last in fillers and (last == before_last or only_pads):
        raise ArgumentError("sampled_ids end in padding, which would be trained; cut them after the first stop id")


def _parsed(replies: Replies, chat: TokenizedChat, ids: list[int]) -> tuple[Fields, bool]:
    """The reply as a message, and whether it ends inside its reasoning."""
    try:
        parser = replies.parser(chat if state_of(chat).knows_history else chat.ids, None, strict=False)
    except ReplyFormatError:
        return {"role": "assistant", "content": replies.chats.engine.decode(ids)}, False
    message = parser.read_all(ids).message
    if parser.overran:
        raise ArgumentError("sampled_ids go on past the end of the turn; stop sampling at one of stop_ids")
    return message, parser.in_reasoning


def _stretches_through_reply(chat: TokenizedChat, reply: SampledReply) -> list[Stretch] | MaskError:
    state = state_of(chat)
    try:
        earlier = state.mask.stretches()
    except MaskError as error:
        return MaskError(*error.args)
    if earlier[-1].message == NOBODY:  # the generation prompt, which is now the reply's header
        earlier = earlier[:-1]
    return [*earlier, Stretch(len(chat.ids) + len(reply.ids), state.callers_index(state.request.reply_index))]


def _stretches_through_bridge(
    chats: ChatTokenizer, state: ChatState, through_reply: list[Stretch], bridge: Bridge
) -> list[Stretch] | MaskError:
    try:
        boundaries = token_positions(chats.engine, bridge.text, bridge.ids, [end for end, _ in bridge.stretches])
    except MaskError as error:
        return MaskError(*error.args)
    start = through_reply[-1].end
    later = [
        Stretch(start + boundary.tokens_begun, state.callers_index(message))
        for boundary, (_, message) in zip(boundaries, bridge.stretches, strict=True)
    ]
    return [*through_reply, *later, Stretch(start + len(bridge.ids), NOBODY)]
