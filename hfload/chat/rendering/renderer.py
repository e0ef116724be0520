"""Render requests on one template: adapt, run, and check that nothing was left out."""

from collections.abc import Sequence
from typing import NamedTuple

from hfload.chat.profile.accepts import Probe
from hfload.chat.profile.sampler import SampleBudget, Setting
from hfload.chat.rendering import prefill
from hfload.chat.rendering.adaptation import Adaptation
from hfload.chat.rendering.adapting import adapt
from hfload.chat.rendering.omissions import find_omissions, shows_everything
from hfload.chat.rendering.tool_adapting import AdaptedTools, adapt_tools
from hfload.chat.rendering.variables import VariableCheck
from hfload.chat.request import AnyMessage, Fields, Request, function_of
from hfload.chat.sandbox.objects import Clock
from hfload.chat.tracing import Origin, RecordingRuntime, Tracer, TracingRuntime, plain
from hfload.config.fields import TOKEN_FIELDS
from hfload.errors import LossError, TemplateError, first_few, warn
from hfload.notes import Note

# Requests with equal keys share a renderer, and all that is learned with it. A key is the template's name, the repr of
# the variables that it is learned with, and whether there are tools and documents.
RendererKey = tuple[str, str, bool, bool]


class Rendering(NamedTuple):
    """A request as text."""

    request: Request
    text: str
    caller_text: str  # `Request.caller_text`
    notes: tuple[Note, ...] = ()
    traced: str | None = None  # the same text with its spans, if they were needed
    all_inputs_traced: bool = False  # the spans cover variables and tools' schemas too, as escaping needs
    text_was_altered: bool = False  # the template cut up a message's text, so searching that text proves nothing


class Trace(NamedTuple):
    """A traced render."""

    text: str  # with its spans
    origins: list[Origin]  # of all the strings that could be in it
    adaptation: Adaptation
    notes: list[Note]  # on how the tools and the messages were adapted


