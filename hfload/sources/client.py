"""Requests to the hub, through huggingface_hub. Importing this module is slow, so a cached load does not."""

import errno
import json
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import huggingface_hub
from huggingface_hub import constants, errors
from huggingface_hub.utils import build_hf_headers, get_session, hf_raise_for_status  # type: ignore[attr-defined]

from hfload.errors import ArgumentError, SourceError
from hfload.sources.files import is_inner_name

RETRY_SECONDS = (0.25, 0.75, 2.0)  # the waits before each further try
CONFIRMING_SECONDS = 2  # the timeout of a request that the cache can do without
_LIKELIEST = 3  # a repository that cannot be listed must have one of this many paths
_LONGEST_TIMEOUT = 24 * 60 * 60  # people write a huge number for "never", which a socket may not take
_PARALLEL_DOWNLOADS = 4
_CHUNK_BYTES = 64 << 10
_COMMIT_HEADER = "X-Repo-Commit"
_CONTENT_RANGE = re.compile(r"bytes (?P<first>\d+)-\d+/")

T = TypeVar("T")


class Listing(NamedTuple):
    """A commit, and its files."""

    commit: str
    paths: list[str]
    is_whole: bool  # otherwise it has only those that were asked for by name


@dataclass(frozen=True, repr=False)
class HubClient:
    """Requests about one repository. Every failure is a `SourceError` that says what to do."""

    repo: str
    token: str | bool | None

    def __post_init__(self) -> None:
        if isinstance(self.token, str) and not re.fullmatch(r"[!-~]*", self.token):
            raise ArgumentError("the token holds a space, a line end or an odd character; copy it again")

    def commit_of(self, revision: str, path: str) -> str | None:
        """Where a branch or a tag points, by one short request for a file that it had. None if it has lost the file."""
        timeout = min(CONFIRMING_SECONDS, _timeout("HF_HUB_ETAG_TIMEOUT"))
        return self._ask(revision, lambda: self._commit_with(revision, path, timeout), RETRY_SECONDS[:1])

    def list_files(self, revision: str, pinned: str | None, usual_paths: list[str]) -> Listing:
        """The files of the `pinned` commit, or else of the one that `revision` names, as a rule in one request.

        A mirror that serves files and has no /api is asked for each of `usual_paths`.
        """
        try:
            return self._list_by_api(pinned or revision)
        except SourceError as error:
            if pinned not in (None, revision) and isinstance(error.__cause__, errors.RevisionNotFoundError):
                raise SourceError(
                    f"{self.repo}: the cached commit has left the hub; pass refresh=True for the current one"
                ) from error.__cause__
            if _lacks_api(error.__cause__) and (listing := self._list_by_name(pinned or revision, usual_paths)):
                return listing
            raise

    def _list_by_api(self, revision: str) -> Listing:
        api = huggingface_hub.HfApi(token=self.token)
        timeout = _timeout("HF_HUB_ETAG_TIMEOUT")
        info = self._ask(revision, lambda: api.model_info(self.repo, revision=revision, timeout=timeout))
        commit = self._checked(info.sha, revision)
        paths = [sibling.rfilename for sibling in info.siblings or ()]
        if not paths:  # mirrors may leave them out, and so does the hub for a very large repository
            paths = self._ask(revision, lambda: api.list_repo_files(self.repo, revision=commit))
        return Listing(commit, [path for path in paths if is_inner_name(path)], is_whole=True)

    def _list_by_name(self, revision: str, paths: list[str]) -> Listing | None:
        timeout = _timeout("HF_HUB_ETAG_TIMEOUT")

        def commit_with(revision: str, path: str) -> str | None:
            return self._ask(revision, lambda: self._commit_with(revision, path, timeout))

        commit = next(filter(None, (commit_with(revision, path) for path in paths[:_LIKELIEST])), None)
        if commit is None:
            return None
        with ThreadPoolExecutor(_PARALLEL_DOWNLOADS) as pool:
            found = list(pool.map(partial(commit_with, commit), paths))
        return Listing(commit, list(compress(paths, found)), is_whole=False)

    def _commit_with(self, revision: str, path: str, timeout: int) -> str | None:
        """The commit that `revision` names, if it has this file.

        Some versions of huggingface_hub's own function for this go on retrying for half a minute.
        """
        url = huggingface_hub.hf_hub_url(self.repo, path, revision=revision)
        head = partial(_head, url, build_hf_headers(token=self.token), timeout)
        response = head(follow=False)
        if response.is_redirect and _COMMIT_HEADER not in response.headers:  # the repository was renamed
            response = head(follow=True)
        try:
            if response.status_code >= HTTPStatus.BAD_REQUEST:
                hf_raise_for_status(response)
        except errors.HfHubHTTPError as error:
            if _status(error) != HTTPStatus.NOT_FOUND or isinstance(error, _NO_SUCH_REVISION):
                raise
            return None
        commits = [each.headers.get(_COMMIT_HEADER) for each in (*response.history, response)]
        return self._checked(next(filter(None, commits), None), revision)

    def _checked(self, commit: str | None, revision: str) -> str:
        if not commit or not commit.isalnum():
            raise SourceError(f"{self.repo}: the hub named no commit for {revision!r}; check HF_ENDPOINT")
        return commit

    def download(self, commit: str, paths: list[str], cache: Path, *, force: bool = False) -> None:
        """Put files in the cache. `force` replaces those that are there."""
        timeout = _timeout("HF_HUB_ETAG_TIMEOUT")

        def fetch(path: str) -> None:
            options: dict[str, Any] = {"cache_dir": cache, "etag_timeout": timeout, "force_download": force}
            request = partial(huggingface_hub.hf_hub_download, self.repo, path, revision=commit, token=self.token)
            self._ask(commit, lambda: request(**options))

        # The downloader waits out a rate limit for minutes. This request does not, so a refusal is prompt.
        self._ask(commit, lambda: self._commit_with(commit, paths[0], timeout))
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

    def _ask(self, revision: str, request: Callable[[], T], waits: Sequence[float] | None = None) -> T:
        """Make a request, and after a passing failure make it again, once for each of `waits`."""
        waits = list(RETRY_SECONDS if waits is None else waits)
        while True:
            try:
                return request()
            except SourceError:
                raise
            except Exception as error:  # the HTTP library, and so its exceptions, differs between versions
                if not waits or not _is_passing(error):
                    raise SourceError(f"{self.repo}: {_explain(error, self.repo, revision)}") from error
            time.sleep(waits.pop(0))


