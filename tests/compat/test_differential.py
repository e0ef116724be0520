"""Seeded random combinations of arguments, against real transformers."""

import os
import random
import warnings
from collections.abc import Mapping

import pytest
from support import CHATML, FIXTURES, TOOLS, A, S, T, U, calling, copy_of, write

import hfload

CASES = int(os.environ.get("HFLOAD_DIFFERENTIAL_CASES", "200"))
WORDS = ["Hi", " there", ", it's", " me .", " the", " red fox", " 12", " café", " 你好", "\n", "  ", "?", " <think>"]
MARKED = CHATML.replace(
    "{{ m.content }}",
    "{% if m.role == 'assistant' %}{% generation %}{{ m.content }}{% endgeneration %}"
    "{% else %}{{ m.content }}{% endif %}",
)


def piece(name, type_id):
    return {"Sequence" if name in ("A", "B") else "SpecialToken": {"id": name, "type_id": type_id}}


def post_processor(single, pair):
    ids = {"<|pad|>": 480, "<|turn|>": 481, "<|end|>": 482}
    return {
        "type": "TemplateProcessing",
        "single": [piece(*item) for item in single],
        "pair": [piece(*item) for item in pair],
        "special_tokens": {text: {"id": text, "ids": [id], "tokens": [text]} for text, id in ids.items()},
    }


FRAMES = {
    "like XLNet": post_processor(
        [("A", 0), ("<|end|>", 0), ("<|pad|>", 2)],
        [("A", 0), ("<|end|>", 0), ("B", 1), ("<|end|>", 1), ("<|pad|>", 2)],
    ),
    "like Llama": post_processor([("<|pad|>", 0), ("A", 0)], [("<|pad|>", 0), ("A", 0), ("<|pad|>", 1), ("B", 1)]),
}
CHAT_MODELS = ["tokenizer-json", "like Llama"]
MODELS = [*CHAT_MODELS, "like XLNet", "wordpiece", "vocab-merges"]
WITHOUT_OFFSETS = ["wordpiece"]


def both(transformers, model, folder):
    if model in FRAMES:
        copy_of("tokenizer-json", folder, {"tokenizer.json": {"post_processor": FRAMES[model]}})
    else:
        folder = FIXTURES / model
    mine = hfload.AutoTokenizer.from_pretrained(folder)
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    for tokenizer in (mine, theirs):
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    mine.model_input_names = theirs.model_input_names  # transformers 4 and 5 differ on the default
    return mine, theirs


def some(rng, **choices):
    """About a third of these keywords, each with one of its values."""
    return {name: rng.choice(values) for name, values in choices.items() if rng.random() < 0.35}


def text(rng, tokenizer):
    return "".join(rng.choices([*WORDS, tokenizer.eos_token or tokenizer.sep_token], k=rng.randrange(6)))


def shaping(rng):
    return some(
        rng,
        padding=[True, False, "longest", "max_length", "do_not_pad"],
        max_length=[8, 12, 16, 40],
        pad_to_multiple_of=[None, 4],
        padding_side=["left", "right"],
        return_tensors=["np"],
    )


def returns(rng, model):
    return some(
        rng,
        return_token_type_ids=[True, False],
        return_attention_mask=[True, False],
        return_special_tokens_mask=[True],
        return_offsets_mapping=[model not in WITHOUT_OFFSETS],
        return_length=[True],
        split_special_tokens=[True, False],
    )


def cutting(rng):
    strategies = [True, False, "longest_first", "only_first", "only_second", "do_not_truncate"]
    return some(rng, truncation=strategies, add_special_tokens=[True, False])


def call_arguments(rng, tokenizer, model):
    size = rng.choice([None, 1, 3])

    def texts():
        return text(rng, tokenizer) if size is None else [text(rng, tokenizer) for _ in range(size)]

    others = some(rng, text_pair=[texts()], text_target=[texts()])
    return {"text": texts(), **others, **shaping(rng), **cutting(rng), **returns(rng, model)}


