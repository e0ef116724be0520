"""Tokenize one chunk of rows, in whichever process."""

import warnings
from contextlib import suppress
from dataclasses import dataclass

from hfload.dataset.inputs import Chunk, Row
from hfload.dataset.outputs import Format, Packed, packer_for
from hfload.dataset.rows import Layout, Record, read_record
from hfload.dataset.samples import columns_of_samples
from hfload.dataset.stages import Stages, run_in_stages
from hfload.dataset.summary import Summary
from hfload.dataset.tokenizing import RowTokenizer, TokenizedRow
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
            return _read(job, row).layout
    return None


def process(job: Job, chunk: Chunk) -> Outcome:
    """Tokenize every row that can be. The caller decides whether a reject ends the run."""
    packer = packer_for(job.format, columns_of_samples(is_pair=job.layout.is_pair))
    rejects = []
    summary = Summary()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", HfloadWarning)  # the summary counts them
        endings = run_in_stages(_tokenize(job, row) for row in chunk.rows)
        for row, ending in zip(chunk.rows, endings, strict=True):
            try:
                if isinstance(ending, HfloadError):
                    raise ending
                packer.add(ending.results)
            except HfloadError as error:
                rejects.append(Reject(chunk.file, row, str(error)))
                continue
            summary.count(ending.record, ending.results)
    summary.counts["rejected"] = len(rejects)
    return Outcome(packer.packed(), summary, rejects, chunk.progress)


def _read(job: Job, row: Row) -> Record:
    return read_record(row.parsed(), job.tokenizer.keep, is_padded=not row.is_json)


def _tokenize(job: Job, row: Row) -> Stages[TokenizedRow]:
    record = _read(job, row)
    yield
    results = yield from job.tokenizer.tokenize(record, job.layout)
    return TokenizedRow(record, results)
