"""The chats and texts that models are tried on."""

import random
from datetime import datetime
from typing import Any, NamedTuple

NOW = datetime(2026, 1, 1)


class NamedRequest(NamedTuple):
    """A request, as keywords for `tokenize_messages`, and how a sentence names it."""

    name: str
    request: dict[str, Any]


def _chat(name: str, *messages: dict[str, Any], **options: Any) -> NamedRequest:
    return NamedRequest(name, {"messages": list(messages), **options})


def _call(id: str, arguments: dict[str, Any]) -> dict[str, Any]:
    return {"id": id, "type": "function", "function": {"name": TOOL_NAME, "arguments": arguments}}


TOOL_NAME = "get_weather"
ARGUMENTS = {"city": "New York", "days": 2}
_PROPERTIES = {
    "city": {"type": "string", "description": "The city's name"},
    "days": {"type": "integer", "description": "How far to look ahead"},
}
_PARAMETERS = {"type": "object", "properties": _PROPERTIES, "required": ["city"]}
_FUNCTION = {"name": TOOL_NAME, "description": "Get a forecast, in °C", "parameters": _PARAMETERS}
TOOLS = [{"type": "function", "function": _FUNCTION}]

QUESTION_TEXT = "Hi?"
REPLY_TEXT = "Hello there."
_SYSTEM = {"role": "system", "content": "Be brief."}
_USER = {"role": "user", "content": QUESTION_TEXT}
_REPLY = {"role": "assistant", "content": REPLY_TEXT}
_REASONED = _REPLY | {"reasoning_content": "Let me see."}
_USER_AGAIN = {"role": "user", "content": "And then?"}
_FIRST_CALL = _call("call00001", ARGUMENTS)  # Mistral's templates take only ids of nine letters and digits
_CALLING = {"role": "assistant", "content": "", "tool_calls": [_FIRST_CALL]}
_CALLING_TWICE = _CALLING | {"tool_calls": [_FIRST_CALL, _call("call00002", {"city": 'Zürich "HB" <1>'})]}
_RESULT = {"role": "tool", "name": TOOL_NAME, "tool_call_id": "call00001", "content": "21 degrees"}
_OTHER_RESULT = _RESULT | {"tool_call_id": "call00002", "content": '{"degrees": 9}'}

QUESTION = _chat("one question", _USER)
UNPROMPTED = _chat("a question with no generation prompt", _USER, add_generation_prompt=False)
ANSWERED = _chat("a question and its answer", _USER, _REPLY)
REASONED = _chat("an answer with reasoning", _USER, _REASONED)
WITH_SYSTEM = _chat("a system message", _SYSTEM, _USER)
SECOND_QUESTION = _chat("a second question", _USER, _REPLY, _USER_AGAIN)
WITH_TOOLS = _chat("a question with tools", _USER, tools=TOOLS)
CALL = _chat("a tool call", _USER, _CALLING, tools=TOOLS)
RESULT = _chat("a tool's result", _USER, _CALLING, _RESULT, tools=TOOLS)

