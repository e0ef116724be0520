"""The vocabulary and the special tokens, under the names that transformers gives them."""

from collections.abc import Iterable, Mapping
from typing import Any

from hfload.base.engine import require_ids
from hfload.config.fields import TOKEN_FIELDS, AddedToken
from hfload.errors import ArgumentError, TokenError, choices, show
from hfload.tokenizer import Tokenizer


class UnsupportedAttribute(ArgumentError, AttributeError):
    """Also an AttributeError, so that `hasattr` and `getattr` with a default keep working."""


class Vocabulary:
    """`eos_token`, `eos_token_id` and their kin can be read and set. Setting one never adds a token."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokens: dict[str, str | None] = dict.fromkeys(TOKEN_FIELDS) | tokenizer.config.named_tokens
        self.hfload, self._engine = tokenizer, tokenizer._engine

    def __getattr__(self, name: str) -> Any:
        tokens = vars(self).get("_tokens", {})
        if name in tokens:
            return tokens[name]
        if name.removesuffix("_id") in tokens:
            return (token := tokens[name.removesuffix("_id")]) and self._engine.token_to_id(token)
        raise UnsupportedAttribute(f"hfload.AutoTokenizer has no {name!r}; docs/migrating.md lists what it covers")

    def __setattr__(self, name: str, value: Any) -> None:
        field = name.removesuffix("_id")
        if field not in vars(self).get("_tokens", {}):
            super().__setattr__(name, value)
            return
        token = (
            value
            if value is None
            else self.hfload.id_to_token(value)
            if name != field
            else getattr(value, "content", value)
        )
        if value is not None and (not isinstance(token, str) or self._engine.token_to_id(token) is None):
            raise TokenError(
                f"{name}={show(value)} is not in the vocabulary, and hfload adds no tokens; choose one that is"
            )
        self._tokens = self._tokens | {field: token}

    def __len__(self) -> int:
        return self._engine.vocab_size

    @property
    def vocab_size(self) -> int:
        """Without the added tokens that follow the model's own."""
        return self._engine.base_size

    @property
    def special_tokens_map(self) -> dict[str, str]:
        return {name: token for name, token in self._tokens.items() if token}

    @property
    def all_special_tokens(self) -> list[str]:
        return list(dict.fromkeys([*self.special_tokens_map.values(), *self.additional_special_tokens]))

    @property
    def additional_special_tokens(self) -> list[str]:
        named = self.hfload.config.named_tokens.values()
        return [token.content for token in self.hfload.config.special_tokens if token.content not in named]

    @property
    def all_special_ids(self) -> list[int]:
        return [id for token in self.all_special_tokens if (id := self._engine.token_to_id(token)) is not None]

    def get_added_vocab(self) -> dict[str, int]:
        return dict(self._engine.added.ids)

    def get_vocab(self) -> dict[str, int]:
        ids = range(self._engine.base_size)
        return {token: id for id in ids if (token := self._engine.id_to_token(id)) is not None} | self._engine.added.ids

    vocab = property(get_vocab)

    @property
    def added_tokens_decoder(self) -> dict[int, AddedToken]:
        return dict(sorted(self._engine.added.by_id.items()))

    def add_special_tokens(self, special_tokens_dict: Mapping[str, Any]) -> int:
        """Name tokens that the vocabulary has, as in {"pad_token": eos}. It returns how many were added: none."""
        for name in special_tokens_dict:
            if name not in self._tokens:
                raise ArgumentError(
                    f"hfload adds no tokens, so {show(name)} cannot be set; {choices(name, self._tokens)}"
                )
        for name, token in special_tokens_dict.items():
            setattr(self, name, token)
        return 0

    def _convert_id_to_token(self, index: int) -> str | None:  # `generate` calls it for stop_strings
        return self.hfload.id_to_token(index)

    def convert_tokens_to_ids(self, tokens: str | Iterable[str] | None) -> Any:
        """An unknown token gives `unk_token_id`, which may be None."""
        if not isinstance(tokens, str):
            return None if tokens is None else [self.convert_tokens_to_ids(token) for token in tokens]
        return self.unk_token_id if (id := self._engine.token_to_id(tokens)) is None else id

    def convert_ids_to_tokens(self, ids: int | Iterable[int], skip_special_tokens: bool = False) -> Any:
        if not isinstance(ids, Iterable) or getattr(ids, "ndim", 1) == 0:
            return self.hfload.id_to_token(ids)  # type: ignore[arg-type]
        skipped = self.all_special_ids if skip_special_tokens else ()
        return [self._engine.id_to_token(id) for id in require_ids(ids) if id not in skipped]

    def convert_tokens_to_string(self, tokens: Iterable[str]) -> str:
        return self._engine.decode(self.convert_tokens_to_ids(tokens), include_special=True)
