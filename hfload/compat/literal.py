"""Render a chat exactly as transformers does: nothing is adapted, and nothing is checked for loss."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hfload.chat.rendering.renderer import continued, cut_at_continuation
from hfload.chat.request.messages import REASONING_FIELDS, Fields, alias_reasoning, as_list
from hfload.chat.request.plain_data import as_dict, checked_data
from hfload.chat.request.request import read_documents, read_tools
from hfload.chat.sandbox.objects import Clock
from hfload.chat.sandbox.program import Program
from hfload.chat.sandbox.runtime import Runtime
from hfload.chat.tracing.runtime import Tracer, TracingRuntime
from hfload.config import TemplateSource
from hfload.config.precedence import CALLER
from hfload.errors import ArgumentError, MessageError, TemplateError, show

# transformers' tokenizers read only these two. The rest serve a model that has neither, as its processor would.
_RANK = (CALLER, "chat_template.jinja", "tokenizer_config.json")


def ranked_templates(sources: Mapping[str, TemplateSource]) -> str | dict[str, str] | None:
    """The `chat_template` attribute: one text, or several by name."""
    files = [source.file for source in sources.values()]
    best = next((file for name in _RANK for file in files if file.endswith(name)), files[0] if files else None)
    texts = {source.name: source.text for source in sources.values() if source.file == best}
    if len(texts) > 1:
        texts.pop("simplified", None)
    return next(iter(texts.values())) if list(texts) in (["default"], ["simplified"]) else texts or None


@dataclass(frozen=True)
class Literal:
    messages: list[Fields]
    tools: list[Fields] | None
    documents: list[Fields] | None
    variables: Fields
    prompt: bool
    continued_field: str | None
    strings: list[str]
    clock: Clock

    def render(self, program: Program, tokens: Mapping[str, str], *, trace: bool = False) -> str:
        messages, inputs = self.messages, {**self.variables, "tools": self.tools, "documents": self.documents}
        if trace:
            tracer = Tracer()
            messages = [tracer.message(message, index) for index, message in enumerate(messages)]
            inputs |= tracer.variables(self.variables) | tracer.tools_and_documents(self.tools, self.documents)
        if self.continued_field:
            messages = [*messages[:-1], self._continued(messages[-1], self.continued_field, program)]
        context = {
            "strftime_now": self.clock,
            **tokens,
            **inputs,
            "messages": messages,
            "add_generation_prompt": self.prompt,
        }
        size = sum(map(len, self.strings)) + len(self.strings)
        text = program.run(context, (TracingRuntime if trace else Runtime)(size, len(messages)))
        if not self.continued_field:
            return text
        final = self.messages[-1][self.continued_field]
        if isinstance(final, str) and final.strip() not in text:
            raise TemplateError(
                f"{program.where} changes the last message, so it cannot be continued; use tokenize_messages"
            )
        return cut_at_continuation(text, program.where)

    def _continued(self, message: Fields, field: str, program: Program) -> Fields:
        fields = (
            [name for name in REASONING_FIELDS if message.get(name) == message.get(field)]
            if field in REASONING_FIELDS
            else [field]
        )
        if field not in message or not any(name in program.source for name in fields):
            raise TemplateError(
                f"the last message's {field!r} is missing, or {program.where} never prints it; continue another field"
            )
        return message | {name: continued(message[name], len(self.messages) - 1) for name in fields}


def read_literal(
    conversation: Any, tools: Any, documents: Any, variables: Fields, prompt: bool, prefill: bool | str
) -> Literal:
    if prefill and prompt:
        raise ArgumentError(
            "continue_final_message continues a turn and add_generation_prompt opens one; pass only one"
        )
    messages, strings = [], list[str]()
    for index, message in enumerate(
        as_list(getattr(conversation, "messages", conversation), "conversation", "a list of messages")
    ):
        if (fields := as_dict(message)) is None:
            raise MessageError(f"message {index} is {show(message)}; pass a dict with 'role' and 'content'")
        kept = {key: value for key, value in fields.items() if value is not None}
        messages.append(alias_reasoning(checked_data(kept, strings, f"message {index}", lenient=True)))
    if not messages:
        raise MessageError("conversation is empty; pass at least one message")
    return Literal(
        messages,
        None if tools is None else read_tools(tools, strings),
        None if documents is None else read_documents(documents, strings),
        checked_data(variables, strings, "a template variable", lenient=True),
        prompt,
        prefill if isinstance(prefill, str) else "content" if prefill else None,
        strings,
        Clock(None),
    )
