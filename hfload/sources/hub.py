"""Find a hub repository's files in the cache, and fetch only what is missing."""

import os
import re
import warnings
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from hfload.errors import ArgumentError, HfloadWarning, SourceError, show
from hfload.sources.cache import RepoCache, default_cache
from hfload.sources.files import ModelFiles, list_folder
from hfload.sources.names import SETTINGS_FILES, TEMPLATE_FOLDER, settings_files, vocabulary_files, wanted_files


@dataclass(frozen=True)
class HubOptions:
    revision: str | None = None
    subfolder: str | None = None
    token: str | bool | None = None
    cache_dir: str | os.PathLike[str] | None = None
    local_files_only: bool = False
    refresh: bool = False

    def __post_init__(self) -> None:
        for option, value in (("revision", self.revision), ("subfolder", self.subfolder)):
            if value and (not isinstance(value, str) or ".." in value or os.path.isabs(value)):
                raise ArgumentError(f"{option}={show(value)} is not a name inside a repository; pass a relative str")
        if not isinstance(self.cache_dir, str | os.PathLike | None):
            raise ArgumentError(f"cache_dir={show(self.cache_dir)}; pass a folder's path")

    def __repr__(self) -> str:  # the token stays out of logs
        return f"HubOptions(revision={self.revision!r}, subfolder={self.subfolder!r})"


class HubRepo:
    def __init__(self, repo: str, options: HubOptions, vocabulary: bool, backend: str | None) -> None:
        self.repo, self.options, self.vocabulary, self.backend = repo, options, vocabulary, backend
        self.revision = options.revision or "main"
        self.prefix = "".join(f"{part}/" for part in PurePosixPath(options.subfolder or "").parts)
        self.cache = RepoCache(Path(options.cache_dir or default_cache()).expanduser(), repo)

    def files(self) -> ModelFiles:
        commit = self.cache.commit(self.revision)
        listing = self.cache.listing(commit) if commit else None
        if commit and listing is not None and not self.options.refresh and not self._missing(commit, listing):
            return self._result(commit, self._wanted(listing))
        try:
            return self._fetch(commit)
        except SourceError as error:
            if commit is None:
                raise
            return self._make_do(commit, listing, error)

    def _wanted(self, listing: list[str]) -> list[str]:
        names = [name.removeprefix(self.prefix) for name in listing if name.startswith(self.prefix)]
        if not vocabulary_files(names) and "adapter_config.json" not in names:
            inner = (PurePosixPath(name) for name in listing)
            folders = sorted({"/".join(path.parent.parts) for path in inner if vocabulary_files([path.name])})
            if not settings_files(names) or (folders and self.vocabulary):
                remedy = f"try subfolder={folders[0] or None!r}" if folders else "load the model that it was made from"
                raise SourceError(f"{self.repo}: has no tokenizer files in {self.prefix or 'its top folder'}; {remedy}")
        return wanted_files(names, self.vocabulary, self.backend)

    def _missing(self, commit: str, listing: list[str]) -> list[str]:
        paths = [self.prefix + name for name in self._wanted(listing)]
        return [path for path in paths if not (self.cache.snapshot(commit) / path).is_file()]

    def _fetch(self, cached: str | None) -> ModelFiles:
        """A partly filled cache is completed at its own commit, so that the tokenizer matches the cached weights."""
        if switch := self._offline_switch():
            raise SourceError(
                f"{self.repo}: revision {self.revision!r} is not in the cache at {self.cache.root}, and offline mode "
                f"({switch}) forbids asking the hub; load it once online, or pass a local folder"
            )
        if isinstance(token := self.options.token, str) and not re.fullmatch(r"[!-~]*", token):
            raise ArgumentError("the token holds a space, a line end or an odd character; copy it again")
        from hfload.sources import client

        pinned = None if self.options.refresh else cached
        commit, listing = client.list_repo(self.repo, self.revision, pinned, self.options.token)
        if missing := self._missing(commit, listing):
            client.download(self.repo, commit, missing, self.options.token, self.cache.root)
        # Reading the settings alone must not point the revision away from the vocabulary that later loads need.
        stays = cached and not self.vocabulary and vocabulary_files(self._present(cached))
        self.cache.record(commit if stays else self.revision, commit, listing)
        return self._result(commit, self._wanted(listing))

    def _offline_switch(self) -> str | None:
        if self.options.local_files_only:
            return "local_files_only"
        switches = ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE")
        return next((name for name in switches if os.environ.get(name, "").upper() in ("1", "ON", "YES", "TRUE")), None)

    def _present(self, commit: str) -> list[str]:
        folder = self.cache.snapshot(commit) / self.prefix
        return [name for name in list_folder(folder) if (folder / name).is_file()] if folder.is_dir() else []

    def _unverified(self, commit: str, listing: list[str] | None, present: list[str]) -> list[str]:
        if listing is not None:
            return self._missing(commit, listing)
        names = [*SETTINGS_FILES, *(["tokenizer.json"] if self.vocabulary else []), f"{TEMPLATE_FOLDER}/"]
        return [n for n in names if n not in present and not self.cache.known_absent(commit, self.prefix + n)]

    def _make_do(self, commit: str, listing: list[str] | None, error: SourceError) -> ModelFiles:
        """Load what the cache holds, and name what the hub might have added to it."""
        present = self._present(commit)
        if not wanted_files(present, self.vocabulary, self.backend):
            raise error
        doubts = self._unverified(commit, listing, present)
        has_vocabulary = vocabulary_files(present, self.backend) or "adapter_config.json" in present
        if doubts and self.vocabulary and not has_vocabulary:
            raise error
        without = f"these unverified files: {', '.join(doubts)}" if doubts else "checking for a newer one"
        note = f"{self.repo}: using cached commit {commit[:7]} without {without}"
        reason = f"offline mode is on ({switch})" if (switch := self._offline_switch()) else str(error)
        warnings.warn(f"{note}. Reason: {reason}", HfloadWarning, stacklevel=5)
        return self._result(commit, present, (note,))

    def _result(self, commit: str, names: list[str], notes: tuple[str, ...] = ()) -> ModelFiles:
        vocabularies = vocabulary_files(names, self.backend) if self.vocabulary else []
        folder = self.cache.snapshot(commit) / self.prefix
        return ModelFiles(self.repo, folder, tuple(settings_files(names)), tuple(vocabularies), commit, notes)
