"""Give a vocabulary more tokens, at the ids that transformers would give them."""

from collections.abc import Iterable
from dataclasses import replace

from hfload.base.engine import Engine
from hfload.base.inputs import require_text
from hfload.config import AddedToken, Config
from hfload.errors import ArgumentError, show
from hfload.notes import Note

_MUST_GROW = "embeddings_must_grow"


def add_tokens(
    engine: Engine, config: Config, tokens: Iterable[str | AddedToken], *, special: bool = True
) -> tuple[Engine, Config]:
    """A new engine and new settings that have these tokens too. The ones that are passed in stay as they are.

    Args:
        engine: The vocabulary so far.
        config: Its settings. The new ones list the tokens, and have a note if the model's embeddings must grow.
        tokens: Each new one takes the next free id. One that exists keeps its id, and stays special if it is.
        special: Whether the tokens that are given as text are special. An `AddedToken` says so itself.
    """
    numbered = number_tokens(engine, read_tokens(tokens, special))
    larger = with_numbered(engine, numbered)
    return larger, record_tokens(config, larger, numbered)


def read_tokens(tokens: Iterable[str | AddedToken], special: bool = True) -> list[AddedToken]:
    """The caller's tokens, checked. As in transformers, one that is not special is looked for in normalized text."""
    if isinstance(tokens, str | bytes | set | frozenset | dict) or not isinstance(tokens, Iterable):
        raise ArgumentError(f"add_tokens={show(tokens)}; pass a list of tokens, in the order of their ids")
    checked = []
    for token in tokens:
        text = token.content if isinstance(token, AddedToken) else token
        if not isinstance(text, str) or not text:
            raise ArgumentError(f"add_tokens has {show(token)}; pass each token's text, which must not be empty")
        require_text(text, f"the added token {show(text)}")
        if isinstance(token, AddedToken):
            checked.append(token)
        else:
            checked.append(AddedToken(text, special=special, normalized=not special))
    return checked


def number_tokens(engine: Engine, tokens: list[AddedToken]) -> list[AddedToken]:
    """The tokens that change the engine, each with the id that it has there, or else the next free one."""
    numbered: dict[str, AddedToken] = {}
    next_id = engine.vocab_size
    for token in tokens:
        known = engine.added.by_text.get(token.content)
        if token.content in numbered or (known and (known.special or not token.special)):
            continue
        id = engine.token_to_id(token.content)
        if id is None or engine.id_to_token(id) != token.content:  # a rank file also knows " the", spelled Ġthe
            id = next_id
            next_id += 1
        numbered[token.content] = replace(token, id=id)
    return list(numbered.values())


def with_numbered(engine: Engine, numbered: list[AddedToken]) -> Engine:
    """A new engine with these tokens. A known one becomes special by being named without its id."""
    if not numbered:
        return engine
    return engine.with_tokens([*numbered, *(AddedToken(token.content) for token in numbered if token.special)])


def record_tokens(config: Config, engine: Engine, numbered: list[AddedToken]) -> Config:
    """The settings with the tokens that the engine has just been given."""
    if not numbered:
        return config
    added = {token.content: token for token in config.added_tokens}
    special = {token.content: token for token in config.special_tokens}
    for token in numbered:
        added[token.content] = engine.added.by_text[token.content]
        if token.special:
            special.setdefault(token.content, replace(token, id=None))
    notes = config.notes
    if note := _embeddings_note(config, engine, numbered):
        notes = (*(earlier for earlier in notes if getattr(earlier, "kind", None) != _MUST_GROW), note)
    return replace(config, added_tokens=tuple(added.values()), special_tokens=tuple(special.values()), notes=notes)


def _embeddings_note(config: Config, engine: Engine, numbered: list[AddedToken]) -> Note | None:
    """Some models have spare rows, as Qwen2.5 has 151,936 for 151,665 tokens, and need no more."""
    needed = max(token.id or 0 for token in numbered) + 1
    remedy = f"resize them before use, as with model.resize_token_embeddings({engine.vocab_size})"
    if config.vocab_size:
        if needed <= config.vocab_size:
            return None
        return Note(
            _MUST_GROW,
            f"the added tokens have ids up to {needed - 1}, and the model's embeddings have {config.vocab_size} rows; "
            + remedy,
        )
    if needed <= engine.base_size:
        return None
    return Note(
        _MUST_GROW,
        f"the added tokens have ids up to {needed - 1}, and no file says how many rows the model's embeddings have; "
        f"if they have fewer than {needed}, {remedy}",
    )
