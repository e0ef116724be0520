"""One measurement for benchmark.py: CONTENDER WORKLOAD MODEL FOLDER. It prints a line of JSON."""

import hashlib
import json
import os
import sys
import time

HISTORY_GROWTH = 40  # messages, added two at a time
# For datasets.map, unless --marked-template gives the model's own. It trains what hfload trains.
MARKED_CHATML = """\
{%- for m in messages %}{% if loop.first and m.role != "system" %}{{ preamble }}{% endif %}
{{- "<|im_start|>" + m.role + "\\n" }}
{%- if m.role == "assistant" %}{% generation %}{{ m.content + "<|im_end|>" }}{% endgeneration %}
{%- else %}{{ m.content + "<|im_end|>" }}{% endif %}{{ "\\n" }}
{%- endfor %}"""


def with_hfload(model):
    import hfload

    tokenizer = hfload.load(model)
    return lambda messages, tools: tokenizer.tokenize_messages(messages, tools=tools).ids


def with_transformers(model):
    from transformers import AutoTokenizer

    if model.endswith(".gguf"):
        tokenizer = AutoTokenizer.from_pretrained(os.path.dirname(model), gguf_file=os.path.basename(model))
    else:
        tokenizer = AutoTokenizer.from_pretrained(model)
    return lambda messages, tools: tokenizer.apply_chat_template(
        messages, tools=tools, add_generation_prompt=messages[-1]["role"] != "assistant", return_dict=False
    )


def with_by_hand(model):
    """The fastest thing that a user can write: Jinja's sandbox and tokenizers 1.x, with no checks."""
    from glob import glob

    from jinja2.sandbox import ImmutableSandboxedEnvironment
    from tokenizers import Tokenizer

    if not os.path.isdir(model):
        home = os.environ.get("HF_HOME", os.path.expanduser("~/.cache/huggingface"))
        cache = os.environ.get("HF_HUB_CACHE", f"{home}/hub")
        model = glob(f"{cache}/models--{model.replace('/', '--')}/snapshots/*")[0]
    settings = json.loads(read(f"{model}/tokenizer_config.json"))
    has_file = os.path.exists(f"{model}/chat_template.jinja")
    jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    jinja.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
    named = {key: value for key, value in settings.items() if key.endswith("_token") and isinstance(value, str)}
    template = jinja.from_string(read(f"{model}/chat_template.jinja") if has_file else settings["chat_template"], named)
    tokenizer = Tokenizer.from_file(f"{model}/tokenizer.json").compile()

    def tokenize(messages, tools):
        text = template.render(
            messages=messages, tools=tools, add_generation_prompt=messages[-1]["role"] != "assistant"
        )
        return tokenizer.encode(text, add_special_tokens=False).ids

    return tokenize


def read(path):
    with open(path, encoding="utf-8") as file:
        return file.read()


def digest(value):
    return hashlib.sha256(repr(value).encode()).hexdigest()


def timed(function, *arguments):
    began = time.perf_counter()
    return function(*arguments), time.perf_counter() - began


def start(contender, model, folder):
    ids = BUILD[contender](model)([{"role": "user", "content": "Hi"}], None)
    return {"digest": digest(ids), "megabytes": peak_megabytes()}


def peak_megabytes():
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1 << (20 if sys.platform == "darwin" else 10))


def chats(contender, model, folder):
    tokenize, rows = BUILD[contender](model), json.loads(read(f"{folder}/chats.json"))
    tokenize([{"role": "user", "content": "Hi"}], None)  # the first call belongs to "start"
    ids, seconds = timed(lambda: [tokenize(row["messages"], row.get("tools")) for row in rows])
    return {"seconds": seconds, "digest": digest(ids)}


def turn(contender, model, folder):
    """Each request is parsed anew, as a server would get it."""
    tokenize, text, times, digests = BUILD[contender](model), read(f"{folder}/turn.json"), [], []
    total = len(json.loads(text)) // 2 * 2 - 1
    for length in range(total - HISTORY_GROWTH, total + 1, 2):
        ids, seconds = timed(tokenize, json.loads(text)[:length], None)
        times.append(seconds)
        digests.append(digest(ids))
    return {"seconds": sorted(times[1:])[len(times) // 2], "digest": digest(digests), "tokens": len(ids)}


def dataset(contender, model, folder):
    """From a JSON Lines file to input_ids and labels on disk, on every core."""
    if contender == "hfload":
        import re
        from pathlib import Path

        import hfload
        from hfload.dataset.run import cores, tokenize_file

        path = Path(folder)
        template = None
        if (path / "marked.jinja").exists():  # the same text, but with no blocks to go by
            template = re.sub(
                r"(\{%-? *)(end)?generation",
                lambda tag: tag[1] + ("endif" if tag[2] else "if true"),
                read(path / "marked.jinja"),
            )
        tokenizer = hfload.BatchTokenizer(hfload.load(model, chat_template=template))
        arguments = (path / "dataset.jsonl", path / "hfload.parquet", None, cores(), lambda *_: None)
        return {"seconds": timed(tokenize_file, tokenizer, *arguments)[1]}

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

    def run():
        rows = load_dataset("json", data_files=f"{folder}/dataset.jsonl", split="train")
        return rows.map(label, num_proc=os.cpu_count(), remove_columns=rows.column_names)

    rows, seconds = timed(run)
    with open(f"{folder}/transformers.files", "w") as file:
        json.dump([entry["filename"] for entry in rows.cache_files], file)
    return {"seconds": seconds}


def dataset_digest(contender, model, folder):
    import pyarrow.ipc
    import pyarrow.parquet

    if contender == "hfload":
        tables = [pyarrow.parquet.read_table(f"{folder}/hfload.parquet")]
    else:
        tables = [pyarrow.ipc.open_stream(path).read_all() for path in json.loads(read(f"{folder}/transformers.files"))]
    ids = hashlib.sha256()
    for chunk in (chunk for table in tables for chunk in table["input_ids"].chunks):
        ids.update(chunk.flatten().cast("int64").to_numpy().tobytes())
    return {"digest": ids.hexdigest()}


BUILD = {"hfload": with_hfload, "transformers": with_transformers, "by_hand": with_by_hand}

if __name__ == "__main__":
    library, workload, *arguments = sys.argv[1:]
    if workload in globals():
        print(json.dumps(globals()[workload](library, *arguments)))
    else:
        import cliffs

        print(json.dumps({"text": getattr(cliffs, workload)(*arguments)}))
