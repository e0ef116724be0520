"""Each kind of finding, on a fixture that is broken in that way."""

import json

import pytest
from gguf_files import small_model, write_gguf
from support import CHAT_MODELS, CHATML, FIXTURES, OPTIONS, SMOLLM2, copy_of, write

import hfload
from hfload.checking.check import CHECKS, check

TEMPLATE = (FIXTURES / "tokenizer-json/chat_template.jinja").read_text(encoding="utf-8")
BRACKETS = (FIXTURES / "templates/brackets.jinja").read_text(encoding="utf-8")
VOCABULARY = json.loads((FIXTURES / "tokenizer-json/tokenizer.json").read_bytes())
JINJA = "chat_template.jinja"
SETTINGS = "tokenizer_config.json"
GENERATION = "generation_config.json"
CALL = '{"name": call.function.name, "arguments": call.function.arguments} | tojson'
CALLS_LOOP = "for call in m.tool_calls"
SPACED_HEADER = CHATML.replace("{{ m.role }}\n", "{{ m.role }}: ").replace("assistant\n", "assistant: ")
DROPS_SPACES = {"pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": False}}
PAD_AS_EOS = {SETTINGS: {"eos_token": "<|pad|>"}, "config.json": {"eos_token_id": 480}}


def puts_before(*tokens):
    pieces = [{"SpecialToken": {"id": token, "type_id": 0}} for token in tokens]
    single = [*pieces, {"Sequence": {"id": "A", "type_id": 0}}]
    special = {"<|pad|>": {"id": "<|pad|>", "ids": [480], "tokens": ["<|pad|>"]}}
    pair = [*single, {"Sequence": {"id": "B", "type_id": 1}}]
    processor = {"type": "TemplateProcessing", "single": single, "pair": pair, "special_tokens": special}
    return {"post_processor": processor}


def with_two_words_swapped():
    vocab = dict(VOCABULARY["model"]["vocab"])
    vocab["a"], vocab["b"] = vocab["b"], vocab["a"]
    merges = "\n".join(" ".join(pair) for pair in VOCABULARY["model"]["merges"])
    return {"vocab.json": json.dumps(vocab), "merges.txt": merges}


def broken(kind, severity, file, words, files, model="tokenizer-json"):
    return pytest.param(model, files, (kind, severity, file), words, id=f"{kind}-{words}")


