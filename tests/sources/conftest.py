import huggingface_hub
import huggingface_hub.constants
import huggingface_hub.file_download
import huggingface_hub.hf_api
import pytest
from mock_hub import MockHub


@pytest.fixture
def empty_hub(tmp_path, monkeypatch):
    """A hub on loopback that every request goes to, and an empty cache in tmp_path / "cache"."""
    server = MockHub()
    monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", server.url)
    monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", server.url)  # the package's functions are its methods
    address = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    for module in (huggingface_hub.constants, huggingface_hub.file_download):  # before 1.0, each has its own copy
        monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", address, raising=False)
    assert huggingface_hub.hf_hub_url("acme/tiny", "x").startswith(server.url), "a request would leave this machine"
    assert huggingface_hub.HfApi().endpoint == server.url
    assert huggingface_hub.model_info.__self__.endpoint == server.url
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_TOKEN", "nobody")
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    yield server
    server.shutdown()
    server.server_close()
