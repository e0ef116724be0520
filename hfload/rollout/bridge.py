"""The bridge of a rollout: what the template prints between a sampled reply and the next one.

    ...assistant\\nHello<|im_end|>\\n<|im_start|>user\\nBye<|im_end|>\\n<|im_start|>assistant\\n
                  |-- sampled --||--------------------- bridge ---------------------------|

The history is rendered with the reply and the new messages, and only the text after the reply is used.

Rendering the whole history makes each round cost more than the last. Where the template prints a round the same
whatever came before, a window is enough: the leading system messages, the last user message and the last round. At
round 300 that is some 30 times as fast. Anything unusual in the window sends the round down the whole path, so results
never differ.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from hfload.chat.chat_tokenizer import ChatTokenizer
from hfload.chat.encoding import Encoder, PromptIds
from hfload.chat.profile import Profile
from hfload.chat.profile.samples import ANSWER, REASONED, THOUGHT, USER
from hfload.chat.rendering import Rendering, Window, check, trace, traced_text
from hfload.chat.request import SYSTEM_ROLES, AnyMessage, ChatMessage, Conversation, Fields, Request, read_conversation
from hfload.chat.tracing import join, plain, slice_traced
from hfload.chat.turns import Regions, Reply, Stretch, find_regions
from hfload.errors import HfloadError, LossError, MaskError, MessageError, TemplateError
from hfload.notes import Note
from hfload.prefixes import common_prefix_length

_FEWEST_LEFT_OUT = 8  # messages; with fewer, the window's second render costs more than it saves
_SHOWN_CHARACTERS = 20
_LONGEST_OVERRUN = 64  # characters past its stop token that a model may have written of the template's own text


class SampledReply(NamedTuple):
    """What the model wrote."""

    ids: list[int]
    text: str  # with its markers and its stop token
    stop: str | None  # that token; None if it was cut off
    message: Fields  # as it was parsed
    ends_in_reasoning: bool


class Round(NamedTuple):
    """A prompt, its reply, and the messages that follow."""

    prompt: Request
    sampled: SampledReply
    new: Conversation
    allowed: Collection[str]  # the control tokens that those may spell
    continued_field: str | None = None  # if the last of them is a prefill


class Bridge(NamedTuple):
    """The ids and the text between a sampled reply and the next one."""

    ids: list[int]
    text: str
    stretches: list[Stretch]  # in characters of `text`, without the generation prompt at its end
    adapting_notes: list[Note]
    other_notes: list[Note]  # on what was left out or escaped
    closes_the_reply: bool  # the model was cut off, so the bridge has its stop token
    rendered_reply: Conversation  # the reply in a form that the template takes
    whole_text: str  # the history as the template prints it


class _History(NamedTuple):
    """The rendered history, and the sampled reply's place in it."""

    rendering: Rendering  # with all its inputs traced
    regions: Regions
    reply: Reply
    rendered_reply: Conversation
    adapting_notes: list[Note]


def find_bridge(chats: ChatTokenizer, round: Round, sampled_text: str | None) -> tuple[Bridge, Note | None]:
    """The bridge from the round's reply to the next.

    Given `sampled_text`, the history through that reply, a note comes with it if the template would print it otherwise.
    """
    if bridge := _bridge_in_window(chats, round, is_compared=sampled_text is not None):
        return bridge, None
    bridge = _build_bridge(chats, round, left_out=0)
    if sampled_text is None:
        return bridge, None
    return bridge, _difference(sampled_text + bridge.text, bridge.whole_text)


def _difference(text: str, templates_text: str) -> Note | None:
    if text == templates_text:
        return None
    at = common_prefix_length(text, templates_text)
    shown = slice(at, at + _SHOWN_CHARACTERS)
    return Note(
        "history_differs",
        f"the template would print this history differently from character {at}: {templates_text[shown]!r} for "
        f"{text[shown]!r}; the sampled ids were kept",
    )


# The window


def _bridge_in_window(chats: ChatTokenizer, round: Round, is_compared: bool) -> Bridge | None:
    """The bridge, or None if the whole history must be rendered."""
    prompt, sampled, new = round.prompt, round.sampled, round.new
    kept = _kept_in_window(prompt.messages, new.messages)
    left_out = len(prompt.messages) - len(kept)
    if left_out < _FEWEST_LEFT_OUT or prompt.continued_field or not _is_printed_alike(chats, prompt, new):
        return None
    # With "raise", an omission ends this attempt in silence, and the whole path reports it under the right index.
    shortened = prompt._replace(conversation=prompt.conversation.select(kept), on_loss="raise")
    try:
        bridge = _build_bridge(chats, round._replace(prompt=shortened), left_out)
        if is_compared and bridge.whole_text != _text_of(chats, shortened) + sampled.text + bridge.text:
            return None
    except HfloadError:
        return None
    if bridge.other_notes:  # they name messages by their index in the window
        return None
    return bridge._replace(stretches=[Stretch(end, message + left_out) for end, message in bridge.stretches])


