"""The locate stage: a hub id, a directory or one vocabulary file becomes local files."""

import os
import re
from pathlib import Path

from hfload.errors import ArgumentError, SourceError, nearest, show
from hfload.sources.files import ModelFiles, list_folder, local_files
from hfload.sources.hub import HubOptions, HubRepo
from hfload.sources.names import vocabulary_files

__all__ = ["HubOptions", "ModelFiles", "Source", "locate"]

Source = str | os.PathLike[str]
_HUB_ID = re.compile(r"(?!.*(--|\.\.))(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}(?<![.-])", re.ASCII)


def locate(source: Source, options: HubOptions, *, vocabulary: bool = True, backend: str | None = None) -> ModelFiles:
    if not isinstance(source, str | os.PathLike) or not os.fspath(source):
        raise ArgumentError(f"source={show(source)} names nothing; pass a hub id, a folder or a vocabulary file")
    path = Path(os.path.expanduser(source))
    if os.path.lexists(path):
        inner = path / (options.subfolder or "")
        if not os.path.lexists(inner):
            raise _no_such_path(inner)
        return local_files(inner)
    if not isinstance(source, str) or not _HUB_ID.fullmatch(source) or vocabulary_files([path.name], local=True):
        raise _no_such_path(path)
    try:
        return HubRepo(source, options, vocabulary, backend).files()
    except SourceError as error:
        if "/" in source and (sibling := _similar_path(path)):
            raise SourceError(f"{error}. Did you mean the local path {sibling}?") from error.__cause__
        raise


def _similar_path(path: Path) -> Path | None:
    name = nearest(path.name, list_folder(path.parent)) if os.path.isdir(path.parent) else None
    return path.parent / name if name else None


def _no_such_path(path: Path) -> SourceError:
    sibling = _similar_path(path)
    remedy = f"did you mean {sibling}?" if sibling else "check the path; a hub id looks like 'owner/name'"
    return SourceError(f"{path}: no such file or directory; {remedy}")
