"""The grammar of a reply's calls: opener head body, then (separator head body) for each further call, then closer."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from os.path import commonprefix

from hfload import conventions
from hfload.chat.profile.reply_format import (
    ARGUMENTS_SLOT,
    ID_SLOT,
    NAME_SLOT,
    Brackets,
    CallFormat,
    JsonBody,
    LiteralBody,
)
from hfload.chat.request import Fields, tool_name
from hfload.chat.tracing import without_whitespace
from hfload.conventions import BARE_CALL_TOKEN
from hfload.errors import ReplyFormatError, show
from hfload.grammar.bodies import arguments_grammar
from hfload.grammar.controls import POSITION, Controls
from hfload.grammar.nodes import NOTHING, Node, choice, literal, optional, regex, separated, sequence
from hfload.grammar.schemas import Schemas
from hfload.replies.offer import declared_parameters

_SLOT = re.compile(f"({NAME_SLOT}|{ID_SLOT}|{ARGUMENTS_SLOT})")
_READABLE_NAME = re.compile(r"[\w.:/\-]+")  # outside a JSON string
_ID = regex(r"[A-Za-z0-9_\-]{1,64}")
_NO_PARAMETERS = {"type": "object", "properties": {}}
_CHANNEL_HEAD = r"{name}{opener}(?P<channel>\w+)(?P<content_type> \w+)?{closer}"


@dataclass(frozen=True)
class CallGrammar:
    """Writes calls in one format. `where` names its template."""

    format: CallFormat
    channel: Brackets | None
    controls: Controls
    where: str
    padding: Node  # the whitespace that may follow the calls

    @property
    def openers(self) -> list[str]:
        """Those that a model can finish. After text, Nemotron Nano 2's template ends the turn and starts another."""
        return [opener.lstrip() for opener in self.format.openers if not self.controls.holds_stop(opener)]

    @property
    def is_bare(self) -> bool:
        """Whether at most punctuation announces a call."""
        return any(not re.search(r"\w", opener) for opener in self.openers)

    def calls(self, tools: list[Fields], *, parallel: bool) -> Node:
        """One call of any of the tools, or several, from the opener to the closer."""
        self._require_expressible()
        marker = self.controls.numbered_marker
        format = self.format
        # A closer such as </⟨name⟩> belongs to the call whose name it repeats.
        tail = "".join(_SLOT.split(format.closer)[:-1])
        pattern = format.head + self._layout() + tail
        call = choice(self._call(pattern, tool) for tool in tools)
        calls = separated(call, self._separator(tail)) if parallel and format.separator is not None else call
        opener = choice(map(marker, self.openers))
        if self.is_bare and self.controls.has_token(BARE_CALL_TOKEN):
            opener = sequence(optional(marker(BARE_CALL_TOKEN)), opener)
        options = [sequence(opener, calls)]
        options += self._as_instructed(call, parallel=parallel)
        options += self._in_channel_header(tools)
        return sequence(choice(options), marker(format.closer.removeprefix(tail).rstrip()))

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
                options.append(sequence(self._filled(closer, {}), self.padding, self._filled(opener, {})))
        return choice(options)

    def beginnings(self, tools: list[Fields]) -> list[str]:
        """How a call begins that only punctuation announces: Llama 3.1's {"name": ", or Llama 4's [weather(."""
        opener = commonprefix(self.openers)
        before_slot = _SLOT.split(self.format.head + self._layout())[0]
        if re.search(r"\w", before_slot):
            return [opener + before_slot]
        return [opener + before_slot + self._name(tool) + self._after_name() for tool in tools]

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
        between = [format.head, format.separator or "", format.closer]
        if isinstance(format.body, JsonBody) and format.body.arguments_as_text:
            reason = "writes a call's arguments as JSON inside a string"
        elif not self.openers or any(map(self.controls.holds_stop, between)):
            reason = "writes a stop token among its calls"
        else:
            return
        raise ReplyFormatError(
            f"{self.where} {reason}, which a grammar cannot express; sample without one, or pass tool_choice='none'"
        )

    def _call(self, pattern: str, tool: Fields) -> Node:
        parameters = declared_parameters(tool) or _NO_PARAMETERS
        schemas = Schemas(parameters, f"tool {show(tool_name(tool))}")
        name = literal(self._name(tool))
        slots = {
            NAME_SLOT: name,
            ARGUMENTS_SLOT: arguments_grammar(self.format.body, schemas, self.format, self.controls),
        }
        if NAME_SLOT not in pattern:  # Kimi K2 has the name only inside the id
            prefix = literal(conventions.NAMED_CALL_ID_PREFIX)
            slots[ID_SLOT] = sequence(prefix, name, literal(conventions.NAMED_CALL_ID_SEPARATOR), POSITION)
        return self._filled(pattern, slots)

    def _name(self, tool: Fields) -> str:
        """The tool's name as it is written."""
        name = tool_name(tool) or ""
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
            if _SLOT.fullmatch(part):
                parts.append(slots.get(part, _ID))
            else:
                parts.append(self.controls.numbered_marker(part))
        return sequence(*parts)

    def _as_instructed(self, call: Node, *, parallel: bool) -> list[Node]:
        """The calls as the instructions ask for them, if the template prints them otherwise: Phi-4's functools[...]."""
        stated = self.format.stated_opener
        if stated is None:
            return []
        if not stated.endswith("[") or "]" in self.format.closer:
            return [sequence(self.controls.marker(stated), call)]
        calls = separated(call, literal(", ")) if parallel else call
        return [sequence(self.controls.marker(stated), calls, literal("]"))]

    def _in_channel_header(self, tools: list[Fields]) -> list[Node]:
        """The call with its recipient after the channel, as gpt-oss writes it, if the format has channels.

        The template:  to=functions.weather<|channel|>commentary json<|message|>{...}
        The model:    <|channel|>commentary to=functions.weather <|constrain|>json<|message|>{...}
        """
        if self.channel is None:
            return []
        opener, closer = self.channel.opener, self.channel.closer
        pattern = _CHANNEL_HEAD.format(name=NAME_SLOT, opener=re.escape(opener), closer=re.escape(closer))
        head = re.fullmatch(pattern, self.format.head)
        if head is None:
            return []
        marker = self.controls.marker
        content_type = NOTHING
        if word := (head["content_type"] or "").strip():
            spellings = [f" {word}"]
            announcer = conventions.CONTENT_TYPE_TOKEN
            if self.controls.has_token(announcer):
                spellings += [f" {announcer}{word}", f"{announcer}{word}"]
            content_type = optional(choice(map(marker, spellings)))
        calls = []
        for tool in tools:
            body = self._call(closer + self._layout(), tool)
            calls.append(sequence(literal(self._name(tool)), content_type, body))
        return [sequence(marker(f"{opener}{head['channel']} "), choice(map(marker, self.openers)), choice(calls))]
