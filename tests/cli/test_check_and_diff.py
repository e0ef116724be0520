"""`hfload check` and `hfload diff`, run as a user runs them."""

import json
import re
import sys

import pytest
from support import CHATML, FIXTURES, copy_of

from hfload.cli import main

MODEL = FIXTURES / "tokenizer-json"
TOO_SMALL = {"config.json": {"vocab_size": 485}}
ONLY_A_WARNING = {"generation_config.json": {"eos_token_id": 480}}
MARKED_UP = "[red]\x1b[2J:smile:\u202e\x9b"
SPELLED_OUT = r"[red]\x1b[2J:smile:\u202e\x9b"
STYLE = re.compile(r"\x1b\[[\d;]*m")


@pytest.fixture
def run(capsys):
    """Run a command, check its status, and give what it printed."""

    def run(*words, status):
        assert main(list(map(str, words))) == status
        return capsys.readouterr()

    return run


def test_a_sound_model_gets_one_line(run):
    assert run("check", MODEL, status=0).out == f"{MODEL}: nothing wrong found\n"


def test_a_fault_has_its_file_and_remedy(run, tmp_path):
    lines = run("check", copy_of("tokenizer-json", tmp_path, TOO_SMALL | ONLY_A_WARNING), status=1).out.splitlines()
    assert lines[0] == "fault: config.json (ids_past_embeddings)"
    assert lines[2].startswith("  fix: call model.resize_token_embeddings(489)")
    assert lines[-1] == f"{tmp_path}: 1 fault, 1 warning"


def test_a_warning_fails_only_with_strict(run, tmp_path):
    copy_of("tokenizer-json", tmp_path, ONLY_A_WARNING)
    assert json.loads(run("check", tmp_path, "--json", status=0).out)["ok"] is True
    assert json.loads(run("check", tmp_path, "--json", "--strict", status=1).out)["ok"] is False


def test_a_model_that_does_not_load_is_a_finding_in_json(run, tmp_path):
    report = json.loads(run("check", copy_of("tokenizer-json", tmp_path, {"config.json": "{"}), "--json", status=1).out)
    [finding] = report["findings"]
    assert list(finding) == ["kind", "severity", "file", "problem", "remedy"]
    assert (finding["kind"], finding["file"]) == ("does_not_load", "config.json")


def test_a_remedy_names_the_commands_flag(run):
    assert "--pattern" in run("check", FIXTURES / "tiktoken", status=1).out


def test_the_same_model(run):
    assert run("diff", MODEL, MODEL, status=0).out.startswith("no differences found")
    assert json.loads(run("diff", MODEL, MODEL, "--json", status=0).out)["same"] is True


def test_what_was_only_sampled_is_not_called_the_same(run, tmp_path):
    template = "{{ '!' if messages | length == 99 }}" + (MODEL / "chat_template.jinja").read_text(encoding="utf-8")
    copy_of("tokenizer-json", tmp_path, {"chat_template.jinja": template})
    assert "not proved the same: they write their templates differently" in run("diff", MODEL, tmp_path, status=0).out
    assert json.loads(run("diff", MODEL, tmp_path, "--json", status=0).out)["unproved"] == ["templates"]


def test_a_difference_shows_both_sides(run):
    lines = run("diff", MODEL, MODEL, "--special-token", "pad=<|end|>", "--apply-to", "b", status=1).out.splitlines()
    assert lines[:3] == ["named_token: pad_token differs", "  A '<|pad|>' (480)", "  B '<|end|>' (482)"]
    assert lines[-1].startswith("1 difference between")


def test_the_json_has_the_whole_chat(run, tmp_path):
    copy_of("tokenizer-json", tmp_path, {"chat_template.jinja": "Hello" + CHATML})
    report = json.loads(run("diff", MODEL, tmp_path, "--json", status=1).out)
    assert report["same"] is False
    assert report["differences"][0]["example"] == {"messages": [{"role": "user", "content": "Hi?"}]}


def test_a_failure_to_load_is_no_difference(run, tmp_path):
    printed = run("diff", MODEL, tmp_path / "absent", "--json", status=2)
    report = json.loads(printed.out)
    assert printed.err.startswith("hfload: error: B does not load")
    assert report["same"] is None
    assert list(report["errors"]) == ["b"]


@pytest.mark.parametrize("color", ["always", "never"])
@pytest.mark.parametrize("command", [["check"], ["diff", MODEL]], ids=["check", "diff"])
def test_a_models_text_stays_text(run, tmp_path, monkeypatch, command, color):
    monkeypatch.setenv("COLUMNS", "500")
    template = "{{ raise_exception('" + MARKED_UP + "') }}"
    copy_of("tokenizer-json", tmp_path, {"chat_template.jinja": template})
    shown = STYLE.sub("", run(*command, tmp_path, "--color", color, status=1).out)
    assert SPELLED_OUT in shown
    assert shown.replace("\n", "").isprintable()


def test_a_terminal_wraps_lines_under_their_own_text(run, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "50")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    shown = run("check", copy_of("tokenizer-json", tmp_path, TOO_SMALL), "--color", "never", status=1).out
    *finding, _verdict = shown.splitlines()
    assert max(map(len, finding)) <= 50
    assert finding[-2].startswith(" " * len("  fix: "))
    assert "\x1b" not in shown
