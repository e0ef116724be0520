"""The other names and shapes under which a message's role, keys and calls come, and their usual ones."""

from typing import Any

from hfload.chat.request.dialects import ARGUMENT_KEYS
from hfload.chat.request.expected import Expected
from hfload.chat.request.form import MEDIA_KEYS, PARAGRAPH, REASONING_FIELDS, ROLES, USUAL_KEYS, joined_contents
from hfload.chat.request.plain_data import (
    Fields,
    as_dict,
    as_list,
    checked_data,
    fields_of,
    parsed_json,
    present_fields,
)
from hfload.chat.request.tools import Toolbox
from hfload.chat.request.training import take_flag
from hfload.errors import MessageError, TooLongError, choices, nearest, show

_KNOWN_KEYS = {
    *USUAL_KEYS,
    *REASONING_FIELDS,
    *("id", "type", "eot", "ipython", "tools", "prefix", "partial", "is_error", "reasoning_details"),
}
# What SDKs and gateways add to a message that they return, and a client sends back.
_SDK_KEYS = ("annotations", "parsed", "provider_specific_fields", "extra_content", "cache_control", "status", "index")
_KEYS_THAT_HFLOAD_READS = frozenset({*USUAL_KEYS, *REASONING_FIELDS, *MEDIA_KEYS, "prefix", "partial", "is_error"})
_UNNAMED = "unknown"  # the name of a call that a model wrote without one
_CALL_KEYS = frozenset({"id", "type", "function", "index"})  # a client that gathers a stream keeps the index
_FUNCTION_KEYS = frozenset({"name", "arguments"})
_NEAR_MISS = 0.8  # how alike a key must be to "tool_calls" or "content" to count as a misspelling of it
_LONGEST_MISSPELLING = 20
# What other formats call a role. They are only suggested: such a message has other misnamed keys too.
_ROLE_HINTS = {"human": "user", "gpt": "assistant", "model": "assistant", "bot": "assistant", "ai": "assistant"}


def read_role(fields: Fields, where: str, expected: Expected) -> str:
    if "role" not in fields:
        raise MessageError(f"{where} has no 'role', only {show(list(fields))}; give it one of {', '.join(ROLES)}")
    role: str = checked_data(fields["role"], [], where)
    if role in ROLES:
        return role
    if role == "ipython":  # Llama 3's and torchtune's name
        return "tool"
    known = [*ROLES, *sorted(set(expected.roles()) - set(ROLES))]
    if role in known:
        return role
    if role == "function":  # OpenAI's name before tools
        return "tool"
    hint = _ROLE_HINTS.get(str(role).lower(), str(role)[:_LONGEST_MISSPELLING])
    raise MessageError(f"{where} has the unknown role {show(role)}; {choices(hint, known)}")


def settle_keys(fields: Fields, where: str, expected: Expected, *, is_body: bool) -> None:
    """Give each of a message's fields its usual name. A body's loses those that nothing would read."""
    for key in _SDK_KEYS:
        if key in fields and (is_body or not fields[key] or "content" not in fields):
            del fields[key]
    _settle_aliases(fields, where)
    _refuse_misnamed_keys(fields, where, is_body)
    if is_body:
        for key in fields.keys() - set(USUAL_KEYS):
            is_bookkeeping = key == "type" or (key == "id" and (fields["role"] != "tool" or "tool_call_id" in fields))
            is_read = key in _KEYS_THAT_HFLOAD_READS or (key in expected.source and not is_bookkeeping)
            if not is_read or _is_empty(fields[key]):
                del fields[key]


def _settle_aliases(fields: Fields, where: str) -> None:
    """Where a field has several names, do not let one hide another."""
    refusal = fields.pop("refusal", None)
    if isinstance(refusal, str) and refusal not in ("", fields.get("content")):
        said = fields.get("content", "")
        if not isinstance(said, str):
            said = as_list(said, f"{where}: content", "a string or a list of parts")
        fields["content"] = joined_contents([said, refusal]) if isinstance(said, str) else [*said, refusal]
    if fields["role"] == "assistant" and "id" in (audio := fields_of(fields.get("audio"))):  # OpenAI's spoken reply
        del fields["audio"]
        fields["content"] = fields.get("content") or audio.get("transcript") or "[A spoken reply is left out here.]"

    for alias in ("thinking", "reasoning"):
        if "reasoning_content" in fields and not fields["reasoning_content"] and fields.get(alias):
            fields["reasoning_content"] = fields[alias]
    details = fields.get("reasoning_details") or fields.pop("thinking_blocks", None)  # OpenRouter's and LiteLLM's
    if isinstance(details, list) and not any(fields.get(key) for key in REASONING_FIELDS):
        found = [
            block.get("text") or block.get("summary") or block.get("thinking") for block in map(fields_of, details)
        ]
        if texts := [text for text in found if isinstance(text, str)]:
            fields["reasoning_content"] = PARAGRAPH.join(texts)

    legacy_call = fields.pop("function_call", None)
    if legacy_call and not fields.get("tool_calls"):
        fields["tool_calls"] = [legacy_call]
    elif legacy_call:  # some clients repeat a call there
        calls = as_list(fields["tool_calls"], f"{where}: tool_calls", "a list of calls")
        if _called(legacy_call, where) not in [_called(call, where) for call in calls]:
            raise MessageError(f"{where} has a function_call beside other tool_calls; put all its calls in tool_calls")


