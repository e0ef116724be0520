"""Tokenize a chat as torchtune's datasets expect: `tokens`, and a `mask` in which True means left out of the loss."""

from collections.abc import Iterable, Mapping
from typing import Any

from hfload.chat.encoding import Truncation
from hfload.chat.tracing import NOBODY
from hfload.errors import ArgumentError, show
from hfload.tokenizer import Tokenizer


def tokenized_sample(
    tokenizer: Tokenizer, sample: Mapping[str, Any], max_seq_len: int | None, *, for_training: bool
) -> dict[str, Any]:
    """The sample with "tokens" and "mask" in place of its "messages". Its "tools", if any, are offered."""
    if "messages" not in sample:
        raise ArgumentError(f"text is {show(sample)}; pass a string, a list of them, or a sample with 'messages'")
    tokens, mask = tokens_and_mask(
        tokenizer, sample["messages"], max_seq_len, for_training=for_training, tools=sample.get("tools")
    )
    others = {key: value for key, value in sample.items() if key != "messages"}
    return others | {"tokens": tokens, "mask": mask}


def tokens_and_mask(
    tokenizer: Tokenizer, messages: Iterable[Any], max_seq_len: int | None, *, for_training: bool, tools: Any = None
) -> tuple[list[int], list[bool]]:
    """A chat's ids, and for each whether it is left out of the loss.

    torchtune's `train_on_input` works by leaving the user's messages unmasked, so those flags are followed.
    """
    messages = list(messages)
    is_flagged = all(map(_says_if_masked, messages))
    continues = False
    if not for_training and messages and _field(messages[-1], "role") == "assistant":
        continues = any(map(_has_text, _parts(messages[-1])))
        if not continues:  # torchtune's recipes ask for a reply with an empty one
            messages.pop()
    truncation: Truncation = "right" if for_training else "left"  # a prompt must keep its end
    chat = tokenizer.tokenize_messages(
        messages,
        tools=tools,
        add_generation_prompt=not (for_training or continues),
        continue_final_message=continues,
        train_on="all" if is_flagged else "assistant",
        add_eos=for_training,
        max_length=max_seq_len,
        truncation="error" if max_seq_len is None else truncation,
    )
    pairs = zip(chat.loss_mask, chat.message_indices, strict=True)
    return chat.ids, [not trained or message == NOBODY for trained, message in pairs]


def _field(message: Any, name: str) -> Any:
    return message.get(name) if isinstance(message, Mapping) else getattr(message, name, None)


def _says_if_masked(message: Any) -> bool:
    return _field(message, "masked") is not None


def _parts(message: Any) -> list[Any]:
    content = _field(message, "content")
    return content if isinstance(content, list) else [content]


def _has_text(part: Any) -> bool:
    """A part is text, or like torchtune's {"type": "text", "content": "Hi"}, or OpenAI's with "text"."""
    if isinstance(part, Mapping):
        return bool(part.get("content") or part.get("text"))
    return bool(part)
