"""Process chunks in several processes, and give back their outcomes in order.

Each worker has a pipe of its own, so that its death ends that pipe whatever it was doing. The standard library's pools
share one pipe for all results, and wait for ever on one that a killed worker sent half of.
"""

import gc
import multiprocessing
import os
import signal
import sys
import warnings
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from multiprocessing.connection import Connection
from queue import SimpleQueue

from hfload.dataset.input_rows import Chunk, Row
from hfload.dataset.outputs import OutputFormat, Packed, packer_for
from hfload.dataset.rows import Layout, TrainingRow
from hfload.dataset.summary import Summary
from hfload.dataset.tokenizing import RowTokenizer
from hfload.errors import HfloadError, HfloadWarning

_UNTIL_A_ROW_IS_READ = Layout(is_pair=False, has_label=False)

_CHUNKS_WORTH_A_POOL = 2
_CHUNKS_PER_WORKER = 3  # in flight at once, which bounds the memory
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


@dataclass(frozen=True)
class Job:
    """What holds for every chunk of a run."""

    tokenizer: RowTokenizer
    format: OutputFormat | None  # None if nothing is written
    to_show: int  # how many rows the summary keeps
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
    packer = packer_for(job.format, job.tokenizer.columns_of(job.layout)) if job.format else None
    rejects = []
    summary = Summary(job.to_show)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", HfloadWarning)  # the summary counts them
        tokenized_rows = job.tokenizer.tokenize(chunk.rows, partial(_read, job), job.layout)
        for row, tokenized in zip(chunk.rows, tokenized_rows, strict=True):
            try:
                if isinstance(tokenized, HfloadError):
                    raise tokenized
                if packer:
                    packer.add(tokenized.outputs)
            except HfloadError as error:
                rejects.append(Reject(chunk.file, row, str(error)))
                continue
            summary.count(tokenized, row.place)
    summary.counts["rejected"] = len(rejects)
    return Outcome(packer.packed() if packer else b"", summary, rejects, chunk.progress)


def _read(job: Job, row: Row) -> TrainingRow:
    return job.tokenizer.reader.read(row.parsed(), is_padded=not row.is_json)


def outcomes(job: Job, chunks: Iterator[Chunk], workers: int) -> Generator[Outcome, None, None]:
    """Each chunk's outcome. Closing the generator stops the workers.

    Only a small input is done in this process, where Ctrl-C would have to wait for the engine to return.
    """
    for chunk in chunks:
        if layout := first_layout(job, chunk):
            break
        yield process(job, chunk)  # which has only rejects
    else:
        return
    job = replace(job, layout=layout)
    head = [chunk, *islice(chunks, _CHUNKS_WORTH_A_POOL - 1)]
    if len(head) < _CHUNKS_WORTH_A_POOL:
        yield process(job, chunk)
    else:
        yield from _in_pool(job, chain(head, chunks), workers)


def _in_pool(job: Job, chunks: Iterable[Chunk], count: int) -> Iterator[Outcome]:
    """A thread for each worker waits on its pipe, so that the workers go on while this one reads and writes."""
    workers: list[_Worker] = []
    idle: SimpleQueue[_Worker] = SimpleQueue()
    threads = ThreadPoolExecutor(count)  # it starts none before the first chunk, by when every fork is done
    pending: deque[Future[Outcome]] = deque()

    def on_an_idle_worker(chunk: Chunk) -> Outcome:
        worker = idle.get()
        try:
            return worker.process(chunk)
        finally:
            idle.put(worker)

    try:
        for _ in range(count):
            workers.append(_Worker(job))
            idle.put(workers[-1])
        for chunk in chunks:
            pending.append(threads.submit(on_an_idle_worker, chunk))
            while pending and (pending[0].done() or len(pending) >= count * _CHUNKS_PER_WORKER):
                yield pending.popleft().result()
        for future in pending:
            yield future.result()
    finally:
        for worker in workers:
            worker.kill()
        threads.shutdown(cancel_futures=True)
        for worker in workers:
            worker.close()


class _Worker:
    """A process that tokenizes one chunk at a time."""

    def __init__(self, job: Job) -> None:
        # A forked worker inherits the built vocabulary; any other has to build its own.
        context = (
            multiprocessing.get_context("fork") if sys.platform == "linux" else multiprocessing.get_context("spawn")
        )
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(job, far_end, self._pipe), daemon=True)
        try:
            self._process.start()
        except OSError as error:
            raise HfloadError(f"a worker process cannot be started ({error.strerror}); try fewer --workers") from None
        far_end.close()

    def process(self, chunk: Chunk) -> Outcome:
        try:
            self._pipe.send(chunk)
            outcome: Outcome = self._pipe.recv()
        except (EOFError, OSError):
            place = f"{chunk.file}: {chunk.rows[0].place}" if chunk.rows else chunk.file
            raise HfloadError(
                f"a worker process was killed or crashed on the rows from {place}, perhaps for lack of memory; "
                "try fewer --workers, or set --max-length"
            ) from None
        return outcome

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        self._process.join()
        self._pipe.close()


def _serve(job: Job, pipe: Connection, parents_end: Connection) -> None:
    """A worker's life. It ends with its pipe, as when the parent is killed outright."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent cleans up
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    parents_end.close()
    _use_one_thread()
    _collect_garbage_rarely()
    with suppress(EOFError, OSError):
        while True:
            pipe.send(process(job, pipe.recv()))


def _collect_garbage_rarely() -> None:
    """A group of rows is alive all at once, and Python would search it for cycles often. This saves about a tenth."""
    gc.freeze()  # what was inherited, whose pages then stay shared
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)


def _use_one_thread() -> None:
    """Each core has a process already. tokenizers 0.2x reads the variable, and 1.x has the function."""
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    set_max_threads = getattr(sys.modules.get("tokenizers"), "set_max_threads", None)
    if set_max_threads:
        set_max_threads(1)
