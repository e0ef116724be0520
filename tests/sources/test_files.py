"""Files as people have them."""

import base64
import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import CHAT_MODELS, FIXTURES, OPTIONS, A, U, copy_of, fixture, write

import hfload

CHAT = [U("Hi café"), A("你好")]
MODELS = (*CHAT_MODELS, "wordpiece", "openvino")
ALL_FILES = [(model, path.name) for model in MODELS for path in sorted((FIXTURES / model).iterdir())]
PROTOBUF_FILES = [("sentencepiece", "tokenizer.model"), ("sentencepiece-bare", "tokenizer.model")]
TEXT_FILES = [file for file in ALL_FILES if file not in PROTOBUF_FILES]
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:" + "0" * 64 + "\nsize 12345\n"


def results(tok):
    chat_ids = tok.tokenize_messages(CHAT).ids if tok.template.names else None
    return {"text": tok.encode("Hi café 12"), "chat": chat_ids, "stops": tok.stop_ids}


@pytest.mark.parametrize(("model", "name"), TEXT_FILES)
def test_encodings_and_line_ends(model, name, tmp_path):
    text = (FIXTURES / model / name).read_text(encoding="utf-8")
    for encoding, newline in (("utf-8-sig", "\n"), ("utf-16", "\r\n"), ("utf-16-be", "\n"), ("utf-8", "\r\n")):
        folder = copy_of(model, tmp_path / "my modèl", {name: text.replace("\n", newline).encode(encoding)})
        assert results(hfload.load(folder, **OPTIONS.get(model, {}))) == results(fixture(model))


@pytest.mark.parametrize("model", CHAT_MODELS)
def test_symlinks(model, tmp_path):
    for path in (FIXTURES / model).iterdir():
        (tmp_path / path.name).symlink_to(path)
    assert results(hfload.load(tmp_path, **OPTIONS.get(model, {}))) == results(fixture(model))


def test_blank_lines_in_a_rank_file(tmp_path):
    text = (FIXTURES / "tiktoken/tokenizer.model").read_text()
    folder = copy_of("tiktoken", tmp_path, {"tokenizer.model": "\n" + text.replace("\n", " \n\n")})
    assert results(hfload.load(folder, pattern="llama3")) == results(fixture("tiktoken"))


def test_template_is_utf8_in_any_locale(tmp_path):
    copy_of("tokenizer-json", tmp_path, {"chat_template.jinja": "é▁{{ messages[0].content }}"})
    code = (
        f"import hfload; assert hfload.load({str(tmp_path)!r}).render([dict(role='user', content='x')]) == "
        "'\\xe9\\u2581x'"
    )
    subprocess.run(
        [sys.executable, "-X", "utf8=0", "-c", code],
        check=True,
        env=os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0"},
    )


@pytest.mark.parametrize(("model", "name"), ALL_FILES)
def test_stand_ins_for_a_file(model, name, tmp_path):
    for content, message in ((POINTER, "git lfs pull"), ("<!DOCTYPE html><html>404", "HTML page"), ("", "is empty")):
        with pytest.raises(hfload.FileError, match=f"{name}.*{message}"):
            hfload.load(copy_of(model, tmp_path, {name: content}), **OPTIONS.get(model, {}))
    (tmp_path / name).unlink()
    (tmp_path / name).symlink_to(tmp_path / "gone")
    with pytest.raises(hfload.FileError, match=f"{name}.*dangling"):
        hfload.load(tmp_path, **OPTIONS.get(model, {}))


