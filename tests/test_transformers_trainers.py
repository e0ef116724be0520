"""Real steps of TRL's trainers on a tiny random model, with hfload's tokenizer and with transformers'."""

import json
import math

import pytest
from support import CHATML, FIXTURES, A, S, U, copy_of, native_ids

import hfload
from hfload.cli import main

pytestmark = pytest.mark.torch
torch = pytest.importorskip("torch", reason="trains a model")
trl = pytest.importorskip("trl", reason="runs TRL's trainers")
datasets = pytest.importorskip("datasets", reason="TRL's trainers take its datasets")

MODEL = FIXTURES / "tokenizer-json"
PROMPTS = [[U("Hi")], [S("Be brief."), U("the red fox?")], [U("a\n\n1 café 你好")], [U("one"), A("two"), U("three")]]
GOOD = [[A(text)] for text in ("Hello", "It ran.", "12  345", "four")]
BAD = [[A(text)] for text in ("No", "the the the", "?", "five six")]
CHATS = [prompt + reply for prompt, reply in zip(PROMPTS, GOOD, strict=True)]
MARKED = (
    "{% for m in messages %}<|turn|>{{ m.role }}\n{% if m.role == 'assistant' %}{% generation %}{{ m.content }}<|end|>"
    "{% endgeneration %}{% else %}{{ m.content }}<|end|>{% endif %}{{ '\n' }}{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)


def reward_for_length(completion_ids, **_):
    return [float(sum(ids) % 7) for ids in completion_ids]


RUNS = {
    "SFT on chats": ("SFT", {"messages": CHATS}, {}),
    "SFT on replies": ("SFT", {"messages": CHATS}, {"assistant_only_loss": True}),
    "SFT on completions": ("SFT", {"prompt": PROMPTS, "completion": GOOD}, {}),
    "SFT on text": ("SFT", {"text": ["the red fox", "Hi there", "12 dogs", "café"]}, {}),
    "DPO": ("DPO", {"prompt": PROMPTS, "chosen": GOOD, "rejected": BAD}, {}),
    "KTO": ("KTO", {"prompt": PROMPTS, "completion": GOOD, "label": [True, False, True, False]}, {}),
    "GRPO": ("GRPO", {"prompt": PROMPTS}, {"num_generations": 2, "max_completion_length": 8}),
}


@pytest.fixture(autouse=True)
def no_reports(monkeypatch):
    """TRL reports each trainer that is built, unless this is off."""
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


@pytest.fixture
def ours():
    from hfload.transformers import AutoTokenizer

    return AutoTokenizer


def tiny_model(transformers, size, seed=0, kind="llama"):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(kind, vocab_size=size, num_hidden_layers=1, **sizes)
    return transformers.AutoModelForCausalLM.from_config(config)


def train(transformers, tokenizer, run, folder, model=None, dataset=None, tools=None, **more):
    """The trainer after two steps. The second step's loss also depends on the first one's gradients."""
    kind, columns, options = RUNS[run]
    arguments = getattr(trl, f"{kind}Config")(
        output_dir=str(folder),
        max_steps=2,
        per_device_train_batch_size=4,
        learning_rate=0.01,
        logging_steps=1,
        report_to="none",
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        disable_tqdm=True,
        **options | more,
    )
    extras = {}
    if kind in ("DPO", "KTO"):
        extras["ref_model"] = tiny_model(transformers, len(tokenizer), seed=1)
    if kind == "GRPO":
        extras |= {"reward_funcs": reward_for_length, "tools": tools}
    trainer = getattr(trl, f"{kind}Trainer")(
        model=model or tiny_model(transformers, len(tokenizer)),
        args=arguments,
        train_dataset=dataset or datasets.Dataset.from_dict(columns),
        processing_class=tokenizer,
        **extras,
    )
    trainer.train()
    return trainer


def logged(trainer, name):
    return [entry[name] for entry in trainer.state.log_history if name in entry]


@pytest.mark.parametrize("run", RUNS)
def test_the_loss_is_that_with_transformers_tokenizer(transformers, ours, run, tmp_path):
    mine, theirs = (
        train(transformers, library.from_pretrained(MODEL, chat_template=MARKED), run, tmp_path / name)
        for name, library in {"mine": ours, "theirs": transformers.AutoTokenizer}.items()
    )
    assert len(logged(mine, "loss")) == 2
    assert all(norm > 0 for norm in logged(mine, "grad_norm"))
    assert logged(mine, "loss") == logged(theirs, "loss")
    assert logged(mine, "grad_norm") == logged(theirs, "grad_norm")


def test_replies_alone_are_trained_on_a_template_that_does_not_mark_them(transformers, ours, tmp_path):
    mine = train(transformers, ours.from_pretrained(MODEL, chat_template=CHATML), "SFT on replies", tmp_path / "mine")
    marked = transformers.AutoTokenizer.from_pretrained(MODEL, chat_template=MARKED)
    theirs = train(transformers, marked, "SFT on replies", tmp_path / "theirs")
    assert list(mine.train_dataset["labels"]) == list(theirs.train_dataset["labels"])
    assert logged(mine, "loss") == logged(theirs, "loss")
    assert (tmp_path / "mine/checkpoint-2/chat_template.jinja").read_text() == CHATML


def test_trl_still_knows_the_templates_on_its_list(ours):
    from trl import chat_template_utils as listed

    tokenizer = ours.from_pretrained(MODEL, chat_template=listed.qwen3_chat_template)
    assert listed.get_training_chat_template(tokenizer) == listed.qwen3_training_chat_template


OWN_TEMPLATE = (MODEL / "chat_template.jinja").read_text()
TOOL_TEMPLATES = {
    "plain": OWN_TEMPLATE,
    "a last reply unlike its history": OWN_TEMPLATE.replace(
        "{%- if m.reasoning_content and", '{{- "<think></think>" if loop.last and m.tool_calls -}}{%- if false and'
    ),
    "calls that need ids": OWN_TEMPLATE.replace('"<call>" +', '"<call>" + call.id[:0] +'),
}


@pytest.mark.parametrize("template", TOOL_TEMPLATES.values(), ids=TOOL_TEMPLATES)
def test_grpo_runs_tools_on_a_template_that_trl_does_not_know(transformers, ours, template, tmp_path):
    """The model is made to write a call, and then an answer. What it is shown in between is checked."""
    asked = []
    prompts = []

    def weather(city: str) -> str:
        """The weather.

        Args:
            city: Where.
        """
        asked.append(city)
        return "sun<|end|>"

    def ids(text):
        return native_ids(MODEL / "tokenizer.json", text)

    call = ids('<call>{"name": "weather", "arguments": {"city": "Oslo"}}</call><|end|>')
    tokenizer = ours.from_pretrained(MODEL, chat_template=template)
    model = tiny_model(transformers, len(tokenizer))

    def generate(input_ids, **_):
        prompts.append(input_ids[0].tolist())
        has_result = "sun" in tokenizer.decode(prompts[-1])
        replies = [ids(f"{row % 2}<|end|>") if has_result else call for row in range(len(input_ids))]
        return torch.cat([input_ids, torch.tensor(replies)], dim=1)

    model.generate = generate
    rows = datasets.Dataset.from_dict({"prompt": [[U("Hi")]] * 2})
    trainer = train(transformers, tokenizer, "GRPO", tmp_path, model, rows, [weather], max_completion_length=200)

    assert asked == ["Oslo"] * 8
    first, second = prompts[:2]
    assert second[: len(first) + len(call)] == first + call
    bridge = second[len(first) + len(call) :]
    assert tokenizer.decode(bridge) == "\n<|turn|>tool\n<result>sun<|end|></result><|end|>\n<|turn|>assistant\n"
    assert bridge.count(tokenizer.eos_token_id) == 1  # the result's own is text
    assert all(norm > 0 for norm in logged(trainer, "grad_norm"))
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "checkpoint-2").response_template is None


