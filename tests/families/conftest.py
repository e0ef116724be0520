"""A tiny tekken.json of any version, which both hfload and mistral-common load."""

import json

import pytest
from support import FIXTURES

TOKENS = """<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] [/TOOL_RESULTS]
    [TOOL_CALLS] [IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX] [SYSTEM_PROMPT] [/SYSTEM_PROMPT]
    [TOOL_CONTENT] [ARGS] [CALL_ID] [THINK] [/THINK] [MODEL_SETTINGS] [/MODEL_SETTINGS]"""
SLOTS = 40
SETTINGS = {
    "reasoning_effort": {"type": "enum", "accepts_none": True, "default": "none", "values": ["none", "high"]},
    "json_schema": {"type": "json_schema", "accepts_none": False, "default": None},
}


@pytest.fixture(scope="session")
def tiny_tekken(tmp_path_factory):
    """A function that writes one into a new folder. `without` names control tokens, `keys` are top-level keys."""

    def write(version, without=(), **keys):
        data = json.loads((FIXTURES / "tekken/tekken.json").read_text())
        tokens = [token for token in TOKENS.split() if token not in without]
        data["special_tokens"] = [
            {"rank": rank, "token_str": token, "is_control": True} for rank, token in enumerate(tokens)
        ]
        data["config"]["version"] = version
        data["config"]["default_num_special_tokens"] = SLOTS
        data["config"]["default_vocab_size"] = SLOTS + len(data["vocab"])
        if version == "v15":
            data["model_settings_builder"] = SETTINGS
        path = tmp_path_factory.mktemp("tekken") / "tekken.json"
        path.write_text(json.dumps(data | keys))
        return path

    return write
