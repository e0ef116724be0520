"""The read stage: what each file says, and what the caller says. No reader knows what another found."""

import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from hfload.config.context import context_length
from hfload.config.fields import ABSENT, TOKEN_FIELDS, UNSET_LENGTH, AddedToken, Maybe, PartialConfig, token_field
from hfload.config.gguf import read_gguf
from hfload.config.images import read_image_settings
from hfload.config.openvino import read_openvino_tokenizer
from hfload.config.precedence import CALLER, rank_of
from hfload.config.values import MAX_ID, TOKEN_GROUPS, JsonObject
from hfload.errors import ArgumentError, FileError, SourceError, TemplateError, nearest, show
from hfload.notes import Note
from hfload.sources import HubOptions, ModelFiles, Source, locate
from hfload.sources.files import TEMPLATE_FOLDER
from hfload.sources.reading import read_object, read_text

# --- One reader for each file ---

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
_READ_APART = ("tokenizer_class", "model_max_length", "max_len", "chat_template", "added_tokens_decoder")
# Where models with several parts keep the language model's settings, innermost first.
_LANGUAGE_MODEL_KEYS = ("text_config", "llm_config", "llm_cfg", "language_config", "thinker_config", "decoder")


def _values(path: Path) -> JsonObject:
    return JsonObject(path, read_object(path))


def read_model_config(path: Path) -> PartialConfig:
    """config.json: the model's own settings."""
    values = _values(path)
    return PartialConfig(
        file=path.name,
        tokenizer_class=values.get("tokenizer_class", str),
        model_type=values.get("model_type", str),
        architectures=_strings(values.data.get("architectures")) or ABSENT,
        image_settings=read_image_settings(values.data),
        **_language_model(values),
    )


def _strings(value: object) -> tuple[str, ...]:
    """The strings in a list. Anything else has none."""
    return tuple(item for item in value if isinstance(item, str)) if isinstance(value, list) else ()


def _language_model(values: JsonObject) -> dict[str, Any]:
    """The ids and sizes, wherever they are nested.

    The outer level's ids and vocabulary size win, and every level's EOS ids count. The inner level's length wins.
    """
    fields = values.token_ids()
    fields["vocab_size"] = values.get("vocab_size", int)
    nested_length = None
    for key in _LANGUAGE_MODEL_KEYS:
        if not isinstance(values.data.get(key), dict):
            continue
        nested = _language_model(JsonObject(values.path, values.data[key]))
        nested_length = nested_length or nested["context_length"]
        eos_ids = (*(fields.get("eos_token_id") or ()), *(nested.get("eos_token_id") or ()))
        fields = nested | {name: value for name, value in fields.items() if value not in (None, ABSENT)}
        if eos_ids:
            fields["eos_token_id"] = tuple(dict.fromkeys(eos_ids))
    fields["context_length"] = nested_length or context_length(values.data) or ABSENT
    return fields


def read_generation_config(path: Path) -> PartialConfig:
    """generation_config.json, whose list of EOS ids is often the only whole one."""
    values = _values(path)
    stated = values.get("stop_strings", str, list) or []
    stops = tuple(values.text("stop_strings", text) for text in ([stated] if isinstance(stated, str) else stated))
    return PartialConfig(file=path.name, stop_strings=stops or ABSENT, **values.token_ids())


def read_genai_config(path: Path) -> PartialConfig:
    """ONNX Runtime GenAI's genai_config.json, which stands in for config.json and generation_config.json."""
    model = JsonObject(path, _values(path).get("model", dict) or {})
    ids = model.token_ids()
    ids.pop("bos_token_id", None)  # the exporter writes 1 for a model that has none
    return PartialConfig(
        file=path.name,
        vocab_size=model.get("vocab_size", int),
        context_length=context_length(model.data) or ABSENT,
        **ids,
    )


def read_params(path: Path) -> PartialConfig:
    """Mistral's and Meta's params.json, which stands in for config.json. Other programs' files have that name too."""
    try:
        return PartialConfig(file=path.name, context_length=context_length(read_object(path)) or ABSENT)
    except FileError as error:
        return PartialConfig(file=path.name, notes=(Note("file_unreadable", str(error)),))


def read_special_tokens_map(path: Path) -> PartialConfig:
    """special_tokens_map.json, which transformers 5 no longer writes."""
    values = _values(path)
    return PartialConfig(file=path.name, image_settings=read_image_settings(values.data), **values.tokens())