def _is_printed_alike(chats: ChatTokenizer, prompt: Request, new: Conversation) -> bool:
    """Whether the template is known to print this round the same whatever came before.

    `Profile.prints_rounds_alike` knows that of questions, and of results where there are tools, but not of images.
    Whether a speaker is named depends on who spoke before.
    """
    if any(message["role"] == "user" and "name" in message for message in new.messages):
        return False
    known_roles = ("user", "tool") if prompt.tools else ("user",)
    is_known = not new.images and all(message["role"] in known_roles for message in new.messages)
    return is_known and chats.profile_for(prompt).prints_rounds_alike


def _kept_in_window(history: list[ChatMessage], new: list[ChatMessage]) -> list[int]:
    """The indices of the messages that are kept.

    Results can change only how the round before is printed. A new user message can change all since the last one, as
    when Qwen3 drops their reasoning, so then those are all kept.
    """
    head = next((index for index, message in enumerate(history) if message["role"] not in SYSTEM_ROLES), 0)
    last_user = _last_index(history, "user")
    if last_user < head:
        return list(range(len(history)))
    start = last_user
    if all(message["role"] == "tool" for message in new):
        start = max(last_user, _last_index(history, "assistant"))
    return sorted({*range(head), last_user, *range(start, len(history))})


def _last_index(history: list[ChatMessage], role: str) -> int:
    return next((index for index in reversed(range(len(history))) if history[index]["role"] == role), -1)


def _text_of(chats: ChatTokenizer, request: Request) -> str:
    """The request as `tokenize_messages` gives it."""
    return chats.encoder.with_images_expanded(chats.render(request._replace(on_loss="ignore"))).text


# Rendering the history, and cutting the bridge from it


def _build_bridge(chats: ChatTokenizer, round: Round, left_out: int) -> Bridge:
    sampled = round.sampled
    history = _render_history(chats, round, Window(left_out, already_encoded=round.prompt.reply_index + 1))
    closer = _missing_closer(chats, history, sampled)
    start = _bridge_start(history, sampled._replace(text=sampled.text + closer))
    traced = join((closer, slice_traced(history.regions.traced, start, len(history.rendering.text))))
    encoded = _encode_after(chats.encoder, sampled, traced, history.rendering, round.allowed)
    of_messages = history.regions.stretches()[:-1]
    # DeepSeek moves a later system message to the top. Here the top has its ids already, so it joins a user message.
    has_system_text = any(message["role"] in SYSTEM_ROLES for message in round.new.messages)
    return Bridge(
        encoded.ids,
        plain(traced),
        [Stretch(len(closer) + end - start, message) for end, message in of_messages if end > start],
        history.adapting_notes,
        [note for note in (*history.rendering.notes, *encoded.notes) if note not in history.adapting_notes],
        closes_the_reply=sampled.stop is None and (start < history.reply.end or bool(closer)),
        rendered_reply=history.rendered_reply,
        whole_text=_text_of(chats, history.rendering.request) if has_system_text else history.rendering.text,
    )


def _missing_closer(chats: ChatTokenizer, history: _History, sampled: SampledReply) -> str:
    """What closes reasoning that was cut off, so that all that follows does not stand inside the block.

    A model that has written its stop token, or the marker that ends a text (Cohere's <|END_TEXT|>), was not cut off in
    its reasoning: it answered there.
    """
    if not sampled.ends_in_reasoning or sampled.stop is not None:
        return ""
    profile = history.regions.profile
    closer = profile.made(_from_reasoning_to_text)
    if written := _written_length(closer, sampled.text, profile):
        return closer[written:]
    last_token = chats.engine.added.by_id.get(sampled.ids[-1]) if sampled.ids else None
    after_text = history.rendering.text[history.reply.run.end : history.reply.end].lstrip()
    return "" if last_token and after_text.startswith(last_token.content) else closer


def _from_reasoning_to_text(profile: Profile) -> str:
    r"""For Qwen3, "\n</think>\n\n". A template that never prints reasoning shows only the closer."""
    assert profile.replies.reasoning
    closer = profile.replies.reasoning.closer
    printed = profile.sampler().traced(USER, REASONED).text.partition(THOUGHT)[2].partition(ANSWER)[0]
    return printed if closer in printed else closer


def _render_history(chats: ChatTokenizer, round: Round, window: Window) -> _History:
    """Render with the first form of the reply that the template takes. With none, raise its first complaint."""
    failure: HfloadError | None = None
    for message in _forms_of_the_reply(round.sampled.message, round.new):
        try:
            if history := _render_with(chats, round, read_conversation([message]), window):
                return history
        except (TemplateError, LossError, MaskError, MessageError) as error:
            failure = failure or error
    raise failure or TemplateError(
        f"{chats.profile_for(round.prompt).where} does not print earlier replies, so a rollout cannot go on; "
        "use tokenize_messages"
    )


