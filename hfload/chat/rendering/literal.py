"""Render exactly as transformers does: nothing is adapted, and nothing is checked."""

from collections.abc import Sequence

from hfload.chat.profile import Profile
from hfload.chat.rendering import prefill
from hfload.chat.rendering.renderer import Rendering, context_of, trace_other_inputs
from hfload.chat.request import AnyMessage, Request
from hfload.chat.sandbox.runtime import Runtime
from hfload.chat.tracing import Tracer, TracingRuntime, plain


def render_literally(request: Request, profile: Profile, *, traced: bool = False) -> Rendering:
    """The request's text, and with `traced` its spans. Raises `TemplateError` if the template fails on it."""
    if traced or request.continued_field:
        text = _traced_text(request, profile)
        return Rendering(request, profile, plain(text), (), _traced_text, traced=text, all_inputs_traced=True)
    context = context_of(request, profile, request.messages, request.tools)
    text = profile.program.run(context, Runtime(request.size(), len(request.messages)))
    return Rendering(request, profile, text, (), _traced_text)


def _traced_text(request: Request, profile: Profile) -> str:
    tracer = Tracer()
    messages: Sequence[AnyMessage] = [tracer.message(message, index) for index, message in enumerate(request.messages)]
    if request.continued_field:
        messages = prefill.with_mark(messages, request.continued_field)
    context = context_of(request, profile, messages, request.tools)
    trace_other_inputs(context, request, profile, tracer, all_inputs=True)
    text = profile.program.run(context, TracingRuntime(request.size(), len(messages), tracer.wholes))
    return prefill.cut_at_mark(text, profile) if request.continued_field else text
