"""The record is stored data: what was written is what is read, whatever happened to the writer."""

import json
import stat
import warnings
from pathlib import Path

import pytest
from support import fixture

import hfload
from hfload.rollout.record import RecordedReply, RecordWriter, is_record, read_rollouts

VERSION_1 = Path(__file__).with_name("record_version_1.jsonl")  # never rewrite it: users have files like it
SYSTEM = list(range(100, 180))


def reply(id, ids, continues=None, text=""):
    return RecordedReply(id, continues, ids, [-1.0] * len(ids), [], text, "stop", None)


def written(path, *lines):
    writer = RecordWriter(path)
    for prompt, recorded in lines:
        writer.append(prompt, recorded)
    writer.close()
    return path.read_bytes()


def read(data):
    return list(read_rollouts(data.splitlines(keepends=True), "the record"))


def trained(rollout):
    return [id for start, stop in rollout.trained for id in rollout.ids[start:stop]]


def test_a_stored_record_of_version_1():
    with pytest.warns(hfload.HfloadWarning, match="line 3"):
        first, second = read(VERSION_1.read_bytes())
    assert (first.ids, trained(first)) == ([1, 2, 3, 4, 5, 6, 7, 8, 9], [4, 5, 7, 9])
    assert first.columns() == {
        "logprobs": [None, None, None, -0.5, -0.25, None, -1.0, None, -2.0],
        "answer_ids": ["a", "c"],
        "finish_reason": "stop",
        "metadata": {"task": "1"},
    }
    assert (second.ids, trained(second)) == ([1, 2, 8, 9], [9])


def test_what_is_written_has_the_fields_of_version_1(tmp_path):
    line = json.loads(written(tmp_path / "r", (SYSTEM, reply("a", [1]))))
    assert line.keys() == json.loads(VERSION_1.read_text().splitlines()[0]).keys()


def test_a_shared_prefix_is_stored_once(tmp_path):
    ids, lines = list(SYSTEM), []
    for round_ in range(30):
        lines.append((ids, reply(str(round_), [round_] * 20, str(round_ - 1) if round_ else None)))
        ids = ids + [round_] * 20 + [200 + round_] * 20
    data = written(tmp_path / "r", *lines, ([*SYSTEM, 7], reply("other", [8])))
    stored = [json.loads(line)["prompt"] for line in data.splitlines()]
    assert sum(prompt.count(SYSTEM[0]) for prompt in stored) == 1
    assert max(map(len, stored[1:])) < 40
    loop, other = read(data)
    assert (loop.ids, trained(loop)) == (ids[:-20], [round_ for round_ in range(30) for _ in range(20)])
    assert (other.ids, trained(other)) == ([*SYSTEM, 7, 8], [8])


def test_a_reply_with_two_sequels_is_trained_once(tmp_path):
    lines = [([1], reply("a", [2])), ([1, 2, 3], reply("b", [4], "a")), ([1, 2, 3], reply("c", [5, 6], "a"))]
    rollouts = read(written(tmp_path / "r", *lines))
    assert [(rollout.ids, trained(rollout)) for rollout in rollouts] == [
        ([1, 2, 3, 5, 6], [2, 5, 6]),
        ([1, 2, 3, 4], [4]),
    ]


def test_a_kill_at_any_byte_of_a_line_loses_only_that_line(tmp_path):
    path = tmp_path / "r"
    whole = written(path, (SYSTEM, reply("a", [1])), ([*SYSTEM, 2], reply("b", [3])))
    for cut in range(whole.index(b"\n"), len(whole) - 1):
        path.write_bytes(whole[:cut])
        with warnings.catch_warnings(action="ignore"):
            rollouts = read(written(path, ([*SYSTEM, 4], reply("c", [5]))))
        assert [rollout.ids for rollout in rollouts] == [[*SYSTEM, 1], [*SYSTEM, 4, 5]]


def test_a_file_that_is_emptied_meanwhile_stands_alone(tmp_path):
    writer = RecordWriter(tmp_path / "r")
    writer.append(SYSTEM, reply("a", [1]))
    (tmp_path / "r").write_bytes(b"")
    writer.append([*SYSTEM, 1, 2], reply("b", [3], "a"))
    writer.close()
    [rollout] = read((tmp_path / "r").read_bytes())
    assert (rollout.ids, trained(rollout)) == ([*SYSTEM, 1, 2, 3], [3])


@pytest.mark.parametrize("exists", [False, True])
def test_only_its_owner_can_read_it(tmp_path, exists):
    if exists:
        (tmp_path / "r").touch(0o644)
    written(tmp_path / "r")
    assert stat.S_IMODE((tmp_path / "r").stat().st_mode) == 0o600


@pytest.mark.parametrize("content", [b'{\n  "messages": []\n}\n', b'{"messages": []}\n', b"\n"])
def test_another_file_is_left_as_it_is(tmp_path, content):
    (tmp_path / "r").write_bytes(content)
    assert not is_record(content)
    with pytest.raises(hfload.FileError, match="not a record"):
        RecordWriter(tmp_path / "r")
    assert (tmp_path / "r").read_bytes() == content


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"hfload_record": 2}, "upgrade hfload"),
        ({"shared": ["gone", 16]}, "pass the whole file"),
        ({"reply": [4, "5"]}, "line 1"),
        ({"logprobs": []}, "do not go with"),
        ({"inserted": [[1, 9]]}, "do not go with"),
    ],
)
def test_a_line_that_cannot_be_read(change, message):
    line = json.loads(VERSION_1.read_text().splitlines()[0]) | change
    with pytest.raises(hfload.FileError, match=message):
        read(json.dumps(line).encode())


def test_the_ids_of_another_model(tmp_path):
    tok = fixture()
    [rollout] = read(written(tmp_path / "r", ([1], reply("a", tok.encode("the fox<|end|>"), text="the fox<|end|>"))))
    rollout.require_vocabulary(tok)
    with pytest.raises(hfload.FileError, match="another model's"):
        rollout.require_vocabulary(fixture("sentencepiece"))
