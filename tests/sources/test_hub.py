import errno
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import huggingface_hub
import huggingface_hub.file_download
import pytest
from support import FIXTURES, SMOLLM2, U, native_ids, write

import hfload
from hfload.sources import HubOptions, locate

REPO = "acme/tiny"
FILES = {path.name: path.read_bytes() for path in (FIXTURES / "tokenizer-json").iterdir()}
HI = native_ids(FIXTURES / "tokenizer-json/tokenizer.json", "Hi", add_special_tokens=True)
EXTRAS = {
    "model.safetensors": b"weights",
    "weights.model": b"weights",
    "tokenizer.model": (FIXTURES / "sentencepiece/tokenizer.model").read_bytes(),
}


@pytest.fixture
def hub(empty_hub, monkeypatch):
    monkeypatch.setattr("hfload.sources.client.RETRY_SECONDS", (0, 0, 0))
    empty_hub.commit = empty_hub.publish(REPO, FILES | EXTRAS)
    return empty_hub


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
    assert hfload.load(REPO, local_files_only=True).config.commit == hub.commit
    assert hfload.load(REPO, revision=hub.commit).config.commit == hub.commit
    assert hub.requests == []


def test_settings_and_templates_need_no_vocabulary(hub):
    assert hfload.read_config(REPO).eos_token == "<|end|>"
    assert "Hi" in hfload.load_template(REPO).render([U("Hi")])
    assert hub.downloaded() == set(FILES) - {"tokenizer.json"}
    assert hfload.load(REPO).encode("Hi") == HI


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
    assert config.commit == hub.commit
    assert config.chat_template == FILES["chat_template.jinja"].decode()


def test_partial_cache_with_no_hub_warns(hub, tmp_path):
    fill_in_part(tmp_path)
    hub.status = 500
    with pytest.warns(hfload.HfloadWarning, match=r"unverified.*chat_template\.jinja.*HTTP 500") as caught:
        tok = hfload.load(REPO)
    assert tok.encode("Hi") == HI
    assert [note.kind for note in tok.config.notes] == ["cache_unverified"]
    assert caught[0].filename == __file__


def wait(tmp_path, minutes):
    """Make the cache that much older."""
    for ref in tmp_path.glob("cache/*/refs/*"):
        os.utime(ref, (time.time(), ref.stat().st_mtime - 60 * minutes))


@pytest.mark.parametrize("has_api", [True, False])
def test_a_branch_is_confirmed_after_five_minutes_with_one_request(hub, tmp_path, has_api):
    hub.has_api = has_api
    hfload.load(REPO)
    hub.requests.clear()
    counts = []
    for minutes in (4, 2, 4, 2):
        wait(tmp_path, minutes)
        assert hfload.load(REPO).config.notes == ()
        counts.append(len(hub.requests))
    assert counts == [0, 1, 1, 2]


@pytest.mark.parametrize("has_api", [True, False])
@pytest.mark.parametrize("lost", [None, "config.json"])
def test_a_branch_that_moved_is_followed(hub, tmp_path, has_api, lost):
    hub.has_api = has_api
    hfload.load(REPO)
    files = {name: data for name, data in FILES.items() if name != lost}
    hub.publish(REPO, files | {"chat_template.jinja": b"new {{ messages[0].content }}"})
    wait(tmp_path, 6)
    assert hfload.load_template(REPO).render([U("Hi")]) == "new Hi"
    assert hfload.load(REPO).render([U("Hi")]) == "new Hi"
    assert hfload.load(REPO, local_files_only=True).render([U("Hi")]) == "new Hi"


def test_a_renamed_repository_is_followed(hub, tmp_path):
    hfload.load(REPO)
    hub.publish("acme/renamed", FILES | {"chat_template.jinja": b"new {{ messages[0].content }}"})
    hub.renamed = {REPO: "acme/renamed"}
    wait(tmp_path, 6)
    assert hfload.load(REPO).render([U("Hi")]) == "new Hi"


def test_a_newer_commit_may_have_what_the_cached_one_lacks(hub, tmp_path):
    hfload.load(REPO)
    hub.publish(REPO, {f"sub/{name}": data for name, data in FILES.items()})
    wait(tmp_path, 6)
    assert hfload.load(REPO, subfolder="sub").encode("Hi") == HI


