"""What `encode` puts around a text: an explicit flag, then the post-processor, then the family or class."""

from dataclasses import replace

from hfload.base.engine import Engine
from hfload.base.frame import Frame, plain_frame
from hfload.config import Config, Setting
from hfload.config.classes import class_of
from hfload.config.fields import TOKEN_FIELDS
from hfload.config.precedence import CALLER
from hfload.families import Family


def choose_frame(engine: Engine, config: Config, stated: Frame | None, row: Family | None) -> Frame:
    usual = stated or _customary(engine, config, row)
    prefix = _edge(engine, config, "bos_token", config.add_bos_token, usual.prefix)
    suffix = _edge(engine, config, "eos_token", config.add_eos_token, usual.suffix)
    return usual if (prefix, suffix) == (usual.prefix, usual.suffix) else plain_frame(prefix, suffix)


def _ids(engine: Engine, config: Config, tokens: tuple[str, ...]) -> tuple[int, ...]:
    texts = (getattr(config, token) if token in TOKEN_FIELDS else token for token in tokens)
    return tuple(id for text in texts if text and (id := engine.token_to_id(text)) is not None)


def _customary(engine: Engine, config: Config, row: Family | None) -> Frame:
    kind = class_of(config.tokenizer_class, config.model_type)
    frame = plain_frame(
        _ids(engine, config, (row.prefix_tokens if row else ()) or kind.prefix), _ids(engine, config, kind.suffix)
    )
    if kind.middle is None:
        return frame
    middle = _ids(engine, config, kind.middle)
    return replace(frame, middle=middle, second_type=int(kind.token_types), middle_types=(0,) * len(middle))


def _edge(engine: Engine, config: Config, name: str, wanted: bool | None, usual: tuple[int, ...]) -> tuple[int, ...]:
    own = _ids(engine, config, (name,))
    # BERT's [CLS] and Whisper's task prefix are no BOS, so a word about the BOS leaves them alone.
    is_edge = len(usual) == 1 and usual != _ids(engine, config, ("cls_token" if name == "bos_token" else "sep_token",))
    if wanted is False:
        return () if is_edge else tuple(id for id in usual if id not in own)
    if is_edge and config.origin(name) == CALLER:
        return own
    return own if wanted and own and own[0] not in usual else usual


def record_frame(config: Config, frame: Frame, stated: Frame | None, origin: str) -> Config:
    """Give the two flags a value. `origin` decided where they were not set."""
    settings, notes = dict(config.settings), list(config.notes)
    for name, edge in (("add_bos_token", "prefix"), ("add_eos_token", "suffix")):
        if name not in settings:
            settings[name] = Setting(bool(getattr(frame, edge)), origin)
        elif stated and settings[name].value == bool(getattr(frame, edge)):
            setting = settings[name] = replace(
                settings[name], overrode=(*settings[name].overrode, (origin, bool(getattr(stated, edge))))
            )
            if setting.conflicts:
                notes.append(f"{name} is {setting.value} in {setting.file}, which overrides {origin}'s post-processor")
    flags = {name: settings[name].value for name in ("add_bos_token", "add_eos_token")}
    return replace(config, settings=settings, notes=tuple(notes), **flags)
