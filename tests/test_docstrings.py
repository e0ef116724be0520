"""The `>>>` examples in the package's docstrings run, and print what they show."""

import ast
import importlib

import pytest
from support import ROOT, SMOLLM2, run_examples, skip_if_a_library_is_missing

import hfload


def docstrings_with_examples():
    """Read from the source, which also finds those of attributes, and of modules that cannot be imported here."""
    for path in sorted((ROOT / "hfload").rglob("*.py")):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        for node in ast.walk(ast.parse(path.read_bytes())):
            match node:
                case ast.Expr(value=ast.Constant(value=str(text))) if ">>> " in text:
                    yield pytest.param(module, path, node.lineno, text, id=f"{module}:{node.lineno}")


@pytest.mark.every_environment
@pytest.mark.parametrize(("module", "path", "line", "text"), list(docstrings_with_examples()))
def test_example(module, path, line, text, request, monkeypatch):
    """An example runs from the repository's root, with its module's names, `hfload` and `tok` in scope."""
    monkeypatch.chdir(ROOT)
    if SMOLLM2 in text:
        request.getfixturevalue("real_hub")
    try:
        names = vars(importlib.import_module(module))
    except Exception as error:
        skip_if_a_library_is_missing(error)
        raise
    names = names | {"hfload": hfload, "tok": hfload.load("fixtures/tokenizer-json")}
    run_examples(text, names, path, line - 1)
