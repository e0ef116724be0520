"""Time hfload, transformers and a hand-written pipeline side by side, each in its own environment.

    python scripts/benchmark.py [--model DIR_OR_HUB_ID] [--chats FILE.jsonl ...]

Every measurement runs in a fresh process. The contenders take turns, and each ratio is the median of the ratios
within a round, so a machine that speeds up or slows down affects all alike.
"""

import argparse
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.inputs import default_chats, write_inputs
from environments import ROOT, environment

WORKERS = Path(__file__).with_name("benchmarks")
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
COMPARED = ("start", "chats", "agent", "turn", "dataset")  # timed beside transformers
REPORTED = ("scaling", "escape", "variable", "extend", "stream")  # hfload's own ratios, each measured in one process
IN_XGRAMMAR = ("grammar", "regrammar")  # reported in the same way, in the one environment that has it
ALL = COMPARED + REPORTED + IN_XGRAMMAR


@dataclass(frozen=True)
class Contender:
    name: str
    environment: str
    library: str  # the worker's name for it
    checkout: Path = ROOT


CONTENDERS = [
    Contender("transformers", "transformers5", "transformers"),
    Contender("by hand", "alone", "by_hand"),
    Contender("hfload, tokenizers 1.x", "alone", "hfload"),
    Contender("hfload, tokenizers 0.2x", "transformers5", "hfload"),
    Contender("hfload, fastokens", "transformers5", "fastokens"),
]


def measure(contender, workload, model, folder):
    """The worker's result, with the time of its whole process. A contender that cannot do the work gives an "error"."""
    variables = os.environ | {"PYTHONPATH": str(contender.checkout), "HF_DATASETS_CACHE": tempfile.mkdtemp(dir=folder)}
    variables |= {"TRANSFORMERS_VERBOSITY": "error", "HF_DATASETS_DISABLE_PROGRESS_BARS": "1"}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    worker = WORKERS / ("cliffs.py" if workload in REPORTED else "compared.py")
    if workload in IN_XGRAMMAR:
        worker = WORKERS / "grammars.py"
    command = [environment(contender.environment), worker, contender.library, workload, model, folder]
    began = time.perf_counter()
    done = subprocess.run(command, env=variables, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        return {"error": (done.stderr.strip() or f"exit status {done.returncode}").splitlines()[-1][:90]}
    return {"process": time.perf_counter() - began} | json.loads(done.stdout.splitlines()[-1])


def compare(contenders, workload, model, folder, rounds):
    """Print each contender's time, and its ratio to that of the first one that works. Return whether the ids agree."""
    if workload == "dataset":
        contenders = [contender for contender in contenders if contender.library != "by_hand"]
    results = {contender: [] for contender in contenders}
    errors = {}
    warm_ups = 1 if workload == "start" else 0  # a first start fills the caches
    for _ in range(warm_ups + rounds):
        for contender in list(results):
            result = measure(contender, workload, model, folder)
            if "error" in result:
                errors[contender] = result["error"]
                del results[contender]
                continue
            if workload == "dataset":
                reader = Contender("", "transformers5", contender.library)
                result["digest"] = measure(reader, "dataset_digest", model, folder)["digest"]
            results[contender].append(result)
    results = {contender: runs[warm_ups:] for contender, runs in results.items()}

    if workload in ("start", "dataset"):
        print_times(f"{workload}, whole process: {Path(model).name}", "process", results)
    else:
        print_times(f"{workload}, after loading: {Path(model).name}", "seconds", results)
    for contender, error in errors.items():
        print(f"  {contender.name:26}cannot: {error}")
    # transformers 5 departs from some models' files, SmolLM2's among them; the hand-written pipeline never does.
    digests = {runs[-1]["digest"] for contender, runs in results.items() if contender.library != "transformers"}
    failed = any(contender.library in ("hfload", "fastokens") and contender.checkout == ROOT for contender in errors)
    return len(digests) == 1 and not failed


def print_times(title, key, results):
    print(f"\n{title}")
    reference = next(iter(results.values()), None)
    for contender, runs in results.items():
        ratios = [theirs[key] / ours[key] for theirs, ours in zip(reference, runs, strict=True)]
        milliseconds = statistics.median(run[key] for run in runs) * 1000
        line = f"  {contender.name:26}{milliseconds:10.1f} ms{statistics.median(ratios):8.2f}x"
        line += f" ({min(ratios):.2f} to {max(ratios):.2f})"
        if "megabytes" in runs[-1]:
            line += f"{runs[-1]['megabytes']:6.0f} MB"
        print(line if runs[-1]["digest"] == reference[-1]["digest"] else f"{line}   OTHER IDS than the first")


def report(contenders, workload, model, folder):
    print(f"\n{workload}: {Path(model).name}")
    for contender in contenders:
        if contender.library == "hfload":
            result = measure(contender, workload, model, folder)
            print(f"  {contender.name:26}{result.get('text') or 'cannot: ' + result['error']}")


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help=f"default: all of {', '.join(ALL)}")
    add("--model", default=SMOLLM2, help="with a chat template; `stream` needs one that writes calls as Qwen2.5 does")
    add("--start-model", nargs="+", default=[SMOLLM2], help="hub ids, folders or GGUF files")
    add(
        "--gguf",
        metavar="PRE",
        help="also start from --model written as a GGUF, with this pre-tokenizer, such as qwen2",
    )
    add("--chats", type=Path, nargs="+", help="JSON Lines with messages, and optionally tools")
    add("--agent-template", type=Path, help="a template with tools and reasoning for `agent`; default: the model's")
    add("--marked-template", type=Path, help="the model's template with generation blocks, for datasets.map")
    add(
        "--against", type=Path, metavar="CHECKOUT", help="also time the hfload in this folder, such as the last release"
    )
    add("--rows", type=int, default=20_000, help="of the dataset")
    add("--rounds", type=int, default=5)
    return parser.parse_args()


def main():
    options = parse_arguments()
    contenders = list(CONTENDERS)
    if options.against:
        contenders.append(Contender("other, tokenizers 1.x", "alone", "hfload", options.against.resolve()))
        contenders.append(Contender("other, tokenizers 0.2x", "transformers5", "hfload", options.against.resolve()))
    lines = (line for path in options.chats or () for line in path.read_text(encoding="utf-8").splitlines())
    chats = [json.loads(line) for line in lines if line.strip()] or default_chats()
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}; {len(chats)} chats")

    agreed = True
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_inputs(folder, chats, options.rows)
        if options.agent_template:
            (folder / "agent.jinja").write_bytes(options.agent_template.read_bytes())
        if options.marked_template:
            (folder / "marked.jinja").write_bytes(options.marked_template.read_bytes())
        hfload = CONTENDERS[2]
        for model in (options.model, *options.start_model):
            measure(hfload, "start", model, folder)  # downloads it
        if options.gguf:
            writer = [environment("alone"), WORKERS / "write_gguf.py"]
            subprocess.run([*writer, options.model, options.gguf, folder / "model.gguf"], check=True)
            options.start_model.append(str(folder / "model.gguf"))
        for workload in options.workloads or ALL:
            if workload in IN_XGRAMMAR:
                report([Contender("hfload", "torch", "hfload")], workload, options.model, folder)
                continue
            if workload in REPORTED:
                report(contenders, workload, options.model, folder)
                continue
            for model in options.start_model if workload == "start" else [options.model]:
                agreed &= compare(contenders, workload, model, folder, options.rounds)
    return 0 if agreed else "hfload failed, or its ids differ from the hand-written pipeline's"


if __name__ == "__main__":
    sys.exit(main())
