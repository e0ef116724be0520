"""Choose one GGUF file among a folder's or a repository's: quantizations, split parts, and files with no vocabulary."""

import re
from collections.abc import Callable, Iterable
from itertools import repeat
from typing import NamedTuple

from hfload.errors import FileError, SourceError, choices
from hfload.notes import Note
from hfload.sources.gguf import TOKENS_KEY, GgufHeader

# "m-Q4_K_M.gguf", or the first piece of a file that was cut up to be joined with `cat`: "m.gguf.part1of3".
_GGUF_NAME = re.compile(r".+\.gguf(\.part0*1of\d+|-split-a)?", re.IGNORECASE)
_SPLIT_PART = re.compile(r"-\d{5}(-of-\d{5}\.gguf)$", re.IGNORECASE)
_PROJECTOR = "mmproj"  # in the name of the image encoder that comes with a model
_CALIBRATION = "imatrix"  # in the name of a quantizer's statistics, and of some models made with them
_PARALLEL_READS = 4

# Takes a file's name and, to save time, a header that is probably like its own.
ReadHeader = Callable[[str, GgufHeader | None], GgufHeader]


class GgufChoice(NamedTuple):
    """The GGUF file that supplies the vocabulary, with notes on those that were passed over."""

    name: str
    header: GgufHeader
    notes: tuple[Note, ...] = ()


def is_gguf_name(name: str) -> bool:
    return _GGUF_NAME.fullmatch(name) is not None


def first_part(name: str) -> str:
    """The part of a split model that has the metadata.

    >>> first_part("model-00002-of-00003.gguf")
    'model-00001-of-00003.gguf'
    """
    return _SPLIT_PART.sub(r"-00001\1", name)


def gguf_candidates(names: Iterable[str]) -> list[str]:
    """The GGUF files that may hold a vocabulary, going by their names.

    Large models often keep each quantization in a folder of its own. Those count when the top folder has none.

    >>> gguf_candidates(["mmproj-f16.gguf", "Q4/m-00001-of-00002.gguf", "Q4/m-00002-of-00002.gguf"])
    ['Q4/m-00001-of-00002.gguf']
    """
    models = sorted(name for name in names if is_gguf_name(name) and _PROJECTOR not in name.rpartition("/")[2].lower())
    first_parts = [name for name in models if name == first_part(name)]
    at_top = [name for name in first_parts if "/" not in name]
    if any(_CALIBRATION not in name for name in at_top):
        return at_top
    return [name for name in first_parts if name.count("/") <= 1]


def named_gguf(gguf_file: str, names: Iterable[str], source: str) -> str:
    """The file that `gguf_file=` stands for: its name, or its quantization as in llama.cpp's "owner/name:Q8_0".

    >>> named_gguf("q8_0", ["m-Q4_0.gguf", "m-Q8_0.gguf", "mmproj-Q8_0.gguf"], "acme/m")
    'm-Q8_0.gguf'
    """
    names = list(names)
    for name in (first_part(gguf_file), gguf_file):
        if name in names:
            return name
    known = [name for name in names if is_gguf_name(name)]
    quantization = re.compile(rf"[-._]{re.escape(gguf_file)}(-\d+-of-\d+)?\.gguf$", re.IGNORECASE)
    fitting = gguf_candidates(filter(quantization.search, known))
    if len(fitting) == 1:
        return fitting[0]
    remedy = choices(gguf_file, known) if known else "it has no GGUF file, so leave gguf_file out"
    raise SourceError(f"{source}: has no file {gguf_file!r}; {remedy}")


def choose_gguf(candidates: list[str], read_header: ReadHeader, source: str) -> GgufChoice:
    """The first file with a vocabulary, provided that all the others with one tokenize alike.

    A broken file beside a sound one is only a note: after `git lfs pull --include`, all but one are pointers.

    Raises:
        FileError: The files disagree, or none has a vocabulary.
    """
    headers, broken = _read_headers(candidates, read_header)
    if not headers and broken:
        raise next(iter(broken.values()))
    if not headers:
        raise _no_vocabulary(candidates, source)
    (name, header), *others = headers.items()
    for other_name, other in others:
        if keys := _differences(header, other, "tokenizer."):
            raise FileError(
                f"{source}: {name} and {other_name} disagree on {', '.join(keys)}; "
                f"pass gguf_file= with one of: {', '.join(headers)}"
            )

    notes = []
    if broken:
        text = f"{name} is used, without comparing it with these unreadable files: {', '.join(broken)}"
        notes.append(Note("gguf_unreadable", text))
    if differing := [other_name for other_name, other in others if _differences(header, other, ".context_length")]:
        text = f"context_length is {name}'s, and differs in {', '.join(differing)}; gguf_file= chooses"
        notes.append(Note("gguf_context_differs", text))
    return GgufChoice(name, header, tuple(notes))


def _read_headers(names: list[str], read_header: ReadHeader) -> tuple[dict[str, GgufHeader], dict[str, FileError]]:
    """The headers that have a vocabulary, and the errors of the files that are broken, both in the order of `names`."""
    headers: dict[str, GgufHeader] = {}
    broken: dict[str, FileError] = {}

    def attempt(name: str, like: GgufHeader | None) -> GgufHeader | FileError:
        try:
            return read_header(name, like)
        except FileError as error:
            return error

    def keep(name: str, result: GgufHeader | FileError) -> None:
        if isinstance(result, FileError):
            broken[name] = result
        elif result.count(TOKENS_KEY):
            headers[name] = result

    remaining = list(names)
    while remaining and not headers:
        name = remaining.pop(0)
        keep(name, attempt(name, None))
    if remaining:
        from concurrent.futures import ThreadPoolExecutor

        (first,) = headers.values()
        with ThreadPoolExecutor(_PARALLEL_READS) as pool:  # on the hub, each takes several round trips
            for name, result in zip(remaining, pool.map(attempt, remaining, repeat(first)), strict=True):
                keep(name, result)
    return headers, broken


def _differences(one: GgufHeader, other: GgufHeader, part_of_key: str) -> list[str]:
    keys = sorted(key for key in {*one.keys(), *other.keys()} if part_of_key in key)
    return [key for key in keys if one.entries.get(key) != other.entries.get(key)]


def _no_vocabulary(candidates: list[str], source: str) -> FileError:
    return FileError(
        f"{source}: there is no vocabulary in {', '.join(candidates)}, as in an mmproj file, an adapter or a later "
        "part of a split model; pass the language model's own file, or its first part"
    )
