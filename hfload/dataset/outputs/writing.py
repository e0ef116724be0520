"""Write packed chunks in the format that a file's name asks for."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from hfload.dataset.arrow import require_pyarrow
from hfload.dataset.outputs.destinations import destination, is_stream
from hfload.dataset.outputs.packing import Format
from hfload.dataset.outputs.parquet import ParquetTable
from hfload.errors import ArgumentError

_FORMATS: dict[str, Format] = {
    ".parquet": "parquet",
    ".jsonl": "jsonl",
    ".json": "jsonl",
    ".ndjson": "jsonl",
    ".jsonl.gz": "gzip",
    ".json.gz": "gzip",
}


def format_for(path: Path) -> Format:
    """The format that a file's name asks for, or that of the file it links to. A pipe or device need not say."""
    for name in (str(path), os.path.realpath(path)):
        for suffix, format in _FORMATS.items():
            if name.lower().endswith(suffix):
                return format
    if is_stream(path):
        return "jsonl"
    raise ArgumentError(f"{path}: the name does not say which format to write; end it in .jsonl, .jsonl.gz or .parquet")


@contextmanager
def writing(path: Path, format: Format) -> Iterator[Callable[[Any], object]]:
    """A function that writes what this format's packer gives. A pipe gets Parquet only once it is whole."""
    if format == "parquet":
        require_pyarrow()
    with ExitStack() as stack:
        file = stack.enter_context(destination(path))
        if format != "parquet":
            yield file.write
            return
        draft = file if file.readable() else stack.enter_context(tempfile.TemporaryFile())
        table = ParquetTable(draft)
        stack.callback(table.abandon)
        yield table.add
        table.finish()
        if draft is not file:
            draft.seek(0)
            shutil.copyfileobj(draft, file)
