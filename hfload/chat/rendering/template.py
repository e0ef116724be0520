"""`ChatTemplate`, the public face of rendering."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, Unpack

from hfload.chat.rendering.capabilities import Capabilities
from hfload.chat.rendering.template_set import TemplateSet
from hfload.chat.request import RenderOptions, require_options
from hfload.config import Config, TemplateSource
from hfload.config.fields import token_field
from hfload.config.precedence import CALLER
from hfload.errors import ArgumentError, show
from hfload.families.elsewhere import where_the_format_is
from hfload.lazy import lazy
from hfload.notes import Note


class ChatTemplate:
    """A model's chat templates, with the special tokens that they print. It needs no vocabulary.

    `hfload.load_template` reads one from a model's files, and `Tokenizer.template` is a tokenizer's own.

        >>> source = "{{ bos_token }}{% for m in messages %}[{{ m.content }}]{% endfor %}"
        >>> hfload.ChatTemplate(source, special_tokens={"bos": "<s>"}).render([{"role": "user", "content": "Hi"}])
        '<s>[Hi]'

    Args:
        source: Jinja text, or several texts by name. "default" serves most requests, and "tool_use" those with tools.
        special_tokens: The tokens that the templates may print, such as {"bos": "<s>"}.

    Raises:
        ArgumentError: `source` is neither. A template that does not compile raises `TemplateError` when first used.
    """

    def __init__(
        self, source: str | Mapping[str, str | TemplateSource], *, special_tokens: Mapping[str, str] | None = None
    ) -> None:
        named = {"default": source} if isinstance(source, str) else source
        if not isinstance(named, Mapping) or not all(isinstance(text, str | TemplateSource) for text in named.values()):
            raise ArgumentError(f"the template is {show(source)}; pass Jinja text, or a dict of texts by name")
        sources = {}
        for name, text in named.items():
            sources[name] = TemplateSource(name, CALLER, text) if isinstance(text, str) else text
        tokens = {token_field(name): text for name, text in (special_tokens or {}).items()}
        self._templates = TemplateSet(sources, tokens)

    def __repr__(self) -> str:
        return f"ChatTemplate(names={self.names})"

    @property
    def names(self) -> tuple[str, ...]:
        """The names that `template=` takes.

        >>> tok.template.names
        ('default',)
        """
        return tuple(self._templates.sources)

    @property
    def special_tokens(self) -> Mapping[str, str]:
        """The named tokens that the templates may print.

        >>> tok.template.special_tokens["eos_token"]
        '<|end|>'
        """
        return MappingProxyType(self._templates.special_tokens)

    @property
    def notes(self) -> tuple[Note, ...]:
        """What is odd about the choice of template, such as that only a simplified one exists.

        >>> tok.template.notes
        ()
        """
        return self._templates.notes

    @property
    def capabilities(self) -> Capabilities:
        """What the template takes. Raises `TemplateError` if there is none, or it does not compile.

        >>> tok.template.capabilities.system_role
        True
        """
        return self._capabilities

    @lazy
    def _capabilities(self) -> Capabilities:
        return self._templates.capabilities()

    def render(self, messages: Iterable[Any], **options: Unpack[RenderOptions]) -> str:
        """The prompt as text. Text cannot be escaped, so do not encode it if the messages are untrusted.

            >>> tok.template.render([{"role": "user", "content": "Hi"}], add_generation_prompt=False)
            '<|turn|>user\\nHi<|end|>\\n'

        Args:
            messages: As for `Tokenizer.tokenize_messages`.
            **options: Those of `Tokenizer.tokenize_messages` that shape the text: all before `allowed_special`.

        Raises:
            MessageError: A message, tool or document is malformed.
            TemplateError: The template is missing or broken, or rejects the request.
            LossError: It would leave out part of the request, and `on_loss` is "raise".
        """
        require_options(options, RenderOptions)
        return self._templates.render(self._templates.read(messages, options)).text


def template_for(config: Config) -> ChatTemplate:
    """A model's templates. If it has none, using them says where its chat format is kept, where that is known."""
    template = ChatTemplate(config.templates, special_tokens=config.named_tokens)
    if not config.templates:
        template._templates = TemplateSet({}, template.special_tokens, where_the_format_is(config))
    return template


def templates_of(template: ChatTemplate) -> TemplateSet:
    """What is behind the public face, for hfload's own layers. As a member it would be a promise to users."""
    return template._templates
