"""What one file says (`PartialConfig`), and what all the files together come to (`Config`)."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Final, TypeAlias, TypeVar

from hfload.errors import ArgumentError, choices

TOKEN_FIELDS = ("bos_token", "eos_token", "pad_token", "unk_token", "sep_token", "cls_token", "mask_token")
FLAGS = ("special", "lstrip", "rstrip", "single_word", "normalized")  # of an added token
UNSET_LENGTH = 10**12  # transformers writes 1e30 for "no limit"


def token_field(name: str) -> str:
    """A caller may write "eos" for "eos_token"."""
    return name if name.endswith("_token") else f"{name}_token"


class Absent(Enum):
    """A file that is silent about a field says less than one that sets it to null."""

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
    """A token that is cut out of the text before the vocabulary's algorithm sees it."""

    content: str
    id: int | None = None  # None: wherever the vocabulary has it
    special: bool = True
    lstrip: bool = False
    rstrip: bool = False
    single_word: bool = False
    normalized: bool = False


@dataclass(frozen=True, kw_only=True)
class PartialConfig:
    file: str
    rank_as: str | None = None  # its place in the precedence table, when that is not `file`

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
    added_tokens: tuple[AddedToken, ...] | Absent = ABSENT  # with declared ids
    special_tokens: tuple[AddedToken, ...] = ()  # without: the named tokens' matching rules, and extra tokens

    templates: Mapping[str, str] = field(default_factory=dict)
    simplified_template: Maybe[str] = ABSENT

    tokenizer_class: Maybe[str] = ABSENT
    model_type: Maybe[str] = ABSENT
    base_model: Maybe[str] = ABSENT
    vocab_size: Maybe[int] = ABSENT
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


@dataclass(frozen=True)
class Setting:
    """A resolved value, the file that supplied it, and the (file, value) pairs that it overrode."""

    value: Any
    file: str
    overrode: tuple[tuple[str, Any], ...] = ()

    @property
    def conflicts(self) -> tuple[tuple[str, Any], ...]:
        return tuple((file, value) for file, value in self.overrode if value not in (None, self.value))


@dataclass(frozen=True)
class TemplateSource:
    name: str  # as its file calls it
    file: str
    text: str = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class Config:
    bos_token: str | None = None
    eos_token: str | None = None
    pad_token: str | None = None
    unk_token: str | None = None
    sep_token: str | None = None
    cls_token: str | None = None
    mask_token: str | None = None
    other_tokens: Mapping[str, str] = field(default_factory=dict)
    token_ids: Mapping[str, int] = field(default_factory=dict)  # named tokens whose text only the vocabulary has
    eos_tokens: tuple[str, ...] = ()  # every file's, not only the winner's
    eos_token_ids: tuple[int, ...] = ()
    added_tokens: tuple[AddedToken, ...] = field(default=(), repr=False)
    special_tokens: tuple[AddedToken, ...] = field(default=(), repr=False)
    templates: Mapping[str, TemplateSource] = field(default_factory=dict)  # by the name that selects each, best first

    tokenizer_class: str | None = None
    model_type: str | None = None
    base_model: str | None = None
    vocab_size: int | None = None
    model_max_length: int | None = None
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
    notes: tuple[str, ...] = ()

    @property
    def chat_template(self) -> str | None:
        return self.templates["default"].text if "default" in self.templates else None

    @property
    def named_tokens(self) -> dict[str, str]:
        """The tokens that a template sees as variables."""
        return {name: token for name in TOKEN_FIELDS if (token := getattr(self, name))} | dict(self.other_tokens)

    def origin(self, name: str) -> str | None:
        """The file that supplied a setting; None if no file did."""
        if name in self.settings:
            return self.settings[name].file
        if not hasattr(self, name):
            raise ArgumentError(f"{name!r} is not a setting; {choices(name, self.settings)}")
        return None
