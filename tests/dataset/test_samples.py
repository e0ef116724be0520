"""LLaMA-Factory's sample files, against what TRL's trainers and transformers make of the same examples."""

import json
from itertools import pairwise

import pytest

from hfload.cli import main

ROLES = {"system": "system", "human": "user", "gpt": "assistant"}


def rows_of(path):
    text = path.read_text(encoding="utf-8")
    return json.loads(text) if path.suffix == ".json" else [json.loads(line) for line in text.split("\n") if line]


def tokenized(model, source, folder, *flags):
    assert main(["dataset", str(model), str(source), str(folder / "out.jsonl"), *flags]) == 0
    return rows_of(folder / "out.jsonl")


@pytest.fixture
def qwen(corpus):
    return corpus / "models/qwen2.5-0.5b-transformers5"


@pytest.fixture
def prepared(transformers5, tmp_path):
    """A function that gives rows as one of TRL's trainers prepares them."""
    trl = pytest.importorskip("trl", reason="compares with TRL, which this environment lacks")
    from datasets import Dataset

    def prepare(kind, model, rows):
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        models = [transformers5.LlamaForCausalLM(transformers5.LlamaConfig(**sizes)) for _ in range(2)]
        trainer = getattr(trl, f"{kind}Trainer")(
            models[0],
            args=getattr(trl, f"{kind}Config")(tmp_path, max_length=None, use_cpu=True, bf16=False, report_to=[]),
            train_dataset=Dataset.from_list(rows),
            processing_class=transformers5.AutoTokenizer.from_pretrained(model),
            **({"ref_model": models[1]} if kind == "DPO" else {}),
        )
        return trainer.train_dataset.to_list()

    return prepare


def up_to_the_stop(row):
    """TRL also trains the newline that the template prints after the stop token, which no model has to write."""
    return {"input_ids": row["input_ids"], "labels": [*row["labels"][:-1], -100]}


def message(role, content):
    return {"role": role, "content": content}


@pytest.mark.torch
def test_alpaca(corpus, qwen, prepared, tmp_path):
    source = corpus / "datasets/alpaca_en_demo.json"
    examples = []
    for row in rows_of(source):
        question = f"{row['instruction']}\n{row['input']}" if row["input"] else row["instruction"]
        examples.append({"prompt": [message("user", question)], "completion": [message("assistant", row["output"])]})
    assert tokenized(qwen, source, tmp_path) == [up_to_the_stop(row) for row in prepared("SFT", qwen, examples)]


@pytest.mark.torch
def test_labels(corpus, qwen, prepared, tmp_path):
    source = corpus / "datasets/kto_en_demo.json"
    rows = rows_of(source)
    examples = [{"prompt": row["messages"][:-1], "completion": row["messages"][-1:]} for row in rows]
    both = zip(prepared("SFT", qwen, examples), rows, strict=True)
    assert tokenized(qwen, source, tmp_path) == [up_to_the_stop(ids) | {"label": row["label"]} for ids, row in both]


def as_pair(row, trailing=0):
    columns = {}
    for side in ("chosen", "rejected"):
        answer = row[f"{side}_ids"]
        columns[f"{side}_input_ids"] = row["prompt_ids"] + answer
        columns[f"{side}_labels"] = (
            [-100] * len(row["prompt_ids"]) + answer[: len(answer) - trailing] + [-100] * trailing
        )
    return columns


@pytest.mark.torch
def test_pairs(corpus, qwen, prepared, tmp_path):
    source = corpus / "datasets/dpo_en_demo.json"
    examples = []
    for row in rows_of(source):
        example = {side: [message("assistant", row[side]["value"])] for side in ("chosen", "rejected")}
        examples.append(example | {"prompt": [message(ROLES[t["from"]], t["value"]) for t in row["conversations"]]})
    assert tokenized(qwen, source, tmp_path) == [as_pair(row, trailing=1) for row in prepared("DPO", qwen, examples)]


