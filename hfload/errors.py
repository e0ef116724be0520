"""Every way hfload fails. A message names the place, the bad value and the remedy."""

import os
import sys
import warnings
from collections.abc import Iterable, Sequence

_PACKAGE_FOLDER = os.path.dirname(__file__) + os.sep
_ELLIPSIS = "..."


class HfloadError(Exception):
    """The root of all hfload's errors."""


class SourceError(HfloadError, OSError):
    """The model cannot be found or fetched."""


class FileError(HfloadError, ValueError):
    """A file is broken, or the files leave something open."""


class ArgumentError(HfloadError, ValueError):
    """An option is unknown, or has a value that cannot be used."""


class TokenError(HfloadError, ValueError):
    """Text cannot be encoded, an id cannot be decoded, or a needed token does not exist."""


class MessageError(HfloadError, ValueError):
    """A message, tool or document is malformed."""


class TemplateError(HfloadError, ValueError):
    """The chat template is missing or broken, or it rejects the request."""


class TemplateLimitError(TemplateError):
    """The chat template went past a limit on work or size."""


class LossError(HfloadError, ValueError):
    """The chat template would leave out part of the request."""


class MaskError(HfloadError, ValueError):
    """Which tokens belong to which message cannot be established."""


class TooLongError(HfloadError, ValueError):
    """The chat does not fit in `max_length`."""


class ReplyFormatError(HfloadError, ValueError):
    """The chat template does not show how the model writes its replies."""


class HfloadWarning(UserWarning):
    """The call went ahead, but its result may not be what the caller wants."""


def warn(text: str) -> None:
    """Give an `HfloadWarning`, attributed to the line that called hfload."""
    level = 1
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE_FOLDER):
        frame = frame.f_back
        level += 1
    warnings.warn(text, HfloadWarning, stacklevel=level)


def show(value: object, width: int = 60) -> str:
    """A value as it should appear in a message: short, on one line, with control characters escaped."""
    if isinstance(value, str | bytes | list):
        value = value[: width + 1]  # so that a huge one is not printed whole first
    try:
        text = repr(value)
    except (RecursionError, ValueError):
        text = f"a huge {type(value).__name__}"
    if len(text) <= width:
        return text
    return text[: width - len(_ELLIPSIS)] + _ELLIPSIS


def first_few(items: Sequence[str], most: int = 5) -> str:
    """A list as it should appear in a message.

    >>> first_few(["a", "b", "c"], most=2)
    'a, b and 1 more'
    """
    listed = ", ".join(items[:most])
    if len(items) > most:
        return f"{listed} and {len(items) - most} more"
    return listed


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The known name that `name` may be a misspelling of. `cutoff` is how alike they must be, from 0 to 1."""
    from difflib import get_close_matches

    by_lowercase = {candidate.lower(): candidate for candidate in known}
    matches = get_close_matches(name.lower(), by_lowercase, n=1, cutoff=cutoff)
    return by_lowercase[matches[0]] if matches else None


def choices(name: object, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest valid one, and all of them."""
    names = list(known)
    listed = ", ".join(names) or "(none)"
    if guess := nearest(str(name), names):
        return f"did you mean {guess!r}? Choose from: {listed}"
    return f"choose from: {listed}"


def require_choice(option: str, value: object, known: tuple[str, ...]) -> None:
    """Raise `ArgumentError` unless the option has one of the known values."""
    if value not in known:
        raise ArgumentError(f"{option}={show(value)} is not known; {choices(value, known)}")
