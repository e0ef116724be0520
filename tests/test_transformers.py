"""`hfload.transformers.AutoTokenizer`: every member that it inherits works, or is a clear error."""

import copy
import inspect
import pickle
import subprocess
import sys

import pytest
from support import FIXTURES, ROOT, A, U

import hfload

MODEL = FIXTURES / "tokenizer-json"
CHAT = [U("Hi"), A("Hello")]
RESPONSE_TEMPLATE = {
    "defaults": {"role": "assistant"},
    "start_anchor": "<|turn|>assistant\n",
    "fields": {"thinking": {"open": "<think>", "close": "</think>"}, "content": {"close": "<|end|>"}},
}
REPLY = "<think>Easy.</think>Hi<|end|>"


@pytest.fixture
def ours(transformers):
    from hfload.transformers import AutoTokenizer

    return AutoTokenizer


def pair_of(ours, transformers, model):
    both = [library.from_pretrained(FIXTURES / model) for library in (ours, transformers.AutoTokenizer)]
    both[0].model_input_names = both[1].model_input_names  # transformers 4 and 5 differ on the default
    return both


def rules(token):
    return (token.content, token.special, token.lstrip, token.rstrip, token.single_word, token.normalized)


def parsed(tokenizer):
    tokenizer.response_template = RESPONSE_TEMPLATE
    return tokenizer.parse_response(tokenizer.encode(REPLY), prefix="")


def streamed(tokenizer):
    parser = tokenizer.get_response_parser(RESPONSE_TEMPLATE, prefix="")
    return parser.feed(REPLY), parser.finalize()


def as_target(tokenizer):
    with tokenizer.as_target_tokenizer():
        return tokenizer("Hi").input_ids


def saved_templates(tokenizer, folder):
    _, paths = tokenizer.save_chat_templates(folder, {}, None, True)
    return paths, (folder / "chat_template.jinja").read_text()


def reloaded(tokenizer, folder):
    tokenizer.save_pretrained(folder, push_to_hub=False, legacy_format=None)
    return type(tokenizer).from_pretrained(folder).encode("Hi<|end|>")


