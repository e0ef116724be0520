"""What one file says: `PartialConfig`, and the values that it is made of."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Final, TypeAlias, TypeVar

from hfload.notes import Note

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
        added_tokens: Tokens with declared ids.
        special_tokens: Tokens without ids: the named tokens with their matching rules, and extra ones.
        templates: Jinja text by name. The one without a name is "default".
        simplified_template: OpenVINO's stand-in for a template that its own engine could not run.
        tokenizer_class, model_type, architectures, class_options: As in `Config`.
        base_model, vocab_size, context_length, model_max_length: As in `Config`.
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
    added_tokens: tuple[AddedToken, ...] | Absent = ABSENT
    special_tokens: tuple[AddedToken, ...] = ()

    templates: Mapping[str, str] = field(default_factory=dict)
    simplified_template: Maybe[str] = ABSENT

    tokenizer_class: Maybe[str] = ABSENT
    model_type: Maybe[str] = ABSENT
    architectures: Maybe[tuple[str, ...]] = ABSENT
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
