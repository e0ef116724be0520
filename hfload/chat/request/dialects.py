"""Turn the items of OpenAI's Responses API and the blocks of Anthropic's Messages into Chat Completions messages.

Those APIs cut a conversation up differently. Responses has an item each for a reply's reasoning, text and calls, which
are one message. Anthropic has results inside a message, which are a message each. A dialect only yields pieces;
messages.py checks them, and joins those that belong together.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from hfload.chat.request.form import PARAGRAPH, SYSTEM_ROLES, text_part
from hfload.chat.request.parts import MEDIA_KINDS, described, kind_of, part_fields, read_part
from hfload.chat.request.plain_data import MAX_PARTS, Fields, as_list, checked_data, fields_of, too_many
from hfload.chat.request.reply_settings import Api, names_meant_by
from hfload.chat.request.tools import Toolbox
from hfload.chat.request.training import flags_in, one_flag_for
from hfload.errors import MessageError, show
from hfload.notes import Note

ARGUMENT_KEYS = ("arguments", "args", "parameters", "input")  # OpenAI's, LangChain's, Llama's and Anthropic's

# The place of a message in the caller's list, the message, and whether it joins the one before if that has its role.
Piece = tuple[str, Any, bool]

_SPEAKERS = ("user", "assistant", "tool")
_THOUGHT_KEYS = ("thinking", "text", "reasoning", "content", "summary")  # Anthropic's, Vercel's, LangChain's, OpenAI's
_BLOCK_KINDS = ("reasoning", "call", "result", "event")  # the parts that are no content
# Claude Code opens its system text with this line, whose checksum differs in every request.
_BILLING_HEADER = re.compile(r"\s*x-anthropic-billing-header:(?:(?: *[\w.-]+=[^;\s]*;?)+|[^\n]*)\s*")
_REMINDER = re.compile(r"\s*<system-reminder>.*</system-reminder>\s*", re.DOTALL)  # Claude Code's own word to the model
_CIPHERTEXT = "gAAAAA"  # how each text that OpenAI has encrypted starts

# Keys of a Responses item that say nothing to the model.
_ITEM_BOOKKEEPING = frozenset(
    {"type", "id", "call_id", "status", "phase", "async", "caller", "created_by", "execution", "fingerprint"}
    | {"container_id", "environment", "pending_safety_checks", "acknowledged_safety_checks", "approval_request_id"}
    | {"metadata", "internal_chat_message_metadata_passthrough", "encrypted_function_args"}  # Codex's
)
_RESULT_KEYS = ("results", "outputs", "result", "output", "error")  # with which a hosted tool's call holds its result
_STATE = "hfload keeps no conversations; send the item itself"
_REFUSED_ITEMS = {
    "item_reference": _STATE,
    "compaction_trigger": "hfload does not edit a history; ask the model for a summary in a message",
}


@dataclass(slots=True)
class Gathered:
    """What reading one list of messages goes by, and what it finds in them beside the messages."""

    toolbox: Toolbox
    api: Api | None = None  # None unless the messages are a body's
    list_name: str = "messages"
    system: Sequence[tuple[str, Any]] = ()  # each field of the body that has system text, and its content
    text_only: bool = False  # see `Envelope`
    notes: list[Note] = field(default_factory=list)
    # The last change of each that the history makes, as given, and its place.
    effort: tuple[Any, str] | None = None
    answer_format: tuple[Any, str] | None = None
    block_count: int = 0

    def count_blocks(self, blocks: Any) -> None:
        """Hold the lists that a dialect goes through to the limit on parts, before it does."""
        if isinstance(blocks, list | tuple):
            self.block_count += len(blocks)
            if self.block_count > MAX_PARTS:
                raise too_many("parts", MAX_PARTS)


def as_pieces(items: list[Any], gathered: Gathered) -> Iterator[Piece]:
    """The items in Chat Completions' shape. One that has it already is passed on as it is, unchecked.

    user, reasoning, assistant, function_call, function_call_output  ->  user, assistant, +assistant, +assistant, tool
    """
    for name, content in gathered.system:
        gathered.count_blocks(content)
        yield from _system_pieces({"role": "system", "content": content}, name, gathered)
    before, after = (f"{gathered.list_name}[", "]") if gathered.api else ("message ", "")
    joins_repeats = gathered.api == "anthropic"  # which takes messages of one role in a row as one turn
    reply_goes_on = False  # the last piece was reasoning, commentary or a call of a Responses reply
    has_calls = False  # and that reply has a call, so that all before the call's result belongs to it
    last_user = None
    for index, item in enumerate(items):
        where = f"{before}{index}{after}"
        fields = item if type(item) is dict else fields_of(item)
        role = fields.get("role")
        kind = fields.get("type")
        content = fields.get("content")
        is_plain = kind is None and role in _SPEAKERS and (content is None or type(content) is str)
        if is_plain and not reply_goes_on and not joins_repeats:
            yield where, item, False
            continue
        if role != "tool":  # a result's list may be data
            gathered.count_blocks(content)
        if (role is None and (kind is not None or fields.keys() == {"id"})) or kind == "additional_tools":
            for message in _from_item(fields_of(fields), where, gathered):
                is_call = "tool_calls" in message
                is_reply = message["role"] == "assistant"
                yield where, message, is_reply and (is_call or reply_goes_on)
                has_calls = is_reply and (is_call or has_calls)
                reply_goes_on = is_reply
            continue

        is_commentary = False
        if kind == "message":
            is_commentary = fields.get("phase") == "commentary"
            item = fields = {key: value for key, value in fields.items() if key not in _ITEM_BOOKKEEPING}
        joins = (role == "assistant" and reply_goes_on) or (joins_repeats and role in ("user", "assistant"))
        has_calls = has_calls and role == "assistant"
        reply_goes_on = has_calls or is_commentary
        if role in SYSTEM_ROLES:
            if fields.get("clear_at") == "next_user_message":
                last_user = _last_user(items) if last_user is None else last_user
                if index < last_user:
                    continue
            yield from _system_pieces(fields, where, gathered)
        elif has_blocks(fields):
            for message in _from_blocks(fields, where, gathered):
                yield where, message, joins and message["role"] == role
        else:
            yield where, item, joins


def _last_user(items: list[Any]) -> int:
    return max((index for index, item in enumerate(items) if fields_of(item).get("role") == "user"), default=0)


def _system_pieces(fields: Fields, where: str, gathered: Gathered) -> list[Piece]:
    """A system message without what is not for the model, unless it had nothing else."""
    if len(fields) == 2 and type(fields.get("content")) is str and not _BILLING_HEADER.match(fields["content"]):
        return [(where, fields, False)]
    message = {key: value for key, value in fields.items() if key not in ("clear_at", "output_config")}
    if effort := fields_of(fields.get("output_config")).get("effort"):
        gathered.effort = effort, f"{where}: output_config.effort"
    given = content = fields.get("content")
    if isinstance(given, str):
        content = _without_billing_header(given)
    elif isinstance(given, list | tuple):
        content = []
        for number, part in enumerate(given):
            place = f"{where}: part {number}"
            block = part_fields(part, place)
            text = block.get("text")
            if kind_of(block) == "event":
                content += _from_event(block, place, gathered)
            elif not isinstance(text, str) or not _BILLING_HEADER.match(text):
                content.append(block)
            elif rest := _without_billing_header(text):
                content.append(block | {"text": rest})
    was_emptied = isinstance(content, str | list) and not content and content is not given and len(given or "") > 0
    if was_emptied or (content is None and "output_config" in fields):
        return []
    return [(where, message if content is None else message | {"content": content}, False)]


def _without_billing_header(text: str) -> str:
    header = _BILLING_HEADER.match(text)
    return text[header.end() :] if header else text


def _calling(call_id: Any, name: Any, arguments: Fields, namespace: Any = None) -> Fields:
    """A call. `arguments` has them under one of `ARGUMENT_KEYS`."""
    function = {"name": name, **{key: arguments[key] for key in ARGUMENT_KEYS if key in arguments}}
    call = {"id": call_id, "type": "function", "function": function}
    return call if namespace is None else call | {"namespace": namespace}


def _result(call_id: Any, content: Any, fields: Fields) -> Fields:
    result = {"role": "tool", "tool_call_id": call_id, "content": "" if content is None or content == [] else content}
    if fields.get("is_error") or fields.get("isError") or fields.get("status") == "failed":
        result["is_error"] = True
    return result


def _as_result_parts(value: Any, where: str, gathered: Gathered) -> Any:
    """The content for a built-in tool's result, which is text, or one or more objects of that tool's own."""
    if value is None or isinstance(value, str):
        return value
    gathered.count_blocks(value)
    parts = []
    for item in value if isinstance(value, list | tuple) else [value]:
        fields = text_part(item) if isinstance(item, str) else fields_of(item) or {"value": item}
        if "type" in fields:
            parts += read_part(fields, where, gathered.notes, is_history=True)
        else:
            parts += described(checked_data(fields, [], where, lenient=True), where, gathered.notes)
    return parts


def _encrypted_reasoning(where: str) -> Note:
    return Note("reasoning_dropped", f"{where} has only encrypted reasoning, which is left out")


def _encrypted_summary(where: str, gathered: Gathered) -> str:
    text = f"{where} is an encrypted summary of earlier messages; the model is told that it is left out"
    gathered.notes.append(Note("encrypted_left_out", text))
    return "[Earlier messages of this conversation are left out here.]"


def _texts_in(value: Any, where: str) -> list[str]:
    """The texts of reasoning that is a string, or a list of parts as Responses and Mistral have it."""
    if isinstance(value, str):
        return [value]
    parts = as_list(value, f"{where}: the reasoning", "text, or a list of text parts")
    texts = [part if isinstance(part, str) else fields_of(part).get("text") for part in parts]
    if not all(isinstance(text, str) for text in texts):
        raise MessageError(f"{where}: the reasoning is {show(value)}; pass text, or a list of text parts")
    return [str(text) for text in texts if text]


# OpenAI's Responses


def _from_item(item: Fields, where: str, gathered: Gathered) -> list[Fields]:
    """The messages for an item that has no role."""
    kind = str(item.get("type", "item_reference"))
    if kind == "reasoning":
        return _from_reasoning(item, where, gathered)
    if kind.endswith("_call") or kind in ("program", "mcp_approval_request"):
        return _from_call(kind, item, where, gathered)
    if kind.endswith("_output") or kind == "mcp_approval_response":
        return [_from_output(kind, item, where, gathered)]

    toolbox = gathered.toolbox
    if kind == "additional_tools":
        toolbox.add(item.get("tools"), where)
    elif kind == "configuration_update":
        _follow_update(item, where, gathered)
    elif kind == "mcp_list_tools":
        toolbox.leave_out("mcp", where)
    elif kind == "current_time_reminder":
        return [{"role": "system", "content": f"The time is now {item.get('current_time')}."}]
    elif kind == "reasoning_deadline":
        return [{"role": "system", "content": f"Finish reasoning by {item.get('deadline')}."}]
    elif kind == "agent_message":
        return [_from_agent_message(item, where, gathered)]
    elif kind in ("compaction", "compaction_summary", "context_compaction"):
        return [{"role": "user", "content": _encrypted_summary(where, gathered)}]
    else:
        remedy = _REFUSED_ITEMS.get(kind, "pass messages, reasoning, calls and their outputs")
        raise MessageError(f"{where} has no 'role', and its type {show(kind)} is not supported: {remedy}")
    return []


def _from_agent_message(item: Fields, where: str, gathered: Gathered) -> Fields:
    """What another of Codex's agents says to this one. Only OpenAI's models encrypt its `encrypted_content`."""
    given = item.get("content", [])
    content = []
    for part in [given] if isinstance(given, str) else as_list(given, f"{where}: content", "a list of parts"):
        payload = fields_of(part).get("encrypted_content")
        if isinstance(payload, str) and payload.startswith(_CIPHERTEXT):
            text = f"{where} has an encrypted message; the model is told that it is left out"
            gathered.notes.append(Note("encrypted_left_out", text))
            payload = "[An encrypted message is left out here.]"
        content.append(part if payload is None else payload)
    return {"role": "user", "content": content}


def _from_reasoning(item: Fields, where: str, gathered: Gathered) -> list[Fields]:
    gathered.count_blocks(item.get("summary"))
    if texts := _texts_in(item.get("content") or item.get("summary") or [], where):
        return [{"role": "assistant", "reasoning_content": PARAGRAPH.join(texts), **flags_in(item)}]
    if item.get("encrypted_content"):
        gathered.notes.append(_encrypted_reasoning(where))
    return []


def _from_call(kind: str, item: Fields, where: str, gathered: Gathered) -> list[Fields]:
    """A reply with the call, and after it the result if a hosted tool's item holds both."""
    call_id = item.get("call_id") if kind == "tool_search_call" else item.get("call_id", item.get("id"))
    name = item.get("name")
    if kind == "custom_tool_call":
        arguments = {"arguments": {"input": item.get("input", "")}}
    elif kind == "function_call" or "arguments" in item:
        arguments = item
    else:
        arguments = {"arguments": _arguments_of_built_in(item)}
    if name is None and kind not in ("function_call", "custom_tool_call"):
        name = kind.removesuffix("_call")
    call = _calling(call_id, name, arguments, item.get("namespace"))
    reply = {"role": "assistant", "tool_calls": [call], **flags_in(item)}
    awaits_an_output = "call_id" in item or kind in ("function_call", "tool_search_call", "mcp_approval_request")
    if awaits_an_output:
        return [reply]

    outcome = next((item[key] for key in _RESULT_KEYS if item.get(key)), item.get("status"))
    if kind == "image_generation_call" and item.get("result"):
        outcome = {"type": "image", "data": item["result"], "mimeType": f"image/{item.get('output_format', 'png')}"}
    return [reply, _result(call_id, _as_result_parts(outcome, where, gathered), item)]


