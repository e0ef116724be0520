"""Check and copy messages of Chat Completions' shape into the one form."""

import json
from collections.abc import Iterable
from typing import Any

from hfload.chat.request.dialects import Gathered, Piece, as_pieces
from hfload.chat.request.expected import Expected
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
    Fields,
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
from hfload.chat.request.spellings import (
    USUAL_KEYS,
    as_usual_call,
    is_usual_call,
    parsed_arguments,
    read_role,
    refuse_misnamed_keys,
    settle_aliases,
)
from hfload.chat.request.tools import Toolbox
from hfload.chat.request.training import Passage, take_flag, take_untrained_details
from hfload.errors import MessageError, show
from hfload.notes import Note

BROKEN_ARGUMENTS = "invalid_json"  # the one argument of a call whose arguments are not a JSON object

_USUAL_ROLES = frozenset(ROLES)
_USUAL_KEY_SET = frozenset(USUAL_KEYS)
# What SDKs and gateways add to a message that they return, and a client sends back.
_SDK_KEYS = ("annotations", "parsed", "provider_specific_fields", "extra_content", "cache_control", "status", "index")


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
            role = message["role"] = read_role(message, where, self.expected)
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
        settle_aliases(message, where)
        refuse_misnamed_keys(message, where, self.is_body)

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
        call = given if is_usual_call(given) else as_usual_call(given, where, self.toolbox, self.is_body)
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
        arguments = parsed_arguments(given, strings, where)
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
    ordered = {key: message[key] for key in USUAL_KEYS if key in message}
    if len(ordered) < len(message):
        ordered |= {key: message[key] for key in sorted(message)}
    return ordered
