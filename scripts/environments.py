"""The virtual environments that the tests and the benchmark run in, made under .venv/ when first needed.

Each has hfload's dependencies, and the dependency group of its own name in pyproject.toml.

python3 scripts/environments.py torch newest   # make some of them ahead of time
"""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))


@dataclass(frozen=True)
class Environment:
    markers: str = ""
    """Which tests run in it, as an expression for pytest's -m. The markers are listed in pyproject.toml."""
    paths: tuple[str, ...] = (".",)
    """Where under tests/ to look for them."""
    install_first: tuple[str, ...] = ()
    variables: dict[str, str] = field(default_factory=dict)
    newest_python: bool = False
    floors_of: tuple[str, ...] | None = None
    """Install the oldest versions that pyproject.toml allows, of hfload's dependencies and of these extras."""


# The tests that lean most on each dependency.
DEPENDENCIES_TESTS = (
    *("base/test_engines.py", "base/test_fastokens.py", "base/test_tokenizer_json.py", "compat/test_export.py"),
    *("cli/test_cli.py", "dataset/test_files.py", "replies/test_parser.py", "server/test_generation.py"),
    *("sources/test_hub.py", "test_schema.py"),
)
ENVIRONMENTS = {
    "alone": Environment(),  # all tests
    # With torch in place, trl and xgrammar cannot bring in a newer one, whose CUDA build takes several GB.
    "torch": Environment("torch or every_environment", install_first=("torch==2.13.0",)),
    "transformers5": Environment(
        "(vocabulary and not corpus and not llama_server) or transformers or peer or every_environment"
    ),
    "newest": Environment("not corpus", paths=("chat", "dataset", "replies", "test_start.py"), newest_python=True),
    "floors": Environment("not corpus", paths=DEPENDENCIES_TESTS, floors_of=("fast", "parquet", "serve")),
    "transformers4": Environment("transformers and not corpus"),
    "openvino": Environment(
        "openvino or every_environment", paths=("base/formats",), variables={"OPENVINO_TELEMETRY_OPTOUT": "1"}
    ),
}


def run(*command, cwd=ROOT, log=None, variables=None, timeout=None):
    """Show a command and run it, with its output in the file `log` if there is one. A failure raises."""
    print("$", *command, file=log or sys.stderr, flush=True)
    env = os.environ | (variables or {})
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # packages are installed without bytecode, and get it as they are used
    subprocess.run(command, cwd=cwd, stdout=log, stderr=log, env=env, timeout=timeout, check=True)


def environment(name, log=None):
    """The environment's Python, with hfload's dependencies but not hfload itself.

    It is made again whenever its requirements have changed.
    """
    settings = ENVIRONMENTS[name]
    folder = ROOT / ".venv" / name
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    requirements = [*settings.install_first, *dependencies(settings), *dependency_group(name)]
    stamp = folder / "requirements.txt"
    if python.exists() and stamp.exists() and stamp.read_text().splitlines() == requirements:
        return python

    base = newest_python(log) if settings.newest_python else sys.executable
    run(base, "-m", "venv", "--clear", folder, log=log)
    install = [python, "-m", "pip", "install", "--quiet", "--no-compile"]
    if settings.install_first:
        run(*install, *settings.install_first, log=log)
    run(*install, *requirements, log=log)
    stamp.write_text("\n".join(requirements))
    return python


def dependencies(settings):
    """hfload's own requirements. At its floor, "jinja2>=3.1.6,<3.2" is "jinja2==3.1.6,<3.2"."""
    project = PYPROJECT["project"]
    requirements = list(project["dependencies"])
    if settings.floors_of is None:
        return requirements
    for extra in settings.floors_of:
        requirements += project["optional-dependencies"][extra]
    return [each.replace(">=", "==") for each in requirements if not each.startswith("hfload[")]


def dependency_group(name):
    """A group's requirements, with those of the groups that it includes. Only pip 25.1 and later reads them itself."""
    requirements = []
    for entry in PYPROJECT["dependency-groups"][name]:
        if isinstance(entry, str):
            requirements.append(entry)
        else:
            requirements += dependency_group(entry["include-group"])
    return requirements


def newest_python(log=None):
    """conda-forge's newest Python if micromamba is installed; otherwise the newest python3.N on the PATH."""
    if shutil.which("micromamba"):
        prefix = ROOT / ".venv" / "conda-python"
        channel = ["--override-channels", "--channel", "conda-forge"]
        run("micromamba", "create", "--yes", "--quiet", "--prefix", prefix, *channel, "python", log=log)
        return prefix / ("python.exe" if os.name == "nt" else "bin/python")

    by_minor_version = {sys.version_info.minor: Path(sys.executable)}
    for folder in os.get_exec_path():
        for path in Path(folder).glob("python3.*"):
            version = re.fullmatch(r"python3\.(\d+)", path.name)
            # pyenv has a command for each of its versions, which fails unless that version is selected.
            if version and subprocess.run([path, "-c", "import ensurepip"], capture_output=True).returncode == 0:
                by_minor_version.setdefault(int(version[1]), path)
    return by_minor_version[max(by_minor_version)]


if __name__ == "__main__":
    for wanted in sys.argv[1:]:
        environment(wanted)
