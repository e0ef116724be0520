"""The tokens that go around a text or a pair of texts: BOS and EOS, or BERT's [CLS] and [SEP]."""

from dataclasses import dataclass

from hfload.base.pipeline import Pipeline


@dataclass(frozen=True)
class Frame:
    prefix: tuple[int, ...] = ()
    suffix: tuple[int, ...] = ()
    middle: tuple[int, ...] = ()  # between the texts of a pair
    pair_suffix: tuple[int, ...] = ()
    second_type: int = 0  # the token type of a pair's second text and what follows it
    middle_types: tuple[int, ...] = ()


def plain_frame(prefix: tuple[int, ...], suffix: tuple[int, ...]) -> Frame:
    """A pair is simply two framed texts."""
    return Frame(prefix, suffix, suffix + prefix, suffix, 1, (0,) * len(suffix) + (1,) * len(prefix))


def still_needed(prefix: tuple[int, ...], ids: list[int]) -> tuple[int, ...]:
    """A BOS that the text starts with is never doubled."""
    return () if ids[:1] == list(prefix[:1]) else prefix


def post_processor_frame(pipeline: Pipeline) -> Frame:
    """Learned by running the post-processor, which is written in many ways and differs between library versions."""
    around = pipeline.wrap("")[0]
    sample = next(
        (
            text
            for text in ("a", "1", "的", *(token.content for token in pipeline.added_tokens()[:8]))
            if around and pipeline.encode(text)
        ),
        None,
    )
    if sample is None:
        return plain_frame(tuple(around), ())
    size, single = len(pipeline.encode(sample)), pipeline.wrap(sample)[0]
    start = next(at for at in reversed(range(len(around) + 1)) if single[:at] + single[at + size :] == around)
    pair, types = pipeline.wrap(sample, sample)
    first_end = start + size
    second = next(
        (at for at in range(first_end, len(pair)) if pair[at : at + size] == single[start:first_end]), first_end
    )
    return Frame(
        *(tuple(around[:start]), tuple(around[start:]), tuple(pair[first_end:second]), tuple(pair[second + size :])),
        second_type=types[second] if second < len(types) else 0,
        middle_types=tuple(types[first_end:second]),
    )
