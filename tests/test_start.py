"""What a fresh process imports to load a model, and the thread that imports the chat layer meanwhile."""

import subprocess
import sys
import threading
from pathlib import Path

import pytest

from hfload.background import importing_meanwhile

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
    command = [sys.executable, "-c", f"import sys, threading, hfload\n{code}"]
    return subprocess.run(command, check=True, capture_output=True, text=True, timeout=120).stdout.split()


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    yield (tmp_path / "meanwhile.py").write_text
    sys.modules.pop("meanwhile", None)


def test_a_plain_load_imports_no_other_format_engine_or_layer():
    imported = output_of(f"{LOAD}\nprint(*sys.modules)")
    assert "hfload.base.tokenizers" in imported
    assert [name for name in NEEDLESS if name in imported] == []


def test_the_chat_layer_is_left_for_the_thread_to_import():
    imported = output_of("hfload.load\nprint(*sys.modules)")
    assert "hfload.loading" in imported
    assert "jinja2" not in imported


def test_threads_that_all_load_first_agree_and_leave_no_thread_behind():
    code = f"""
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(6) as pool:
    results = set(pool.map(lambda _: tuple({LOAD}), range(6)))
print(len(results), threading.active_count())
"""
    assert output_of(code) == ["1", "1"]


def test_a_model_loads_while_its_caller_is_being_imported(tmp_path):
    (tmp_path / "server.py").write_text(f"import hfload\nids = {LOAD}")
    assert output_of(f"sys.path.append({str(tmp_path)!r})\nimport server\nprint(len(server.ids) > 0)") == ["True"]


def test_the_import_runs_on_another_thread(write_module):
    write_module("import threading\nthread = threading.current_thread()")
    with importing_meanwhile("meanwhile"):
        pass
    assert sys.modules["meanwhile"].thread is not threading.current_thread()


def test_an_interrupted_block_waits_for_the_import(write_module):
    write_module("import time\ntime.sleep(0.05)\nfinished = True")
    with pytest.raises(KeyboardInterrupt), importing_meanwhile("meanwhile"):
        raise KeyboardInterrupt
    assert sys.modules["meanwhile"].finished


@pytest.mark.filterwarnings("error")
def test_a_failed_import_is_raised_in_the_caller(write_module):
    write_module("raise ImportError('broken')")
    with pytest.raises(ImportError, match="broken"), importing_meanwhile("meanwhile"):
        pass


def test_the_import_follows_the_block_where_no_thread_can_start(write_module, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    write_module("")
    monkeypatch.setattr(threading.Thread, "start", refuse)
    with importing_meanwhile("meanwhile"):
        imported = "meanwhile" in sys.modules
    assert not imported
    assert "meanwhile" in sys.modules
