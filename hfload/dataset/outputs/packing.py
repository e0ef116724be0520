"""Put a chunk's results in a form that is cheap to send from a worker, and to write."""

import gzip
import json
from array import array
from typing import Any, Literal, NamedTuple

from hfload.chat.encoding import IGNORED
from hfload.dataset.samples import Result, Sample, SampleColumns
from hfload.errors import MessageError
from hfload.memo import Table

Format = Literal["parquet", "jsonl", "gzip"]

_GZIP_LEVEL = 3  # of 9: speed matters more here than size
_IGNORED_LABEL = array("i", [IGNORED])
_NUMERALS = Table(str)  # looking an id up is faster than printing it, and there are only so many


class Lists(NamedTuple):
    """Samples as Arrow lays out lists of 32-bit integers, so that it takes them without a copy."""

    offsets: "array[int]"  # 0, then where each sample ends
    ids: "array[int]"
    labels: "array[int]"

    def add(self, sample: Sample) -> None:
        first = len(self.ids)
        self.ids.fromlist(sample.ids)
        self.labels.extend(_IGNORED_LABEL * len(sample.ids))
        for start, stop in sample.trained:
            trained = slice(first + start, first + stop)
            self.labels[trained] = array("i", self.ids[trained].tobytes())
        self.offsets.append(len(self.ids))


class Columns(NamedTuple):
    """A chunk's rows, for Parquet."""

    samples: dict[SampleColumns, Lists]
    copied: list[dict[str, Any]]  # for each row


Packed = bytes | Columns


class _ColumnPacker:
    def __init__(self, names: tuple[SampleColumns, ...]) -> None:
        # Ids go into an unsigned array, which takes a list several times as fast.
        self._columns = Columns({name: Lists(array("I", [0]), array("I"), array("i")) for name in names}, [])

    def add(self, results: list[Result]) -> None:
        for result in results:
            for lists, sample in zip(self._columns.samples.values(), result.samples, strict=True):
                lists.add(sample)
            self._columns.copied.append(result.copied)

    def packed(self) -> Packed:
        return self._columns


class _LinePacker:
    def __init__(self, names: tuple[SampleColumns, ...], *, compress: bool) -> None:
        self._names = names
        self._compress = compress
        self._lines: list[str] = []

    def add(self, results: list[Result]) -> None:
        """Add all of a row's results, or raise `MessageError` and add none."""
        self._lines += [self._line(result) for result in results]

    def _line(self, result: Result) -> str:
        fields = [_json_fields(sample, names) for sample, names in zip(result.samples, self._names, strict=True)]
        for name, value in result.copied.items():
            fields.append(_json_field(name, value))
        return "{" + ",".join(fields) + "}\n"

    def packed(self) -> Packed:
        data = "".join(self._lines).encode(errors="backslashreplace")  # which is how JSON spells a lone surrogate
        if self._compress:  # gzip files that are joined end to end are one gzip file
            return gzip.compress(data, _GZIP_LEVEL, mtime=0)
        return data


Packer = _ColumnPacker | _LinePacker


def packer_for(format: Format, names: tuple[SampleColumns, ...]) -> Packer:
    """Something to `add` each row's results to, which then gives them `packed`."""
    if format == "parquet":
        return _ColumnPacker(names)
    return _LinePacker(names, compress=format == "gzip")


def _json_fields(sample: Sample, names: SampleColumns) -> str:
    """A sample as two members of a JSON object. It is put together by hand, so that the labels reuse the numerals."""
    ids = list(map(_NUMERALS.__getitem__, sample.ids))
    labels = [str(IGNORED)] * len(ids)
    for start, stop in sample.trained:
        labels[start:stop] = ids[start:stop]
    return f'"{names.ids}":[{",".join(ids)}],"{names.labels}":[{",".join(labels)}]'


def _json_field(name: str, value: Any) -> str:
    """A copied column as a member of a JSON object. Parquet's dates and decimals become text."""

    def as_text(item: Any) -> str:
        if isinstance(item, bytes):
            raise MessageError(f"{name} holds bytes, which JSON cannot; write to a file that ends in .parquet")
        return str(item)

    text = json.dumps({name: value}, ensure_ascii=False, separators=(",", ":"), default=as_text)
    return text.removeprefix("{").removesuffix("}")
