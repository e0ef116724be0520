"""Tokenize a file on every core, in order and in constant memory."""

import json
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, closing
from itertools import chain, islice
from pathlib import Path

from hfload.dataset.batch import BatchTokenizer
from hfload.dataset.inputs import Chunk, Row, read_chunks
from hfload.dataset.outputs import format_for, replacing, writing
from hfload.dataset.work import Outcome, Summary, process
from hfload.errors import ArgumentError, FileError, HfloadError, MessageError

_CHUNKS_PER_WORKER = 3  # in flight
_tokenizer: BatchTokenizer  # in a worker


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def tokenize_file(
    tokenizer: BatchTokenizer,
    source: Path,
    target: Path,
    rejects: Path | None,
    workers: int,
    report: Callable[[float, int], None],
) -> Summary:
    """With no `rejects` file, the first bad row stops the run. `report` gets the share done and the rows so far."""
    paths = [path.resolve() for path in (source, target, rejects) if path]
    if len(set(paths)) < len(paths):
        raise ArgumentError("the input, the output and the rejects must be different files; choose another name")
    format, summary, first_reject = format_for(target), Summary(), ""
    with ExitStack() as stack:
        reject_file = stack.enter_context(replacing(rejects)) if rejects else None
        write = stack.enter_context(writing(target, format))
        outcomes = stack.enter_context(closing(_outcomes(tokenizer, read_chunks(source), format, workers)))
        for progress, outcome in outcomes:
            for reject in outcome.rejects:
                first_reject = first_reject or f"{source}: {reject.place}: {reject.reason}"
                if reject_file is None:
                    raise MessageError(f"{first_reject} (to skip bad rows, pass --rejects FILE)")
                record = {"at": reject.place, "reason": reject.reason, "row": reject.row}
                reject_file.write(
                    json.dumps(record, ensure_ascii=False, default=repr).encode(errors="backslashreplace") + b"\n"
                )
            write(outcome.packed)
            summary.add(outcome.summary)
            report(progress, summary.counts["rows"])
        if not summary.counts["rows"]:  # an empty file must not replace an earlier result
            raise FileError(
                f"no row could be tokenized; the first failure: {first_reject}"
                if first_reject
                else f"{source}: has no rows"
            )
    return summary


def _outcomes(
    tokenizer: BatchTokenizer, chunks: Iterator[Chunk], format: str, workers: int
) -> Generator[tuple[float, Outcome], None, None]:
    head = list(islice(chunks, 2))
    if workers == 1 or len(head) < 2:
        yield from ((chunk.progress, process(tokenizer, chunk.rows, format)) for chunk in chain(head, chunks))
        return
    # A forked worker inherits the built vocabulary; any other has to build its own.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    pool = ProcessPoolExecutor(workers, context, _start_worker, (tokenizer, os.getpid()))
    pending: deque[tuple[float, Future[Outcome]]] = deque()
    try:
        for chunk in chain(head, chunks):
            pending.append((chunk.progress, pool.submit(_work, chunk.rows, format)))
            if len(pending) >= workers * _CHUNKS_PER_WORKER:
                progress, future = pending.popleft()
                yield progress, future.result()
        yield from ((progress, future.result()) for progress, future in pending)
    except BrokenProcessPool:
        raise HfloadError("a worker process was killed, perhaps for lack of memory; try fewer --workers") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(tokenizer: BatchTokenizer, parent: int) -> None:
    global _tokenizer
    _tokenizer = tokenizer
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent cleans up
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # each core has a process already
    if limit_threads := getattr(sys.modules.get("tokenizers"), "set_max_threads", None):
        limit_threads(1)
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()


def _exit_with(parent: int) -> None:
    """A parent that is killed outright cannot stop its workers."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def _work(rows: list[Row], format: str) -> Outcome:
    return process(_tokenizer, rows, format)
