"""How vocabularies write bytes as text."""

import re

_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_SHIFTED = [byte for byte in range(256) if byte not in _PRINTABLE]
_TO_CHAR = {byte: byte for byte in _PRINTABLE} | {byte: 256 + index for index, byte in enumerate(_SHIFTED)}
_TO_BYTE = {chr(char): byte for byte, char in _TO_CHAR.items()}
_BYTE_PIECE = re.compile(r"<0x([0-9A-Fa-f]{2})>")


def to_byte_level(data: bytes) -> str:
    """GPT-2's spelling, in which a space is Ġ."""
    return data.decode("latin-1").translate(_TO_CHAR)


def from_byte_level(token: str) -> bytes | None:
    try:
        return bytes(map(_TO_BYTE.__getitem__, token))
    except KeyError:
        return None


def from_piece(piece: str, *, byte_fallback: bool = True) -> bytes:
    """SentencePiece's spelling, in which a space is ▁ and a lone byte is <0x0A>."""
    if byte_fallback and (byte := _BYTE_PIECE.fullmatch(piece)):
        return bytes.fromhex(byte[1])
    return piece.replace("▁", " ").encode()
