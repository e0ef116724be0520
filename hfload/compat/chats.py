"""What `apply_chat_template` does."""

from collections.abc import Mapping
from dataclasses import fields
from datetime import datetime
from typing import Any

from hfload.base.offsets import token_positions
from hfload.chat.chat_tokenizer import ChatTokenizer
from hfload.chat.rendering import Rendering, render_literally
from hfload.chat.request import (
    Conversation,
    Fields,
    Request,
    alias_reasoning,
    as_dict,
    as_list,
    checked_data,
    read_declared,
    read_documents,
    read_tools,
)
from hfload.chat.request.spellings import parsed_arguments
from hfload.chat.tracing import GENERATION, spans_of
from hfload.chat.turns import find_regions
from hfload.compat.arguments import CallOptions, Row, refuse, take
from hfload.compat.texts import EncodedText, TextEncoder
from hfload.config import Config, TemplateSource
from hfload.config.precedence import CALLER, FAMILY
from hfload.errors import ArgumentError, MaskError, MessageError, TemplateError, choices, show, warn
from hfload.families.vendors import where_the_format_is

# --- Choosing the template ---

# transformers' tokenizers read only these two files. The others serve a model that has neither, as its processor would.
_RANKED_FILES = (CALLER, "chat_template.jinja", "tokenizer_config.json")


def ranked_templates(sources: Mapping[str, TemplateSource]) -> str | dict[str, str] | None:
    """The `chat_template` attribute: the one text of the best file, or its several texts by name."""
    if not sources:
        return None
    best = _best_file([source.file for source in sources.values()])
    texts = {source.name: source.text for source in sources.values() if source.file == best}
    if list(texts) == ["simplified"]:
        return texts["simplified"]
    texts.pop("simplified", None)
    return texts["default"] if list(texts) == ["default"] else texts


def _best_file(files: list[str]) -> str:
    """The one that transformers would read, or else the first. A family serves only a model that has no template."""
    for name in _RANKED_FILES:
        for file in files:
            if file.endswith(name):
                return file
    return next((file for file in files if not file.startswith(FAMILY)), files[0])


def by_name(chat_template: str | Mapping[str, str] | None) -> dict[str, str]:
    """The texts in a `chat_template` attribute. A lone one is named "default".

    `str` gives the plain text of a `MaskedTemplate`.
    """
    if isinstance(chat_template, str):
        return {"default": str(chat_template)}
    if not isinstance(chat_template, Mapping | None):
        raise ArgumentError(f"chat_template is {show(chat_template)}; set it to Jinja text, or a dict of texts by name")
    return {name: str(text) if isinstance(text, str) else text for name, text in (chat_template or {}).items()}


def choose_template(asked: str | None, current: Mapping[str, str], loaded: Config, *, has_tools: bool) -> str:
    """The text of the template that the caller `asked` for, by name or in full, or else of the one that suits the call.

    `current` is what the `chat_template` attribute holds. The other templates that were `loaded` serve only by name.
    """
    if not isinstance(asked, str | None):
        raise ArgumentError(f"chat_template={show(asked)}; pass a template's name or its text")
    if asked is not None and ("{{" in asked or "{%" in asked):
        return str(asked)
    if not current and (elsewhere := where_the_format_is(loaded)):
        raise TemplateError(f"this model has no chat template: {elsewhere}")
    if not current:
        raise TemplateError("this model has no chat template, so it may be a base model; set tokenizer.chat_template")
    texts = dict(current)
    if asked:
        name = asked
        texts = {key: source.text for key, source in loaded.templates.items()} | texts
    elif has_tools and "tool_use" in texts:
        name = "tool_use"
    else:
        name = "default"
    if name not in texts:
        raise TemplateError(f"there is no template named {show(name)}; {choices(name, texts)}")
    return texts[name]


# --- Reading the arguments as a request that renders exactly as in transformers ---


def read_literal(
    template: str,
    conversation: Any,
    tools: Any,
    documents: Any,
    variables: Fields,
    add_generation_prompt: bool,
    continue_final_message: bool | str,
) -> Request:
    """A request whose messages keep their shape, and which is neither adapted nor checked for omissions."""
    if continue_final_message and add_generation_prompt:
        raise ArgumentError(
            "continue_final_message continues a turn and add_generation_prompt opens one; pass only one"
        )
    continued_field = None
    if continue_final_message:
        continued_field = continue_final_message if isinstance(continue_final_message, str) else "content"
    parses_arguments = read_declared(template, "the chat template").arguments_as_text == "if broken"
    strings: list[str] = []
    return Request(
        _read_messages(getattr(conversation, "messages", conversation), parses_arguments),
        now=datetime.now(),
        tools=None if tools is None else read_tools(tools, strings),
        documents=None if documents is None else read_documents(documents, strings),
        variables=checked_data(variables, strings, "a template variable", lenient=True),
        other_strings=strings,
        add_generation_prompt=add_generation_prompt,
        continued_field=continued_field,
    )


