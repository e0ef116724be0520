"""Take out of a mask the passages that the caller flagged as not trained, and the images."""

from collections.abc import Mapping
from operator import itemgetter

from hfload.chat.request import Passage
from hfload.chat.tracing import plain, spans_of
from hfload.errors import MaskError

Range = tuple[int, int]


def printed_places(traced: str, untrained: Mapping[int, list[Passage]]) -> list[Range]:
    """Where in the prompt these passages of messages' texts are. The template may have trimmed a text or cut it up."""
    text = plain(traced)
    places = []
    unplaced: dict[int, str] = {}  # for each message, the start of its text, before the pieces that have been placed
    for start, end, origin in sorted(spans_of(traced), key=itemgetter(0), reverse=True):
        if origin.kind != "content" or origin.message not in untrained or start == end:
            continue
        rest = unplaced.get(origin.message, origin.text)
        offset = _offset_of(text[start:end], rest, origin.message)
        unplaced[origin.message] = rest[:offset]
        shift = start - offset
        places += [(max(left + shift, start), min(right + shift, end)) for left, right in untrained[origin.message]]
    return sorted((start, end) for start, end in places if start < end)


def _offset_of(piece: str, text: str, message: int) -> int:
    """Where a printed piece stands in its message's text.

    A template that cuts reasoning off keeps the end, so in "<think>Paris?</think>Paris" it is the second "Paris".
    """
    offset = text.rfind(piece)
    is_at_the_end = not text[offset + len(piece) :].strip()
    if offset < 0 or (not is_at_the_end and text.find(piece) != offset):
        raise MaskError(
            f"no mask can be established: the template rewrites the text of message {message}, so its parts cannot be "
            "trained apart; give the whole message one flag"
        )
    return offset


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