def _arguments_of_built_in(item: Fields) -> Fields:
    """What a built-in tool was asked to do: the item's action, or else all its other fields."""
    asked = fields_of(item.get("action") or item.get("operation"))
    if not asked:
        passed_over = _ITEM_BOOKKEEPING.union(_RESULT_KEYS, flags_in(item))
        asked = {key: value for key, value in item.items() if key not in passed_over}
    if asked.get("type") == "exec":  # the only action of a local shell, whose function has neither of these
        asked = {key: value for key, value in asked.items() if key != "type" and value != {}}
    return {key: asked[key] for key in sorted(asked, key=str)}


def _from_output(kind: str, item: Fields, where: str, gathered: Gathered) -> Fields:
    call_id = item.get("call_id")
    if kind in ("function_call_output", "custom_tool_call_output"):
        result = _result(call_id, item.get("output", item.get("content")), item)
        if isinstance(item.get("name"), str):
            result["name"] = gathered.toolbox.name_for(item["name"], item.get("namespace"))
        return result
    if kind == "tool_search_output":
        names = gathered.toolbox.add(item.get("tools", []), where, deferred=True)
        return _result(call_id, [{"type": "tool_reference", "name": name} for name in names] or "No tool found.", item)
    if kind == "mcp_approval_response":
        verdict = "The call is approved." if item.get("approve") else "The call is not approved."
        return _result(item.get("approval_request_id"), f"{verdict} {item.get('reason', '')}".rstrip(), item)
    outcome = next((item[key] for key in _RESULT_KEYS if key in item), item.get("status"))
    return _result(item.get("call_id", item.get("id")), _as_result_parts(outcome, where, gathered), item)


