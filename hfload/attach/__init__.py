"""The attach stage: a model's files and settings come in, and an engine that is ready to use goes out.

`open_vocabulary` builds the engine for the best vocabulary file, and says what the vocabulary, its family and its class
imply for settings that no file states. Once those are resolved, `attach` binds the named tokens to ids and settles what
goes around a text. `add_tokens` gives a new engine with more tokens.
"""

from hfload.attach.adding import add_tokens
from hfload.attach.binding import attach
from hfload.attach.opening import OpenVocabulary, open_vocabulary

__all__ = ["OpenVocabulary", "add_tokens", "attach", "open_vocabulary"]
