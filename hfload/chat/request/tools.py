"""Read a request's tools and documents. Every kind of tool that a client can run becomes a plain function."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from hfload.chat.request.built_in_tools import CLIENT_TOOLS, UNSUPPORTED_TOOLS, family_of, is_hosted
from hfload.chat.request.plain_data import (
    MAX_TOOLS,
    Fields,
    as_dict,
    as_list,
    checked_data,
    fields_of,
    present_fields,
    too_many,
    unshared,
)
from hfload.errors import ArgumentError, MessageError, show
from hfload.notes import Note

_OTHER_NAMES_FOR_PARAMETERS = ("input_schema", "inputSchema")  # Anthropic's and MCP's
_EXAMPLES = "input_examples"  # Anthropic's
_FUNCTION_KEYS = ("name", "description", "parameters")
# What those APIs tell a server or a client's interface about a tool.
_NOT_FOR_THE_MODEL = frozenset(
    {
        *("type", "defer_loading", "allowed_callers", "output_schema", "async"),  # Responses
        *("cache_control", "eager_input_streaming"),  # Anthropic
        *("title", "annotations", "outputSchema", "icons", "execution", "meta", "_meta"),  # MCP
    }
)
_FREEFORM_PARAMETERS = {
    "type": "object",
    "properties": {"input": {"type": "string", "description": "The tool's whole input, as plain text"}},
    "required": ["input"],
}


class ToolOrigin(NamedTuple):
    """What the request called a function that the model sees, so that an answer can say it the same way."""

    kind: str  # "function", "custom", "tool_search", "shell", "local_shell" or "apply_patch"
    name: str
    namespace: str | None = None
    strict: bool = False


class _Namespace(NamedTuple):
    name: str
    description: str
    is_deferred: bool


@dataclass(slots=True)
class _Tool:
    name: str  # as the model sees it
    schema: Fields  # it shares its values with the caller's
    origin: ToolOrigin
    where: str
    namespace: _Namespace | None
    is_shown_in_result: bool = False


class Toolbox:
    """The tools of one request, which its history may add to, load and take away.

    A function goes by its own name, or by "namespace__name" if another has that name already. A body's tools are all
    spelled in one way. A program's own keep their spelling if it is one that transformers takes.
    """

    def __init__(self, *, is_body: bool = False) -> None:
        self.is_body = is_body
        self.notes: list[Note] = []
        self.hosted: list[str] = []  # the types and names of the tools that are left out
        self._offered: dict[int, _Tool] = {}  # by their `id`, since a program may offer two under one name
        self._held_back: dict[str, _Tool] = {}  # deferred or withdrawn, by the name that the model would see
        self._tools: dict[str, _Tool] = {}
        self._names: dict[tuple[str | None, str], str] = {}  # by namespace and own name
        self._count = 0
        self.brought: list[str] = []  # the names of the tools that the history adds, or that a search in it found

    @property
    def offers_any(self) -> bool:
        return bool(self._offered)

    def has(self, name: str) -> bool:
        return name in self._tools

    def name_for(self, name: str, namespace: Any = None) -> str:
        """The name that the model knows a tool by."""
        return self._names.get((namespace if isinstance(namespace, str) else None, name), name)

    def names_in(self, namespace: Any) -> list[str]:
        return [name for name, tool in self._tools.items() if tool.origin.namespace == namespace]

    def declare(self, tools: Iterable[Any]) -> None:
        """Take the request's own list."""
        for index, tool in enumerate(as_list(tools, "tools", "a list of schemas or functions")):
            self._add(tool, f"tools[{index}]" if self.is_body else f"tool {index}")

    def add(self, tools: Any, where: str, *, deferred: bool = False) -> list[str]:
        """Take tools that the history brings, each in the place of any earlier definition. Returns their names."""
        names = []
        for index, tool in enumerate(as_list(tools, f"{where}: tools", "a list of tools")):
            names += self._add(tool, f"{where}: tool {index}", replaces=True, deferred=deferred)
        self.brought += names
        return names

    def load(self, name: str, *, is_shown_in_result: bool = False) -> None:
        """Offer a tool that was held back, after those that are offered already."""
        if tool := self._held_back.pop(name, None):
            tool.is_shown_in_result = is_shown_in_result
            self._offered[id(tool)] = tool

    def withdraw(self, names: Iterable[str] | None = None) -> None:
        """Stop offering these tools, or all."""
        for name in [tool.name for tool in self._offered.values()] if names is None else names:
            if tool := self._tools.get(name):
                self._held_back[name] = tool
                self._offered.pop(id(tool), None)

    def leave_out(self, kind: str, where: str, name: Any = None) -> None:
        self.hosted += [kind, name] if isinstance(name, str) else [kind]
        text = f"{where} is the hosted tool {show(kind)}, which is left out, since only its API's own server can run it"
        if kind.startswith("tool_search"):
            text += "; a deferred tool is shown only once a search of the client's names it"
        self.notes.append(Note("hosted_tool_left_out", text))

    def origins(self) -> dict[str, ToolOrigin]:
        return {name: tool.origin for name, tool in self._tools.items() if name not in self._held_back}

    def offered(self, strings: list[str]) -> list[Fields]:
        """A copy of each tool that the model is to see."""
        copies = []
        described: set[str] = set()  # the namespaces whose description an earlier tool has
        for tool in self._offered.values():
            copy: Fields = checked_data(tool.schema, strings, tool.where)
            function = function_of(copy)
            if "name" in function:
                function["name"] = unshared(function["name"])
            if tool.namespace:
                about = "" if tool.namespace.name in described else tool.namespace.description
                described.add(tool.namespace.name)
                line = f"Namespace: {tool.namespace.name}. {about}".rstrip()
                function["description"] = f"{function['description']}\n\n{line}".lstrip()
                strings.append(function["description"])
            if tool.is_shown_in_result:
                function["defer_loading"] = True
            copies.append(copy)
        return copies

    def _add(
        self,
        given: Any,
        where: str,
        namespace: _Namespace | None = None,
        *,
        replaces: bool = False,
        deferred: bool = False,
    ) -> list[str]:
        self._count += 1
        if self._count > MAX_TOOLS:
            raise too_many("tools", MAX_TOOLS)
        tool = given if type(given) is dict else _as_schema(given, where)
        if tool.get("type") == "namespace" and namespace is None:
            namespace = _read_namespace(tool, where)
            names = []
            for index, member in enumerate(as_list(tool.get("tools"), f"{where}: tools", "a list of tools")):
                names += self._add(member, f"{where}: tool {index}", namespace, replaces=replaces, deferred=deferred)
            return names

        read = self._as_function(tool, where, is_respelled=self.is_body or namespace is not None)
        if read is None:
            return []
        kind, schema = read
        own_name = tool_name(schema)
        if not own_name:
            raise MessageError(f"{where} has no name; pass {{'type': 'function', 'function': {{'name': ...}}}}")
        origin = ToolOrigin(kind, own_name, namespace.name if namespace else None, _is_set("strict", tool))
        known_name = self._names.get((origin.namespace, own_name))
        name = known_name or self._new_name(origin)
        if namespace or name != own_name:
            rest = {key: value for key, value in function_of(schema).items() if key != "name"}
            schema = {"type": "function", "function": {"name": name, "description": "", **rest}}

        if replaces and known_name:
            known = self._tools[name]
            known.schema, known.origin, known.where = schema, origin, where
            return [name]
        added = self._tools[name] = _Tool(name, schema, origin, where, namespace)
        if deferred or _is_set("defer_loading", tool) or (namespace and namespace.is_deferred):
            self._held_back[name] = added
        else:
            self._offered[id(added)] = added
        return [name]

    def _new_name(self, origin: ToolOrigin) -> str:
        name = origin.name
        while name in self._tools:
            name = f"{(origin.namespace or 'functions').rstrip('_')}__{name}"
        self._names[origin.namespace, origin.name] = name
        return name

    def _as_function(self, tool: Fields, where: str, *, is_respelled: bool) -> tuple[str, Fields] | None:
        """The tool's kind, and the tool in the shape of Chat Completions. None for a hosted one."""
        kind = tool.get("type")
        function = function_of(tool)
        if function is tool and "function" in tool:
            function = as_dict(tool["function"]) or tool
            tool = tool if function is tool else {**tool, "function": function}
        is_foreign = not function.keys().isdisjoint(_OTHER_NAMES_FOR_PARAMETERS)
        if kind is None or kind == "function" or is_foreign or function is not tool:
            is_flat = function is tool and kind == "function"  # Responses
            if not (is_respelled or is_foreign or is_flat or _is_set("defer_loading", tool)):
                return "function", tool
            is_bare = function is tool and kind is None and not is_foreign  # which transformers also takes
            function = self._respelled(function, where)
            return "function", function if is_bare else _wrapped(function)
        if kind == "custom":
            return kind, _wrapped(_freeform_function(fields_of(tool.get("custom")) or fields_of(tool)))

        family = family_of(kind)
        if not self.is_body and list(tool) == ["type"] and family not in CLIENT_TOOLS:
            return "function", tool  # Functionary's template knows {"type": "code_interpreter"}
        if is_hosted(family, tool):
            self.leave_out(family, where, tool.get("name"))
            return None
        if family in CLIENT_TOOLS:
            own = {key: tool[key] for key in (*_FUNCTION_KEYS, _EXAMPLES) if tool.get(key)}
            function = self._respelled({"name": family, **CLIENT_TOOLS[family], **own}, where)
            is_plain_call = "name" in tool  # Anthropic's are called as any function is
            return "function" if is_plain_call else family, _wrapped(function)
        if not self.is_body and family not in UNSUPPORTED_TOOLS:
            return "function", tool
        reason = "only its vendor's models know how to call it" if family in UNSUPPORTED_TOOLS else "it is not known"
        raise ArgumentError(f"{where} has the type {show(kind)}, and {reason}; describe the tool as a function")

    def _respelled(self, given: Fields, where: str) -> Fields:
        """A function with its keys under Chat Completions' names and in its order, and none that is null."""
        if tuple(given) == _FUNCTION_KEYS and given["description"] is not None and given["parameters"] is not None:
            return given
        given = present_fields(given, where, "a tool whose keys are text")
        function = {key: given[key] for key in _FUNCTION_KEYS if key in given}
        for key in _OTHER_NAMES_FOR_PARAMETERS:
            if key in given:
                function.setdefault("parameters", given[key])
        for key in sorted(given):
            is_for_a_server = key in _NOT_FOR_THE_MODEL or (key == "strict" and self.is_body)
            if not is_for_a_server and key not in _OTHER_NAMES_FOR_PARAMETERS:
                function[key] = given[key]
        if examples := function.pop(_EXAMPLES, None):  # no template has a place for them
            line = f"Example arguments: {json.dumps(checked_data(examples, [], where), ensure_ascii=False)}"
            description = f"{function.get('description', '')}\n\n{line}".lstrip()
            return self._respelled(function | {"description": description}, where)
        return function


