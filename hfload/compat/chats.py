"""The text, the ids and the assistant mask that `apply_chat_template` returns."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from hfload.base.offsets import token_positions
from hfload.chat.chat_tokenizer import ChatTokenizer
from hfload.chat.rendering import Rendering
from hfload.chat.request import Request
from hfload.chat.tracing import GENERATION, spans_of
from hfload.compat.arguments import CallOptions, Row, refuse, take
from hfload.compat.texts import Encoded, TextEncoder
from hfload.errors import MaskError, TemplateError, warn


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
    renderer = chats.templates.renderer_for(request)
    rendering = renderer.render(request, trace=trace)
    continued = request.messages[-1].get(request.continued_field or "")
    if isinstance(continued, str) and continued.strip() not in rendering.text:
        raise TemplateError(
            f"{renderer.program.where} changes the last message, so it cannot be continued; use tokenize_messages"
        )
    return rendering


def row(chats: ChatTokenizer, request: Request, encoder: TextEncoder, *, sanitize: bool, with_mask: bool) -> Row:
    """A chat's truncated row, with `assistant_masks` if asked. Only `sanitize` escapes the caller's control tokens."""
    rendering = render(chats, request, trace=with_mask)
    if encoder.split_special_tokens:  # the template's own too, as in transformers
        [encoded] = encoder.encode([rendering.text])
    elif sanitize:
        encoded = Encoded(rendering.text, chats.encoder_for(request).encode(rendering, allowed=()).ids)
    else:
        encoded = Encoded(rendering.text, chats.engine.encode_text(rendering.text))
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
    regions = chats.encoder_for(request).finder_for(request).find(request, rendering.traced)
    if "assistant" in regions.roles and not regions.replies:
        raise MaskError(
            "the template prints none of the replies as they are given; use tokenize_messages, which adapts them"
        )
    return [(reply.start, reply.end) for reply in regions.replies]
