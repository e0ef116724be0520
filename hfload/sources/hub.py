"""Find a hub repository's files in the cache, and fetch only what is missing."""

from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from hfload.errors import FileError, SourceError, choices, warn
from hfload.notes import Note
from hfload.sources.cache import RepoCache, default_cache
from hfload.sources.files import (
    ADAPTER_FILE,
    MINOR_FILES,
    SETTINGS_FILES,
    TEMPLATE_FOLDER,
    HubOptions,
    ModelFiles,
    Needs,
    leads_to_a_vocabulary,
    settings_files,
    usual_names,
    vocabulary_files,
)
from hfload.sources.gguf import GgufHeader, parse_header, read_header
from hfload.sources.gguf_choice import GgufChoice, choose_gguf, first_part, gguf_candidates, named_gguf
from hfload.sources.local import inner_ggufs, list_folder

if TYPE_CHECKING:
    from hfload.sources.client import HubClient

_SHORT_COMMIT = 7  # characters, as Git prints one


class HubRepo:
    """One load from one repository.

    A *path* is a file's place in the repository, and a *name* is its place in the subfolder that is being loaded.
    """

    def __init__(self, repo: str, options: HubOptions, needs: Needs) -> None:
        self.repo = repo
        self.options = options
        self.needs = needs
        self.revision = options.revision_in(repo)
        self.prefix = options.prefix
        self.root = Path(options.cache_dir or default_cache()).expanduser()
        self.cache = RepoCache.of(self.root, repo)

    def files(self) -> ModelFiles:
        """From the cache if it is complete and current, else from the hub, else whatever the cache has."""
        cached = self.cache.commit(self.revision)
        if cached is None:
            return self._from_hub(None, pinned=None)
        pinned = None
        if not self.options.refresh:
            if self.cache.is_confirmed(self.revision) or self.options.offline_switch():
                # A partly filled cache is completed at its own commit, so that the tokenizer matches the weights.
                pinned = cached
                files = self._from_complete_cache(cached)
            else:
                files = self._unless_moved(cached)
            if files:
                return files
        try:
            return self._from_hub(cached, pinned)
        except SourceError as error:
            return self._from_partial_cache(cached, error)

    def _unless_moved(self, cached: str) -> ModelFiles | None:
        """A complete cache, unless the hub says that the branch or tag has moved on."""
        try:
            files = self._from_complete_cache(cached)
        except SourceError:  # a newer commit may have what this one lacks
            return None
        if files is None:
            return None
        wanted, ggufs = self._plan(self._known_paths(cached))
        paths = [self.prefix + name for name in wanted] + ggufs
        if not paths:
            return None
        try:
            latest = self._client().commit_of(self.revision, paths[0])
        except SourceError:
            return self._as_unverified(files, "checking for a newer one", None)
        if latest != cached:
            return None
        self.cache.confirm(self.revision, cached)
        return files

    def _usual_paths(self) -> list[str]:
        """What this load would take, for where the repository's files are not listed."""
        if self.options.gguf_file:
            return [self.prefix + first_part(self.options.gguf_file)]
        names = dict.fromkeys([self.needs.vocabulary_file, *usual_names()])
        return [self.prefix + name for name in names if name]

    def _known_paths(self, commit: str) -> list[str]:
        """A commit's listing, or without one, the usual paths but for those that it is known to lack."""
        listing = self.cache.listing(commit)
        if listing is not None:
            return listing
        return [path for path in self._usual_paths() if not self.cache.known_absent(commit, path)]

    def _from_complete_cache(self, commit: str) -> ModelFiles | None:
        listing = self._known_paths(commit)
        wanted, ggufs = self._plan(listing)
        if self._missing(commit, wanted):
            return None
        files = self._files(commit, wanted)
        if not ggufs:
            return files
        choice = self.cache.stored_gguf(commit, ggufs)
        if choice is None and all(self._is_cached(commit, path) for path in ggufs):
            choice = self._choose_gguf(commit, ggufs, None)
        return files.with_gguf(choice) if choice else None

    def _client(self) -> "HubClient":
        if switch := self.options.offline_switch():
            raise SourceError(
                f"{self.repo}: revision {self.revision!r} is not in the cache at {self.root}, and offline mode "
                f"({switch}) forbids asking the hub; load it once online, or pass a local folder"
            )
        from hfload.sources.client import HubClient

        return HubClient(self.repo, self.options.token)

    def _from_hub(self, cached: str | None, pinned: str | None) -> ModelFiles:
        """The files of the `pinned` commit, or else of the one that the revision points to now."""
        client = self._client()
        usual_paths = self._usual_paths()
        commit, listing, is_whole = client.list_files(self.revision, pinned, usual_paths)
        wanted, ggufs = self._plan(listing)
        self._download(client, commit, wanted)
        files = self._files(commit, wanted)
        if ggufs:
            choice = None if self.options.refresh else self.cache.stored_gguf(commit, ggufs)
            if choice is None:
                choice = self._choose_gguf(commit, ggufs, client)
                self.cache.store_gguf(commit, ggufs, choice)
            files = files.with_gguf(choice)

        if is_whole:
            self.cache.store_listing(commit, listing)
        else:
            self.cache.store_absent(commit, [path for path in usual_paths if path not in listing])
        # Reading the settings alone must not point the revision away from the vocabulary that later loads need.
        would_lose_vocabulary = (
            cached and commit != cached and not files.vocabularies and vocabulary_files(self._present(cached))
        )
        self.cache.confirm(commit if pinned or would_lose_vocabulary else self.revision, commit)
        return files

    def _from_partial_cache(self, commit: str, error: SourceError) -> ModelFiles:
        """Load what the cache holds, and name what the hub might have added to it. If that is too little, raise."""
        with suppress(SourceError):
            if files := self._from_complete_cache(commit):
                return self._as_unverified(files, "checking for a newer one", error)
        present = self._present(commit)
        try:
            wanted, ggufs = self._plan([self.prefix + name for name in present])
        except SourceError:
            raise error from error.__cause__
        files = self._files(commit, wanted)
        if ggufs:
            files = files.with_gguf(self._choose_gguf(commit, ggufs, None))
        has_vocabulary = bool(files.vocabularies) or ADAPTER_FILE in present
        if not has_vocabulary and (self.needs.vocabulary or not files.settings):
            raise error

        doubts = self._unverified(commit, present)
        without = f"these unverified files: {', '.join(doubts)}" if doubts else "checking for a newer one"
        is_minor = bool(doubts) and all(PurePosixPath(name).name in MINOR_FILES for name in doubts)
        return self._as_unverified(files, without, None if is_minor else error)

    def _as_unverified(self, files: ModelFiles, without: str, error: SourceError | None) -> ModelFiles:
        """Add a note on what the cache was used without, and warn if there is an `error` to give as the reason."""
        commit = (files.commit or "")[:_SHORT_COMMIT]
        note = Note("cache_unverified", f"{self.repo}: using cached commit {commit} without {without}")
        if error:
            switch = self.options.offline_switch()
            reason = f"offline mode is on ({switch})" if switch else str(error)
            warn(f"{note}. Reason: {reason}")
        return files._replace(notes=(*files.notes, note))

    def _plan(self, listing: list[str]) -> tuple[list[str], list[str]]:
        """The names of the files to download, and the paths of the GGUF files whose headers to read."""
        names = [path.removeprefix(self.prefix) for path in listing if path.startswith(self.prefix)]
        if self.options.gguf_file:
            return [], [self.prefix + named_gguf(self.options.gguf_file, names, self.repo)]
        if (named := self.needs.vocabulary_file) and named not in names:
            raise SourceError(f"{self.repo}: has no file {named!r}; {choices(named, vocabulary_files(names))}")
        if leads_to_a_vocabulary(names):
            return self.needs.files(names), []

        folders = sorted({_folder_of(path) for path in listing if vocabulary_files([PurePosixPath(path).name])})
        # A GGUF beside a vocabulary in another folder belongs to that model.
        ggufs = gguf_candidates(name for name in names if _folder_of(self.prefix + name) not in folders)
        if not ggufs and (not settings_files(names) or (folders and self.needs.vocabulary)):
            remedy = f"try subfolder={folders[0] or None!r}" if folders else "load the model that it was made from"
            raise SourceError(f"{self.repo}: has no tokenizer files in {self.prefix or 'its top folder'}; {remedy}")
        return settings_files(names), [self.prefix + name for name in ggufs]

    def _download(self, client: "HubClient", commit: str, names: list[str]) -> None:
        """Fetch the files that the cache lacks, and on a refresh also those that it holds damaged."""
        missing = self._missing(commit, names)
        if self.options.refresh:
            cached = [self.prefix + name for name in names if self.prefix + name not in missing]
            if damaged := [path for path in cached if not self.cache.is_intact(commit, path)]:
                client.download(commit, damaged, self.root, force=True)
        if missing:
            client.download(commit, missing, self.root)

    def _choose_gguf(self, commit: str, paths: list[str], client: "HubClient | None") -> GgufChoice:
        """Read each header from a copy that some other program has downloaded, or else from the hub."""

        def read(path: str, like: GgufHeader | None) -> GgufHeader:
            try:
                return read_header(self.cache.snapshot(commit) / path, like)
            except FileError:
                if client is None:
                    raise
            read_range = partial(client.read_range, commit, path)
            return parse_header(read_range, PurePosixPath(path).name, f"{self.repo}/{path}", like, by_sample=True)

        return choose_gguf(paths, read, self.repo)

    def _is_cached(self, commit: str, path: str) -> bool:
        return (self.cache.snapshot(commit) / path).is_file()

    def _missing(self, commit: str, names: list[str]) -> list[str]:
        """The paths of those that are not in the cache."""
        return [self.prefix + name for name in names if not self._is_cached(commit, self.prefix + name)]

    def _present(self, commit: str) -> list[str]:
        folder = self.cache.snapshot(commit) / self.prefix
        if not folder.is_dir():
            return []
        return [name for name in [*list_folder(folder), *inner_ggufs(folder)] if (folder / name).is_file()]

    def _unverified(self, commit: str, present: list[str]) -> list[str]:
        """The files that the cache lacks and that the repository has or, without a listing, may have."""
        listing = self.cache.listing(commit)
        if listing is not None:
            wanted, ggufs = self._plan(listing)
            return self._missing(commit, wanted) + [path for path in ggufs if not self._is_cached(commit, path)]
        usual = [name for name in SETTINGS_FILES if name not in MINOR_FILES]
        if self.needs.vocabulary:
            usual.append("tokenizer.json")
        usual.append(f"{TEMPLATE_FOLDER}/")
        absent = [name for name in usual if name not in present]
        return [name for name in absent if not self.cache.known_absent(commit, self.prefix + name)]

    def _files(self, commit: str, names: list[str]) -> ModelFiles:
        folder = self.cache.snapshot(commit) / self.prefix
        return ModelFiles(
            self.repo, folder, tuple(settings_files(names)), tuple(self.needs.vocabularies(names)), commit
        )


def _folder_of(path: str) -> str:
    return path.rpartition("/")[0]