BROKEN = [
    broken("does_not_load", "fault", "config.json", "JSON", {"config.json": "{"}),
    broken("does_not_load", "fault", None, "no vocabulary", {"tokenizer.json": None}),
    broken("template_fails", "fault", JINJA, "line 2", {JINJA: "\n{% if %}"}),
    broken(
        "template_fails",
        "fault",
        JINJA,
        "Too long",
        {JINJA: "{{ raise_exception('Too long') if messages[2] }}" + CHATML},
    ),
    broken("template_fails", "fault", JINJA, "leave out", {JINJA: CHATML.replace("messages", "messages[:2]")}),
    broken("template_fails", "fault", JINJA, "with tools", {JINJA: TEMPLATE.replace("tools | tojson", "tools")}),
    broken("template_fails", "fault", JINJA, "'rag'", {"additional_chat_templates/rag.jinja": "{% if %}"}),
    broken("spaces_lost", "fault", "tokenizer.json", "theredfox", {"tokenizer.json": DROPS_SPACES, JINJA: None}),
    broken(
        "decoder_missing", "fault", "tokenizer.json", "ByteLevel", {"tokenizer.json": {"decoder": None}, JINJA: None}
    ),
    broken("ids_past_embeddings", "fault", "config.json", "(489)", {"config.json": {"vocab_size": 485}}),
    broken(
        "markers_not_tokens",
        "fault",
        JINJA,
        "<|im_end|>",
        {JINJA: CHATML.replace("<|end|>", "<|im_end|>").replace("<|turn|>", "<|im_start|>")},
    ),
    broken(
        "markers_not_tokens",
        "warning",
        JINJA,
        "<start_of_turn>",
        {JINJA: CHATML.replace("<|turn|>", "<start_of_turn>")},
    ),
    broken("stop_not_listed", "fault", GENERATION, "[480, 482]", PAD_AS_EOS),
    broken("eos_is_ordinary", "fault", GENERATION, "'Hi'", {GENERATION: {"eos_token_id": [482, 344]}}),
    broken("token_not_in_vocabulary", "warning", SETTINGS, "[PAD]", {SETTINGS: {"pad_token": "[PAD]"}}),
    broken("token_not_in_vocabulary", "warning", GENERATION, "9000", {GENERATION: {"eos_token_id": [482, 9000]}}),
    broken(
        "bos_doubled",
        "fault",
        JINJA,
        "every prompt",
        {JINJA: "<s>" + BRACKETS, SETTINGS: {"chat_template": None}},
        "sentencepiece",
    ),
    broken(
        "bos_doubled",
        "fault",
        "tokenizer.json",
        "every text",
        {"tokenizer.json": puts_before("<|pad|>", "<|pad|>"), SETTINGS: {"bos_token": "<|pad|>"}, JINJA: None},
    ),
    broken(
        "bos_missing",
        "warning",
        SETTINGS,
        "'<s>'",
        {SETTINGS: {"chat_template": BRACKETS.replace("bos_token", "''")}},
        "sentencepiece",
    ),
    broken("eos_after_prompt", "warning", SETTINGS, "'</s>'", {SETTINGS: {"add_eos_token": True}}, "sentencepiece"),
    broken("prompt_mismatch", "fault", JINJA, "<think>", {JINJA: CHATML.replace("assistant\n", "bot\n<think>")}),
    broken("prompt_mismatch", "fault", JINJA, "model", {JINJA: CHATML.replace("assistant", "model")}),
    broken(
        "prompt_mismatch", "warning", JINJA, "assistant\\n\\n", {JINJA: CHATML.replace("assistant\n", "assistant\n\n")}
    ),
    broken(
        "prompt_missing", "fault", JINJA, "<|turn|>assistant", {JINJA: CHATML.replace("add_generation_prompt", "false")}
    ),
    broken("prompt_splits_token", "warning", JINJA, "'Ġ'", {JINJA: SPACED_HEADER}),
    broken(
        "reply_not_closed",
        "warning",
        JINJA,
        "eos_token",
        {JINJA: CHATML.replace("<|turn|>", "## ").replace("<|end|>", "")},
    ),
    broken(
        "calls_unreadable",
        "fault",
        JINJA,
        "get_weather",
        {JINJA: TEMPLATE.replace(CALL, "call.function.name + call.function.arguments.values() | join")},
    ),
    broken(
        "calls_not_printed", "warning", JINJA, "tool_calls", {JINJA: TEMPLATE.replace(CALLS_LOOP, "for call in []")}
    ),
    broken("generation_ignores_stop", "warning", GENERATION, "add 482", {GENERATION: {"eos_token_id": 480}}),
    broken(
        "settings_disagree", "warning", SETTINGS, "pad_token", {"special_tokens_map.json": {"pad_token": "<|end|>"}}
    ),
    broken("vocabularies_disagree", "warning", "vocab.json", "2 of its ids", with_two_words_swapped()),
    broken("templates_disagree", "warning", SETTINGS, JINJA, {SETTINGS: {"chat_template": "Hello" + CHATML}}),
    broken(
        "stale_token_ids",
        "fault",
        SETTINGS,
        "<|turn|>",
        {SETTINGS: {"added_tokens_decoder": {"7": {"content": "<|turn|>"}}}},
    ),
    broken(
        "added_token_conflict",
        "warning",
        "added_tokens.json",
        "[INST]",
        {"added_tokens.json": {"[INST]": 490}},
        "sentencepiece",
    ),
    broken(
        "frame_overridden",
        "warning",
        SETTINGS,
        "add_bos_token",
        {"tokenizer.json": puts_before("<|pad|>"), SETTINGS: {"bos_token": "<|pad|>", "add_bos_token": False}},
    ),
    broken("file_unreadable", "warning", "preprocessor_config.json", "JSON", {"preprocessor_config.json": "{"}),
    broken("file_unreadable", "warning", "params.json", "JSON", {"config.json": None, "params.json": '{"dim": 8,}'}),
]


def kinds(source, **options):
    return [finding.kind for finding in check(str(source), **options)]


@pytest.mark.parametrize(("model", "files", "expected", "words"), BROKEN)
def test_a_broken_model_has_just_that_finding(tmp_path, model, files, expected, words):
    findings = check(str(copy_of(model, tmp_path, files)))
    assert [(each.kind, each.severity, each.file) for each in findings] == [expected]
    assert words in f"{findings[0].problem} {findings[0].remedy}"
    assert findings[0].remedy


def test_every_check_has_a_broken_model():
    tested = {case.values[2][0] for case in BROKEN}
    assert {each.__name__ for each in CHECKS} - tested == {"noted_on_loading"}


@pytest.mark.parametrize("name", [*CHAT_MODELS, "wordpiece", "openvino-exports/bytes-2026.4"])
def test_a_sound_model_is_quiet(name):
    assert kinds(FIXTURES / name, **OPTIONS.get(name, {})) == []


