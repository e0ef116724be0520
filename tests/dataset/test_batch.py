"""The batch function, on real `datasets` and on a real local Ray."""

import json

import pytest
from support import TOOLS, A, T, U, calling, fixture

import hfload

CONVERSATIONS = [
    [U(f"question {n}"), *[calling({"days": n} if n % 2 else {"city": "x"}), T("sun")] * (n % 3 > 0), A("ok " * n)]
    for n in range(20)
]
ROWS = [{"messages": messages, "tools": json.dumps(TOOLS)} for messages in CONVERSATIONS]
EXPECTED = [
    {"input_ids": chat.ids, "labels": chat.labels} for chat in fixture().tokenize_batch(CONVERSATIONS, tools=TOOLS)
]


def test_datasets_map_with_two_processes():
    datasets = pytest.importorskip("datasets", reason="needs datasets, which this environment lacks")
    rows = datasets.Dataset.from_list(ROWS)
    assert (
        rows.map(
            hfload.BatchTokenizer(fixture()), batched=True, batch_size=4, num_proc=2, remove_columns=rows.column_names
        ).to_list()
        == EXPECTED
    )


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
        assert len(hfload.BatchTokenizer(fixture(), on_error="skip")(batch)["labels"]) == 1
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
