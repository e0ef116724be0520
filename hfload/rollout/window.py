"""A fast path for `extend`: find the bridge from the end of the history alone.

Rendering the whole history makes each round cost more than the last. Where the template prints a round the same
whatever came before, a window is enough: the leading system messages, the last user message and the last round. At
round 300 that is some 30 times as fast. Anything unusual in the window sends the round down the whole path, so results
never differ.
"""

from collections.abc import Collection

from hfload.chat.chat_tokenizer import ChatTokenizer
from hfload.chat.request import ChatMessage, Conversation, Request
from hfload.chat.turns import Stretch
from hfload.errors import HfloadError
from hfload.rollout.bridge import Bridge, SampledReply, build_bridge

_FEWEST_LEFT_OUT = 8  # messages; with fewer, the window's second render costs more than it saves


def bridge_from_window(
    chats: ChatTokenizer,
    prompt: Request,
    sampled: SampledReply,
    new: Conversation,
    allowed: Collection[str],
    history_is_checked: bool,
) -> Bridge | None:
    """The bridge, or None if the whole history must be rendered. Its `whole_text` is not to be used.

    `history_is_checked`: it matters whether the template would print the history otherwise than it was sampled.
    """
    kept = _window(prompt.messages, new.messages)
    left_out = len(prompt.messages) - len(kept)
    if left_out < _FEWEST_LEFT_OUT or prompt.continued_field or not _is_printed_alike(chats, prompt, new):
        return None
    # With "raise", an omission ends this attempt in silence, and the whole path reports it under the right index.
    window = prompt._replace(conversation=prompt.conversation.select(kept), left_out=left_out, on_loss="raise")
    try:
        bridge = build_bridge(chats, window, sampled, new, allowed)
        if history_is_checked and bridge.whole_text != _text_of(chats, window) + sampled.text + bridge.text:
            return None
    except HfloadError:
        return None
    if bridge.other_notes:  # they name messages by their index in the window
        return None
    return bridge._replace(stretches=[Stretch(end, message + left_out) for end, message in bridge.stretches])


def _is_printed_alike(chats: ChatTokenizer, prompt: Request, new: Conversation) -> bool:
    """Whether the template is known to print this round the same whatever came before.

    `Profile.prints_rounds_alike` knows that of questions, and of results where there are tools, but not of images.
    """
    known_roles = ("user", "tool") if prompt.tools else ("user",)
    is_known = not new.images and all(message["role"] in known_roles for message in new.messages)
    return is_known and chats.profile_for(prompt).prints_rounds_alike


def _window(history: list[ChatMessage], new: list[ChatMessage]) -> list[int]:
    """The indices of the messages that are kept.

    Results can change only how the round before is printed. A new user message can change all since the last one, as
    when Qwen3 drops their reasoning, so then those are all kept.
    """
    head = next((index for index, message in enumerate(history) if message["role"] not in ("system", "developer")), 0)
    last_user = _last_index(history, "user")
    if last_user < head:
        return list(range(len(history)))
    start = last_user
    if all(message["role"] == "tool" for message in new):
        start = max(last_user, _last_index(history, "assistant"))
    return sorted({*range(head), last_user, *range(start, len(history))})


def _last_index(history: list[ChatMessage], role: str) -> int:
    return next((index for index in reversed(range(len(history))) if history[index]["role"] == role), -1)


def _text_of(chats: ChatTokenizer, window: Request) -> str:
    return chats.encoder.with_images_expanded(chats.render(window._replace(on_loss="ignore"))).text
