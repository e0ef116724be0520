"""A note's kind is a promise, so the manual lists each."""

import re

from support import ROOT

NOTE = re.compile(r'\b(?:Note|note)\(\s*"(\w+)",')


def test_every_kind_is_in_the_manual():
    sources = [path.read_text(encoding="utf-8") for path in (ROOT / "hfload").rglob("*.py")]
    kinds = {kind for source in sources for kind in NOTE.findall(source)}
    manual = "".join((ROOT / "docs" / name).read_text(encoding="utf-8") for name in ("notes.md", "replies.md"))
    assert "escaped" in kinds
    assert {kind for kind in kinds if f"`{kind}`" not in manual} == set()
