"""Learn how a template lists tools: which keys it needs, and what it shows of their parameters."""

import re
from dataclasses import replace
from typing import NamedTuple

from hfload.chat.profile import samples
from hfload.chat.profile.forms import ToolForm, ToolKey
from hfload.chat.profile.sampler import Sampler
from hfload.chat.profile.samples import ASK, KEY, NAME, says
from hfload.chat.request import Fields, as_parts

_DEFINITION = "zqdefinition"  # only a template that prints a schema whole prints a name under $defs
_FIRST_MARK = 7_351_000_000
_MARK = re.compile(r"7351\d{6}")


class Listing(NamedTuple):
    """What a template printed of one sample tool."""

    marks: frozenset[int]  # those of `mark` that are in it
    length: int


def mark(number: int) -> int:
    """A number that no template holds. A sample tool can have it as a choice, or inside a name or a description."""
    return _FIRST_MARK + number


def learn_tool_form(sampler: Sampler) -> ToolForm:
    functions = [tool["function"] for tool in samples.TOOLS]
    wrapped = _prompt_with(sampler, samples.TOOLS)
    bare = _prompt_with(sampler, functions)
    form = ToolForm(takes_wrapped=NAME in wrapped and KEY in wrapped, takes_bare=NAME in bare and KEY in bare)
    if not form.takes_wrapped and not form.takes_bare:
        return form

    whole = functions[0]
    parameters = whole["parameters"]
    lacking: dict[ToolKey, Fields] = {
        "description": _without(whole, "description"),
        "parameters": _without(whole, "parameters"),
        "properties": whole | {"parameters": {"type": "object", "required": []}},
        "required": whole | {"parameters": _without(parameters, "required")},
        "parameter description": whole | {"parameters": parameters | {"properties": {KEY: {"type": "string"}}}},
    }
    needs = frozenset(key for key, function in lacking.items() if NAME not in _listed(sampler, form, function))
    with_definition = whole | {"parameters": parameters | {"$defs": {_DEFINITION: {"type": "string"}}}}
    prints_whole = not needs and _DEFINITION in _listed(sampler, form, with_definition)
    return replace(form, needs=needs, prints_whole=prints_whole)


def learn_listing(sampler: Sampler, form: ToolForm, function: Fields) -> Listing | None:
    text = _listed(sampler, form, function | {"name": NAME})
    if NAME not in text:
        return None
    return Listing(frozenset(map(int, _MARK.findall(text))), len(text))


def _listed(sampler: Sampler, form: ToolForm, function: Fields) -> str:
    return _prompt_with(sampler, [form.shaped({"type": "function", "function": function})])


def _prompt_with(sampler: Sampler, tools: list[Fields]) -> str:
    """A prompt with these tools. How the template takes a user's text is not known yet, so both ways are tried."""
    variables = {"tools": tools}
    as_string = sampler.plain(samples.USER, variables=variables)
    return as_string or sampler.plain(says("user", as_parts(ASK)), variables=variables)


def _without(fields: Fields, key: str) -> Fields:
    return {name: value for name, value in fields.items() if name != key}
