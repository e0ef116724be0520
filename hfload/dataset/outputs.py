"""Write rows of ids as JSON Lines or Parquet.

A worker packs a chunk's rows into a form that is cheap to send, and the main process writes that. A file appears under
its name only when it is whole; a pipe or device is written to.
"""

import gzip
import json
import os
import shutil
import tempfile
from array import array
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

from hfload.chat.encoding import IGNORED
from hfload.dataset.arrow import import_pyarrow, require_pyarrow
from hfload.dataset.samples import OutputRow, Sample, SampleColumns
from hfload.errors import ArgumentError, FileError, MessageError
from hfload.memo import Table

OutputFormat = Literal["parquet", "jsonl", "gzip"]

_GZIP_LEVEL = 3  # of 9: speed matters more here than size
_IGNORED_LABEL = array("I", array("i", [IGNORED]).tobytes())  # unsigned, with the same bits
_NUMERALS = Table(str)  # looking an id up is faster than printing it, and there are only so many

_FORMATS: dict[str, OutputFormat] = {
    ".parquet": "parquet",
    ".jsonl": "jsonl",
    ".json": "jsonl",
    ".ndjson": "jsonl",
    ".jsonl.gz": "gzip",
    ".json.gz": "gzip",
}

ROW_GROUP_BYTES = 32 << 20  # how much is held in memory before it is written

STDOUT = Path("-")
_STDOUT_DESCRIPTOR = 1
_STDERR_DESCRIPTOR = 2
_DESCRIPTOR_FOLDERS = ("/dev/fd", "/proc/self/fd")
_DESCRIPTOR_NAMES = {
    STDOUT: _STDOUT_DESCRIPTOR,
    Path("/dev/stdout"): _STDOUT_DESCRIPTOR,
    Path("/dev/stderr"): _STDERR_DESCRIPTOR,
}


class Lists(NamedTuple):
    """Samples as Arrow lays out lists of 32-bit integers, so that it takes them without a copy.

    The arrays are unsigned, since those take a list several times as fast.
    """

    offsets: "array[int]"  # 0, then where each sample ends
    ids: "array[int]"
    labels: "array[int]"

    def add(self, sample: Sample) -> None:
        first = len(self.ids)
        self.ids.fromlist(sample.ids)
        self.labels.extend(_IGNORED_LABEL * len(sample.ids))
        for start, stop in sample.trained:
            trained = slice(first + start, first + stop)
            self.labels[trained] = self.ids[trained]
        self.offsets.append(len(self.ids))


class PackedColumns(NamedTuple):
    """A chunk's rows, for Parquet."""

    samples: dict[SampleColumns, Lists]
    copied: list[dict[str, Any]]  # for each row


Packed = bytes | PackedColumns


class _ColumnPacker:
    def __init__(self, names: tuple[SampleColumns, ...]) -> None:
        self._columns = PackedColumns({name: Lists(array("I", [0]), array("I"), array("I")) for name in names}, [])

    def add(self, rows: list[OutputRow]) -> None:
        for row in rows:
            for lists, sample in zip(self._columns.samples.values(), row.samples, strict=True):
                lists.add(sample)
            self._columns.copied.append(row.copied)

    def packed(self) -> Packed:
        return self._columns


class _LinePacker:
    def __init__(self, names: tuple[SampleColumns, ...], *, compress: bool) -> None:
        self._names = names
        self._compress = compress
        self._lines: list[str] = []

    def add(self, rows: list[OutputRow]) -> None:
        """Add all that a row has become, or raise `MessageError` and add none."""
        self._lines += [self._line(row) for row in rows]

    def _line(self, row: OutputRow) -> str:
        fields = [_json_fields(sample, names) for sample, names in zip(row.samples, self._names, strict=True)]
        for name, value in row.copied.items():
            fields.append(_json_field(name, value))
        return "{" + ",".join(fields) + "}\n"

    def packed(self) -> Packed:
        data = "".join(self._lines).encode(errors="backslashreplace")  # which is how JSON spells a lone surrogate
        if self._compress:  # gzip files that are joined end to end are one gzip file
            return gzip.compress(data, _GZIP_LEVEL, mtime=0)
        return data