def _follow_update(item: Fields, where: str, gathered: Gathered) -> None:
    """A prompt states its effort, format and tools once, so it has the latest."""
    if effort := fields_of(item.get("reasoning")).get("effort"):
        gathered.effort = effort, f"{where}: reasoning.effort"
    if format := fields_of(item.get("text")).get("format"):
        gathered.answer_format = format, f"{where}: text.format"
    toolbox = gathered.toolbox
    changes = fields_of(item.get("tools"))
    if "replace" in changes:
        toolbox.withdraw()
    for reference in as_list(changes.get("remove", []), f"{where}: tools.remove", "a list"):
        toolbox.withdraw(names_meant_by(reference, toolbox))
    for entry in map(fields_of, as_list(changes.get("replace", changes.get("add", [])), f"{where}: tools", "a list")):
        if "definition" in entry:
            names = toolbox.add([entry["definition"]], where)
        else:
            names = names_meant_by(entry.get("reference"), toolbox)
        for name in names:
            toolbox.load(name)


# Anthropic's Messages


def has_blocks(fields: Fields) -> bool:
    """Whether a message has any of Anthropic's blocks that are no content."""
    content = fields.get("content")
    if not isinstance(content, list | tuple) or fields.get("role") not in ("user", "assistant"):
        return False
    return any(not isinstance(block, str) and kind_of(block) in _BLOCK_KINDS for block in content)


