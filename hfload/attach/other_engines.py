"""Build the `sentencepiece` or the `tiktoken` engine, whose files leave the special tokens to a family."""

from dataclasses import replace

from hfload.attach.classes import sentinel_tokens
from hfload.base.engine import Engine
from hfload.base.formats.contents import PieceModel, Ranks, VocabularyFile
from hfload.base.sentencepiece import SentencePieceTokenizer
from hfload.base.tiktoken import TiktokenTokenizer
from hfload.config import Config
from hfload.config.classes import TokenizerClass
from hfload.families import Family
from hfload.families.apply import family_of_pieces, family_of_ranks, family_tokens


def open_pieces_or_ranks(
    contents: PieceModel | Ranks, file: VocabularyFile, family: str | Family | None, tokenizer_class: TokenizerClass
) -> tuple[Engine, Family | None]:
    """The engine with all its special tokens, and the family: the caller's, or the one that the file gives away."""
    config = file.config
    if isinstance(contents, PieceModel):
        engine, found_family = _open_pieces(contents, config, family)
    else:
        engine, found_family = _open_ranks(contents, file, family)
    implied = family_tokens(found_family, engine) if found_family else []
    implied += sentinel_tokens(tokenizer_class, engine, config)
    return engine.with_tokens([*implied, *config.special_tokens]), found_family


def _open_ranks(ranks: Ranks, file: VocabularyFile, family: str | Family | None) -> tuple[Engine, Family | None]:
    found = family_of_ranks(family, ranks, file.config)
    pattern = file.pattern or ranks.pattern or (found.pattern if found else None)
    nfc = found is not None and found.nfc
    return TiktokenTokenizer(ranks, pattern=pattern, special_tokens=file.config.added_tokens, nfc=nfc), found


def _open_pieces(model: PieceModel, config: Config, family: str | Family | None) -> tuple[Engine, Family | None]:
    engine = SentencePieceTokenizer(model, special_tokens=config.added_tokens, add_prefix_space=config.add_prefix_space)
    if model.legacy is not None:  # a GGUF settles it, and the family's template has to know
        config = replace(config, legacy=model.legacy)
    found = family_of_pieces(family, engine, config)
    for legacy in (config.legacy, found.legacy if found else None):
        if legacy is not None:
            return engine.with_legacy(legacy), found
    return engine, found
