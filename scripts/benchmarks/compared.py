"""One measurement for benchmark.py: CONTENDER WORKLOAD MODEL FOLDER. It prints a line of JSON."""

import hashlib
import json
import os
import sys

from measuring import digest, peak_megabytes, read, timed

GREETING = {"messages": [{"role": "user", "content": "Hi"}]}
HISTORY_GROWTH = 40  # messages, added two at a time
# For datasets.map, unless --marked-template gives the model's own. It trains what hfload trains.
MARKED_CHATML = """\
{%- for m in messages %}{% if loop.first and m.role != "system" %}{{ preamble }}{% endif %}
{{- "<|im_start|>" + m.role + "\\n" }}
{%- if m.role == "assistant" %}{% generation %}{{ m.content + "<|im_end|>" }}{% endgeneration %}
{%- else %}{{ m.content + "<|im_end|>" }}{% endif %}{{ "\\n" }}
{%- endfor %}"""


def with_hfload(model, template=None, backend=None):
    import hfload

    tokenizer = hfload.load(model, chat_template=template, backend=backend)
    return lambda body: tokenizer.tokenize_request(body).ids


def with_fastokens(model, template=None):
    return with_hfload(model, template, backend="fastokens")


def with_transformers(model, template=None):
    from transformers import AutoTokenizer

    if model.endswith(".gguf"):
        tokenizer = AutoTokenizer.from_pretrained(os.path.dirname(model), gguf_file=os.path.basename(model))
    else:
        tokenizer = AutoTokenizer.from_pretrained(model)
    return lambda body: tokenizer.apply_chat_template(
        messages_of(body), body.get("tools"), chat_template=template, add_generation_prompt=True, return_dict=False
    )


def with_by_hand(model, template=None):
    """The fastest thing that a user can write: Jinja's sandbox and tokenizers 1.x, with no checks."""
    from glob import glob

    from jinja2.sandbox import ImmutableSandboxedEnvironment
    from tokenizers import Tokenizer

    if not os.path.isdir(model):
        home = os.environ.get("HF_HOME", os.path.expanduser("~/.cache/huggingface"))
        cache = os.environ.get("HF_HUB_CACHE", f"{home}/hub")
        model = glob(f"{cache}/models--{model.replace('/', '--')}/snapshots/*")[0]
    settings = json.loads(read(f"{model}/tokenizer_config.json"))
    if template is None:
        has_file = os.path.exists(f"{model}/chat_template.jinja")
        template = read(f"{model}/chat_template.jinja") if has_file else settings["chat_template"]
    jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    jinja.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
    named = {key: value for key, value in settings.items() if key.endswith("_token") and isinstance(value, str)}
    program = jinja.from_string(template, named)
    tokenizer = Tokenizer.from_file(f"{model}/tokenizer.json").compile()

    def tokenize(body):
        text = program.render(messages=messages_of(body), tools=body.get("tools"), add_generation_prompt=True)
        return tokenizer.encode(text, add_special_tokens=False).ids

    return tokenize


def messages_of(body):
    """The least that a server must do to a body before a template sees it: read each call's arguments."""
    for message in body["messages"]:
        for call in message.get("tool_calls", ()):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    return body["messages"]


def start(contender, model, folder):
    ids = BUILD[contender](model)(GREETING)
    return {"digest": digest(ids), "megabytes": peak_megabytes()}


def chats(contender, model, folder):
    tokenize = BUILD[contender](model)
    bodies = json.loads(read(f"{folder}/chats.json"))
    tokenize(GREETING)  # the first call belongs to "start"
    ids, seconds = timed(lambda: [tokenize(body) for body in bodies])
    return {"seconds": seconds, "digest": digest(ids)}


def agent(contender, model, folder):
    """The time of every request of the loop but the first."""
    has_template = os.path.exists(f"{folder}/agent.jinja")
    tokenize = BUILD[contender](model, read(f"{folder}/agent.jinja") if has_template else None)
    text = read(f"{folder}/agent.json")
    times, ids = send_growing(tokenize, text, range(4, len(json.loads(text)["messages"]) + 1, 2))
    return {"seconds": sum(times[1:]), "digest": digest(ids)}


