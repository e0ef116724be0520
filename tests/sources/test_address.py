import pytest

import hfload
from hfload.sources import HubOptions
from hfload.sources.address import Address, parse_address

SITE = "https://huggingface.co"
REPO = "acme/tiny"


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("gpt2", Address("gpt2")),
        (" acme/tiny\n", Address(REPO)),
        ("acme/tiny.gguf", Address("acme/tiny.gguf")),
        ("acme/tiny@v2", Address(REPO, "v2")),
        ("acme/tiny@refs/pr/3", Address(REPO, "refs/pr/3")),
        ("acme/tiny:Q4_K_M", Address(REPO, gguf_file="Q4_K_M")),
        ("hf.co/acme/tiny:Q8_0", Address(REPO, gguf_file="Q8_0")),
        ("huggingface.co/acme/tiny/", Address(REPO)),
        (f"{SITE}/acme/tiny.git", Address(REPO)),
        (f"{SITE}/acme/tiny?library=transformers#usage", Address(REPO)),
        (f"{SITE}/acme/tiny/discussions/4", Address(REPO)),
        (f"{SITE}/gpt2", Address("gpt2")),
        (f"{SITE}/gpt2/tree/main", Address("gpt2", "main")),
        (f"{SITE}/acme/tiny/tree/v2/my%20sub/inner", Address(REPO, "v2", "my sub/inner")),
        (f"{SITE}/acme/tiny/tree/refs%2Fpr%2F3", Address(REPO, "refs/pr/3")),
        (f"{SITE}/acme/tiny/tree/refs/pr/3/sub", Address(REPO, "refs/pr/3", "sub")),
        (f"{SITE}/acme/tiny/blob/main/README.md", Address(REPO, "main")),
        (f"{SITE}/acme/tiny/raw/main/sub/tokenizer_config.json", Address(REPO, "main", "sub")),
        (f"{SITE}/acme/tiny/blob/main/tekken.json", Address(REPO, "main", vocabulary_file="tekken.json")),
        (f"{SITE}/acme/tiny/resolve/main/Q4/m.gguf?download=true", Address(REPO, "main", "Q4", "m.gguf")),
        ("hf://acme/tiny", Address(REPO)),
        ("hf://models/acme/tiny@v2/sub", Address(REPO, "v2", "sub")),
        ("hf://acme/tiny/m.gguf", Address(REPO, gguf_file="m.gguf")),
        ("hf://gpt2@main/config.json", Address("gpt2", "main")),
    ],
)
def test_what_people_paste(text, address):
    assert parse_address(text) == address


@pytest.mark.parametrize("text", ["./tiny", "/acme/tiny", "a/b/c", "C:\\models\\tiny", "m.gguf", "out/tokenizer.json"])
def test_a_path_is_no_address(text):
    assert parse_address(text) is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("https://example.invalid/acme/tiny", "not an address on huggingface.co.*HF_ENDPOINT"),
        ("s3://bucket/tiny", "download the files"),
        (f"{SITE}/datasets/acme/tiny", "not a model's address"),
        ("hf://spaces/acme/tiny", "not a model's address"),
        (f"{SITE}/", "names no repository"),
    ],
)
def test_other_addresses_are_refused(text, message):
    with pytest.raises(hfload.SourceError, match=message):
        parse_address(text)


def test_options_may_add_to_an_address_but_not_contradict_it():
    address = parse_address(f"{SITE}/acme/tiny/tree/v2/outer")
    assert address.added_to(HubOptions(revision="v2", subfolder="inner")).prefix == "outer/inner/"
    with pytest.raises(hfload.ArgumentError, match="revision='v3', but the source says 'v2'"):
        address.added_to(HubOptions(revision="v3"))


def test_an_address_cannot_lead_out_of_the_repository():
    with pytest.raises(hfload.ArgumentError, match="not a name inside a repository"):
        parse_address(f"{SITE}/acme/tiny/tree/main/%2E%2E/x").added_to(HubOptions())
