"""All that CI runs after scripts/test.py: the tests in the other environments, and the conformance scripts.

python3 scripts/ci.py                 # every job, two at a time
python3 scripts/ci.py torch release   # some of them
python3 scripts/ci.py -k masks        # the test jobs, with only the tests that match
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from environments import ENVIRONMENTS, ROOT, environment, run
from test import build_wheel, install, pytest_arguments, report_of

CONFORMANCE_FOLDER = ROOT.parent / "shared" / "conformance"
NEWEST_CORPUS = ROOT.parent / "shared" / "corpus" / "newest"
JOBS_AT_ONCE = 2
JOB_SECONDS = 40 * 60  # so that a job that hangs still leaves time to report on the others
NO_TESTS_MATCHED = 5  # pytest's exit status


@dataclass(frozen=True)
class Job:
    name: str
    environment: str
    arguments: list
    """For the environment's Python."""


def conformance(name, environment, command):
    script, *arguments = command.split()
    return Job(name, environment, [CONFORMANCE_FOLDER / script, *arguments])


def on_both_corpora(name, environment, checks):
    """The corpus, and the templates of the newest models."""
    job = conformance(name, environment, f"run.py {checks}")
    return [job, Job(f"{name}-newest", environment, [*job.arguments, "--corpus", NEWEST_CORPUS])]


AGENT_CHECKS = "text_beside_calls json_results broken_calls reminders whole_schemas whole_requests coding_agents"
REPLY_CHECKS = "typed_values own_replies answers rollouts"
TRAINING_CHECKS = "served_prompts trained_reasoning foreign_calls"
# One row for each conformance run: its name, its environment, and a script with its arguments.
CONFORMANCE = [
    *on_both_corpora("checks", "alone", ""),  # those that run unless others are named
    *on_both_corpora("agents", "alone", f"{AGENT_CHECKS} {REPLY_CHECKS} {TRAINING_CHECKS}"),
    *on_both_corpora("grammars", "torch", "forcing allowed_values"),
    conformance("release", "alone", "release.py"),
    conformance("vocabularies", "transformers5", "run.py gguf ids token_bytes"),  # with tokenizers 0.2x
    conformance("peer_replies", "alone", "peer_replies.py"),
]
# By job, the one case that its check is mistaken about.
MISTAKEN_CASES = {
    # Kimi K3's prompt opens its reasoning, and the check cuts the reply inside the tag that closes that. It then
    # expects the tag to go on as that of an answer, which was never opened.
    "checks-newest": "extending kimi-k3:",
    # This template writes `days=3units=`, so the check's change of the word "3" changes nothing. It then wants the same
    # text both taken and refused.
    "grammars": "forcing vllm-tool-gemma3_pythonic:",
}
TESTS = [Job(name, name, pytest_arguments(name)) for name in ENVIRONMENTS if name != "alone"]


@dataclass(frozen=True)
class Result:
    job: Job
    passed: bool
    seconds: float
    output: str


class Runner:
    """Runs jobs from any thread. The first job to need an environment sets it up, while others that need it wait."""

    def __init__(self, wheel, scratch, keyword):
        self.wheel = wheel
        self.scratch = scratch
        self.keyword = keyword
        self.pythons = {}
        self.locks = {name: threading.Lock() for name in ENVIRONMENTS}

    def run(self, job):
        started = time.monotonic()
        folder = self.scratch / job.name  # not the checkout, so that `import hfload` finds the wheel
        folder.mkdir()
        with open(folder / "log", "a", encoding="utf-8") as log:
            try:
                self._run(job, folder, log)
                passed = True
            except subprocess.CalledProcessError as error:
                passed = bool(self.keyword) and error.returncode == NO_TESTS_MATCHED
            except (subprocess.TimeoutExpired, OSError) as error:
                print(f"\n{error}", file=log)
                passed = False
        output = (folder / "log").read_text(encoding="utf-8", errors="replace")
        passed = passed or fails_only_where_mistaken(job, output)
        return Result(job, passed, time.monotonic() - started, output.rstrip())

    def _run(self, job, folder, log):
        with self.locks[job.environment]:
            if job.environment not in self.pythons:
                self.pythons[job.environment] = install(self.wheel, job.environment, log)
        command = [self.pythons[job.environment], *job.arguments]
        if self.keyword and job in TESTS:
            command += ["-k", self.keyword]
        if job.name == "release":  # it reads the changelog where it runs
            shutil.copy(ROOT / "CHANGELOG.md", folder)
        run(*command, cwd=folder, log=log, variables=ENVIRONMENTS[job.environment].variables, timeout=JOB_SECONDS)


