"""Build the engine for a vocabulary file, with the tokens of the model's other files and of its family."""

from pathlib import Path

from hfload.base.engine import Engine
from hfload.base.formats.assemble import assemble_bpe, assemble_wordpiece
from hfload.base.formats.ranks import read_ranks
from hfload.base.sentencepiece import SentencePieceTokenizer
from hfload.base.tiktoken import TiktokenTokenizer
from hfload.base.tokenizers import HuggingFaceTokenizer, Spec
from hfload.config import AddedToken, Config
from hfload.config.classes import class_of
from hfload.errors import ArgumentError, FileError
from hfload.families import TEKKEN, Family
from hfload.families.apply import choose_family, family_tokens, settle_family

Chosen = str | Family | None


def open_vocabulary(
    path: Path, kind: str, config: Config, family: Chosen, pattern: str | None
) -> tuple[Engine, Family | None]:
    if pattern is not None and kind not in ("ranks", "vocab.json"):
        raise ArgumentError(
            f"pattern= is for rank files and vocab.json; {path.name} splits text its own way, so leave it out"
        )
    if kind not in ("ranks", "sentencepiece"):
        return _open_with_tokenizers(path, kind, config, family, pattern)
    engine, row = _open_ranks(path, config, family, pattern) if kind == "ranks" else _open_pieces(path, config, family)
    engine.register([*(family_tokens(row, engine) if row else ()), *config.special_tokens])
    return engine, row


def _open_with_tokenizers(
    path: Path, kind: str, config: Config, family: Chosen, pattern: str | None
) -> tuple[Engine, Family | None]:
    spec: Path | Spec = path
    if kind != "tokenizer.json":
        spec = assemble_bpe(path, config, pattern) if kind == "vocab.json" else assemble_wordpiece(path, config)
    row = None if family == "mistral" else choose_family(family)  # which Mistral it is, only the engine can tell
    tokens = (*config.added_tokens, *config.special_tokens, *map(AddedToken, row.special_tokens if row else ()))
    engine = HuggingFaceTokenizer(spec, special_tokens=tokens)
    return engine, choose_family(family, engine)


def _open_ranks(path: Path, config: Config, family: Chosen, pattern: str | None) -> tuple[Engine, Family | None]:
    ranks = read_ranks(path)
    row = choose_family(family, tekken=ranks.tekken_version)
    row = (row or TEKKEN) if ranks.tekken_version else settle_family(row, "ranks", len(ranks.ids), path)
    pattern = pattern or ranks.pattern or (row.pattern if row else None)
    return TiktokenTokenizer(ranks, pattern=pattern, special_tokens=config.added_tokens, nfc=bool(row and row.nfc)), row


def _open_pieces(path: Path, config: Config, family: Chosen) -> tuple[Engine, Family | None]:
    if class_of(config.tokenizer_class, config.model_type).pipeline == "own code":
        raise FileError(
            f"{path}: {config.tokenizer_class or config.model_type} renumbers or pre-processes this model in Python, "
            "so the file alone gives other ids; add the model's tokenizer.json"
        )
    engine = SentencePieceTokenizer(path, special_tokens=config.added_tokens, add_prefix_space=config.add_prefix_space)
    row = settle_family(choose_family(family, engine), "sentencepiece", engine.base_size, path)
    engine.legacy = config.legacy if config.legacy is not None else not row or row.legacy is not False
    return engine, row