def _render_with(chats: ChatTokenizer, round: Round, reply: Conversation, window: Window) -> _History | None:
    """None unless the template prints the reply as one turn."""
    index = round.prompt.reply_index
    request = round.prompt.followed_by(reply, round.new)._replace(
        add_generation_prompt=round.continued_field is None, continued_field=round.continued_field
    )
    profile = chats.profile_for(request)
    printout = trace(request, profile, all_inputs=True, window=window)
    rendering = Rendering(
        request,
        profile,
        plain(printout.text),
        printout.notes,
        traced_text,
        traced=printout.text,
        all_inputs_traced=True,
        reorders_results=printout.inputs.adaptation.reorders_results,
    )
    rendering = chats.encoder.with_images_expanded(rendering)
    regions = find_regions(request, profile, rendering.traced)
    found = [turn for turn in regions.replies if turn.run.message == index]
    if len(found) != 1:
        return None
    # A new message that is printed before the reply is not in the bridge.
    after_reply = slice_traced(regions.traced, found[0].run.end, len(rendering.text))
    checked = check(printout._replace(text=after_reply))
    rendering = rendering._replace(notes=checked.notes, text_was_altered=checked.text_was_altered)
    return _History(rendering, regions, found[0], reply, list(printout.notes))


def _forms_of_the_reply(reply: Fields, new: Conversation) -> Iterator[Fields]:
    """The reply as a message, then plainer ones for a template that will not take it. Only what follows it is used."""
    calls = calls_for(reply, new)
    if not calls:  # the caller may have read a call where the parser found none
        calls = [_call_answered_by(result) for result in _results_in(new)]
    if calls:
        yield {**reply, "tool_calls": calls}
        yield {"role": "assistant", "content": "", "tool_calls": calls}
        yield {"role": "assistant", "content": "", "tool_calls": calls[:1]}
    elif reply["content"].strip():
        yield reply
    yield {"role": "assistant", "content": "."}


def _results_in(new: Conversation) -> list[AnyMessage]:
    return [message for message in new.messages if message["role"] == "tool"]


def _call_answered_by(result: AnyMessage) -> Fields:
    return {"id": result.get("tool_call_id"), "function": {"name": result.get("name", "tool"), "arguments": {}}}


def calls_for(reply: Fields, new: Conversation) -> list[Fields]:
    """The reply's calls, with the ids of the results that follow, if those are of the caller's own making."""
    results = _results_in(new)
    calls: list[Fields] = list(reply.get("tool_calls", ()))
    call_ids = [call.get("id") for call in calls]
    if all(result.get("tool_call_id") in call_ids for result in results):
        return calls
    for place, result in enumerate(results[: len(calls)]):
        if "tool_call_id" in result:
            calls[place] = {**calls[place], "id": result["tool_call_id"]}
    return calls


def _bridge_start(history: _History, sampled: SampledReply) -> int:
    """The offset in the history's text from which to go on: past as much of the closing as the model wrote."""
    reply = history.reply
    stop_start = reply.end - len(reply.stop or "")
    closing_start = reply.run.end if reply.run.last_kind == "content" else stop_start
    closing = history.rendering.text[closing_start : reply.end + _LONGEST_OVERRUN]
    written_end = closing_start + _written_length(closing, sampled.text, history.regions.profile)
    if sampled.stop is None or written_end >= reply.end:
        return written_end

    # The model stopped with another token than the template has there.
    format = history.regions.profile.turns
    ending = format.call_ending if reply.run.ends_in_call else format.text_ending
    if ending.left_open and sampled.stop != reply.stop:  # GLM: the template's token is the next message's header too
        return stop_start
    return reply.end


def _written_length(closing: str, written: str, profile: Profile) -> int:
    """The length of the longest start of `closing` that `written` ends with."""
    length = next((length for length in range(len(closing), 0, -1) if written.endswith(closing[:length])), 0)
    for match in profile.added.find(closing):
        if match.start < length < match.end:  # a cut-off reply that happens to end in "<" has not begun its stop token
            return match.start
    return length


def _encode_after(
    encoder: Encoder, sampled: SampledReply, traced: str, rendering: Rendering, allowed: Collection[str]
) -> PromptIds:
    """The ids of the bridge's text.

    SentencePiece puts a space before the start of a text, so it is encoded after an anchor, whose ids are then dropped.
    """
    last_token = encoder.engine.added.by_id.get(sampled.ids[-1]) if sampled.ids else None
    anchor = last_token.content if last_token else "\n"
    anchor_ids = encoder.engine.encode_text(anchor)

    def encode(text: str) -> PromptIds:
        return encoder.encode(rendering._replace(text=plain(text), traced=text), allowed)

    anchored = encode(join((anchor, traced)))
    if anchored.ids[: len(anchor_ids)] == anchor_ids:
        return anchored._replace(ids=anchored.ids[len(anchor_ids) :])
    return encode(traced)  # the anchor merged with the text