def tokenized(folder, rows, *flags):
    """The rows through `hfload dataset`, and loaded as a trainer's user would."""
    (folder / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert main(["dataset", str(MODEL), str(folder / "in.jsonl"), str(folder / "out.parquet"), *flags]) == 0
    return datasets.Dataset.from_parquet(str(folder / "out.parquet"), cache_dir=str(folder / "cache"))


def test_sft_and_the_plain_trainer_take_tokenized_rows(transformers, ours, tmp_path):
    rows = tokenized(tmp_path, [{"messages": chat} for chat in CHATS])
    marked = transformers.AutoTokenizer.from_pretrained(MODEL, chat_template=MARKED)
    expected = logged(train(transformers, marked, "SFT on replies", tmp_path / "theirs"), "loss")
    tokenizer = ours.from_pretrained(MODEL)
    sft = train(transformers, tokenizer, "SFT on chats", tmp_path / "sft", dataset=rows)
    assert logged(sft, "loss") == expected

    collator = transformers.DataCollatorForSeq2Seq(tokenizer)
    plain = transformers.Trainer(tiny_model(transformers, len(tokenizer)), sft.args, collator, rows)
    plain.train()
    assert logged(plain, "loss") == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("run", "answers"), [("DPO", {"chosen": "b", "rejected": "c"}), ("KTO", {"output": "b", "label": True})]
)
def test_dpo_and_kto_take_no_tokenized_rows(transformers, ours, run, answers, tmp_path):
    """The manual says so. Should one of them start to, say that instead."""
    rows = tokenized(tmp_path, [{"instruction": "a", **answers}] * 4)
    with pytest.raises((KeyError, ValueError)):
        train(transformers, ours.from_pretrained(MODEL), run, tmp_path, dataset=rows)


