"""Find the rows of Parquet, and of the Arrow files that `datasets` saves."""

import json
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from hfload.dataset.arrow import import_pyarrow
from hfload.dataset.inputs.row import Row
from hfload.errors import FileError

_PARQUET_MAGIC = b"PAR1"
_ARROW_FILE_MAGIC = b"ARROW1"
_ARROW_STREAM_MAGIC = b"\xff\xff\xff\xff"
_PARQUET_BUFFER_BYTES = 1 << 20
_JSON_TYPE = "arrow.json"


class Batch(NamedTuple):
    """Consecutive rows."""

    rows: list[Row]
    share: float | None  # of the file's rows so far, if it says how many it has


def is_arrow(head: bytes) -> bool:
    """Whether a file that starts with `head` is for pyarrow to read."""
    return head.startswith((_PARQUET_MAGIC, _ARROW_FILE_MAGIC, _ARROW_STREAM_MAGIC))


def needs_seeking(head: bytes) -> bool:
    """Whether such a file has its index at its end."""
    return not head.startswith(_ARROW_STREAM_MAGIC)


def arrow_batches(file: IO[bytes], head: bytes, name: str, size: int) -> Iterator[Batch]:
    """The file's rows, at most `size` at a time."""
    arrow = import_pyarrow()
    is_parquet = head.startswith(_PARQUET_MAGIC)
    done = 0
    try:
        total = None
        if is_parquet:
            parquet = import_pyarrow("pyarrow.parquet")
            reader = parquet.ParquetFile(file, buffer_size=_PARQUET_BUFFER_BYTES, pre_buffer=False)
            total = reader.metadata.num_rows
            batches = reader.iter_batches(size, use_threads=False)
        elif needs_seeking(head):
            reader = arrow.ipc.open_file(file)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = arrow.ipc.open_stream(file)
        for batch in batches:
            for start in range(0, batch.num_rows, size):
                values = _plain_rows(batch.slice(start, size))
                rows = [Row(f"row {number}", columns) for number, columns in enumerate(values, done + 1)]
                done += len(rows)
                yield Batch(rows, done / total if total else None)
    except (arrow.ArrowException, OSError, ValueError) as error:
        reason = " ".join(str(error).split())
        kind = "Parquet" if is_parquet else "Arrow"
        raise FileError(f"{name}: is a cut-off or damaged {kind} file ({reason}); copy it again") from None


def _plain_rows(batch: Any) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = batch.to_pylist()
    for field in batch.schema:
        if _JSON_TYPE in str(field.type):
            for row in rows:
                row[field.name] = _with_json_read(row[field.name], field.type)
    return rows


def _with_json_read(value: Any, arrow_type: Any) -> Any:
    """`datasets` stores a field whose type varies, such as content that is text or parts, as Arrow's JSON type."""
    if value is not None and getattr(arrow_type, "extension_name", None) == _JSON_TYPE:
        return json.loads(value)
    if isinstance(value, dict):
        return {field.name: _with_json_read(value[field.name], field.type) for field in arrow_type}
    if isinstance(value, list) and hasattr(arrow_type, "value_type"):
        return [_with_json_read(item, arrow_type.value_type) for item in value]
    return value
