"""The JSON that formats write for the library."""

import json

import pytest

from hfload.base.formats.assemble import vocab_json


@pytest.mark.parametrize("tokens", [[], ["a"], ["%", "%d", "%%", "\n", "\\n", '"', "\\", '":1,', "\0", "Ġé🙂", "]"]])
def test_a_vocabulary_reads_back_with_its_ids(tokens):
    assert json.loads(vocab_json(tokens)) == {token: id for id, token in enumerate(tokens)}
