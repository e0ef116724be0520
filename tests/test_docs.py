"""The examples in the README and docs/ run, and print what they show."""

import os
import re
import subprocess
import sys

import pytest
from support import ROOT, SMOLLM2, run_examples, skip_if_a_library_is_missing

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|pycon|console)\n(.*?)^```", re.DOTALL | re.MULTILINE)
COMMAND_AND_OUTPUT = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
LINK = re.compile(r"\]\(([\w./-]*)(?:#([\w-]+))?\)")


def read(page):
    return page.read_text(encoding="utf-8")


def run_code(code, names):
    try:
        exec(code, names)
    except Exception as error:
        skip_if_a_library_is_missing(error)
        raise


def run_commands(transcript):
    commands = COMMAND_AND_OUTPUT.findall(transcript)
    assert commands, "a console block needs a line that starts with $"
    for command, shown in commands:
        command = command.replace("hfload ", f'"{sys.executable}" -m hfload ')
        result = subprocess.run(command, shell=True, capture_output=True, env=os.environ | {"NO_COLOR": "1"})
        assert result.returncode == 0, result.stderr.decode()
        assert result.stdout.decode().strip() == shown.strip()


@pytest.mark.every_environment
@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(read(page))], ids=lambda page: page.name)
def test_examples(page, request, monkeypatch):
    monkeypatch.chdir(ROOT)
    names = {}
    for kind, code in BLOCK.findall(read(page)):
        if SMOLLM2 in code:
            request.getfixturevalue("real_hub")
        if kind == "python":
            run_code(code, names)
        elif kind == "pycon":
            names = run_examples(code, names, page)
        else:
            run_commands(code)


def anchors(page):
    """As GitHub makes them: "## Tools, and `ids`" has the anchor "tools-and-ids"."""
    headings = re.findall(r"^#+ (.*)", read(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", read(page), flags=re.DOTALL)
    for path, anchor in LINK.findall(prose):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            assert anchor in anchors(target)
