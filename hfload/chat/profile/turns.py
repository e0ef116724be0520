r"""How a template opens and closes turns, learned from the gaps between the texts of sample chats.

The examples are ChatML's. What ends a reply is found by comparing two gaps, the one after a reply that is the last
message and the one after a reply in the history:

    last:    <|im_end|>\n
    later:   <|im_end|>\n<|im_start|>user\n
    shared:  <|im_end|>
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from hfload.base.added import AddedTokens, Match
from hfload.chat.profile.accepts import Accepts
from hfload.chat.profile.matching import atoms, shared_start, tokens_in
from hfload.chat.profile.sampler import Sampler
from hfload.chat.profile.samples import (
    ABOUT,
    CALL,
    OTHER_ID,
    REASONED,
    REPLY,
    RESULT,
    SYSTEM,
    TWO_CALLS,
    USER,
    USER_AGAIN,
    call,
)
from hfload.chat.request import Fields


@dataclass(frozen=True)
class Header:
    """What stands between a message's text and the reply to it."""

    prompt: str  # with the generation prompt: "<|im_end|>\n<|im_start|>assistant\n<think>\n"
    core: str  # the start of that which every kind of reply has before it: "<|im_end|>\n<|im_start|>assistant"
    closing: str  # with no generation prompt: "<|im_end|>\n"


@dataclass(frozen=True)
class Ending:
    """What follows the assistant's text, or its last call."""

    closing: str = ""  # through `token`: "}\n</tool_call><|im_end|>". With no token, the text that closes the turn.
    token: str | None = None  # ends the turn when the assistant speaks last
    earlier_token: str | None = None  # stands in its place in the history: gpt-oss has <|end|> for <|return|>
    left_open: bool = False  # the token is printed only once another turn follows, like GLM's <|user|>


@dataclass(frozen=True)
class TurnFormat:
    """All that masks and stops need to know of a template. Each mapping has "system", "user" and "tool"."""

    headers: Mapping[str, Header | None]  # by the role that is replied to; None if it has none of its own
    openings: Mapping[str, str]  # what a role's message starts with: "<|im_start|>user\n"
    closings: Mapping[str, str]  # what it ends with: "<|im_end|>\n"
    text_ending: Ending
    call_ending: Ending
    stop_tokens: frozenset[str]  # those with which the template ends the assistant's turn
    eos_tokens: tuple[str, ...]  # the stop tokens that the model's files name, the main one first
    bos_token: str

    def stops_sampling(self, token: str | None) -> bool:
        return token in self.stop_tokens or token in self.eos_tokens


def learn_turn_format(sampler: Sampler, accepts: Accepts) -> TurnFormat:
    return _Learner(sampler, accepts).learn()


class _Learner:
    def __init__(self, sampler: Sampler, accepts: Accepts) -> None:
        self.sampler = sampler
        self.accepts = accepts
        self.setup = sampler.setup
        self.added = sampler.setup.added
        self.prints_calls = accepts.calls.is_printed

    def learn(self) -> TurnFormat:
        tool_round = [USER, CALL if self.prints_calls else REPLY, RESULT]
        headers = {"system": self._system_header(), "user": self._header([USER]), "tool": self._header(tool_round)}
        openings = {
            "system": self.sampler.traced(SYSTEM, USER).before(0) or "",
            "user": self._opening([USER, REPLY, USER_AGAIN]),
            "tool": self._opening(tool_round),
        }
        closings = {role: header.closing if header else "" for role, header in headers.items()}
        closings["system"] = (self.sampler.traced(SYSTEM, USER).after(0) or "").removesuffix(openings["user"])

        text_ending = _learn_text_ending(self.sampler, headers["user"], self.added, self.setup.eos)
        call_ending = text_ending
        if self.prints_calls:
            call_ending = _learn_call_ending(self.sampler, headers["user"], text_ending, self.added, self.setup.eos)
        return TurnFormat(
            headers,
            openings,
            closings,
            text_ending,
            call_ending,
            stop_tokens=self._stop_tokens([text_ending.token, call_ending.token]),
            eos_tokens=self.setup.eos,
            bos_token=self.setup.tokens.get("bos_token", ""),
        )

    def _header(self, start: list[Fields]) -> Header | None:
        """The header of a reply to the last of these messages."""
        last = len(start) - 1
        prompt = self.sampler.traced(*start, prompt=True).after(last)
        if prompt is None:
            return None
        # Its core is what all kinds of reply begin with: an earlier one, the last one, one with reasoning, a call.
        replies = [[REPLY, USER_AGAIN], [REPLY], [REASONED]]
        if self.prints_calls:
            replies.append([CALL])
        gaps = [self.sampler.traced(*start, *reply).before(last + 1) for reply in replies]
        core = shared_start([prompt, *(gap for gap in gaps if gap is not None)], self.added)
        return Header(prompt, core, closing=self.sampler.traced(*start).after(last) or "")

    def _system_header(self) -> Header | None:
        """None if a user's turn that lists the tools comes between, as on Mistral's templates. Its header serves."""
        header = self._header([SYSTEM])
        lists_tools_later = header and ABOUT in header.prompt and ABOUT not in header.core
        return None if lists_tools_later else header

    def _opening(self, messages: list[Fields]) -> str:
        """What the last of these messages starts with: the gap before it, less what closes the one before."""
        last = len(messages) - 1
        gap = self.sampler.traced(*messages).before(last) or ""
        closing = self.sampler.traced(*messages[:last]).after(last - 1) or ""
        return gap.removeprefix(shared_start([gap, closing], self.added)).lstrip()

    def _stop_tokens(self, ending_tokens: list[str | None]) -> frozenset[str]:
        tokens = frozenset(token for token in ending_tokens if token)
        # Solar Open closes reasoning and replies with one token. If its files name a stop that it prints, that is
        # better.
        if any(token in self.setup.program.literal_text for token in self.setup.eos):
            inside = self.sampler.traced(USER, REASONED).within(1)
            return frozenset(token for token in tokens if token not in inside)
        return tokens


