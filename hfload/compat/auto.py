"""`AutoTokenizer`: what inference and fine-tuning scripts use of transformers' tokenizers."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hfload.base.frame import Frame, plain_frame
from hfload.base.tokenizers import HuggingFaceTokenizer
from hfload.chat.model import ChatModel
from hfload.chat.selection import TemplateSet
from hfload.compat.attributes import Vocabulary
from hfload.compat.batches import BatchEncoding, Row, Shaping, as_pairs, as_rows, gather
from hfload.compat.chats import LiteralChat
from hfload.compat.literal import ranked_templates, read_literal
from hfload.config import TemplateSource
from hfload.config.classes import class_of
from hfload.config.fields import TOKEN_FIELDS
from hfload.config.precedence import CALLER
from hfload.errors import ArgumentError, TemplateError, choices, show
from hfload.loading import load
from hfload.sources import Source
from hfload.tokenizer import Tokenizer

NO_LIMIT = int(1e30)  # transformers' model_max_length when no file states one
_LOAD_OPTIONS = ("revision", "subfolder", "token", "cache_dir", "local_files_only", "backend", "family", "pattern")
_SETTINGS = (
    "padding_side",
    "truncation_side",
    "model_max_length",
    "clean_up_tokenization_spaces",
    "split_special_tokens",
)
_TIDIED = (" .", " ?", " !", " ,", " n't", " 'm", " 's", " 've", " 're")


def _refuse(method: str, arguments: Mapping[str, Any]) -> None:
    """An unsupported switch that is off asks for nothing."""
    for name, value in arguments.items():
        if not (name.startswith("return_") or name in ("is_split_into_words", "stride", "verbose")) or (
            value and name != "verbose"
        ):
            raise ArgumentError(
                f"{method} does not support {name}={show(value)}; leave it out, or use transformers for this call"
            )


class AutoTokenizer(Vocabulary):
    """Unlike `Tokenizer` it can be changed, as scripts expect. `.hfload` is the `Tokenizer` under it."""

    is_fast = False  # there are no offsets

    def __init__(self, tokenizer: Tokenizer) -> None:
        super().__init__(tokenizer)
        config = tokenizer.config
        self.name_or_path = config.source or ""
        self.chat_template = ranked_templates(config.templates)
        self.padding_side, self.truncation_side = config.padding_side or "right", config.truncation_side or "right"
        self.model_max_length = config.model_max_length or NO_LIMIT
        self.clean_up_tokenization_spaces = bool(config.clean_up_tokenization_spaces)
        self.split_special_tokens = bool(config.split_special_tokens)
        self.add_bos_token, self.add_eos_token = bool(config.add_bos_token), bool(config.add_eos_token)
        typed = ["token_type_ids"] * class_of(config.tokenizer_class, config.model_type).token_types
        self.model_input_names = list(config.model_input_names or ["input_ids", *typed, "attention_mask"])
        self._models: dict[Any, ChatModel] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_models": {}}

    def __repr__(self) -> str:
        return f"hfload.AutoTokenizer({self.name_or_path!r})"

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Source, **kwargs: Any) -> "AutoTokenizer":
        for harmless in (
            "trust_remote_code",
            "use_fast",
        ):  # a model's code is never run, and there is one engine per file
            kwargs.pop(harmless, None)
        options = {name: kwargs.pop(name) for name in _LOAD_OPTIONS if name in kwargs}
        tokens = {name: kwargs.pop(name) for name in TOKEN_FIELDS if name in kwargs}
        settings = {
            name: kwargs.pop(name)
            for name in (*_SETTINGS, "chat_template", "add_bos_token", "add_eos_token")
            if name in kwargs
        }
        refresh = kwargs.pop("force_download", False)
        _refuse("from_pretrained", kwargs)
        tokenizer = cls(load(pretrained_model_name_or_path, refresh=refresh, special_tokens=tokens, **options))
        vars(tokenizer).update(settings)
        return tokenizer

    def save_pretrained(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> tuple[str, ...]:
        from hfload.compat.export import save

        _refuse("save_pretrained", kwargs)
        settings = {name: getattr(self, name) for name in (*_SETTINGS, "model_input_names")} | self._tokens
        settings["additional_special_tokens"] = [
            t for t in self.additional_special_tokens if t in self._engine.added.ids
        ]
        return tuple(map(str, save(Path(save_directory), self._engine, self._frame, settings, self._templates)))

    @property
    def _frame(self) -> Frame:
        """What surrounds a text, after any change to add_bos_token or add_eos_token."""
        frame = self.hfload._frame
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
        limit = self.model_max_length if self.model_max_length < 10**12 else None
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
        _refuse("the tokenizer", kwargs)
        if text is None and text_target is None:
            raise ArgumentError("there is no text; pass a string or a list of them")
        shaping = self._shaping(padding, truncation, max_length, pad_to_multiple_of, padding_side)
        wanted = {"token_type_ids": return_token_type_ids, "attention_mask": return_attention_mask}
        keys = [
            "input_ids",
            *(key for key, on in wanted.items() if on or (on is None and key in self.model_input_names)),
        ]
        keys += ["special_tokens_mask"] * return_special_tokens_mask
        split = self.split_special_tokens if split_special_tokens is None else split_special_tokens

        def encode(firsts: Any, seconds: Any) -> BatchEncoding:
            rows = [
                {key: row[key] for key in keys}
                for row in self._rows(firsts, seconds, shaping, add_special_tokens, split)
            ]
            rows = [
                row | {"length": len(row["input_ids"])} if return_length else row
                for row in shaping.pad(rows, self.pad_token_id)
            ]
            return gather(rows, not isinstance(firsts, str), return_tensors)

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
            # As in `Tokenizer.encode`, a BOS that the text starts with is not doubled.
            prefix = frame.prefix if framed and first[:1] != list(frame.prefix[:1]) else ()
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

    def decode(
        self,
        token_ids: Any,
        skip_special_tokens: bool = False,
        clean_up_tokenization_spaces: bool | None = None,
        **kwargs: Any,
    ) -> Any:
        """A batch gives a list, as in transformers 5."""
        _refuse("decode", kwargs)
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
        _refuse("pad", kwargs)
        rows, batched, kind = as_rows(encoded_inputs)
        if return_attention_mask or (return_attention_mask is None and "attention_mask" in self.model_input_names):
            rows = [
                row if "attention_mask" in row else row | {"attention_mask": [1] * len(row["input_ids"])}
                for row in rows
            ]
        shaping = self._shaping(padding, False, max_length, pad_to_multiple_of, padding_side)
        return gather(shaping.pad(rows, self.pad_token_id), batched, return_tensors or kind)

    @property
    def _templates(self) -> dict[str, str]:
        return (
            {"default": self.chat_template} if isinstance(self.chat_template, str) else dict(self.chat_template or {})
        )

    def get_chat_template(self, chat_template: str | None = None, tools: Any = None) -> str:
        """`chat_template` is a name or Jinja text. An unknown name is an error, where transformers prints it."""
        templates = self._templates
        if chat_template is not None and ("{{" in chat_template or "{%" in chat_template):
            return chat_template
        name = chat_template or ("tool_use" if tools is not None and "tool_use" in templates else "default")
        if not templates:
            raise TemplateError(
                "this model has no chat template, so it may be a base model; set tokenizer.chat_template"
            )
        templates = {
            key: source.text for key, source in self.hfload.config.templates.items() if chat_template
        } | templates
        if name not in templates:
            raise TemplateError(f"there is no template named {show(name)}; {choices(name, templates)}")
        return templates[name]

    def _model(self, text: str) -> ChatModel:
        key = (text, *self._tokens.values())
        if (model := self._models.get(key)) is None:
            known = (source for source in self.hfload.config.templates.values() if source.text == text)
            templates = TemplateSet(
                {"default": next(known, TemplateSource("default", CALLER, text))}, self.special_tokens_map
            )
            model = ChatModel(templates, self._engine, self.hfload.config, 0)
            self._models = dict(list(self._models.items())[-7:]) | {key: model}
        return model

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
        """It adapts nothing, and escapes only on `sanitize_control_tokens`. Other keywords are variables."""
        extra = dict(tokenizer_kwargs or {})
        shaping = self._shaping(
            padding, truncation, max_length, extra.pop("pad_to_multiple_of", None), extra.pop("padding_side", None)
        )
        _refuse("apply_chat_template's tokenizer_kwargs", extra)
        if (return_assistant_tokens_mask and not (tokenize and return_dict)) or (
            sanitize_control_tokens and not tokenize
        ):
            raise ArgumentError(
                "masks and sanitizing work on ids; pass tokenize=True, and for a mask, return_dict=True"
            )
        model = self._model(self.get_chat_template(chat_template, tools))
        first = conversation[0] if isinstance(conversation, list | tuple) and conversation else None
        batched = isinstance(first, list | tuple) or hasattr(first, "messages")
        chats = [
            LiteralChat(
                model,
                "default",
                read_literal(messages, tools, documents, kwargs, add_generation_prompt, continue_final_message),
            )
            for messages in (conversation if batched else [conversation])
        ]
        if not tokenize:
            return [chat.text() for chat in chats] if batched else chats[0].text()
        sanitize = (
            self.hfload.config.sanitize_control_tokens if sanitize_control_tokens is None else sanitize_control_tokens
        )
        rows = []
        for chat in chats:
            row = {
                key: shaping.fit(value, None, 0)[0]
                for key, value in chat.encode(bool(sanitize), return_assistant_tokens_mask).items()
            }
            rows.append({"input_ids": row["input_ids"], "attention_mask": [1] * len(row["input_ids"])} | row)
        result = gather(shaping.pad(rows, self.pad_token_id), batched, return_tensors)
        return result if return_dict else result["input_ids"]
