"""See that a template which prints tools piece by piece takes them, and shows all that they say.

Many print a parameter's type and description, and not the fields of a list's items or the choices under anyOf. To find
out, a tool is listed with a mark in place of each name, description and choice. What is not printed is then told in
the nearest description that is:

    {"description": "On the way.", "type": "array", "items": {"properties": {"city": {"type": "string"}}}}
    {"description": "On the way. stops[].city (string).", ...}
"""

import json
from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

from hfload.chat.profile.accepts import Accepts
from hfload.chat.profile.tools import mark
from hfload.chat.request import Fields, function_of
from hfload.errors import show
from hfload.notes import Note
from hfload.schema import Schema, parts_of

# A template may take a parameter with one of these names for a keyword, as Gemma 4's does with "description".
_KEYWORDS = frozenset(
    {"type", "description", "properties", "required", "nullable", "items", "enum", "default", "title", "name", "return"}
)
_NO_TRAITS = ("type", "description", "title", "enum", "const", "required")  # they are told otherwise, or say nothing
_STEPS = {"items": "[]", "prefixItems": "[]", "additionalProperties": ".*", "patternProperties": ".*"}  # in a path


class _Part(NamedTuple):
    """A tool, or a schema at any depth in its parameters. A list of parts has each after the one that holds it."""

    fields: Fields
    path: str  # as the model is told it: "stops[].city"
    holder: int | None = None  # its place in the list
    key: str | None = None  # if it is a property
    is_required: bool = False


class _Shown(NamedTuple):
    """What a template prints of a part. What the part does not have counts as shown."""

    key: bool
    description: bool
    choices: bool


_NOTHING_SHOWN = _Shown(key=False, description=False, choices=False)


def adapt_tool(tool: Fields, accepts: Accepts, notes: dict[str, Note]) -> Fields:
    """`notes` keeps the first for each reason."""
    given = function_of(tool)
    if "name" not in given:  # a built-in tool
        return tool
    steps = {
        "does not follow $ref, so references were written out": _inlined,
        "needs keys that are missing, so empty ones were added": _filled,
        "fails on a parameter's schema, so that is told in its description": _simplified,
        "does not show all of the parameters, so the rest is told in descriptions": _described,
    }
    function = given
    for reason, step in steps.items():
        changed = step(function, accepts)
        if changed != function:
            notes.setdefault(reason, Note("tool_adapted", f"the template {reason}, as for {show(given['name'])}"))
            function = changed
    if function is given:
        return tool
    return function if given is tool else {**tool, "function": function}


def _inlined(function: Fields, accepts: Accepts) -> Fields:
    if not function.get("parameters"):
        return function
    return {**function, "parameters": Schema(function["parameters"]).inlined()}


def _filled(function: Fields, accepts: Accepts) -> Fields:
    """The function with an empty value for each missing key that the template fails without."""
    form = accepts.tools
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


def _simplified(function: Fields, accepts: Accepts) -> Fields:
    """Each parameter that the template fails on keeps a type and a description, which tells all the rest.

    gpt-oss's template fails on an enum whose default is a number, and Hermes' on a list that does not state its items.
    """
    parameters = function.get("parameters")
    if not isinstance(parameters, dict) or accepts.listing(function) is not None:
        return function

    def takes(key: str, schema: Fields) -> bool:
        alone = {**parameters, "properties": {key: schema}, "required": []}
        return accepts.listing({**function, "parameters": alone}) is not None

    properties = parameters.get("properties")
    if not isinstance(properties, dict):
        return function
    simple = dict(properties)
    for key, schema in properties.items():
        if takes(key, schema):
            continue
        schema = schema if isinstance(schema, dict) else {}  # `true` allows any value
        parts = _parts([_Part(schema, key, key=key)])
        told = [_told(part, _NOTHING_SHOWN) for part in parts]
        plain_types = [*sorted(Schema(schema).types - {"null"}), "string"]
        candidates = [{"type": name, "description": " ".join(filter(None, told))} for name in plain_types]
        simple[key] = next((candidate for candidate in candidates if takes(key, candidate)), schema)
    return {**function, "parameters": {**parameters, "properties": simple}}


def _described(function: Fields, accepts: Accepts) -> Fields:
    """The function with all that the template hides told in descriptions that it shows."""
    if not isinstance(function.get("parameters"), dict):
        return function
    shown = _what_is_shown(function, accepts)
    if all(map(all, shown)):
        return function

    parts = _parts_of_a_copy(function)
    tellers: list[_Part] = []  # for each part, the nearest one whose description is printed
    for part, part_shown in zip(parts, shown, strict=True):
        has_place = part_shown.description and _description(part.fields)
        teller = part if has_place or part.holder is None else tellers[part.holder]
        tellers.append(teller)
        if not all(part_shown):
            told = _told_choices(part) if teller is part and part_shown.key else _told(part, part_shown)
            teller.fields["description"] = f"{_as_sentence(_description(teller.fields))} {told}".strip()
    return parts[0].fields


