"""The grammar of a reply's calls: opener head body, then (separator head body) for each further call, then closer."""

import html
import json
import re
import string
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from os.path import commonprefix
from typing import Any

from hfload import conventions
from hfload.chat.profile.alphabet import TAG
from hfload.chat.profile.reply_format import (
    ARGUMENTS_SLOT,
    ID_SLOT,
    JSON,
    NAME_SLOT,
    Brackets,
    CallFormat,
    ElementBody,
    JsonBody,
    LiteralBody,
    TaggedBody,
)
from hfload.chat.tracing import without_whitespace
from hfload.errors import ArgumentError, ReplyFormatError, show
from hfload.grammar.excluding import Step, steps_of, text_without
from hfload.grammar.markers import Markers, first_tag, free_text
from hfload.grammar.scalars import RawStrings
from hfload.grammar.tree import IMPOSSIBLE, NOTHING, Node, choice, literal, one_of, optional, repeat, separated, series
from hfload.grammar.values import PYTHON_QUOTE, Draft, Values, schema_of_constant
from hfload.schema import Alternative, Schema

_SLOT = re.compile(f"({NAME_SLOT}|{ID_SLOT}|{ARGUMENTS_SLOT})")
_READABLE_NAME = re.compile(r"[\w.:/\-]+")  # outside a JSON string
_ID = repeat(one_of(string.ascii_letters + string.digits + "_-"), 1, 64)
_NO_PARAMETERS = {"type": "object", "properties": {}}
_CHANNEL_HEAD = r"{name}{opener}(?P<channel>\w+)(?P<content_type> \w+)?{closer}"


