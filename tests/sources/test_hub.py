import json
import subprocess
import sys

import huggingface_hub
import huggingface_hub.constants
import huggingface_hub.file_download
import pytest
from mock_hub import MockHub
from support import FIXTURES, SMOLLM2, U

import hfload

REPO = "acme/tiny"
FILES = {path.name: path.read_bytes() for path in (FIXTURES / "tokenizer-json").iterdir()}
EXTRAS = {
    "model.safetensors": b"weights",
    "weights.model": b"weights",
    "tokenizer.model": (FIXTURES / "sentencepiece/tokenizer.model").read_bytes(),
}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = MockHub()
    server.commit = server.publish(REPO, FILES | EXTRAS)
    monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", server.url)
    address = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    for module in (huggingface_hub.constants, huggingface_hub.file_download):  # before 1.0, each has its own copy
        monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", address, raising=False)
    assert huggingface_hub.hf_hub_url(REPO, "x").startswith(server.url), "a request would leave this machine"
    assert huggingface_hub.HfApi().endpoint == server.url
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_TOKEN", "nobody")
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    yield server
    server.shutdown()
    server.server_close()


def test_first_load_lists_once_and_takes_one_vocabulary(hub, tmp_path):
    assert hfload.load(REPO).config.commit == hub.commit
    assert hub.downloaded() == set(FILES)
    assert sum(path.startswith("/api/") for _, path in hub.requests) == 1
    assert huggingface_hub.try_to_load_from_cache(REPO, "tokenizer.json", cache_dir=tmp_path / "cache")


def test_cached_load_makes_no_request_and_imports_no_client(hub):
    hfload.load(REPO)
    hub.requests.clear()
    hub.status = 429
    code = f"import hfload, sys; hfload.load({REPO!r}); assert 'huggingface_hub' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert hfload.load(REPO, local_files_only=True).eos_id == hfload.load(REPO, revision=hub.commit).eos_id
    assert hub.requests == []


def test_settings_and_templates_need_no_vocabulary(hub):
    assert hfload.read_config(REPO).eos_token == "<|end|>"
    assert "Hi" in hfload.load_template(REPO).render([U("Hi")])
    assert hub.downloaded() == set(FILES) - {"tokenizer.json"}
    assert hfload.load(REPO).encode("Hi")


def test_backend_picks_the_file(hub):
    assert isinstance(hfload.load(REPO, backend="sentencepiece").base, hfload.SentencePieceTokenizer)
    assert "tokenizer.json" not in hub.downloaded()


def test_refresh_revision_and_subfolder(hub):
    hfload.load(REPO)
    newer = hub.publish(REPO, FILES | {"chat_template.jinja": b"new {{ messages[0].content }}"})
    hub.publish(REPO, {f"sub/{name}": data for name, data in FILES.items()}, "refs/pr/1")
    assert hfload.load(REPO).config.commit == hub.commit
    assert hfload.load(REPO, refresh=True).config.commit == newer
    assert hfload.load(REPO).render([U("Hi")]) == "new Hi"
    assert hfload.load(REPO, revision="refs/pr/1", subfolder="sub").config.eos_token == "<|end|>"
    with pytest.raises(hfload.SourceError, match="try subfolder='sub'"):
        hfload.load(REPO, revision="refs/pr/1")


def fill_in_part(tmp_path):
    for name in ("tokenizer.json", "tokenizer_config.json"):
        huggingface_hub.hf_hub_download(REPO, name, cache_dir=tmp_path / "cache")


def test_partial_cache_is_completed_at_its_own_commit(hub, tmp_path):
    fill_in_part(tmp_path)
    hub.publish(REPO, FILES | {"chat_template.jinja": b"new"})
    config = hfload.load(REPO).config
    assert (config.commit, config.chat_template) == (hub.commit, FILES["chat_template.jinja"].decode())


def test_partial_cache_with_no_hub_warns(hub, tmp_path):
    fill_in_part(tmp_path)
    hub.status = 503
    with pytest.warns(hfload.HfloadWarning, match=r"unverified.*chat_template\.jinja"):
        assert hfload.load(REPO).encode("Hi")


def test_listing_in_format_1_is_read(hub, tmp_path):
    """What a release stored must open in every later one."""
    folder = tmp_path / "cache/models--acme--tiny"
    for name in FILES:
        huggingface_hub.hf_hub_download(REPO, name, cache_dir=tmp_path / "cache")
    (folder / ".hfload").mkdir()
    (folder / f".hfload/{hub.commit}.json").write_text(json.dumps({"format_version": 1, "files": list(FILES)}))
    hub.requests.clear()
    assert hfload.load(REPO).config.chat_template
    assert hub.requests == []


