"""Load a Hugging Face tokenizer, and turn chats into token ids and loss masks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hfload.errors import (
    ArgumentError,
    FileError,
    HfloadError,
    HfloadWarning,
    LossError,
    MaskError,
    MessageError,
    ReplyFormatError,
    SourceError,
    TemplateError,
    TemplateLimitError,
    TokenError,
    TooLongError,
)
from hfload.notes import Note

if TYPE_CHECKING:
    from hfload import config
    from hfload.apis.answer import Answer, api_error
    from hfload.base.protocol import BaseTokenizer
    from hfload.base.sentencepiece import SentencePieceTokenizer
    from hfload.base.stream import Stream
    from hfload.base.tiktoken import TiktokenTokenizer
    from hfload.base.tokenizers import HuggingFaceTokenizer
    from hfload.chat.encoding.result import TokenizedChat
    from hfload.chat.profile.profile import Capabilities
    from hfload.chat.rendering.template import ChatTemplate
    from hfload.chat.request.form import Message
    from hfload.compat.auto import AutoTokenizer
    from hfload.config import Config
    from hfload.dataset.batch import BatchTokenizer
    from hfload.families import Family
    from hfload.loading import load, load_template, read_config
    from hfload.replies.events import CallFragment, Delta, Response
    from hfload.replies.parser import ResponseParser
    from hfload.rollout.remembering import Rollouts
    from hfload.tokenizer import ModelTokenizer, Tokenizer

__version__ = "0.2.0"
__all__ = [
    "Answer",
    "ArgumentError",
    "AutoTokenizer",
    "BaseTokenizer",
    "BatchTokenizer",
    "CallFragment",
    "Capabilities",
    "ChatTemplate",
    "Config",
    "Delta",
    "Family",
    "FileError",
    "HfloadError",
    "HfloadWarning",
    "HuggingFaceTokenizer",
    "LossError",
    "MaskError",
    "Message",
    "MessageError",
    "ModelTokenizer",
    "Note",
    "ReplyFormatError",
    "Response",
    "ResponseParser",
    "Rollouts",
    "SentencePieceTokenizer",
    "SourceError",
    "Stream",
    "TemplateError",
    "TemplateLimitError",
    "TiktokenTokenizer",
    "TokenError",
    "TokenizedChat",
    "Tokenizer",
    "TooLongError",
    "api_error",
    "config",
    "load",
    "load_template",
    "read_config",
]

# Each is imported on first use, so that a process waits only for what it needs.
_MODULES = {
    "apis.answer": ("Answer", "api_error"),
    "base.protocol": ("BaseTokenizer",),
    "base.sentencepiece": ("SentencePieceTokenizer",),
    "base.stream": ("Stream",),
    "base.tiktoken": ("TiktokenTokenizer",),
    "base.tokenizers": ("HuggingFaceTokenizer",),
    "chat.request.form": ("Message",),
    "chat.encoding.result": ("TokenizedChat",),
    "chat.profile.profile": ("Capabilities",),
    "chat.rendering.template": ("ChatTemplate",),
    "compat.auto": ("AutoTokenizer",),
    "config": ("Config", "config"),
    "dataset.batch": ("BatchTokenizer",),
    "families": ("Family",),
    "loading": ("load", "load_template", "read_config"),
    "replies.parser": ("ResponseParser",),
    "replies.events": ("CallFragment", "Delta", "Response"),
    "rollout.remembering": ("Rollouts",),
    "tokenizer": ("ModelTokenizer", "Tokenizer"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module_name, names in _MODULES.items():
            if name in names:
                module = import_module(f"hfload.{module_name}")
                return globals().setdefault(name, getattr(module, name, module))
        raise AttributeError(f"module 'hfload' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*__all__, *globals()})
