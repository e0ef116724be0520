"""Read what people paste to name a hub repository: an id, a browser's address, or an hf:// address."""

import os
import re
from dataclasses import replace
from posixpath import join, split
from typing import NamedTuple
from urllib.parse import unquote

from hfload.errors import ArgumentError, SourceError, show
from hfload.sources.files import USUAL_VOCABULARIES, HubOptions, settings_files, vocabulary_files
from hfload.sources.gguf_choice import is_gguf_name

_HUB_ID = re.compile(r"(?!.*(--|\.\.))(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}(?<![.-])", re.ASCII)
_HOSTS = ("huggingface.co", "www.huggingface.co", "hf.co")
_SCHEME = re.compile(r"^https?://", re.IGNORECASE)
_SHOWN_CHARACTERS = 200  # of an address, in an error
_NOT_MODELS = ("datasets", "spaces", "collections", "buckets")

# The oldest models, such as gpt2, have no owner. A pull request's revision has slashes in it.
_REPO = r"(?P<repo>[^/@:]+(/[^/@:]+)??)"
_REVISION = r"(?P<revision>refs/(pr|convert)/[^/]+|[^/]+)"
_PATH = r"(/(?P<path>.*))?"
_QUANTIZATION = r"(:(?P<quantization>[\w.-]+))?"
_PAGE = rf"{_REPO}/(?P<view>tree|blob|resolve|raw|blame|commit|commits)/{_REVISION}{_PATH}"
_OTHER_PAGE = rf"(?P<repo>[^/@:]+(/[^/@:]+)?){_QUANTIZATION}(/(discussions|settings|tree)(/.*)?)?"
_HF_ADDRESS = rf"(models/)?(?P<repo>[^/@]+(/[^/@]+)?)(@{_REVISION})?{_PATH}"
_ID = re.compile(rf"(?P<repo>[^@:]+){_QUANTIZATION}(@(?P<revision>.+))?")
_FILE_VIEWS = ("blob", "resolve", "raw", "blame")


class Address(NamedTuple):
    """A repository, and whatever else the text that named it says."""

    repo: str
    revision: str | None = None
    subfolder: str | None = None
    gguf_file: str | None = None
    vocabulary_file: str | None = None

    def added_to(self, options: HubOptions) -> HubOptions:
        """The caller's options with what the address says. `subfolder` goes on from the address's folder."""
        for option in ("revision", "gguf_file"):
            own = getattr(self, option)
            given = getattr(options, option)
            if own and given and own != given:
                raise ArgumentError(f"{option}={show(given)}, but the source says {show(own)}; leave one of them out")
        return replace(
            options,
            revision=options.revision or self.revision,
            subfolder=join(self.subfolder or "", options.subfolder or "") or None,
            gguf_file=options.gguf_file or self.gguf_file,
        )


def parse_address(text: str) -> Address | None:
    """The repository that `text` names, or None if it looks like a local path.

    >>> address = parse_address("https://huggingface.co/acme/tiny/blob/v2/onnx/config.json")
    >>> address.repo, address.revision, address.subfolder
    ('acme/tiny', 'v2', 'onnx')
    >>> parse_address("hf://acme/tiny@v2") == parse_address("acme/tiny@v2")
    True

    Raises:
        SourceError: It is an address, but not that of a model on the hub.
    """
    text = text.strip()
    if text.startswith("hf://"):
        return _parse_path(text, text.removeprefix("hf://"), (_HF_ADDRESS,))
    without_scheme = _SCHEME.sub("", text)
    for site in _sites():
        if without_scheme.lower().startswith(f"{site.lower()}/"):
            path = re.split(r"[?#]", without_scheme[len(site) :])[0]
            return _parse_path(text, path, (_PAGE, _OTHER_PAGE))
    if "://" in text:
        raise SourceError(
            f"{show(text, _SHOWN_CHARACTERS)} is not an address on huggingface.co; "
            "download the files and pass their folder, or for a mirror of the hub, set HF_ENDPOINT"
        )
    match = _ID.fullmatch(text)
    if not match or not _HUB_ID.fullmatch(match["repo"]) or _looks_like_a_file(match["repo"]):
        return None
    return Address(match["repo"], match["revision"], gguf_file=match["quantization"])


def _sites() -> list[str]:
    """Where the hub is. Whichever of these an address names, requests go to HF_ENDPOINT if that is set."""
    endpoint = _SCHEME.sub("", os.environ.get("HF_ENDPOINT", "")).rstrip("/")
    return [endpoint, *_HOSTS] if endpoint else list(_HOSTS)


def _looks_like_a_file(repo: str) -> bool:
    """Whether this is a mistyped path, as "out/tokenizer.json" is. A repository may be called "owner/my.model"."""
    owner, name = split(repo)
    if settings_files([name]) or name in USUAL_VOCABULARIES:
        return True
    if not owner:
        return bool(vocabulary_files([name], local=True)) or is_gguf_name(name)
    return bool(vocabulary_files([name], local=True)) and os.path.isdir(owner)


def _parse_path(text: str, path: str, forms: tuple[str, ...]) -> Address:
    path = path.strip("/")
    if path.partition("/")[0] in _NOT_MODELS:
        raise SourceError(
            f"{show(text, _SHOWN_CHARACTERS)} is not a model's address; download the files and pass their folder"
        )
    for form in forms:
        if match := re.fullmatch(form, path):
            parts = {name: unquote(part) for name, part in match.groupdict().items() if part}
            repo = parts["repo"].removesuffix(".git")
            if _HUB_ID.fullmatch(repo):
                address = Address(repo, parts.get("revision"), gguf_file=parts.get("quantization"))
                return _with_path(address, parts.get("path"), is_file=parts.get("view") in _FILE_VIEWS)
    raise SourceError(
        f"{show(text, _SHOWN_CHARACTERS)} names no repository; pass the address of a model's page, or 'owner/name'"
    )


def _with_path(address: Address, path: str | None, *, is_file: bool) -> Address:
    """A vocabulary's or a GGUF's address chooses that file. Any other file's means its folder."""
    if not path:
        return address
    folder, name = split(path)
    if is_gguf_name(name):
        return address._replace(subfolder=folder or None, gguf_file=name)
    if vocabulary_files([name]):
        return address._replace(subfolder=folder or None, vocabulary_file=name)
    if is_file or settings_files([name]):
        return address._replace(subfolder=folder or None)
    return address._replace(subfolder=path)
