"""The caller's options for finding a model."""

import os
from dataclasses import dataclass
from pathlib import PurePosixPath

from hfload.errors import ArgumentError, show

_OFFLINE_VARIABLES = ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE")
_TRUE = ("1", "ON", "YES", "TRUE")


@dataclass(frozen=True)
class HubOptions:
    """The arguments of `load` that say where to look. `subfolder` and `gguf_file` also apply to a local folder."""

    revision: str | None = None
    subfolder: str | None = None
    token: str | bool | None = None
    cache_dir: str | os.PathLike[str] | None = None
    local_files_only: bool = False
    refresh: bool = False
    gguf_file: str | None = None

    def __post_init__(self) -> None:
        for option in ("revision", "subfolder", "gguf_file"):
            value = getattr(self, option)
            if value and not is_inner_name(value):
                raise ArgumentError(f"{option}={show(value)} is not a name inside a repository; pass a relative str")
        if not isinstance(self.cache_dir, str | os.PathLike | None):
            raise ArgumentError(f"cache_dir={show(self.cache_dir)}; pass a folder's path")

    def __repr__(self) -> str:  # the token stays out of logs
        return f"HubOptions(revision={self.revision!r}, subfolder={self.subfolder!r}, gguf_file={self.gguf_file!r})"

    @property
    def prefix(self) -> str:
        """What stands before a file's name in a repository's listing.

        >>> HubOptions(subfolder="./original").prefix
        'original/'
        """
        return "".join(f"{part}/" for part in PurePosixPath(self.subfolder or "").parts)

    def revision_in(self, repo: str) -> str:
        """The branch, tag or commit to load.

        huggingface_hub's `resolve_revision` returns a str that reads "main", and carries a commit of one repository.
        """
        commit = getattr(self.revision, "resolved", None)
        if isinstance(commit, str) and getattr(self.revision, "_repo_id", None) in (None, repo):
            return commit
        return str(self.revision or "main")

    def offline_switch(self) -> str | None:
        """The option or environment variable that forbids asking the hub, if one does."""
        if self.local_files_only:
            return "local_files_only"
        return next((name for name in _OFFLINE_VARIABLES if os.environ.get(name, "").upper() in _TRUE), None)


def is_inner_name(name: object) -> bool:
    """Whether `name`, joined to a folder, stays inside it."""
    if not isinstance(name, str) or "\0" in name or os.path.isabs(name):
        return False
    return ".." not in name.replace("\\", "/").split("/")
