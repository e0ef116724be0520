"""The locate stage: whatever names a model becomes its files on this machine.

A hub id or address, a folder, or one vocabulary file comes in, with `HubOptions`. A `ModelFiles` goes out: a folder,
the names of the settings and vocabularies in it, and the header of a GGUF file if that is the vocabulary. Files are
chosen by their names and not opened, except for GGUF headers. `reading` has what the later stages open them with.
"""

import os
from pathlib import Path

from hfload.errors import ArgumentError, SourceError, show
from hfload.sources.files import HubOptions, ModelFiles, Needs
from hfload.sources.local import local_files, no_such_path, similar_path

__all__ = ["HubOptions", "ModelFiles", "Source", "locate"]

Source = str | os.PathLike[str]


def locate(source: Source, options: HubOptions, *, vocabulary: bool = True, backend: str | None = None) -> ModelFiles:
    """Find a model's files, and fetch from the hub those that the cache lacks. An existing path wins over a hub id.

    >>> locate("fixtures/sentencepiece", HubOptions()).vocabularies
    ('tokenizer.model',)

    Args:
        vocabulary: False fetches only the settings.
        backend: The engine whose vocabulary to fetch, where a repository has several.

    Raises:
        SourceError: There is no such path or repository, or it has no tokenizer files, or the hub cannot be asked.
        FileError: A GGUF file is broken, or several disagree.
        ArgumentError: `source` is no text or path, or contradicts `options`.
    """
    if not isinstance(source, str | os.PathLike) or not os.fspath(source):
        raise ArgumentError(f"source={show(source)} names nothing; pass a hub id, a folder or a vocabulary file")
    path = Path(os.path.expanduser(source))
    if os.path.lexists(path):
        return local_files(path, options)

    from hfload.sources.address import parse_address
    from hfload.sources.hub import HubRepo

    address = parse_address(source) if isinstance(source, str) else None
    if address is None:
        raise no_such_path(path)
    needs = Needs(vocabulary, backend, address.vocabulary_file)
    try:
        return HubRepo(address.repo, address.added_to(options), needs).files()
    except SourceError as error:
        if "/" in address.repo and (sibling := similar_path(path)):
            raise SourceError(f"{error}. Did you mean the local path {sibling}?") from error.__cause__
        raise