def encode_arguments(rng, tokenizer, model):
    return {"text": text(rng, tokenizer), **some(rng, text_pair=[text(rng, tokenizer)]), **shaping(rng), **cutting(rng)}


def decode_options(rng):
    return some(rng, skip_special_tokens=[True, False], spaces_between_special_tokens=[True, False])


def random_ids(rng, tokenizer):
    return rng.choices([*range(len(tokenizer)), *tokenizer.all_special_ids * 20], k=rng.randrange(1, 9))


def decode_arguments(rng, tokenizer, model):
    ids = random_ids(rng, tokenizer)
    cleaning = some(rng, clean_up_tokenization_spaces=[False, model == "wordpiece"])
    return {"token_ids": rng.choice([ids, ids[0], []]), **decode_options(rng), **cleaning}


def batch_decode_arguments(rng, tokenizer, model):
    return {"sequences": [random_ids(rng, tokenizer) for _ in range(rng.randrange(3))], **decode_options(rng)}


def pad_arguments(rng, tokenizer, model):
    extras = some(rng, attention_mask=[1], token_type_ids=[1], special_tokens_mask=[0])
    scalars = some(rng, label=[1, 0.5, True])
    rows = []
    for _ in range(rng.randrange(1, 4)):
        ids = random_ids(rng, tokenizer)
        rows.append({"input_ids": ids, **{key: [value] * len(ids) for key, value in extras.items()}, **scalars})
    columns = {key: [row[key] for row in rows] for key in rows[0]}
    masking = {} if "attention_mask" in extras else some(rng, return_attention_mask=[True, False])
    return {"encoded_inputs": rng.choice([rows, columns, rows[0]]), **shaping(rng), **masking}


def chat_arguments(rng, tokenizer, model):
    def chat():
        turns = [U(text(rng, tokenizer)), A("Yes" + text(rng, tokenizer))]
        return rng.choice([turns, [S("s"), *turns], [*turns, U("more")], [U("a"), calling({"days": 1}), T("sun")]])

    options = shaping(rng)
    inner = returns(rng, model) | {
        key: options.pop(key) for key in ("pad_to_multiple_of", "padding_side") & options.keys()
    }
    options |= some(
        rng,
        tools=[TOOLS],
        add_generation_prompt=[True, False],
        continue_final_message=[True, False],
        tokenize=[True, True, False],
        truncation=[True, False],
        return_dict=[True, False],
        think=[True],
        tokenizer_kwargs=[inner],
    )
    if rng.random() < 0.3:
        options |= {"chat_template": MARKED, "return_assistant_tokens_mask": True}
    return {"conversation": rng.choice([chat(), [chat(), chat()]]), **options}


def plain(result):
    if isinstance(result, Mapping):
        return {key: plain(value) for key, value in result.items()}
    if hasattr(result, "tolist"):
        if result.dtype == object:
            raise ValueError("uneven rows, for which hfload makes no array")
        return (result.dtype.kind, result.tolist())
    return result


def compare(pair, method, make_arguments, model):
    """Where transformers gives a result, hfload gives the same. Most cases must give one."""
    mine, theirs = pair
    compared = 0
    for seed in range(CASES):
        rng = random.Random(seed)
        settings = {
            "padding_side": rng.choice(["left", "right"]),
            "truncation_side": rng.choice(["left", "right"]),
            "model_max_length": rng.choice([24, 64]),
            "split_special_tokens": rng.random() < 0.1,
        }
        for tokenizer in pair:
            for name, value in settings.items():
                setattr(tokenizer, name, value)
        with warnings.catch_warnings(action="ignore"):
            try:
                expected = plain(getattr(theirs, method)(**make_arguments(random.Random(seed), mine, model)))
            except Exception:  # the library's errors for truncation are of no narrower class
                continue
            arguments = make_arguments(random.Random(seed), mine, model)
            try:
                result = plain(getattr(mine, method)(**arguments))
            except hfload.HfloadError as error:
                result = error
        assert result == expected, (seed, settings, arguments)
        compared += 1
    assert compared > CASES / 2


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    ("method", "make_arguments"),
    [
        ("__call__", call_arguments),
        ("encode", encode_arguments),
        ("decode", decode_arguments),
        ("batch_decode", batch_decode_arguments),
        ("pad", pad_arguments),
    ],
)
def test_text(transformers, model, method, make_arguments, tmp_path):
    compare(both(transformers, model, tmp_path), method, make_arguments, model)


