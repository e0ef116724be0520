"""Readers for tiktoken's rank files and for Mistral's tekken.json, which holds ranks too."""

import binascii
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hfload.base.formats.contents import Ranks
from hfload.config import AddedToken
from hfload.config.values import MAX_ID, JsonObject
from hfload.errors import FileError, show
from hfload.sources.reading import MAX_VOCABULARY_BYTES, REFETCH, parse_json, read_text

# A tekken.json of version 7 or earlier may leave these out.
_TEKKEN_TOKENS = """<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] [/TOOL_RESULTS]
    [TOOL_CALLS] [IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX] [SYSTEM_PROMPT] [/SYSTEM_PROMPT]
    [TOOL_CONTENT]"""
_MAX_SPECIAL_SLOTS = 100_000


def read_ranks(path: Path) -> Ranks:
    """A rank file, which has a base64 token and its id on each line, or a tekken.json."""
    text = read_text(path, MAX_VOCABULARY_BYTES)
    if text.lstrip().startswith("{"):
        return _read_tekken(JsonObject(path, parse_json(text, path)))
    rows = enumerate(map(str.split, text.split("\n")), 1)
    return Ranks(str(path), _collect(path, "line", rows))


def _collect(path: Path, unit: str, rows: Iterable[tuple[int, list[Any]]], shift: int = 0) -> dict[bytes, int]:
    """Each token's id, which is its rank plus `shift`. A row comes with its number, which counts `unit`s."""
    ids: dict[bytes, int] = {}
    taken: set[int] = set()

    def refuse(number: int, problem: str) -> FileError:
        return FileError(f"{path}: {unit} {number}: {problem}; correct it, or {REFETCH}")

    for number, row in rows:
        if not row:
            continue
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
        if id in taken:
            raise refuse(number, f"rank {show(rank)} is repeated")
        if not shift <= id <= MAX_ID:
            raise refuse(number, f"rank {show(rank)} is out of range")
        ids[token] = id
        taken.add(id)
    if not ids:
        raise FileError(f"{path}: holds no tokens; {REFETCH}")
    return ids


def _read_tekken(values: JsonObject) -> Ranks:
    """Its special tokens take the first ids, in a fixed number of slots, and the ranks follow."""
    config = JsonObject(values.path, values.get("config", dict) or {})
    pattern = config.text("config.pattern", config.data.get("pattern"))
    size = config.id("config.default_vocab_size", config.data.get("default_vocab_size"))
    slots = config.id("config.default_num_special_tokens", config.data.get("default_num_special_tokens"))
    if slots > min(size, _MAX_SPECIAL_SLOTS):
        raise config.wrong("config.default_num_special_tokens", slots, f"at most {min(size, _MAX_SPECIAL_SLOTS)}")
    vocab = _objects(values, "vocab")[: size - slots]
    if len(vocab) < size - slots:
        raise config.wrong("config.default_vocab_size", size, f"fit the {len(vocab)} entries of vocab, or {REFETCH}")
    rows = enumerate([entry.get("token_bytes"), entry.get("rank")] for entry in vocab)
    return Ranks(
        str(values.path),
        _collect(values.path, "vocab entry", rows, shift=slots),
        pattern=pattern,
        special_tokens=_tekken_special_tokens(values, slots),
        tekken_version=config.get("version", str) or "v3",
        tekken_settings={key: value for key, value in values.data.items() if key not in ("vocab", "special_tokens")},
    )


def _tekken_special_tokens(values: JsonObject, slots: int) -> tuple[AddedToken, ...]:
    names = {}
    for entry in _objects(values, "special_tokens"):
        id = values.id("a rank in special_tokens", entry.get("rank"))
        names[id] = values.text("token_str", entry.get("token_str"))
    if not names:
        names = dict(enumerate(_TEKKEN_TOKENS.split()))
    return tuple(AddedToken(names.get(id) or f"<SPECIAL_{id}>", id) for id in range(slots))


def _objects(values: JsonObject, key: str) -> list[dict[str, Any]]:
    entries: list[dict[str, Any]] = values.get(key, list) or []
    for index, entry in enumerate(entries):
        if not isinstance(entry, dict):
            raise values.wrong(f"{key}[{index}]", entry, "an object")
    return entries
