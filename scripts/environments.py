"""The virtual environments that the tests and the benchmark run in, made under .venv/ when first needed."""

import os
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
_TESTING = ["pytest", "pytest-timeout", "hypothesis", "numpy"]
ENVIRONMENTS = {
    "alone": ["tokenizers>=1", "pyarrow", "openai", "ruff", "mypy", "build", *_TESTING],
    "transformers5": ["transformers>=5,<6", "datasets", "ray[data]", "mistral-common", "protobuf", *_TESTING],
    "transformers4": ["transformers==4.57.*", "protobuf", *_TESTING],
}


def environment(name):
    """The environment's Python, with hfload's dependencies but not hfload itself."""
    folder = ROOT / ".venv" / name
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    requirements, stamp = [*project["dependencies"], *ENVIRONMENTS[name]], folder / "requirements.txt"
    if not stamp.exists() or stamp.read_text().splitlines() != requirements:
        print(f"Setting up {folder.relative_to(ROOT)}", file=sys.stderr, flush=True)
        venv.create(folder, with_pip=True, clear=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *requirements], check=True)
        stamp.write_text("\n".join(requirements))
    return python
