"""Read the header of a GGUF file, llama.cpp's format, and none of the weights behind it.

A file starts with "GGUF", a version, a count of tensors and a count of entries. An entry is a key, a type and a value.
A string is a 64-bit length and that many bytes. An array is its items' type, a 64-bit count and the items. Nothing says
how many bytes an array of strings takes, so the only way past one is to step over each string.
"""

import copy
import struct
from collections.abc import Callable, KeysView, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from hfload.errors import FileError, show
from hfload.sources.reading import REFETCH, opened, reject_stand_ins

MAGIC = b"GGUF"
VERSIONS = (2, 3)  # version 1 has 32-bit lengths, and llama.cpp no longer reads it either
PREFIX = "tokenizer.ggml."  # of the keys that describe the vocabulary
TOKENS_KEY = PREFIX + "tokens"
TYPES_KEY = PREFIX + "token_type"  # numbered as in a SentencePiece model

MAX_HEADER_BYTES = 128 << 20
MAX_ENTRIES = 1 << 16
MAX_KEY_BYTES = (1 << 16) - 1
MAX_ARRAY_ITEMS = 1 << 22
MAX_TENSORS = 1 << 24
LOOKAHEAD_BYTES = 32 << 10  # so the most that is read beyond a header
_SAMPLE_BYTES = 4 << 10

# The types of value, by their numbers in the file. Those of a fixed size map to their letters in `struct`.
_BYTES = {0: "B", 1: "b"}
_INTEGERS = _BYTES | {2: "H", 3: "h", 4: "I", 5: "i", 10: "Q", 11: "q"}
_FLOATS = {6: "f", 12: "d"}
_BOOL = 7
_STRING = 8
_ARRAY = 9
_LETTERS = _INTEGERS | _FLOATS | {_BOOL: "?"}
_LENGTH_BYTES = 8

# Takes a start and a count, and returns those bytes of a file: fewer only where the file ends.
ReadRange = Callable[[int, int], bytes]


class HeaderValue(NamedTuple):
    """One value, still as the file's bytes."""

    type: int  # of the items, for an array
    items: int | None  # None: a single value
    data: bytes


@dataclass(frozen=True, eq=False)
class GgufHeader:
    """A header's values by key, each decoded when it is asked for.

    Every getter returns None for a key that is absent, and raises `FileError` for a value of another type.
    """

    name: str  # the file's
    where: str  # how messages name the file
    entries: Mapping[str, HeaderValue] = field(repr=False)
    byte_order: str = "<"  # as `struct` writes it; files for IBM Z are big-endian
    _strings: dict[str, list[str]] = field(default_factory=dict, repr=False)

    def __contains__(self, key: str) -> bool:
        return key in self.entries

    def keys(self) -> KeysView[str]:
        return self.entries.keys()

    def wrong(self, key: str, problem: str) -> FileError:
        return FileError(f"{self.where}: {key} {problem}; convert the model again, or {REFETCH}")

    def count(self, key: str) -> int | None:
        """How many items an array has."""
        return self.entries[key].items if key in self.entries else None

    def text(self, key: str) -> str | None:
        entry = self._entry(key, {_STRING}, "a string", is_array=False)
        try:
            return entry.data.decode() if entry else None
        except UnicodeDecodeError as error:
            raise self.wrong(key, f"is not valid UTF-8 at byte {error.start}") from None

    def integer(self, key: str) -> int | None:
        entry = self._entry(key, set(_INTEGERS), "a whole number", is_array=False)
        return int(self._numbers(entry)[0]) if entry else None

    def number(self, key: str) -> float | None:
        entry = self._entry(key, {*_INTEGERS, *_FLOATS}, "a number", is_array=False)
        return float(self._numbers(entry)[0]) if entry else None

    def flag(self, key: str) -> bool | None:
        entry = self._entry(key, {_BOOL}, "true or false", is_array=False)
        return bool(self._numbers(entry)[0]) if entry else None

    def integers(self, key: str) -> list[int] | None:
        entry = self._entry(key, set(_INTEGERS), "an array of whole numbers", is_array=True)
        return self._numbers(entry) if entry else None

    def floats(self, key: str) -> list[float] | None:
        entry = self._entry(key, {*_INTEGERS, *_FLOATS}, "an array of numbers", is_array=True)
        return list(map(float, self._numbers(entry))) if entry else None

    def blob(self, key: str) -> bytes | None:
        entry = self._entry(key, set(_BYTES), "an array of bytes", is_array=True)
        return entry.data if entry else None

    def strings(self, key: str) -> list[str] | None:
        """An array of strings. Every caller gets the same list. Bytes that are not UTF-8 become surrogate escapes."""
        entry = self._entry(key, {_STRING}, "an array of strings", is_array=True)
        if entry is None:
            return None
        if key not in self._strings:
            self._strings[key] = _decode_strings(entry, self.byte_order)
        return self._strings[key]

    def to_bytes(self) -> bytes:
        """A GGUF file with this header and no tensors."""
        order = self.byte_order
        parts = [MAGIC, struct.pack(f"{order}IQQ", VERSIONS[-1], 0, len(self.entries))]
        for key, entry in self.entries.items():
            parts += [struct.pack(f"{order}Q", len(key.encode())), key.encode()]
            if entry.items is not None:
                parts.append(struct.pack(f"{order}IIQ", _ARRAY, entry.type, entry.items))
            elif entry.type == _STRING:
                parts.append(struct.pack(f"{order}IQ", _STRING, len(entry.data)))
            else:
                parts.append(struct.pack(f"{order}I", entry.type))
            parts.append(entry.data)
        return b"".join(parts)

    def _entry(self, key: str, types: set[int], expected: str, *, is_array: bool) -> HeaderValue | None:
        entry = self.entries.get(key)
        if entry and (entry.type not in types or is_array != (entry.items is not None)):
            raise self.wrong(key, f"is not {expected}")
        return entry

    def _numbers(self, entry: HeaderValue) -> list[Any]:
        count = 1 if entry.items is None else entry.items
        return list(struct.unpack(f"{self.byte_order}{count}{_LETTERS[entry.type]}", entry.data))


