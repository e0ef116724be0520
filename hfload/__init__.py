"""Load a Hugging Face tokenizer, and turn chats into token ids and loss masks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hfload import config
from hfload.base.protocol import BaseTokenizer
from hfload.base.sentencepiece import SentencePieceTokenizer
from hfload.base.stream import Stream
from hfload.base.tiktoken import TiktokenTokenizer
from hfload.base.tokenizers import HuggingFaceTokenizer
from hfload.chat.messages import Message
from hfload.chat.result import TokenizedChat
from hfload.chat.template import ChatTemplate
from hfload.config import Config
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
from hfload.families import Family
from hfload.loading import load, load_template, read_config
from hfload.tokenizer import ModelTokenizer, Tokenizer

if TYPE_CHECKING:
    from hfload.compat.auto import AutoTokenizer
    from hfload.dataset.batch import BatchTokenizer
    from hfload.replies.parser import ResponseParser
    from hfload.replies.response import Delta, Response

__version__ = "0.1.0"
__all__ = [
    "ArgumentError",
    "AutoTokenizer",
    "BaseTokenizer",
    "BatchTokenizer",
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
    "ReplyFormatError",
    "Response",
    "ResponseParser",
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
    "config",
    "load",
    "load_template",
    "read_config",
]

# Imported on first use: a process that only builds prompts should not wait for them.
_LAZY = {
    "AutoTokenizer": "compat.auto",
    "BatchTokenizer": "dataset.batch",
    "Delta": "replies.response",
    "Response": "replies.response",
    "ResponseParser": "replies.parser",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module 'hfload' has no attribute {name!r}")
        return getattr(import_module(f"hfload.{_LAZY[name]}"), name)
