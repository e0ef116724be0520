"""`hfload dataset`, from a file to a file."""

import gzip
import json
import re
import signal
import subprocess
import sys
import time

import pytest
from support import CHATML, FIXTURES, TOOLS, A, S, T, U, calling, fixture

from hfload.cli import main
from hfload.dataset import input_rows
from hfload.loading import fastest
from hfload.rollout.record import RecordedReply, RecordWriter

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

    rows = [row | {"tools": json.dumps(TOOLS)} for row in ROWS]  # older pyarrow would sort their keys
    parquet.write_table(arrow.Table.from_pylist(rows), tmp_path / "source")
    assert convert(tmp_path, (tmp_path / "source").read_bytes(), output="out.parquet") == 0
    assert parquet.read_table(tmp_path / "out.parquet").to_pylist() == EXPECTED


@pytest.mark.parametrize("output", ["out.jsonl", "out.jsonl.gz", "out.parquet"])
@pytest.mark.peer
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
    rows = [[U("a"), A("b")], [U("<|end|>"), A("b")], [U("a")], [U("w " * 99), A("b")], [U("a"), A("w " * 99)]]
    text = "\n".join(map(json.dumps, rows))
    assert convert(tmp_path, text, "--json", "--max-length", "40", "--truncation", "right") == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary["rows"] == 3
    assert summary["cut"] == 1
    assert summary["escaped"] == 1
    assert summary["nothing_to_train"] == 2
    labels = [label for row in written(tmp_path / "out.jsonl") for label in row["labels"]]
    assert summary["trained_tokens"] == len(labels) - labels.count(-100)
    assert summary["tokens"] == sum(len(row["input_ids"]) for row in written(tmp_path / "out.jsonl"))
    assert sum(summary["lengths"].values()) == 3
    assert summary["lengths"]["64"] == 1  # the row that was cut to 40
    shortest, middle, longest = sorted(len(row["input_ids"]) for row in written(tmp_path / "out.jsonl"))
    assert shortest < middle < longest
    assert summary["percentiles"] == {"50": middle, "90": longest, "99": longest, "100": longest}


def test_a_dry_run_gives_the_summary_and_writes_nothing(tmp_path, capsys):
    assert convert(tmp_path, LINES + "oops", "--dry-run", "--json", "--rejects", str(tmp_path / "bad")) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["tokens"], summary["rejected"]) == (sum(len(chat.ids) for chat in CHATS), 1)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_show_marks_what_is_trained_and_needs_no_output(tmp_path, capsys):
    rows = [[U("\x1b[2J⟦"), A("b")], [U("a"), A("c")], [U("a"), A("d")]]
    (tmp_path / "in").write_text("\n".join(map(json.dumps, rows)))
    assert main(["dataset", MODEL, str(tmp_path / "in"), "--show", "2"]) == 0
    shown = capsys.readouterr().out
    assert re.findall(r"(?<!\\)⟦(.*?)⟧", shown) == ["b|⟪<|end|>⟫", "c|⟪<|end|>⟫", "trained"]
    assert "\x1b" not in shown
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_a_large_input_gets_the_fastest_engine(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr("hfload.cli.datasets.fastest", lambda tok: asked.append(fastest(tok)) or asked[-1])
    assert convert(tmp_path, LINES) == 0
    assert not asked
    monkeypatch.setattr("hfload.dataset.run.LARGE_BYTES", len(LINES))
    assert convert(tmp_path, LINES) == 0
    assert len(asked) == 1
    assert written(tmp_path / "out.jsonl") == EXPECTED


def recorded(folder):
    """A record of two rollouts, of which the first has two replies."""
    writer = RecordWriter(folder / "record")
    for id, continues, prompt, reply in [
        ("a", None, [1, 2], [3, 4]),
        ("b", None, [5], [6]),
        ("c", "a", [1, 2, 3, 4, 7], [8]),
    ]:
        text = fixture().decode(reply, include_special=True)
        writer.append(prompt, RecordedReply(id, continues, reply, [-0.5] * len(reply), [], text, "stop", None))
    writer.close()
    return (folder / "record").read_bytes()


@pytest.mark.parametrize("stored", [bytes, gzip.compress, lambda data: b'{"hfl\n' + data], ids=["plain", "gzip", "cut"])
@pytest.mark.filterwarnings("ignore:.*no whole reply")
def test_a_record_gives_each_rollout_once(stored, tmp_path):
    assert convert(tmp_path, stored(recorded(tmp_path)), "--keep", "answer_ids") == 0
    assert written(tmp_path / "out.jsonl") == [
        {"input_ids": [1, 2, 3, 4, 7, 8], "labels": [-100, -100, 3, 4, -100, 8], "answer_ids": ["a", "c"]},
        {"input_ids": [5, 6], "labels": [-100, 6], "answer_ids": ["b"]},
    ]


def test_a_rollout_that_is_too_long_is_rejected_by_name(tmp_path):
    assert convert(tmp_path, recorded(tmp_path), "--max-length", "4", "--rejects", str(tmp_path / "bad")) == 0
    assert [row["input_ids"] for row in written(tmp_path / "out.jsonl")] == [[5, 6]]
    assert [(reject["at"], reject["row"]) for reject in written(tmp_path / "bad")] == [
        ("line 3", {"answer_ids": ["a", "c"]})
    ]


def test_a_record_needs_the_model_that_was_served(tmp_path, capsys):
    recorded(tmp_path)
    assert main(["dataset", str(FIXTURES / "sentencepiece"), str(tmp_path / "record"), "--dry-run"]) == 1
    assert "another model's" in capsys.readouterr().err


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


def test_a_template_with_a_date_of_its_own_gets_no_note_on_a_clock(tmp_path, capsys):
    (tmp_path / "dated.jinja").write_text("{{ date_string | default('1 May') }}" + CHATML)
    row = json.dumps([U("a"), A("b")])
    assert convert(tmp_path, row, "--json", "--chat-template", str(tmp_path / "dated.jinja")) == 0
    assert json.loads(capsys.readouterr().out)["notes"] == {}
