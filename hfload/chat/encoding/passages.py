"""Take out of a mask the passages that the caller flagged as not trained, and the images."""

from collections.abc import Mapping

from hfload.chat.request import Passage
from hfload.chat.tracing import plain, spans_of
from hfload.errors import MaskError

Range = tuple[int, int]


def printed_places(traced: str, untrained: Mapping[int, list[Passage]]) -> list[Range]:
    """Where in the prompt these passages of messages' texts are. The template may have trimmed a text or cut it up."""
    text = plain(traced)
    places = []
    searched: dict[int, int] = {}  # for each message, how much of its text has been found
    for start, end, origin in sorted(spans_of(traced), key=lambda span: span[0]):
        if origin.kind != "content" or origin.message not in untrained:
            continue
        offset = origin.text.find(text[start:end], searched.get(origin.message, 0))
        if offset < 0:
            raise MaskError(
                f"no mask can be established: the template rewrites the text of message {origin.message}, so its parts "
                "cannot be trained apart; give the whole message one flag"
            )
        searched[origin.message] = offset + end - start
        shift = start - offset
        places += [(max(left + shift, start), min(right + shift, end)) for left, right in untrained[origin.message]]
    return [(start, end) for start, end in places if start < end]


def without(ranges: list[Range], holes: list[Range]) -> list[Range]:
    """The ranges, less the holes.

    >>> without([(0, 10)], [(2, 4), (9, 12)])
    [(0, 2), (4, 9)]
    """
    kept = []
    for start, stop in ranges:
        for hole_start, hole_stop in sorted(holes):
            if hole_start < stop and hole_stop > start:
                kept.append((start, hole_start))
                start = hole_stop
        kept.append((start, stop))
    return [(start, stop) for start, stop in kept if start < stop]