def _decode_strings(entry: HeaderValue, byte_order: str) -> list[str]:
    length_at = struct.Struct(f"{byte_order}Q").unpack_from
    data = entry.data
    strings = []
    end = 0
    for _ in range(entry.items or 0):
        start = end + _LENGTH_BYTES
        end = start + length_at(data, end)[0]
        strings.append(data[start:end].decode("utf-8", "surrogateescape"))
    return strings


def is_gguf(path: Path) -> bool:
    """Whether a file starts as a GGUF does, whatever its name. One that cannot be read does not."""
    try:
        with opened(path) as file:
            return file.read(len(MAGIC)) == MAGIC
    except FileError:
        return False


def read_header(path: Path, like: GgufHeader | None = None) -> GgufHeader:
    """The header of a local file. `like` only saves time: arrays that equal its own are not stepped through."""
    with opened(path) as file:

        def read_range(start: int, count: int) -> bytes:
            file.seek(start)
            return file.read(count)

        return parse_header(read_range, path.name, str(path), like)


def parse_header(
    read_range: ReadRange, name: str, where: str, like: GgufHeader | None = None, *, by_sample: bool = False
) -> GgufHeader:
    """The header of a file that is read in ranges.

    Args:
        like: The header of a file that probably has the same vocabulary, such as another quantization.
        by_sample: Take a long array to equal `like`'s when it has the same count, begins alike, and ends alike at the
            same distance. Its middle is then never read.

    Raises:
        FileError: The file is no GGUF, is cut off, has an unknown version or type, or goes past a limit.
    """
    cursor = _ByteCursor(read_range, where)
    _read_magic_and_version(cursor)
    cursor.count("the count of tensors", MAX_TENSORS)
    entries: dict[str, HeaderValue] = {}
    for _ in range(cursor.count("the count of entries", MAX_ENTRIES)):
        key = _read_key(cursor)
        if key in entries:
            raise cursor.damaged(f"the key {show(key)} is repeated")
        known = like.entries.get(key) if like else None
        entries[key] = _read_value(cursor, show(key), known, by_sample)
    return GgufHeader(name, where, entries, cursor.byte_order)


class _ByteCursor:
    """A position in a file, and the bytes from there on that have been read already."""

    def __init__(self, read_range: ReadRange, where: str) -> None:
        self.read_range = read_range
        self.where = where
        self.byte_order = "<"
        self.position = 0
        self.ahead = bytearray()

    def damaged(self, problem: str) -> FileError:
        return FileError(f"{self.where}: byte {self.position:,}: {problem}; the GGUF header is damaged, so {REFETCH}")

    def peek(self, count: int) -> bytes:
        """The next bytes, or as many of them as the file has."""
        self._read_ahead(count)
        return bytes(self.ahead[:count])

    def require(self, count: int, what: str) -> None:
        """Have at least `count` bytes in `ahead`."""
        end = self.position + count
        if end > MAX_HEADER_BYTES:
            raise self.damaged(f"{what} would end at byte {end:,}, over the limit of {MAX_HEADER_BYTES:,} for a header")
        self._read_ahead(count)
        if len(self.ahead) < count:
            size = self.position + len(self.ahead)
            raise FileError(f"{self.where}: is cut off after {size:,} bytes, in {what} of its GGUF header; {REFETCH}")

    def skip(self, count: int) -> None:
        self.position += count
        del self.ahead[:count]

    def take(self, count: int, what: str) -> bytes:
        self.require(count, what)
        data = self.peek(count)
        self.skip(count)
        return data

    def integer(self, letter: str, what: str) -> int:
        layout = struct.Struct(self.byte_order + letter)
        return int(layout.unpack(self.take(layout.size, what))[0])

    def count(self, what: str, limit: int) -> int:
        count = self.integer("Q", what)
        if count > limit:
            raise self.damaged(f"{what} is {count:,}, over the limit of {limit:,}")
        return count

    def _read_ahead(self, count: int) -> None:
        if (missing := count - len(self.ahead)) > 0:
            self.ahead += self.read_range(self.position + len(self.ahead), missing + LOOKAHEAD_BYTES)


