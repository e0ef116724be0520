"""Put a failed request to the hub in words, with its remedy."""

import errno
import os
import re
from collections.abc import Iterator, Mapping
from http import HTTPStatus

from huggingface_hub import errors

_LOG_IN = "log in with `hf auth login`, set HF_TOKEN or pass token="
_PASSING = (HTTPStatus.BAD_GATEWAY, HTTPStatus.SERVICE_UNAVAILABLE, HTTPStatus.GATEWAY_TIMEOUT)
_DENIED = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
_FULL_DISK = (errno.ENOSPC, errno.EDQUOT)
_SECONDS_TO_RESET = re.compile(r"\bt=(\d+)")  # in the header RateLimit: "api";r=0;t=55


def is_passing(error: BaseException) -> bool:
    """Whether the same request may well succeed in a moment."""
    return _status(_unwrapped(error)) in _PASSING


def explain(error: BaseException, repo: str, revision: str) -> str:
    """What went wrong, worded to follow the repository's id."""
    error = _unwrapped(error)
    if isinstance(error, errors.GatedRepoError):
        return f"is gated; ask for access at https://huggingface.co/{repo}, then {_LOG_IN}"
    if isinstance(error, errors.RevisionNotFoundError):
        return f"has no revision {revision!r}; pass a branch, tag or commit that exists, or leave revision out"
    if isinstance(error, errors.RepositoryNotFoundError) or _status(error) == HTTPStatus.NOT_FOUND:
        return f"was not found on the hub, nor as a local path; check the spelling, or if it is private, {_LOG_IN}"
    if (response := getattr(error, "response", None)) is not None:
        return _explain_status(response.status_code, response.headers)
    if isinstance(error, errors.HFValidationError):
        return "is no valid hub id, nor a local path; check the spelling"
    if isinstance(error, errors.LocalTokenNotFoundError):
        return f"token=True, but no token is stored; {_LOG_IN}"
    if any(map(_is_full_disk, _with_causes(error))):
        return "cannot be downloaded, because the cache's disk is full; free some space, or pass another cache_dir"
    if isinstance(error, OSError) and error.filename:
        return f"cannot write {error.filename} ({error.strerror}); pass a cache_dir that can be written"
    name = type(error).__name__
    if "Timeout" in name:
        return (
            f"the hub cannot be reached in time ({name}); check the network, "
            "or raise HF_HUB_ETAG_TIMEOUT and HF_HUB_DOWNLOAD_TIMEOUT"
        )
    return f"the hub cannot be reached ({name}); check the network and HF_ENDPOINT, or pass a local folder"


def _explain_status(status: int, headers: Mapping[str, str]) -> str:
    if status in _DENIED:
        return (
            f"the hub denied access (HTTP {status}); the model may be gated or private, or the token stale: {_LOG_IN}"
        )
    if status != HTTPStatus.TOO_MANY_REQUESTS:
        return f"the hub answered HTTP {status}; try again later"
    seconds = headers.get("Retry-After", "")
    if not seconds.isdigit() and (reset := _SECONDS_TO_RESET.search(headers.get("RateLimit", ""))):
        seconds = reset[1]
    when = f"in {seconds} seconds" if seconds.isdigit() else "later"
    return f"the hub's rate limit was reached (HTTP {status}); try again {when}, or for a higher limit, {_LOG_IN}"


def _unwrapped(error: BaseException) -> BaseException:
    """The downloader reports a failed request as a file missing from the cache, or as a forced download that failed."""
    is_wrapper = isinstance(error, errors.LocalEntryNotFoundError) or type(error) is ValueError
    return error.__cause__ if is_wrapper and error.__cause__ else error


def _status(error: BaseException) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _is_full_disk(error: BaseException) -> bool:
    """The Xet downloader is not Python, and gives only the system's words."""
    return getattr(error, "errno", None) in _FULL_DISK or any(os.strerror(code) in str(error) for code in _FULL_DISK)
