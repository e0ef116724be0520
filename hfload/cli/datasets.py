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
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hfload.cli import arguments
from hfload.cli.output import Output, with_flags
from hfload.cli.view import show_samples
from hfload.errors import ArgumentError, first_few
from hfload.loading import fastest
from hfload.tokenizer import Tokenizer, chats_of

if TYPE_CHECKING:
    from hfload.dataset.run import Paths, Report
    from hfload.dataset.samples import Sample
    from hfload.dataset.summary import Summary

_LOG_SECONDS = 10  # between lines of progress, off a terminal
_LONGEST_BAR = 30  # characters, in the chart of lengths
_SHOWN_NOTES = 10
_SHOWN_COLUMNS = 20
_FLAGS_IN_NOTES = ("--keep", "--allowed-special")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "inputs",
        metavar="IN",
        type=Path,
        nargs="+",
        help="JSON Lines, a JSON array, CSV, Parquet, Arrow or a server's record; a folder of them; or - for stdin",
    )
    add(
        "output",
        metavar="OUT",
        type=Path,
        nargs="?",
        help="ending in .jsonl, .jsonl.gz or .parquet; or - for stdout. --show and --dry-run need none.",
    )
    arguments.add_column_option(parser)
    add("--show", metavar="N", type=int, default=0, help="print the first N rows, with what is trained marked")
    add("--dry-run", action="store_true", help="give the summary, and write nothing")
    add("--keep", metavar="COLUMN", action="append", default=[], help="copy this column into OUT; may be repeated")
    add("--attention-mask", action="store_true", help="write that column too, as axolotl needs")
    add(
        "--per-turn",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="train each reply as it is served, which may split a chat; without it, a row has the template's history",
    )
    add("--rejects", metavar="FILE", type=Path, help="skip bad rows, and write them here with the reasons")
    add("--workers", metavar="N", type=int, help="default: one per core")
    arguments.add_render_options(parser)
    arguments.add_tokenize_options(parser)


def run(options: argparse.Namespace, output: Output) -> None:
    """Tokenize files and print a summary, on stderr if the rows go to stdout."""
    # Imported here, so that the other commands do not wait for them.
    from hfload.dataset.outputs import is_standard_output
    from hfload.dataset.run import cores, is_large, tokenize_files
    from hfload.dataset.tokenizing import RowTokenizer

    if options.workers is not None and options.workers < 1:
        raise ArgumentError(f"--workers is {options.workers}; pass 1 or more")
    if options.show < 0:
        raise ArgumentError(f"--show is {options.show}; pass how many rows to print")
    paths = _paths(options)
    has_summary = options.dry_run or paths.target is not None  # otherwise only the rows to show are read
    given = arguments.render_options(options) | arguments.tokenize_options(options)
    tokenizer = arguments.load(options.model, options)
    if given["now"] is None and chats_of(tokenizer).templates.reads_any(["strftime_now"]):
        given["now"] = datetime.now()  # one date for all rows, even past midnight
    if options.backend is None and has_summary and is_large(paths.sources):
        tokenizer = fastest(tokenizer)
    output.notes(tokenizer.notes)
    rows = RowTokenizer(
        tokenizer,
        given,
        keep=options.keep,
        columns=dict(options.column),
        per_turn=options.per_turn,
        attention_mask=options.attention_mask,
    )
    progress = _progress_bar if sys.stderr.isatty() else _progress_log
    with _interrupted_by_sigterm(), progress() as report:
        summary = tokenize_files(
            rows,
            paths,
            workers=options.workers or cores(),
            report=report,
            reword=output.with_flags,
            to_show=options.show,
            writes=not options.dry_run,
        )
    uses_stdout = not options.dry_run and any(path and is_standard_output(path) for path in paths[1:])
    with redirect_stdout(sys.stderr if uses_stdout else sys.stdout):
        if options.json:
            shown = {"shown": [_as_json(tokenizer, *row) for row in summary.shown]} if options.show else {}
            output.json((_summary_as_json(summary) if has_summary else {}) | shown)
            return
        show_samples(tokenizer, summary.shown, output)
        if has_summary:
            _summarize(summary, None if options.dry_run else paths, output)


def _paths(options: argparse.Namespace) -> "Paths":
    """The last of several is the output. In a dry run, which needs none, it may as well be one more input."""
    from hfload.dataset.run import Paths, is_an_input

    *sources, last = options.inputs  # argparse gives all the paths to IN
    if not sources and not (options.show or options.dry_run):
        raise ArgumentError("OUT is missing; name the file to write last, or pass --show N or --dry-run")
    if not sources or (options.dry_run and (last.is_dir() or is_an_input(last))):
        return Paths(options.inputs, None, options.rejects)
    return Paths(sources, last, options.rejects)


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


def _as_json(tokenizer: Tokenizer, place: str, samples: "list[Sample]") -> dict[str, Any]:
    """A row that is shown: each sample's text, and the text of each stretch of it that is trained."""
    decode = partial(tokenizer.decode, include_special=True)
    texts = [
        {"text": decode(sample.ids), "trained": [decode(sample.ids[start:stop]) for start, stop in sample.trained]}
        for sample in samples
    ]
    return {"at": place, "samples": texts}


def _summary_as_json(summary: "Summary") -> dict[str, Any]:
    return {
        **summary.totals(),
        "trained_share": summary.trained_share(),
        "lengths": summary.histogram(),
        "percentiles": summary.percentiles(),
        "notes": _notes(summary),
        "unread_columns": sorted(summary.unread_columns),
    }


def _notes(summary: "Summary") -> dict[str, int]:
    return {with_flags(note, _FLAGS_IN_NOTES): count for note, count in summary.notes.most_common()}


def _summarize(summary: "Summary", written: "Paths | None", output: Output) -> None:
    counts = summary.totals()
    facts = {"wrote": str(written.target) if written else "nothing"}
    for name, count in counts.items():
        facts[name.replace("_", " ")] = f"{count:,}"
    facts["trained tokens"] += f" ({summary.trained_share():.1%})"
    if extra := counts["tokens_from_splitting"]:
        times = counts["tokens"] / (counts["tokens"] - extra)
        facts["tokens from splitting"] += f" ({times:.1f} times the tokens of one row for each chat)"
    facts["lengths"] = ", ".join(f"{percent}% up to {length:,}" for percent, length in summary.percentiles().items())
    if summary.unread_columns:
        facts["unread columns"] = first_few(sorted(summary.unread_columns), _SHOWN_COLUMNS)
    if counts["rejected"] and written:
        facts["rejects in"] = str(written.rejects)
    output.table("Summary", facts.items())
    output.table("Lengths", _length_chart(summary.histogram()), header=("tokens", "rows", ""))
    commonest = [(f"{count:,}", note) for note, count in _notes(summary).items()][:_SHOWN_NOTES]
    output.table("Notes", commonest, header=("rows", "note"))


def _length_chart(lengths: dict[int, int]) -> Iterator[list[str]]:
    """A line such as ["65-128", "1,200", "████"] for each power of two. Even one row gets a visible bar."""
    most = max(lengths.values())
    for longest, rows in lengths.items():
        shortest = longest // 2 + 1
        bar = "█" * math.ceil(_LONGEST_BAR * rows / most)
        yield [f"{shortest:,}-{longest:,}", f"{rows:,}", bar]