def _refuse_misnamed_keys(fields: Fields, where: str, is_body: bool) -> None:
    """No template reads "toolCalls" or "contents", so what they hold would vanish."""
    filled = [key for key, value in fields.items() if not _is_empty(value)]
    is_reply = fields["role"] == "assistant"
    lacks_calls = is_reply and "tool_calls" not in filled
    says_nothing = "content" not in fields and not {"tool_calls", *REASONING_FIELDS}.intersection(filled)
    for key in filled:
        if key in _KNOWN_KEYS:
            continue
        if lacks_calls and isinstance(fields[key], list | dict) and _misspells(key, "tool_calls"):
            raise MessageError(f"{where} has {key!r}, which no template reads; rename the key to 'tool_calls'")
        may_be_an_empty_reply = is_body and is_reply and not _misspells(key, "content")
        if says_nothing and not may_be_an_empty_reply:
            raise MessageError(f"{where} has {show(key)} but no 'content' or 'tool_calls'; rename the key")


def _misspells(key: str, known: str) -> bool:
    return len(key) <= _LONGEST_MISSPELLING and nearest(key, [known], _NEAR_MISS) is not None


def _is_empty(value: Any) -> bool:
    return isinstance(value, str | list | dict) and not value


# Calls


def is_usual_call(call: Any) -> bool:
    """Whether it is {"id": "1", "type": "function", "function": {"name": "f", "arguments": ...}}."""
    if type(call) is not dict or not _CALL_KEYS.issuperset(call) or call.get("type") != "function":
        return False
    if call.get("id", "") is None or call.get("index", 0) is None:
        return False
    function = call.get("function")
    if type(function) is not dict or function.keys() != _FUNCTION_KEYS:
        return False
    return type(function["name"]) is str and function["name"] != "" and function["arguments"] is not None


def as_usual_call(given: Any, where: str, toolbox: Toolbox, is_history: bool) -> Fields:
    """A call of any other shape, with a function that has a name and arguments."""
    call = present_fields(given, where, "{'type': 'function', 'function': {'name': ..., 'arguments': ...}}")
    if "custom" in call and "function" not in call:  # that of a freeform tool
        custom = present_fields(call.pop("custom"), where, "a name and an input")
        call["type"] = "function"
        call["function"] = {"name": custom.get("name"), "arguments": {"input": custom.get("input", "")}}
    if "function" not in call:  # {"name": "f", "args": {...}}
        call["function"] = {key: call.pop(key) for key in ("name", *ARGUMENT_KEYS) if key in call}
    function = call["function"] = present_fields(call["function"], where, "a function with a name and arguments")
    if function.keys().isdisjoint(ARGUMENT_KEYS):  # {"function": {"name": "f"}, "arguments": {...}}
        function |= {key: call.pop(key) for key in ARGUMENT_KEYS if key in call}

    name = function.get("name") or (_UNNAMED if is_history else None)
    if not isinstance(name, str):
        raise MessageError(f"{where} has no function name; pass one under function.name")
    function["name"] = toolbox.name_for(checked_data(name, [], where), call.pop("namespace", None))
    if "arguments" not in function:
        function["arguments"] = _take_arguments(function, where)
    if take_flag(call, where) is False:
        raise MessageError(f"{where} is flagged as not trained, which only a whole reply can be; flag the message")
    return call if "type" in call else {"type": "function", **call}


def _take_arguments(function: Fields, where: str) -> Any:
    """Remove and return the arguments that stand under another name. A call may have none."""
    for key in ARGUMENT_KEYS:
        if key in function:
            return function.pop(key)
    for key, value in function.items():
        if key not in ("name", "description") and isinstance(value, dict | str) and value:
            raise MessageError(f"{where} has {key!r} but no 'arguments'; rename the key")
    return {}


def parsed_arguments(given: Any, strings: list[str], where: str) -> Fields | None:
    """A copy of the object that the arguments are, or are the JSON text of. None if they are neither."""
    if not isinstance(given, str):
        fields = given if type(given) is dict else as_dict(given)
        return None if fields is None else checked_data(fields, strings, where)
    try:
        parsed = parsed_json(given)
        if type(parsed) is str and parsed.lstrip().startswith("{"):  # a gateway encoded the text a second time
            parsed = parsed_json(parsed)
    except TooLongError:
        raise
    except (ValueError, RecursionError):
        return None if given.strip() else {}
    if type(parsed) is not dict:
        return {} if parsed is None else None
    try:
        arguments: Fields = checked_data(parsed, strings, where)
    except MessageError:  # nested too deeply
        return None
    return arguments


def _called(call: Any, where: str) -> tuple[str, Any]:
    """The name and the arguments of a call, to compare it with another."""
    function = as_usual_call(call, where, Toolbox(), is_history=True)["function"]
    return function["name"], parsed_arguments(function["arguments"], [], where)