@dataclass(frozen=True)
class CallGrammar:
    """Writes calls in one format. `where` names its template. A tool is given as its parameters, by its name."""

    format: CallFormat
    channel: Brackets | None
    markers: Markers
    where: str
    padding: Node  # the whitespace that may follow the calls

    @property
    def openers(self) -> list[str]:
        """Those that a model can finish. After text, Nemotron Nano 2's template ends the turn and starts another."""
        return [opener.lstrip() for opener in self.format.openers if not self.markers.holds_stop(opener)]

    @property
    def is_bare(self) -> bool:
        """Whether at most punctuation announces a call."""
        return any(not re.search(r"\w", opener) for opener in self.openers)

    def calls(self, draft: Draft, tools: Mapping[str, Any], *, parallel: bool) -> Node:
        """One call of any of the tools, or several, from the opener to the closer."""
        self._require_expressible()
        marker = self.markers.numbered
        format = self.format
        # A closer such as </⟨name⟩> belongs to the call whose name it repeats.
        tail = "".join(_SLOT.split(format.closer)[:-1])
        arguments = {name: _arguments(draft, format, name, parameters) for name, parameters in tools.items()}
        if all(written == IMPOSSIBLE for written in arguments.values()):
            name, parameters = next(iter(tools.items()))
            raise ArgumentError(f"tool {show(name)}: no value fits {show(parameters)}; correct the schema")
        call = self._any_call(draft, format.head + self._layout() + tail, arguments)
        may_repeat = parallel and format.separator is not None and not self.markers.holds_stop(format.separator)
        calls = separated(call, self._separator(tail)) if may_repeat else call
        opener = choice(map(marker, self.openers))
        if self.is_bare and self.markers.is_token(conventions.BARE_CALL_TOKEN):
            opener = series(optional(marker(conventions.BARE_CALL_TOKEN)), opener)
        options = [
            series(opener, calls),
            self._as_instructed(call, parallel=parallel),
            self._in_channel_header(draft, arguments),
        ]
        return draft.rules.named("calls", series(choice(options), marker(format.closer.removeprefix(tail).rstrip())))

    def beginnings(self, tools: Mapping[str, Any]) -> list[str]:
        """How a call begins that only punctuation announces: Llama 3.1's {"name": ", or Llama 4's [weather(."""
        opener = commonprefix(self.openers)
        before_slot = _SLOT.split(self.format.head + self._layout())[0]
        if re.search(r"\w", before_slot):
            return [opener + before_slot]
        if self.markers.tokens_in(self._after_name()):  # which no text holds
            return []
        return [opener + before_slot + self._name(name) + self._after_name() for name in tools]

    def _separator(self, tail: str) -> Node:
        """What parts two calls, less the `tail` that belongs to the first.

        Step 3.5 writes a line break after </tool_call>, and its template does not. Were that allowed only after the
        last call, a model that wrote it could not go on to the next.
        """
        separator = (self.format.separator or "").removeprefix(tail)
        closer = self.format.closer.removeprefix(tail).rstrip()
        options = [self._filled(separator, {})]
        for opener in self.openers:
            if opener and without_whitespace(separator) == without_whitespace(closer + opener):
                options.append(series(self._filled(closer, {}), self.padding, self._filled(opener, {})))
        return choice(options)

    def _after_name(self) -> str:
        """What follows a tool's name, up to the next slot."""
        after_name = _SLOT.split((self.format.head + self._layout()).partition(NAME_SLOT)[2])[0]
        if not after_name and isinstance(self.format.body, LiteralBody):
            return self.format.body.brackets.opener
        return after_name

    def _layout(self) -> str:
        """The body's text, with a slot for the arguments."""
        body = self.format.body
        return body.layout if isinstance(body, JsonBody) else ARGUMENTS_SLOT

    def _require_expressible(self) -> None:
        format = self.format
        if isinstance(format.body, JsonBody) and format.body.arguments_as_text:
            reason = "writes a call's arguments as JSON inside a string"
        elif not self.openers or any(map(self.markers.holds_stop, [format.head, format.closer])):
            reason = "writes a stop token among its calls"
        else:
            return
        raise ReplyFormatError(
            f"{self.where} {reason}, which a grammar cannot express; sample without one, or pass tool_choice='none'"
        )

    def _any_call(self, draft: Draft, pattern: str, arguments: Mapping[str, Node]) -> Node:
        """The pattern, filled in for any one tool. What all tools share at its start is written once."""
        start = pattern[: min(pattern.find(NAME_SLOT), pattern.find(ARGUMENTS_SLOT))]
        calls = []
        for name, written in arguments.items():
            slots = {
                NAME_SLOT: literal(self._name(name)),
                ID_SLOT: draft.rules.named("id", _ID),
                ARGUMENTS_SLOT: written,
            }
            calls.append(self._filled(pattern.removeprefix(start), slots))
        return draft.rules.named("call", series(self._filled(start, {}), choice(calls)))

    def _name(self, name: str) -> str:
        """A tool's name as it is written."""
        if NAME_SLOT in self._layout() and NAME_SLOT not in self.format.head:
            return json.dumps(name, ensure_ascii=False)[1:-1]
        if not _READABLE_NAME.fullmatch(name):
            raise ReplyFormatError(
                f"{self.where} writes a tool's name without quotes, so {show(name)} could not be read back; "
                "rename it with letters, digits and _ - . : / alone"
            )
        return name

    def _filled(self, text: str, slots: Mapping[str, Node]) -> Node:
        """A marker with these in its slots, and any name or id in the others."""
        parts = []
        for part in _SLOT.split(text):
            parts.append(slots.get(part, _ID) if _SLOT.fullmatch(part) else self.markers.numbered(part))
        return series(*parts)

    def _as_instructed(self, call: Node, *, parallel: bool) -> Node:
        """The calls as the instructions ask for them, if the template prints them otherwise: Phi-4's functools[...]."""
        stated = self.format.stated_opener
        if stated is None:
            return IMPOSSIBLE
        if not stated.endswith("[") or "]" in self.format.closer:
            return series(self.markers.marker(stated), call)
        return series(self.markers.marker(stated), separated(call, literal(", ")) if parallel else call, "]")

    def _in_channel_header(self, draft: Draft, arguments: Mapping[str, Node]) -> Node:
        """The call with its recipient after the channel, as gpt-oss writes it, if the format has channels.

        The template:  to=functions.weather<|channel|>commentary json<|message|>{...}
        The model:    <|channel|>commentary to=functions.weather <|constrain|>json<|message|>{...}
        """
        if self.channel is None:
            return IMPOSSIBLE
        opener, closer = self.channel.opener, self.channel.closer
        pattern = _CHANNEL_HEAD.format(name=NAME_SLOT, opener=re.escape(opener), closer=re.escape(closer))
        head = re.fullmatch(pattern, self.format.head)
        if head is None:
            return IMPOSSIBLE
        content_types = [""]
        if word := (head["content_type"] or "").strip():
            content_types.append(f" {word}")
            if self.markers.is_token(announcer := conventions.CONTENT_TYPE_TOKEN):
                content_types += [f" {announcer}{word}", f"{announcer}{word}"]
        calls = [
            self._any_call(draft, NAME_SLOT + content_type + closer + self._layout(), arguments)
            for content_type in content_types
        ]
        marker = self.markers.marker
        return series(marker(f"{opener}{head['channel']} "), choice(map(marker, self.openers)), choice(calls))


