"""Continue a rollout from the very ids that were sampled. Decoding and encoding again would not give them back.

The next prompt is the old one, then the sampled ids, then a bridge: whatever the template prints between that reply and
the next. `bridge.py` finds the bridge, and this module puts the three together.
"""

from collections.abc import Collection, Iterable
from typing import Any

from hfload.base.inputs import require_ids
from hfload.base.offsets import token_positions
from hfload.base.stream import Stream
from hfload.chat.chat_tokenizer import ChatTokenizer
from hfload.chat.encoding import ChatState, KnownMask, TokenizedChat, TokenRange, media, state_of
from hfload.chat.profile import Profile
from hfload.chat.request import Conversation, Fields, as_list, read_conversation
from hfload.chat.tracing import NOBODY, without_whitespace
from hfload.chat.turns import Stretch
from hfload.errors import ArgumentError, MaskError, MessageError, ReplyFormatError, show
from hfload.notes import Note
from hfload.replies.parser import Replies
from hfload.replies.start import context_of
from hfload.rollout.bridge import Bridge, SampledReply, calls_for, find_bridge

_CHECKED_IDS = 4  # how many of a prompt's last ids are compared with its text
_PADDING_ALLOWANCE = 200  # characters of whitespace that decoding those ids may have lost
_LAST_REPLY_CUT_OFF = Note("reply_cut_off", "the last reply was cut off, and has no stop token")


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
    reply = _read_reply(replies, chat, sampled_ids)

    new_messages = as_list(new_messages, "new_messages", "a list of messages")
    if not new_messages:
        return _finished(chats, chat, reply)
    new = _read_new_messages(chats.profile_for(state.request), new_messages, media_tokens)

    is_compared = state.knows_history and not state.history_differs  # one note is enough
    bridge, difference = find_bridge(chats, state.request, reply, new, allowed, chat.text if is_compared else None)
    return _next_prompt(chats, chat, reply, new, bridge, difference)


def _next_prompt(
    chats: ChatTokenizer,
    chat: TokenizedChat,
    reply: SampledReply,
    new: Conversation,
    bridge: Bridge,
    difference: Note | None,
) -> TokenizedChat:
    state = state_of(chat)
    notes = [*state.notes, *new.notes, *bridge.adapting_notes, *bridge.other_notes, *media.notes_on(new)]
    if bridge.closes_the_reply:
        index = state.callers_index(state.request.reply_index)
        notes.append(Note("reply_cut_off", f"reply {index} was cut off, and has been closed with untrained tokens"))
    if difference:
        notes.append(difference)

    bridge_start = len(chat.ids) + len(reply.ids)
    media_spans = state.media_spans
    if new.images:
        in_bridge = media.find_spans(bridge.ids, new.images, chats.config, chats.engine)
        media_spans += tuple((bridge_start + start, bridge_start + stop) for start, stop in in_bridge)
    stretches = _stretches_through_reply(chat, reply)
    if not isinstance(stretches, MaskError):
        stretches = _stretches_through_bridge(chats, state, stretches, bridge)

    message = {**reply.message, "tool_calls": calls_for(reply.message, new)}
    state = state._replace(
        request=state.request.followed_by(bridge.rendered_reply, new)._replace(add_generation_prompt=True),
        given=_given_with(state, message).followed_by(new),
        mask=KnownMask(_trained_through_reply(chat, reply), stretches, []),
        notes=tuple(dict.fromkeys(notes)),
        media_spans=media_spans,
        history_differs=state.history_differs or difference is not None,
        is_rollout=True,
    )
    return TokenizedChat([*chat.ids, *reply.ids, *bridge.ids], "".join((chat.text, reply.text, bridge.text)), state)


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


def _read_new_messages(profile: Profile, messages: list[Any], media_tokens: Iterable[int] | None) -> Conversation:
    new = read_conversation(messages, profile.expected)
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


def _read_reply(replies: Replies, chat: TokenizedChat, ids: list[int]) -> SampledReply:
    engine = replies.chats.engine
    stream = Stream(engine, context_of(engine, chat.ids), include_special=True, stop=())
    text = "".join(map(stream.push, ids)) + stream.finish()
    stop = engine.id_to_token(ids[-1]) if ids and ids[-1] in replies.chats.stop_ids else None
    return SampledReply(ids, text, stop, _as_message(replies, chat, ids))


def _as_message(replies: Replies, chat: TokenizedChat, ids: list[int]) -> Fields:
    try:
        parser = replies.parser(chat if state_of(chat).knows_history else chat.ids, None, strict=False)
    except ReplyFormatError:
        return {"role": "assistant", "content": replies.chats.engine.decode(ids)}
    message = parser.read_all(ids).message
    if parser.overran:
        raise ArgumentError("sampled_ids go on past the end of the turn; stop sampling at one of stop_ids")
    return message


def _trained_through_reply(chat: TokenizedChat, reply: SampledReply) -> list[TokenRange]:
    state = state_of(chat)
    earlier_replies = state.mask.trained() if state.is_rollout else []
    return [*earlier_replies, (len(chat.ids), len(chat.ids) + len(reply.ids))]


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


def _finished(chats: ChatTokenizer, chat: TokenizedChat, reply: SampledReply) -> TokenizedChat:
    """The whole episode, which is no prompt."""
    state = state_of(chat)
    has_stopped = not chats.stop_ids.isdisjoint(reply.ids[-2:])  # a newline may follow the stop
    notes = [] if has_stopped else [_LAST_REPLY_CUT_OFF]
    state = state._replace(
        request=state.request._replace(add_generation_prompt=False, continued_field=None),
        given=_given_with(state, reply.message),
        mask=KnownMask(_trained_through_reply(chat, reply), _stretches_through_reply(chat, reply), notes),
        is_rollout=True,
    )
    return TokenizedChat(chat.ids + reply.ids, chat.text + reply.text, state)
