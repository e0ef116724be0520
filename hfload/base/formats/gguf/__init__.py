"""The vocabulary in a GGUF header: the header comes in, and contents for an engine that give llama.cpp's ids go out.

The header names a kind of vocabulary, and `KINDS` has a row for each. BPE and WordPiece become a tokenizer.json;
SentencePiece and Unigram become a SentencePiece model. `sources/gguf.py` reads the header, and `config/gguf.py` its
settings.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from hfload.base.formats import protobuf
from hfload.base.formats.contents import Vocabulary, VocabularyFile
from hfload.base.formats.gguf import bpe, pieces, wordpiece
from hfload.base.formats.gguf.tokens import TokenList, read_tokens
from hfload.errors import ArgumentError, FileError, show
from hfload.sources.gguf import PREFIX


@dataclass(frozen=True)
class Kind:
    """One kind of vocabulary that a header may name."""

    build: Callable[[TokenList, str | None], Vocabulary]  # takes the caller's `pattern=` too
    default_ids: dict[str, int]  # what llama.cpp assumes where the header is silent
    takes_pattern: bool = False


# By the value of tokenizer.ggml.model.
KINDS = {
    "gpt2": Kind(bpe.build, {}, takes_pattern=True),
    "gemma4": Kind(bpe.build_gemma4, {}),
    "llama": Kind(partial(pieces.build, protobuf.BPE), {"unk_token": 0, "bos_token": 1, "eos_token": 2}),
    "t5": Kind(partial(pieces.build, protobuf.UNIGRAM), {"pad_token": 0, "eos_token": 1, "unk_token": 2}),
    "bert": Kind(wordpiece.build, {"pad_token": 0, "unk_token": 100, "cls_token": 101, "sep_token": 102}),
}


def read(file: VocabularyFile) -> Vocabulary:
    """A GGUF's header as a model's vocabulary."""
    header = file.files.gguf
    assert header is not None
    name = header.text(PREFIX + "model")
    if name not in KINDS:
        raise FileError(
            f"{header.where}: {PREFIX}model is {show(name)}, a kind of vocabulary that hfload cannot build; it builds "
            f"{', '.join(KINDS)}. Load the model that this file was converted from"
        )
    kind = KINDS[name]
    if file.pattern is not None and not kind.takes_pattern:
        raise ArgumentError(f"pattern= is for BPE on bytes; {header.name} is of the kind {name!r}, so leave it out")
    return kind.build(read_tokens(header, kind.default_ids), file.pattern)