def test_a_commit_and_offline_mode_never_ask(hub, tmp_path):
    hfload.load(REPO)
    wait(tmp_path, 10_000)
    hub.requests.clear()
    assert hfload.load(REPO, revision=hub.commit).config.notes == ()
    assert hfload.load(REPO, local_files_only=True).config.notes == ()
    assert hub.requests == []


@pytest.mark.parametrize(("state", "requests"), [({"status": 429}, 1), ({"status": 503}, 2), ({"delay": 1}, 1)])
def test_the_cache_is_used_if_the_hub_cannot_confirm_it(hub, tmp_path, monkeypatch, state, requests):
    monkeypatch.setattr("hfload.sources.client.CONFIRMING_SECONDS", 0.3)
    hfload.load(REPO)
    wait(tmp_path, 6)
    hub.requests.clear()
    vars(hub).update(state)
    tok = hfload.load(REPO)
    assert (tok.encode("Hi"), [note.kind for note in tok.config.notes]) == (HI, ["cache_unverified"])
    assert len(hub.requests) == requests


def test_the_cached_commit_is_used_if_the_newer_one_cannot_be_fetched(hub, tmp_path):
    hfload.load(REPO)
    hub.publish(REPO, FILES)
    wait(tmp_path, 6)
    hub.requests.clear()
    hub.fail_once = {2: 429}
    with pytest.warns(hfload.HfloadWarning, match="rate limit"):
        assert hfload.load(REPO).config.commit == hub.commit


def test_a_mirror_without_an_api(hub):
    hub.has_api = False
    assert hfload.load(REPO).encode("Hi") == HI
    assert hub.downloaded() == set(FILES)
    assert hfload.load(REPO, backend="sentencepiece").base.name == "sentencepiece"
    with pytest.raises(hfload.SourceError, match="not found on the hub"):
        hfload.load("acme/nothing")


@pytest.mark.parametrize("repo", ["acme/my.model", "acme/cl100k.tiktoken", "acme/my-tokenizer.model"])
def test_a_repository_may_be_named_like_a_file(hub, repo):
    hub.publish(repo, FILES)
    assert hfload.load(repo).encode("Hi") == HI


@pytest.mark.parametrize("minutes", [0, 10_000])
def test_a_cache_that_release_0_1_wrote_still_loads(empty_hub, tmp_path, minutes):
    """It is as that release left it, but with files in place of links, and Git keeps no empty snapshot."""
    cache = shutil.copytree(Path(__file__).parent / "cached_by_release", tmp_path / "cache", copy_function=shutil.copy)
    quantized = cache / "models--acme--quantized"
    (quantized / "snapshots" / (quantized / "refs/main").read_text()).mkdir(parents=True, exist_ok=True)
    wait(tmp_path, minutes)
    empty_hub.status = 429
    words = hfload.load("acme/words")
    assert (words.encode("fox hi"), words.render([U("Hi")])) == ([2, 5, 4, 3], "old Hi")
    assert hfload.load("acme/quantized").token_to_id("▁w1") == 262
    assert len(empty_hub.requests) == (2 if minutes else 0)


def test_gated(hub):
    hub.gated.add(REPO)
    with pytest.raises(hfload.SourceError, match=r"is gated.*huggingface\.co/acme/tiny.*HF_TOKEN"):
        hfload.load(REPO)
    assert hfload.load(REPO, token="letmein").encode("Hi") == HI


