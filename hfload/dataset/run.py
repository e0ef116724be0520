"""Tokenize files on every core, in order and in constant memory."""

import json
import os
from collections.abc import Callable, Collection
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

from hfload.dataset.columns import Roles
from hfload.dataset.examples import RecordedExample
from hfload.dataset.input_files import STDIN, Shards, list_shards, name_of
from hfload.dataset.input_rows import read_chunks
from hfload.dataset.outputs import blaming, destination, format_for, is_standard_output, is_stream, writing
from hfload.dataset.rows import RowReader
from hfload.dataset.samples import SAMPLE_COLUMNS
from hfload.dataset.summary import Summary
from hfload.dataset.tokenizing import RowTokenizer
from hfload.dataset.workers import Job, Reject, outcomes
from hfload.errors import ArgumentError, FileError, HfloadError, MessageError, choices, first_few

LARGE_BYTES = 16 << 20

Report = Callable[[float | None, int], None]  # takes the share of the input that is done, if known, and the rows so far


class Paths(NamedTuple):
    """A run's files."""

    sources: list[Path]  # files or folders
    target: Path | None
    rejects: Path | None  # for the bad rows


def cores() -> int:
    """How many cores this process may use, which under a job scheduler is fewer than the machine has."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def is_large(sources: list[Path]) -> bool:
    """Whether a faster engine is worth the second or two that it takes to load. A pipe does not say."""
    files = list_shards(sources, outputs=()).files
    return sum(file.stat().st_size for file in files if file != STDIN and file.is_file()) >= LARGE_BYTES


def tokenize_files(
    tokenizer: RowTokenizer,
    paths: Paths,
    *,
    workers: int,
    report: Report,
    reword: Callable[[str], str],
    to_show: int = 0,
    writes: bool = True,
) -> Summary:
    """Write the ids and labels of each row of the sources to the target. A run that fails changes no file.

    Args:
        tokenizer: With the options for every row.
        paths: The files. With no `rejects`, the first bad row stops the run.
        workers: How many processes tokenize.
        report: Called after each chunk.
        reword: Applied to the reason for each reject.
        to_show: How many of the first rows the summary keeps.
        writes: False for a dry run. With no target but rows `to_show`, a run that is not dry ends once it has them.
    """
    sources, target, rejects = paths
    shards = _shards_apart_from_outputs(paths, may_lack_a_target=to_show > 0)
    format = format_for(target) if target else None
    job = Job(tokenizer, format if writes else None, to_show)
    summary = Summary(to_show)
    summary.notes.update(shards.notes)
    first_failure = None
    with ExitStack() as stack:
        reject_file = stack.enter_context(destination(rejects)) if rejects and writes else None
        write = stack.enter_context(writing(target, job.format)) if target and job.format else None
        chunks = read_chunks(shards.files, tokenizer.reader.roles)
        for outcome in stack.enter_context(closing(outcomes(job, chunks, workers))):
            for reject in outcome.rejects:
                first_failure = first_failure or f"{reject.file}: {reject.row.place}: {reject.reason}"
                if rejects is None:
                    raise MessageError(f"{first_failure} (to skip bad rows, pass --rejects FILE)")
                if reject_file:
                    with blaming(rejects):
                        reject_file.write(
                            _reject_line(reject, reword(reject.reason), name_the_file=shards.files != sources[:1])
                        )
                        reject_file.flush()  # a full disk must show before the output takes its name
            if write:
                write(outcome.packed)
            summary.add(outcome.summary)
            report(outcome.progress, summary.counts["rows"])
            if writes and not target and len(summary.shown) == to_show:
                return summary
        # These are raised inside the block, so that such a run replaces no earlier result.
        _require_training(summary, tokenizer, sources, first_failure)
        _require_named_columns(summary, tokenizer.reader)
    return summary


def is_an_input(path: Path, telling_columns: Collection[str] = SAMPLE_COLUMNS) -> bool:
    """Whether it is a file that an earlier run did not write, as its first row shows."""
    if is_stream(path) or not path.is_file():
        return False
    with suppress(HfloadError), closing(read_chunks([path], Roles())) as chunks:
        row = next((row for chunk in chunks for row in chunk.rows), None)
        columns = row.parsed() if row else None
        if row is None or (isinstance(columns, dict) and any(name in columns for name in telling_columns)):
            return False
    return True


def _shards_apart_from_outputs(paths: Paths, *, may_lack_a_target: bool) -> Shards:
    """The files to read, once it is sure that writing will destroy none of the user's data."""
    sources, target, rejects = paths
    outputs = [path for path in (target, rejects) if path and not is_stream(path)]
    shards = list_shards(sources, outputs)
    read = {os.path.realpath(path) for path in shards.files if path != STDIN}
    written = {os.path.realpath(path) for path in outputs}
    share_stdout = target and rejects and is_standard_output(target) and is_standard_output(rejects)
    if len(written) < len(outputs) or read & written or share_stdout:
        raise ArgumentError("the input, the output and the rejects must be different files; choose another name")
    # With `hfload dataset MODEL *.jsonl`, the last shard would be taken for the output.
    if target and (len(sources) > 1 or may_lack_a_target or _is_below(target, sources)):
        _require_replaceable(target, SAMPLE_COLUMNS)
    if rejects and _is_below(rejects, sources):
        _require_replaceable(rejects, ["reason"])
    return shards


def _is_below(path: Path, folders: list[Path]) -> bool:
    return any(Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)) for folder in folders)


def _require_replaceable(path: Path, telling_columns: Collection[str]) -> None:
    if is_an_input(path, telling_columns):
        raise ArgumentError(
            f"{path}: would be overwritten, but looks like one of the inputs; name the output last, or remove this file"
        )


def _require_training(summary: Summary, tokenizer: RowTokenizer, sources: list[Path], failure: str | None) -> None:
    """`failure` is that of the first bad row."""
    if summary.counts["rows" if tokenizer.makes_prompts else "trained_tokens"]:
        return
    if summary.counts["input_rows"]:
        raise FileError(
            "no row has anything to train; check the roles, the weights and max_length, or for prompts alone pass "
            "add_generation_prompt=True"
        )
    if failure:
        raise FileError(f"no row could be tokenized; the first failure: {failure}")
    raise FileError(f"{first_few([name_of(source) for source in sources])}: has no rows")


def _require_named_columns(summary: Summary, reader: RowReader) -> None:
    reader.roles.require_given_among(summary.columns)
    for name in reader.keep:
        if name not in summary.columns:
            raise ArgumentError(f"no row has a column {name!r} to keep; {choices(name, sorted(summary.columns))}")


def _reject_line(reject: Reject, reason: str, *, name_the_file: bool) -> bytes:
    """A line of JSON, even for a row with Parquet's dates or with bytes that are not text."""
    content = reject.row.content
    if isinstance(content, RecordedExample):
        content = {"answer_ids": content.rollout.answer_ids}
    record = {"at": reject.row.place, "reason": reason, "row": content}
    if name_the_file:
        record = {"file": reject.file, **record}
    return json.dumps(record, ensure_ascii=False, default=repr).encode(errors="backslashreplace") + b"\n"
