"""What the tests share: fixture models, messages, and models built on the spot."""

import json
import os
import shutil
from functools import cache
from pathlib import Path

import pytest

import hfload

ROOT = Path(__file__).resolve().parent.parent
FIXTURES = ROOT / "fixtures"
SHARED = ROOT.parent / "shared"
CORPUS = SHARED / "corpus"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
OPTIONS = {"tiktoken": {"pattern": "llama3"}, "sentencepiece-bare": {"family": "gemma"}}
ENGINES = ("tokenizer-json", "sentencepiece", "tiktoken")
CHAT_MODELS = (*ENGINES, "vocab-merges", "tekken", "sentencepiece-bare")
PROPERTIES = {
    "city": {"type": "string"},
    "zip": {"type": "string"},
    "days": {"type": "integer"},
    "units": {"type": "array"},
}
PROPERTIES = {name: schema | {"description": name.title()} for name, schema in PROPERTIES.items()}
PARAMETERS = {"type": "object", "properties": PROPERTIES, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "The weather", "parameters": PARAMETERS}}]
CHATML = (
    "{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)


def unavailable(reason):
    """CI must run everything, so there a missing resource is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def S(content, **fields):
    return {"role": "system", "content": content, **fields}


def U(content, **fields):
    return {"role": "user", "content": content, **fields}


def A(content, **fields):
    return {"role": "assistant", "content": content, **fields}


def T(content, id="abcdefghi"):
    return {"role": "tool", "content": content, "tool_call_id": id, "name": "weather"}


def call(arguments, id="abcdefghi", name="weather"):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def calling(*arguments, content=""):
    return A(content, tool_calls=[call(item, f"abcdefgh{'ijklm'[n]}") for n, item in enumerate(arguments)])


@cache
def fixture(name="tokenizer-json", template=None):
    return hfload.load(FIXTURES / name, chat_template=template, **OPTIONS.get(name, {}))


def with_template(template):
    return fixture("tokenizer-json", template)


def copy_of(name, folder, files=None):
    """A fixture's copy. A dict is merged into the JSON file of that name; None removes a file."""
    shutil.copytree(FIXTURES / name, folder, dirs_exist_ok=True)
    return write(folder, files or {})


def write(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            path.unlink()
            continue
        if isinstance(content, dict):
            content = json.dumps((json.loads(path.read_bytes()) if path.exists() else {}) | content)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def trained(tok, chat):
    """The text of each trained stretch."""
    runs = []
    for index, (id, on) in enumerate(zip(chat.ids, chat.loss_mask, strict=True)):
        if on and not (index and chat.loss_mask[index - 1]):
            runs.append([])
        if on:
            runs[-1].append(id)
    return [tok.decode(run, include_special=True) for run in runs]


def native_ids(path, text, **options):
    """What the tokenizers library itself gives, in either of its versions."""
    return _native(str(path)).encode(text, **{"add_special_tokens": False, **options}).ids


@cache
def _native(path):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(path)
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
