"""The real llama-server on loopback, running SmolLM2. Tests get it as the fixture `llama_server`.

The program comes from conda-forge and the model from the hub. Both are kept in the checkout's .venv/llama-server,
or in the folder that HFLOAD_LLAMA_SERVER_FOLDER names.
"""

import json
import os
import shutil
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
from filelock import FileLock
from support import ROOT, SMOLLM2, unavailable

FOLDER = Path(os.environ.get("HFLOAD_LLAMA_SERVER_FOLDER", ROOT / ".venv" / "llama-server"))
BUILD = "9222"
SECONDS_TO_START = 120


@dataclass(frozen=True)
class LlamaServer:
    url: str
    gguf: Path
    """The model that it runs, which `hfload.load` takes too."""

    def post(self, path, **body):
        """An unstreamed request, such as `post("/completion", prompt=ids, n_predict=8, return_tokens=True)`."""
        request = urllib.request.Request(
            self.url + path, json.dumps(body).encode(), {"Content-Type": "application/json"}
        )
        with urllib.request.urlopen(request, timeout=300) as response:
            return json.load(response)


@contextmanager
def running():
    """Start a server with one thread and one slot, and stop it afterwards."""
    program = installed("llama-server")
    with FileLock(FOLDER / "lock"):
        gguf = smollm2_gguf()
    port = free_port()
    options = f"--host 127.0.0.1 --port {port} --offline --no-ui -t 1 -np 1 -c 4096 --cache-ram 0 --log-verbosity 1"
    with subprocess.Popen([program, "-m", gguf, *options.split()]) as process:
        try:
            server = LlamaServer(f"http://127.0.0.1:{port}", gguf)
            wait_until_healthy(server.url, process)
            yield server
        finally:
            process.kill()


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_until_healthy(url, process):
    deadline = time.monotonic() + SECONDS_TO_START
    while process.poll() is None and time.monotonic() < deadline:
        try:
            urllib.request.urlopen(url + "/health", timeout=5).close()
            return
        except OSError:
            time.sleep(0.05)
    pytest.fail(f"{process.args[0]} did not start; its exit status is {process.poll()}")


def installed(program):
    """The path of one of llama.cpp's programs."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    with FileLock(FOLDER / "lock"):  # tests run side by side
        return installed_prefix() / "bin" / program


def installed_prefix():
    prefix = FOLDER / f"build-{BUILD}"
    finished = prefix / "installed"
    if not finished.exists():
        if not shutil.which("micromamba"):
            unavailable("needs micromamba, to install llama-server from conda-forge")
        shutil.rmtree(prefix, ignore_errors=True)
        channel = ["--override-channels", "--channel", "conda-forge"]
        command = ["micromamba", "create", "--yes", "--quiet", "--prefix", prefix, *channel, f"llama.cpp={BUILD}=cpu*"]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode:
            unavailable(f"needs llama.cpp from conda-forge: {result.stderr}")
        finished.touch()
    return prefix


def smollm2_gguf():
    pytest.importorskip("gguf")
    pytest.importorskip("safetensors")
    from huggingface_hub import snapshot_download
    from smollm2_gguf import FILES, convert

    path = FOLDER / "smollm2-135m-instruct.gguf"
    if not path.exists():
        try:
            model = snapshot_download(SMOLLM2, allow_patterns=FILES, cache_dir=FOLDER / "hub")
        except OSError as error:
            unavailable(f"needs the Hugging Face hub: {error}")
        partial = path.with_suffix(".partial")
        convert(Path(model), partial)
        partial.rename(path)
        shutil.rmtree(FOLDER / "hub")
    return path