# --- One call's arguments, for each kind of body ---

_AFTER_A_CLOSER = ("\n", "<", "\t", "\r", "  ", " \n", " <", " \t", " \r")
_SPACES = Step(" \t\r\n", is_repeated=True)
_WORD_CHARACTERS = string.ascii_letters + string.digits + "_.$@-"
_COMMA_AND_WORD = (Step(","), _SPACES, Step(_WORD_CHARACTERS), Step(_WORD_CHARACTERS, is_repeated=True))
_CALL_END = (Step(" \t\r\n,", is_repeated=True), Step(")"), _SPACES)
# In Python's notation: the next argument; the next call; the list's end, a tag or a code fence.
_ARGUMENT_ENDS = [
    (_SPACES, *_COMMA_AND_WORD, _SPACES, Step("=")),
    (*_CALL_END, *_COMMA_AND_WORD, Step("(")),
    (*_CALL_END, Step("]<`")),
]


def _arguments(draft: Draft, format: CallFormat, name: str, parameters: Any) -> Node:
    """The arguments of one tool, or IMPOSSIBLE if none fit. For a JsonBody, that is what fills its slot.

    Tools are often someone else's, such as an MCP server's. So what is unusable in one allows anything, as it does for
    the reader, and does not keep the others from being called.
    """
    where = f"tool {show(name)}"
    schema = Schema(parameters or _NO_PARAMETERS)
    objects = [replace(found, type="object") for found in schema.alternatives if found.type in ("object", None)]
    if schema.alternatives and not objects:
        raise ArgumentError(f"{where}: the parameters are {show(parameters)}; describe them as an object")

    writer: _BodyWriter
    match format.body:
        case JsonBody():
            writer = _JsonWriter(draft, format, where)
        case LiteralBody():
            writer = _LiteralWriter(draft, format, where, format.body)
        case TaggedBody():
            writer = _TaggedWriter(draft, format, where, format.body)
        case ElementBody():
            writer = _ElementWriter(draft, format, where, format.body)
    arguments = choice(map(writer.arguments, objects))
    if arguments == IMPOSSIBLE:
        writer.values.require_nothing_left_out()
    return draft.rules.named("arguments", arguments)