@pytest.mark.parametrize(
    ("source", "options", "state", "message"),
    [
        ("acme/nothing", {}, {}, "not found on the hub.*spelling"),
        (REPO, {"revision": "v9"}, {}, "no revision 'v9'"),
        (REPO, {"local_files_only": True}, {}, "not in the cache.*offline"),
        (REPO, {}, {"status": 429}, "rate limit.*30 seconds"),
        (REPO, {}, {"status": 429, "error_headers": {"RateLimit": '"api";r=0;t=55'}}, "rate limit.*55 seconds"),
        (REPO, {}, {"download_status": 429}, "rate limit"),
        (REPO, {}, {"status": 418}, "HTTP 418"),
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


@pytest.mark.parametrize(
    "path",
    [
        "./no/such/dir",
        "/no/such",
        "a/b/c",
        "tokenizer.model",
        "model.gguf",
        "out/config.json",
        FIXTURES / "tokenizer-jsn",
    ],
)
def test_mistyped_path_asks_no_hub(hub, path):
    with pytest.raises(hfload.SourceError, match="no such file or directory"):
        hfload.load(path)
    assert hub.requests == []


@pytest.mark.parametrize("key", ["base_model_name_or_path", "model"], ids=["peft", "mlx-lm"])
def test_adapter_takes_its_base_models_vocabulary(hub, tmp_path, key):
    (tmp_path / "adapter_config.json").write_text(json.dumps({key: REPO}))
    (tmp_path / "chat_template.jinja").write_text("own {{ messages[0].content }}{{ eos_token }}")
    tok = hfload.load(tmp_path)
    assert tok.render([U("Hi")]) == "own Hi<|end|>"
    assert [note.kind for note in tok.config.notes] == ["base_model"]


def test_a_folder_beside_an_adapter_does_not_displace_its_base_on_the_hub(hub, tmp_path):
    write(tmp_path, {"lora/adapter_config.json": {"model": REPO}, f"{REPO}/config.json": {}})
    assert hfload.load(tmp_path / "lora").config.commit == hub.commit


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


@pytest.mark.skipif(not hasattr(huggingface_hub, "resolve_revision"), reason="this huggingface_hub is too old for it")
def test_a_resolved_revision_is_its_commit(hub, tmp_path):
    revision = huggingface_hub.HfApi(endpoint=hub.url).resolve_revision(REPO, cache_dir=tmp_path / "other cache")
    newer = hub.publish(REPO, FILES)
    other = hub.publish("acme/other", FILES)
    assert hfload.load(REPO, revision=revision).config.commit == hub.commit
    assert hfload.load(REPO).config.commit == newer
    assert hfload.load("acme/other", revision=revision).config.commit == other


@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer_config.json"])
def test_a_forced_download_replaces_only_what_is_damaged(hub, tmp_path, name):
    hfload.load(REPO)
    blob = (tmp_path / "cache/models--acme--tiny/snapshots" / hub.commit / name).resolve()
    blob.chmod(0o644)
    blob.write_bytes(FILES[name][:40])
    with pytest.raises(hfload.FileError, match=name):
        hfload.load(REPO)
    hub.sent.clear()
    assert hfload.AutoTokenizer.from_pretrained(REPO, force_download=True).encode("Hi") == HI
    assert hub.downloaded() == {name}
    assert hfload.load(REPO, local_files_only=True).encode("Hi") == HI


def test_a_refresh_that_cannot_ask_uses_the_cache_and_warns(hub):
    hfload.load(REPO)
    with pytest.warns(hfload.HfloadWarning, match="without checking for a newer one.*offline"):
        assert hfload.load(REPO, refresh=True, local_files_only=True).encode("Hi") == HI


@pytest.mark.parametrize("failure", [500, 503, "reset", "cut"])
@pytest.mark.parametrize("request_number", [1, 2, 3, 4])
def test_one_passing_failure_is_retried(hub, request_number, failure):
    """The requests are the listing, a first look at a file, and the downloader's HEAD and GET."""
    hub.fail_once = {request_number: failure}
    assert hfload.load(REPO).encode("Hi") == HI
    assert hub.fail_once == {}


def test_retries_end(hub):
    hub.status = 503
    with pytest.raises(hfload.SourceError, match="HTTP 503"):
        hfload.load(REPO)
    assert len(hub.requests) == 4


def test_the_hubs_timeout_variable_is_followed(hub, monkeypatch):
    hub.delay = 1.5
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", "1")
    with pytest.raises(hfload.SourceError, match=r"in time.*HF_HUB_ETAG_TIMEOUT"):
        hfload.load(REPO)
    hub.delay = 0
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", str(10**12))
    assert hfload.load(REPO).encode("Hi") == HI


def test_a_listing_without_files_falls_back_to_the_tree(hub):
    hub.lists_siblings = False
    assert hfload.load(REPO).encode("Hi") == HI
    assert hub.downloaded() == set(FILES)


def test_downloading_nothing_leaves_a_sound_cache(hub, tmp_path):
    commit = hub.publish(REPO, {"tokenizer.json": FILES["tokenizer.json"]})
    assert hfload.read_config(REPO).commit == commit
    scan = huggingface_hub.scan_cache_dir(tmp_path / "cache")
    assert scan.warnings == []
    assert [repo.repo_id for repo in scan.repos] == [REPO]


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (OSError(errno.ENOSPC, "full"), "disk is full"),
        (OSError(errno.EFBIG, "large"), "cannot write to the cache .File too large"),
        (OSError(errno.EMFILE, "many", "blob"), "cannot write blob"),
        (RuntimeError(f"{os.strerror(errno.EIO)} (os error 5)"), "cannot write to the cache .Input/output"),
    ],
)
def test_a_failed_write_is_named(hub, monkeypatch, error, message):
    def fail(*arguments, **options):
        raise error

    monkeypatch.setattr(huggingface_hub.file_download, "http_get", fail)
    with pytest.raises(hfload.SourceError, match=message):
        hfload.load(REPO)


