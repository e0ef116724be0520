"""Learn how a template lists tools."""

from dataclasses import replace

from hfload.chat.profile import samples
from hfload.chat.profile.forms import SchemaPath, ToolForm, ToolKey
from hfload.chat.profile.sampler import Sampler
from hfload.chat.profile.samples import ABOUT, ASK, KEY, NAME, says
from hfload.chat.request import Fields, as_parts

_HIDDEN = "zqhidden"  # the name of a parameter that is deep in a schema
_PARAMETER = {"type": "string", "description": "Zqfield"}


def learn_tool_form(sampler: Sampler) -> ToolForm:
    functions = [tool["function"] for tool in samples.TOOLS]
    wrapped = _listing(sampler, samples.TOOLS)
    bare = _listing(sampler, functions)
    form = ToolForm(takes_wrapped=NAME in wrapped and KEY in wrapped, takes_bare=NAME in bare and KEY in bare)
    if not form.takes_wrapped and not form.takes_bare:
        return form

    def shows(word: str, function: Fields) -> bool:
        return word in _listing(sampler, [form.shaped({"type": "function", "function": function})])

    whole = functions[0]
    parameters = whole["parameters"]
    lacking: dict[ToolKey, Fields] = {
        "description": _without(whole, "description"),
        "parameters": _without(whole, "parameters"),
        "properties": whole | {"parameters": {"type": "object", "required": []}},
        "required": whole | {"parameters": _without(parameters, "required")},
        "parameter description": whole | {"parameters": parameters | {"properties": {KEY: {"type": "string"}}}},
    }
    needs = frozenset(key for key, function in lacking.items() if not shows(NAME, function))
    with_definition = whole | {"parameters": parameters | {"$defs": {_HIDDEN: _PARAMETER}}}
    return replace(form, needs=needs, prints_whole=not needs and shows(_HIDDEN, with_definition))


def shows_parameter(sampler: Sampler, form: ToolForm, path: SchemaPath) -> bool:
    """Whether the template prints the name of a property that these steps lead to."""
    schema: Fields = _PARAMETER
    name = _HIDDEN
    for kind, keyword in reversed(path):
        outer: Fields = {"description": "Zqfield"}
        if kind is not None:
            outer["type"] = list(kind) if isinstance(kind, tuple) else kind
        if keyword == "properties":
            outer |= {keyword: {name: schema}, "required": []}
            name = KEY
        elif keyword.endswith("Of"):
            outer[keyword] = [schema]
        else:
            outer[keyword] = schema
        schema = outer
    tool = {"type": "function", "function": {"name": NAME, "description": ABOUT, "parameters": schema}}
    return _HIDDEN in _listing(sampler, [form.shaped(tool)])


def _listing(sampler: Sampler, tools: list[Fields]) -> str:
    """A prompt with these tools. How the template takes a user's text is not known yet, so both ways are tried."""
    variables = {"tools": tools}
    as_string = sampler.render(samples.USER, variables=variables)
    return as_string or sampler.render(says("user", as_parts(ASK)), variables=variables)


def _without(fields: Fields, key: str) -> Fields:
    return {name: value for name, value in fields.items() if name != key}
