"""Tell a vocabulary's format by its content: Llama 3's tokenizer.model is a rank file, Llama 2's is SentencePiece."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from hfload.base.formats import tokenizer_file
from hfload.base.formats.contents import PieceModel, Vocabulary, VocabularyFile, declared_class, followed_class
from hfload.errors import FileError, require_choice, show
from hfload.sources import ModelFiles
from hfload.sources.files import reading_backend
from hfload.sources.reading import MAX_VOCABULARY_BYTES, REFETCH, encoding_of, read_bytes

# --- Every format, one row each. A reader is imported when a file needs it ---

_FIRST_PIECE = re.compile(rb"\n[\x00-\xff]{1,2}\n[\x01-\xff].{0,200}?\x15", re.DOTALL)  # its text, then its score
_TEKKEN_KEY = re.compile(r'"default_num_special_tokens"\s*:|"token_bytes"\s*:\s*"')
_PIPELINE_KEY = re.compile(r'"(added_tokens|model|normalizer|pre_tokenizer|decoder|version)"\s*:\s*[\[{"n]')
_RANK_LINE = re.compile(r"^[A-Za-z0-9+/]+=*[ \t]+\d+\s*$", re.MULTILINE)


class Head(NamedTuple):
    """The start of a file, by which its format is told."""

    name: str
    data: bytes
    text: str  # the same, decoded and without leading whitespace

    @property
    def is_json(self) -> bool:
        return self.text.startswith("{")


class FileFormat(NamedTuple):
    """One kind of vocabulary file: how it is recognised, and how it is read."""

    name: str
    backends: tuple[str, ...]  # the engines that it may need; with two, its contents decide
    recognises: Callable[[Head], bool]
    read: Callable[[VocabularyFile], Vocabulary]
    takes_pattern: bool = False


def _is_openvino(head: Head) -> bool:
    """By name, since the file is bare arrays. It may even start with a SentencePiece model."""
    return head.name == "openvino_tokenizer.bin"


def _is_sentencepiece(head: Head) -> bool:
    return _FIRST_PIECE.match(head.data) is not None


def _is_tekken(head: Head) -> bool:
    return head.is_json and _TEKKEN_KEY.search(head.text) is not None


def _is_tokenizer_json(head: Head) -> bool:
    return head.is_json and (head.name == "tokenizer.json" or _PIPELINE_KEY.search(head.text) is not None)


def _is_rank_file(head: Head) -> bool:
    """Half the lines are enough, so that a broken one is reported with its number."""
    lines = [line for line in head.text.splitlines() if line.strip()]
    return len(_RANK_LINE.findall(head.text)) >= len(lines) / 2


def _read_sentencepiece(file: VocabularyFile) -> Vocabulary:
    return Vocabulary(PieceModel.from_file(file.path), tokenizer_class=followed_class(file))


def _read_openvino(file: VocabularyFile) -> Vocabulary:
    from hfload.base.formats import openvino

    return openvino.read(file)


def _read_gguf(file: VocabularyFile) -> Vocabulary:
    from hfload.base.formats import gguf

    return gguf.read(file)


def _read_vocab_json(file: VocabularyFile) -> Vocabulary:
    from hfload.base.formats import bpe_files

    return bpe_files.read(file)


def _read_vocab_txt(file: VocabularyFile) -> Vocabulary:
    from hfload.base.formats import wordpiece

    return wordpiece.read(file)


def _read_ranks(file: VocabularyFile) -> Vocabulary:
    from hfload.base.formats import ranks

    return Vocabulary(ranks.read_ranks(file.path), tokenizer_class=declared_class(file.config))


# A GGUF's header is read with the model's settings, often from the hub, so it is known before any file is looked at.
GGUF = FileFormat("GGUF", ("tokenizers", "sentencepiece"), lambda head: False, _read_gguf, takes_pattern=True)

# The first row that recognises a file reads it.
FORMATS = (
    FileFormat("OpenVINO", ("tokenizers", "sentencepiece"), _is_openvino, _read_openvino),
    GGUF,
    FileFormat("SentencePiece", ("sentencepiece",), _is_sentencepiece, _read_sentencepiece),
    FileFormat("tekken.json", ("tiktoken",), _is_tekken, _read_ranks, takes_pattern=True),
    FileFormat("tokenizer.json", ("tokenizers",), _is_tokenizer_json, tokenizer_file.read),
    FileFormat("vocab.json", ("tokenizers",), lambda head: head.is_json, _read_vocab_json, takes_pattern=True),
    FileFormat("rank file", ("tiktoken",), _is_rank_file, _read_ranks, takes_pattern=True),
    FileFormat("vocab.txt", ("tokenizers",), lambda head: head.name.endswith(".txt"), _read_vocab_txt),
)


# --- Finding a model's row ---

BACKENDS = ("tokenizers", "fastokens", "sentencepiece", "tiktoken")
_HEAD_BYTES = 1 << 14
_SHOWN_BYTES = 24
_TOKENIZERS_FILES = ("tokenizer.json", "vocab.json", "vocab.txt")  # not even opened for another backend


class NoVocabulary(FileError):
    """The model has no vocabulary file. Its settings may still be sound."""


def format_of(path: Path) -> FileFormat:
    """The row of `FORMATS` that recognises a file."""
    data = read_bytes(path, MAX_VOCABULARY_BYTES, head=_HEAD_BYTES)
    head = Head(path.name, data, data.decode(encoding_of(data), "replace").lstrip())
    for row in FORMATS:
        if row.recognises(head):
            return row
    raise FileError(f"{path}: starts with {show(data[:_SHOWN_BYTES])}, which is no known vocabulary format; {REFETCH}")


def choose_vocabulary(files: ModelFiles, backend: str | None) -> tuple[Path, FileFormat]:
    """The best vocabulary file and its format. A broken one is an error, never a reason to try the next."""
    if backend is not None:
        require_choice("backend", backend, BACKENDS)
    if files.gguf is not None:
        return files.folder / files.gguf.name, GGUF
    reader = reading_backend(backend)
    for name in files.vocabularies:
        if name in _TOKENIZERS_FILES and reader not in (None, "tokenizers"):
            continue
        row = format_of(files.folder / name)
        if reader is None or reader in row.backends:
            return files.folder / name, row
    if files.vocabularies:
        raise wrong_backend(files, backend)
    if "openvino_tokenizer.xml" in files.settings and backend != "tiktoken":
        raise NoVocabulary(
            f"{files.source}: has no vocabulary, since openvino_tokenizer.bin, which holds the tokens of "
            "openvino_tokenizer.xml, is missing; add it, or the model's tokenizer.json"
        )
    wanted = f" for backend={backend!r}" if backend else ""
    raise NoVocabulary(
        f"{files.source}: has no vocabulary{wanted}; add the model's tokenizer.json, tokenizer.model, tekken.json, "
        "*.tiktoken, vocab.json with merges.txt, vocab.txt, or a GGUF file"
    )


def wrong_backend(files: ModelFiles, backend: str | None) -> FileError:
    """The error for a model whose vocabularies are all for other engines."""
    names = ", ".join(files.vocabularies)
    return FileError(f"{files.source}: has no vocabulary for backend={backend!r}, only {names}; leave backend out")