class _BodyWriter(ABC):
    """Writes one tool's arguments. Any of `ends` would cut a value short."""

    def __init__(self, draft: Draft, format: CallFormat, where: str, ends: tuple[str, ...] = ()) -> None:
        self.format = format
        self.rules = draft.rules
        self.markers = draft.markers
        self.values = Values(draft, where, format.notation, ends, sorts_keys=format.sorts_keys)

    @abstractmethod
    def arguments(self, alternative: Alternative) -> Node: ...

    def shared_marker(self, text: str) -> Node:
        """A marker that every tool repeats."""
        return self.rules.named("marker", self.markers.numbered(text))

    def key(self, key: str | None, ends: str) -> Node:
        """A key between tags, or any if it is None. Any of these characters would end it."""
        if key is None:
            return self.values.draft.free_key(ends)
        if not key or key != key.strip() or not key.isprintable() or set(key) & set(ends):
            return self.values.cannot_write(
                f"the key {show(key)} cannot be written inside this template's tags; rename it"
            )
        return literal(key)

    def data(self, alternative: Alternative) -> Node:
        """A value that is no string. A template that writes lists as JSON may yet write Python's True and None."""
        words = alternative.keywords.get("enum", {"boolean": [True, False], "null": [None]}.get(alternative.type or ""))
        python = [literal(repr(word)) for word in words or [] if alternative.type in ("boolean", "null")]
        return choice([self.values.of_type(alternative), *python])


class _JsonWriter(_BodyWriter):
    def arguments(self, alternative: Alternative) -> Node:
        return self.values.of_type(alternative)


class _LiteralWriter(_BodyWriter):
    """Writes (city='Oslo', days=3), or Gemma 4's {city:<|"|>Oslo<|"|>,days:3}."""

    def __init__(self, draft: Draft, format: CallFormat, where: str, body: LiteralBody) -> None:
        super().__init__(draft, format, where)
        self._body = body

    def arguments(self, alternative: Alternative) -> Node:
        marker = self.markers.marker
        separator = marker(self._body.separator)
        if separator == NOTHING:  # a template for Gemma 3 forgets its commas, and the model does not
            separator = optional(literal(", "))
        some, may_be_empty = self.values.members(alternative, self._member, separator)
        brackets = self._body.brackets
        return series(marker(brackets.opener), optional(some) if may_be_empty else some, marker(brackets.closer))

    def _member(self, key: str | None, schema: Schema) -> Node:
        value = self.values.shared("argument", schema, self._value)
        written = self.values.bare_key(key)
        if key is None and self._body.brackets.closer == ")":  # only a word there shows that a string has ended
            written = repeat(one_of(_WORD_CHARACTERS), 1)
        return series(written, self.markers.marker(self._body.assignment), value)

    def _value(self, alternative: Alternative) -> Node:
        quote = self._body.quote
        if alternative.type != "string":
            data = self.data(alternative)
            return choice([data, series(quote, data, quote) if self._body.quotes_every_value else IMPOSSIBLE])
        if quote not in ("", PYTHON_QUOTE, JSON.quote):
            return self.values.string(alternative, quote)
        escaping_quotes = [PYTHON_QUOTE, JSON.quote]
        if quote and self._body.escapes_strings:
            return choice(self.values.string(alternative, own) for own in escaping_quotes)
        escaped = [self.values.string(alternative, own) for own in escaping_quotes if own != quote]
        return choice([self._unescaped(alternative), *escaped])

    def _unescaped(self, alternative: Alternative) -> Node:
        """LFM2.5 only puts quotes around a string, and a template for Llama 3.2 not even those.

        So a string ends where the next argument, the next call or the end of the calls shows.
        """
        quote = self._body.quote
        forbidden = [(*steps_of(quote), *end) for end in _ARGUMENT_ENDS]
        if quote:
            forbidden.append(steps_of("\\" + quote))  # it has two readings
        any_text = text_without(self.rules, forbidden)
        if quote:
            any_text = self.rules.named("text", separated(any_text, self._inner_call(quote)))
        if "enum" in alternative.keywords:
            strings = RawStrings(self.rules, self.markers, (f"{quote})]",))
        elif quote:
            strings = RawStrings(self.rules, self.markers, (quote, "\\"), any_text=any_text)
        else:
            return optional(series(one_of("'\"[{(), \t\r\n").others(), any_text))
        return series(quote, self.values.text(alternative, strings), quote)

    def _inner_call(self, quote: str) -> Node:
        """The brackets of a call in a value's own code, where no quote ends the value: ('f', mode='w')."""
        named = self.rules.named
        plain = one_of(f"{quote}\\\n").others()
        escape = series(repeat(literal("\\"), 1), plain)
        inner_string = named("string", series(quote, separated(repeat(plain), escape), quote))
        code = repeat(one_of(f"{quote}()").others())
        innermost = named("brackets", series("(", separated(code, inner_string), ")"))
        return named("brackets", series("(", separated(code, choice([inner_string, innermost])), ")"))


