"""The ids and the assistant mask of a literally rendered chat."""

from dataclasses import dataclass
from typing import Any

from hfload.base.offsets import token_positions
from hfload.chat.chat_tokenizer import ChatModel
from hfload.chat.encoding import escaping
from hfload.chat.encoding.encoder import Encoder
from hfload.chat.rendering.renderer import Rendering
from hfload.chat.request.messages import Conversation
from hfload.chat.request.request import Request
from hfload.chat.tracing.spans import GENERATION, plain, spans_of
from hfload.chat.turns.regions import Layout
from hfload.compat.literal import Literal
from hfload.errors import MaskError
from hfload.lazy import lazy


@dataclass
class LiteralChat:
    model: ChatModel
    template: str
    request: Literal

    def text(self, *, trace: bool = False) -> str:
        templates = self.model.templates
        return self.request.render(templates.program(self.template), templates.special_tokens, trace=trace)

    @lazy
    def _traced(self) -> str:
        return self.text(trace=True)

    @lazy
    def _encoder(self) -> Encoder:
        return self.model.encoder(self._as_request)

    @lazy
    def _as_request(self) -> Request:
        literal = self.request
        messages = [{"role": "", "content": "", **message} for message in literal.messages]
        conversation = Conversation(messages, shapes=[message["role"] for message in messages], strings=literal.strings)
        return Request(
            conversation,
            literal.tools,
            literal.documents,
            literal.prompt,
            False,
            self.template,
            literal.variables,
            literal.clock,
        )

    def encode(self, sanitize: bool, with_mask: bool) -> dict[str, Any]:
        engine = self.model.engine
        text = plain(self._traced) if sanitize or with_mask else self.text()
        kept, escaped = (
            escaping.separate(
                self._traced, engine.added, self._encoder.turns.control_tokens, "\0".join(self.request.strings)
            )
            if sanitize
            else ([], [])
        )
        ids = self._encoder.encode_only(text, kept, ()) if escaped else engine.encode_text(text)
        if not with_mask:
            return {"input_ids": ids}
        mask = [0] * len(ids)
        for start, end in self._merged_positions(text, ids):
            mask[start:end] = [1] * (end - start)
        return {"input_ids": ids, "assistant_masks": mask}

    def _merged_positions(self, text: str, ids: list[int]) -> list[tuple[int, int]]:
        spans = self._trained_spans(text)
        offsets = sorted({offset for span in spans for offset in span})
        positions = dict(zip(offsets, token_positions(self.model.engine, text, ids, offsets), strict=True))
        return [(positions[start][0], positions[end][1]) for start, end in spans if start < end]

    def _trained_spans(self, text: str) -> list[tuple[int, int]]:
        """{% generation %} blocks are followed as written. Without them, the mask is `tokenize_messages`'."""
        if self.model.templates.program(self.template).has_generation_blocks:
            return [(start, end) for start, end, origin in spans_of(self._traced) if origin is GENERATION]
        layout = Layout(Rendering(self._as_request, text, "", [], self._traced), self._encoder.turns)
        if "assistant" in layout.roles and not layout.replies:
            raise MaskError(
                "the template prints none of the replies as they are given; use tokenize_messages, which adapts them"
            )
        return [(reply.start, reply.end) for reply in layout.replies]
