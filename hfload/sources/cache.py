"""huggingface_hub's cache on disk, read directly: importing its download code costs more than a whole cached load.

hfload keeps two records of its own there, under .hfload/ in a repository's folder. What a release has stored must open
in every later one.

COMMIT.json         {"format_version": 1, "files": [...]}: every path in the repository.
COMMIT/PATH.header  One line, {"format_version": 1, "chosen_from": [...], "notes": [{"kind": ..., "text": ...}]}, then
                    the header of the GGUF at PATH, as a GGUF file with no tensors. `chosen_from` has the paths that
                    were compared, and `notes` what was odd about them.
"""

import json
import os
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from hfload.notes import Note
from hfload.sources.gguf import ReadRange, parse_header
from hfload.sources.gguf_choice import GgufChoice

LISTING_VERSION = 1
HEADER_VERSION = 1
CONFIRMED_SECONDS = 300  # how long the hub's word on where a branch or a tag points holds
_OWN_FOLDER = ".hfload"
_COMMIT = re.compile(r"[0-9a-f]{40}")
_UNREADABLE = (OSError, ValueError, LookupError, TypeError)  # a record that is damaged counts as absent


def default_cache() -> Path:
    """The cache's folder, by the same environment variables as in huggingface_hub."""
    home = os.environ.get("HF_HOME") or os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    folder = os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE") or os.path.join(home, "hub")
    return Path(os.path.expandvars(folder))


class RepoCache(NamedTuple):
    """One repository's folder in the cache. A failure to write is passed over: it costs the next load a request."""

    folder: Path

    @classmethod
    def of(cls, root: Path, repo: str) -> Self:
        return cls(root / f"models--{repo.replace('/', '--')}")

    @property
    def repo(self) -> str:
        return self.folder.name.removeprefix("models--").replace("--", "/")

    def snapshot(self, commit: str) -> Path:
        return self.folder / "snapshots" / commit

    def commits(self) -> list[str]:
        """Every commit that has a snapshot."""
        return sorted(path.name for path in self.folder.glob("snapshots/*") if _COMMIT.fullmatch(path.name))

    def commit(self, revision: str) -> str | None:
        """The commit that a branch, tag or commit stands for, if it has a snapshot."""
        if not _COMMIT.fullmatch(revision):
            with suppress(OSError, ValueError):
                revision = (self.folder / "refs" / revision).read_text(encoding="ascii").strip()
        return revision if _COMMIT.fullmatch(revision) and self.snapshot(revision).is_dir() else None

    def is_confirmed(self, revision: str) -> bool:
        """Whether it is a commit, or the hub has lately said where it points. That time is its ref's own."""
        if _COMMIT.fullmatch(revision):
            return True
        try:
            age = time.time() - (self.folder / "refs" / revision).stat().st_mtime
        except OSError:
            return False
        return abs(age) <= CONFIRMED_SECONDS  # a shared disk's clock may be ahead

    def confirm(self, revision: str, commit: str) -> None:
        """Note that `revision` points to `commit` now."""
        with suppress(OSError):
            # Even if nothing was downloaded: to huggingface_hub, a ref without a snapshot is a corrupt cache.
            self.snapshot(commit).mkdir(parents=True, exist_ok=True)
            if revision != commit:
                ref = self.folder / "refs" / revision
                replace_file(ref, commit.encode())
                os.utime(ref, (time.time(), time.time()))

    def listing(self, commit: str) -> list[str] | None:
        """Every file of the repository at `commit`, if hfload or a recent huggingface_hub has recorded them."""
        for folder in (_OWN_FOLDER, "trees"):
            with suppress(*_UNREADABLE):
                record = json.loads((self.folder / folder / f"{commit}.json").read_bytes())
                if record["format_version"] == LISTING_VERSION:
                    return [str(name) for name in record["files"]]
        return None

    def known_absent(self, commit: str, path: str) -> bool:
        """Whether the hub was asked for this file, and said that there is none."""
        return (self.folder / ".no_exist" / commit / path).is_file()

    def is_intact(self, commit: str, path: str) -> bool:
        """Whether a cached file still has the hash that its blob is named by: Git's, or Git LFS's for a large file."""
        import hashlib

        blob = (self.snapshot(commit) / path).resolve()
        try:
            data = blob.read_bytes()
        except OSError:
            return False
        git_hash = hashlib.sha1(b"blob %d\0" % len(data) + data, usedforsecurity=False)
        return blob.name in (git_hash.hexdigest(), hashlib.sha256(data).hexdigest())

    def store_listing(self, commit: str, paths: list[str]) -> None:
        """Keep all of a commit's paths, for `listing`."""
        listing = json.dumps({"format_version": LISTING_VERSION, "files": paths})
        with suppress(OSError):
            replace_file(self.folder / _OWN_FOLDER / f"{commit}.json", listing.encode())

    def store_absent(self, commit: str, paths: list[str]) -> None:
        """Mark files that the commit lacks, as huggingface_hub does, for `known_absent`."""
        with suppress(OSError):
            for path in paths:
                replace_file(self.folder / ".no_exist" / commit / path, b"")

    def stored_gguf(self, commit: str, candidates: list[str]) -> GgufChoice | None:
        """The header that an earlier load chose among these files. One file's own header serves whoever stored it."""
        for path in candidates:
            with suppress(*_UNREADABLE), self._header_file(commit, path).open("rb") as file:
                record = json.loads(file.readline())
                if record["format_version"] != HEADER_VERSION or candidates not in ([path], record["chosen_from"]):
                    continue
                notes = [Note(note["kind"], note["text"]) for note in record["notes"]] if len(candidates) > 1 else []
                data = file.read()
                header = parse_header(_ranges_of(data), path.rpartition("/")[2], f"{self.repo}/{path}")
                return GgufChoice(path, header, tuple(notes))
        return None

    def store_gguf(self, commit: str, candidates: list[str], choice: GgufChoice) -> None:
        """Keep the header that was chosen among these files, for `stored_gguf`."""
        notes = [{"kind": note.kind, "text": str(note)} for note in choice.notes]
        record = json.dumps({"format_version": HEADER_VERSION, "chosen_from": candidates, "notes": notes})
        with suppress(OSError):
            replace_file(self._header_file(commit, choice.name), record.encode() + b"\n" + choice.header.to_bytes())

    def _header_file(self, commit: str, path: str) -> Path:
        return self.folder / _OWN_FOLDER / commit / f"{path}.header"


def _ranges_of(data: bytes) -> ReadRange:
    return lambda start, count: data[start : start + count]


def replace_file(path: Path, data: bytes) -> None:
    """Write so that a load in another process sees the old file or the new one, never a part.

    A link is replaced and not written through, since it may lead into the hub's cache.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
