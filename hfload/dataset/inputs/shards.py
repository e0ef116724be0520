"""List the files that a run reads: those that are named, and those in a folder of shards or from `save_to_disk`."""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from hfload.dataset.inputs.streams import STDIN
from hfload.errors import ArgumentError, FileError, first_few
from hfload.notes import Note
from hfload.sources.reading import read_object

_DATA_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".arrow", ".feather")
_COMPRESSED_SUFFIXES = (".gz", ".zst", ".zstd", ".bz2", ".xz")
_DESCRIPTIONS = ("dataset_info.json", "dataset_infos.json", "README.md", "LICENSE")  # of a dataset, and no part of it
_HIDDEN = (".", "_")  # Spark leaves a _SUCCESS
_SPLIT = re.compile(r"(?<![a-z])(train|test|validation|valid|val|dev|eval)(?![a-z])")
_DIGITS = re.compile(r"\d+")
_NUMBER_WIDTH = 20


class Shards(NamedTuple):
    """The files to read, in order."""

    files: list[Path]
    notes: list[Note]


def list_shards(sources: Iterable[Path], outputs: Collection[Path]) -> Shards:
    """Each source, with a folder's files in its place. What an earlier run left in it under `outputs` is no shard."""
    shards = Shards([], [])
    for source in sources:
        if source != STDIN and source.is_dir():
            shards.files.extend(_files_in(source, outputs, shards.notes))
        elif source == STDIN or source.exists():
            shards.files.append(source)
        else:
            raise FileError(f"{source}: cannot be read (No such file or directory); check the path")
    seen = set()
    for file in shards.files:
        if os.path.realpath(file) in seen and (file == STDIN or not file.is_file()):
            raise ArgumentError(f"{file} is named twice, and a pipe can be read only once; name it once")
        seen.add(os.path.realpath(file))
    return shards


def _files_in(folder: Path, outputs: Collection[Path], notes: list[Note]) -> list[Path]:
    if (folder / "dataset_dict.json").is_file():
        splits = [str(split) for split in read_object(folder / "dataset_dict.json").get("splits") or ()]
        if len(splits) != 1:
            raise FileError(f"{folder}: holds the splits {', '.join(splits)}; name the folder of one of them")
        return _files_in(folder / splits[0], outputs, notes)
    if (folder / "state.json").is_file():
        return _saved_files(folder)

    written = {os.path.realpath(path) for path in outputs}
    files = []
    others = []
    for path in _walk(folder):
        if path.name in _DESCRIPTIONS or os.path.realpath(path) in written:
            continue
        if path.suffix.lower() in (*_DATA_SUFFIXES, *_COMPRESSED_SUFFIXES):
            files.append(path)
        else:
            others.append(str(path.relative_to(folder)))
    if not files:
        raise FileError(f"{folder}: has no file that ends in {', '.join(_DATA_SUFFIXES)}; name the files themselves")
    _require_one_split(folder, files)
    if others:
        text = f"{folder}: not read, since their names do not end as a dataset's do: {first_few(others)}"
        notes.append(Note("files_not_read", text))
    return files


def _saved_files(folder: Path) -> list[Path]:
    """The shards that `save_to_disk` lists. Its folder may also hold the caches of later `map` calls."""
    state = folder / "state.json"
    try:
        return [folder / entry["filename"] for entry in read_object(state)["_data_files"]]
    except (KeyError, TypeError):
        raise FileError(f"{state}: lists no _data_files, as save_to_disk does; name the data files instead") from None


def _walk(folder: Path) -> list[Path]:
    """Every file below the folder that is not hidden, with part-2 before part-10."""
    try:
        entries = [path for path in folder.iterdir() if not path.name.startswith(_HIDDEN)]
    except OSError as error:
        raise FileError(f"{folder}: cannot be read ({error.strerror}); check its permissions") from None
    entries.sort(key=lambda path: _DIGITS.sub(lambda digits: digits[0].zfill(_NUMBER_WIDTH), path.name))
    files = []
    for path in entries:
        if not path.is_dir():
            files.append(path)
        elif (path / "state.json").is_file():
            files += _saved_files(path)
        elif not folder.resolve().is_relative_to(path.resolve()):  # a link back up would never end
            files += _walk(path)
    return files


def _require_one_split(folder: Path, files: list[Path]) -> None:
    """A copy of a hub repository has train-00000.parquet beside test-00000.parquet, which must not be trained on."""
    splits = set()
    for file in files:
        if named := _SPLIT.search(str(file.relative_to(folder)).lower()):
            splits.add(named[1])
    if len(splits) > 1:
        raise FileError(f"{folder}: holds the splits {', '.join(sorted(splits))}; name the files of one of them")
