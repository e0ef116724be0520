"""`hfload dataset`."""

import argparse
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from hfload.cli import arguments
from hfload.cli.output import Output
from hfload.errors import ArgumentError

if TYPE_CHECKING:
    from hfload.dataset.work import Summary

_LOG_INTERVAL = 10  # seconds between lines of progress, off a terminal
_BAR = 30
_COUNTS = ("rows", "tokens", "trained_tokens", "cut", "escaped", "nothing_to_train", "rejected")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="IN", type=Path, help="JSON Lines (also gzipped), a JSON array or Parquet")
    parser.add_argument("output", metavar="OUT", type=Path, help="ending in .jsonl, .jsonl.gz or .parquet")
    parser.add_argument(
        "--rejects", metavar="FILE", type=Path, help="skip bad rows, and write them here with the reasons"
    )
    parser.add_argument("--workers", metavar="N", type=int, help="default: one per core")
    arguments.add_render_options(parser)
    arguments.add_tokenize_options(parser, add_eos=True)


def run(options: argparse.Namespace, output: Output) -> None:
    from hfload.dataset.batch import BatchTokenizer
    from hfload.dataset.run import cores, tokenize_file

    if options.workers is not None and options.workers < 1:
        raise ArgumentError(f"--workers is {options.workers}; pass 1 or more")
    given = arguments.render_options(options) | arguments.tokenize_options(options)
    given["now"] = given["now"] or datetime.now()  # one date for all rows, even past midnight
    tokenizer = arguments.load(options)
    output.notes(tokenizer.notes)
    with _interrupted_by_sigterm(), _progress() as report:
        summary = tokenize_file(
            BatchTokenizer(tokenizer, **given),
            options.input,
            options.output,
            options.rejects,
            options.workers or cores(),
            report,
        )
    _summarize(summary, options, output)


@contextmanager
def _interrupted_by_sigterm() -> Iterator[None]:
    """So that the partial file is removed. Left in place, the handler would let later forks outlive `terminate`."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        yield


@contextmanager
def _progress() -> Iterator[Callable[[float, int], None]]:
    if not sys.stderr.isatty():
        logged = time.monotonic()

        def log(share: float, rows: int) -> None:
            nonlocal logged
            if time.monotonic() - logged >= _LOG_INTERVAL:
                logged = time.monotonic()
                print(f"hfload: {share:.0%}, {rows:,} rows", file=sys.stderr)

        yield log
        return
    from rich.console import Console
    from rich.progress import Progress

    # No refresh thread: the workers are forked while this is open.
    with Progress(console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False) as bar:
        task = bar.add_task("0 rows", total=1)
        yield lambda share, rows: bar.update(task, completed=share, description=f"{rows:,} rows", refresh=True)


def _summarize(summary: "Summary", options: argparse.Namespace, output: Output) -> None:
    counts = {name: summary.counts[name] for name in _COUNTS}
    share, lengths = counts["trained_tokens"] / max(counts["tokens"], 1), dict(sorted(summary.lengths.items()))
    if options.json:
        output.json(counts | {"trained_share": share, "lengths": lengths, "notes": dict(summary.notes.most_common())})
        return
    rows = [
        (name.replace("_", " "), f"{count:,}" + f" ({share:.1%})" * (name == "trained_tokens"))
        for name, count in counts.items()
    ]
    output.table(
        "Summary",
        ("", ""),
        [("wrote", options.output), *rows, *[("rejects in", options.rejects)] * bool(counts["rejected"])],
    )
    bars = [
        (f"{top // 2 + 1:,}-{top:,}", f"{count:,}", "█" * -(-_BAR * count // max(lengths.values())))
        for top, count in lengths.items()
    ]
    output.table("Lengths", ("tokens", "rows", ""), bars)
    output.table("Notes", ("rows", "note"), [(f"{count:,}", note) for note, count in summary.notes.most_common(10)])
