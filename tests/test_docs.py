"""The examples in the README and docs/ run, and print what they show."""

import doctest
import os
import re
import subprocess
import sys

import pytest
from support import ROOT, SMOLLM2

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|pycon|console)\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text(encoding="utf-8"))], ids=lambda page: page.name
)
def test_examples(page, request, monkeypatch):
    monkeypatch.chdir(ROOT)
    names = {}
    for kind, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        if SMOLLM2 in code:
            request.getfixturevalue("real_hub")
        if kind == "python":
            exec(code, names)
        elif kind == "pycon":
            test = doctest.DocTestParser().get_doctest(code, names, page.name, str(page), 0)
            assert doctest.DocTestRunner().run(test, clear_globs=False).failed == 0
            names = test.globs
        else:
            for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", code, re.MULTILINE):
                command = command.replace("hfload ", f'"{sys.executable}" -m hfload ')
                result = subprocess.run(
                    command, shell=True, capture_output=True, check=True, env=os.environ | {"NO_COLOR": "1"}
                )
                assert result.stdout.decode().strip() == shown.strip()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w./-]+)[#)]", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
