"""Finding the GGUF file to read, in a folder and on the hub."""

import json
import subprocess
import sys

import huggingface_hub
import pytest
from gguf_files import TEMPLATE, gguf_bytes, small_model
from support import FIXTURES, copy_of, write

import hfload
from hfload.sources.gguf import LOOKAHEAD_BYTES

REPO = "acme/tiny-GGUF"
MODEL = small_model(words=30_000)
HEADER = gguf_bytes(MODEL)
WEIGHTS = bytes(2 << 20)
Q4 = HEADER + WEIGHTS
Q8 = gguf_bytes({"general.name": "which shifts all that follows"} | MODEL | {"general.file_type": 7}) + WEIGHTS
OTHER = gguf_bytes(MODEL | {"tokenizer.chat_template": "{{ 'other' }}"}) + WEIGHTS
NO_VOCABULARY = gguf_bytes({"general.architecture": "clip"})
POINTER = b"version https://git-lfs.github.com/spec/v1\n"


@pytest.fixture(params=["folder", "hub"])
def source_of(request, tmp_path):
    """Puts files in a folder or on the hub, and returns the source that names them."""

    def publish(files):
        if request.param == "folder":
            return write(tmp_path / "model", files)
        request.getfixturevalue("empty_hub").publish(REPO, files)
        return REPO

    return publish


