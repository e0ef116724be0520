"""What a row becomes: ids, and which of them are trained."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from hfload.chat.encoding import IGNORED, TokenRange
from hfload.notes import Note


class Sample(NamedTuple):
    """One sequence to train on."""

    ids: list[int]
    trained: list[TokenRange]
    notes: Sequence[Note] = ()
    replies_without_reasoning: int = 0  # trained ones, whose reasoning the template left out

    def labels(self) -> list[int]:
        """The ids where the loss applies, and -100 elsewhere.

        >>> Sample([5, 6, 7], trained=[(1, 3)]).labels()
        [-100, 6, 7]
        """
        labels = [IGNORED] * len(self.ids)
        for start, stop in self.trained:
            labels[start:stop] = self.ids[start:stop]
        return labels


class Result(NamedTuple):
    """A row of the output."""

    samples: Sequence[Sample]  # one, or the chosen and the rejected
    copied: dict[str, Any]


class SampleColumns(NamedTuple):
    """The names of the two columns that hold a sample."""

    ids: str
    labels: str


_SINGLE = (SampleColumns("input_ids", "labels"),)
_PAIR = (SampleColumns("chosen_input_ids", "chosen_labels"), SampleColumns("rejected_input_ids", "rejected_labels"))
SAMPLE_COLUMNS = (*_SINGLE[0], *_PAIR[0], *_PAIR[1])


def columns_of_samples(*, is_pair: bool) -> tuple[SampleColumns, ...]:
    """The columns for each of a result's samples."""
    return _PAIR if is_pair else _SINGLE