def _wrapped(function: Fields) -> Fields:
    return {"type": "function", "function": function}


def _is_set(flag: str, tool: Fields) -> bool:
    """Whether the tool, or the function inside it, has this flag."""
    inner = tool.get("function")
    return tool.get(flag) is True or (type(inner) is dict and inner.get(flag) is True)


def _read_namespace(tool: Fields, where: str) -> _Namespace:
    name = tool.get("name")
    description = tool.get("description") or ""
    if not name or not isinstance(name, str) or not isinstance(description, str):
        raise MessageError(f"{where} is a namespace; give it a name and a description that are text")
    return _Namespace(name, description, _is_set("defer_loading", tool))


def _freeform_function(custom: Fields) -> Fields:
    """OpenAI's tool that takes any text, as a function of one string. Its grammar follows its description."""
    format = fields_of(custom.get("format"))
    grammar = fields_of(format.get("grammar")) or format  # Chat Completions nests what Responses does not
    paragraphs = [custom.get("description")]
    if "definition" in grammar:
        paragraphs.append(
            f"The input must match this {grammar.get('syntax', 'lark')} grammar:\n{grammar['definition']}"
        )
    description = "\n\n".join(str(paragraph) for paragraph in paragraphs if paragraph)
    return {"name": custom.get("name"), "description": description, "parameters": _FREEFORM_PARAMETERS}


