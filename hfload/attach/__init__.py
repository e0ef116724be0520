"""The attach stage: a model's files and settings come in, and an engine that is ready to use goes out.

`open_vocabulary` builds the engine for the best vocabulary file, and says what the vocabulary, its family and its class
imply for settings that no file states. Once those are resolved, `attach` binds the named tokens to ids and settles what
goes around a text. `add_tokens` gives a new engine with more tokens.
"""

from dataclasses import replace

from hfload.attach.adding import add_tokens, record_tokens
from hfload.attach.classes import notes_on_frame
from hfload.attach.framing import choose_frame, record_frame
from hfload.attach.misfits import misfits
from hfload.attach.opening import OpenVocabulary, open_vocabulary
from hfload.base.engine import Engine
from hfload.config import Config

__all__ = ["OpenVocabulary", "add_tokens", "attach", "open_vocabulary"]


def attach(vocabulary: OpenVocabulary, config: Config) -> tuple[Engine, Config]:
    """The finished engine, and the settings with what only the vocabulary could tell, notes included."""
    engine = vocabulary.engine
    frame = choose_frame(vocabulary, config)
    engine = engine.with_frame(
        frame,
        bos_id=engine.token_to_id(config.bos_token) if config.bos_token else None,
        eos_id=engine.token_to_id(config.eos_token) if config.eos_token else None,
        model_vocab_size=config.vocab_size or 0,
    )
    config = record_frame(config, frame, vocabulary)
    notes = (*vocabulary.notes, *notes_on_frame(vocabulary.tokenizer_class, engine, config), *misfits(config, engine))
    config = replace(config, notes=(*config.notes, *notes))
    return engine, record_tokens(config, engine, vocabulary.new_tokens)
