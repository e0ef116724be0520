"""Group a traced prompt's spans by message. What lies between two runs is a gap: the template's own text."""

from dataclasses import dataclass
from operator import itemgetter

from hfload.chat.tracing.spans import NOBODY, Origin, spans_of

TEXT_KINDS = ("content", "reasoning", "placeholder")  # a reply that ends with any other ends with a call


@dataclass(slots=True)
class Run:
    """A stretch of the prompt from the first to the last caller text of one message, with no other message's in it."""

    message: int
    start: int
    end: int
    last_kind: str  # that of the text with which it ends

    @property
    def ends_in_call(self) -> bool:
        return self.last_kind not in TEXT_KINDS


def runs_of(traced: str) -> list[Run]:
    """The prompt's runs, in order. An empty message has an empty run, if the template printed its empty text."""
    spans = sorted(spans_of(traced), key=itemgetter(0))
    messages_with_text = {origin.message for start, end, origin in spans if start < end}
    runs: list[Run] = []
    seen: set[Origin] = set()
    for start, end, origin in spans:
        if origin.message == NOBODY or (start == end and origin.message in messages_with_text):
            continue
        if origin.kind in ("name", "id"):  # gpt-oss and Gemma 4 print them again, above the call's result
            if origin in seen:
                continue
            seen.add(origin)
        if not runs or runs[-1].message != origin.message:
            runs.append(Run(origin.message, start, end, origin.kind))
        elif end >= runs[-1].end:
            runs[-1].end = end
            runs[-1].last_kind = origin.kind
    return runs
