"""The grammar of a whole reply: reasoning if the prompt allows it, then an answer, calls, or text and calls.

It ends before the stop token, which an engine allows once the grammar is complete.
"""

import json
import re
from dataclasses import dataclass
from typing import Any

from hfload import conventions
from hfload.chat.chat_tokenizer import ChatTokenizer
from hfload.chat.encoding import TokenizedChat, state_of
from hfload.chat.profile import Profile
from hfload.chat.profile.alphabet import TAG
from hfload.chat.profile.reply_format import NAME_SLOT, ReplyFormat
from hfload.chat.request import Fields, ReplySettings, Request, parameters_by_name, read_tool_choice
from hfload.errors import ArgumentError, ReplyFormatError, show
from hfload.grammar.calls import CallGrammar
from hfload.grammar.markers import Markers, first_tag
from hfload.grammar.printers import PRINTERS
from hfload.grammar.tree import IMPOSSIBLE, NOTHING, Node, choice, one_of, optional, repeat, series
from hfload.grammar.values import Draft, Values
from hfload.memo import Memo
from hfload.replies.start import ReplyStart, Stage, start_of
from hfload.schema import Schema

_MAX_GRAMMARS = 128  # that one tokenizer keeps
_USUAL_PADDING = (" ", "\n\n\n")  # may stand around any marker


@dataclass(frozen=True)
class Demand:
    """All that a grammar depends on, besides the template."""

    stage: Stage
    after_reasoning: bool  # the engine holds the grammar back until the reasoning has been closed
    tools: dict[str, Any]  # the parameters of each tool that may be called, by its name
    needs_call: bool
    parallel_calls: bool
    json_schema: Fields | None

    @property
    def may_write_text(self) -> bool:
        """Whether free text may stand beside calls."""
        return not self.needs_call and self.json_schema is None

    def as_key(self) -> tuple[Any, ...]:
        schemas = json.dumps([self.tools, self.json_schema], check_circular=False)
        return (self.stage, self.after_reasoning, self.needs_call, self.parallel_calls, schemas)


class Grammars:
    """One tokenizer's grammars. Each is made once for its tools and settings, whatever the messages are."""

    def __init__(self, chats: ChatTokenizer) -> None:
        self._chats = chats
        self._printed: Memo[tuple[Any, ...], str] = Memo(_MAX_GRAMMARS)

    def printed(
        self,
        notation: str,
        chat: TokenizedChat,
        tool_choice: Any,
        parallel_calls: bool | None,
        json_schema: Any,
        after_reasoning: bool,
    ) -> str:
        """The grammar of the reply to `chat`, by one of `PRINTERS`. An option that is None is as in the request."""
        if not isinstance(chat, TokenizedChat):
            raise ArgumentError(f"chat is {show(chat)}; pass what tokenize_messages or tokenize_request returned")
        request = state_of(chat).request
        if not request.is_prompt:
            raise ArgumentError(
                "the chat does not end where a reply begins; tokenize it with add_generation_prompt=True"
            )
        settings = _settings(request, tool_choice, parallel_calls, json_schema)
        start = start_of(self._chats, chat)
        demand = Demand(
            start.stage,
            _require_flag("after_reasoning", after_reasoning),
            _callable_tools(request, settings),
            settings.tool_choice.mode == "required",
            settings.parallel_calls,
            settings.json_schema,
        )
        grammar = start.profile.made(self._reply_grammar)
        grammar.require_way_on(start, demand)

        def make() -> str:
            draft = Draft.for_schemas(grammar.markers, [*demand.tools.values(), demand.json_schema])
            return PRINTERS[notation](draft.rules).grammar(grammar.reply(draft, demand))

        return self._printed.get((notation, grammar, demand.as_key()), make)

    def _reply_grammar(self, profile: Profile) -> "ReplyGrammar":
        chats = self._chats
        format = profile.replies
        printed = {profile.added.ids[token] for token in format.control_tokens if token in profile.added.ids}
        return ReplyGrammar(format, Markers(chats.engine, chats.control_ids | printed, chats.stop_ids), profile.where)


def _settings(request: Request, tool_choice: Any, parallel_calls: bool | None, json_schema: Any) -> ReplySettings:
    settings = request.reply
    if tool_choice is not None:
        settings = settings._replace(tool_choice=read_tool_choice(tool_choice, request.tools or []))
    if parallel_calls is not None:
        settings = settings._replace(parallel_calls=_require_flag("parallel_calls", parallel_calls))
    if json_schema is not None:
        settings = settings._replace(json_schema=_read_schema(json_schema))
    return settings


