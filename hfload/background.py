"""Import a module on another core while this thread waits for a library."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module


@contextmanager
def importing_meanwhile(module: str) -> Iterator[None]:
    """Import `module` on a thread while the block runs. The caller still imports it afterwards, as usual.

    This is a fast path for a process's first load. tokenizers 1.x builds a vocabulary outside the interpreter's lock,
    which is time enough to import Jinja and the chat layer. 0.2x holds the lock, so nothing is gained there.

    The block waits for the thread, even if it raises, so a fork after a load inherits no half-imported module. The
    thread takes no lock but those of the modules that it imports, so the caller may be in the middle of an import.

    >>> with importing_meanwhile("colorsys"):
    ...     pass
    >>> "colorsys" in sys.modules
    True
    """
    if module in sys.modules:
        yield
        return
    thread = threading.Thread(target=_try_import, args=(module,), name="hfload-import")
    try:
        with suppress(RuntimeError):  # the process may start no thread, or is shutting down
            thread.start()
        yield
    finally:
        if thread.is_alive():
            thread.join()


def _try_import(module: str) -> None:
    with suppress(Exception):  # the caller's own import raises it again, where it can be caught
        import_module(module)
