"""Mistral's chat formats, which its own files name by a version and leave to its library, mistral-common.

In comes a vocabulary, with the `family=` that the caller gave, if any. Out goes the `Family` whose template gives
mistral-common's ids. It is assembled from some of the files in templates/mistral/, so that it holds only its own
version's tokens.
"""

import re
from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from typing import Any

from hfload.base.engine import Engine
from hfload.base.formats.contents import Ranks
from hfload.base.spelling import SPACE_MARK
from hfload.config import Config
from hfload.errors import ArgumentError, FileError, show
from hfload.families.family import Family, assemble_template

# The versions


@dataclass(frozen=True, kw_only=True)
class Version:
    """One version of the format. The fields that follow `tokens` become variables of the template."""

    name: str  # as a file's name or a tekken.json gives it
    files: tuple[str, ...]  # the Jinja files, in order
    tokens: tuple[str, ...] = ()  # control tokens that the vocabulary must have
    system_tokens: tuple[str, ...] = ()  # around a system message; with none, its text opens an instruction
    results_are_json: bool = False  # a tool's result stands inside JSON, so other text has to be quoted
    keeps_past_calls: bool = True  # calls and results from before the last user message are still shown
    parallel_results: bool = True  # several results may follow one message
    results_in_call_order: bool = False  # and not in the order given
    text_beside_calls: bool = False
    tools_go_first: bool = False  # before the first user message, and not the last
    part_separator: str = "\n\n"  # between two text parts of one message
    thinking_roles: tuple[str, ...] = ()
    image_roles: tuple[str, ...] = ()


V1 = Version(name="v1", files=("v1",))
V2 = Version(
    name="v2",
    files=("text", "tools-v2", "turns"),
    tokens=("[INST]", "[/INST]", "[TOOL_CALLS]", "[AVAILABLE_TOOLS]", "[TOOL_RESULTS]"),
    results_are_json=True,
    keeps_past_calls=False,
    parallel_results=False,
)
V3 = Version(
    name="v3",
    files=("text", "ids", "calls-v3", "result-v3", "turns"),
    tokens=V2.tokens,
    results_are_json=True,
    image_roles=("user",),
)
V7 = Version(
    name="v7",
    files=("text", "ids", "calls-v3", "result-v7", "turns"),
    tokens=(*V3.tokens, "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[TOOL_CONTENT]"),
    system_tokens=("[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]"),
    text_beside_calls=True,
    image_roles=("user",),
)
V11 = replace(
    V7,
    name="v11",
    files=("text", "ids", "calls-v11", "result-v7", "turns"),
    tokens=(*V7.tokens, "[ARGS]", "[CALL_ID]"),
    results_in_call_order=True,
)
V13 = Version(
    name="v13",
    files=("text", "tools-v13", "turns"),
    tokens=(*V3.tokens, *V7.system_tokens, "[ARGS]"),
    system_tokens=V7.system_tokens,
    text_beside_calls=True,
    results_in_call_order=True,
    tools_go_first=True,
    thinking_roles=("system", "assistant"),
    image_roles=("user",),
)
V15 = replace(
    V13,
    name="v15",
    files=("text", "tools-v13", "settings", "turns"),
    tokens=(*V13.tokens, "[MODEL_SETTINGS]", "[/MODEL_SETTINGS]"),
    part_separator="",
    thinking_roles=("assistant",),
    image_roles=("user", "tool"),
)
VERSIONS = {version.name: version for version in (V1, V2, V3, V7, V11, V13, V15)}

THINK_TOKENS = ("[THINK]", "[/THINK]")
IMAGE_TOKEN = "[IMG]"


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What a v15 model lets a request set. The defaults serve a vocabulary that does not say."""

    default_effort: str | None = "none"  # None: it takes no reasoning_effort
    efforts: tuple[str, ...] = ()  # the values that it takes; empty for any
    takes_json_schema: bool = False


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What varies between vocabularies of one version."""

    gap: str = ""  # the space that SentencePiece wants after each control token, where the engine does not add it
    takes_images: bool = False
    thinks: bool = False
    settings: Settings = Settings()


def family_for(version: Version, traits: Traits) -> Family:
    """The family of one version, such as "mistral-v7", with the template for a vocabulary of these traits."""
    return Family(
        name=f"mistral-{version.name}",
        legacy=False,
        special_tokens=version.tokens,
        bos_token="<s>",
        eos_token="</s>",
        prefix_tokens=("<s>",),
        chat_template=_template(version, traits),
    )


def _template(version: Version, traits: Traits) -> str:
    declared = {
        "text_part_separator": version.part_separator,
        "tool_results_are_json": version.results_are_json,
        "text_is_plain": True,
        "trims_only_spaces": True,
    }
    files = [f"mistral/{name}" for name in version.files]
    return assemble_template(declared, _variables(version, traits), files)


def _variables(version: Version, traits: Traits) -> dict[str, object]:
    """The values that the version's Jinja files read."""
    variables: dict[str, object] = {"gap": traits.gap}
    if "turns" in version.files:
        variables |= {
            "system_tokens": version.system_tokens,
            "keeps_past_calls": version.keeps_past_calls,
            "parallel_results": version.parallel_results,
            "results_in_call_order": version.results_in_call_order,
            "text_beside_calls": version.text_beside_calls,
            "tools_go_first": version.tools_go_first,
            "part_separator": version.part_separator,
            "thinking_roles": version.thinking_roles,
            "think_tokens": THINK_TOKENS if traits.thinks and version.thinking_roles else (),
            "image_roles": version.image_roles,
            "image_placeholder": IMAGE_TOKEN if traits.takes_images and version.image_roles else "",
            "settings": False,  # until settings.jinja makes it a macro
        }
    if "settings" in version.files:
        variables |= {
            "default_effort": traits.settings.default_effort or "",
            "efforts": traits.settings.efforts,
            "takes_json_schema": traits.settings.takes_json_schema,
        }
    return variables


# Which version a vocabulary needs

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
