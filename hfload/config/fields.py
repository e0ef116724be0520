"""The settings as data: `PartialConfig` for one file, `Config` for a model, and the values that they are made of."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Final, TypeAlias, TypeVar

from hfload.errors import ArgumentError, choices
from hfload.notes import Note

# --- What one file says ---

TOKEN_FIELDS = ("bos_token", "eos_token", "pad_token", "unk_token", "sep_token", "cls_token", "mask_token")
FLAGS = ("special", "lstrip", "rstrip", "single_word", "normalized")  # of an added token
UNSET_LENGTH = 10**12  # transformers writes 1e30 for "no limit"


def token_field(name: str) -> str:
    """A caller may write "eos" for "eos_token"."""
    return name if name.endswith("_token") else f"{name}_token"


class Absent(Enum):
    """The type of `ABSENT`, the value of a field that a file is silent about. Like None, it is false.

    Silence says less than null. `"bos_token": null` decides that there is no BOS; silence lets another file decide.

        >>> PartialConfig(file="config.json").bos_token
        ABSENT
    """

    ABSENT = "absent"

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return "ABSENT"


ABSENT: Final = Absent.ABSENT
T = TypeVar("T")
Maybe: TypeAlias = Absent | T | None


@dataclass(frozen=True, slots=True)
class AddedToken:
    """A token that is cut out of the text before the vocabulary's algorithm sees it.

    >>> AddedToken("<mask>", lstrip=True).special
    True

    Args:
        content: The token's text.
        id: Its id. None means wherever the vocabulary has it.
        special: `decode` leaves it out, and in a message it stays plain text.
        lstrip: It swallows the whitespace before it.
        rstrip: It swallows the whitespace after it.
        single_word: It is not matched inside a word.
        normalized: It is matched after the text is normalized, so for example in lower case.
    """

    content: str
    id: int | None = None
    special: bool = True
    lstrip: bool = False
    rstrip: bool = False
    single_word: bool = False
    normalized: bool = False


@dataclass(frozen=True, kw_only=True)
class PartialConfig:
    """What one file says. A field is `ABSENT` where the file is silent, and None where it says null.

    >>> partial = PartialConfig(file="generation_config.json", eos_token_id=(2, 7))
    >>> partial.eos_token_id, partial.pad_token_id
    ((2, 7), ABSENT)

    Args:
        file: The file's name, which `Config.origin` reports.
        rank_as: Its place in the table of precedence, when that is not `file`.
        bos_token, eos_token, pad_token, unk_token, sep_token, cls_token, mask_token: The named tokens' texts.
        other_tokens: Further named tokens, such as "image_token".
        bos_token_id, pad_token_id: The same tokens by id. A negative id says that there is none.
        eos_token_id: Likewise, but every id that ends a generation.
        stop_strings: As in `Config`.
        added_tokens: Tokens with declared ids.
        special_tokens: Tokens without ids: the named tokens with their matching rules, and extra ones.
        templates: Jinja text by name. The one without a name is "default".
        simplified_template: OpenVINO's stand-in for a template that its own engine could not run.
        tokenizer_class, model_type, architectures, class_options: As in `Config`.
        gguf_architecture, base_model, vocab_size, context_length, model_max_length: As in `Config`.
        add_bos_token, add_eos_token, add_prefix_space, legacy: As in `Config`.
        do_lower_case, strip_accents, tokenize_chinese_chars: As in `Config`.
        clean_up_tokenization_spaces, split_special_tokens, sanitize_control_tokens: As in `Config`.
        padding_side, truncation_side, model_input_names: As in `Config`.
        image_settings: Fields of `ImageSettings`, with each token as its text or its id.
        notes: What is odd about the file.
    """

    file: str
    rank_as: str | None = None

    bos_token: Maybe[str] = ABSENT
    eos_token: Maybe[str] = ABSENT
    pad_token: Maybe[str] = ABSENT
    unk_token: Maybe[str] = ABSENT
    sep_token: Maybe[str] = ABSENT
    cls_token: Maybe[str] = ABSENT
    mask_token: Maybe[str] = ABSENT
    other_tokens: Mapping[str, str | None] = field(default_factory=dict)  # such as image_token
    bos_token_id: Maybe[int] = ABSENT
    eos_token_id: Maybe[tuple[int, ...]] = ABSENT
    pad_token_id: Maybe[int] = ABSENT
    stop_strings: Maybe[tuple[str, ...]] = ABSENT
    added_tokens: tuple[AddedToken, ...] | Absent = ABSENT
    special_tokens: tuple[AddedToken, ...] = ()

    templates: Mapping[str, str] = field(default_factory=dict)
    simplified_template: Maybe[str] = ABSENT

    tokenizer_class: Maybe[str] = ABSENT
    model_type: Maybe[str] = ABSENT
    architectures: Maybe[tuple[str, ...]] = ABSENT
    gguf_architecture: Maybe[str] = ABSENT
    base_model: Maybe[str] = ABSENT
    vocab_size: Maybe[int] = ABSENT
    context_length: Maybe[int] = ABSENT
    model_max_length: Maybe[int] = ABSENT
    add_bos_token: Maybe[bool] = ABSENT
    add_eos_token: Maybe[bool] = ABSENT
    add_prefix_space: Maybe[bool] = ABSENT
    legacy: Maybe[bool] = ABSENT
    do_lower_case: Maybe[bool] = ABSENT
    strip_accents: Maybe[bool] = ABSENT
    tokenize_chinese_chars: Maybe[bool] = ABSENT
    clean_up_tokenization_spaces: Maybe[bool] = ABSENT
    split_special_tokens: Maybe[bool] = ABSENT
    sanitize_control_tokens: Maybe[bool] = ABSENT
    padding_side: Maybe[str] = ABSENT
    truncation_side: Maybe[str] = ABSENT
    model_input_names: Maybe[tuple[str, ...]] = ABSENT

    class_options: Mapping[str, Any] = field(default_factory=dict)
    image_settings: Mapping[str, str | int] = field(default_factory=dict)
    notes: tuple[Note, ...] = ()


# --- What all the files come to ---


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
class ImageSettings:
    """What a model's files say about the tokens that stand for an image. A field is None where they are silent.

    Most processors only repeat `token`. Any other token here is a sign of one that does more, unless the chat template
    prints it, as GLM-4.1V's does.

    Attributes:
        token: The placeholder, as the tokenizer's or processor's files name it, or else the text of `token_id`.
        token_id: The id whose embeddings the model replaces. In Llama 4 that is not `token`'s.
        start_token, end_token: What stands around an image, as in Gemma 3.
        break_token: What ends each row of patches, as in Pixtral.
        tokens_per_image: The count for an image or a tile. In Gemma 3 it is exact, and in Gemma 4 the most.
        tiled: The processor cuts an image into tiles, which may have markers of their own, as in SmolVLM.
        processor_class: transformers' name for the processor.
    """

    token: str | None = None
    token_id: int | None = None
    start_token: str | None = None
    end_token: str | None = None
    break_token: str | None = None
    tokens_per_image: int | None = None
    tiled: bool = False
    processor_class: str | None = None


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
        stop_strings: Texts that end a generation in transformers. Those that are one added token are in `stop_ids`.
        added_tokens: Tokens that the settings declare with ids.
        special_tokens: Tokens that they declare special without ids.
        templates: The chat templates, best first, by the name that `template=` selects each with.
        tokenizer_class, model_type, architectures: transformers' names, which imply defaults.
        gguf_architecture: llama.cpp's name for the model's type.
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
    stop_strings: tuple[str, ...] | None = None
    added_tokens: tuple[AddedToken, ...] = field(default=(), repr=False)
    special_tokens: tuple[AddedToken, ...] = field(default=(), repr=False)
    templates: Mapping[str, TemplateSource] = field(default_factory=dict)

    tokenizer_class: str | None = None
    model_type: str | None = None
    architectures: tuple[str, ...] | None = None
    gguf_architecture: str | None = None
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