def _what_is_shown(function: Fields, accepts: Accepts) -> list[_Shown]:
    """For each part of the function. Empty if the template fails on it."""
    parts = _parts_of_a_copy(function)
    sample = parts[0].fields
    numbers = map(mark, count())
    marks = [_put_marks(part, parts, numbers) for part in parts]
    listing = accepts.listing(sample)
    if listing is None:
        return []

    shown = []
    for part, (key_marks, description_marks, choice_marks) in zip(parts, marks, strict=True):
        key_is_shown = listing.marks.issuperset(key_marks)
        if part.key in _KEYWORDS and part.holder is not None:  # it kept its name, so see what changes without it
            holder = parts[part.holder].fields
            properties = holder["properties"]
            holder["properties"] = {key: schema for key, schema in properties.items() if key != part.key}
            key_is_shown = accepts.listing(sample) != listing
            holder["properties"] = properties
        printed = listing.marks
        shown.append(_Shown(key_is_shown, printed.issuperset(description_marks), printed.issuperset(choice_marks)))
    return shown


def _put_marks(part: _Part, parts: list[_Part], numbers: Iterator[int]) -> tuple[list[int], list[int], list[int]]:
    """Put marks in place of the part's key, description and choices, and return those of each."""
    fields = part.fields
    key_marks = []
    if part.key is not None and part.key not in _KEYWORDS and part.holder is not None:
        key_marks.append(next(numbers))
        holder = parts[part.holder].fields
        holder["properties"][f"zq{key_marks[0]}"] = holder["properties"].pop(part.key)
        if part.is_required:
            holder["required"][holder["required"].index(part.key)] = f"zq{key_marks[0]}"

    description_marks = []
    if _description(fields) or part.holder is None:
        description_marks.append(next(numbers))
        fields["description"] = f"Zq{description_marks[0]}"

    choice_marks = []

    def marked(choice: Any) -> Any:
        if type(choice) not in (str, int, float):
            return choice
        choice_marks.append(next(numbers))
        return f"Zq{choice_marks[-1]}" if isinstance(choice, str) else choice_marks[-1]

    if isinstance(fields.get("enum"), list):
        fields["enum"] = [marked(choice) for choice in fields["enum"]]
    elif "const" in fields:
        fields["const"] = marked(fields["const"])
    return key_marks, description_marks, choice_marks


def _parts_of_a_copy(function: Fields) -> list[_Part]:
    copy = json.loads(json.dumps(function))  # unlike deepcopy, it parts what one reference was written out to
    return _parts([_Part(copy, ""), _Part(copy["parameters"], "", holder=0)], start=1)


def _parts(parts: list[_Part], start: int = 0) -> list[_Part]:
    """These parts, and then all that the one at `start` holds."""
    holder = parts[start]
    required = holder.fields.get("required")
    for keyword, key, fields in parts_of(holder.fields):
        if keyword == "properties":
            is_required = isinstance(required, list) and key in required
            part = _Part(fields, f"{holder.path}.{key}".removeprefix("."), start, key, is_required)
        else:
            part = _Part(fields, holder.path + _STEPS.get(keyword, ""), start)
        parts.append(part)
        _parts(parts, len(parts) - 1)
    return parts


def _told(part: _Part, shown: _Shown) -> str:
    """A part in words, less the description and the choices where those are shown.

    >>> age = _Part({"type": "integer", "minimum": 0, "description": "In years"}, "pet.age", key="age")
    >>> _told(age, _NOTHING_SHOWN)
    'pet.age (integer, minimum 0): In years.'
    """
    fields = part.fields
    traits = [" or ".join(sorted(Schema(fields).types)), "required" if part.is_required else ""]
    for keyword, value in fields.items():
        if keyword == "default" or (keyword not in _NO_TRAITS and type(value) in (str, int, float)):
            traits.append(f"{keyword} {_as_json(value)}")
    listed = ", ".join(filter(None, traits))
    name = f"{part.path} ({listed})" if listed else part.path
    description = "" if shown.description else _as_sentence(_description(fields))
    said = f"{description} {'' if shown.choices else _told_choices(part)}".strip()
    if not part.path:
        return said
    return f"{name}: {said}" if said else f"{name}."


def _told_choices(part: _Part) -> str:
    choices = part.fields.get("enum")
    if not isinstance(choices, list):
        choices = [part.fields["const"]] if "const" in part.fields else []
    return f"Choices: {', '.join(map(_as_json, choices))}." if choices else ""


def _description(fields: Fields) -> str:
    description = fields.get("description")
    return description.strip() if isinstance(description, str) else ""


def _as_sentence(text: str) -> str:
    return f"{text}." if text[-1:].isalnum() else text


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
