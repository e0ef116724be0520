"""For files that hold only tokens: find the tokenizer class that supplies the rest, or refuse one that does more."""

from hfload.base.formats.contents import VocabularyFile
from hfload.config import Config
from hfload.config.classes import TokenizerClass, class_of
from hfload.errors import FileError


def declared_name(config: Config) -> str | None:
    """What the settings call the model's tokenizer, for a message."""
    return config.tokenizer_class or config.model_type or next(iter(config.architectures or ()), None)


def declared_class(config: Config) -> TokenizerClass:
    """The row for what the settings declare, which may be `UNKNOWN`."""
    return class_of(config.tokenizer_class, config.model_type, config.architectures or ())


def followed_class(file: VocabularyFile) -> TokenizerClass:
    """The same, and a FileError where the class's own Python would give other ids than this file does."""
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
