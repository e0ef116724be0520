"""Encoding, decoding and padding, with transformers' signatures."""

from collections.abc import Mapping, Sequence
from typing import Any

from hfload.base.engine import require_ids
from hfload.base.frame import Frame, plain_frame, still_needed
from hfload.base.tokenizers import HuggingFaceTokenizer
from hfload.collate import as_tensors
from hfload.compat.attributes import Vocabulary
from hfload.compat.batches import BatchEncoding, Row, Shaping, as_pairs, as_rows, gather
from hfload.config.classes import class_of
from hfload.config.fields import UNSET_LENGTH
from hfload.errors import ArgumentError, show
from hfload.tokenizer import Tokenizer

NO_LIMIT = int(1e30)  # transformers' model_max_length when no file states one
_TIDIED = (" .", " ?", " !", " ,", " n't", " 'm", " 's", " 've", " 're")


def refuse(method: str, arguments: Mapping[str, Any]) -> None:
    """An unsupported switch that is off asks for nothing."""
    for name, value in arguments.items():
        if not (name.startswith("return_") or name in ("is_split_into_words", "stride", "verbose")) or (
            value and name != "verbose"
        ):
            raise ArgumentError(
                f"{method} does not support {name}={show(value)}; leave it out, or use transformers for this call"
            )


