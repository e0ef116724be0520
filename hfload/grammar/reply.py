"""The grammar of a whole reply: reasoning if the prompt allows it, then an answer, calls, or text and calls.

It ends before the stop token, which xgrammar allows once the grammar is complete.
"""

import re
from dataclasses import dataclass

from hfload.chat.profile.alphabet import TAG
from hfload.chat.profile.reply_format import ReplyFormat
from hfload.chat.request import Fields, ReplySettings
from hfload.errors import ArgumentError, ReplyFormatError, show
from hfload.grammar.calls import CallGrammar
from hfload.grammar.controls import Controls, first_tag
from hfload.grammar.nodes import NOTHING, Node, any_text, choice, optional, sequence, whitespace
from hfload.grammar.schemas import Schemas
from hfload.grammar.values import Values
from hfload.replies.start import ReplyStart, Stage

_USUAL_PADDING = (" ", "\n\n")  # may stand around any marker


@dataclass(frozen=True)
class ReplyGrammar:
    """Writes the replies of one template. `where` names it."""

    format: ReplyFormat
    controls: Controls
    where: str

    def reply(self, start: ReplyStart, tools: list[Fields], settings: ReplySettings) -> Node:
        """All that may follow this start. `tools` are those that may be called."""
        stage = start.stage
        prefill = start.spelled_prefill
        for tag in self._call_tags():
            if stage is not Stage.IN_REASONING and tag in start.prefilled_text:
                raise ArgumentError(f"a grammar cannot start inside or after a call; leave {tag!r} out of the prefill")
        if stage is Stage.IN_TEXT and settings.json_schema is not None and settings.tool_choice.mode != "required":
            raise ArgumentError(
                f"a grammar cannot start inside a JSON answer, and the prompt ends in the prefill {show(prefill)}; "
                "leave out the prefill or json_schema"
            )
        options = []
        if settings.tool_choice.mode != "required":
            options.append(self._answer(stage, tools, settings.json_schema))
        if tools and (lead := self._before_calls(stage, tools, settings)):
            calls = self._call_grammar().calls(tools, parallel=settings.parallel_calls)
            has_text = bool(self.format.calls and self.format.calls.text_follows_calls) and _may_write_text(settings)
            options.append(sequence(lead, calls, self._text(tools) if has_text else self._padding))
        if not options:
            raise ArgumentError(
                f"a call is required, but in {self.where} none can follow the prefill {show(prefill)}; leave it out"
            )
        return sequence(self._reasoning(stage), choice(options), self._ending())

    # --- Reasoning ---

    def _reasoning(self, stage: Stage) -> Node:
        """The reasoning that is still to come, and the whitespace before what follows."""
        if stage is Stage.IN_TEXT:
            return NOTHING
        reasoning = self.format.reasoning
        if reasoning is None or stage is Stage.TEXT_OPENED or self.controls.holds_stop(reasoning.closer):
            if stage is Stage.IN_REASONING:
                raise ReplyFormatError(
                    f"{self.where} closes its reasoning with a stop token, which a grammar cannot express; "
                    "sample without one"
                )
            return self._padding
        marker = self.controls.marker
        header = NOTHING
        if self.format.repeated_header:
            header = sequence(marker(self.format.repeated_header), self._padding)
        if stage is Stage.AFTER_REASONING:
            return sequence(self._padding, optional(header))
        closing = sequence(marker(reasoning.closer), self._padding, header)
        rest = sequence(any_text(self._excludes()), closing)
        if stage is Stage.IN_REASONING:
            return rest
        options = [sequence(marker(reasoning.opener), rest)]
        if self.format.opening.strip().startswith(reasoning.closer):  # DeepSeek-V3.1 declines with </think> alone
            options.append(closing)
        return sequence(self._padding, optional(choice(options)))

    # --- Text ---

    def _answer(self, stage: Stage, tools: list[Fields], schema: Fields | None) -> Node:
        opener = NOTHING
        if stage not in (Stage.TEXT_OPENED, Stage.IN_TEXT):
            written = self.format.without_reasoning(self.format.opening)
            opener = self.controls.marker(written)
            if not TAG.search(written):  # Hunyuan's template puts a word before an answer, and the model need not
                opener = optional(opener)
        if schema is None:
            return sequence(opener, self._text(tools))
        values = Values(Schemas(schema, "json_schema"), self.controls, self._plain_tags())
        padding = NOTHING if opener == NOTHING else self._padding
        return sequence(opener, padding, values.value(schema), self._padding)

    def _text(self, tools: list[Fields]) -> Node:
        """Text in which no call begins."""
        excludes = self._excludes()
        if tools and self._call_grammar().is_bare:
            excludes += self._call_grammar().beginnings(tools)
        return any_text(excludes)

    def _excludes(self) -> list[str]:
        return [*self.controls.starts, *self._plain_tags()]

    def _plain_tags(self) -> list[str]:
        """The markers that would part or end the text, and that are not excluded as control tokens."""
        format = self.format
        tags = [*self._call_tags(), *TAG.findall(format.closing), format.end_tag or ""]
        if format.reasoning:
            tags += [format.reasoning.opener, format.reasoning.closer]
        return sorted({tag for tag in tags if tag and not tag.startswith(self.controls.starts)})

    def _ending(self) -> Node:
        """What the template prints between a reply and its stop token. The reader does not insist on it."""
        parts = []
        for text in (self.format.closing.strip(), self.format.end_tag):
            if text and not self.controls.holds_stop(text):
                parts.append(optional(sequence(self.controls.marker(text), self._padding)))
        return sequence(*parts)

    @property
    def _padding(self) -> Node:
        """Whitespace between the parts of a reply, as much as the template itself prints anywhere."""
        texts = [self.format.opening, self.format.closing]
        if calls := self.format.calls:
            texts += [calls.opening, calls.closer]
        runs = [*_USUAL_PADDING, *(run for text in texts for run in re.findall(r"\s+", text))]
        return whitespace(max(map(len, runs)), "".join(runs))

    # --- Calls ---

    def _call_grammar(self) -> CallGrammar:
        if self.format.calls is None:
            raise ReplyFormatError(
                f"{self.where} does not print tool calls in a form that can be read back, so no grammar can be made "
                "for them; pass a chat_template that does, or tool_choice='none'"
            )
        return CallGrammar(self.format.calls, self.format.channel, self.controls, self.where, self._padding)

    def _call_tags(self) -> list[str]:
        """What shows anywhere in text that a call is meant. A word such as gpt-oss's "to=" does only at the start."""
        if self.format.calls is None:
            return []
        starts = [first_tag(opener) for opener in self._call_grammar().openers]
        tags = [start for start in starts if re.match(r"\W+\w", start)]
        if self.format.calls.stated_opener:
            tags.append(first_tag(self.format.calls.stated_opener))
        if self.format.calls.last_tag and not self.controls.holds_stop(self.format.calls.last_tag):
            tags.append(self.format.calls.last_tag)
        return tags

    def _before_calls(self, stage: Stage, tools: list[Fields], settings: ReplySettings) -> Node | None:
        """What stands between the reasoning and the calls' opener. None if no call can come any more."""
        calls = self._call_grammar().format
        is_tagged = all(TAG.match(opener) for opener in self._call_grammar().openers)
        follows_text = self.format.channel is None and (is_tagged or calls.text_opening is not None)
        may_talk = _may_write_text(settings) and follows_text
        text = self._text(tools) if may_talk else self._padding
        closing = NOTHING
        if not self.controls.holds_stop(self.format.closing):
            closing = optional(self.controls.marker(self.format.closing.strip()))
        if stage in (Stage.IN_TEXT, Stage.TEXT_OPENED):
            if stage is Stage.IN_TEXT and not follows_text:
                return None
            return sequence(text, closing)

        # Llama 4's template opens even a lone call with <|python_start|>, which opens text that calls follow.
        text_opener = self.format.without_reasoning(
            self.format.opening if calls.text_opening is None else calls.text_opening
        )
        if may_talk:
            return optional(sequence(self.controls.marker(text_opener), text, closing))
        if text_opener and text_opener in calls.opening:
            return sequence(self.controls.marker(text_opener), self._padding)
        return NOTHING


def _may_write_text(settings: ReplySettings) -> bool:
    """Whether free text may stand beside calls."""
    return settings.tool_choice.mode == "auto" and settings.json_schema is None
