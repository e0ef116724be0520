"""A rendering in, a `TokenizedChat` out.

The `Encoder` encodes the text so that nothing the caller wrote becomes a control token, closes an open reply if asked,
and cuts the chat to `max_length`. The mask is worked out only when it is read.
"""

from hfload.chat.encoding import media
from hfload.chat.encoding.encoder import Encoder, PromptIds
from hfload.chat.encoding.masks import NOTHING_TO_TRAIN, KnownMask, MaskSource, TokenRange, cut_ranges, first_trained
from hfload.chat.encoding.options import EncodeOptions, TokenizeOptions, TrainOn, Truncation
from hfload.chat.encoding.result import IGNORED, ChatState, TokenizedChat, labels_of, state_of

__all__ = [
    "IGNORED",
    "NOTHING_TO_TRAIN",
    "ChatState",
    "EncodeOptions",
    "Encoder",
    "KnownMask",
    "MaskSource",
    "PromptIds",
    "TokenRange",
    "TokenizeOptions",
    "TokenizedChat",
    "TrainOn",
    "Truncation",
    "cut_ranges",
    "first_trained",
    "labels_of",
    "media",
    "state_of",
]
