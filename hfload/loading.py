"""The four stages: locate, read, resolve, attach."""

import os
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from hfload.attach import attach
from hfload.chat.segments import DEFAULT_CACHE_BYTES
from hfload.config import Config, PartialConfig, resolve
from hfload.config.fields import TOKEN_FIELDS, token_field
from hfload.config.precedence import CALLER
from hfload.config.readers import read
from hfload.errors import ArgumentError, SourceError, TemplateError, nearest, show
from hfload.families import Family
from hfload.sources import HubOptions, ModelFiles, Source, locate
from hfload.sources.reading import read_text

if TYPE_CHECKING:
    from hfload.chat.template import ChatTemplate
    from hfload.tokenizer import Tokenizer

Backend = Literal["tokenizers", "sentencepiece", "tiktoken"]


def load(
    source: Source,
    *,
    revision: str | None = None,
    subfolder: str | None = None,
    token: str | bool | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    local_files_only: bool = False,
    refresh: bool = False,
    backend: Backend | None = None,
    family: str | Family | None = None,
    pattern: str | None = None,
    chat_template: str | Path | None = None,
    special_tokens: Mapping[str, str | None] | None = None,
    cache_bytes: int = DEFAULT_CACHE_BYTES,
) -> "Tokenizer":
    """Load a hub id, a directory or one vocabulary file. A cached hub model loads with no request."""
    hub = HubOptions(revision, subfolder, token, cache_dir, local_files_only, refresh)
    files, partials = _gather(
        source, hub, _caller_config(chat_template, special_tokens), vocabulary=True, backend=backend
    )
    with _importing("hfload.tokenizer"):
        attached = attach(files, partials, backend, family, pattern)
    from hfload.tokenizer import Tokenizer

    config = _stamp(attached.config, files)
    return Tokenizer(
        attached.engine, _template_of(config), config=config, cache_bytes=cache_bytes, _frame=attached.frame
    )


def read_config(
    source: Source,
    *,
    revision: str | None = None,
    subfolder: str | None = None,
    token: str | bool | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    local_files_only: bool = False,
    refresh: bool = False,
    chat_template: str | Path | None = None,
    special_tokens: Mapping[str, str | None] | None = None,
) -> Config:
    """The resolved settings. It neither downloads nor opens a vocabulary."""
    hub = HubOptions(revision, subfolder, token, cache_dir, local_files_only, refresh)
    files, partials = _gather(source, hub, _caller_config(chat_template, special_tokens), vocabulary=False)
    return _stamp(resolve(partials), files)


def load_template(source: Source, *, family: str | Family | None = None, **options: Any) -> "ChatTemplate":
    """The chat template, with `read_config`'s options. It opens the vocabulary only for what no other file knows."""
    config = read_config(source, **options)
    if family is not None or (not config.settings and not os.path.isdir(source)):
        return load(source, family=family, **options).template
    template = _template_of(config)
    default = (
        template._set.program(template._set.default[0])
        if not config.templates or "default" in config.templates
        else None
    )
    printed = {name for name in config.token_ids for found in config.templates.values() if name in found.text}
    if printed and (default is None or printed & default.names):
        return load(source, **options).template
    return template


def _gather(
    source: Source, hub: HubOptions, caller: PartialConfig, *, vocabulary: bool, backend: str | None = None
) -> tuple[ModelFiles, list[PartialConfig]]:
    files = locate(source, hub, vocabulary=vocabulary, backend=backend)
    partials = [caller, *read(files)]
    base_model = next((partial.base_model for partial in partials if isinstance(partial.base_model, str)), None)
    if not base_model or files.vocabularies or (not vocabulary and "tokenizer_config.json" in files.settings):
        return files, partials
    # A LoRA checkpoint saved without its tokenizer: its own files go on top of its base model's.
    try:
        base = locate(base_model, replace(hub, revision=None, subfolder=None), vocabulary=vocabulary, backend=backend)
    except SourceError as error:
        raise SourceError(
            f"{files.source}: is an adapter with no vocabulary, and its base model cannot be loaded: {error}"
        ) from error
    inherited = [replace(partial, file=f"{base_model}/{partial.file}", rank_as=partial.file) for partial in read(base)]
    note = f"the vocabulary comes from the adapter's base model, {base_model}"
    return replace(base, source=files.source, notes=(*files.notes, *base.notes, note)), partials + inherited


def _caller_config(template: str | Path | None, special_tokens: Mapping[str, str | None] | None) -> PartialConfig:
    if isinstance(template, os.PathLike):
        template = read_text(Path(template))
    elif template is not None and (not isinstance(template, str) or not ("{{" in template or "{%" in template)):
        raise TemplateError(
            f"chat_template={show(template)} is not Jinja text; pass the text itself, or a file as a pathlib.Path"
        )
    if special_tokens is not None and not isinstance(special_tokens, Mapping):
        raise ArgumentError(f"special_tokens={show(special_tokens)}; pass a dict, such as {{'eos': '<|im_end|>'}}")
    tokens: dict[str, Any] = {token_field(str(name)): text for name, text in (special_tokens or {}).items()}
    for name, text in tokens.items():
        if text is not None and (not text or not isinstance(text, str)):
            raise ArgumentError(
                f"special_tokens has {show(text)} for {name}; pass the token's text, or None for no token"
            )
        if name not in TOKEN_FIELDS and (guess := nearest(name, TOKEN_FIELDS, 0.9)):
            raise ArgumentError(f"special_tokens has the unknown name {name!r}; did you mean {guess!r}?")
    named = {name: tokens.pop(name) for name in TOKEN_FIELDS if name in tokens}
    return PartialConfig(file=CALLER, templates={"default": template} if template else {}, other_tokens=tokens, **named)


def _stamp(config: Config, files: ModelFiles) -> Config:
    return replace(config, source=files.source, commit=files.commit, notes=(*files.notes, *config.notes))


@contextmanager
def _importing(module: str) -> Iterator[None]:
    """Import Jinja and the chat layer on another core, while the vocabulary is built outside the interpreter's lock."""
    thread = None if module in sys.modules else threading.Thread(target=import_module, args=(module,))
    with suppress(RuntimeError):  # no thread can be started; the import then happens afterwards
        if thread:
            thread.start()
    try:
        yield
    finally:
        if thread and thread.ident:
            thread.join()


def _template_of(config: Config) -> "ChatTemplate":
    from hfload.chat.template import ChatTemplate

    return ChatTemplate(config.templates, special_tokens=config.named_tokens)
