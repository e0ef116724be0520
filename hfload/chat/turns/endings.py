"""Learn what ends a reply: the token at which the model stops, and with it the mask.

Two gaps are compared, the one after a reply that is the last message and the one after a reply in the history:

    last:    <|im_end|>\\n
    later:   <|im_end|>\\n<|im_start|>user\\n
    shared:  <|im_end|>
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from hfload.base.added import AddedTokens, Match
from hfload.chat.profile.samples import CALL, REASONED, REPLY, RESULT, TWO_CALLS, USER, USER_AGAIN
from hfload.chat.turns.format import Ending, Header
from hfload.chat.turns.matching import atoms, shared_start, tokens_in
from hfload.chat.turns.sampling import TurnSampler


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


def learn_text_ending(sampler: TurnSampler, header: Header | None, added: AddedTokens, eos: Collection[str]) -> Ending:
    """What ends a reply of text: the answer of the first rule that has one. `header` is that after a user's message."""
    later = sampler.sample(USER, REPLY, USER_AGAIN, prompt=True).after(1)
    last = sampler.sample(USER, REPLY).after(1)
    if last is None:
        last = later or ""
    shared = shared_start([last, last if later is None else later], added)

    last_atom = _last_atom(last[len(shared) :], added)
    always_prompts = header is not None and last_atom is not None and last_atom == _last_atom(header.prompt, added)
    inside_reasoned = sampler.sample(USER, REASONED).within(1)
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


def learn_call_ending(sampler: TurnSampler, text_ending: Ending, added: AddedTokens, eos: Collection[str]) -> Ending:
    """What ends a reply whose last part is a tool call."""
    last = sampler.sample(USER, CALL).after(1)
    if last is None:
        return text_ending
    found = tokens_in(last, added)

    # The usual stop token, as in Qwen's "</tool_call><|im_end|>".
    for match in found:
        if match.token.content == text_ending.token or match.token.content in eos:
            return _through(match, last)

    # A stop token of its own, like gpt-oss's <|call|>. One that also stands between two calls only closes a call.
    if found and found[-1].token.special and not last[found[-1].end :].strip():
        between_calls = sampler.sample(USER, TWO_CALLS).within(1)
        if found[-1].token.content not in between_calls:
            return _through(found[-1], last)

    # The header of the result, like GLM's <|observation|>.
    later = sampler.sample(USER, CALL, RESULT, prompt=True).after(1) or ""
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
