"""End a prompt in the middle of the last message, for the model to continue.

As in transformers, a mark is put after the text, the whole chat is rendered, and the result is cut at the mark.
"""

from collections.abc import Sequence
from typing import Any

from hfload.chat.request import REASONING_FIELDS, AnyMessage, Declared
from hfload.chat.sandbox.program import Program
from hfload.chat.tracing import join, plain, slice_traced
from hfload.errors import TemplateError

_MARK = "ZqContinueHere "  # if its space is trimmed, so would the text's own have been


def with_mark(messages: Sequence[AnyMessage], field: str, program: Program) -> list[AnyMessage]:
    """The messages with the mark at the end of this field of the last one. Reasoning is marked under all its names."""
    *earlier, last = messages
    names = [field]
    if field in REASONING_FIELDS:
        names = [name for name in REASONING_FIELDS if last.get(name) == last.get(field)]
    if field not in last or not any(name in program.source for name in names):
        raise TemplateError(
            f"the last message's {field!r} is missing, or {program.where} never prints it; continue another field"
        )
    return [*earlier, {**last, **{name: _marked(last[name], len(earlier)) for name in names}}]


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


def cut_at_mark(text: str, program: Program, declared: Declared) -> str:
    """The rendered chat up to the mark."""
    end = text.rfind(_MARK.rstrip())
    if end < 0:
        raise TemplateError(
            f"{program.where} leaves out the end of the last message, so it cannot be continued; "
            "change its role or text"
        )
    if not text.startswith(_MARK, end):
        end = len(plain(text)[:end].rstrip(" " if declared.trims_only_spaces else None))
    return slice_traced(text, 0, end)


def after_prompt(prompt: str, reply: str, tags: tuple[str, str]) -> str:
    """A generation prompt followed by a reply that opens the reasoning, such as "<think>So".

    The prompt may end with "<think>" itself, or with an empty block, and then the reply's opener takes its place.
    """
    opener, closer = tags
    opened = prompt.rfind(opener)
    if opened >= 0 and prompt[opened + len(opener) :].strip() in ("", closer):
        prompt = slice_traced(prompt, 0, opened)
    return join((prompt, reply))
