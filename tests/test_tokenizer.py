import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from operator import methodcaller

import pytest
from support import CHAT_MODELS, ENGINES, FIXTURES, OPTIONS, TOOLS, A, U, copy_of, fixture

import hfload

CHAT = [U("word " * 300 + "<|end|> </s>"), A("one two"), U("three"), A("four")]


@pytest.mark.parametrize("model", ENGINES)
def test_eight_threads_with_different_options(model):
    variants = [{}, {"max_length": 8, "truncation": "left"}, {"allowed_special": "all"}, {"train_on": "last"}]
    variants += [{"max_length": 60, "truncation": "turns"}, {"add_generation_prompt": True}, {"train_on": "all"}]
    jobs = [([U(f"{n} " * n), A("x"), *CHAT], variants[n % len(variants)]) for n in range(1, 120)]
    shared = hfload.load(FIXTURES / model, cache_bytes=30_000, **OPTIONS.get(model, {}))

    def run(tok, job):
        return tok.tokenize_messages(job[0], **job[1]).labels

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            results = list(pool.map(lambda job: run(shared, job), jobs))
    finally:
        sys.setswitchinterval(interval)
    assert results == [run(fixture(model), job) for job in jobs]


@pytest.mark.parametrize("model", CHAT_MODELS)
def test_pickle_needs_no_files(model, tmp_path):
    tok = hfload.load(copy_of(model, tmp_path), **OPTIONS.get(model, {}))
    chat, data = tok.tokenize_messages(CHAT), pickle.dumps(tok)
    for path in tmp_path.iterdir():
        path.unlink()
    assert pickle.loads(data).tokenize_messages(CHAT) == chat == pickle.loads(pickle.dumps(chat))
    assert pickle.loads(data).encode("Hi") == tok.encode("Hi")


@pytest.mark.parametrize(
    "method", [method for method in ("fork", "spawn") if method in multiprocessing.get_all_start_methods()]
)
def test_worker_processes(method):
    toks, job = [fixture(model) for model in ENGINES], methodcaller("tokenize_messages", CHAT)
    expected = list(map(job, toks))
    with multiprocessing.get_context(method).Pool(2) as pool:
        assert pool.map(job, toks) == expected


def test_is_immutable():
    with pytest.raises(AttributeError):
        fixture().eos_id = 3


def test_heavy_libraries_are_imported_only_when_needed():
    code = f"""
import sys, hfload
assert 'tokenizers' not in sys.modules
hfload.load({str(FIXTURES / "tokenizer-json")!r}).tokenize_messages([dict(role='user', content='Hi')]).labels
heavy = 'transformers torch numpy rich huggingface_hub tiktoken sentencepiece pyarrow regex'.split()
assert not [name for name in heavy if name in sys.modules], [name for name in heavy if name in sys.modules]
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_everything_exported_exists():
    assert all(getattr(hfload, name) for name in hfload.__all__)


@pytest.mark.parametrize("side", ["right", "left"])
def test_collate_masks_padding_by_position(side):
    tok = hfload.load(FIXTURES / "tokenizer-json", special_tokens={"pad": "<|end|>"})
    short, long = tok.tokenize_batch([[U("a"), A("b")], {"messages": [U("one two three"), A("four")]}])
    batch, gap = tok.collate([short, long], side=side), len(long.ids) - len(short.ids)
    for key, row, filler in (
        ("input_ids", short.ids, tok.eos_id),
        ("labels", short.labels, -100),
        ("attention_mask", [1] * len(short.ids), 0),
    ):
        assert batch[key][0] == (row + [filler] * gap if side == "right" else [filler] * gap + row)
    assert batch["labels"][0].count(tok.eos_id) == 1
    array = tok.collate([short, long], side=side, return_tensors="np")["labels"]
    assert array.tolist() == batch["labels"]
    assert array.dtype.name == "int64"


@pytest.mark.parametrize("model", CHAT_MODELS)
def test_batch_equals_one_by_one_and_names_a_bad_conversation(model):
    tok, chats = fixture(model), [CHAT, CHAT[2:], CHAT[2:], [U("Hi")]]
    assert tok.tokenize_batch(chats, add_eos=True) == [tok.tokenize_messages(chat, add_eos=True) for chat in chats]
    with pytest.raises(hfload.TokenError, match=r"conversation 1: message 0.*offset 1"):
        tok.tokenize_batch([[U("Hi")], [U("a\ud83e")]])


@pytest.mark.parametrize(("key", "remedy"), [("tool", "did you mean 'tools'"), ("max_length", "pass max_length=")])
def test_batch_refuses_a_key_that_asks_for_something(key, remedy):
    with pytest.raises(hfload.MessageError, match=remedy):
        fixture().tokenize_batch([{"messages": [U("Hi")], key: 2}])
    assert fixture().tokenize_batch([{"messages": [U("Hi")], "source": 2}]) == [fixture().tokenize_messages([U("Hi")])]


def test_a_note_keeps_its_kind_in_a_pickle():
    chat = pickle.loads(pickle.dumps(fixture().tokenize_messages([U("<|end|>")])))
    assert [note.kind for note in chat.notes] == ["escaped"]


def test_a_generator_of_tools_serves_the_whole_batch():
    chats = fixture().tokenize_batch([[U("Hi")], [U("Hi")]], tools=(tool for tool in TOOLS))
    assert ["weather" in chat.text for chat in chats] == [True, True]