Packer = _ColumnPacker | _LinePacker


def packer_for(format: OutputFormat, names: tuple[SampleColumns, ...]) -> Packer:
    """Something to `add` rows to, which then gives them `packed`."""
    if format == "parquet":
        return _ColumnPacker(names)
    return _LinePacker(names, compress=format == "gzip")


def _json_fields(sample: Sample, names: SampleColumns) -> str:
    """A sample as members of a JSON object. It is put together by hand, so that the labels reuse the numerals."""
    ids = list(map(_NUMERALS.__getitem__, sample.ids))
    labels = [str(IGNORED)] * len(ids)
    for start, stop in sample.trained:
        labels[start:stop] = ids[start:stop]
    fields = f'"{names.ids}":[{",".join(ids)}],"{names.labels}":[{",".join(labels)}]'
    if names.attention_mask:
        fields += f',"{names.attention_mask}":[{",".join("1" * len(ids))}]'
    return fields


def _json_field(name: str, value: Any) -> str:
    """A copied column as a member of a JSON object. Parquet's dates and decimals become text."""

    def as_text(item: Any) -> str:
        if isinstance(item, bytes):
            raise MessageError(f"{name} holds bytes, which JSON cannot; write to a file that ends in .parquet")
        return str(item)

    text = json.dumps({name: value}, ensure_ascii=False, separators=(",", ":"), default=as_text)
    return text.removeprefix("{").removesuffix("}")


def format_for(path: Path) -> OutputFormat:
    """The format that a file's name asks for, or that of the file it links to. A pipe or device need not say."""
    for name in (str(path), os.path.realpath(path)):
        for suffix, format in _FORMATS.items():
            if name.lower().endswith(suffix):
                return format
    if is_stream(path):
        return "jsonl"
    raise ArgumentError(f"{path}: the name does not say which format to write; end it in .jsonl, .jsonl.gz or .parquet")


@contextmanager
def writing(path: Path, format: OutputFormat) -> Iterator[Callable[[Any], object]]:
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


class ParquetTable:
    """Gathers chunks into row groups, since one for each chunk would make the file slow to read.

    `file` must be open for reading too: if a later row changes a copied column's type, as the first image does in a
    column of empty lists, the rows so far are written again.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._writer: Any = None
        self._tables: list[Any] = []
        self._waiting_bytes = 0

    def add(self, columns: PackedColumns) -> None:
        """Take a chunk's rows."""
        if not columns.copied:
            return
        arrow = import_pyarrow()
        arrays = {}
        for names, lists in columns.samples.items():
            offsets = _as_arrow(lists.offsets)
            arrays[names.ids] = arrow.ListArray.from_arrays(offsets, _as_arrow(lists.ids))
            arrays[names.labels] = arrow.ListArray.from_arrays(offsets, _as_arrow(lists.labels))
            if names.attention_mask:
                ones = _as_arrow(array("i", [1]) * len(lists.ids))
                arrays[names.attention_mask] = arrow.ListArray.from_arrays(offsets, ones)
        for name in dict.fromkeys(name for copied in columns.copied for name in copied):
            with _needing_one_type(f"the column {name!r}"):
                arrays[name] = arrow.array([copied.get(name) for copied in columns.copied])
        table = arrow.table(arrays)
        self._tables.append(table)
        self._waiting_bytes += table.get_total_buffer_size()
        if self._waiting_bytes >= ROW_GROUP_BYTES:
            self._flush()

    def finish(self) -> None:
        """Write what is waiting, and the file's index."""
        self._flush()
        if self._writer:
            self._writer.close()

    def abandon(self) -> None:
        """Let go of the file, which pyarrow would otherwise try to finish after it is closed."""
        if self._writer:
            with suppress(OSError):
                self._writer.close()

    def _flush(self) -> None:
        if not self._tables:
            return
        with _needing_one_type("a copied column"):
            table = _joined(self._tables)
            if self._writer is None:
                self._writer = _writer_for(self._file, table.schema)
            elif table.schema != self._writer.schema:
                table = _joined([self._writer.schema.empty_table(), table])
                if table.schema != self._writer.schema:
                    self._write_again(table.schema)
            self._writer.write_table(table)
        self._tables = []
        self._waiting_bytes = 0

    def _write_again(self, schema: Any) -> None:
        self._writer.close()
        with tempfile.TemporaryFile() as earlier:
            self._file.seek(0)
            shutil.copyfileobj(self._file, earlier)
            self._file.seek(0)
            self._file.truncate()
            self._writer = _writer_for(self._file, schema)
            reader = import_pyarrow("pyarrow.parquet").ParquetFile(earlier)
            for group in range(reader.num_row_groups):
                self._writer.write_table(_joined([schema.empty_table(), reader.read_row_group(group)]))


