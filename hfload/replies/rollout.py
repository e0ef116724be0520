"""Continue a rollout from the very ids that were sampled. Decoding and encoding again would not give them back."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from os.path import commonprefix
from typing import Any

from hfload.base.offsets import token_positions
from hfload.base.stream import Stream
from hfload.chat.chat_tokenizer import ChatModel
from hfload.chat.encoding.encoder import Encoder
from hfload.chat.encoding.result import KnownMarks, Ranges, TokenizedChat
from hfload.chat.rendering.renderer import Rendering
from hfload.chat.request.messages import Conversation, Fields, as_list, read_conversation
from hfload.chat.tracing.spans import NOBODY, join, plain, slice_traced
from hfload.chat.turns.matching import without_whitespace
from hfload.chat.turns.regions import Layout, Reply
from hfload.errors import (
    ArgumentError,
    HfloadError,
    LossError,
    MaskError,
    MessageError,
    ReplyFormatError,
    TemplateError,
    show,
)
from hfload.replies.reading import ReplyReading, context_of

_REWRITTEN = "the template would print this history differently"


def extend(
    reading: ReplyReading,
    chat: TokenizedChat,
    sampled: list[int],
    new_messages: Iterable[Any],
    allowed: Collection[str],
) -> TokenizedChat:
    model = reading.model
    _require_prompt(model, chat)
    message = _read_reply(reading, chat, sampled)
    encoder, written = model.encoder(chat._request), _spelled(model, chat, sampled)
    trained = [
        *(chat._marks.trained() if chat._rollout else ()),
        (len(chat.ids), total := len(chat.ids) + len(sampled)),
    ]
    if not (new_messages := as_list(new_messages, "new_messages", "a list of messages")):
        return _last_round(model, chat, sampled, written, trained)
    new = read_conversation(new_messages, lambda: encoder.renderer.program.roles)
    if new.messages[0]["role"] == "assistant":
        raise MessageError("new_messages start with an assistant message, but sampled_ids are that reply; leave it out")
    rendering, layout, reply = _render_history(encoder, chat, message, new)

    stop = model.engine.id_to_token(sampled[-1]) if sampled and sampled[-1] in model.stop_ids else None
    start = _bridge_start(encoder, rendering.text, reply, written, stop)
    last = model.engine.added.by_id.get(sampled[-1]) if sampled else None
    ids, bridge = _encode_after(encoder, rendering, last.content if last else "\n", start, allowed)
    text = chat.text + written + bridge.text

    notes = list(dict.fromkeys([*chat._notes, *bridge.notes]))
    if stop is None and start < reply.end:
        notes.append(f"reply {reply.run.message} was cut off, and has been closed with tokens that are not trained")
    if text != rendering.text and not any(note.startswith(_REWRITTEN) for note in notes):
        at = len(commonprefix([text, rendering.text]))
        notes.append(
            f"{_REWRITTEN} from character {at}: {rendering.text[at : at + 20]!r} for {text[at : at + 20]!r}; "
            "the sampled ids were kept"
        )

    try:
        owners: Ranges | MaskError = _owners(model, chat, layout, reply, total, bridge.text, ids)
    except MaskError as error:
        owners = MaskError(*error.args)
    marks = KnownMarks(trained, owners, [])
    return TokenizedChat(
        [*chat.ids, *sampled, *ids],
        text,
        notes,
        marks,
        rendering.request,
        _escaped=chat._escaped or bridge.escaped,
        _cut=chat._cut,
        _rollout=True,
    )


def _require_prompt(model: ChatModel, chat: TokenizedChat) -> None:
    if not isinstance(chat, TokenizedChat) or not (chat._request.prompt or chat._request.prefill):
        raise ArgumentError(
            f"chat is {show(chat)}, not a prompt to sample from; make it with add_generation_prompt=True"
        )
    ending = "" if model.engine.may_fold_into_special else model.engine.decode(chat.ids[-4:], include_special=True)
    text = chat.text[-len(ending) - 200 :]  # only ASCII is sure to decode as it was written
    if (ending + text[-2 * len(ending) :]).isascii() and not without_whitespace(text).endswith(
        without_whitespace(ending)
    ):
        raise ArgumentError(
            f"chat.ids end in {show(ending)}, and chat.text does not; "
            "pass a chat from this tokenizer, with its ids unchanged"
        )


def _read_reply(reading: ReplyReading, chat: TokenizedChat, sampled: list[int]) -> Fields:
    """Every sampled id will be trained, so they must be one reply and no more."""
    model = reading.model
    if sampled[: len(chat.ids)] == chat.ids:
        raise ArgumentError("sampled_ids start with the prompt, as generate returns them; pass only the new ids")
    filler = {*model.stop_ids, model.engine.token_to_id(model.config.pad_token) if model.config.pad_token else None}
    padded = len(sampled) > 1 and filler.issuperset(sampled[-2:])
    if padded and (sampled[-1] == sampled[-2] or sampled[-1] not in model.stop_ids):
        raise ArgumentError("sampled_ids end in padding, which would be trained; cut them after the first stop id")
    try:
        decoder = reading.start(chat, None, strict=False)
    except ReplyFormatError:
        return {"role": "assistant", "content": model.engine.decode(sampled)}
    message = decoder.read_all(sampled).message
    if decoder.reader.overran:
        raise ArgumentError("sampled_ids go on past the end of the turn; stop sampling at one of stop_ids")
    return message


def _spelled(model: ChatModel, chat: TokenizedChat, sampled: list[int]) -> str:
    stream = Stream(model.engine, context_of(model.engine, chat.ids), True, ())
    return "".join(map(stream.push, sampled)) + stream.finish()


def _last_round(
    model: ChatModel, chat: TokenizedChat, sampled: list[int], written: str, trained: Ranges
) -> TokenizedChat:
    """The whole episode, which is no prompt."""
    ids, request = [*chat.ids, *sampled], chat._request
    owners: Ranges | MaskError
    try:
        earlier, shift = _earlier_owners(chat)
        owners = [*earlier, (len(ids), len(request.messages) - request.prefill + shift)]
    except MaskError as error:
        owners = MaskError(*error.args)
    notes = [] if model.stop_ids.intersection(sampled[-2:]) else ["the last reply was cut off, and has no stop token"]
    marks, request = KnownMarks(trained, owners, notes), replace(request, prompt=False, prefill=False)
    return replace(chat, ids=ids, text=chat.text + written, _marks=marks, _request=request, _rollout=True)


def _stand_ins(message: Fields, new: Conversation) -> Iterator[Fields]:
    """The reply as a message, then plainer ones for a template that will not take it. Only what follows it is used."""
    results = [result for result in new.messages if result["role"] == "tool"]
    stubs = [{"function": {"name": result.get("name", "tool"), "arguments": {}}} for result in results]
    calls = message.get("tool_calls") or stubs
    # The caller's results may carry ids of their own, by which some templates find each call's name.
    if not {result.get("tool_call_id") for result in results} <= {call.get("id") for call in calls}:
        calls = [
            call | {"id": result["tool_call_id"]} if "tool_call_id" in result else call
            for call, result in zip(calls, results, strict=False)
        ] + calls[len(results) :]
    if calls:
        yield message | {"tool_calls": calls}
        yield {"role": "assistant", "content": "", "tool_calls": calls}
        yield {"role": "assistant", "content": "", "tool_calls": calls[:1]}
    elif message["content"].strip():
        yield message
    yield {"role": "assistant", "content": "."}


def _render_history(
    encoder: Encoder, chat: TokenizedChat, reply: Fields, new: Conversation
) -> tuple[Rendering, Layout, Reply]:
    """The whole history is rendered, because some templates number their rounds or calls."""
    old = chat._request.conversation
    index = len(old.messages) - chat._request.prefill
    failure: HfloadError | None = None
    for message in _stand_ins(reply, new):
        try:
            own = read_conversation([message], tuple)
            parts = (replace(old, messages=old.messages[:index], shapes=old.shapes[:index]), own, new)
            history = Conversation(
                messages=[item for part in parts for item in part.messages],
                shapes=[item for part in parts for item in part.shapes],
                strings=[text for part in parts for text in part.strings],
            )
            request = replace(chat._request, conversation=history, prompt=True, prefill=False, settled=index + 1)
            rendering = encoder.renderer.render(request, trace=True, thorough=True)
            layout = Layout(rendering, encoder.turns)
        except (TemplateError, LossError, MaskError, MessageError) as error:
            failure = failure or error
            continue
        if len(replies := [found for found in layout.replies if found.run.message == index]) == 1:
            return rendering, layout, replies[0]
    raise failure or TemplateError(
        f"{encoder.renderer.program.where} does not print earlier replies, so a rollout cannot go on; "
        "use tokenize_messages"
    )


def _bridge_start(encoder: Encoder, text: str, reply: Reply, written: str, stop: str | None) -> int:
    """The offset in the template's text from which to go on: past as much of the closing as the model wrote."""
    turns, after_text = encoder.turns, reply.run.last_kind in ("content", "reasoning")
    closing_start = reply.run.end if reply.run.last_kind == "content" else reply.end - len(reply.stop or "")
    following = text[closing_start : reply.end + 64]
    overlap = next((length for length in range(len(following), 0, -1) if written.endswith(following[:length])), 0)
    # A cut-off reply that happens to end in "<" has not begun its stop token.
    overlap = next((start for start, end, _ in turns.added.find(following) if start < overlap < end), overlap)
    if stop is None or closing_start + overlap >= reply.end:
        return closing_start + overlap
    ending = turns.text_ending if after_text else turns.call_ending
    if ending.left_open and reply.stop and stop != reply.stop:  # GLM: that token is also the next message's header
        return reply.end - len(reply.stop)
    return reply.end


