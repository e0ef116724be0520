"""Write the folder of `save_pretrained`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hfload.base.as_json import as_tokenizer_json
from hfload.base.engine import Engine
from hfload.base.formats.patterns import PATTERNS
from hfload.base.frame import Frame
from hfload.base.pipeline import flatten
from hfload.config.fields import TOKEN_FIELDS
from hfload.config.readers import read_model_config
from hfload.errors import ArgumentError, FileError, warn
from hfload.sources.cache import replace_file
from hfload.sources.files import TEMPLATE_FOLDER

_DEFAULT_TEMPLATE = "chat_template.jinja"
_TOKENIZER_CLASS = "PreTrainedTokenizerFast"  # any other would have transformers 5 rebuild the pipeline
_PROCESSORS_TEMPLATE = "chat_template.json"
_FORCED_PATTERNS = {"qwen2": "qwen2", "qwen3_5": "qwen3.5", "qwen3_5_moe": "qwen3.5"}  # by model type
# Keys of tokenizer_config.json that say how to build the tokenizer from the files that it came with. The saved
# tokenizer.json has all that built in, so they would point at missing code or be applied twice.
_ABOUT_THE_OLD_FILES = (
    "auto_map",
    "backend",
    "fast_tokenizer_files",
    "files_loaded",
    "fix_mistral_regex",
    "from_slow",
    "init_inputs",
    "is_local",
    "local_files_only",
    "merges",
    "name_or_path",
    "post_processor",
    "pretokenize_regex",
    "slow_tokenizer_class",
    "tokenizer_object",
    "vocab",
    "add_special_tokens",  # transformers refuses a key that is the name of a method
)


def carried_over(others: Mapping[str, Any]) -> dict[str, Any]:
    """Of the settings that hfload has no use for, those that still hold for the saved folder."""
    return {
        key: value for key, value in others.items() if key not in _ABOUT_THE_OLD_FILES and not key.endswith("_file")
    }


def save(
    folder: Path, engine: Engine, frame: Frame, settings: dict[str, Any], templates: Mapping[str, str]
) -> list[Path]:
    """Write the vocabulary, the settings and the templates, and return their paths.

    Template files that an earlier save left are removed, since they would be loaded along with the new ones.
    """
    spec = as_tokenizer_json(engine, frame)
    settings = settings | {"tokenizer_class": _TOKENIZER_CLASS, "added_tokens_decoder": _added_tokens_decoder(spec)}
    settings |= _for_transformers_4(spec, settings)
    files = {
        folder / "tokenizer_config.json": json.dumps(settings, indent=2, ensure_ascii=False),
        folder / "tokenizer.json": json.dumps(spec, ensure_ascii=False),
    }
    for name, text in templates.items():
        files[_template_path(folder, name)] = text
    try:
        for path, text in files.items():
            replace_file(path, text.encode())
        for path in [folder / _DEFAULT_TEMPLATE, *(folder / TEMPLATE_FOLDER).glob("*.jinja")]:
            if path not in files:
                path.unlink(missing_ok=True)
    except OSError as error:
        raise FileError(
            f"{error.filename or folder}: cannot be written ({error.strerror}); pass a folder that can"
        ) from None
    _warn_if_rebuilt(folder, spec)
    if not templates and (folder / _PROCESSORS_TEMPLATE).exists():
        warn(
            f"{folder / _PROCESSORS_TEMPLATE} belongs to a processor and stays, so its template still loads; remove it"
        )
    return list(files)


def _warn_if_rebuilt(folder: Path, spec: Mapping[str, Any]) -> None:
    """For a few model types, transformers 5's `AutoTokenizer` overrules the saved class, and splits text Qwen's way.

    Nothing in the folder can prevent that. A trainer has saved the model's config.json by now.
    """
    try:
        model_type = read_model_config(folder / "config.json").model_type
    except FileError:
        return
    if not model_type or model_type not in _FORCED_PATTERNS:
        return
    patterns = [step.get("pattern") for step in flatten(spec.get("pre_tokenizer"))]
    if {"Regex": PATTERNS[_FORCED_PATTERNS[model_type]]} not in patterns:
        warn(
            f"{folder}: for a {model_type} model, transformers 5's AutoTokenizer splits text with Qwen's pattern, "
            "which this tokenizer does not use; load the folder with hfload, or with PreTrainedTokenizerFast"
        )


def _for_transformers_4(spec: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """What it must be told twice. It overwrites the pre-tokenizer's prefix space, and knows only the usual names."""
    repeated: dict[str, Any] = {}
    if (spec.get("pre_tokenizer") or {}).get("add_prefix_space"):
        repeated["add_prefix_space"] = True
    own_names = [key for key in settings if key.endswith("_token") and key not in TOKEN_FIELDS]
    if own_tokens := {name: settings[name] for name in own_names if isinstance(settings[name], str)}:
        repeated["extra_special_tokens"] = own_tokens
    return repeated


def _added_tokens_decoder(spec: Mapping[str, Any]) -> dict[str, Any]:
    """tokenizer.json's added tokens, in the form that tokenizer_config.json repeats them in."""
    decoder = {}
    for token in spec["added_tokens"]:
        decoder[str(token["id"])] = {key: value for key, value in token.items() if key != "id"}
    return decoder


def _template_path(folder: Path, name: str) -> Path:
    if Path(name).name != name:
        raise ArgumentError(f"the template name {name!r} cannot be a file's name; rename it")
    if name == "default":
        return folder / _DEFAULT_TEMPLATE
    return folder / TEMPLATE_FOLDER / f"{name}.jinja"
