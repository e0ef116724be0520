"""Differences in which tokens two models have, and in what each is for."""

import re
from collections.abc import Iterator, Set

from hfload.checking.model import Model
from hfload.checking.results import Difference, quoted
from hfload.errors import first_few

_FILLER = re.compile(r"\[PAD\d+\]")  # llama.cpp's converter gives each spare row of the embeddings such a token
_LOOKS_SPECIAL = re.compile(r"<[|｜].*[|｜]>|<unused\d+>|<pad>|<mask>")  # to that converter
_NAMED_AS_A_STOP = re.compile(r"<.*(?:end|eo[tm]|return|call).*>", re.IGNORECASE)
_MOST_LISTED = 4
_NONE = "none"


def unlike_ids(a: Model, b: Model) -> list[int]:
    """The ids that stand for different things. Formats may spell one token differently, as "▁a" and " a"."""
    ordinary = range(max(a.engine.base_size, b.engine.base_size))
    added = sorted(id for id in {*a.engine.added.by_id, *b.engine.added.by_id} if id not in ordinary)
    return [id for id in (*ordinary, *added) if not is_same_token(a, b, id)]


def is_same_token(a: Model, b: Model, id: int) -> bool:
    """Whether an id stands for the same thing in both, by its spelling or by its bytes."""
    first = _token(a, id)
    second = _token(b, id)
    if first == second:
        return True
    if first is None or second is None or not (a.engine.decodes_bytes and b.engine.decodes_bytes):
        return False
    return a.engine.pieces()[id] == b.engine.pieces()[id]


def _token(model: Model, id: int) -> str | None:
    token = model.engine.id_to_token(id)
    return None if not token or _FILLER.fullmatch(token) else token


def vocabulary(a: Model, b: Model) -> Iterator[Difference]:
    """Ids that the two give different tokens, then those that only one has."""
    changed = []
    only_a = []
    only_b = []
    for id in unlike_ids(a, b):
        if _token(b, id) is None:
            only_a.append(id)
        elif _token(a, id) is None:
            only_b.append(id)
        else:
            changed.append(id)
    groups = {"they have different tokens": changed, "only A has a token": only_a, "only B has a token": only_b}
    for what, ids in groups.items():
        if ids:
            where = "1 id" if len(ids) == 1 else f"{len(ids):,} ids"
            yield Difference("vocabulary", f"{what} at {where}", _spelled(a, ids[0]), _spelled(b, ids[0]), ids[0])


def _spelled(model: Model, id: int) -> str:
    token = _token(model, id)
    return _NONE if token is None else quoted(token)


def _all_named(model: Model, ids: Set[int]) -> str:
    return first_few([model.named(id) for id in sorted(ids)], _MOST_LISTED) or _NONE


def special_tokens(a: Model, b: Model) -> Iterator[Difference]:
    """Tokens that both have and only one calls special, so that only one leaves them out of decoded text."""
    only_a = _special_only_in(a, b)
    only_b = _special_only_in(b, a)
    if not only_a and not only_b:
        return
    summary = "some tokens are special in only one of them"
    expected = _is_gguf_marking(a, b, only_a) and _is_gguf_marking(b, a, only_b)
    if expected:
        summary = "llama.cpp's converter makes a token special if it looks like one"
    yield Difference("special_tokens", summary, _all_named(a, only_a), _all_named(b, only_b), expected=expected)


def _special_only_in(model: Model, other: Model) -> set[int]:
    ids = model.engine.added.special_ids - other.engine.added.special_ids
    return {id for id in ids if _token(model, id) and is_same_token(model, other, id)}


def _is_gguf_marking(model: Model, other: Model, ids: Set[int]) -> bool:
    """Whether these are added tokens of the original, such as Qwen's <|fim_prefix|>, that a GGUF calls special."""
    if not ids:
        return True
    is_export = model.is_gguf and not other.is_gguf
    return is_export and ids <= other.engine.added.by_id.keys() and _all_match(_LOOKS_SPECIAL, model, ids)


def _all_match(pattern: re.Pattern[str], model: Model, ids: Set[int]) -> bool:
    return all(pattern.fullmatch(model.engine.id_to_token(id) or "") for id in ids)


def named_token(a: Model, b: Model) -> Iterator[Difference]:
    """BOS, EOS and padding. Formats differ in whether they name an unused BOS or padding, so those count if both do."""
    for name in ("bos", "eos", "pad"):
        first = getattr(a.tokenizer, f"{name}_id")
        second = getattr(b.tokenizer, f"{name}_id")
        if first == second or (name != "eos" and None in (first, second)):
            continue
        in_a = _NONE if first is None else a.named(first)
        in_b = _NONE if second is None else b.named(second)
        yield Difference("named_token", f"{name}_token differs", in_a, in_b)


def stop_ids(a: Model, b: Model) -> Iterator[Difference]:
    """Where generation stops: in hfload, and failing that in programs that go by the files alone."""
    first = a.tokenizer.stop_ids
    second = b.tokenizer.stop_ids
    summary = "generation stops at different tokens"
    if first == second and not (a.is_gguf or b.is_gguf):
        first = a.listed_stops
        second = b.listed_stops
        summary = "their files list different stop tokens"
    if first == second:
        return
    expected = _adds_gguf_stops(a, b) or _adds_gguf_stops(b, a)
    if expected:
        summary = "llama.cpp also stops at some tokens because of their names"
    yield Difference("stop_ids", summary, _all_named(a, first), _all_named(b, second), expected=expected)


def _adds_gguf_stops(export: Model, original: Model) -> bool:
    """Whether a GGUF has all the original's stops, and further ones such as SmolLM2's <|endoftext|>."""
    if not export.is_gguf or original.is_gguf or not export.tokenizer.stop_ids > original.tokenizer.stop_ids:
        return False
    further = export.tokenizer.stop_ids - original.tokenizer.stop_ids
    return export.tokenizer.eos_id not in further and _all_match(_NAMED_AS_A_STOP, export, further)
