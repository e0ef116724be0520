"""The files, folders and pipes that `hfload dataset` reads."""

import bz2
import csv
import gzip
import io
import json
import lzma
import subprocess
import sys

import pytest
from support import FIXTURES, A, U, native_ids

from hfload.cli import main
from hfload.dataset import input_rows, outputs

MODEL = str(FIXTURES / "tokenizer-json")
ROWS = [{"id": str(n), "instruction": f'say "{n}", é;\nnow', "output": "ok " * n + "."} for n in range(30)]


def expected(row):
    def ids(text):
        return native_ids(FIXTURES / "tokenizer-json/tokenizer.json", text)

    prompt = ids(f"<|turn|>user\n{row['instruction']}<|end|>\n<|turn|>assistant\n")
    reply = ids(row["output"] + "<|end|>")
    return {"input_ids": prompt + reply + ids("\n"), "labels": [-100] * len(prompt) + reply + [-100]}


EXPECTED = [expected(row) for row in ROWS]


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch, tmp_path):
    monkeypatch.setattr(input_rows, "CHUNK_CHARACTERS", 1000)
    monkeypatch.setattr(input_rows, "CHUNK_ROWS", 8)
    monkeypatch.chdir(tmp_path)


def arrow():
    pytest.importorskip("pyarrow.parquet", reason="needs pyarrow, which this environment lacks")
    return sys.modules["pyarrow"]


def as_lines(rows=ROWS):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def as_csv(**dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(ROWS[0]), **dialect)
    writer.writeheader()
    writer.writerows(ROWS)
    return text.getvalue()


def as_table(open_writer, rows=ROWS):
    table = arrow().Table.from_pylist(rows)
    file = io.BytesIO()
    with open_writer(file, table.schema) as writer:
        writer.write_table(table)
    return file.getvalue()


FORMS = {
    "lines": as_lines,
    "csv": lambda: as_csv().encode(),
    "tsv": lambda: as_csv(delimiter="\t").encode("utf-16"),
    "spreadsheet": lambda: ("sep=;\r\n" + as_csv(delimiter=";").replace("output", "Output") + ";;\r\n").encode(
        "utf-8-sig"
    ),
    "spaced csv": lambda: as_csv(quoting=csv.QUOTE_ALL).replace('","', '", "').encode(),
    "lines that end in CR": lambda: as_lines().replace(b"\n", b"\r"),
    "joined csv": lambda: (as_csv() + "id,instruction,output\r\n").encode(),
    "csv.gz": lambda: gzip.compress(as_csv().encode()),
    "bz2": lambda: bz2.compress(as_lines()),
    "xz": lambda: lzma.compress(as_lines()),
    "zst": lambda: b"".join(arrow().compress(as_lines(rows), "zstd", asbytes=True) for rows in (ROWS[:9], ROWS[9:])),
    "parquet": lambda: as_table(arrow().parquet.ParquetWriter),
    "parquet.gz": lambda: gzip.compress(as_table(arrow().parquet.ParquetWriter)),
    "arrow stream": lambda: as_table(arrow().ipc.new_stream),
    "arrow file": lambda: as_table(arrow().ipc.new_file),
}


def run(*words):
    return main(["dataset", MODEL, *words, "--workers", "2"])


def written(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


@pytest.mark.parametrize("form", FORMS)
def test_every_form(form, tmp_path):
    (tmp_path / "in").write_bytes(FORMS[form]())
    assert run("in", "out.jsonl") == 0
    assert written(tmp_path / "out.jsonl") == EXPECTED


@pytest.mark.parametrize(("form", "name"), [("lines", "-"), ("zst", "-"), ("csv", "/dev/stdin"), ("parquet", "-")])
def test_from_a_pipe_to_a_pipe(form, name, monkeypatch):
    monkeypatch.chdir(FIXTURES.parent)
    command = [sys.executable, "-m", "hfload", "dataset", MODEL, name, "-", "--json"]
    done = subprocess.run(command, input=FORMS[form](), capture_output=True, check=True)
    assert [json.loads(line) for line in done.stdout.splitlines()] == EXPECTED
    assert json.loads(done.stderr)["rows"] == len(ROWS)


@pytest.mark.parametrize("form", ["csv.gz", "bz2", "xz", "zst", "parquet", "arrow stream", "arrow file"])
def test_a_file_that_is_cut_off(form, tmp_path, capsys):
    (tmp_path / "in").write_bytes(FORMS[form]()[:-30])
    assert run("in", "out.jsonl") == 1
    assert "damaged" in capsys.readouterr().err
    assert not (tmp_path / "out.jsonl").exists()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"q,a\n1,2\n", "names no column that holds an example"),
        (b"text,text\n1,2\n", "two columns named 'text'"),
        (b'text\nfine\n"never closed\nmore\n', "line 3: invalid CSV"),
        (b"prompt,completion\na,b,c\n", "line 2: the row has 3 cells and the header 2"),
        (b"text\ncaf\xe9\n", "line 2: text is not valid UTF-8"),
        (b"PK\x03\x04rest", "a workbook"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
)
def test_bad_csv(data, message, tmp_path, capsys):
    (tmp_path / "in.csv").write_bytes(data)
    assert run("in.csv", "out.jsonl") == 1
    assert message in capsys.readouterr().err


