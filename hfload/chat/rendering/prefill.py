"""End a prompt in the middle of the last message, for the model to continue.

As in transformers, a mark is put after the text, the whole chat is rendered, and the result is cut at the mark.
Reasoning that the template would move or drop is instead put after the generation prompt, as it is.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from hfload.chat.profile import Profile
from hfload.chat.profile.forms import ReasoningForm
from hfload.chat.request import REASONING_FIELDS, AnyMessage
from hfload.chat.tracing import join, plain, slice_traced
from hfload.errors import TemplateError

_MARK = "ZqContinueHere "  # if its space is trimmed, so would the text's own have been


def _names_of(field: str, message: AnyMessage) -> list[str]:
    """The keys under which a message has this field. Reasoning goes by several."""
    if field in REASONING_FIELDS:
        return [name for name in REASONING_FIELDS if message.get(name) == message.get(field)]
    return [field]


def with_mark(messages: Sequence[AnyMessage], field: str) -> list[AnyMessage]:
    """The messages with the mark at the end of this field of the last one."""
    *earlier, last = messages
    if field not in last:
        raise TemplateError(f"the last message's {field!r} is missing; continue another field")
    marked = {name: _marked(last.get(name), len(earlier)) for name in _names_of(field, last)}
    return [*earlier, {**last, **marked}]


def _marked(content: Any, index: int) -> Any:
    """A string or a list of parts, with the mark after its last text."""
    if isinstance(content, str):
        return content + _MARK
    parts = list(content) if isinstance(content, list | tuple) else []
    for place in reversed(range(len(parts))):
        part = parts[place]
        if isinstance(part, dict) and isinstance(part.get("text"), str):
            parts[place] = {**part, "text": part["text"] + _MARK}
            return parts
    raise TemplateError(f"message {index} has no text to continue; give it some, or leave continue_final_message out")


def cut_at_mark(text: str, profile: Profile) -> str:
    """The rendered chat up to the mark."""
    end = text.rfind(_MARK.rstrip())
    if end < 0:
        raise TemplateError(
            f"{profile.where} leaves out the end of the last message, so it cannot be continued; "
            "change its role or text"
        )
    if not text.startswith(_MARK, end):
        trimmed = " " if profile.expected.declared.trims_only_spaces else None
        end = len(plain(text)[:end].rstrip(trimmed))
    return slice_traced(text, 0, end)


def opens_reasoning_itself(last: AnyMessage, field: str, form: ReasoningForm) -> bool:
    """Whether the prefill must bypass the template: reasoning that it does not print, or a reply like "<think>So"."""
    if form.tags is None or last["role"] != "assistant":
        return False
    if field == "reasoning_content":
        return form.key is None and not form.as_part
    opener, _ = form.tags
    return isinstance(last["content"], str) and last["content"].lstrip().startswith(opener)


def after_prompt(prompt: str, last: AnyMessage, field: str, form: ReasoningForm) -> str:
    """The generation prompt, then a prefill for which `opens_reasoning_itself` holds, with one opener between them.

    DeepSeek-R1's prompt ends with "<think>" itself, and Qwen3's may end with an empty block.
    """
    assert form.tags
    opener, closer = form.tags
    text: str = last[field]
    block = reasoning_at_end(prompt, opener, closer)
    if field == "reasoning_content":
        if block and block.is_open:
            return join((prompt, text))
        text = join((opener, text))
    if block:
        prompt = slice_traced(prompt, 0, block.start)
    return join((prompt, text))


class EmptyReasoning(NamedTuple):
    """A block of reasoning that a generation prompt prints."""

    start: int
    is_open: bool


def reasoning_at_end(prompt: str, opener: str, closer: str) -> EmptyReasoning | None:
    r"""The block that a prompt ends in, if it does: QwQ's "<think>\n", or Qwen3's "<think>\n\n</think>\n\n"."""
    start = prompt.rfind(opener)
    if start < 0:
        return None
    after_opener = prompt[start + len(opener) :].strip()
    return EmptyReasoning(start, is_open=not after_opener) if after_opener in ("", closer) else None
