"""Check and copy messages of Chat Completions' shape into the one form."""

import json
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from hfload.chat.request.dialects import ARGUMENT_KEYS, Gathered, Piece, as_pieces
from hfload.chat.request.form import (
    PARAGRAPH,
    REASONING_FIELDS,
    ROLES,
    Conversation,
    Image,
    alias_reasoning,
    merge_replies,
)
from hfload.chat.request.parts import (
    MEDIA_KINDS,
    Declared,
    as_json,
    kind_of,
    left_out_line,
    part_fields,
    parts_of_result,
    read_part,
)
from hfload.chat.request.plain_data import (
    MAX_CALLS,
    MAX_MESSAGES,
    MAX_PARTS,
    MAX_TEXT_BYTES,
    Fields,
    as_dict,
    as_list,
    checked_data,
    fields_of,
    has_half_character,
    is_numpy,
    present_fields,
    too_many,
    unshared,
    with_whole_characters,
)
from hfload.chat.request.tools import Toolbox
from hfload.chat.request.training import Passage, take_flag, take_untrained_details
from hfload.errors import MessageError, choices, nearest, show
from hfload.notes import Note

BROKEN_ARGUMENTS = "invalid_json"  # the one argument of a call whose arguments are not a JSON object
_UNNAMED = "unknown"  # the name of a call that a model wrote without one

_USUAL_ROLES = frozenset(ROLES)
_USUAL_KEYS = ("role", "tool_call_id", "name", "content", "reasoning_content", "tool_calls")  # in a body's order
_USUAL_KEY_SET = frozenset(_USUAL_KEYS)
_KNOWN_KEYS = _USUAL_KEY_SET | {
    *REASONING_FIELDS,
    *("id", "type", "eot", "ipython", "tools", "prefix", "partial", "is_error", "reasoning_details"),
}
# What SDKs and gateways add to a message that they return, and a client sends back.
_SDK_KEYS = ("annotations", "parsed", "provider_specific_fields", "extra_content", "cache_control", "status", "index")
_CALL_KEYS = frozenset({"id", "type", "function"})
_FUNCTION_KEYS = frozenset({"name", "arguments"})
_NEAR_MISS = 0.8  # how alike a key must be to "tool_calls" or "content" to count as a misspelling of it
_LONGEST_MISSPELLING = 20
# What other formats call a role. They are only suggested: such a message has other misnamed keys too.
_ROLE_HINTS = {"human": "user", "gpt": "assistant", "model": "assistant", "bot": "assistant", "ai": "assistant"}


class Expected(NamedTuple):
    """What reading needs to know of the template."""

    roles: Callable[[], Iterable[str]] = tuple  # gives the roles that it names, such as GLM's "observation"
    declared: Declared = Declared()
    defers_tools: Callable[[], bool] = bool  # tells whether it prints a deferred tool in the result that names it


_NOTHING_EXPECTED = Expected()


def read_conversation(
    given: Iterable[Any], expected: Expected = _NOTHING_EXPECTED, gathered: Gathered | None = None
) -> Conversation:
    """Check and copy the caller's messages, in any dialect. Raises `MessageError`, which names the message."""
    gathered = gathered or Gathered(Toolbox())
    items = as_list(given, gathered.list_name, "a list of messages, such as [{'role': 'user', 'content': 'Hi'}]")
    if len(items) > MAX_MESSAGES:
        raise too_many("messages", MAX_MESSAGES)
    conversation = _Reader(expected, gathered).read(as_pieces(items, gathered))
    if not conversation.messages:
        raise MessageError(f"{gathered.list_name} is empty; pass at least one message")
    return conversation


