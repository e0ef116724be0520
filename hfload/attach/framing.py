"""What `encode` puts around a text: an explicit flag, then the vocabulary file, then the family or class."""

from dataclasses import replace
from typing import Any, NamedTuple

from hfload.attach.opening import OpenVocabulary
from hfload.base.engine import Engine
from hfload.base.frame import Frame, plain_frame
from hfload.config import Config, Setting
from hfload.config.fields import TOKEN_FIELDS
from hfload.config.precedence import CALLER, CLASS_DEFAULT, family_origin
from hfload.notes import Note


class _Edge(NamedTuple):
    """The names that belong to one end of a text."""

    side: str  # in `Frame`
    flag: str  # these three in `Config`
    token: str
    berts_token: str


_START = _Edge("prefix", "add_bos_token", "bos_token", "cls_token")
_END = _Edge("suffix", "add_eos_token", "eos_token", "sep_token")


def choose_frame(vocabulary: OpenVocabulary, config: Config) -> Frame:
    """The frame that the vocabulary states or that is customary for it, changed as the settings ask."""
    usual = vocabulary.stated_frame or _customary_frame(vocabulary, config)
    prefix = _edge_ids(vocabulary.engine, config, _START, usual.prefix)
    suffix = _edge_ids(vocabulary.engine, config, _END, usual.suffix)
    if prefix == usual.prefix and suffix == usual.suffix:
        return usual
    return plain_frame(prefix, suffix)


def _ids(engine: Engine, config: Config, *tokens: str) -> tuple[int, ...]:
    """The ids of those tokens that exist. Each is a token's text, or a field of `Config` such as "bos_token"."""
    ids = []
    for token in tokens:
        text = getattr(config, token) if token in TOKEN_FIELDS else token
        if text and (id := engine.token_to_id(text)) is not None:
            ids.append(id)
    return tuple(ids)


def _customary_frame(vocabulary: OpenVocabulary, config: Config) -> Frame:
    engine = vocabulary.engine
    row = vocabulary.tokenizer_class
    prefix = row.prefix
    if vocabulary.family and vocabulary.family.prefix_tokens:
        prefix = vocabulary.family.prefix_tokens
    frame = plain_frame(_ids(engine, config, *prefix), _ids(engine, config, *row.suffix))
    if row.middle is None:
        return frame
    middle = _ids(engine, config, *row.middle)
    return replace(frame, middle=middle, second_type=1 if row.token_types else 0, middle_types=(0,) * len(middle))


def _edge_ids(engine: Engine, config: Config, edge: _Edge, usual: tuple[int, ...]) -> tuple[int, ...]:
    """What goes at one end of a text, given what usually does."""
    wanted = getattr(config, edge.flag)
    named = _ids(engine, config, edge.token)
    # BERT's [CLS] and Whisper's task prefix are no BOS, so a word about the BOS leaves them alone.
    is_bos_or_eos = len(usual) == 1 and usual != _ids(engine, config, edge.berts_token)
    if wanted is False:
        return () if is_bos_or_eos else tuple(id for id in usual if id not in named)
    if is_bos_or_eos and config.origin(edge.token) == CALLER:
        return named
    if wanted and named and named[0] not in usual:
        return named
    return usual


def record_frame(config: Config, frame: Frame, vocabulary: OpenVocabulary) -> Config:
    """The settings with a value for `add_bos_token` and `add_eos_token`, and a note where one overrode the file."""
    origin = _origin_of_frame(vocabulary)
    settings = dict(config.settings)
    notes = list(config.notes)
    flags: dict[str, Any] = {}
    for edge in (_START, _END):
        is_added = bool(getattr(frame, edge.side))
        setting = settings.get(edge.flag)
        if setting is None:
            setting = Setting(is_added, origin)
        elif vocabulary.stated_frame and setting.value == is_added and setting.file != origin:
            is_stated = bool(getattr(vocabulary.stated_frame, edge.side))
            setting = replace(setting, overrode=(*setting.overrode, (origin, is_stated)))
            if setting.conflicts:
                text = f"{edge.flag} is {setting.value} in {setting.file}, which overrides {origin}'s post-processor"
                notes.append(Note("frame_overridden", text))
        settings[edge.flag] = setting
        flags[edge.flag] = setting.value
    return replace(config, settings=settings, notes=tuple(notes), **flags)


def _origin_of_frame(vocabulary: OpenVocabulary) -> str:
    if vocabulary.stated_frame:
        return vocabulary.file_name
    if vocabulary.family and vocabulary.family.prefix_tokens:
        return family_origin(vocabulary.family.name)
    return CLASS_DEFAULT
