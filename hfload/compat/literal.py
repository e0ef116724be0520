"""Read `apply_chat_template`'s arguments as a request that renders exactly as in transformers."""

from datetime import datetime
from typing import Any

from hfload.chat.request import (
    Conversation,
    Fields,
    Request,
    alias_reasoning,
    as_dict,
    as_list,
    checked_data,
    read_documents,
    read_tools,
)
from hfload.errors import ArgumentError, MessageError, show


def read_literal(
    conversation: Any,
    tools: Any,
    documents: Any,
    variables: Fields,
    add_generation_prompt: bool,
    continue_final_message: bool | str,
) -> Request:
    """A request whose messages keep their shape, and which is neither adapted nor checked for omissions."""
    if continue_final_message and add_generation_prompt:
        raise ArgumentError(
            "continue_final_message continues a turn and add_generation_prompt opens one; pass only one"
        )
    continued_field = None
    if continue_final_message:
        continued_field = continue_final_message if isinstance(continue_final_message, str) else "content"
    strings: list[str] = []
    return Request(
        _read_messages(getattr(conversation, "messages", conversation)),
        now=datetime.now(),
        tools=None if tools is None else read_tools(tools, strings),
        documents=None if documents is None else read_documents(documents, strings),
        variables=checked_data(variables, strings, "a template variable", lenient=True),
        other_strings=strings,
        add_generation_prompt=add_generation_prompt,
        continued_field=continued_field,
        is_literal=True,
    )


def _read_messages(given: Any) -> Conversation:
    """transformers changes two things: it drops null fields, and gives reasoning its other names."""
    messages: list[Any] = []
    strings: list[str] = []
    for index, message in enumerate(as_list(given, "conversation", "a list of messages")):
        fields = as_dict(message)
        if fields is None:
            raise MessageError(f"message {index} is {show(message)}; pass a dict with 'role' and 'content'")
        present = {key: value for key, value in fields.items() if value is not None}
        messages.append(alias_reasoning(checked_data(present, strings, f"message {index}", lenient=True)))
    if not messages:
        raise MessageError("conversation is empty; pass at least one message")
    return Conversation(messages, strings)
