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
from hfload.base.segment_cache import DEFAULT_CACHE_BYTES
from hfload.config import Config, resolve
from hfload.config.caller import read_caller
from hfload.config.lora import with_base_model
from hfload.config.readers import read
from hfload.families import Family
from hfload.sources import HubOptions, ModelFiles, Source, locate

if TYPE_CHECKING:
    from hfload.chat.rendering.template import ChatTemplate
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
    files = locate(source, hub, backend=backend)
    partials = [read_caller(chat_template, special_tokens), *read(files)]
    files, partials = with_base_model(files, partials, hub, vocabulary=True, backend=backend)
    with _importing("hfload.tokenizer"):
        engine, config = attach(files, partials, resolve(partials), backend, family, pattern)
    from hfload.tokenizer import Tokenizer

    return Tokenizer(engine, _template_of(config), config=_stamp(config, files), cache_bytes=cache_bytes)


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
    files = locate(source, hub, vocabulary=False)
    partials = [read_caller(chat_template, special_tokens), *read(files)]
    files, partials = with_base_model(files, partials, hub, vocabulary=False)
    return _stamp(resolve(partials), files)


def load_template(
    source: Source,
    *,
    backend: Backend | None = None,
    family: str | Family | None = None,
    pattern: str | None = None,
    **options: Any,
) -> "ChatTemplate":
    """The chat template, with `load`'s options. It opens the vocabulary only for what no other file knows."""
    config = read_config(source, **options)
    template, is_bare = _template_of(config), family is not None or os.path.isfile(os.path.expanduser(source))
    if is_bare or template._set.prints_any(config.token_ids):
        return load(source, backend=backend, family=family, pattern=pattern, **options).template
    return template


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
    from hfload.chat.rendering.template import ChatTemplate

    return ChatTemplate(config.templates, special_tokens=config.named_tokens)
