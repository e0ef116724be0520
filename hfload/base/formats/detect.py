"""Tell a vocabulary's format by its content: Llama 3's tokenizer.model is a rank file, Llama 2's is SentencePiece."""

from pathlib import Path

from hfload.base.formats.table import FORMATS, GGUF, Format, Head
from hfload.errors import FileError, require_choice, show
from hfload.sources import ModelFiles
from hfload.sources.reading import MAX_VOCABULARY_BYTES, REFETCH, encoding_of, read_bytes

BACKENDS = ("tokenizers", "sentencepiece", "tiktoken")
_HEAD_BYTES = 1 << 14
_SHOWN_BYTES = 24
_TOKENIZERS_FILES = ("tokenizer.json", "vocab.json", "vocab.txt")  # not even opened for another backend


class NoVocabulary(FileError):
    """The model has no vocabulary file. Its settings may still be sound."""


def format_of(path: Path) -> Format:
    """The row of `FORMATS` that recognises a file."""
    data = read_bytes(path, MAX_VOCABULARY_BYTES, head=_HEAD_BYTES)
    head = Head(path.name, data, data.decode(encoding_of(data), "replace").lstrip())
    for row in FORMATS:
        if row.recognises(head):
            return row
    raise FileError(f"{path}: starts with {show(data[:_SHOWN_BYTES])}, which is no known vocabulary format; {REFETCH}")


def choose_vocabulary(files: ModelFiles, backend: str | None) -> tuple[Path, Format]:
    """The best vocabulary file and its format. A broken one is an error, never a reason to try the next."""
    if backend is not None:
        require_choice("backend", backend, BACKENDS)
    if files.gguf is not None:
        return files.folder / files.gguf.name, GGUF
    for name in files.vocabularies:
        if name in _TOKENIZERS_FILES and backend not in (None, "tokenizers"):
            continue
        row = format_of(files.folder / name)
        if backend is None or backend in row.backends:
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
