"""A row as it is found in a file. Parsing it is left to a worker."""

import json
from typing import Any, NamedTuple

from hfload.errors import MessageError

MAX_ROW_CHARACTERS = 256 << 20


class Row(NamedTuple):
    """A row of a file."""

    place: str  # such as "line 12"
    content: Any  # its JSON text, or its columns
    problem: str = ""  # what is wrong with it, if that showed already

    @property
    def is_json(self) -> bool:
        return isinstance(self.content, str)

    def parsed(self) -> Any:
        """The row as plain data. Raises `MessageError`."""
        if self.problem:
            raise MessageError(self.problem)
        if not self.is_json:
            return self.content
        if (position := first_bad_byte(self.content)) is not None:
            raise MessageError(f"column {position + 1} is not valid UTF-8; save the file as UTF-8")
        try:
            return json.loads(self.content)
        except json.JSONDecodeError as error:
            raise MessageError(
                f"invalid JSON at column {error.colno} ({error.msg}); put one whole row on each line"
            ) from None
        except (ValueError, RecursionError):
            raise MessageError("the row is nested too deeply, or holds a huge number; correct it") from None


def first_bad_byte(text: str) -> int | None:
    """Where the text has a surrogate, which stands for a byte of the file that was not text."""
    try:
        if not text.isascii():
            text.encode()
    except UnicodeEncodeError as error:
        return error.start
    return None
