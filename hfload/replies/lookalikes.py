"""Tell text that looks like a call, in whatever format, from prose that mentions a tool.

Such text has a tool's name and then one of its parameters, with markup and no prose between them:

    weather(city="Oslo")        weather {"city": "Oslo"}        weather<arg_key>city</arg_key>

"The weather in your city: clear" has words between the two, and "weather (city: Oslo)" has no markup of a call.
"""

import re
from collections.abc import Mapping

from hfload import conventions
from hfload.replies.alphabet import TAG, TOKEN, TOKEN_RANGE
from hfload.replies.argument_types import Schema
from hfload.replies.format import CallFormat

_ARGUMENTS_WORD = "|".join(conventions.ARGUMENTS_KEYS)
ARGUMENTS_KEY = re.compile(rf"""["'](?:{_ARGUMENTS_WORD})["']\s*:\s*"?\{{""")

_REACH = 200  # characters after a name in which its first parameter must stand
_NAME_KEY = r"""["'](?:\w*name|function|tool|action)["']\s*:\s*["']"""
_WHOLE_JSON_CALL = re.compile(rf'\s*(?:```\w*\s*)?\[?\s*\{{\s*{_NAME_KEY}(?P<name>[^"]+)",\s*{ARGUMENTS_KEY.pattern}')
_WORD = re.compile(r"[\w\-]+")
_KEY_OPENING = re.compile(rf"""(?:\{{\s*\\?["']?|[{TOKEN_RANGE}>]\s*|<|<[^<>]*=\s*["']?)\Z""")
_KEY_CLOSING = re.compile(rf"""\\?["']?\s*[:<>{TOKEN_RANGE}]|" \w+=""")


def tool_called_in(text: str, tools: Mapping[str, Schema] | None, format: CallFormat | None) -> str | None:
    """The name of a tool that this marked text seems to call. Of unknown tools, only a reply of JSON can show that."""
    if tools is None:
        call = _WHOLE_JSON_CALL.match(text)
        return call["name"] if call else None
    mentioned = [name for name in tools if name and name in text]
    if not mentioned:
        return None
    markup_words = {*conventions.CALL_WORDS, *_WORD.findall(format.marker_text.lower() if format else "")}
    has_arguments_key = ARGUMENTS_KEY.search(text) is not None
    for name in mentioned:
        if has_arguments_key and re.search(rf"""{_NAME_KEY}(?:\w+\.)?{re.escape(name)}["']""", text):
            return name
        keys = tools[name].property_names
        # Text may run into the name where a token was left out. But get_weather is another tool than weather.
        for mention in re.finditer(rf"(?<![_\-])(?<!def ){re.escape(name)}(?![\w\-])", text):
            if _starts_with_arguments(text[mention.end() : mention.end() + _REACH], keys, markup_words):
                return name
    return None


def _starts_with_arguments(text: str, keys: set[str], markup_words: set[str]) -> bool:
    """Whether the text after a tool's name leads to one of its keys through markup alone."""
    if keyword := re.match(r"\(\s*(\w+)\s*=", text):
        return keyword[1] in keys
    if re.match(rf"(?:\s*{TOKEN}\s*|>\s*)?\{{\s*\}}", text):  # no arguments
        return True
    if re.match(rf"""["'],?\s*{ARGUMENTS_KEY.pattern}""", text):
        return True
    tags = [range(*tag.span()) for tag in TAG.finditer(text)]
    for word in _WORD.finditer(text):
        if word[0] in keys and _KEY_OPENING.search(text, 0, word.start()) and _KEY_CLOSING.match(text, word.end()):
            return True
        is_markup = word[0].lower() in markup_words or any(word.start() in tag for tag in tags)
        if not is_markup and not re.search(r"\d", word[0]):  # with a digit, it may be the call's id or position
            return False
    return False
