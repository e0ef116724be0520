"""The four stages: locate the files, read each one, resolve what they say, and attach the vocabulary."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from hfload.attach import attach, open_vocabulary
from hfload.attach.adding import read_tokens
from hfload.background import importing_meanwhile
from hfload.base.formats.detect import BACKENDS
from hfload.base.segment_cache import DEFAULT_CACHE_BYTES, require_cache_bytes
from hfload.config import Config, PartialConfig, resolve
from hfload.config.readers import read, read_caller, with_base_model
from hfload.errors import ArgumentError, FileError, SourceError, TemplateError, require_choice
from hfload.families import Family
from hfload.families.vendors import vendor_format
from hfload.sources import HubOptions, ModelFiles, Source, locate

if TYPE_CHECKING:  # these bring Jinja, which `read_config` does without
    from hfload.chat.rendering import ChatTemplate
    from hfload.tokenizer import Tokenizer

Backend = Literal["tokenizers", "fastokens", "sentencepiece", "tiktoken"]
_CHAT_LAYER = "hfload.tokenizer"


def load(
    source: Source,
    *,
    revision: str | None = None,
    subfolder: str | None = None,
    token: str | bool | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    local_files_only: bool = False,
    refresh: bool = False,
    gguf_file: str | None = None,
    backend: Backend | None = None,
    family: str | Family | None = None,
    pattern: str | None = None,
    chat_template: str | Path | None = None,
    special_tokens: Mapping[str, str | None] | None = None,
    add_tokens: Iterable[str] = (),
    prompted_tools: bool = False,
    cache_bytes: int = DEFAULT_CACHE_BYTES,
) -> "Tokenizer":
    """Load a model's tokenizer and chat template. A cached branch is confirmed every five minutes.

        >>> tok = hfload.load("fixtures/sentencepiece", add_tokens=["<|im_end|>"], special_tokens={"eos": "<|im_end|>"})
        >>> tok.eos_id == tok.vocab_size - 1
        True

    Args:
        source: A hub id or address, a directory, or one vocabulary file such as a GGUF. An existing path wins.
        revision: A branch, tag or commit on the hub.
        subfolder: The folder within the repository or directory that holds the files.
        token: The hub's access token. By default the stored one; False sends none.
        cache_dir: The hub's cache, if not the standard one.
        local_files_only: Make no request, and fail if the model is not cached.
        refresh: Ask the hub for a newer commit now, and fetch damaged files again.
        gguf_file: Which GGUF file of a folder or repository to read, where they disagree. It is loaded alone.
        backend: The engine, where a model has several vocabularies. "fastokens", from the extra `fast`, gives the ids
            of "tokenizers" sooner, and takes longer to load.
        family: Special tokens or a chat format that the model's files lack: a name such as "llama3", or a `Family`.
        pattern: The split pattern of a rank file, vocab.json or GGUF: a regular expression, or a name such as "qwen2".
        chat_template: Jinja text, or a `pathlib.Path` to it, in place of the model's own.
        special_tokens: Named tokens in place of the model's own, such as {"eos": "<|im_end|>"}. None removes one.
        add_tokens: Special tokens to add. Each takes the next free id, as in transformers, unless it has one already.
            `Tokenizer.notes` says when the model's embeddings must grow.
        prompted_tools: If the template has no tools, describe them in the system text, and write calls and results in
            Hermes' tags. A template with tools of its own is left as it is.
        cache_bytes: The size of the cache for text that requests repeat. 0 turns it off.

    Raises:
        SourceError: The model cannot be found or fetched.
        FileError: A file is broken, or the files leave open how text is tokenized.
        ArgumentError: An option does not fit the model, such as a special token that its vocabulary lacks.
        TemplateError: `chat_template` is not Jinja text.
    """
    hub = HubOptions(revision, subfolder, token, cache_dir, local_files_only, refresh, gguf_file)
    new_tokens = read_tokens(add_tokens)

    # Locate and read.
    files = locate(source, hub, backend=backend)
    files, partials = _read_all(files, hub, read_caller(chat_template, special_tokens), family, backend=backend)
    # Resolve, twice: the settings say how to open the vocabulary, which then names the remaining ids.
    vocabulary = open_vocabulary(
        files,
        resolve(partials),
        backend=backend,
        family=family,
        pattern=pattern,
        new_tokens=new_tokens,
        while_building=importing_meanwhile(_CHAT_LAYER),
    )
    config = resolve([*partials, *vocabulary.defaults], vocabulary.engine.id_to_token)
    # Attach.
    engine, config = attach(vocabulary, _with_source(config, files))

    _import_chat_layer()
    from hfload.chat.rendering import template_for
    from hfload.tokenizer import Tokenizer

    config = _with_tools(config, prompted_tools)
    return Tokenizer(engine, template_for(config), config=config, cache_bytes=cache_bytes)


def fastest(tokenizer: "Tokenizer") -> "Tokenizer":
    """A loaded tokenizer on fastokens, if that is installed and takes the vocabulary; otherwise the same one.

    The ids are the same. It adds a second or so to the start, so it is for a server or a large dataset.
    """
    from hfload.base.fastokens import FastokensTokenizer
    from hfload.tokenizer import Tokenizer, chats_of

    chats = chats_of(tokenizer)
    if chats.engine.name != "tokenizers":
        return tokenizer
    try:
        engine = FastokensTokenizer.of(chats.engine)
    except (ArgumentError, FileError):
        return tokenizer
    return Tokenizer(engine, tokenizer.template, config=tokenizer.config, cache_bytes=chats.cache.limit)


def read_config(
    source: Source,
    *,
    revision: str | None = None,
    subfolder: str | None = None,
    token: str | bool | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    local_files_only: bool = False,
    refresh: bool = False,
    gguf_file: str | None = None,
    chat_template: str | Path | None = None,
    special_tokens: Mapping[str, str | None] | None = None,
) -> Config:
    """A model's settings, each with the file that it came from. No vocabulary is downloaded or opened.

    A token that the files name only by id is therefore in `Config.token_ids`, with no text.

        >>> config = hfload.read_config("fixtures/tokenizer-json")
        >>> config.eos_token, config.origin("eos_token")
        ('<|end|>', 'tokenizer_config.json')

    Args:
        source: A hub id or address, a directory, or a GGUF file.
        revision, subfolder, token, cache_dir, local_files_only, refresh, gguf_file: Where to look, as in `load`.
        chat_template, special_tokens: What outranks the files, as in `load`.

    Raises:
        SourceError: The model cannot be found or fetched.
        FileError: A settings file is broken.
    """
    hub = HubOptions(revision, subfolder, token, cache_dir, local_files_only, refresh, gguf_file)
    files = locate(source, hub, vocabulary=False)
    files, partials = _read_all(files, hub, read_caller(chat_template, special_tokens), None, vocabulary=False)
    return _with_source(resolve(partials), files)


def load_template(
    source: Source,
    *,
    revision: str | None = None,
    subfolder: str | None = None,
    token: str | bool | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    local_files_only: bool = False,
    refresh: bool = False,
    gguf_file: str | None = None,
    backend: Backend | None = None,
    family: str | Family | None = None,
    pattern: str | None = None,
    chat_template: str | Path | None = None,
    special_tokens: Mapping[str, str | None] | None = None,
    add_tokens: Iterable[str] = (),
    prompted_tools: bool = False,
    cache_bytes: int = DEFAULT_CACHE_BYTES,
) -> "ChatTemplate":
    """A model's chat template, to render chats as text.

    The vocabulary is opened only for what no other file knows: a family's format, or the text of a token that the
    template prints and the settings name by id.

        >>> template = hfload.load_template("fixtures/tokenizer-json")
        >>> template.render([{"role": "user", "content": "Hi"}], add_generation_prompt=False)
        '<|turn|>user\\nHi<|end|>\\n'

    Args:
        source: A hub id or address, a directory, or one vocabulary file.
        revision, subfolder, token, cache_dir, local_files_only, refresh, gguf_file: Where to look, as in `load`.
        chat_template, special_tokens, prompted_tools: What outranks the files, as in `load`.
        backend, family, pattern, add_tokens, cache_bytes: As in `load`, should the vocabulary be opened.

    Raises:
        SourceError: The model cannot be found or fetched.
        FileError: A file is broken.
        ArgumentError: An option has a value that `load` would refuse for any model.
    """
    _import_chat_layer()
    from hfload.chat.rendering import template_for, templates_of

    if backend is not None:
        require_choice("backend", backend, BACKENDS)
    require_cache_bytes(cache_bytes)
    new_tokens = read_tokens(add_tokens)
    hub = HubOptions(revision, subfolder, token, cache_dir, local_files_only, refresh, gguf_file)
    caller = read_caller(chat_template, special_tokens)

    files = locate(source, hub, vocabulary=False)
    files, partials = _read_all(files, hub, caller, family, vocabulary=False)
    config = resolve(partials)
    template = template_for(config)
    is_bare = family is not None or (not files.settings and files.gguf is None)
    needs_vocabulary = is_bare or templates_of(template).reads_any(config.token_ids)
    if not needs_vocabulary and config.templates:
        return template_for(_with_tools(config, prompted_tools)) if prompted_tools else template

    try:
        files = locate(source, hub, backend=backend)
        files, partials = _read_all(files, hub, caller, family, backend=backend)
        vocabulary = open_vocabulary(
            files, resolve(partials), backend=backend, family=family, pattern=pattern, new_tokens=new_tokens
        )
    except (FileError, SourceError):
        if needs_vocabulary:
            raise
        return template  # there is no template, and no vocabulary that could bring one as Mistral's files do
    config = resolve([*partials, *vocabulary.defaults], vocabulary.engine.id_to_token)
    _, config = attach(vocabulary, config)
    return template_for(_with_tools(config, prompted_tools))


def _import_chat_layer() -> None:
    """From its top, as another load's thread may be doing. Starting further down could deadlock with that."""
    import_module(_CHAT_LAYER)


