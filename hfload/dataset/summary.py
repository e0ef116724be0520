"""What a run counts. Each chunk has its own summary, and they are added up."""

import re
from collections import Counter
from dataclasses import dataclass, field

from hfload.dataset.rows import Record
from hfload.dataset.samples import Result

_COUNTS = (
    "rows",
    "input_rows",
    "tokens",
    "trained_tokens",
    "cut",
    "escaped",
    "nothing_to_train",
    "replies_without_reasoning",
    "rejected",
)
_COUNT_OF_KIND = {"truncated": "cut", "escaped": "escaped", "text_escaped": "escaped"}
_UNLISTED_KINDS = ("truncated", "escaped", "nothing_to_train")  # notes that the counts stand for
_MAX_NOTES = 50  # notes quote the data, so there could be as many as rows
_NUMBER = re.compile(r"\d+(?:, \d+)*")  # or a list of them


@dataclass
class Summary:
    """Totals over some rows. A pair is one row, with the tokens of both answers and the length of the longer."""

    counts: Counter[str] = field(default_factory=Counter)  # by the names in _COUNTS
    lengths: Counter[int] = field(default_factory=Counter)  # rows, by length rounded up to a power of two
    notes: Counter[str] = field(default_factory=Counter)  # rows, by note, with "message 3" as "message N"
    unread_columns: set[str] = field(default_factory=set)  # those that played no part in some row
    kept_columns: set[str] = field(default_factory=set)  # the copied ones that some row has

    def count(self, record: Record, results: list[Result]) -> None:
        """Count a row of the input, and the rows that it became."""
        self.counts["input_rows"] += 1
        self.unread_columns.update(record.unread)
        self.kept_columns.update(name for name in record.copied if name not in record.absent)
        for note in record.notes:
            self.notes[note] += 1
        if not results:  # with per_turn, a chat that has no reply
            self.counts["nothing_to_train"] += 1
        for result in results:
            self._count_result(result)

    def _count_result(self, result: Result) -> None:
        applying = {"rows"}  # the counts that this row adds one to
        notes = set()
        longest = 0
        for sample in result.samples:
            longest = max(longest, len(sample.ids))
            self.counts["tokens"] += len(sample.ids)
            self.counts["trained_tokens"] += sum(stop - start for start, stop in sample.trained)
            self.counts["replies_without_reasoning"] += sample.replies_without_reasoning
            if not sample.trained:
                applying.add("nothing_to_train")
            for note in sample.notes:
                if note.kind in _COUNT_OF_KIND:
                    applying.add(_COUNT_OF_KIND[note.kind])
                if note.kind not in _UNLISTED_KINDS:
                    notes.add(_NUMBER.sub("N", note))
        for name in applying:
            self.counts[name] += 1
        for text in notes:
            self.notes[text] += 1
        self.lengths[_next_power_of_two(longest)] += 1

    def totals(self) -> dict[str, int]:
        """Every count, those at zero too, in the order in which they are shown."""
        return {name: self.counts[name] for name in _COUNTS}

    def add(self, other: "Summary") -> None:
        """Take in another's totals, keeping only the commonest notes."""
        self.counts.update(other.counts)
        self.lengths.update(other.lengths)
        self.notes.update(other.notes)
        self.notes = Counter(dict(self.notes.most_common(_MAX_NOTES)))
        self.unread_columns |= other.unread_columns
        self.kept_columns |= other.kept_columns


def _next_power_of_two(number: int) -> int:
    """8 for any of 5 to 8."""
    return 1 << (number - 1).bit_length()
