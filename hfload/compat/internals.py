"""All that this package takes from the inside of `Tokenizer` and of the chat layer."""

from collections.abc import Mapping

from hfload.base.engine import Engine
from hfload.base.frame import Frame, plain_frame
from hfload.chat.chat_tokenizer import ChatModel as ChatModel
from hfload.chat.rendering.selection import TemplateSet
from hfload.config import TemplateSource
from hfload.tokenizer import Tokenizer


def engine_of(tokenizer: Tokenizer) -> Engine:
    """The vocabulary under a tokenizer."""
    return tokenizer._engine


def frame_of(tokenizer: Tokenizer, *, add_bos: bool, add_eos: bool) -> Frame:
    """The tokens that surround a text: the model's own, unless a switch says otherwise."""
    frame = engine_of(tokenizer).frame
    if add_bos == bool(frame.prefix) and add_eos == bool(frame.suffix):
        return frame
    return plain_frame(tokenizer._edge("bos", add_bos, frame.prefix), tokenizer._edge("eos", add_eos, frame.suffix))


def chat_model(tokenizer: Tokenizer, template: TemplateSource, special_tokens: Mapping[str, str]) -> ChatModel:
    """One template, under the name "default", on the tokenizer's vocabulary."""
    templates = TemplateSet({"default": template}, special_tokens)
    return ChatModel(templates, engine_of(tokenizer), tokenizer.config, cache_bytes=0)