def read_tools(tools: Iterable[Any], strings: list[str]) -> list[Fields]:
    """A copy of each tool's schema, spelled as the caller has it. A Python function gives its schema."""
    copies = []
    for index, tool in enumerate(as_list(tools, "tools", "a list of schemas or functions")):
        copies.append(checked_data(_as_schema(tool, f"tool {index}"), strings, f"tool {index}"))
    return copies


def _as_schema(tool: Any, where: str) -> Fields:
    if isinstance(tool, Mapping):
        return dict(tool)
    if as_dict(tool) is not None:
        # An SDK object lists its unset options, such as `strict`, which the prompt should not.
        fields = fields_of(tool)
        if function := fields_of(fields.get("function")):
            fields["function"] = function
        return fields
    if callable(tool):
        from hfload.chat.request.functions import function_schema

        return function_schema(tool)
    raise MessageError(f"{where} is {show(tool)}; pass a JSON schema as a dict, or a Python function")


def function_of(tool: Fields) -> Fields:
    """The tool without OpenAI's {"type": "function", "function": ...} around it, if it has that."""
    inner = tool.get("function")
    return inner if type(inner) is dict else tool


def tool_name(tool: Fields) -> str | None:
    """The tool's name. A built-in one, such as {"type": "code_interpreter"}, goes by its type."""
    function = function_of(tool)
    if "name" in function:
        name = function["name"]
    elif tool.get("type") != "function":
        name = tool.get("type")
    else:
        return None
    return name if isinstance(name, str) else None


def parameters_by_name(tools: Any) -> dict[str, Any]:
    """The schema of each tool's arguments, under any API's key, or None. The tools need not have been read yet."""
    if not isinstance(tools, list):
        return {}
    return {tool_name(tool) or "": _declared_parameters(tool) for tool in tools if isinstance(tool, dict)}


def _declared_parameters(tool: Fields) -> Any:
    function = function_of(tool)
    for key in ("parameters", *_OTHER_NAMES_FOR_PARAMETERS):
        if function.get(key):
            return function[key]
    return None


def read_documents(documents: Iterable[Any], strings: list[str]) -> list[Fields]:
    """A copy of each document."""
    copies: list[Any] = checked_data(as_list(documents, "documents", "a list of dicts"), strings, "documents")
    for index, document in enumerate(copies):
        if type(document) is not dict:
            raise MessageError(
                f"document {index} is {show(document)}; pass a dict, such as {{'title': ..., 'text': ...}}"
            )
    return copies