class TextMethods(Vocabulary):
    def __init__(self, tokenizer: Tokenizer) -> None:
        super().__init__(tokenizer)
        config = tokenizer.config
        self.padding_side, self.truncation_side = config.padding_side or "right", config.truncation_side or "right"
        self.model_max_length = config.model_max_length or NO_LIMIT
        self.clean_up_tokenization_spaces = bool(config.clean_up_tokenization_spaces)
        self.split_special_tokens = bool(config.split_special_tokens)
        self.add_bos_token = bool(self._engine.frame.prefix or config.add_bos_token)
        self.add_eos_token = bool(self._engine.frame.suffix or config.add_eos_token)
        typed = ["token_type_ids"] * class_of(config.tokenizer_class, config.model_type).token_types
        self.model_input_names = list(config.model_input_names or ["input_ids", *typed, "attention_mask"])

    @property
    def _frame(self) -> Frame:
        """What surrounds a text, after any change to add_bos_token or add_eos_token."""
        frame = self._engine.frame
        if (self.add_bos_token, self.add_eos_token) == (bool(frame.prefix), bool(frame.suffix)):
            return frame
        return plain_frame(
            self.hfload._edge("bos", self.add_bos_token, frame.prefix),
            self.hfload._edge("eos", self.add_eos_token, frame.suffix),
        )

    def _shaping(
        self,
        padding: Any,
        truncation: Any,
        max_length: int | None,
        multiple: int | None = None,
        side: str | None = None,
    ) -> Shaping:
        limit = self.model_max_length if self.model_max_length < UNSET_LENGTH else None
        return Shaping.of(
            padding, truncation, max_length, limit, multiple, side or self.padding_side, self.truncation_side
        )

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
        refuse("the tokenizer", kwargs)
        if text is None and text_target is None:
            raise ArgumentError("there is no text; pass a string or a list of them")
        shaping = self._shaping(padding, truncation, max_length, pad_to_multiple_of, padding_side)
        wanted = {"token_type_ids": return_token_type_ids, "attention_mask": return_attention_mask}
        keys = [
            "input_ids",
            *(key for key, on in wanted.items() if on or (on is None and key in self.model_input_names)),
        ]
        keys += ["special_tokens_mask"] * bool(return_special_tokens_mask)
        split = self.split_special_tokens if split_special_tokens is None else split_special_tokens

        def encode(firsts: Any, seconds: Any) -> BatchEncoding:
            rows = [
                {key: row[key] for key in keys}
                for row in self._rows(firsts, seconds, shaping, add_special_tokens, split)
            ]
            rows = shaping.pad(rows, self.pad_token_id)
            batch = gather(rows, not isinstance(firsts, str), return_tensors)
            if return_length:  # a list even for one text
                batch.update(as_tensors({"length": [len(row["input_ids"]) for row in rows]}, return_tensors))
            return batch

        result = encode(text_target, None) if text is None else encode(text, text_pair)
        if text is not None and text_target is not None:
            result["labels"] = encode(text_target, None)["input_ids"]
        return result

    def _rows(self, text: Any, text_pair: Any, shaping: Shaping, framed: bool, split: bool) -> list[Row]:
        firsts, seconds = as_pairs(text, text_pair)
        options: dict[str, Any] = {"add_bos": False, "add_eos": False, "allowed_special": () if split else "all"}
        others = iter(self.hfload.encode_batch([second for second in seconds if second is not None], **options))
        frame, rows = self._frame, []
        for first, paired in zip(self.hfload.encode_batch(firsts, **options), seconds, strict=True):
            prefix = still_needed(frame.prefix, first) if framed else ()
            middle, suffix = (
                ((), ()) if not framed else ((), frame.suffix) if paired is None else (frame.middle, frame.pair_suffix)
            )
            first, second = shaping.fit(
                first, None if paired is None else next(others), len(prefix) + len(middle) + len(suffix)
            )
            parts = (prefix, first, middle, second or (), suffix)
            ids, last_type = [id for part in parts for id in part], frame.second_type if second is not None else 0
            types = [0] * (len(prefix) + len(first)) + list(frame.middle_types[: len(middle)])
            special = [1 - place % 2 for place, part in enumerate(parts) for _ in part]
            types += [last_type] * (len(ids) - len(types))
            rows.append(
                {
                    "input_ids": ids,
                    "token_type_ids": types,
                    "attention_mask": [1] * len(ids),
                    "special_tokens_mask": special,
                }
            )
        return rows

    def encode(self, text: str, text_pair: str | None = None, add_special_tokens: bool = True, **kwargs: Any) -> Any:
        if not isinstance(text, str):
            raise ArgumentError(f"text is {show(text)}; pass one string, or call the tokenizer itself for a batch")
        return self(text, text_pair, add_special_tokens=add_special_tokens, **kwargs)["input_ids"]

    def tokenize(
        self, text: str, pair: str | None = None, add_special_tokens: bool = False, **kwargs: Any
    ) -> list[str]:
        return list(self.convert_ids_to_tokens(self.encode(text, pair, add_special_tokens, **kwargs)))

    def num_special_tokens_to_add(self, pair: bool = False) -> int:
        return len(self.encode("", "" if pair else None))

    def get_special_tokens_mask(
        self, token_ids_0: Sequence[int], token_ids_1: None = None, already_has_special_tokens: bool = False
    ) -> list[int]:
        if token_ids_1 is not None or not already_has_special_tokens:
            raise ArgumentError(
                "pass one sequence and already_has_special_tokens=True, or encode with return_special_tokens_mask=True"
            )
        special = set(self.all_special_ids)
        return [int(id in special) for id in require_ids(token_ids_0)]

    def decode(
        self,
        token_ids: Any,
        skip_special_tokens: bool = False,
        clean_up_tokenization_spaces: bool | None = None,
        **kwargs: Any,
    ) -> Any:
        """A batch gives a list, as in transformers 5."""
        refuse("decode", kwargs)
        ids: Any = token_ids.tolist() if hasattr(token_ids, "tolist") else token_ids
        if (
            isinstance(ids, list | tuple)
            and ids
            and (isinstance(ids[0], list | tuple) or getattr(ids[0], "ndim", 0) > 0)
        ):
            return [self.decode(row, skip_special_tokens, clean_up_tokenization_spaces) for row in ids]
        text = self._engine.decode([ids] if isinstance(ids, int) else ids, include_special=not skip_special_tokens)
        tidy = (
            self.clean_up_tokenization_spaces if clean_up_tokenization_spaces is None else clean_up_tokenization_spaces
        )
        if tidy and isinstance(self._engine, HuggingFaceTokenizer) and not self._engine.pipeline.is_bpe:
            text = text.replace(" ' ", "'")
            for spaced in _TIDIED:
                text = text.replace(spaced, spaced[1:])
        return text

    def batch_decode(self, sequences: Any, skip_special_tokens: bool = False, **kwargs: Any) -> list[str]:
        return [self.decode(ids, skip_special_tokens, **kwargs) for ids in sequences]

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
        """As in transformers, `labels` are not padded; `Tokenizer.collate` does that."""
        refuse("pad", kwargs)
        rows, batched, kind = as_rows(encoded_inputs)
        if return_attention_mask or (return_attention_mask is None and "attention_mask" in self.model_input_names):
            rows = [
                row if "attention_mask" in row else row | {"attention_mask": [1] * len(row["input_ids"])}
                for row in rows
            ]
        shaping = self._shaping(padding, False, max_length, pad_to_multiple_of, padding_side)
        return gather(shaping.pad(rows, self.pad_token_id), batched, return_tensors or kind)
