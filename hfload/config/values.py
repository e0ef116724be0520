"""Typed access to the keys of a JSON settings file."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hfload.config.fields import ABSENT, FLAGS, TOKEN_FIELDS, AddedToken
from hfload.errors import FileError, show

MAX_ID = 2**31 - 1
_KINDS = {bool: "true or false", int: "a whole number", str: "a string", list: "a list", dict: "an object"}


@dataclass(frozen=True)
class Values:
    path: Path
    data: Mapping[str, Any]

    def wrong(self, key: str, value: object, expected: str) -> FileError:
        return FileError(f"{self.path}: {key} is {show(value)}; make it {expected}")

    def get(self, key: str, *kinds: type) -> Any:
        value = self.data.get(key, ABSENT)
        if value is ABSENT or value is None or type(value) in kinds:
            return value
        raise self.wrong(key, value, " or ".join(_KINDS[kind] for kind in kinds if kind in _KINDS))

    def text(self, key: str, value: object) -> str:
        if not isinstance(value, str) or value.encode(errors="replace").decode() != value:
            raise self.wrong(key, value, "a string of valid Unicode")
        return value

    def id(self, key: str, value: object) -> int:
        if type(value) is not int or not 0 <= value <= MAX_ID:
            raise self.wrong(key, value, f"an id from 0 to {MAX_ID}")
        return value

    def token(self, key: str, value: object, id: int | None = None) -> AddedToken:
        """A token written as a string or as an object with matching rules."""
        if isinstance(value, str):
            return AddedToken(self.text(key, value), id)
        if not isinstance(value, dict) or "content" not in value:
            raise self.wrong(key, value, 'a string or an object with "content"')
        for flag in FLAGS:
            if value.get(flag) not in (True, False, None):
                raise self.wrong(f"{key}.{flag}", value[flag], _KINDS[bool])
        flags = {flag: bool(value.get(flag)) for flag in FLAGS}
        flags["special"] |= id is None
        return AddedToken(self.text(f"{key}.content", value["content"]), id, **flags)

    def tokens(self) -> dict[str, Any]:
        """The named and extra tokens, as `PartialConfig` fields."""
        entries = {
            key: value
            for key, value in self.data.items()
            if key in TOKEN_FIELDS or (key.endswith("_token") and _is_token(value) and not key.startswith("add_"))
        }
        extras = []
        for key in ("additional_special_tokens", "extra_special_tokens", "model_specific_special_tokens"):
            group = self.get(key, list, dict) or []  # transformers 4 writes an object where 5 writes a list
            if isinstance(group, dict):
                entries = group | entries
            else:
                extras += [self.token(f"{key}[{index}]", value) for index, value in enumerate(group)]
        named = {key: None if value is None else self.token(key, value) for key, value in entries.items()}
        texts = {key: (token.content or None) if token else None for key, token in named.items()}
        fields: dict[str, Any] = {key: texts.pop(key) for key in TOKEN_FIELDS if key in texts}
        special = tuple(token for token in (*named.values(), *extras) if token and token.content)
        return fields | {"other_tokens": texts, "special_tokens": special}

    def token_ids(self) -> dict[str, Any]:
        """The three ids of a model's configuration. -1 is kept: it says that there is no such token."""
        fields: dict[str, Any] = {}
        for key in ("bos_token_id", "eos_token_id", "pad_token_id"):
            value = self.get(key, int, list)
            ids = [value] if type(value) is int else value
            if ids:
                ids = tuple(id if type(id) is int and id < 0 else self.id(key, id) for id in ids)
                fields[key] = ids if key == "eos_token_id" else ids[0]
            elif value is not ABSENT:
                fields[key] = None
        return fields

    def templates(self) -> dict[str, str]:
        value = self.get("chat_template", str, list, dict) or {}
        if isinstance(value, str):
            value = {"default": value}
        elif isinstance(value, list):
            if not all(isinstance(entry, dict) and isinstance(entry.get("name"), str) for entry in value):
                raise self.wrong("chat_template", value, 'a string or a list of {"name", "template"} objects')
            value = {entry["name"]: entry.get("template") for entry in value}
        return {name: self.text(f"chat_template[{name!r}]", text) for name, text in value.items()}


def _is_token(value: object) -> bool:
    return isinstance(value, str) or (isinstance(value, dict) and "content" in value)
