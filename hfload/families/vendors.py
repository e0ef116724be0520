"""Chat formats that live in a vendor's code: which of them hfload has as templates, and where the others are kept."""

from collections.abc import Callable
from dataclasses import dataclass

from hfload.config import Config, PartialConfig
from hfload.config.precedence import CALLER, VENDOR_FORMAT, family_origin
from hfload.families.family import TEKKEN, UNVERSIONED_MISTRAL, Family, assemble_template

# Gives the prompt that a template's text makes of a plain question, or None if it fails on one.
PlainPrompt = Callable[[str], str | None]


@dataclass(frozen=True, kw_only=True)
class VendorFormat:
    """A family that brings only a chat template, since its models' files have all the rest."""

    name: str
    model_types: tuple[str, ...]  # in config.json, or as a GGUF's architecture
    files: tuple[str, ...]  # in templates/, in order
    part_separator: str  # between two text parts of one message
    arguments_as_text: str = "if broken"  # or "always", where a call's JSON is printed with the spacing that it came in
    # Whether a request that says nothing thinks. The first is the vendor's choice; a model's template may make another.
    thinking_defaults: tuple[bool, ...] = (True,)
    # Where the vendor's code only works out a variable for the model's own template: that variable, which the first
    # of `files` sets. Such a template stays, and takes the place of the other files.
    supplies: str | None = None
    # A text by which a template is known to be of another format, though it prints a plain question alike.
    foreign_text: str | None = None
    # A text in the template that the vendor ships. It tells the family where the type cannot: in a LoRA checkpoint,
    # which has a tokenizer and no config.json, and in a GGUF of an architecture that other families have too.
    own_text: str | None = None
    shared_architecture: str | None = None


_DEEPSEEK_V32 = VendorFormat(
    name="deepseek-v3.2",
    model_types=("deepseek_v32", "deepseek32"),
    files=("content", "deepseek/dsml", "deepseek/v3.2"),
    part_separator="\n\n",
    thinking_defaults=(False, True),
    foreign_text="<｜tool▁calls▁begin｜>",  # V3.2-Exp has this model type, and V3.1's format
)
_DEEPSEEK_V4 = VendorFormat(
    name="deepseek-v4",
    model_types=("deepseek_v4", "deepseek4"),
    files=("content", "deepseek/dsml", "deepseek/v4", "deepseek/v4-turns"),
    part_separator="\n\n",
    thinking_defaults=(True, False),
    foreign_text=" calls>",  # a GGUF of V4.1 may have this architecture
)
_DEEPSEEK_V41 = VendorFormat(
    name="deepseek-v4.1",
    model_types=("deepseek_v41", "deepseek41", "deepseek4"),
    files=("content", "deferred", "deepseek/dsml", "deepseek/v4.1", "deepseek/v4-turns"),
    part_separator="\n\n",
    thinking_defaults=(True, False),
)
_GPT_OSS = VendorFormat(
    name="gpt-oss",
    model_types=("gpt_oss", "gpt-oss"),
    files=("content", "tool-name", "gpt-oss/typescript", "gpt-oss/builtin-tools", "gpt-oss/harmony"),
    part_separator="",
    arguments_as_text="always",
    own_text="<|channel|>",
)
_KIMI_K25 = VendorFormat(
    name="kimi-k2.5",
    model_types=("kimi_k25",),  # K2.6 and K2.7 too, whose own templates keep more of the reasoning
    files=("kimi/typescript", "content", "kimi/k2.5"),
    part_separator="",
    arguments_as_text="always",
    supplies="tools_ts_str",
    own_text="tools_ts_str",
    shared_architecture="deepseek2",
)
_KIMI_K3 = VendorFormat(
    name="kimi-k3",
    model_types=("kimi_k3", "kimi-k3"),
    files=("content", "tool-name", "deferred", "kimi/k3"),
    part_separator="",
)
VENDOR_FORMATS = {row.name: row for row in (_DEEPSEEK_V32, _DEEPSEEK_V4, _DEEPSEEK_V41, _GPT_OSS, _KIMI_K25, _KIMI_K3)}


def vendor_format(config: Config, family: str | Family | None, plain_prompt: PlainPrompt) -> PartialConfig | None:
    """The template of the model's family, as one more file that outranks the model's own. None where that should win.

    It is used where the caller names the family. It is also used where the model's type names it, unless the model
    has a template that someone has changed, which is one that prints a plain question otherwise.
    """
    if config.origin("chat_template") == CALLER:
        return None
    own = config.chat_template
    if family:
        named = VENDOR_FORMATS.get(family) if isinstance(family, str) else None
        return _as_a_file(named, own, named.thinking_defaults[0]) if named else None

    for row in VENDOR_FORMATS.values():
        if not _is_of_family(config, row):
            continue
        if own is None:
            return _as_a_file(row, own, row.thinking_defaults[0])
        if "tool_use" in config.templates or (row.foreign_text and row.foreign_text in own):
            continue
        thinks = _default_that_agrees(row, plain_prompt(own), plain_prompt)
        if thinks is not None:
            return _as_a_file(row, own, thinks)
    return None


