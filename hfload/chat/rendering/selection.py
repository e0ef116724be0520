"""Choose among a model's templates, and compile each when it is first used."""

from collections.abc import Iterable, Mapping
from typing import Any

from hfload.chat.rendering.renderer import Renderer
from hfload.chat.request.messages import Fields, read_conversation
from hfload.chat.request.request import Request, read_request, read_tools
from hfload.chat.sandbox.program import Program
from hfload.config import TemplateSource
from hfload.config.precedence import CALLER
from hfload.errors import TemplateError, choices, show
from hfload.lazy import lazy

_MAX_RENDERERS = 64


class TemplateSet:
    def __init__(self, sources: Mapping[str, TemplateSource], special_tokens: Mapping[str, str]) -> None:
        self.sources, self.special_tokens = sources, special_tokens
        self._programs: dict[str, Program] = {}
        self._renderers: dict[Any, Renderer] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return TemplateSet, (self.sources, self.special_tokens)

    def read(self, messages: Iterable[Any], options: Mapping[str, Any]) -> Request:
        """`options` are `RenderOptions`."""
        strings: list[str] = []
        tools, name = options.get("tools"), options.get("template")
        schemas = None if tools is None else read_tools(tools, strings) or None
        if name is None:
            name = self.for_tools if schemas else self.default[0]
        program = self.program(name)
        return read_request(read_conversation(messages, lambda: program.roles), schemas, strings, name, options)

    def prints_any(self, variables: Iterable[str]) -> bool:
        mentions = (
            (name, variable)
            for name, source in self.sources.items()
            for variable in variables
            if variable in source.text
        )
        return any(
            variable in self.program(name).names for name, variable in mentions if name in (self.default[0], "tool_use")
        )

    def renderer(self, request: Request) -> Renderer:
        return self.renderer_for(
            request.template or "default", request.variables, bool(request.tools), bool(request.documents)
        )

    def renderer_for(
        self, name: str, variables: Fields | None = None, tools: bool = False, documents: bool = False
    ) -> Renderer:
        key = (name, repr(variables) if variables else None, tools, documents)
        if (renderer := self._renderers.get(key)) is None:
            if len(self._renderers) >= _MAX_RENDERERS:
                self._renderers = {}
            renderer = self._renderers[key] = Renderer(
                self.program(name), self.special_tokens, variables or {}, tools, documents
            )
        return renderer

    def program(self, name: str) -> Program:
        if isinstance(name, str) and name in self._programs:
            return self._programs[name]
        if not self.sources:
            raise TemplateError(
                "this model has no chat template, so it may be a base model; pass chat_template= or family="
            )
        if not isinstance(name, str) or name not in self.sources:
            raise TemplateError(f"there is no template named {show(name)}; {choices(name, self.sources)}")
        source = self.sources[name]
        label = "the chat template" if source.name == "default" else f"the template {source.name!r}"
        program = self._programs[name] = Program(
            source.text, label if source.file == CALLER else f"{label} in {source.file}"
        )
        return program

    @lazy
    def default(self) -> tuple[str, tuple[str, ...]]:
        """The simplified template stands in only for one that is missing or does not compile."""
        if "simplified" not in self.sources or getattr(self.sources.get("default"), "file", "") == CALLER:
            return "default", ()
        if len(self.sources) == 1:
            return "simplified", ("the model has only a simplified chat template, which may differ from the original",)
        try:
            if "default" in self.sources:
                self.program("default")
        except TemplateError as error:
            return "simplified", (
                f"using the simplified chat template, which may differ from the original, because {error}",
            )
        return "default", ()

    @lazy
    def for_tools(self) -> str:
        """A template that lost serves requests with tools when only it takes them, as with Qwen2.5-VL."""
        default = self.default[0]
        if "tool_use" in self.sources:
            return "tool_use"
        losers = [
            name
            for name, source in self.sources.items()
            if name != source.name and source.name in ("default", "tool_use")
        ]
        if not losers or default not in self.sources or self.sources[default].file == CALLER:
            return default
        for name in (default, *losers):
            try:
                if self.renderer_for(name, tools=True).probe.takes_tools:
                    return name
            except TemplateError:
                continue
        return default
