"""A `Request` in, the prompt's text out. No vocabulary is needed.

`TemplateSet` chooses one of a model's templates and compiles it once. A `Renderer` adapts the request where the
template needs that, runs the template, and checks that nothing was left out. What a template needs is learned by a
`Probe`, which renders the sample chats of `samples.py`. `ChatTemplate` is the public face of all this.
"""

from hfload.chat.profile.accepts import Probe
from hfload.chat.profile.sampler import SampleBudget
from hfload.chat.rendering.capabilities import Capabilities
from hfload.chat.rendering.omissions import lost_reasoning
from hfload.chat.rendering.renderer import Renderer, RendererKey, Rendering
from hfload.chat.rendering.template import MAX_RENDERERS, ChatTemplate, TemplateSet, template_for, templates_of
from hfload.chat.rendering.variables import holds_a_stand_in

__all__ = [
    "MAX_RENDERERS",
    "Capabilities",
    "ChatTemplate",
    "Probe",
    "Renderer",
    "RendererKey",
    "Rendering",
    "SampleBudget",
    "TemplateSet",
    "holds_a_stand_in",
    "lost_reasoning",
    "template_for",
    "templates_of",
]
