"""Time hfload, transformers and a hand-written pipeline side by side, each in its own environment.

    python scripts/benchmark.py [--model DIR_OR_HUB_ID] [--chats FILE.jsonl ...]

Every measurement runs in a fresh process. The contenders take turns, and each ratio is the median of the ratios
within a round, so a machine that speeds up or slows down affects all alike.
"""

import argparse
import json
import os
import platform
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from environments import ROOT, environment

WORKER = Path(__file__).with_name("benchmark_worker.py")
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
WORKLOADS = ("start", "chats", "turn", "dataset", "memory", "scaling")
# name -> (environment, the worker's name for it)
CONTENDERS = {
    "transformers": ("transformers5", "transformers"),
    "by hand": ("alone", "by_hand"),
    "hfload, tokenizers 1.x": ("alone", "hfload"),
    "hfload, tokenizers 0.2x": ("transformers5", "hfload"),
}
TURN_BYTES, MESSAGE_BYTES = 460_000, 2_000  # about 100,000 tokens


def default_chats():
    """Conversations cut from Python's own help texts."""
    from pydoc_data.topics import topics

    paragraphs = [" ".join(text.split()) for topic in sorted(topics) for text in topics[topic].split("\n\n")]
    paragraphs, rng, chats = iter(text for text in paragraphs if len(text) > 40), random.Random(0), []
    while len(texts := [text for _, text in zip(range(2 * rng.randint(1, 4)), paragraphs, strict=False)]) > 1:
        chats.append({"messages": alternating(texts[: len(texts) // 2 * 2])})
    return chats


def alternating(texts):
    return [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]


def write_inputs(folder, chats, rows):
    (folder / "chats.json").write_text(json.dumps(chats))
    text = " ".join(message["content"] or "" for chat in chats for message in chat["messages"]).encode()
    text *= TURN_BYTES // len(text) + 1
    pieces = (text[at : at + MESSAGE_BYTES].decode(errors="ignore") for at in range(0, TURN_BYTES, MESSAGE_BYTES))
    long_chat = alternating([f"{number} {piece}".strip() for number, piece in enumerate(pieces)])
    (folder / "turn.json").write_text(json.dumps(long_chat))
    with (folder / "dataset.jsonl").open("w") as file:
        for row in range(rows):  # numbered, so that no message is seen twice
            chat = chats[row % len(chats)]
            messages = [numbered(message, row) for message in chat["messages"]]
            print(json.dumps({"messages": json.dumps(messages), "tools": json.dumps(chat.get("tools"))}), file=file)


def numbered(message, number):
    return message | {"content": f"{number}: {message['content']}"} if message["content"] else message


def measure(python, contender, workload, model, folder):
    """The worker's result. For "start" and "dataset" the time is that of the whole process."""
    variables = os.environ | {"PYTHONPATH": str(ROOT), "HF_DATASETS_CACHE": tempfile.mkdtemp(dir=folder)}
    variables |= {"TRANSFORMERS_VERBOSITY": "error", "HF_DATASETS_DISABLE_PROGRESS_BARS": "1"}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    began = time.perf_counter()
    done = subprocess.run(
        [python, WORKER, contender, workload, model, folder], env=variables, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"{contender} failed on {workload}:\n{done.stderr}")
    return {"process": time.perf_counter() - began} | json.loads(done.stdout.splitlines()[-1])


def compare(workload, pythons, model, folder, rounds):
    contenders = {name: entry for name, entry in CONTENDERS.items() if workload != "dataset" or name != "by hand"}
    results = {name: [] for name in contenders}
    for _ in range(rounds + (workload == "start")):  # a first start fills the caches
        for name, (place, contender) in contenders.items():
            results[name].append(measure(pythons[place], contender, workload, model, folder))
            if workload == "dataset":
                results[name][-1]["digest"] = measure(
                    pythons["transformers5"], contender, "dataset_digest", model, folder
                )["digest"]
    for key in {"start": ["process"], "dataset": ["process", "seconds"]}.get(workload, ["seconds"]):
        print(
            f"\n{workload}"
            + {"process": ", whole process", "seconds": ", after loading"}[key] * (workload == "dataset")
        )
        reference = results["transformers"][-rounds:]
        for name, runs in results.items():
            runs = runs[-rounds:]
            ratio = statistics.median(theirs[key] / ours[key] for theirs, ours in zip(reference, runs, strict=True))
            agree = "same ids" if runs[-1]["digest"] == reference[-1]["digest"] else "OTHER IDS than transformers"
            print(f"  {name:26}{statistics.median(run[key] for run in runs) * 1000:10.1f} ms{ratio:8.1f}x   {agree}")
    digests = {name: runs[-1]["digest"] for name, runs in results.items()}
    # transformers 5 departs from some models' files, SmolLM2's among them; the hand-written pipeline never does.
    return len({digest for name, digest in digests.items() if name != "transformers"}) == 1


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"default: all of {', '.join(WORKLOADS)}")
    parser.add_argument("--model", default=SMOLLM2, help="with a tokenizer.json and a chat template")
    parser.add_argument("--start-model", default=SMOLLM2)
    parser.add_argument("--chats", type=Path, nargs="+", help="JSON Lines with messages, and optionally tools")
    parser.add_argument(
        "--marked-template", type=Path, help="the model's template with generation blocks, for datasets.map"
    )
    parser.add_argument("--rows", type=int, default=20_000, help="of the dataset")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    pythons = {name: environment(name) for name in ("alone", "transformers5")}
    lines = (line for path in options.chats or () for line in path.read_text(encoding="utf-8").splitlines())
    chats = [json.loads(line) for line in lines if line.strip()] or default_chats()
    print(
        f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}; "
        f"{options.model}, {len(chats)} chats"
    )
    agreed = True
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_inputs(folder, chats, options.rows)
        if options.marked_template:
            (folder / "marked.jinja").write_bytes(options.marked_template.read_bytes())
        for model in (options.model, options.start_model):
            measure(pythons["alone"], "hfload", "start", model, folder)  # downloads it
        for workload in options.workloads or WORKLOADS:
            if workload in ("memory", "scaling"):
                print(f"\n{workload}")
                for name, (place, contender) in CONTENDERS.items():
                    if workload == "memory" or contender == "hfload":
                        print(
                            f"  {name:26}{measure(pythons[place], contender, workload, options.model, folder)['text']}"
                        )
            else:
                model = options.start_model if workload == "start" else options.model
                agreed &= compare(workload, pythons, model, folder, options.rounds)
    return 0 if agreed else "hfload's ids differ from the hand-written pipeline's"


if __name__ == "__main__":
    sys.exit(main())
