"""Padding a batch for training."""

import pytest
from support import fixture

import hfload

PAD = 480  # the fixture's <|pad|>
ROWS = [{"input_ids": [1, 2, PAD], "labels": [-100, 2, PAD]}, {"input_ids": [3], "labels": [3]}]


def test_padding_is_masked_by_position_and_not_by_id():
    batch = fixture().collate(ROWS)
    assert batch["input_ids"] == [[1, 2, PAD], [3, PAD, PAD]]
    assert batch["attention_mask"] == [[1, 1, 1], [1, 0, 0]]
    assert batch["labels"] == [[-100, 2, PAD], [3, -100, -100]]


def test_left_padding():
    batch = fixture().collate(ROWS, side="left")
    assert batch["input_ids"][1] == [PAD, PAD, 3]
    assert batch["attention_mask"][1] == [0, 0, 1]
    assert batch["labels"][1] == [-100, -100, 3]


def test_a_lone_row_needs_as_many_labels_as_ids():
    assert fixture().collate({"input_ids": [3], "labels": [3]})["labels"] == [[3]]
    with pytest.raises(hfload.ArgumentError, match="of one length"):
        fixture().collate({"input_ids": [3, 4], "labels": [3]})