def test_a_cache_that_lacks_only_a_minor_file_loads_offline_without_a_warning(hub, tmp_path):
    commit = hub.publish(REPO, FILES | {"preprocessor_config.json": b"{}"})
    hfload.load(REPO)
    (tmp_path / "cache/models--acme--tiny/snapshots" / commit / "preprocessor_config.json").unlink()
    tok = hfload.load(REPO, local_files_only=True)
    assert tok.encode("Hi") == HI
    assert [note.kind for note in tok.config.notes] == ["cache_unverified"]


def test_openvinos_binary_vocabulary_is_the_last_resort(hub):
    names = {f"openvino_{part}.{extension}" for part in ("tokenizer", "detokenizer") for extension in ("xml", "bin")}
    export = {name: name.encode() for name in (*names, "openvino_model.bin")}
    hub.publish(REPO, export)
    assert locate(REPO, HubOptions()).vocabularies == ("openvino_tokenizer.bin",)
    assert hub.downloaded() == names
    hub.publish(REPO, export | {"vocab.txt": b"unread"})
    assert locate(REPO, HubOptions(refresh=True)).vocabularies == ("vocab.txt",)


def test_pasted_addresses(hub):
    in_subfolder = hub.publish(REPO, {f"sub/{name}": data for name, data in FILES.items()}, "refs/pr/1")
    assert hfload.load("https://huggingface.co/acme/tiny").config.commit == hub.commit
    assert hfload.load(f"{hub.url}/acme/tiny/tree/refs%2Fpr%2F1/sub").config.commit == in_subfolder
    assert hfload.load("hf://acme/tiny@refs/pr/1/sub/config.json").config.commit == in_subfolder
    assert hfload.load("acme/tiny@refs/pr/1", subfolder="sub").config.commit == in_subfolder


def test_a_vocabularys_address_chooses_that_file(hub):
    tok = hfload.load("https://huggingface.co/acme/tiny/blob/main/tokenizer.model")
    assert isinstance(tok.base, hfload.SentencePieceTokenizer)
    assert "tokenizer.json" not in hub.downloaded()
    with pytest.raises(hfload.SourceError, match=r"has no file 'vocab\.txt'"):
        hfload.load("https://huggingface.co/acme/tiny/blob/main/vocab.txt")


def test_a_repositorys_folder_in_the_cache_loads_with_no_request(hub, tmp_path):
    older = hub.publish(REPO, FILES | {"chat_template.jinja": b"old {{ messages[0].content }}"}, "v1")
    hfload.load(REPO, revision=older)
    folder = tmp_path / "cache/models--acme--tiny"
    assert hfload.load(folder).config.commit == older  # the only snapshot, though no branch names it
    hfload.load(REPO)
    hub.requests.clear()
    assert hfload.load(folder).config.commit == hub.commit
    assert hfload.load(folder, revision=older).render([U("Hi")]) == "old Hi"
    with pytest.raises(hfload.SourceError, match=f"no snapshot of 'v9'.*{older}"):
        hfload.load(folder, revision="v9")
    assert hub.requests == []
