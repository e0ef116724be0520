"""Bind a model's settings to its vocabulary: the named tokens get ids, and `encode` gets what it puts around a text."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from hfload.attach.adding import record_tokens
from hfload.attach.opening import OpenVocabulary
from hfload.base.engine import Engine
from hfload.base.frame import Frame, plain_frame
from hfload.config import Config, Setting
from hfload.config.classes import TokenizerClass
from hfload.config.fields import TOKEN_FIELDS
from hfload.config.precedence import CALLER, CLASS_DEFAULT, family_origin
from hfload.errors import ArgumentError, nearest, show
from hfload.notes import Note


def attach(vocabulary: OpenVocabulary, config: Config) -> tuple[Engine, Config]:
    """The finished engine, and the settings with what only the vocabulary could tell, notes included."""
    engine = vocabulary.engine
    frame = _choose_frame(vocabulary, config)
    engine = engine.with_frame(
        frame,
        bos_id=engine.token_to_id(config.bos_token) if config.bos_token else None,
        eos_id=engine.token_to_id(config.eos_token) if config.eos_token else None,
        model_vocab_size=config.vocab_size or 0,
    )
    config = _with_stop_strings(_record_frame(config, frame, vocabulary), engine)
    notes = (*vocabulary.notes, *_notes_on_frame(vocabulary.tokenizer_class, engine, config), *_misfits(config, engine))
    config = replace(config, notes=(*config.notes, *notes))
    return engine, record_tokens(config, engine, vocabulary.new_tokens)


def _with_stop_strings(config: Config, engine: Engine) -> Config:
    """A stop string that is one added token counts as an EOS. As in vLLM, any other is the caller's to pass."""
    if not config.stop_strings:
        return config
    tokens = [text for text in config.stop_strings if text in engine.added.ids]
    notes = config.notes
    if others := [text for text in config.stop_strings if text not in tokens]:
        text = f"stop_strings in generation_config.json has {show(others)}, which no stop id covers; pass it as stop="
        notes += (Note("setting_not_followed", text),)
    return replace(config, eos_tokens=tuple(dict.fromkeys([*config.eos_tokens, *tokens])), notes=notes)


# --- What goes around a text: an explicit flag, then the vocabulary file, then the family or class ---


class _Edge(NamedTuple):
    """The names that belong to one end of a text."""

    side: str  # in `Frame`
    flag: str  # these three in `Config`
    token: str
    berts_token: str


_START = _Edge("prefix", "add_bos_token", "bos_token", "cls_token")
_END = _Edge("suffix", "add_eos_token", "eos_token", "sep_token")


def _choose_frame(vocabulary: OpenVocabulary, config: Config) -> Frame:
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


def _record_frame(config: Config, frame: Frame, vocabulary: OpenVocabulary) -> Config:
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


def _notes_on_frame(row: TokenizerClass, engine: Engine, config: Config) -> Iterator[Note]:
    """Where an option such as NLLB's src_lang names a token to put around a text, and the frame has none like it."""
    around = "".join(engine.id_to_token(id) or "" for id in (*engine.frame.prefix, *engine.frame.suffix))
    for option in row.frame_options:
        value = config.class_options.get(option)
        if value and str(value) not in around:
            yield Note(
                "setting_not_followed",
                f"{option} is {value!r} in tokenizer_config.json, which hfload does not follow: `encode` puts "
                f"{around!r} around a text; to choose others, write them into it and pass add_bos=False, add_eos=False",
            )


# --- What the settings say that does not fit the vocabulary ---


def _misfits(config: Config, engine: Engine) -> list[Note]:
    """A note for each misfit in the files. The caller's own is an ArgumentError."""
    return [*_missing_tokens(config, engine), *_odd_eos_ids(config, engine), *_stale_ids(config, engine)]


def _missing_tokens(config: Config, engine: Engine) -> Iterator[Note]:
    for name, token in config.named_tokens.items():
        if engine.token_to_id(token) is not None:
            continue
        if config.origin(name) == CALLER:
            guess = nearest(token, engine.added.ids)
            remedy = f"did you mean {guess!r}?" if guess else "name a token that is, or pass it in add_tokens too"
            raise ArgumentError(f"special_tokens: {token!r} is not in the vocabulary; {remedy}")
        yield Note(
            "token_not_in_vocabulary",
            f"{name} {token!r}, from {config.origin(name)}, is not in the vocabulary and has no id",
        )
    for name, id in config.token_ids.items():
        yield Note("token_not_in_vocabulary", f"{name}_id {id}, from {config.origin(name)}, is not in the vocabulary")


def _odd_eos_ids(config: Config, engine: Engine) -> Iterator[Note]:
    for id in config.eos_token_ids:
        if id in engine.added.by_id or id in config.token_ids.values():
            continue
        word = engine.id_to_token(id)
        if word is None:
            yield Note("token_not_in_vocabulary", f"EOS id {id} is not in the vocabulary")
        else:
            yield Note("eos_is_ordinary", f"EOS id {id} is the ordinary token {word!r}, and may be stale")


def _stale_ids(config: Config, engine: Engine) -> Iterator[Note]:
    """One note, however many there are: a vocabulary that was extended can shift hundreds."""
    stale = [token for token in config.added_tokens if engine.added.ids[token.content] != token.id]
    if not stale:
        return
    first = stale[0]
    text = (
        f"{first.content!r} has id {engine.added.ids[first.content]} in the vocabulary, which overrides the declared "
        f"{first.id}"
    )
    if len(stale) > 1:
        text += f"; {len(stale)} added tokens in all have such stale ids"
    yield Note("stale_token_ids", text)
