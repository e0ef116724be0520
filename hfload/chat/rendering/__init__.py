"""A `Request` in, the prompt's text out. No vocabulary is needed.

`TemplateSet` chooses one of a model's templates, compiles it once, and gives its `Profile`. `render` then adapts the
request where the profile says that the template needs it, runs the template, and checks that nothing was left out.
`ChatTemplate` is the public face of all this.
"""

from hfload.chat.rendering.adaptation import Window
from hfload.chat.rendering.literal import render_literally
from hfload.chat.rendering.omissions import last_reasoning_dropped, lost_reasoning
from hfload.chat.rendering.renderer import Printout, Rendering, Retrace, adapt, check, render, run, trace, traced_text
from hfload.chat.rendering.template import ChatTemplate, TemplateSet, template_for, templates_of

__all__ = [
    "ChatTemplate",
    "Printout",
    "Rendering",
    "Retrace",
    "TemplateSet",
    "Window",
    "adapt",
    "check",
    "last_reasoning_dropped",
    "lost_reasoning",
    "render",
    "render_literally",
    "run",
    "template_for",
    "templates_of",
    "trace",
    "traced_text",
]
