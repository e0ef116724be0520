"""Enough of protobuf's wire format to read and write a SentencePiece model, which its library does not expose."""

import struct
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

# Field numbers in sentencepiece_model.proto. Of the model:
PIECES = 1
TRAINER_SPEC = 2
NORMALIZER_SPEC = 3
# Of a piece:
_TEXT = 1
_SCORE = 2
_TYPE = 3
# Of the trainer's settings:
MODEL_TYPE = 3
WHITESPACE_AS_SUFFIX = 24
BYTE_FALLBACK = 35
# Of the normalizer's settings:
CHARACTER_MAP = 2
ADD_DUMMY_PREFIX = 3
REMOVE_EXTRA_WHITESPACES = 4
ESCAPE_WHITESPACES = 5

UNIGRAM, BPE = 1, 2  # model types
NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = 1, 2, 3, 4, 5, 6  # piece types

# A tag is a field's number, followed by three bits for its wire type.
_WIRE_BITS = 3
_VARINT, _FIXED64, _LENGTH_PREFIXED, _FIXED32 = 0, 1, 2, 5
_FIXED_BYTES = {_FIXED64: 8, _FIXED32: 4}
# A varint holds seven bits to a byte, lowest first. The eighth says that more follow.
_VARINT_BITS = 7
_MORE = 1 << _VARINT_BITS
_LONGEST_VARINT = 10

NumberedFields = Mapping[int, int | bytes]  # values by field number


@dataclass(frozen=True)
class ModelLayout:
    """The parts of a SentencePiece model."""

    pieces: list[bytes]  # each piece's record, by id
    trainer_spec: NumberedFields
    normalizer_spec: NumberedFields

    def ids_of(self, *types: int) -> list[int]:
        """The ids of the pieces of these types. A record ends with its type, unless that is NORMAL."""
        endings = tuple(_field(_TYPE, piece_type) for piece_type in types)
        return [id for id, record in enumerate(self.pieces) if record.endswith(endings)]


class Piece(NamedTuple):
    """One token of a SentencePiece model."""

    text: str
    score: float
    type: int


def read_model(data: bytes) -> ModelLayout:
    """Take a model apart. Raises ValueError if it is not whole."""
    pieces = []
    specs = {}
    for number, value in fields(data):
        if not isinstance(value, bytes):
            continue
        if number == PIECES:
            pieces.append(value)
        else:
            specs[number] = value
    if NORMALIZER_SPEC not in specs:
        raise ValueError("its settings, which follow the pieces, are missing")
    return ModelLayout(pieces, dict(fields(specs.get(TRAINER_SPEC, b""))), dict(fields(specs[NORMALIZER_SPEC])))


def write_model(pieces: Iterable[Piece], trainer_spec: NumberedFields, normalizer_spec: NumberedFields) -> bytes:
    """A model that the library can load."""
    score_tag = _tag(_SCORE, _FIXED32)
    records = []
    for text, score, piece_type in pieces:
        record = _field(_TEXT, text.encode()) + score_tag + struct.pack("<f", score) + _field(_TYPE, piece_type)
        records.append(_field(PIECES, record))
    records.append(_field(TRAINER_SPEC, _message(trainer_spec)))
    records.append(_field(NORMALIZER_SPEC, _message(normalizer_spec)))
    return b"".join(records)


def with_dummy_prefix(model: bytes, on: bool) -> bytes:
    """The model with its prefix space on or off. A message that repeats a field takes the later value."""
    return model + _field(NORMALIZER_SPEC, _field(ADD_DUMMY_PREFIX, on))


def fields(data: bytes) -> Iterator[tuple[int, int | bytes]]:
    """Each field's number and value. Raises ValueError where the data is not a whole message."""
    position = 0
    while position < len(data):
        tag, position = _read_varint(data, position)
        number, wire_type = divmod(tag, 1 << _WIRE_BITS)
        if wire_type == _VARINT:
            value, position = _read_varint(data, position)
            yield number, value
            continue
        if wire_type == _LENGTH_PREFIXED:
            length, position = _read_varint(data, position)
        elif wire_type in _FIXED_BYTES:
            length = _FIXED_BYTES[wire_type]
        else:
            raise ValueError(f"the field before byte {position} has the unknown wire type {wire_type}")
        if position + length > len(data):
            raise ValueError(f"a field at byte {position} runs past the end")
        yield number, data[position : position + length]
        position += length


def _read_varint(data: bytes, position: int) -> tuple[int, int]:
    """A number, and the position after it."""
    if position < len(data) and data[position] < _MORE:  # nearly all are one byte
        return data[position], position + 1
    value = 0
    for index, byte in enumerate(data[position : position + _LONGEST_VARINT]):
        value |= (byte % _MORE) << (_VARINT_BITS * index)
        if byte < _MORE:
            return value, position + index + 1
    raise ValueError(f"a number at byte {position} runs past the end")


def _varint(value: int) -> bytes:
    if value < _MORE:
        return value.to_bytes()
    return (value % _MORE + _MORE).to_bytes() + _varint(value >> _VARINT_BITS)


def _tag(number: int, wire_type: int) -> bytes:
    return _varint(number << _WIRE_BITS | wire_type)


def _field(number: int, value: int | bytes) -> bytes:
    if isinstance(value, int):
        return _tag(number, _VARINT) + _varint(value)
    return _tag(number, _LENGTH_PREFIXED) + _varint(len(value)) + value


def _message(values: NumberedFields) -> bytes:
    return b"".join(_field(number, value) for number, value in values.items())
