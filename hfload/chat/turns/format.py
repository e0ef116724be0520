"""How a template opens and closes turns, learned by rendering samples and looking at the gaps between their texts."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from hfload.base.added import AddedTokens
from hfload.chat.rendering import probing
from hfload.chat.rendering.probing import call, says
from hfload.chat.rendering.renderer import Renderer
from hfload.chat.request.messages import Fields, read_conversation
from hfload.chat.request.request import Request
from hfload.chat.tracing.spans import plain
from hfload.chat.turns.matching import Run, atoms, runs_of, shared_start, tokens_in
from hfload.lazy import lazy

USER, USER_AGAIN, SYSTEM = says("user", probing.ASK), says("user", probing.ASK_AGAIN), says("system", probing.RULES)
REPLY = says("assistant", probing.ANSWER)
REASONED = REPLY | {"reasoning_content": probing.THOUGHT}
CALL = says("assistant", "", tool_calls=[call()])
TWO_CALLS = says(
    "assistant", "", tool_calls=[call(), call({probing.KEY: probing.OTHER_VALUE}, probing.OTHER_NAME, probing.OTHER_ID)]
)
RESULT = says("tool", probing.RESULT, name=probing.NAME, tool_call_id=probing.ID)


@dataclass(frozen=True)
class Sample:
    text: str
    runs: list[Run]

    def _places(self, message: int) -> list[int]:
        return [place for place, run in enumerate(self.runs) if run.message == message]

    def before(self, message: int) -> str | None:
        if not (places := self._places(message)):
            return None
        return self.text[self.runs[places[0] - 1].end if places[0] else 0 : self.runs[places[0]].start]

    def within(self, message: int) -> str:
        return "".join(self.text[self.runs[place].start : self.runs[place].end] for place in self._places(message))

    def after(self, message: int) -> str | None:
        if not (places := self._places(message)):
            return None
        following = self.runs[places[-1] + 1 :]
        return self.text[self.runs[places[-1]].end : following[0].start if following else len(self.text)]


@dataclass(frozen=True)
class Header:
    """What stands between a message's text and the reply to it."""

    prompt: str  # with the generation prompt
    core: str  # the start of that which the history keeps, whatever the reply
    closing: str  # with no generation prompt


@dataclass(frozen=True)
class Ending:
    """What follows the assistant's text, or its last call."""

    closing: str = ""  # through `token`; with no token, the text that closes the turn
    token: str | None = None  # ends the turn when the assistant speaks last
    earlier_token: str | None = None  # stands in its place in the history: gpt-oss has <|end|> for <|return|>
    left_open: bool = False  # the token is printed only once another turn follows, like GLM's <|user|>


