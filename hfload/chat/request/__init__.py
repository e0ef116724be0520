"""The caller's objects in, one checked and frozen `Request` out.

Messages, tools and documents of every accepted shape are copied into one form, made of plain JSON data. Nothing here
runs a template or knows a vocabulary, and nothing that the caller does afterwards can change the copy.

    request.py         `read_request`, the way through all the rest; start here
    tools.py           the tools, of every kind, as functions; with built_in_tools.py and functions.py
    dialects.py        Responses' items and Anthropic's blocks, as messages
    messages.py        the one reader of messages; with spellings.py, parts.py and training.py
    form.py            what it gives: the one form, and a `Conversation`
    reply_settings.py  what is asked of the reply
    expected.py        the little that reading must know of the template
    plain_data.py      copying, and the limits
    dataset_*.py       what only datasets write, which is brought to the reader's shape first; with glaive.py
"""

from hfload.chat.request.expected import Declared, Expected, read_declared
from hfload.chat.request.form import (
    MEDIA_KEYS,
    PARAGRAPH,
    REASONING_FIELDS,
    SYSTEM_ROLES,
    AnyMessage,
    ChatMessage,
    Conversation,
    Image,
    Message,
    ToolCall,
    alias_reasoning,
    as_parts,
    joined_contents,
    merge_replies,
)
from hfload.chat.request.messages import read_conversation, read_sequel
from hfload.chat.request.parts import MEDIA_KINDS, kind_of, left_out_line
from hfload.chat.request.plain_data import Fields, as_dict, as_list, checked_data, fields_of, refuse_constant
from hfload.chat.request.reply_settings import AnswerSettings, Api, ReplySettings, ToolChoice, read_tool_choice
from hfload.chat.request.request import (
    EFFORTS,
    RESERVED_VARIABLES,
    Continuation,
    Effort,
    Envelope,
    OnLoss,
    RenderOptions,
    Request,
    Thinking,
    read_request,
    read_thinking,
    require_options,
)
from hfload.chat.request.tools import (
    ToolOrigin,
    function_of,
    parameters_by_name,
    read_documents,
    read_tools,
    tool_name,
)
from hfload.chat.request.training import Passage

__all__ = [
    "EFFORTS",
    "MEDIA_KEYS",
    "MEDIA_KINDS",
    "PARAGRAPH",
    "REASONING_FIELDS",
    "RESERVED_VARIABLES",
    "SYSTEM_ROLES",
    "AnswerSettings",
    "AnyMessage",
    "Api",
    "ChatMessage",
    "Continuation",
    "Conversation",
    "Declared",
    "Effort",
    "Envelope",
    "Expected",
    "Fields",
    "Image",
    "Message",
    "OnLoss",
    "Passage",
    "RenderOptions",
    "ReplySettings",
    "Request",
    "Thinking",
    "ToolCall",
    "ToolChoice",
    "ToolOrigin",
    "alias_reasoning",
    "as_dict",
    "as_list",
    "as_parts",
    "checked_data",
    "fields_of",
    "function_of",
    "joined_contents",
    "kind_of",
    "left_out_line",
    "merge_replies",
    "parameters_by_name",
    "read_conversation",
    "read_declared",
    "read_documents",
    "read_request",
    "read_sequel",
    "read_thinking",
    "read_tool_choice",
    "read_tools",
    "refuse_constant",
    "require_options",
    "tool_name",
]
