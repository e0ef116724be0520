"""Process chunks in several processes, and give back their outcomes in order."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import chain, islice

from hfload.dataset.batch import BatchTokenizer
from hfload.dataset.inputs import Chunk
from hfload.dataset.outputs import Format
from hfload.dataset.work import Outcome, process
from hfload.errors import HfloadError

_CHUNKS_WORTH_A_POOL = 2
_CHUNKS_PER_WORKER = 3  # in flight at once, which bounds the memory
_PARENT_CHECK_SECONDS = 1

_tokenizer: BatchTokenizer  # set in a worker, once, so that it is not sent with each chunk


def outcomes(
    tokenizer: BatchTokenizer, chunks: Iterator[Chunk], format: Format, workers: int
) -> Generator[Outcome, None, None]:
    """Each chunk's outcome. A small file is done in this process. Closing the generator stops the workers."""
    head = list(islice(chunks, _CHUNKS_WORTH_A_POOL))
    if workers == 1 or len(head) < _CHUNKS_WORTH_A_POOL:
        for chunk in chain(head, chunks):
            yield process(tokenizer, chunk, format)
    else:
        yield from _in_pool(tokenizer, chain(head, chunks), format, workers)


def _in_pool(tokenizer: BatchTokenizer, chunks: Iterable[Chunk], format: Format, workers: int) -> Iterator[Outcome]:
    # A forked worker inherits the built vocabulary; any other has to build its own.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    pool = ProcessPoolExecutor(workers, context, initializer=_start_worker, initargs=(tokenizer, os.getpid()))
    pending: deque[Future[Outcome]] = deque()
    try:
        for chunk in chunks:
            pending.append(pool.submit(_work, chunk, format))
            if len(pending) >= workers * _CHUNKS_PER_WORKER:
                yield pending.popleft().result()
        for future in pending:
            yield future.result()
    except BrokenProcessPool:
        raise HfloadError("a worker process was killed, perhaps for lack of memory; try fewer --workers") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(tokenizer: BatchTokenizer, parent: int) -> None:
    global _tokenizer
    _tokenizer = tokenizer
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent cleans up
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _use_one_thread()
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()


def _use_one_thread() -> None:
    """Each core has a process already. tokenizers 0.2x reads the variable, and 1.x has the function."""
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    set_max_threads = getattr(sys.modules.get("tokenizers"), "set_max_threads", None)
    if set_max_threads:
        set_max_threads(1)


def _exit_with(parent: int) -> None:
    """End this worker when its parent is gone, since a parent that is killed outright cannot stop it."""
    while os.getppid() == parent:
        time.sleep(_PARENT_CHECK_SECONDS)
    os._exit(1)


def _work(chunk: Chunk, format: Format) -> Outcome:
    return process(_tokenizer, chunk, format)