def turn(contender, model, folder):
    """The median time of a request that has one more turn than the one before."""
    text = read(f"{folder}/turn.json")
    total = len(json.loads(text)["messages"]) // 2 * 2 - 1
    times, ids = send_growing(BUILD[contender](model), text, range(total - HISTORY_GROWTH, total + 1, 2))
    return {"seconds": sorted(times[1:])[len(times) // 2], "digest": digest(ids)}


def send_growing(tokenize, body_text, lengths):
    """The time and the ids' digest for each length of the history. Each body is parsed anew, as a server gets it."""
    times = []
    digests = []
    for length in lengths:
        body = json.loads(body_text)
        del body["messages"][length:]
        ids, seconds = timed(tokenize, body)
        times.append(seconds)
        digests.append(digest(ids))
    return times, digests


def dataset(contender, model, folder):
    """From a JSON Lines file to input_ids and labels on disk, on every core."""
    if contender == "transformers":
        return dataset_by_map(model, folder)

    import re

    from hfload.cli import main

    command = ["dataset", model, f"{folder}/dataset.jsonl", f"{folder}/hfload.parquet"]
    command += ["--backend", "fastokens" if contender == "fastokens" else "tokenizers"]
    if os.path.exists(f"{folder}/marked.jinja"):  # the same text, but with no blocks to go by
        template = re.sub(r"\bendgeneration\b", "endif", read(f"{folder}/marked.jinja"))
        with open(f"{folder}/unmarked.jinja", "w", encoding="utf-8") as file:
            file.write(re.sub(r"(\{%-? *)generation\b", r"\1if true", template))
        command += ["--chat-template", f"{folder}/unmarked.jinja"]
    if main(command):
        sys.exit("hfload dataset failed")
    return {}


def dataset_by_map(model, folder):
    from datasets import load_dataset
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model)
    preamble = tokenizer.apply_chat_template([{"role": "user", "content": ""}], tokenize=False).partition(
        "<|im_start|>user"
    )[0]
    tokenizer.chat_template = (
        read(f"{folder}/marked.jinja") if os.path.exists(f"{folder}/marked.jinja") else MARKED_CHATML
    )

    def label(row):
        messages, tools = json.loads(row["messages"]), json.loads(row["tools"])
        chat = tokenizer.apply_chat_template(
            messages, tools=tools, return_assistant_tokens_mask=True, preamble=preamble
        )
        labels = [
            id if trained else -100 for id, trained in zip(chat["input_ids"], chat["assistant_masks"], strict=True)
        ]
        return {"input_ids": chat["input_ids"], "labels": labels}

    rows = load_dataset("json", data_files=f"{folder}/dataset.jsonl", split="train")
    rows = rows.map(label, num_proc=os.cpu_count(), remove_columns=rows.column_names)
    with open(f"{folder}/transformers.files", "w") as file:
        json.dump([entry["filename"] for entry in rows.cache_files], file)
    return {}


def dataset_digest(contender, model, folder):
    import pyarrow.ipc
    import pyarrow.parquet

    if contender != "transformers":
        tables = [pyarrow.parquet.read_table(f"{folder}/hfload.parquet")]
    else:
        tables = [pyarrow.ipc.open_stream(path).read_all() for path in json.loads(read(f"{folder}/transformers.files"))]
    ids = hashlib.sha256()
    for chunk in (chunk for table in tables for chunk in table["input_ids"].chunks):
        ids.update(chunk.flatten().cast("int64").to_numpy().tobytes())
    return {"digest": ids.hexdigest()}


BUILD = {"hfload": with_hfload, "fastokens": with_fastokens, "transformers": with_transformers, "by_hand": with_by_hand}
WORKLOADS = {workload.__name__: workload for workload in (start, chats, agent, turn, dataset, dataset_digest)}

if __name__ == "__main__":
    library, workload, *arguments = sys.argv[1:]
    print(json.dumps(WORKLOADS[workload](library, *arguments)))
