"""Tokenize files on every core, in order and in constant memory."""

import json
import os
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from hfload.dataset.batch import BatchTokenizer, row_tokenizer_of
from hfload.dataset.input_files import STDIN, Shards, list_shards, name_of
from hfload.dataset.input_rows import read_chunks
from hfload.dataset.outputs import blaming, destination, format_for, is_standard_output, is_stream, writing
from hfload.dataset.samples import SAMPLE_COLUMNS
from hfload.dataset.summary import Summary
from hfload.dataset.workers import Job, Reject, outcomes
from hfload.errors import ArgumentError, FileError, HfloadError, MessageError, choices, first_few

Report = Callable[[float | None, int], None]  # takes the share of the input that is done, if known, and the rows so far


def cores() -> int:
    """How many cores this process may use, which under a job scheduler is fewer than the machine has."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def tokenize_file(
    tokenizer: BatchTokenizer,
    source: Path | Sequence[Path],
    target: Path,
    rejects: Path | None,
    workers: int,
    report: Report,
) -> Summary:
    """Write the ids and labels of each row of `source` to `target`. A run that fails changes no file.

    `source` is a file, a folder, or several. Bad rows go to `rejects`; without that file, the first one stops the run.
    `report` is called after each chunk.
    """
    sources = [source] if isinstance(source, Path) else list(source)
    shards = _shards_apart_from_outputs(sources, target, rejects)
    job = Job(row_tokenizer_of(tokenizer), format_for(target))
    summary = Summary()
    summary.notes.update(shards.notes)
    first_failure = None
    with ExitStack() as stack:
        reject_file = stack.enter_context(destination(rejects)) if rejects else None
        write = stack.enter_context(writing(target, job.format))
        for outcome in stack.enter_context(closing(outcomes(job, read_chunks(shards.files), workers))):
            for reject in outcome.rejects:
                first_failure = first_failure or f"{reject.file}: {reject.row.place}: {reject.reason}"
                if rejects is None or reject_file is None:
                    raise MessageError(f"{first_failure} (to skip bad rows, pass --rejects FILE)")
                with blaming(rejects):
                    reject_file.write(_reject_line(reject, name_the_file=shards.files != sources[:1]))
                    reject_file.flush()  # a full disk must show before the output takes its name
            write(outcome.packed)
            summary.add(outcome.summary)
            report(outcome.progress, summary.counts["rows"])
        # These are raised inside the block, so that such a run replaces no earlier result.
        _require_rows(summary, sources, first_failure)
        _require_kept_columns(summary, job.tokenizer.keep)
    return summary


def _shards_apart_from_outputs(sources: list[Path], target: Path, rejects: Path | None) -> Shards:
    """The files to read, once it is sure that writing will destroy none of the user's data."""
    outputs = [path for path in (target, rejects) if path and not is_stream(path)]
    shards = list_shards(sources, outputs)
    read = {os.path.realpath(path) for path in shards.files if path != STDIN}
    written = {os.path.realpath(path) for path in outputs}
    share_stdout = rejects is not None and is_standard_output(target) and is_standard_output(rejects)
    if len(written) < len(outputs) or read & written or share_stdout:
        raise ArgumentError("the input, the output and the rejects must be different files; choose another name")
    # With `hfload dataset MODEL *.jsonl`, the last shard would be taken for the output.
    if len(sources) > 1 or _is_below(target, sources):
        _require_replaceable(target, SAMPLE_COLUMNS)
    if rejects and _is_below(rejects, sources):
        _require_replaceable(rejects, ["reason"])
    return shards


def _is_below(path: Path, folders: list[Path]) -> bool:
    return any(Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)) for folder in folders)


def _require_replaceable(path: Path, telling_columns: Collection[str]) -> None:
    """Refuse a file that an earlier run did not write, as its first row shows."""
    if is_stream(path) or not path.is_file():
        return
    with suppress(HfloadError), closing(read_chunks([path])) as chunks:
        row = next((row for chunk in chunks for row in chunk.rows), None)
        columns = row.parsed() if row else None
        if row is None or (isinstance(columns, dict) and any(name in columns for name in telling_columns)):
            return
    raise ArgumentError(
        f"{path}: would be overwritten, but looks like one of the inputs; name the output last, or remove this file"
    )


def _require_rows(summary: Summary, sources: list[Path], first_failure: str | None) -> None:
    if summary.counts["rows"]:
        return
    if first_failure:
        raise FileError(f"no row could be tokenized; the first failure: {first_failure}")
    if summary.counts["input_rows"]:
        raise FileError("no row has a reply to train, so --per-turn gives nothing; check the roles and the weights")
    raise FileError(f"{first_few([name_of(source) for source in sources])}: has no rows")


def _require_kept_columns(summary: Summary, keep: Sequence[str]) -> None:
    for name in keep:
        if name not in summary.kept_columns:
            raise ArgumentError(
                f"no row has a column {name!r} to keep; {choices(name, sorted(summary.unread_columns))}"
            )


def _reject_line(reject: Reject, *, name_the_file: bool) -> bytes:
    """A line of JSON, even for a row with Parquet's dates or with bytes that are not text."""
    record = {"at": reject.row.place, "reason": reject.reason, "row": reject.row.content}
    if name_the_file:
        record = {"file": reject.file, **record}
    return json.dumps(record, ensure_ascii=False, default=repr).encode(errors="backslashreplace") + b"\n"