# What ends a reply: the token at which the model stops, and with it the mask


@dataclass(frozen=True)
class _AfterReply:
    """What a template prints after a reply's text."""

    last: str
    later: str | None  # None if it prints no earlier replies
    shared: str
    always_prompts: bool  # `last` ends with the next reply's header, which some templates print unasked
    inside_reasoned: str  # what stands between a reply's reasoning and its text
    added: AddedTokens
    eos: Collection[str]


def _learn_text_ending(sampler: Sampler, header: Header | None, added: AddedTokens, eos: Collection[str]) -> Ending:
    """What ends a reply of text: the answer of the first rule that has one. `header` is that after a user's message."""
    later = sampler.traced(USER, REPLY, USER_AGAIN, prompt=True).after(1)
    last = sampler.traced(USER, REPLY).after(1)
    if last is None:
        last = later or ""
    shared = shared_start([last, last if later is None else later], added)

    last_atom = _last_atom(last[len(shared) :], added)
    always_prompts = header is not None and last_atom is not None and last_atom == _last_atom(header.prompt, added)
    inside_reasoned = sampler.traced(USER, REASONED).within(1)
    after = _AfterReply(last, later, shared, always_prompts, inside_reasoned, added, eos)
    for rule in _RULES:
        if ending := rule(after):
            return ending
    return _plain_text(after)


def _eos_after_every_reply(after: _AfterReply) -> Ending | None:
    """A token that the model's files name as a stop follows every reply: Qwen's <|im_end|>, Mistral's </s>."""
    for match in tokens_in(after.shared, after.added):
        if match.token.content in after.eos:
            return _through(match, after.shared)
    return None


def _token_that_closes_the_whole_turn(after: _AfterReply) -> Ending | None:
    """Kimi K3 closes each part of a turn with one token, and the turn with another, further on."""
    found = tokens_in(after.shared, after.added)
    if not found or after.always_prompts:
        return None
    row = _first_row(found, after.shared)
    closes_parts = row[-1].token.content in after.inside_reasoned
    if found[-1] not in row and closes_parts and found[-1].token.content not in after.inside_reasoned:
        return _through(found[-1], after.shared)
    return None


def _other_token_after_every_reply(after: _AfterReply) -> Ending | None:
    """Some other token follows every reply: Gemma's <end_of_turn>, which is not its EOS.

    Of several in a row it is the last. Command R7B has "<|END_RESPONSE|><|END_OF_TURN_TOKEN|>", and only the second
    ends every kind of turn.
    """
    found = tokens_in(after.shared, after.added)
    if not found:
        return None
    row = _first_row(found, after.shared)
    if after.later is None:  # with no history to compare, nothing shows that the others are the reply's
        return _through(row[0], after.shared)
    last_opens_the_next_turn = after.always_prompts and len(row) > 1 and row[-1].end == len(after.shared)
    return _through(row[-2] if last_opens_the_next_turn else row[-1], after.shared)


def _token_after_the_last_reply(after: _AfterReply) -> Ending | None:
    """The last reply ends otherwise than those in the history: gpt-oss has <|return|> there, and <|end|> elsewhere."""
    final = _leading_token(after.last, after.added)
    if final is None and not after.always_prompts:
        final = next((match for match in tokens_in(after.last, after.added) if match.token.content in after.eos), None)
    if final is None:
        return None
    earlier = _leading_token(after.later or "", after.added)
    return Ending(after.last[: final.end], final.token.content, earlier.token.content if earlier else None)


