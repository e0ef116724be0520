"""Turn a request into text in three steps: `adapt` it to the template, `run` that, and `check` that nothing is missing.

A request may take them plain or traced. Plain is quicker, so each step goes back to `_adapt_traced` only if it must:

    adapt   some text has to be spliced into the prompt, which takes spans
    run     the template cut a text at a marker that the text only speaks of, so that marker is hidden from it
    check   the plain run does not prove that everything was printed
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from hfload.chat.profile import Profile, Sampler
from hfload.chat.profile.accepts import Accepts
from hfload.chat.profile.forms import ANSWER_VARIABLE, in_slot, schema_text
from hfload.chat.rendering import prefill
from hfload.chat.rendering.adaptation import WHOLE_CHAT, Adaptation, Window
from hfload.chat.rendering.adapting import adapt_messages
from hfload.chat.rendering.omissions import StrayMarkers, find_omissions, shows_everything, stray_markers
from hfload.chat.rendering.variables import VariableCheck
from hfload.chat.request import AnyMessage, Conversation, Fields, Request, function_of
from hfload.chat.sandbox.objects import Clock
from hfload.chat.tracing import NOBODY, RecordingRuntime, Tracer, TracingRuntime, plain
from hfload.config.fields import TOKEN_FIELDS
from hfload.errors import LossError, TemplateError, first_few, warn
from hfload.notes import Note

Retrace = Callable[[Request, Profile], str]  # gives a request's text with a span for every string of the caller's

_PROMPT_THE_TOOLS = "it has no format for tools, so load with prompted_tools=True (--prompted-tools) to give it one"
_ANSWER_INSTRUCTION = "Answer with JSON alone, which fits this JSON Schema:\n{schema}"


class AdaptedTools(NamedTuple):
    tools: list[Fields]
    notes: list[Note]


_NO_TOOLS = AdaptedTools([], [])


class Inputs(NamedTuple):
    """A request as its template is to be given it."""

    request: Request
    profile: Profile
    context: Fields  # all that the template can read
    adaptation: Adaptation
    tools: AdaptedTools
    notes: tuple[Note, ...] = ()  # on the request as it was read, and on its variables
    tracer: Tracer | None = None  # if they are traced
    all_inputs_traced: bool = False  # the variables and the tools' schemas too, as escaping needs
    finish: Callable[[str], str] | None = None  # makes the template's text end where a continued message does
    window: Window = WHOLE_CHAT
    hides_markers: bool = False  # those in messages' texts at which an earlier run cut them


class Printout(NamedTuple):
    """What a template printed. Nothing has been checked."""

    inputs: Inputs
    text: str  # with its spans, if the inputs are traced
    printed_ids: set[int] | None = None  # if they are not, the `id` of each object that is in the text whole

    @property
    def notes(self) -> tuple[Note, ...]:
        """On how the tools and the messages were adapted."""
        return (*self.inputs.tools.notes, *self.inputs.adaptation.notes)


class Rendering(NamedTuple):
    """A request as text."""

    request: Request
    profile: Profile
    text: str
    notes: tuple[Note, ...]
    retrace: Retrace
    traced: str | None = None  # the same text with its spans, if they were needed
    all_inputs_traced: bool = False  # the spans cover variables and tools' schemas too
    text_was_altered: bool = False  # the template cut up a message's text, so searching that text proves nothing
    reorders_results: bool = False  # they are not printed in the request's order

    def fully_traced(self) -> str:
        """The text with a span for every string of the caller's."""
        if self.traced is not None and self.all_inputs_traced:
            return self.traced
        return self.retrace(self.request, self.profile)


def render(request: Request, profile: Profile, *, traced: bool = False) -> Rendering:
    """The request's text. With `traced` it comes with its spans, which is quicker than asking for them later.

    Raises:
        TemplateError: The template fails on the request.
        LossError: It would leave out part of the request, and `on_loss` is "raise".
    """
    return check(run(adapt(request, profile, traced=traced)))


def trace(request: Request, profile: Profile, *, all_inputs: bool = False, window: Window = WHOLE_CHAT) -> Printout:
    """Render with the messages, the documents and the tools' names traced, or with `all_inputs`. Nothing is checked."""
    return run(_adapt_traced(request, profile, all_inputs, window=window))


def traced_text(request: Request, profile: Profile) -> str:
    """The `Retrace` of requests that are adapted."""
    return trace(request, profile, all_inputs=True).text


def trace_sample(profile: Profile, request: Request, sampler: Sampler) -> str:
    """How a profile renders the samples from which it learns turns and replies."""
    inputs = _adapt_traced(request, profile, all_inputs=False)
    return inputs.adaptation.splices.apply(sampler.run(inputs.context, _tracing_runtime(inputs)))


# Adapting