@pytest.mark.parametrize("model", ["qwen2.5-0.5b-transformers5", "mistral-7b-instruct-v0.3"])
@pytest.mark.parametrize("shape", ["text", "completion", "pair", "pair without a prompt"])
@pytest.mark.torch
def test_strings(corpus, prepared, tmp_path, model, shape):
    rows = rows_of(corpus / "datasets/c4_demo.jsonl")
    texts = [row["text"] for row in rows]
    if shape == "completion":  # cut anywhere, so also inside a token
        rows = [{"prompt": text[:40], "completion": text[40:]} for text in texts]
    elif shape == "pair":
        rows = [{"prompt": text[:40], "chosen": text[40:], "rejected": " no"} for text in texts]
    elif shape == "pair without a prompt":
        rows = [{"chosen": text, "rejected": text[:40] + "? No."} for text in texts]
    (tmp_path / "in.json").write_text(json.dumps(rows))
    folder = corpus / "models" / model
    if shape.startswith("pair"):
        expected = [as_pair(row) for row in prepared("DPO", folder, rows)]
    else:
        expected = [{name: row[name] for name in ("input_ids", "labels")} for row in prepared("SFT", folder, rows)]
    flags = ["--column", "prompt=raw_prompt"] if "prompt" in rows[0] else []
    assert tokenized(folder, tmp_path / "in.json", tmp_path, *flags) == expected


def qwens_sample(tokenizer, messages, **options):
    """transformers' ids, with each reply trained from the end of its header through <|im_end|>."""
    ids = tokenizer.apply_chat_template(messages, return_dict=True, **options)["input_ids"]
    header = tokenizer.encode("<|im_start|>assistant\n")
    labels = [-100] * len(ids)
    for start in range(len(header), len(ids)):
        if ids[start - len(header) : start] == header:
            stop = ids.index(tokenizer.convert_tokens_to_ids("<|im_end|>"), start) + 1
            labels[start:stop] = ids[start:stop]
    return {"input_ids": ids, "labels": labels}


def test_images(corpus, transformers5, tmp_path):
    model = corpus / "models/qwen3-vl"
    source = corpus / "datasets/mllm_demo.json"
    tokenizer = transformers5.AutoTokenizer.from_pretrained(model)
    expected = []
    for row in rows_of(source):
        placeholder = "<|vision_start|><|image_pad|><|vision_end|>"
        messages = [turn | {"content": turn["content"].replace("<image>", placeholder)} for turn in row["messages"]]
        expected.append(qwens_sample(tokenizer, messages) | {"images": row["images"]})
    assert tokenized(model, source, tmp_path) == expected


def test_reasoning_and_calls_as_parts(corpus, transformers5, tmp_path):
    model = corpus / "models/qwen3"
    source = corpus / "datasets/reason_tool_use_demo_50.jsonl"
    tokenizer = transformers5.AutoTokenizer.from_pretrained(model)
    expected = []
    for row in rows_of(source):
        messages = []
        for turn in row["messages"]:
            values = {"text": [], "reasoning": [], "tool_call": []}
            for part in turn["content"]:
                values[part["type"]].append(part["value"])
            calls = [json.loads(call) for call in values["tool_call"]]
            said = {"reasoning_content": "".join(values["reasoning"]), "tool_calls": calls}
            text = "".join(values["text"])
            if turn["role"] == "tool" and len(messages[-1]["tool_calls"]) > 1:  # one list answers them all
                messages += [message("tool", json.dumps(item, ensure_ascii=False)) for item in json.loads(text)]
            else:
                messages.append(message(turn["role"], text) | said)
        # Qwen3 drops reasoning once a question follows, so each question's replies end a sample.
        questions = [index for index, turn in enumerate(messages) if turn["role"] == "user"]
        for question, end in pairwise([*questions, len(messages)]):
            tools = json.loads(row["tools"])
            sample = qwens_sample(tokenizer, messages[:end], tools=tools)
            history = len(qwens_sample(tokenizer, messages[: question + 1], tools=tools)["labels"])
            expected.append(sample | {"labels": [-100] * history + sample["labels"][history:]})
    assert tokenized(model, source, tmp_path) == expected
