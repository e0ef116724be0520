"""The `>>>` examples in the package's docstrings run, and print what they show."""

import ast
import doctest
import importlib

import pytest
from support import ROOT, SMOLLM2

import hfload


def docstrings_with_examples():
    """Read from the source, which also finds those of attributes, and of modules that cannot be imported here."""
    for path in sorted((ROOT / "hfload").rglob("*.py")):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        for node in ast.walk(ast.parse(path.read_bytes())):
            match node:
                case ast.Expr(value=ast.Constant(value=str(text))) if ">>> " in text:
                    yield pytest.param(module, path, node.lineno, text, id=f"{module}:{node.lineno}")


def skip_if_a_library_is_missing(error):
    """hfload turns an ImportError into advice on what to install, so look at the error's causes too."""
    while error is not None:
        if isinstance(error, ModuleNotFoundError) and error.name and error.name.partition(".")[0] != "hfload":
            pytest.skip(f"needs {error.name}, which this environment lacks")
        error = error.__cause__ or error.__context__


class Runner(doctest.DocTestRunner):
    def report_unexpected_exception(self, out, test, example, exc_info):
        skip_if_a_library_is_missing(exc_info[1])
        super().report_unexpected_exception(out, test, example, exc_info)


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
    test = doctest.DocTestParser().get_doctest(text, names, module, str(path), line - 1)
    report = []
    result = Runner(verbose=False, optionflags=doctest.ELLIPSIS).run(test, out=report.append)
    if result.failed:
        pytest.fail("".join(report), pytrace=False)
