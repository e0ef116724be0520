"""Learn how a template writes a reply, from what it prints around the known words of sample replies.

The steps work on marked text, in which a control token is one character and so is never cut in two. The last step
spells the tokens out.
"""

from dataclasses import replace

from hfload import conventions
from hfload.chat.profile.accepts import Accepts
from hfload.chat.profile.alphabet import TAG
from hfload.chat.profile.calls import learn_call_format
from hfload.chat.profile.matching import without_leading
from hfload.chat.profile.reply_format import Brackets, CallFormat, ReplyFormat, with_each_text
from hfload.chat.profile.reply_samples import REASONED_CALL, SAMPLE_WORD, WORD_IN_TOKENS, Samples, end_tag_for
from hfload.chat.profile.sampler import Sampler
from hfload.chat.profile.samples import ANSWER, REASONED, REPLY, THOUGHT
from hfload.chat.profile.turns import TurnFormat


def learn_reply_format(
    sampler: Sampler, accepts: Accepts, turns: TurnFormat, control_tokens: frozenset[str]
) -> ReplyFormat:
    """How this template writes a reply's text, reasoning and calls.

    Raises:
        ReplyFormatError: The template prints no replies.
    """
    samples = Samples(sampler, accepts, turns, control_tokens)
    format = _learn_text_reply(samples)
    if samples.prints_calls and (calls := learn_call_format(samples, format)):
        format = _with_calls(format, calls)
    return with_each_text(format, samples.alphabet.spelled)


def _learn_text_reply(samples: Samples) -> ReplyFormat:
    """All of the format but its calls."""
    opening, _, closing = samples.written(REPLY).partition(ANSWER)
    reasoning, after_reasoning = _learn_reasoning(samples)
    stop_tokens = list(samples.alphabet.characters_for(samples.stop_tokens))

    text_opener = opening.strip()
    fillers = [closing]
    if reasoning:
        # Qwen3 opens a plain reply with an empty reasoning block, which is read as reasoning.
        text_opener = without_leading(opening, [reasoning.opener, reasoning.closer]).strip()
        # DeepSeek-V3.1 opens one with </think> alone.
        fillers.append(reasoning.closer)
        # Solar Open closes its reasoning with a token that also ends turns.
        stop_tokens = [token for token in stop_tokens if token != reasoning.closer]
    # gpt-oss repeats the turn's header, <|start|>assistant, between its reasoning and its text.
    repeated_header = after_reasoning.rstrip().removesuffix(text_opener)
    fillers += [text_opener, repeated_header]

    framing_tokens = [token for token in samples.printed_tokens if not token.startswith(conventions.SWITCH_PREFIX)]
    own_reasoning_closer = reasoning.closer if reasoning and not repeated_header.strip() else None
    return ReplyFormat(
        generation_prompt=samples.generation_prompt,
        opening=opening,
        closing=closing,
        reasoning=reasoning,
        calls=None,
        channel=_learn_channel(text_opener, closing),
        fillers=_distinct_markers(fillers),
        stop_tokens=tuple(stop_tokens),
        end_tag=samples.end_tag,
        after_stop=samples.after_replies(),
        control_tokens=tuple(samples.control_tokens),
        framing_tokens=tuple(framing_tokens),
        own_reasoning_closer=own_reasoning_closer,
        repeated_header=repeated_header.strip(),
    )


def _learn_reasoning(samples: Samples) -> tuple[Brackets | None, str]:
    """The markers around reasoning, and what stands between the closing one and the text."""
    if found := _reasoning_in(samples.written(REASONED)):
        return found
    # Command R7B prints reasoning only beside a call. What follows it there belongs to the call.
    if found := _reasoning_in(samples.written(REASONED_CALL)):
        markers, _ = found
        return markers, ""
    # DeepSeek-R1's template drops all reasoning from the history, though the model writes it.
    if tags := samples.known_reasoning_tags():
        opener, closer = map(samples.alphabet.marked, tags)
        return Brackets(opener, closer), ""
    return None, ""


def _reasoning_in(sample: str) -> tuple[Brackets, str] | None:
    """The markers around the thought in a sample that starts with it, and what follows them up to the next word.

    The closer ends with its first tag. In gpt-oss's THOUGHT<|end|><|start|>assistant, it is <|end|>, and in Kimi K3's
    <|open|>think<|sep|>THOUGHT<|close|>think<|sep|>, it is all three parts.
    """
    opener, thought, rest = sample.partition(THOUGHT)
    gap = SAMPLE_WORD.split(rest)[0]
    if not (thought and opener.strip() and gap.strip()) or SAMPLE_WORD.search(opener):
        return None
    tag = end_tag_for(opener, gap) or TAG.search(gap)
    closer_end = tag.end() if tag else len(gap)
    return Brackets(opener.strip(), gap[:closer_end].strip()), gap[closer_end:]


def _learn_channel(text_opener: str, closing: str) -> Brackets | None:
    """Text that opens with a word between two tokens is in a channel, as in gpt-oss's <|channel|>final<|message|>."""
    header = WORD_IN_TOKENS.fullmatch(text_opener)
    if header is None or end_tag_for(text_opener, closing):  # then it is an element
        return None
    return Brackets(header["opener"], header["closer"])


def _with_calls(format: ReplyFormat, calls: CallFormat) -> ReplyFormat:
    """The format with its calls, and with what they change about the rest of a reply."""
    around_text = [calls.text_opening or "", without_leading(calls.text_closing, format.fillers)]
    format = replace(format, calls=calls, fillers=_distinct_markers([*format.fillers, *around_text]))
    if calls.leading_stop is None:
        return format
    # GigaChat 3's calls follow its stop token, so that token ends a reply only if no call comes after it.
    stop_tokens = tuple(token for token in format.stop_tokens if token != calls.leading_stop)
    return replace(format, stop_tokens=stop_tokens, end_tag=calls.leading_stop)


def _distinct_markers(texts: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(text.strip() for text in texts if text.strip()))
