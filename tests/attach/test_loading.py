import pytest
from support import FIXTURES, U, copy_of, fixture

import hfload


def test_load_template_takes_loads_options():
    template = hfload.load_template(
        FIXTURES / "tokenizer-json", cache_bytes=0, backend="tokenizers", add_tokens=["<a>"]
    )
    assert template.render([U("Hi")]) == fixture().render([U("Hi")])


@pytest.mark.parametrize(
    "options", [{"backend": "bogus"}, {"cache_bytes": -1}, {"family": "bogus"}, {"add_tokens": "a"}]
)
def test_load_template_refuses_what_load_refuses(options):
    with pytest.raises(hfload.ArgumentError, match=next(iter(options))):
        hfload.load_template(FIXTURES / "tokenizer-json", **options)


def test_many_stale_ids_are_one_note(tmp_path):
    declared = {"<|pad|>": 900, "<|turn|>": 901, "<|end|>": 902}
    (note,) = hfload.load(copy_of("tokenizer-json", tmp_path, {"added_tokens.json": declared})).config.notes
    assert note.kind == "stale_token_ids"
    assert "3 added tokens" in note