def _encode_after(
    encoder: Encoder, rendering: Rendering, anchor: str, start: int, allowed: Collection[str]
) -> tuple[list[int], Rendering]:
    """The bridge's ids. It is encoded after an anchor, because the start of a text may get a space in front."""
    traced = slice_traced(rendering.traced or "", start, len(rendering.text))
    bridge = replace(rendering, text=plain(traced), traced=traced)
    anchored, before = (
        replace(bridge, text=anchor + bridge.text, traced=join((anchor, traced))),
        encoder.engine.encode_text(anchor),
    )
    ids = encoder.encode(anchored, allowed)
    if ids[: len(before)] == before:
        return ids[len(before) :], replace(bridge, escaped=anchored.escaped)
    return encoder.encode(bridge, allowed), bridge


def _earlier_owners(chat: TokenizedChat) -> tuple[Ranges, int]:
    """Without the generation prompt, which is now a header; and by how much dropped turns have shifted the indices."""
    earlier = chat._marks.owners()
    shift = max(max(message for _, message in earlier) + 1 - len(chat._request.messages), 0)
    return earlier[:-1] if earlier[-1][1] == NOBODY else earlier, shift


def _owners(
    model: ChatModel, chat: TokenizedChat, layout: Layout, reply: Reply, total: int, text: str, ids: list[int]
) -> Ranges:
    earlier, shift = _earlier_owners(chat)
    start = len(layout.text) - len(text)
    stretches = [(end - start, message) for end, message in layout.owners[:-1] if end > start]
    positions = token_positions(model.engine, text, ids, [end for end, _ in stretches])
    later = [
        (total + at[1], message + shift * (message != NOBODY))
        for at, (_, message) in zip(positions, stretches, strict=True)
    ]
    return [*earlier, (total, reply.run.message + shift), *later, (total + len(ids), NOBODY)]
