"""How vocabularies write bytes as text."""

import re

BYTE_VALUES = 256
SPACE_MARK = "▁"  # SentencePiece's space

# In GPT-2's spelling a byte that prints in Latin-1 is that character. The others take the characters from U+0100 on.
_PRINTABLE = [byte for byte in range(BYTE_VALUES) if chr(byte).isprintable() and chr(byte) != " "]
_SHIFTED = [byte for byte in range(BYTE_VALUES) if byte not in _PRINTABLE]
_TO_CHAR = {byte: byte for byte in _PRINTABLE} | {byte: char for char, byte in enumerate(_SHIFTED, BYTE_VALUES)}
_TO_BYTE = {chr(char): byte for byte, char in _TO_CHAR.items()}
_BYTE_PIECE = re.compile(r"<0x([0-9A-Fa-f]{2})>")


def to_byte_level(data: bytes) -> str:
    """GPT-2's spelling, in which a space is Ġ."""
    return data.decode("latin-1").translate(_TO_CHAR)


def from_byte_level(token: str) -> bytes | None:
    """The bytes of a token in GPT-2's spelling. None if it is not spelled so."""
    try:
        return bytes(map(_TO_BYTE.__getitem__, token))
    except KeyError:
        return None


def from_piece(piece: str, *, byte_fallback: bool = True) -> bytes:
    """SentencePiece's spelling, in which a space is ▁ and a lone byte is <0x0A>."""
    if byte_fallback and (byte := _BYTE_PIECE.fullmatch(piece)):
        return bytes.fromhex(byte[1])
    return piece.replace(SPACE_MARK, " ").encode()
