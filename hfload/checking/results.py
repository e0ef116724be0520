"""What `check` and `diff` give, as plain data. The wording may change between releases, and the kinds do not."""

import unicodedata
from dataclasses import dataclass
from typing import Literal

from hfload.errors import first_few

Severity = Literal["fault", "warning"]
FAULT: Severity = "fault"  # ordinary use goes wrong
WARNING: Severity = "warning"  # it goes wrong in some programs, or the model may have been trained that way

_MOST_LISTED = 3
_LONGEST_QUOTE = 80
_LONGEST_REASON = 400


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong with a model. `file` is the one to change, or None if no single file is to blame."""

    kind: str
    severity: Severity
    file: str | None
    problem: str
    remedy: str


@dataclass(frozen=True)
class Difference:
    """One way in which two models differ.

    Attributes:
        kind: What differs, such as "text" or "stop_ids".
        summary: A sentence on it.
        a, b: What each model has, or makes of the example, in words.
        example: The shortest input that shows it: a text, an id, a list of ids, or a request for `render`.
        expected: The export's format brings it about, so it does not count against the export.
    """

    kind: str
    summary: str
    a: str
    b: str
    example: object = None
    expected: bool = False


def quoted(text: str) -> str:
    r"""A model's text within a sentence. A combining mark is spelled out, or "é" would look the same in both its forms.

    >>> print(quoted("e\u0301\n"))
    'e\u0301\n'
    """
    shown = ""
    for character in repr(clipped(text, _LONGEST_QUOTE)):
        is_mark = unicodedata.category(character) == "Mn"
        shown += character.encode("unicode_escape").decode() if is_mark else character
    return shown


def listed(tokens: list[str]) -> str:
    """The first few of some tokens, quoted."""
    return first_few([quoted(token) for token in tokens], _MOST_LISTED)


def clipped(text: str, length: int = _LONGEST_REASON) -> str:
    """The start of a text that may be of any length, such as the message that a template raises."""
    return text if len(text) <= length else text[:length] + "..."
