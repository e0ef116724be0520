"""tokenizer.json. The library parses it, so only its small sections are looked at in Python."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from hfload.base.formats.contents import Spec, Vocabulary, VocabularyFile
from hfload.base.pipeline import flatten
from hfload.config import AddedToken
from hfload.config.values import Values
from hfload.errors import FileError
from hfload.sources.reading import MAX_VOCABULARY_BYTES, REFETCH, decode, parse_json, read_bytes

_SECTION_SIZES = (1 << 16, 1 << 21, MAX_VOCABULARY_BYTES)  # bytes; a section is parsed from the first that holds it


def read(file: VocabularyFile) -> Vocabulary:
    """A tokenizer.json as a model's vocabulary."""
    return Vocabulary(read_spec(file.path), has_post_processor=True)


def read_spec(path: Path) -> Spec:
    """The file's contents in UTF-8, however it was saved."""
    data = read_bytes(path, MAX_VOCABULARY_BYTES)
    is_plain_utf8 = data.startswith(b"{") and not data.startswith(b"{\0")
    if is_plain_utf8:
        return Spec(str(path), data, path)
    return Spec(str(path), decode(data, path).encode())


def section(spec: Spec, key: str) -> Any:
    """What stands under a key, parsed alone. None if nothing does, or if it is broken: the library says where.

    A token that is spelled like the key is no danger, since a number follows it.
    """
    found = re.search(rb'"%s"\s*:\s*(?=[\[{"n])' % key.encode(), spec.data)
    if found is None:
        return None
    for size in _SECTION_SIZES:
        text = spec.data[found.end() : found.end() + size].decode(errors="ignore")
        with suppress(ValueError, RecursionError):
            return json.JSONDecoder().raw_decode(text)[0]
    return None


def declared_tokens(spec: Spec) -> list[AddedToken]:
    """The added tokens, with the ids that the file declares. The library would number them in a row."""
    values = Values(Path(spec.file), {})
    tokens = []
    for index, entry in enumerate(section(spec, "added_tokens") or ()):
        key = f"added_tokens[{index}]"
        id = values.id(f"{key}.id", entry.get("id") if isinstance(entry, dict) else None)
        tokens.append(values.token(key, entry, id))
    return [token for token in tokens if token.content]


def seems_to_hold(spec: Spec, token: str) -> bool:
    """A guess, with no parsing, at whether the vocabulary has this token."""
    return json.dumps(token, ensure_ascii=False).encode(errors="replace") in spec.data


def unknown_token(spec: Spec) -> str | None:
    """The token that a BPE or WordPiece model writes for what it cannot spell. 1.x does not tell."""
    token = section(spec, "unk_token")
    return token if isinstance(token, str) else None


def trims_offsets(spec: Spec) -> bool:
    """Whether the post-processor takes the spaces at a token's edges out of its offsets, as RoBERTa's does."""
    return any(step.get("trim_offsets") for step in flatten(section(spec, "post_processor")))


def rejection(spec: Spec, problem: str) -> FileError:
    """The error for contents that the library rejects. Invalid JSON is reported with its line."""
    parse_json(decode(spec.data, spec.file), spec.file)
    return FileError(
        f"{spec.file}: the tokenizers library rejects it ({problem}); {REFETCH}, or if it is newer than the library, "
        "upgrade tokenizers"
    )