PLAIN_CHATS = (QUESTION, ANSWERED, WITH_SYSTEM, SECOND_QUESTION)
# Simplest first, so that the first to show a difference is its shortest example.
ALL_CHATS = (
    QUESTION,
    UNPROMPTED,
    ANSWERED,
    WITH_SYSTEM,
    SECOND_QUESTION,
    _chat("spaces around a message", _USER | {"content": " Hi \n"}),
    _chat("spaces around an answer", _USER, _REPLY | {"content": "\n Yes \n"}),
    _chat("an empty system message", _SYSTEM | {"content": ""}, _USER),
    _chat("a developer message", _SYSTEM | {"role": "developer"}, _USER),
    _chat("text in parts", _USER | {"content": [{"type": "text", "text": "Hi"}, {"type": "text", "text": "you"}]}),
    _chat("an image", _USER | {"content": [{"type": "image"}, {"type": "text", "text": "Hi"}]}),
    _chat("markup and other scripts", _USER | {"content": '<b>"é" & 你好</b>\r\n\r\n{{ 1 }}'}),
    _chat("two questions in a row", _USER, _USER_AGAIN),
    _chat("a prefill", _USER, _REPLY, continue_final_message=True),
    REASONED,
    _chat("reasoning in the history", _USER, _REASONED, _USER_AGAIN),
    _chat("<think> in the history", _USER, _REPLY | {"content": "<think>\nHm\n</think>\n\nYes"}, _USER_AGAIN),
    _chat("a later system message", _USER, _REPLY, _SYSTEM, _USER_AGAIN),
    _chat("a long chat", _SYSTEM, _USER, _REPLY, _USER_AGAIN, _REPLY, _USER, _REPLY),
    _chat("documents", _USER, documents=[{"title": "Oslo", "text": "It rains."}]),
    WITH_TOOLS,
    _chat("a system message with tools", _SYSTEM, _USER, tools=TOOLS),
    CALL,
    _chat("text beside a call", _USER, _CALLING | {"content": "One moment."}, tools=TOOLS),
    RESULT,
    _chat("two calls", _USER, _CALLING_TWICE, _RESULT, _OTHER_RESULT, _REPLY, _USER_AGAIN, tools=TOOLS),
)

# Each is there for a rule that tokenizers disagree on.
_TEXTS = (
    "The quick brown fox jumps over the lazy dog.",
    " It's what they'll say: I'VE, she'd, WE'RE, don't, l'eau, it’s.",
    "camelCase HTTPServer snake_case kebab-case iPhone McDonald's",
    "1 12 123 1234 12345 1234567890 3.14 1,000,000 -7 2026-01-31 0x1F v2.0 ١٢٣ ½ x²",
    "def f(x):\n    if x:\n\t\treturn {'a': [1, 2]}  # done\n\n\n",
    'a/b\n/c https://example.com/a?b=1&c=2 me@example.com {"k": null}\r\n</p>',
    "Wait... what?! (yes) -- “no” — $5 +3% a , b . c ' d n't",
    "café naïve Straße İstanbul ÅNGSTRÖM cafe\u0301 A\u030a",
    "ﬁne Ｗｉｄｅ ① ™ ㍿ ｶﾞ …",
    "你好，世界。日本語のテキストです。한국어 문장",
    "Привет, мир! Γειά σου. مرحبا بالعالم שלום",
    "नमस्ते दुनिया สวัสดีครับ tiếng Việt தமிழ்",
    "😀 👍🏽 👩\u200d💻 🇳🇴 ❤\ufe0f 𠮷 \U0010fffd",
    "a\u00a0b\u2009c\u3000d\u200be\u00adf\u2028g\ufeffh\ufffd ▁ Ġ ##s",
    "a\x00b\x07c\x1bd\x7fe\x85f\x0bg\x0ch",
    "a" * 120,  # WordPiece gives up on a word of over 100 characters
    " " * 40 + "a" + "\n" * 12 + "=" * 40,
)
# Splitting rules differ where two kinds of character meet, so these are tried in every pair and in random rows.
_PIECES = (
    *("a", "the", "The", "OK", "'s", "'T", "1", "23", "4567", "é", "e\u0301", "中", "の", "я", "😀"),
    *(" ", "  ", "   ", "\n", "\n\n", "\r\n", "\t", "\u00a0", ".", ",", "!?", "(", '"', "/", "_", "-", "$"),
)
_ROWS = 300
_PIECES_IN_A_ROW = 8


def varied_texts() -> list[str]:
    """The same texts on every call."""
    pairs = [first + second for first in _PIECES for second in _PIECES]
    chance = random.Random(0)
    rows = ["".join(chance.choices(_PIECES, k=_PIECES_IN_A_ROW)) for _ in range(_ROWS)]
    return [*_PIECES, *pairs, *rows, *_TEXTS]