def adapt(request: Request, profile: Profile, *, traced: bool = False) -> Inputs:
    """The request's messages and tools in the forms that the template takes."""
    notes = (*request.notes, *request.conversation.notes)
    if request.variables or request.now_was_given:
        notes += tuple(profile.made(VariableCheck).notes(request))
    # Documents have no fixed keys to look for, and a prefill is cut out of a longer text.
    if traced or request.documents or request.continued_field:
        return _adapt_traced(request, profile, all_inputs=False, notes=notes)
    adaptation = Adaptation(WHOLE_CHAT)
    instruction, slot = _answer_format(request, profile)
    adapt_messages(request.messages, request.conversation.result_data, instruction, profile.accepts, adaptation)
    if adaptation.splices:  # they find their places by spans
        return _adapt_traced(request, profile, all_inputs=False, notes=notes)
    tools = _adapt_tools(request.tools, profile.accepts)
    context = context_of(request, profile, adaptation.messages, tools.tools) | slot
    return Inputs(request, profile, context, adaptation, tools, notes)


def _adapt_traced(
    request: Request,
    profile: Profile,
    all_inputs: bool,
    notes: tuple[Note, ...] = (),
    window: Window = WHOLE_CHAT,
    markers: StrayMarkers | None = None,
) -> Inputs:
    """The messages are traced first, so that each character is known by the caller's own message however it moves."""
    tracer = Tracer()
    messages: Sequence[AnyMessage] = [tracer.message(message, index) for index, message in enumerate(request.messages)]
    results = {index: tracer.result_data(data, index) for index, data in request.conversation.result_data.items()}
    adaptation = Adaptation(window)
    if markers:
        messages = [
            adaptation.splices.hiding(message, markers.get(index, {})) for index, message in enumerate(messages)
        ]
    printed = request  # the part of it that goes through the template
    finish = None
    if field := request.continued_field:
        *earlier, last = messages
        reasoning = profile.accepts.reasoning
        if earlier and prefill.opens_reasoning_itself(last, field, reasoning):
            messages = earlier
            printed = request._replace(add_generation_prompt=True)
            finish = partial(prefill.after_prompt, last=last, field=field, form=reasoning)
        else:
            messages = prefill.with_mark(messages, field)
            finish = partial(prefill.cut_at_mark, profile=profile)

    tools = _adapt_tools(request.tools, profile.accepts)
    instruction, slot = _answer_format(request, profile)
    if request.reply.response_format:
        instruction = tracer.data(instruction, NOBODY, "schema")
        slot = tracer.variables(slot)
    adapt_messages(messages, results, instruction, profile.accepts, adaptation)
    context = context_of(printed, profile, adaptation.messages, tools.tools) | slot
    trace_other_inputs(context, request, profile, tracer, all_inputs)
    return Inputs(
        request,
        profile,
        context,
        adaptation,
        tools,
        notes,
        tracer,
        all_inputs_traced=all_inputs or not (request.tools or request.variables),
        finish=finish,
        window=window,
        hides_markers=bool(markers),
    )


def _adapt_tools(tools: list[Fields] | None, accepts: Accepts) -> AdaptedTools:
    if not tools:
        return _NO_TOOLS
    form = accepts.tools
    notes: dict[str, Note] = {}
    if not form.prints_whole and accepts.takes_tools:
        from hfload.chat.rendering.tool_adapting import adapt_tool  # most templates do without it, and start sooner

        tools = [adapt_tool(tool, accepts, notes) for tool in tools]
    return AdaptedTools([form.shaped(tool) for tool in tools], list(notes.values()))


def _answer_format(request: Request, profile: Profile) -> tuple[str, Fields]:
    """How the model is told the schema for its answer: by a text after the system's, or by the template's variable."""
    format = request.reply.response_format
    if format is None or ANSWER_VARIABLE in (request.variables or ()):
        return "", {}
    if slot := profile.accepts.answer_slot:
        return "", {ANSWER_VARIABLE: in_slot(slot, format)}
    return _ANSWER_INSTRUCTION.format(schema=schema_text(format)), {}


def context_of(
    request: Request, profile: Profile, messages: Sequence[AnyMessage], tools: list[Fields] | None
) -> Fields:
    """All that the template can read."""
    choice = request.reply.tool_choice.mode  # Kimi K3 tells the model of one that is not "auto"
    return {
        "strftime_now": Clock(request.now),
        **profile.tokens,
        **({"tool_choice": choice} if choice != "auto" and request.tools and request.is_prompt else {}),
        **(request.variables or {}),
        "add_generation_prompt": request.add_generation_prompt,
        "messages": messages,
        "tools": tools or request.tools,
        "documents": request.documents,
    }