def _header_of_the_next_turn(after: _AfterReply) -> Ending | None:
    """Nothing closes a reply, and the model stops by opening the next turn: GLM's <|user|>."""
    later = after.later or ""
    opener = _leading_token(later, after.added)
    return Ending(later[: opener.end], opener.token.content, left_open=True) if opener else None


_RULES: tuple[Callable[[_AfterReply], Ending | None], ...] = (
    _eos_after_every_reply,
    _token_that_closes_the_whole_turn,
    _other_token_after_every_reply,
    _token_after_the_last_reply,
    _header_of_the_next_turn,
)


def _plain_text(after: _AfterReply) -> Ending:
    """No token ends a reply, as in Alpaca's format. Before an unasked header, only the first word is the closing."""
    if after.always_prompts and after.shared:
        first_word = after.shared.split()[0]
        return Ending(after.shared[: after.shared.index(first_word) + len(first_word)])
    return Ending(after.shared)


def _learn_call_ending(
    sampler: Sampler, header: Header | None, text_ending: Ending, added: AddedTokens, eos: Collection[str]
) -> Ending:
    """What ends a reply whose last part is a tool call."""
    last = sampler.traced(USER, CALL).after(1)
    if last is None:
        return text_ending
    found = tokens_in(last, added)

    # The usual stop token, as in Qwen's "</tool_call><|im_end|>".
    for match in found:
        if match.token.content == text_ending.token or match.token.content in eos:
            return _through(match, last)

    # A stop token of its own, like gpt-oss's <|call|>. One that also stands between two calls only closes a call,
    # unless a new header follows it there: then each call is a turn of its own.
    if found and found[-1].token.special and not last[found[-1].end :].strip():
        between_calls = sampler.traced(USER, TWO_CALLS).within(1)
        _, is_between, next_call = between_calls.partition(found[-1].token.content)
        opening = header.core.removeprefix(header.closing).strip() if header else ""
        if not is_between or (opening and next_call.lstrip().startswith(opening)):
            return _through(found[-1], last)

    # The header of the result, like GLM's <|observation|>.
    later = sampler.traced(USER, CALL, RESULT, prompt=True).after(1) or ""
    shared = shared_start([later, last], added)
    opener = _leading_token(later[len(shared) :], added)
    if opener and text_ending.left_open:
        return Ending(later[: len(shared) + opener.end], opener.token.content, left_open=True)
    return Ending(shared)


def _through(match: Match, gap: str) -> Ending:
    return Ending(gap[: match.end], match.token.content)


def _first_row(found: list[Match], gap: str) -> list[Match]:
    """The first token, and those that follow it with only whitespace between."""
    row = [found[0]]
    for match in found[1:]:
        if gap[row[-1].end : match.start].strip():
            break
        row.append(match)
    return row


def _leading_token(gap: str, added: AddedTokens) -> Match | None:
    """The token with which the gap begins, whitespace aside."""
    found = tokens_in(gap, added)
    if found and not gap[: found[0].start].strip():
        return found[0]
    return None


def _last_atom(text: str, added: AddedTokens) -> str | None:
    found = atoms(text, added)
    if not found:
        return None
    start, end = found[-1]
    return text[start:end]


# Whether a round is printed the same, whatever came before it


_EARLIER_ROUNDS = 3
_EARLIER_CALL = CALL | {"tool_calls": [call(id=OTHER_ID)]}
_EARLIER_RESULT = RESULT | {"tool_call_id": OTHER_ID}


def prints_rounds_alike(sampler: Sampler, accepts: Accepts) -> bool:
    """Whether what follows a reply is the same in a short sample as in a long one, for a question and for a result.

    In most templates it is. ChatGLM numbers its rounds, and Command R7B its calls.
    """
    earlier = [USER, REPLY]
    last_rounds = [[USER, REPLY, USER_AGAIN]]
    if sampler.setup.has_tools and accepts.calls.is_printed:
        if accepts.calls.minds_ids:  # the ids that replace the caller's count the calls
            return False
        earlier = [USER, _EARLIER_CALL, _EARLIER_RESULT, REPLY]
        last_rounds.append([USER, CALL, RESULT])
    for last_round in last_rounds:
        alone = _after_last_reply(sampler, last_round)
        if alone is None or alone != _after_last_reply(sampler, [*earlier * _EARLIER_ROUNDS, *last_round]):
            return False
    return True


def _after_last_reply(sampler: Sampler, messages: list[Fields]) -> str | None:
    sample = sampler.traced(*messages, prompt=True)
    ends = [run.end for run in sample.runs if run.message == len(messages) - 2]
    return sample.text[ends[-1] :] if ends else None