class _Reader:
    """Gathers the fields of one `Conversation`.

    A body's messages differ from a program's own in two ways. Their keys are put in one order, since a template may
    print a whole dict; a program's keep theirs, as in transformers. And its replies are history, so they are mended
    where a program's would be refused.
    """

    def __init__(self, expected: Expected, gathered: Gathered) -> None:
        self.expected = expected
        self.toolbox = gathered.toolbox
        self.notes = gathered.notes
        self.is_body = gathered.api is not None
        self.text_only = gathered.text_only
        self.messages: list[Any] = []
        self.places: list[str] = []
        self.strings: list[str] = []
        self.masked: set[int] = set()
        self.with_broken_calls: set[int] = set()
        self.untrained: dict[int, list[Passage]] = {}
        self.result_data: dict[int, Any] = {}
        self.images: list[Image] = []
        self.has_other_media = False
        self.media_size = 0
        self.call_count = 0
        self.part_count = 0

    def read(self, pieces: Iterable[Piece]) -> Conversation:
        messages = self.messages
        joining = set()
        for where, given, joins in pieces:
            message = self._read_message(given, where)
            if joins and messages and messages[-1]["role"] == message["role"]:
                joining.add(len(messages))
            messages.append(message)
            self.places.append(where)
            if len(messages) > MAX_MESSAGES:
                raise too_many("messages", MAX_MESSAGES)
        if joining:
            self._merge(joining)
        return Conversation(
            self.messages,
            self.strings,
            frozenset(self.masked | self.with_broken_calls),
            self.untrained,
            self.result_data,
            tuple(self.images),
            self.has_other_media,
            tuple(self.notes),
            dict(enumerate(self.places)) if self.is_body else {},
            self.media_size,
        )

    # A message

    def _read_message(self, given: Any, where: str) -> Fields:
        if type(given) is dict:
            message = {key: value for key, value in given.items() if value is not None}
        else:
            message = present_fields(given, where, "a dict with 'role' and 'content'")
        role = message.get("role")
        if type(role) is not str or role not in _USUAL_ROLES:
            role = message["role"] = _read_role(message, where, self.expected)
        if not _USUAL_KEY_SET.issuperset(message):
            self._settle_other_keys(message, where)

        message["content"] = self._read_content(message, role, where)
        if len(message) > 2:
            self._read_other_fields(message, role, where)
            if self.is_body:
                message = _in_order(message)
            return alias_reasoning(message)
        return {"role": role, "content": message["content"]} if self.is_body else message

    def _settle_other_keys(self, message: Fields, where: str) -> None:
        """Take out the keys that are not for a template, and give each field its usual name."""
        if not all(isinstance(key, str) for key in message):
            raise MessageError(f"{where} is {show(message)}; pass a dict with 'role' and 'content'")
        self._take_training_keys(message, where)
        for key in _SDK_KEYS:
            if key in message and (self.is_body or not message[key] or "content" not in message):
                del message[key]
        _settle_aliases(message, where)
        _refuse_misnamed_keys(message, where, self.is_body)

    def _take_training_keys(self, message: Fields, where: str) -> None:
        is_weighted = "weight" in message  # datasets put weight=1 on every message, and mean nothing by it
        is_trained = take_flag(message, where)
        if passages := take_untrained_details(message, where):
            self._leave_untrained(passages, len(message["content"]))
        if is_trained is False:
            self.masked.add(len(self.messages))
            self.untrained.pop(len(self.messages), None)
        elif is_trained and message["role"] != "assistant" and not is_weighted:
            text = f"{where} is flagged as trained, but only replies are, unless train_on='all'"
            self.notes.append(Note("flag_not_followed", text))

    def _leave_untrained(self, passages: list[Passage], length: int) -> None:
        """If the passages are all of the message's text, its stop token is not trained either."""
        index = len(self.messages)
        if sum(end - start for start, end in passages) >= length:
            self.masked.add(index)
        elif index not in self.masked:
            self.untrained[index] = passages

    def _read_other_fields(self, message: Fields, role: str, where: str) -> None:
        for key, value in message.items():
            if key in ("role", "content", "tool_calls"):
                continue
            if key not in _USUAL_KEY_SET:
                self.strings.append(key)
            if type(value) is not str:
                message[key] = checked_data(value, self.strings, f"{where}: {key}", lenient=True)
            elif key in REASONING_FIELDS:
                message[key] = self._kept_text(value, self.is_body)
            else:
                self.strings.append(value)
        if "tool_calls" not in message:
            return
        calls = as_list(message["tool_calls"], f"{where}: tool_calls", "a list of calls")
        if not calls:  # the OpenAI SDK leaves an empty list
            del message["tool_calls"]
            return
        if role != "assistant":
            raise MessageError(f"{where} has tool_calls, but its role is {role!r}; only the assistant calls tools")
        self.call_count += len(calls)
        if self.call_count > MAX_CALLS:
            raise too_many("calls", MAX_CALLS)
        message["tool_calls"] = [
            self._read_call(call, f"{where}: tool call {number}") for number, call in enumerate(calls)
        ]

    def _kept_text(self, text: str, is_history: bool) -> str:
        """The string that a template gets for a text."""
        if is_history and not text.isascii():
            text = with_whole_characters(text)
        text = unshared(text)
        self.strings.append(text)
        return text

    # Its content

    def _read_content(self, message: Fields, role: str, where: str) -> str | list[Fields]:
        """One string, unless it has a part that is not text."""
        is_history = role == "tool" or (self.is_body and role == "assistant")
        content = message.get("content", "")
        if type(content) is not str:
            content = self._read_structured_content(message, where, is_history)
            if type(content) is list:
                return content
        if role == "tool" and self.expected.declared.tool_results_are_json and "content" in message:
            content = as_json(content)
            self.result_data.pop(len(self.messages), None)
        return self._kept_text(content, is_history)

    def _read_structured_content(self, message: Fields, where: str, is_history: bool) -> Any:
        content = message["content"]
        if is_numpy(content):
            content = content.tolist()
        if isinstance(content, str):
            return checked_data(content, [], where)
        if message["role"] != "tool":
            if not isinstance(content, list | tuple):
                raise MessageError(f"{where}: content is {show(content)}; pass a string or a list of parts")
            return self._read_parts(content, where, is_history, is_result=False)

        if isinstance(content, list | tuple) and len(content) > MAX_PARTS:
            return self._read_data(content, where)
        parts = parts_of_result(content, is_body=self.is_body)
        if parts is None:
            return self._read_data(content, where)
        whole = fields_of(content)
        if whole.get("isError") is True or whole.get("is_error") is True:
            message["is_error"] = True
        return self._read_parts(parts, where, is_history, is_result=True)

    def _read_data(self, given: Any, where: str) -> str:
        """A result that is JSON data, as text."""
        data = checked_data(given, self.strings, f"{where}: content")
        try:
            text = json.dumps(data, ensure_ascii=False)
        except (TypeError, ValueError) as error:  # a key is a tuple, or a number is huge
            raise MessageError(f"{where}: content is not JSON data ({error}); convert it, or pass text") from None
        if isinstance(data, dict | list) and not has_half_character(text):
            self.result_data[len(self.messages)] = data
        return text

    def _read_parts(self, given: Any, where: str, is_history: bool, *, is_result: bool) -> str | list[Fields]:
        self.part_count += len(given)
        if self.part_count > MAX_PARTS:
            raise too_many("parts", MAX_PARTS)
        parts: list[Fields] = []
        untrained: list[int] = []  # indices of `parts`
        for number, item in enumerate(given):
            place = f"{where}: part {number}"
            fields = part_fields(item, place)
            is_trained = None if is_result else take_flag(fields, place)
            read = read_part(fields, place, self.notes, is_history=is_history)
            if is_trained is False:
                untrained += range(len(parts), len(parts) + len(read))
            parts += read
        if is_result and self.text_only:
            parts = [self._without_media(part, where) for part in parts]
        if any(part["type"] == "tool_reference" for part in parts):
            parts = self._with_tools_loaded(parts, is_result)
        if untrained:
            self._leave_parts_untrained(parts, set(untrained), where)
        if all(part["type"] == "text" for part in parts):
            return self.expected.declared.joined([part["text"] for part in parts])
        return [self._kept_part(part, where, is_history) for part in parts]

    def _without_media(self, part: Fields, where: str) -> Fields:
        kind = kind_of(part)
        if kind is None or kind not in MEDIA_KINDS:
            return part
        self.notes.append(Note("media_left_out", f"the {kind} in {where} is left out, and the model is told so"))
        return {"type": "text", "text": left_out_line(kind)}

    def _with_tools_loaded(self, parts: list[Fields], is_result: bool) -> list[Fields]:
        """Offer the tools that a search found. GLM-5 prints them in the result; for others it only names them."""
        names = [part["name"] for part in parts if part["type"] == "tool_reference" and "name" in part]
        has_only_known_tools = len(names) == len(parts) and all(map(self.toolbox.has, names))
        is_shown_here = is_result and has_only_known_tools and self.expected.defers_tools()
        for name in names:
            self.toolbox.load(name, is_shown_in_result=is_shown_here)
        if is_shown_here:
            return parts
        return [
            {"type": "text", "text": f"Tool found: {part.get('name')}"} if part["type"] == "tool_reference" else part
            for part in parts
        ]

    def _leave_parts_untrained(self, parts: list[Fields], untrained: set[int], where: str) -> None:
        declared = self.expected.declared
        texts = [part["text"] if part["type"] == "text" else "" for part in parts]
        passages = []
        start = 0
        for number, text in enumerate(texts):
            if text and number in untrained:
                passages.append(Passage(start, start + len(text)))
            if text or not declared.skips_empty_parts:
                start += len(text) + len(declared.text_part_separator)
        if passages:
            self._leave_untrained(passages, sum(map(len, texts)))
        if len(self.messages) in self.untrained and any(part["type"] != "text" for part in parts):
            raise MessageError(f"{where} has media, so its parts cannot be trained apart; give the message one flag")

    def _kept_part(self, part: Fields, where: str, is_history: bool) -> Fields:
        if part["type"] == "text":
            return {"type": "text", "text": self._kept_text(part["text"], is_history)}
        kind = kind_of(part)
        if kind == "image":
            self.images.append(Image(len(self.messages)))
        self.has_other_media |= kind in ("audio", "video")
        first = len(self.strings)
        kept: Fields = checked_data(part, self.strings, where)
        self.media_size += sum(map(len, self.strings[first:]))
        return kept

    # Its calls

    def _read_call(self, given: Any, where: str) -> Fields:
        call = given if _is_usual_call(given) else _as_usual_call(given, where, self.toolbox, self.is_body)
        function = call["function"]
        self.toolbox.load(function["name"])
        read = {
            "name": self._kept_text(function["name"], self.is_body),
            "arguments": self._read_arguments(function["arguments"], where),
        }
        written = function["arguments"]
        as_text = self.expected.declared.arguments_as_text
        is_broken = len(self.messages) in self.with_broken_calls and BROKEN_ARGUMENTS in read["arguments"]
        is_text_wanted = as_text == "always" or (as_text == "if broken" and is_broken)
        if is_text_wanted and isinstance(written, str) and read["arguments"]:
            read["arguments_text"] = self._kept_text(written, self.is_body)
        if not self.is_body:
            rest = {**call, "function": {**function, "name": None, "arguments": None}}
            copy: Fields = checked_data(rest, self.strings, where)
            copy["function"] |= read
            return copy
        if "id" not in call:
            return {"type": "function", "function": read}
        return {"id": checked_data(call["id"], self.strings, where), "type": "function", "function": read}

    def _read_arguments(self, given: Any, where: str) -> Fields:
        """The arguments as an object. Others are what a model wrote, so they are kept as text, and not trained."""
        strings = self.strings
        first = len(strings)
        arguments = _parsed_arguments(given, strings, where)
        if arguments is None:
            del strings[first:]
            text = given if isinstance(given, str) else json.dumps(checked_data(given, [], where), ensure_ascii=False)
            arguments = checked_data({BROKEN_ARGUMENTS: text}, strings, where)
            self.with_broken_calls.add(len(self.messages))
            problem = f"{where} has the arguments {show(text)}, which are not a JSON object"
            outcome = "their text is shown within the call, and the reply is not trained"
            self.notes.append(Note("arguments_not_json", f"{problem}; {outcome}"))
        if self.is_body and any(map(has_half_character, strings[first:])):
            del strings[first:]
            arguments = checked_data(with_whole_characters(arguments), strings, where)
        # Qwen3-Coder prints arguments one by one, so a key in the output is what shows that its call was printed.
        return {unshared(key) if type(key) is str else key: value for key, value in arguments.items()}

    # Several pieces as one message

    def _merge(self, joining: set[int]) -> None:
        """Make each of these messages one with the message before it."""
        groups: list[list[int]] = []
        new_index = []
        for index in range(len(self.messages)):
            if index not in joining:
                groups.append([])
            groups[-1].append(index)
            new_index.append(len(groups) - 1)

        self.untrained = {
            number: passages for number, group in enumerate(groups) if (passages := self._untrained_in(group))
        }
        self.messages = [self._merged(group) for group in groups]
        self.places = [self.places[group[0]] for group in groups]
        self.masked = {new_index[index] for index in self.masked}
        self.with_broken_calls = {new_index[index] for index in self.with_broken_calls}
        self.result_data = {new_index[index]: data for index, data in self.result_data.items()}
        self.images = [Image(new_index[image.message]) for image in self.images]

    def _merged(self, group: list[int]) -> Fields:
        pieces: list[Fields] = [self.messages[index] for index in group]
        if len(pieces) == 1:
            return pieces[0]
        flagged = [piece | {"masked": index in self.masked} for index, piece in zip(group, pieces, strict=True)]
        message = merge_replies(flagged, self.places[group[0]])
        message.pop("weight", None)
        for key in ("content", "reasoning_content"):
            if type(message.get(key)) is str and all(message[key] is not piece.get(key) for piece in pieces):
                self.strings.append(message[key])
        return alias_reasoning(_in_order(message))

    def _untrained_in(self, group: list[int]) -> list[Passage]:
        """The untrained passages of these messages, in their joined text."""
        if not any(index in self.untrained for index in group):
            return []
        passages = []
        shift = 0
        for index in group:
            content = self.messages[index]["content"]
            if type(content) is not str:
                raise MessageError(f"{self.places[index]} has media, so its reply's parts cannot be trained apart")
            passages += [Passage(start + shift, end + shift) for start, end in self.untrained.get(index, ())]
            if content:
                shift += len(content) + len(PARAGRAPH)
        return passages


