"""Tell text that looks like a call, in whatever format, from prose that mentions a tool.

Such text has a tool's name and then one of its parameters, with markup and no prose between them:

    weather(city="Oslo")        weather {"city": "Oslo"}        weather<arg_key>city</arg_key>

"The weather in your city: clear" has words between the two, and "weather (city: Oslo)" has no markup of a call.
"""

import re
from collections.abc import Mapping

from hfload import conventions
from hfload.chat.profile.alphabet import TAG, TOKEN, TOKEN_RANGE
from hfload.chat.profile.reply_format import CallFormat
from hfload.replies.argument_types import Schema

_ARGUMENTS_WORD = "|".join(conventions.ARGUMENTS_KEYS)
ARGUMENTS_KEY = re.compile(rf"""["'](?:{_ARGUMENTS_WORD})["']\s*:\s*"?\{{""")

_REACH = 200  # characters after a name in which its first parameter must stand
_WORD = re.compile(r"[\w\-]+")

# A JSON key for a tool's name, up to the quote that opens its value: "tool_name": "
_NAME_KEY = r"""["'](?:\w*name|function|tool|action)["']\s*:\s*["']"""
_CODE_FENCE = r"```\w*\s*"
# The start of a reply that is a call, or a list of them: [{"name": "weather", "arguments": {
_WHOLE_JSON_CALL = re.compile(
    rf'\s*(?:{_CODE_FENCE})?\[?\s*\{{\s*{_NAME_KEY}(?P<name>[^"]+)",\s*{ARGUMENTS_KEY.pattern}'
)

# What may follow a tool's name at once.
_FIRST_KEYWORD = re.compile(r"\(\s*(?P<key>\w+)\s*=")  # (city=
_NO_ARGUMENTS = re.compile(rf"(?:\s*{TOKEN}\s*|>\s*)?\{{\s*\}}")  # {}, perhaps after a token or a tag's end
_NEXT_KEY_IS_ARGUMENTS = re.compile(rf"""["'],?\s*{ARGUMENTS_KEY.pattern}""")  # ", "arguments": {

# The markup on each side of a parameter's name.
_BEFORE_KEY = (
    r"""\{\s*\\?["']?""",  # {"city
    rf"[{TOKEN_RANGE}>]\s*",  # <arg_key>city
    "<",  # <city
    r"""<[^<>]*=\s*["']?""",  # <parameter name="city
)
_AFTER_KEY = (
    rf"""\\?["']?\s*[:<>{TOKEN_RANGE}]""",  # city": or city</arg_key>
    r'" \w+=',  # city" string=
)
_KEY_OPENING = re.compile(rf"(?:{'|'.join(_BEFORE_KEY)})\Z")
_KEY_CLOSING = re.compile("|".join(_AFTER_KEY))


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
    if keyword := _FIRST_KEYWORD.match(text):
        return keyword["key"] in keys
    if _NO_ARGUMENTS.match(text) or _NEXT_KEY_IS_ARGUMENTS.match(text):
        return True
    tags = [range(*tag.span()) for tag in TAG.finditer(text)]
    for word in _WORD.finditer(text):
        if word[0] in keys and _KEY_OPENING.search(text, 0, word.start()) and _KEY_CLOSING.match(text, word.end()):
            return True
        is_markup = word[0].lower() in markup_words or any(word.start() in tag for tag in tags)
        if not is_markup and not re.search(r"\d", word[0]):  # with a digit, it may be the call's id or position
            return False
    return False
