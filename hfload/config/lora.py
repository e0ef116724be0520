"""A LoRA checkpoint saved without its tokenizer: its own files go on top of its base model's."""

from dataclasses import replace

from hfload.config.fields import PartialConfig
from hfload.config.readers import read
from hfload.errors import SourceError
from hfload.sources import HubOptions, ModelFiles, locate


def with_base_model(
    files: ModelFiles, partials: list[PartialConfig], hub: HubOptions, *, vocabulary: bool, backend: str | None = None
) -> tuple[ModelFiles, list[PartialConfig]]:
    base_model = next((partial.base_model for partial in partials if isinstance(partial.base_model, str)), None)
    if not base_model or files.vocabularies or (not vocabulary and "tokenizer_config.json" in files.settings):
        return files, partials
    try:
        base = locate(base_model, replace(hub, revision=None, subfolder=None), vocabulary=vocabulary, backend=backend)
    except SourceError as error:
        raise SourceError(
            f"{files.source}: is an adapter with no vocabulary, and its base model cannot be loaded: {error}"
        ) from error
    inherited = [replace(partial, file=f"{base_model}/{partial.file}", rank_as=partial.file) for partial in read(base)]
    note = f"the vocabulary comes from the adapter's base model, {base_model}"
    return replace(base, source=files.source, notes=(*files.notes, *base.notes, note)), partials + inherited
