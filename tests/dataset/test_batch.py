"""The batch function, on real `datasets` and on a real local Ray."""

import json
import pickle

import pytest
from support import FIXTURES, TOOLS, A, T, U, calling, fixture, native_ids

import hfload


def conversation(number):
    """Calls differ in their arguments, and some chats have none, so that Arrow pads them with nulls."""
    arguments = {"city": "x", "days": number} if number % 2 else {"city": "x"}
    tool_use = [calling(arguments), T("sun")] if number % 3 else []
    return [U(f"question {number}"), *tool_use, A("ok " * number)]


CONVERSATIONS = [conversation(number) for number in range(20)]
ROWS = [{"messages": messages, "tools": json.dumps(TOOLS)} for messages in CONVERSATIONS]
EXPECTED = [
    {"input_ids": chat.ids, "labels": chat.labels} for chat in fixture().tokenize_batch(CONVERSATIONS, tools=TOOLS)
]


def test_ids_and_labels_also_after_pickling():
    vocabulary = FIXTURES / "tokenizer-json/tokenizer.json"
    prompt = native_ids(vocabulary, "<|turn|>user\na<|end|>\n<|turn|>assistant\n")
    reply = native_ids(vocabulary, "b<|end|>")
    newline = native_ids(vocabulary, "\n")
    function = pickle.loads(pickle.dumps(hfload.BatchTokenizer(fixture())))
    columns = function({"messages": [[U("a"), A("b")]]})
    assert columns["input_ids"] == [prompt + reply + newline]
    assert columns["labels"] == [[-100] * len(prompt) + reply + [-100]]


@pytest.mark.peer
def test_datasets_map_with_two_processes():
    datasets = pytest.importorskip("datasets", reason="needs datasets, which this environment lacks")
    rows = datasets.Dataset.from_list(ROWS)
    function = hfload.BatchTokenizer(fixture())
    mapped = rows.map(function, batched=True, batch_size=4, num_proc=2, remove_columns=rows.column_names)
    assert mapped.to_list() == EXPECTED


@pytest.mark.peer
def test_ray_map_batches(monkeypatch):
    pytest.importorskip("ray.data", reason="needs Ray, which this environment lacks")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    import ray

    ray.init(
        address="local",
        num_cpus=2,
        include_dashboard=False,
        object_store_memory=100 << 20,
        _node_ip_address="127.0.0.1",
    )
    try:
        ray.data.DataContext.get_current().execution_options.preserve_order = True
        source, function = ray.data.from_items(ROWS, override_num_blocks=2), hfload.BatchTokenizer(fixture())
        rows = [
            row
            for kind in ("numpy", "pyarrow")
            for row in source.map_batches(function, batch_size=5, batch_format=kind).take_all()
        ]
    finally:
        ray.shutdown()
    assert [{key: list(row[key]) for key in row} for row in rows] == EXPECTED * 2


def test_bad_rows_and_bad_options():
    batch = {"messages": [[U("a"), A("b")], [{"role": "usr", "content": "x"}]]}
    with pytest.raises(hfload.MessageError, match="row 1 of this batch"):
        hfload.BatchTokenizer(fixture())(batch)
    with pytest.warns(hfload.HfloadWarning, match="skipped row 1"):
        columns = hfload.BatchTokenizer(fixture(), on_error="skip")(batch)
    good = fixture().tokenize_messages(batch["messages"][0])
    assert columns == {"input_ids": [good.ids], "labels": [good.labels]}
    with pytest.raises(hfload.ArgumentError, match="did you mean 'max_length'"):
        hfload.BatchTokenizer(fixture(), max_len=3)


def test_its_rows_can_be_collated_and_its_misuse_is_named():
    tok, chats = fixture(), [[U("a"), A("b")], [U("one two three"), A("four")]]
    function = hfload.BatchTokenizer(tok)
    rows = [
        {"input_ids": ids, "labels": labels}
        for ids, labels in zip(*function({"messages": chats}).values(), strict=True)
    ]
    assert tok.collate(rows) == tok.collate(tok.tokenize_batch(chats))
    with pytest.raises(hfload.ArgumentError, match="batched=True"):
        function({"messages": chats[0]})
    with pytest.raises(hfload.ArgumentError, match=r"\.hfload"):
        hfload.BatchTokenizer(hfload.AutoTokenizer(tok))


@pytest.mark.peer
def test_datasets_map_on_pairs_with_images_and_a_skipped_batch():
    datasets = pytest.importorskip("datasets", reason="needs datasets, which this environment lacks")
    good = {"id": 1, "prompt": [U("a")], "chosen": [A("b")], "rejected": [A("c")], "images": []}
    rows = datasets.Dataset.from_list([good | {"id": 0, "chosen": None}, good])
    function = hfload.BatchTokenizer(fixture(), on_error="skip", keep=["id"])
    with pytest.warns(hfload.HfloadWarning, match="skipped row 0"):
        (row,) = rows.map(function, batched=True, batch_size=1, remove_columns=rows.column_names)
    assert row["id"] == 1
    assert row["images"] == []
    assert fixture().decode([label for label in row["chosen_labels"] if label != -100]) == "b"
    assert fixture().decode([label for label in row["rejected_labels"] if label != -100]) == "c"
