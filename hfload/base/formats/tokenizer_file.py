"""tokenizer.json. The library parses it, so only its small sections are looked at in Python."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from hfload.base.formats.contents import Spec, Vocabulary, VocabularyFile, stated_pattern
from hfload.base.formats.patterns import PATTERNS, TEKKEN
from hfload.base.pipeline import flatten, library_compiles
from hfload.config import AddedToken
from hfload.config.classes import class_of
from hfload.config.fields import token_field
from hfload.config.values import JsonObject
from hfload.errors import FileError
from hfload.notes import Note
from hfload.sources.reading import MAX_VOCABULARY_BYTES, REFETCH, decode, parse_json, read_bytes

_NEW_VERSION = "2.0"  # what tokenizers 1.x saves
_DROPOUT = re.compile(rb'"dropout"\s*:\s*(\d+[.eE][-+.\deE]*)')  # a fraction, where a token of that name has an id
_BEFORE_A_SECTION = re.compile(rb'\s*:\s*(?=[\[{"n])')
_MISTRAL_TYPES = ("mistral", "mistral3", "ministral", "pixtral", "voxtral")
_SECTION_SIZES = (1 << 16, 1 << 21, MAX_VOCABULARY_BYTES)  # bytes; a section is parsed from the first that holds it


def read(file: VocabularyFile) -> Vocabulary:
    """A tokenizer.json as a model's vocabulary."""
    stored = _stored_spec(file.path)
    spec, notes = _with_own_pattern(_runnable(stored), file)
    named_tokens = _stored_pad_token(stored) | _roles(stored)
    return Vocabulary(spec, has_post_processor=True, named_tokens=named_tokens, sides=_sides(stored), notes=notes)


def read_spec(path: Path) -> Spec:
    """A tokenizer.json for an engine that is built directly."""
    return _runnable(_stored_spec(path))


def _stored_spec(path: Path) -> Spec:
    """The file's contents in UTF-8, however it was saved."""
    data = read_bytes(path, MAX_VOCABULARY_BYTES)
    is_plain_utf8 = data.startswith(b"{") and not data.startswith(b"{\0")
    if is_plain_utf8:
        return Spec(str(path), data, path)
    return Spec(str(path), decode(data, path).encode())


def _runnable(spec: Spec) -> Spec:
    """The contents in a version that the installed library reads, and without dropout, which skips merges at random."""
    first_key = spec.data.find(b'"dropout"')
    if first_key >= 0 and (dropout := _DROPOUT.match(spec.data, first_key)):
        spec = Spec(spec.file, spec.data[: dropout.start(1)] + b"null" + spec.data[dropout.end(1) :])
    if is_version_2(spec) and not library_compiles():
        remedy = "only tokenizers 1.x can run it, so install that"
        spec = Spec(spec.file, json.dumps(in_version_1(spec, remedy)).encode())
    return spec


def _with_own_pattern(spec: Spec, file: VocabularyFile) -> tuple[Spec, tuple[Note, ...]]:
    """Put back the model's own split pattern, where the settings still tell it and transformers saved its own.

    Qwen2's class writes its pattern over Qwen3.5's, and the converter of rank files gave Mistral's Llama 3's.
    """
    config = file.config
    if wanted := stated_pattern(file):
        setting = "pretokenize_regex in tokenizer_config.json"
        mistaken = PATTERNS["qwen2"]
    elif config.class_options.get("fix_mistral_regex") and config.model_type in _MISTRAL_TYPES:
        setting = "fix_mistral_regex in tokenizer_config.json"
        wanted = TEKKEN
        mistaken = PATTERNS["llama3"]
    elif class_of(None, config.model_type).pipeline == "qwen3.5" and _splits_by(spec, PATTERNS["qwen2"]):
        setting = "model_type in config.json"
        wanted = PATTERNS["qwen3.5"]
        mistaken = PATTERNS["qwen2"]
    else:
        return spec, ()
    if _splits_by(spec, wanted):
        return spec, ()
    disagreement = f"tokenizer.json has another split pattern than {setting} asks for"
    mended = spec.data.replace(json.dumps(mistaken).encode(), json.dumps(wanted).encode())
    if mended == spec.data:
        return spec, (Note("split_patterns_disagree", f"{disagreement}, and is used as written"),)
    text = f"{disagreement}; it is one that transformers writes on saving, so the setting is followed"
    return Spec(spec.file, mended), (Note("split_patterns_disagree", text),)


