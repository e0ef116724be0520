"""Readers for tiktoken's rank files and for Mistral's tekken.json, which holds ranks too."""

import binascii
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hfload.config import AddedToken
from hfload.config.values import MAX_ID, Values
from hfload.errors import FileError, show
from hfload.sources.reading import MAX_VOCABULARY_BYTES, REFETCH, parse_json, read_text

# A tekken.json of version 7 or earlier may leave these out.
_TEKKEN_TOKENS = """<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] [/TOOL_RESULTS]
    [TOOL_CALLS] [IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX] [SYSTEM_PROMPT] [/SYSTEM_PROMPT]
    [TOOL_CONTENT]"""
_MAX_SPECIAL_SLOTS = 100_000


@dataclass(frozen=True)
class Ranks:
    file: str
    ids: dict[bytes, int]
    pattern: str | None = None  # these three come only from tekken.json
    special_tokens: tuple[AddedToken, ...] = ()
    tekken_version: str | None = None


def read_ranks(path: Path) -> Ranks:
    text = read_text(path, MAX_VOCABULARY_BYTES)
    if text.lstrip()[:1] == "{":
        return _read_tekken(Values(path, parse_json(text, path)))
    rows = ((number, line.split()) for number, line in enumerate(text.split("\n"), 1))
    return Ranks(str(path), _collect(path, "line", ((number, row) for number, row in rows if row)))


def _collect(path: Path, unit: str, rows: Iterable[tuple[int, list[Any]]], shift: int = 0) -> dict[bytes, int]:
    ids: dict[bytes, int] = {}
    taken: set[int] = set()

    def refuse(number: int, problem: str) -> FileError:
        return FileError(f"{path}: {unit} {number}: {problem}; correct it, or {REFETCH}")

    for number, row in rows:
        try:
            spelled, rank = row
            id = int(rank) + shift
        except (ValueError, TypeError, OverflowError):
            raise refuse(number, f"{show(row)} is not a base64 token and a rank (is the file cut off?)") from None
        try:
            token = binascii.a2b_base64(spelled, strict_mode=True)
        except (ValueError, TypeError):
            raise refuse(number, f"{show(spelled)} is not valid base64") from None
        if token in ids:
            raise refuse(number, f"token {show(spelled)} is repeated; it already has rank {ids[token] - shift}")
        if id in taken or not shift <= id <= MAX_ID:
            raise refuse(number, f"rank {show(rank)} is {'repeated' if id in taken else 'out of range'}")
        ids[token] = id
        taken.add(id)
    if not ids:
        raise FileError(f"{path}: holds no tokens; {REFETCH}")
    return ids


def _read_tekken(values: Values) -> Ranks:
    config = Values(values.path, values.get("config", dict) or {})
    pattern = config.text("config.pattern", config.data.get("pattern"))
    size, slots = (
        config.id(f"config.{key}", config.data.get(key)) for key in ("default_vocab_size", "default_num_special_tokens")
    )
    if slots > min(size, _MAX_SPECIAL_SLOTS):
        raise config.wrong("config.default_num_special_tokens", slots, f"at most {min(size, _MAX_SPECIAL_SLOTS)}")
    vocab = _objects(values, "vocab")[: size - slots]
    if len(vocab) < size - slots:
        raise config.wrong("config.default_vocab_size", size, f"fit the {len(vocab)} entries of vocab, or {REFETCH}")
    rows = ((index, [entry.get("token_bytes"), entry.get("rank")]) for index, entry in enumerate(vocab))
    names = {
        values.id("a rank in special_tokens", entry.get("rank")): values.text("token_str", entry.get("token_str"))
        for entry in _objects(values, "special_tokens")
    } or dict(enumerate(_TEKKEN_TOKENS.split()))
    special = tuple(AddedToken(names.get(id) or f"<SPECIAL_{id}>", id) for id in range(slots))
    ids = _collect(values.path, "vocab entry", rows, slots)
    return Ranks(str(values.path), ids, pattern, special, config.get("version", str) or "v3")


def _objects(values: Values, key: str) -> list[dict[str, Any]]:
    entries: list[dict[str, Any]] = values.get(key, list) or []
    for index, entry in enumerate(entries):
        if not isinstance(entry, dict):
            raise values.wrong(f"{key}[{index}]", entry, "an object")
    return entries