class Turns:
    def __init__(self, renderer: Renderer, added: AddedTokens, eos: Collection[str]) -> None:
        self.renderer, self.added, self.eos = renderer, added, eos
        self._samples: dict[tuple[str, bool], Sample] = {}
        self._headers: dict[str, Header | None] = {}
        self.memo: dict[Any, Any] = {}  # what `layout` has worked out for each gap

    def sample(self, *messages: Fields, prompt: bool = False) -> Sample:
        """Empty if the template fails. The samples are a fixed few, and each is rendered once."""
        if (key := (repr(messages), prompt)) not in self._samples:
            self._samples[key] = self._render(messages, prompt)
        return self._samples[key]

    def _render(self, messages: Iterable[Fields], prompt: bool) -> Sample:
        probe = self.renderer.probe
        tools = probing.SAMPLE_TOOLS if probe.with_tools else None
        documents = probing.SAMPLE_DOCUMENTS if probe.with_documents else None
        conversation = read_conversation(messages, tuple)
        request = Request(conversation, tools, documents, prompt, clock=probing.CLOCK, is_sample=True)
        traced = self.renderer.trace(request)[0]
        return Sample(plain(traced), runs_of(traced))

    def _lead_up(self, role: str) -> list[Fields]:
        if role == "tool":
            return [USER, CALL if self.renderer.probe.call_form else REPLY, RESULT]
        return [SYSTEM if role == "system" else USER]

    def header(self, role: str) -> Header | None:
        if role not in self._headers:
            self._headers[role] = self._learn_header(self._lead_up(role))
        return self._headers[role]

    def _learn_header(self, start: list[Fields]) -> Header | None:
        last = len(start) - 1
        if (prompt := self.sample(*start, prompt=True).after(last)) is None:
            return None
        replies = [[REPLY, USER_AGAIN], [REPLY], [REASONED], *[[CALL]] * bool(self.renderer.probe.call_form)]
        gaps = [gap for reply in replies if (gap := self.sample(*start, *reply).before(last + 1)) is not None]
        return Header(prompt, shared_start([prompt, *gaps], self.added), self.sample(*start).after(last) or "")

    def closing(self, role: str) -> str:
        if role == "assistant":
            return self.sample(USER, REPLY).after(1) or ""
        if role == "system":
            gap = self.sample(SYSTEM, USER).after(0) or ""
            return gap.removesuffix(self.opening("user"))
        header = self.header(role)
        return header.closing if header else ""

    def opening(self, role: str) -> str:
        """What this role's message starts with, when another's comes before it."""
        if role == "system":
            return self.sample(SYSTEM, USER).before(0) or ""
        start = self._lead_up("tool") if role == "tool" else [USER, REPLY, USER_AGAIN]
        gap, closed = self.sample(*start).before(2) or "", self.sample(*start[:2]).after(1) or ""
        return gap[len(shared_start([gap, closed], self.added)) :].lstrip()

    def _always_prompts(self, last: str, shared: str) -> bool:
        """Whether `last` ends with the next reply's header, which some templates print unasked."""
        header = self.header("user")
        ends = [
            text[slice(*found[-1])]
            for text in (last[len(shared) :], header.prompt if header else "")
            if (found := atoms(text, self.added))
        ]
        return len(ends) == 2 and ends[0] == ends[1]

    def _leading_token(self, gap: str) -> tuple[str, str] | None:
        found = tokens_in(gap, self.added)
        return (gap[: found[0][1]], found[0][2].content) if found and not gap[: found[0][0]].strip() else None

    @lazy
    def text_ending(self) -> Ending:
        last, later = self.sample(USER, REPLY).after(1), self.sample(USER, REPLY, USER_AGAIN, prompt=True).after(1)
        if last is None:
            last = later or ""
        shared = shared_start([last, later if later is not None else last], self.added)
        always_prompts = self._always_prompts(last, shared)
        if found := tokens_in(shared, self.added):
            # Command R closes with two tokens in a row, and only the second ends every kind of turn.
            row = found[:1]
            for match in found[1:]:
                if shared[row[-1][1] : match[0]].strip():
                    break
                row.append(match)
            if always_prompts and len(row) > 1 and row[-1][1] == len(shared):
                row.pop()  # it opens the next turn
            elif not always_prompts and found[-1] not in row:
                inside = self.sample(USER, REASONED).within(1)
                if row[-1][2].content in inside and found[-1][2].content not in inside:
                    row = found[-1:]  # Kimi K3 closes every part of a turn with one token, and the turn with another
            _, end, token = next(
                (match for match in found if match[2].content in self.eos), row[-1] if later is not None else row[0]
            )
            return Ending(shared[:end], token.content)
        earlier = self._leading_token(later or "")
        final = self._leading_token(last)
        if not final and not always_prompts:
            final = next(
                (
                    (last[:end], token.content)
                    for _, end, token in tokens_in(last, self.added)
                    if token.content in self.eos
                ),
                None,
            )
        if final:
            return Ending(*final, earlier[1] if earlier else None)
        if earlier:
            return Ending(*earlier, left_open=True)
        return Ending(
            shared[: len(shared) - len(shared.lstrip())] + shared.split()[0] if always_prompts and shared else shared
        )

    @lazy
    def call_ending(self) -> Ending:
        if not self.renderer.probe.call_form or (last := self.sample(USER, CALL).after(1)) is None:
            return self.text_ending
        found, between = tokens_in(last, self.added), self.sample(USER, TWO_CALLS).within(1)
        for _, end, token in found:
            if token.content == self.text_ending.token or token.content in self.eos:
                return Ending(last[:end], token.content)
        for _, end, token in reversed(found):
            if token.special and token.content not in between and not last[end:].strip():
                return Ending(last[:end], token.content)
        later = self.sample(USER, CALL, RESULT, prompt=True).after(1) or ""
        shared = shared_start([later, last], self.added)
        if (following := self._leading_token(later[len(shared) :])) and self.text_ending.left_open:
            return Ending(shared + following[0], following[1], left_open=True)
        return Ending(shared)

    @lazy
    def stop_tokens(self) -> frozenset[str]:
        tokens = {ending.token for ending in (self.text_ending, self.call_ending) if ending.token}
        # Solar Open closes reasoning and replies alike. Unless its files name a better stop, that one is all there is.
        if any(token in self.renderer.program.literal_text for token in self.eos):
            inside = self.sample(USER, REASONED).within(1)
            tokens = {token for token in tokens if token not in inside}
        return frozenset(tokens)

    @lazy
    def control_tokens(self) -> frozenset[str]:
        """Those flagged special, and added tokens with which the template opens or closes a message."""
        program = self.renderer.program
        printable = program.literal_text + "\0".join(self.renderer.tokens.values())
        # A role is often spliced into its token, so the source need only hold the token's start.
        if not any(
            not token.special and token.content[:2] in printable
            for token in self.added.by_text.values()
            if not token.content.isspace()
        ):
            return frozenset(self.added.special)
        gaps = [part for role in ("user", "tool") for part in (self.opening(role), self.closing(role))]
        # Tools may be listed beside a user's text, with prose that only mentions markers.
        found = {
            token.content for gap in gaps if probing.ABOUT not in gap for _, _, token in tokens_in(gap, self.added)
        }
        header = self.header("user")
        for gap in (self.opening("system"), header.prompt[len(header.closing) :] if header else ""):
            found.update(token.content for _, _, token in tokens_in(gap, self.added)[:1])
        found.update(token.content for _, _, token in tokens_in(header.core if header else "", self.added))
        found.update(
            token
            for ending in (self.text_ending, self.call_ending)
            for token in (ending.token, ending.earlier_token)
            if token
        )
        return frozenset(self.added.special.keys() | (found - set(self.renderer.probe.reasoning_tags or ())))