@pytest.mark.parametrize(
    ("model", "name"),
    [*PROTOBUF_FILES, *((model, name) for model, name in ALL_FILES if name.endswith((".json", ".xml")))],
)
def test_cut_off(model, name, tmp_path):
    data = (FIXTURES / model / name).read_bytes()
    with pytest.raises(hfload.FileError, match=f"{name}.*cut.off"):
        hfload.load(copy_of(model, tmp_path, {name: data[: len(data) * 2 // 3]}), **OPTIONS.get(model, {}))


@pytest.mark.parametrize(
    ("model", "files", "message"),
    [
        ("tokenizer-json", {"tokenizer_config.json": {"eos_token": 2}}, "eos_token is 2"),
        (
            "tokenizer-json",
            {"tokenizer_config.json": {"add_bos_token": "yes"}},
            "add_bos_token is 'yes'; make it true or false",
        ),
        (
            "tokenizer-json",
            {"tokenizer_config.json": {"added_tokens_decoder": {"x": "y"}}},
            "added_tokens_decoder is 'x'",
        ),
        ("tokenizer-json", {"tokenizer_config.json": {"chat_template": [1]}}, "chat_template"),
        ("tokenizer-json", {"config.json": {"eos_token_id": ["2"]}}, "config.json: eos_token_id is '2'"),
        ("tokenizer-json", {"config.json": '{"a": 1,\n}'}, "remove the comma"),
        ("tokenizer-json", {"config.json": '// mine\n{"a": 1}'}, "line 1.*remove the comment"),
        ("tokenizer-json", {"config.json": "```json\n{}\n```"}, "Markdown fence"),
        ("tokenizer-json", {"config.json": '{"a": True}'}, "correct it at 'True}'"),
        ("tokenizer-json", {"config.json": '{"a": {"b": 1}'}, "cut off"),
        ("tokenizer-json", {"config.json": '{"a": fal'}, "cut off"),
        ("tokenizer-json", {"tokenizer_config.json": {"padding_side": "top"}}, "padding_side is 'top'"),
        ("tokenizer-json", {"tokenizer_config.json": {"model_max_length": "n/a"}}, "model_max_length is 'n/a'"),
        ("tokenizer-json", {"config.json": "[]"}, "where an object belongs"),
        ("tokenizer-json", {"config.json": '{"a":' * 150 + "1" + "}" * 150}, "nested more than 100"),
        ("tokenizer-json", {"config.json": "[" * 100_000}, "nested more than 100"),
        (
            "tokenizer-json",
            {"tokenizer.json": {"model": {"type": "BPE", "vocab": {"a": 0}, "merges": [["a", "b"]]}}},
            "tokenizer.json",
        ),
        ("tokenizer-json", {"tokenizer.json": {"added_tokens": [{"content": "x"}]}}, r"added_tokens\[0\].id"),
        ("tokenizer-json", {"tokenizer.json": None}, "has no vocabulary"),
        ("vocab-merges", {"merges.txt": "#version: 0.2\nq z\n"}, "merges.txt: line 2: .*vocab.json lacks"),
        ("vocab-merges", {"merges.txt": None}, "merges.txt: is missing"),
        ("vocab-merges", {"vocab.json": {"zzz": 5}}, "an id of its own"),
        ("vocab-merges", {"tokenizer_config.json": {"tokenizer_class": "Mystery"}}, "no file states its split pattern"),
        ("tiktoken", {"tokenizer.model": "YQ== 0\nYg== 1\nY*== 2\n"}, "line 3: .*base64"),
        ("tiktoken", {"tokenizer.model": "YQ== 0\nYQ== 1\n"}, "line 2: token 'YQ==' is repeated"),
        ("tiktoken", {"tokenizer.model": "YQ== 0\nYg== 0\n"}, "line 2: rank '0' is repeated"),
        ("tiktoken", {"tokenizer.model": "YQ== 0\nYg== 1\nYw"}, "line 3: .*cut off"),
        ("openvino", {"openvino_tokenizer.xml": "<a>" * 200}, "nested more than"),
        ("openvino", {"openvino_tokenizer.xml": '<!DOCTYPE a [<!ENTITY b "c">]><a/>'}, "DOCTYPE"),
    ],
)
def test_broken_files_name_the_place(model, files, message, tmp_path):
    with pytest.raises(hfload.FileError, match=message):
        hfload.load(copy_of(model, tmp_path, files), **OPTIONS.get(model, {}))


def test_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "config.json").open("wb") as file:
        file.truncate(65 << 20)
    with pytest.raises(hfload.FileError, match="over the limit"):
        hfload.read_config(tmp_path)


@pytest.mark.parametrize("name", ["tokenizer_config.json", "config.json", "chat_template.jinja"])
def test_a_settings_file_means_its_folder(name):
    assert results(hfload.load(FIXTURES / "tokenizer-json" / name)) == results(fixture("tokenizer-json"))


def test_an_adapter_finds_a_base_model_that_stands_beside_it(tmp_path):
    copy_of("tokenizer-json", tmp_path / "mlx_model")
    write(tmp_path, {"adapters/adapter_config.json": {"model": "./mlx_model", "fine_tune_type": "lora"}})
    assert results(hfload.load(tmp_path / "adapters", local_files_only=True)) == results(fixture("tokenizer-json"))


EDITS = st.lists(
    st.tuples(
        st.floats(0, 1), st.integers(0, 8), st.binary(max_size=4) | st.sampled_from([b"\n", b" ", b'"', b"<", b"-1"])
    ),
    min_size=1,
    max_size=4,
)


def mutated(data, edits):
    for place, removed, inserted in edits:
        at = int(place * len(data))
        data = data[:at] + inserted + data[at + removed :]
    return data


@given(EDITS)
def test_fuzzed_rank_file_is_read_truly_or_refused(tmp_path_factory, edits):
    data = mutated((FIXTURES / "tiktoken/tokenizer.model").read_bytes(), edits)
    folder = write(tmp_path_factory.mktemp("ranks"), {"ranks": data})
    try:
        base = hfload.TiktokenTokenizer(folder / "ranks", pattern="llama3")
    except hfload.FileError as error:
        assert "ranks: line" in str(error)
    else:
        assert base.ranks.ids == {
            base64.b64decode(line.split()[0]): int(line.split()[1])
            for line in data.decode().split("\n")
            if line.split()
        }


@given(EDITS)
def test_fuzzed_xml_is_read_truly_or_refused(tmp_path_factory, edits):
    from xml.etree import ElementTree

    data = mutated((FIXTURES / "openvino/openvino_tokenizer.xml").read_bytes(), edits)
    try:
        config = hfload.read_config(write(tmp_path_factory.mktemp("xml"), {"openvino_tokenizer.xml": data}))
    except hfload.FileError as error:
        assert "openvino_tokenizer.xml" in str(error)
    else:
        element = ElementTree.fromstring(data).find("rt_info/chat_template")
        assert config.chat_template == (None if element is None else element.get("value"))
