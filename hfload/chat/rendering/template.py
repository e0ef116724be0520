"""A model's chat templates: `TemplateSet` chooses one for a request, and `ChatTemplate` is its public face."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, Unpack

from hfload.base.added import AddedTokens
from hfload.base.inputs import require_text
from hfload.chat.profile import Capabilities, Profile, Setup, capabilities_of
from hfload.chat.rendering.renderer import Rendering, render, trace_sample
from hfload.chat.rendering.variables import for_learning
from hfload.chat.request import (
    Envelope,
    Expected,
    Fields,
    RenderOptions,
    Request,
    Thinking,
    read_declared,
    read_request,
    require_options,
)
from hfload.chat.sandbox.program import Program
from hfload.config import Config, TemplateSource
from hfload.config.fields import TOKEN_FIELDS, token_field
from hfload.config.precedence import CALLER
from hfload.errors import ArgumentError, TemplateError, TokenError, choices, show
from hfload.families.vendors import where_the_format_is
from hfload.lazy import lazy
from hfload.memo import Memo
from hfload.notes import Note

_MAX_PROFILES = 64

# Requests with equal keys share a profile. A key is the template's name, the repr of the variables that it is learned
# with, and whether there are tools and documents.
_ProfileKey = tuple[str, str, bool, bool]


class _Default(NamedTuple):
    name: str
    notes: tuple[Note, ...] = ()


class _Compiled(NamedTuple):
    program: Program
    expected: Expected


class TemplateSet:
    """The templates in `sources`, by name, with the `special_tokens` that they may print.

    `why_none` tells the user what to do if there are no templates.
    """

    def __init__(
        self, sources: Mapping[str, TemplateSource], special_tokens: Mapping[str, str], why_none: str | None = None
    ) -> None:
        self._why_none = why_none
        self.sources = sources
        self.special_tokens = dict(special_tokens)
        self.token_names = frozenset({*TOKEN_FIELDS, *special_tokens})
        self._compiled_by_name: dict[str, _Compiled] = {}
        self._added = AddedTokens(())
        self._eos: tuple[str, ...] = ()
        self._profiles: Memo[_ProfileKey, Profile] = Memo(_MAX_PROFILES)

    def __reduce__(self) -> tuple[Any, ...]:
        return TemplateSet, (self.sources, self.special_tokens, self._why_none)

    def on_vocabulary(self, added: AddedTokens, eos: Iterable[str]) -> "TemplateSet":
        """The same compiled templates, with profiles that know these tokens. `eos` are the files' stops."""
        templates = TemplateSet(self.sources, self.special_tokens, self._why_none)
        templates._compiled_by_name = self._compiled_by_name
        templates._added = added
        templates._eos = tuple(eos)
        return templates

    def read(self, messages: Iterable[Any], options: Mapping[str, Any], envelope: Envelope | None = None) -> Request:
        """Check and copy a request, and choose its template; see `read_request`."""
        request = read_request(messages, options, self, envelope)
        return request if request.thinking is None else self._with_thinking(request, request.thinking)

    def _with_thinking(self, request: Request, thinking: Thinking) -> Request:
        profile = self.profile(request.template, has_tools=bool(request.tools))
        explicit = request.variables or {}
        variables, note = profile.thinking.variables_for(thinking, explicit, profile.where)
        notes = (*request.notes, note) if note else request.notes
        return request._replace(variables=(variables | explicit) or None, notes=notes)

    def render(self, request: Request) -> Rendering:
        """Render a request whose text is not going to be encoded, which would find a lone surrogate."""
        rendering = render(request, self.profile_for(request))
        try:
            require_text(rendering.text, "the prompt")
        except TokenError:
            request.require_unicode()  # names the message
            raise
        return rendering

    # Choosing

    def name_for(self, *, has_tools: bool) -> str:
        """The template for a request that names none."""
        return self._name_for_tools if has_tools else self._default.name

    @property
    def notes(self) -> tuple[Note, ...]:
        return self._default.notes

    @lazy
    def _default(self) -> _Default:
        """OpenVINO's simplified template stands in only for one that is missing or does not compile."""
        default = self.sources.get("default")
        if "simplified" not in self.sources or (default and default.file == CALLER):
            return _Default("default")
        if len(self.sources) == 1:
            text = "the model has only a simplified chat template, which may differ from the original"
            return _Default("simplified", (Note("simplified_template", text),))
        try:
            if default:
                self.program("default")
        except TemplateError as error:
            text = f"using the simplified chat template, which may differ from the original, because {error}"
            return _Default("simplified", (Note("simplified_template", text),))
        return _Default("default")

    @lazy
    def _name_for_tools(self) -> str:
        """A template that another file overrode serves requests with tools when only it takes them (Qwen2.5-VL)."""
        if "tool_use" in self.sources:
            return "tool_use"
        default = self._default.name
        overridden = [
            name
            for name, source in self.sources.items()
            if name != source.name and source.name in ("default", "tool_use")
        ]
        if not overridden or default not in self.sources or self.sources[default].file == CALLER:
            return default
        for name in (default, *overridden):
            try:
                if self.profile(name, has_tools=True).accepts.takes_tools:
                    return name
            except TemplateError:
                continue
        return default

    # Compiling and learning

    def program(self, name: str) -> Program:
        """The compiled template. Raises `TemplateError` if there is none of this name, or it does not compile."""
        return self._compiled(name).program

    def expected(self, name: str) -> Expected:
        return self._compiled(name).expected

    def _compiled(self, name: str) -> _Compiled:
        if isinstance(name, str) and name in self._compiled_by_name:
            return self._compiled_by_name[name]
        if not self.sources and self._why_none:
            raise TemplateError(f"this model has no chat template: {self._why_none}")
        if not self.sources:
            raise TemplateError(
                "this model has no chat template, so it may be a base model; pass chat_template= or family="
            )
        if not isinstance(name, str) or name not in self.sources:
            raise TemplateError(f"there is no template named {show(name)}; {choices(name, self.sources)}")
        source = self.sources[name]
        program = Program(source.text, _describe(source))
        expected = Expected(
            roles=lambda: program.roles,
            declared=read_declared(source.text, program.where),
            source=source.text,
            defers_tools=lambda: self.profile(name, has_tools=True).accepts.defers_tools,
        )
        return self._compiled_by_name.setdefault(name, _Compiled(program, expected))

    def profile_for(self, request: Request) -> Profile:
        """What is learned of the request's template. Requests share it unless they differ in what it may depend on."""
        variables = None
        if request.variables:
            variables = for_learning(request.variables, self.program(request.template), self.token_names)
        return self.profile(
            request.template, variables, has_tools=bool(request.tools), has_documents=bool(request.documents)
        )

    def profile(
        self, name: str, variables: Fields | None = None, *, has_tools: bool = False, has_documents: bool = False
    ) -> Profile:
        """What is learned of this template with exactly these variables."""
        key = (name, repr(variables) if variables else "", has_tools, has_documents)
        return self._profiles.get(key, lambda: self._new_profile(name, variables or {}, has_tools, has_documents))

    def _new_profile(self, name: str, variables: Fields, has_tools: bool, has_documents: bool) -> Profile:
        program, expected = self._compiled(name)
        tokens = self.special_tokens
        setup = Setup(program, expected, tokens, variables, has_tools, has_documents, self._added, self._eos)
        return Profile(setup, trace_sample)

    def usual_profile(self, name: str | None = None, *, has_tools: bool) -> Profile:
        """That of requests with no variables or documents, on this template or else the one that they get anyway."""
        return self.profile(name or self.name_for(has_tools=has_tools), has_tools=has_tools)

    def capabilities(self, name: str | None = None) -> Capabilities:
        """Those of this template, or else of the ones that serve requests which name none."""
        return capabilities_of(self.usual_profile(name, has_tools=False), self.usual_profile(name, has_tools=True))

    def reads_any(self, variables: Iterable[str]) -> bool:
        """Whether a template that requests get by default reads any of these. Only one that mentions it is compiled."""
        for name in {self._default.name, "tool_use"} & self.sources.keys():
            mentioned = [variable for variable in variables if variable in self.sources[name].text]
            if mentioned and not self.program(name).names.isdisjoint(mentioned):
                return True
        return False


def _describe(source: TemplateSource) -> str:
    """How errors and notes name a template."""
    label = "the chat template" if source.name == "default" else f"the template {source.name!r}"
    return label if source.file == CALLER else f"{label} in {source.file}"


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
