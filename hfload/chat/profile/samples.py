"""The words and messages that are rendered to learn a template.

Each word is one that no template holds, and that survives trimming and JSON. Finding it in a sample's text shows where
the template puts that part of a request.
"""

from datetime import datetime
from typing import Any

from hfload.chat.request import Fields

ASK = "Zqask"
ASK_AGAIN = "Zqmore"
ANSWER = "Zqanswer"
RULES = "Zqrules"
THOUGHT = "Zqthought"
RESULT_TEXT = "Zqresult"
OTHER_RESULT_TEXT = "Zqoutcome"
SPEAKER = "Zqspeaker"  # the name of a user
SOURCE = "zqsource"  # the address of an image
FIELD = "zqanswerkey"  # in the schema for an answer
ABOUT = "Zqabout"  # a tool's description

NAME = "zqtool"
OTHER_NAME = "zqother"
ID = "zqcallida"  # nine characters long, so that Mistral's templates take it
OTHER_ID = "zqcallidb"
KEY = "zqkeya"
OTHER_KEY = "zqkeyb"
VALUE = "Zqvaluea"
OTHER_VALUE = "Zqvalueb"

# These stand in for the value of a variable that the template only prints.
VARIABLE_TEXT = "Zqvariable"
VARIABLE_NUMBER = 86421

NOW = datetime(2026, 1, 1)
DOCUMENTS: list[Fields] = [{"title": "Zqtitle", "text": "Zqtext"}]


def says(role: str, content: Any, **fields: Any) -> Fields:
    return {"role": role, "content": content, **fields}


def call(arguments: Any = None, name: str = NAME, id: str = ID) -> Fields:
    if arguments is None:
        arguments = {KEY: VALUE}
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _tool(name: str) -> Fields:
    properties = {key: {"type": "string", "description": "Zqfield"} for key in (KEY, OTHER_KEY)}
    parameters = {"type": "object", "properties": properties, "required": [KEY]}
    return {"type": "function", "function": {"name": name, "description": ABOUT, "parameters": parameters}}


TOOLS = [_tool(NAME), _tool(OTHER_NAME)]

SYSTEM = says("system", RULES)
USER = says("user", ASK)
USER_AGAIN = says("user", ASK_AGAIN)
REPLY = says("assistant", ANSWER)
REASONED = says("assistant", ANSWER, reasoning_content=THOUGHT)
CALL = says("assistant", "", tool_calls=[call()])
TWO_CALLS = says("assistant", "", tool_calls=[call(), call({KEY: OTHER_VALUE}, OTHER_NAME, OTHER_ID)])
RESULT = says("tool", RESULT_TEXT, name=NAME, tool_call_id=ID)
