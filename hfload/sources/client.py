"""Requests to the hub, through huggingface_hub. Importing this module is slow, so a cached load does not."""

import errno
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any, TypeVar

import huggingface_hub
from huggingface_hub import constants, errors
from huggingface_hub.utils import build_hf_headers, get_session, hf_raise_for_status  # type: ignore[attr-defined]

from hfload.errors import ArgumentError, SourceError
from hfload.sources.files import is_inner_name

RETRY_SECONDS = (0.25, 0.75, 2.0)  # the waits before each further try
_LONGEST_TIMEOUT = 24 * 60 * 60  # people write a huge number for "never", which a socket may not take
_PARALLEL_DOWNLOADS = 4
_CHUNK_BYTES = 64 << 10
_CONTENT_RANGE = re.compile(r"bytes (?P<first>\d+)-\d+/")

T = TypeVar("T")


@dataclass(frozen=True, repr=False)
class HubClient:
    """Requests about one repository. Every failure is a `SourceError` that says what to do."""

    repo: str
    token: str | bool | None

    def __post_init__(self) -> None:
        if isinstance(self.token, str) and not re.fullmatch(r"[!-~]*", self.token):
            raise ArgumentError("the token holds a space, a line end or an odd character; copy it again")

    def list_files(self, revision: str, pinned: str | None) -> tuple[str, list[str]]:
        """The `pinned` commit, or else the one that `revision` names, and its files, as a rule in one request."""
        api = huggingface_hub.HfApi(token=self.token)
        timeout = _timeout("HF_HUB_ETAG_TIMEOUT")
        try:
            info = self._ask(revision, lambda: api.model_info(self.repo, revision=pinned or revision, timeout=timeout))
        except SourceError as error:
            if pinned in (None, revision) or not isinstance(error.__cause__, errors.RevisionNotFoundError):
                raise
            raise SourceError(
                f"{self.repo}: the cached commit has left the hub; pass refresh=True for the current one"
            ) from error.__cause__
        commit = info.sha
        if not commit or not commit.isalnum():
            raise SourceError(f"{self.repo}: the hub named no commit for {revision!r}; check HF_ENDPOINT")
        paths = [sibling.rfilename for sibling in info.siblings or ()]
        if not paths:  # mirrors may leave them out, and so does the hub for a very large repository
            paths = self._ask(revision, lambda: api.list_repo_files(self.repo, revision=commit))
        return commit, [path for path in paths if is_inner_name(path)]

    def download(self, commit: str, paths: list[str], cache: Path, *, force: bool = False) -> None:
        """Put files in the cache. `force` replaces those that are there."""
        timeout = _timeout("HF_HUB_ETAG_TIMEOUT")

        def fetch(path: str) -> None:
            options: dict[str, Any] = {"cache_dir": cache, "etag_timeout": timeout, "force_download": force}
            request = partial(huggingface_hub.hf_hub_download, self.repo, path, revision=commit, token=self.token)
            self._ask(commit, lambda: request(**options))

        # The downloader waits out a rate limit for minutes. This request does not, so a refusal is prompt.
        url = huggingface_hub.hf_hub_url(self.repo, paths[0], revision=commit)
        self._ask(commit, lambda: huggingface_hub.get_hf_file_metadata(url, token=self.token, timeout=timeout))
        fetch(paths[0])  # alone: it creates the folders and the progress bars' lock
        with ThreadPoolExecutor(_PARALLEL_DOWNLOADS) as pool:
            list(pool.map(fetch, paths[1:]))

    def read_range(self, commit: str, path: str, start: int, count: int) -> bytes:
        """`count` bytes of a file from `start`, or fewer where it ends."""
        url = huggingface_hub.hf_hub_url(self.repo, path, revision=commit)
        return self._ask(commit, lambda: self._get_range(url, start, count))

    def _get_range(self, url: str, start: int, count: int) -> bytes:
        headers = build_hf_headers(token=self.token)
        headers |= {"Range": f"bytes={start}-{start + count - 1}", "Accept-Encoding": "identity"}
        with _streamed(url, headers) as (response, chunks):
            if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                return b""
            hf_raise_for_status(response)
            # A mirror that knows no ranges sends the whole file. Hang up on it after the wanted part.
            sent = _CONTENT_RANGE.match(response.headers.get("Content-Range", ""))
            unwanted = start - int(sent["first"]) if sent else start
            data = bytearray()
            for chunk in chunks:
                data += chunk
                if not sent and len(data) >= unwanted + count:
                    break
        return bytes(data[unwanted : unwanted + count])

    def _ask(self, revision: str, request: Callable[[], T]) -> T:
        """Make a request, again if a gateway failed in passing."""
        waits = list(RETRY_SECONDS)
        while True:
            try:
                return request()
            except Exception as error:  # the HTTP library, and so its exceptions, differs between versions
                if not waits or not is_passing(error):
                    raise SourceError(f"{self.repo}: {explain(error, self.repo, revision)}") from error
            time.sleep(waits.pop(0))


def _timeout(variable: str) -> int:
    """Seconds to wait, by one of huggingface_hub's environment variables."""
    value = os.environ.get(variable, "")
    seconds = int(value) if value.isdecimal() else 0
    return min(seconds or int(getattr(constants, variable)), _LONGEST_TIMEOUT)


@contextmanager
def _streamed(url: str, headers: dict[str, str]) -> Iterator[tuple[Any, Iterator[bytes]]]:
    """A response and its unread body. huggingface_hub's session is httpx's from version 1, and requests' before."""
    session: Any = get_session()
    timeout = _timeout("HF_HUB_DOWNLOAD_TIMEOUT")
    if callable(session.stream):
        with session.stream("GET", url, headers=headers, timeout=timeout, follow_redirects=True) as response:
            yield response, response.iter_bytes(_CHUNK_BYTES)
    else:
        with session.get(url, headers=headers, timeout=timeout, stream=True) as response:
            yield response, response.iter_content(_CHUNK_BYTES)


# --- A failed request in words, with its remedy ---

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
