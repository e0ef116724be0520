"""The caller's objects in, one checked and frozen `Request` out.

Messages, tools and documents of every accepted shape are copied into one form, made of plain JSON data. Nothing here
knows a template or a vocabulary, and nothing that the caller does afterwards can change the copy.
"""

from hfload.chat.request.bodies import Body, read_body
from hfload.chat.request.content import as_parts
from hfload.chat.request.conversation import Conversation, Image
from hfload.chat.request.declared import Declared, read_declared
from hfload.chat.request.form import REASONING_FIELDS, AnyMessage, ChatMessage, Fields, Message, ToolCall
from hfload.chat.request.messages import Expected, alias_reasoning, read_conversation
from hfload.chat.request.options import (
    RESERVED_VARIABLES,
    Continuation,
    Effort,
    OnLoss,
    RenderOptions,
    Thinking,
    read_thinking,
    require_options,
)
from hfload.chat.request.plain_data import as_dict, as_list, checked_data
from hfload.chat.request.reply_settings import ReplySettings, ToolChoice, read_tool_choice
from hfload.chat.request.request import Request, read_request
from hfload.chat.request.tools import function_of, read_documents, read_tools, tool_name
from hfload.chat.request.training import Passage

__all__ = [
    "REASONING_FIELDS",
    "RESERVED_VARIABLES",
    "AnyMessage",
    "Body",
    "ChatMessage",
    "Continuation",
    "Conversation",
    "Declared",
    "Effort",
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
    "alias_reasoning",
    "as_dict",
    "as_list",
    "as_parts",
    "checked_data",
    "function_of",
    "read_body",
    "read_conversation",
    "read_declared",
    "read_documents",
    "read_request",
    "read_thinking",
    "read_tool_choice",
    "read_tools",
    "require_options",
    "tool_name",
]
