"""Tokenize a file on every core, in order and in constant memory."""

import json
import os
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from hfload.dataset.batch import BatchTokenizer
from hfload.dataset.inputs import read_chunks
from hfload.dataset.outputs import format_for, replacing, writing
from hfload.dataset.summary import Summary
from hfload.dataset.work import Reject
from hfload.dataset.workers import outcomes
from hfload.errors import ArgumentError, FileError, MessageError


def cores() -> int:
    """How many cores this process may use, which under a job scheduler is fewer than the machine has."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def tokenize_file(
    tokenizer: BatchTokenizer,
    source: Path,
    target: Path,
    rejects: Path | None,
    workers: int,
    report: Callable[[float, int], None],
) -> Summary:
    """Write the `input_ids` and `labels` of each row of `source` to `target`. A run that fails changes no file.

    Bad rows go to `rejects`; without that file, the first one stops the run. After each chunk, `report` gets the share
    of the file that is done and the number of rows so far.
    """
    paths = [path.resolve() for path in (source, target, rejects) if path]
    if len(set(paths)) < len(paths):
        raise ArgumentError("the input, the output and the rejects must be different files; choose another name")
    format = format_for(target)
    summary = Summary()
    first_failure = None
    with ExitStack() as stack:
        reject_file = stack.enter_context(replacing(rejects)) if rejects else None
        write = stack.enter_context(writing(target, format))
        results = stack.enter_context(closing(outcomes(tokenizer, read_chunks(source), format, workers)))
        for outcome in results:
            for reject in outcome.rejects:
                if first_failure is None:
                    first_failure = f"{source}: {reject.row.place}: {reject.reason}"
                if reject_file is None:
                    raise MessageError(f"{first_failure} (to skip bad rows, pass --rejects FILE)")
                reject_file.write(_reject_line(reject))
            write(outcome.packed)
            summary.add(outcome.summary)
            report(outcome.progress, summary.counts["rows"])
        if summary.counts["rows"] == 0:  # raised inside the block, so that an empty file replaces no earlier result
            if first_failure:
                raise FileError(f"no row could be tokenized; the first failure: {first_failure}")
            raise FileError(f"{source}: has no rows")
    return summary


def _reject_line(reject: Reject) -> bytes:
    """A line of JSON, even for a row with Parquet's dates or with bytes that are not text."""
    record = {"at": reject.row.place, "reason": reject.reason, "row": reject.row.content}
    return json.dumps(record, ensure_ascii=False, default=repr).encode(errors="backslashreplace") + b"\n"