def _from_blocks(fields: Fields, where: str, gathered: Gathered) -> Iterator[Fields]:
    """A user's results come before the rest of that message. A hosted tool's result cuts the assistant's in two."""
    role = fields["role"]
    blocks = [part_fields(block, f"{where}: block {number}") for number, block in enumerate(fields["content"])]
    flag = one_flag_for(blocks, where) if role == "assistant" else {}
    calls = as_list(fields.get("tool_calls") or [], f"{where}: tool_calls", "a list of calls")
    message = {**fields, "content": [], "tool_calls": list(calls), **flag}
    thoughts: list[str] = []
    results: list[Fields] = []
    for number, block in enumerate(blocks):
        place = f"{where}: block {number}"
        kind = kind_of(block)
        is_clients_result = block.get("type") == "tool_result"
        if (is_clients_result and role != "user") or (kind in ("reasoning", "call") and role != "assistant"):
            raise MessageError(f"{place} is a {block['type']} block, which a message of the {role} cannot have")
        if kind == "result":
            if role == "assistant" and (message["content"] or message["tool_calls"] or thoughts):
                yield _with_thoughts(message, thoughts, where)
                message = {"role": role, "content": [], "tool_calls": [], **flags_in(message)}
                thoughts = []
            results.append(_from_result_block(block, place, gathered))
            if role == "assistant":
                yield results[-1]
        elif kind == "call":
            message["tool_calls"].append(_calling(block.get("id"), block.get("name"), block, block.get("toolset_name")))
        elif block.get("type") == "redacted_thinking":
            gathered.notes.append(_encrypted_reasoning(place))
        elif kind == "reasoning":
            thoughts += _texts_in(next((block[key] for key in _THOUGHT_KEYS if block.get(key)), ""), place)
        elif kind == "event":
            message["content"] += _from_event(block, place, gathered)
        elif kind == "file" and results:  # Claude Code puts a PDF that a tool has read beside the result
            message["content"] += read_part(block, place, gathered.notes, is_history=True)
        else:
            message["content"].append(block)
    if role == "user" and results:
        _move_reminders(message, results[-1])
        yield from results
    if message["content"] or message["tool_calls"] or thoughts or not results:
        yield _with_thoughts(message, thoughts, where)


