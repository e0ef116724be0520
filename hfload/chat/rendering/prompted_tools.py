"""`prompted_tools=True`: give tools to a template that has none, by putting tool_prelude.jinja before it.

The result is a template like any other, so its masks, its parser and its grammar are learned in the usual way.
"""

import json
import re
from dataclasses import replace
from pathlib import Path

from hfload.chat.profile.accepts import Accepts
from hfload.chat.rendering.template import template_for, templates_of
from hfload.config import Config

_PRELUDE = Path(__file__).with_name("tool_prelude.jinja")
_FIRST_COMMENT = re.compile(r"\{#.*?#\}")  # it may declare how messages are to be read, and must then stay first


def with_prompted_tools(config: Config) -> Config:
    """The settings with the prelude before the template for requests with tools, unless that has tools of its own.

    Raises:
        TemplateError: The model has no template, or it does not compile.
    """
    templates = templates_of(template_for(config))
    name = templates.name_for(has_tools=True)
    if templates.usual_profile(name, has_tools=True).takes_tool_loops:
        return config
    source = config.templates[name]
    comment = _FIRST_COMMENT.match(source.text)
    settings = _settings(templates.usual_profile(name, has_tools=False).accepts)
    text = (comment[0] if comment else "") + settings + _PRELUDE.read_text(encoding="utf-8") + source.text
    prompted = replace(source, file=f"{source.file} with prompted tools", text=text)
    return replace(config, templates={**config.templates, name: prompted})


def _settings(accepts: Accepts) -> str:
    """What the prelude needs to know of the model's own template, as Jinja."""
    has_system = accepts.keeps(("system", "user")) and accepts.keeps(("system", "user", "assistant"))
    parts_roles = [role for role in ("system", "user", "assistant") if accepts.content_form(role) == "parts"]
    return (
        f"{{%- set prelude_has_system = {json.dumps(has_system)} -%}}\n"
        f"{{%- set prelude_parts_roles = {json.dumps(parts_roles)} -%}}\n"
    )
