"""The problems that only a whole reply shows. Above all, a call that was not read must not pass for an answer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hfload import conventions
from hfload.chat.profile.alphabet import TAG
from hfload.errors import show
from hfload.replies.call_run import Findings
from hfload.replies.calls import NotACall
from hfload.replies.cursor import Malformed
from hfload.replies.lookalikes import ARGUMENTS_KEY, tool_called_in
from hfload.replies.offer import Offer
from hfload.replies.patterns import ReplyPatterns

BROKEN_CALL_START = 200  # characters in which a broken call that nothing announced must look like one


class BrokenCall(NamedTuple):
    """What may have been meant as a call, and was kept as text."""

    error: Malformed
    is_certain: bool
    beginning: str  # of one that is not certain to have been meant as a call


@dataclass(frozen=True)
class Verdict:
    """Adds to the problems in `findings`. All text is marked."""

    patterns: ReplyPatterns
    offer: Offer
    findings: Findings
    complete: bool

    def judge_broken_calls(self, broken_calls: Sequence[BrokenCall]) -> None:
        """Their problems go first, since they explain the most."""
        problems = []
        for broken in filter(self._meant_a_call, broken_calls):
            may_be_cut_off = not self.complete and broken is broken_calls[-1]
            state = "cut off or malformed" if may_be_cut_off else "malformed"
            problems.append(f"a tool call is {state}, so its text was kept as content: {broken.error}")
        self.findings.problems[:0] = problems

    def judge_texts(self, content: str, reasoning: str, ends_in_reasoning: bool) -> None:
        """Look for what is left of a marker or a call, unless a problem already explains it."""
        problems = self.findings.problems
        if self.complete and ends_in_reasoning:
            problems.append("the reply ended before its reasoning did")
        if problems:
            return
        if closer := self._closer_without_opener(content):
            problems.append(f"the content holds {closer!r} with no opener, so the text before it may be reasoning")
        elif stray := self._stray_marker(content) or self._tag_of_another_format(content):
            problems.append(f"the content holds {stray!r}, so it may be a malformed call or turn")
        elif name := self._tool_called_in(content):
            reason = "tool_choice allows none" if self.offer.forbids_calls else "it is not written as calls are"
            problems.append(f"the content holds what looks like a call of {show(name)}, but {reason}")
        elif self.complete and not (content or self.findings.calls) and (name := self._tool_called_in(reasoning)):
            problems.append(f"the reply is empty, and its reasoning holds what looks like a call of {show(name)}")

    def judge_choice(self) -> None:
        """Hold the calls against the request's tool_choice and parallel_calls."""
        settings = self.offer.settings
        problems = self.findings.problems
        names = [call["function"]["name"] for call in self.findings.calls]
        if settings.tool_choice.mode == "required" and not names:
            problems.append("tool_choice requires a call, and the reply has none")
        allowed = settings.tool_choice.names
        for name in dict.fromkeys(names):
            if allowed is not None and name not in allowed and not self.offer.lacks(name):
                problems.append(f"the reply calls {show(name)}, and tool_choice allows only {show(list(allowed))}")
        if len(names) > 1 and not settings.parallel_calls:
            problems.append(f"the reply has {len(names)} calls, and the request allows no parallel calls")

    def _meant_a_call(self, broken: BrokenCall) -> bool:
        """Text that nothing announced may be no call at all. Llama 3.1's {"name": "Bob", "age": 3} is an answer."""
        if broken.is_certain:
            return True
        is_sound_json = isinstance(broken.error, NotACall)
        tools = self.offer.tools
        if tools is None:
            return not is_sound_json
        if ARGUMENTS_KEY.search(broken.beginning) or any(name in broken.beginning for name in tools):
            return True
        return not self.complete and not is_sound_json

    def _closer_without_opener(self, content: str) -> str | None:
        """The text before it has been streamed as content, so it cannot become reasoning now."""
        format = self.patterns.marked
        if not (format.reasoning and format.own_reasoning_closer):
            return None
        before, closer, _ = content.partition(format.own_reasoning_closer)
        if not closer or format.reasoning.opener in before:
            return None
        return self.patterns.alphabet.spelled(closer)

    def _stray_marker(self, content: str) -> str | None:
        """A token that frames turns or calls, or the tag that ends a call. With `tools=[]`, a call's are mere text."""
        spelled = self.patterns.alphabet.spelled
        format = self.patterns.marked.calls
        calls_are_text = self.offer.forbids_calls and not self.offer.tools
        excused = format.marker_text if format and calls_are_text else ""
        for token in self.patterns.framing_token.finditer(content):
            if token[0] not in excused:
                return spelled(token[0])
        if self.offer.tools and format and format.last_tag and content.rstrip().endswith(format.last_tag):
            return spelled(format.last_tag)
        return None

    def _tag_of_another_format(self, content: str) -> str | None:
        """A tag such as LFM2's <|tool_call_start|>, which its template never prints: as a token, or before any text."""
        if self.offer.forbids_calls:
            return None
        for tag in TAG.finditer(content.lstrip()):
            spelled = self.patterns.alphabet.spelled(tag[0])
            is_token = spelled != tag[0]
            if (is_token or tag.start() == 0) and any(word in spelled for word in conventions.CALL_TOKEN_WORDS):
                return spelled
        return None

    def _tool_called_in(self, text: str) -> str | None:
        """An answer that was asked for as JSON may well have a key that is a tool's name."""
        if self.offer.settings.json_schema is not None and re.match(r"\s*[{\[]", text):
            return None
        name = tool_called_in(text, self.offer.tools, self.patterns.marked.calls)
        return self.patterns.alphabet.spelled(name) if name else None