def _require_flag(option: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise ArgumentError(f"{option} is {show(value)}; pass True or False")
    return value


def _read_schema(schema: Any) -> Fields:
    """A copy as plain JSON data."""
    if not isinstance(schema, dict):
        raise ArgumentError(f"json_schema is {show(schema)}; pass a dict, such as a Pydantic model_json_schema()")
    if isinstance(schema.get("schema"), dict) or schema.get("type") in ("json_schema", "json_object"):
        raise ArgumentError("json_schema is a response_format or its wrapper; pass the schema inside it")
    try:
        copy: Fields = json.loads(json.dumps(schema, allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise ArgumentError(f"json_schema is not JSON data ({error}); pass plain dicts, lists and values") from None
    return copy


def _callable_tools(request: Request, settings: ReplySettings) -> dict[str, Any]:
    mode, names = settings.tool_choice
    if mode == "none":
        return {}
    tools = parameters_by_name(request.tools)
    return tools if names is None else {name: tools[name] for name in names if name in tools}


class ReplyGrammar:
    """Writes the replies of one template. `where` names it."""

    def __init__(self, format: ReplyFormat, markers: Markers, where: str) -> None:
        self.format = format
        self.markers = markers
        self.where = where
        self._padding = _padding_of(format)
        self._calls: CallGrammar | None = None
        if format.calls:
            self._calls = CallGrammar(format.calls, format.channel, markers, where, self._padding)

    def reply(self, draft: Draft, demand: Demand) -> Node:
        """All that may follow the prompt."""
        options = [IMPOSSIBLE if demand.needs_call else self._answer(draft, demand)]
        if demand.tools:
            grammar = self._call_grammar()
            calls = grammar.calls(draft, demand.tools, parallel=demand.parallel_calls)
            has_text = grammar.format.text_follows_calls and demand.may_write_text
            options.append(series(self._before_calls(demand), calls, self._text(demand) if has_text else self._padding))
        return series(self._reasoning(demand), choice(options), self._ending())

    def require_way_on(self, start: ReplyStart, demand: Demand) -> None:
        """Refuse a prefill after which no grammar can go on."""
        if not start.prefill or demand.stage is Stage.IN_REASONING:
            return
        for tag in self._call_tags():
            if tag in start.prefilled_text:
                raise ArgumentError(f"a grammar cannot start inside or after a call; leave {tag!r} out of the prefill")
        if demand.stage is not Stage.IN_TEXT:
            return
        prefill = show(start.spelled_prefill)
        if demand.needs_call and not self._calls_follow_text():
            raise ArgumentError(
                f"a call is required, but in {self.where} none can follow the prefill {prefill}; leave it out"
            )
        if demand.json_schema is not None and not demand.needs_call:
            raise ArgumentError(
                f"a grammar cannot start inside a JSON answer, and the prompt ends in the prefill {prefill}; "
                "leave out the prefill or json_schema"
            )

    # --- Reasoning ---

    def _reasoning(self, demand: Demand) -> Node:
        """The reasoning that is still to come, and the whitespace before what follows."""
        stage = demand.stage
        reasoning = self.format.reasoning
        if stage is Stage.IN_TEXT:
            return NOTHING
        if reasoning is None or stage is Stage.TEXT_OPENED:
            return self._padding
        marker = self.markers.marker
        header = NOTHING
        if self.format.repeated_header:
            header = series(marker(self.format.repeated_header), self._padding)
        if stage is Stage.AFTER_REASONING or demand.after_reasoning:
            return series(self._padding, optional(header))
        if self.markers.holds_stop(reasoning.closer):
            if stage is Stage.IN_REASONING:
                raise ReplyFormatError(
                    f"{self.where} closes its reasoning with a stop token, which a grammar cannot express; "
                    "sample without one"
                )
            return self._padding
        closing = series(marker(reasoning.closer), self._padding, header)
        rest = series(self.markers.prose(self._markers_in_prose()), closing)
        if stage is Stage.IN_REASONING:
            return rest
        options = [series(marker(reasoning.opener), rest)]
        if self.format.opening.strip().startswith(reasoning.closer):  # DeepSeek-V3.1 declines with </think> alone
            options.append(closing)
        return series(self._padding, optional(choice(options)))

    # --- Text ---

    def _answer(self, draft: Draft, demand: Demand) -> Node:
        opener = NOTHING
        if demand.stage not in (Stage.TEXT_OPENED, Stage.IN_TEXT):
            written = self.format.without_reasoning(self.format.opening)
            opener = self.markers.marker(written)
            # Hunyuan's template puts a mere word before an answer. An engine may start the grammar inside a channel.
            if not TAG.search(written) or (demand.after_reasoning and self.format.channel):
                opener = optional(opener)
        if demand.json_schema is None:
            return series(opener, self._text(demand))
        schema = Schema(demand.json_schema, "json_schema")
        # To the reader an answer is text, in which a marker counts even between quotes.
        values = Values(draft, "json_schema", ends=self.markers.signs_of(self._markers_in_prose()))
        answer = values.value(schema)
        if answer == IMPOSSIBLE:
            values.require_nothing_left_out()
            raise ArgumentError(f"json_schema: no value fits {show(schema.source)}; correct the schema")
        return series(opener, NOTHING if opener == NOTHING else self._padding, answer, self._padding)

    def _text(self, demand: Demand) -> Node:
        """Text in which no call begins."""
        markers = self._markers_in_prose()
        if demand.tools and self._call_grammar().is_bare:
            markers += self._call_grammar().beginnings(demand.tools)
        return self.markers.prose(markers)

    def _markers_in_prose(self) -> list[str]:
        """Those that would part or end a text, or that the reader would find astray in it."""
        format = self.format
        markers = [*format.framing_tokens, *self._call_tags(), *TAG.findall(format.closing), format.end_tag or ""]
        if format.reasoning:
            markers += [format.reasoning.opener, format.reasoning.closer]
        if self.markers.is_token(conventions.BARE_CALL_TOKEN):
            markers.append(conventions.BARE_CALL_TOKEN)
        return list(filter(None, markers))

    def _ending(self) -> Node:
        """What the template prints between a reply and its stop token. The reader does not insist on it."""
        parts = []
        for text in (self.format.closing.strip(), self.format.end_tag):
            if text and not self.markers.holds_stop(text):
                parts.append(optional(series(self.markers.marker(text), self._padding)))
        return series(*parts)

    # --- Calls ---

    def _call_grammar(self) -> CallGrammar:
        if self._calls is None:
            raise ReplyFormatError(
                f"{self.where} does not print tool calls in a form that can be read back, so no grammar can be made "
                "for them; pass a chat_template that does, or tool_choice='none'"
            )
        return self._calls

    def _call_tags(self) -> list[str]:
        """What shows anywhere in text that a call is meant. A word such as gpt-oss's "to=" does only at the start."""
        if self._calls is None:
            return []
        calls = self._calls.format
        tags = [start for start in map(first_tag, self._calls.openers) if re.match(r"\W+\w", start)]
        if calls.stated_opener:
            tags.append(first_tag(calls.stated_opener))
        if calls.last_tag and NAME_SLOT not in calls.last_tag and not self.markers.holds_stop(calls.last_tag):
            tags.append(calls.last_tag)
        return tags

    def _calls_follow_text(self) -> bool:
        grammar = self._call_grammar()
        if self._text_closer():
            return True
        is_tagged = all(TAG.match(opener) for opener in grammar.openers)
        return self.format.channel is None and (is_tagged or grammar.format.text_opening is not None)

    def _text_closer(self) -> str:
        """What must end text that calls follow, such as gpt-oss's <|end|><|start|>assistant."""
        closer = self._call_grammar().format.text_closing.strip()
        is_reasoning = closer == self.format.own_reasoning_closer  # Command R7B's template makes that of such text
        return "" if is_reasoning or self.markers.holds_stop(closer) else closer

    def _before_calls(self, demand: Demand) -> Node:
        """What stands between the reasoning and the calls' opener."""
        format = self.format
        calls = self._call_grammar().format
        marker = self.markers.marker
        if demand.stage is Stage.IN_TEXT and not self._calls_follow_text():
            return IMPOSSIBLE
        may_talk = demand.may_write_text and self._calls_follow_text()
        text = self._text(demand) if may_talk else self._padding
        closer = NOTHING
        if self._text_closer():
            closer = series(marker(self._text_closer()), self._padding)
        elif not self.markers.holds_stop(format.closing):
            closer = optional(marker(format.closing.strip()))
        if demand.stage in (Stage.IN_TEXT, Stage.TEXT_OPENED):
            return series(text, closer)

        opener = format.without_reasoning(format.opening if calls.text_opening is None else calls.text_opening)
        if format.channel and format.reasoning and not opener:  # gpt-oss's own template makes such text reasoning
            opener = format.reasoning.opener
        whole = series(marker(opener), text, closer)
        if may_talk:
            return optional(whole)
        # Llama 4 and Kimi K3 put an empty text before a lone call.
        has_empty_text = any(part and part in calls.opening for part in (opener, self._text_closer()))
        return whole if has_empty_text else NOTHING


def _padding_of(format: ReplyFormat) -> Node:
    """Whitespace between the parts of a reply, as much as the template itself prints anywhere."""
    texts = [format.opening, format.closing]
    if format.calls:
        texts += [format.calls.opening, format.calls.closer]
    runs = [*_USUAL_PADDING, *(run for text in texts for run in re.findall(r"\s+", text))]
    return repeat(one_of("".join(runs)), 0, max(map(len, runs)))
