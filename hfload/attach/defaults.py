"""The named tokens that a vocabulary and its tokenizer class imply, for where no settings file names them."""

from collections.abc import Mapping
from typing import Any

from hfload.base.engine import Engine
from hfload.base.frame import Frame
from hfload.config import PartialConfig
from hfload.config.classes import TokenizerClass
from hfload.config.fields import TOKEN_FIELDS
from hfload.config.precedence import CLASS_DEFAULT, VOCABULARY

# What a vocabulary with no settings beside it calls its special tokens.
_USUAL_SPELLINGS = {
    "pad_token": ("<pad>", "[PAD]"),
    "mask_token": ("<mask>", "[MASK]"),
    "cls_token": ("[CLS]",),
    "sep_token": ("[SEP]",),
}


def vocabulary_defaults(engine: Engine, frame: Frame | None, stated: Mapping[str, str], file: str) -> PartialConfig:
    """The tokens that the vocabulary file names itself (`stated`), puts around a text, or spells in the usual way."""
    ids = {
        "bos_token": engine.bos_id,
        "eos_token": engine.eos_id,
        "pad_token": engine.pad_id,
        "unk_token": engine.unk_id,
    }
    if frame and len(frame.prefix) == 1:
        ids["bos_token"] = frame.prefix[0]
    if frame and len(frame.suffix) == 1:
        ids["eos_token"] = frame.suffix[0]
    tokens: dict[str, Any] = {name: engine.id_to_token(id) for name, id in ids.items() if id is not None}
    for name, spellings in _USUAL_SPELLINGS.items():
        for text in spellings:
            if text in engine.added.special:
                tokens.setdefault(name, text)
    if tokens.get("bos_token") == "[CLS]":  # BERT has neither BOS nor EOS
        del tokens["bos_token"]
        tokens.pop("eos_token", None)
    tokens.update({name: text for name, text in stated.items() if name in TOKEN_FIELDS})
    others = {name: text for name, text in stated.items() if name not in TOKEN_FIELDS}
    return PartialConfig(file=file, rank_as=VOCABULARY, other_tokens=others, **tokens)


def class_defaults(engine: Engine, row: TokenizerClass) -> PartialConfig:
    """Those of the class's named tokens that the vocabulary has."""
    present: dict[str, Any] = {name: text for name, text in row.tokens.items() if engine.token_to_id(text) is not None}
    return PartialConfig(file=CLASS_DEFAULT, rank_as=CLASS_DEFAULT, **present)
