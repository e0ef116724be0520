"""Choose a vocabulary's family, and put the row to use."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from hfload.base.engine import Engine
from hfload.config import AddedToken, PartialConfig
from hfload.config.precedence import FAMILY
from hfload.errors import ArgumentError, choices, show
from hfload.families import BY_SIZE, FAMILIES, Family
from hfload.sources.reading import read_text


def choose_family(
    family: str | Family | None, engine: Engine | None = None, *, tekken: str | None = None
) -> Family | None:
    """The row that the caller named. "mistral" stands for the version that fits the vocabulary."""
    if family is None or isinstance(family, Family):
        return family
    if family == "mistral" or (family == "mistral-v3" and tekken):
        return _mistral(engine, tekken)
    if not isinstance(family, str) or family not in FAMILIES:
        raise ArgumentError(f"family={show(family)} is not known; {choices(family, sorted([*FAMILIES, 'mistral']))}")
    return FAMILIES[family]


def _mistral(engine: Engine | None, tekken: str | None) -> Family:
    tokens = engine.added.ids if engine else {}
    # Only its name tells v2 from v3, whose tool format is another.
    if (tekken or "v3") != "v3" or "[SYSTEM_PROMPT]" in tokens or (engine and engine.file.endswith(".v2")):
        raise ArgumentError(
            "family='mistral' has the chat formats v1 and v3, and this vocabulary is neither; "
            "pass chat_template= instead"
        )
    row = FAMILIES["mistral-v3" if tekken or "[INST]" in tokens else "mistral-v1"]
    if tekken or (engine and "[INST]" in tokens and engine.token_to_id("▁") is None):  # only SentencePiece adds spaces
        return replace(row, chat_template=template_text(row.chat_template or "").replace('gap = " "', 'gap = ""'))
    return row


def settle_family(chosen: Family | None, kind: str, size: int, file: Path) -> Family | None:
    """The caller's choice, unless the file is plainly another's: every Llama's is called tokenizer.model."""
    known = FAMILIES[BY_SIZE[kind, size]] if (kind, size) in BY_SIZE else None
    if chosen and known and chosen is not known and chosen is FAMILIES.get(chosen.name):
        raise ArgumentError(
            f"{file}: has {size:,} tokens, so it is {known.name}'s vocabulary and not {chosen.name}'s; leave family out"
        )
    if chosen and chosen.pattern and kind == "sentencepiece":
        raise ArgumentError(
            f"{file}: is a SentencePiece model, and family {chosen.name!r} is for rank files; "
            "choose the file's own family"
        )
    return chosen or known


def template_text(template: str | Path) -> str:
    return read_text(template) if isinstance(template, Path) else template


def family_tokens(row: Family, engine: Engine) -> list[AddedToken]:
    """The row's tokens, but for ids that the model's own files have named: those names vary by release."""
    spare = sorted(set(range(row.reserved_ids)) - set(row.appended_tokens.values()))
    offsets = [*row.appended_tokens.items(), *((row.reserved_name.format(n), offset) for n, offset in enumerate(spare))]
    appended = (
        replace(AddedToken(token) if isinstance(token, str) else token, id=engine.base_size + offset)
        for token, offset in offsets
    )
    named = (token for token in (row.bos_token, row.eos_token, row.pad_token, *row.stop_tokens) if token)
    return [
        *(token for token in appended if token.id not in engine.added.by_id),
        *map(AddedToken, (*row.special_tokens, *named)),
    ]


def family_config(row: Family, engine: Engine, is_callers: bool) -> PartialConfig:
    """Our rows name tokens that some releases of a family lack. A row that the caller wrote must fit."""
    named = {"bos_token": row.bos_token, "eos_token": row.eos_token, "pad_token": row.pad_token}
    needed = [*row.special_tokens]
    if is_callers:
        needed += [*filter(None, named.values()), *row.stop_tokens, *row.prefix_tokens]
        needed += [token if isinstance(token, str) else token.content for token in row.appended_tokens]
    for token in needed:
        if engine.token_to_id(token) is None:
            remedy = "correct the family" if is_callers else "choose the vocabulary's own family"
            raise ArgumentError(f"family {row.name!r} needs the token {token!r}, which {engine.file} lacks; {remedy}")
    fields: dict[str, Any] = {
        name: token for name, token in named.items() if token and engine.token_to_id(token) is not None
    }
    stops = tuple(id for token in row.stop_tokens if (id := engine.token_to_id(token)) is not None)
    return PartialConfig(
        file=f"family {row.name}",
        rank_as=FAMILY,
        eos_token_id=stops or None,
        templates={"default": template_text(row.chat_template)} if row.chat_template else {},
        **fields,
    )