SOUND = {
    "spare embeddings": {"config.json": {"vocab_size": 1024}},
    "a stop that only generation_config.json lists": PAD_AS_EOS | {GENERATION: {"eos_token_id": [480, 482]}},
    "a stale config.json under generation_config.json": {
        "config.json": {"eos_token_id": 480},
        GENERATION: {"eos_token_id": 482},
    },
    "another padding id in config.json": {"config.json": {"pad_token_id": 482}},
    "a prompt that opens the reasoning": {JINJA: CHATML.replace("assistant\n", "assistant\n<think>\n")},
    "roles in plain text": {
        JINJA: CHATML.replace("<|turn|>{{ m.role }}", "<|{{ m.role }}|>").replace("<|turn|>assistant", "<|assistant|>")
    },
    "the same template in other words": {SETTINGS: {"chat_template": CHATML}},
    "a reward model": PAD_AS_EOS
    | {"config.json": {"eos_token_id": 480, "architectures": ["XForSequenceClassification"]}},
    "a placeholder with no embedding": {
        "config.json": {"vocab_size": 489},
        SETTINGS: {"added_tokens_decoder": {"489": {"content": "<image_soft_token>", "special": True}}},
    },
    "the same vocabulary twice": with_two_words_swapped() | {"vocab.json": json.dumps(VOCABULARY["model"]["vocab"])},
}


@pytest.mark.parametrize("name", SOUND)
def test_what_only_looks_odd_is_quiet(tmp_path, name):
    assert kinds(copy_of("tokenizer-json", tmp_path, SOUND[name])) == []


def test_faults_come_first(tmp_path):
    files = {JINJA: CHATML.replace("<|turn|>", "<start_of_turn>"), **PAD_AS_EOS}
    assert kinds(copy_of("tokenizer-json", tmp_path, files)) == ["stop_not_listed", "markers_not_tokens"]


def test_a_missing_folder_is_a_finding(tmp_path):
    assert kinds(tmp_path / "absent") == ["does_not_load"]


def test_a_gguf_gets_its_own_remedy(tmp_path):
    values = small_model()
    values["tokenizer.chat_template"] = "<s>" + CHATML.replace("<|end|>", "<|stop|>")
    [finding] = check(str(write_gguf(tmp_path / "model.gguf", values)))
    assert (finding.kind, finding.file) == ("stop_not_listed", "model.gguf")
    assert finding.remedy == "set tokenizer.ggml.eot_token_id to 4"
    assert kinds(write_gguf(tmp_path / "mended.gguf", values | {"tokenizer.ggml.eot_token_id": 4})) == []


def test_a_gguf_that_names_no_pre_tokenizer(tmp_path):
    vocab = VOCABULARY["model"]["vocab"]
    values = {"model": "gpt2", "tokens": sorted(vocab, key=vocab.get), "merges": ["Ġ t"]}
    values = {f"tokenizer.ggml.{key}": value for key, value in values.items()}
    assert kinds(write_gguf(tmp_path / "old.gguf", values)) == ["split_pattern_unstated"]
    assert kinds(write_gguf(tmp_path / "new.gguf", values | {"tokenizer.ggml.pre": "gpt-2"})) == []


def test_an_openvino_export_with_rounded_scores():
    assert kinds(FIXTURES / "openvino-exports/unigram-2026.4") == ["scores_rounded"]


def test_an_openvino_export_with_only_the_simplified_template(tmp_path):
    value = CHATML.replace("<", "&lt;").replace("\n", "&#10;")
    xml = f'<net><rt_info><simplified_chat_template value="{value}"/></rt_info></net>'
    assert kinds(copy_of("tokenizer-json", tmp_path, {JINJA: None, "openvino_tokenizer.xml": xml})) == [
        "simplified_template"
    ]


def test_an_error_in_one_check_is_a_finding_and_the_others_go_on(tmp_path, monkeypatch):
    def refuse(*_):
        raise hfload.TokenError("cannot decode")

    monkeypatch.setattr(hfload.Tokenizer, "decode", refuse)
    files = {JINJA: None, "config.json": {"vocab_size": 485}}
    assert kinds(copy_of("tokenizer-json", tmp_path, files)) == ["use_fails", "ids_past_embeddings"]


def test_an_unreadable_gguf_beside_a_sound_one(tmp_path):
    write_gguf(tmp_path / "model-Q4_0.gguf", small_model() | {"tokenizer.chat_template": None})
    assert kinds(write(tmp_path, {"model-Q8_0.gguf": b"GGUF"})) == ["gguf_unreadable"]


@pytest.mark.parametrize("name", ["qwen3", "qwen3-vl", "glm-4.5", "mistral-7b-instruct-v0.3", "phi-3-mini-resaved"])
def test_real_models_are_quiet(corpus, name):
    assert kinds(corpus / "models" / name) == []


def test_a_real_base_model_with_a_chat_template(corpus):
    assert kinds(corpus / "models/qwen2.5-0.5b-transformers5") == ["stop_not_listed"]


def test_a_hub_model_is_quiet(real_hub):
    assert kinds(SMOLLM2) == []