# How to use each member. The result must be the same with transformers' own tokenizer.
ON_A_CHAT_MODEL = {
    "SPECIAL_TOKENS_ATTRIBUTES": lambda t: set(t.SPECIAL_TOKENS_ATTRIBUTES) - {"additional_special_tokens"},
    "add_special_tokens": lambda t: (
        t.add_special_tokens({"additional_special_tokens": ["<a>"], "pad_token": "<new>"}),
        t.pad_token_id,
    ),
    "add_tokens": lambda t: (t.add_tokens(["<new>"]), t.encode("a<new>")),
    "added_tokens_decoder": lambda t: {id: (type(token), rules(token)) for id, token in t.added_tokens_decoder.items()},
    "all_special_tokens_extended": lambda t: [str(token) for token in t.all_special_tokens_extended],
    "apply_chat_template": lambda t: t.apply_chat_template(CHAT),
    "as_target_tokenizer": as_target,
    "batch_decode": lambda t: t.batch_decode([[344, 482], [335]], True, False),
    "clean_up_tokenization": lambda t: t.clean_up_tokenization("it 's me ."),
    "convert_added_tokens": lambda t: t.convert_added_tokens(t.added_tokens_decoder, save=True),
    "convert_ids_to_tokens": lambda t: t.convert_ids_to_tokens([344, 482], skip_special_tokens=True),
    "convert_tokens_to_ids": lambda t: t.convert_tokens_to_ids(["Hi", "<|end|>"]),
    "convert_tokens_to_string": lambda t: t.convert_tokens_to_string(["Hi", "Ġfox"]),
    "decode": lambda t: t.decode([344, 482]),
    "encode": lambda t: t.encode("Hi", "fox"),
    "encode_message_with_chat_template": lambda t: t.encode_message_with_chat_template(CHAT[1], CHAT[:1]),
    "from_pretrained": lambda t: type(t).from_pretrained(MODEL, pad_token="<new>").pad_token_id,
    "get_chat_template": lambda t: t.get_chat_template(),
    "get_response_parser": streamed,
    "get_special_tokens_mask": lambda t: t.get_special_tokens_mask([344, 482], already_has_special_tokens=True),
    "get_vocab": lambda t: t.get_vocab(),
    "pad": lambda t: t.pad([{"input_ids": [1, 2]}, {"input_ids": [3]}]),
    "parse_response": parsed,
    "prepare_seq2seq_batch": lambda t: t.prepare_seq2seq_batch(["Hi", "the fox"], ["a", "b c"], max_length=4),
    "sanitize_special_tokens": lambda t: (t.sanitize_special_tokens(), len(t)),
    "special_tokens_map_extended": lambda t: {
        name: str(token) for name, token in t.special_tokens_map_extended.items()
    },
    "tokenize": lambda t: t.tokenize("Hi fox"),
    "truncate_sequences": lambda t: t.truncate_sequences([1, 2, 3, 4], num_tokens_to_remove=1),
}
ON_BERT = {
    "batch_encode_plus": lambda t: t.batch_encode_plus([("Hi", "fox"), ("a", "the red fox")], padding=True),
    "build_inputs_with_special_tokens": lambda t: t.build_inputs_with_special_tokens([7, 8], [9]),
    "create_token_type_ids_from_sequences": lambda t: (
        t("the the", "the").token_type_ids == t.create_token_type_ids_from_sequences([7, 8], [9])
    ),
    "encode_plus": lambda t: t.encode_plus("Hi", "fox", max_length=9, padding="max_length"),
    "max_len_sentences_pair": lambda t: t.max_len_sentences_pair,
    "max_len_single_sentence": lambda t: t.max_len_single_sentence,
    "num_special_tokens_to_add": lambda t: t.num_special_tokens_to_add(pair=True),
}
WITH_A_FOLDER = {"save_chat_templates": saved_templates, "save_pretrained": reloaded}
PLAIN_VALUES = [
    *("all_special_ids", "all_special_tokens", "model_input_names", "pad_token_type_id", "padding_side"),
    *("special_tokens_map", "truncation_side", "vocab_size"),
]
# These describe a class's own files, and this class has none.
AS_IN_THE_BASE = ["convert_to_native_format", "pretrained_vocab_files_map", "slow_tokenizer_class", "vocab_files_names"]
REFUSED = ["prepare_for_model", "push_to_hub", "register_for_auto_class", "save_vocabulary"]


def require_member(transformers, name):
    if not hasattr(transformers.PreTrainedTokenizerBase, name):
        pytest.skip(f"this version of transformers has no {name}")


def test_every_inherited_member_is_tested_here(transformers):
    inherited = {name for name in dir(transformers.PreTrainedTokenizerBase) if not name.startswith("_")}
    assert inherited - {*ON_A_CHAT_MODEL, *ON_BERT, *WITH_A_FOLDER, *PLAIN_VALUES, *AS_IN_THE_BASE, *REFUSED} == set()


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")
@pytest.mark.parametrize("name", [*ON_A_CHAT_MODEL, *ON_BERT])
def test_a_method_gives_transformers_result(ours, transformers, name):
    require_member(transformers, name)
    use = ON_BERT.get(name) or ON_A_CHAT_MODEL[name]
    mine, theirs = pair_of(ours, transformers, "wordpiece" if name in ON_BERT else "tokenizer-json")
    result, expected = use(mine), use(theirs)
    assert result == expected
    assert type(result) is type(expected)


@pytest.mark.parametrize("name", WITH_A_FOLDER)
def test_a_method_that_saves_gives_transformers_result(ours, transformers, name, tmp_path):
    mine, theirs = pair_of(ours, transformers, "tokenizer-json")
    assert WITH_A_FOLDER[name](mine, tmp_path) == WITH_A_FOLDER[name](theirs, tmp_path)


@pytest.mark.parametrize("name", PLAIN_VALUES)
def test_a_value_is_transformers(ours, transformers, name):
    mine, theirs = pair_of(ours, transformers, "tokenizer-json")
    assert getattr(mine, name) == getattr(theirs, name)


@pytest.mark.parametrize("name", AS_IN_THE_BASE)
def test_a_member_that_needs_no_state_is_left_alone(ours, transformers, name):
    require_member(transformers, name)
    base = transformers.PreTrainedTokenizerBase
    assert inspect.getattr_static(ours.from_pretrained(MODEL), name) is inspect.getattr_static(base, name)