def _in_order(message: Fields) -> Fields:
    """The message with the usual keys in one order, and any others after them by name."""
    ordered = {key: message[key] for key in _USUAL_KEYS if key in message}
    if len(ordered) < len(message):
        ordered |= {key: message[key] for key in sorted(message)}
    return ordered


def _read_role(fields: Fields, where: str, expected: Expected) -> str:
    if "role" not in fields:
        raise MessageError(f"{where} has no 'role', only {show(list(fields))}; give it one of {', '.join(ROLES)}")
    role: str = checked_data(fields["role"], [], where)
    if role in ROLES:
        return role
    if role == "ipython":  # Llama 3's and torchtune's name
        return "tool"
    known = [*ROLES, *sorted(set(expected.roles()) - _USUAL_ROLES)]
    if role in known:
        return role
    if role == "function":  # OpenAI's name before tools
        return "tool"
    hint = _ROLE_HINTS.get(str(role).lower(), role)
    raise MessageError(f"{where} has the unknown role {show(role)}; {choices(hint, known)}")


def _settle_aliases(fields: Fields, where: str) -> None:
    """Where a field has several names, do not let one hide another."""
    if fields.get("refusal") and not fields.get("content"):
        fields["content"] = fields.pop("refusal")
    elif fields.get("refusal") and fields["refusal"] != fields["content"]:
        if not isinstance(fields["content"], str) or not isinstance(fields["refusal"], str):
            raise MessageError(f"{where} has both content and a refusal; put all its text in content")
        fields["content"] += PARAGRAPH + fields.pop("refusal")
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


def _is_usual_call(call: Any) -> bool:
    """Whether it is {"id": "1", "type": "function", "function": {"name": "f", "arguments": ...}}."""
    if type(call) is not dict or call.keys() != _CALL_KEYS or call["type"] != "function" or call["id"] is None:
        return False
    function = call["function"]
    if type(function) is not dict or function.keys() != _FUNCTION_KEYS:
        return False
    return type(function["name"]) is str and function["name"] != "" and function["arguments"] is not None


def _as_usual_call(given: Any, where: str, toolbox: Toolbox, is_history: bool) -> Fields:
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


def _parsed_arguments(given: Any, strings: list[str], where: str) -> Fields | None:
    """A copy of the object that the arguments are, or are the JSON text of. None if they are neither."""
    if not isinstance(given, str):
        fields = given if type(given) is dict else as_dict(given)
        return None if fields is None else checked_data(fields, strings, where)
    if len(given) > MAX_TEXT_BYTES:
        raise too_many("bytes of text", MAX_TEXT_BYTES)
    try:
        parsed = json.loads(given)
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
    function = _as_usual_call(call, where, Toolbox(), is_history=True)["function"]
    return function["name"], _parsed_arguments(function["arguments"], [], where)
