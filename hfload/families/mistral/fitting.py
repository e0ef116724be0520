"""Find which version of Mistral's format a vocabulary needs, and fit that version to it."""

import re
from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from typing import Any

from hfload.base.engine import Engine
from hfload.base.formats.contents import Ranks
from hfload.base.spelling import SPACE_MARK
from hfload.config import Config
from hfload.errors import ArgumentError, FileError, show
from hfload.families.family import Family
from hfload.families.mistral.versions import (
    IMAGE_TOKEN,
    THINK_TOKENS,
    V1,
    V3,
    V7,
    V15,
    VERSIONS,
    Settings,
    Traits,
    Version,
    family_for,
)

ANY_VERSION = "mistral"
_NAMED_VERSIONS = {f"mistral-{name}": version for name, version in VERSIONS.items()}
MISTRAL_NAMES = (ANY_VERSION, *_NAMED_VERSIONS)

# tokenizer.model.v3, or tokenizer.model.v7m1 for a model that takes images.
_VERSIONED_NAME = re.compile(r"\.model\.(?P<version>v\d+)(?P<images>m\d+)?$")


@dataclass(frozen=True, kw_only=True)
class Vocabulary:
    """What a vocabulary shows of the format that it needs."""

    file: str
    tokens: Container[str]  # its control tokens
    stated_version: str | None  # in its name, or in a tekken.json's config
    traits: Traits


# Stands in for a vocabulary that cannot be opened before the family's tokens are known.
UNOPENED = Vocabulary(file="the vocabulary", tokens=(), stated_version=None, traits=Traits())


def describe_tekken(ranks: Ranks) -> Vocabulary:
    """A tekken.json states its version, whether the model takes images, and a v15 model's settings."""
    tokens = {token.content for token in ranks.special_tokens}
    stated = ranks.tekken_settings
    traits = Traits(
        takes_images=IMAGE_TOKEN in tokens and bool(stated.get("image") or stated.get("multimodal")),
        thinks=tokens.issuperset(THINK_TOKENS),
        settings=_read_settings(stated.get("model_settings_builder"), ranks.file),
    )
    return Vocabulary(file=ranks.file, tokens=tokens, stated_version=ranks.tekken_version, traits=traits)


def describe_pieces(engine: Engine, config: Config) -> Vocabulary:
    """A SentencePiece model states its version in its name alone: v2's and v3's can be the same bytes."""
    named = _VERSIONED_NAME.search(engine.file)
    engine_adds_space = bool(config.legacy) and config.add_prefix_space is not False
    traits = Traits(
        gap="" if engine_adds_space else " ",
        takes_images=bool(named and named["images"]) and IMAGE_TOKEN in engine.added.ids,
    )
    version = named["version"] if named else None
    return Vocabulary(file=engine.file, tokens=engine.added.ids, stated_version=version, traits=traits)


def describe_conversion(engine: Engine) -> Vocabulary:
    """A conversion, such as a tokenizer.json, states nothing, and has only its tokens to go by."""
    tokens = engine.added.ids
    traits = Traits(
        gap=" " if _needs_written_space(engine) else "",
        takes_images="[IMG_END]" in tokens and IMAGE_TOKEN in tokens,
        thinks=all(token in tokens for token in THINK_TOKENS),
    )
    return Vocabulary(file=engine.file, tokens=tokens, stated_version=None, traits=traits)


def named_family(name: str, vocabulary: Vocabulary) -> Family:
    """The family for `family=name`, which is one of `MISTRAL_NAMES`."""
    version = _version_of(vocabulary) if name == ANY_VERSION else _NAMED_VERSIONS[name]
    return family_for(version, vocabulary.traits)


def stated_family(vocabulary: Vocabulary, config: Config) -> Family | None:
    """The family of a file that states its version, for a caller who named none. None if it is no version of ours.

    It brings no template to a model that has one, where it could be chosen for requests with tools.
    """
    version = VERSIONS.get(vocabulary.stated_version or "")
    if version is None or not all(token in vocabulary.tokens for token in ("<s>", "</s>", *version.tokens)):
        return None
    family = family_for(version, vocabulary.traits)
    return replace(family, chat_template=None) if config.templates else family


def has_mistral_tokens(vocabulary: Vocabulary) -> bool:
    """Whether it has the control tokens that every version since v2 has."""
    return all(token in vocabulary.tokens for token in ("<s>", "</s>", *V3.tokens))


def _version_of(vocabulary: Vocabulary) -> Version:
    """The version that the file states, or else the only one that its control tokens allow."""
    stated = vocabulary.stated_version
    if stated in VERSIONS:
        return VERSIONS[stated]
    if stated is not None:
        raise ArgumentError(
            f"{vocabulary.file}: is of Mistral's version {show(stated)}, and family='mistral' has "
            f"{', '.join(VERSIONS)}; pass chat_template= instead"
        )
    if "[MODEL_SETTINGS]" in vocabulary.tokens:
        return V15
    if "[ARGS]" in vocabulary.tokens:
        raise ArgumentError(
            f"{vocabulary.file}: has the tokens of both Mistral's v11 and its v13; load the model's tekken.json, "
            "which says which it is, or pass family='mistral-v11' or family='mistral-v13'"
        )
    if "[SYSTEM_PROMPT]" in vocabulary.tokens:
        return V7
    if "[INST]" in vocabulary.tokens:
        return V3
    return V1


def _needs_written_space(engine: Engine) -> bool:
    """Whether it was converted from SentencePiece, and adds no space of its own to one that follows a control token.

    A conversion with `legacy` does add one: it reads "</s> a" as </s>, ▁, ▁a.
    """
    if engine.token_to_id(SPACE_MARK) is None:
        return False
    spelled = "".join(engine.id_to_token(token_id) or "" for token_id in engine.encode("</s> a"))
    return not spelled.endswith(f"{SPACE_MARK}{SPACE_MARK}a")


def _read_settings(builder: Any, file: str) -> Settings:
    """Read a tekken.json's `model_settings_builder`, which looks like this:

    {"reasoning_effort": {"default": "none", "values": ["none", "high"], ...}, "json_schema": null}
    """
    if builder is None:
        return Settings(default_effort=None)
    if isinstance(builder, Mapping) and isinstance(effort := builder.get("reasoning_effort") or {}, Mapping):
        default = effort.get("default")
        values = effort.get("values") or []
        are_texts = isinstance(values, list) and all(isinstance(value, str) for value in values)
        if isinstance(default, str | None) and are_texts:
            takes_json_schema = builder.get("json_schema") is not None
            return Settings(default_effort=default, efforts=tuple(values), takes_json_schema=takes_json_schema)
    raise FileError(
        f"{file}: model_settings_builder is {show(builder)}; make its reasoning_effort an object with a text for "
        "'default' and a list of texts for 'values'"
    )
