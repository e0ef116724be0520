"""`AutoTokenizer`: what inference and fine-tuning scripts use of transformers' tokenizers."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hfload.chat.chat_tokenizer import ChatModel
from hfload.chat.rendering.selection import TemplateSet
from hfload.compat.batches import gather
from hfload.compat.chats import LiteralChat
from hfload.compat.literal import ranked_templates, read_literal
from hfload.compat.texts import TextMethods, refuse
from hfload.config import TemplateSource
from hfload.config.fields import TOKEN_FIELDS
from hfload.config.precedence import CALLER
from hfload.errors import ArgumentError, TemplateError, choices, show
from hfload.loading import load
from hfload.sources import Source
from hfload.tokenizer import Tokenizer

_LOAD_OPTIONS = ("revision", "subfolder", "token", "cache_dir", "local_files_only", "backend", "family", "pattern")
_SETTINGS = (
    "padding_side",
    "truncation_side",
    "model_max_length",
    "clean_up_tokenization_spaces",
    "split_special_tokens",
)


class AutoTokenizer(TextMethods):
    """Unlike `Tokenizer` it can be changed, as scripts expect. `.hfload` is the `Tokenizer` under it."""

    is_fast = False  # there are no offsets

    def __init__(self, tokenizer: Tokenizer) -> None:
        super().__init__(tokenizer)
        config = tokenizer.config
        self.name_or_path = config.source or ""
        self.chat_template = ranked_templates(config.templates)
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
        refuse("from_pretrained", kwargs)
        tokenizer = cls(load(pretrained_model_name_or_path, refresh=refresh, special_tokens=tokens, **options))
        vars(tokenizer).update(settings)
        return tokenizer

    def save_pretrained(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> tuple[str, ...]:
        from hfload.compat.export import save

        refuse("save_pretrained", kwargs)
        settings = {name: getattr(self, name) for name in (*_SETTINGS, "model_input_names")} | self._tokens
        settings["additional_special_tokens"] = [
            t for t in self.additional_special_tokens if t in self._engine.added.ids
        ]
        return tuple(map(str, save(Path(save_directory), self._engine, self._frame, settings, self._templates)))

    @property
    def _templates(self) -> dict[str, str]:
        return (
            {"default": self.chat_template} if isinstance(self.chat_template, str) else dict(self.chat_template or {})
        )

    def get_chat_template(self, chat_template: str | None = None, tools: Any = None) -> str:
        """`chat_template` is a name or Jinja text. An unknown name is an error, where transformers prints it."""
        templates = self._templates
        if not isinstance(chat_template, str | None):
            raise ArgumentError(f"chat_template={show(chat_template)}; pass a template's name or its text")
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
        refuse("apply_chat_template's tokenizer_kwargs", extra)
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