def _timeout(variable: str) -> int:
    """Seconds to wait, by one of huggingface_hub's environment variables."""
    value = os.environ.get(variable, "")
    seconds = int(value) if value.isdecimal() else 0
    return min(seconds or int(getattr(constants, variable)), _LONGEST_TIMEOUT)


def _head(url: str, headers: dict[str, str], timeout: int, *, follow: bool) -> Any:
    """The response to a HEAD request, on either kind of session."""
    session: Any = get_session()
    redirects = {"follow_redirects" if callable(session.stream) else "allow_redirects": follow}
    return session.head(url, headers=headers, timeout=timeout, **redirects)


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
_PASSING = (
    HTTPStatus.REQUEST_TIMEOUT,
    HTTPStatus.INTERNAL_SERVER_ERROR,
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.SERVICE_UNAVAILABLE,
    HTTPStatus.GATEWAY_TIMEOUT,
)
# A connection that broke off. By name, since the HTTP library differs between huggingface_hub's versions.
_BROKEN_OFF = ("ConnectionResetError", "ReadError", "WriteError", "RemoteProtocolError", "ProtocolError")
_DENIED = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
_NO_SUCH_PAGE = (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED, HTTPStatus.NOT_IMPLEMENTED)
_NO_SUCH_REVISION = (errors.RepositoryNotFoundError, errors.RevisionNotFoundError)
_FULL_DISK = (errno.ENOSPC, errno.EDQUOT)
_DISK_ERRORS = (*_FULL_DISK, errno.EACCES, errno.EFBIG, errno.EIO, errno.EROFS)
_SECONDS_TO_RESET = re.compile(r"\bt=(\d+)")  # in the header RateLimit: "api";r=0;t=55


def _is_passing(error: BaseException) -> bool:
    """Whether the same request may well succeed in a moment."""
    if status := _status(_unwrapped(error)):
        return status in _PASSING
    return any(type(cause).__name__ in _BROKEN_OFF for cause in _with_causes(error))


def _lacks_api(error: BaseException | None) -> bool:
    """Whether a request for a listing was answered as by a server that knows no such address: not in the hub's way."""
    if error is None or isinstance(error, _NO_SUCH_REVISION):
        return False
    return _status(error) in _NO_SUCH_PAGE or isinstance(error, json.JSONDecodeError)


def _explain(error: BaseException, repo: str, revision: str) -> str:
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
    code = _disk_error(error)
    if code in _FULL_DISK:
        return "cannot be downloaded, because the cache's disk is full; free some space, or pass another cache_dir"
    if code:
        where = getattr(error, "filename", None) or "to the cache"
        return f"cannot write {where} ({os.strerror(code)}); pass a cache_dir that can be written"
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
        error = error.__cause__ or error.__context__


def _disk_error(error: BaseException) -> int | None:
    """The system's number for a failure to write. The HTTP libraries wrap a socket's errors in classes of their own."""
    if type(error).__module__ == "builtins" and not isinstance(error, ConnectionError | TimeoutError):
        if isinstance(error, OSError) and error.errno:
            return error.errno
        # The Xet downloader is not Python, and gives only the system's words.
        words = " ".join(map(str, _with_causes(error)))
        return next((code for code in _DISK_ERRORS if os.strerror(code) in words), None)
    return None
