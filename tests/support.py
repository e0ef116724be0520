"""What the tests share: fixture models, messages, and models built on the spot."""

import doctest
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
# Some environment has each of these. An example that needs any other would never run, so it fails.
OPTIONAL_LIBRARIES = {
    *("anthropic", "datasets", "gguf", "llguidance", "mistral_common", "openai", "openvino", "openvino_genai"),
    *("openvino_tokenizers", "PIL", "pyarrow", "ray", "torch", "transformers", "trl", "xgrammar"),
}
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


def skip_if_a_library_is_missing(error):
    """For examples, which cannot call `importorskip`. hfload rewords an ImportError, so its causes count too."""
    while error is not None:
        if isinstance(error, ModuleNotFoundError) and str(error.name).partition(".")[0] in OPTIONAL_LIBRARIES:
            pytest.skip(f"needs {error.name}, which this environment lacks")
        error = error.__cause__ or error.__context__


class ExampleRunner(doctest.DocTestRunner):
    def report_unexpected_exception(self, out, test, example, exc_info):
        skip_if_a_library_is_missing(exc_info[1])
        super().report_unexpected_exception(out, test, example, exc_info)


def run_examples(text, names, path, line=0):
    """Run the `>>>` examples in a text, and return the names that they leave."""
    test = doctest.DocTestParser().get_doctest(text, names, path.name, str(path), line)
    assert test.examples
    report = []
    if (
        ExampleRunner(verbose=False, optionflags=doctest.ELLIPSIS)
        .run(test, out=report.append, clear_globs=False)
        .failed
    ):
        pytest.fail("".join(report), pytrace=False)
    return test.globs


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
