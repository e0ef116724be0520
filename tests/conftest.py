import os
import signal
import sys

import pytest
from hypothesis import HealthCheck, settings
from llama_server import running
from support import CORPUS, SHARED, SMOLLM2, unavailable

import hfload

MARKING_FIXTURES = {"corpus", "llama_server", "transformers"}  # a test that uses one gets the marker of its name
MARKING_FOLDERS = {
    "families": "peer",
    **dict.fromkeys(("attach", "base", "compat", "encoding", "formats"), "vocabulary"),
}

settings.register_profile(
    "quick", max_examples=60, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
# A shell's background job ignores Ctrl-C, and so would the commands that tests start and interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--rewrite-record", action="store_true", help="record which checks each real template passes")


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        for name in MARKING_FIXTURES.intersection(getattr(item, "fixturenames", ())):
            item.add_marker(name)
        if item.path.parent.name in MARKING_FOLDERS:
            item.add_marker(MARKING_FOLDERS[item.path.parent.name])


@pytest.fixture(scope="session")
def corpus():
    if not CORPUS.is_dir():
        unavailable("needs the corpus of real models in ../shared")
    sys.path.append(str(SHARED / "conformance"))
    return CORPUS


@pytest.fixture(scope="session")
def real_hub():
    try:
        hfload.load(SMOLLM2)
    except hfload.SourceError as error:
        unavailable(f"needs the Hugging Face hub: {error}")


@pytest.fixture(scope="module")
def llama_server():
    with running() as server:
        yield server


@pytest.fixture(scope="session")
def transformers():
    return pytest.importorskip("transformers", reason="compares with transformers, which this environment lacks")


@pytest.fixture(scope="session")
def transformers5(transformers):
    if not transformers.__version__.startswith("5"):
        pytest.skip("compares with transformers 5")
    return transformers
