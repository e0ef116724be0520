"""`AutoTokenizer`: what inference and fine-tuning scripts use of transformers' tokenizers.

It never calls `super()`, so `hfload.transformers` can list transformers' own base after it, and none of that base's
state is needed.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self

from hfload.attach import add_tokens
from hfload.base.engine import Engine
from hfload.base.frame import Frame, still_needed
from hfload.base.inputs import require_ids
from hfload.compat import chats, torchtune
from hfload.compat.arguments import (
    CallOptions,
    Row,
    UnsupportedAttribute,
    as_added_token,
    as_pairs,
    as_rows,
    as_token_list,
    is_batch_of_chats,
    is_batch_of_ids,
    open_tokenizer,
    refuse,
    take,
)
from hfload.compat.chats import by_name, ranked_templates, read_literal
from hfload.compat.derived import Derived, with_named_tokens, with_vocabulary
from hfload.compat.texts import (
    BatchEncoding,
    Shaping,
    TextEncoder,
    clean_up_spaces,
    gather,
    padding_strategy,
    text_of_tokens,
    truncation_strategy,
    with_tensors,
)
from hfload.config.classes import class_of
from hfload.config.fields import TOKEN_FIELDS, UNSET_LENGTH, AddedToken
from hfload.edges import frame_with
from hfload.errors import ArgumentError, TokenError, choices, show, warn
from hfload.sources import Source
from hfload.tokenizer import Tokenizer, chats_of

UNNAMED_GROUPS = ("additional_special_tokens", "extra_special_tokens")  # transformers 4's name, and 5's
_NO_LIMIT = int(1e30)  # transformers' model_max_length when no file states one
_SAVED_SETTINGS = (
    "padding_side",
    "truncation_side",
    "model_max_length",
    "model_input_names",
    "clean_up_tokenization_spaces",
    "split_special_tokens",
)
_SAVED_IF_SET = ("sanitize_control_tokens", "chat_control_tokens", "response_template")
_SETTINGS = (*_SAVED_SETTINGS, *_SAVED_IF_SET, "chat_template", "add_bos_token", "add_eos_token", "max_seq_len")


class AutoTokenizer:
    """A stand-in for transformers' tokenizers. Unlike `Tokenizer` it can be changed, as scripts expect.

    What it does not cover is an error, never passed over; docs/migrating.md has the list. For code that checks
    `isinstance`, as TRL's trainers do, import it from `hfload.transformers`.

        >>> tokenizer = hfload.AutoTokenizer.from_pretrained("fixtures/wordpiece")
        >>> tokenizer.padding_side = "left"
        >>> tokenizer.batch_decode(tokenizer(["Hi", "the red fox"], padding=True).input_ids)
        ['[PAD] [PAD] [CLS] hi [SEP]', '[CLS] the red fox [SEP]']

    Args:
        tokenizer: What `hfload.load` returns. `from_pretrained` loads one for you.

    Attributes:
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
        pad_token_type_id: What `token_type_ids` are padded with.
        sanitize_control_tokens: The default for that argument of `apply_chat_template`: True, unless the files say no.
        chat_control_tokens: Added tokens that it escapes too, besides those that give a chat its structure.
        response_template: transformers' description of a reply, or None. It is saved; hfload's parser needs none.
        max_seq_len: Where `tokenize_messages` cuts a chat for torchtune, or None.
        additional_stop_token_ids: None. SGLang reads and sets it.
        is_fast: False, since there is no `backend_tokenizer` and there are no word ids.
    """

    is_fast = False
    sanitize_control_tokens = True  # not saved until it is set, since transformers would then escape more than we do
    additional_stop_token_ids: set[int] | None = None
    _batch_type: ClassVar[type[BatchEncoding]] = BatchEncoding
    pad_token_type_id = 0  # hides the read-only property of transformers' base, where that is mixed in
    # transformers 5 numbers the tokens of `add_special_tokens` in the order of its keys, except for this one.
    _numbered_last: tuple[str, ...] = ("additional_special_tokens",)
    # Where the files declare no class, transformers 5 gives DistilBERT the class of BERT, which returns type ids.
    _class_must_be_declared = True

    def __init__(self, tokenizer: Tokenizer) -> None:
        config = tokenizer.config
        named = config.named_tokens.values()
        self._tokens: dict[str, str | None] = dict.fromkeys(TOKEN_FIELDS) | config.named_tokens
        self._unnamed = tuple(token.content for token in config.special_tokens if token.content not in named)
        self._adopt(tokenizer)

        defaults = class_of(config.tokenizer_class, config.model_type)
        self.add_bos_token = bool(self._engine.frame.prefix or config.add_bos_token)
        self.add_eos_token = bool(self._engine.frame.suffix or config.add_eos_token)
        self.padding_side = config.padding_side or defaults.padding_side
        self.pad_token_type_id = defaults.pad_token_type_id
        self.truncation_side = config.truncation_side or "right"
        self.model_max_length = config.model_max_length or _NO_LIMIT
        self.clean_up_tokenization_spaces = bool(config.clean_up_tokenization_spaces)
        self.split_special_tokens = bool(config.split_special_tokens)
        hides_types = defaults.hides_token_types and (config.tokenizer_class or not self._class_must_be_declared)
        if config.model_input_names:
            self.model_input_names = list(config.model_input_names)
        elif defaults.token_types and not hides_types:
            self.model_input_names = ["input_ids", "token_type_ids", "attention_mask"]
        else:
            self.model_input_names = ["input_ids", "attention_mask"]

        self._other_settings = deepcopy(dict(config.class_options))
        self.name_or_path = config.source or ""
        self.chat_template = ranked_templates(config.templates)
        if config.sanitize_control_tokens is not None:
            self.sanitize_control_tokens = config.sanitize_control_tokens
        self.chat_control_tokens: list[str] | None = self._other_settings.pop("chat_control_tokens", None)
        self.response_template: dict[str, Any] | None = self._other_settings.pop("response_template", None)
        self.max_seq_len: int | None = None

    def __repr__(self) -> str:
        return f"hfload.AutoTokenizer({self.name_or_path!r})"

    @property
    def hfload(self) -> Tokenizer:
        """The `Tokenizer` behind this one, with `from_pretrained`'s arguments and the tokens that were added since.

        Assigning to an attribute does not reach it. After `chat_template` has been assigned, reading it warns of that.

        >>> hfload.AutoTokenizer(tok).hfload.encode("Hi")
        [344]
        """
        if self.chat_template != ranked_templates(self._loaded.config.templates):
            warn(
                "tokenizer.hfload keeps the template that it was loaded with, not the one assigned to "
                "tokenizer.chat_template; pass chat_template= to from_pretrained instead"
            )
        return self._loaded

    def _adopt(self, tokenizer: Tokenizer) -> None:
        """Work with this tokenizer from now on, and forget what was worked out from the one before."""
        self._loaded = tokenizer
        self._engine: Engine = chats_of(tokenizer).engine
        self._derived = Derived(tokenizer)

    def _current(self) -> Tokenizer:
        """A `Tokenizer` with the template, the named tokens and the frame as they are now."""
        return self._derived.changed(by_name(self.chat_template), self._tokens, self._frame())

    # Loading and saving

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Source, **kwargs: Any) -> Self:
        """Load a model's tokenizer. None of the model's code is run.

            >>> tokenizer = hfload.AutoTokenizer.from_pretrained("fixtures/tokenizer-json", pad_token="<|end|>")
            >>> tokenizer.pad_token_id == tokenizer.eos_token_id
            True

        Args:
            pretrained_model_name_or_path: A hub id, a directory or a vocabulary file.
            **kwargs: `hfload.load`'s `revision`, `subfolder`, `gguf_file`, `token`, `cache_dir` (or `download_dir`),
                `local_files_only`, `backend`, `family` and `pattern`; `force_download`, which is its `refresh`; a
                setting such as `chat_template` or `padding_side`; a named token such as `pad_token`, or
                `additional_special_tokens`, which are added if they are new. `trust_remote_code` and `use_fast` have
                no effect.

        Raises:
            ArgumentError: A keyword is not supported.
            SourceError: The model cannot be found or fetched.
            FileError: One of its files is broken.
        """
        settings = take(kwargs, _SETTINGS)
        groups = take(kwargs, UNNAMED_GROUPS)
        tokenizer = cls(open_tokenizer(pretrained_model_name_or_path, kwargs))
        for name, group in groups.items():
            if isinstance(group, Mapping):  # tokens with names of the model's own, such as "image_token"
                tokenizer._tokens = tokenizer._tokens | dict.fromkeys(group)
                tokenizer.add_special_tokens(group)
            else:
                tokenizer.add_special_tokens({name: group})
        for name, value in settings.items():
            setattr(tokenizer, name, value)
        if settings.keys() & {"chat_template", "add_bos_token", "add_eos_token"}:
            tokenizer._adopt(tokenizer._current())
        return tokenizer

    def save_pretrained(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> tuple[str, ...]:
        """Save the tokenizer as it is now, for hfload or transformers to load, and return the files' paths.

        Every kind of vocabulary is written as a tokenizer.json, and the keys of tokenizer_config.json that hfload has
        no use for are carried over. The folder's chat_template.jinja and the templates in additional_chat_templates/
        are replaced or removed, so that none from an earlier save stays in force.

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
        from hfload.compat.export import carried_over, save

        refuse("save_pretrained", kwargs)
        settings = carried_over(self._other_settings)
        settings |= {name: getattr(self, name) for name in _SAVED_SETTINGS}
        settings |= {name: getattr(self, name) for name in _SAVED_IF_SET if vars(self).get(name) not in (None, {})}
        settings |= self._tokens
        settings["additional_special_tokens"] = [token for token in self._unnamed if token in self._engine.added.ids]
        texts = by_name(self.chat_template)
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
            tokens: As `tokenize` returns them. One that the vocabulary lacks is read in the same spelling.
        """
        return text_of_tokens(list(tokens), self._engine)

    # Encoding text

    def __call__(
        self,
        text: str | Sequence[Any] | Mapping[str, Any] | None = None,
        text_pair: str | Sequence[str] | None = None,
        text_target: str | Sequence[str] | None = None,
        text_pair_target: str | Sequence[str] | None = None,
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
        return_offsets_mapping: bool = False,
        return_length: bool = False,
        split_special_tokens: bool | None = None,
        **kwargs: Any,
    ) -> BatchEncoding:
        """Encode a text, a pair of texts or a batch into `input_ids` and their masks.

            >>> hfload.AutoTokenizer(tok)(["Hi", "the red fox"], padding=True, truncation=True, max_length=2)
            {'input_ids': [[344, 480], [83, 258]], 'attention_mask': [[1, 0], [1, 1]]}

        Args:
            text: A string, or a list of strings or of pairs. A dict with "messages" is a sample of torchtune's, and
                comes back with `tokenize_messages`' "tokens" and "mask" in their place; it takes only `inference=`.
            text_pair: The second text of each pair.
            text_target: Texts whose ids are returned as `labels`, or as `input_ids` if there is no `text`.
            text_pair_target: The second text of each of those.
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
            return_offsets_mapping: Add `offset_mapping`: each token's start and end in its text, or (0, 0).
            return_length: Add each row's `length`, with its padding.
            split_special_tokens: Encode text that spells a special token as plain text. By default, the attribute.

        Raises:
            ArgumentError: An argument is not supported, there is no pad token, or uneven rows make no tensor.
            TooLongError: The text that `truncation` may cut is too short to make the row fit.
            TokenError: A text is not a string of valid Unicode, or its offsets are asked for and would not be exact.
        """
        if isinstance(text, Mapping):
            return self._batch_type(self._tokenize_sample(text, kwargs))
        max_target_length = kwargs.pop("max_target_length", None)
        refuse("the tokenizer", kwargs)
        if text is None and text_target is None:
            raise ArgumentError("there is no text; pass a string or a list of them")
        options = CallOptions(
            add_special_tokens=add_special_tokens,
            padding=padding,
            truncation=truncation,
            max_length=max_length,
            pad_to_multiple_of=pad_to_multiple_of,
            padding_side=padding_side,
            return_tensors=return_tensors,
            return_token_type_ids=return_token_type_ids,
            return_attention_mask=return_attention_mask,
            return_special_tokens_mask=return_special_tokens_mask,
            return_offsets_mapping=return_offsets_mapping,
            return_length=return_length,
            split_special_tokens=split_special_tokens,
        )
        if text_target is None:
            return self._encode_texts(text, text_pair, options)
        target_options = replace(options, max_length=max_target_length or max_length)
        targets = self._encode_texts(text_target, text_pair_target, target_options)
        if text is None:
            return targets
        result = self._encode_texts(text, text_pair, options)
        result["labels"] = targets["input_ids"]
        return result

    def _encode_texts(self, text: Any, text_pair: Any, options: CallOptions) -> BatchEncoding:
        encoder = self._encoder(options)
        rows = encoder.rows(as_pairs(text, text_pair))
        return self._batch(rows, encoder.shaping, options, batched=not isinstance(text, str))

    def _encoder(self, options: CallOptions) -> TextEncoder:
        """What makes a call's rows, with the attributes where the call is silent."""
        wanted = {
            "input_ids": True,
            "token_type_ids": self._returns("token_type_ids", options.return_token_type_ids),
            "attention_mask": self._returns("attention_mask", options.return_attention_mask),
            "special_tokens_mask": options.return_special_tokens_mask,
            "offset_mapping": options.return_offsets_mapping,
        }
        frame = self._frame()
        if not options.add_special_tokens:
            frame = Frame(second_type=frame.second_type)
        splits = self.split_special_tokens if options.split_special_tokens is None else options.split_special_tokens
        return TextEncoder(
            tokenizer=self._loaded,
            frame=frame,
            shaping=self._shaping(options),
            keys=[key for key, is_wanted in wanted.items() if is_wanted],
            split_special_tokens=splits,
        )

    def _batch(self, rows: list[Row], shaping: Shaping, options: CallOptions, *, batched: bool) -> BatchEncoding:
        """Pad the rows, and give them the shape that the call asks for."""
        rows = shaping.pad(rows, self.pad_token_id, self.pad_token_type_id)
        columns = gather(rows, batched or options.return_tensors is not None)
        if options.return_length:  # a list even for one text
            columns["length"] = [len(row["input_ids"]) for row in rows]
        return self._batch_type(with_tensors(columns, options.return_tensors))

    def _returns(self, key: str, asked: bool | None) -> bool:
        """Whether a result has `key`, given its `return_...` argument."""
        return key in self.model_input_names if asked is None else asked

    def _frame(self) -> Frame:
        """What goes around a text. A BOS or an EOS that is switched on is the one that is named now."""
        config = self._loaded.config
        bos = self._tokens["bos_token"]
        eos = self._tokens["eos_token"]
        if bos != config.bos_token or eos != config.eos_token:
            config = replace(config, bos_token=bos, eos_token=eos)
        return frame_with(self._engine, config, add_bos=self.add_bos_token, add_eos=self.add_eos_token)

    def _shaping(self, options: CallOptions) -> Shaping:
        """A call's arguments for truncation and padding, with the attributes where it gives none."""
        max_length = options.max_length
        if max_length is None and self.model_max_length < UNSET_LENGTH:
            max_length = self.model_max_length
        return Shaping(
            padding=padding_strategy(options.padding),
            truncation=truncation_strategy(options.truncation, options.padding, options.max_length),
            max_length=max_length,
            multiple=options.pad_to_multiple_of,
            padding_side=options.padding_side or self.padding_side,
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
            **kwargs: As for calling the tokenizer, whose errors it also raises. Or torchtune's `add_bos` and
                `add_eos`, alone, which ask for those tokens where the model has them.

        Raises:
            ArgumentError: `text` is not one string.
        """
        if not isinstance(text, str):
            raise ArgumentError(f"text is {show(text)}; pass one string, or call the tokenizer itself for a batch")
        if edges := take(kwargs, ("add_bos", "add_eos")):
            refuse("encode with add_bos or add_eos", {"text_pair": text_pair, **kwargs})
            return self._encode_with_edges(text, **edges)
        return self(text, text_pair, add_special_tokens=add_special_tokens, **kwargs)["input_ids"]

    def _encode_with_edges(self, text: str, add_bos: bool = True, add_eos: bool = True) -> list[int]:
        """As torchtune's tokenizers encode. Its datasets ask even Qwen, which has none, for a BOS."""
        ids = self(text, add_special_tokens=False)["input_ids"]
        prefix = self._engine.frame.prefix
        if not prefix and self.bos_token_id is not None:
            prefix = (self.bos_token_id,)
        if add_bos:
            ids[:0] = still_needed(prefix, ids)
        if add_eos and self.eos_token_id is not None:
            ids.append(self.eos_token_id)
        return list(ids)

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
        frame = self._frame()
        if pair:
            return len(frame.prefix) + len(frame.middle) + len(frame.pair_suffix)
        return len(frame.prefix) + len(frame.suffix)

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
        options = CallOptions(
            padding=padding, max_length=max_length, pad_to_multiple_of=pad_to_multiple_of, padding_side=padding_side
        )
        rows = self._shaping(options).pad(given.rows, self.pad_token_id, self.pad_token_type_id)
        return self._batch_type(with_tensors(gather(rows, given.batched), return_tensors or given.tensor_kind))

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
            **kwargs: `spaces_between_special_tokens`, which SGLang passes. As in transformers, it has no effect.

        Raises:
            TokenError: An id cannot be decoded, such as the -100 of `labels`.
            ArgumentError: A keyword is not supported.
        """
        kwargs.pop("spaces_between_special_tokens", None)
        refuse("decode", kwargs)
        ids: Any = token_ids.tolist() if hasattr(token_ids, "tolist") else token_ids
        if is_batch_of_ids(ids):
            return [self.decode(row, skip_special_tokens, clean_up_tokenization_spaces) for row in ids]
        if isinstance(ids, int):
            ids = [ids]
        text = self._engine.decode(self._decodable(ids), include_special=not skip_special_tokens)
        if clean_up_tokenization_spaces is None:
            clean_up_tokenization_spaces = self.clean_up_tokenization_spaces
        return clean_up_spaces(text, self._engine) if clean_up_tokenization_spaces else text

    def _decodable(self, ids: Iterable[int]) -> Iterable[int]:
        """The ids to hand to the engine, which raises for any that it lacks."""
        return ids

    def batch_decode(
        self,
        sequences: Any,
        skip_special_tokens: bool = False,
        clean_up_tokenization_spaces: bool | None = None,
        **kwargs: Any,
    ) -> list[str]:
        """The text of each row of ids.

            >>> hfload.AutoTokenizer(tok).batch_decode([[344, 482], [335]], skip_special_tokens=True)
            ['Hi', ' fox']

        Args:
            sequences: A list, array or tensor of rows. In a flat list, each id is a row, as in transformers 4.
            skip_special_tokens, clean_up_tokenization_spaces, **kwargs: As for `decode`, whose errors it also raises.
        """
        return [self.decode(ids, skip_special_tokens, clean_up_tokenization_spaces, **kwargs) for ids in sequences]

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
        current = by_name(self.chat_template)
        return chats.choose_template(chat_template, current, self._loaded.config, has_tools=tools is not None)

    def apply_chat_template(
        self,
        conversation: Any = None,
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
            conversation: A list of messages, or a list of such lists. vLLM calls it `messages`, which works too.
            tools: JSON schemas, or Python functions with docstrings.
            documents: Dicts for a template that takes documents.
            chat_template: A template's name, or Jinja text.
            add_generation_prompt: End with the header of a new reply.
            continue_final_message: Leave the last message open. A string names the field to continue.
            tokenize: Return ids. With False, return the text.
            sanitize_control_tokens: Encode the caller's text as plain text where it spells a control token. It
                is on wherever ids are returned, unless the attribute is False. Pass False for transformers' ids.
            padding, truncation, max_length, return_tensors: As for calling the tokenizer.
            return_dict: Return a `BatchEncoding`. With False, return only its `input_ids`.
            return_assistant_tokens_mask: Add `assistant_masks`, with 1 for the replies' tokens. It follows the
                template's generation blocks, and is worked out if there are none. Cutting it all off warns.
            tokenizer_kwargs: More arguments as for calling the tokenizer, such as `padding_side`.
            **kwargs: Variables for the template, such as `enable_thinking`.

        Raises:
            TemplateError: The template is missing or broken, or it rejects the chat.
            MessageError: A message, tool or document is malformed.
            MaskError: The replies cannot be found in the prompt.
            ArgumentError: Arguments contradict each other, or one is not supported.
        """
        if conversation is None:
            conversation = kwargs.pop("messages", None)
        options = chats.call_options(tokenizer_kwargs, padding, truncation, max_length, return_tensors)
        needs_ids = return_assistant_tokens_mask or sanitize_control_tokens
        if (needs_ids and not tokenize) or (return_assistant_tokens_mask and not return_dict):
            raise ArgumentError(
                "masks and sanitizing work on ids; pass tokenize=True, and for a mask, return_dict=True"
            )
        if sanitize_control_tokens is None:
            sanitize_control_tokens = tokenize and self.sanitize_control_tokens

        template = self.get_chat_template(chat_template, tools)
        also_control = self.chat_control_tokens if sanitize_control_tokens else None
        model = self._derived.chats(template, self.special_tokens_map, also_control or ())
        batched = is_batch_of_chats(conversation)
        conversations = conversation if batched else [conversation]
        requests = [
            read_literal(template, messages, tools, documents, kwargs, add_generation_prompt, continue_final_message)
            for messages in conversations
        ]
        if not tokenize:
            texts = [chats.render(model, request).text for request in requests]
            return texts if batched else texts[0]

        encoder = self._encoder(options)
        rows = [
            chats.row(model, request, encoder, sanitize=sanitize_control_tokens, with_mask=return_assistant_tokens_mask)
            for request in requests
        ]
        result = self._batch(rows, encoder.shaping, options, batched=batched)
        return result if return_dict else result["input_ids"]

    # What torchtune's datasets and recipes call

    @property
    def eos_id(self) -> int | None:
        """torchtune's name for `eos_token_id`.

        >>> hfload.AutoTokenizer(tok).eos_id
        482
        """
        return self.convert_tokens_to_ids(self.eos_token)  # type: ignore[no-any-return]

    @property
    def pad_id(self) -> int | None:
        """torchtune's name for `pad_token_id`. It always pads, so a model with no pad token gives its EOS.

        >>> hfload.AutoTokenizer(tok).pad_id
        480
        """
        return self.convert_tokens_to_ids(self.pad_token or self.eos_token)  # type: ignore[no-any-return]

    def tokenize_messages(
        self, messages: Iterable[Any], *, add_end_tokens: bool = True
    ) -> tuple[list[int], list[bool]]:
        """torchtune's `tokens, mask` for a chat, cut to `max_seq_len`. True in the mask means *left out of* the loss.

        The chat is adapted and escaped as by `Tokenizer.tokenize_messages`. Where every message says whether it is
        `masked`, as torchtune's do, all the others are trained. Otherwise only replies are.

            >>> chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
            >>> tokens, mask = hfload.AutoTokenizer(tok).tokenize_messages(chat)
            >>> tok.decode([id for id, left_out in zip(tokens, mask) if not left_out], include_special=True)
            'Hello<|end|>'

        Args:
            messages: torchtune's `Message` objects, or any that `Tokenizer.tokenize_messages` takes.
            add_end_tokens: True for training. False makes a prompt to generate from.

        Raises:
            HfloadError: As `Tokenizer.tokenize_messages` does.
        """
        return torchtune.tokens_and_mask(self._current(), messages, self.max_seq_len, for_training=add_end_tokens)

    def _tokenize_sample(self, sample: Mapping[str, Any], arguments: dict[str, Any]) -> dict[str, Any]:
        inference = arguments.pop("inference", False)
        refuse("the tokenizer, called with a sample,", arguments)
        return torchtune.tokenized_sample(self._current(), sample, self.max_seq_len, for_training=not inference)