def read_tokenizer_config(path: Path) -> PartialConfig:
    """tokenizer_config.json: the arguments of a transformers tokenizer."""
    values = _values(path)
    fields = values.tokens()
    for key in _SWITCHES:
        fields[key] = values.get(key, bool)
    for key in ("padding_side", "truncation_side"):
        fields[key] = _side(values, key)
    if names := values.get("model_input_names", list):
        fields["model_input_names"] = tuple(values.text("model_input_names", name) for name in names)
    if "added_tokens_decoder" in values.data:
        decoder = values.get("added_tokens_decoder", dict) or {}
        fields["added_tokens"] = tuple(_declared_token(values, key, token) for key, token in decoder.items())
    return PartialConfig(
        file=path.name,
        tokenizer_class=values.get("tokenizer_class", str),
        model_max_length=_model_max_length(values),
        templates=values.templates(),
        class_options=_class_options(values, {*fields, *fields["other_tokens"], *_READ_APART, *TOKEN_GROUPS}),
        image_settings=read_image_settings(values.data),
        **fields,
    )


def _class_options(values: JsonObject, known: set[str]) -> dict[str, Any]:
    """The values under keys that are not `known`, as JSON gives them. BERT's `never_split` is a tuple, unless empty."""
    options = {key: value for key, value in values.data.items() if key not in known and key != "never_split"}
    if never_split := _strings(values.data.get("never_split")):
        options["never_split"] = never_split
    return options


def _side(values: JsonObject, key: str) -> Maybe[str]:
    written: Maybe[str] = values.get(key, str)
    if not isinstance(written, str):
        return written
    side = written.strip().lower()
    if side not in ("left", "right", ""):
        raise values.wrong(key, written, '"left" or "right"')
    return side


def _model_max_length(values: JsonObject) -> Maybe[int]:
    """Old files, such as dslim/bert-base-NER's, call it `max_len`."""
    key = "model_max_length" if "model_max_length" in values.data else "max_len"
    length = _as_number(values.data.get(key))
    if length is not None and type(length) not in (int, float):
        raise values.wrong(key, length, "a whole number")
    if not length:
        return ABSENT
    return int(length) if 0 < length < UNSET_LENGTH else None


def _declared_token(values: JsonObject, key: str, token: object) -> AddedToken:
    """An entry of `added_tokens_decoder`, whose keys are ids as text."""
    id = values.id("a key of added_tokens_decoder", _as_number(key))
    return values.token(f"added_tokens_decoder.{key}", token, id)


def _as_number(value: Any) -> Any:
    """A whole number that is written as text, such as "4096". Anything else is returned as it is."""
    if isinstance(value, str) and value.isdecimal() and len(value) <= len(str(MAX_ID)):
        return int(value)
    return value


def read_added_tokens(path: Path) -> PartialConfig:
    """added_tokens.json, which maps text to id and leaves it to other files to call a token special."""
    values = _values(path)
    tokens = (
        AddedToken(values.text("a key", text), values.id(repr(text), id), special=False, normalized=True)
        for text, id in values.data.items()
    )
    return PartialConfig(file=path.name, added_tokens=tuple(tokens))


def read_processor_config(path: Path) -> PartialConfig:
    """processor_config.json, of a model that also takes images or sound."""
    values = _values(path)
    return PartialConfig(file=path.name, templates=values.templates(), image_settings=read_image_settings(values.data))


def read_preprocessor_config(path: Path) -> PartialConfig:
    """preprocessor_config.json, often the only file that names the processor. Text does not need it to be sound."""
    try:
        return PartialConfig(file=path.name, image_settings=read_image_settings(read_object(path)))
    except FileError as error:
        return PartialConfig(file=path.name, notes=(Note("file_unreadable", str(error)),))


def read_chat_template_json(path: Path) -> PartialConfig:
    """chat_template.json, where some processors keep their template."""
    values = _values(path)
    if "chat_template" not in values.data:
        raise values.wrong("chat_template", None, "the template's text, or remove the file")
    return PartialConfig(file=path.name, templates=values.templates())


def read_template_files(folder: Path, names: list[str]) -> PartialConfig:
    """chat_template.jinja and additional_chat_templates/, which together form one set."""
    templates = {}
    for name in names:
        key = Path(name).stem if name.startswith(TEMPLATE_FOLDER) else "default"
        templates[key] = read_text(folder / name)
    return PartialConfig(file="chat_template.jinja", templates=templates)


def read_adapter_config(path: Path) -> PartialConfig:
    """adapter_config.json, as PEFT or mlx-lm writes it."""
    values = _values(path)
    base_model = values.get("base_model_name_or_path", str)
    if not base_model and isinstance(values.data.get("model"), str):
        base_model = values.data["model"]
    return PartialConfig(file=path.name, base_model=base_model)


READERS: dict[str, Callable[[Path], PartialConfig]] = {
    "config.json": read_model_config,
    "generation_config.json": read_generation_config,
    "genai_config.json": read_genai_config,
    "params.json": read_params,
    "special_tokens_map.json": read_special_tokens_map,
    "tokenizer_config.json": read_tokenizer_config,
    "added_tokens.json": read_added_tokens,
    "processor_config.json": read_processor_config,
    "preprocessor_config.json": read_preprocessor_config,
    "chat_template.json": read_chat_template_json,
    "openvino_tokenizer.xml": read_openvino_tokenizer,
    "adapter_config.json": read_adapter_config,
}


