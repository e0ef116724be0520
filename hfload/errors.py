"""Every way hfload fails. A message names the place, the bad value and the remedy."""

from collections.abc import Iterable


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


def show(value: object, width: int = 60) -> str:
    """A value as it should appear in a message: short, on one line, with control characters escaped."""
    try:
        text = repr(value[: width + 1] if isinstance(value, str | bytes | list) else value)
    except (RecursionError, ValueError):
        text = f"a huge {type(value).__name__}"
    return text if len(text) <= width else text[: width - 3] + "..."


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    from difflib import get_close_matches

    by_lowercase = {candidate.lower(): candidate for candidate in known}
    return next((by_lowercase[match] for match in get_close_matches(name.lower(), by_lowercase, 1, cutoff)), None)


def choices(name: object, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest valid one, and all of them."""
    names = list(known)
    guess = nearest(str(name), names)
    return (f"did you mean {guess!r}? Choose" if guess else "choose") + f" from: {', '.join(names) or '(none)'}"


def require_choice(option: str, value: object, known: tuple[str, ...]) -> None:
    if value not in known:
        raise ArgumentError(f"{option}={show(value)} is not known; {choices(value, known)}")
