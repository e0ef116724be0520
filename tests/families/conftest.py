"""Tiny models: a tekken.json of any version, and a folder laid out as each vendor ships its own."""

import json

import pytest
from support import FIXTURES, copy_of

TOKENS = """<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] [/TOOL_RESULTS]
    [TOOL_CALLS] [IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX] [SYSTEM_PROMPT] [/SYSTEM_PROMPT]
    [TOOL_CONTENT] [ARGS] [CALL_ID] [THINK] [/THINK] [MODEL_SETTINGS] [/MODEL_SETTINGS]"""
SLOTS = 40
SETTINGS = {
    "reasoning_effort": {"type": "enum", "accepts_none": True, "default": "none", "values": ["none", "high"]},
    "json_schema": {"type": "json_schema", "accepts_none": False, "default": None},
}

# By model type: the tokens that its files flag as special, the last of which is EOS, and those that they do not.
DEEPSEEK = ("<｜begin▁of▁sentence｜> <｜end▁of▁sentence｜>", "<｜User｜> <｜Assistant｜> ｜DSML｜")
KIMI_CALLS = "<|tool_call_begin|> <|tool_call_argument_begin|> <|tool_call_end|>"
VENDOR_TOKENS = {
    "gpt_oss": ("<|start|> <|channel|> <|constrain|> <|message|> <|call|> <|return|>", ""),
    "deepseek_v32": DEEPSEEK,
    "deepseek_v4": (DEEPSEEK[0], f"{DEEPSEEK[1]} <｜latest_reminder｜>"),
    "deepseek_v41": (
        f"<｜deepseek_image｜> {DEEPSEEK[0]}",
        f"{DEEPSEEK[1]} <｜latest_reminder｜> <｜System｜> <｜ref｜>",
    ),
    "kimi_k25": (
        "<|im_system|> <|im_user|> <|im_assistant|> <|im_middle|> <|im_end|>",
        f"<|tool_calls_section_begin|> <|tool_calls_section_end|> {KIMI_CALLS}",
    ),
    "kimi_k3": ("<|end_of_msg|>", "<|open|> <|close|> <|sep|>"),
}


@pytest.fixture(scope="session")
def vendor_folder(tmp_path_factory):
    """A function that writes a model of a type into a new folder. It has no template, unless one is given."""

    def write(model_type, template=None):
        special, plain = (names.split() for names in VENDOR_TOKENS[model_type])
        added = json.loads((FIXTURES / "tokenizer-json/tokenizer.json").read_text())["added_tokens"]
        for content in (*plain, *special):
            added.append(added[0] | {"id": added[-1]["id"] + 1, "content": content, "special": content in special})
        files = {
            "chat_template.jinja": template,
            "config.json": {"model_type": model_type, "eos_token_id": added[-1]["id"]},
            "tokenizer.json": {"added_tokens": added},
            "tokenizer_config.json": {"bos_token": special[-2] if "deepseek" in model_type else None},
        }
        files["tokenizer_config.json"]["eos_token"] = special[-1]
        return copy_of("tokenizer-json", tmp_path_factory.mktemp(model_type), files)

    return write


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