def _splits_by(spec: Spec, pattern: str) -> bool:
    """Whether the pre-tokenizer has this pattern. The file's two versions nest it differently."""
    return json.dumps(pattern) in json.dumps(section(spec, "pre_tokenizer"))


def _sides(spec: Spec) -> dict[str, str]:
    """The sides of the stored padding and truncation, which transformers takes for its defaults."""
    sides = {}
    for key in ("padding", "truncation"):
        stored = section(spec, key)
        side = str(stored.get("direction")).lower() if isinstance(stored, dict) else None
        if side in ("left", "right"):
            sides[f"{key}_side"] = side
    return sides


def _stored_pad_token(spec: Spec) -> dict[str, str]:
    """The stored padding's token, if it is a special one. The library writes "[PAD]" where it was told none."""
    padding = section(spec, "padding")
    if not isinstance(padding, dict):
        return {}
    special = [token.content for token in declared_tokens(spec) if token.special]
    return {"pad_token": padding["pad_token"]} if padding.get("pad_token") in special else {}


def is_version_2(spec: Spec) -> bool:
    """Whether it is in the version that tokenizers 1.x saves."""
    return bool(section(spec, "version") == _NEW_VERSION)


def in_version_1(spec: Spec, remedy: str) -> dict[str, Any]:
    """The contents, parsed, in the version that every library reads. `remedy` ends the error where that cannot be."""
    parsed: dict[str, Any] = parse_json(decode(spec.data, spec.file), spec.file)
    if parsed.get("version") != _NEW_VERSION:
        return parsed

    from hfload.base.formats.version2 import NotExpressible, as_version_1

    try:
        return as_version_1(parsed)
    except NotExpressible as error:
        raise FileError(f"{spec.file}: is of version 2.0 and has {error}, which 1.0 cannot express; {remedy}") from None
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise FileError(f"{spec.file}: is not laid out as version 2.0 should be ({error!r}); {REFETCH}") from None


def _roles(spec: Spec) -> dict[str, str]:
    """The named tokens that version 2.0 may state, such as {"eos_token": "</s>"}."""
    if not is_version_2(spec):
        return {}
    values = JsonObject(Path(spec.file), {"role_to_token": section(spec, "role_to_token")})
    roles = values.get("role_to_token", dict) or {}
    return {token_field(role): values.text(f"role_to_token.{role}", text) for role, text in roles.items() if text}


def section(spec: Spec, key: str) -> Any:
    """What stands under a key, parsed alone. None if nothing does, or if it is broken: the library says where.

    A token that is spelled like the key is no danger, since a number follows it.
    """
    quoted = f'"{key}"'.encode()
    found = None
    at = -1
    while found is None:  # a pattern for each key would cost more to compile than this does to run
        at = spec.data.find(quoted, at + 1)
        if at < 0:
            return None
        found = _BEFORE_A_SECTION.match(spec.data, at + len(quoted))
    for size in _SECTION_SIZES:
        text = spec.data[found.end() : found.end() + size].decode(errors="ignore")
        with suppress(ValueError, RecursionError):
            return json.JSONDecoder().raw_decode(text)[0]
    return None


def declared_tokens(spec: Spec) -> list[AddedToken]:
    """The added tokens, with the ids that the file declares. The library would number them in a row."""
    values = JsonObject(Path(spec.file), {})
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
    parsed = parse_json(decode(spec.data, spec.file), spec.file)
    remedy = f"{REFETCH}, or if it is newer than the library, upgrade tokenizers"
    if library_compiles() and isinstance(parsed, dict) and parsed.get("version") == "1.0":
        # Such as Digits before Metaspace, ByteLevel on Unigram, or an unk_token outside the vocabulary.
        remedy = f"1.x runs fewer pipelines than 0.2x, so install `tokenizers<1`; if that rejects it too, {REFETCH}"
    return FileError(f"{spec.file}: the tokenizers library rejects it ({problem}); {remedy}")
