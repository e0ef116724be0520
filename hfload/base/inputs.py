"""Check the text and the ids that a caller passes, before they reach a library."""

import operator
from collections.abc import Iterable

from hfload.errors import TokenError, show


def require_text(text: str, where: str = "the text") -> str:
    """The text itself, if it is a string of valid Unicode. `where` names it in the error."""
    if not isinstance(text, str):
        raise TokenError(f"{where} is {show(text)}, a {type(text).__name__}; pass a str")
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise TokenError(
                f"{where} has a lone surrogate, U+{ord(text[error.start]):04X}, at offset {error.start}: half of a "
                "character, which has no UTF-8 form; remove it, or fix what cut or decoded the text"
            ) from None
    return text


def require_ids(ids: Iterable[int]) -> list[int]:
    """Plain ints, from a list, a NumPy array or a torch tensor."""
    try:
        if not isinstance(ids, str | bytes):
            return list(map(operator.index, ids.tolist() if hasattr(ids, "tolist") else ids))
    except TypeError:
        pass
    raise TokenError(f"ids are {show(ids)}; pass one flat sequence of whole numbers")
