"""Write the folder of `save_pretrained`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hfload.base.engine import Engine
from hfload.base.frame import Frame
from hfload.compat.tokenizer_json import as_tokenizer_json
from hfload.errors import ArgumentError, FileError
from hfload.sources.names import TEMPLATE_FOLDER

_DEFAULT_TEMPLATE = "chat_template.jinja"
_TOKENIZER_CLASS = "PreTrainedTokenizerFast"  # any other would have transformers 5 rebuild the pipeline


def save(
    folder: Path, engine: Engine, frame: Frame, settings: dict[str, Any], templates: Mapping[str, str]
) -> list[Path]:
    """Write the vocabulary, the settings and the templates, and return their paths.

    Template files that an earlier save left are removed, since they would be loaded along with the new ones.
    """
    spec = as_tokenizer_json(engine, frame)
    settings = settings | {"tokenizer_class": _TOKENIZER_CLASS, "added_tokens_decoder": _added_tokens_decoder(spec)}
    files = {
        folder / "tokenizer_config.json": json.dumps(settings, indent=2, ensure_ascii=False),
        folder / "tokenizer.json": json.dumps(spec, ensure_ascii=False),
    }
    for name, text in templates.items():
        files[_template_path(folder, name)] = text
    try:
        for path, text in files.items():
            _replace(path, text)
        for path in [folder / _DEFAULT_TEMPLATE, *(folder / TEMPLATE_FOLDER).glob("*.jinja")]:
            if path not in files:
                path.unlink(missing_ok=True)
    except OSError as error:
        raise FileError(
            f"{error.filename or folder}: cannot be written ({error.strerror}); pass a folder that can"
        ) from None
    return list(files)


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


def _replace(path: Path, text: str) -> None:
    """Replace a file whole, and never through a link, which may lead into the hub's cache."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    partial.write_text(text, encoding="utf-8", newline="\n")
    partial.replace(path)