class Renderer:
    """Renders the requests that share one `Setting`."""

    def __init__(self, key: RendererKey, setting: Setting) -> None:
        self.key = key
        self.setting = setting
        self.program = setting.program
        self.probe = Probe(setting)
        self._variable_check = VariableCheck(setting.program, setting.tokens)

    def learning_with(self, variables: Fields) -> "Renderer":
        """A new renderer that learns the template with exactly these variables."""
        name, _, has_tools, has_documents = self.key
        key = (name, repr(variables), has_tools, has_documents)
        return Renderer(key, self.setting._replace(variables=variables))

    def render(self, request: Request, *, trace: bool = False) -> Rendering:
        """The request's text. With `trace` it comes with its spans, which is quicker than asking for them later.

        Raises:
            TemplateError: The template fails on the request.
            LossError: It would leave out part of the request, and `on_loss` is "raise".
        """
        if request.is_literal:
            return self._render_literally(request, trace)
        if self.program.uses_random:
            raise TemplateError(f"{self.program.where}: gives another text each time it runs; remove its use of random")
        notes = [*request.notes, *request.conversation.notes]
        if request.variables or request.now_was_given:
            notes += self._variable_check.notes(request)
        caller_text = request.caller_text()

        # Documents have no fixed keys to look for, and a prefill is cut out of a longer text.
        if not trace and not request.documents and not request.continued_field:
            adaptation = adapt(request.messages, request.conversation.result_data, request, self.probe)
            tools = self._adapted_tools(request)
            text, is_whole = self._run_recorded(request, adaptation.messages, tools.tools, len(caller_text))
            if is_whole and adaptation.keeps_all_text and not adaptation.omitted_parts:
                return Rendering(request, text, caller_text, (*notes, *tools.notes, *adaptation.notes))
        rendering = self.checked(request, self.trace(request))
        return rendering._replace(notes=(*notes, *rendering.notes))

    def checked(self, request: Request, trace: Trace) -> Rendering:
        """A trace as a rendering, after `on_loss` has been applied to whatever is missing from it."""
        omissions = find_omissions(request, trace.origins, trace.text)
        notes = [*trace.notes, *omissions.notes]
        if lost := [*trace.adaptation.omitted_parts, *omissions.lost]:
            notes.append(self._report(lost, request))
        return Rendering(
            request,
            plain(trace.text),
            request.caller_text(),
            tuple(notes),
            trace.text,
            all_inputs_traced=not request.tools and not request.variables,
            text_was_altered=omissions.text_was_altered,
        )

    def with_all_inputs_traced(self, rendering: Rendering) -> str:
        """The rendering's text with a span for every string of the caller's."""
        if rendering.traced is not None and rendering.all_inputs_traced:
            return rendering.traced
        return self.trace(rendering.request, all_inputs=True).text

    def _report(self, lost: list[str], request: Request) -> Note:
        listed = first_few(list(dict.fromkeys(lost)))
        problem = f"{self.program.where} would leave out {listed}"
        if request.on_loss == "raise":
            raise LossError(f"{problem}; change the request or the template, or pass on_loss='warn' to go on without")
        if request.on_loss == "warn":
            warn(problem)
        return Note("left_out", f"{self.program.where} left out {listed}")

    def _render_literally(self, request: Request, trace: bool) -> Rendering:
        caller_text = request.caller_text()
        if not trace and not request.continued_field:
            text, _ = self._run_recorded(request, request.messages, request.tools or [], len(caller_text))
            return Rendering(request, text, caller_text)
        traced = self.trace(request, all_inputs=True).text
        return Rendering(request, plain(traced), caller_text, (), traced, all_inputs_traced=True)

    def _run_recorded(
        self, request: Request, messages: Sequence[AnyMessage], tools: list[Fields], size: int
    ) -> tuple[str, bool]:
        """An untraced render: its text, and whether that is sure to hold all the messages and tools."""
        given: set[int] = set()
        if tools and not request.is_literal:
            given = _ids_of_schemas_and_arguments(tools, messages)
        runtime = RecordingRuntime(size, len(messages), given)
        text = self.program.run(self._context(request, messages=messages, tools=tools or request.tools), runtime)
        return text, not request.is_literal and shows_everything(messages, tools, runtime.printed_ids())

    def trace(self, request: Request, *, all_inputs: bool = False, budget: SampleBudget | None = None) -> Trace:
        """Render with the messages, the documents and the tools' names traced. Nothing is checked.

        Args:
            request: What to render.
            all_inputs: Trace the variables and the tools' schemas too.
            budget: For a sample. If the template fails on it, the text is empty.
        """
        tracer = Tracer()
        messages = [tracer.message(message, index) for index, message in enumerate(request.messages)]
        results = {index: tracer.result_data(data, index) for index, data in request.conversation.result_data.items()}
        inputs: Fields = {}
        if request.variables and all_inputs:
            inputs = tracer.variables(request.variables, {*TOKEN_FIELDS, *self.setting.tokens})
        tools = self._adapted_tools(request)
        if tools.tools:
            inputs["tools"] = tracer.tools(tools.tools, names_only=not all_inputs)
        if request.documents:
            inputs["documents"] = tracer.documents(request.documents)

        def run(request: Request, messages: Sequence[AnyMessage]) -> Trace:
            if request.is_literal:
                adaptation = Adaptation()
                adaptation.messages += messages
            else:
                adaptation = adapt(messages, results, request, self.probe)
            context = self._context(request, **inputs, messages=adaptation.messages)
            runtime = TracingRuntime(request.size(), len(adaptation.messages), tracer.wholes)
            text = budget.run(context, runtime) if budget else self.program.run(context, runtime)
            return Trace(text, tracer.origins, adaptation, [*tools.notes, *adaptation.notes])

        field = request.continued_field
        if field is None:
            return run(request, messages)
        *earlier, last = messages
        if earlier and not request.is_literal and prefill.opens_reasoning_itself(last, field, self.probe.reasoning):
            prompt = run(request._replace(add_generation_prompt=True), earlier)
            return prompt._replace(text=prefill.after_prompt(prompt.text, last, field, self.probe.reasoning))
        whole = run(request, prefill.with_mark(messages, field))
        return whole._replace(text=prefill.cut_at_mark(whole.text, self.setting))

    def _adapted_tools(self, request: Request) -> AdaptedTools:
        if not request.tools or request.is_literal:
            return AdaptedTools(request.tools or [], [])
        return adapt_tools(request.tools, self.probe)

    def _context(self, request: Request, /, **inputs: object) -> Fields:
        """All that the template can read. `inputs` take the place of the request's own values."""
        return {
            "strftime_now": Clock(request.now),
            **self.setting.tokens,
            **(request.variables or {}),
            "add_generation_prompt": request.add_generation_prompt,
            "tools": request.tools,
            "documents": request.documents,
            **inputs,
        }


def _ids_of_schemas_and_arguments(tools: list[Fields], messages: Sequence[AnyMessage]) -> set[int]:
    """The values that templates print as JSON. They are no bigger than the request, so they need no weighing."""
    ids = set()
    for tool in tools:
        ids.add(id(tool))
        ids.add(id(function_of(tool)))
    for message in messages:
        if "tool_calls" in message:
            for call in message["tool_calls"]:
                ids.add(id(call["function"]["arguments"]))
    return ids
