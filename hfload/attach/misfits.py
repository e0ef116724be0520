"""What a model's settings say that does not fit its vocabulary."""

from collections.abc import Iterator

from hfload.base.engine import Engine
from hfload.config import Config
from hfload.config.precedence import CALLER
from hfload.errors import ArgumentError, nearest
from hfload.notes import Note


def misfits(config: Config, engine: Engine) -> list[Note]:
    """A note for each misfit in the files. The caller's own is an ArgumentError."""
    return [*_missing_tokens(config, engine), *_odd_eos_ids(config, engine), *_stale_ids(config, engine)]


def _missing_tokens(config: Config, engine: Engine) -> Iterator[Note]:
    for name, token in config.named_tokens.items():
        if engine.token_to_id(token) is not None:
            continue
        if config.origin(name) == CALLER:
            guess = nearest(token, engine.added.ids)
            remedy = f"did you mean {guess!r}?" if guess else "name a token that is, or pass it in add_tokens too"
            raise ArgumentError(f"special_tokens: {token!r} is not in the vocabulary; {remedy}")
        yield Note(
            "token_not_in_vocabulary",
            f"{name} {token!r}, from {config.origin(name)}, is not in the vocabulary and has no id",
        )
    for name, id in config.token_ids.items():
        yield Note("token_not_in_vocabulary", f"{name}_id {id}, from {config.origin(name)}, is not in the vocabulary")


def _odd_eos_ids(config: Config, engine: Engine) -> Iterator[Note]:
    for id in config.eos_token_ids:
        if id in engine.added.by_id or id in config.token_ids.values():
            continue
        word = engine.id_to_token(id)
        if word is None:
            yield Note("token_not_in_vocabulary", f"EOS id {id} is not in the vocabulary")
        else:
            yield Note("eos_is_ordinary", f"EOS id {id} is the ordinary token {word!r}, and may be stale")


def _stale_ids(config: Config, engine: Engine) -> Iterator[Note]:
    """One note, however many there are: a vocabulary that was extended can shift hundreds."""
    stale = [token for token in config.added_tokens if engine.added.ids[token.content] != token.id]
    if not stale:
        return
    first = stale[0]
    text = (
        f"{first.content!r} has id {engine.added.ids[first.content]} in the vocabulary, which overrides the declared "
        f"{first.id}"
    )
    if len(stale) > 1:
        text += f"; {len(stale)} added tokens in all have such stale ids"
    yield Note("stale_token_ids", text)
