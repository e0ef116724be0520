"""The benchmark's inputs: Chat Completions bodies as clients send them, and a dataset."""

import json
import random
import sysconfig
from itertools import islice
from pathlib import Path

TURN_BYTES = 460_000  # about 100,000 tokens
MESSAGE_BYTES = 2_000

AGENT_TOOLS = 20
AGENT_ROUNDS = 60  # the last request has about 57,000 tokens
REASONING_CHARACTERS = 600
RESULT_CHARACTERS = 2_900


def write_inputs(folder, chats, rows):
    """Write a file for each workload, made from these chats."""
    prose = " ".join(message["content"] or "" for chat in chats for message in chat["messages"])
    (folder / "chats.json").write_text(json.dumps([as_body(chat) for chat in chats]))
    (folder / "turn.json").write_text(json.dumps({"model": "m", "messages": long_chat(prose)}))
    (folder / "agent.json").write_text(json.dumps(agent_body()))
    with (folder / "dataset.jsonl").open("w") as file:
        for row in range(rows):  # numbered, so that no message is seen twice
            chat = chats[row % len(chats)]
            messages = [numbered(message, row) for message in chat["messages"]]
            print(json.dumps({"messages": json.dumps(messages), "tools": json.dumps(chat.get("tools"))}), file=file)


def help_paragraphs():
    """Python's own help texts."""
    from pydoc_data.topics import topics

    paragraphs = [" ".join(text.split()) for topic in sorted(topics) for text in topics[topic].split("\n\n")]
    return [text for text in paragraphs if len(text) > 40]


def default_chats():
    """Conversations of one to four turns."""
    paragraphs = iter(help_paragraphs())
    rng = random.Random(0)
    chats = []
    while len(texts := list(islice(paragraphs, 2 * rng.randint(1, 4)))) > 1:
        chats.append({"messages": alternating(texts[: len(texts) // 2 * 2])})
    return chats


def alternating(texts):
    return [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]


def numbered(message, number):
    return message | {"content": f"{number}: {message['content']}"} if message["content"] else message


def as_body(chat):
    """The request that asked for the chat's last reply."""
    messages = chat["messages"]
    last_reply = max(index for index, message in enumerate(messages) if message["role"] == "assistant")
    body = {"model": "m", "messages": [as_sent(message) for message in messages[:last_reply]], "stream": True}
    if chat.get("tools"):
        body["tools"] = chat["tools"]
    return body


def as_sent(message):
    """A message with calls has its arguments as JSON text, and null for no content."""
    if not message.get("tool_calls"):
        return message
    calls = []
    for call in message["tool_calls"]:
        arguments = json.dumps(call["function"]["arguments"], ensure_ascii=False)
        calls.append(call | {"function": call["function"] | {"arguments": arguments}})
    return message | {"content": message["content"] or None, "tool_calls": calls}


def long_chat(prose):
    text = prose.encode()
    text *= TURN_BYTES // len(text) + 1
    pieces = [text[at : at + MESSAGE_BYTES].decode(errors="ignore") for at in range(0, TURN_BYTES, MESSAGE_BYTES)]
    return alternating([f"{number} {piece}".strip() for number, piece in enumerate(pieces)])


def agent_body():
    """A coding agent's last request. Each round is reasoning, a call, and a piece of Python's library as its result."""
    paragraphs = help_paragraphs()
    prose = " ".join(paragraphs)
    sources = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))
    sources = [path for path in sources if path.stat().st_size > 3 * RESULT_CHARACTERS]
    messages = [{"role": "system", "content": " ".join(paragraphs[:8])}, {"role": "user", "content": "Fix the tests."}]
    for number, path in enumerate(sources[:AGENT_ROUNDS]):
        call_id = f"call_{number:024}"
        function = {"name": f"tool_{number % AGENT_TOOLS}", "arguments": {"path": f"src/{path.name}", "limit": 80}}
        reply = {
            "role": "assistant",
            "content": None,
            "reasoning_content": prose[number * REASONING_CHARACTERS :][:REASONING_CHARACTERS],
            "tool_calls": [{"id": call_id, "type": "function", "function": function}],
        }
        code = path.read_text(encoding="utf-8")[RESULT_CHARACTERS : 2 * RESULT_CHARACTERS]
        messages += [as_sent(reply), {"role": "tool", "tool_call_id": call_id, "content": code}]
    tools = [agent_tool(number, paragraphs[100 + number]) for number in range(AGENT_TOOLS)]
    return {"model": "m", "messages": messages, "tools": tools, "stream": True}


def agent_tool(number, description):
    properties = {
        "path": {"type": "string", "description": "The file, relative to the project's root"},
        "limit": {"type": "integer", "description": "The most lines to return"},
        "mode": {"type": "string", "enum": ["text", "lines", "bytes"], "description": "How to count"},
    }
    parameters = {"type": "object", "properties": properties, "required": ["path"]}
    function = {"name": f"tool_{number}", "description": description, "parameters": parameters}
    return {"type": "function", "function": function}
