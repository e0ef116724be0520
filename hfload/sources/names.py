"""Which of a model's files matter, going by their names. What a vocabulary holds is judged later, by content."""

import re
from collections.abc import Iterable

TEMPLATE_FOLDER = "additional_chat_templates"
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
    "adapter_config.json",
)

# Best first. A bare *.model is not enough on the hub, where it could be weights.
_MODELS = (r"tokenizer\.model", r".*(tokenizer|piece|spm|tiktoken|vocab|bpe).*\.model", r"tokenizer\.model\.v\d+\w*")
_RANKS = (r".+\.tiktoken", r"tekken.*\.json")
_WORD_LISTS = (r"vocab\.json", r"vocab\.txt")
_VOCABULARIES = (r"tokenizer\.json", *_MODELS, *_RANKS, *_WORD_LISTS)
_BY_BACKEND = {
    "tokenizers": (r"tokenizer\.json", *_WORD_LISTS),
    "sentencepiece": _MODELS,
    "tiktoken": (*_RANKS, *_MODELS),  # a *.model may hold ranks too
}


def settings_files(names: Iterable[str]) -> list[str]:
    return [
        name for name in names if name in SETTINGS_FILES or re.fullmatch(rf"{TEMPLATE_FOLDER}/[^/\\]+\.jinja", name)
    ]


def vocabulary_files(names: Iterable[str], backend: str | None = None, *, local: bool = False) -> list[str]:
    """The files that may be a vocabulary for `backend`, best first."""
    patterns = (*_VOCABULARIES, r".+\.model") if local else _BY_BACKEND.get(str(backend), _VOCABULARIES)
    # Later versions of Mistral's file first.
    plain = sorted((name for name in names if not re.search(r"[/\\]", name)), key=lambda n: (len(n), n), reverse=True)
    return list(dict.fromkeys(name for pattern in patterns for name in plain if re.fullmatch(pattern, name)))


def wanted_files(names: list[str], vocabulary: bool, backend: str | None) -> list[str]:
    """What a load takes from a hub repository: the small files and at most one vocabulary."""
    best = vocabulary_files(names, backend)[:1] if vocabulary else []
    if best == ["vocab.json"] and "merges.txt" in names:
        best.append("merges.txt")
    return settings_files(names) + best
