"""Learn what a caller's text must not become: the tokens and tags that give a chat its structure.

A file's flags do not settle that. GLM-4.5 flags neither <tool_call> nor </arg_value> as special, and with those an
argument could end its call and begin another.
"""

import re
from dataclasses import dataclass

from hfload import conventions
from hfload.base.added import looks_like_a_marker
from hfload.chat.profile.accepts import Accepts
from hfload.chat.profile.matching import tokens_in
from hfload.chat.profile.sampler import Sampler, Setup
from hfload.chat.profile.samples import (
    ABOUT,
    CALL,
    OTHER_ID,
    OTHER_NAME,
    REASONED,
    REPLY,
    RESULT,
    SYSTEM,
    TWO_CALLS,
    USER,
    VALUE,
)
from hfload.chat.profile.turns import TurnFormat
from hfload.chat.request import Fields


@dataclass(frozen=True)
class Escapes:
    """What is encoded as plain text where a caller's text spells it."""

    control_tokens: frozenset[str]
    # Those of them that mark calls and reasoning. System and assistant text may hold them: prompts teach formats so.
    reply_markers: frozenset[str]
    # The tags around a result or a call that are no tokens, like Qwen2.5's <tool_response>. The template's own are
    # encoded in their usual pieces, so a caller's are encoded in others.
    frame_tags: frozenset[str]


def possible_escapes(setup: Setup) -> frozenset[str]:
    """All that `learn_escapes` could find, and more."""
    program = setup.program
    if setup.expected.declared.text_is_plain:
        return frozenset({*setup.added.ids, *re.findall(conventions.TAG, program.literal_text)})
    # A role may be spliced into a token, as in "<|" + role + "|>" or "<" + role + ">", so its start is grounds enough.
    printable = program.literal_text + "\0".join(setup.tokens.values())
    last_marks = {literal[-1:] for literal in program.literals if not literal[-1:].isalnum()}
    unflagged = [text for text in setup.added.ids.keys() - setup.added.special.keys() if not text.isspace()]
    started = {text for text in unflagged if text[:2] in printable or text[0] in last_marks}
    tags = re.findall(conventions.TAG, program.literal_text) if setup.has_tools else []
    return frozenset({*setup.added.special, *started, *_usual_markers(setup), *tags})


def learn_escapes(sampler: Sampler, accepts: Accepts, turns: TurnFormat) -> Escapes:
    setup = sampler.setup
    added = setup.added

    def tokens(*texts: str | None) -> set[str]:
        return {match.token.content for text in texts for match in tokens_in(text or "", added)}

    def tokens_from_the_question_on(reply: Fields) -> set[str]:
        sample = sampler.traced(USER, reply)
        return tokens(sample.before(1), sample.within(1), sample.after(1))

    reasoning_tags = tokens(*accepts.reasoning.tags or ())
    of_turns = _tokens_of_turns(setup, turns) - reasoning_tags
    # Tools may be listed beside a result, with prose that only mentions markers.
    of_results = tokens(*(gaps["tool"] for gaps in (turns.openings, turns.closings) if ABOUT not in gaps["tool"]))
    in_any_reply = tokens_from_the_question_on(REPLY)
    replies = [REASONED, CALL, TWO_CALLS] if accepts.calls.is_printed else [REASONED]
    in_some_replies = set().union(*map(tokens_from_the_question_on, replies)) - in_any_reply
    # The source may hold tokens that no reply shows, such as the header of a role of its own.
    in_source = tokens(setup.program.literal_text, sampler.traced(SYSTEM, USER).text) - added.special.keys()
    only_mentioned = {token for token in in_source if not re.fullmatch(conventions.MEANT_AS_TOKEN, token)}

    markers = reasoning_tags | in_some_replies | ((only_mentioned | _usual_markers(setup)) - of_results)
    others = set(filter(_is_markup, markers | in_source | in_any_reply))
    control_tokens = frozenset({*added.special, *of_turns, *of_results, *others})
    reply_markers = control_tokens.intersection(markers) - of_turns - set(setup.eos)
    if setup.expected.declared.text_is_plain:  # a reply may still point into an image with DeepSeek's <｜ref｜>
        reply_markers = frozenset(filter(_is_markup, added.ids.keys() - control_tokens))
        control_tokens |= reply_markers
    return Escapes(control_tokens, reply_markers, _frame_tags(sampler, accepts, turns))


def _tokens_of_turns(setup: Setup, turns: TurnFormat) -> set[str]:
    """The added tokens that open or close a turn, such as DeepSeek's <｜User｜>."""
    whole_gaps = [gap for gap in (turns.openings["user"], turns.closings["user"]) if ABOUT not in gap]
    # In these, instructions or a reasoning marker may follow the token that opens the turn.
    turn_starts = [turns.openings["system"]]
    if header := turns.headers["user"]:
        whole_gaps.append(header.core)
        turn_starts.append(header.prompt[len(header.closing) :])

    found = [match for gap in whole_gaps for match in tokens_in(gap, setup.added)]
    found += [match for gap in turn_starts for match in tokens_in(gap, setup.added)[:1]]
    tokens = {match.token.content for match in found}
    for ending in (turns.text_ending, turns.call_ending):
        tokens.update(token for token in (ending.token, ending.earlier_token) if token)
    return tokens


def _usual_markers(setup: Setup) -> set[str]:
    """Unflagged tokens that mark calls or reasoning in any model that has them, though this template may print none."""
    unflagged = setup.added.ids.keys() - setup.added.special.keys()
    of_calls = {token for token in unflagged if any(word in token for word in conventions.CALL_TOKEN_WORDS)}
    return of_calls | unflagged.intersection(conventions.USUAL_REASONING_TAGS)


def _is_markup(token: str) -> bool:
    """Whether an added token is more than a piece of ordinary text, as a word or {" is, or a switch like /nothink."""
    has_a_name = token.startswith("<") or any(map(str.isalpha, token))
    return has_a_name and looks_like_a_marker(token) and not token.startswith(conventions.SWITCH_PREFIX)


def _frame_tags(sampler: Sampler, accepts: Accepts, turns: TurnFormat) -> frozenset[str]:
    """The outermost tags of a result, and the last between two calls or results that no token parts, if plain text."""
    setup = sampler.setup
    if not setup.has_tools:
        return frozenset()
    plain_turn = sampler.traced(USER, REPLY)
    of_any_turn = re.findall(conventions.TAG, f"{turns.openings['user']}{plain_turn.before(1)}{plain_turn.after(1)}")

    def tags(text: str | None) -> list[str]:
        """Those that the source spells, since `possible_escapes` knows no others."""
        found = [tag for tag in re.findall(conventions.TAG, text or "") if tag in setup.program.literal_text]
        return [tag for tag in found if tag not in of_any_turn]

    found = [*tags(turns.openings["tool"])[:1], *tags(turns.closings["tool"])[-1:]]
    if accepts.calls.is_printed:
        two_rounds = sampler.traced(USER, TWO_CALLS, RESULT, RESULT | {"tool_call_id": OTHER_ID})
        between_calls = two_rounds.within(1).partition(VALUE)[2].partition(OTHER_NAME)[0]
        for gap in (between_calls, two_rounds.before(3) or ""):
            if not tokens_in(gap, setup.added):
                found += tags(gap)[-1:]
        if not tokens_in(two_rounds.within(1), setup.added):
            found += [*tags(sampler.traced(USER, CALL).before(1))[-1:], *tags(turns.call_ending.closing)[-1:]]
    return frozenset(tag for tag in found if not tokens_in(tag, setup.added))
