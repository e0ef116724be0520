"""Failures inside the Rust libraries."""

_LONGEST_REASON = 200  # characters; a library may quote a whole file


def failure(error: BaseException) -> str:
    """What went wrong, on one line. A Rust panic is no `Exception`, so callers catch everything and ask here."""
    if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
        raise error
    return " ".join(str(error).split())[:_LONGEST_REASON]