def _with_tools(config: Config, prompted_tools: bool) -> Config:
    if not prompted_tools:
        return config
    from hfload.chat.rendering.prompted_tools import with_prompted_tools

    return with_prompted_tools(config)


def _read_all(
    files: ModelFiles,
    hub: HubOptions,
    caller: PartialConfig,
    family: str | Family | None,
    *,
    vocabulary: bool = True,
    backend: str | None = None,
) -> tuple[ModelFiles, list[PartialConfig]]:
    """What the caller and each file say, with a LoRA folder's base model, and any format of the vendor's."""
    files, partials = with_base_model(files, [caller, *read(files)], hub, vocabulary=vocabulary, backend=backend)
    config = resolve(partials)
    if vendors := vendor_format(config, family, partial(_plain_prompt, config)):
        partials.append(vendors)
    return files, partials


def _plain_prompt(config: Config, source: str) -> str | None:
    """What a template makes of a plain question, on a fixed day. None if it fails."""
    _import_chat_layer()
    from hfload.chat.rendering import ChatTemplate

    template = ChatTemplate(source, special_tokens=config.named_tokens)
    try:
        return template.render([{"role": "user", "content": "Hi"}], now=datetime(2026, 1, 1), on_loss="ignore")
    except TemplateError:
        return None


def _with_source(config: Config, files: ModelFiles) -> Config:
    return replace(config, source=files.source, commit=files.commit, notes=(*files.notes, *config.notes))
