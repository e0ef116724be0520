"""A model's chat templates, with the special tokens that they print. It needs no vocabulary."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, Unpack

from hfload.base.engine import require_text
from hfload.chat.rendering.selection import TemplateSet
from hfload.chat.request.request import RenderOptions, require_options
from hfload.config import TemplateSource
from hfload.config.fields import token_field
from hfload.config.precedence import CALLER
from hfload.errors import ArgumentError, TokenError, show


class ChatTemplate:
    def __init__(
        self, source: str | Mapping[str, str | TemplateSource], *, special_tokens: Mapping[str, str] | None = None
    ) -> None:
        """`source` is Jinja text, or several texts by name. `special_tokens` is like {"bos": "<s>"}."""
        named = {"default": source} if isinstance(source, str) else source
        if not isinstance(named, Mapping) or not all(isinstance(text, str | TemplateSource) for text in named.values()):
            raise ArgumentError(f"the template is {show(source)}; pass Jinja text, or a dict of texts by name")
        self._set = TemplateSet(
            {
                name: TemplateSource(name, CALLER, text) if isinstance(text, str) else text
                for name, text in named.items()
            },
            {token_field(name): text for name, text in (special_tokens or {}).items()},
        )

    def __repr__(self) -> str:
        return f"ChatTemplate(names={self.names})"

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._set.sources)

    @property
    def special_tokens(self) -> Mapping[str, str]:
        return MappingProxyType(self._set.special_tokens)

    @property
    def notes(self) -> tuple[str, ...]:
        return self._set.default[1]

    def render(self, messages: Iterable[Any], **options: Unpack[RenderOptions]) -> str:
        """The prompt as text, with the options of `Tokenizer.tokenize_messages` up to `on_loss`."""
        require_options(options, RenderOptions)
        request = self._set.read(messages, options)
        text = self._set.renderer(request).render(request).text
        try:
            return require_text(text, "the prompt")
        except TokenError:
            request.require_unicode()
            raise
