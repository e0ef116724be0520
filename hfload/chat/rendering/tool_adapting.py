"""Give tools the keys that a template cannot do without, and see that it shows their parameters."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from hfload.chat.profile.accepts import Accepts
from hfload.chat.profile.forms import SchemaPath, SchemaStep, ToolForm
from hfload.chat.request import Fields, function_of, tool_name
from hfload.errors import first_few, show
from hfload.notes import Note

_ALTERNATIVES = ("anyOf", "oneOf", "allOf")
_MAX_INLINED = 2000  # references in one tool; each can double its size
_MAX_DEPTH = 12  # of the parameters that are looked at
_MAX_PATHS = 64  # that the template is asked about for one request


class AdaptedTools(NamedTuple):
    tools: list[Fields]
    notes: list[Note]


def adapt_tools(tools: list[Fields], accepts: Accepts) -> AdaptedTools:
    form = accepts.tools
    notes: list[Note] = []
    if not form.prints_whole and accepts.takes_tools:
        tools = [_adapt_tool(tool, form, notes) for tool in tools]
        notes += _note_hidden_parameters(tools, accepts)
    return AdaptedTools([form.shaped(tool) for tool in tools], list(dict.fromkeys(notes)))


def _adapt_tool(tool: Fields, form: ToolForm, notes: list[Note]) -> Fields:
    given = function_of(tool)
    if "name" not in given:  # a built-in tool
        return tool
    function = given
    if _has_reference(function.get("parameters")):
        function = {**function, "parameters": _Inliner(function["parameters"]).inline(function["parameters"])}
        notes.append(Note("tool_adapted", "the template does not follow $ref, so tools' references were written out"))
    filled = _filled(function, form)
    if filled != function:
        notes.append(Note("tool_adapted", "the template needs keys that a tool lacks, so it got empty ones"))
        function = filled
    if function is given:
        return tool
    return function if given is tool else {**tool, "function": function}


def _filled(function: Fields, form: ToolForm) -> Fields:
    """The function with an empty value for each missing key that the template fails without."""
    if not form.needs:
        return function
    function = dict(function)
    if "description" in form.needs and function.get("description") is None:
        function["description"] = ""
    if "parameters" in form.needs and not function.get("parameters"):
        function["parameters"] = {"type": "object", "properties": {}}
    if not isinstance(function.get("parameters"), dict):
        return function

    parameters = function["parameters"] = dict(function["parameters"])
    if "properties" in form.needs:
        parameters.setdefault("properties", {})
    if "required" in form.needs:
        parameters.setdefault("required", [])
    if "parameter description" in form.needs and isinstance(parameters.get("properties"), dict):
        parameters["properties"] = {
            name: {**schema, "description": schema.get("description") or ""} if isinstance(schema, dict) else schema
            for name, schema in parameters["properties"].items()
        }
    return function


def _has_reference(schema: Any) -> bool:
    if type(schema) is dict:
        return isinstance(schema.get("$ref"), str) or any(map(_has_reference, schema.values()))
    return type(schema) is list and any(map(_has_reference, schema))


class _Inliner:
    """Replaces each {"$ref": "#/$defs/Place"} in one schema by what it points to."""

    def __init__(self, root: Fields) -> None:
        self._root = root
        self._inlined = 0

    def inline(self, schema: Any, under_way: tuple[str, ...] = ()) -> Any:
        if type(schema) is list:
            return [self.inline(item, under_way) for item in schema]
        if type(schema) is not dict:
            return schema
        reference = schema.get("$ref")
        target = self._target(reference)
        if target is None:
            is_root = schema is self._root
            keys = [key for key in schema if not (is_root and key in ("$defs", "definitions"))]
            return {key: self.inline(schema[key], under_way) for key in keys}

        beside = {key: value for key, value in schema.items() if key != "$ref"}
        self._inlined += 1
        if reference in under_way or self._inlined > _MAX_INLINED or len(under_way) >= _MAX_DEPTH:
            # A tree's node holds nodes. The inner one keeps its type and description, and no fields.
            target = {key: value for key, value in target.items() if isinstance(value, str) and key != "$ref"}
        merged = {key: value for key, value in (target | beside).items() if key not in ("$defs", "definitions")}
        return self.inline(merged, (*under_way, str(reference)))

    def _target(self, reference: Any) -> Fields | None:
        """None unless it is a pointer into this schema that leads to a schema."""
        if not isinstance(reference, str) or not reference.startswith("#"):
            return None
        target: Any = self._root
        for key in reference.split("/")[1:]:
            target = target.get(key.replace("~1", "/").replace("~0", "~")) if type(target) is dict else None
        return target if type(target) is dict else None


def _note_hidden_parameters(tools: list[Fields], accepts: Accepts) -> list[Note]:
    """Many templates print a parameter's type, and not the fields of an object or of a list's items."""
    is_shown: dict[SchemaPath, bool] = {}
    hidden = []
    for tool in tools:
        for name, path in _parameters(function_of(tool).get("parameters"), ()):
            if path not in is_shown and len(is_shown) < _MAX_PATHS:
                is_shown[path] = accepts.shows_parameter(path)
            if not is_shown.get(path, True):
                hidden.append(f"{show(name)} of {show(tool_name(tool))}")
    if not hidden:
        return []
    return [Note("parameters_hidden", f"the template does not show the parameter {first_few(hidden)}")]


def _parameters(schema: Any, path: SchemaPath) -> Iterator[tuple[str, SchemaPath]]:
    """The name of each property at any depth, with the steps that lead to it."""
    if type(schema) is not dict or len(path) >= _MAX_DEPTH:
        return
    kind = schema.get("type")
    kind = tuple(map(str, kind)) if isinstance(kind, list) else kind
    if not isinstance(kind, str | tuple):
        kind = None
    if type(schema.get("properties")) is dict:
        inner_path = (*path, SchemaStep(kind, "properties"))
        for name, inner in schema["properties"].items():
            yield name, inner_path
            yield from _parameters(inner, inner_path)
    for keyword in ("items", "additionalProperties"):
        if keyword in schema:
            yield from _parameters(schema[keyword], (*path, SchemaStep(kind, keyword)))
    for keyword in _ALTERNATIVES:
        if type(schema.get(keyword)) is list:
            for alternative in schema[keyword]:
                yield from _parameters(alternative, (*path, SchemaStep(kind, keyword)))
