"""The text, the ids and the assistant mask that `apply_chat_template` returns."""

from hfload.base.offsets import token_positions
from hfload.chat.chat_tokenizer import ChatTokenizer
from hfload.chat.rendering import Rendering
from hfload.chat.request import Request
from hfload.chat.tracing import GENERATION, spans_of
from hfload.errors import MaskError, TemplateError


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


def encode(chats: ChatTokenizer, request: Request, *, sanitize: bool, with_mask: bool) -> dict[str, list[int]]:
    """Its `input_ids`, and its `assistant_masks` if asked. Only `sanitize` escapes the caller's control tokens."""
    rendering = render(chats, request, trace=with_mask)
    if sanitize:
        ids = chats.encoder_for(request).encode(rendering, allowed=()).ids
    else:
        ids = chats.engine.encode_text(rendering.text)
    if not with_mask:
        return {"input_ids": ids}

    spans = [(start, end) for start, end in _trained_spans(chats, rendering) if start < end]
    offsets = sorted({offset for span in spans for offset in span})
    boundaries = dict(zip(offsets, token_positions(chats.engine, rendering.text, ids, offsets), strict=True))
    mask = [0] * len(ids)
    for start, end in spans:
        for position in range(boundaries[start].tokens_ended, boundaries[end].tokens_begun):
            mask[position] = 1
    return {"input_ids": ids, "assistant_masks": mask}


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
