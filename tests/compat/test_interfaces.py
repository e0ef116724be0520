"""The calls that vLLM, SGLang and torchtune make."""

import copy
import pickle
from dataclasses import dataclass

import pytest
from support import CHAT_MODELS, CHATML, FIXTURES, OPTIONS, A, U

import hfload

MODEL = FIXTURES / "tokenizer-json"


@pytest.mark.parametrize("model", CHAT_MODELS)
def test_vllms_limits(model):
    tokenizer = hfload.AutoTokenizer.from_pretrained(FIXTURES / model, **OPTIONS.get(model, {}))
    assert tokenizer.max_token_id == max(tokenizer.get_vocab().values())
    long_token = f"<{'x' * 98}>"
    assert 1 < tokenizer.max_chars_per_token < 100
    tokenizer.add_tokens(long_token)
    assert tokenizer.max_chars_per_token == 100
    assert tokenizer.max_token_id == tokenizer.convert_tokens_to_ids(long_token)


def test_vllms_calls():
    tokenizer = hfload.AutoTokenizer.from_pretrained(
        MODEL, trust_remote_code=False, revision=None, download_dir=None, truncation_side="left"
    )
    assert tokenizer.encode("the Hi<|end|>", truncation=True, max_length=1, add_special_tokens=False) == [482]
    assert tokenizer.apply_chat_template(messages=[U("Hi")], tools=None, tokenize=False) == "<|turn|>user\nHi<|end|>\n"
    twin = copy.copy(tokenizer)  # it caches properties in a subclass
    twin.__class__ = type("Cached", (type(tokenizer),), {"max_token_id": property(lambda self: 7)})
    assert twin.max_token_id == 7
    assert twin.decode(344) == "Hi"
    assert len({tokenizer, twin}) == 2


def test_download_dir_is_the_cache(tmp_path):
    with pytest.raises(hfload.SourceError, match=f"not in the cache at {tmp_path}"):
        hfload.AutoTokenizer.from_pretrained("org/model", download_dir=tmp_path, local_files_only=True)


def test_sglangs_calls():
    tokenizer = hfload.AutoTokenizer.from_pretrained(MODEL, tokenizer_revision=None, clean_up_tokenization_spaces=False)
    assert tokenizer.additional_stop_token_ids is None
    tokenizer.additional_stop_token_ids = {481}
    assert pickle.loads(pickle.dumps(tokenizer)).additional_stop_token_ids == {481}
    texts = tokenizer.batch_decode([[344, 482, 481]], skip_special_tokens=False, spaces_between_special_tokens=True)
    assert texts == ["Hi<|end|><|turn|>"]


@dataclass
class Message:
    """With the fields of torchtune's."""

    role: str
    content: list
    masked: bool = False
    ipython: bool = False
    eot: bool = True


def message(role, text, masked=False):
    return Message(role, [{"type": "text", "content": text}], masked)


def trained_text(tokenizer, sample):
    return tokenizer.decode([id for id, masked in zip(sample["tokens"], sample["mask"], strict=True) if not masked])


@pytest.fixture
def tokenizer():
    return hfload.AutoTokenizer.from_pretrained(MODEL, chat_template="<|pad|>" + CHATML)


def test_a_sample_gets_tokens_and_a_mask(tokenizer):
    sample = tokenizer({"messages": [message("user", "Hi", masked=True), message("assistant", "Hello")], "id": 7})
    assert sorted(sample) == ["id", "mask", "tokens"]
    assert tokenizer.decode(sample["tokens"]) == "<|pad|><|turn|>user\nHi<|end|>\n<|turn|>assistant\nHello<|end|>\n"
    assert trained_text(tokenizer, sample) == "<|turn|>assistant\nHello<|end|>\n"


def test_train_on_input_is_followed(tokenizer):
    sample = tokenizer({"messages": [message("user", "Hi"), message("assistant", "Hello")]})
    assert trained_text(tokenizer, sample) == "<|turn|>user\nHi<|end|>\n<|turn|>assistant\nHello<|end|>\n"


def test_without_flags_only_replies_are_trained(tokenizer):
    assert trained_text(tokenizer, tokenizer({"messages": [U("Hi"), A("Hello")]})) == "Hello<|end|>"


@pytest.mark.parametrize("start", [None, "", "Once"])
def test_inference_gives_a_prompt(tokenizer, start):
    messages = [message("user", "Hi")] if start is None else [message("user", "Hi"), message("assistant", start)]
    prompt = tokenizer.decode(tokenizer({"messages": messages}, inference=True)["tokens"])
    assert prompt == f"<|pad|><|turn|>user\nHi<|end|>\n<|turn|>assistant\n{start or ''}"


def test_max_seq_len_cuts(tokenizer):
    chat = [U("Hi"), A("the quick brown fox jumps")]
    assert tokenizer.max_seq_len is None
    tokens, mask = tokenizer.tokenize_messages(chat)
    tokenizer.max_seq_len = len(tokens) - 3
    assert tokenizer.tokenize_messages(chat) == (tokens[:-3], mask[:-3])


def test_a_sample_follows_the_attributes(tokenizer):
    tokenizer.add_special_tokens({"eos_token": "<|stop|>"})
    tokenizer.chat_template = CHATML.replace("<|end|>", "{{ eos_token }}")
    assert trained_text(tokenizer, tokenizer({"messages": [U("Hi"), A("Hello")]})) == "Hello<|stop|>"


def test_text_completion_and_packing(tokenizer):
    assert tokenizer.encode(text="Hi", add_bos=True, add_eos=True) == [344, tokenizer.eos_id]
    assert tokenizer.pad_id == 480
    llama = hfload.AutoTokenizer.from_pretrained(FIXTURES / "sentencepiece")
    bare = llama.encode("Hi", add_special_tokens=False)
    assert llama.encode("Hi", add_bos=True, add_eos=False) == [1, *bare]
    assert llama.encode("Hi", add_bos=False, add_eos=True) == [*bare, 2]
