"""`hfload dataset` among other processes: pipes and links to write to, signals, dead workers and little memory."""

import json
import os
import signal
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import FIXTURES, ROOT, A, U, native_ids

from hfload.cli import main

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's /proc, pipes and limits")

MODEL = str(FIXTURES / "tokenizer-json")
COMMAND = [sys.executable, "-m", "hfload", "dataset", MODEL]
IDS = native_ids(FIXTURES / "tokenizer-json/tokenizer.json", "the fox<|end|>")
ROW = {"input_ids": IDS, "labels": IDS}
LINE = '{"text": "the fox"}\n'
PATIENCE = 60  # seconds; only a hang takes this long


@pytest.fixture
def source(tmp_path):
    (tmp_path / "in").write_text(LINE + "oops\n")
    return str(tmp_path / "in")


def test_links_are_written_through(source, tmp_path):
    (tmp_path / "real.jsonl").write_text("earlier")
    (tmp_path / "real.jsonl").chmod(0o600)
    (tmp_path / "out").symlink_to("real.jsonl")
    (tmp_path / "bad").symlink_to("not yet there")
    assert main(["dataset", MODEL, source, str(tmp_path / "out"), "--rejects", str(tmp_path / "bad")]) == 0
    assert (tmp_path / "out").is_symlink()
    assert (tmp_path / "bad").is_symlink()
    assert json.loads((tmp_path / "real.jsonl").read_text()) == ROW
    assert stat.S_IMODE((tmp_path / "real.jsonl").stat().st_mode) == 0o600
    assert json.loads((tmp_path / "not yet there").read_text())["row"] == "oops"


@pytest.mark.parametrize("name", ["out", "out.parquet"])
def test_named_pipes_are_written_through(source, tmp_path, name):
    if name.endswith("parquet"):
        arrow = pytest.importorskip("pyarrow", reason="needs pyarrow, which this environment lacks")
        from pyarrow import parquet
    pipes = [tmp_path / name, tmp_path / "bad"]
    for pipe in pipes:
        os.mkfifo(pipe)
    with ThreadPoolExecutor(2) as readers:
        received = readers.map(Path.read_bytes, pipes)
        assert main(["dataset", MODEL, source, str(pipes[0]), "--rejects", str(pipes[1])]) == 0
        rows, rejects = received
    if name.endswith("parquet"):
        assert parquet.read_table(arrow.BufferReader(rows)).to_pylist() == [ROW]
    else:
        assert json.loads(rows) == ROW
    assert json.loads(rejects)["at"] == "line 2"
    assert all(pipe.is_fifo() for pipe in pipes)


def test_a_device_is_written_through(source, tmp_path):
    reading_end, terminal = os.openpty()
    try:
        (tmp_path / "out.jsonl").symlink_to(os.ttyname(terminal))
        assert main(["dataset", MODEL, source, str(tmp_path / "out.jsonl"), "--rejects", str(tmp_path / "bad")]) == 0
        assert json.loads(os.read(reading_end, 1000)) == ROW
        assert (tmp_path / "out.jsonl").is_char_device()
    finally:
        os.close(reading_end)
        os.close(terminal)


def test_a_file_that_the_shell_opened_is_appended_to(source, tmp_path):
    (tmp_path / "all").write_text("1\n")
    with (tmp_path / "all").open("a") as file:
        assert main(["dataset", MODEL, source, f"/dev/fd/{file.fileno()}", "--rejects", str(tmp_path / "bad")]) == 0
    assert [json.loads(line) for line in (tmp_path / "all").read_text().splitlines()] == [1, ROW]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def state_of(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return ["Z", "0"]


def workers_of(process):
    pids = [int(path.name) for path in Path("/proc").iterdir() if path.name.isdecimal()]
    return [pid for pid in pids if int(state_of(pid)[1]) == process.pid]


@pytest.fixture
def long_run(tmp_path):
    """A run whose workers have begun, and whose results are too large for a pipe to hold."""
    (tmp_path / "in").write_text((json.dumps({"text": "zq " * 1000}) + "\n") * 10_000)
    words = [str(tmp_path / "in"), str(tmp_path / "out.jsonl"), "--workers", "2"]
    with subprocess.Popen([*COMMAND, *words], cwd=ROOT, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(lambda: any(path.stat().st_size for path in tmp_path.glob(".*.partial")))
            yield process
        finally:
            process.kill()


def test_a_worker_killed_while_it_sends_ends_the_run(long_run, tmp_path):
    workers = workers_of(long_run)
    long_run.send_signal(signal.SIGSTOP)  # so that nothing reads, and a worker stops halfway through its result
    wait_until(lambda: all(state_of(pid)[0] == "S" for pid in workers))
    os.kill(workers[0], signal.SIGKILL)
    long_run.send_signal(signal.SIGCONT)
    assert long_run.wait(PATIENCE) == 1
    assert "a worker process was killed" in long_run.stderr.read()
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_ctrl_c_does_not_wait_for_a_stuck_worker(long_run):
    workers = workers_of(long_run)
    os.kill(workers[0], signal.SIGSTOP)
    long_run.send_signal(signal.SIGINT)
    assert long_run.wait(PATIENCE) == 130
    assert [state_of(pid)[0] for pid in workers] == ["Z", "Z"]


def test_workers_end_with_a_parent_that_is_killed(long_run):
    workers = workers_of(long_run)
    assert len(workers) == 2
    long_run.kill()
    wait_until(lambda: all(state_of(pid)[0] == "Z" for pid in workers))


@pytest.mark.parametrize("shape", ["text", "chat"])
def test_a_huge_row_is_rejected_within_3_gb(shape, tmp_path):
    huge = "zq " * 5_000_000
    row = {"text": huge} if shape == "text" else {"messages": [U(huge), A("b")]}
    (tmp_path / "in").write_text(json.dumps(row) + "\n" + LINE)
    words = [str(tmp_path / "in"), str(tmp_path / "out.jsonl"), "--rejects", str(tmp_path / "bad")]
    capped = ["sh", "-c", 'ulimit -v 3000000 && exec "$@"', "sh", *COMMAND, *words]
    subprocess.run([*capped, "--max-length", "4096", "--workers", "2"], cwd=ROOT, check=True)
    assert json.loads((tmp_path / "out.jsonl").read_text()) == ROW
    assert "over --max-length 4096" in json.loads((tmp_path / "bad").read_text())["reason"]


def test_spawned_workers_and_a_file_on_standard_input(tmp_path):
    """Workers are spawned on macOS and Windows. Forked ones share the position in standard input with their parent."""
    (tmp_path / "in").write_text(LINE * 30_000)
    spawning = "import multiprocessing as m; spawn = m.get_context('spawn'); m.get_context = lambda _: spawn"
    for setup in (spawning, "pass"):
        program = f"{setup}; import sys, hfload.cli; sys.exit(hfload.cli.main())"
        command = [sys.executable, "-c", program, "dataset", MODEL, "-", "-", "--workers", "2"]
        with (tmp_path / "in").open() as rows:
            done = subprocess.run(command, cwd=ROOT, stdin=rows, capture_output=True, check=True)
        assert [json.loads(line) for line in done.stdout.splitlines()] == [ROW] * 30_000
