"""What a fresh process imports to load a model."""

import subprocess
import sys
from pathlib import Path

MODEL = Path(__file__).parent.parent / "fixtures" / "tokenizer-json"
LOAD = f"hfload.load({str(MODEL)!r}).tokenize_messages([dict(role='user', content='Hi')]).ids"
NEEDLESS = [
    "fastokens",
    "hfload.base.fastokens",
    "hfload.base.formats.bpe_files",
    "hfload.base.formats.gguf",
    "hfload.base.formats.openvino",
    "hfload.base.formats.protobuf",
    "hfload.base.formats.ranks",
    "hfload.base.formats.version2",
    "hfload.base.formats.wordpiece",
    "hfload.base.sentencepiece",
    "hfload.base.tiktoken",
    "hfload.chat.request.dataset_tags",
    "hfload.chat.turn_samples",
    "hfload.checking",
    "hfload.cli",
    "hfload.compat",
    "hfload.dataset",
    "hfload.families.apply",
    "hfload.families.mistral",
    "hfload.replies",
    "hfload.schema",
    "hfload.sources.address",
    "hfload.sources.client",
    "hfload.sources.hub",
    "huggingface_hub",
    "regex",
]


def output_of(code):
    command = [sys.executable, "-c", f"import sys, hfload\n{code}"]
    return subprocess.run(command, check=True, capture_output=True, text=True, timeout=120).stdout.split()


def test_a_plain_load_imports_no_other_format_engine_or_layer():
    imported = output_of(f"{LOAD}\nprint(*sys.modules)")
    assert "hfload.base.tokenizers" in imported
    assert [name for name in NEEDLESS if name in imported] == []


def test_reading_the_settings_imports_no_jinja():
    imported = output_of(f"hfload.read_config({str(MODEL)!r})\nprint(*sys.modules)")
    assert "hfload.loading" in imported
    assert "jinja2" not in imported


def test_threads_that_all_load_first_agree():
    code = f"""
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(6) as pool:
    results = set(pool.map(lambda _: tuple({LOAD}), range(6)))
print(len(results))
"""
    assert output_of(code) == ["1"]


def test_a_model_loads_while_its_caller_is_being_imported(tmp_path):
    (tmp_path / "server.py").write_text(f"import hfload\nids = {LOAD}")
    assert output_of(f"sys.path.append({str(tmp_path)!r})\nimport server\nprint(len(server.ids) > 0)") == ["True"]
