import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier, Event

import pytest

from hfload.lazy import lazy


class Holder:
    def __init__(self, compute):
        self.compute = compute

    @lazy
    def value(self):
        return self.compute()


def test_racing_threads_all_get_the_stored_value():
    barrier = Barrier(4, timeout=30)
    holder = Holder(lambda: [barrier.wait()])
    with ThreadPoolExecutor(4) as pool:
        values = list(pool.map(lambda _: holder.value, range(4)))
    for value in values:
        assert value is holder.value


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_fork_during_another_threads_computation():
    started, done = Event(), Event()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: Holder(lambda: (started.set(), done.wait())).value)
        started.wait()
        child = multiprocessing.get_context("fork").Process(target=lambda: Holder(int).value, daemon=True)
        child.start()
        done.set()
    child.join(30)
    assert child.exitcode == 0
