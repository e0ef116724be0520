"""Respell the rows of Glaive's function-calling data in Hermes' tags, which dataset_tags.py then reads.

SYSTEM: You are a helpful assistant with access to the following functions. Use them if required -
{"name": "weather", "parameters": ...}

<functioncall> {"name": "weather", "arguments": '{"city": "Oslo"}'} <|endoftext|>
"""

import re
from collections.abc import Sequence

from hfload.chat.request.form import SYSTEM_ROLES, AnyMessage
from hfload.chat.request.plain_data import Fields

CALL_OPENER = "<functioncall>"
_END_OF_TEXT = "<|endoftext|>"
_SYSTEM_LABEL = "SYSTEM: "
_INTRODUCTION = re.compile(
    r"(?:SYSTEM: )?You are an? helpful assistant.{0,20} access to (?:the following|external) func"
)
_LISTING = re.compile(r"\s*-\s*(\{.*\})\s*\Z", re.DOTALL)
_BETWEEN_FUNCTIONS = re.compile(r"\}\s*\n\{")  # the lines inside a function are indented
_CALL = re.compile(rf"{CALL_OPENER}\s*(?=\{{)")
_QUOTED_ARGUMENTS = re.compile(r"""(?<="arguments":) ?'(\{.*\})'(?=\s*\}\Z)""", re.DOTALL)
_SPEAKERS = {"USER": "user", "ASSISTANT": "assistant", "FUNCTION RESPONSE": "tool"}
_SPEAKER = re.compile(rf"(?:\A|\n\n+)({'|'.join(_SPEAKERS)}): ")


def read_transcript(text: str) -> list[Fields] | None:
    r"""The messages of a whole chat in one text, as the data is published. None if the text is no such chat.

    >>> read_transcript("USER: Hi\n\n\nASSISTANT: Hello <|endoftext|>\n")
    [{'role': 'user', 'content': 'Hi'}, {'role': 'assistant', 'content': 'Hello'}]
    """
    if not _SPEAKER.match(text.lstrip()) or _END_OF_TEXT not in text:
        return None
    _, *pieces = _SPEAKER.split(text.strip())  # speakers and texts take turns
    turns = zip(pieces[0::2], pieces[1::2], strict=True)
    return [without_frame({"role": _SPEAKERS[speaker], "content": said.strip()}) for speaker, said in turns]


def is_glaives(messages: Sequence[AnyMessage]) -> bool:
    """Whether the chat has Glaive's system text, or a reply with one of its calls."""
    texts = [(message["role"], message["content"]) for message in messages if isinstance(message["content"], str)]
    return any(
        _CALL.search(text) if role == "assistant" else role in SYSTEM_ROLES and introduces_functions(text)
        for role, text in texts
    )


def introduces_functions(system_text: str) -> bool:
    return _INTRODUCTION.match(system_text) is not None


def without_frame(message: Fields) -> Fields:
    """The message less the label and the stop token that it had in Glaive's transcript."""
    text = message["content"]
    if not isinstance(text, str) or message.get("train_detail"):  # whose ranges count the characters of this text
        return message
    if message["role"] == "assistant":
        return message | {"content": text.strip().removesuffix(_END_OF_TEXT).rstrip()}
    if message["role"] in SYSTEM_ROLES:
        return message | {"content": text.removeprefix(_SYSTEM_LABEL)}
    return message


def in_hermes_tags(message: Fields) -> Fields:
    """A message without its frame, with its calls or its list of functions respelled."""
    text = message["content"]
    if isinstance(text, str) and message["role"] == "assistant":
        return message | {"content": _with_tagged_calls(text)}
    if isinstance(text, str) and message["role"] in SYSTEM_ROLES and introduces_functions(text):
        return message | {"content": _with_tagged_listing(text)}
    return message


def _with_tagged_calls(text: str) -> str:
    """The arguments stand in single quotes, which may or may not be escaped inside them.

    >>> print(_with_tagged_calls('''<functioncall> {"name": "f", "arguments": '{"a": "it's"}'}'''))
    <tool_call>{"name": "f", "arguments": {"a": "it's"}}</tool_call>
    """
    tagged, *calls = _CALL.split(text)
    if tagged.count("`") % 2 == 1:  # the reply only quotes one
        return text
    for call in calls:
        body, _, after = call.partition("</functioncall>")
        body = _QUOTED_ARGUMENTS.sub(lambda found: " " + found[1].replace("\\'", "'"), body.strip())
        if not body.endswith("}"):  # the sentence goes on, so it only speaks of a call
            return text
        tagged += f"<tool_call>{body}</tool_call>{after}"
    return tagged


def _with_tagged_listing(text: str) -> str:
    listing = _LISTING.search(text)
    if listing is None:
        return text
    functions = "[" + _BETWEEN_FUNCTIONS.sub("},\n{", listing[1]) + "]"
    return f"{text[: listing.start()]}.\n<tools>{functions}</tools>"