def trace_other_inputs(context: Fields, request: Request, profile: Profile, tracer: Tracer, all_inputs: bool) -> None:
    """Put traced copies of the tools and the documents in the context, and with `all_inputs` of the variables."""
    if request.variables and all_inputs:
        context |= tracer.variables(request.variables, {*TOKEN_FIELDS, *profile.tokens})
    if context["tools"]:
        context["tools"] = tracer.tools(context["tools"], names_only=not all_inputs)
    if context["documents"]:
        context["documents"] = tracer.documents(context["documents"])


# Running


def run(inputs: Inputs) -> Printout:
    """Run the template. Raises `TemplateError` if it fails on these inputs."""
    try:
        return _run(inputs)
    except TemplateError as error:
        if type(error) is TemplateError and _lacks_tools(inputs.request, inputs.profile):
            raise TemplateError(f"{error}; {_PROMPT_THE_TOOLS}") from None
        raise


def _run(inputs: Inputs) -> Printout:
    program = inputs.profile.program
    if program.uses_random:
        raise TemplateError(f"{program.where}: gives another text each time it runs; remove its use of random")
    if inputs.tracer:
        text = inputs.adaptation.splices.apply(program.run(inputs.context, _tracing_runtime(inputs)))
        request = inputs.request
        if not inputs.hides_markers and (markers := stray_markers(request, inputs.tracer.origins, text)):
            all_inputs = inputs.all_inputs_traced
            return _run(_adapt_traced(request, inputs.profile, all_inputs, inputs.notes, inputs.window, markers))
        return Printout(inputs, inputs.finish(text) if inputs.finish else text)
    messages = inputs.adaptation.messages
    tools = inputs.tools.tools
    given = _ids_of_schemas_and_arguments(tools, messages) if tools else ()
    runtime = RecordingRuntime(inputs.request.size(), len(messages), given)
    text = program.run(inputs.context, runtime)
    return Printout(inputs, text, runtime.printed_ids())


def _tracing_runtime(inputs: Inputs) -> TracingRuntime:
    assert inputs.tracer
    return TracingRuntime(inputs.request.size(), len(inputs.adaptation.messages), inputs.tracer.wholes)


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


# Checking


def check(printout: Printout) -> Rendering:
    """Make sure that the whole request was printed. Raises `LossError` if it was not, and `on_loss` is "raise"."""
    inputs = printout.inputs
    request, profile, adaptation = inputs.request, inputs.profile, inputs.adaptation
    if inputs.tracer is None and not _is_plainly_whole(printout):
        return check(run(_adapt_traced(request, profile, all_inputs=False, notes=inputs.notes)))

    notes = [*inputs.notes, *printout.notes]
    reordered = adaptation.reorders_results
    if adaptation.untaken_media:
        request = request._replace(conversation=_without_media(request.conversation, adaptation.untaken_media))
    if inputs.tracer is None:
        return Rendering(request, profile, printout.text, tuple(notes), traced_text, reorders_results=reordered)

    omissions = find_omissions(request, inputs.tracer.origins, printout.text, inputs.window)
    notes += omissions.notes
    if lost := [*adaptation.omitted_parts, *omissions.lost]:
        notes.append(_report(lost, request, profile))
    return Rendering(
        request,
        profile,
        plain(printout.text),
        tuple(notes),
        traced_text,
        traced=printout.text,
        all_inputs_traced=inputs.all_inputs_traced,
        text_was_altered=omissions.text_was_altered,
        reorders_results=reordered,
    )


def _without_media(conversation: Conversation, kinds: set[str]) -> Conversation:
    """The conversation as encoding is to know it, if media of these kinds get no placeholder."""
    images = () if "image" in kinds else conversation.images
    return conversation._replace(images=images, has_other_media=conversation.has_other_media and kinds <= {"image"})


def _is_plainly_whole(printout: Printout) -> bool:
    """Whether an untraced text is sure to hold all the messages and tools."""
    adaptation = printout.inputs.adaptation
    if adaptation.omitted_parts:
        return False
    return shows_everything(adaptation.messages, printout.inputs.tools.tools, printout.printed_ids or set())


def _report(lost: list[str], request: Request, profile: Profile) -> Note:
    where = profile.where
    listed = first_few(list(dict.fromkeys(lost)))
    problem = f"{where} would leave out {listed}"
    if request.on_loss == "raise" and _lacks_tools(request, profile):
        raise LossError(f"{problem}; {_PROMPT_THE_TOOLS}")
    if request.on_loss == "raise":
        raise LossError(f"{problem}; change the request or the template, or pass on_loss='warn' to go on without")
    if request.on_loss == "warn":
        warn(problem)
    return Note("left_out", f"{where} left out {listed}")


def _lacks_tools(request: Request, profile: Profile) -> bool:
    """Whether the request has tools, calls or results, and the template has no way to print those."""
    accepts = profile.accepts
    if request.tools and not accepts.takes_tools:
        return True
    has_calls = any("tool_calls" in message or message["role"] == "tool" for message in request.messages)
    return has_calls and not (accepts.calls.is_printed and accepts.content_form("tool"))
