from support import FIXTURES, native_ids

import hfload

REPO = "acme/tiny-ov"
EXPORT = {path.name: path.read_bytes() for path in (FIXTURES / "openvino-exports/bytes-2026.4").glob("openvino_*")}
WEIGHTS = {"openvino_model.xml": b"graph", "openvino_model.bin": b"weights"}
TEXT = "Hi there<|end|>"
IDS = native_ids(FIXTURES / "tokenizer-json/tokenizer.json", TEXT)


def test_an_export_is_fetched_once_and_without_its_weights(empty_hub):
    empty_hub.publish(REPO, EXPORT | WEIGHTS)
    assert hfload.load(REPO).encode(TEXT) == IDS
    assert empty_hub.downloaded() == set(EXPORT)
    empty_hub.requests.clear()
    assert hfload.load(REPO).encode(TEXT) == IDS
    assert empty_hub.requests == []


def test_an_export_without_a_detokenizer(empty_hub):
    empty_hub.publish(REPO, {name: data for name, data in EXPORT.items() if "detokenizer" not in name})
    assert hfload.load(REPO).encode(TEXT) == IDS
