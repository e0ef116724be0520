"""The tools that an API names by a type alone, because its vendor's models were trained on them."""

import re
from typing import Any

from hfload.chat.request.plain_data import Fields

_VERSION = re.compile(r"_\d{4}_?\d\d_?\d\d$")

# The API's own server runs these.
_HOSTED_TOOLS = frozenset(
    {
        *("web_search", "web_search_preview", "web_fetch", "file_search", "x_search", "image_generation", "clock"),
        *("code_interpreter", "code_execution", "programmatic_tool_calling", "advisor", "mcp", "mcp_toolset"),
        *("tool_search_tool_bm25", "tool_search_tool_regex"),
    }
)
# The client runs these, but their actions are too many, or too tied to one model's sight, to describe here.
UNSUPPORTED_TOOLS = frozenset(
    {"computer", "computer_use", "computer_use_preview", "computer_toolset", "browser_toolset", "video_read"}
)


def _function(description: str, required: list[str], **properties: Fields) -> Fields:
    parameters = {"type": "object", "properties": properties, "required": required}
    return {"description": description, "parameters": parameters}


def _of(kind: str, description: str, **rest: Any) -> Fields:
    return {"type": kind, "description": description, **rest}


_STRINGS = {"type": "string"}
_FILE_EDITS = {
    "path": _of("string", "The path of the file or directory"),
    "view_range": _of("array", "For view: the first and last line, counted from 1", items={"type": "integer"}),
    "file_text": _of("string", "For create: all that the file is to hold"),
    "old_str": _of("string", "For str_replace: text that occurs exactly once in the file"),
    "new_str": _of("string", "For str_replace: the text to put in its place"),
    "insert_line": _of("integer", "For insert: the line after which to insert, or 0 for the start"),
    "insert_text": _of("string", "For insert: the text to insert"),
}

# The client runs these. Each is offered as a function whose arguments are those that the client expects.
CLIENT_TOOLS: dict[str, Fields] = {
    # OpenAI's
    "tool_search": _function(
        "Search for more tools. Those that are found can then be called.",
        ["query"],
        query=_of("string", "What the tools should do"),
    ),
    "shell": _function(
        "Run shell commands, one after another.",
        ["commands"],
        commands=_of("array", "The command lines", items=_STRINGS),
        timeout_ms=_of("integer", "The most milliseconds to wait"),
        max_output_length=_of("integer", "The most characters of output to return"),
    ),
    "local_shell": _function(
        "Run a program.",
        ["command"],
        command=_of("array", "The program and its arguments", items=_STRINGS),
        working_directory=_of("string", "Where to run it"),
        timeout_ms=_of("integer", "The most milliseconds to wait"),
    ),
    "apply_patch": _function(
        "Create, change or delete one file.",
        ["type", "path"],
        type=_of("string", "What to do", enum=["create_file", "update_file", "delete_file"]),
        path=_of("string", "The file's path"),
        diff=_of(
            "string",
            "For create_file: each line of the file after a '+'. For update_file: hunks that start with a line '@@', "
            "in which each line starts with ' ' if it stays, '-' if it goes or '+' if it is new.",
        ),
    ),
    # Anthropic's
    "bash": _function(
        "Run a command in a bash session that keeps its state between calls.",
        [],
        command=_of("string", "The command line"),
        restart=_of("boolean", "True to start a new session in place of running a command"),
    ),
    "text_editor": _function(
        "View, create and edit text files.",
        ["command", "path"],
        command=_of("string", "What to do", enum=["view", "create", "str_replace", "insert"]),
        **_FILE_EDITS,
    ),
    "memory": _function(
        "Keep notes between conversations, as files under /memories.",
        ["command"],
        command=_of("string", "What to do", enum=["view", "create", "str_replace", "insert", "delete", "rename"]),
        **_FILE_EDITS,
        old_path=_of("string", "For rename: the present path"),
        new_path=_of("string", "For rename: the new path"),
    ),
    "wait": _function(
        "Wait until a call that is still running has a result.",
        [],
        timeout_seconds=_of("integer", "The most seconds to wait"),
    ),
}


def family_of(kind: Any) -> str:
    """A tool's type without its version.

    >>> family_of("web_search_20250305"), family_of("web_search_2025_08_26")
    ('web_search', 'web_search')
    """
    return _VERSION.sub("", str(kind))


def is_hosted(family: str, tool: Fields) -> bool:
    """Whether the API's server would run the tool. For some of OpenAI's, the tool says who does."""
    if family in ("tool_search", "video_read"):
        return tool.get("execution") != "client"
    if family == "shell":
        environment = tool.get("environment")
        return isinstance(environment, dict) and environment.get("type") != "local"
    return family in _HOSTED_TOOLS
