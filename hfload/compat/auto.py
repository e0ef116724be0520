"""`AutoTokenizer`: what inference and fine-tuning scripts use of transformers' tokenizers.

It is one class with no base, and it never calls `super()`. So a subclass can list transformers' own base after it, for
`isinstance` checks, and none of that base's state is needed.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from hfload.base.engine import require_ids
from hfload.base.frame import Frame
from hfload.collate import as_tensors
from hfload.compat import chats, templates
from hfload.compat.arguments import (
    Row,
    UnsupportedAttribute,
    as_pairs,
    as_rows,
    is_batch_of_chats,
    is_batch_of_ids,
    refuse,
    take,
)
from hfload.compat.batches import BatchEncoding, Shaping, gather, padding_strategy, truncation_strategy
from hfload.compat.literal import read_literal
from hfload.compat.texts import TextEncoder, clean_up_spaces
from hfload.config.classes import class_of
from hfload.config.fields import TOKEN_FIELDS, UNSET_LENGTH, AddedToken
from hfload.edges import frame_with
from hfload.errors import ArgumentError, TokenError, choices, show
from hfload.loading import load
from hfload.sources import Source
from hfload.tokenizer import Tokenizer, chats_of

_NO_LIMIT = int(1e30)  # transformers' model_max_length when no file states one
_LOAD_OPTIONS = (
    "revision",
    "subfolder",
    "gguf_file",
    "token",
    "cache_dir",
    "local_files_only",
    "backend",
    "family",
    "pattern",
)
_WITHOUT_EFFECT = ("trust_remote_code", "use_fast")  # a model's code is never run, and there is one engine per file
_SAVED_SETTINGS = (
    "padding_side",
    "truncation_side",
    "model_max_length",
    "clean_up_tokenization_spaces",
    "split_special_tokens",
)
_SETTINGS = (*_SAVED_SETTINGS, "chat_template", "add_bos_token", "add_eos_token")


class AutoTokenizer:
    """A stand-in for transformers' tokenizers. Unlike `Tokenizer` it can be changed, as scripts expect.

    What it does not cover is an error, never passed over; docs/migrating.md has the list.

        >>> tokenizer = hfload.AutoTokenizer.from_pretrained("fixtures/wordpiece")
        >>> tokenizer.padding_side = "left"
        >>> tokenizer.batch_decode(tokenizer(["Hi", "the red fox"], padding=True).input_ids)
        ['[PAD] [PAD] [CLS] hi [SEP]', '[CLS] the red fox [SEP]']

    Args:
        tokenizer: What `hfload.load` returns. `from_pretrained` loads one for you.

    Attributes:
        hfload: That `Tokenizer`, which no change to the other attributes reaches.
        name_or_path: The hub id or the path that it was loaded from.
        chat_template: Jinja text, several texts by name, or None.
        bos_token, eos_token, pad_token, unk_token, sep_token, cls_token, mask_token: A token's text, or None. Each
            has a twin such as `pad_token_id`, as have the model's own named tokens. Setting either changes both,
            and raises `TokenError` if the vocabulary lacks the token.
        add_bos_token, add_eos_token: Whether `add_special_tokens=True` puts these around a text.
        padding_side, truncation_side: "right" or "left".
        model_max_length: The length to truncate and pad to, where a call gives no `max_length`.
        model_input_names: The keys that a call returns by default.
        clean_up_tokenization_spaces, split_special_tokens: The defaults for the arguments of those names.
        is_fast: False, since there are no offsets.
    """

    is_fast = False

    def __init__(self, tokenizer: Tokenizer) -> None:
        config = tokenizer.config
        self.hfload = tokenizer
        self._engine = chats_of(tokenizer).engine
        self._tokens: dict[str, str | None] = dict.fromkeys(TOKEN_FIELDS) | config.named_tokens
        self._compiled = templates.CompiledTemplates(tokenizer)

        self.name_or_path = config.source or ""
        self.chat_template = templates.ranked_templates(config.templates)
        self.add_bos_token = bool(self._engine.frame.prefix or config.add_bos_token)
        self.add_eos_token = bool(self._engine.frame.suffix or config.add_eos_token)
        self.padding_side = config.padding_side or "right"
        self.truncation_side = config.truncation_side or "right"
        self.model_max_length = config.model_max_length or _NO_LIMIT
        self.clean_up_tokenization_spaces = bool(config.clean_up_tokenization_spaces)
        self.split_special_tokens = bool(config.split_special_tokens)
        if config.model_input_names:
            self.model_input_names = list(config.model_input_names)
        elif class_of(config.tokenizer_class, config.model_type).token_types:
            self.model_input_names = ["input_ids", "token_type_ids", "attention_mask"]
        else:
            self.model_input_names = ["input_ids", "attention_mask"]

    def __repr__(self) -> str:
        return f"hfload.AutoTokenizer({self.name_or_path!r})"

    # Loading and saving

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Source, **kwargs: Any) -> Self:
        """Load a model's tokenizer. None of the model's code is run.

            >>> tokenizer = hfload.AutoTokenizer.from_pretrained("fixtures/tokenizer-json", pad_token="<|end|>")
            >>> tokenizer.pad_token_id == tokenizer.eos_token_id
            True

        Args:
            pretrained_model_name_or_path: A hub id, a directory or a vocabulary file.
            **kwargs: `hfload.load`'s `revision`, `subfolder`, `gguf_file`, `token`, `cache_dir`, `local_files_only`,
                `backend`, `family` and `pattern`; `force_download`, which is its `refresh`; a named token such as
                `pad_token`; or a setting such as `chat_template` or `padding_side`. `trust_remote_code` and
                `use_fast` have no effect.

        Raises:
            ArgumentError: A keyword is not supported.
            SourceError: The model cannot be found or fetched.
            FileError: One of its files is broken.
        """
        take(kwargs, _WITHOUT_EFFECT)
        options = take(kwargs, _LOAD_OPTIONS)
        tokens = take(kwargs, TOKEN_FIELDS)
        settings = take(kwargs, _SETTINGS)
        refresh = kwargs.pop("force_download", False)
        refuse("from_pretrained", kwargs)
        tokenizer = cls(load(pretrained_model_name_or_path, refresh=refresh, special_tokens=tokens, **options))
        for name, value in settings.items():
            setattr(tokenizer, name, value)
        return tokenizer

    def save_pretrained(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> tuple[str, ...]:
        """Save the tokenizer as it is now, for hfload or transformers to load, and return the files' paths.

        Every kind of vocabulary is written as a tokenizer.json. The folder's chat_template.jinja and the templates in
        additional_chat_templates/ are replaced or removed, so that none from an earlier save stays in force.

            >>> import os, tempfile
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     paths = hfload.AutoTokenizer(tok).save_pretrained(folder)
            >>> [os.path.basename(path) for path in paths]
            ['tokenizer_config.json', 'tokenizer.json', 'chat_template.jinja']

        Args:
            save_directory: The folder, which is made if need be.

        Raises:
            ArgumentError: A keyword is not supported, or a template's name cannot be a file's.
            FileError: The folder cannot be written.
        """
        from hfload.compat.export import save

        refuse("save_pretrained", kwargs)
        settings = {name: getattr(self, name) for name in (*_SAVED_SETTINGS, "model_input_names")}
        settings |= self._tokens
        added = self._engine.added.ids
        settings["additional_special_tokens"] = [token for token in self.additional_special_tokens if token in added]
        texts = templates.by_name(self.chat_template)
        paths = save(Path(save_directory), self._engine, self._frame(), settings, texts)
        return tuple(str(path) for path in paths)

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
        is_id = name.endswith("_id")
        token = self.hfload.id_to_token(value) if is_id else getattr(value, "content", value)
        if not isinstance(token, str) or self._engine.token_to_id(token) is None:
            raise TokenError(
                f"{name}={show(value)} is not in the vocabulary, and hfload adds no tokens; choose one that is"
            )
        return token

    def add_special_tokens(self, special_tokens_dict: Mapping[str, Any]) -> int:
        """Give names to tokens that the vocabulary has, and return how many were added to it, which is none.

            >>> tokenizer = hfload.AutoTokenizer(tok)
            >>> tokenizer.add_special_tokens({"pad_token": tokenizer.eos_token})
            0
            >>> tokenizer.pad_token
            '<|end|>'

        Args:
            special_tokens_dict: Each token, as text or an `AddedToken`, under a name such as "pad_token".

        Raises:
            ArgumentError: A name is not that of a named token.
            TokenError: The vocabulary lacks a token.
        """
        for name in special_tokens_dict:
            if name not in self._tokens:
                raise ArgumentError(
                    f"hfload adds no tokens, so {show(name)} cannot be set; {choices(name, self._tokens)}"
                )
        for name, token in special_tokens_dict.items():
            setattr(self, name, token)
        return 0

    @property
    def special_tokens_map(self) -> dict[str, str]:
        """The named tokens that are set.

        >>> hfload.AutoTokenizer(tok).special_tokens_map
        {'eos_token': '<|end|>', 'pad_token': '<|pad|>'}
        """
        return {name: token for name, token in self._tokens.items() if token}

    @property
    def additional_special_tokens(self) -> list[str]:
        """The tokens that the model's settings list as special, without giving them a name.

        >>> hfload.AutoTokenizer(tok).additional_special_tokens
        []
        """
        config = self.hfload.config
        named = config.named_tokens.values()
        return [token.content for token in config.special_tokens if token.content not in named]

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

    def get_vocab(self) -> dict[str, int]:
        """Every token's id, added tokens included, in a new dict.

        >>> hfload.AutoTokenizer(tok).get_vocab()["Hi"]
        344
        """
        vocab = {}
        for id in range(self._engine.base_size):
            token = self._engine.id_to_token(id)
            if token is not None:
                vocab[token] = id
        return vocab | self._engine.added.ids

    @property
    def vocab(self) -> dict[str, int]:
        """The same as `get_vocab()`. It is built on each use, so keep it in a variable.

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
            return self.hfload.id_to_token(ids)  # type: ignore[arg-type]
        skipped = self.all_special_ids if skip_special_tokens else []
        return [self._engine.id_to_token(id) for id in require_ids(ids) if id not in skipped]

    def _convert_id_to_token(self, index: int) -> str | None:
        """transformers' `generate` calls this for `stop_strings`."""
        return self.hfload.id_to_token(index)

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

    # Encoding text

    def __call__(
        self,
        text: str | Sequence[Any] | None = None,
        text_pair: str | Sequence[str] | None = None,
        text_target: str | Sequence[str] | None = None,
        *,
        add_special_tokens: bool = True,
        padding: bool | str = False,
        truncation: bool | str | None = None,
        max_length: int | None = None,
        pad_to_multiple_of: int | None = None,
        padding_side: str | None = None,
        return_tensors: str | None = None,
        return_token_type_ids: bool | None = None,
        return_attention_mask: bool | None = None,
        return_special_tokens_mask: bool = False,
        return_length: bool = False,
        split_special_tokens: bool | None = None,
        **kwargs: Any,
    ) -> BatchEncoding:
        """Encode a text, a pair of texts or a batch into `input_ids` and their masks.

            >>> hfload.AutoTokenizer(tok)(["Hi", "the red fox"], padding=True, truncation=True, max_length=2)
            {'input_ids': [[344, 480], [83, 258]], 'attention_mask': [[1, 0], [1, 1]]}

        Args:
            text: A string, or a list of strings or of pairs.
            text_pair: The second text of each pair.
            text_target: Texts whose ids are returned as `labels`, or as `input_ids` if there is no `text`.
            add_special_tokens: Put the model's tokens, such as BOS, around each text. A BOS is never doubled.
            padding: True or "longest" pads to the longest row, and "max_length" to `max_length`.
            truncation: True or "longest_first", "only_first" or "only_second" cuts to `max_length`. By default it is
                on if `max_length` is given without `padding`.
            max_length: By default, `model_max_length`.
            pad_to_multiple_of: Round the padded length up to a multiple of this.
            padding_side: "right" or "left". By default, the attribute.
            return_tensors: "np" or "pt", instead of lists.
            return_token_type_ids: Say which text of a pair each token is in. By default, as `model_input_names` says.
            return_attention_mask: Mark padding with 0. By default, as `model_input_names` says.
            return_special_tokens_mask: Mark with 1 the padding and what `add_special_tokens` put in.
            return_length: Add each row's `length`, with its padding.
            split_special_tokens: Encode text that spells a special token as plain text. By default, the attribute.

        Raises:
            ArgumentError: An argument is not supported, there is no pad token, or uneven rows make no tensor.
            TooLongError: The text that `truncation` may cut is too short to make the row fit.
            TokenError: A text is not a string of valid Unicode.
        """
        refuse("the tokenizer", kwargs)
        if text is None and text_target is None:
            raise ArgumentError("there is no text; pass a string or a list of them")
        if split_special_tokens is None:
            split_special_tokens = self.split_special_tokens
        keys = ["input_ids"]
        if self._returns("token_type_ids", return_token_type_ids):
            keys.append("token_type_ids")
        if self._returns("attention_mask", return_attention_mask):
            keys.append("attention_mask")
        if return_special_tokens_mask:
            keys.append("special_tokens_mask")
        shaping = self._shaping(padding, truncation, max_length, pad_to_multiple_of, padding_side)
        frame = self._frame()
        if not add_special_tokens:
            frame = Frame(second_type=frame.second_type)
        encoder = TextEncoder(
            tokenizer=self.hfload, frame=frame, shaping=shaping, keys=keys, split_special_tokens=split_special_tokens
        )

        def encode(firsts: Any, seconds: Any = None) -> BatchEncoding:
            rows = shaping.pad(encoder.rows(as_pairs(firsts, seconds)), self.pad_token_id)
            batch = gather(rows, not isinstance(firsts, str), return_tensors)
            if return_length:  # a list even for one text
                batch.update(as_tensors({"length": [len(row["input_ids"]) for row in rows]}, return_tensors))
            return batch

        if text is None:
            return encode(text_target)
        result = encode(text, text_pair)
        if text_target is not None:
            result["labels"] = encode(text_target)["input_ids"]
        return result

    def _returns(self, key: str, asked: bool | None) -> bool:
        """Whether a result has `key`, given its `return_...` argument."""
        return key in self.model_input_names if asked is None else asked

    def _frame(self) -> Frame:
        return frame_with(self._engine, self.hfload.config, add_bos=self.add_bos_token, add_eos=self.add_eos_token)

    def _shaping(
        self, padding: Any, truncation: Any, max_length: int | None, multiple: int | None, padding_side: str | None
    ) -> Shaping:
        """A call's arguments for truncation and padding, with the attributes where it gives none."""
        truncation = truncation_strategy(truncation, padding, max_length)
        if max_length is None and self.model_max_length < UNSET_LENGTH:
            max_length = self.model_max_length
        return Shaping(
            padding=padding_strategy(padding),
            truncation=truncation,
            max_length=max_length,
            multiple=multiple,
            padding_side=padding_side or self.padding_side,
            truncation_side=self.truncation_side,
        )

    def encode(self, text: str, text_pair: str | None = None, add_special_tokens: bool = True, **kwargs: Any) -> Any:
        """The `input_ids` of one text or pair.

            >>> hfload.AutoTokenizer(tok).encode("Hi<|end|>")
            [344, 482]

        Args:
            text: One string.
            text_pair: The second text of a pair.
            add_special_tokens: Put the model's tokens, such as BOS, around the text.
            **kwargs: As for calling the tokenizer, whose errors it also raises.

        Raises:
            ArgumentError: `text` is not one string.
        """
        if not isinstance(text, str):
            raise ArgumentError(f"text is {show(text)}; pass one string, or call the tokenizer itself for a batch")
        return self(text, text_pair, add_special_tokens=add_special_tokens, **kwargs)["input_ids"]

    def tokenize(
        self, text: str, pair: str | None = None, add_special_tokens: bool = False, **kwargs: Any
    ) -> list[str]:
        """The tokens of one text or pair, as the vocabulary spells them.

            >>> hfload.AutoTokenizer(tok).tokenize("Hi fox")
            ['Hi', 'Ġfox']

        Args:
            text: One string.
            pair: The second text of a pair.
            add_special_tokens: Put the model's tokens, such as BOS, around the text.
            **kwargs: As for `encode`, whose errors it also raises.
        """
        ids = self.encode(text, pair, add_special_tokens, **kwargs)
        return list(self.convert_ids_to_tokens(ids))

    def num_special_tokens_to_add(self, pair: bool = False) -> int:
        """How many tokens `add_special_tokens=True` adds.

            >>> hfload.AutoTokenizer.from_pretrained("fixtures/wordpiece").num_special_tokens_to_add(pair=True)
            3

        Args:
            pair: Count them for a pair of texts.
        """
        return len(self.encode("", "" if pair else None))

    def get_special_tokens_mask(
        self, token_ids_0: Sequence[int], token_ids_1: None = None, already_has_special_tokens: bool = False
    ) -> list[int]:
        """1 for each id that is in `all_special_ids`, and 0 for the others.

            >>> hfload.AutoTokenizer(tok).get_special_tokens_mask([344, 482], already_has_special_tokens=True)
            [0, 1]

        Args:
            token_ids_0: The ids of an encoded text or pair.
            token_ids_1: Must be None.
            already_has_special_tokens: Must be True.

        Raises:
            ArgumentError: One of those two is not. Encode with `return_special_tokens_mask=True` instead.
        """
        if token_ids_1 is not None or not already_has_special_tokens:
            raise ArgumentError(
                "pass one sequence and already_has_special_tokens=True, or encode with return_special_tokens_mask=True"
            )
        special = set(self.all_special_ids)
        return [int(id in special) for id in require_ids(token_ids_0)]

    def pad(
        self,
        encoded_inputs: Mapping[str, Any] | Sequence[Mapping[str, Any]],
        padding: bool | str = True,
        max_length: int | None = None,
        pad_to_multiple_of: int | None = None,
        padding_side: str | None = None,
        return_attention_mask: bool | None = None,
        return_tensors: str | None = None,
        **kwargs: Any,
    ) -> BatchEncoding:
        """Pad rows that are already encoded. As in transformers, `labels` are not padded; `Tokenizer.collate` does it.

            >>> hfload.AutoTokenizer(tok).pad([{"input_ids": [1, 2]}, {"input_ids": [3]}])
            {'input_ids': [[1, 2], [3, 480]], 'attention_mask': [[1, 1], [1, 0]]}

        Args:
            encoded_inputs: A row with `input_ids`, a list of rows, or a dict of columns.
            padding: True or "longest" pads to the longest row, and "max_length" to `max_length`.
            max_length: By default, `model_max_length`. A longer row is not cut.
            pad_to_multiple_of: Round the padded length up to a multiple of this.
            padding_side: "right" or "left". By default, the attribute.
            return_attention_mask: Give one to rows that have none. By default, as `model_input_names` says.
            return_tensors: "np" or "pt". By default, the kind that came in.

        Raises:
            ArgumentError: A row has no `input_ids`, there is no pad token, or uneven rows make no tensor.
        """
        refuse("pad", kwargs)
        given = as_rows(encoded_inputs)
        if self._returns("attention_mask", return_attention_mask):
            for row in given.rows:
                row.setdefault("attention_mask", [1] * len(row["input_ids"]))
        shaping = self._shaping(padding, "do_not_truncate", max_length, pad_to_multiple_of, padding_side)
        return gather(shaping.pad(given.rows, self.pad_token_id), given.batched, return_tensors or given.tensor_kind)

    # Decoding

    def decode(
        self,
        token_ids: Any,
        skip_special_tokens: bool = False,
        clean_up_tokenization_spaces: bool | None = None,
        **kwargs: Any,
    ) -> Any:
        """The text of some ids. A batch gives a list of texts, as in transformers 5.

            >>> hfload.AutoTokenizer(tok).decode([344, 482])
            'Hi<|end|>'

        Args:
            token_ids: One id, or a list, array or tensor of them, or a batch.
            skip_special_tokens: Leave special tokens out.
            clean_up_tokenization_spaces: Remove the spaces that a vocabulary such as BERT's puts before punctuation.
                By default, the attribute.

        Raises:
            TokenError: An id cannot be decoded, such as the -100 of `labels`.
            ArgumentError: A keyword is not supported.
        """
        refuse("decode", kwargs)
        ids: Any = token_ids.tolist() if hasattr(token_ids, "tolist") else token_ids
        if is_batch_of_ids(ids):
            return [self.decode(row, skip_special_tokens, clean_up_tokenization_spaces) for row in ids]
        if isinstance(ids, int):
            ids = [ids]
        text = self._engine.decode(ids, include_special=not skip_special_tokens)
        if clean_up_tokenization_spaces is None:
            clean_up_tokenization_spaces = self.clean_up_tokenization_spaces
        return clean_up_spaces(text, self._engine) if clean_up_tokenization_spaces else text

    def batch_decode(self, sequences: Any, skip_special_tokens: bool = False, **kwargs: Any) -> list[str]:
        """The text of each row of ids.

            >>> hfload.AutoTokenizer(tok).batch_decode([[344, 482], [335]], skip_special_tokens=True)
            ['Hi', ' fox']

        Args:
            sequences: A list, array or tensor of rows. In a flat list, each id is a row, as in transformers 4.
            skip_special_tokens: Leave special tokens out.
            **kwargs: As for `decode`, whose errors it also raises.
        """
        return [self.decode(ids, skip_special_tokens, **kwargs) for ids in sequences]

    # Chats

    def get_chat_template(self, chat_template: str | None = None, tools: Any = None) -> str:
        """The Jinja text that `apply_chat_template` would use.

            >>> tokenizer = hfload.AutoTokenizer(tok)
            >>> tokenizer.chat_template = {"default": "{{ messages }}", "tool_use": "{{ tools }}"}
            >>> tokenizer.get_chat_template(tools=[])
            '{{ tools }}'

        Args:
            chat_template: A template's name, or Jinja text, which is returned as it is.
            tools: Unless it is None, a template named "tool_use" is preferred.

        Raises:
            TemplateError: There is no template, or none of that name. transformers would render the name.
            ArgumentError: `chat_template` is not a string.
        """
        current = templates.by_name(self.chat_template)
        return templates.choose(chat_template, current, self.hfload.config.templates, has_tools=tools is not None)

    def apply_chat_template(
        self,
        conversation: Any,
        tools: Any = None,
        documents: Any = None,
        chat_template: str | None = None,
        add_generation_prompt: bool = False,
        continue_final_message: bool | str = False,
        tokenize: bool = True,
        sanitize_control_tokens: bool | None = None,
        padding: bool | str = False,
        truncation: bool = False,
        max_length: int | None = None,
        return_tensors: str | None = None,
        return_dict: bool = True,
        return_assistant_tokens_mask: bool = False,
        tokenizer_kwargs: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> Any:
        r"""Render a chat or a batch of chats exactly as transformers does, and encode it.

        Nothing is adapted to the template, and nothing checks that it printed everything. For that, use
        `tokenizer.hfload.tokenize_messages`.

            >>> chat = [{"role": "user", "content": "Hi"}]
            >>> hfload.AutoTokenizer(tok).apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
            '<|turn|>user\nHi<|end|>\n<|turn|>assistant\n'

        Args:
            conversation: A list of messages, or a list of such lists.
            tools: JSON schemas, or Python functions with docstrings.
            documents: Dicts for a template that takes documents.
            chat_template: A template's name, or Jinja text.
            add_generation_prompt: End with the header of a new reply.
            continue_final_message: Leave the last message open. A string names the field to continue.
            tokenize: Return ids. With False, return the text.
            sanitize_control_tokens: Encode the caller's text as plain text where it spells a control token. By
                default, as the model's files say, which is usually off.
            padding, truncation, max_length, return_tensors: As for calling the tokenizer.
            return_dict: Return a `BatchEncoding`. With False, return only its `input_ids`.
            return_assistant_tokens_mask: Add `assistant_masks`, with 1 for the replies' tokens. It follows the
                template's generation blocks, and is worked out if there are none.
            tokenizer_kwargs: `pad_to_multiple_of` and `padding_side`.
            **kwargs: Variables for the template, such as `enable_thinking`.

        Raises:
            TemplateError: The template is missing or broken, or it rejects the chat.
            MessageError: A message, tool or document is malformed.
            MaskError: The replies cannot be found in the prompt.
            ArgumentError: Arguments contradict each other, or one is not supported.
        """
        extra = dict(tokenizer_kwargs or {})
        shaping = self._shaping(
            padding, truncation, max_length, extra.pop("pad_to_multiple_of", None), extra.pop("padding_side", None)
        )
        refuse("apply_chat_template's tokenizer_kwargs", extra)
        needs_ids = return_assistant_tokens_mask or sanitize_control_tokens
        if (needs_ids and not tokenize) or (return_assistant_tokens_mask and not return_dict):
            raise ArgumentError(
                "masks and sanitizing work on ids; pass tokenize=True, and for a mask, return_dict=True"
            )

        model = self._compiled.get(self.get_chat_template(chat_template, tools), self.special_tokens_map)
        batched = is_batch_of_chats(conversation)
        conversations = conversation if batched else [conversation]
        requests = [
            read_literal(messages, tools, documents, kwargs, add_generation_prompt, continue_final_message)
            for messages in conversations
        ]
        if not tokenize:
            texts = [chats.render(model, request).text for request in requests]
            return texts if batched else texts[0]

        if sanitize_control_tokens is None:
            sanitize_control_tokens = self.hfload.config.sanitize_control_tokens
        rows: list[Row] = []
        for request in requests:
            row = chats.encode(
                model, request, sanitize=bool(sanitize_control_tokens), with_mask=return_assistant_tokens_mask
            )
            row = shaping.fit_row(row)
            ids = row.pop("input_ids")
            rows.append({"input_ids": ids, "attention_mask": [1] * len(ids), **row})
        result = gather(shaping.pad(rows, self.pad_token_id), batched, return_tensors)
        return result if return_dict else result["input_ids"]
