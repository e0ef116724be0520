import io
import json
import os
import subprocess
import sys

import pytest
from support import FIXTURES, TOOLS, A, U, copy_of, native_ids

from hfload.cli import main

MODEL = str(FIXTURES / "tokenizer-json")
PROMPT = "<|turn|>user\nHi<|end|>\n<|turn|>assistant\n"


@pytest.fixture
def run(capsys, monkeypatch):
    def run(*words, stdin="", status=0):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        assert main(list(map(str, words))) == status
        return capsys.readouterr()[bool(status)]

    return run


def test_render_from_flags_a_file_and_stdin(run, tmp_path):
    (tmp_path / "chat.json").write_text(json.dumps({"messages": [U("Hi")]}), encoding="utf-16")
    assert run("render", MODEL, "--user", "Hi") == run("render", MODEL, stdin=json.dumps([U("Hi")])) == PROMPT
    assert json.loads(run("render", MODEL, "--json", tmp_path / "chat.json", "--var", "think=true")) == {
        "text": PROMPT + "<think>"
    }
    assert run("render", MODEL, "--user", "Hi", "--var", "think=False") == PROMPT


def test_encode_and_decode(run):
    ids = native_ids(FIXTURES / "tokenizer-json/tokenizer.json", "Hi\r\n<|end|>")
    assert run("encode", MODEL, stdin="Hi\r\n<|end|>").split() == list(map(str, ids))
    assert run("decode", MODEL, *ids) == "Hi\r\n"
    assert run("decode", MODEL, "--include-special", stdin=run("encode", MODEL, "Hi <|end|>", "--json")) == "Hi <|end|>"


def test_tokenize_marks_trained_spans_with_and_without_colour(run):
    chat = json.dumps([U("[red]\x1b[2J⟦"), A("Hi")])
    plain, coloured = run("tokenize", MODEL, stdin=chat), run("tokenize", MODEL, "--color", "always", stdin=chat)
    assert "⟦Hi⟪<end>⟫⟧" in plain.replace("|", "")
    assert ("\x1b" not in plain, "\\⟦" in plain, "assistant" in plain) == (True, True, True)
    assert ("\x1b[" in coloured, "\x1b[2J" in coloured, "trained" in coloured) == (True, False, True)
    assert sum(json.loads(run("tokenize", MODEL, "--json", stdin=chat))["loss_mask"]) == len(
        run("encode", MODEL, "Hi<|end|>").split()
    )


def test_inspect(run, tmp_path):
    folder = copy_of("tokenizer-json", tmp_path, {"config.json": {"eos_token_id": 480}})
    report = json.loads(run("inspect", folder, "--json"))
    assert report["settings"]["eos_token"] == {
        "value": "<|end|>",
        "id": 482,
        "file": "tokenizer_config.json",
        "overrode": [{"file": "config.json", "value": "<|pad|>"}],
    }
    assert [
        report["accepts"][key] for key in ("system_role", "tools", "parallel_calls", "reasoning", "parts", "variables")
    ] == [True] * 4 + [[], ["think"]]
    assert "but '<|pad|>' in config.json" in run("inspect", folder)
    (folder / "tokenizer.json").unlink()
    assert "has no vocabulary" in run("inspect", folder)


def test_parse(run, tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps(TOOLS))
    reply = '<call>{"name": "weather", "arguments": {"days": "2"}}</call><|end|>'
    message = json.loads(run("parse", MODEL, "--tools", tmp_path / "tools.json", "--openai", stdin=reply))
    assert message["tool_calls"][0]["function"] == {"name": "weather", "arguments": '{"days": 2}'}
    assert json.loads(run("parse", MODEL, "Hi", "--json")) == {"message": A("Hi"), "complete": False, "problems": []}


@pytest.mark.parametrize(
    ("words", "stdin", "message"),
    [
        (("render", "./no/such"), "[]", "no such file"),
        (("render", MODEL), "{oops", "stdin: line 1"),
        (("render", MODEL, "missing.json"), "", "cannot be read"),
        (("decode", MODEL, "x"), "", "not an id"),
        (("encode", FIXTURES / "tiktoken", "x"), "", "pass --pattern"),
        (("tokenize", MODEL, "--user", "x", "--max-length", "2"), "", "--truncation turns"),
    ],
)
def test_errors_are_one_line(run, words, stdin, message):
    error = run(*words, stdin=stdin, status=1)
    assert (error.startswith("hfload: error: "), error.count("\n"), message in error) == (True, 1, True)


def test_tools_give_one_prompt_wherever_they_are_given(run, tmp_path):
    bare = [tool["function"] for tool in TOOLS]
    (tmp_path / "tools.json").write_text(json.dumps(bare))
    in_chat = run("render", MODEL, "-", "--user", "Hi", stdin=json.dumps({"messages": [], "tools": bare}))
    assert run("render", MODEL, "--user", "Hi", "--tools", tmp_path / "tools.json") == in_chat


def test_remedies_name_flags_and_values_stay_as_given(run):
    assert "--truncation turns, left or right" in run("tokenize", MODEL, "--user=Hi", "--max-length=2", status=1)
    assert "'token=5' is not an id" in run("decode", MODEL, "token=5", status=1)
    assert "stdin: is empty" in run("render", MODEL, status=1)


def test_inspect_shows_the_settings_beside_a_broken_vocabulary(capsys, tmp_path):
    assert main(["inspect", str(copy_of("tokenizer-json", tmp_path, {"tokenizer.json": ""}))]) == 1
    out, err = capsys.readouterr()
    assert ("eos_token" in out, "tokenizer.json: is empty" in err) == (True, True)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_pipe_as_a_file_and_a_full_disk():
    command = [sys.executable, "-m", "hfload", "render", MODEL, "/dev/stdin"]
    with open("/dev/full", "w") as full:
        result = subprocess.run(command, input=json.dumps([U("Hi")]), stdout=full, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr) == (
        1,
        "hfload: error: cannot write the output (No space left on device)\n",
    )
