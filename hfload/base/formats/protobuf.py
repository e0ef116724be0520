"""Enough of protobuf's wire format to look inside a SentencePiece model, which its library does not expose."""

from collections.abc import Iterator

# Field numbers in sentencepiece_model.proto
PIECES, TRAINER_SPEC, NORMALIZER_SPEC = 1, 2, 3
MODEL_TYPE, BYTE_FALLBACK = 3, 35
CHARACTER_MAP, ADD_DUMMY_PREFIX, REMOVE_EXTRA_WHITESPACES = 2, 3, 4


def fields(data: bytes) -> Iterator[tuple[int, int | bytes]]:
    """Each field's number and value. Raises ValueError where the data is not a whole message."""
    position = 0
    while position < len(data):
        tag, position = _varint(data, position)
        if tag & 7 == 0:
            number, position = _varint(data, position)
            yield tag >> 3, number
            continue
        length, position = _varint(data, position) if tag & 7 == 2 else ({1: 8, 5: 4}.get(tag & 7, len(data)), position)
        if position + length > len(data):
            raise ValueError(f"a field at byte {position} runs past the end")
        yield tag >> 3, data[position : position + length]
        position += length


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = 0
    for shift, byte in enumerate(data[position : position + 10]):
        value |= (byte & 127) << (7 * shift)
        if byte < 128:
            return value, position + shift + 1
    raise ValueError(f"a number at byte {position} runs past the end")


def with_dummy_prefix(model: bytes, on: bool) -> bytes:
    """A message that repeats a field takes the later value, so appending one overrides it."""
    return model + bytes([NORMALIZER_SPEC << 3 | 2, 2, ADD_DUMMY_PREFIX << 3, on])
