"""The result of the locate stage, and how a local path becomes one."""

import os
from dataclasses import dataclass
from pathlib import Path

from hfload.errors import SourceError
from hfload.sources.names import TEMPLATE_FOLDER, settings_files, vocabulary_files


@dataclass(frozen=True)
class ModelFiles:
    source: str
    folder: Path
    settings: tuple[str, ...]  # relative to `folder`
    vocabularies: tuple[str, ...]  # best first
    commit: str | None = None
    notes: tuple[str, ...] = ()


def list_folder(folder: Path) -> list[str]:
    """Names in a model's folder. Dangling links count, so that reading them can say what happened."""
    try:
        names = os.listdir(folder)
        if (folder / TEMPLATE_FOLDER).is_dir():
            names += [f"{TEMPLATE_FOLDER}/{name}" for name in os.listdir(folder / TEMPLATE_FOLDER)]
    except OSError as error:
        raise SourceError(
            f"{folder}: cannot be listed ({error.strerror}); check the path and its permissions"
        ) from None
    return sorted(name for name in names if not name.rpartition("/")[2].startswith("."))


def local_files(path: Path) -> ModelFiles:
    if not path.is_dir():
        if settings_files([path.name]):
            raise SourceError(f"{path}: is not a vocabulary; pass its folder, {path.parent}")
        return ModelFiles(str(path), path.parent, (), (path.name,))
    names = list_folder(path)
    files = ModelFiles(str(path), path, tuple(settings_files(names)), tuple(vocabulary_files(names, local=True)))
    if not files.settings and not files.vocabularies:
        inner = [name for name in names if any((path / name).glob("tokenizer*"))]
        remedy = (
            f"try subfolder={inner[0]!r}" if inner else "pass the folder that holds tokenizer.json or tokenizer.model"
        )
        raise SourceError(f"{path}: has no vocabulary and no tokenizer settings; {remedy}")
    return files
