"""The attach stage: open the vocabulary with the right engine, and bind the special tokens to ids."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hfload.base.assemble import assemble_bpe, assemble_wordpiece
from hfload.base.detect import choose_vocabulary
from hfload.base.engine import Engine
from hfload.base.frame import Frame, plain_frame, post_processor_frame
from hfload.base.ranks import read_ranks
from hfload.base.sentencepiece import SentencePieceTokenizer
from hfload.base.tiktoken import TiktokenTokenizer
from hfload.base.tokenizers import HuggingFaceTokenizer
from hfload.config import Config, PartialConfig, Setting, resolve
from hfload.config.classes import class_of
from hfload.config.fields import TOKEN_FIELDS
from hfload.config.precedence import CALLER, CLASS_DEFAULT, VOCABULARY
from hfload.errors import ArgumentError, FileError, nearest
from hfload.families import Family
from hfload.families.apply import choose_family, family_config, family_tokens, recognise
from hfload.sources import ModelFiles

# What a vocabulary with no settings beside it calls its special tokens.
_CONVENTIONS = {
    "pad_token": ("<pad>", "[PAD]"),
    "mask_token": ("<mask>", "[MASK]"),
    "cls_token": ("[CLS]",),
    "sep_token": ("[SEP]",),
}


@dataclass(frozen=True)
class Attached:
    engine: Engine
    config: Config
    frame: Frame


def attach(
    files: ModelFiles,
    partials: list[PartialConfig],
    backend: str | None,
    family: str | Family | None,
    pattern: str | None,
) -> Attached:
    path, kind = choose_vocabulary(files, backend)
    engine, row = _open(path, kind, resolve(partials), family, pattern)
    stated = (
        post_processor_frame(engine) if isinstance(engine, HuggingFaceTokenizer) and kind == "tokenizer.json" else None
    )
    partials = [*partials, _own_tokens(engine, stated, path), *([family_config(row, engine)] if row else [])]
    config = resolve(partials, engine.id_to_token)
    defaults: Any = class_of(config.tokenizer_class, config.model_type).tokens
    partials.append(
        PartialConfig(
            file=CLASS_DEFAULT,
            rank_as=CLASS_DEFAULT,
            **{k: v for k, v in defaults.items() if engine.token_to_id(v) is not None},
        )
    )
    config = resolve(partials, engine.id_to_token)

    engine.bos_id, engine.eos_id = (
        engine.token_to_id(token) if token else None for token in (config.bos_token, config.eos_token)
    )
    engine.model_vocab_size = config.vocab_size or 0
    frame = _frame(engine, config, stated, row)
    return Attached(engine, _report(config, engine, frame, path if stated else None, row), frame)


def _open(
    path: Path, kind: str, config: Config, family: str | Family | None, pattern: str | None
) -> tuple[Engine, Family | None]:
    tokens = (*config.added_tokens, *config.special_tokens)
    if pattern is not None and kind not in ("ranks", "vocab.json"):
        raise ArgumentError(
            f"pattern= is for rank files and vocab.json; {path.name} splits text its own way, so leave it out"
        )
    engine: Engine
    if kind == "ranks":
        ranks = read_ranks(path)
        row = choose_family(family, tekken=ranks.tekken_version) or recognise(
            kind, len(ranks.ids), tekken=ranks.tekken_version
        )
        engine = TiktokenTokenizer(
            ranks,
            pattern=pattern or ranks.pattern or (row.pattern if row else None),
            special_tokens=config.added_tokens,
            nfc=bool(row and row.nfc),
        )
    elif kind == "sentencepiece":
        if class_of(config.tokenizer_class, config.model_type).pipeline == "own code":
            raise FileError(
                f"{path}: {config.tokenizer_class or config.model_type} renumbers or pre-processes this model "
                "in Python, so "
                "the file alone gives other ids; add the model's tokenizer.json"
            )
        engine = SentencePieceTokenizer(
            path, special_tokens=config.added_tokens, add_prefix_space=config.add_prefix_space
        )
        row = choose_family(family, engine) or recognise(kind, engine.base_size)
        engine.legacy = next(value for value in (config.legacy, row and row.legacy, True) if value is not None)  # type: ignore[assignment]
    else:
        spec = (
            assemble_bpe(path, config, pattern)
            if kind == "vocab.json"
            else assemble_wordpiece(path, config)
            if kind == "vocab.txt"
            else path
        )
        known = family if isinstance(family, Family) else choose_family(None if family == "mistral" else family)
        engine = HuggingFaceTokenizer(spec, special_tokens=(*tokens, *(known.special_tokens if known else ())))
        return engine, choose_family(family, engine)
    engine.register([*(family_tokens(row, engine) if row else ()), *config.special_tokens])
    return engine, row


def _own_tokens(engine: Engine, frame: Frame | None, path: Path) -> PartialConfig:
    ids = {f"{name}_token": getattr(engine, f"{name}_id", None) for name in ("bos", "eos", "pad", "unk")}
    if frame:
        ids |= {
            name: edge[0] for name, edge in (("bos_token", frame.prefix), ("eos_token", frame.suffix)) if len(edge) == 1
        }
    tokens: dict[str, Any] = {name: engine.id_to_token(id) for name, id in ids.items() if id is not None}
    for name, spellings in _CONVENTIONS.items():
        if found := [text for text in spellings if text in engine.added.special]:
            tokens.setdefault(name, found[0])
    if tokens.get("bos_token") == "[CLS]":  # BERT has neither BOS nor EOS
        tokens = {name: text for name, text in tokens.items() if name not in ("bos_token", "eos_token")}
    return PartialConfig(file=path.name, rank_as=VOCABULARY, **tokens)


def _frame(engine: Engine, config: Config, stated: Frame | None, row: Family | None) -> Frame:
    """An explicit add_bos_token or add_eos_token, then the post-processor, then the family or class."""

    def ids(tokens: tuple[str, ...]) -> tuple[int, ...]:
        texts = (getattr(config, token) if token in TOKEN_FIELDS else token for token in tokens)
        return tuple(id for text in texts if text and (id := engine.token_to_id(text)) is not None)

    usual, kind = stated, class_of(config.tokenizer_class, config.model_type)
    if usual is None:
        usual = plain_frame(ids(row.prefix_tokens if row and row.prefix_tokens else kind.prefix), ids(kind.suffix))
        if kind.middle is not None:
            middle = ids(kind.middle)
            usual = replace(usual, middle=middle, second_type=int(kind.token_types), middle_types=(0,) * len(middle))
    prefix, suffix = (
        edge
        if wanted is None
        else (ids((name,)) or edge)
        if wanted and not set(ids((name,))) & set(edge)
        else edge * wanted
        for wanted, edge, name in (
            (config.add_bos_token, usual.prefix, "bos_token"),
            (config.add_eos_token, usual.suffix, "eos_token"),
        )
    )
    return usual if (prefix, suffix) == (usual.prefix, usual.suffix) else plain_frame(prefix, suffix)


def _report(config: Config, engine: Engine, frame: Frame, post_processor: Path | None, row: Family | None) -> Config:
    """Record what `encode` really adds, and note what does not fit the vocabulary."""
    settings, notes = dict(config.settings), list(config.notes)
    usual = post_processor_frame(engine) if post_processor and isinstance(engine, HuggingFaceTokenizer) else None
    fallback = (
        post_processor.name if post_processor else f"family {row.name}" if row and row.prefix_tokens else CLASS_DEFAULT
    )
    for name, edge in (("add_bos_token", "prefix"), ("add_eos_token", "suffix")):
        if name not in settings:
            settings[name] = Setting(bool(getattr(frame, edge)), fallback)
        elif usual:
            settings[name] = replace(
                settings[name], overrode=(*settings[name].overrode, (fallback, bool(getattr(usual, edge))))
            )
            if settings[name].conflicts:
                notes.append(
                    f"{name} is {settings[name].value} in {settings[name].file}, which overrides {fallback}'s "
                    "post-processor"
                )
    for name, token in config.named_tokens.items():
        if engine.token_to_id(token) is not None:
            continue
        if config.origin(name) == CALLER:
            guess = nearest(token, engine.added.ids)
            raise ArgumentError(
                f"special_tokens: {token!r} is not in the vocabulary; "
                f"{f'did you mean {guess!r}?' if guess else 'name a token that is'}"
            )
        notes.append(f"{name} {token!r}, from {config.origin(name)}, is not in the vocabulary and has no id")
    notes += [
        f"{name}_id {id}, from {config.origin(name)}, is not in the vocabulary" for name, id in config.token_ids.items()
    ]
    for id in config.eos_token_ids:
        if id not in engine.added.by_id and id not in config.token_ids.values():
            word = engine.id_to_token(id)
            notes.append(
                f"EOS id {id} "
                + ("is not in the vocabulary" if word is None else f"is the ordinary token {word!r}, and may be stale")
            )
    for token_with_id in config.added_tokens:
        if (id := engine.added.ids[token_with_id.content]) != token_with_id.id:
            notes.append(
                f"{token_with_id.content!r} has id {id} in the vocabulary, which overrides the declared "
                f"{token_with_id.id}"
            )
    flags = {name: settings[name].value for name in ("add_bos_token", "add_eos_token")}
    return replace(config, settings=settings, notes=tuple(notes), **flags)
