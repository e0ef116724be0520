"""Write one of a model's files."""

import os
from pathlib import Path


def replace_file(path: Path, data: bytes) -> None:
    """Write so that a load in another process sees the old file or the new one, never a part.

    A link is replaced and not written through, since it may lead into the hub's cache.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
