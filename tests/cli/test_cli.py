"""The command, run as a user runs it."""

import io
import json
import os
import re
import subprocess
import sys

import pytest
from support import FIXTURES, TOOLS, A, U, copy_of, native_ids

from hfload.cli import main

MODEL = str(FIXTURES / "tokenizer-json")
VOCABULARY = FIXTURES / "tokenizer-json/tokenizer.json"
PROMPT = "<|turn|>user\nHi<|end|>\n<|turn|>assistant\n"


@pytest.fixture
def run(capsys, monkeypatch):
    """Run a command and check its status. It gives stdout, or stderr if the command is to fail."""

    def run(*words, stdin="", status=0):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        assert main(list(map(str, words))) == status
        captured = capsys.readouterr()
        return captured.err if status else captured.out

    return run


def test_render_from_flags_a_file_and_stdin(run, tmp_path):
    (tmp_path / "chat.json").write_text(json.dumps({"messages": [U("Hi")]}), encoding="utf-16")
    assert run("render", MODEL, "--user", "Hi") == PROMPT
    assert run("render", MODEL, stdin=json.dumps([U("Hi")])) == PROMPT
    assert json.loads(run("render", MODEL, "--json", tmp_path / "chat.json", "--var", "think=true")) == {
        "text": PROMPT + "<think>"
    }
    assert run("render", MODEL, "--user", "Hi", "--var", "think=False") == PROMPT


def test_encode_and_decode(run):
    ids = native_ids(VOCABULARY, "Hi\r\n<|end|>")
    assert run("encode", MODEL, stdin="Hi\r\n<|end|>").split() == list(map(str, ids))
    assert run("decode", MODEL, *ids) == "Hi\r\n"
    assert run("decode", MODEL, "--include-special", stdin=run("encode", MODEL, "Hi <|end|>", "--json")) == "Hi <|end|>"


MARKED_UP_CHAT = json.dumps([U("[red]\x1b[2J⟦"), A("Hi")])


def test_tokenize_marks_trained_spans_and_text_cannot_fake_a_mark(run):
    shown = run("tokenize", MODEL, stdin=MARKED_UP_CHAT)
    assert "⟦Hi|⟪<|end|>⟫⟧" in shown
    assert "\\⟦" in shown
    assert "\x1b" not in shown


def test_tokenize_counts_each_message(run):
    lines = [line.split() for line in run("tokenize", MODEL, "--user", "Hi", "--assistant", "Hi").splitlines()]
    tokens = len(native_ids(VOCABULARY, "<|turn|>assistant\nHi<|end|>\n"))
    trained = len(native_ids(VOCABULARY, "Hi<|end|>"))
    assert ["1", "assistant", str(tokens), str(trained)] in lines


def test_tokenize_in_colour_lets_no_text_act_on_the_terminal(run, monkeypatch):
    monkeypatch.setenv("TERM", "xterm-256color")
    shown = run("tokenize", MODEL, "--color", "always", stdin=MARKED_UP_CHAT)
    assert re.search(r"\x1b\[4;[\d;]*mHi\x1b", shown)  # underlined, as trained
    assert "\x1b[2J" not in shown
    assert "[red]\\x1b[2J" in re.sub(r"\x1b\[[\d;]*m", "", shown)


def test_tokenize_as_json(run):
    result = json.loads(run("tokenize", MODEL, "--json", "--user", "Hi", "--assistant", "Hi"))
    assert result["ids"] == native_ids(VOCABULARY, PROMPT + "Hi<|end|>\n")
    assert [label for label in result["labels"] if label != -100] == native_ids(VOCABULARY, "Hi<|end|>")


def test_inspect(run, tmp_path):
    folder = copy_of("tokenizer-json", tmp_path, {"config.json": {"eos_token_id": 480}})
    report = json.loads(run("inspect", folder, "--json"))
    assert report["settings"]["eos_token"] == {
        "value": "<|end|>",
        "id": 482,
        "file": "tokenizer_config.json",
        "overrode": [{"file": "config.json", "value": "<|pad|>"}],
    }
    for ability in ("system_role", "tools", "parallel_calls", "reasoning"):
        assert report["accepts"][ability] is True, ability
    assert report["accepts"]["parts"] == []
    assert report["accepts"]["variables"] == ["think"]
    assert "but '<|pad|>' in config.json" in run("inspect", folder)
    (folder / "tokenizer.json").unlink()
    assert "has no vocabulary" in run("inspect", folder)


def test_parse(run, tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps(TOOLS))
    reply = '<call>{"name": "weather", "arguments": {"days": "2"}}</call><|end|>'
    message = json.loads(run("parse", MODEL, "--tools", tmp_path / "tools.json", "--openai", stdin=reply))
    assert message["tool_calls"][0]["function"] == {"name": "weather", "arguments": '{"days": 2}'}
    assert json.loads(run("parse", MODEL, "Hi", "--json")) == {
        "message": A("Hi"),
        "complete": False,
        "problems": [],
        "finish_reason": "length",
        "notes": [],
    }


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
    assert error.startswith("hfload: error: ")
    assert error.count("\n") == 1
    assert message in error


def test_tools_give_one_prompt_wherever_they_are_given(run, tmp_path):
    bare = [tool["function"] for tool in TOOLS]
    (tmp_path / "tools.json").write_text(json.dumps(bare))
    in_chat = run("render", MODEL, "-", "--user", "Hi", stdin=json.dumps({"messages": [], "tools": bare}))
    assert "The weather" in in_chat
    assert run("render", MODEL, "--user", "Hi", "--tools", tmp_path / "tools.json") == in_chat


def test_remedies_name_flags_and_values_stay_as_given(run):
    assert "--truncation turns, left or right" in run("tokenize", MODEL, "--user=Hi", "--max-length=2", status=1)
    assert "'token=5' is not an id" in run("decode", MODEL, "token=5", status=1)
    assert "stdin: is empty" in run("render", MODEL, status=1)


def test_inspect_shows_the_settings_beside_a_broken_vocabulary(capsys, tmp_path):
    assert main(["inspect", str(copy_of("tokenizer-json", tmp_path, {"tokenizer.json": ""}))]) == 1
    out, err = capsys.readouterr()
    assert "eos_token" in out
    assert "tokenizer.json: is empty" in err


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_pipe_as_a_file_and_a_full_disk():
    command = [sys.executable, "-m", "hfload", "render", MODEL, "/dev/stdin"]
    with open("/dev/full", "w") as full:
        result = subprocess.run(command, input=json.dumps([U("Hi")]), stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 1
    assert result.stderr == "hfload: error: cannot write the output (No space left on device)\n"


def test_a_request_body(run, tmp_path):
    body = {"model": "m", "max_tokens": 9, "system": "Be brief", "messages": [U("Hi"), A("Hel")]}
    (tmp_path / "body.json").write_text(json.dumps(body))
    expected = "<|turn|>system\nBe brief<|end|>\n<|turn|>user\nHi<|end|>\n<|turn|>assistant\nHel"
    assert run("render", MODEL, tmp_path / "body.json") == expected
    assert json.loads(run("tokenize", MODEL, tmp_path / "body.json", "--json"))["text"] == expected


def test_a_logged_chat_is_trained_on(run, tmp_path):
    (tmp_path / "row.json").write_text(json.dumps({"model": "m", "messages": [U("Hi"), A("Hello")]}))
    assert run("render", MODEL, tmp_path / "row.json").endswith("Hello<|end|>\n")


def test_thinking(run):
    assert run("render", MODEL, "--user", "Hi", "--thinking", "on").endswith("<think>")
