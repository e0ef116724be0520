"""The one reader: check and copy messages of Chat Completions' shape into a `Conversation`.

dialects.py brings other APIs' items to that shape, spellings.py gives keys and calls their usual names, and parts.py
says what a part stands for.
"""

import json
from collections.abc import Iterable
from typing import Any

from hfload.chat.request.dialects import Gathered, Piece, as_pieces
from hfload.chat.request.expected import Expected
from hfload.chat.request.form import (
    REASONING_FIELDS,
    ROLES,
    USUAL_KEYS,
    Conversation,
    Image,
    alias_reasoning,
    in_usual_order,
    text_part,
)
from hfload.chat.request.parts import (
    MEDIA_KINDS,
    as_json,
    kind_of,
    left_out_line,
    part_fields,
    parts_in_json,
    parts_of_result,
    read_part,
)
from hfload.chat.request.plain_data import (
    MAX_CALLS,
    MAX_MESSAGES,
    MAX_PARTS,
    MAX_TEXT_BYTES,
    Fields,
    as_list,
    checked_data,
    fields_of,
    has_half_character,
    is_numpy,
    present_fields,
    require_size,
    too_many,
    unshared,
    with_whole_characters,
)
from hfload.chat.request.spellings import as_usual_call, is_usual_call, parsed_arguments, read_role, settle_keys
from hfload.chat.request.tools import Toolbox, tool_name
from hfload.chat.request.training import Passage, take_flag, take_untrained_details
from hfload.errors import MessageError, show
from hfload.notes import Note

_BROKEN_ARGUMENTS = "arguments"  # the one argument of a call whose arguments are not a JSON object, as DeepSeek has it
_USUAL_KEY_SET = frozenset(USUAL_KEYS)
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


def read_sequel(given: Iterable[Any], expected: Expected, tools: Iterable[Fields]) -> Conversation:
    """Messages that are to follow a prompt whose text stands, with these tools. They cannot bring another."""
    gathered = Gathered(Toolbox())
    conversation = read_conversation(given, expected, gathered)
    if gathered.toolbox.brought and (unseen := set(gathered.toolbox.brought).difference(map(tool_name, tools))):
        raise MessageError(
            f"the new messages bring the tool {show(min(unseen))}, which the prompt does not show; "
            "tokenize the whole request again"
        )
    return conversation


