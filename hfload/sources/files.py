"""What the locate stage takes and gives: the caller's options, the names that it looks for, and `ModelFiles`."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from hfload.errors import ArgumentError, show
from hfload.notes import Note
from hfload.sources.gguf import GgufHeader
from hfload.sources.gguf_choice import GgufChoice

# --- Where to look ---

_OFFLINE_VARIABLES = ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE")
_TRUE = ("1", "ON", "YES", "TRUE")


@dataclass(frozen=True, eq=False, repr=False)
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


# --- Which files matter, going by their names. What a vocabulary holds is judged later, by content ---

TEMPLATE_FOLDER = "additional_chat_templates"
ADAPTER_FILE = "adapter_config.json"
# No id depends on these, so a cache that lacks only them is used offline without a warning.
MINOR_FILES = ("genai_config.json", "preprocessor_config.json", "params.json")
SETTINGS_FILES = (
    "config.json",
    "generation_config.json",
    "special_tokens_map.json",
    "tokenizer_config.json",
    "added_tokens.json",
    "processor_config.json",
    "chat_template.json",
    "chat_template.jinja",
    "openvino_tokenizer.xml",
    ADAPTER_FILE,
    *MINOR_FILES,
)
_NAMED_TEMPLATE = re.compile(rf"{TEMPLATE_FOLDER}/[^/\\]+\.jinja")

# Patterns of names, best first.
_MODELS = (r"tokenizer\.model", r".*(tokenizer|piece|spm|tiktoken|vocab|bpe).*\.model", r"tokenizer\.model\.v\d+\w*")
_RANKS = (r".+\.tiktoken", r"tekken.*\.json")
_WORD_LISTS = (r"vocab\.json", r"vocab\.txt")
_OPENVINO = r"openvino_tokenizer\.bin"  # the last resort, for any backend
_VOCABULARIES = (r"tokenizer\.json", *_MODELS, *_RANKS, *_WORD_LISTS)
_ANY_MODEL = r".+\.model"  # not enough on the hub, where it could be weights
_NEVER_A_VOCABULARY = (".safetensors", ".index.json", ".md", ".gitattributes")  # spares compiling the patterns
_BY_BACKEND = {
    "tokenizers": (r"tokenizer\.json", *_WORD_LISTS),
    "sentencepiece": _MODELS,
    "tiktoken": (*_RANKS, *_MODELS),  # a *.model may hold ranks too
}
# The names to ask for where a repository cannot be listed.
USUAL_VOCABULARIES = (
    "tokenizer.json",
    "tokenizer.model",
    "spiece.model",
    "spm.model",
    "sentencepiece.bpe.model",
    "tiktoken.model",
    "qwen.tiktoken",
    "tekken.json",
    "vocab.json",
    "vocab.txt",
    "openvino_tokenizer.bin",
)
# The files that are a part of a vocabulary, and go wherever it goes.
COMPANIONS = {
    "vocab.json": ("merges.txt",),
    "openvino_tokenizer.bin": ("openvino_tokenizer.xml", "openvino_detokenizer.xml", "openvino_detokenizer.bin"),
}


class Needs(NamedTuple):
    """What one load takes from a hub repository, besides the settings."""

    vocabulary: bool = True
    backend: str | None = None
    vocabulary_file: str | None = None  # the one that the address names

    def vocabularies(self, names: list[str]) -> list[str]:
        """The one vocabulary to open, if one is needed and `names` has it."""
        if not self.vocabulary:
            return []
        if self.vocabulary_file:
            names = [name for name in names if name == self.vocabulary_file]
        return vocabulary_files(names, self.backend)[:1]

    def files(self, names: list[str]) -> list[str]:
        """Everything to download.

        >>> Needs().files(["README.md", "config.json", "merges.txt", "model.safetensors", "vocab.json"])
        ['config.json', 'vocab.json', 'merges.txt']
        """
        wanted = settings_files(names)
        for vocabulary in self.vocabularies(names):
            wanted.append(vocabulary)
            wanted += [name for name in COMPANIONS.get(vocabulary, ()) if name in names and name not in wanted]
        return wanted


def settings_files(names: Iterable[str]) -> list[str]:
    """The files that `hfload.config` has a reader for. params.json counts only in place of config.json."""
    found = [name for name in names if name in SETTINGS_FILES or _NAMED_TEMPLATE.fullmatch(name)]
    return [name for name in found if name != "params.json" or "config.json" not in found]


def usual_names() -> list[str]:
    """The names that a model's files most often have, the likeliest first."""
    companions = [name for names in COMPANIONS.values() for name in names]
    likeliest = ("tokenizer_config.json", "config.json")
    names = (*likeliest, *USUAL_VOCABULARIES, *SETTINGS_FILES, *companions, f"{TEMPLATE_FOLDER}/tool_use.jinja")
    return list(dict.fromkeys(names))


def reading_backend(backend: str | None) -> str | None:
    """The backend that reads the files for this one. fastokens only encodes, on what tokenizers has read."""
    return "tokenizers" if backend == "fastokens" else backend


def vocabulary_files(names: Iterable[str], backend: str | None = None, *, local: bool = False) -> list[str]:
    """The files that may be a vocabulary for `backend`, best first. Of Mistral's, the latest version comes first.

    >>> vocabulary_files(["tokenizer.model.v3", "tokenizer.model.v11", "tokenizer.json", "onnx/tokenizer.json"])
    ['tokenizer.json', 'tokenizer.model.v11', 'tokenizer.model.v3']
    """
    patterns = (*_VOCABULARIES, _ANY_MODEL) if local else _BY_BACKEND.get(str(reading_backend(backend)), _VOCABULARIES)
    at_top = [name for name in names if "/" not in name and "\\" not in name and name not in SETTINGS_FILES]
    at_top = [name for name in at_top if not name.endswith(_NEVER_A_VOCABULARY)]
    at_top.sort(key=lambda name: (len(name), name), reverse=True)
    found: list[str] = []
    for pattern in (*patterns, _OPENVINO):
        found += [name for name in at_top if name not in found and re.fullmatch(pattern, name)]
    return found


def leads_to_a_vocabulary(names: list[str], *, local: bool = False) -> bool:
    """Whether these files hold a vocabulary or name a base model. A GGUF file is used only where they do not."""
    return bool(vocabulary_files(names, local=local)) or ADAPTER_FILE in names


# --- What was found ---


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