def test_gated(hub):
    hub.gated.add(REPO)
    with pytest.raises(hfload.SourceError, match=r"is gated.*huggingface\.co/acme/tiny.*HF_TOKEN"):
        hfload.load(REPO)
    assert hfload.load(REPO, token="letmein").encode("Hi")


@pytest.mark.parametrize(
    ("source", "options", "state", "message"),
    [
        ("acme/nothing", {}, {}, "not found on the hub.*spelling"),
        (REPO, {"revision": "v9"}, {}, "no revision 'v9'"),
        (REPO, {"local_files_only": True}, {}, "not in the cache.*offline"),
        (REPO, {}, {"status": 429}, "rate limit.*30 seconds"),
        (REPO, {}, {"download_status": 429}, "rate limit"),
        (REPO, {}, {"status": 500}, "HTTP 500"),
    ],
)
def test_each_failure_has_its_message(hub, source, options, state, message):
    vars(hub).update(state)
    with pytest.raises(hfload.SourceError, match=message):
        hfload.load(source, **options)
    assert len(hub.requests) <= 2  # no waiting and retrying


def test_offline_variable_and_unreachable_hub(hub, monkeypatch):
    hub.shutdown()
    hub.server_close()
    with pytest.raises(hfload.SourceError, match="cannot be reached"):
        hfload.load(REPO)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(hfload.SourceError, match="HF_HUB_OFFLINE"):
        hfload.load(REPO)


@pytest.mark.parametrize("path", ["./no/such/dir", "/no/such", "a/b/c", "tokenizer.model", FIXTURES / "tokenizer-jsn"])
def test_mistyped_path_asks_no_hub(hub, path):
    with pytest.raises(hfload.SourceError, match="no such file or directory"):
        hfload.load(path)
    assert hub.requests == []


def test_adapter_takes_its_base_models_vocabulary(hub, tmp_path):
    (tmp_path / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": REPO}))
    (tmp_path / "chat_template.jinja").write_text("own {{ messages[0].content }}{{ eos_token }}")
    tok = hfload.load(tmp_path)
    assert tok.render([U("Hi")]) == "own Hi<|end|>"
    assert "base model" in tok.notes[0]


def test_real_models(real_hub):
    smol = hfload.load(SMOLLM2)
    assert smol.encode("a\n\n1") == [81, 1116, 33]
    assert smol.tokenize_messages([U("Hi")]).ids[-10:] == [1, 4093, 198, 26843, 2, 198, 1, 520, 9531, 198]
    assert hfload.load("gpt2").encode("Hello world") == [15496, 995]
    assert hfload.load("t5-small").encode("Hello world") == [8774, 296, 1]
    assert hfload.load("t5-small", backend="sentencepiece").encode("Hello world") == [8774, 296, 1]


def test_a_folder_with_only_a_vocabulary(hub):
    hub.publish(REPO, {"config.json": b"{}", "original/tokenizer.model": EXTRAS["tokenizer.model"]})
    template = hfload.load_template(REPO, subfolder="./original/", family="llama2")
    assert template.render([U("Hi")]) == "<s>[INST] Hi [/INST]"
    with pytest.raises(hfload.SourceError, match="try subfolder='original'"):
        hfload.load(REPO)


def test_a_partly_cached_commit_that_has_left_the_hub(hub, tmp_path):
    huggingface_hub.hf_hub_download(REPO, "tokenizer_config.json", cache_dir=tmp_path / "cache")
    hub.commits.clear()
    squashed = hub.publish(REPO, FILES)
    with pytest.raises(hfload.SourceError, match="has left the hub; pass refresh=True"):
        hfload.load(REPO)
    assert hfload.load(REPO, refresh=True).config.commit == squashed


def test_refreshing_the_settings_keeps_the_vocabulary_loadable_offline(hub):
    hfload.load(REPO)
    newer = hub.publish(REPO, FILES | {"README.md": b"new"})
    assert hfload.read_config(REPO, refresh=True).commit == newer
    assert hfload.load(REPO, local_files_only=True).config.commit == hub.commit


def test_a_backend_takes_the_file_whose_name_fits_it(hub):
    hub.publish(REPO, EXTRAS | {"x.tiktoken": (FIXTURES / "tiktoken/tokenizer.model").read_bytes()})
    hfload.load(REPO, backend="tiktoken", pattern="llama3")
    assert hub.downloaded() == {"x.tiktoken"}


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [("acme/x.", {}, "no such file"), (REPO, {"token": "abc\n"}, "line end"), (REPO, {"cache_dir": 3}, "cache_dir=3")],
)
def test_a_bad_argument_is_not_blamed_on_the_network(hub, source, options, message):
    with pytest.raises(hfload.HfloadError, match=message):
        hfload.load(source, **options)
    assert hub.requests == []