def test_several_files_and_their_rejects(tmp_path):
    (tmp_path / "b").write_bytes(as_lines(ROWS[:5]))
    (tmp_path / "a").write_bytes(b"{oops\n" + as_lines(ROWS[5:]))
    assert run("b", "a", "out.jsonl", "--rejects", "bad") == 0
    assert written(tmp_path / "out.jsonl") == EXPECTED
    assert [(reject["file"], reject["at"]) for reject in written(tmp_path / "bad")] == [("a", "line 1")]


def test_the_last_of_several_inputs_is_not_taken_for_the_output(tmp_path, capsys):
    for name in ("a.jsonl", "b.jsonl", "c.jsonl"):
        (tmp_path / name).write_bytes(as_lines())
    assert run("a.jsonl", "b.jsonl", "c.jsonl") == 1
    assert "looks like one of the inputs" in capsys.readouterr().err
    assert (tmp_path / "c.jsonl").read_bytes() == as_lines()


def test_a_folder_of_shards_is_read_in_order_and_again_without_its_output(tmp_path, capsys):
    folder = tmp_path / "data"
    folder.mkdir()
    for number, row in enumerate(ROWS):
        (folder / f"part-{number}.jsonl").write_bytes(as_lines([row]))
    for name in ("README.md", "_SUCCESS", ".hidden.jsonl", "dataset_info.json", "more.txt"):
        (folder / name).write_text("no rows")
    for _ in range(2):
        assert run("data", "data/out.jsonl") == 0
        assert written(folder / "out.jsonl") == EXPECTED
        assert "more.txt" in capsys.readouterr().out
    assert run("data", "data/part-3.jsonl") == 1


def test_a_folder_with_several_splits_is_refused(tmp_path, capsys):
    for name in ("train-0.jsonl", "test-0.jsonl"):
        (tmp_path / name).write_bytes(as_lines())
    assert run(".", "out.jsonl") == 1
    assert "holds the splits test, train" in capsys.readouterr().err


@pytest.mark.peer
def test_folders_from_save_to_disk(tmp_path, capsys):
    datasets = pytest.importorskip("datasets", reason="needs datasets, which this environment lacks")
    rows = datasets.Dataset.from_list(ROWS)
    datasets.DatasetDict(train=rows, test=rows).save_to_disk("saved", num_shards={"train": 3, "test": 1})
    datasets.load_from_disk("saved/train").map(lambda row: {"more": 1})  # leaves a cache file there
    assert run("saved/train", "out.jsonl") == 0
    assert written(tmp_path / "out.jsonl") == EXPECTED
    assert run("saved", "out.jsonl") == 1
    assert "holds the splits train, test" in capsys.readouterr().err


def test_fields_of_arrows_json_type(tmp_path):
    if not hasattr(arrow(), "json_"):
        pytest.skip("needs pyarrow 19")
    chats = [[U(json.dumps(row["instruction"])), A(json.dumps(row["output"]))] for row in ROWS]
    message = arrow().struct({"role": arrow().string(), "content": arrow().json_()})
    table = arrow().table({"messages": arrow().array(chats).cast(arrow().list_(message))})
    with arrow().ipc.new_stream("in.arrow", table.schema) as writer:
        writer.write_table(table)
    assert run("in.arrow", "out.jsonl") == 0
    assert written(tmp_path / "out.jsonl") == EXPECTED


def test_kept_columns_whose_type_shows_late(tmp_path, monkeypatch):
    monkeypatch.setattr(outputs, "ROW_GROUP_BYTES", 1)
    extras = [{"tags": [], "score": None}] * 15 + [{"tags": ["a"], "score": 1}] * 14 + [{"tags": [], "score": 0.5}]
    (tmp_path / "in").write_bytes(as_lines(row | extra for row, extra in zip(ROWS, extras, strict=True)))
    read_table = arrow().parquet.read_table
    assert run("in", "out.parquet", "--keep", "tags", "--keep", "score") == 0
    assert read_table("out.parquet").to_pylist() == [row | extra for row, extra in zip(EXPECTED, extras, strict=True)]


def test_kept_columns_that_the_format_cannot_hold_or_no_row_has(tmp_path, capsys):
    (tmp_path / "bytes").write_bytes(as_table(arrow().parquet.ParquetWriter, [{"text": "a", "id": b"\xff"}]))
    assert run("bytes", "out.jsonl", "--keep", "id") == 1
    assert "id holds bytes" in capsys.readouterr().err
    (tmp_path / "mixed").write_bytes(as_lines([{"text": "a", "id": 1}, {"text": "a", "id": "b"}]))
    assert run("mixed", "out.parquet", "--keep", "id") == 1
    assert "Parquet cannot hold the column 'id'" in capsys.readouterr().err
    assert run("mixed", "out.jsonl", "--keep", "ids") == 1
    assert "did you mean 'id'" in capsys.readouterr().err
