"""What a run counts. Each chunk has its own summary, and they are added up."""

import re
from collections import Counter
from dataclasses import dataclass, field

from hfload.dataset.samples import OutputRow, Sample
from hfload.dataset.tokenizing import TokenizedRow

_COUNTS = (
    "rows",
    "input_rows",
    "tokens",
    "trained_tokens",
    "split",  # rows of the input that became several
    "tokens_from_splitting",  # those of all their samples but the longest
    "cut",
    "escaped",
    "nothing_to_train",
    "replies_without_reasoning",
    "rejected",
)
_PERCENTILES = (50, 90, 99, 100)
_COUNTED_KINDS = ("truncated", "escaped", "nothing_to_train")  # notes that the counts stand for, and are not listed
_MAX_NOTES = 50  # notes quote the data, so there could be as many as rows
_NUMBER = re.compile(r"\d+(?:, \d+)*")  # or a list of them


@dataclass
class Summary:
    """Totals over some rows. A pair is one row, with the tokens of both answers and the length of the longer."""

    to_show: int = 0  # how many rows to keep in `shown`
    counts: Counter[str] = field(default_factory=Counter)  # by the names in _COUNTS
    lengths: Counter[int] = field(default_factory=Counter)  # rows, by length
    notes: Counter[str] = field(default_factory=Counter)  # rows, by note, with "message 3" as "message N"
    columns: set[str] = field(default_factory=set)  # those that some row has
    unread_columns: set[str] = field(default_factory=set)  # those that played no part in some row
    shown: list[tuple[str, list[Sample]]] = field(default_factory=list)  # the first rows, after their places

    def count(self, tokenized: TokenizedRow, place: str) -> None:
        """Count a row of the input, and the rows that it became."""
        row = tokenized.row
        self.counts["input_rows"] += 1
        self.counts["nothing_to_train"] += tokenized.lacks_training
        self.columns.update(row.names)
        self.unread_columns.update(row.unread)
        for note in row.notes:
            self.notes[note] += 1
        lengths = [self._count_output(output) for output in tokenized.outputs]
        if len(lengths) > 1:
            self.counts["split"] += 1
            self.counts["tokens_from_splitting"] += sum(lengths) - max(lengths)
        for output in tokenized.outputs[: self.to_show - len(self.shown)]:
            self.shown.append((place, [Sample(sample.ids, sample.trained) for sample in output.samples]))

    def _count_output(self, output: OutputRow) -> int:
        """Returns its length."""
        counts = self.counts
        counts["rows"] += 1
        notes: set[str] = set()
        longest = trained = 0
        was_cut = was_escaped = False
        for sample in output.samples:
            longest = max(longest, len(sample.ids))
            counts["tokens"] += len(sample.ids)
            for start, stop in sample.trained:
                trained += stop - start
            counts["replies_without_reasoning"] += sample.replies_without_reasoning
            was_cut |= sample.was_cut
            was_escaped |= sample.was_escaped
            for note in sample.notes:
                if note.kind not in _COUNTED_KINDS:
                    notes.add(_NUMBER.sub("N", note))
        counts["trained_tokens"] += trained
        counts["cut"] += was_cut
        counts["escaped"] += was_escaped
        for text in notes:
            self.notes[text] += 1
        self.lengths[longest] += 1
        return longest

    def add(self, other: "Summary") -> None:
        """Take in the totals of the next rows, keeping only the commonest notes."""
        self.counts.update(other.counts)
        self.lengths.update(other.lengths)
        self.notes.update(other.notes)
        self.notes = Counter(dict(self.notes.most_common(_MAX_NOTES)))
        self.columns |= other.columns
        self.unread_columns |= other.unread_columns
        self.shown += other.shown[: self.to_show - len(self.shown)]

    def totals(self) -> dict[str, int]:
        """Every count, those at zero too, in the order in which they are shown."""
        return {name: self.counts[name] for name in _COUNTS}

    def trained_share(self) -> float:
        return self.counts["trained_tokens"] / max(self.counts["tokens"], 1)

    def percentiles(self) -> dict[int, int]:
        """For some percentages, the least `max_length` that so many of the rows fit in.

        >>> Summary(lengths=Counter({10: 6, 30: 3, 900: 1})).percentiles()
        {50: 10, 90: 30, 99: 900, 100: 900}
        """
        total = self.lengths.total()
        found: dict[int, int] = {}
        so_far = 0
        for length, rows in sorted(self.lengths.items()):
            so_far += rows
            for percent in _PERCENTILES:
                if so_far * 100 >= percent * total:
                    found.setdefault(percent, length)
        return found

    def histogram(self) -> dict[int, int]:
        """The rows by their length, rounded up to a power of two: 8 stands for any of 5 to 8."""
        rows: Counter[int] = Counter()
        for length, count in sorted(self.lengths.items()):
            rows[1 << (length - 1).bit_length()] += count
        return dict(rows)