def read(files: ModelFiles) -> list[PartialConfig]:
    """What each of a model's files says.

    Raises:
        FileError: A file is broken, or a value in it has the wrong type.
    """
    partials = [READERS[name](files.folder / name) for name in files.settings if name in READERS]
    if names := [name for name in files.settings if name.startswith(("chat_template.jinja", TEMPLATE_FOLDER))]:
        partials.append(read_template_files(files.folder, names))
    if files.gguf:
        partials.append(read_gguf(files.gguf))
    return partials


# --- The arguments of `load` ---

_MISSPELLING_SIMILARITY = 0.9  # any name is allowed, as "image" is, unless it is this close to a usual one


def read_caller(template: str | Path | None, special_tokens: Mapping[str, str | None] | None) -> PartialConfig:
    """The caller's own template and tokens, which outrank every file.

    >>> read_caller(None, {"eos": "<|im_end|>"}).eos_token
    '<|im_end|>'
    """
    text = _template_text(template)
    tokens = _checked_tokens(special_tokens)
    usual = {name: token for name, token in tokens.items() if name in TOKEN_FIELDS}
    others = {name: token for name, token in tokens.items() if name not in TOKEN_FIELDS}
    return PartialConfig(file=CALLER, templates={"default": text} if text else {}, other_tokens=others, **usual)


def _template_text(template: object) -> str | None:
    if template is None:
        return None
    if isinstance(template, os.PathLike):
        return read_text(Path(template))
    if isinstance(template, str) and ("{{" in template or "{%" in template):
        return template
    raise TemplateError(
        f"chat_template={show(template)} is not Jinja text; pass the text itself, or a file as a pathlib.Path"
    )


def _checked_tokens(special_tokens: object) -> dict[str, Any]:
    if special_tokens is None:
        return {}
    if not isinstance(special_tokens, Mapping):
        raise ArgumentError(f"special_tokens={show(special_tokens)}; pass a dict, such as {{'eos': '<|im_end|>'}}")
    tokens = {token_field(str(name)): text for name, text in special_tokens.items()}
    for name, text in tokens.items():
        if text is not None and (not text or not isinstance(text, str)):
            raise ArgumentError(
                f"special_tokens has {show(text)} for {name}; pass the token's text, or None for no token"
            )
        if name not in TOKEN_FIELDS and (guess := nearest(name, TOKEN_FIELDS, _MISSPELLING_SIMILARITY)):
            raise ArgumentError(f"special_tokens has the unknown name {name!r}; did you mean {guess!r}?")
    return tokens


# --- A LoRA checkpoint saved without its tokenizer: its own files go on top of its base model's ---


def with_base_model(
    files: ModelFiles, partials: list[PartialConfig], hub: HubOptions, *, vocabulary: bool, backend: str | None = None
) -> tuple[ModelFiles, list[PartialConfig]]:
    """For an adapter that needs its base model: that model's files, and its settings after the adapter's own.

    Anything else is returned as it is. `vocabulary` and `backend` are as in `locate`.

    Raises:
        SourceError: The base model cannot be found.
    """
    base_model = next((partial.base_model for partial in partials if isinstance(partial.base_model, str)), None)
    has_enough = files.vocabularies or (not vocabulary and "tokenizer_config.json" in files.settings)
    if not base_model or has_enough:
        return files, partials

    options = replace(hub, revision=None, subfolder=None, gguf_file=None)
    find = functools.partial(locate, options=options, vocabulary=vocabulary, backend=backend)
    try:
        base = _locate_base(base_model, files, find)
    except SourceError as error:
        raise SourceError(
            f"{files.source}: is an adapter with no vocabulary, and its base model cannot be loaded: {error}"
        ) from error
    inherited = [
        replace(partial, file=f"{base_model}/{partial.file}", rank_as=rank_of(partial)) for partial in read(base)
    ]
    note = Note("base_model", f"the vocabulary comes from the adapter's base model, {base_model}")
    return base._replace(source=files.source, notes=(*files.notes, *base.notes, note)), partials + inherited


def _locate_base(base_model: str, adapter: ModelFiles, find: Callable[[Source], ModelFiles]) -> ModelFiles:
    """A relative path was written from where training ran, which for mlx-lm's adapters/ is the folder above."""
    try:
        return find(base_model)
    except SourceError:
        beside = adapter.folder.absolute().parent / base_model
        if adapter.commit or not os.path.isdir(beside) or beside.samefile(adapter.folder):
            raise
    return find(beside)