def _writer_for(file: IO[bytes], schema: Any) -> Any:
    """Against the default of a dictionary and Snappy, this writes ids in two thirds of the time and 14% less space."""
    return import_pyarrow("pyarrow.parquet").ParquetWriter(file, schema, use_dictionary=False, compression="zstd")


def _joined(tables: list[Any]) -> Any:
    """One table, whose columns and types are wide enough for all."""
    return import_pyarrow().concat_tables(tables, promote_options="permissive")


def _as_arrow(numbers: "array[int]") -> Any:
    arrow = import_pyarrow()
    buffers = [None, arrow.py_buffer(numbers)]  # the first would mark nulls
    return arrow.Array.from_buffers(arrow.int32(), len(numbers), buffers)


@contextmanager
def _needing_one_type(what: str) -> Iterator[None]:
    try:
        yield
    except (import_pyarrow().ArrowException, OverflowError, UnicodeError) as error:
        raise FileError(
            f"Parquet cannot hold {what} ({error}); give its values one type, or write to a file that ends in .jsonl"
        ) from None


def _descriptor_of(path: Path) -> int | None:
    """The open file that a name such as /dev/fd/3 stands for. It may be a regular one, which the shell has opened."""
    if str(path.parent) in _DESCRIPTOR_FOLDERS and path.name.isdecimal():
        return int(path.name)
    if path.is_symlink() and path.exists() and path not in _DESCRIPTOR_NAMES:
        return _descriptor_of(path.parent / path.readlink())
    return _DESCRIPTOR_NAMES.get(path)


def is_standard_output(path: Path) -> bool:
    """Whether it is "-", /dev/stdout or the like."""
    return _descriptor_of(path) == _STDOUT_DESCRIPTOR


def is_stream(path: Path) -> bool:
    """Whether it is a pipe, a device or a file that is open already. None of those can be replaced."""
    return _descriptor_of(path) is not None or (path.exists() and not path.is_file() and not path.is_dir())


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Turn a failure to write into a `FileError`. That a reader such as `head` has had enough is none."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise FileError(
            f"{path}: cannot be written ({error.strerror or error}); free some space, or choose another place"
        ) from None


@contextmanager
def destination(path: Path) -> Iterator[IO[bytes]]:
    """A file to write to. If the block fails, an earlier file at `path` stays as it was."""
    with blaming(path):
        if path != STDOUT and path.is_dir():
            raise FileError(f"{path}: is a folder; name a file to write")
        opening = _streaming(path) if is_stream(path) else _replacing(Path(os.path.realpath(path)))
        with opening as file:
            yield file


@contextmanager
def _streaming(path: Path) -> Iterator[IO[bytes]]:
    descriptor = _descriptor_of(path)
    with open(path if descriptor is None else os.dup(descriptor), "wb") as file:
        try:
            yield file
            file.flush()
        finally:
            file.raw.close()  # without a flush, which after Ctrl-C would wait for the pipe's reader


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """A hidden file, which becomes `path` if the block ends well, and is removed if not."""
    if path.is_symlink():  # though it has been resolved
        raise FileError(f"{path}: is a link that leads back to itself; remove it")
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("w+b") as file:
            with suppress(OSError):  # there is no earlier file, or the file system has no modes
                shutil.copymode(path, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        if os.path.lexists(partial):
            partial.unlink()