def _move_reminders(message: Fields, result: Fields) -> None:
    """If a user's message has only reminders beside its results, they go at the end of the last result.

    As a user's turn they would end the tool loop, and many templates would then drop all the loop's reasoning.
    """
    texts = [str(fields_of(block).get("text")) for block in message["content"]]
    content = [text_part(result["content"])] if isinstance(result["content"], str) else result["content"]
    is_in_parts = type(content) is list and all(kind_of(part) in ("text", *MEDIA_KINDS) for part in content)
    if texts and is_in_parts and all(map(_REMINDER.fullmatch, texts)):
        result["content"] = [*content, *map(text_part, texts)]
        message["content"] = []


def _with_thoughts(message: Fields, thoughts: list[str], where: str) -> Fields:
    if thoughts:  # even empty ones, for which Mistral prints its markers
        beside = _texts_in(message.get("reasoning_content") or [], where)
        distinct = dict.fromkeys([*beside, *thoughts])
        message["reasoning_content"] = PARAGRAPH.join(text for text in distinct if text)
    return message


def _from_result_block(block: Fields, where: str, gathered: Gathered) -> Fields:
    call_id = block.get("tool_use_id", block.get("toolUseId"))  # the second is MCP's
    content = block.get("output", block.get("content"))
    if block["type"] not in ("tool_result", "mcp_tool_result"):
        return _result(call_id, _as_result_parts(content, where, gathered), block)
    if isinstance(content, list | tuple) and content and all("type" in fields_of(part) for part in content[:MAX_PARTS]):
        content = _as_result_parts(content, where, gathered)  # they are blocks, even if none is of a known type
    elif content is None or content == []:
        content = checked_data(block.get("structuredContent", block.get("structured_content")), [], where)
    result = _result(call_id, content, block)
    return result | {"name": block["name"]} if "name" in block else result


def _from_event(block: Fields, where: str, gathered: Gathered) -> list[str]:
    """Follow a block that changes the tools or sums up the history. Returns any text that the model is to see."""
    toolbox = gathered.toolbox
    tool = fields_of(block.get("tool"))
    if block["type"] == "compaction":
        for change in map(fields_of, as_list(block.get("tool_changes", []), f"{where}: tool_changes", "a list")):
            if change.get("type") in ("tool_addition", "tool_removal"):
                _from_event(change, where, gathered)
        if "content" in block:
            return [block["content"]]
        return [_encrypted_summary(where, gathered)] if "encrypted_content" in block else []
    if block["type"] == "mcp_tool_listing" or str(tool.get("type")).startswith("mcp_"):
        toolbox.leave_out("mcp", where)
    elif block["type"] == "tool_removal":
        toolbox.withdraw([str(tool.get("name"))])
    elif block["type"] == "tool_addition":
        for name in toolbox.add([tool["definition"]], where) if "definition" in tool else [str(tool.get("name"))]:
            toolbox.load(name)
    return []