class _Reader:
    """Gathers the fields of one `Conversation`. The message being read has the index `len(self.messages)`.

    A body's messages differ from a program's own in two ways. They keep only the keys that say something, in one order,
    since a template may print a whole dict; a program's keep theirs, as in transformers. And its replies are history,
    so they are mended where a program's would be refused.
    """

    def __init__(self, expected: Expected, gathered: Gathered) -> None:
        self.expected = expected
        self.gathered = gathered
        self.is_body = gathered.api is not None
        self.messages: list[Any] = []
        self.strings: list[str] = []
        self.masked: set[int] = set()
        self.with_broken_calls: set[int] = set()
        self.untrained: dict[int, list[Passage]] = {}
        self.result_data: dict[int, Any] = {}
        self.images: list[Image] = []
        self.has_other_media = False
        # These are held to their limits as they grow, so that a refusal comes before the work.
        self.text_size = self.media_size = self.call_count = self.part_count = 0

    def read(self, pieces: Iterable[Piece]) -> Conversation:
        messages = self.messages
        places = {}
        joining = set()
        for index, (where, given, joins) in enumerate(pieces):
            if index == MAX_MESSAGES:
                raise too_many("messages", MAX_MESSAGES)
            message = self._read_message(given, where)
            if joins and messages and messages[-1]["role"] == message["role"]:
                joining.add(index)
            messages.append(message)
            places[index] = where
        conversation = Conversation(
            messages,
            self.strings,
            frozenset(self.masked),
            self.untrained,
            self.result_data,
            tuple(self.images),
            self.has_other_media,
            tuple(self.gathered.notes),
            places if self.is_body else {},
            self.media_size,
        )
        if joining:
            return conversation.with_joined(joining, places, self.with_broken_calls)
        if self.with_broken_calls:
            return conversation._replace(masked=conversation.masked | self.with_broken_calls)
        return conversation

    # A message

    def _read_message(self, given: Any, where: str) -> Fields:
        role = given.get("role") if type(given) is dict else None
        if type(role) is not str or role not in ROLES or not _USUAL_KEY_SET.issuperset(given):
            given = self._with_usual_keys(given, where)
            role = given["role"]

        content = given.get("content")
        if len(given) == 2 and type(content) is str and role != "tool" and not self.is_body:  # as most are
            return {**given, "content": self._kept_text(content)}
        message = {"role": role}
        is_history = role == "tool" or (self.is_body and role == "assistant")
        if content is None:
            message["content"] = self._kept_text("")
        elif role == "tool":
            message["content"] = self._read_result(content, message, where)
        elif type(content) is str:
            message["content"] = self._kept_text(content, is_history)
        else:
            message["content"] = self._read_content(content, where, is_history)

        if len(given) == len(message) == 2 and content is not None:
            return message if self.is_body else given | message
        self._read_other_fields(given, message, where)
        if self.is_body:
            return alias_reasoning(in_usual_order(message))
        return alias_reasoning({key: None for key in given if key in message and given[key] is not None} | message)

    def _with_usual_keys(self, given: Any, where: str) -> Fields:
        """A new dict of the message's fields under their usual names, without those that are not for a template."""
        fields = present_fields(given, where, "a dict with 'role' and 'content'")
        fields["role"] = read_role(fields, where, self.expected)
        self._take_training_keys(fields, where)
        settle_keys(fields, where, self.expected, is_body=self.is_body)
        return fields

    def _read_other_fields(self, given: Fields, message: Fields, where: str) -> None:
        """Give `message` all but its role and its content."""
        for key, value in given.items():
            if value is None or key == "role" or key == "content":
                continue
            if key == "tool_calls":
                if calls := self._read_calls(value, message["role"], where):  # the OpenAI SDK leaves an empty list
                    message[key] = calls
                continue
            if key not in _USUAL_KEY_SET:
                self.strings.append(key)
            if type(value) is not str:
                message.setdefault(key, checked_data(value, self.strings, f"{where}: {key}", lenient=True))
            elif value or not self.is_body:  # gateways fill in "" for a name or for reasoning
                message[key] = self._kept_text(value, self.is_body and key in REASONING_FIELDS)

    def _kept_text(self, text: str, is_history: bool = False) -> str:
        """The string that a template gets for a text. `is_history` says that a model or a tool wrote it."""
        self.text_size += len(text)
        if self.text_size > MAX_TEXT_BYTES:
            raise too_many("bytes of text", MAX_TEXT_BYTES)
        if is_history and not text.isascii() and has_half_character(text):
            text = with_whole_characters(text)
        text = unshared(text)
        self.strings.append(text)
        return text

    # Its content, which is one string unless it has a part that is not text

    def _read_content(self, content: Any, where: str, is_history: bool) -> str | list[Fields]:
        if is_numpy(content):
            content = content.tolist()
        if isinstance(content, str):
            return self._kept_text(checked_data(content, [], where), is_history)
        if not isinstance(content, list | tuple):
            raise MessageError(f"{where}: content is {show(content)}; pass a string or a list of parts")
        read = self._read_parts(content, where, is_history, is_result=False)
        return self._kept_text(read, is_history) if isinstance(read, str) else read

    def _read_result(self, content: Any, message: Fields, where: str) -> str | list[Fields]:
        """A result is text, parts or JSON data. `message` is flagged if the result says that it is an error."""
        if self.is_body and type(content) is str:
            content = parts_in_json(content) or content
        read = content if type(content) is str else self._read_structured_result(content, message, where)
        if type(read) is list:
            return read
        if self.expected.declared.tool_results_are_json:
            read = as_json(read)
            self.result_data.pop(len(self.messages), None)
        return self._kept_text(read, is_history=True)

    def _read_structured_result(self, content: Any, message: Fields, where: str) -> Any:
        if is_numpy(content):
            content = content.tolist()
        if isinstance(content, str):
            return checked_data(content, [], where)
        parts = parts_of_result(content, is_body=self.is_body)
        if parts is None:
            return self._read_data(content, where)
        whole = fields_of(content)
        if whole.get("isError") is True or whole.get("is_error") is True:
            message["is_error"] = True
        return self._read_parts(parts, where, is_history=True, is_result=True)

    def _read_data(self, given: Any, where: str) -> str:
        """A result that is JSON data, as text."""
        first = len(self.strings)
        data = checked_data(given, self.strings, f"{where}: content")
        require_size(self.strings[first:])
        try:
            text = json.dumps(data, ensure_ascii=False)
        except (TypeError, ValueError) as error:  # a key is a tuple, or a number is huge
            raise MessageError(f"{where}: content is not JSON data ({error}); convert it, or pass text") from None
        if isinstance(data, dict | list) and not has_half_character(text):
            self.result_data[len(self.messages)] = data
        return text

    def _read_parts(self, given: Any, where: str, is_history: bool, *, is_result: bool) -> str | list[Fields]:
        """Parts that are all text give one string, which is yet to be kept."""
        self.part_count += len(given)
        if self.part_count > MAX_PARTS:
            raise too_many("parts", MAX_PARTS)
        parts: list[Fields] = []
        untrained: set[int] = set()  # indices of `parts`
        for number, item in enumerate(given):
            place = f"{where}: part {number}"
            fields = part_fields(item, place)
            is_trained = None if is_result else take_flag(fields, place)
            read = read_part(fields, place, self.gathered.notes, is_history=is_history)
            if is_trained is False:
                untrained.update(range(len(parts), len(parts) + len(read)))
            parts += read
        self.part_count += len(parts) - len(given)  # a document holds parts of its own
        if is_result and self.gathered.text_only:
            parts = [self._without_media(part, where) for part in parts]
        if any(part["type"] == "tool_reference" for part in parts):
            parts = self._with_tools_loaded(parts, is_result)
        if untrained:
            self._leave_parts_untrained(parts, untrained, where)
        texts = [part["text"] for part in parts if part["type"] == "text"]
        if len(texts) < len(parts):
            return [self._kept_part(part, where, is_history) for part in parts]
        require_size(texts)
        return self.expected.declared.joined(texts)

    def _without_media(self, part: Fields, where: str) -> Fields:
        kind = kind_of(part)
        if kind is None or kind not in MEDIA_KINDS:
            return part
        note = Note("media_left_out", f"the {kind} in {where} is left out, and the model is told so")
        self.gathered.notes.append(note)
        return text_part(left_out_line(kind))

    def _with_tools_loaded(self, parts: list[Fields], is_result: bool) -> list[Fields]:
        """Offer the tools that a search found. GLM-5 prints them in the result; for others it only names them."""
        toolbox = self.gathered.toolbox
        names = [part["name"] for part in parts if part["type"] == "tool_reference" and "name" in part]
        has_only_known_tools = len(names) == len(parts) and all(map(toolbox.has, names))
        is_shown_here = is_result and has_only_known_tools and self.expected.defers_tools()
        toolbox.brought += names
        for name in names:
            toolbox.load(name, is_shown_in_result=is_shown_here)
        if is_shown_here:
            return parts
        return [
            text_part(f"Tool found: {part.get('name')}") if part["type"] == "tool_reference" else part for part in parts
        ]

    def _kept_part(self, part: Fields, where: str, is_history: bool) -> Fields:
        if part["type"] == "text":
            return text_part(self._kept_text(part["text"], is_history))
        kind = kind_of(part)
        if kind == "image":
            self.images.append(Image(len(self.messages)))
        self.has_other_media |= kind in ("audio", "video")
        first = len(self.strings)
        kept: Fields = checked_data(part, self.strings, where)
        self.media_size += sum(map(len, self.strings[first:]))
        return kept

    # Its calls

    def _read_calls(self, given: Any, role: str, where: str) -> list[Fields]:
        calls = given if type(given) is list else as_list(given, f"{where}: tool_calls", "a list of calls")
        if calls and role != "assistant":
            raise MessageError(f"{where} has tool_calls, but its role is {role!r}; only the assistant calls tools")
        self.call_count += len(calls)
        if self.call_count > MAX_CALLS:
            raise too_many("calls", MAX_CALLS)
        return [self._read_call(call, f"{where}: tool call {number}") for number, call in enumerate(calls)]

    def _read_call(self, given: Any, where: str) -> Fields:
        toolbox = self.gathered.toolbox
        call = given if is_usual_call(given) else as_usual_call(given, where, toolbox, self.is_body)
        function = call["function"]
        toolbox.load(function["name"])
        read = self._read_function(function["name"], function["arguments"], where)
        if not self.is_body:
            rest = {**call, "function": {**function, "name": None, "arguments": None}}
            copy: Fields = checked_data(rest, self.strings, where)
            copy["function"] |= read
            return copy
        if "id" not in call:
            return {"type": "function", "function": read}
        return {"id": checked_data(call["id"], self.strings, where), "type": "function", "function": read}

    def _read_function(self, name: str, written: Any, where: str) -> Fields:
        """A call's name, and its arguments as an object."""
        if isinstance(written, str):
            self.text_size += len(written)  # which keeping the name then checks
        name = self._kept_text(name, self.is_body)
        strings = self.strings
        first = len(strings)
        arguments = parsed_arguments(written, strings, where)
        is_broken = arguments is None
        if arguments is None:
            del strings[first:]
            arguments = self._read_broken_arguments(written, where)
        if self.is_body and any(map(has_half_character, strings[first:])):
            del strings[first:]
            arguments = checked_data(with_whole_characters(arguments), strings, where)

        # Qwen3-Coder prints arguments one by one, so a key in the output is what shows that its call was printed.
        arguments = {unshared(key) if type(key) is str else key: value for key, value in arguments.items()}
        function = {"name": name, "arguments": arguments}
        as_text = self.expected.declared.arguments_as_text
        if (as_text == "always" or (is_broken and as_text == "if broken")) and isinstance(written, str) and arguments:
            function["arguments_text"] = self._kept_text(written, self.is_body)
        return function

    def _read_broken_arguments(self, written: Any, where: str) -> Any:
        """Arguments that are no object are what a model wrote, so they are kept as text, and not trained."""
        text = written if isinstance(written, str) else json.dumps(checked_data(written, [], where), ensure_ascii=False)
        self.with_broken_calls.add(len(self.messages))
        problem = f"{where} has the arguments {show(text)}, which are not a JSON object"
        outcome = "their text is shown within the call, and the reply is not trained"
        self.gathered.notes.append(Note("arguments_not_json", f"{problem}; {outcome}"))
        return checked_data({_BROKEN_ARGUMENTS: text}, self.strings, where)

    # What of it is trained

    def _take_training_keys(self, fields: Fields, where: str) -> None:
        is_weighted = "weight" in fields  # datasets put weight=1 on every message, and mean nothing by it
        is_trained = take_flag(fields, where)
        if passages := take_untrained_details(fields, where):
            self._leave_untrained(passages, len(fields["content"]))
        if is_trained is False:
            self.masked.add(len(self.messages))
            self.untrained.pop(len(self.messages), None)
        elif is_trained and fields["role"] != "assistant" and not is_weighted:
            text = f"{where} is flagged as trained, but only replies are, unless train_on='all'"
            self.gathered.notes.append(Note("flag_not_followed", text))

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

    def _leave_untrained(self, passages: list[Passage], length: int) -> None:
        """If the passages are all of the message's text, its stop token is not trained either."""
        index = len(self.messages)
        if sum(end - start for start, end in passages) >= length:
            self.masked.add(index)
        elif index not in self.masked:
            self.untrained[index] = passages
