"""Requests to the hub, through huggingface_hub, with each failure put in words."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors

from hfload.errors import SourceError

LISTING_TIMEOUT = 10


def list_repo(repo: str, revision: str, pinned: str | None, token: str | bool | None) -> tuple[str, list[str]]:
    """The `pinned` commit, or else the one that `revision` names, and its files, in one request."""
    try:
        with _explained(repo, revision):
            info = huggingface_hub.HfApi().model_info(
                repo, revision=pinned or revision, token=token, timeout=LISTING_TIMEOUT
            )
    except SourceError as error:
        if pinned in (None, revision) or not isinstance(error.__cause__, errors.RevisionNotFoundError):
            raise
        raise SourceError(
            f"{repo}: the cached commit has left the hub; pass refresh=True for the current one"
        ) from error.__cause__
    if not info.sha or not info.sha.isalnum():
        raise SourceError(f"{repo}: the hub named no commit for {revision!r}; check HF_ENDPOINT")
    return info.sha, [sibling.rfilename for sibling in info.siblings or ()]


def download(repo: str, commit: str, names: list[str], token: str | bool | None, cache: Path) -> None:
    def fetch(name: str) -> None:
        huggingface_hub.hf_hub_download(repo, name, revision=commit, token=token, cache_dir=cache)

    with _explained(repo, commit):
        # The downloader waits out a rate limit for minutes. This request does not, so a refusal is prompt.
        url = huggingface_hub.hf_hub_url(repo, names[0], revision=commit)
        huggingface_hub.get_hf_file_metadata(url, token=token, timeout=LISTING_TIMEOUT)
        fetch(names[0])  # alone: it creates the folders and the progress bars' lock
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(fetch, names[1:]))


@contextmanager
def _explained(repo: str, revision: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the HTTP library, and so its exceptions, differs between huggingface_hub versions
        raise SourceError(f"{repo}: {_explain(error, repo, revision)}") from error


def _explain(error: BaseException, repo: str, revision: str) -> str:
    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    response = getattr(error, "response", None)
    status = getattr(response, "status_code", None)
    log_in = "log in with `hf auth login`, set HF_TOKEN or pass token="
    if isinstance(error, errors.GatedRepoError):
        return f"is gated; ask for access at https://huggingface.co/{repo}, then {log_in}"
    if isinstance(error, errors.RevisionNotFoundError):
        return f"has no revision {revision!r}; pass a branch, tag or commit that exists, or leave revision out"
    if isinstance(error, errors.RepositoryNotFoundError) or status == 404:
        return f"was not found on the hub, nor as a local path; check the spelling, or if it is private, {log_in}"
    if status in (401, 403):
        return f"the hub denied access (HTTP {status}); the model may be gated or private, or the token stale: {log_in}"
    if status == 429:
        wait = getattr(response, "headers", {}).get("Retry-After", "")
        when = f"in {wait} seconds" if wait.isdigit() else "later"
        return f"the hub's rate limit was reached (HTTP 429); try again {when}, or for a higher limit, {log_in}"
    if status:
        return f"the hub answered HTTP {status}; try again later"
    if isinstance(error, errors.HFValidationError):
        return "is no valid hub id, nor a local path; check the spelling"
    if isinstance(error, errors.LocalTokenNotFoundError):
        return f"token=True, but no token is stored; {log_in}"
    if isinstance(error, OSError) and error.filename:
        return f"cannot write {error.filename} ({error.strerror}); pass a cache_dir that can be written"
    return (
        f"the hub cannot be reached ({type(error).__name__}); check the network and HF_ENDPOINT, or pass a local folder"
    )
