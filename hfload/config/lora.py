"""A LoRA checkpoint saved without its tokenizer: its own files go on top of its base model's."""

import functools
import os
from collections.abc import Callable
from dataclasses import replace

from hfload.config.fields import PartialConfig
from hfload.config.precedence import rank_of
from hfload.config.readers import read
from hfload.errors import SourceError
from hfload.notes import Note
from hfload.sources import HubOptions, ModelFiles, Source, locate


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
