"""What a run counts. Each chunk has its own summary, and they are added up."""

import re
from collections import Counter
from dataclasses import dataclass, field

from hfload.chat.encoding import TokenizedChat, state_of

_COUNTS = ("rows", "tokens", "trained_tokens", "cut", "escaped", "nothing_to_train", "rejected")
_COUNTED_KINDS = ("truncated", "escaped", "nothing_to_train")  # notes that the counts stand for
_MAX_NOTES = 50  # notes quote the data, so there could be as many as rows
_NUMBER = re.compile(r"\d+")


@dataclass
class Summary:
    """Totals over some rows."""

    counts: Counter[str] = field(default_factory=Counter)  # by the names in _COUNTS
    lengths: Counter[int] = field(default_factory=Counter)  # rows, by length rounded up to a power of two
    notes: Counter[str] = field(default_factory=Counter)  # rows, by note, with "message 3" as "message N"

    def count(self, chat: TokenizedChat) -> None:
        """Count one row. If its mask cannot be worked out, this raises `MaskError` and counts nothing."""
        trained = sum(stop - start for start, stop in state_of(chat).mask.trained())
        self.counts["rows"] += 1
        self.counts["tokens"] += len(chat.ids)
        self.counts["trained_tokens"] += trained
        if not trained:
            self.counts["nothing_to_train"] += 1
        self.lengths[_next_power_of_two(len(chat.ids))] += 1
        kinds = {note.kind for note in chat.notes}
        if "truncated" in kinds:
            self.counts["cut"] += 1
        if "escaped" in kinds:
            self.counts["escaped"] += 1
        self.notes.update({_NUMBER.sub("N", note) for note in chat.notes if note.kind not in _COUNTED_KINDS})

    def totals(self) -> dict[str, int]:
        """Every count, those at zero too, in the order in which they are shown."""
        return {name: self.counts[name] for name in _COUNTS}

    def add(self, other: "Summary") -> None:
        """Take in another's totals, keeping only the commonest notes."""
        self.counts.update(other.counts)
        self.lengths.update(other.lengths)
        self.notes.update(other.notes)
        self.notes = Counter(dict(self.notes.most_common(_MAX_NOTES)))


def _next_power_of_two(number: int) -> int:
    """8 for any of 5 to 8."""
    return 1 << (number - 1).bit_length()