def _read_magic_and_version(cursor: _ByteCursor) -> None:
    start = cursor.peek(len(MAGIC))
    if not start or not MAGIC.startswith(start):
        reject_stand_ins(cursor.where, bytes(cursor.ahead))
        raise FileError(f"{cursor.where}: starts with {show(start)}, so it is no GGUF file; {REFETCH}")
    cursor.take(len(MAGIC), "the start")
    written = cursor.take(struct.calcsize("<I"), "the version")
    version = int.from_bytes(written, "little")
    if int.from_bytes(written, "big") in VERSIONS:
        cursor.byte_order = ">"
    elif version not in VERSIONS:
        remedy = "convert the model again" if version < VERSIONS[0] else f"upgrade hfload, or {REFETCH}"
        raise FileError(f"{cursor.where}: has GGUF version {version}, and only versions 2 and 3 are known; {remedy}")


def _read_key(cursor: _ByteCursor) -> str:
    key = cursor.take(cursor.count("the length of a key", MAX_KEY_BYTES), "a key")
    try:
        return key.decode()
    except UnicodeDecodeError:
        raise cursor.damaged(f"the key {show(key)} is not valid UTF-8") from None


def _read_value(cursor: _ByteCursor, key: str, known: HeaderValue | None, by_sample: bool) -> HeaderValue:
    type = cursor.integer("I", key)
    if type == _STRING:
        length = cursor.count(f"the length of {key}", MAX_HEADER_BYTES)
        return HeaderValue(type, None, cursor.take(length, key))
    if type != _ARRAY:
        return HeaderValue(type, None, cursor.take(_size_of(type, cursor, key), key))

    type = cursor.integer("I", key)
    count = cursor.count(f"the count of {key}", MAX_ARRAY_ITEMS)
    if known and (known.type, known.items) == (type, count) and _skip_if_next(cursor, known.data, by_sample):
        return known
    size = _size_of_strings(cursor, count, key) if type == _STRING else count * _size_of(type, cursor, key)
    return HeaderValue(type, count, cursor.take(size, key))


def _size_of(type: int, cursor: _ByteCursor, key: str) -> int:
    if type not in _LETTERS:  # which includes an array of arrays, as in llama.cpp
        raise cursor.damaged(f"{key} has the unknown type {type}")
    return struct.calcsize("<" + _LETTERS[type])


def _size_of_strings(cursor: _ByteCursor, count: int, key: str) -> int:
    """How many bytes the next `count` strings take."""
    length_at = struct.Struct(f"{cursor.byte_order}Q").unpack_from
    ahead = cursor.ahead
    last_readable = -1  # the last place in `ahead` at which a whole length stands
    size = 0
    for remaining in range(count, 0, -1):
        if size > last_readable:
            # Each remaining string has at least its length, so this much can be read with no risk of reading weights.
            cursor.require(size + remaining * _LENGTH_BYTES, key)
            last_readable = len(ahead) - _LENGTH_BYTES
        size += _LENGTH_BYTES + length_at(ahead, size)[0]
    return size


def _skip_if_next(cursor: _ByteCursor, expected: bytes, by_sample: bool) -> bool:
    """Move past `expected` if that is what comes next."""
    if by_sample and len(expected) > LOOKAHEAD_BYTES:
        if cursor.peek(_SAMPLE_BYTES) != expected[:_SAMPLE_BYTES]:
            return False
        near_end = copy.copy(cursor)
        near_end.ahead = bytearray(cursor.ahead)
        near_end.skip(len(expected) - _SAMPLE_BYTES)
        if near_end.peek(_SAMPLE_BYTES) != expected[-_SAMPLE_BYTES:]:
            return False
        cursor.position = near_end.position
        cursor.ahead = near_end.ahead
        cursor.skip(_SAMPLE_BYTES)
        return True
    if cursor.peek(len(expected)) != expected:
        return False
    cursor.skip(len(expected))
    return True