@pytest.mark.parametrize(
    ("files", "chosen"),
    [
        ({"m-Q4_0.gguf": Q4, "m-Q8_0.gguf": Q8}, "m-Q4_0.gguf"),
        ({"M.GGUF": Q4, "config.json": b'{"model_type": "llama"}'}, "M.GGUF"),
        ({"mmproj-f16.gguf": OTHER, "z.gguf": Q4}, "z.gguf"),
        ({"a-lora.gguf": NO_VOCABULARY, "z.gguf": Q4}, "z.gguf"),
        ({"m-00001-of-00002.gguf": Q4, "m-00002-of-00002.gguf": b"unread"}, "m-00001-of-00002.gguf"),
        ({"m.gguf.part1of2": Q4, "m.gguf.part2of2": b"unread"}, "m.gguf.part1of2"),
        ({"imatrix.gguf": NO_VOCABULARY, "Q4/a.gguf": Q4, "Q8/b.gguf": Q8}, "a.gguf"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_file_is_found(source_of, files, chosen):
    config = hfload.read_config(source_of(files))
    assert config.chat_template == TEMPLATE
    assert config.origin("chat_template") == chosen
    assert config.notes == ()


def test_files_that_disagree_need_gguf_file(source_of):
    source = source_of({"m-Q4_0.gguf": Q4, "m-Q8_0.gguf": OTHER})
    with pytest.raises(hfload.FileError, match=r"disagree on tokenizer\.chat_template; pass gguf_file=.*m-Q8_0"):
        hfload.read_config(source)
    assert hfload.read_config(source, gguf_file="m-Q4_0.gguf").chat_template == TEMPLATE
    assert hfload.read_config(source, gguf_file="q8_0").chat_template == "{{ 'other' }}"
    with pytest.raises(hfload.SourceError, match=r"did you mean 'm-Q4_0\.gguf'"):
        hfload.read_config(source, gguf_file="m-Q4_1.gguf")


@pytest.mark.parametrize(
    ("other", "kind"),
    [(POINTER, "gguf_unreadable"), (gguf_bytes(MODEL | {"llama.context_length": 9}), "gguf_context_differs")],
    ids=["pointer", "context"],
)
def test_lesser_trouble_in_another_file_is_a_note(source_of, other, kind):
    source = source_of({"a.gguf": Q4, "b.gguf": other})
    first = hfload.read_config(source)
    assert first.context_length == 2048
    assert [note.kind for note in first.notes] == [kind]
    assert hfload.read_config(source) == first


@pytest.mark.parametrize(
    ("data", "message"), [(NO_VOCABULARY, "no vocabulary in m.gguf"), (Q4[:99_999], "cut off")], ids=["clip", "cut"]
)
def test_an_only_file_that_cannot_serve(source_of, data, message):
    with pytest.raises(hfload.FileError, match=message):
        hfload.read_config(source_of({"m.gguf": data}))


def test_any_other_vocabulary_wins_unless_gguf_file_is_given(source_of):
    files = {path.name: path.read_bytes() for path in (FIXTURES / "tokenizer-json").iterdir()}
    source = source_of(files | {"m.gguf": Q4, "broken.gguf": b"unread"})
    assert hfload.load(source).config.eos_tokens == ("<|end|>",)
    assert hfload.read_config(source, gguf_file="m.gguf").eos_tokens == ("</s>",)


def test_a_template_file_beside_a_gguf_wins(source_of):
    config = hfload.read_config(source_of({"m.gguf": Q4, "chat_template.jinja": b"{{ 'mended' }}"}))
    assert config.chat_template == "{{ 'mended' }}"
    assert config.templates["m.gguf"].text == TEMPLATE


def test_a_later_part_leads_to_the_first(tmp_path):
    write(tmp_path, {"m-00002-of-00002.gguf": NO_VOCABULARY})
    with pytest.raises(hfload.FileError, match="its first part"):
        hfload.read_config(tmp_path / "m-00002-of-00002.gguf")
    write(tmp_path, {"m-00001-of-00002.gguf": Q4})
    assert hfload.read_config(tmp_path / "m-00002-of-00002.gguf").chat_template == TEMPLATE


def test_a_folder_of_blobs(tmp_path):
    write(tmp_path, {"sha256-aa": b"{{ .Prompt }}", "sha256-bb": Q4, "sha256-cc": NO_VOCABULARY})
    assert hfload.read_config(tmp_path).origin("eos_token") == "sha256-bb"


def test_a_whole_model_in_a_subfolder_is_not_taken_for_a_quantization(tmp_path):
    copy_of("tokenizer-json", tmp_path / "inner", {"m.gguf": Q4})
    with pytest.raises(hfload.SourceError, match="try subfolder='inner'"):
        hfload.load(tmp_path)


def test_no_weights_are_downloaded_and_a_second_load_asks_nothing(empty_hub, tmp_path):
    empty_hub.publish(REPO, {"m-Q4_0.gguf": Q4, "m-Q8_0.gguf": Q8, "mmproj-f16.gguf": NO_VOCABULARY})
    first = hfload.read_config(REPO)
    assert first.vocab_size == 30_261
    assert empty_hub.downloaded() == {"m-Q4_0.gguf", "m-Q8_0.gguf"}
    assert empty_hub.bytes_sent("m-Q4_0.gguf") <= len(HEADER) + LOOKAHEAD_BYTES
    assert empty_hub.bytes_sent("m-Q8_0.gguf") <= 5 * LOOKAHEAD_BYTES

    empty_hub.requests.clear()
    assert hfload.read_config(REPO) == first
    assert hfload.read_config(REPO, gguf_file="m-Q4_0.gguf") == first
    code = f"import hfload, sys; hfload.read_config({REPO!r}); assert 'huggingface_hub' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert empty_hub.requests == []
    assert huggingface_hub.scan_cache_dir(tmp_path / "cache").warnings == []


def test_a_tokenizer_from_the_hub_and_from_its_stored_header(empty_hub):
    empty_hub.publish(REPO, {"m.gguf": gguf_bytes(small_model() | {"tokenizer.ggml.eot_token_id": 4}) + WEIGHTS})
    for options in ({}, {"local_files_only": True}):
        tok = hfload.load(REPO, **options)
        assert tok.encode("<|turn|>") == [1, 3]
        assert tok.stop_ids == {2, 4}


def test_a_files_address_reads_only_that_file(empty_hub):
    empty_hub.publish(REPO, {"a.gguf": OTHER, "Q4/m.gguf": Q4})
    assert hfload.read_config(f"https://huggingface.co/{REPO}/blob/main/Q4/m.gguf").chat_template == TEMPLATE
    assert empty_hub.downloaded() == {"Q4/m.gguf"}


def test_a_stored_header_does_not_settle_a_disagreement(empty_hub):
    empty_hub.publish(REPO, {"a.gguf": Q4, "b.gguf": OTHER})
    hfload.read_config(REPO, gguf_file="a.gguf")
    with pytest.raises(hfload.FileError, match="disagree"):
        hfload.read_config(REPO)


def test_a_header_in_format_1_is_read(empty_hub, tmp_path):
    """What a release stored must open in every later one."""
    commit = "a" * 40
    record = {"format_version": 1, "chosen_from": ["a.gguf", "b.gguf"], "notes": [{"kind": "k", "text": "Odd"}]}
    stored = {
        "refs/main": commit,
        f"snapshots/{commit}/README.md": "",
        f".hfload/{commit}.json": {"format_version": 1, "files": ["a.gguf", "b.gguf"]},
        f".hfload/{commit}/a.gguf.header": json.dumps(record).encode() + b"\n" + HEADER,
    }
    write(tmp_path / "cache/models--acme--tiny-GGUF", stored)
    config = hfload.read_config(REPO)
    assert config.chat_template == TEMPLATE
    assert config.notes == ("Odd",)
    assert empty_hub.requests == []


@pytest.mark.parametrize("spoil", [lambda data: data[:5000], lambda data: data.replace(b": 1,", b": 2,", 1)])
def test_a_stored_header_that_is_damaged_or_newer_is_fetched_again(empty_hub, tmp_path, spoil):
    empty_hub.publish(REPO, {"m.gguf": Q4})
    hfload.read_config(REPO)
    (stored,) = (tmp_path / "cache").rglob("*.header")
    stored.write_bytes(spoil(stored.read_bytes()))
    empty_hub.sent.clear()
    assert hfload.read_config(REPO).chat_template == TEMPLATE
    assert empty_hub.downloaded() == {"m.gguf"}


def test_a_file_that_another_program_downloaded_is_used(empty_hub, tmp_path):
    empty_hub.publish(REPO, {"a.gguf": Q4, "b.gguf": Q8})
    huggingface_hub.hf_hub_download(REPO, "b.gguf", cache_dir=tmp_path / "cache")
    empty_hub.requests.clear()
    assert hfload.read_config(REPO, gguf_file="b.gguf").chat_template == TEMPLATE
    with pytest.warns(hfload.HfloadWarning, match="offline"):
        assert hfload.read_config(REPO, local_files_only=True).origin("chat_template") == "b.gguf"
    assert empty_hub.requests == []


def test_a_mirror_that_knows_no_ranges(empty_hub):
    empty_hub.takes_ranges = False
    empty_hub.publish(REPO, {"m.gguf": Q4})
    assert hfload.read_config(REPO).chat_template == TEMPLATE


def test_a_gated_file_and_a_gateway_error(empty_hub):
    empty_hub.publish(REPO, {"m.gguf": Q4})
    empty_hub.gated.add(REPO)
    with pytest.raises(hfload.SourceError, match="is gated"):
        hfload.read_config(REPO)
    empty_hub.fail_once = {len(empty_hub.requests) + 4: 502}
    assert hfload.read_config(REPO, token="letmein").chat_template == TEMPLATE
    assert empty_hub.fail_once == {}
