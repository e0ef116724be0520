"""Tell a vocabulary's format by its content: Llama 3's tokenizer.model is a rank file, Llama 2's is SentencePiece."""

import re
from pathlib import Path

from hfload.errors import FileError, require_choice, show
from hfload.sources import ModelFiles
from hfload.sources.reading import MAX_VOCABULARY_BYTES, REFETCH, encoding_of, read_bytes

BACKENDS = ("tokenizers", "sentencepiece", "tiktoken")
ENGINE_OF = {
    "tokenizer.json": "tokenizers",
    "vocab.json": "tokenizers",
    "vocab.txt": "tokenizers",
    "sentencepiece": "sentencepiece",
    "ranks": "tiktoken",
}
_SENTENCEPIECE = re.compile(
    rb"\n[\x00-\xff]{1,2}\n[\x01-\xff].{0,200}?\x15", re.DOTALL
)  # a piece's text, then its score
_RANK_LINE = re.compile(r"^[A-Za-z0-9+/]+=*[ \t]+\d+\s*$", re.MULTILINE)


class NoVocabulary(FileError):
    """The settings may still be sound."""


def format_of(path: Path) -> str:
    head = read_bytes(path, MAX_VOCABULARY_BYTES, head=1 << 14)
    if _SENTENCEPIECE.match(head):
        return "sentencepiece"
    text = head.decode(encoding_of(head), "replace").lstrip()
    if text.startswith("{"):
        if re.search(r'"default_num_special_tokens"\s*:|"token_bytes"\s*:\s*"', text):
            return "ranks"
        spec = re.search(r'"(added_tokens|model|normalizer|pre_tokenizer|decoder|version)"\s*:\s*[\[{"n]', text)
        return "tokenizer.json" if spec or path.name == "tokenizer.json" else "vocab.json"
    if len(_RANK_LINE.findall(text)) * 2 >= len([line for line in text.splitlines() if line.strip()]):
        return "ranks"
    if path.suffix == ".txt":
        return "vocab.txt"
    raise FileError(f"{path}: starts with {show(head[:24])}, which is no known vocabulary format; {REFETCH}")


def choose_vocabulary(files: ModelFiles, backend: str | None) -> tuple[Path, str]:
    """The best vocabulary file and its format. A broken one is an error, never a reason to try the next."""
    if backend is not None:
        require_choice("backend", backend, BACKENDS)
    others = []
    for name in files.vocabularies:
        if backend in (None, "tokenizers") or name not in ("tokenizer.json", "vocab.json", "vocab.txt"):
            kind = format_of(files.folder / name)
            if backend in (None, ENGINE_OF[kind]):
                return files.folder / name, kind
        others.append(name)
    if others:
        raise FileError(
            f"{files.source}: has no vocabulary for backend={backend!r}, only {', '.join(others)}; leave backend out"
        )
    raise NoVocabulary(
        f"{files.source}: has no vocabulary{f' for backend={backend!r}' if backend else ''}; "
        "add the model's tokenizer.json, "
        "tokenizer.model, tekken.json, *.tiktoken, vocab.json with merges.txt, or vocab.txt"
    )
