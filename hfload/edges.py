"""The ids that go before and after a plain text, such as BOS and EOS."""

from hfload.base.engine import Engine
from hfload.base.frame import Frame, plain_frame
from hfload.config import Config
from hfload.errors import TokenError


def ids_before(engine: Engine, config: Config, add_bos: bool | None) -> tuple[int, ...]:
    """None asks for what the model's files say. Raises `TokenError` if a BOS is wanted and there is none."""
    if add_bos is None:
        add_bos = bool(engine.frame.prefix or (config.bos_token and config.add_bos_token))
    if not add_bos:
        return ()
    return engine.frame.prefix or (_required_id(engine, "bos", config.bos_token),)


def ids_after(engine: Engine, config: Config, add_eos: bool | None) -> tuple[int, ...]:
    """None asks for what the model's files say. Raises `TokenError` if an EOS is wanted and there is none."""
    if add_eos is None:
        add_eos = bool(engine.frame.suffix or (config.eos_token and config.add_eos_token))
    if not add_eos:
        return ()
    return engine.frame.suffix or (_required_id(engine, "eos", config.eos_token),)


def frame_with(engine: Engine, config: Config, *, add_bos: bool, add_eos: bool) -> Frame:
    """The model's own frame, which also has the form of a pair of texts, unless a switch differs from it."""
    if add_bos == bool(engine.frame.prefix) and add_eos == bool(engine.frame.suffix):
        return engine.frame
    return plain_frame(ids_before(engine, config, add_bos), ids_after(engine, config, add_eos))


def _required_id(engine: Engine, name: str, token: str | None) -> int:
    id = None if token is None else engine.token_to_id(token)
    if id is None:
        problem = f"{token!r} is not in the vocabulary" if token else "the model has none"
        raise TokenError(
            f"a {name.upper()} token is needed, but {problem}; pass add_{name}=False, or load with special_tokens="
        )
    return id
