"""Lint, build the wheel, and test it outside the checkout in one environment. It installs all that it needs.

python3 scripts/test.py                         # in `alone`, which has no transformers
python3 scripts/test.py transformers5 -k masks  # in another; what follows its name goes to pytest
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from environments import ENVIRONMENTS, ROOT, environment, run

ON_EVERY_CORE = ["--numprocesses", "auto", "--maxprocesses", "4", "--dist", "loadfile"]


def lint(python):
    run(python, "-m", "ruff", "check", ".")
    run(python, "-m", "ruff", "format", "--check", "hfload", "scripts", "tests")
    run(python, "-m", "mypy")


def build_wheel(python, folder):
    """Build the source distribution, and from that the wheel, so that a file missing from either shows."""
    run(python, "-m", "build", "--outdir", folder, ROOT, cwd=folder)
    return next(folder.glob("*.whl"))


def check_install_from_git(python, folder):
    """What is committed must install and run, as it does for those who install from the repository's address."""
    run(python, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder, f"git+{ROOT.as_uri()}")
    model = ROOT / "fixtures/sentencepiece-bare"
    run(python, "-m", "hfload", "tokenize", model, "--family=gemma", "--user=Hi", "--ids", cwd=folder)


def install(wheel, name, log=None):
    """Put the wheel into an environment, and return that environment's Python."""
    python = environment(name, log)
    run(python, "--version", log=log)
    run(python, "-m", "pip", "install", "--quiet", "--force-reinstall", "--no-deps", wheel, log=log)
    run(python, "-m", "pip", "check", log=log)
    return python


def pytest_arguments(name):
    """What an environment's Python is given to run that environment's tests."""
    settings = ENVIRONMENTS[name]
    paths = [ROOT / "tests" / path for path in settings.paths]
    return ["-m", "pytest", "-q", *paths, "-m", settings.markers, "--junitxml", report_of(name)]


def report_of(name):
    """The file that tells how each test ended when it last ran in an environment."""
    return ROOT / ".venv" / name / "report.xml"


def main(arguments):
    name = arguments.pop(0) if arguments and arguments[0] in ENVIRONMENTS else "alone"
    tools = environment("alone")
    lint(tools)
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        wheel = build_wheel(tools, scratch)
        if (ROOT / ".git").exists():
            check_install_from_git(tools, scratch / "from-git")
        python = install(wheel, name)
        arguments = [*pytest_arguments(name), *ON_EVERY_CORE, *arguments]
        run(python, *arguments, cwd=scratch, variables=ENVIRONMENTS[name].variables)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except subprocess.CalledProcessError as error:  # the command has said what is wrong
        sys.exit(error.returncode)
