"""`AutoTokenizer`: what inference and fine-tuning scripts use of transformers' tokenizers.

This file has loading, saving and chats; `calls.py` has plain text, and `vocabulary.py` tokens. None of the three calls
`super()`, so `hfload.transformers` can list transformers' own base after them, and none of that base's state is needed.
"""

import os
from collections.abc import Iterable, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any, Self

from hfload.compat import chats, templates, torchtune
from hfload.compat.arguments import is_batch_of_chats, refuse, take
from hfload.compat.calls import TextMethods
from hfload.compat.literal import read_literal
from hfload.compat.opening import open_tokenizer
from hfload.compat.vocabulary import UNNAMED_GROUPS
from hfload.errors import ArgumentError, warn
from hfload.sources import Source
from hfload.tokenizer import Tokenizer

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


class AutoTokenizer(TextMethods):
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
        chat_control_tokens: Added tokens that it escapes too, besides the special ones and those that mark turns.
        response_template: transformers' description of a reply, or None. It is saved; hfload's parser needs none.
        max_seq_len: Where `tokenize_messages` cuts a chat for torchtune, or None.
        additional_stop_token_ids: None. SGLang reads and sets it.
        is_fast: False, since there is no `backend_tokenizer` and there are no word ids.
    """

    is_fast = False
    sanitize_control_tokens = True  # not saved until it is set, since transformers would then escape more than we do
    additional_stop_token_ids: set[int] | None = None

    def __init__(self, tokenizer: Tokenizer) -> None:
        TextMethods.__init__(self, tokenizer)
        config = tokenizer.config
        self._other_settings = deepcopy(dict(config.class_options))
        self.name_or_path = config.source or ""
        self.chat_template = templates.ranked_templates(config.templates)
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
        if self.chat_template != templates.ranked_templates(self._loaded.config.templates):
            warn(
                "tokenizer.hfload keeps the template that it was loaded with, not the one assigned to "
                "tokenizer.chat_template; pass chat_template= to from_pretrained instead"
            )
        return self._loaded

    def _current(self) -> Tokenizer:
        """A `Tokenizer` with the template, the named tokens and the frame as they are now."""
        return self._derived.changed(templates.by_name(self.chat_template), self._tokens, self._frame())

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
        settings |= {name: getattr(self, name) for name in _SAVED_IF_SET if vars(self).get(name) is not None}
        settings |= self._tokens
        settings["additional_special_tokens"] = [token for token in self._unnamed if token in self._engine.added.ids]
        texts = templates.by_name(self.chat_template)
        paths = save(Path(save_directory), self._engine, self._frame(), settings, texts)
        return tuple(str(path) for path in paths)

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
        return templates.choose(chat_template, current, self._loaded.config.templates, has_tools=tools is not None)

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
            read_literal(messages, tools, documents, kwargs, add_generation_prompt, continue_final_message)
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
