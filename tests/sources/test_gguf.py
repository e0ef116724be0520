"""Reading a GGUF header."""

import random
import struct

import pytest
from gguf_files import ARRAY, STRING, UINT32, gguf_bytes, small_model, write_gguf

import hfload
from hfload.sources.gguf import LOOKAHEAD_BYTES, parse_header, read_header

VALUES = {
    "text": "é▁",
    "integer": -7,
    "number": 0.5,
    "flag": True,
    "strings": ["", "a\0b", "你好", "x" * 300, "\udcff"],
    "integers": [1, -2],
    "floats": [0.25],
    "blob": b"\0\xff",
}


def parsed(data, like=None, **options):
    return parse_header(lambda start, count: data[start : start + count], "m.gguf", "m.gguf", like, **options)


def one_entry(value, key=b"k"):
    return b"GGUF" + struct.pack("<IQQQ", 3, 0, 1, len(key)) + key + value


@pytest.mark.parametrize("options", [{}, {"version": 2}, {"order": ">"}])
@pytest.mark.parametrize("getter", VALUES)
def test_every_type(getter, options):
    header = parsed(gguf_bytes(VALUES, **options))
    assert getattr(header, getter)(getter) == VALUES[getter]
    assert getattr(header, getter)("absent") is None


def test_a_file_from_llama_cpps_own_writer(tmp_path):
    gguf = pytest.importorskip("gguf", reason="writes the file with the gguf package")
    numpy = pytest.importorskip("numpy", reason="the gguf package needs it")
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "llama")
    writer.add_token_list(["<s>", "é", "<|stop|>"])
    writer.add_token_scores([0.0, -1.5, 0.0])
    writer.add_bos_token_id(0)
    writer.add_eot_token_id(2)
    writer.add_add_bos_token(False)
    writer.add_context_length(4096)
    writer.add_uint64("large", 2**40)
    writer.add_chat_template([{"name": "default", "template": "{{ 1 }}"}, {"name": "rag", "template": "{{ 2 }}"}])
    writer.add_tensor("weights", numpy.ones((8, 32), numpy.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    header = read_header(tmp_path / "m.gguf")
    assert header.floats("tokenizer.ggml.scores") == [0.0, -1.5, 0.0]
    assert header.integer("large") == 2**40
    config = hfload.read_config(tmp_path / "m.gguf")
    assert config.bos_token == "<s>"
    assert config.eos_token_ids == (2,)
    assert config.add_bos_token is False
    assert config.context_length == 4096
    assert {name: source.text for name, source in config.templates.items()} == {"default": "{{ 1 }}", "rag": "{{ 2 }}"}


def test_a_value_of_another_type_names_its_key():
    with pytest.raises(hfload.FileError, match=r"m\.gguf: integers is not an array of strings"):
        parsed(gguf_bytes(VALUES)).strings("integers")


def test_little_is_read_beyond_the_header():
    header = gguf_bytes(small_model(words=20_000))
    data = header + bytes(4 << 20)
    ranges = []

    def read_range(start, count):
        ranges.append((start, count))
        return data[start : start + count]

    assert parse_header(read_range, "m", "m").strings("tokenizer.ggml.tokens")[-1] == "▁w19999"
    assert sum(count for _, count in ranges) <= len(header) + LOOKAHEAD_BYTES


def test_a_file_of_any_size_under_any_name(tmp_path):
    path = write_gguf(tmp_path / "sha256-0a1b2c", small_model())
    with path.open("r+b") as file:
        file.truncate(3 << 30)  # sparse
    assert hfload.read_config(path).eos_token == "</s>"


def test_cut_off_anywhere():
    data = gguf_bytes(VALUES)
    for size in range(1, len(data)):
        with pytest.raises(hfload.FileError, match=f"cut off after {size} bytes"):
            parsed(data[:size])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<!DOCTYPE html><html>", "HTML page"),
        (b"lmgg" + bytes(100), "no GGUF file"),
        (gguf_bytes({}, version=1), "version 1.*convert the model again"),
        (gguf_bytes({}, version=4), "version 4.*upgrade hfload"),
        (b"GGUF" + struct.pack("<IQQ", 3, 2**60, 0), "count of tensors is .* over the limit"),
        (b"GGUF" + struct.pack("<IQQ", 3, 0, 2**60), "count of entries is .* over the limit"),
        (b"GGUF" + struct.pack("<IQQQ", 3, 0, 1, 2**40), "length of a key is .* over the limit"),
        (one_entry(struct.pack("<IQ", STRING, 2**63)), "length of 'k' is .* over the limit"),
        (one_entry(struct.pack("<IIQ", ARRAY, UINT32, 2**40)), "count of 'k' is .* over the limit"),
        (one_entry(struct.pack("<IIQQQ", ARRAY, STRING, 2, 2**63, 0)), "'k' would end at .* over the limit"),
        (one_entry(struct.pack("<IIQQ", ARRAY, STRING, 1, 2**63)), "'k' would end at .* over the limit"),
        (one_entry(struct.pack("<I", 99)), "'k' has the unknown type 99"),
        (one_entry(struct.pack("<IIQ", ARRAY, ARRAY, 1)), "'k' has the unknown type 9"),
        (one_entry(b"", key=b"\xff"), "not valid UTF-8"),
        (gguf_bytes({"a": 1, "b": 2}).replace(b"b", b"a"), "'a' is repeated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_is_named_with_its_fault(tmp_path, data, message):
    (tmp_path / "m.gguf").write_bytes(data)
    with pytest.raises(hfload.FileError, match=rf"m\.gguf: .*{message}"):
        hfload.read_config(tmp_path / "m.gguf")


@pytest.mark.parametrize("by_sample", [False, True])
@pytest.mark.parametrize(("id", "token"), [(5, "<0x99>"), (4000, "longer than it was"), (-1, "▁x7999")])
def test_a_like_header_hides_no_difference(by_sample, id, token):
    like = parsed(gguf_bytes(small_model(words=8000)))
    values = small_model(words=8000)
    values["tokenizer.ggml.tokens"][id] = token
    header = parsed(gguf_bytes(values), like, by_sample=by_sample)
    assert header.strings("tokenizer.ggml.tokens") == values["tokenizer.ggml.tokens"]
    assert header.text("tokenizer.chat_template") == values["tokenizer.chat_template"]


def test_a_fuzzed_file_is_read_truly_or_refused(tmp_path):
    values = small_model() | {"tokenizer.ggml.tokens": ["<unk>", "<s>", "</s>", "a"], "tokenizer.ggml.scores": None}
    sound = gguf_bytes(values | {"tokenizer.ggml.token_type": [2, 3, 3, 1]})
    generator = random.Random(0)
    counts_end = struct.calcsize("<4sIQ")
    outcomes = set()
    for _ in range(1000):
        data = bytearray(sound)
        for _ in range(generator.randint(1, 3)):
            at = generator.randrange(len(data))
            data[at : at + generator.choice([0, 1, 1, 1, 4])] = generator.choice(
                [b"\0", b"\xff", b"\x01", b"\x09", b""]
            )
        (tmp_path / "m.gguf").write_bytes(data)
        try:
            hfload.read_config(tmp_path / "m.gguf")
        except hfload.FileError as error:
            assert "m.gguf" in str(error)
            outcomes.add("refused")
        else:
            assert data[counts_end:].startswith(read_header(tmp_path / "m.gguf").to_bytes()[counts_end:])
            outcomes.add("read")
    assert outcomes == {"read", "refused"}
