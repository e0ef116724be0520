"""The result of the locate stage."""

from pathlib import Path
from typing import NamedTuple

from hfload.notes import Note
from hfload.sources.gguf import GgufHeader
from hfload.sources.gguf_choice import GgufChoice


class ModelFiles(NamedTuple):
    """A model's files on this machine. Names are relative to `folder`."""

    source: str  # the path or hub id, for messages
    folder: Path
    settings: tuple[str, ...]
    vocabularies: tuple[str, ...]  # best first
    commit: str | None = None
    notes: tuple[Note, ...] = ()
    gguf: GgufHeader | None = None  # set if it is the vocabulary; the file itself may be only on the hub

    def with_gguf(self, choice: GgufChoice) -> "ModelFiles":
        return self._replace(vocabularies=(choice.header.name,), gguf=choice.header, notes=self.notes + choice.notes)