def _is_of_family(config: Config, row: VendorFormat) -> bool:
    model_type = _type_of(config)
    if model_type in row.model_types:
        return True
    if not row.own_text or row.own_text not in (config.chat_template or ""):
        return False
    if model_type is None:
        return config.base_model is not None
    return model_type == row.shared_architecture


def _as_a_file(row: VendorFormat, own: str | None, thinks: bool) -> PartialConfig:
    if own is not None and row.supplies and row.supplies in own:
        text = f"{_template(row, row.files[:1], thinks)}\n{own}"
    else:
        text = _template(row, row.files, thinks)
    return PartialConfig(file=family_origin(row.name), rank_as=VENDOR_FORMAT, templates={"default": text})


def _type_of(config: Config) -> str | None:
    return config.model_type or config.gguf_architecture


def _default_that_agrees(row: VendorFormat, own_prompt: str | None, plain_prompt: PlainPrompt) -> bool | None:
    """The default for thinking with which the family's template gives `own_prompt`; None if it never does."""
    for thinks in row.thinking_defaults:
        if own_prompt is not None and plain_prompt(_template(row, row.files, thinks)) == own_prompt:
            return thinks
    return None


def _template(row: VendorFormat, files: tuple[str, ...], thinks_by_default: bool) -> str:
    declared = {
        "text_part_separator": row.part_separator,
        "arguments_as_text": row.arguments_as_text,
        "text_is_plain": True,
    }
    variables = {"part_separator": row.part_separator, "thinks_by_default": thinks_by_default}
    return assemble_template(declared, variables, files)


# Formats that hfload has no template for


@dataclass(frozen=True, kw_only=True)
class Elsewhere:
    """The sentence for some models, and the signs that they are known by. Any one sign is enough."""

    sentence: str
    model_types: tuple[str, ...] = ()  # in config.json, or as a GGUF's architecture
    families: tuple[str, ...] = ()  # that the vocabulary file was recognised as
    tokens: tuple[str, ...] = ()  # among the added tokens that the settings declare


def _in_code(model: str, *model_types: str) -> Elsewhere:
    sentence = (
        f"{model} keeps its chat format in its vendor's code, which hfload does not run and has no family for; "
        "pass a Jinja version of it as chat_template="
    )
    return Elsewhere(sentence=sentence, model_types=model_types)


_PLACES = (
    _in_code("Ergo", "ergo"),
    _in_code("Inkling", "inkling", "inkling_mm_model"),
    _in_code("Inkling 2", "inkling2", "inkling2_loop"),
    _in_code("Kimi K3.1", "kimi_k31", "kimi-k31"),
    _in_code("Qwen4 MoE", "qwen4_moe"),
    Elsewhere(
        sentence=(
            "Mistral keeps its chat formats in its library, mistral-common, and this tekken.json's version or tokens "
            "fit none that hfload has; pass chat_template="
        ),
        families=(TEKKEN.name,),
    ),
    Elsewhere(
        sentence=(
            "Mistral keeps its chat formats in its library, mistral-common, and a model's tekken.json or "
            "tokenizer.model.vN says which applies; unless this is a base model, load that file, or pass "
            "family='mistral' or chat_template="
        ),
        model_types=(
            "mistral",
            "mistral3",
            "mistral4",
            "mistral_large4",
            "ministral",
            "ministral3",
            "mixtral",
            "pixtral",
            "voxtral",
        ),
        families=(UNVERSIONED_MISTRAL.name,),
        tokens=("[AVAILABLE_TOOLS]",),
    ),
)


def where_the_format_is(config: Config) -> str | None:
    """For a model with no chat template, where its format is and what to do; None if it is not known to have one.

    >>> print(where_the_format_is(Config(model_type="qwen4_moe")))
    Qwen4 MoE keeps its chat format in its vendor's code, ...
    >>> where_the_format_is(Config(model_type="gpt2")) is None
    True
    """
    origins = {setting.file for setting in config.settings.values()}
    tokens = {token.content for token in config.added_tokens}
    for place in _PLACES:
        is_recognised = any(family_origin(name) in origins for name in place.families)
        if is_recognised or _type_of(config) in place.model_types or tokens.intersection(place.tokens):
            return place.sentence
    return None
