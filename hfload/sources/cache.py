"""huggingface_hub's cache on disk, read directly: importing its download code costs more than a whole cached load."""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_COMMIT = re.compile(r"[0-9a-f]{40}")


def default_cache() -> Path:
    home = os.environ.get("HF_HOME") or os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    folder = os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE") or os.path.join(home, "hub")
    return Path(os.path.expandvars(folder))


@dataclass(frozen=True)
class RepoCache:
    """One repository's folder in the cache."""

    root: Path
    repo: str

    @property
    def folder(self) -> Path:
        return self.root / f"models--{self.repo.replace('/', '--')}"

    def snapshot(self, commit: str) -> Path:
        return self.folder / "snapshots" / commit

    def commit(self, revision: str) -> str | None:
        if not _COMMIT.fullmatch(revision):
            with suppress(OSError, ValueError):
                revision = (self.folder / "refs" / revision).read_text(encoding="ascii").strip()
        return revision if _COMMIT.fullmatch(revision) and self.snapshot(revision).is_dir() else None

    def listing(self, commit: str) -> list[str] | None:
        """Every file of the repository at `commit`, if hfload or a recent huggingface_hub has recorded them."""
        for folder in (".hfload", "trees"):
            with suppress(OSError, ValueError, LookupError, TypeError):
                record = json.loads((self.folder / folder / f"{commit}.json").read_bytes())
                if record["format_version"] == 1:
                    return [str(name) for name in record["files"]]
        return None

    def known_absent(self, commit: str, name: str) -> bool:
        return (self.folder / ".no_exist" / commit / name).is_file()

    def record(self, revision: str, commit: str, names: list[str]) -> None:
        """Note the listing and where `revision` points. A read-only cache only costs the next load a request."""
        with suppress(OSError):
            _replace(self.folder / ".hfload" / f"{commit}.json", json.dumps({"format_version": 1, "files": names}))
            if revision != commit:
                _replace(self.folder / "refs" / revision, commit)


def _replace(path: Path, text: str) -> None:
    """Write so that a load in another process sees the old file or the new one, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.urandom(8).hex()}.partial")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)