class _TaggedWriter(_BodyWriter):
    """Writes raw values between markers, such as GLM's <arg_key>city</arg_key><arg_value>Oslo</arg_value>."""

    def __init__(self, draft: Draft, format: CallFormat, where: str, body: TaggedBody) -> None:
        markers = draft.markers
        ends = _value_ends(body, markers)
        closer = _value_closer(body)
        exceptions = [_quoted_call(format, markers, ends), _mention_of_a_key(body, ends)]
        # As the reader has it, a value may hold a whole <parameter> element, and speak of </parameter> within a line.
        if closer in ends and closer.startswith("</") and not markers.is_token(closer):
            if "\n" in body.before_next_key:
                at_either_end = [f"\n{closer}", *(closer + after for after in _AFTER_A_CLOSER)]
                ends = (*(end for end in ends if end != closer), *at_either_end)
            if (start_tag := closer.replace("/", "")) not in body.before_string:
                exceptions.append(series(start_tag, free_text((*ends, closer)), closer))
        super().__init__(draft, format, where, ends)
        self._body = body
        self._strings = RawStrings(draft.rules, markers, ends, choice(exceptions))

    def arguments(self, alternative: Alternative) -> Node:
        body = self._body
        marker = self.shared_marker
        some, may_be_empty = self.values.members(alternative, self._member, self._after_value(body.before_next_key))
        whole = series(marker(body.before_first_key), some, self._after_value(body.after_last_value))
        return choice([whole, marker(body.without_arguments) if may_be_empty else IMPOSSIBLE])

    def _after_value(self, text: str) -> Node:
        """A model that leaves out the line break before </parameter> must not be held inside the value."""
        spellings = [text, text.lstrip() or text]
        return self.rules.named("marker", choice(map(self.markers.numbered, spellings)))

    def _member(self, key: str | None, schema: Schema) -> Node:
        return series(self.key(key, "<>"), self.values.shared("argument", schema, self._marked_value))

    def _marked_value(self, alternative: Alternative) -> Node:
        if alternative.type == "string":
            return series(self.markers.marker(self._body.before_string), self._string(alternative))
        before = dict(self.format.before_values).get(alternative.type or "", self._body.before_number)
        return series(self.markers.marker(before), self.data(alternative))

    def _string(self, alternative: Alternative) -> Node:
        keywords = alternative.keywords
        if self._body.escapes_entities:  # a pattern or a length does not hold for the text as it is written
            if "enum" not in keywords:
                return self._strings.fitting({})
            escaped = [html.escape(text, quote) for text in keywords["enum"] for quote in (True, False)]
            return choice(map(self._strings.known, escaped))
        options = [self.values.text(alternative, self._strings)]
        if wrapper := self._body.value_wrapper:
            inside = self.values.text(alternative, RawStrings(self.rules, self.markers, (wrapper.closer,)))
            options.append(series(self.markers.marker(wrapper.opener), inside, self.markers.marker(wrapper.closer)))
        return choice(options)


def _value_closer(body: TaggedBody) -> str:
    """The tag after a value. DeepSeek V4.1's has a space: </｜DSML｜ parameter>."""
    end_tag = re.match(r"\s*(</[^<>]+>)", body.before_next_key)
    return end_tag[1] if end_tag else first_tag(body.before_next_key) or body.before_next_key


def _key_opener(body: TaggedBody) -> str:
    return body.before_next_key.replace(_value_closer(body), "", 1).strip()