def fails_only_where_mistaken(job, output):
    lines = output.splitlines()
    if job.name not in MISTAKEN_CASES or not lines[-1].startswith("SHORT: "):
        return False
    return all(MISTAKEN_CASES[job.name] in line for line in lines if line.startswith(("wrong ", "refused ")))


def choose_jobs(names, keyword):
    if names:
        return [job for job in TESTS + CONFORMANCE if job.name in names]
    if keyword:
        return TESTS
    if not CONFORMANCE_FOLDER.is_dir() and not os.environ.get("CI"):  # in CI, they fail instead
        print(f"Leaving out the conformance scripts, which need {CONFORMANCE_FOLDER}")
        return TESTS
    return [*TESTS, *CONFORMANCE]  # the long ones first, so that both cores finish together


def tests_that_ran_nowhere():
    """Those that one environment skipped and no other ran, most likely for want of a marker."""
    skipped = set()
    ran = set()
    for report in map(report_of, ENVIRONMENTS):
        for case in ElementTree.parse(report).iter("testcase"):
            module = case.get("classname")
            name = case.get("name").partition("[")[0]  # some of a test's cases may apply nowhere
            test = f"{module}::{name}" if module else name  # a whole module may be skipped
            if case.find("skipped") is None:
                ran.update((module, test))
            else:
                skipped.add(test)
    return sorted(skipped - ran)


def summarize(results):
    """Each job's closing line. Failures come last, and pytest's lines after the conformance scripts'."""
    print("\n===== summary")
    for result in sorted(results, key=lambda result: (not result.passed, result.job in TESTS)):
        lines = result.output.splitlines()
        if not result.passed:
            for line in lines[:-1]:
                if line.startswith(("FAILED ", "ERROR ")):
                    print(f"{'':7}{result.job.name:17}{line}")
        verdict = "ok" if result.passed else "FAILED"
        print(f"{verdict:7}{result.job.name:17}{result.seconds:5.0f} s  {lines[-1]}")


def main():
    names = [job.name for job in TESTS + CONFORMANCE]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of {', '.join(names)}")
    parser.add_argument("-k", dest="keyword", help="pytest's -k")
    options = parser.parse_args()
    if unknown := [name for name in options.jobs if name not in names]:
        parser.error(f"there is no job {unknown[0]!r}; choose from {', '.join(names)}")

    results = []
    with tempfile.TemporaryDirectory() as temporary, ThreadPoolExecutor(JOBS_AT_ONCE) as pool:
        scratch = Path(temporary)
        runner = Runner(build_wheel(environment("alone"), scratch), scratch, options.keyword)
        running = [pool.submit(runner.run, job) for job in choose_jobs(options.jobs, options.keyword)]
        for finished in as_completed(running):
            result = finished.result()
            print(f"\n===== {result.job.name}\n{result.output}", flush=True)
            results.append(result)
    summarize(results)
    if not all(result.passed for result in results):
        return 1
    was_all_run = CONFORMANCE_FOLDER.is_dir() and not options.jobs and not options.keyword
    never_run = tests_that_ran_nowhere() if was_all_run and report_of("alone").exists() else []
    for test in never_run:
        print(f"FAILED {test} is skipped in every environment")
    return 1 if never_run else 0


if __name__ == "__main__":
    sys.exit(main())
