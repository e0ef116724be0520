"""Which of a model's files matter, going by their names. What a vocabulary holds is judged later, by content."""

import re
from collections.abc import Iterable
from typing import NamedTuple

TEMPLATE_FOLDER = "additional_chat_templates"
ADAPTER_FILE = "adapter_config.json"
# A cache that lacks only these is used offline without a warning, since hfload has not always fetched them.
MINOR_FILES = ("genai_config.json", "preprocessor_config.json")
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
_BY_BACKEND = {
    "tokenizers": (r"tokenizer\.json", *_WORD_LISTS),
    "sentencepiece": _MODELS,
    "tiktoken": (*_RANKS, *_MODELS),  # a *.model may hold ranks too
}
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
    """The files that `hfload.config` has a reader for."""
    return [name for name in names if name in SETTINGS_FILES or _NAMED_TEMPLATE.fullmatch(name)]


def vocabulary_files(names: Iterable[str], backend: str | None = None, *, local: bool = False) -> list[str]:
    """The files that may be a vocabulary for `backend`, best first. Of Mistral's, the latest version comes first.

    >>> vocabulary_files(["tokenizer.model.v3", "tokenizer.model.v11", "tokenizer.json", "onnx/tokenizer.json"])
    ['tokenizer.json', 'tokenizer.model.v11', 'tokenizer.model.v3']
    """
    patterns = (*_VOCABULARIES, _ANY_MODEL) if local else _BY_BACKEND.get(str(backend), _VOCABULARIES)
    at_top = [name for name in names if "/" not in name and "\\" not in name]
    at_top.sort(key=lambda name: (len(name), name), reverse=True)
    found: list[str] = []
    for pattern in (*patterns, _OPENVINO):
        found += [name for name in at_top if re.fullmatch(pattern, name) and name not in found]
    return found


def leads_to_a_vocabulary(names: list[str], *, local: bool = False) -> bool:
    """Whether these files hold a vocabulary or name a base model. A GGUF file is used only where they do not."""
    return bool(vocabulary_files(names, local=local)) or ADAPTER_FILE in names
