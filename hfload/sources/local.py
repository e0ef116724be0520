"""Find a model's files at a local path."""

import os
from contextlib import suppress
from pathlib import Path

from hfload.errors import ArgumentError, SourceError, choices, nearest
from hfload.sources.cache import RepoCache
from hfload.sources.files import (
    COMPANIONS,
    TEMPLATE_FOLDER,
    HubOptions,
    ModelFiles,
    leads_to_a_vocabulary,
    settings_files,
    vocabulary_files,
)
from hfload.sources.gguf import is_gguf, read_header
from hfload.sources.gguf_choice import GgufChoice, choose_gguf, first_part, gguf_candidates, is_gguf_name, named_gguf


def local_files(path: Path, options: HubOptions) -> ModelFiles:
    """The files of a folder, of a repository's folder in the hub's cache, or one vocabulary file alone."""
    if not path.is_dir() and settings_files([path.name]):
        path = path.parent
    commit = _cached_commit(path, options)
    if commit:
        path = RepoCache(path).snapshot(commit)
    path = path / options.prefix
    if not os.path.lexists(path):
        raise no_such_path(path)
    files = _folder(path, options.gguf_file) if path.is_dir() else _lone_file(path, options.gguf_file)
    return files._replace(commit=commit)


def _cached_commit(path: Path, options: HubOptions) -> str | None:
    """If `path` is a models--OWNER--NAME folder, under that name or another, the commit to load from it."""
    cache = RepoCache(path)
    commits = cache.commits()
    if not commits or (options.subfolder and (path / options.subfolder).exists()):
        return None
    names = list_folder(path)
    if settings_files(names) or vocabulary_files(names, local=True):
        return None
    revision = options.revision_in(cache.repo)
    if commit := cache.commit(revision):
        return commit
    if len(commits) == 1 and not options.revision:  # it was downloaded by its commit, which leaves no branch
        return commits[0]
    raise SourceError(f"{path}: has no snapshot of {revision!r}; for revision=, {choices(revision, commits)}")


def _lone_file(path: Path, gguf_file: str | None) -> ModelFiles:
    companions = [name for name in COMPANIONS.get(path.name, ()) if os.path.lexists(path.parent / name)]
    files = ModelFiles(str(path), path.parent, tuple(settings_files(companions)), (path.name,))
    if gguf_file and gguf_file != path.name:
        raise ArgumentError(f"gguf_file={gguf_file!r} chooses a file in a folder, but {path} is a file; leave it out")
    if not is_gguf_name(path.name) and not is_gguf(path):
        return files
    name = first_part(path.name)
    if not os.path.lexists(path.parent / name):
        name = path.name
    return files.with_gguf(choose_local_gguf(path.parent, [name]))


def _folder(folder: Path, gguf_file: str | None) -> ModelFiles:
    names = list_folder(folder)
    if gguf_file:
        named = [gguf_file] if (folder / gguf_file).is_file() else []  # at any depth
        name = named_gguf(gguf_file, dict.fromkeys([*names, *inner_ggufs(folder), *named]), str(folder))
        return ModelFiles(str(folder), folder, (), ()).with_gguf(choose_local_gguf(folder, [name]))

    files = ModelFiles(str(folder), folder, tuple(settings_files(names)), tuple(vocabulary_files(names, local=True)))
    if leads_to_a_vocabulary(names, local=True):
        return files
    if candidates := gguf_candidates([*names, *inner_ggufs(folder)]) or _blobs(folder, names):
        return files.with_gguf(choose_local_gguf(folder, candidates))
    if not files.settings:
        raise SourceError(f"{folder}: has no vocabulary and no tokenizer settings; {_remedy(folder, names)}")
    return files


def _blobs(folder: Path, names: list[str]) -> list[str]:
    """GGUF files with no extension, as Ollama stores them."""
    return [name for name in names if "." not in name and is_gguf(folder / name)]


def _remedy(folder: Path, names: list[str]) -> str:
    for name in names:
        if any((folder / name).glob("tokenizer*")):
            return f"try subfolder={name!r}"
    if leftovers := [name for name in names if is_gguf_name(name)]:
        return f"{leftovers[0]} is an mmproj file or a later part, so add the language model's GGUF or its first part"
    return "pass the folder that holds tokenizer.json, tokenizer.model or a GGUF file"


def choose_local_gguf(folder: Path, candidates: list[str]) -> GgufChoice:
    """`choose_gguf` for files in a folder."""
    return choose_gguf(candidates, lambda name, like: read_header(folder / name, like), str(folder))


def inner_ggufs(folder: Path) -> list[str]:
    """GGUF files one folder down. A folder with a vocabulary of another kind is a model of its own, and is left out."""
    found = []
    for name in list_folder(folder):
        with suppress(SourceError):  # it is a file, or may not be listed
            inner = list_folder(folder / name)
            if not vocabulary_files(inner):
                found += [f"{name}/{file}" for file in inner if is_gguf_name(file)]
    return found


def list_folder(folder: Path) -> list[str]:
    """Names in a model's folder, without hidden ones. Dangling links count, so that reading can say what happened."""
    try:
        names = os.listdir(folder)
        if (folder / TEMPLATE_FOLDER).is_dir():
            names += [f"{TEMPLATE_FOLDER}/{name}" for name in os.listdir(folder / TEMPLATE_FOLDER)]
    except OSError as error:
        raise SourceError(
            f"{folder}: cannot be listed ({error.strerror}); check the path and its permissions"
        ) from None
    return sorted(name for name in names if not name.rpartition("/")[2].startswith("."))


def similar_path(path: Path) -> Path | None:
    """An existing path that `path` may be a misspelling of."""
    name = nearest(path.name, list_folder(path.parent)) if os.path.isdir(path.parent) else None
    return path.parent / name if name else None


def no_such_path(path: Path) -> SourceError:
    """The error for a path that does not exist, with the one that may have been meant."""
    sibling = similar_path(path)
    remedy = f"did you mean {sibling}?" if sibling else "check the path; a hub id looks like 'owner/name'"
    return SourceError(f"{path}: no such file or directory; {remedy}")
