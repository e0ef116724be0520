"""The tokens that go around a text or a pair of texts: BOS and EOS, or BERT's [CLS] and [SEP]."""

from dataclasses import dataclass

from hfload.base.pipeline import Pipeline

_SAMPLES = ("a", "1", "的")  # any vocabulary encodes one of these, or else one of its first added tokens
_ADDED_SAMPLES = 8


@dataclass(frozen=True)
class Frame:
    """One text is `prefix text suffix`, and a pair is `prefix first middle second pair_suffix`."""

    prefix: tuple[int, ...] = ()
    suffix: tuple[int, ...] = ()
    middle: tuple[int, ...] = ()
    pair_suffix: tuple[int, ...] = ()
    second_type: int = 0  # the token type of a pair's second text and what follows it
    middle_types: tuple[int, ...] = ()
    # Empty where each has the type of the text beside it. XLNet's <cls> has type 2.
    prefix_types: tuple[int, ...] = ()
    suffix_types: tuple[int, ...] = ()
    pair_suffix_types: tuple[int, ...] = ()


def plain_frame(prefix: tuple[int, ...], suffix: tuple[int, ...]) -> Frame:
    """The frame in which a pair is simply two framed texts."""
    return Frame(
        prefix=prefix,
        suffix=suffix,
        middle=suffix + prefix,
        pair_suffix=suffix,
        second_type=1,
        middle_types=(0,) * len(suffix) + (1,) * len(prefix),
    )


def still_needed(prefix: tuple[int, ...], ids: list[int]) -> tuple[int, ...]:
    """The prefix, unless the ids start with it: a BOS that the text spells is never doubled."""
    return () if ids[:1] == list(prefix[:1]) else prefix


def post_processor_frame(pipeline: Pipeline) -> Frame:
    """A tokenizer.json's frame, learned by running its post-processor.

    That is written in many ways, which differ between the library's versions.
    """
    around = pipeline.wrap("").ids
    adds_tokens = around or pipeline.wrap("", "").ids  # some add a token only between the texts of a pair
    sample = _encodable_sample(pipeline) if adds_tokens else None
    if sample is None:
        return plain_frame(tuple(around), ())
    length = len(pipeline.encode(sample))
    single, single_types = pipeline.wrap(sample)
    first_start = next(at for at in reversed(range(len(around) + 1)) if single[:at] + single[at + length :] == around)
    first_end = first_start + length

    pair, types = pipeline.wrap(sample, sample)
    own = single[first_start:first_end]
    second_start = next((at for at in range(first_end, len(pair)) if pair[at : at + length] == own), first_end)
    second_type = types[second_start] if second_start < len(types) else 0
    return Frame(
        prefix=tuple(around[:first_start]),
        suffix=tuple(around[first_start:]),
        middle=tuple(pair[first_end:second_start]),
        pair_suffix=tuple(pair[second_start + length :]),
        second_type=second_type,
        middle_types=tuple(types[first_end:second_start]),
        prefix_types=_unless_all(0, single_types[:first_start]),
        suffix_types=_unless_all(0, single_types[first_end:]),
        pair_suffix_types=_unless_all(second_type, types[second_start + length :]),
    )


def _unless_all(usual: int, types: list[int]) -> tuple[int, ...]:
    return () if set(types) <= {usual} else tuple(types)


def _encodable_sample(pipeline: Pipeline) -> str | None:
    added = [token.content for token in pipeline.added_tokens()[:_ADDED_SAMPLES]]
    return next((text for text in (*_SAMPLES, *added) if pipeline.encode(text)), None)
