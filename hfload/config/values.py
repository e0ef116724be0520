"""Typed access to the keys of a JSON settings file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from hfload.config.fields import ABSENT, FLAGS, TOKEN_FIELDS, AddedToken
from hfload.errors import FileError, show

MAX_ID = 2**31 - 1
_KINDS = {bool: "true or false", int: "a whole number", str: "a string", list: "a list", dict: "an object"}
# Each is a list of tokens, or an object of named ones: transformers 4 writes an object where 5 writes a list.
TOKEN_GROUPS = ("additional_special_tokens", "extra_special_tokens", "model_specific_special_tokens")


class JsonObject(NamedTuple):
    """A JSON object from the file at `path`. A value of the wrong type is a `FileError` that names the file and key."""

    path: Path
    data: Mapping[str, Any]

    def wrong(self, key: str, value: object, expected: str) -> FileError:
        return FileError(f"{self.path}: {key} is {show(value)}; make it {expected}")

    def get(self, key: str, *kinds: type) -> Any:
        """The value, which is `ABSENT`, None or exactly of one of `kinds`: true is no int."""
        value = self.data.get(key, ABSENT)
        if value is ABSENT or value is None or type(value) in kinds:
            return value
        raise self.wrong(key, value, " or ".join(_KINDS[kind] for kind in kinds if kind in _KINDS))

    def text(self, key: str, value: object) -> str:
        """`value`, if it is a string. JSON can spell a lone surrogate, which no engine takes."""
        if not isinstance(value, str) or value.encode(errors="replace").decode() != value:
            raise self.wrong(key, value, "a string of valid Unicode")
        return value

    def id(self, key: str, value: object) -> int:
        """`value`, if it can be a token's id."""
        if type(value) is not int or not 0 <= value <= MAX_ID:
            raise self.wrong(key, value, f"an id from 0 to {MAX_ID}")
        return value

    def token(self, key: str, value: object, id: int | None = None) -> AddedToken:
        """A token written as a string or as an object with matching rules. One without an `id` is always special."""
        if isinstance(value, str):
            return AddedToken(self.text(key, value), id)
        if not isinstance(value, dict) or "content" not in value:
            raise self.wrong(key, value, 'a string or an object with "content"')
        for flag in FLAGS:
            if value.get(flag) not in (True, False, None):
                raise self.wrong(f"{key}.{flag}", value[flag], _KINDS[bool])
        flags = {flag: bool(value.get(flag)) for flag in FLAGS}
        if id is None:
            flags["special"] = True
        return AddedToken(self.text(f"{key}.content", value["content"]), id, **flags)

    def tokens(self) -> dict[str, Any]:
        """The named and extra tokens, as `PartialConfig` fields."""
        named = {key: value for key, value in self.data.items() if _names_a_token(key, value)}
        extras = []
        for key in TOKEN_GROUPS:
            group = self.get(key, list, dict) or []
            if isinstance(group, dict):
                named = group | named
            else:
                extras += [self.token(f"{key}[{index}]", value) for index, value in enumerate(group)]

        texts: dict[str, str | None] = dict.fromkeys(named)
        special = []
        for key, value in named.items():
            if value is not None:
                token = self.token(key, value)
                texts[key] = token.content or None
                special.append(token)
        return {
            **{key: text for key, text in texts.items() if key in TOKEN_FIELDS},
            "other_tokens": {key: text for key, text in texts.items() if key not in TOKEN_FIELDS},
            "special_tokens": tuple(token for token in special + extras if token.content),
        }

    def token_ids(self) -> dict[str, Any]:
        """The three ids of a model's configuration, as `PartialConfig` fields. Only EOS keeps more than one."""
        fields: dict[str, Any] = {}
        for key in ("bos_token_id", "eos_token_id", "pad_token_id"):
            if key not in self.data:
                continue
            ids = self._ids(key)
            if not ids:
                fields[key] = None
            elif key == "eos_token_id":
                fields[key] = ids
            else:
                fields[key] = ids[0]
        return fields

    def _ids(self, key: str) -> tuple[int, ...]:
        """One id or a list of them. A negative one is kept: it says that there is no such token."""
        value = self.get(key, int, list)
        listed = [value] if type(value) is int else value or []
        return tuple(id if type(id) is int and id < 0 else self.id(key, id) for id in listed)

    def templates(self) -> dict[str, str]:
        """`chat_template` by name. It is written as one text, an object, or a list of {"name", "template"}."""
        value = self.get("chat_template", str, list, dict) or {}
        if isinstance(value, str):
            value = {"default": value}
        elif isinstance(value, list):
            if not all(isinstance(entry, dict) and isinstance(entry.get("name"), str) for entry in value):
                raise self.wrong("chat_template", value, 'a string or a list of {"name", "template"} objects')
            value = {entry["name"]: entry.get("template") for entry in value}
        return {name: self.text(f"chat_template[{name!r}]", text) for name, text in value.items()}


def _names_a_token(key: str, value: object) -> bool:
    """Whether this is a named token, as "image_token": "<image>" is and "add_bos_token": true is not."""
    if key in TOKEN_FIELDS:
        return True
    is_token = isinstance(value, str) or (isinstance(value, dict) and "content" in value)
    return is_token and key.endswith("_token") and not key.startswith("add_")
