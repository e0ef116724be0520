"""The read stage: one reader per file. None of them knows what another found."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from hfload.config.fields import ABSENT, UNSET_LENGTH, AddedToken, PartialConfig
from hfload.config.openvino import read_openvino_tokenizer
from hfload.config.values import Values
from hfload.sources import ModelFiles
from hfload.sources.names import TEMPLATE_FOLDER
from hfload.sources.reading import read_object, read_text

_SWITCHES = (
    "add_bos_token",
    "add_eos_token",
    "add_prefix_space",
    "legacy",
    "do_lower_case",
    "strip_accents",
    "tokenize_chinese_chars",
    "clean_up_tokenization_spaces",
    "split_special_tokens",
    "sanitize_control_tokens",
)
# Where models with several parts keep the language model's settings, innermost first.
_LANGUAGE_MODEL_KEYS = ("text_config", "llm_config", "llm_cfg", "language_config", "thinker_config", "decoder")


def _values(path: Path) -> Values:
    return Values(path, read_object(path))


def read_model_config(path: Path) -> PartialConfig:
    values = _values(path)
    return PartialConfig(
        file=path.name,
        tokenizer_class=values.get("tokenizer_class", str),
        model_type=values.get("model_type", str),
        **_language_model(values),
    )


def _language_model(values: Values) -> dict[str, Any]:
    fields = values.token_ids() | {"vocab_size": values.get("vocab_size", int)}
    for key in _LANGUAGE_MODEL_KEYS:
        if isinstance(inner := values.data.get(key), dict):
            nested = _language_model(Values(values.path, inner))
            stops = (*(fields.get("eos_token_id") or ()), *(nested.get("eos_token_id") or ()))
            fields = nested | {name: value for name, value in fields.items() if value not in (None, ABSENT)}
            if stops:
                fields["eos_token_id"] = tuple(dict.fromkeys(stops))
    return fields


def read_generation_config(path: Path) -> PartialConfig:
    return PartialConfig(file=path.name, **_values(path).token_ids())


def read_special_tokens_map(path: Path) -> PartialConfig:
    return PartialConfig(file=path.name, **_values(path).tokens())


def read_tokenizer_config(path: Path) -> PartialConfig:
    values = _values(path)
    fields = values.tokens() | {key: values.get(key, bool) for key in _SWITCHES}
    for key in ("padding_side", "truncation_side"):
        fields[key] = values.get(key, str)
        if fields[key] and fields[key] not in ("left", "right"):
            raise values.wrong(key, fields[key], '"left" or "right"')
    if length := values.get("model_max_length", int, float):
        fields["model_max_length"] = int(length) if 0 < length < UNSET_LENGTH else None
    if names := values.get("model_input_names", list):
        fields["model_input_names"] = tuple(values.text("model_input_names", name) for name in names)
    if (decoder := values.get("added_tokens_decoder", dict)) is not ABSENT:
        fields["added_tokens"] = tuple(_declared(values, key, token) for key, token in (decoder or {}).items())
    return PartialConfig(
        file=path.name, tokenizer_class=values.get("tokenizer_class", str), templates=values.templates(), **fields
    )


def _declared(values: Values, key: str, token: object) -> AddedToken:
    id = values.id("a key of added_tokens_decoder", int(key) if key.isdecimal() and len(key) < 20 else key)
    return values.token(f"added_tokens_decoder.{key}", token, id)


def read_added_tokens(path: Path) -> PartialConfig:
    values = _values(path)
    tokens = (
        AddedToken(values.text("a key", text), values.id(repr(text), id), special=False, normalized=True)
        for text, id in values.data.items()
    )
    return PartialConfig(file=path.name, added_tokens=tuple(tokens))


def read_processor_config(path: Path) -> PartialConfig:
    return PartialConfig(file=path.name, templates=_values(path).templates())


def read_chat_template_json(path: Path) -> PartialConfig:
    values = _values(path)
    if "chat_template" not in values.data:
        raise values.wrong("chat_template", None, "the template's text, or remove the file")
    return PartialConfig(file=path.name, templates=values.templates())


def read_template_files(folder: Path, names: list[str]) -> PartialConfig:
    """chat_template.jinja and additional_chat_templates/, which together form one set."""
    texts = {"default" if "/" not in name else Path(name).stem: read_text(folder / name) for name in names}
    return PartialConfig(file="chat_template.jinja", templates=texts)


def read_adapter_config(path: Path) -> PartialConfig:
    return PartialConfig(file=path.name, base_model=_values(path).get("base_model_name_or_path", str))


READERS: dict[str, Callable[[Path], PartialConfig]] = {
    "config.json": read_model_config,
    "generation_config.json": read_generation_config,
    "special_tokens_map.json": read_special_tokens_map,
    "tokenizer_config.json": read_tokenizer_config,
    "added_tokens.json": read_added_tokens,
    "processor_config.json": read_processor_config,
    "chat_template.json": read_chat_template_json,
    "openvino_tokenizer.xml": read_openvino_tokenizer,
    "adapter_config.json": read_adapter_config,
}


def read(files: ModelFiles) -> list[PartialConfig]:
    partials = [READERS[name](files.folder / name) for name in files.settings if name in READERS]
    if names := [name for name in files.settings if name.startswith(("chat_template.jinja", TEMPLATE_FOLDER))]:
        partials.append(read_template_files(files.folder, names))
    return partials
