"""`AutoTokenizer`'s calls on plain text: encoding, padding and decoding."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from hfload.base.frame import Frame, still_needed
from hfload.base.inputs import require_ids
from hfload.compat.arguments import CallOptions, Row, as_pairs, as_rows, is_batch_of_ids, refuse, take
from hfload.compat.batches import BatchEncoding, Shaping, gather, padding_strategy, truncation_strategy, with_tensors
from hfload.compat.texts import TextEncoder, clean_up_spaces
from hfload.compat.vocabulary import VocabularyMethods
from hfload.config.classes import class_of
from hfload.config.fields import UNSET_LENGTH
from hfload.edges import frame_with
from hfload.errors import ArgumentError, show
from hfload.tokenizer import Tokenizer

_NO_LIMIT = int(1e30)  # transformers' model_max_length when no file states one


class TextMethods(VocabularyMethods):
    """The part of `AutoTokenizer` that turns text into ids and back, with the settings for that."""

    _batch_type: ClassVar[type[BatchEncoding]] = BatchEncoding
    pad_token_type_id = 0  # hides the read-only property of transformers' base, where that is mixed in

    def __init__(self, tokenizer: Tokenizer) -> None:
        VocabularyMethods.__init__(self, tokenizer)
        config = tokenizer.config
        defaults = class_of(config.tokenizer_class, config.model_type)
        self.add_bos_token = bool(self._engine.frame.prefix or config.add_bos_token)
        self.add_eos_token = bool(self._engine.frame.suffix or config.add_eos_token)
        self.padding_side = config.padding_side or defaults.padding_side
        self.pad_token_type_id = defaults.pad_token_type_id
        self.truncation_side = config.truncation_side or "right"
        self.model_max_length = config.model_max_length or _NO_LIMIT
        self.clean_up_tokenization_spaces = bool(config.clean_up_tokenization_spaces)
        self.split_special_tokens = bool(config.split_special_tokens)
        if config.model_input_names:
            self.model_input_names = list(config.model_input_names)
        elif defaults.token_types:
            self.model_input_names = ["input_ids", "token_type_ids", "attention_mask"]
        else:
            self.model_input_names = ["input_ids", "attention_mask"]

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

    def _tokenize_sample(self, sample: Mapping[str, Any], arguments: dict[str, Any]) -> dict[str, Any]:
        """A sample of torchtune's, which only the whole `AutoTokenizer` can tokenize."""
        raise NotImplementedError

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