@pytest.mark.parametrize("name", REFUSED)
def test_a_refused_method_says_what_to_do(ours, name):
    with pytest.raises(hfload.ArgumentError, match=rf"does not support {name}; \w+"):
        getattr(ours.from_pretrained(MODEL), name)("x")


def test_each_attribute_of_an_instance_is_there_or_a_clear_error(ours, transformers):
    mine, theirs = pair_of(ours, transformers, "tokenizer-json")
    missing = {name for name in dir(theirs) if not name.startswith("_") and not hasattr(mine, name)}
    assert missing <= {
        *("add_prefix_space", "backend", "backend_tokenizer", "can_save_slow_tokenizer", "decoder", "files_loaded"),
        *("model", "set_truncation_and_padding", "train_new_from_iterator", "update_post_processor"),
        "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output",
    }
    for name in missing:
        with pytest.raises(hfload.ArgumentError, match=f"has no '{name}'"):
            getattr(mine, name)


def test_it_is_an_instance_of_both_and_stays_so_when_copied(ours, transformers):
    tokenizer = ours.from_pretrained(MODEL)
    tokenizer.add_special_tokens({"pad_token": "<new>"})
    for twin in (tokenizer, copy.copy(tokenizer), copy.deepcopy(tokenizer), pickle.loads(pickle.dumps(tokenizer))):
        assert isinstance(twin, transformers.PreTrainedTokenizerBase)
        assert isinstance(twin, hfload.AutoTokenizer)
        assert twin(["Hi", ""], padding=True).input_ids == [[344], [489]]


def test_a_sampled_id_with_no_token_is_left_out_with_a_warning(ours, transformers):
    mine, theirs = pair_of(ours, transformers, "tokenizer-json")
    with pytest.warns(hfload.HfloadWarning, match="have no token"):
        assert mine.decode([344, 5000]) == theirs.decode([344, 5000])
    with pytest.raises(hfload.TokenError, match="-100"):
        mine.decode([344, -100])


def run(code):
    return subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)


def test_without_transformers_the_error_says_what_to_install():
    result = run("import sys; sys.modules['transformers'] = None; import hfload.transformers")
    assert "pip install transformers" in result.stderr


def test_nothing_else_imports_it():
    code = """
import importlib, pkgutil, sys, hfload
for module in pkgutil.walk_packages(hfload.__path__, "hfload."):
    if not module.name.startswith(("hfload.transformers", "hfload.__main__", "hfload.server.")):  # that needs an extra
        importlib.import_module(module.name)
print([name for name in ("hfload.compat.auto", "hfload.transformers", "transformers") if name in sys.modules])
"""
    assert run(code).stdout == "['hfload.compat.auto']\n"


def test_without_a_response_template_hfloads_parser_reads_replies(ours):
    tokenizer = ours.from_pretrained(MODEL)
    thought = {"role": "assistant", "content": "Hi", "reasoning_content": "Easy."}
    opened = tokenizer.apply_chat_template(CHAT[:1], add_generation_prompt=True, think=True, return_dict=False)
    assert tokenizer.parse_response(tokenizer.encode("Easy.</think>Hi<|end|>"), prefix=opened) == thought
    assert tokenizer.parse_response([REPLY, "Hi"], prefix="") == [thought, A("Hi")]
    with pytest.raises(hfload.ArgumentError, match="1 replies and 2 prefixes"):
        tokenizer.parse_response([REPLY], prefix=[opened, opened])


def test_the_template_that_trl_searches_renders_and_compares_as_the_plain_one(ours, transformers):
    mine, theirs = pair_of(ours, transformers, "tokenizer-json")
    expected = theirs.apply_chat_template(CHAT, tokenize=False)
    for tokenizer in (mine, pickle.loads(pickle.dumps(mine)), copy.deepcopy(mine)):
        assert tokenizer.chat_template == theirs.chat_template == tokenizer.get_chat_template()
        assert tokenizer.chat_template.count("{% generation %}") == 1
    edited = mine.chat_template + ""  # no longer one of ours, but with the comment
    assert theirs.apply_chat_template(CHAT, chat_template=edited, tokenize=False) == expected
    mine.chat_template = edited
    assert mine.apply_chat_template(CHAT, tokenize=False) == expected
