"""What all of a model's files come to: `Config`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from hfload.config.fields import TOKEN_FIELDS, AddedToken
from hfload.config.images import ImageSettings
from hfload.errors import ArgumentError, choices
from hfload.notes import Note


@dataclass(frozen=True)
class Setting:
    """One value of a `Config`, with its history.

    >>> setting = tok.config.settings["eos_token"]
    >>> setting.value, setting.file
    ('<|end|>', 'tokenizer_config.json')

    Args:
        value: The value that won.
        file: The file that supplied it, or "caller", "class default" or a family.
        overrode: The (file, value) pairs of the files that ranked lower, best first.
    """

    value: Any
    file: str
    overrode: tuple[tuple[str, Any], ...] = ()

    @property
    def conflicts(self) -> tuple[tuple[str, Any], ...]:
        """The pairs in `overrode` that state another value. A null is no conflict.

        >>> Setting(True, "a.json", (("b.json", True), ("c.json", False), ("d.json", None))).conflicts
        (('c.json', False),)
        """
        return tuple((file, value) for file, value in self.overrode if value not in (None, self.value))


@dataclass(frozen=True)
class TemplateSource:
    """A chat template's text, and where it came from.

    >>> tok.config.templates["default"]
    TemplateSource(name='default', file='chat_template.jinja')

    Args:
        name: What its file calls it, such as "default" or "tool_use".
        file: The file that holds it.
        text: The Jinja source.
    """

    name: str
    file: str
    text: str = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class Config:
    """A model's settings, resolved from all its files. `read_config` returns one, and a tokenizer has it as `config`.

    A value is None where no file states it.

        >>> config = hfload.read_config("fixtures/tokenizer-json")
        >>> config.eos_token, config.origin("eos_token")
        ('<|end|>', 'tokenizer_config.json')

    Attributes:
        bos_token, eos_token, pad_token, unk_token, sep_token, cls_token, mask_token: The named tokens' texts.
        other_tokens: Further named tokens, such as "image_token".
        token_ids: Named tokens that the files give only by id, and that no vocabulary has put a text to.
        eos_tokens, eos_token_ids: Every file's, not only the winner's. For generation, use `Tokenizer.stop_ids`.
        added_tokens: Tokens that the settings declare with ids.
        special_tokens: Tokens that they declare special without ids.
        templates: The chat templates, best first, by the name that `template=` selects each with.
        tokenizer_class, model_type, architectures: transformers' names, which imply defaults.
        class_options: tokenizer_config.json's other values, which only some classes take, such as `extra_ids`.
        base_model: The model that an adapter was trained on.
        vocab_size: The model's number of embeddings, which may exceed the vocabulary's size.
        context_length: How many tokens the model takes, by its own settings and their RoPE scaling.
        model_max_length: Where transformers truncates. It is often unset or stale, so prefer `context_length`.
        images: How the files mark an image in a prompt.
        add_bos_token, add_eos_token: Whether `encode` puts these around a text.
        add_prefix_space, legacy: Whether a space is put before the text, and also after each special token.
        do_lower_case, strip_accents, tokenize_chinese_chars: BERT's normalization.
        clean_up_tokenization_spaces, split_special_tokens, sanitize_control_tokens, padding_side, truncation_side,
            model_input_names: Defaults for `AutoTokenizer`, as in transformers.
        settings: For each value that a file supplied, that file and what it overrode.
        source, commit: The path or hub id, and the hub's commit.
        notes: What is odd about the files.
    """

    bos_token: str | None = None
    eos_token: str | None = None
    pad_token: str | None = None
    unk_token: str | None = None
    sep_token: str | None = None
    cls_token: str | None = None
    mask_token: str | None = None
    other_tokens: Mapping[str, str] = field(default_factory=dict)
    token_ids: Mapping[str, int] = field(default_factory=dict)
    eos_tokens: tuple[str, ...] = ()
    eos_token_ids: tuple[int, ...] = ()
    added_tokens: tuple[AddedToken, ...] = field(default=(), repr=False)
    special_tokens: tuple[AddedToken, ...] = field(default=(), repr=False)
    templates: Mapping[str, TemplateSource] = field(default_factory=dict)

    tokenizer_class: str | None = None
    model_type: str | None = None
    architectures: tuple[str, ...] | None = None
    class_options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    base_model: str | None = None
    vocab_size: int | None = None
    context_length: int | None = None
    model_max_length: int | None = None
    images: ImageSettings | None = None
    add_bos_token: bool | None = None
    add_eos_token: bool | None = None
    add_prefix_space: bool | None = None
    legacy: bool | None = None
    do_lower_case: bool | None = None
    strip_accents: bool | None = None
    tokenize_chinese_chars: bool | None = None
    clean_up_tokenization_spaces: bool | None = None
    split_special_tokens: bool | None = None
    sanitize_control_tokens: bool | None = None
    padding_side: str | None = None
    truncation_side: str | None = None
    model_input_names: tuple[str, ...] | None = None

    settings: Mapping[str, Setting] = field(default_factory=dict, repr=False)
    source: str | None = None
    commit: str | None = None
    notes: tuple[Note, ...] = ()

    @property
    def chat_template(self) -> str | None:
        """The default template's text.

        >>> "add_generation_prompt" in tok.config.chat_template
        True
        """
        return self.templates["default"].text if "default" in self.templates else None

    @property
    def named_tokens(self) -> dict[str, str]:
        """The tokens that a template sees as variables.

        >>> tok.config.named_tokens["eos_token"]
        '<|end|>'
        """
        usual = {name: getattr(self, name) for name in TOKEN_FIELDS if getattr(self, name)}
        return usual | dict(self.other_tokens)

    def origin(self, name: str) -> str | None:
        """The file that supplied a setting; None if no file did.

        >>> tok.config.origin("chat_template")
        'chat_template.jinja'

        Args:
            name: An attribute of `Config`.

        Raises:
            ArgumentError: There is no such attribute.
        """
        if name in self.settings:
            return self.settings[name].file
        if not hasattr(self, name):
            raise ArgumentError(f"{name!r} is not a setting; {choices(name, self.settings)}")
        return None
