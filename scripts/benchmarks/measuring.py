"""What every measurement uses. It imports little, since some measure the start of a process."""

import hashlib
import sys
import time


def read(path):
    with open(path, encoding="utf-8") as file:
        return file.read()


def digest(value):
    return hashlib.sha256(repr(value).encode()).hexdigest()


def timed(function, *arguments):
    """The function's result, and the seconds that it took."""
    began = time.perf_counter()
    return function(*arguments), time.perf_counter() - began


def peak_megabytes():
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1 << (20 if sys.platform == "darwin" else 10))
