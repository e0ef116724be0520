"""What a format's reader is given, and what it gives back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from hfload.base.engine import Engine
from hfload.base.frame import Frame
from hfload.config import AddedToken, Config
from hfload.config.classes import TokenizerClass, class_of
from hfload.errors import FileError, show
from hfload.notes import Note
from hfload.sources import ModelFiles
from hfload.sources.reading import MAX_VOCABULARY_BYTES, read_bytes


class VocabularyFile(NamedTuple):
    """A file to read, with all that a reader may need to know besides."""

    path: Path
    files: ModelFiles
    config: Config  # what the model's settings say, before the vocabulary has its say
    pattern: str | None = None  # the caller's `pattern=`


class Spec(NamedTuple):
    """The contents of a tokenizer.json, for the `tokenizers` engine."""

    file: str  # what an error blames
    data: bytes
    path: Path | None = None  # a file with just these bytes in plain UTF-8, which the library reads faster


class PieceModel(NamedTuple):
    """The contents of a SentencePiece model, for the `sentencepiece` engine."""

    file: str
    data: bytes
    added_tokens: tuple[AddedToken, ...] = ()  # besides its control pieces
    legacy: bool | None = None  # whether text after an added token gets the prefix space, if the format settles that

    @classmethod
    def from_file(cls, path: Path) -> Self:
        return cls(str(path), read_bytes(path, MAX_VOCABULARY_BYTES))


@dataclass(frozen=True, eq=False, repr=False)
class Ranks:
    """Tokens as bytes, each with its id, for the `tiktoken` engine."""

    file: str
    ids: dict[bytes, int]
    # The rest comes only from tekken.json.
    pattern: str | None = None
    special_tokens: tuple[AddedToken, ...] = ()
    tekken_version: str | None = None
    tekken_settings: Mapping[str, Any] = field(default_factory=dict)  # its other top-level keys


@dataclass(frozen=True, eq=False, repr=False)
class Vocabulary:
    """A file once it is read. The type of `contents` decides the engine."""

    contents: Spec | PieceModel | Ranks
    has_post_processor: bool = False  # the Spec's post-processor, or its lack of one, says what goes around a text
    frame: Frame | None = None  # or the file says so in another way
    named_tokens: Mapping[str, str] = field(default_factory=dict)  # such as eos_token; any settings file outranks them
    sides: Mapping[str, str] = field(default_factory=dict)  # padding_side and truncation_side; likewise
    tokenizer_class: TokenizerClass | None = None  # for a file that holds only tokens: the class that supplies the rest
    notes: tuple[Note, ...] = ()
    # For a reader that leaves the checking to the library. Either may raise a FileError that says what is wrong.
    check: Callable[[Engine], None] | None = None  # called with the built engine
    if_rejected: Callable[[], Spec | None] | None = None  # called if it cannot be built; may give mended contents


# --- For files that hold only tokens: the tokenizer class that supplies the rest ---


def declared_name(config: Config) -> str | None:
    """What the settings call the model's tokenizer, for a message."""
    return config.tokenizer_class or config.model_type or next(iter(config.architectures or ()), None)


def declared_class(config: Config) -> TokenizerClass:
    """The row for what the settings declare, which may be `UNKNOWN`."""
    return class_of(config.tokenizer_class, config.model_type, config.architectures or ())


def stated_pattern(file: VocabularyFile) -> str | None:
    """The split pattern in tokenizer_config.json. Qwen3.5 has one there, and declares Qwen2's class."""
    pattern = file.config.class_options.get("pretokenize_regex")
    if pattern is not None and not isinstance(pattern, str):
        raise FileError(f"tokenizer_config.json: pretokenize_regex is {show(pattern)}; make it a regular expression")
    return pattern or None


def followed_class(file: VocabularyFile) -> TokenizerClass:
    """The declared class. A FileError where its own Python would give other ids than this file does."""
    config = file.config
    row = declared_class(config)
    remedy = "load a copy of the model that has a tokenizer.json"
    if row.own_code and file.pattern is None:
        raise FileError(
            f"{file.path}: the tokenizer class ({declared_name(config)}) is not supported with this file alone: it "
            f"{row.own_code}, in its own Python; {remedy}"
        )
    for option in row.refused_options:
        if config.class_options.get(option) or getattr(config, option, None):
            raise FileError(
                f"{file.path}: {option} is set, and {declared_name(config)} applies that in its own Python; {remedy}"
            )
    return row
