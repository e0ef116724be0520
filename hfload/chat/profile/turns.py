"""Learn a `TurnFormat` by rendering samples and looking at the gaps between their texts."""

from collections.abc import Sequence
from dataclasses import replace

from hfload.base.added import AddedTokens
from hfload.chat.profile.samples import ABOUT, CALL, REASONED, REPLY, RESULT, SYSTEM, USER, USER_AGAIN
from hfload.chat.rendering import Renderer
from hfload.chat.request import Fields
from hfload.chat.turns.endings import learn_call_ending, learn_text_ending
from hfload.chat.turns.format import Header, TurnFormat
from hfload.chat.turns.matching import shared_start, tokens_in
from hfload.chat.turns.rounds import prints_rounds_alike
from hfload.chat.turns.sampling import TurnSampler
from hfload.lazy import lazy


class Turns:
    """One renderer with a vocabulary's added tokens, and the `format` that is learned from the two.

    `eos` are the stop tokens that the model's files name, the main one first.
    """

    def __init__(self, renderer: Renderer, added: AddedTokens, eos: Sequence[str]) -> None:
        self.renderer = renderer
        self.added = added
        self.eos = tuple(eos)

    @lazy
    def format(self) -> TurnFormat:
        return _Learner(self).learn()

    @lazy
    def prints_rounds_alike(self) -> bool:
        return prints_rounds_alike(self.renderer)

    @lazy
    def control_tokens(self) -> frozenset[str]:
        """`format.control_tokens`. Every request needs them, and for most models that takes no learning."""
        if _may_print_an_unflagged_token(self):
            return self.format.control_tokens
        return frozenset(self.added.special)


def _may_print_an_unflagged_token(turns: Turns) -> bool:
    """Whether the source holds the start of an added token that is not special. A role may be spliced into the rest."""
    setting = turns.renderer.setting
    printable = setting.program.literal_text + "\0".join(setting.tokens.values())
    unflagged = [token.content for token in turns.added.by_text.values() if not token.special]
    return any(text[:2] in printable for text in unflagged if not text.isspace())


class _Learner:
    def __init__(self, turns: Turns) -> None:
        self.turns = turns
        self.added = turns.added
        self.sampler = TurnSampler(turns.renderer)
        self.prints_calls = turns.renderer.probe.calls.is_printed

    def learn(self) -> TurnFormat:
        turns = self.turns
        tool_round = [USER, CALL if self.prints_calls else REPLY, RESULT]
        headers = {"system": self._header([SYSTEM]), "user": self._header([USER]), "tool": self._header(tool_round)}
        openings = {
            "system": self.sampler.sample(SYSTEM, USER).before(0) or "",
            "user": self._opening([USER, REPLY, USER_AGAIN]),
            "tool": self._opening(tool_round),
        }
        closings = {role: header.closing if header else "" for role, header in headers.items()}
        closings["system"] = (self.sampler.sample(SYSTEM, USER).after(0) or "").removesuffix(openings["user"])

        text_ending = learn_text_ending(self.sampler, headers["user"], self.added, turns.eos)
        call_ending = text_ending
        if self.prints_calls:
            call_ending = learn_call_ending(self.sampler, text_ending, self.added, turns.eos)
        format = TurnFormat(
            headers,
            openings,
            closings,
            text_ending,
            call_ending,
            stop_tokens=self._stop_tokens([text_ending.token, call_ending.token]),
            control_tokens=frozenset(self.added.special),
            eos_tokens=turns.eos,
            bos_token=turns.renderer.setting.tokens.get("bos_token", ""),
        )
        if _may_print_an_unflagged_token(turns):
            return replace(format, control_tokens=format.control_tokens | self._framing_tokens(format))
        return format

    def _header(self, start: list[Fields]) -> Header | None:
        """The header of a reply to the last of these messages."""
        last = len(start) - 1
        prompt = self.sampler.sample(*start, prompt=True).after(last)
        if prompt is None:
            return None
        # Its core is what all kinds of reply begin with: an earlier one, the last one, one with reasoning, a call.
        replies = [[REPLY, USER_AGAIN], [REPLY], [REASONED]]
        if self.prints_calls:
            replies.append([CALL])
        gaps = [self.sampler.sample(*start, *reply).before(last + 1) for reply in replies]
        core = shared_start([prompt, *(gap for gap in gaps if gap is not None)], self.added)
        return Header(prompt, core, closing=self.sampler.sample(*start).after(last) or "")

    def _opening(self, messages: list[Fields]) -> str:
        """What the last of these messages starts with: the gap before it, less what closes the one before."""
        last = len(messages) - 1
        gap = self.sampler.sample(*messages).before(last) or ""
        closing = self.sampler.sample(*messages[:last]).after(last - 1) or ""
        return gap.removeprefix(shared_start([gap, closing], self.added)).lstrip()

    def _stop_tokens(self, ending_tokens: list[str | None]) -> frozenset[str]:
        tokens = frozenset(token for token in ending_tokens if token)
        # Solar Open closes reasoning and replies with one token. If its files name a stop that it prints, that is
        # better.
        if any(token in self.turns.renderer.program.literal_text for token in self.turns.eos):
            inside = self.sampler.sample(USER, REASONED).within(1)
            return frozenset(token for token in tokens if token not in inside)
        return tokens

    def _framing_tokens(self, format: TurnFormat) -> set[str]:
        """The added tokens that open or close a message, such as DeepSeek's <｜User｜> and Qwen3's </tool_response>."""
        whole_gaps = [gaps[role] for role in ("user", "tool") for gaps in (format.openings, format.closings)]
        # Tools may be listed beside a user's text, with prose that only mentions markers.
        whole_gaps = [gap for gap in whole_gaps if ABOUT not in gap]
        # In these, instructions or a reasoning marker may follow the token that opens the turn.
        turn_starts = [format.openings["system"]]
        if header := format.headers["user"]:
            whole_gaps.append(header.core)
            turn_starts.append(header.prompt[len(header.closing) :])

        found = [match for gap in whole_gaps for match in tokens_in(gap, self.added)]
        found += [match for gap in turn_starts for match in tokens_in(gap, self.added)[:1]]
        tokens = {match.token.content for match in found}
        for ending in (format.text_ending, format.call_ending):
            tokens.update(token for token in (ending.token, ending.earlier_token) if token)
        return tokens.difference(self.turns.renderer.probe.reasoning.tags or ())
