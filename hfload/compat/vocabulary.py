"""`AutoTokenizer`'s tokens: naming them, adding them and looking them up."""

from collections.abc import Iterable, Mapping
from typing import Any

from hfload.attach import add_tokens
from hfload.base.engine import Engine
from hfload.base.inputs import require_ids
from hfload.compat.arguments import UnsupportedAttribute, as_added_token, as_token_list, refuse, take
from hfload.compat.derived import Derived, with_named_tokens, with_vocabulary
from hfload.config.fields import TOKEN_FIELDS, AddedToken
from hfload.errors import ArgumentError, TokenError, choices, show
from hfload.tokenizer import Tokenizer, chats_of

UNNAMED_GROUPS = ("additional_special_tokens", "extra_special_tokens")  # transformers 4's name, and 5's


class VocabularyMethods:
    """The part of `AutoTokenizer` that knows the vocabulary, and which tokens are special."""

    # transformers 5 numbers the tokens of `add_special_tokens` in the order of its keys, except for this one.
    _numbered_last: tuple[str, ...] = ("additional_special_tokens",)

    def __init__(self, tokenizer: Tokenizer) -> None:
        config = tokenizer.config
        named = config.named_tokens.values()
        self._tokens: dict[str, str | None] = dict.fromkeys(TOKEN_FIELDS) | config.named_tokens
        self._unnamed = tuple(token.content for token in config.special_tokens if token.content not in named)
        self._adopt(tokenizer)

    def _adopt(self, tokenizer: Tokenizer) -> None:
        """Work with this tokenizer from now on, and forget what was worked out from the one before."""
        self._loaded = tokenizer
        self._engine: Engine = chats_of(tokenizer).engine
        self._derived = Derived(tokenizer)

    # Named tokens. A model may have any, such as `image_token`, so they cannot be properties.

    def __getattr__(self, name: str) -> Any:
        """Read a named token, as in `eos_token`, or its id, as in `eos_token_id`."""
        field = self._token_field(name)
        if field is None:
            raise UnsupportedAttribute(f"hfload.AutoTokenizer has no {name!r}; docs/migrating.md lists what it covers")
        token = self._tokens[field]
        if name == field or not token:
            return token
        return self._engine.token_to_id(token)

    def __setattr__(self, name: str, value: Any) -> None:
        """Set a named token by its text or its id, or any other attribute as usual."""
        field = self._token_field(name)
        if field is None:
            object.__setattr__(self, name, value)
            return
        token = None if value is None else self._existing_token(name, value)
        self._tokens = self._tokens | {field: token}  # a new dict, since `copy.copy` shares the old one

    def _token_field(self, name: str) -> str | None:
        """The named token that an attribute stands for, if any: "eos_token" for `eos_token` and `eos_token_id`."""
        field = name.removesuffix("_id")
        tokens = vars(self).get("_tokens", {})  # there are none yet while it is built or unpickled
        return field if field in tokens else None

    def _existing_token(self, name: str, value: Any) -> str:
        """The text of a token that is given as an id, as text or as an `AddedToken`."""
        is_id = name.endswith(("_id", "_ids"))
        token = self._loaded.id_to_token(value) if is_id else getattr(value, "content", value)
        if not isinstance(token, str) or self._engine.token_to_id(token) is None:
            raise TokenError(
                f"{name}={show(value)} is not in the vocabulary, and setting it adds no tokens; "
                "add it with add_special_tokens, or choose one that is"
            )
        return token

    @property
    def special_tokens_map(self) -> dict[str, str]:
        """The named tokens that are set.

        >>> hfload.AutoTokenizer(tok).special_tokens_map
        {'eos_token': '<|end|>', 'pad_token': '<|pad|>'}
        """
        return {name: token for name, token in self._tokens.items() if token}

    @property
    def additional_special_tokens(self) -> list[str]:
        """The tokens that are listed as special without a name. It can be set, to tokens of the vocabulary.

        >>> hfload.AutoTokenizer(tok).additional_special_tokens
        []
        """
        return list(self._unnamed)

    @additional_special_tokens.setter
    def additional_special_tokens(self, tokens: Iterable[Any] | None) -> None:
        self._unnamed = tuple(self._existing_token("additional_special_tokens", token) for token in tokens or ())

    @property
    def additional_special_tokens_ids(self) -> list[int]:
        """The ids of `additional_special_tokens`.

        >>> hfload.AutoTokenizer(tok).additional_special_tokens_ids
        []
        """
        return list(self.convert_tokens_to_ids(self._unnamed))

    extra_special_tokens = additional_special_tokens
    extra_special_tokens_ids = additional_special_tokens_ids

    @property
    def all_special_tokens(self) -> list[str]:
        """The named tokens, then the additional ones, each once.

        >>> hfload.AutoTokenizer(tok).all_special_tokens
        ['<|end|>', '<|pad|>']
        """
        return list(dict.fromkeys([*self.special_tokens_map.values(), *self.additional_special_tokens]))

    @property
    def all_special_ids(self) -> list[int]:
        """The ids of `all_special_tokens`, leaving out any that the vocabulary lacks.

        >>> hfload.AutoTokenizer(tok).all_special_ids
        [482, 480]
        """
        ids = [self._engine.token_to_id(token) for token in self.all_special_tokens]
        return [id for id in ids if id is not None]

    # Adding tokens

    def add_tokens(self, new_tokens: Any, special_tokens: bool = False) -> int:
        """Have these tokens matched whole from now on, and return how many were not before, or have become special.

        Each takes the next free id, as in transformers, and one that the vocabulary has keeps its id. Give the model
        rows for them with `model.resize_token_embeddings(len(tokenizer))`. Each call rebuilds the engine, so pass
        many tokens at once.

            >>> tokenizer = hfload.AutoTokenizer(tok)
            >>> tokenizer.add_tokens(["<box>", "</box>"])
            2
            >>> tokenizer.encode("<box>Hi</box>")
            [489, 344, 490]

        Args:
            new_tokens: A token or a list of them, each as text or as an `AddedToken` with its matching rules.
            special_tokens: Make them special, so that `skip_special_tokens` leaves them out.

        Raises:
            ArgumentError: A token is neither text nor an `AddedToken`, or they come in a set, which has no order.
        """
        tokens = [as_added_token(token, special_tokens) for token in as_token_list(new_tokens)]
        before = self._engine.added.by_text
        engine, config = add_tokens(self._engine, self._loaded.config, [token for token in tokens if token.content])
        if engine is not self._engine:
            self._adopt(with_vocabulary(self._loaded, engine, config))
        return sum(token != before.get(text) for text, token in engine.added.by_text.items())

    def add_special_tokens(
        self, special_tokens_dict: Mapping[str, Any], replace_extra_special_tokens: bool = True, **kwargs: Any
    ) -> int:
        """Add special tokens as `add_tokens` does, give them their names, and return what that returns.

            >>> tokenizer = hfload.AutoTokenizer(tok)
            >>> tokenizer.add_special_tokens({"eos_token": "<|im_end|>", "additional_special_tokens": ["<|im_start|>"]})
            2
            >>> tokenizer.eos_token_id, len(tokenizer)
            (489, 491)

        Args:
            special_tokens_dict: Each token under a name such as "pad_token", and a list of those without a name under
                "additional_special_tokens" or "extra_special_tokens".
            replace_extra_special_tokens: That list replaces the one so far, whose tokens stay in the vocabulary. With
                False it is appended.
            **kwargs: `replace_additional_special_tokens`, as transformers 4 calls that.

        Raises:
            ArgumentError: A name is not that of a named token, or a value is no token. Nothing is added then.
        """
        replaces = kwargs.pop("replace_additional_special_tokens", replace_extra_special_tokens)
        refuse("add_special_tokens", kwargs)
        given = dict(special_tokens_dict)
        given |= take(given, self._numbered_last)
        named = {}
        unnamed = []
        in_order = []
        for name, value in given.items():
            if name in UNNAMED_GROUPS:
                tokens = [as_added_token(token, special=True) for token in as_token_list(value)]
                unnamed += [token.content for token in tokens if token.content]
            elif name in self._tokens:
                token = as_added_token("" if value is None else value, special=True)
                named[name] = token.content or None
                tokens = [token]
            else:
                known = [*self._tokens, *UNNAMED_GROUPS]
                raise ArgumentError(f"{show(name)} is not the name of a special token; {choices(name, known)}")
            in_order += tokens

        count = self.add_tokens(in_order, special_tokens=True)
        self._tokens = self._tokens | named
        self._adopt(with_named_tokens(self._loaded, named))
        kept = () if replaces and unnamed else self._unnamed
        self._unnamed = tuple(dict.fromkeys([*kept, *unnamed]))
        return count

    # The vocabulary

    def __len__(self) -> int:
        """The highest id plus one, added tokens included: the rows that an embedding needs."""
        return self._engine.vocab_size

    @property
    def vocab_size(self) -> int:
        """The size of the vocabulary without the added tokens that follow it. `len` counts those too.

        >>> tokenizer = hfload.AutoTokenizer(tok)
        >>> tokenizer.vocab_size, len(tokenizer)
        (480, 489)
        """
        return self._engine.base_size

    @property
    def max_token_id(self) -> int:
        """The highest id. vLLM checks a prompt's ids against it.

        >>> hfload.AutoTokenizer(tok).max_token_id
        488
        """
        return len(self) - 1

    @property
    def max_chars_per_token(self) -> int:
        """The length of the longest token. vLLM uses it to reject a prompt that is too long before encoding it.

        >>> hfload.AutoTokenizer(tok).max_chars_per_token >= len("<|end|>")
        True
        """
        return self._derived.longest_token

    def get_vocab(self) -> dict[str, int]:
        """Every token's id, added tokens included, in a new dict.

        >>> hfload.AutoTokenizer(tok).get_vocab()["Hi"]
        344
        """
        return dict(self._derived.vocab)

    @property
    def vocab(self) -> dict[str, int]:
        """The same as `get_vocab()`. It is copied on each use, so keep it in a variable.

        >>> hfload.AutoTokenizer(tok).vocab["Hi"]
        344
        """
        return self.get_vocab()

    def get_added_vocab(self) -> dict[str, int]:
        """The ids of the added tokens, which are matched whole before a text is split.

        >>> hfload.AutoTokenizer(tok).get_added_vocab()["<think>"]
        483
        """
        return dict(self._engine.added.ids)

    @property
    def added_tokens_encoder(self) -> dict[str, int]:
        """The same as `get_added_vocab()`.

        >>> hfload.AutoTokenizer(tok).added_tokens_encoder["<think>"]
        483
        """
        return self.get_added_vocab()

    @property
    def added_tokens_decoder(self) -> dict[int, AddedToken]:
        """The added tokens by id, each with its `content` and flags such as `special`.

        >>> hfload.AutoTokenizer(tok).added_tokens_decoder[483].content
        '<think>'
        """
        return dict(sorted(self._engine.added.by_id.items()))

    def convert_tokens_to_ids(self, tokens: str | Iterable[str] | None) -> Any:
        """A token's id, or a list of ids for several. An unknown token gives `unk_token_id`, which may be None.

            >>> hfload.AutoTokenizer(tok).convert_tokens_to_ids(["Hi", "no such token"])
            [344, None]

        Args:
            tokens: As the vocabulary spells them. None gives None.
        """
        if tokens is None:
            return None
        if not isinstance(tokens, str):
            return [self.convert_tokens_to_ids(token) for token in tokens]
        id = self._engine.token_to_id(tokens)
        return self.unk_token_id if id is None else id

    def convert_ids_to_tokens(self, ids: int | Iterable[int], skip_special_tokens: bool = False) -> Any:
        """An id's token as the vocabulary spells it, or a list for several. An unknown id gives None.

            >>> hfload.AutoTokenizer(tok).convert_ids_to_tokens([344, 482])
            ['Hi', '<|end|>']

        Args:
            ids: One id, or a list, array or tensor of them.
            skip_special_tokens: Leave `all_special_ids` out of a list.

        Raises:
            TokenError: An id is not a whole number.
        """
        if not isinstance(ids, Iterable) or getattr(ids, "ndim", None) == 0:  # a tensor of one id looks iterable
            return self._loaded.id_to_token(ids)  # type: ignore[arg-type]
        skipped = self.all_special_ids if skip_special_tokens else []
        return [self._engine.id_to_token(id) for id in require_ids(ids) if id not in skipped]

    def _convert_id_to_token(self, index: int) -> str | None:
        """transformers' `generate` calls this for `stop_strings`."""
        return self._loaded.id_to_token(index)

    def convert_tokens_to_string(self, tokens: Iterable[str]) -> str:
        """The text that tokens stand for, special ones included.

            >>> hfload.AutoTokenizer(tok).convert_tokens_to_string(["Hi", "Ġfox"])
            'Hi fox'

        Args:
            tokens: As `tokenize` returns them.

        Raises:
            TokenError: A token is unknown, and the model has no `unk_token`.
        """
        return self._engine.decode(self.convert_tokens_to_ids(tokens), include_special=True)
