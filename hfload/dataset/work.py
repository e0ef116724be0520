"""Tokenize one chunk of rows, in whichever process."""

import warnings
from contextlib import suppress
from dataclasses import dataclass

from hfload.dataset.inputs import Chunk, Row
from hfload.dataset.outputs import Format, Packed, packer_for
from hfload.dataset.rows import Layout, read_record
from hfload.dataset.samples import columns_of_samples
from hfload.dataset.summary import Summary
from hfload.dataset.tokenizing import RowTokenizer
from hfload.errors import HfloadError, HfloadWarning

_UNTIL_A_ROW_IS_READ = Layout(is_pair=False, has_label=False)


@dataclass(frozen=True)
class Job:
    """What holds for every chunk of a run."""

    tokenizer: RowTokenizer
    format: Format
    layout: Layout = _UNTIL_A_ROW_IS_READ


@dataclass(frozen=True)
class Reject:
    """A row that cannot be tokenized."""

    file: str
    row: Row
    reason: str


@dataclass(frozen=True)
class Outcome:
    """What became of a chunk."""

    packed: Packed  # the good rows, ready to be written
    summary: Summary
    rejects: list[Reject]
    progress: float | None  # the chunk's


def first_layout(job: Job, chunk: Chunk) -> Layout | None:
    """That of the chunk's first row that can be read, if any can."""
    for row in chunk.rows:
        with suppress(HfloadError):
            return read_record(row.parsed(), job.tokenizer.keep, is_padded=not row.is_json).layout
    return None


def process(job: Job, chunk: Chunk) -> Outcome:
    """Tokenize every row that can be. The caller decides whether a reject ends the run."""
    keep = job.tokenizer.keep
    packer = packer_for(job.format, columns_of_samples(is_pair=job.layout.is_pair))
    rejects = []
    summary = Summary()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", HfloadWarning)  # the summary counts them
        for row in chunk.rows:
            try:
                columns = row.parsed()
                record = read_record(columns, keep, is_padded=not row.is_json)
                results = job.tokenizer.tokenize(record, job.layout)
                packer.add(results)
            except HfloadError as error:
                rejects.append(Reject(chunk.file, row, str(error)))
                continue
            summary.count(record, results)
            summary.kept_columns.update(name for name in keep if name in columns)
    summary.counts["rejected"] = len(rejects)
    return Outcome(packer.packed(), summary, rejects, chunk.progress)