@pytest.mark.parametrize("model", CHAT_MODELS)
def test_chats(transformers5, model, tmp_path):
    mine, theirs = both(transformers5, model, tmp_path)
    mine.sanitize_control_tokens = False  # transformers' default
    compare((mine, theirs), "apply_chat_template", chat_arguments, model)


def as_loaded(transformers, folder):
    return [library.AutoTokenizer.from_pretrained(folder) for library in (hfload, transformers)]


@pytest.mark.parametrize("settings", [{}, {"padding_side": "right", "pad_token": "<|end|>"}])
def test_the_sides_and_the_pad_token_that_tokenizer_json_stores(transformers, tmp_path, settings):
    truncation = {"direction": "Left", "max_length": 9, "strategy": "LongestFirst", "stride": 0}
    padding = {"strategy": "BatchLongest", "direction": "Left", "pad_to_multiple_of": None}
    padding |= {"pad_id": 481, "pad_type_id": 0, "pad_token": "<|turn|>"}
    files = {"tokenizer.json": {"truncation": truncation, "padding": padding}, "config.json": None}
    copy_of("tokenizer-json", tmp_path, files | {"tokenizer_config.json": None})
    write(tmp_path, {"tokenizer_config.json": settings | {"tokenizer_class": "PreTrainedTokenizerFast"}})
    ours, theirs = as_loaded(transformers, tmp_path)
    options = {"padding": True, "truncation": True, "max_length": 3}
    assert ours(["Hi", "the red fox"], **options).input_ids == theirs(["Hi", "the red fox"], **options).input_ids


def test_rows_are_not_padded_past_the_length_that_they_are_cut_to(transformers):
    for each in as_loaded(transformers, FIXTURES / "tokenizer-json"):
        with pytest.raises(ValueError, match="multiple"):
            each(["Hi"], padding=True, truncation=True, max_length=10, pad_to_multiple_of=8)
        assert len(each("Hi", padding="max_length", max_length=10, pad_to_multiple_of=8).input_ids) == 16


@pytest.mark.parametrize("declared", [None, "DistilBertTokenizer"])
def test_distilberts_type_ids(transformers5, tmp_path, declared):
    files = {"config.json": {"model_type": "distilbert"}, "tokenizer_config.json": {"tokenizer_class": declared}}
    ours, theirs = as_loaded(transformers5, copy_of("wordpiece", tmp_path, files))
    for options in ({}, {"return_token_type_ids": True}):
        assert dict(ours("the", "fox", **options)) == dict(theirs("the", "fox", **options))


@pytest.mark.parametrize(
    ("model", "tokens"),
    [
        ("tokenizer-json", ["Hi", "Ġqzx", "no such 语", "<|end|>"]),
        ("sentencepiece", ["▁qzx", "▁the", "qzx", "<0x0A>"]),
        ("wordpiece", ["the", "##qzx", "qzx", "."]),
    ],
)
def test_the_text_of_tokens_that_the_vocabulary_lacks(transformers5, model, tokens):
    ours, theirs = as_loaded(transformers5, FIXTURES / model)
    assert ours.convert_tokens_to_string(tokens) == theirs.convert_tokens_to_string(tokens)


def test_the_attr_filter_reads_a_namespace(transformers):
    template = "{{ namespace(a=1) | attr('a') }}{{ namespace() | attr('_values') }}{{ messages[0] | attr('role') }}"
    for each in as_loaded(transformers, FIXTURES / "tokenizer-json"):
        assert each.apply_chat_template([U("Hi")], chat_template=template, tokenize=False) == "1"