def _read_messages(given: Any, parses_arguments: bool) -> Conversation:
    """transformers changes two things: it drops null fields, and gives reasoning its other names."""
    messages: list[Any] = []
    strings: list[str] = []
    for index, message in enumerate(as_list(given, "conversation", "a list of messages")):
        fields = as_dict(message)
        if fields is None:
            raise MessageError(f"message {index} is {show(message)}; pass a dict with 'role' and 'content'")
        present = {key: value for key, value in fields.items() if value is not None}
        message = checked_data(present, strings, f"message {index}", lenient=True)
        if parses_arguments:
            _parse_arguments(message, strings, f"message {index}")
        messages.append(alias_reasoning(message))
    if not messages:
        raise MessageError("conversation is empty; pass at least one message")
    return Conversation(messages, strings)


def _parse_arguments(message: Fields, strings: list[str], where: str) -> None:
    """DeepSeek's and Kimi K3's encoders parse arguments that are JSON text, which their families' templates cannot."""
    calls = message.get("tool_calls")
    for call in calls if isinstance(calls, list) else ():
        function = call.get("function") if isinstance(call, dict) else None
        if isinstance(function, dict) and isinstance(function.get("arguments"), str):
            arguments = parsed_arguments(function["arguments"], strings, where)
            if arguments is not None:
                function["arguments"] = arguments


# --- The text, the ids and the assistant mask ---


def call_options(
    tokenizer_kwargs: Mapping[str, Any] | None,
    padding: bool | str,
    truncation: bool,
    max_length: int | None,
    return_tensors: str | None,
) -> CallOptions:
    """How to encode a rendered chat. `tokenizer_kwargs` may hold whatever the other arguments do not settle."""
    settled: dict[str, Any] = {
        "add_special_tokens": False,  # the template prints them
        "padding": padding,
        "truncation": truncation,
        "max_length": max_length,
        "return_tensors": return_tensors,
    }
    if not tokenizer_kwargs:
        return CallOptions(**settled)
    given = dict(tokenizer_kwargs)
    others = take(given, [field.name for field in fields(CallOptions) if field.name not in settled])
    refuse("apply_chat_template's tokenizer_kwargs", given)
    return CallOptions(**settled, **others)


def render(chats: ChatTokenizer, request: Request, *, trace: bool = False) -> Rendering:
    """Render a request from `read_literal`. As in transformers, a text to continue must be printed as it is."""
    rendering = render_literally(request, chats.templates.profile_for(request), traced=trace)
    continued = request.messages[-1].get(request.continued_field or "")
    if isinstance(continued, str) and continued.strip() not in rendering.text:
        raise TemplateError(
            f"{rendering.profile.where} changes the last message, so it cannot be continued; use tokenize_messages"
        )
    return rendering


def row(chats: ChatTokenizer, request: Request, encoder: TextEncoder, *, sanitize: bool, with_mask: bool) -> Row:
    """A chat's truncated row, with `assistant_masks` if asked. Only `sanitize` escapes the caller's control tokens."""
    rendering = render(chats, request, trace=with_mask)
    if encoder.split_special_tokens:  # the template's own too, as in transformers
        [encoded] = encoder.encode([rendering.text])
    elif sanitize:
        encoded = EncodedText(rendering.text, chats.encoder.encode(rendering, allowed=()).ids)
    else:
        encoded = EncodedText(rendering.text, chats.engine.encode_text(rendering.text))
    result = encoder.row(encoded)
    if not with_mask:
        return result

    whole_mask = _assistant_mask(chats, rendering, encoded.ids)
    mask, _ = encoder.shaping.fit(whole_mask, [], overhead=0)
    if any(whole_mask) and not any(mask):
        warn(
            f"max_length={encoder.shaping.max_length} cuts off every reply of a chat, so its assistant mask is all "
            "zero and it trains nothing; raise max_length, or leave such chats out"
        )
    return result | {"assistant_masks": mask}


def _assistant_mask(chats: ChatTokenizer, rendering: Rendering, ids: list[int]) -> list[int]:
    spans = [(start, end) for start, end in _trained_spans(chats, rendering) if start < end]
    offsets = sorted({offset for span in spans for offset in span})
    boundaries = dict(zip(offsets, token_positions(chats.engine, rendering.text, ids, offsets), strict=True))
    mask = [0] * len(ids)
    for start, end in spans:
        for position in range(boundaries[start].tokens_ended, boundaries[end].tokens_begun):
            mask[position] = 1
    return mask


def _trained_spans(chats: ChatTokenizer, rendering: Rendering) -> list[tuple[int, int]]:
    """In characters. {% generation %} blocks are followed as written; without them the mask is `tokenize_messages`'."""
    request = rendering.request
    if chats.templates.program(request.template).has_generation_blocks:
        return [(start, end) for start, end, origin in spans_of(rendering.traced) if origin is GENERATION]
    regions = find_regions(request, rendering.profile, rendering.traced, rendering.retrace)
    if "assistant" in regions.roles and not regions.replies:
        raise MaskError(
            "the template prints none of the replies as they are given; use tokenize_messages, which adapts them"
        )
    return [(reply.start, reply.end) for reply in regions.replies]
