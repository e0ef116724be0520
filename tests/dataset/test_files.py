"""`hfload dataset`, from a file to a file."""

import gzip
import json
import signal
import subprocess
import sys
import time

import pytest
from support import FIXTURES, TOOLS, A, S, T, U, calling, fixture

from hfload.cli import main
from hfload.dataset import input_rows

MODEL = str(FIXTURES / "tokenizer-json")
ROWS = [
    {"messages": [S("s"), U(f"question {n}"), calling({"days": n}), T("sun"), A("é" * n)], "tools": TOOLS}
    for n in range(1, 40)
]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
CHATS = [fixture().tokenize_messages(row["messages"], tools=TOOLS) for row in ROWS]
EXPECTED = [{"input_ids": chat.ids, "labels": chat.labels} for chat in CHATS]


def share_gpt(row):
    _, question, call, result, answer = row["messages"]
    turns = [("Human", question["content"]), ("function_call", json.dumps(call["tool_calls"][0]["function"]))]
    turns += [("observation", result["content"]), ("GPT", answer["content"])]
    return {
        "system": "s",
        "conversations": [{"from": who, "value": text} for who, text in turns],
        "tools": json.dumps([TOOLS[0]["function"]]),
    }


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(input_rows, "CHUNK_CHARACTERS", 1500)
    monkeypatch.setattr(input_rows, "CHUNK_ROWS", 4)


def convert(folder, data, *flags, output="out.jsonl"):
    (folder / "in").write_bytes(data.encode() if isinstance(data, str) else data)
    return main(["dataset", MODEL, str(folder / "in"), str(folder / output), "--workers", "2", *flags])


def written(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


@pytest.mark.parametrize(
    "data",
    [
        LINES,
        gzip.compress(LINES.encode()),
        json.dumps(ROWS),
        json.dumps(ROWS, indent=2).encode("utf-16"),
        LINES.replace("\n", "\r\n\r\n").replace('"user"', '"User"').encode("utf-8-sig"),
        "\n".join(json.dumps(share_gpt(row)) for row in ROWS),
    ],
    ids=["lines", "gzip", "array", "utf-16", "untidy", "sharegpt"],
)
def test_every_form_gives_the_same_rows_in_order(data, tmp_path):
    assert convert(tmp_path, data) == 0
    assert written(tmp_path / "out.jsonl") == EXPECTED


def test_parquet_in_and_out(tmp_path):
    arrow = pytest.importorskip("pyarrow", reason="needs pyarrow, which this environment lacks")
    from pyarrow import parquet

    parquet.write_table(arrow.Table.from_pylist(ROWS), tmp_path / "source")
    assert convert(tmp_path, (tmp_path / "source").read_bytes(), output="out.parquet") == 0
    assert parquet.read_table(tmp_path / "out.parquet").to_pylist() == EXPECTED


@pytest.mark.parametrize("output", ["out.jsonl", "out.jsonl.gz", "out.parquet"])
def test_datasets_loads_the_output(tmp_path, output):
    datasets = pytest.importorskip("datasets", reason="needs datasets, which this environment lacks")
    assert convert(tmp_path, LINES, output=output) == 0
    load = datasets.Dataset.from_parquet if output.endswith("parquet") else datasets.Dataset.from_json
    assert load(str(tmp_path / output), cache_dir=tmp_path / "cache").to_list() == EXPECTED


BAD = (
    LINES.encode()
    + b'\n{"messages": [{"role": "usr", "content": "x"}]}\n{oops\n{"text": "\xff"}\n[]\n'
    + LINES.encode()
)


def test_a_bad_row_stops_the_run_and_harms_no_earlier_output(tmp_path, capsys):
    (tmp_path / "out.jsonl").write_text("earlier")
    assert convert(tmp_path, BAD) == 1
    assert "line 41: message 0 has the unknown role 'usr'" in capsys.readouterr().err
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"in": BAD, "out.jsonl": b"earlier"}


def test_bad_rows_can_go_to_a_rejects_file(tmp_path):
    assert convert(tmp_path, BAD, "--rejects", str(tmp_path / "rejects")) == 0
    assert written(tmp_path / "out.jsonl") == EXPECTED * 2
    assert [reject["at"] for reject in written(tmp_path / "rejects")] == [f"line {n}" for n in (41, 42, 43, 44)]
    assert written(tmp_path / "rejects")[1]["row"] == "{oops"


@pytest.mark.parametrize(
    ("data", "output", "message"),
    [
        (gzip.compress(LINES.encode())[:-40], "out.jsonl", "cut off"),
        (json.dumps(ROWS, indent=1)[:-500], "out.jsonl", "the JSON array is cut off"),
        ("", "out.jsonl", "has no rows"),
        ("[]", "out.jsonl", "has no rows"),
        (LINES, "in", "different files"),
        (LINES, "out.csv", "end it in .jsonl"),
    ],
    ids=["cut gzip", "cut array", "empty", "empty array", "same file", "unknown suffix"],
)
def test_bad_files(tmp_path, capsys, data, output, message):
    assert convert(tmp_path, data, output=output) == 1
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_summary(tmp_path, capsys):
    rows = [[U("a"), A("b")], [U("<|end|>"), A("b")], [U("a")], [U("w " * 99), A("b")]]
    text = "\n".join(map(json.dumps, rows))
    assert convert(tmp_path, text, "--json", "--max-length", "40", "--truncation", "right") == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary["rows"] == 4
    assert summary["cut"] == 1
    assert summary["escaped"] == 1
    assert summary["nothing_to_train"] == 2
    assert summary["trained_tokens"] == 4  # "b" and its stop token, twice
    assert summary["tokens"] == sum(len(row["input_ids"]) for row in written(tmp_path / "out.jsonl"))
    assert sum(summary["lengths"].values()) == 4
    assert summary["lengths"]["64"] == 1  # the row that was cut to 40


def test_a_broken_array_names_its_line(tmp_path, capsys):
    lines = json.dumps(ROWS, indent=1).splitlines()
    lines.insert(700, "oops")
    assert convert(tmp_path, "\n".join(lines)) == 1
    assert "line 701: invalid JSON" in capsys.readouterr().err


@pytest.mark.parametrize(("text", "status"), [(LINES, 0), ("not json", 1)], ids=["finished", "failed"])
def test_a_run_leaves_signal_handlers_as_they_were(tmp_path, text, status):
    before = signal.signal(signal.SIGTERM, signal.SIG_DFL)
    try:
        assert convert(tmp_path, text) == status
        assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    finally:
        signal.signal(signal.SIGTERM, before)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_run(tmp_path, stop):
    (tmp_path / "in").write_text(LINES * 1500, encoding="utf-8")
    (tmp_path / "out.jsonl").write_text("earlier")
    with subprocess.Popen(
        [sys.executable, "-m", "hfload", "dataset", MODEL, "in", "out.jsonl"], cwd=tmp_path
    ) as process:
        while process.poll() is None and not any(path.stat().st_size for path in tmp_path.glob(".*.partial")):
            time.sleep(0.01)
        process.send_signal(stop)
    assert process.returncode == 130
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out.jsonl"]
    assert (tmp_path / "out.jsonl").read_text() == "earlier"
