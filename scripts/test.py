"""Lint, build the wheel, and test it outside the checkout in each environment. It installs all that it needs.

python scripts/test.py                  # every environment
python scripts/test.py alone -k masks   # one of them; the rest goes to pytest
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from environments import ENVIRONMENTS, ROOT, environment


def run(*command, cwd=ROOT):
    print("$", *command, flush=True)
    if status := subprocess.run(command, cwd=cwd).returncode:
        sys.exit(status)


def main(arguments):
    names = [name for name in ENVIRONMENTS if name in arguments] or list(ENVIRONMENTS)
    for_pytest = [argument for argument in arguments if argument not in ENVIRONMENTS]
    tools = environment("alone")
    run(tools, "-m", "ruff", "check", ".")
    run(tools, "-m", "ruff", "format", "--check", "hfload", "scripts", "tests")
    run(tools, "-m", "mypy")
    with tempfile.TemporaryDirectory() as scratch:
        run(tools, "-m", "build", "--outdir", scratch, ROOT, cwd=scratch)
        if (ROOT / ".git").exists():
            from_git = Path(scratch, "from-git")
            run(tools, "-m", "pip", "install", "--quiet", "--no-deps", "--target", from_git, f"git+{ROOT.as_uri()}")
            run(
                tools,
                "-m",
                "hfload",
                "tokenize",
                ROOT / "fixtures/sentencepiece-bare",
                "--family=gemma",
                "--user=Hi",
                "--ids",
                cwd=from_git,
            )
        for name in names:
            python = environment(name)
            run(
                python,
                "-m",
                "pip",
                "install",
                "--quiet",
                "--force-reinstall",
                "--no-deps",
                *Path(scratch).glob("*.whl"),
            )
            run(python, "-m", "pip", "check")
            # These two depend on no library that differs between the environments.
            once = [f"--ignore={ROOT}/tests/{path}" for path in ("corpus/test_templates.py", "chat/sandbox")]
            run(python, "-m", "pytest", "-q", ROOT / "tests", *once * (name != "alone"), *for_pytest, cwd=scratch)


if __name__ == "__main__":
    main(sys.argv[1:])
