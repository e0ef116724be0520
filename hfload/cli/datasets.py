"""`hfload dataset`."""

import argparse
import math
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from hfload.cli import arguments
from hfload.cli.output import Output, with_flags
from hfload.errors import ArgumentError, first_few

if TYPE_CHECKING:
    from hfload.dataset.run import Report
    from hfload.dataset.summary import Summary

_LOG_SECONDS = 10  # between lines of progress, off a terminal
_LONGEST_BAR = 30  # characters, in the chart of lengths
_SHOWN_NOTES = 10
_SHOWN_COLUMNS = 20
_FLAGS_IN_NOTES = ("--keep", "--allowed-special")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        metavar="IN",
        type=Path,
        nargs="+",
        help="JSON Lines, a JSON array, CSV, Parquet or Arrow, also compressed; a folder of them; or - for stdin",
    )
    parser.add_argument(
        "output", metavar="OUT", type=Path, help="ending in .jsonl, .jsonl.gz or .parquet; or - for stdout"
    )
    parser.add_argument(
        "--keep", metavar="COLUMN", action="append", default=[], help="copy this column into OUT; may be repeated"
    )
    parser.add_argument(
        "--per-turn",
        action="store_true",
        help="split a chat where the template drops earlier reasoning, so that each reply follows its real prompt",
    )
    parser.add_argument(
        "--rejects", metavar="FILE", type=Path, help="skip bad rows, and write them here with the reasons"
    )
    parser.add_argument("--workers", metavar="N", type=int, help="default: one per core")
    arguments.add_render_options(parser)
    arguments.add_tokenize_options(parser, add_eos=True)


def run(options: argparse.Namespace, output: Output) -> None:
    """Tokenize files and print a summary, on stderr if the rows go to stdout."""
    # Imported here, so that the other commands do not wait for them.
    from hfload.dataset.batch import BatchTokenizer
    from hfload.dataset.outputs import is_standard_output
    from hfload.dataset.run import cores, tokenize_file

    if options.workers is not None and options.workers < 1:
        raise ArgumentError(f"--workers is {options.workers}; pass 1 or more")
    given = arguments.render_options(options) | arguments.tokenize_options(options)
    given["now"] = given["now"] or datetime.now()  # one date for all rows, even past midnight
    tokenizer = arguments.load(options.model, options)
    output.notes(tokenizer.notes)
    progress = _progress_bar if sys.stderr.isatty() else _progress_log
    with _interrupted_by_sigterm(), progress() as report:
        summary = tokenize_file(
            BatchTokenizer(tokenizer, keep=options.keep, per_turn=options.per_turn, **given),
            source=options.inputs,
            target=options.output,
            rejects=options.rejects,
            workers=options.workers or cores(),
            report=report,
        )
    uses_stdout = any(path and is_standard_output(path) for path in (options.output, options.rejects))
    with redirect_stdout(sys.stderr if uses_stdout else sys.stdout):
        _summarize(summary, options, output)


@contextmanager
def _interrupted_by_sigterm() -> Iterator[None]:
    """Treat SIGTERM like Ctrl-C, so that the partial file is removed.

    The old handler is put back, or a process that is forked later would outlive `terminate`.
    """
    if threading.current_thread() is not threading.main_thread():  # only that one may set handlers
        yield
        return
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


@contextmanager
def _progress_log() -> Iterator["Report"]:
    """Report progress as a line now and then, for a log file."""
    logged = time.monotonic()

    def report(share: float | None, rows: int) -> None:
        nonlocal logged
        if time.monotonic() - logged >= _LOG_SECONDS:
            logged = time.monotonic()
            done = "" if share is None else f"{share:.0%}, "
            print(f"hfload: {done}{rows:,} rows", file=sys.stderr)

    yield report


@contextmanager
def _progress_bar() -> Iterator["Report"]:
    """Report progress as a bar, which goes away at the end."""
    from rich.console import Console
    from rich.progress import Progress

    # No refresh thread: the workers are forked while this is open.
    with Progress(console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False) as bar:
        task = bar.add_task("0 rows", total=1)

        def report(share: float | None, rows: int) -> None:
            bar.update(task, completed=share, description=f"{rows:,} rows", refresh=True)

        yield report


def _summarize(summary: "Summary", options: argparse.Namespace, output: Output) -> None:
    counts = summary.totals()
    share = counts["trained_tokens"] / max(counts["tokens"], 1)
    lengths = dict(sorted(summary.lengths.items()))
    notes = {with_flags(note, _FLAGS_IN_NOTES): count for note, count in summary.notes.most_common()}
    unread = sorted(summary.unread_columns)
    if options.json:
        output.json({**counts, "trained_share": share, "lengths": lengths, "notes": notes, "unread_columns": unread})
        return
    facts = {"wrote": str(options.output)}
    for name, count in counts.items():
        facts[name.replace("_", " ")] = f"{count:,}"
    facts["trained tokens"] += f" ({share:.1%})"
    if counts["replies_without_reasoning"] and not options.per_turn:
        facts["replies without reasoning"] += " (--per-turn keeps it where the template can)"
    if unread:
        facts["unread columns"] = first_few(unread, _SHOWN_COLUMNS)
    if counts["rejected"]:
        facts["rejects in"] = str(options.rejects)
    output.table("Summary", facts.items())
    output.table("Lengths", _length_chart(lengths), header=("tokens", "rows", ""))
    commonest = [(f"{count:,}", note) for note, count in notes.items()][:_SHOWN_NOTES]
    output.table("Notes", commonest, header=("rows", "note"))


def _length_chart(lengths: dict[int, int]) -> Iterator[list[str]]:
    """A line such as ["65-128", "1,200", "████"] for each power of two. Even one row gets a visible bar."""
    most = max(lengths.values())
    for longest, rows in lengths.items():
        shortest = longest // 2 + 1
        bar = "█" * math.ceil(_LONGEST_BAR * rows / most)
        yield [f"{shortest:,}-{longest:,}", f"{rows:,}", bar]
