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
    if (tekken or "v3") != "v3" or "[SYSTEM_PROMPT]" in tokens:
        raise ArgumentError(
            "family='mistral' has the chat formats v1 and v3, and this vocabulary is later; pass chat_template= instead"
        )
    row = FAMILIES["mistral-v3" if tekken or "[INST]" in tokens else "mistral-v1"]
    if tekken or (engine and "[INST]" in tokens and engine.token_to_id("▁") is None):  # only SentencePiece adds spaces
        return replace(row, chat_template=template_text(row.chat_template or "").replace('gap = " "', 'gap = ""'))
    return row


def recognise(kind: str, size: int, *, tekken: str | None = None) -> Family | None:
    if tekken:
        return Family(name="tekken", prefix_tokens=("<s>",))
    return FAMILIES[BY_SIZE[kind, size]] if (kind, size) in BY_SIZE else None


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


def family_config(row: Family, engine: Engine) -> PartialConfig:
    for token in row.special_tokens:
        if engine.token_to_id(token) is None:
            raise ArgumentError(
                f"family {row.name!r} needs the token {token!r}, which {engine.file} lacks; "
                "choose the vocabulary's own family"
            )
    named = {"bos_token": row.bos_token, "eos_token": row.eos_token, "pad_token": row.pad_token}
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
