"""How a template writes a whole reply: the markers around its reasoning, its text and its calls."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import regex

from hfload.chat.rendering import probing
from hfload.chat.rendering.probing import ANSWER, THOUGHT, call, says
from hfload.chat.request.messages import Fields
from hfload.chat.turns.format import REASONED, REPLY, USER, Turns
from hfload.chat.turns.matching import atoms, offset_after_visible, without_whitespace
from hfload.errors import ReplyFormatError
from hfload.replies.alphabet import SPACE, TAG, TOKEN, Alphabet, pattern_for, without_leading
from hfload.replies.argument_types import Schema, typed
from hfload.replies.calls import CallFormat
from hfload.replies.learning import ARGUMENTS, AWKWARD, NUMBER, is_bare, learn_call, with_quoting
from hfload.replies.literals import Malformed

_CALL = says("assistant", "", tool_calls=[call(ARGUMENTS)])
_TWO_CALLS = _CALL | {"tool_calls": [call(ARGUMENTS), call(ARGUMENTS, probing.OTHER_NAME, probing.OTHER_ID)]}
_NUMBER_CALL = _CALL | {"tool_calls": [call({probing.KEY: NUMBER, probing.OTHER_KEY: probing.VALUE})]}
_AWKWARD_CALL = _CALL | {"tool_calls": [call({probing.KEY: AWKWARD, probing.OTHER_KEY: probing.VALUE})]}
_EMPTY_CALL = _CALL | {"tool_calls": [call() | {"function": {"name": probing.NAME, "arguments": {}}}]}


class Effect(Enum):
    REASON = auto()
    CALL = auto()
    BARE_CALL = auto()  # which may yet turn out to be text
    SKIP = auto()
    STOP = auto()


@dataclass(frozen=True)
class Marker:
    pattern: Any  # of the `regex` library, which can tell a partial match
    effect: Effect
    first: str | None  # its first character; None if it counts only before any text


@dataclass(frozen=True)
class Calls:
    format: CallFormat
    lead: re.Pattern[str]  # between the marker that announces calls and the first one
    separator: Any
    closer: Any
    last_tag: str | None  # of a turn that ends in a call


class ReplyFormat:
    def __init__(self, turns: Turns) -> None:
        self._turns, where = turns, turns.renderer.program.where
        header = turns.header("user")
        if header is None or turns.sample(USER, REPLY).before(1) is None:
            raise ReplyFormatError(
                f"{where} does not print replies, so their format cannot be learned; use decode instead"
            )
        stops = {*turns.stop_tokens, *turns.eos}
        seen = "\0".join(
            [turns.renderer.program.literal_text, *(turns.sample(USER, m).text for m in (REASONED, _CALL))]
        )
        printed = [token.content for _, _, token in turns.added.find(seen) if token.content in turns.control_tokens]
        self.alphabet = Alphabet(turns.added, [*sorted(stops), *printed, *turns.added.special])
        framing = self.alphabet.marks([text for text in printed if not text.startswith("/")])  # not GLM's /nothink
        self.structure = re.compile(f"[{framing}]" if framing else "(?!)")
        self._ends = self.alphabet.marks({*stops, turns.text_ending.token, turns.call_ending.token})
        ending = turns.text_ending
        self._text_end = (
            ending.closing.strip() if ending.token is None and TAG.fullmatch(ending.closing.strip()) else ""
        )
        self._base = self._find_base(header.core)

        self.opening, _, self.closing = self._turn(REPLY).partition(ANSWER)
        self.reasoning, after_reasoning = self._learn_reasoning()
        self.stops = self.alphabet.marks(stops).replace(self.reasoning[1] if self.reasoning else "\0", "")
        opening = without_leading(self.opening, self.reasoning or ())
        # Channels repeat the turn's header between their messages: <|start|>assistant in gpt-oss.
        restart = after_reasoning.rstrip().removesuffix(opening.strip())
        self._skipped = {text for text in (opening, restart, self.closing, *(self.reasoning or ())[1:]) if text.strip()}
        self._channel = (
            (opening.strip()[0], opening.strip()[-1]) if re.fullmatch(rf"{TOKEN}\w+{TOKEN}", opening.strip()) else None
        )
        self.markers: list[Marker] = []
        self.calls = self._learn_calls() if turns.renderer.probe.call_form else None
        self._add_text_markers()
        self.default_prompt = header.prompt
        self.aftermath = without_whitespace(
            "".join(turns.sample(USER, reply).after(1) or "" for reply in (REPLY, _CALL))
        )
        self.has_bare_calls = any(marker.effect is Effect.BARE_CALL for marker in self.markers)
        self.reasoning_end = regex.compile(pattern_for(self.reasoning[1])) if self.reasoning else None
        self.starts = re.compile(f"[{re.escape(''.join({marker.first or '' for marker in self.markers}))}\ud800]")

    def _find_base(self, core: str) -> str:
        """The header up to where a reply's own markers may begin."""
        for tag in self._turns.renderer.probe.reasoning_tags or ():
            core = core.partition(tag)[0]
        gap = self._turns.sample(USER, REASONED).before(1) or ""
        if THOUGHT in self._turns.sample(USER, REASONED).text and without_whitespace(gap) == without_whitespace(
            core
        ):  # the header opens the reasoning
            tags = [
                start for start, end in atoms(core, self._turns.added) if end - start > 2 and not core[start].isalnum()
            ]
            return core[: tags[-1]] if tags else core
        return core

    def _turn(self, message: Fields) -> str:
        """A sample reply, marked, from the end of its header to just before its stop token."""
        sample = self._turns.sample(USER, message)
        if sample.before(1) is None:
            return ""
        text = sample.text[sample.runs[0].end :]
        marked = self.alphabet.marked(text[offset_after_visible(text, len(without_whitespace(self._base))) :])
        last_word = max((word.end() for word in re.finditer(r"[Zz]q\w+", marked)), default=0)
        ends = [at for end in (*self._ends, self._text_end) if end and (at := marked.find(end, last_word)) >= 0]
        return marked[: min(ends, default=len(marked))]

    def _learn_reasoning(self) -> tuple[tuple[str, str] | None, str]:
        """The opener and closer, and what stands between the closer and the text."""
        for message in (REASONED, _CALL | {"reasoning_content": THOUGHT}):
            opener, found, rest = self._turn(message).partition(THOUGHT)
            gap = re.split(r"[Zz]q", rest)[0]
            if found and opener.strip() and gap.strip() and not re.search("[Zz]q", opener):
                closer = gap[: tag.end()] if (tag := TAG.search(gap)) else gap
                return (opener.strip(), closer.strip()), gap[len(closer) :] if message is REASONED else ""
        tags = self._turns.renderer.probe.reasoning_tags
        if not tags and {"<think>", "</think>"} <= self._turns.added.by_text.keys():
            tags = ("<think>", "</think>")
        return tags and (self.alphabet.marked(tags[0]), self.alphabet.marked(tags[1])), ""

    def _learn_calls(self) -> Calls | None:
        """None unless what is learned reads the template's own samples back."""
        one, two, number = self._turn(_CALL), self._turn(_TWO_CALLS), self._turn(_NUMBER_CALL)
        format = learn_call(one, two, number, self._turn(_EMPTY_CALL), self._channel[1] if self._channel else "")
        if format is None:
            return None
        try:
            found, end = format.read(one, format.start_in(one))
            numeric = format.read(number, format.start_in(number))[0]["arguments"] if number else {probing.KEY: NUMBER}
            separator = ""
            if probing.OTHER_NAME in two or probing.OTHER_ID in two:
                first_end = format.read(two, format.start_in(two))[1]
                separator = two[first_end : format.start_in(two, first_end)]
        except (Malformed, ValueError, StopIteration):
            return None
        named = found.get("name") == probing.NAME or found.get("id") == probing.ID
        if (
            not named
            or found["arguments"] != ARGUMENTS
            or typed(numeric.get(probing.KEY), Schema({"type": "integer"}))[0] != NUMBER
        ):
            return None
        closer = re.sub(f"(?:{pattern_for(self.closing)})\\s*$", "", one[end:]) if self.closing.strip() else one[end:]
        tags = TAG.findall((one[:end] + closer).rpartition(probing.OTHER_VALUE)[2])
        separator = pattern_for(separator) if separator.strip() else f"[,;]?{SPACE}(?P<call>{format.start})"
        closer = pattern_for(closer).replace(probing.ID, r"[\w\-]+").replace(probing.NAME, r"[\w.\-]+")
        format, lead = with_quoting(format, self._turn(_AWKWARD_CALL)), self._add_call_markers(format)
        return Calls(format, lead, regex.compile(separator), regex.compile(closer), tags[-1] if tags else None)

    def _add_call_markers(self, format: CallFormat) -> re.Pattern[str]:
        openers, beside_text = [], False
        for extra in ({"content": ANSWER}, {"reasoning_content": THOUGHT}, {}):
            if probing.VALUE in (turn := self._turn(_CALL | extra)):
                *before, opener = re.split(f"{ANSWER}|{THOUGHT}", turn[: format.start_in(turn)])
                if before and "content" in extra:
                    beside_text = True
                    self._skipped |= {
                        text for text in [without_leading(before[0], self.reasoning or ())] if text.strip()
                    }
                openers.append(opener)
        leads = {""}
        for opener in dict.fromkeys(
            without_leading(opener, {*self._skipped, *(self.reasoning or ())}).strip() for opener in openers
        ):
            if is_bare(opener):
                self._add_bare_marker(opener, format, beside_text)
                continue
            # The first tag is enough to know that a call is meant, however it goes on.
            trigger = tag[0] if (tag := TAG.match(opener)) else opener
            # GigaChat 3 ends an empty reply and goes on with its call.
            if trigger in self.stops and openers[-1].lstrip().startswith(trigger):
                self.stops, self._text_end, trigger = self.stops.replace(trigger, ""), trigger, opener
            leads.add(pattern_for(opener[len(trigger) :]))
            self._add(
                pattern_for(trigger),
                Effect.CALL,
                trigger[0]
                if TAG.search(trigger) or (beside_text and not self._channel and not trigger[0].isalnum())
                else None,
            )
            if self._channel:  # the recipient may also follow the channel
                self._add(rf"{self._channel[0]}\w{{1,32}}{SPACE}{pattern_for(opener)}", Effect.CALL, self._channel[0])
        return re.compile(SPACE + f"(?:{'|'.join(sorted(leads, key=len, reverse=True))})")

    def _add_bare_marker(self, opener: str, format: CallFormat, beside_text: bool) -> None:
        pattern = f"{pattern_for(opener)}{SPACE}(?P<call>{format.start})"
        self._add(f"{TOKEN}?{SPACE}{pattern}", Effect.BARE_CALL, None)  # Llama 3 may put <|python_tag|> first
        if beside_text and (opener or not format.head.groupindex):
            self._add(pattern, Effect.BARE_CALL, (opener or "{")[0])

    def _add_text_markers(self) -> None:
        """Plain words and ordinary tokens count as markers only before any text: a reply may discuss <think>."""
        calls, self.markers = self.markers, []
        if self.reasoning:
            self._add(pattern_for(self.reasoning[0]), Effect.REASON, _token_at_start(self.reasoning[0]))
        for text in sorted((text.strip() for text in self._skipped), key=len, reverse=True):
            self._add(
                pattern_for(text),
                Effect.SKIP,
                text[0] if text == self.closing.strip() and TAG.match(text) else _token_at_start(text),
            )
        self.markers += calls
        if self._text_end:
            self._add(pattern_for(self._text_end), Effect.STOP, self._text_end[0])
        if self._channel:
            self._add(rf"{self._channel[0]}\w{{1,32}}{SPACE}{self._channel[1]}", Effect.SKIP, self._channel[0])

    def _add(self, pattern: str, effect: Effect, first: str | None) -> None:
        self.markers.append(Marker(regex.compile(pattern), effect, first))


def _token_at_start(text: str) -> str | None:
    return text[0] if re.match(TOKEN, text) else None
