"""The attach stage: open the vocabulary with the right engine, and bind the special tokens to ids."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from hfload.attach.framing import choose_frame, record_frame
from hfload.attach.opening import open_vocabulary
from hfload.base.engine import Engine
from hfload.base.formats.detect import choose_vocabulary
from hfload.base.frame import Frame, post_processor_frame
from hfload.base.tokenizers import HuggingFaceTokenizer
from hfload.config import Config, PartialConfig, resolve
from hfload.config.classes import class_of
from hfload.config.precedence import CALLER, CLASS_DEFAULT, VOCABULARY
from hfload.errors import ArgumentError, nearest
from hfload.families import Family
from hfload.families.apply import family_config
from hfload.sources import ModelFiles

# What a vocabulary with no settings beside it calls its special tokens.
_CONVENTIONS = {
    "pad_token": ("<pad>", "[PAD]"),
    "mask_token": ("<mask>", "[MASK]"),
    "cls_token": ("[CLS]",),
    "sep_token": ("[SEP]",),
}


def attach(
    files: ModelFiles,
    partials: list[PartialConfig],
    config: Config,
    backend: str | None,
    family: str | Family | None,
    pattern: str | None,
) -> tuple[Engine, Config]:
    """`config` is what `partials` resolve to before the vocabulary and the family have had their say."""
    path, kind = choose_vocabulary(files, backend)
    engine, row = open_vocabulary(path, kind, config, family, pattern)
    stated = (
        post_processor_frame(engine.pipeline)
        if isinstance(engine, HuggingFaceTokenizer) and kind == "tokenizer.json"
        else None
    )
    fallbacks = [
        _own_tokens(engine, stated, path),
        _class_tokens(engine, config),
        *([family_config(row, engine, row is family)] if row else []),
    ]
    config = resolve([*partials, *fallbacks], engine.id_to_token)

    engine.bos_id = engine.token_to_id(config.bos_token) if config.bos_token else None
    engine.eos_id = engine.token_to_id(config.eos_token) if config.eos_token else None
    engine.model_vocab_size = config.vocab_size or 0
    engine.frame = choose_frame(engine, config, stated, row)
    origin = path.name if stated else f"family {row.name}" if row and row.prefix_tokens else CLASS_DEFAULT
    config = record_frame(config, engine.frame, stated, origin)
    return engine, replace(config, notes=(*config.notes, *_misfits(config, engine)))


def _class_tokens(engine: Engine, config: Config) -> PartialConfig:
    defaults = class_of(config.tokenizer_class, config.model_type).tokens
    present: dict[str, Any] = {name: token for name, token in defaults.items() if engine.token_to_id(token) is not None}
    return PartialConfig(file=CLASS_DEFAULT, rank_as=CLASS_DEFAULT, **present)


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


def _misfits(config: Config, engine: Engine) -> list[str]:
    """Notes on what the files say that does not fit the vocabulary. The caller's own misfit is an error."""
    notes = []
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
    return notes