def _mention_of_a_key(body: TaggedBody, ends: tuple[str, ...]) -> Node:
    """A line of a value that holds what opens a key, and no key: if "<parameter=" in text:"""
    opener = _key_opener(body)
    if opener not in ends or not opener.startswith("<") or TAG.fullmatch(opener):
        return IMPOSSIBLE
    return series(opener, repeat(one_of("<>\n").others()), "\n")


def _quoted_call(format: CallFormat, markers: Markers, ends: tuple[str, ...]) -> Node:
    """A whole call inside a value, with the tokens around it spelled. In it, no plain tag ends the value."""
    opener, closer = format.openers[0].lstrip(), format.last_tag or ""
    first = first_tag(opener)
    if not (markers.is_token(first) and markers.is_token(closer)) or any(map(markers.is_token, set(ends) - {closer})):
        return IMPOSSIBLE
    before_name = _SLOT.split(opener.removeprefix(first) + format.head)[0]
    return series(markers.spelled([first]), before_name, free_text([closer]), markers.spelled([closer]))


def _value_ends(body: TaggedBody, markers: Markers) -> tuple[str, ...]:
    """What the reader takes for the end of a value, or for a sign that its end was left out.

    For Qwen3-Coder these are </parameter>, <parameter= and the token </tool_call>.
    """
    closer = _value_closer(body)
    body_closer = body.after_last_value.replace(closer, "", 1).strip()
    value_opener = body.before_string.strip() if TAG.search(body.before_string) else ""
    return markers.signs_of([closer, _key_opener(body), body_closer, value_opener])


class _ElementWriter(_BodyWriter):
    """Writes nested elements, such as MiniMax M3's <city>Oslo</city><units><item>c</item></units>."""

    def __init__(self, draft: Draft, format: CallFormat, where: str, body: ElementBody) -> None:
        self._body = body
        self._tokens = tuple(draft.markers.tokens_in(body.before_key))
        super().__init__(draft, format, where, self._tokens)

    def arguments(self, alternative: Alternative) -> Node:
        return series(self._children(alternative), self.shared_marker(self._body.after_last_element))

    def _children(self, alternative: Alternative) -> Node:
        some, may_be_empty = self.values.members(alternative, self._element, NOTHING)
        return optional(some) if may_be_empty else some

    def _element(self, key: str | None, schema: Schema) -> Node:
        """A grammar cannot repeat a key that it does not know, so then the end tag may have another."""
        body = self._body
        marker = self.markers.marker
        strings = RawStrings(self.rules, self.markers, self._text_ends(key))
        content = self.values.shared("content", schema, lambda found: self._content(found, strings), strings.ends)
        key_and_end = series(self.key(key, "<>/ "), marker(body.after_key))
        return series(marker(body.before_key), key_and_end, content, marker(body.before_closing_key), key_and_end)

    def _text_ends(self, key: str | None) -> tuple[str, ...]:
        """Where a tag begins with a mere <, text may hold any but its own end tag."""
        opener, closer = self._body.before_key.strip(), self._body.before_closing_key.strip()
        if len(opener) > 1:
            return self._tokens or (opener, closer)
        return (closer if key is None else closer + key + self._body.after_key.strip(),)

    def _content(self, alternative: Alternative, strings: RawStrings) -> Node:
        if alternative.type == "string":
            return self.values.text(alternative, strings)
        if alternative.type not in ("array", "object"):
            return choice([self.data(alternative), NOTHING if alternative.type == "null" else IMPOSSIBLE])
        if "enum" in alternative.keywords:
            schemas = map(schema_of_constant, alternative.keywords["enum"])
            return choice(self._content(found, strings) for schema in schemas for found in schema.alternatives)
        if alternative.type == "object":
            return self._children(alternative)
        return self.values.items(alternative, lambda item: self._element(conventions.LIST_ITEM_ELEMENT, item), NOTHING)