@pytest.mark.parametrize("kind", ["llama", "qwen3", "gemma", "mistral"])
@pytest.mark.parametrize("fixture", ["tokenizer-json", "sentencepiece"])
def test_a_checkpoint_tokenizes_as_its_training_data(transformers, ours, fixture, kind, tmp_path):
    """transformers picks a tokenizer class by the model's type too, and some classes rebuild the pipeline."""
    tokenizer = ours.from_pretrained(FIXTURES / fixture)
    model = tiny_model(transformers, len(tokenizer), kind=kind)
    trainer = train(transformers, tokenizer, "SFT on chats", tmp_path, model)
    for library in (transformers.AutoTokenizer, ours):
        loaded = library.from_pretrained(tmp_path / "checkpoint-2")
        assert loaded.apply_chat_template(CHATS)["input_ids"] == list(trainer.train_dataset["input_ids"])


def test_saving_warns_where_transformers_overrules_the_saved_class(transformers, ours, tmp_path):
    tokenizer = ours.from_pretrained(FIXTURES / "sentencepiece")
    model = tiny_model(transformers, len(tokenizer), kind="qwen2")
    with pytest.warns(hfload.HfloadWarning, match="load the folder with hfload, or with PreTrainedTokenizerFast"):
        trainer = train(transformers, tokenizer, "SFT on chats", tmp_path, model)
    loaded = transformers.PreTrainedTokenizerFast.from_pretrained(tmp_path / "checkpoint-2")
    assert loaded.apply_chat_template(CHATS)["input_ids"] == list(trainer.train_dataset["input_ids"])


def test_a_dpo_checkpoint_tokenizes_as_its_training_data(transformers, ours, tmp_path):
    trainer = train(transformers, ours.from_pretrained(MODEL), "DPO", tmp_path)
    loaded = transformers.AutoTokenizer.from_pretrained(tmp_path / "checkpoint-2")
    trained = [row["prompt_ids"] + row["chosen_ids"] for row in trainer.train_dataset]
    assert loaded.apply_chat_template(CHATS)["input_ids"] == trained


def test_trl_turns_a_base_model_into_a_chat_model(transformers, ours, tmp_path):
    """`chat_template_path` copies another model's template and tokens, and fills up the embeddings with more."""
    donor = copy_of("tokenizer-json", tmp_path / "donor", {"chat_template.jinja": CHATML})
    trainers = {}
    for name, library in {"mine": ours, "theirs": transformers.AutoTokenizer}.items():
        tokenizer = library.from_pretrained(FIXTURES / "vocab-merges", chat_template=None)
        trainers[name] = train(transformers, tokenizer, "SFT on chats", tmp_path / name, chat_template_path=str(donor))
    assert trainers["mine"].processing_class.get_vocab() == trainers["theirs"].processing_class.get_vocab()
    assert logged(trainers["mine"], "loss") == logged(trainers["theirs"], "loss")
    loaded = transformers.AutoTokenizer.from_pretrained(tmp_path / "mine/checkpoint-2")
    assert loaded.apply_chat_template(CHATS)["input_ids"] == list(trainers["mine"].train_dataset["input_ids"])


def test_the_dataset_can_be_prepared_in_other_processes(transformers, ours, tmp_path):
    trainer = train(transformers, ours.from_pretrained(MODEL), "SFT on chats", tmp_path, dataset_num_proc=2)
    expected = transformers.AutoTokenizer.from_pretrained(MODEL).apply_chat_template(CHATS)["input_ids"]
    assert list(trainer.train_dataset["input_ids"]) == expected
    assert math.isfinite(logged(trainer, "loss")[-1])


def test_a_pipeline_generates_the_same_text(transformers, ours):
    replies = []
    for library in (ours, transformers.AutoTokenizer):
        tokenizer = library.from_pretrained(MODEL)
        generate = transformers.pipeline(
            "text-generation", tiny_model(transformers, len(tokenizer)), tokenizer=tokenizer
        )
        replies.append(generate(PROMPTS[0], max_new_tokens=5, do_sample=False)[0]["generated_text"][-1]["content"])
    assert replies[0]
    assert replies[0] == replies[1]


@pytest.mark.parametrize("collator", ["DataCollatorWithPadding", "DataCollatorForSeq2Seq"])
def test_collators_give_the_same_tensors(transformers, collator):
    batches = []
    for library in (hfload.AutoTokenizer, transformers.AutoTokenizer):
        rows = [{"input_ids": [5, 6], "score": 0.5}, {"input_ids": [7], "score": 1.25}]
        batch = getattr(transformers, collator)(library.from_pretrained(MODEL))(rows)
        batches.append({key: (value.dtype, value.tolist()) for key, value in batch.items() if value is not None})
    assert batches[0] == batches[1]
